//! From bytes to chunks of whole, clean lines.

use std::borrow::Cow;

use memchr::{memchr, memrchr};

use super::clean::clean;

/// The rest of a longer line is only in the output file.
const MAX_LINE: usize = 1 << 20;

pub(super) struct Lines {
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    is_cut: bool,
    /// A carriage return is a break within a message, and not a progress bar that starts again.
    keeps_returns: bool,
    has_seen_a_line: bool,
}

impl Lines {
    pub(super) fn new(keeps_returns: bool) -> Self {
        Self { partial: Vec::new(), is_cut: false, keeps_returns, has_seen_a_line: false }
    }

    /// The lines that `bytes` complete. The first is apart, so that the others need no copy.
    pub(super) fn split<'a>(&mut self, bytes: &'a [u8]) -> [Cow<'a, str>; 2] {
        let Some((first, last)) = memchr(b'\n', bytes).zip(memrchr(b'\n', bytes)) else {
            self.hold(bytes);
            return Default::default();
        };
        self.has_seen_a_line = true;
        let (head, from) = match self.partial.is_empty() {
            true => (String::new(), 0),
            false => {
                self.hold(&bytes[..first]);
                (self.rest(), first + 1)
            }
        };
        self.hold(&bytes[last + 1..]);
        [head.into(), clean(&bytes[from..=last], self.keeps_returns)]
    }

    /// Whether all that came was one line, drawn over and over.
    pub(super) fn is_one_progress_bar(&self) -> bool {
        !self.has_seen_a_line && self.partial.trim_ascii().contains(&b'\r')
    }

    /// The unfinished line, finished.
    pub(super) fn rest(&mut self) -> String {
        let mut line = std::mem::take(&mut self.partial);
        if line.is_empty() {
            return String::new();
        }
        line.extend(if std::mem::take(&mut self.is_cut) { "…\n" } else { "\n" }.as_bytes());
        clean(&line, self.keeps_returns).into_owned()
    }

    fn hold(&mut self, bytes: &[u8]) {
        if self.is_cut {
            return;
        }
        self.partial.extend(bytes);
        if self.partial.len() > MAX_LINE {
            let redrawn = memrchr(b'\r', &self.partial[..self.partial.len() - 1]);
            self.partial.drain(..redrawn.filter(|_| !self.keeps_returns).unwrap_or(0));
            self.is_cut = self.partial.len() > MAX_LINE;
            self.partial.truncate(MAX_LINE);
        }
    }
}
