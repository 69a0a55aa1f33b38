//! `bghost batch`.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Outcome, World, eventually, finish, is_alive, run, signal};

impl World {
    /// Writes a batch file from the keys of each table, and runs it.
    fn batch(&self, flags: &str, tables: &[&str]) -> Outcome {
        let table = |keys: &&str| {
            format!(
                "[[{}]]\n{}\n",
                if keys.contains("ready =") { "service" } else { "task" },
                keys.replace(" | ", "\n")
            )
        };
        self.write("ci.toml", self.expand(&tables.iter().map(table).collect::<String>()));
        self.run(&format!("batch {flags} ci.toml"))
    }
}

fn statuses(outcome: &Outcome) -> Vec<String> {
    outcome.json_lines().iter().map(|task| task["status"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn tasks_run_in_parallel_after_what_they_need_and_a_failure_skips_only_its_dependents() {
    let world = World::new();
    let meet = |mine, theirs| {
        format!(
            "name = '{mine}' | sh = 'touch {mine}; until test -f {theirs}; do sleep 0.01; done; printf met'"
        )
    };
    let outcome = world.batch(
        "--allow Bash --junit out/report.xml",
        &[
            "name = 'test' | sh = 'ls a b; echo \"<&>\"; exit 3' | needs = ['a', 'b']",
            &meet("a", "b"),
            &meet("b", "a"),
            "name = 'ship' | sh = 'touch shipped' | needs = ['test']",
            "name = 'slow' | sh = 'sleep 99' | timeout = '100ms'",
        ],
    );
    outcome
        .exits(1)
        .shows("a    | met\n")
        .shows("test | a\ntest | b\n")
        .shows("test ! failed: exit 3");
    outcome.shows("ship  skipped").shows("timed out").shows("2 passed, 2 failed, 1 skipped");
    assert!(world.read("shipped").is_none() && !world.root.join("bghost/state").exists());
    let read = "import xml.etree.ElementTree as T; s = T.parse('out/report.xml').find('testsuite'); \
                print(s.get('tests'), s.get('failures'), s[0].find('failure').get('message'), s[0].find('system-out').text.split())";
    run(world.program("python3").args(["-c", read])).prints("5 2 exit 3 ['a', 'b', '<&>']\n");
}

#[test]
fn the_file_only_narrows_and_a_denial_fails_its_task() {
    let world = World::new();
    world.batch("", &["name = 'a' | sh = 'touch x'"]).exits(1).shows("--allow 'Bash(touch x)'");
    world
        .batch("--allow Bash", &["name = 'a' | sh = 'touch x' | deny = ['Bash(touch *)']"])
        .exits(1);
    world
        .batch("", &["name = 'a' | sh = 'touch x' | allow = ['Bash']"])
        .exits(125)
        .says("ci.toml:4");
    assert_eq!(world.read("x"), None);
    let hides = format!(
        "name = 'a' | plugin = '{}' | args = ['try', 'read', 'ci.toml']",
        world.expand("@probe")
    );
    world
        .batch("--allow Plugin --audit audit.jsonl", &[&hides])
        .exits(1)
        .shows("denied: Read(./ci.toml)");
    let entries: Vec<Value> =
        world.read("audit.jsonl").unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        entries
            .iter()
            .any(|entry| entry["request"] == "Read(./ci.toml)" && entry["allowed"] == false)
    );
    world.batch("--allow Plugin --allow Read(.)", &[&hides]).clean();
}

#[test]
fn it_needs_no_home_and_a_locked_policy_can_pin_plugins() {
    let world =
        World::new().with("BGHOST_HOME", "$ROOT/work/ci.toml/none").with("HOME", "/nonexistent");
    let digest = World::new().run("plugin inspect --json @hello").json()["digest"].clone();
    world.write(
        "locked.toml",
        format!(
            "locked = true\npermissions.allow = ['Bash(echo *)', 'Plugin({})']",
            digest.as_str().unwrap()
        ),
    );
    let plugin =
        |name| format!("name = '{name}' | plugin = '{}'", world.expand(&format!("@{name}")));
    let outcome = world.batch(
        "--json --policy locked.toml --allow Plugin",
        &[&plugin("hello"), &plugin("probe"), "name = 'sh' | sh = 'echo hi'"],
    );
    assert_eq!(
        statuses(outcome.exits(1).says("hello | Hello, world!")),
        ["completed", "failed", "completed"]
    );
}

#[test]
fn a_service_is_reachable_by_the_tasks_that_need_it_and_stopped_at_the_end() {
    let (world, port) =
        (World::new(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let service = format!(
        "name = 'web' | sh = 'echo $$ > pid; exec python3 -m http.server {port} -b 127.0.0.1' | ready = 'Serving HTTP'"
    );
    let curl = |name, need| {
        format!("name = '{name}' | sh = 'curl -sS localhost:{port}/pid' | needs = ['{need}']")
    };
    let plugin = |name, steps| {
        format!(
            "name = '{name}' | plugin = '{}' | args = {steps} | needs = ['web']",
            world.expand(&format!("@{name}"))
        )
    };
    let outcome = world.batch(
        "--json --allow Bash --allow Plugin",
        &[
            &service,
            &curl("friend", "web"),
            &curl("stranger", "friend"),
            &plugin("worker", format!("['fetch', 'http://localhost:{port}/pid']")),
            &plugin("probe", format!("['connect', 'localhost:{port}']")),
        ],
    );
    assert_eq!(
        statuses(outcome.exits(1)),
        ["stopped", "completed", "failed", "completed", "completed"]
    );
    assert!(!is_alive(world.read("pid").unwrap().trim().parse().unwrap()));
    world.batch("--allow Bash", &[&service, &curl("friend", "web")]).ok();
}

#[test]
fn a_service_that_is_late_or_ends_fails_the_batch() {
    let world = World::new();
    let user = "name = 'user' | sh = 'sleep 1' | needs = ['db']";
    for (service, words) in [
        ("sh = 'sleep 99' | timeout = '200ms'", "no line matched `^up$` within 200ms"),
        ("sh = 'echo down'", "ended before it was ready"),
        ("sh = 'echo up'", "ended before the batch did"),
    ] {
        world
            .batch("--allow Bash", &[&format!("name = 'db' | ready = '^up$' | {service}"), user])
            .exits(1)
            .shows(words);
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line_before_anything_runs() {
    let world = World::new();
    for (second, line, words) in [
        ("name = 'b' | sh = 'true' | needs = ['b']", 7, "b -> b"),
        ("name = 'b' | sh = 'true' | needs = ['frist']", 7, "did you mean `first`?"),
        ("name = 'b' | sh = 'true' | need = ['first']", 7, "did you mean `needs`?"),
        ("name = 'b' | sh = 'true' | timeout = 'soon'", 7, "soon"),
        ("name = 'b' | sh = 'true' | ready = '('", 7, "unclosed group"),
        ("name = 'first' | sh = 'true'", 5, "named twice"),
        ("name = 'b' | sh = 'true' | plugin = 'x'", 5, "either `sh`"),
    ] {
        world
            .batch("--allow Bash", &["name = 'first' | sh = 'touch ran'", second])
            .exits(125)
            .says(&format!("ci.toml:{line}"))
            .says(words);
    }
    let link = |at: usize| {
        format!("name = 't{at}' | sh = 'touch ran' | needs = ['t{}']", (at + 1) % 20_000)
    };
    let chain: Vec<_> = (0..20_000).map(link).collect();
    world
        .batch("--allow Bash", &chain.iter().map(String::as_str).collect::<Vec<_>>())
        .exits(125)
        .says("t0 -> t1 -> t2");
    assert_eq!(world.read("ran"), None);
    world.write(
        "ci.toml",
        "\u{feff}[[task]]\r\nname = 'a'\r\n\r\nsh = '''\r\necho one\r\ntrue\r\necho two\r\n'''\r\n",
    );
    world.run("batch --allow Bash ci.toml").clean().shows("a | one\na | two\n");
}

#[test]
fn a_task_cannot_forge_a_workflow_command() {
    let world = World::new().with("GITHUB_ACTIONS", "true");
    world.write("forged", "::error::one\n  ::endgroup::\nx\r::add-mask::two\nsee ##[error]three\n\x1b[2K::warning::four\n#\u{200b}#[error]five");
    let table = "name = '##[error]six' | sh = 'true'";
    assert_eq!(
        world.batch("--json --allow Bash", &[table]).ok().omits("##[").json()["name"],
        "##[error]six"
    );
    let outcome = world.batch(
        "--allow Bash",
        &[
            "name = '::a, b' | sh = 'cat forged; exit 1'",
            "name = 'fine' | sh = 'true' | needs = ['::a, b']",
        ],
    );
    let commands: Vec<_> = outcome
        .exits(1)
        .omits("##[")
        .omits("#\u{200b}#[")
        .stdout
        .split(['\r', '\n'])
        .filter(|line| line.trim_start().starts_with("::"))
        .collect();
    let error = "::error title='%3A%3Aa%2C b::'::a, b failed: exit 1";
    assert_eq!(
        commands,
        [
            "::group::'::a, b (failed)",
            "::endgroup::",
            error,
            "::group::fine (skipped)",
            "::endgroup::"
        ]
    );
}

#[test]
fn sigterm_ends_every_task_and_the_reports_are_still_written() {
    let world = World::new();
    world.write("ci.toml", "[[task]]\nname = 'a'\nsh = 'echo $$ > pid; exec sleep 999'\n[[task]]\nname = 'b'\nsh = 'true'\nneeds = ['a']");
    let batch = world.command("batch --allow Bash --junit report.xml ci.toml").spawn().unwrap();
    let pid = eventually("its start", || world.read("pid")?.trim().parse().ok());
    signal(batch.id(), Signal::TERM);
    finish(batch, "batch").exits(143).shows("0 passed, 1 failed, 1 skipped");
    assert!(!is_alive(pid) && world.read("report.xml").unwrap().contains("<skipped"));
}

#[test]
fn a_task_can_leave_no_hook_and_cannot_steer_a_report_through_a_link() {
    let world = World::new();
    world
        .write(".git/hooks/.keep", "")
        .write(".git/config", "[core]")
        .write("../outside/report.xml", "mine");
    let plant = "name = 'a' | sh = 'echo x > .git/hooks/pre-commit; echo x >> .git/config; ln -s ../outside/report.xml .'";
    world.batch("--allow Bash --junit report.xml", &[plant]);
    assert_eq!(
        (world.read(".git/hooks/pre-commit"), world.read(".git/config")),
        (None, Some("[core]".into()))
    );
    assert!(world.read("report.xml").unwrap().starts_with("<?xml"));
    world
        .batch(
            "--allow Bash --junit out/report.xml",
            &["name = 'a' | sh = 'rmdir out; ln -s ../outside out'"],
        )
        .exits(125)
        .says("link");
    assert_eq!(fs::read_to_string(world.root.join("outside/report.xml")).unwrap(), "mine");
}
