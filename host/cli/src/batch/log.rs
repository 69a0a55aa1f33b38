//! A batch's output: each line under its task's name, and GitHub Actions' groups and annotations.
//!
//! A runner takes a line that begins with `::`, or holds `##[` or `##vso[`, for a command. So no
//! line of a task's begins with its own words, and those marks are broken up.

use std::env;
use std::fmt::Write;

use bghost::{Host, Stream, TaskId};
use tokio::sync::Mutex;
use unicode_width::UnicodeWidthStr;

use super::{End, Outcome};
use crate::foreground::Screen;
use crate::show;

/// A longer line is broken.
const MAX_LINE: usize = 16 << 10;

pub(super) struct Log {
    screen: Mutex<Screen>,
    stream: Stream,
    width: usize,
    /// Groups cannot interleave, so there a task's output is shown whole when it has ended.
    is_github: bool,
}

/// `text`, which is one line, as no runner takes it for a command.
pub(super) fn defused(text: &str) -> String {
    // GitHub's runner compares text in a way that skips invisible characters.
    let bare: String = text.chars().filter(char::is_ascii).collect();
    let has_mark = bare.contains("##[") || bare.contains("##vso[");
    let text = if has_mark { text.replace('#', "# ") } else { text.to_owned() };
    if bare.trim_start().starts_with("::") { format!("'{text}") } else { text }
}

impl Log {
    pub(super) fn new<'a>(json: bool, names: impl Iterator<Item = &'a str>) -> Self {
        Self {
            screen: Screen::new().into(),
            stream: if json { Stream::Stderr } else { Stream::Stdout },
            width: names.map(UnicodeWidthStr::width).max().unwrap_or(0).min(24),
            is_github: env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true"),
        }
    }

    /// `mark` tells a task's words from bghost's.
    fn add(&self, text: &mut String, name: &str, mark: char, line: &str) {
        writeln!(
            text,
            "{}",
            defused(&format!("{:1$} {mark} {line}", show::line(name), self.width))
        )
        .ok();
    }

    /// A reader that has left does not change how the batch ends.
    async fn print(&self, screen: &Screen, text: &str) {
        screen.show(self.stream, text.as_bytes()).await.ok();
    }

    pub(super) async fn notice(&self, name: &str, notice: &str) {
        let mut text = String::new();
        self.add(&mut text, name, '!', &show::line(notice));
        self.print(&*self.screen.lock().await, &text).await;
    }

    /// Shows the task's output as it comes, and lets `look` see each line.
    pub(super) async fn follow(&self, host: &Host, id: TaskId, name: &str, look: impl Fn(&str)) {
        each_page(host, id, async |lines| {
            lines.iter().for_each(|line| look(line));
            if !self.is_github {
                self.print(&*self.screen.lock().await, &self.prefixed(name, lines)).await;
            }
        })
        .await;
    }

    fn prefixed(&self, name: &str, lines: &[String]) -> String {
        let mut text = String::new();
        lines.iter().for_each(|line| self.add(&mut text, name, '|', line));
        text
    }

    pub(super) async fn ended(&self, host: &Host, name: &str, outcome: &Outcome) {
        let (screen, status, why) =
            (self.screen.lock().await, outcome.status(), outcome.explanation());
        let record = outcome.record();
        if self.is_github {
            self.print(&screen, &format!("::group::{} ({status})\n", escape(name))).await;
            if let Some(record) = record {
                each_page(host, record.id, async |lines| {
                    self.print(&screen, &self.prefixed(name, lines)).await
                })
                .await;
            }
        }
        let result =
            record.iter().flat_map(|record| &record.result).flat_map(|result| result.lines());
        let mut text = self.prefixed(name, &result.map(show::line).collect::<Vec<_>>());
        if !outcome.is_good {
            format!("{status}: {why}")
                .lines()
                .for_each(|line| self.add(&mut text, name, '!', &show::line(line)));
        }
        if self.is_github {
            text += "::endgroup::\n";
            if !outcome.is_good && !matches!(outcome.end, End::Skipped(_)) {
                let title = escape(name).replace(':', "%3A").replace(',', "%2C");
                writeln!(
                    text,
                    "::error title={title}::{}",
                    escape(&format!("{name} {status}: {why:.2000}"))
                )
                .ok();
            }
        }
        self.print(&screen, &text).await;
    }
}

/// As the data of a workflow command.
fn escape(text: &str) -> String {
    text.lines()
        .map(|line| defused(&show::line(line)).replace('%', "%25"))
        .collect::<Vec<_>>()
        .join("%0A")
}

/// Hands the task's output to `take` in pages of clean lines, until the task ends.
async fn each_page(host: &Host, id: TaskId, take: impl AsyncFn(&[String])) {
    let Ok(mut reader) = host.output(id, 0) else { return };
    let mut pending = Vec::new();
    loop {
        let bytes = reader.follow().await.unwrap_or_default();
        pending.extend(&bytes);
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let ready = if bytes.is_empty() || pending.len() - whole > MAX_LINE {
            pending.len()
        } else {
            whole
        };
        let lines: Vec<_> = pending[..ready]
            .split_inclusive(|byte| *byte == b'\n')
            .map(show::output_line)
            .collect();
        pending.drain(..ready);
        if !lines.is_empty() {
            take(&lines).await;
        }
        if bytes.is_empty() {
            return;
        }
    }
}
