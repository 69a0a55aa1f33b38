//! Passes every line, and speaks once each time that none has arrived for a while.

use std::time::Duration;

use bghost_sdk::{Error, Events, Filter, Result};

struct Quiet {
    patience: Duration,
    has_spoken: bool,
}

impl Filter for Quiet {
    fn new(args: &[String]) -> Result<Self> {
        let text = args.join(" ");
        match humantime::parse_duration(&text) {
            Ok(patience) if !patience.is_zero() => Ok(Self { patience, has_spoken: false }),
            _ => Err(Error::invalid(format!("`{text}` is not a time; write it like 'quiet 30s'"))),
        }
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        self.has_spoken = false;
        events.emit(line);
    }

    fn timer(&self) -> Option<Duration> {
        (!self.has_spoken).then_some(self.patience)
    }

    fn wake(&mut self, events: &mut Events) {
        self.has_spoken = true;
        events.emit(&format!("quiet for {}", humantime::format_duration(self.patience)));
    }
}

bghost_sdk::export_filter!(Quiet);
