//! The errors and warnings in logs, with like errors counted together.

use std::collections::HashMap;

const ERRORS: [&str; 6] = ["error", "err", "fatal", "panic", "crit", "critical"];
const WARNINGS: [&str; 2] = ["warn", "warning"];
const HARMLESS: [&str; 4] = ["info", "debug", "trace", "notice"];
/// The different errors that are told apart. Further ones count only towards the total.
const MAX_PATTERNS: usize = 10_000;
const MAX_PATTERN: usize = 68;

#[derive(Default)]
pub(crate) struct Logs {
    pub(crate) errors: u64,
    pub(crate) warnings: u64,
    patterns: HashMap<String, u64>,
}

impl Logs {
    /// The first word that names a level decides, so `INFO no error found` is no error.
    pub(crate) fn add(&mut self, line: &[u8]) {
        let mut at = 0;
        for word in line.split(|byte| !byte.is_ascii_alphabetic()) {
            let is = |levels: &[&str]| {
                levels.iter().any(|level| word.eq_ignore_ascii_case(level.as_bytes()))
            };
            at += word.len() + 1;
            if is(&ERRORS) {
                return self.add_error(line.get(at..).unwrap_or_default());
            } else if is(&WARNINGS) {
                self.warnings += 1;
                return;
            } else if is(&HARMLESS) {
                return;
            }
        }
    }

    fn add_error(&mut self, message: &[u8]) {
        self.errors += 1;
        let pattern = pattern(&String::from_utf8_lossy(message));
        if self.patterns.len() < MAX_PATTERNS || self.patterns.contains_key(&pattern) {
            *self.patterns.entry(pattern).or_default() += 1;
        }
    }

    /// Counts and patterns, the most frequent first.
    pub(crate) fn most_frequent(&self, most: usize) -> Vec<(u64, &str)> {
        let mut all: Vec<_> =
            self.patterns.iter().map(|(pattern, count)| (*count, &**pattern)).collect();
        all.sort_by_key(|(count, pattern)| (std::cmp::Reverse(*count), *pattern));
        all.truncate(most);
        all
    }
}

/// The message with each word that holds a digit as `#`, since those are times, IDs and counts.
fn pattern(message: &str) -> String {
    let message = message.trim_start_matches(|c: char| !c.is_alphanumeric());
    let words = message
        .split_whitespace()
        .map(|word| if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word });
    words
        .collect::<Vec<_>>()
        .join(" ")
        .chars()
        .filter(|c| !c.is_control())
        .take(MAX_PATTERN)
        .collect()
}
