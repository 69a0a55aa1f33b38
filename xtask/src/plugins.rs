//! The committed `.wasm` files, which let bghost build and run where there is no wasm target.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};
use xshell::Shell;

use crate::guests::build_for_wasm;

/// Each plugin's package, its folder, and where its `.wasm` is committed, both in `plugins`.
const PLUGINS: [(&str, &str, &str); 9] = [
    ("agent", "agent", "builtin/agent.wasm"),
    ("shell", "shell", "builtin/shell.wasm"),
    ("changes-filter", "filters/changes", "builtin/changes.wasm"),
    ("context-filter", "filters/context", "builtin/context.wasm"),
    ("json-filter", "filters/json", "builtin/json.wasm"),
    ("quiet-filter", "filters/quiet", "builtin/quiet.wasm"),
    ("redact-filter", "filters/redact", "builtin/redact.wasm"),
    ("poll", "poll", "poll.wasm"),
    ("summary", "summary", "summary.wasm"),
];
/// The digest of the sources and the `.wasm` files, as they were when those were built.
const STAMP: &str = "plugins/built.sha256";

pub(crate) fn build(sh: &Shell) -> Result<()> {
    let folder = build_for_wasm(sh, "wasm32-wasip2", &PLUGINS.map(|(name, ..)| name))?;
    for (name, _, committed) in PLUGINS {
        let built = folder.join(name.replace('-', "_")).with_extension("wasm");
        sh.write_file(format!("plugins/{committed}"), sh.read_binary_file(built)?)?;
    }
    Ok(sh.write_file(STAMP, digest(sh)?)?)
}

fn digest(sh: &Shell) -> Result<String> {
    let mut files = Vec::new();
    let plugins = PLUGINS.iter().flat_map(|(_, folder, committed)| {
        [folder, committed].map(|path| format!("plugins/{path}"))
    });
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
