//! What each of the agent's tools does, and what it may not.

use std::fs;

use serde_json::{Value, json};

use crate::agents::world_for;
use crate::support::model::{Api, Model, call, say};
use crate::support::{Outcome, Server, World, respond};

/// Has an agent in `world` make these calls. Returns its outcome, and what came back from each.
fn calls(world: &World, flags: &str, calls: &[(&str, Value)]) -> (Outcome, Vec<String>) {
    let moves = calls.iter().map(|(tool, arguments)| call(tool, arguments.clone()));
    let model = Model::scripted(Api::Anthropic, moves.chain([say("done")]).collect::<Vec<_>>());
    let mut agent = world.command(&format!("agent --foreground {flags} Work"));
    let outcome = crate::support::run(agent.envs(model.variables()));
    outcome.ok();
    (outcome, model.heard().into_iter().skip(1).map(|heard| heard.news).collect())
}

#[test]
fn it_searches_the_workspace_and_nothing_that_is_denied_or_outside() {
    let world = World::new();
    world
        .write("src/a.rs", "one\nNeedle two\n")
        .write("src/deep/b.txt", "needle")
        .write("blob", "needle\0");
    world
        .write(".gitignore", "target\n")
        .write("target/c.rs", "needle")
        .write(".env", "needle=s3cret");
    world.write("../outside/notes", "s3cret");
    let (outcome, results) = calls(
        &world,
        "--deny Read(./.env)",
        &[
            ("Grep", json!({"pattern": "needle", "-i": true})),
            (
                "Grep",
                json!({"pattern": "e", "glob": "*.rs", "path": world.path("src"), "output_mode": "count"}),
            ),
            ("Glob", json!({"pattern": "**/*.rs"})),
            ("Grep", json!({"pattern": "("})),
            ("Read", json!({"file_path": ".env"})),
            ("Read", json!({"file_path": world.root.join("outside/notes")})),
            ("Glob", json!({"pattern": "*", "path": "../outside"})),
        ],
    );
    assert_eq!(results[0], "src/a.rs:2:Needle two\nsrc/deep/b.txt:1:needle\n");
    assert!(results[1].ends_with("src/a.rs:2\n"), "{results:?}");
    assert_eq!(results[2], "src/a.rs\n");
    assert!(results[3].contains("unclosed group"));
    assert!(results[4..].iter().all(|result| result.contains("denied")), "{results:?}");
    outcome.denies("Read(./.env)").says("outside/notes").omits("s3cret");
}

#[test]
fn it_changes_files_only_with_a_rule_and_keeps_their_line_ends() {
    let world = World::new();
    world.write("a.txt", "one\r\ntwo\r\ntwo\r\n");
    let edit = |old, all| {
        (
            "Edit",
            json!({"file_path": "a.txt", "old_string": old, "new_string": "1\n2", "replace_all": all}),
        )
    };
    let steps = [
        edit("two", false),
        edit("one\ntwo", false),
        ("Write", json!({"file_path": "a.txt", "content": ""})),
    ];
    calls(&world, "", &steps).0.denies("Edit(./a.txt)");
    assert_eq!(world.read("a.txt").unwrap(), "one\r\ntwo\r\ntwo\r\n");
    let (_, results) = calls(&world, "--allow Edit(./a.txt)", &steps);
    assert!(
        results[0].contains("occurs 2 times") && results[2].contains("read it first"),
        "{results:?}"
    );
    assert_eq!(world.read("a.txt").unwrap(), "1\r\n2\r\ntwo\r\n");
}

#[test]
fn a_file_that_changed_since_it_was_read_is_not_overwritten() {
    let world = World::new();
    let path = world.write("a.txt", "mine").path("a.txt");
    let model = Model::new(Api::OpenAi, move |heard| match heard.turn {
        0 | 3 => call("Read", json!({"file_path": "a.txt"})),
        1 | 4 => {
            fs::write(&path, "mine, theirs").unwrap();
            call(
                "Edit",
                json!({"file_path": "./a.txt", "old_string": "mine", "new_string": "ours"}),
            )
        }
        2 => call("Write", json!({"file_path": path, "content": "all mine"})),
        _ => say("done"),
    });
    crate::support::run(
        world.command("agent --foreground --mode accept-edits Work").envs(model.variables()),
    )
    .ok();
    assert!(
        model.heard()[2..4].iter().all(|heard| heard.news.contains("changed since you read it"))
    );
    assert_eq!(world.read("a.txt").unwrap(), "ours, theirs");
}

#[test]
fn commands_need_their_rules_and_a_long_leading_sleep_is_refused() {
    let world = World::new();
    let bash = |command| ("Bash", json!({"command": command}));
    let steps = [
        bash("echo hi > made; cat made"),
        bash("rm made"),
        bash("sleep 30; echo late"),
        bash("cat nothing"),
    ];
    let (outcome, results) = calls(&world, "--allow Bash --deny 'Bash(rm *)'", &steps);
    outcome.denies("Bash(rm made)");
    assert_eq!((&*results[0], world.read("made")), ("hi\n", Some("hi\n".into())));
    assert!(
        results[1].contains("denied") && results[3].contains("exit code 1\ncat: nothing"),
        "{results:?}"
    );
    assert!(
        ["run_in_background", "Monitor", "CronCreate"].iter().all(|name| results[2].contains(name))
    );
    let slow = ("Bash", json!({"command": "echo begun; sleep 99", "timeout_ms": 1500}));
    assert!(calls(&world, "--allow Bash", &[slow]).1[0].contains("timed out"));
}

