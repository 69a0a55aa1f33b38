//! Finding the lines of a chunk that match, without looking at each by itself.

use std::ops::Range;

use grep_matcher::{LineMatchKind, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use memchr::{memchr, memrchr};

use crate::{Error, Result};

/// The library bounds what it compiles, but first parses all of the text.
const MAX_LENGTH: usize = 16 << 10;

pub(super) struct Pattern(RegexMatcher);

impl Pattern {
    /// Matches what any of `texts` does. `role` names them in an error.
    pub(super) fn new(role: &str, texts: &[String]) -> Result<Self> {
        if texts.iter().map(String::len).sum::<usize>() > MAX_LENGTH {
            return Err(Error::Limit(format!("{role} may be 16KiB long at most")));
        }
        let mut builder = RegexMatcherBuilder::new();
        builder
            .multi_line(true)
            .line_terminator(Some(b'\n'))
            .size_limit(10 << 20)
            .dfa_size_limit(10 << 20);
        let wrong = |text: &str, error: grep_regex::Error| {
            let error = error.to_string();
            let problem = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::Invalid(format!(
                "{role} `{text:.200}` is not a regular expression that can be used: {problem}"
            ))
        };
        // Each by itself first, so that the error names the one at fault.
        for text in texts.iter().filter(|_| texts.len() > 1) {
            builder.build(text).map_err(|error| wrong(text, error))?;
        }
        builder.build_many(texts).map(Self).map_err(|error| wrong(&texts.join("|"), error))
    }

    /// The first line from `from` on that matches, with its ending.
    pub(super) fn find(&self, chunk: &str, mut from: usize) -> Option<Range<usize>> {
        let chunk = chunk.as_bytes();
        while from < chunk.len() {
            let found = match self.0.line_terminator() {
                // Without the last ending, which an empty line would seem to follow.
                Some(_) => self.0.find_candidate_line(&chunk[from..chunk.len() - 1]).ok()??,
                // `\A` and `\z` hold only for a line by itself.
                None => LineMatchKind::Candidate(0),
            };
            let (LineMatchKind::Confirmed(at) | LineMatchKind::Candidate(at)) = found;
            let start = memrchr(b'\n', &chunk[from..from + at]).map_or(from, |end| from + end + 1);
            let end = from + at + memchr(b'\n', &chunk[from + at..])?;
            if matches!(found, LineMatchKind::Confirmed(_))
                || self.0.is_match(&chunk[start..end]).ok()?
            {
                return Some(start..end + 1);
            }
            from = end + 1;
        }
        None
    }

    pub(super) fn select(&self, chunk: &str) -> String {
        let lines = std::iter::successors(self.find(chunk, 0), |line| self.find(chunk, line.end));
        lines.map(|line| &chunk[line]).collect()
    }
}
