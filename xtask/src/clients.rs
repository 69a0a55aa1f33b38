//! The tests in other languages: the editors' clients, and MCP's official one.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::tools;

pub(crate) fn test(sh: &Shell) -> Result<()> {
    let (python, node, lua) = (tools::python(sh)?, tools::node(sh)?, tools::lua(sh)?);
    let _binary = sh.push_env("BGHOST", sh.current_dir().join("target/debug/bghost"));
    cmd!(sh, "{node}/.bin/tsc -p sdk/editors/typescript/test --typeRoots {node}/@types").run()?;
    cmd!(sh, "node --test target/typescript-client/test").env("NODE_PATH", &node).run()?;
    cmd!(sh, "{lua}/nvim --clean -l sdk/editors/nvim/tests/run.lua")
        .env("NVIM_BIN", lua.join("nvim"))
        .run()?;
    Ok(cmd!(sh, "{python}/pytest -q -p no:cacheprovider tests/mcp").run()?)
}
