//! Joins a stack trace or a compiler's diagnostic into one event.

use std::time::Duration;

use bghost_sdk::{Events, Filter, Result, SourceEnd, no_arguments};

/// How long an event waits for a line that may continue it.
const PATIENCE: Duration = Duration::from_millis(100);
const MAX_EVENT: usize = 64 << 10;
const PYTHON: &str = "Traceback (most recent call last)";
/// How the lines of Java, Rust and Go begin that continue a trace without being indented.
const CONTINUATIONS: [&str; 6] =
    ["Caused by:", "stack backtrace:", "note:", "help:", "...", "goroutine "];

#[derive(Default)]
struct Context {
    event: String,
    /// The next line belongs to the event however it looks, as Python's exception does.
    lacks_message: bool,
    /// It holds a Go trace, whose function names are not indented.
    is_go: bool,
}

impl Context {
    fn flush(&mut self, events: &mut Events) {
        if !self.event.is_empty() {
            events.emit(&self.event);
        }
        self.event.clear();
        (self.lacks_message, self.is_go) = (false, false);
    }

    fn continues(&self, line: &str) -> bool {
        // The gutter of a quoted source line, as in `12 | let x`.
        let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
        self.lacks_message
            || line.starts_with([' ', '\t'])
            || unnumbered.starts_with(" |")
            || line.starts_with(PYTHON)
            || CONTINUATIONS.iter().any(|start| line.starts_with(start))
            || (self.is_go && (line.ends_with(')') || line.starts_with("created by ")))
    }
}

impl Filter for Context {
    fn new(args: &[String]) -> Result<Self> {
        no_arguments(args).map(|()| Self::default())
    }

    fn line(&mut self, line: &str, events: &mut Events) {
        if line.trim().is_empty() {
            return;
        }
        // A log line that announces a traceback keeps it. Any other is an event of its own.
        let is_announced = || {
            ["ERROR", "CRITICAL", "Exception"].iter().any(|word| self.event.contains(word))
                && !self.event.contains(PYTHON)
        };
        if !self.continues(line)
            || self.event.len() > MAX_EVENT
            || (line.starts_with(PYTHON) && !is_announced())
        {
            self.flush(events);
        }
        self.event.extend((!self.event.is_empty()).then_some('\n'));
        self.event += line;
        self.lacks_message = line.starts_with(PYTHON)
            || (self.lacks_message && line.starts_with(' '))
            || (line.ends_with(':') && line.contains(" panicked at "));
        self.is_go |= line.starts_with("goroutine ");
    }

    fn timer(&self) -> Option<Duration> {
        (!self.event.is_empty()).then_some(PATIENCE)
    }

    fn wake(&mut self, events: &mut Events) {
        self.flush(events);
    }

    fn finish(&mut self, _: SourceEnd, events: &mut Events) {
        self.flush(events);
    }
}

bghost_sdk::export_filter!(Context);
