//! Why a command failed, and the code that it exits with.

use std::{fmt, io};

use crate::show;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

pub(crate) const USAGE: u8 = 2;
pub(crate) const CANNOT_RUN: u8 = 125;
pub(crate) const DENIED: u8 = 126;
pub(crate) const STOPPED: u8 = 143;

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: u8,
    /// Empty when there is nothing to say.
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { code: CANNOT_RUN, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self { code: USAGE, ..Self::new(message) }
    }

    pub(crate) fn silent(code: u8) -> Self {
        Self { code, message: String::new() }
    }

    /// For output whose reader may leave without changing how the command ends.
    pub(crate) fn unless_reader_left(self) -> Result<()> {
        if self.code == 0 { Ok(()) } else { Err(self) }
    }

    pub(crate) fn report(self) -> u8 {
        if !self.message.is_empty() {
            show::error(&self.message);
        }
        self.code
    }
}

impl From<bghost::Error> for Failure {
    fn from(error: bghost::Error) -> Self {
        crate::rpc::Fault::from(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // Whoever reads our output has seen enough.
            io::ErrorKind::BrokenPipe => Self::silent(0),
            _ => Self::new(error),
        }
    }
}
