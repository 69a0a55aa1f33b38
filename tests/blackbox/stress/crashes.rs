//! SIGKILL for the host at random moments.

use std::collections::HashSet;
use std::io::{BufRead, Write};
use std::time::Duration;
use std::{fs, thread};

use rand::RngExt;
use rand::rngs::StdRng;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{commands_in, descendants, dice, shell, size, with, worker, world};
use crate::support::{Rpc, World, eventually, is_alive, signal};

/// What one client was told before the host died.
#[derive(Default)]
struct Told {
    accepted: Vec<Value>,
    notifications: Vec<Value>,
}

/// Starts tasks until the host dies, and acknowledges nothing.
fn keep_busy(mut rpc: Rpc, mut dice: StdRng) -> Told {
    let mut told = Told::default();
    for _ in 0..300 {
        let spec = match dice.random_range(0..10) {
            0..4 => worker("print out emit event result done"),
            4 => worker("spawn receive receive"),
            5 => shell("echo out"),
            6 => shell("trap '' TERM; setsid sleep 60 & (sleep 60 &); sleep 60"),
            7 => worker("exec 'sleep 60'"),
            8 => with(shell("echo line; sleep 60"), "monitor", json!({})),
            _ => json!({"schedule": {"cron": "@yearly", "prompt": "later"}}),
        };
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "task/start", "params": spec});
        rpc.socket.get_mut().write_all(format!("{request}\n").as_bytes()).ok();
        loop {
            let mut line = String::new();
            rpc.socket.read_line(&mut line).ok();
            let Ok(mut message) = serde_json::from_str::<Value>(&line) else { return told };
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{message}");
                told.accepted.push(message["result"]["id"].take());
                break;
            }
            told.notifications.push(message["params"].take());
        }
    }
    told
}

/// Returns how many tasks had been accepted.
fn crash(world: &World, round: u64) -> usize {
    let (pid, mut moment) = (world.session_pid(), dice(round));
    // Compiled code is loaded now, so that the kill finds the host among its tasks.
    for spec in [worker(""), shell("true")] {
        Rpc::connect(world).call("task/start", with(spec, "background", false.into()));
    }
    let clients: Vec<_> = (1..=3)
        .map(|number| (Rpc::connect(world), dice(round + (number << 32))))
        .map(|(rpc, dice)| thread::spawn(|| keep_busy(rpc, dice)))
        .collect();
    thread::sleep(Duration::from_micros(moment.random_range(0..size(300_000, 80_000))));
    let below = descendants(pid);
    signal(pid, Signal::KILL);
    let told: Vec<Told> = clients.into_iter().map(|client| client.join().unwrap()).collect();
    eventually("the end of every process", || {
        let scratch = fs::read_dir(world.root.join("outside")).unwrap().count();
        let any_left = below.iter().chain([&pid]).any(|pid| is_alive(*pid));
        (!any_left && commands_in(world).is_empty() && scratch == 0).then_some(())
    });

    if moment.random_ratio(1, 4) {
        // Once more, while the next one recovers.
        let mut host = world.command("session host").spawn().unwrap();
        thread::sleep(Duration::from_micros(moment.random_range(0..40_000)));
        host.kill().and_then(|()| host.wait()).unwrap();
    }
    let (tasks, events) = (world.tasks(), world.events());
    assert_eq!(tasks.iter().find(|task| task["cause"].is_null()), None);
    let listed: HashSet<_> = tasks.iter().map(|task| &task["id"]).collect();
    let mut ends = HashSet::new();
    for end in events.iter().filter(|event| event["type"] == "finished") {
        assert!(ends.insert(&end["task"]), "announced twice: {end}");
    }
    for id in told.iter().flat_map(|told| &told.accepted) {
        assert!(listed.contains(id) && ends.contains(id), "{id} is missing");
    }
    for unread in told.iter().flat_map(|told| &told.notifications) {
        assert!(events.contains(unread), "{unread} is missing");
    }
    told.iter().map(|told| told.accepted.len()).sum()
}

#[test]
fn a_killed_host_loses_nothing_and_leaves_no_orphan() {
    let (world, rounds) = (world(), size(4, 200));
    let accepted: usize = (0..rounds).map(|round| crash(&world, round)).sum();
    println!("{rounds} kills among {accepted} accepted tasks");
}
