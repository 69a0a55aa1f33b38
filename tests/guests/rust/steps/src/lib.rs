//! A filter that does what each line tells it to.

use bghost_sdk::{Events, Filter, Result, SourceEnd};

struct Steps {
    lines: usize,
}

impl Filter for Steps {
    fn new(_: &[String]) -> Result<Self> {
        Ok(Self { lines: 0 })
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        self.lines += 1;
        match line.split_once(' ').unwrap_or((line, "")) {
            ("succeed", _) => events.succeed(),
            ("fail", reason) => events.fail(reason),
            ("panic", message) => panic!("{message}"),
            ("spin", _) => loop {
                std::hint::black_box(());
            },
            ("read", path) => events.emit(&format!("read: {}", std::fs::read(path).is_ok())),
            ("env", name) => events.emit(&format!("env: {}", std::env::var(name).is_ok())),
            ("escape", _) => events.emit("\x1b[2Jred"),
            _ => events.emit(line),
        }
    }

    fn finish(&mut self, end: SourceEnd, events: &mut Events) {
        events.emit(&format!("{} lines, exit {:?}", self.lines, end.exit_code));
        events.succeed();
    }
}

bghost_sdk::export_filter!(Steps);
