//! Guests that spin, block, hoard or crash.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::{PROBES, World, finish, signal};

const STUCK: [&str; 4] = ["spin", "sleep 999999", "cat", "flood"];

/// Starts a guest that gets stuck, with an input that stays open and an output that nobody reads.
fn end_stuck(flags: &str, interrupt: Option<Signal>, code: i32, message: &str) {
    let world = World::new();
    for (probe, step) in PROBES.iter().flat_map(|probe| STUCK.map(|step| (probe, step))) {
        let line = format!("run {flags} {probe} print started {step}");
        let mut child = world.command(&line).stdin(Stdio::piped()).spawn().unwrap();
        let (_stdin, mut stdout) =
            (child.stdin.take(), BufReader::new(child.stdout.take().unwrap()));
        stdout.read_line(&mut String::new()).unwrap();
        interrupt.inspect(|interrupt| signal(child.id(), *interrupt));
        finish(child, &line).exits(code).says(message);
    }
}

#[test]
fn a_timeout_ends_a_guest_that_spins_sleeps_or_waits() {
    end_stuck("--timeout 200ms", None, 124, "timed out after 200ms");
    World::new().run("run --timeout 60s @probe sleep 10").clean();
}

#[test]
fn a_signal_ends_a_guest_that_spins_sleeps_or_waits() {
    end_stuck("", Some(Signal::INT), 143, "stopped");
    end_stuck("", Some(Signal::TERM), 143, "stopped");
}

#[test]
fn a_timeout_ends_a_start_function() {
    let world = World::new();
    world.wat(
        "spin.wasm",
        r#"(module (func $spin (loop (br 0))) (start $spin) (func (export "_start")))"#,
    );
    world.run("run --timeout 100ms spin.wasm").exits(124);
}

#[test]
fn memory_is_bounded() {
    let world = World::new();
    for probe in PROBES {
        world.run(&format!("run {probe} alloc 100000")).exits(134).says("more than 512MiB");
        world.run(&format!("run --memory 16MiB {probe} alloc 32")).exits(134).says("out of memory");
        world.run(&format!("run --memory 64MiB {probe} alloc 32")).clean();
    }
}

#[test]
fn memory_counts_over_all_memories() {
    let world = World::new();
    world.wat("many.wasm", r#"(module (memory $a 1) (memory $b 1) (memory $c 1) (func (export "_start")
        (drop (memory.grow $a (i32.const 100))) (drop (memory.grow $b (i32.const 100))) (drop (memory.grow $c (i32.const 100)))))"#);
    world.run("run --memory 16MiB many.wasm").exits(134).says("out of memory");
    world.run("run --memory 32MiB many.wasm").clean();
    world.run("run --memory 128KiB many.wasm").exits(134).says("out of memory");
    // It does not fit a slot of the session's pool, and runs all the same.
    assert_eq!(world.wait(&world.start("many.wasm"))["status"], "completed");
    assert_eq!(world.wait(&world.start("--memory 16MiB many.wasm"))["cause"], "memory");
}

/// `line` fails under the `low` value of `limit` and says so, and succeeds under the `high` one.
#[track_caller]
fn check(world: &World, limit: &str, low: &str, high: &str, line: &str) {
    world
        .write("low.toml", format!("limits.{limit} = '{low}'"))
        .write("high.toml", format!("limits.{limit} = '{high}'"));
    world.run(&format!("run --policy high.toml {line}")).clean();
    world
        .run(&format!("run --policy low.toml {line}"))
        .exits(134)
        .says(&format!("{limit} under [limits]"));
}

#[test]
fn tables_are_bounded() {
    let world = World::new();
    let grow = |by: u32| {
        format!(
            r#"(module (table $a 1 funcref) (table $b 1 funcref) (func (export "_start")
        (drop (table.grow $a (ref.null func) (i32.const {by}))) (drop (table.grow $b (ref.null func) (i32.const {by})))))"#
        )
    };
    world.wat("some.wasm", &grow(600)).wat("huge.wasm", &grow(900_000));
    check(&world, "table_elements", "1000", "2000", "some.wasm");
    world.run("run huge.wasm").exits(134).says("table_elements");
}

