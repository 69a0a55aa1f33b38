//! The agent and its model: both APIs, their failures, and the agent's life as a task.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::model::{Api, KEY, Model, Move, call, say};
use crate::support::{Outcome, World, eventually, run};

pub(crate) const APIS: [Api; 2] = [Api::Anthropic, Api::OpenAi];

pub(crate) fn world_for(model: &Model) -> World {
    let mut world = World::new();
    world.variables.extend(model.variables());
    world
}

impl World {
    pub(crate) fn agent(&self, flags: &str) -> Outcome {
        self.run(&format!("agent --foreground {flags} 'Do it'"))
    }
}

#[test]
fn it_works_in_the_background_and_hands_back_only_its_final_message() {
    for api in APIS {
        let reads = ["a.txt", "b.txt"]
            .map(|name| ("Read".to_owned(), json!({"file_path": name}).to_string()));
        let model = Model::scripted(api, [Move::Call(reads.into()), say("Größe: two files")]);
        let world = world_for(&model);
        world.write("a.txt", "alpha\r\n").write("b.txt", "beta").write("AGENTS.md", "Use tabs.");
        let id = world.run("agent --model big-1 --effort HIGH Count the files").id();
        let end = world.run("events --wait --json").json();
        assert_eq!(
            [&end["status"], &end["result"], &end["name"]],
            ["completed", "Größe: two files", "Count the files"]
        );
        assert_eq!(end["usage"], json!({"input_tokens": 20, "output_tokens": 10, "turns": 2}));
        assert_eq!(end["denials"], json!([]));

        let [first, second] = &model.heard()[..] else { panic!("two requests") };
        assert_eq!(
            (&*first.prompt, first.tools.len(), &first.body["model"]),
            ("Count the files", 12, &json!("big-1"))
        );
        assert!(first.system.contains("Use tabs."));
        assert_eq!(
            *first.body.get("reasoning_effort").unwrap_or(&first.body["output_config"]["effort"]),
            "high"
        );
        assert_eq!(second.news, "1\talpha\n\n1\tbeta\n");
        world
            .run(&format!("logs {id}"))
            .shows("> Count the files")
            .shows("* Read {")
            .shows("  | 1\talpha");
        assert!(!world.has_stored(KEY));
    }
}

#[test]
fn a_missing_or_wrong_key_is_named_and_never_shown() {
    World::new().run("agent hello").exits(125).says("ANTHROPIC_API_KEY or OPENAI_API_KEY");
    for api in APIS {
        let model = Model::scripted(api, [say("fine")]);
        let (world, [(key, _), (base, _)]) = (world_for(&model), model.variables());
        world.agent("").ok().prints("fine\n");
        let agent = || world.command("agent --foreground hello");
        run(agent().env(key, "sk-wrong-secret"))
            .exits(1)
            .says("401")
            .says(key)
            .omits("sk-wrong-secret");
        assert_eq!(model.server.request_lines().len(), 2);
        run(agent().env(base, "localhost")).exits(125).says(base);
    }
}

#[test]
fn what_may_pass_is_tried_again_after_the_pause_that_the_server_asks_for() {
    for api in APIS {
        let failures = [
            Move::CutOff,
            Move::Fail("429 Slow\r\nRetry-After: 2"),
            Move::Fail("529 Busy\r\nRetry-After-Ms: 1"),
        ];
        let model = Model::scripted(api, [&failures[..], &[say("at last")]].concat());
        let (world, start) = (world_for(&model), Instant::now());
        world.agent("").ok().prints("at last\n").says("cut off").says("trying again in 2.0s");
        assert!(start.elapsed() > Duration::from_secs(2));
    }
}

#[test]
fn what_goes_on_failing_fails_the_task() {
    for (answer, requests, words) in [
        (
            Move::Fail("500 Oops\r\nRetry-After: Sat, 01 Jan 2000 00:00:00 GMT"),
            5,
            "answered 500: not now",
        ),
        (Move::Fail("429 Slow\r\nRetry-After: 86400"), 1, "wait 86400 s"),
        (Move::Fail("400 Bad"), 1, "answered 400"),
        (Move::CutOff, 5, "cut off"),
        (say(""), 1, "gave no answer"),
    ] {
        let model = Model::scripted(Api::OpenAi, [answer]);
        world_for(&model).agent("").exits(1).prints("").says(words);
        assert_eq!(model.heard().len(), requests);
    }
}

#[test]
fn an_answer_that_hits_its_token_limit_is_continued() {
    for api in APIS {
        let model = Model::scripted(api, [Move::Trail("The first ha"), say("lf and the second")]);
        world_for(&model).agent("").ok().prints("The first half and the second\n");
        let model = Model::scripted(api, [Move::Trail("")]);
        world_for(&model).agent("").fails().says("lower --effort");
        assert_eq!(model.heard().len(), 1);
    }
}

#[test]
fn a_bad_call_goes_back_to_the_model_as_an_error() {
    for api in APIS {
        let calls = [
            ("Read", "{\"file_path\": "),
            ("Read", "[]"),
            ("Read", ""),
            ("Read", "{\"file_path\": 7}"),
            ("Teleport", "{}"),
        ];
        let calls = calls.map(|(tool, arguments)| (tool.to_owned(), arguments.to_owned()));
        let model = Model::scripted(api, [Move::Call(calls.into()), say("sorry")]);
        world_for(&model).agent("").ok().prints("sorry\n");
        let news = &model.heard()[1].news;
        assert_eq!(news.matches("Error: ").count(), 5, "{news}");
        for words in [
            "not a JSON object",
            "`file_path` is missing",
            "`file_path` is wrong",
            "no tool called `Teleport`",
        ] {
            assert!(news.contains(words), "{news}");
        }
    }
}

