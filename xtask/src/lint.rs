//! Each language's usual checks, on all of its code.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?;

    let (python, node, go) = (tools::python(sh)?, tools::node(sh)?, tools::go(sh)?);
    cmd!(sh, "{python}/ruff check --no-cache tests").run()?;
    cmd!(sh, "{python}/ruff format --no-cache --check tests").run()?;
    cmd!(sh, "{python}/shellcheck .ci/run tools/add-wasm-target").run()?;
    cmd!(sh, "{node}/.bin/biome ci --indent-style space --line-width 100 tests/guests/js tests/guests/assemblyscript").run()?;
    cmd!(sh, "{go}/go vet tests/guests/go/main.go").run()?;
    let unformatted = cmd!(sh, "{go}/gofmt -l tests/guests/go").read()?;
    ensure!(unformatted.is_empty(), "gofmt would change {unformatted}");
    Ok(())
}