#[test]
fn a_large_result_is_cut_with_a_pointer_to_the_rest() {
    let model = Model::new(Api::Anthropic, |heard| {
        let after =
            |mark| heard.news.split(mark).nth(1).unwrap().split(' ').next().unwrap().to_owned();
        match heard.turn {
            0 => call("Bash", json!({"command": "seq 100000 | tee numbers"})),
            1 => call(
                "Read",
                json!({"file_path": format!("task:{}", after("Read task:")), "offset": 50000, "limit": 1}),
            ),
            2 => call("Read", json!({"file_path": "numbers"})),
            3 => call(
                "Read",
                json!({"file_path": "numbers", "offset": after("offset=").parse::<u32>().unwrap()}),
            ),
            _ => say("done"),
        }
    });
    world_for(&model).agent("--allow Bash").ok();
    let news: Vec<_> = model.heard().into_iter().map(|heard| heard.news).collect();
    assert!(news.iter().all(|news| news.len() < 31_000));
    assert!(news[1].starts_with("1\n2\n") && news[1].ends_with("99999\n100000\n"));
    assert!(news[2].starts_with("50000\t50000\n") && news[4].starts_with("2001\t2001\n"));
}

#[test]
fn a_page_is_fetched_as_text_where_a_rule_allows() {
    let page = "<html><script>x()</script><h1>News</h1><p>1 &lt; 2, <a href=\"/more\">more</a></p>";
    let server = Server::new(None, move |_, client| {
        respond(client, "200 OK\r\nContent-Type: text/html", page)
    });
    let fetch = [("WebFetch", json!({"url": format!("http://127.0.0.1:{}/", server.port)}))];
    calls(&World::new(), "", &fetch).0.denies("Net(127.0.0.1:");
    assert_eq!(
        calls(&World::new(), "--allow Net(127.0.0.1)", &fetch).1,
        ["News\n1 < 2, [more](/more)\n"]
    );
}

#[test]
fn monitors_and_schedules_are_its_children_until_it_stops_them() {
    let model = Model::new(Api::OpenAi, |heard| {
        let all = heard.body["messages"].to_string();
        let ids: Vec<_> = all.split("as task ").skip(1).map(|rest| &rest[..8]).collect();
        match (heard.turn, all.matches("TaskStop\"").count()) {
            (0, _) => call("CronCreate", json!({"cron": "0 0 1 1 *", "prompt": "Happy new year"})),
            (1, _) => call(
                "Monitor",
                json!({"command": "echo noise; echo ALERT; sleep 99", "match": "ALERT"}),
            ),
            (_, stopped @ ..2) if all.contains("<lines>ALERT</lines>") => {
                call("TaskStop", json!({"task_id": ids[stopped]}))
            }
            _ => say("quiet"),
        }
    });
    let world = world_for(&model);
    assert_eq!(world.wait(&world.run("agent --allow Bash Watch").id())["status"], "completed");
    let ends: Vec<_> = world
        .tasks()
        .iter()
        .map(|task| format!("{} {}", task["kind"], task["status"]).replace('"', ""))
        .collect();
    assert_eq!(ends, ["job completed", "schedule stopped", "monitor stopped"]);
    assert!(world.events().is_empty());
}

#[test]
fn a_sub_agent_has_a_fresh_context_and_no_tool_that_its_parent_lacks() {
    let model = Model::new(Api::Anthropic, |heard| match (&*heard.prompt, heard.turn) {
        ("Help", 0) => call("Write", json!({"file_path": "x", "content": "x"})),
        ("Help", 1) => call("SendMessage", json!({"to": "parent", "message": "on my way"})),
        ("Help", _) => say("helped"),
        (_, 0) => call(
            "Agent",
            json!({"prompt": "Help", "model": "haiku", "run_in_background": heard.prompt == "Later"}),
        ),
        _ => say("over"),
    });
    for prompt in ["Now", "Later"] {
        let (world, earlier) = (world_for(&model), model.heard().len());
        let line = format!("agent --mode bypass --allowed-tools Agent,SendMessage {prompt}");
        let end = world.wait(&world.run(&line).id());
        assert_eq!([&end["result"], &end["denials"][0]["request"]], ["over", "Edit(./x)"]);
        assert_eq!(world.read("x"), None);
        let (helper, lead): (Vec<_>, Vec<_>) =
            model.heard().split_off(earlier).into_iter().partition(|it| it.prompt == "Help");
        assert_eq!(helper[0].tools, ["Agent", "SendMessage"]);
        assert!(helper[0].body["model"].as_str().unwrap().contains("haiku"));
        let told: String = lead.iter().map(|heard| &*heard.news).collect();
        assert!(
            told.contains("helped")
                && told.contains("<text>on my way</text>")
                && !told.contains("working"),
            "{told}"
        );
    }
}
