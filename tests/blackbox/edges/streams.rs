//! What is cut or counted on its way to the owner: output, events, denials and a monitor's lines.

use std::net::TcpListener;
use std::{fs, thread};

use serde_json::Value;
use tokio_tungstenite::tungstenite::{self, Message};

use super::{KIB, MIB, around, check, check_cut, text};
use crate::monitors::{lines, monitor};
use crate::support::World;

/// All that is queued once the task has completed.
fn news(world: &World, id: &str) -> Vec<Value> {
    world.until(id, "completed");
    world.events()
}

fn count_in(value: &Value, filler: char) -> usize {
    value.as_str().unwrap().matches(filler).count()
}

/// The number of lines that arrived. The rest of those `sent` must have been counted.
#[track_caller]
fn delivered(events: &[Value], sent: usize) -> usize {
    let dropped: u64 = events.iter().filter_map(|event| event["dropped"].as_u64()).sum();
    assert_eq!(lines(events).len() + dropped as usize, sent);
    lines(events).len()
}

#[test]
fn output() {
    let world = World::new();
    let print = |size: usize| format!("--max-output 1KiB @worker print {}", text(size));
    check_cut(KIB, |size| world.run(&format!("run {}", print(size))).ok().stdout.len());
    for size in around(KIB) {
        let record = world.wait(&world.start(&print(size)));
        let kept = fs::read_to_string(record["output_file"].as_str().unwrap()).unwrap();
        assert_eq!(kept == text(size), size <= KIB, "{kept}");
        assert_eq!(kept.contains("bytes of output were cut"), size > KIB, "{kept}");
        assert!(kept.len() <= KIB, "{kept}");
    }
}

#[test]
fn the_tail_of_a_notification() {
    let world = World::new();
    let tail = |line: String| {
        let events = news(&world, &world.start(&line));
        events[0]["tail"].as_str().unwrap().to_owned()
    };
    check_cut(20, |count| tail(format!("@probe seq {count}")).lines().count());
    check_cut(2 * KIB, |size| tail(format!("@worker print {}", text(size))).len());
}

#[test]
fn a_plugins_texts_and_unread_events() {
    let world = World::new();
    let start = |step: &str, size: usize| world.start(&format!("@worker {step} {}", text(size)));
    check_cut(4 * KIB, |size| count_in(&news(&world, &start("emit", size))[0]["lines"][0], 'x'));
    check_cut(100, |count| {
        delivered(&news(&world, &world.start(&format!("@worker emits {count}"))), count)
    });
    check_cut(4 * KIB, |size| count_in(&world.wait(&start("fail", size))["error"], 'x'));
    check_cut(4 * KIB, |size| {
        count_in(&world.wait(&start("progress 1 2", size))["progress"]["text"], 'x')
    });
}

#[test]
fn denials() {
    let world = World::new();
    check_cut(100, |count| {
        let steps: Vec<_> = (0..count).map(|at| format!("try read f{at}")).collect();
        let record = world.wait(&world.start(&format!("@probe {}", steps.join(" "))));
        let listed = record["denials"].as_array().unwrap().len();
        assert_eq!(record["denials_dropped"], count - listed);
        listed
    });
}

#[test]
fn a_monitors_chain_and_lines() {
    let world = World::new();
    let follow = |flags: &str, line: &str| {
        let input = format!("{line}\n").into_bytes();
        world.run_with_input(&format!("monitor --foreground {flags} -"), input)
    };
    check(16, 2, "16 filters at most", |count| follow(&"--filter changes ".repeat(count), "a"));
    check_cut(MIB, |size| follow("", &text(size)).ok().stdout.matches('x').count());
}

#[test]
fn a_monitors_notifications() {
    let world = World::new();
    let watch = |script: &str, contents: String| {
        world.write("text", contents);
        news(&world, &monitor(&world, "--pipe", script))
    };
    check_cut(4 * KIB, |size| count_in(&watch("cat text", text(size) + "\n")[0]["lines"][0], 'x'));
    check_cut(100, |count| delivered(&watch("cat text", "a\n".repeat(count)), count));
    check_cut(KIB, |size| count_in(&watch("cat text >&2", "#".repeat(size))[0]["text"], '#'));
}

#[test]
fn a_websockets_message() {
    let world = World::new();
    check(MIB, 1, "> 1048576", |size| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            let Ok(mut socket) = tungstenite::accept(listener.accept().unwrap().0) else { return };
            // The monitor hangs up on a message that is too long.
            socket.send(Message::text(text(size))).ok();
            socket.close(None).ok();
            socket.read().ok();
        });
        world.run(&format!("monitor --foreground --ws ws://{address}"))
    });
}

#[test]
fn a_tasks_output_in_junit() {
    let world = World::new();
    world.write("ci.toml", "[[task]]\nname = 'a'\nsh = 'cat text'");
    check_cut(64 * KIB, |size| {
        world.write("text", "#".repeat(size));
        world.run("batch --allow Bash --junit report.xml ci.toml").ok();
        world.read("report.xml").unwrap().matches('#').count()
    });
}
