//! Installing other languages' toolchains and the benchmark's peers, under `target/tools`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Runs `install` unless it has already succeeded for this `recipe`. Returns the tool's folder.
fn install(
    sh: &Shell,
    name: &str,
    recipe: &str,
    install: impl FnOnce(&PathBuf) -> Result<()>,
) -> Result<PathBuf> {
    let folder = sh.current_dir().join("target/tools").join(name);
    let stamp = folder.with_extension("done");
    if sh.read_file(&stamp).ok().as_deref() != Some(recipe) {
        sh.remove_path(&folder)?;
        install(&folder).with_context(|| format!("installing {name}"))?;
        sh.write_file(stamp, recipe)?;
    }
    Ok(folder)
}

/// The folder with the programs of `tools/requirements.txt`.
pub(crate) fn python(sh: &Shell) -> Result<PathBuf> {
    let folder = install(sh, "python", &sh.read_file("tools/requirements.txt")?, |folder| {
        cmd!(sh, "python3 -m venv {folder}").run()?;
        Ok(cmd!(
            sh,
            "{folder}/bin/pip install -q --disable-pip-version-check -r tools/requirements.txt"
        )
        .run()?)
    })?;
    Ok(folder.join("bin"))
}

/// The `node_modules` of `tools/package.json`.
pub(crate) fn node(sh: &Shell) -> Result<PathBuf> {
    let recipe = sh.read_file("tools/package.json")?;
    let folder = install(sh, "node", &recipe, |folder| {
        sh.write_file(folder.join("package.json"), &recipe)?;
        Ok(cmd!(sh, "npm install --prefix {folder} --no-audit --no-fund --loglevel error").run()?)
    })?;
    Ok(folder.join("node_modules"))
}

/// The folder with `go` and `gofmt`: the machine's own, else conda-forge's.
pub(crate) fn go(sh: &Shell) -> Result<PathBuf> {
    match cmd!(sh, "go env GOROOT").quiet().ignore_stderr().read() {
        Ok(root) => Ok(PathBuf::from(root).join("bin")),
        Err(_) => conda(sh, "go", "go-nocgo").context("install Go 1.21 or later, or micromamba"),
    }
}

fn conda(sh: &Shell, name: &str, package: &str) -> Result<PathBuf> {
    let create = |folder: &PathBuf| {
        Ok(cmd!(sh, "micromamba create -q -y -p {folder} -c conda-forge {package}").run()?)
    };
    Ok(install(sh, name, package, create)?.join("bin"))
}

pub(crate) fn rust_target(sh: &Shell, target: &str) -> Result<()> {
    Ok(cmd!(sh, "bash tools/add-wasm-target {target}").quiet().run()?)
}

/// What the benchmark compares bghost with.
pub(crate) fn peers(sh: &Shell) -> Result<()> {
    let wasmtime = "wasmtime-cli@48.0.8";
    install(sh, "wasmtime", wasmtime, |folder| {
        Ok(cmd!(sh, "cargo install --locked {wasmtime} --root {folder}").run()?)
    })?;
    conda(sh, "bwrap", "bubblewrap")?;
    conda(sh, "jq", "jq")?;
    conda(sh, "rg", "ripgrep")?;
    conda(sh, "pueue", "pueue=4")?;
    install(sh, "task-spooler", "Debian's", |folder| {
        let _inside = sh.push_dir(sh.create_dir(folder)?);
        Ok(cmd!(sh, "sh -c 'apt-get download task-spooler && dpkg -x task-spooler*.deb .'")
            .run()?)
    })?;
    python(sh).map(drop)
}
