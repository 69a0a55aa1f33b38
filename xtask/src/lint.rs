//! Each language's usual checks, on all of its code.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

/// Each by itself, since the projects all call their module `app`.
const PYTHON_SOURCES: [&str; 4] = [
    "sdk/python/bghost",
    "sdk/templates/python/executor/app.py",
    "sdk/templates/python/filter/app.py",
    "plugins/examples/outliers/app.py",
];
const SCRIPTS: [&str; 6] = [
    "sdk/editors",
    "sdk/js",
    "sdk/templates/js",
    "plugins/examples/releases",
    "tests/guests/js",
    "tests/guests/assemblyscript",
];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;

    let deny = tools::conda(sh, "cargo-deny", "cargo-deny=0.19")?;
    cmd!(sh, "{deny}/cargo-deny --locked check --hide-inclusion-graph licenses bans sources")
        .run()?;

    let (python, node, go) = (tools::python(sh)?, tools::node(sh)?, tools::go(sh)?);
    let folders = ["plugins", "sdk", "tests"];
    cmd!(sh, "{python}/ruff check --no-cache {folders...}").run()?;
    cmd!(sh, "{python}/ruff format --no-cache --check {folders...}").run()?;
    for source in PYTHON_SOURCES {
        cmd!(sh, "{python}/mypy --strict --cache-dir target/mypy {source}")
            .env("MYPYPATH", "sdk/python")
            .run()?;
    }
    cmd!(sh, "{python}/shellcheck .ci/run tools/add-wasm-target tools/try-agent").run()?;
    cmd!(sh, "{node}/.bin/biome ci --indent-style space --line-width 100 {SCRIPTS...}").run()?;
    cmd!(sh, "{node}/.bin/tsc -p sdk/templates/js --typeRoots {node}/@types").run()?;
    cmd!(sh, "{node}/.bin/tsc -p sdk/editors/typescript --noEmit --typeRoots {node}/@types")
        .run()?;
    lua(sh)?;
    let rust_templates =
        ["executor", "filter"].map(|kind| format!("sdk/templates/rust/{kind}/src/lib.rs"));
    cmd!(sh, "rustfmt --check --edition 2024 {rust_templates...}").run()?;
    cmd!(sh, "{go}/go vet tests/guests/go/main.go").run()?;
    let unformatted = cmd!(sh, "{go}/gofmt -l tests/guests/go").read()?;
    ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
    Ok(())
}

fn lua(sh: &Shell) -> Result<()> {
    let (lua, scratch) = (tools::lua(sh)?, sh.current_dir().join("target/luals"));
    let _inside = sh.push_dir("sdk/editors/nvim");
    cmd!(sh, "{lua}/stylua --check .").run()?;
    cmd!(sh, "{lua}/selene .").run()?;
    let check = cmd!(
        sh,
        "{lua}/lua-language-server --check . --checklevel Hint --logpath {scratch} --metapath {scratch}/meta"
    );
    Ok(check.env("VIMRUNTIME", lua.join("../share/nvim/runtime")).run()?)
}
