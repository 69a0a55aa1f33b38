//! Programs from other toolchains run unchanged, and the example does its job.

use crate::support::{World, repository};

fn check(guest: &str) {
    let world = World::new();
    world
        .write("data/a.txt", "alpha")
        .write("data/b.txt", "beta")
        .write("../outside/c.txt", "gamma");
    let listing = "a.txt: alpha\nb.txt: beta\n";
    world.run(&format!("run --allow Read(./data) {guest} data")).clean().prints(listing);
    world.run(&format!("run --allow Read(./data) {guest} $ROOT/work/data")).clean().prints(listing);
    world
        .run(&format!("run --allow Read(../outside) {guest} ../outside"))
        .clean()
        .prints("c.txt: gamma\n");
    world.run(&format!("run {guest} data")).fails().omits("alpha").says("--allow 'Read(./data)'");
    let fix = world.expand("--allow 'Read($ROOT/outside)'");
    world
        .run(&format!("run --allow Read(.) {guest} $ROOT/outside"))
        .fails()
        .omits("gamma")
        .says(&fix);
}

#[test]
fn c() {
    check("@c");
}

#[test]
fn go() {
    check("@go");
}

#[test]
fn python() {
    check("@python");
}

#[test]
fn javascript() {
    check("@js");
}

#[test]
fn assemblyscript() {
    let ran = World::new().run("run @assemblyscript you and more");
    assert_eq!(ran.exits(3).prints("Hello, you!\n").stderr, "");
}

#[test]
fn the_example_summarises_this_repository() {
    let world = World::new();
    let mut command = world.command("run --allow Read(.) plugins/summary.wasm");
    crate::support::run(command.current_dir(repository()))
        .clean()
        .shows("Rust")
        .shows("Longest files");
}

#[test]
fn the_example_counts_lines_and_groups_errors() {
    let world = World::new();
    let log = "10:01 ERROR timeout after 30ms\r\n10:02 INFO no error found\r\n10:03 [error] timeout after 45ms\r\nWARN slow";
    world.write("src/a.rs", "one\ntwo").write("src/b.RS", "three\n").write("src/app.log.1", log);
    world
        .write("src/data.bin", [0, 1, 10])
        .write("src/.hidden", "x\n")
        .write("src/target/big.rs", "x\n");
    let ran = world.run("run --allow Read(./src) @summary src");
    let words = ran.clean().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "src: 4 files, 7 lines",
        "Rust 2 3",
        "Logs 1 4",
        "2 errors, 1 warning",
        "2 timeout after #",
        "Left out: 2",
    ] {
        assert!(words.contains(expected), "no {expected:?} in:\n{}", ran.stdout);
    }
    world.run("run @summary src").exits(126).says("--allow 'Read(./src)'");
    world
        .run("run --allow Read(.) --deny Read(src/a.rs) @summary src")
        .ok()
        .shows("Not read: 1")
        .denies("Read(./src/a.rs)");
    world.run("run --allow Read(.) @summary nowhere").exits(1).says("nowhere: No such file");
}
