//! What a plugin may be, hold and ask of the host.

use super::{KIB, MIB, check, padded, text};
use crate::support::{Outcome, PROBES, Server, World, respond};

fn module(fields: &str) -> String {
    format!(r#"(module {fields} (func (export "_start")))"#)
}

/// A command with more `fields`, which runs `code`. `$new` makes a resource of its own.
fn component(fields: &str, code: &str) -> String {
    format!(
        r#"(component
        (type $r (resource (rep i32)))
        (core func $new (canon resource.new $r))
        (core module $m (import "" "new" (func $new (param i32) (result i32)))
            (func (export "run") (result i32) {code} (i32.const 0)))
        (core instance $i (instantiate $m (with "" (instance (export "new" (func $new))))))
        {fields}
        (func $run (result (result)) (canon lift (core func $i "run")))
        (instance $run (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $run)))"#
    )
}

fn run_wat(wat: &str) -> Outcome {
    World::new().wat("edge.wasm", wat).run("run edge.wasm")
}

#[test]
fn its_file_manifest_and_name() {
    let with =
        |manifest: &str| run_wat(&module(&format!(r#"(@custom "bghost:manifest" {manifest:?})"#)));
    check(64 * KIB, 125, "larger than 64KiB", |size| {
        with(&padded("name = 'edge'\nversion = '1.0.0'", size))
    });
    check(64, 125, "up to 64 letters", |length| {
        with(&format!("name = '{}'\nversion = '1.0.0'", text(length)))
    });

    let filled = |length: usize| module(&format!(r#"(@custom "fill" "{}")"#, text(length)));
    let frame = wat::parse_str(filled(32 * KIB)).unwrap().len() - 32 * KIB;
    check(32 * KIB, 125, "larger than 32KiB; plugin_size", |size| {
        let world = World::new();
        world.write("low.toml", "limits.plugin_size = '32KiB'");
        world.wat("edge.wasm", &filled(size - frame)).run("run --policy low.toml edge.wasm")
    });
}

#[test]
fn its_memory_tables_and_own_resources() {
    check(512 * MIB / (64 * KIB), 134, "more than 512MiB", |pages| {
        let grow = format!("(drop (memory.grow (i32.const {pages})))");
        run_wat(&format!(r#"(module (memory 0) (func (export "_start") {grow}))"#))
    });
    check(1_000_000, 134, "more than 1000000 entries", |entries| {
        run_wat(&module(&format!("(table {entries} funcref)")))
    });
    check(4 * 1024, 134, "handles under [limits]", |count| {
        let is_short = format!("(i32.lt_u (call $new (i32.const 0)) (i32.const {count}))");
        run_wat(&component("", &format!("(loop (br_if 0 {is_short}))")))
    });
}

#[test]
fn its_instances_memories_and_tables_by_count() {
    // In groups of twenty, since one component may name only a thousand instances.
    let instances = |fields: &str, count: usize| {
        let some = |count: usize| {
            format!("(core module $e {fields})") + &"(core instance (instantiate $e))".repeat(count)
        };
        let groups = "(instance (instantiate $group))".repeat(count / 20);
        let fields = format!("(component $group {}) {groups} {}", some(20), some(count % 20));
        run_wat(&component(&fields, ""))
    };
    check(1_000, 134, "instance count too high", |count| instances("", count - 1));
    check(32, 134, "memory count too high", |count| instances("(memory 0)", count));
    check(100, 134, "table count too high", |count| instances("(table 0 funcref)", count));
}

#[test]
fn its_writes() {
    for probe in PROBES {
        check(1024 * MIB, 134, "more than 1GiB", |size| {
            let line = format!("run --allow Edit(file) {probe} resize file {size}");
            World::new().write("file", "").run(&line)
        });
    }
    check(16, 134, "more than 64KiB", |folders| {
        let world = World::new();
        world.write("out/kept", "").write("low.toml", "limits.max_write = '64KiB'");
        let steps: Vec<_> = (0..folders).map(|at| format!("mkdir out/{at}")).collect();
        world.run(&format!("run --policy low.toml --allow Edit(out) @probe {}", steps.join(" ")))
    });
}

#[test]
fn its_paths() {
    let world = World::new();
    world.write("f", "").link("link1", "f");
    for at in 2..=400 {
        world.link(&format!("link{at}"), &format!("link{}", at - 1));
    }
    for probe in PROBES {
        let stat = |path: String| world.run(&format!("run --allow Read(.) {probe} stat {path}"));
        check(4096, 1, "InvalidFilename", |length| stat(format!(".{}f", "/".repeat(length - 2))));
        check(40, 1, "FilesystemLoop", |links| stat(format!("link{links}")));
    }
}

#[test]
fn its_result_calls_and_counters() {
    let world = World::new();
    world.write("low.toml", "limits.host_call = '64KiB'");
    check(MIB, 134, "may be 1MiB long", |size| world.run(&format!("run @worker large {size}")));
    check(64 * KIB, 134, "more than 64KiB in one host call", |size| {
        world.run(&format!("run --policy low.toml @worker large {size}"))
    });
    check(16, 1, "16 counters", |count| {
        let steps: Vec<_> = (0..count).map(|at| format!("usage c{at} 1")).collect();
        world.run(&format!("run @worker {}", steps.join(" ")))
    });
    check(64, 1, "named in 64 bytes", |length| {
        world.run(&format!("run @worker usage {} 1", text(length)))
    });
}

#[test]
fn its_commands_and_children() {
    let world = World::new();
    let worker = |steps: String| world.run(&format!("run --allow Bash @worker {steps}"));
    check(64, 1, "64 commands at once", |count| worker("leave 'sleep 999' ".repeat(count)));
    check(64, 1, "64 monitors, schedules and persistent tasks", |count| {
        worker("with persistent - spawn receive ".repeat(count))
    });
    check(256, 1, "256 deny rules", |count| {
        worker("with deny Read(a) ".repeat(count) + "spawn 'result done' wait")
    });
    check(KIB, 1, "of 1KiB each", |length| {
        let rule = format!("Bash({})", text(length - "Bash()".len()));
        worker(format!("with deny {rule} spawn 'result done' wait"))
    });
}

#[test]
fn its_redirects() {
    let server = Server::new(None, |asked, client| match asked.path[1..].parse::<u32>().unwrap() {
        0 => respond(client, "200 OK", ""),
        left => respond(client, &format!("302 Found\r\nLocation: /{}", left - 1), ""),
    });
    let world = World::new();
    check(10, 1, "more than 10 times", |hops| {
        let url = format!("http://127.0.0.1:{}/{hops}", server.port);
        world.run(&format!("run --allow Net(127.0.0.1) @worker fetch {url}"))
    });
}

#[test]
fn the_shortest_secret_that_is_masked() {
    let server = Server::new(None, |asked, client| {
        respond(client, "200 OK", asked.header("token").unwrap())
    });
    let (world, host) = (World::new(), format!("127.0.0.1:{}", server.port));
    let secret =
        format!("[secrets.token]\nfile = 'token'\nhost = '{host}'\nheader = 'Token: {{}}'");
    world.write(
        "../outside/policy.toml",
        format!("permissions.allow = ['Net(127.0.0.1)', 'Secret']\n{secret}"),
    );
    for (length, shown) in [(7, "x"), (8, "*"), (9, "*"), (80, "*")] {
        world.write("token", text(length));
        world
            .run(&format!("run --policy ../outside/policy.toml @worker fetch http://{host}/"))
            .clean()
            .prints(&format!("200 \n{}", shown.repeat(length)));
    }
}
