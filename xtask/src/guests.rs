//! Building the test guests, one from each toolchain that bghost supports.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools;

pub(crate) fn build(sh: &Shell) -> Result<()> {
    let (sources, out) = (sh.current_dir().join("tests/guests"), sh.create_dir("target/guests")?);
    rust(sh, &out)?;
    let make = |name: &str, source: &str, build: &dyn Fn(&Path, &Path) -> Result<()>| {
        let (source, guest) = (sources.join(source), out.join(name).with_extension("wasm"));
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        if modified(&guest) < modified(&source) {
            build(&source, &guest).with_context(|| format!("building the {name} guest"))?;
        }
        anyhow::Ok(())
    };
    make("go", "go/main.go", &|source, guest| {
        let go = tools::go(sh)?;
        Ok(cmd!(sh, "{go}/go build -o {guest} {source}")
            .envs([("GOOS", "wasip1"), ("GOARCH", "wasm")])
            .run()?)
    })?;
    make("c", "c/show.c", &|source, guest| {
        let python = tools::python(sh)?;
        Ok(cmd!(sh, "{python}/python -m ziglang cc -target wasm32-wasi -Os -Wall -Wextra -Werror -o {guest} {source}").run()?)
    })?;
    make("python", "python/show.py", &|source, guest| {
        let (python, wit, folder) =
            (tools::python(sh)?, wasi_wit(sh)?, source.parent().context("a folder")?);
        let componentize = cmd!(
            sh,
            "{python}/componentize-py -q -d {wit} -w wasi:cli/command@0.2.12 componentize"
        );
        Ok(componentize.args(["show", "-p"]).arg(folder).arg("-o").arg(guest).run()?)
    })?;
    make("js", "js/show.js", &|source, guest| {
        let (node, wit) = (tools::node(sh)?, wasi_wit(sh)?);
        Ok(cmd!(sh, "{node}/.bin/jco componentize {source} --wit {wit} --world-name wasi:cli/command@0.2.12 --out {guest}").run()?)
    })?;
    make("assemblyscript", "assemblyscript/greet.ts", &|source, guest| {
        let node = tools::node(sh)?;
        let _beside_the_shim = sh.push_dir(node.join(".."));
        Ok(cmd!(sh, "{node}/.bin/asc {source} --config node_modules/@assemblyscript/wasi-shim/asconfig.json -O -o {guest}").run()?)
    })
}

fn rust(sh: &Shell, out: &Path) -> Result<()> {
    let all: &[&str] =
        &["answer", "hello", "probe", "slow-filter", "steps-filter", "unruly", "worker"];
    for (target, packages, suffix) in
        [("wasm32-wasip2", all, ""), ("wasm32-wasip1", &["probe"], "-p1")]
    {
        let folder = build_for_wasm(sh, target, packages)?;
        for package in packages {
            let (built, guest) = (
                sh.read_binary_file(folder.join(format!("{}.wasm", package.replace('-', "_"))))?,
                out.join(format!("{package}{suffix}.wasm")),
            );
            if sh.read_binary_file(&guest).ok().as_ref() != Some(&built) {
                sh.write_file(guest, built)?;
            }
        }
    }
    Ok(())
}

/// Builds Rust packages for `target`, and returns the folder with their `.wasm` files.
pub(crate) fn build_for_wasm(sh: &Shell, target: &str, packages: &[&str]) -> Result<PathBuf> {
    tools::rust_target(sh, target)?;
    // The paths in panic messages would otherwise be those of whoever built the file.
    let cargo_home =
        sh.var("CARGO_HOME").or_else(|_| sh.var("HOME").map(|home| home + "/.cargo"))?;
    let registries = sh.read_dir(format!("{cargo_home}/registry/src"))?;
    let mut flags: Vec<_> = registries
        .iter()
        .map(|folder| format!("--remap-path-prefix={}=crates", folder.display()))
        .collect();
    flags.push("-Ctarget-feature=+simd128".to_owned());
    let packages = packages.iter().flat_map(|package| ["-p", package]);
    cmd!(sh, "cargo build --quiet --locked --profile plugin --target {target} --target-dir target/wasm {packages...}")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    Ok(sh.current_dir().join("target/wasm").join(target).join("plugin"))
}

/// WASI's own WIT, as wasmtime-wasi ships it.
fn wasi_wit(sh: &Shell) -> Result<PathBuf> {
    let metadata = cmd!(sh, "cargo metadata --locked --format-version 1").quiet().read()?;
    let is_its_manifest =
        |text: &&str| text.ends_with("/Cargo.toml") && text.contains("/wasmtime-wasi-48");
    let manifest = metadata.split('"').find(is_its_manifest).context("finding wasmtime-wasi")?;
    Ok(Path::new(manifest).with_file_name("src/p2/wit"))
}
