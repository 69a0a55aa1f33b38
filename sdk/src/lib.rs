//! Write bghost plugins in Rust: implement [`Executor`] and call [`export_executor!`], or
//! [`Filter`] and [`export_filter!`].
//!
//! ```
//! use bghost_sdk::{Executor, Result, Task};
//!
//! struct WordCount;
//!
//! impl Executor for WordCount {
//!     fn run(task: &Task) -> Result<String> {
//!         let text = std::fs::read_to_string(task.arg(0)?)?;
//!         Ok(text.split_whitespace().count().to_string())
//!     }
//! }
//!
//! bghost_sdk::export_executor!(WordCount);
//! ```
//!
//! The crate is a `cdylib` with a `plugin.toml` beside its `Cargo.toml`. Build it with
//! `cargo build --release --target wasm32-wasip2`. Files, variables, clocks and the standard
//! streams are those of `std`.

mod child;
mod error;
#[doc(hidden)]
pub mod filter;
pub mod http;
mod process;
mod task;

pub use bindings::bghost::plugin::process::{ExitStatus, Stdio};
pub use bindings::bghost::plugin::task::{Message, Turn};
pub use bindings::bghost::plugin::tasks::{
    Cause, Denial, Event, Finished, Fired, Info, Monitor, News, Notification, Schedule, Status,
};
pub use child::{Child, ChildOutput, Spawn};
pub use error::{Error, ErrorKind, Result};
pub use filter::{Events, Filter, SourceEnd, no_arguments};
pub use process::{Command, Output, Process};
pub use task::Task;
pub use wasip2::io::poll::{Pollable, poll};

/// A plugin that does one task's work.
pub trait Executor {
    /// Does the work and returns the task's result. An empty string means no result.
    fn run(task: &Task) -> Result<String>;
}

/// Makes an [`Executor`] the plugin's entry point, and embeds `plugin.toml` as its manifest.
#[macro_export]
macro_rules! export_executor {
    ($executor:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            $crate::embed_manifest!();
            type Entry = $crate::Entry<$executor>;
    $crate::bindings::export!(Entry with_types_in $crate::bindings);
        };

        // Native builds, for unit tests, export nothing, and would find the executor unused.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn(&$crate::Task) -> $crate::Result<String> = <$executor as $crate::Executor>::run;
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! embed_manifest {
    () => {
        const TEXT: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.toml"));

        #[used]
        #[unsafe(link_section = "bghost:manifest")]
        static MANIFEST: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
    };
}

#[doc(hidden)]
pub struct Entry<E>(E);

impl<E: Executor> bindings::exports::bghost::plugin::run::Guest for Entry<E> {
    fn run(
        args: Vec<String>,
    ) -> Result<bindings::exports::bghost::plugin::run::Outcome, error::WitError> {
        use std::io::Write;

        let task = Task::new(args);
        let result = E::run(&task);
        // No `main` returns, so nothing else writes out an unfinished line.
        std::io::stdout().flush().ok();
        let (exit_code, signal) = match task.exit_status() {
            ExitStatus::Code(code) => (code, None),
            ExitStatus::Signal(signal) => (1, Some(signal)),
        };
        Ok(bindings::exports::bghost::plugin::run::Outcome {
            result: Some(result?).filter(|text| !text.is_empty()),
            exit_code,
            signal,
        })
    }
}

#[doc(hidden)]
#[allow(missing_docs, unsafe_code, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        world: "executor",
        pub_export_macro: true,
        with: { "wasi:io/error@0.2.12": wasip2::io::error, "wasi:io/poll@0.2.12": wasip2::io::poll, "wasi:io/streams@0.2.12": wasip2::io::streams },
        additional_derives: [PartialEq, Eq],
    });
}
