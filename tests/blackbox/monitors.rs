//! Monitors: their sources, their pace and their ends.

use std::fs::{self, File};
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Rpc, Terminal, World, eventually, run};

/// The lines of the `event` notifications.
pub(crate) fn lines(events: &[Value]) -> Vec<String> {
    let lines = events.iter().filter_map(|event| event["lines"].as_array()).flatten();
    lines.map(|line| line.as_str().unwrap().to_owned()).collect()
}

/// Reads events until `count` lines have come.
pub(crate) fn next_lines(world: &World, count: usize) -> Vec<String> {
    let mut seen = Vec::new();
    eventually("events", || {
        seen.extend(lines(&world.events()));
        (seen.len() >= count).then(|| seen.clone())
    })
}

pub(crate) fn monitor(world: &World, flags: &str, script: &str) -> String {
    run(world.command(&format!("monitor {flags}")).arg(script)).id()
}

#[test]
fn a_commands_lines_arrive_while_it_runs_however_it_buffers() {
    let world = World::new();
    world
        .write("log", "y first\nno\n")
        .write("script.py", "import time\nprint('from python')\ntime.sleep(600)\n");
    for (script, line) in [
        ("python3 script.py", "from python"),
        ("tail -f log | grep y", "y first"),
        ("echo reopened > /dev/stdout; sleep 600", "reopened"),
        ("echo $NO_COLOR $PAGER; sleep 600", "1 cat"),
    ] {
        let id = monitor(&world, "", script);
        assert_eq!(next_lines(&world, 1), [line]);
        let task = world.task(&id);
        assert_eq!([&task["kind"], &task["status"]], ["monitor", "running"]);
        world.run(&format!("stop {id}")).ok();
    }
    world.run("monitor --foreground --pipe 'test -p /dev/stdout'").ok();
}

#[test]
fn a_monitors_command_is_under_the_same_rules_and_sandbox() {
    let world = World::new();
    world.write("../outside/note", "hello\n");
    world.run("monitor --deny 'Bash(cat *)' 'cat x'").exits(126);
    world.run("monitor --foreground 'cat ../outside/note'").exits(1).prints("");
    world
        .run("monitor --foreground --allow Read(../outside) 'cat ../outside/note'")
        .prints("hello\n");
}

#[test]
fn the_end_carries_the_exit_code_and_stderr_is_noticed_within_bounds() {
    let world = World::new();
    let id = monitor(&world, "--match nothing", "seq 100000 >&2; printf last; exit 3");
    assert_eq!(world.until(&id, "failed")["exit_code"], 3);
    let events = world.events();
    let (end, notices) = events.split_last().unwrap();
    assert_eq!([&end["type"], &end["exit_code"]], [&json!("finished"), &json!(3)]);
    assert!((1..=3).contains(&notices.len()), "{notices:?}");
    let text = notices[0]["text"].as_str().unwrap();
    assert!(text.contains("stderr") && text.contains("1\n2\n") && text.len() < 1200, "{text}");
    assert!(world.logs(&id).contains("100000\n"));
}

#[test]
fn lines_are_clean_and_bounded() {
    let world = World::new();
    let input = b"\xef\xbb\xbfbom\r\n10%\r50%\r100%\n\x1b[31mred\x1b[0m\n\x1b]0;title\x07bad \xff\0\n\n\ttab \xc2\xb5\nlast";
    world
        .run_with_input("monitor -", input.to_vec())
        .clean()
        .prints("bom\n100%\nred\nbad \u{fffd}\n\n\ttab µ\nlast\n");
    world
        .run_with_input("monitor --match ^red$ --match ^bom$ -", input.to_vec())
        .prints("bom\nred\n");

    let long = [&vec![b'x'; 100 << 20][..], b"\n", &b"bar\r".repeat(1 << 20), b"done\n"].concat();
    let shown = world.run_with_input("monitor -", long);
    assert!(shown.stdout.len() < 1_100_000 && shown.stdout.ends_with("x…\ndone\n"));
    world.wait(&monitor(&world, "", "head -c 100000 /dev/zero | tr '\\0' x"));
    assert_eq!(lines(&world.events()), ["x".repeat(4096) + "…"]);
}

