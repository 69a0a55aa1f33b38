//! What an agent is given, and what its tools take and hand back.

use std::fs::File;

use serde_json::{Value, json};

use super::{KIB, MIB, around, check, check_cut, padded};
use crate::agents::world_for;
use crate::support::model::{Api, Model, call, say};
use crate::support::{World, run};

/// What the model hears of one call.
fn result_of(world: &World, tool: &str, arguments: Value) -> String {
    let model = Model::scripted(Api::OpenAi, [call(tool, arguments), say("done")]);
    let mut agent = world.command("agent --foreground --allow Bash --mode accept-edits Work");
    run(agent.envs(model.variables())).ok();
    model.heard().remove(1).news
}

#[test]
fn its_turns() {
    check(3, 1, "used its 3 turns", |turns| {
        let mut moves = vec![call("Glob", json!({"pattern": "none"})); turns - 1];
        moves.push(say("done"));
        let model = Model::scripted(Api::OpenAi, moves);
        world_for(&model).agent("--max-turns 3")
    });
}

#[test]
fn its_definition_and_the_workspaces_guide() {
    let model = Model::scripted(Api::OpenAi, [say("done")]);
    for (file, flags) in [(".bghost/agents/edge.md", "--as edge"), ("AGENTS.md", "")] {
        check(MIB, 125, "larger than 1MiB", |size| {
            world_for(&model).write(file, padded("---\ndescription: Edge\n---", size)).agent(flags)
        });
    }
}

#[test]
fn what_its_tools_take() {
    let world = World::new();
    for size in around(120 * KIB) {
        let result = result_of(&world, "Bash", json!({"command": padded("echo ran", size)}));
        let expected = if size <= 120 * KIB { "ran\n" } else { "longer than 120KiB" };
        assert!(result.contains(expected), "{result}");
    }
    for size in around(16 * MIB) {
        world.write("file", "old");
        File::options().write(true).open(world.path("file")).unwrap().set_len(size as u64).unwrap();
        let edit = json!({"file_path": "file", "old_string": "old", "new_string": "new"});
        let result = result_of(&world, "Edit", edit);
        let expected = if size <= 16 * MIB { "Changed file" } else { "larger than 16MiB" };
        assert!(result.contains(expected), "{result}");
    }
}

#[test]
fn what_its_tools_hand_back() {
    let world = World::new();
    check_cut(30_000, |size| {
        world.write("text", "#".repeat(size));
        result_of(&world, "Bash", json!({"command": "cat text"})).matches('#').count()
    });
    check_cut(2_000, |lines| {
        world.write("text", "#\n".repeat(lines));
        result_of(&world, "Read", json!({"file_path": "text"})).matches('#').count()
    });
}
