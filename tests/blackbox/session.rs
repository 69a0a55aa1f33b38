//! The session's life: its start, its end, and recovery from its journal.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Rpc, World, eventually, finish, guest, is_alive, run};

fn journal(world: &World) -> PathBuf {
    world.run("session status --json").json()["journal"].as_str().unwrap().into()
}

#[test]
fn twenty_commands_start_one_session() {
    let world = World::new();
    world.run("run @hello").ok();
    let racing: Vec<_> = (0..20).map(|_| world.command("run -b @hello").spawn().unwrap()).collect();
    let ids: HashSet<String> =
        racing.into_iter().map(|child| finish(child, "a racing start").id()).collect();
    assert_eq!(
        world
            .tasks()
            .iter()
            .map(|task| task["id"].as_str().unwrap().to_owned())
            .collect::<HashSet<_>>(),
        ids
    );
    assert!(world.tasks().iter().all(|task| task["cause"] != "lost"));
}

#[test]
fn looking_starts_no_session() {
    let world = World::new();
    for command in ["tasks", "events", "stop --all", "rm --all", "session stop", "session logs"] {
        world.run(command).ok();
    }
    let status = world.run("session status --json").ok().json();
    assert_eq!((&status["running"], &status["pid"]), (&json!(false), &Value::Null));
}

#[test]
fn only_its_user_can_reach_its_files() {
    let world = World::new();
    let socket = world.script("umask 0; bghost session start --json").json()["socket"]
        .as_str()
        .map(PathBuf::from)
        .unwrap();
    let output = PathBuf::from(world.wait(&world.start("@hello"))["output_file"].as_str().unwrap());
    for path in [socket.parent().unwrap(), &socket, &journal(&world), &output] {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn it_keeps_nothing_of_the_command_that_started_it() {
    let world = World::new();
    // The substitution returns only when every copy of the pipe is closed.
    world
        .script("id=$(TOKEN=s3cret bghost run -b $worker receive 7>&1 2>&1); echo ${#id}")
        .prints("8\n");
    // A process of its own: this one embeds hosts, which hides its variables from other processes.
    let client = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); \
                  s.sendall(sys.argv[2].encode() + b'\\n'); print(s.makefile().readline(), end='')";
    let params = json!({"plugin": guest("probe"), "args": ["env"], "allow": ["Env"]});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "task/start", "params": params});
    let mut python = world.program("python3");
    python.args(["-c", client, world.session()["socket"].as_str().unwrap(), &request.to_string()]);
    let response = run(python.env("OWN", "1")).json();
    let seen = world.logs(response["result"]["id"].as_str().unwrap());
    assert!(seen.contains("OWN=1\n") && !seen.contains("s3cret"));
    assert!(!fs::read_to_string(journal(&world)).unwrap().contains("s3cret"));
}

#[test]
fn sessions_do_not_see_each_other() {
    let world = World::new();
    let own = world.start("@worker receive");
    let named = world.start("--session other @worker receive");
    let elsewhere =
        run(world.command("run -b @worker receive").current_dir(world.root.join("outside"))).id();
    let only = |command: &mut std::process::Command| {
        run(command)
            .json()
            .as_array()
            .map(|tasks| tasks.iter().map(|task| task["id"].clone()).collect::<Vec<_>>())
            .unwrap()
    };
    assert_eq!(only(&mut world.command("tasks --json")), [own]);
    assert_eq!(only(world.command("tasks --json").env("BGHOST_SESSION", "other")), [&*named]);
    assert_eq!(only(&mut world.command("tasks --json --workspace ../outside")), [elsewhere]);
    world.run(&format!("stop {named}")).exits(125);
}

#[test]
fn it_works_below_a_path_too_long_for_a_socket() {
    let world = World::new();
    let home = world.root.join("deep".repeat(40));
    let id = run(world.command("run -b @worker result deep").env("BGHOST_HOME", &home)).id();
    run(world.command(&format!("wait {id}")).env("BGHOST_HOME", &home)).ok().prints("deep\n");
}

