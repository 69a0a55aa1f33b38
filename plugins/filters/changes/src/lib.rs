//! Passes a line only when it differs from the last.

use bghost_sdk::{Events, Filter, Result, no_arguments};

struct Changes(Option<String>);

impl Filter for Changes {
    fn new(args: &[String]) -> Result<Self> {
        no_arguments(args).map(|()| Self(None))
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        if self.0.as_deref() != Some(line) {
            events.emit(line);
            line.clone_into(self.0.get_or_insert_default());
        }
    }
}

bghost_sdk::export_filter!(Changes);
