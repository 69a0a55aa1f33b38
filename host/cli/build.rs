//! Packs the binary's relocations where the C library can read them so, which shortens every start.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("HOST") == env::var("TARGET") && glibc().is_some_and(|version| version >= (2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let mut numbers =
        str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?.split('.');
    numbers.next()?.parse().ok().zip(numbers.next()?.parse().ok())
}
