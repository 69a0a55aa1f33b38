//! Staying with a task: its streams are ours, and our signals and keys steer it.

mod attach;
mod here;
mod in_session;
mod read_ahead;
mod stdio;
mod terminal;

use std::io::{self, IsTerminal};

use bghost::Terminals;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) use self::attach::attach;
pub(crate) use self::here::run_here;
pub(crate) use self::in_session::run_in_session;
pub(crate) use self::stdio::Screen;
pub(crate) use self::terminal::Terminal;
use crate::failure::{Failure, Result, STOPPED};

/// What a program exits with when its reader has left: 128 + SIGPIPE.
const PIPE_CLOSED: u8 = 141;

pub(crate) fn terminals() -> Terminals {
    let file = |fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
    let size = rustix::termios::tcgetwinsize(io::stderr()).ok().filter(|size| size.ws_col > 0);
    Terminals {
        stdin: io::stdin().is_terminal(),
        stdout: io::stdout().is_terminal(),
        stderr: io::stderr().is_terminal(),
        merged: file(rustix::stdio::stdout()) == file(rustix::stdio::stderr()),
        size: size.map(|size| (size.ws_col, size.ws_row)),
    }
}

/// The signals that ask a command to end.
pub(crate) struct Signals([Signal; 3]);

impl Signals {
    pub(crate) fn new() -> io::Result<Self> {
        // Caught and never read, so that `ulimit -f` fails one write and not the whole process.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// Does `work`, and gives it up if a signal comes first.
    pub(crate) async fn unless_raised<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            _ = self.next() => Err(Failure::silent(STOPPED)),
        }
    }

    /// Waits for one, and returns whether it was Ctrl+C's.
    pub(crate) async fn next(&mut self) -> bool {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => true,
            _ = terminate.recv() => false,
            _ = hangup.recv() => false,
        }
    }
}
