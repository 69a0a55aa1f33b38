//! Why the host could not do what was asked.

use std::io;
use std::path::Path;

use crate::policy;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the host could not do what was asked. A task that starts and then fails is no error: its
/// [`crate::Record`] says what happened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A policy or a manifest is wrong.
    #[error(transparent)]
    Policy(#[from] policy::Error),
    /// The rules do not allow the task to start.
    #[error("{0}")]
    Denied(Box<policy::Denial>),
    /// The plugin cannot be loaded.
    #[error("{0}")]
    Plugin(String),
    /// This machine cannot confine native commands.
    #[error("{0}")]
    NoSandbox(String),
    /// No task has this ID, or several begin with it.
    #[error("{0}")]
    UnknownTask(String),
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the task's state.
    #[error("{0}")]
    State(String),
    /// A limit on size or number was reached.
    #[error("{0}")]
    Limit(String),
    /// The system refused something that the host needs.
    #[error("cannot {action}: {source}")]
    Io {
        /// What the host was doing.
        action: String,
        /// What the system said.
        source: io::Error,
    },
}

impl Error {
    /// For `map_err`: the system refused to `verb` the file at `path`.
    pub fn io<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |source| Self::Io {
            action: format!("{verb} {}", path.display()),
            source: source.into(),
        }
    }
}

impl From<policy::Denial> for Error {
    fn from(denial: policy::Denial) -> Self {
        Self::Denied(Box::new(denial))
    }
}

/// Any error that a native executor fails with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