#[test]
fn match_agrees_with_grep_and_drops_nothing_in_the_foreground() {
    let world = World::new();
    let line = |n: u32| {
        ["", "a b", " ERROR x", "id=12 end", "é"][n as usize % 5].to_owned()
            + &"7".repeat(n as usize % 3)
            + "\n"
    };
    world.write("log", (0..100_000).map(line).collect::<String>());
    for pattern in ["ERROR", "^$", "", "7$", r"b\s+7?", "[^7]$", "^(a|id=[0-9]+) ", "x7{2}|end$"] {
        let same = format!(
            "cmp <(bghost monitor --match '{pattern}' - < log) <(LC_ALL=C.UTF-8 grep -E '{pattern}' log)"
        );
        world.script(&same).clean();
    }
    world.run_with_input(r"monitor --match '\Ab' -", "a\nb\nab\n".into()).prints("b\n");
}

#[test]
fn until_and_fail_on_end_the_monitor_and_its_command() {
    let world = World::new();
    let script = "trap 'touch ended; exit' TERM; echo a; echo ready; echo broken; sleep 600 & wait";
    let watch = |flags| run(world.command(&format!("monitor --foreground {flags}")).arg(script));
    watch("--until ready --fail-on broken --match ^a").ok().prints("a\nready\n");
    assert!(world.read("ended").is_some());
    watch("--fail-on broken").exits(1).prints("a\nready\nbroken\n").says("--fail-on");
    world.run("monitor --foreground --until ready 'exit 4'").exits(4).says("before --until");
    world.run("monitor --foreground --until ready true").exits(1).says("before --until");
    world.run_with_input("monitor --fail-on oops -", "oops".into()).exits(1);
}

#[test]
fn the_first_event_goes_at_once_and_the_next_ones_together() {
    let world = World::new();
    let id = monitor(
        &world,
        "--batch 1h",
        "echo 1; until [ -e go ]; do sleep 0.05; done; echo 2; sleep 0.1; echo 3",
    );
    assert_eq!(next_lines(&world, 1), ["1"]);
    world.write("go", "").until(&id, "completed");
    let events = world.events();
    assert_eq!([&events[0]["lines"], &events[1]["type"]], [&json!(["2", "3"]), &json!("finished")]);
}

#[test]
fn every_line_is_delivered_or_counted() {
    let world = World::new();
    let id = monitor(&world, "", "seq 50000");
    world.wait(&id);
    let events = world.events();
    let dropped: u64 = events.iter().filter_map(|event| event["dropped"].as_u64()).sum();
    assert!(dropped > 0 && lines(&events).len() as u64 + dropped == 50_000, "{dropped}");
    assert_eq!(world.logs(&id).lines().count(), 50_000);
}

#[test]
fn a_flood_is_stopped_with_a_hint_and_delays_no_end() {
    let world = World::new();
    world.run("session start --jobs 1").ok();
    let flags = "--batch 10ms --burst 3 --rate 1s --flood-after 2s --max-output 1MiB";
    let (flood, calm) = (monitor(&world, flags, "yes"), monitor(&world, flags, "seq 3; sleep 600"));
    assert_eq!(world.wait(&world.start("@hello"))["status"], "completed");
    let ended = world.until(&flood, "stopped");
    assert!(ended["cause"] == "flood" && ended["error"].as_str().unwrap().contains("--match"));
    let is_its_event = |event: &&Value| event["task"] == flood && event["type"] == "event";
    let most = 5 + ended["duration_ms"].as_u64().unwrap() as usize / 1000;
    assert!((3..=most).contains(&world.events().iter().filter(is_its_event).count()));
    assert_eq!(world.task(&calm)["status"], "running");
}

#[test]
fn a_timeout_ends_a_monitor_with_what_it_has_seen() {
    let world = World::new();
    let id = monitor(&world, "--timeout 2s --batch 1h", "echo 1; sleep 0.2; echo 2; sleep 600");
    assert_eq!(world.wait(&id)["cause"], "timeout");
    assert_eq!(lines(&world.events()), ["1", "2"]);
}

#[test]
fn a_file_is_followed_through_creation_truncation_and_rotation() {
    let world = World::new();
    let (path, rotated) = (world.path("logs/new/app.log"), world.path("rotated"));
    let append = |path, text: &str| {
        File::options()
            .append(true)
            .create(true)
            .open(path)
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        assert_eq!(next_lines(&world, 1), [text.trim_end()]);
    };
    let id = world.run("monitor --batch 1ms --file logs/new/app.log").id();
    fs::create_dir_all(world.path("logs/new")).unwrap();
    append(&path, "created\n");
    fs::write(&path, "emptied, and longer than before\n").unwrap();
    assert_eq!(next_lines(&world, 1), ["emptied, and longer than before"]);
    fs::rename(&path, &rotated).unwrap();
    append(&path, "in the new one\n");
    append(&rotated, "late in the old one\n");
    fs::remove_dir_all(world.path("logs")).unwrap();
    fs::create_dir_all(world.path("logs/new")).unwrap();
    append(&path, "after its folder was deleted\n");
    world.run(&format!("stop {id}")).ok();

    world.run("monitor --file logs/new/app.log").id();
    append(&path, "only what is new\n");
}

