//! Checks that bghost installs as its users install it, and then runs outside the checkout.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// In the order in which they would be published.
const PACKAGES: [&str; 5] =
    ["bghost-policy", "bghost-sandbox", "bghost", "bghost-cli", "bghost-sdk"];

pub(crate) fn check(sh: &Shell) -> Result<()> {
    let (root, scratch) = (sh.current_dir(), sh.create_temp_dir()?);
    let (scratch, version) = (scratch.path(), env!("CARGO_PKG_VERSION"));
    let packages = PACKAGES.iter().flat_map(|package| ["-p", package]);
    cmd!(sh, "cargo package --locked --no-verify --allow-dirty {packages...}").run()?;

    let _outside = sh.push_dir(scratch);
    // Unoptimised, which shares its dependencies with the tests and saves many minutes.
    let target = root.join("target");
    let install = || cmd!(sh, "cargo install --debug --target-dir {target}");
    install()
        .args(["--locked", "--root", "from-git", "bghost-cli", "--git"])
        .arg(format!("file://{}", root.display()))
        .run()?;
    try_out(sh, &root, "from-git")?;

    let mut patches = Vec::new();
    for package in PACKAGES {
        cmd!(sh, "tar xzf {target}/package/{package}-{version}.crate").run()?;
        let folder = scratch.join(format!("{package}-{version}"));
        if !matches!(package, "bghost-cli" | "bghost-sdk") {
            patches.extend([
                "--config".to_owned(),
                format!("patch.crates-io.{package}.path={folder:?}"),
            ]);
        }
    }
    install()
        .args(["--locked", "--root", "from-packages", "--path", &format!("bghost-cli-{version}")])
        .args(patches)
        .run()?;
    try_out(sh, &root, "from-packages")
}

fn try_out(sh: &Shell, root: &Path, installed: &str) -> Result<()> {
    let (bghost, rule) = (
        sh.current_dir().join(installed).join("bin/bghost"),
        format!("Read({}/wit)", root.display()),
    );
    let report = cmd!(sh, "{bghost} run --allow {rule} {root}/plugins/summary.wasm {root}/wit")
        .env("BGHOST_HOME", "home")
        .read()?;
    ensure!(report.contains("WebAssembly text"), "{installed} printed:\n{report}");
    Ok(())
}
