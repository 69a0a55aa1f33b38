//! Everything that bghost itself prints. Text from a task or a file passes through [`line`] or
//! [`lines`] on its way to a terminal, so it cannot move the cursor or pose as bghost.

mod events;
mod plugins;
mod policy;
mod progress;
mod tasks;

use std::fmt::Write as _;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub(crate) use self::events::{escape_xml, journal_entry, notification, xml};
pub(crate) use self::plugins::{
    listed, plugin_details, plugin_json, plugin_table, plugin_usage, requests,
};
pub(crate) use self::policy::{policy_json, policy_toml};
pub(crate) use self::progress::{compiling, transfer};
pub(crate) use self::tasks::{
    cause, denials, denied, detail, details, duration, ended, explain, fit, foreground_end,
    outcome, started, status_color, table,
};
use crate::failure::Result;

/// `text` with its control characters, and those that reorder text, written out.
pub(crate) fn line(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\t' => safe.push(' '),
            '\n' => safe.push_str("\\n"),
            '\r' => safe.push_str("\\r"),
            '\0'..='\x1f' | '\x7f' => _ = write!(safe, "\\x{:02x}", c as u32),
            '\u{80}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe.extend(c.escape_unicode())
            }
            _ => safe.push(c),
        }
    }
    safe
}

/// As [`line`], but line breaks stay, and each later line is indented.
pub(crate) fn lines(text: &str) -> String {
    let mut lines = text.lines().map(line);
    let first = lines.next().unwrap_or_default();
    lines.fold(first, |all, line| all + if line.starts_with("  ") { "\n" } else { "\n  " } + &line)
}

/// A line of a task's output without its colours and cursor movements, as [`line`] gives it. Of a
/// line that a progress bar rewrites, the last state stands.
pub(crate) fn output_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let last = text.trim_end_matches(['\r', '\n']).rsplit('\r').next().unwrap_or_default();
    line(&anstream::adapter::strip_str(last).to_string().replace('\t', "    "))
}

fn say(label: &str, color: AnsiColor, text: &str) {
    let style = Style::new().bold().fg_color(Some(color.into()));
    let message = format!("{style}{label}:{style:#} {}\n", lines(text));
    anstream::stderr().write_all(message.as_bytes()).ok();
}

pub(crate) fn error(text: &str) {
    say("error", AnsiColor::Red, text);
}

pub(crate) fn note(text: &str) {
    say("bghost", AnsiColor::Yellow, text);
}

/// Prints `value` as one line of JSON, or else what `text` makes of it.
pub(crate) fn report(
    json: bool,
    value: &impl Serialize,
    text: impl FnOnce() -> String,
) -> Result<()> {
    let report =
        if json { serde_json::to_string(value).map_err(io::Error::other)? } else { text() };
    Ok(anstream::stdout().write_all((report + "\n").as_bytes())?)
}
