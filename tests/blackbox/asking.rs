//! A person at a terminal: questions, Ctrl+C and Ctrl+B.

use std::fs;

use serde_json::Value;

use crate::support::{Terminal, World, eventually};

const PROMPT: &str = "[o]nce, [a]lways, [n]o: ";
const CTRL_B: &str = "\x02";
const CTRL_C: &str = "\x03";

fn world() -> World {
    let world = World::new();
    world.write("notes", "the text\n");
    world
}

/// Runs `line`, answers its one question with `key`, and returns the screen.
#[track_caller]
fn answer(world: &World, line: &str, key: &str, code: i32) -> String {
    let mut terminal = Terminal::start(world, line);
    terminal.expect(PROMPT).press(key);
    let screen = terminal.exits(code);
    assert_eq!(screen.matches(PROMPT).count(), 1, "{screen}");
    screen
}

fn only_task(world: &World) -> String {
    eventually("the task", || Some(world.tasks().first()?["id"].as_str()?.to_owned()))
}

#[test]
fn once_holds_for_one_task() {
    let world = world();
    for _ in 0..2 {
        let screen = answer(&world, "run @worker read notes read notes", "o", 0);
        assert!(
            screen.contains("worker asks for Read(./notes)")
                && screen.contains("to read what the test names")
        );
        assert!(screen.ends_with("the text\nthe text\n"), "{screen}");
    }
    assert_eq!(world.events(), [] as [Value; 0]);
}

#[test]
fn no_denies_and_the_task_goes_on() {
    let screen =
        answer(&world(), "run @worker try read notes try read notes result 'went on'", "n", 0);
    assert!(
        screen.contains("went on")
            && screen.contains("the answer was not yes")
            && !screen.contains("the text"),
        "{screen}"
    );
}

#[test]
fn always_is_remembered_outside_the_workspace_for_that_plugin_alone() {
    let world = world();
    answer(&world, "run @worker read notes", "a", 0);
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 1);
    world.run("session stop").ok();
    assert_eq!(Terminal::start(&world, "run @worker read notes").exits(0), "the text\n");
    assert_eq!(world.wait(&world.start("@worker read notes"))["status"], "completed");
    world.run("run @worker read notes").clean();
    world.run("run @probe read notes").exits(1);
    world.run("run --deny Read(notes) @worker read notes").exits(126);
}

#[test]
fn a_yes_for_a_folder_covers_what_is_in_it() {
    let world = world();
    world.write("src/a.rs", "one\n").write("src/deep/b.rs", "two\n");
    assert!(answer(&world, "run @summary src", "y", 0).contains("2 files"));
}

#[test]
fn what_may_not_be_asked_is_denied_without_a_question() {
    let world = world();
    world.write("ci.toml", "locked = true\npermissions.allow = ['Plugin']");
    for line in [
        "--mode dont-ask @worker read notes",
        "--deny Read @worker read notes",
        "--policy ci.toml @worker read notes",
        "@worker write notes x",
    ] {
        assert!(!Terminal::start(&world, &format!("run {line}")).exits(126).contains(PROMPT));
    }
    answer(&world, "run --allow Read --ask Read(notes) @worker read notes", "o", 0);
}

#[test]
fn neither_typing_ahead_nor_a_terminals_report_is_an_answer() {
    let world = world();
    let mut terminal = Terminal::start(&world, "run @worker emit ready receive read notes");
    terminal.expect("ready").press("a").expect("a");
    world.run(&format!("send {} go", only_task(&world))).clean();
    terminal.expect(PROMPT).press("\x1b[?1;2$y");
    world.until(&only_task(&world), "asking");
    terminal.press("n");
    terminal.exits(126);
}

#[test]
fn respawn_in_the_foreground_asks_again() {
    let world = world();
    let id = world.start("@worker read notes");
    assert_eq!(world.wait(&id)["cause"], "denied");
    assert!(answer(&world, &format!("respawn --foreground {id}"), "o", 0).ends_with("the text\n"));
}

#[test]
fn typed_lines_reach_the_task() {
    let world = world();
    let mut terminal = Terminal::start(&world, "run @probe print ready line line");
    terminal
        .expect("ready")
        .press("helo\x7flo\n")
        .expect("got hello")
        .press("\x04")
        .expect("got nothing");
    terminal.exits(0);
}

#[test]
fn ctrl_c_stops_the_task_also_at_a_question() {
    for (steps, sign) in [("emit ready spin", "ready"), ("read notes", PROMPT)] {
        let world = world();
        let mut terminal = Terminal::start(&world, &format!("run @worker {steps}"));
        terminal.expect(sign).press(CTRL_C);
        terminal.exits(143);
        assert_eq!(world.tasks()[0]["cause"], "stop");
    }
}

#[test]
fn ctrl_b_moves_the_task_without_restarting_it() {
    let world = world();
    let mut terminal =
        Terminal::start(&world, "run @worker print 'before\n' receive try read notes result done");
    terminal.expect("before").press(CTRL_B);
    let (screen, id) = (terminal.exits(0), only_task(&world));
    assert!(screen.ends_with(&format!("{id}\n")), "{screen}");
    assert_eq!(world.task(&id)["background"], true);
    world.run(&format!("send {id} after")).clean();
    let end = world.run("events --wait --json").json();
    assert_eq!([&end["result"], &end["denials"][0]["request"]], ["done", "Read(./notes)"]);
    assert!(world.logs(&id).starts_with("before\nafter\n"));
}

#[test]
fn ctrl_b_denies_an_open_question() {
    let world = world();
    answer(&world, "run @worker try read notes result 'went on'", CTRL_B, 0);
    let end = world.run("events --wait --json").json();
    assert_eq!([&end["result"], &end["denials"][0]["fix"]], ["went on", "--allow 'Read(./notes)'"]);
}

#[test]
fn attach_steers_and_leaves_or_stops() {
    let world = world();
    let id = world.start("@worker print 'earlier\n' receive emit heard receive");
    let mut terminal = Terminal::start(&world, &format!("attach {id}"));
    terminal.expect("earlier").press("hello\n").expect("heard").press(CTRL_B);
    terminal.exits(0);
    assert_eq!(world.task(&id)["status"], "running");
    let mut terminal = Terminal::start(&world, &format!("attach {id}"));
    terminal.expect("heard").press(CTRL_C);
    terminal.exits(143);
    assert_eq!(world.task(&id)["status"], "stopped");
}

#[test]
fn a_terminal_without_a_writable_home_still_runs_it() {
    let world = world();
    world.write("../bghost/state", "a file is in the way");
    assert!(Terminal::start(&world, "run @hello").exits(0).ends_with("Hello, world!\n"));
}
