//! The commands that the manual and `--help` show are run, with servers on loopback in place of
//! those that they name.

use std::fs;
use std::net::TcpListener;

use serde_json::Value;

use super::authoring::workshop;
use super::registry::Registry;
use crate::installing::release;
use crate::support::model::{Api, KEY, Model, say};
use crate::support::{Server, World, bghost, eventually, guest, repository};

/// Commands that are meant to end with another code than 0. Those with 124 go on until they are stopped.
const CODES: [(&str, i32); 4] = [
    ("events --follow", 124),
    ("tail -f app.jsonl", 124),
    ("policy check", 126),
    // There is no terminal here. `ecosystem::top` gives it one.
    ("bghost top", 2),
];

/// What a command takes for granted, by a piece of its text.
const PRELUDES: [(&str, &str); 10] = [
    ("k3x", "k3x=$(bghost sh -b true); m7q=$k3x; bghost wait $k3x"),
    ("send k3x", "k3x=$(bghost run -b $worker receive)"),
    ("$server", "server=$(bghost sh -b 'echo listening on')"),
    ("events --wait", "bghost sh -b true"),
    ("session logs", "bghost session start"),
    ("$(bghost plugin build)", "bghost plugin new hello; cd hello"),
    ("plugin test --case", "bghost plugin new hello; cd hello"),
    ("add --yes", "bghost plugin push lint.wasm registry.example.com/tools/lint:1.2"),
    ("plugin remove", "bghost plugin add lint.wasm"),
    ("claude mcp add", r#"claude() { shift 4; "$@"; }"#),
];

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// A small project, with every file that an example names.
fn project(ci: &str) -> World {
    let mut world = workshop();
    let folder = world.root.join("bin");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(bghost(), folder.join("bghost")).unwrap();
    let path = &mut world.variables.iter_mut().find(|(name, _)| *name == "PATH").unwrap().1;
    *path = format!("{}:{path}", folder.display());
    for (file, text) in [
        ("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'"),
        ("src/main.rs", r#"fn main() { println!("listening on"); }"#),
        ("Makefile", "all check:\n\t@true"),
        ("package.json", "{}"),
        ("bghost.toml", ""),
        ("ci.toml", ci),
        ("logs/app.log", "ERROR one\n"),
        ("app.log", ""),
        ("app.jsonl", ""),
    ] {
        world.write(file, text);
    }
    for (file, plugin) in [
        ("summary.wasm", "summary"),
        ("plugin.wasm", "summary"),
        ("convert.wasm", "hello"),
        ("plugins/poll.wasm", "poll"),
    ] {
        world.write(file, fs::read(guest(plugin)).unwrap());
    }
    ["lint.wasm", "build/lint.wasm"].iter().for_each(|file| release(&world, file, "lint", &[]));
    world
}

fn check(example: &str) {
    let shown: Vec<&str> = example
        .lines()
        .filter(|line| line.contains("bghost ") || line.starts_with("export"))
        .collect();
    let needed = PRELUDES.iter().filter(|(mark, _)| example.contains(mark));
    let mut script: String = needed.map(|(_, prelude)| format!("{prelude}\n")).collect();
    for line in &shown {
        let line = line.replace("k3x", "$k3x").replace("m7q", "$m7q").replace('…', KEY);
        script += &match CODES.iter().find(|(mark, _)| line.contains(mark)) {
            Some((_, 124)) => {
                format!("timeout 2 bash -c {} || [ $? = 124 ]\n", shlex::try_quote(&line).unwrap())
            }
            Some((_, code)) => format!("{{ {line}\n}} || [ $? = {code} ]\n"),
            None => format!("{{ {line}\n}} || exit\n"),
        };
    }

    let page = if example.contains("batch") { "docs/ci.md" } else { "docs/permissions.md" };
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut world = project(&blocks(page, "toml")[0].replace("8000", &port.to_string()));
    let (model, site) = (Model::scripted(Api::Anthropic, [say("Here.")]), Server::start());
    world.variables.extend(model.variables());
    let registry = script.contains("registry.example.com/").then(|| Registry::start(&world, ""));
    if let Some(registry) = &registry {
        script = script.replace("registry.example.com", &registry.address.to_string());
    }
    let site = format!("127.0.0.1:{}", site.port);
    script = script
        .replace("https://example.com", &format!("http://{site}"))
        .replace("registry.example.com:443", &site)
        .replace("example.com:443", &site);
    assert!(!script.contains("example.com"), "{script}");

    world.script(&format!("set -e\n{script}")).ok();
    let tasks = eventually("the jobs", || {
        let tasks = world.tasks();
        let is_endless = |task: &Value| task["kind"] != "job" || task["plugin"] == "poll";
        tasks.iter().all(|task| is_endless(task) || !task["cause"].is_null()).then_some(tasks)
    });
    assert_eq!(tasks.iter().find(|task| task["status"] == "failed"), None, "{script}");
}

#[test]
fn the_manuals_commands_run() {
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let pages = pages.map(|page| page.display().to_string()).chain(["README.md".to_owned()]);
    let examples: Vec<String> = pages.flat_map(|page| blocks(&page, "sh")).collect();
    assert!(examples.len() > 10);
    examples
        .iter()
        .filter(|example| example.contains("bghost "))
        .for_each(|example| check(example));
}

/// The indented lines below `heading`.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let lines = help.lines().skip_while(move |line| !line.starts_with(heading)).skip(1);
    lines.map_while(|line| line.strip_prefix("  ")).collect::<Vec<_>>().into_iter()
}

#[test]
fn every_help_has_examples_and_they_run() {
    let (world, mut pending, mut seen) = (World::new(), vec![String::new()], 0);
    while let Some(command) = pending.pop() {
        let help = world.run(&format!("{command} --help")).clean().stdout.clone();
        let names = section(&help, "Commands:").filter_map(|line| line.split(' ').next());
        pending.extend(
            names
                .filter(|name| !["", "help"].contains(name))
                .map(|name| format!("{command} {name}")),
        );
        assert!(section(&help, "Example").count() > 0, "`{command} --help` has no example");
        section(&help, "Example").for_each(check);
        seen += 1;
    }
    assert!(seen > 30);
}
