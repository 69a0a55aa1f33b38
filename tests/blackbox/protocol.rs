//! JSON-RPC on the session's socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Rpc, World, eventually, guest};

fn worker(steps: &str, background: bool) -> Value {
    json!({"plugin": guest("worker"), "args": steps.split(' ').collect::<Vec<_>>(), "background": background})
}

#[test]
fn start_answers_at_once_in_the_background_and_at_the_end_otherwise() {
    let world = World::new();
    let mut client = Rpc::connect(&world);
    assert_eq!(
        client.call("initialize", json!({"changes": true}))["version"],
        env!("CARGO_PKG_VERSION")
    );
    assert_eq!(client.call("task/start", worker("receive", true))["status"], "running");

    let request = client.request("task/start", worker("receive result done", false));
    let id = client.next(|message| message["params"]["request"] == request)["params"]["id"].clone();
    assert_eq!(client.call("task/list", json!({})).as_array().unwrap().len(), 2);
    client.call("task/send", json!({"id": id, "text": "go"}));
    assert_eq!(client.response(request)["result"]["result"], "done");
    assert_eq!(
        client.next(|message| message["params"]["request"] == request)["params"]["status"],
        "completed"
    );

    let page = client.call("task/output", json!({"id": id, "offset": 1}));
    assert_eq!(
        page,
        json!({"data": "bwo=", "text": "o\n", "offset": 3, "more": false, "eof": true})
    );
    let again = client.call("task/respawn", json!({"id": id}));
    assert_eq!(client.call("task/stop", json!({"id": again["id"]}))["cause"], "stop");
    assert_eq!(client.call("task/remove", json!({"id": id}))["id"], id);
}

#[test]
fn a_foreground_task_moves_to_the_background_or_ends_with_its_client() {
    let world = World::new();
    let mut client = Rpc::connect(&world);
    client.call("initialize", json!({"changes": true}));
    let request = client.request("task/start", worker("receive", false));
    let moved = client.pushed("task/changed")["id"].as_str().unwrap().to_owned();
    assert_eq!(client.call("task/background", json!({"id": moved}))["background"], true);
    assert_eq!(client.response(request)["result"]["status"], "running");

    let request = client.request("task/start", worker("spin", false));
    let abandoned =
        client.next(|message| message["params"]["request"] == request)["params"]["id"].clone();
    drop(client);
    let end = world.run("events --wait --json").json();
    assert_eq!((&end["task"], &end["cause"]), (&abandoned, &json!("stop")));
    assert_eq!(world.task(&moved)["status"], "running");
}

#[test]
fn a_client_that_can_answer_is_asked() {
    let world = World::new();
    world.write("notes", "text");
    let mut client = Rpc::connect(&world);
    client.call("initialize", json!({"prompts": true}));
    for (answer, status) in [
        ("allow_once", "completed"),
        ("reject_once", "failed"),
        ("perhaps", "failed"),
        ("reject_always", "failed"),
    ] {
        let request = client.request("task/start", worker("read notes", false));
        let question = client.next(|message| message["method"] == "permission/request");
        let params = &question["params"];
        assert_eq!(
            [&params["request"], &params["reason"]],
            ["Read(./notes)", "to read what the test names"]
        );
        assert_eq!(client.call("task/get", json!({"id": params["task"]}))["status"], "asking");
        client
            .write(&json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string());
        assert_eq!(client.response(request)["result"]["status"], status);
    }
    assert_eq!(client.call("task/start", worker("read notes", false))["cause"], "denied");
}

#[test]
fn a_bad_message_gets_an_error_and_the_connection_lives_on() {
    let world = World::new();
    let mut client = Rpc::connect(&world);
    let call = |method: &str, params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":"x","method":"{method}","params":{params}}}"#)
    };
    for (line, code, hint) in [
        ("{nonsense".to_owned(), -32700, "not JSON"),
        ("[".repeat(100_000), -32700, "recursion"),
        ("[1]".to_owned(), -32600, "batches"),
        (r#"{"id":1,"method":"task/list"}"#.to_owned(), -32600, "jsonrpc"),
        (r#"{"jsonrpc":"2.0","id":1}"#.to_owned(), -32600, "method"),
        (call("task/get", &format!("\"{}\"", "x".repeat(9 << 20))), -32600, "4MiB"),
        (call("task/lst", "{}"), -32601, "did you mean task/list?"),
        (call("task/get", "{}"), -32602, "`id`"),
        (call("task/get", "[1]"), -32602, "object"),
        (call("task/start", r#"{"plugin":"x","timout_ms":1}"#), -32602, "timout_ms"),
        (call("task/start", r#"{"plugin":"x","deny":["Raed"]}"#), -32602, "did you mean"),
        (call("task/get", r#"{"id":"zz"}"#), -32001, "no task"),
        (call("task/start", r#"{"plugin":"x.wasm"}"#), -32003, "does not exist"),
    ] {
        client.write(&line);
        let error = &client.next(|_| true)["error"];
        assert!(
            error["code"] == code && error["message"].as_str().unwrap().contains(hint),
            "{error}"
        );
    }
    client.write("\r");
    assert_eq!(client.call("task/list", Value::Null), json!([]));
}

#[test]
fn a_client_that_has_only_stopped_writing_gets_its_answers() {
    let world = World::new();
    let mut client = Rpc::connect(&world);
    let request = client.request("task/start", worker("sleep 100 result done", false));
    client.socket.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.response(request)["result"]["result"], "done");
}

#[test]
fn a_client_that_stops_reading_is_cut_off_and_disturbs_nobody() {
    let world = World::new();
    let large = world.start("@worker large 1000000");
    world.until(&large, "completed");
    let mut stalled = Rpc::connect(&world);
    let mut flood = json!({"plugin": guest("probe"), "args": ["flood"], "max_output": 4096, "background": false});
    flood["caller"] = json!({"console": {}});
    stalled.request("task/start", flood);
    let id = eventually("the flood", || Some(world.tasks().get(1)?["id"].as_str()?.to_owned()));
    assert_eq!(world.wait(&world.start("@worker result fine"))["result"], "fine");

    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "task/get", "params": {"id": large}})
        .to_string()
        + "\n";
    stalled.socket.get_mut().write_all(request.repeat(100).as_bytes()).unwrap();
    world.until(&id, "stopped");
    let mut rest = Vec::new();
    stalled.socket.read_to_end(&mut rest).ok();
    assert!(rest.len() < 10 << 20);
}

#[test]
fn a_session_of_another_version_gets_a_clear_message() {
    let world = World::new();
    let status = world.run("session status --json").json();
    let socket = Path::new(status["socket"].as_str().unwrap());
    bghost::Home::make_private(socket.parent().unwrap()).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    let older = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines();
        lines.next();
        writeln!(
            socket,
            r#"{{"jsonrpc":"2.0","id":1,"result":{{"version":"0.0.1","protocol":1}}}}"#
        )
        .unwrap();
        lines.count()
    });
    world
        .run("run -b @hello")
        .exits(125)
        .says("0.0.1")
        .says(env!("CARGO_PKG_VERSION"))
        .says("bghost session stop");
    assert_eq!(older.join().unwrap(), 0);
}
