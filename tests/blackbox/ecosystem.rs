//! bghost with other people's programs: toolchains, a registry and a terminal multiplexer.

mod authoring;
mod manual;
mod registry;
mod top;

use std::path::PathBuf;

use crate::support::repository;

/// A file or folder that `cargo xtask test` installs.
fn tool(path: &str) -> PathBuf {
    let path = repository().join("target/tools").join(path);
    assert!(path.exists(), "{} is missing; `cargo xtask test` installs it", path.display());
    path
}
