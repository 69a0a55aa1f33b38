use bghost_sdk::{Error, Events, Filter, Result};

struct Contains(String);

impl Filter for Contains {
    fn new(args: &[String]) -> Result<Self> {
        match args.first() {
            Some(text) => Ok(Self(text.clone())),
            None => Err(Error::invalid("usage: {{name}} TEXT")),
        }
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        if line.contains(&self.0) {
            events.emit(line);
        }
    }
}

bghost_sdk::export_filter!(Contains);

#[test]
fn it_passes_the_lines_that_contain_its_argument() {
    let mut filter = Contains::new(&["world".to_owned()]).unwrap();
    let mut events = Events::default();
    filter.line("hello, world", &mut events);
    filter.line("hello, moon", &mut events);
    assert_eq!(events.emitted(), ["hello, world"]);
}
