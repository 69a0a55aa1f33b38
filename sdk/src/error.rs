//! The error that a plugin returns and that the host's calls fail with.

use std::{fmt, io};

pub(crate) use crate::bindings::bghost::plugin::types::Error as WitError;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or the task failed. `?` makes one from any standard error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The rules do not allow it.
    Denied,
    /// An argument is wrong.
    Invalid,
    /// The thing named does not exist.
    NotFound,
    /// A limit on size or number was reached. A task that returns this fails with `budget`.
    Limit,
    /// The task is being stopped.
    Stopped,
    /// Anything else.
    Failed,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The work could not be done.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An argument is wrong.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Says what the error is about, such as a file's name, before its message.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{subject}: {}", self.message))
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn from_host(error: WitError) -> Self {
        let (kind, message) = match error {
            WitError::Denied(message) => (ErrorKind::Denied, message),
            WitError::Invalid(message) => (ErrorKind::Invalid, message),
            WitError::NotFound(message) => (ErrorKind::NotFound, message),
            WitError::Limit(message) => (ErrorKind::Limit, message),
            WitError::Stopped => (ErrorKind::Stopped, "the task is being stopped".to_owned()),
            WitError::Failed(message) => (ErrorKind::Failed, message),
        };
        Self { kind, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `Error` is not itself a standard error, which is what lets this cover all that are.
impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let io_error = (&error as &dyn std::error::Error).downcast_ref::<io::Error>();
        let kind = match io_error.map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => ErrorKind::Denied,
            Some(io::ErrorKind::NotFound) => ErrorKind::NotFound,
            _ => ErrorKind::Failed,
        };
        // WASI has its own numbers, which mislead whoever knows the system's.
        let message = error.to_string();
        Self::new(kind, message.split(" (os error ").next().unwrap_or_default())
    }
}

impl From<Error> for WitError {
    fn from(Error { kind, message }: Error) -> Self {
        match kind {
            ErrorKind::Denied => WitError::Denied(message),
            ErrorKind::Invalid => WitError::Invalid(message),
            ErrorKind::NotFound => WitError::NotFound(message),
            ErrorKind::Limit => WitError::Limit(message),
            ErrorKind::Stopped => WitError::Stopped,
            ErrorKind::Failed => WitError::Failed(message),
        }
    }
}
