//! Tasks in the background: the table, and the verbs that act on it.

use std::fs;

use serde_json::{Value, json};

use crate::support::{PROBES, World, eventually, finish, run};

fn statuses(world: &World) -> Vec<String> {
    world.tasks().iter().map(|task| task["status"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_task_has_the_record_that_scripts_expect() {
    let world = World::new();
    let id = world.start("--name tests @probe-p1 print out warn err try read x exit 3");
    let mut record = world.run(&format!("wait --json {}", &id[..5])).exits(3).json();
    assert_eq!(record, world.task(&id));
    assert_eq!(
        fs::read_to_string(record["output_file"].take().as_str().unwrap()).unwrap(),
        "out\nerr\n"
    );
    assert!(humantime::parse_rfc3339(record["started_at"].take().as_str().unwrap()).is_ok());
    assert!(record["duration_ms"].take().is_u64());
    let denial = json!({"request": "Read(./x)", "rule": null, "fix": "--allow 'Read(./x)'", "reason": "no rule allows it"});
    assert_eq!(
        record,
        json!({
            "id": id, "name": "tests", "kind": "job", "plugin": "probe-p1", "background": true, "parent": null,
            "status": "failed", "cause": "exit", "exit_code": 3, "signal": null, "result": null, "error": null,
            "output_file": null, "started_at": null, "duration_ms": null, "next_fire": null,
            "denials": [denial], "denials_dropped": 0, "progress": null, "pty": false, "respawned_as": null,
        })
    );
}

#[test]
fn each_way_to_end_has_its_status_cause_and_exit_code() {
    let world = World::new();
    for (line, status, cause, code) in [
        ("@worker result ok", "completed", "exit", 0),
        ("@worker fail no", "failed", "error", 1),
        ("@worker read x", "failed", "denied", 126),
        ("@probe panic", "failed", "trap", 134),
        ("--memory 8MiB @probe alloc 99", "failed", "memory", 134),
        ("--timeout 50ms @probe spin", "stopped", "timeout", 124),
    ] {
        let record = world.run(&format!("wait --json {}", world.start(line))).exits(code).json();
        assert_eq!([&record["status"], &record["cause"]], [status, cause], "{line}");
    }
}

#[test]
fn wait_exits_as_the_first_unsuccessful_task_did() {
    let world = World::new();
    let ids = ["sleep 100 result one", "sleep 50 code 4", "code 5 result three"]
        .map(|steps| world.start(&format!("@worker {steps}")));
    world
        .run(&format!("wait {}", ids.join(" ")))
        .exits(4)
        .prints("one\nthree\n")
        .says("failed (exit 5)");
}

#[test]
fn a_manifest_can_make_background_the_default() {
    let world = World::new();
    assert_eq!(world.wait(&world.run("run @answer").id())["result"], "42");
    world.run("run --foreground @answer").clean().prints("42\n");
}

#[test]
fn stop_ends_a_task_whatever_it_is_doing_and_twice_is_harmless() {
    let world = World::new();
    for (probe, step) in
        PROBES.iter().flat_map(|probe| ["spin", "sleep 999999", "cat"].map(|step| (probe, step)))
    {
        let id = world.start(&format!("--stdin {probe} print started {step}"));
        world.until_printed(&id, "started");
        let stopped = world.run(&format!("stop --json {id}")).ok().json();
        assert_eq!([&stopped["status"], &stopped["cause"]], ["stopped", "stop"]);
        assert_eq!(world.run(&format!("stop --json {id}")).ok().json(), stopped);
        world.run(&format!("wait {id}")).exits(143);
        assert_eq!(world.logs(&id), "started\n");
    }
    let done = world.start("@worker code 7");
    world.until(&done, "failed");
    assert_eq!(world.run(&format!("stop --json {done}")).ok().json()["exit_code"], 7);
}

#[test]
fn a_stopped_task_keeps_its_last_word() {
    let world = World::new();
    for (steps, result) in [
        ("partial half print started emit go sleep 999999", "half"),
        ("partial half heed emit go nap result tidied", "tidied"),
        // It has looked at the flag but never returns, so the grace runs out.
        ("partial half heed emit go spin", "half"),
    ] {
        let id = world.start(&format!("@worker {steps}"));
        world.until_printed(&id, "go");
        let record = world.run(&format!("stop --json {id}")).json();
        assert_eq!([&record["status"], &record["result"]], ["stopped", result]);
    }
}

#[test]
fn jobs_wait_for_slots_in_order() {
    let world = World::new();
    world.run("session start --jobs 2").ok();
    let ids = [(); 5].map(|()| world.start("@worker receive"));
    world.start("--persistent @worker receive");
    assert_eq!(statuses(&world), ["running", "running", "queued", "queued", "queued", "running"]);
    assert_eq!(world.task(&ids[2])["started_at"], Value::Null);
    world.run(&format!("stop {} {}", ids[2], ids[0])).ok();
    assert_eq!(statuses(&world), ["stopped", "running", "stopped", "running", "queued", "running"]);
    world.run("session start --jobs 3").ok();
    assert_eq!(statuses(&world)[4], "running");
    assert_eq!(world.run("stop --all --json").ok().json_lines().len(), 4);
    assert!(statuses(&world).iter().all(|status| status == "stopped"));
}

#[test]
fn a_policy_sets_the_slots_for_its_tasks() {
    let world = World::new();
    world.write("bghost.toml", "limits.jobs = 1");
    for _ in 0..2 {
        world.start("@worker receive");
    }
    assert_eq!(statuses(&world), ["running", "queued"]);
}

#[test]
fn tasks_with_one_lock_run_one_after_another() {
    let world = World::new();
    let [first, _, _] =
        ["db", "db", "other"].map(|lock| world.start(&format!("--lock {lock} @worker receive")));
    assert_eq!(statuses(&world), ["running", "queued", "running"]);
    let foreground = world.command("run --lock db @probe print through").spawn().unwrap();
    eventually("the foreground task", || (statuses(&world).len() == 4).then_some(()));
    world.run(&format!("send {first} go")).clean();
    world.wait(&first);
    assert_eq!(statuses(&world), ["completed", "running", "running", "queued"]);
    world.run(&format!("stop {}", world.tasks()[1]["id"].as_str().unwrap())).ok();
    finish(foreground, "the foreground task").clean().prints("through\n");
}

#[test]
fn messages_reach_a_mailbox_or_an_open_input() {
    let world = World::new();
    let id = world.start("@worker receive poll");
    world.run(&format!("send {id} first")).clean();
    world.run(&format!("send {id} '--and second'")).clean();
    world.wait(&id);
    assert_eq!(world.logs(&id), "first\nready [0] Some(\"--and second\")\n");
    world.run(&format!("send {id} late")).exits(125).says("has ended");

    let id = world.start("--stdin @probe line cat");
    world.run(&format!("send {id} one")).clean();
    world.run(&format!("send --eof {id} two")).clean();
    world.wait(&id);
    assert_eq!(world.logs(&id), "got one\ntwo\n");
}

#[test]
fn background_input_is_closed_unless_asked_for() {
    let world = World::new();
    let id = world.start("@probe line sleep 999999");
    world.until_printed(&id, "got nothing");
    world.run(&format!("send {id} hello")).exits(125).says("--stdin");
}

#[test]
fn progress_and_partial_results_show_while_it_runs() {
    let world = World::new();
    let id = world.start("@worker partial 'so far' progress 3 10 indexing receive");
    let record =
        eventually("progress", || Some(world.task(&id)).filter(|task| !task["progress"].is_null()));
    assert_eq!(record["progress"], json!({"done": 3, "total": 10, "text": "indexing"}));
    assert_eq!(record["result"], "so far");
    world.run("tasks").shows("3/10 indexing");
}

#[test]
fn logs_follow_a_task_to_its_end() {
    let world = World::new();
    let id = world.start("--stdin @probe print before line print after");
    let follower = world.command(&format!("logs -f {id}")).spawn().unwrap();
    world.run(&format!("send {id} this")).clean();
    finish(follower, "logs -f").clean().prints("before\ngot this\nafter\n");
    assert_eq!(world.run(&format!("logs --json {id}")).json()["text"], "before\ngot this\nafter\n");
}

#[test]
fn attach_watches_and_steers_from_a_pipe() {
    let world = World::new();
    let id = world.start("@worker receive receive result done code 3");
    world
        .run_with_input(&format!("attach {id}"), b"one\r\ntwo".into())
        .exits(3)
        .prints("one\ntwo\ndone\n");
}

#[test]
fn past_its_cap_the_file_keeps_the_head_and_the_tail() {
    let world = World::new();
    let id = world.start("--max-output 8KiB @probe seq 100000");
    let record = world.until(&id, "completed");
    let file = fs::read_to_string(record["output_file"].as_str().unwrap()).unwrap();
    assert!(file.len() <= 8192 && file.starts_with("1\n2\n") && file.ends_with("99999\n100000\n"));
    let (head, rest) = file.split_once("\n[bghost: ").unwrap();
    let (cut, tail) = rest.split_once(" bytes of output were cut here]\n").unwrap();
    assert_eq!(head.len() + cut.parse::<usize>().unwrap() + tail.len(), 588_895);
    assert_eq!(world.logs(&id), file);
    assert!(world.events()[0]["text"].as_str().unwrap().contains("passed 8KiB"));

    let flood = world.start("--max-output 8KiB @probe flood");
    world.until_printed(&flood, "were cut here");
    assert!(
        fs::metadata(world.task(&flood)["output_file"].as_str().unwrap()).unwrap().len() <= 8192
    );
    world.run("stop --all").ok();

    let exact = world.start("--max-output 588895 @probe seq 100000");
    world.wait(&exact);
    assert_eq!(world.logs(&exact).len(), 588_895);
    assert!(!world.logs(&exact).contains("bghost"));
}

#[test]
fn each_task_gets_its_own_callers_folder_variables_and_rules() {
    let world = World::new();
    world.write(".git/HEAD", "").write("one/f", "1").write("two/f", "2");
    let start = |folder: &str, flags: &str, variables: &[(&str, &str)]| {
        let mut command = world.command(&format!("run -b {flags} @probe env try read f"));
        let id = run(command.current_dir(world.path(folder)).envs(variables.iter().copied())).id();
        world.wait(&id);
        world.logs(&id)
    };
    assert_eq!(start("one", "--allow Read(.) --allow Env(V*)", &[("VA", "a")]), "VA=a\n1");
    assert_eq!(start("two", "--allow Read(.) --allow Env(V*)", &[("VB", "b")]), "VB=b\n2");
    assert_eq!(start("two", "", &[("VB", "b")]), "");
}

#[test]
fn a_task_cannot_read_anothers_output() {
    let world = World::new();
    let file = world.wait(&world.start("@probe print private"))["output_file"].clone();
    let id = world.start(&format!("--mode bypass @probe read {file}"));
    assert_eq!(world.wait(&id)["exit_code"], 1);
    fs::copy(file.as_str().unwrap(), world.path("copy")).unwrap();
    world.run("run --mode bypass @probe read copy").clean().prints("private\n");
}

#[test]
fn respawn_runs_it_again_under_a_new_id() {
    let world = World::new();
    world.write("notes", "text");
    let first =
        run(world.command("run -b --name job --env V @probe env read notes").env("V", "1")).id();
    assert_eq!(world.wait(&first)["status"], "failed");
    let second = world.run(&format!("respawn --allow Read(notes) {first}")).id();
    let record = world.wait(&second);
    assert_eq!(
        [&record["status"], &record["name"], &world.task(&first)["respawned_as"]],
        ["completed", "job", &*second]
    );
    world.run(&format!("respawn --foreground {second}")).clean().prints("V=1\ntext");

    let running = world.start("@worker receive");
    world.run(&format!("respawn {running}")).id();
    assert_eq!(world.task(&running)["status"], "stopped");
    world.run("stop --all").ok();
    let again = world.run("respawn --all").id();
    assert_eq!(world.task(&again)["plugin"], "worker");
    world.run("respawn --all").ok().prints("");
}

#[test]
fn rm_forgets_only_what_has_ended() {
    let world = World::new();
    let [done, running] = ["@probe print x", "@worker receive"].map(|line| world.start(line));
    let file = world.until(&done, "completed")["output_file"].clone();
    world
        .run(&format!("rm {running} {done}"))
        .exits(125)
        .says("has not ended")
        .prints(&format!("{done} removed\n"));
    assert!(!fs::exists(file.as_str().unwrap()).unwrap());
    assert_eq!((world.tasks().len(), world.events().len()), (1, 0));
}

#[test]
fn an_unknown_or_ambiguous_id_is_a_clear_error() {
    let world = World::new();
    let verbs = ["tasks", "wait", "stop", "logs", "attach", "respawn", "rm"];
    verbs.iter().for_each(|verb| {
        _ = world.run(&format!("{verb} zzzzzzzz")).exits(125).says("no task has the ID")
    });
    // There are 22 first letters, so two of these share one.
    let mut ids = [(); 23].map(|()| world.start("--name build-all @hello"));
    verbs.iter().for_each(|verb| {
        _ = world.run(&format!("{verb} 'no such'")).exits(125).says("no task has the ID")
    });
    world.run("stop build-all").exits(125).says("is a name").says(&ids[22]);
    ids.sort();
    let pair = ids.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap();
    world
        .run(&format!("stop {}", &pair[0][..1]))
        .exits(125)
        .says("ambiguous")
        .says(&pair[0])
        .says(&pair[1]);
    assert_eq!(world.task(&ids[0].to_uppercase())["id"], ids[0]);
}

#[test]
fn the_table_fits_80_columns_and_stays_text() {
    let world = World::new();
    world.run("tasks").ok().shows("No tasks");
    let long = "界".repeat(60);
    for line in [
        format!("--name {long} @worker result {long}"),
        "--name 'a\x1b[2J\nb' @worker fail '\x1b]0;x\x07'".into(),
    ] {
        let id = world.start(&line);
        world.wait(&id);
        world.run(&format!("tasks {id}")).ok().omits("\x1b");
    }
    let table = world.run("tasks");
    assert_eq!(table.ok().omits("\x1b").stdout.lines().count(), 3);
    assert!(
        table.stdout.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 80),
        "{}",
        table.stdout
    );
}

#[test]
fn the_table_answers_while_more_guests_spin_than_there_are_cores() {
    let world = World::new();
    let spinners = std::thread::available_parallelism().unwrap().get() * 2 + 1;
    (0..spinners).for_each(|_| _ = world.start("--persistent @probe spin"));
    assert_eq!(world.wait(&world.start("@worker result through"))["result"], "through");
    assert_eq!(world.run("stop --all --json").json_lines().len(), spinners);
}

#[test]
fn a_respawn_finds_the_checkpoints_of_all_earlier_runs() {
    let world = World::new();
    let mut id = world.start("@worker save 'a\nb' saved usage steps 3");
    for saved in ["[]\n", "[\"a\\nb\"]\n", "[\"a\\nb\", \"a\\nb\"]\n"] {
        assert_eq!(world.wait(&id)["usage"]["steps"], 3);
        assert_eq!(world.logs(&id), saved);
        id = world.run(&format!("respawn {id}")).id();
    }
}
