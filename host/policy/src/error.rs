//! What is wrong with a rule, a policy or a manifest.

use std::fmt;
use std::ops::Range;

/// A mistake in something that a person wrote, with its place and a way to mend it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    message: String,
    /// `file:line`, and the text of that line.
    place: Option<(String, String)>,
    help: Option<String>,
}

impl Error {
    /// A mistake with no place yet.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None, help: None }
    }

    /// Adds a way to mend it.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the nearest of `known`, or lists them all when none is near.
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: &[S]) -> Self {
        let known = known.iter().map(AsRef::as_ref);
        match crate::closest(typed, known.clone()) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self.help(format!("use one of: {}", known.collect::<Vec<_>>().join(", "))),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some((place, text)) = &self.place {
            write!(f, "\n  --> {place}\n  in: {text}")?;
        }
        if let Some(help) = &self.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

/// The text of a file, for turning byte offsets into lines.
pub struct Source<'a> {
    pub(crate) name: &'a str,
    pub(crate) text: &'a str,
    newlines: Vec<usize>,
}

impl<'a> Source<'a> {
    /// `name` stands for the file in errors.
    pub fn new(name: &'a str, text: &'a str) -> Self {
        Self { name, text, newlines: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    /// The line, counted from 1, that holds the byte at `offset`.
    pub(crate) fn line(&self, offset: usize) -> usize {
        self.newlines.partition_point(|&newline| newline < offset) + 1
    }

    /// Gives `error` the place where `span` begins.
    pub fn locate(&self, span: Range<usize>, mut error: Error) -> Error {
        let line = self.line(span.start);
        let text = self.text.lines().nth(line - 1).unwrap_or_default();
        let text = text.trim().chars().take(160).collect();
        error.place = Some((format!("{}:{line}", self.name), text));
        error
    }

    /// Parses the text as TOML.
    pub fn toml<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(self.text)
            .map_err(|error| self.locate(error.span().unwrap_or(0..0), reword(error.message())))
    }
}

/// serde says "unknown field `a`, expected one of `b`, `c`". People want the nearest key.
fn reword(message: &str) -> Error {
    let Some(rest) = message.strip_prefix("unknown field ") else {
        let (message, error) = (message.trim(), Error::new(message.trim()));
        return match message.split_once(", expected ") {
            Some(("invalid type: map", "a sequence")) => {
                error.help("write its heading as [[name]]")
            }
            Some((_, "a sequence")) => error.help(r#"write a list, like ["a"]"#),
            Some((_, "a string")) => error.help(r#"put it in quotes, with any unit, like "30s""#),
            Some((_, "a map")) => error.help(r#"write a table, like { NAME = "value" }"#),
            _ => error,
        };
    };
    let names: Vec<&str> = rest.split('`').skip(1).step_by(2).collect();
    let Some((key, known)) = names.split_first() else { return Error::new(message) };
    unknown_key(key, known)
}

pub(crate) fn unknown_key(key: &str, known: &[&str]) -> Error {
    let error = Error::new(format!("unknown key `{key}`"));
    let table = match key {
        "allow" | "ask" | "deny" => "under [permissions]",
        "locked" | "mode" | "fail_on_denial" => "at the top, before any [table]",
        _ if crate::Limit::ALL.iter().any(|limit| limit.key() == key) => "under [limits]",
        _ => return error.suggest(key, known),
    };
    error.help(format!("in a policy, `{key}` goes {table}"))
}
