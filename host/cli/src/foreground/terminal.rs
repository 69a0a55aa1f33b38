//! The user's terminal: lines as usual, Ctrl+B, and single keys while a question is open.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use bghost::{Answer, Question};
use rustix::fs::FileType;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use crate::show::line;

pub(super) const CTRL_B: u8 = 0x02;
const CTRL_D: u8 = 0x04;
const ESCAPE: u8 = 0x1b;

/// The terminal's settings are restored when this is dropped.
pub(crate) struct Terminal {
    original: Termios,
    /// The task has a terminal of its own, which does the echoing and the line editing.
    raw: Cell<bool>,
}

impl Terminal {
    /// Whether a person is there to press keys. With a pipe on stdout the keys may be meant for
    /// the program at its other end, such as a pager.
    pub(crate) fn is_available() -> bool {
        let is_piped = || {
            let kind =
                rustix::fs::fstat(stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode));
            matches!(kind, Ok(FileType::Fifo | FileType::Socket))
        };
        // Touching the terminal from a background job of the shell would suspend us.
        let is_anothers =
            || termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        io::stdin().is_terminal() && io::stderr().is_terminal() && !is_piped() && !is_anothers()
    }

    pub(super) fn take() -> Option<Self> {
        let original = Self::is_available().then(|| termios::tcgetattr(stdin()).ok())??;
        let terminal = Self { original, raw: Cell::new(false) };
        terminal.read_lines();
        Some(terminal)
    }

    /// From now on each key but Ctrl+C goes to the task as it is pressed.
    pub(super) fn pass_keys(&self) {
        self.raw.set(true);
        self.read_lines();
    }

    fn single_keys(&self) -> Termios {
        let mut settings = self.original.clone();
        settings.local_modes.remove(LocalModes::ICANON | LocalModes::ECHO);
        settings.special_codes[SpecialCodeIndex::VMIN] = 1;
        settings.special_codes[SpecialCodeIndex::VTIME] = 0;
        settings
    }

    /// Line editing stays as it is, and Ctrl+B ends a line just as Enter does.
    fn read_lines(&self) {
        let mut settings = if self.raw.get() { self.single_keys() } else { self.original.clone() };
        settings.special_codes[SpecialCodeIndex::VEOL] = CTRL_B;
        termios::tcsetattr(stdin(), OptionalActions::Now, &settings).ok();
    }

    /// Shows a question and switches to single keys. What was typed before is dropped, so that it
    /// cannot pass for the answer.
    pub(super) fn ask(&self, question: &Question) {
        termios::tcsetattr(stdin(), OptionalActions::Flush, &self.single_keys()).ok();

        let (bold, mark) = (Style::new().bold(), AnsiColor::Yellow.on_default().bold());
        let (plugin, request) = (line(&question.plugin), line(&question.request));
        let reason = question
            .reason
            .as_deref()
            .map(|reason| format!("  Its reason: \"{}\"\n", line(reason)));
        // The reset undoes whatever style the task left behind, such as hidden text.
        let text = format!(
            "{}\n{mark}bghost:{mark:#} {plugin} asks for {bold}{request}{bold:#}\n{}  Allow? [o]nce, [a]lways, [n]o: ",
            anstyle::Reset,
            reason.unwrap_or_default(),
        );
        anstream::stderr().write_all(text.as_bytes()).ok();
    }

    /// The answer in `keys`, if they hold one. It is shown, and lines are read again.
    pub(super) fn answer(&self, keys: &[u8]) -> Option<Answer> {
        // A task can make the terminal itself send a report, and some of those end in `y`.
        let (answer, word) = match keys.to_ascii_lowercase().trim_ascii() {
            _ if keys.contains(&ESCAPE) => return None,
            b"o" | b"once" | b"y" | b"yes" => (Answer::AllowOnce, "once"),
            b"a" | b"always" => (Answer::AllowAlways, "always"),
            b"n" | b"no" | [CTRL_D] => (Answer::RejectOnce, "no"),
            _ if keys.is_empty() => (Answer::RejectOnce, "no"),
            _ => return None,
        };
        writeln!(io::stderr(), "{word}").ok();
        self.read_lines();
        Some(answer)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        termios::tcsetattr(stdin(), OptionalActions::Now, &self.original).ok();
    }
}
