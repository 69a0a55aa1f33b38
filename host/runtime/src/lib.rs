//! Runs background work as sandboxed WebAssembly plugins.
//!
//! A [`Host`] runs tasks. Whatever runs has one [`TaskId`] in one table, stops with
//! [`Host::stop`], and reports through one queue of [`Notifications`].
//!
//! ```no_run
//! use bghost::policy::Policy;
//! use bghost::{Host, TaskSpec};
//!
//! # async fn example() -> Result<(), bghost::Error> {
//! let rules = r#"permissions.allow = ["Plugin", "Read(./src)"]"#;
//! let host = Host::builder().policy(Policy::parse("my policy", rules)?).build()?;
//! let mut queue = host.notifications();
//! host.start(TaskSpec::plugin("summary.wasm").args(["src"]).background()).await?;
//! if let Some(notification) = queue.next().await {
//!     println!("{notification:?}");
//! }
//! # Ok(())
//! # }
//! ```

mod agent;
mod config;
mod error;
mod gate;
mod home;
mod host;
mod journal;
mod monitor;
mod net;
mod notification;
mod output;
mod plugin;
mod process;
mod schedule;
mod streams;
mod table;
mod task;
mod text;
mod wasm;
mod watched;

pub use bghost_policy as policy;
pub use bghost_sandbox::{Level, Protection, Snapshot, hide_arguments};
/// The version that [`HostBuilder::interface`] takes.
pub use wasmtime;

pub use agent::Agent;
pub use config::{PolicyFile, workspace_of};
pub use error::{BoxError, Error, Result};
pub use gate::{Answer, Asker, Question};
pub use home::Home;
pub use host::{Caller, Host, HostBuilder, Notifications, Started, Summary, own_variables};
pub use journal::JOURNAL_FILE;
pub use monitor::{Monitor, Stage};
pub use notification::{News, Notification};
pub use output::OutputReader;
pub use plugin::{Compiling, Installed, PluginInfo, PluginKind};
pub use schedule::Schedule;
pub use streams::{Console, Stream, Terminals};
pub use task::{Cause, Kind, Preopen, Progress, Record, Status, TaskContext, TaskId, TaskSpec};
pub use wasm::Guest;
