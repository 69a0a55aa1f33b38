//! `bghost serve`. The methods themselves are tested on the session's socket.

use std::net::Shutdown;

use serde_json::{Value, json};

use crate::support::{Rpc, World, eventually, finish, is_alive, repository};

fn shell(script: &str) -> Value {
    json!({"plugin": "shell", "args": [script]})
}

fn with(mut params: Value, more: Value) -> Value {
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    params
}

#[test]
fn its_client_can_only_narrow_the_rules_of_the_command_line() {
    let world = World::new().with("TOKEN", "s3cret");
    world.write("../outside/key", "s3cret = ").write("open.toml", "permissions.allow = ['Bash']");
    let (mut rpc, _server) = Rpc::spawn(world.command("serve --allow 'Bash(echo *)'"));
    assert_eq!(rpc.call("task/start", shell("echo hi"))["status"], "completed");
    assert_eq!(
        rpc.fault("task/start", with(shell("echo hi"), json!({"deny": ["Bash"]})))["code"],
        -32002
    );
    for widening in [
        json!({}),
        json!({"allow": ["Bash"]}),
        json!({"mode": "bypass"}),
        json!({"policies": ["open.toml"]}),
    ] {
        assert_eq!(
            rpc.fault("task/start", with(shell("touch x"), widening))["data"]["request"],
            "Bash(touch x)"
        );
    }
    for refused in [
        json!({"workspace": "/"}),
        json!({"caller": {"variables": {"PATH": "/"}}}),
        json!({"policies": ["../outside/key"]}),
        json!({"unsandboxed": true, "allow": ["Unsandboxed"]}),
        json!({"plugin": world.expand("@hello"), "args": []}),
    ] {
        assert!(
            !rpc.fault("task/start", with(shell("echo hi"), refused))
                .to_string()
                .contains("s3cret")
        );
    }
    let id =
        rpc.call("task/start", with(shell("echo \"[$TOKEN]\""), json!({"allow": ["Env(TOKEN)"]})))
            ["id"]
            .clone();
    assert_eq!(rpc.call("task/output", json!({"id": id}))["text"], "[]\n");
}

#[test]
fn a_client_that_can_answer_is_asked_before_a_task_goes_to_the_background() {
    let world = World::new();
    let (mut rpc, _server) = Rpc::spawn(world.command("serve"));
    rpc.call("initialize", json!({"prompts": true}));
    for (answer, field) in [("reject_once", "error"), ("allow_once", "result")] {
        let start = rpc.request("task/start", with(shell("echo up"), json!({"monitor": {}})));
        let question = rpc.next(|message| message["method"] == "permission/request");
        assert_eq!(question["params"]["request"], "Bash(echo up)");
        rpc.write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string());
        assert!(rpc.response(start).get(field).is_some());
    }
    assert_eq!(rpc.pushed("queue/notification")["lines"], json!(["up"]));
    rpc.call("task/start", json!({"schedule": {"every_ms": 1000, "prompt": "tick"}}));
    rpc.next(|message| message["params"]["prompt"] == "tick");
}

#[test]
fn bad_input_gets_an_error_and_closing_stdin_ends_every_task() {
    let world = World::new();
    let (mut rpc, server) = Rpc::spawn(world.command("serve --allow Bash"));
    for (line, code) in [("{oops".to_owned(), -32700), ("x".repeat(5 << 20), -32600)] {
        rpc.write(&line);
        assert_eq!(rpc.next(|_| true)["error"]["code"], code);
    }
    assert_eq!(rpc.fault("task/strat", json!({}))["code"], -32601);
    assert_eq!(rpc.fault("task/start", json!({"plugn": "x"}))["code"], -32602);

    let script = |name| shell(&format!("echo $$ > {name}; exec sleep 999"));
    rpc.call("task/start", with(script("back"), json!({"background": true})));
    let open = rpc.request("task/start", script("fore"));
    let pids =
        ["back", "fore"].map(|name| eventually(name, || world.read(name)?.trim().parse().ok()));
    rpc.socket.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(rpc.response(open)["result"]["cause"], "session_end");
    finish(server, "serve").clean();
    assert!(!pids.into_iter().any(is_alive));
}

#[test]
fn the_committed_schema_is_in_step() {
    let committed =
        std::fs::read_to_string(repository().join("docs/protocol.schema.json")).unwrap();
    assert!(
        World::new().run("serve --schema").clean().stdout == committed,
        "run `cargo xtask reference`"
    );
}
