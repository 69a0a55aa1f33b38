//! bghost on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Termios, Winsize};

use super::{World, bghost, eventually, finish};

pub(crate) struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
    /// How much of the screen earlier expectations have used up.
    seen: usize,
    process: Child,
    settings: Termios,
}

impl Terminal {
    pub(crate) fn start(world: &World, line: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        termios::tcsetwinsize(
            &keyboard,
            Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
        let side = || File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let settings = termios::tcgetattr(&keyboard).unwrap();
        // setsid makes it the controlling terminal, so that Ctrl+C is a signal.
        let mut command = world.program("setsid");
        command
            .args(["--ctty", &bghost()])
            .args(world.words(line))
            .env("TERM", "xterm")
            .env("NO_COLOR", "1");
        let process = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();

        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        let reader = thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(read @ 1..) = output.read(&mut bytes) {
                shown.lock().extend(&bytes[..read]);
            }
        });
        Self { keyboard, screen, reader, seen: 0, process, settings }
    }

    pub(crate) fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits until `text` appears after what was expected before.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> &mut Self {
        let find = || {
            self.screen.lock()[self.seen..]
                .windows(text.len())
                .position(|part| part == text.as_bytes())
        };
        self.seen += eventually(text, find) + text.len();
        self
    }

    /// Waits for the exit `code`, and returns all that was shown.
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> String {
        let outcome = finish(self.process, "bghost on a terminal");
        self.reader.join().unwrap();
        let screen = String::from_utf8_lossy(&self.screen.lock()).replace("\r\n", "\n");
        assert_eq!(outcome.code, Some(code), "{screen}");
        let settings = termios::tcgetattr(&self.keyboard).unwrap();
        assert_eq!(
            format!("{settings:?}"),
            format!("{:?}", self.settings),
            "the terminal was not restored"
        );
        screen
    }
}
