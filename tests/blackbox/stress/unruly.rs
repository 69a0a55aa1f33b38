//! A guest that abuses one import is contained, and its neighbour finishes.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Holdings, shell, size, status, with, worker, world};
use crate::support::{Rpc, World, guest};

/// Each act, with the ways in which the host may end it.
const ACTS: [(&str, &str); 3] = [
    (
        "task.emit task.progress task.set-partial-result task.set-usage task.save-checkpoint \
         task.checkpoints task.turn task.receive task.stop-requested tasks.start tasks.wait tasks.stop \
         tasks.send tasks.output tasks.next-notification process.spawn process.wait cli.stdout \
         cli.stdin clocks.sleep io.poll filesystem.denied sockets.write http.handle",
        "timeout",
    ),
    (
        "task.subscribe tasks.spec process.command cli.environment clocks.subscribe \
         filesystem.preopens filesystem.open filesystem.write filesystem.seek sockets.tcp \
         sockets.udp sockets.lookup http.fields http.request",
        "budget timeout",
    ),
    ("process.stdin cli.stderr random", "trap budget timeout"),
];

fn foreground(rpc: &mut Rpc, spec: Value) -> Value {
    rpc.call("task/start", with(spec, "background", false.into()))
}

#[test]
fn each_import_is_bounded() {
    let (world, silent) = (world(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = silent.local_addr().unwrap().to_string();
    world.write("limits.toml", "[limits]\nmax_write = '64MiB'\nmax_output = '1MiB'");
    world.run("session start --jobs 8").ok();
    let (pid, mut rpc) = (world.session_pid(), Rpc::connect(&world));
    rpc.call("initialize", json!({"notifications": false}));
    let unruly = |act: &str, timeout_ms: u64| {
        json!({
            "plugin": guest("unruly"), "args": [act, address], "background": true,
            "stdin": act == "cli.stdin", "timeout_ms": timeout_ms, "policies": ["limits.toml"],
            "allow": ["Edit(.)", "Bash", "Plugin", "Net(localhost)", format!("Net({address})")],
        })
    };
    for spec in [unruly("filesystem.write", 1), worker(""), shell("true")] {
        foreground(&mut rpc, spec);
    }
    // The threads that compile come and go.
    let before = Holdings { threads: u64::MAX, ..Holdings::of(pid) };

    let acts: Vec<_> =
        ACTS.iter().flat_map(|(acts, ends)| acts.split(' ').map(move |act| (act, ends))).collect();
    for group in acts.chunks(size(4, 1)) {
        let start = |(act, _): &(&str, _)| rpc.call("task/start", unruly(act, size(500, 3000)));
        let started: Vec<Value> = group.iter().map(start).collect();
        assert_eq!(foreground(&mut rpc, worker("result fine"))["result"], "fine");
        for ((act, ends), task) in group.iter().zip(started) {
            let end = rpc.call("task/wait", json!({"id": task["id"]}));
            let (cause, error) = (end["cause"].as_str().unwrap(), end["error"].to_string());
            assert!(ends.contains(cause) && !error.contains("panick"), "{act}: {cause} {error}");
        }
        rpc.call("task/stop_all", json!({}));
        world.events();
        let peak = status(pid, "VmHWM") >> 10;
        assert!(peak < 1024, "{peak} MiB after {group:?}");
    }
    let after = before.await_return(pid);
    println!("{} acts: at most {} MiB, then {after:?}", acts.len(), status(pid, "VmHWM") >> 10);
}

#[test]
fn a_timeout_ends_host_calls_that_have_no_loop_between_them() {
    let world = World::new();
    let calls = "(drop (call $random (i32.const 0) (i32.const 65536)))".repeat(20_000);
    let import = r#"(import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))"#;
    let memory = r#"(memory (export "memory") 1)"#;
    world.wat(
        "row.wasm",
        &format!(r#"(module {import} {memory} (func (export "_start") {calls}))"#),
    );
    world.run("run --timeout 100ms row.wasm").exits(124);
}

#[test]
fn instances_cannot_hold_memory_beside_the_limit() {
    let world = World::new();
    for (entry, count) in
        [("(global (mut i32) (i32.const 0))", 32_768), ("(elem func 0 0 0 0 0 0 0 0)", 4096)]
    {
        let module =
            |count| format!(r#"(module (func (export "_start")) {})"#, entry.repeat(count));
        world.wat("at.wasm", &module(count)).wat("over.wasm", &module(count + 1));
        world.run("plugin inspect at.wasm").clean();
        world.run("run over.wasm").exits(125).says("more than 32768 globals");
    }
}
