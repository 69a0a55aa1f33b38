//! Sixteen clients start every kind of task, and stop, move and abandon them at random.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{fs, thread};

use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::{Holdings, commands_in, dice, shell, size, with, worker, world};
use crate::support::{Rpc, World, eventually};

const CLIENTS: u64 = 16;
/// The name of the task that tells the witness that all is over.
const LAST: &str = "last";

/// A task, and whether it ends by itself.
fn any_task(dice: &mut StdRng) -> (Value, bool) {
    let monitor = json!({"filters": [{"match": ["[05]"]}, {"filter": ["changes"]}]});
    match dice.random_range(0..100) {
        0..30 => (worker("print out emit event result done"), true),
        30..35 => (worker("fail badly"), true),
        35..45 => (worker("receive"), false),
        45..48 => (worker("spin"), false),
        48..56 => (worker("spawn 'result child' wait"), true),
        56..62 => (worker("spawn 'spawn receive receive' receive"), false),
        62..70 => (shell("echo out; exit 3"), true),
        70..74 => (shell("setsid sleep 60 & sleep 60"), false),
        74..76 => (worker("exec 'sleep 60'"), false),
        76..84 => (with(worker("emits 20"), "monitor", monitor), true),
        84..87 => (with(shell("seq 20; sleep 60"), "monitor", monitor), false),
        87..90 => (json!({"monitor": {"file": "absent.log"}}), false),
        90..95 => (json!({"schedule": {"cron": "@yearly", "prompt": "later"}}), false),
        _ => {
            (with(worker("result fired"), "schedule", json!({"at": "2999-01-01T00:00:00Z"})), false)
        }
    }
}

struct Client {
    rpc: Rpc,
    dice: StdRng,
    accepted: Vec<String>,
}

impl Client {
    fn new(world: &World, number: u64) -> Self {
        Self { rpc: Rpc::connect(world), dice: dice(number), accepted: Vec::new() }.greet()
    }

    fn greet(mut self) -> Self {
        self.rpc.call("initialize", json!({"notifications": false}));
        self
    }

    fn step(mut self) -> Self {
        let (spec, ends) = any_task(&mut self.dice);
        let may_be_foreground = spec["schedule"].is_null();
        match self.dice.random_range(0..100) {
            0..3 if may_be_foreground => {
                // Nobody will hear whether this one was accepted.
                self.rpc.request("task/start", with(spec, "background", false.into()));
                self.rpc = self.rpc.reconnect();
                return self.greet();
            }
            3..6 if may_be_foreground => self.move_to_background(spec),
            6..7 => {
                let every_second = json!({"every_ms": 1000, "once": true});
                let id = self.start(with(worker("result fired"), "schedule", every_second));
                self.rpc.call("task/get", json!({ "id": id }));
            }
            roll => {
                let task = json!({ "id": self.start(spec) });
                if roll < 50 {
                    self.rpc.call("task/output", with(task.clone(), "offset", 0.into()));
                }
                let method = if ends && roll % 4 > 0 { "task/wait" } else { "task/stop" };
                assert!(has_ended(&self.rpc.call(method, task)));
            }
        }
        self
    }

    fn start(&mut self, spec: Value) -> String {
        let id = self.rpc.call("task/start", spec)["id"].as_str().unwrap().to_owned();
        self.accepted.push(id.clone());
        id
    }

    fn move_to_background(&mut self, spec: Value) {
        let mut starter = self.rpc.reconnect();
        starter.call("initialize", json!({"notifications": false, "changes": true}));
        let request = starter.request("task/start", with(spec, "background", false.into()));
        let id =
            starter.next(|message| message["params"]["request"] == request)["params"]["id"].take();
        self.rpc.call("task/background", json!({ "id": id }));
        assert_eq!(starter.response(request)["result"]["id"], id);
        drop(starter);
        let cause = self.rpc.call("task/stop", json!({ "id": id }))["cause"].take();
        assert!(["stop", "exit", "error"].contains(&cause.as_str().unwrap()), "{cause}");
        self.accepted.push(id.as_str().unwrap().to_owned());
    }
}

fn has_ended(record: &Value) -> bool {
    !record["cause"].is_null()
}

/// Hears of every change and acknowledges every notification. Returns the tasks that ended.
fn witness(mut rpc: Rpc) -> HashSet<String> {
    let (mut ended, mut announced) = (HashMap::new(), HashSet::new());
    let mut open = HashSet::new();
    loop {
        let message = rpc.next(|_| true);
        let params = &message["params"];
        match message["method"].as_str() {
            Some("task/changed") => {
                let id = params["id"].as_str().unwrap().to_owned();
                assert!(!ended.contains_key(&id), "it changed after its end: {params}");
                if has_ended(params) {
                    open.remove(&id);
                    ended.insert(id, params["cause"].clone());
                } else {
                    open.insert(id);
                }
                if params["name"] == LAST && has_ended(params) {
                    assert!(open.is_empty(), "these never ended: {open:?}");
                    return ended.into_keys().collect();
                }
            }
            Some("queue/notification") => {
                if params["type"] == "finished" {
                    assert!(announced.insert(params["task"].to_string()), "twice: {params}");
                }
                rpc.request("queue/ack", json!({"seq": params["seq"]}));
            }
            _ => assert!(message["error"].is_null(), "{message}"),
        }
    }
}

/// Has the clients take `steps` in all, and returns how many tasks that made.
fn round(world: &World, steps: usize, first_sequence: u64) -> usize {
    let mut rpc = Rpc::connect(world);
    rpc.call("initialize", json!({"changes": true}));
    let (witness, taken) = (thread::spawn(|| witness(rpc)), AtomicUsize::new(0));
    let accepted: Vec<String> = thread::scope(|scope| {
        let taken = &taken;
        let work = |number| {
            scope.spawn(move || {
                let mut client = Client::new(world, first_sequence + number);
                while taken.fetch_add(1, Ordering::Relaxed) < steps {
                    client = client.step();
                }
                client.accepted
            })
        };
        let clients: Vec<_> = (0..CLIENTS).map(work).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    eventually("every task's end", || (world.session()["unfinished"] == 0).then_some(()));
    world.start(&format!("--name {LAST} @worker"));
    let ended = witness.join().unwrap();
    let silent: Vec<_> = accepted.iter().filter(|id| !ended.contains(*id)).collect();
    assert!(silent.is_empty(), "nothing was heard of {silent:?}");

    assert_eq!(commands_in(world), [] as [u32; 0]);
    assert_eq!(fs::read_dir(world.root.join("outside")).unwrap().count(), 0);
    world.events();
    ended.len()
}

#[test]
fn mixed_tasks_end_once_each_and_leave_nothing() {
    let world = world();
    world.run("session start --jobs 24").ok();
    let (pid, start) = (world.session_pid(), Instant::now());
    // It fills the caches, and at full size the list of ended tasks too.
    round(&world, size(150, 6_000), 0);
    let before = Holdings::of(pid);
    let tasks = round(&world, size(600, 100_000), CLIENTS);
    let after = before.await_return(pid);
    assert_eq!(world.session_pid(), pid);
    println!("{tasks} tasks in {:.0?}: {before:?} before, {after:?} after", start.elapsed());
}
