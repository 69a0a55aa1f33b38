//! Tasks that start tasks.

use serde_json::Value;

use crate::support::{World, eventually};

fn until_there_are(world: &World, count: usize) -> Vec<Value> {
    eventually("the children", || Some(world.tasks()).filter(|tasks| tasks.len() == count))
}

#[test]
fn a_parent_starts_steers_and_reads_a_child() {
    let line = "@worker spawn 'receive result done' send hello wait output spawn receive get stop";
    let expected =
        "Status::Completed Some(Cause::Exit) done\nhello\nStatus::Running\nSome(Cause::Stop)\n";
    let world = World::new();
    world.run(&format!("run {line}")).clean().prints(expected);
    let id = world.start(line);
    world.wait(&id);
    assert_eq!(world.logs(&id), expected);
    assert_eq!(world.tasks()[1]["parent"], id);
}

#[test]
fn a_childs_news_goes_to_its_parent_and_then_to_the_parents_owner() {
    let world = World::new();
    let id = world.start("@worker spawn 'emit ping result one' news spawn 'receive result late'");
    world.wait(&id);
    assert_eq!(world.logs(&id), "event ping\nfinished one\n");
    assert_eq!(world.events(), [] as [Value; 0]);
    world.run(&format!("send {} go", world.tasks()[2]["id"].as_str().unwrap())).clean();
    assert_eq!(world.run("events --wait --json").json()["result"], "late");

    // This parent ends with its child's end unread.
    world.wait(&world.start("@worker spawn 'result unread' poll"));
    assert_eq!(world.run("events --json").json()["result"], "unread");
}

#[test]
fn stopping_cascades() {
    for (flags, cause) in [("", "stop"), ("--timeout 2s", "timeout")] {
        let world = World::new();
        let id =
            world.start(&format!("{flags} @worker spawn 'spawn;spin;spawn;nap;receive' receive"));
        until_there_are(&world, 4);
        world.run(&format!("{} {id}", if flags.is_empty() { "stop" } else { "wait" }));
        let tasks = world.tasks();
        assert_eq!(tasks[0]["cause"], cause);
        assert!(tasks.iter().all(|task| task["status"] == "stopped"), "{tasks:?}");
        assert!(cause == "timeout" || tasks[1..].iter().all(|task| task["cause"] == "parent"));
    }
}

#[test]
fn a_child_that_outlives_its_parent_is_still_bound_by_it() {
    let world = World::new();
    let id = world.start("@worker spawn receive");
    world.wait(&id);
    world.run(&format!("stop {id}")).ok();
    assert_eq!(world.tasks()[1]["cause"], "parent");

    world.wait(&world.start("--timeout 500ms @worker spawn receive"));
    assert_eq!(world.wait(world.tasks()[3]["id"].as_str().unwrap())["cause"], "timeout");
    world.run("run @worker spawn receive").ok().says("1 child task");
}

#[test]
fn a_waiting_parent_lends_its_slot() {
    let world = World::new();
    world.run("session start --jobs 1").ok();
    for steps in [
        "spawn 'spawn;result deep;wait' wait",
        "spawn 'result a' spawn 'result b' news",
        "spawn 'result a' poll",
    ] {
        assert_eq!(world.wait(&world.start(&format!("@worker {steps}")))["status"], "completed");
    }
    let id = world.start("@worker spawn receive spawn receive news");
    let statuses = || {
        world
            .tasks()
            .iter()
            .rev()
            .take(2)
            .map(|task| task["status"].to_string())
            .collect::<String>()
    };
    eventually("one loan", || (statuses() == r#""queued""running""#).then_some(()));
    world.run(&format!("stop {id}")).ok();
}

#[test]
fn a_child_never_has_more_rights_than_its_parent() {
    let world = World::new();
    world.write("a", "alpha");
    let run = |flags: &str, steps: &str| {
        world.run(&format!("run --allow Plugin {flags} @worker {steps} wait output"))
    };
    run("--allow Read(a)", "spawn-file @probe 'read a'").clean().shows("alpha");
    run("", "spawn-file @probe 'read a'").omits("alpha").denies("Read(./a)");
    run("--allow Read(a)", "with deny Read(a) spawn-file @probe 'read a'")
        .omits("alpha")
        .denies("Read(./a)");
    // The child has no manifest, but its parent's allows writing only below `out`.
    run("--allow Edit(.)", "spawn-file @probe 'write b x'").says("the manifest of worker");
    run("--allow Edit(.)", "spawn-file @probe 'mkdir out'").clean();
    run("--env WORKER_A=1 --env B=2", "spawn-file @probe env").shows("WORKER_A=1").omits("B=2");
}

#[test]
fn starting_another_file_needs_a_rule() {
    let world = World::new();
    world.run("run @worker spawn-file @hello x wait").exits(126).denies("Plugin(sha256:");
    world.run("run --allow Plugin @worker spawn-file @hello x wait").clean().shows("Completed");
    world.write("notes", "text");
    for file in ["notes", "nothing"] {
        world
            .run(&format!("run @worker spawn-file {file} x"))
            .exits(1)
            .says("is not a plugin that can be loaded");
    }
}

#[test]
fn a_task_reaches_only_its_family() {
    let world = World::new();
    world.run("run @worker spawn 'tell-parent up' receive wait").clean().shows("up\n");
    world
        .run("run @worker spawn receive spawn 'tell-sibling across' introduce news")
        .clean()
        .prints("finished \nfinished \n");

    let stranger = world.start("@worker emit private receive");
    let id = world.start(&format!(
        "@worker adopt {stranger} try stop try output try get try wait try send x"
    ));
    world.wait(&id);
    assert_eq!(world.logs(&id).matches("NotFound").count(), 5);
    assert_eq!(world.task(&stranger)["status"], "running");

    let id = world.start("@worker spawn 'receive receive' wait");
    let child =
        eventually("the child", || world.tasks().into_iter().find(|task| task["parent"] == id));
    world
        .run(&format!("respawn {}", child["id"].as_str().unwrap()))
        .exits(125)
        .says("started by another task");
}

#[test]
fn children_are_bounded() {
    let world = World::new();
    let id = world.start("@worker descend wait");
    world.wait(&id);
    assert_eq!(world.tasks().len(), 9);
    assert!(world.tasks()[8]["error"].as_str().unwrap().contains("nest 8 deep"));
    world
        .run(&format!("run @worker {}", "spawn receive ".repeat(1001)))
        .exits(1)
        .says("1000 descendants");
    let id = world.start("--lock db @worker with lock db spawn x");
    assert!(world.wait(&id)["error"].as_str().unwrap().contains("holds the lock"));
    world
        .run("run @worker with timeout 20 with name slow spawn receive wait")
        .clean()
        .shows("Cause::Timeout");
}

#[test]
fn a_plugin_cannot_get_round_the_slots_with_persistent_children() {
    let spawns = "with persistent - spawn receive ".repeat(64);
    let line = format!("run @worker {spawns} print full with persistent - spawn receive");
    World::new()
        .run(&line)
        .exits(1)
        .prints("full")
        .says("64 monitors, schedules and persistent tasks");
}
