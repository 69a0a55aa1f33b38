//! Decides what a bghost task may do.
//!
//! A [`Rule`] covers a set of [`Request`]s. A [`Layer`] is the rules and limits from one source,
//! such as a file or the command line, and a [`Policy`] is the layers merged. A [`Grant`] joins a
//! policy with a plugin's [`Manifest`] and its parent's grant, and answers each request with a
//! [`Decision`].
//!
//! The crate does no I/O. The one fact that it needs from the file system, where a symbolic link
//! leads, comes in through [`Places`].

mod claude;
mod decision;
mod error;
mod file;
mod grant;
mod layer;
mod limits;
mod manifest;
mod mode;
mod net;
mod path;
mod policy;
mod request;
mod rule;
mod secret;
mod shell;
mod text;
pub mod units;

pub use decision::{Decision, Denial, Verdict, Why};
pub use error::{Error, Source};
pub use grant::{Grant, PathRule};
pub use layer::{Effect, Layer, Origin, Sourced};
pub use limits::{Limit, LimitSettings, Limits};
pub use manifest::Manifest;
pub use mode::Mode;
pub use net::{Endpoint, NetHost};
pub use path::{Places, normalize};
pub use policy::Policy;
pub use request::Request;
pub use rule::{Kind, Rule};
pub use secret::Secret;
pub use shell::Command;
pub use text::{closest, is_name, shell_quote};
