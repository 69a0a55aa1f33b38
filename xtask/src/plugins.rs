//! The committed `.wasm` files, which let bghost build and run where there is no wasm target.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};
use xshell::Shell;

use crate::guests::build_for_wasm;

/// Each plugin, and where its `.wasm` is committed.
const PLUGINS: [(&str, &str); 2] =
    [("shell", "plugins/builtin/shell.wasm"), ("summary", "plugins/summary.wasm")];
/// The digest of the sources and the `.wasm` files, as they were when those were built.
const STAMP: &str = "plugins/built.sha256";

pub(crate) fn build(sh: &Shell) -> Result<()> {
    let folder = build_for_wasm(sh, "wasm32-wasip2", &PLUGINS.map(|(name, _)| name))?;
    for (name, committed) in PLUGINS {
        sh.write_file(committed, sh.read_binary_file(folder.join(name).with_extension("wasm"))?)?;
    }
    Ok(sh.write_file(STAMP, digest(sh)?)?)
}

fn digest(sh: &Shell) -> Result<String> {
    let mut files = Vec::new();
    let plugins = PLUGINS
        .iter()
        .flat_map(|(name, committed)| [format!("plugins/{name}"), committed.to_string()]);
    for root in plugins.chain(["wit", "sdk/src", "sdk/Cargo.toml"].map(String::from)) {
        collect(sh, &sh.current_dir().join(root), &mut files)?;
    }
    let mut hasher = Sha256::new();
    for file in files {
        hasher.update(Sha256::digest(sh.read_binary_file(file)?));
    }
    Ok(hex::encode(hasher.finalize()) + "\n")
}

fn collect(sh: &Shell, path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if path.is_file() {
        files.push(path.to_owned());
        return Ok(());
    }
    sh.read_dir(path)?.iter().try_for_each(|entry| collect(sh, entry, files))
}

#[test]
fn the_committed_plugins_match_their_sources() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir("..");
    assert_eq!(
        sh.read_file(STAMP)?,
        digest(&sh)?,
        "run `cargo xtask plugins` and commit the result"
    );
    Ok(())
}
