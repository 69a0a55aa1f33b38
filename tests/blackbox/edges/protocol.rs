//! What a client may send, which is also the way in for what is too long for a command line.

use serde_json::{Value, json};

use super::{EMPTY, KIB, MIB, around, check_cut, padded, text};
use crate::support::{Rpc, World, guest};

const LIMIT: i32 = -32006;

/// The response to `attempt` is a result up to `limit`, and past it an error with `code` and `message`.
#[track_caller]
fn check(limit: usize, code: i32, message: &str, mut attempt: impl FnMut(usize) -> Value) {
    for size in around(limit) {
        let response = attempt(size);
        if size <= limit {
            assert!(response.get("result").is_some(), "{response}");
        } else {
            assert_eq!(response["error"]["code"], code, "{response}");
            assert!(response["error"]["message"].as_str().unwrap().contains(message), "{response}");
        }
    }
}

fn ask(rpc: &mut Rpc, method: &str, params: Value) -> Value {
    let id = rpc.request(method, params);
    rpc.response(id)
}

fn ask_in_line(rpc: &mut Rpc, line: &str) -> Value {
    rpc.write(line);
    rpc.next(|message| message.get("method").is_none())
}

/// Sends `count` messages to a new task that reads none. Returns the first refusal, or the last result.
fn send(rpc: &mut Rpc, plugin: &str, stdin: bool, count: usize, message: &str) -> Value {
    let sleeper = json!({
        "plugin": guest(plugin), "args": ["sleep", "999999"],
        "background": true, "persistent": true, "stdin": stdin,
    });
    let params = json!({"id": rpc.call("task/start", sleeper)["id"], "text": message});
    let mut response = Value::Null;
    for _ in 0..count {
        response = ask(rpc, "task/send", params.clone());
        if response.get("error").is_some() {
            break;
        }
    }
    response
}

#[test]
fn a_messages_size_and_nesting() {
    let world = World::new();
    let (mut rpc, _server) = Rpc::spawn(world.command("serve"));
    let start = r#"{"jsonrpc": "2.0", "id": 1, "method": "session/status""#;
    check(4 * MIB, -32600, "4MiB long at most", |size| {
        let spaces = " ".repeat(size - start.len() - "}\n".len());
        ask_in_line(&mut rpc, &format!("{start}{spaces}}}"))
    });
    for depth in around(127) {
        // The message and its params are two levels. What parses is then wrong for the method.
        let nested = "[".repeat(depth - 2) + &"]".repeat(depth - 2);
        let line = format!(r#"{start}, "params": {{"jobs": {nested}}}}}"#);
        let code = if depth <= 127 { -32602 } else { -32700 };
        assert_eq!(ask_in_line(&mut rpc, &line)["error"]["code"], code);
    }
}

#[test]
fn arguments_and_scripts() {
    const EACH_STRING: usize = 24;
    let world = World::new();
    world.wat("empty.wasm", EMPTY);
    let (mut rpc, _server) = Rpc::spawn(world.command("serve --allow Plugin --allow Bash"));
    check(MIB, LIMIT, "1MiB at most", |size| {
        // Empty strings, so that ten times the limit still fits in a message.
        let left = size - "empty.wasm".len() - EACH_STRING;
        let mut args = vec![String::new(); left / EACH_STRING];
        args[0] = text(left % EACH_STRING);
        ask(&mut rpc, "task/start", json!({"plugin": "empty.wasm", "args": args}))
    });
    check(120 * KIB, LIMIT, "120KiB long at most", |size| {
        // Ten times as much would be refused as an argument.
        let script = padded("true", size.min(MIB / 2));
        ask(&mut rpc, "task/start", json!({"plugin": "shell", "args": [script]}))
    });
}

#[test]
fn what_is_sent_to_a_task() {
    let world = World::new();
    let (mut rpc, _server) = Rpc::spawn(world.command("serve --allow Plugin"));
    check(64 * KIB, LIMIT, "64KiB long at most", |size| {
        send(&mut rpc, "worker", false, 1, &text(size))
    });
    check(256, LIMIT, "256 unread messages", |count| send(&mut rpc, "worker", false, count, "x"));
    check(256, LIMIT, "not reading its input", |kibibytes| {
        send(&mut rpc, "probe", true, kibibytes, &text(KIB - "\n".len()))
    });
}

#[test]
fn the_output_of_an_mcp_tool() {
    let world = World::new();
    let (mut rpc, _server) = Rpc::spawn(world.command("mcp --allow Bash"));
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    rpc.call("initialize", hello);
    rpc.write(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
    check_cut(30_000, |size| {
        world.write("text", "#".repeat(size));
        let call = json!({"name": "Bash", "arguments": {"command": "cat text"}});
        let result = rpc.call("tools/call", call);
        result["content"][0]["text"].as_str().unwrap().matches('#').count()
    });
}
