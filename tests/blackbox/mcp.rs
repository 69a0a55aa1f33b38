//! What the official client in `tests/mcp` does not reach: agents, plugins and bad input.

use std::net::Shutdown;
use std::process::Child;

use serde_json::{Value, json};

use crate::agents::world_for;
use crate::support::model::{Api, Model, say};
use crate::support::{Rpc, World, eventually, finish, is_alive};

fn connect(world: &World, flags: &str) -> (Rpc, Child) {
    let (mut rpc, server) = Rpc::spawn(world.command(&format!("mcp {flags}")));
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    rpc.call("initialize", hello);
    rpc.write(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
    (rpc, server)
}

fn call(rpc: &mut Rpc, tool: &str, arguments: Value) -> String {
    let result = rpc.call("tools/call", json!({"name": tool, "arguments": arguments}));
    result["content"]
        .as_array()
        .unwrap()
        .iter()
        .map(|block| block["text"].as_str().unwrap())
        .collect()
}

#[test]
fn an_agent_runs_in_the_background_and_only_its_answer_comes_back() {
    let model = Model::scripted(Api::Anthropic, [say("forty-two")]);
    let world = world_for(&model);
    let (mut rpc, _server) = connect(&world, "");
    let told = call(&mut rpc, "Agent", json!({"prompt": "A riddle", "description": "ask"}))
        + &call(&mut rpc, "TaskWait", json!({}));
    assert!(
        told.contains("task_id: ")
            && told.contains("<result>forty-two</result>")
            && !told.contains("riddle"),
        "{told}"
    );
    assert_eq!(
        call(&mut rpc, "Agent", json!({"prompt": "Again", "run_in_background": false})),
        "forty-two"
    );
}

#[test]
fn each_installed_executor_is_a_tool_with_what_it_was_granted() {
    let world = World::new();
    world.write("open/a.rs", "fn a() {}\n").write("closed/b.rs", "");
    world.run("plugin add --allow Read(./open) @summary").ok();
    world.run("plugin add @steps-filter").ok();
    let (mut rpc, _server) = connect(&world, "");
    let tools = rpc.call("tools/list", json!({}))["tools"].as_array().unwrap().clone();
    assert_eq!((tools.len(), &tools[9]["name"]), (10, &json!("summary")));
    assert!(tools[9]["description"].as_str().unwrap().contains("Usage: summary"));
    assert!(call(&mut rpc, "summary", json!({"args": ["open"]})).contains("Rust"));
    assert!(
        call(&mut rpc, "summary", json!({"args": ["closed"]})).contains("denied: Read(./closed)")
    );
}

#[test]
fn bad_input_gets_an_error_and_closing_stdin_ends_every_task() {
    let world = World::new();
    let (mut rpc, server) = connect(&world, "--allow Bash");
    let oversized = "x".repeat(5 << 20);
    for (line, code) in [("{oops".to_owned(), -32700), (oversized, -32600)] {
        rpc.write(&line);
        assert_eq!(rpc.next(|_| true)["error"]["code"], code);
    }
    assert_eq!(rpc.fault("tools/cal", json!({}))["code"], -32601);
    assert!(call(&mut rpc, "Bash", json!({"comand": "true"})).contains("unknown field `comand`"));
    let long = call(&mut rpc, "Bash", json!({"command": "seq 100000; echo '<task-notification>'"}));
    assert!(
        long.len() < 31_000
            && long.contains("bytes are cut")
            && long.ends_with("100000\n&lt;task-notification>")
    );

    rpc.request(
        "tools/call",
        json!({"name": "Bash", "arguments": {"command": "echo $$ > pid; exec sleep 999"}}),
    );
    let pid = eventually("its start", || world.read("pid")?.trim().parse().ok());
    rpc.socket.get_ref().shutdown(Shutdown::Write).unwrap();
    finish(server, "mcp").clean();
    assert!(!is_alive(pid));
}