#[test]
fn stopping_it_ends_every_task_and_the_next_one_tells() {
    let world = World::new();
    world.run("session start --jobs 1").ok();
    let (pid, _) = (
        world.session_pid(),
        ["spin", "receive"].map(|step| world.start(&format!("@worker {step}"))),
    );
    world.run("session stop").ok();
    eventually("its exit", || (!is_alive(pid)).then_some(()));
    assert_eq!(
        world.events().iter().map(|end| &end["cause"]).collect::<Vec<_>>(),
        ["session_end"; 2]
    );
}

#[test]
fn it_leaves_when_its_folder_is_removed() {
    let world = World::new();
    world.start("@worker receive");
    let pid = world.session_pid();
    fs::remove_dir_all(world.root.join("bghost/state")).unwrap();
    eventually("its exit", || (!is_alive(pid)).then_some(()));
    assert_eq!(world.wait(&world.start("@hello"))["status"], "completed");
}

#[test]
fn after_a_kill_tasks_are_lost_and_unread_notifications_come_back() {
    let world = World::new();
    let read = world.start("@worker result read");
    world.wait(&read);
    world.until(&world.start("@worker result unread"), "completed");
    let unread = Rpc::connect(&world).pushed("queue/notification");
    let running =
        world.start("@worker try read x spawn 'result child' poll print 'so far\n' receive");
    world.until_printed(&running, "so far");
    world.kill_session();

    let lost = world.task(&running);
    assert_eq!(
        [&lost["status"], &lost["cause"], &lost["denials"][0]["request"]],
        ["failed", "lost", "Read(./x)"]
    );
    assert_eq!(world.task(&read)["result"], "read");
    // A second death must not announce anything twice.
    world.kill_session();
    let events = world.events();
    assert_eq!((events.len(), &events[0], &events[1]["result"]), (3, &unread, &json!("child")));
    assert!(
        events[2]["task"] == running && events[2]["tail"].as_str().unwrap().ends_with("so far")
    );
    world.kill_session();
    assert_eq!(world.events(), [] as [Value; 0]);
    world.until_printed(&world.run("respawn --all").id(), "so far");
}