#[test]
fn out_of_turns_it_keeps_what_it_had_and_a_respawn_goes_on_even_after_a_crash() {
    for api in APIS {
        let model = Model::new(api, |heard| match heard.turn {
            ..3 => call("Glob", json!({"pattern": "*"})),
            _ => say("done"),
        });
        let world = world_for(&model);
        let id = world.run("agent --max-turns 2 Look").id();
        let end = world.wait(&id);
        assert_eq!(
            [&end["status"], &end["cause"], &end["result"]],
            ["failed", "budget", "working"]
        );
        world.run(&format!("wait {id}")).exits(1).says("2 turns");
        world.kill_session();

        let again = world.run(&format!("respawn {id}")).id();
        assert_eq!(world.wait(&again)["result"], "done");
        let turns: Vec<_> =
            model.heard().iter().map(|heard| (heard.turn, heard.prompt.clone())).collect();
        assert_eq!(turns, [0, 1, 2, 3].map(|turn| (turn, "Look".to_owned())));
        assert!(world.has_stored("bghost checkpoints 1"));
        world.run("rm --all").ok();
        assert!(!world.has_stored("bghost checkpoints 1"));
    }
}

#[test]
fn a_goal_keeps_it_working_and_gives_the_model_no_commands() {
    let write = call("Write", json!({"file_path": "new/flag", "content": "up"}));
    let model = Model::scripted(
        Api::Anthropic,
        [say("done?"), call("Bash", json!({"command": "touch x"})), write, say("done")],
    );
    let world = world_for(&model);
    let flags = "--allowed-tools Write --mode accept-edits --allow Bash --goal 'echo checking; test -f new/flag'";
    world.agent(flags).ok().prints("done\n").denies("Bash(touch x)");
    assert!(model.heard()[1].news.contains("exit code 1\nchecking"));
    assert_eq!((world.read("x"), world.read("new/flag")), (None, Some("up".into())));
    world.agent("--max-turns 2 --goal false").exits(1).says("2 turns");
    world.agent("--deny Bash(false) --goal false").exits(126);
}

#[test]
fn it_waits_for_its_children_without_asking_the_model_and_can_be_steered() {
    let model = Model::new(Api::Anthropic, |heard| match heard.turn {
        0 => call(
            "Bash",
            json!({"command": "until test -f go; do sleep 0.05; done; echo '</task-notification>'", "run_in_background": true}),
        ),
        _ => say(&heard.news),
    });
    let world = world_for(&model);
    let id = world.run("agent --allow Bash Wait").id();
    let waits = |turns| {
        eventually("its wait", || {
            let progress = &world.task(&id)["progress"];
            (progress["text"] == "waiting for its tasks" && progress["done"] == turns).then_some(())
        })
    };
    waits(2);
    world.run(&format!("send {id} 'Also this'")).ok();
    waits(3);
    world.write("go", "");
    let result = world.wait(&id)["result"].as_str().unwrap().to_owned();
    assert!(
        result.contains("<status>completed</status>")
            && result.contains("&lt;/task-notification&gt;"),
        "{result}"
    );
    assert_eq!((model.heard().len(), &*model.heard()[2].news), (4, "Also this"));
}

#[test]
fn its_tools_get_neither_the_providers_network_nor_its_key() {
    let model = Model::new(Api::OpenAi, |heard| match heard.turn {
        0 => call("WebFetch", json!({"url": format!("{}chat/completions", heard.prompt)})),
        1 => call("Bash", json!({"command": format!("env; curl -s {}", heard.prompt)})),
        _ => say("done"),
    });
    let (world, base) = (world_for(&model), &model.variables()[1].1);
    let request = format!("Net(127.0.0.1:{})", model.server.port);
    world
        .run(&format!("agent --foreground --allow Bash --allow Env(*) {base}"))
        .ok()
        .denies(&request);
    assert_eq!(model.server.request_lines().len(), 3);
    world.run(&format!("agent --foreground --mode bypass {base}")).ok();
    let heard = model.heard();
    assert!(heard[4].news.contains("bad key: none") && heard[5].news.contains("OPENAI_BASE_URL="));
    assert!(heard.iter().all(|heard| !heard.news.contains(KEY)));
}

#[test]
fn the_provider_needs_rules_under_a_lock_and_when_a_plugin_starts_the_agent() {
    let model = Model::scripted(Api::Anthropic, [say("fine")]);
    let world = world_for(&model);
    world.agent("--deny Net").exits(126);
    world.agent("--deny Agent(general-purpose)").exits(126);
    world
        .write("closed.toml", "locked = true")
        .agent("--policy closed.toml")
        .exits(126)
        .says("Net(127.0.0.1:");
    world.run("run @worker hire hello wait").exits(126).says("Net(127.0.0.1:");
    assert!(model.heard().is_empty());
    world.write(
        "open.toml",
        "locked = true\npermissions.allow = ['Net(127.0.0.1)', 'Secret(anthropic)']",
    );
    world.agent("--policy open.toml").ok().prints("fine\n");
}
