//! What a command did, with assertions that show all of it when they fail.

use std::fmt;
use std::process::Output;

use serde_json::Value;

pub(crate) struct Outcome {
    what: String,
    pub(crate) code: Option<i32>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(super) fn new(what: &str, output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Self {
            what: what.to_owned(),
            code: output.status.code(),
            bytes: output.stdout,
            stdout,
            stderr,
        }
    }

    #[track_caller]
    fn expect(&self, holds: bool, expected: fmt::Arguments<'_>) -> &Self {
        let Self { what, code, stdout, stderr, .. } = self;
        assert!(
            holds,
            "expected {expected}\n{what}\nexit {code:?}\nstdout: {stdout:.3000}\nstderr: {stderr:.3000}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> &Self {
        self.exits(0)
    }

    /// It succeeded and had nothing to report.
    #[track_caller]
    pub(crate) fn clean(&self) -> &Self {
        self.ok().expect(self.stderr.is_empty(), format_args!("nothing on stderr"))
    }

    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        self.expect(self.code == Some(code), format_args!("exit {code}"))
    }

    #[track_caller]
    pub(crate) fn fails(&self) -> &Self {
        self.expect(self.code.is_some_and(|code| code != 0), format_args!("a failure"))
    }

    /// Its stdout is exactly `text`.
    #[track_caller]
    pub(crate) fn prints(&self, text: &str) -> &Self {
        self.expect(self.stdout == text, format_args!("stdout to be {text:?}"))
    }

    /// Its stdout holds `text`.
    #[track_caller]
    pub(crate) fn shows(&self, text: &str) -> &Self {
        self.expect(self.stdout.contains(text), format_args!("{text:?} on stdout"))
    }

    /// Its stderr holds `text`.
    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        self.expect(self.stderr.contains(text), format_args!("{text:?} on stderr"))
    }

    /// Neither stream holds `text`.
    #[track_caller]
    pub(crate) fn omits(&self, text: &str) -> &Self {
        self.expect(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            format_args!("no {text:?}"),
        )
    }

    /// It reports that `request` was denied.
    #[track_caller]
    pub(crate) fn denies(&self, request: &str) -> &Self {
        self.says(&format!("denied: {request}"))
    }

    /// The ID that a start in the background prints.
    #[track_caller]
    pub(crate) fn id(&self) -> String {
        self.ok().expect(self.stdout.len() == 9, format_args!("an ID alone"));
        self.stdout.trim().to_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let mut lines = self.json_lines();
        self.expect(lines.len() == 1, format_args!("one line of JSON"));
        lines.remove(0)
    }

    #[track_caller]
    pub(crate) fn json_lines(&self) -> Vec<Value> {
        let parsed: Result<_, _> = self.stdout.lines().map(serde_json::from_str).collect();
        self.expect(parsed.is_ok(), format_args!("JSON on each line"));
        parsed.unwrap()
    }
}