#[test]
fn a_file_needs_read_wherever_its_name_leads() {
    let world = World::new();
    world.write(".env", "hidden\n").write("app.log", "");
    world.run("monitor --deny Read(.env) --file .env").exits(126);
    world.run("monitor --file .").fails().says("not a regular file");
    for (flags, seen) in
        [("--deny Read(.env)", vec![]), ("--allow Read(.) --until hidden", vec!["hidden"])]
    {
        fs::remove_file(world.path("app.log")).unwrap();
        let id = world.write("app.log", "").run(&format!("monitor {flags} --file app.log")).id();
        world.link("link", ".env");
        fs::rename(world.path("link"), world.path("app.log")).unwrap();
        assert_eq!(world.wait(&id)["cause"], if seen.is_empty() { "denied" } else { "exit" });
        assert_eq!(lines(&world.events()), seen);
    }
}

#[test]
fn another_tasks_output_is_read_from_its_start_and_the_task_goes_on() {
    let world = World::new();
    let job = world
        .run("sh -b 'echo early; until [ -e go ]; do sleep 0.05; done; echo late; exit 5'")
        .id();
    world.until_printed(&job, "early");
    world
        .run(&format!("monitor --foreground --until early --task {}", &job[..5]))
        .ok()
        .prints("early\n");
    assert_eq!(world.task(&job)["status"], "running");
    let watcher = world.run(&format!("monitor --task {job}")).id();
    world.write("go", "");
    assert_eq!(world.wait(&watcher)["exit_code"], 5);
    assert_eq!(lines(&world.events()), ["early", "late"]);
    world.run(&format!("monitor --foreground --task {job}")).exits(5).prints("early\nlate\n");
    world.run("monitor --task nothing").exits(125);
}

#[test]
fn a_plugins_events_pass_the_chain_once_also_over_the_socket() {
    let world = World::new();
    world.wait(&world.run("monitor --match keep -- @worker emit keep emit drop").id());
    assert_eq!(lines(&world.events()), ["keep"]);

    let mut client = Rpc::connect(&world);
    let monitor = json!({"input": true, "filters": [{"match": ["b"]}, {"filter": ["changes"]}]});
    let id =
        client.call("task/start", json!({"monitor": monitor, "background": true}))["id"].clone();
    client.call("task/send", json!({"id": id, "text": "a\nb\nb", "eof": true}));
    assert_eq!(client.pushed("queue/notification")["lines"], json!(["b"]));
}

#[test]
fn a_monitor_moves_to_the_background_and_its_events_to_the_queue() {
    let world = World::new();
    let script = "echo be\"\"fore; until [ -e go ]; do sleep 0.05; done; echo after";
    let mut terminal = Terminal::start(&world, &format!("monitor --foreground '{script}'"));
    terminal.expect("before").press("\x02");
    terminal.exits(0);
    sleep(Duration::from_millis(50));
    world.write("go", "");
    assert_eq!(next_lines(&world, 1), ["after"]);
}

#[test]
fn a_wrong_monitor_is_refused_before_it_exists() {
    let world = World::new();
    world
        .write("app.log", "")
        .run("monitor --match ERROR app.log")
        .exits(2)
        .says("--file 'app.log'");
    for (flags, problem) in [
        ("--match a --match '(b' true", "--match `(b` is not a regular expression"),
        ("--until '[' true", "--until `[`"),
        ("--filter jsn true", "no filter is called `jsn`"),
        ("--filter 'json ms>fast' true", "`ms>fast` compares with something that is not a number"),
        ("--filter 'quiet soon' true", "`soon` is not a time"),
        ("--filter 'changes x' true", "takes no arguments"),
        ("--filter shell true", "is an executor, not a filter"),
        ("--filter '' true", "a filter is empty"),
        ("-- json", "is a filter, not an executor"),
        ("--ws http://localhost", "is not a WebSocket's URL"),
        ("-b -", "nobody would read the pipe"),
    ] {
        world.run(&format!("monitor {flags}")).fails().says(problem);
    }
    assert!(world.tasks().is_empty());
}
