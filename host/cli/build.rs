//! Links the binary so that it starts sooner, in each way that this machine's tools allow.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const WAYS: [&str; 2] = [
    // Fewer bytes to read when it is relocated.
    "-Wl,-z,pack-relative-relocs",
    // One library fewer to load.
    "-Wl,--whole-archive,-l:libgcc_eh.a,--no-whole-archive",
];

const PROBE: &str = "fn main() { assert!(std::panic::catch_unwind(|| panic!()).is_err()) }";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=start.order");
    if env::var("HOST") == env::var("TARGET") {
        let all = WAYS.map(str::to_owned).into_iter().chain(gather_the_start());
        for argument in all.filter(|argument| works(argument) == Some(true)) {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}

/// Lays the functions that every start runs side by side, which saves it most of its page faults in
/// the code. `cargo xtask order` lists them, and a name that matches nothing does no harm.
fn gather_the_start() -> Option<String> {
    env::var("PROFILE").ok().filter(|profile| profile == "release")?;
    let script = Path::new(&env::var_os("OUT_DIR")?).join("start.ld");
    let names = include_str!("start.order").lines();
    let sections: String =
        names.map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")).collect();
    fs::write(
        &script,
        format!("SECTIONS {{ .text.start : {{\n{sections}}} }} INSERT BEFORE .text;"),
    )
    .ok()?;
    Some(format!("-T{}", script.display()))
}

/// Whether a program that is linked with `argument` runs.
fn works(argument: &str) -> Option<bool> {
    let probe = Path::new(&env::var_os("OUT_DIR")?).join("probe");
    let source = probe.with_extension("rs");
    fs::write(&source, PROBE).ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).arg(source).arg("-o").arg(&probe);
    let succeeds = |command: &mut Command| command.output().is_ok_and(|ran| ran.status.success());
    Some(succeeds(&mut rustc) && succeeds(&mut Command::new(probe)))
}
