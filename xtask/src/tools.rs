//! Installing what the chores need, under `target/tools`.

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

/// The folder with Neovim, and with Lua's checkers.
pub(crate) fn lua(sh: &Shell) -> Result<PathBuf> {
    conda(sh, "lua", "nvim=0.12.2 stylua=2.5.2 selene=0.29.0 lua-language-server=3.17.1")
}

pub(crate) fn conda(sh: &Shell, name: &str, packages: &str) -> Result<PathBuf> {
    let create = |folder: &PathBuf| {
        Ok(cmd!(sh, "micromamba create -q -y -p {folder} -c conda-forge")
            .args(packages.split(' '))
            .run()?)
    };
    Ok(install(sh, name, packages, create)?.join("bin"))
}

/// The folder with a crate's programs.
pub(crate) fn cargo(sh: &Shell, name: &str, package: &str) -> Result<PathBuf> {
    let build =
        |folder: &PathBuf| Ok(cmd!(sh, "cargo install --locked {package} --root {folder}").run()?);
    Ok(install(sh, name, package, build)?.join("bin"))
}

/// Unpacks a Debian package that needs no others.
fn debian(sh: &Shell, package: &str) -> Result<PathBuf> {
    install(sh, package, "Debian's", |folder| {
        let _inside = sh.push_dir(sh.create_dir(folder)?);
        let download = || cmd!(sh, "apt-get -q download {package}").run();
        // A new machine has no lists of packages.
        download().or_else(|_| cmd!(sh, "apt-get -q update").run().and_then(|()| download()))?;
        Ok(cmd!(sh, "sh -c 'dpkg -x *.deb .'").run()?)
    })
}

/// The other programs that the tests run bghost with.
pub(crate) fn companions(sh: &Shell) -> Result<()> {
    debian(sh, "docker-registry")?;
    conda(sh, "tmux", "tmux")?;
    python(sh).and(node(sh)).map(drop)
}

pub(crate) fn rust_target(sh: &Shell, target: &str) -> Result<()> {
    Ok(cmd!(sh, "bash tools/add-wasm-target {target}").quiet().run()?)
}

/// What the benchmark compares bghost with.
pub(crate) fn peers(sh: &Shell) -> Result<()> {
    cargo(sh, "wasmtime", "wasmtime-cli@48.0.8")?;
    conda(sh, "bwrap", "bubblewrap")?;
    conda(sh, "jq", "jq")?;
    conda(sh, "rg", "ripgrep")?;
    conda(sh, "pueue", "pueue=4")?;
    conda(sh, "socat", "socat")?;
    let package = "@anthropic-ai/sandbox-runtime@0.0.84";
    install(sh, "srt", package, |folder| {
        Ok(cmd!(
            sh,
            "npm install --prefix {folder} --no-audit --no-fund --loglevel error {package}"
        )
        .run()?)
    })?;
    debian(sh, "task-spooler")?;
    python(sh).map(drop)
}
