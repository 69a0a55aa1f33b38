//! Files that are not plugins, and plugins that do not fit.

use std::fs;

use crate::support::{World, guest};

#[track_caller]
fn check(contents: impl AsRef<[u8]>, message: &str) {
    let world = World::new();
    world.write("p.wasm", contents);
    for flag in ["", "-b"] {
        let ran = world.run(&format!("run {flag} p.wasm"));
        assert_eq!(
            ran.exits(125).prints("").says(message).stderr.lines().count(),
            1,
            "{}",
            ran.stderr
        );
    }
}

fn wasm(text: &str) -> Vec<u8> {
    wat::parse_str(text).unwrap()
}

/// `bytes` with each `old` replaced by `new`, which is as long.
fn patched(mut bytes: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    for at in 0..bytes.len() - old.len() {
        if bytes[at..].starts_with(old.as_bytes()) {
            bytes[at..at + new.len()].copy_from_slice(new.as_bytes());
        }
    }
    bytes
}

#[test]
fn each_wrong_file_gets_one_line_that_says_which() {
    check("", "is empty");
    check("hello\n", "is a text file");
    check("(module)", "is WebAssembly text");
    check("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    check(b"\x7fELF\x02\x01", "is a native program");
    check([0xff, 0, 1, 2], "is not WebAssembly");
    check(wasm("(module (func (export \"add\")))"), "is a library");
    check(wasm("(component)"), "has nothing to run");
    check(
        wasm(r#"(component (instance $i) (export "bghost:plugin/filter@0.1.0" (instance $i)))"#),
        "is a filter",
    );
    check(wasm(r#"(module (func (export "_start") (i32.add)))"#), "is not valid WebAssembly");
    for name in ["hello", "probe-p1"] {
        let whole = fs::read(guest(name)).unwrap();
        for length in [2, 6, 100, whole.len() / 2, whole.len() - 1] {
            check(&whole[..length], "cut off");
        }
    }
}

#[test]
fn a_path_that_is_no_file_says_so() {
    let world = World::new();
    world.write("folder/tool.wasm", "x");
    rustix::fs::mkfifoat(rustix::fs::CWD, world.path("fifo"), 0o600.into()).unwrap();
    world.run("run folder").exits(125).says("is a folder");
    world.run("run missing.wasm").exits(125).says("does not exist");
    world.run("run folder/tool").exits(125).says("did you mean folder/tool.wasm?");
    world.run("run fifo").exits(125).says("not a regular file");
}

#[test]
fn a_plugin_for_a_newer_wit_gets_every_mismatch_and_both_versions() {
    let world = World::new();
    world.write("newer.wasm", patched(fs::read(guest("worker")).unwrap(), "@0.1.0", "@0.7.0"));
    let ran = world.run("run newer.wasm");
    for interface in ["task", "tasks", "run"] {
        ran.says(&format!("bghost:plugin/{interface}@0.7.0, and bghost has bghost:plugin@0.1.0"));
    }
    ran.exits(125).says("fix: upgrade bghost");

    world.write("later.wasm", patched(fs::read(guest("worker")).unwrap(), "@0.1.0", "@0.1.9"));
    world.run("run later.wasm result fits").clean().prints("fits\n");
}

#[test]
fn every_import_that_the_host_lacks_is_named() {
    let world = World::new();
    world.wat("component.wasm", r#"(component
        (import "acme:gpu/draw@1.0.0" (instance (export "line" (func))))
        (import "wasi:random/random@0.2.99" (instance (export "get-random-u64" (func (result u64))) (export "roll" (func)) (export "toss" (func))))
        (instance $run) (export "wasi:cli/run@0.2.0" (instance $run)))"#);
    world
        .run("run component.wasm")
        .exits(125)
        .says("acme:gpu/draw@1.0.0")
        .says("`roll`")
        .says("`toss`")
        .omits("get-random-u64");

    world.wat("module.wasm", r#"(module (import "env" "abort" (func)) (import "wasi_snapshot_preview1" "fork" (func))
        (import "wasi_snapshot_preview1" "sched_yield" (func (result i32))) (func (export "_start")))"#);
    world.run("run module.wasm").exits(125).says("env::abort").says("::fork").omits("sched_yield");
}

#[test]
fn a_wrong_manifest_is_refused_with_its_line() {
    let world = World::new();
    let with = |manifest: &str| {
        format!(r#"(module (@custom "bghost:manifest" {manifest:?}) (func (export "_start")))"#)
    };
    world.wat("good.wasm", &with("name = 'a'\nversion = '1'\n[capabilities]\nRead = 'why'"));
    world.wat("bad.wasm", &with("name = 'a'\nversion = '1'\n[capabilities]\nRaed = 'why'"));
    world.run("run good.wasm").clean();
    world.run("run bad.wasm").exits(125).says("bad.wasm:4").says("did you mean `Read`?");
}
