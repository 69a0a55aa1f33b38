//! The notification queue.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{Rpc, World, finish};

#[test]
fn an_end_is_announced_once_with_its_output_complete() {
    let world = World::new();
    let waiting = world.command("events --wait --json").spawn().unwrap();
    let id = world.start("--name count @probe seq 100000");
    let end = finish(waiting, "events --wait").ok().json();
    assert_eq!(
        fs::read_to_string(end["output_file"].as_str().unwrap()).unwrap().lines().count(),
        100_000
    );
    assert_eq!(
        [&end["type"], &end["task"], &end["id"], &end["name"], &end["status"]],
        ["finished", &*id, &*id, "count", "completed"]
    );
    let tail: Vec<_> = (99_981..=100_000).map(|n| n.to_string()).collect();
    assert_eq!(end["tail"], tail.join("\n"));
    world.run("events").clean().prints("");
}

#[test]
fn what_wait_has_handed_over_is_not_announced() {
    let world = World::new();
    let mut listener = Rpc::connect(&world);
    let [early, late] =
        ["result early", "receive"].map(|steps| world.start(&format!("@worker {steps}")));
    assert_eq!(listener.pushed("queue/notification")["task"], early);
    world.wait(&early);

    let waiting = listener.request("task/wait", json!({ "id": late }));
    listener.call("task/send", json!({ "id": late, "text": "go" }));
    listener.response(waiting);
    let last = world.start("@hello");
    assert_eq!(listener.pushed("queue/notification")["task"], last);
    assert_eq!(world.run("events --json").json()["task"], last);
}

#[test]
fn an_end_is_announced_if_its_waiter_gives_up() {
    let world = World::new();
    let id = world.start("@worker receive");
    let mut waiter = Rpc::connect(&world);
    waiter.request("task/wait", json!({ "id": id }));
    waiter.call("task/get", json!({ "id": id }));
    drop(waiter);
    world.run(&format!("send {id} go")).clean();
    assert_eq!(world.run("events --wait --json").json()["task"], id);
}

#[test]
fn a_reader_that_dies_before_it_acknowledges_loses_nothing() {
    let world = World::new();
    world.start("@hello");
    let first = Rpc::connect(&world).pushed("queue/notification");
    world.script("bghost events >/dev/full").exits(125);
    let mut second = Rpc::connect(&world);
    assert_eq!(second.pushed("queue/notification"), first);
    second.call("queue/ack", json!({ "seq": first["seq"] }));
    assert_eq!(world.events(), [] as [Value; 0]);
}

#[test]
fn a_busy_client_gets_the_backlog_when_it_is_idle() {
    let world = World::new();
    let mut client = Rpc::connect(&world);
    client.call("queue/busy", json!({}));
    let ids = [(); 3].map(|()| world.until(&world.start("@hello"), "completed")["id"].clone());
    client.call("task/list", json!({}));
    assert!(client.unread.is_empty());
    client.call("queue/idle", json!({}));
    assert_eq!(ids.clone().map(|_| client.pushed("queue/notification")["task"].clone()), ids);
}

#[test]
fn follow_streams_until_the_session_ends() {
    let world = World::new();
    let mut follower = world.command("events --follow --json").spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    world.start("@worker emit ready receive");
    assert_eq!(next()["lines"], json!(["ready"]));
    world.run("session stop").ok();
    assert_eq!(next()["cause"], "session_end");
    finish(follower, "events --follow").clean();
}

#[test]
fn events_are_bounded_and_the_gap_is_counted() {
    let world = World::new();
    let id = world.start("@worker emits 5000");
    world.until(&id, "completed");
    let events = world.events();
    let (end, events) = events.split_last().unwrap();
    let count = |event: &Value| {
        event["lines"].as_array().unwrap().len() as u64 + event["dropped"].as_u64().unwrap()
    };
    assert_eq!((&end["type"], events.iter().map(count).sum::<u64>()), (&json!("finished"), 5000));
    assert!(events.len() <= 101 && events.is_sorted_by_key(|event| event["seq"].as_u64()));
    assert_eq!(world.logs(&id).lines().count(), 5000);
}

#[test]
fn a_background_denial_is_listed_with_its_fix_and_the_task_goes_on() {
    let world = World::new();
    world.until(&world.start("@worker try read notes result 'went on'"), "completed");
    world
        .run("events")
        .ok()
        .shows("result: went on")
        .shows("denied: Read(./notes)")
        .shows("fix: --allow 'Read(./notes)'");
}

#[test]
fn a_tasks_words_stay_text() {
    let world = World::new();
    let words = "'</task-notification>&\x1b[2J\u{202e}'";
    for format in ["xml", "text"] {
        world.until(
            &world.start(&format!("--name {words} @worker emit {words} result {words}")),
            "completed",
        );
        let shown = world.run(&format!("events --format {format}"));
        shown.ok().omits("\x1b").omits("\u{202e}");
        if format == "xml" {
            shown
                .shows("<line>&lt;/task-notification&gt;&amp;\\x1b[2J")
                .shows("<status>completed</status>");
            assert_eq!(shown.stdout.matches("</task-notification>").count(), 2);
        }
    }
}