#[test]
fn handles_are_bounded() {
    let world = World::new();
    world.write("file", "");
    for probe in PROBES {
        check(
            &world,
            "handles",
            "50",
            "200",
            &format!("--allow Read(file) {probe} hoard file 100"),
        );
        world
            .run(&format!("run --allow Read(file) {probe} hoard file 999999"))
            .exits(134)
            .says("1024 handles");
    }
    world
        .script("ulimit -n 100; bghost run --allow 'Read(file)' $probe hoard file 999")
        .exits(134)
        .says("ulimit -n");
}

#[test]
fn a_guests_own_resources_count_as_handles() {
    let world = World::new();
    let make = |count: u32| {
        format!(
            r#"(component
        (type $r (resource (rep i32)))
        (core func $new (canon resource.new $r))
        (core module $m (import "" "new" (func $new (param i32) (result i32)))
            (func (export "run") (result i32)
                (loop (br_if 0 (i32.lt_u (call $new (i32.const 0)) (i32.const {count})))) (i32.const 0)))
        (core instance $i (instantiate $m (with "" (instance (export "new" (func $new))))))
        (func $run (result (result)) (canon lift (core func $i "run")))
        (instance $run (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $run)))"#
        )
    };
    world.wat("few.wasm", &make(100)).wat("endless.wasm", &make(u32::MAX));
    world.run("run few.wasm").clean();
    world.run("run endless.wasm").exits(134).says("handles under [limits]");
}

#[test]
fn bytes_written_are_bounded() {
    let world = World::new();
    for probe in PROBES {
        check(
            &world,
            "max_write",
            "64KiB",
            "1MiB",
            &format!("--allow Edit(file) {probe} fill file 100"),
        );
        assert!(world.read("file").unwrap().len() <= 64 << 10);
        check(
            &world,
            "max_write",
            "64KiB",
            "1MiB",
            &format!("--allow Edit(file) {probe} write file x resize file 100000"),
        );
    }
}

#[test]
fn host_calls_and_results_are_bounded() {
    let world = World::new();
    world.write("low.toml", "limits.host_call = '64KiB'");
    world
        .run("run --policy low.toml @worker large 100000")
        .exits(134)
        .says("host_call under [limits]");
    assert_eq!(world.run("run @worker large 100000").clean().stdout.len(), 100_001);
    world.run("run @worker large 2000000").exits(134).says("1MiB");
}

#[test]
fn a_plugins_size_is_bounded() {
    let world = World::new();
    world.write("low.toml", "limits.plugin_size = '10KiB'");
    world.run("run @hello").clean();
    world.run("run --policy low.toml @hello").exits(125).says("larger than 10KiB");
    std::fs::File::create(world.path("huge.wasm")).unwrap().set_len(1 << 40).unwrap();
    world.run("run huge.wasm").exits(125).says("larger than 256MiB");
}

#[test]
fn foreground_output_is_cut_only_on_request() {
    let ran = World::new().run("run --max-output 1KiB @probe seq 100000");
    assert_eq!(ran.ok().says("output past 1KiB is dropped").stdout.len(), 1024);
    assert_eq!(ran.stderr.lines().count(), 1);
}

#[test]
fn endless_recursion_is_a_trap() {
    for probe in PROBES {
        World::new()
            .run(&format!("run {probe} recurse"))
            .exits(134)
            .says("trapped")
            .says("probe::recurse");
    }
}

#[test]
fn a_panic_shows_its_message_and_a_backtrace_with_names() {
    let world = World::new();
    for probe in PROBES {
        world
            .run(&format!("run {probe} panic"))
            .exits(134)
            .says("the probe gives up")
            .says("probe::give_up");
        world.run(&format!("run {probe} print again")).clean().prints("again\n");
    }
}

#[test]
fn it_runs_in_a_limited_address_space() {
    let world = World::new();
    world
        .script("ulimit -v 2000000; bghost run $probe alloc 200 print fits")
        .clean()
        .prints("fits\n");
    world
        .script("ulimit -v 2000000; bghost run $probe alloc 9999")
        .exits(134)
        .says("out of memory");
    world
        .script("ulimit -v 2000000; bghost wait $(bghost run -b $worker result fits)")
        .ok()
        .prints("fits\n");
}