#[test]
fn a_torn_last_line_loses_only_itself() {
    let world = World::new();
    let first = world.start("@worker result first");
    world.until(&first, "completed");
    world.kill_session();
    File::options()
        .append(true)
        .open(journal(&world))
        .unwrap()
        .write_all(br#"{"at":"2027","entry":"sta"#)
        .unwrap();
    let second = world.start("@worker result second");
    world.until(&second, "completed");
    world.kill_session();
    assert_eq!(
        world.events().iter().map(|end| &end["result"]).collect::<Vec<_>>(),
        ["first", "second"]
    );
}

#[test]
fn a_journal_of_format_1_opens_whole() {
    let world = World::new();
    let path = journal(&world);
    bghost::Home::make_private(path.parent().unwrap()).unwrap();
    fs::write(path, include_str!("../formats/journal-1.jsonl")).unwrap();
    let tasks = world.tasks();
    let ends: Vec<_> = tasks
        .iter()
        .map(|task| format!("{} {} {}", task["name"], task["cause"], task["result"]))
        .collect();
    assert_eq!(
        ends,
        [r#""read" "exit" "one""#, r#""unread" "exit" "two""#, r#""unfinished" "lost" null"#]
    );
    assert_eq!(tasks[2]["denials"][0]["request"], "Read(./notes)");
    assert_eq!(
        world.events().iter().map(|event| &event["type"]).collect::<Vec<_>>(),
        ["event", "finished", "finished"]
    );
}

#[test]
fn a_newer_journal_is_refused_and_left_alone() {
    let world = World::new();
    let (path, newer) = (journal(&world), "{\"entry\":\"journal\",\"version\":99,\"seq\":0}\n");
    bghost::Home::make_private(path.parent().unwrap()).unwrap();
    fs::write(&path, newer).unwrap();
    world.run("tasks").exits(125).says("format 99").says("upgrade bghost");
    assert_eq!(fs::read_to_string(path).unwrap(), newer);
}

#[test]
fn a_journal_that_has_rotated_recovers_the_same() {
    let world = World::new();
    let running = world.start("@worker receive");
    let unread = world.start("@worker result unread");
    world.until(&unread, "completed");
    for _ in 0..36 {
        let id = world.start("@worker large 1000000");
        world.run(&format!("wait {id}")).ok();
        world.run(&format!("rm {id}")).ok();
    }
    assert!(journal(&world).metadata().unwrap().len() < 16 << 20);
    world.kill_session();
    assert_eq!(
        world.events().iter().map(|end| end["task"].as_str().unwrap()).collect::<Vec<_>>(),
        [unread, running]
    );
    assert_eq!(world.tasks().len(), 2);
}

/// A limit on file size fails a write just as a full disk does, and needs no mount.
#[test]
fn a_full_disk_fails_tasks_with_a_cause_and_leaves_the_host_up() {
    let world = World::new();
    let pid = world.script("ulimit -f 64; bghost session start --json").json()["pid"].clone();
    let bystander = world.start("@worker receive result fine");
    let flooded = world.wait(&world.start("@probe flood"));
    assert_eq!([&flooded["status"], &flooded["cause"]], ["failed", "error"]);
    assert!(flooded["error"].as_str().unwrap().contains("File too large"));

    let refused = (0..100)
        .map(|_| world.run(&format!("run -b @hello {}", "x".repeat(4000))))
        .find(|ran| ran.code != Some(0));
    refused.unwrap().exits(125).says("journal.jsonl").says("File too large");
    world.run(&format!("send {bystander} go")).clean();
    assert_eq!(
        (&world.wait(&bystander)["result"], &world.session()["pid"]),
        (&json!("fine"), &pid)
    );
}

#[test]
fn the_journal_is_the_audit_log() {
    let world = World::new();
    world.write("a", "");
    let id = world.start("--allow Read(a) @probe read a read a try read b");
    world.wait(&id);
    let entries = world.run("session logs --json").ok().json_lines();
    let decisions = entries.iter().filter(|entry| entry["entry"] == "decision").skip(1);
    let decisions: Vec<_> =
        decisions.map(|entry| format!("{} {}", entry["request"], entry["allowed"])).collect();
    assert_eq!(decisions, [r#""Read(./a)" true"#, r#""Read(./b)" false"#]);
    world
        .run("session logs")
        .ok()
        .shows(&format!("{id} start probe"))
        .shows(&format!("{id} deny Read(./b)"))
        .shows("finished completed");
}

#[test]
fn an_idle_session_makes_no_wake_ups() {
    let world = World::new();
    for steps in ["receive", "sleep 999999", "nap"] {
        world.start(&format!("@worker {steps}"));
    }
    let pid = world.session_pid();
    let switches = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let statuses: String = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok())
            .collect();
        statuses.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    eventually("a quiet second", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(1));
        (switches() == before).then_some(())
    });
}

#[test]
fn tasks_past_the_first_pool_run_and_stop_like_the_others() {
    let world = World::new();
    let mut rpc = Rpc::connect(&world);
    let mut start = |args: &[&str]| {
        let spec = json!({"plugin": guest("worker"), "args": args, "background": true, "persistent": true});
        let id = rpc.call("task/start", spec)["id"].as_str().unwrap().to_owned();
        assert_eq!(rpc.pushed("queue/notification")["lines"], json!(["up"]));
        id
    };
    let waiting: Vec<_> = (0..200).map(|_| start(&["emit", "up", "receive"])).collect();
    let spinning = start(&["emit", "up", "spin"]);
    assert_eq!(world.run(&format!("stop --json {spinning}")).json()["cause"], "stop");
    for id in [&waiting[0], &waiting[199]] {
        world.run(&format!("send {id} go")).ok();
        assert_eq!(world.wait(id)["status"], "completed");
    }
}
