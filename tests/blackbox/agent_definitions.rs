//! Agents' definitions: where they are found, how they are read, and that they only narrow.

use serde_json::json;

use crate::agents::world_for;
use crate::support::model::{Api, Model, call, say};

const REVIEWER: &str = "\
---
name: code-reviewer
description: Use this when: code has changed. Examples: <example>
Context: a user says \"look\" # not a comment
</example>
tools: Read, Grep, NotebookEdit, Bash(git log:*)
model: opus
maxTurns: 7
color: blue
---

You review code.
";

#[test]
fn a_definition_loads_as_people_write_and_save_it() {
    let model = Model::scripted(Api::Anthropic, [say("fine")]);
    let as_list = REVIEWER
        .replace("Read, Grep, NotebookEdit, ", "\n  - read\n  - Grep\n  - NotebookEdit\n  - ");
    for (folder, text) in [
        (".bghost/agents", REVIEWER.to_owned()),
        (".claude/agents/team", format!("\u{feff}\n{}", REVIEWER.replace('\n', "\r\n"))),
        ("../user/.claude/agents", as_list),
        ("../bghost/config/agents", REVIEWER.replace("tools: ", "tools: [").replace(":*)", ":*)]")),
    ] {
        let world = world_for(&model);
        world
            .write(&format!("{folder}/any.md"), text)
            .write(&format!("{folder}/README.md"), "No agent.");
        world.agent("--as Code-Reviewer").ok().says("no tool NotebookEdit").says("key color");
        let heard = model.heard().pop().unwrap();
        assert_eq!(heard.tools, ["Read", "Grep", "Bash"]);
        assert!(
            heard.system.starts_with("You review code.\n")
                && heard.body["model"].to_string().contains("opus")
        );
        world.agent("").ok();
        assert!(
            model.heard().pop().unwrap().body["tools"]
                .to_string()
                .contains("code-reviewer: Use this when: code")
        );
    }
}

#[test]
fn the_flags_intersect_with_the_definition() {
    let model = Model::scripted(Api::OpenAi, [say("fine")]);
    let world = world_for(&model).with("OPENAI_MODEL", "local");
    let inline = r#"--as mine --agents '{"mine": {"prompt": "Be brief.", "tools": ["Read", "Glob", "Edit"], "model": "sonnet"}}'"#;
    for (flags, tools) in [
        ("", "Read Edit Glob"),
        ("--allowed-tools 'Read Bash' --allowed-tools Edit", "Read Edit"),
        ("--disallowed-tools Edit,Read", "Glob"),
        ("--allowed-tools ''", ""),
    ] {
        world.agent(&format!("{inline} {flags}")).ok();
        let heard = model.heard().pop().unwrap();
        assert_eq!(
            (heard.tools.join(" "), &heard.body["model"]),
            (tools.to_owned(), &json!("local"))
        );
    }
    world.agent("--allowed-tools Raed").exits(2).says("did you mean Read?");
    world.agent("--effort extreme").exits(2).says("low, medium");
    world.agent("--as explorer").exits(125).says("did you mean explore?");
}

#[test]
fn a_broken_definition_is_named_and_harms_no_other() {
    let model = Model::scripted(Api::Anthropic, [say("fine")]);
    let world = world_for(&model);
    for (text, words) in [
        ("You help.", "front matter"),
        ("---\nname: bad\nYou help.", "front matter"),
        ("---\nmodel: x\ntools: [Read\n---\n", "line 4"),
        ("---\nmaxTurns: many\n---\n", "`maxTurns` must be a whole number"),
        ("---\npermissionMode: wild\n---\n", "unknown mode"),
        ("---\ntools: Bash(git\n---\n", "lacks its `)`"),
        ("---\na: &a [x]\nb: [*a, *a]\n---\n", "alias"),
    ] {
        world
            .write(".claude/agents/bad.md", text)
            .agent("--as bad")
            .exits(125)
            .says("bad.md")
            .says(words);
    }
    world.agent("").ok();
    assert_eq!(model.heard().len(), 1);
}

#[test]
fn the_host_holds_an_agent_to_its_tools_and_no_definition_widens() {
    let model = Model::new(Api::Anthropic, |heard| match heard.turn {
        0 => call("Write", json!({"file_path": "written", "content": "x"})),
        1 => call("Bash", json!({"command": "touch touched"})),
        _ => say("done"),
    });
    for (front, flags, written, touched) in [
        ("name: mine", "--as mine --mode bypass", true, true),
        ("name: mine\npermissionMode: bypassPermissions", "--as mine", false, false),
        ("name: mine\npermissionMode: plan", "--as mine --mode bypass", false, false),
        ("name: mine\ntools: Bash", "--as mine --mode bypass", false, true),
        ("name: mine\ntools: Write, Bash(ls *)", "--as mine --mode bypass", true, false),
        ("name: mine\ndisallowedTools: Write, Edit", "--as mine --mode bypass", false, false),
        ("name: mine\ndisallowedTools: Bash(touch *)", "--as mine --mode bypass", true, false),
        ("name: mine", "--as explore --mode bypass", false, false),
        ("name: explore\ntools: *", "--as explore --mode bypass", false, false),
    ] {
        let world = world_for(&model);
        let outcome =
            world.write(".bghost/agents/a.md", format!("---\n{front}\n---\n")).agent(flags);
        assert_eq!(
            [world.read("written").is_some(), world.read("touched").is_some()],
            [written, touched],
            "{front} {flags}"
        );
        assert_eq!(
            outcome.ok().stderr.contains("denied: Edit(./written)"),
            !written,
            "{front} {flags}"
        );
    }
}

#[test]
fn notes_that_link_to_a_closed_file_stay_out_of_the_context() {
    let model = Model::scripted(Api::Anthropic, [say("fine")]);
    let world = world_for(&model);
    world
        .write("../outside/key", "s3cret")
        .link("AGENTS.md", "$ROOT/outside/key")
        .write("CLAUDE.md", "Use tabs.");
    world.agent("").ok();
    world.agent("--allow Read($ROOT/outside)").ok();
    let heard = model.heard();
    assert!(heard[0].system.ends_with("Use tabs.") && heard[1].system.ends_with("s3cret"));
}
