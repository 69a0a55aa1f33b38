//! `bghost sh`: streams, exit codes, terminals, and the `Bash` rules.

use std::fs;

use serde_json::json;

use crate::support::{Terminal, World, run};

#[test]
fn a_command_ends_with_its_code_or_its_signal() {
    let world = World::new();
    assert_eq!(
        world.sh("", "echo out; echo err >&2; exit 3").exits(3).prints("out\n").stderr,
        "err\n"
    );
    world.sh("", "kill -9 $$").exits(137);
    world.run("run shell 'echo $0'").clean().prints("bash\n");
    let ends = ["exit 3", "kill -9 $$"].map(|script| world.wait(&world.sh("-b", script).id()));
    let fields = ends.map(|end| {
        json!([end["name"], end["plugin"], end["cause"], end["exit_code"], end["signal"]])
    });
    assert_eq!(
        fields,
        [
            json!(["exit 3", "shell", "exit", 3, null]),
            json!(["kill -9 $$", "shell", "signal", null, 9])
        ]
    );
}

#[test]
fn streams_pass_whole_and_in_order() {
    let world = World::new();
    let bytes: Vec<u8> =
        (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    assert!(world.run_with_input("sh cat", bytes.clone()).clean().bytes == bytes);
    let script = "for n in $(seq 200); do echo $n; echo $n >&2; done";
    let expected: String = (1..=200).map(|n| format!("{n}\n{n}\n")).collect();
    world.script(&format!("bghost sh '{script}' 2>&1")).prints(&expected);
    let id = world.sh("-b", script).id();
    world.wait(&id);
    assert_eq!(world.logs(&id), expected);
    world.script("seq 3 | while read n; do bghost sh \"echo $n\"; done").prints("1\n2\n3\n");
    world.script("bghost sh yes | head -1").clean().prints("y\n");
    world.sh("", "yes | head -1; echo x >/dev/stdout; echo y >/dev/null").clean().prints("y\nx\n");
}

#[test]
fn in_the_background_input_is_closed_and_output_is_capped() {
    let world = World::new();
    assert_eq!(world.wait(&world.sh("-b", "cat").id())["status"], "completed");
    let id = world.sh("-b --max-output 4KiB", "yes").id();
    world.until_printed(&id, "were cut here");
    let file = fs::read_to_string(
        world.run(&format!("stop --json {id}")).json()["output_file"].as_str().unwrap(),
    )
    .unwrap();
    assert!(file.len() <= 4096 && file.contains("were cut here"));
}

#[test]
fn a_timeout_ends_a_command_whose_reader_has_stalled() {
    World::new().script("bghost sh --timeout 200ms yes > >(sleep 5); echo $? >&2").says("124");
}

#[test]
fn a_task_that_waits_for_input_says_so_and_takes_it() {
    let world = World::new();
    for (flags, script) in
        [("--stdin", "read name; echo hi $name"), ("--pty", "read -p 'Name? ' name; echo hi $name")]
    {
        let id = world.sh(&format!("-b {flags}"), script).id();
        assert!(
            world.run("events --wait --json").json()["text"]
                .as_str()
                .unwrap()
                .contains("seems to wait for input")
        );
        world.run(&format!("send {id} you")).clean();
        world.wait(&id);
        assert!(world.logs(&id).contains("hi you"));
    }
    world.wait(&world.sh("-b --stdin", "echo working; sleep 1.5").id());
    world.run("events").prints("");
}

#[test]
fn pty_gives_a_command_a_terminal() {
    let world = World::new();
    let script = "test -t 0 && test -t 1 && stty size </dev/tty";
    world.sh("--pty", script).clean().prints("24 80\r\n");
    world.sh("", script).exits(1);
    world.run_with_input("sh --pty 'stty -echo; wc -c'", b"abc".into()).ok().shows("3\r\n");

    let mut terminal = Terminal::start(
        &world,
        "sh --pty 'echo ready; read -sn1 key; echo got $key; read line; echo got $line'",
    );
    terminal.expect("ready").press("k").expect("got k").press("\x02");
    terminal.exits(0);
    let mut terminal =
        Terminal::start(&world, &format!("attach {}", world.tasks()[0]["id"].as_str().unwrap()));
    terminal.expect("got k").press("more\r").expect("got more");
    terminal.exits(0);
}

#[test]
fn memory_bounds_each_process_only_on_request() {
    let world = World::new();
    let script = "python3 -c 'bytearray(600 << 20)'";
    world.sh("", script).clean();
    world.sh("--memory 200MiB", script).exits(1).says("MemoryError");
    world.sh("--memory 1GiB", "node -e 'console.log(1)'").clean();
}

#[test]
fn a_denied_part_keeps_the_whole_script_from_running() {
    let world = World::new();
    world.write("x", "").write("ci.toml", "[permissions]\ndeny = ['Bash(rm *)']");
    for script in [
        "touch ran && rm x",
        "touch ran; /bin/rm x",
        "touch ran; 'r'm x",
        "touch ran $(timeout 5 rm x)",
        "touch ran; echo x | xargs rm",
        "touch ran; bash -c 'rm x'",
    ] {
        for flags in ["--policy ci.toml", "-b --policy ci.toml"] {
            world.sh(flags, script).exits(126).says("rm").says("Bash(rm *) from ci.toml:2");
        }
    }
    assert_eq!((world.read("ran"), world.read("x")), (None, Some(String::new())));
    world.sh("--policy ci.toml", "touch ran; echo 'rm x'").clean();
    world.sh("", "touch ran && rm x").clean();
    assert_eq!(world.read("x"), None);
}

#[test]
fn under_a_lock_every_part_needs_a_rule() {
    let world = World::new();
    world
        .write("ci.toml", "locked = true\npermissions.allow = ['Bash(touch ran)', 'Bash(echo *)']");
    let deep = format!("{}touch ran{}", "( ".repeat(3000), " )".repeat(3000));
    let large = format!("touch ran; echo {}", "x".repeat(40_000));
    for script in [
        "touch ran; id",
        "touch ran $(id)",
        "echo `id`; touch ran",
        "LD_PRELOAD=x touch ran",
        "PATH=.; touch ran",
        "touch ran; echo 'open",
        &deep,
        &large,
    ] {
        world.sh("--policy ci.toml", script).exits(126).says("ci.toml is locked");
        assert_eq!(world.read("ran"), None, "{script:.40}");
    }
    world
        .sh("--policy ci.toml", "timeout 5 touch ran && echo \"$(echo done)\"")
        .clean()
        .prints("done\n");
    world.sh("", &large).ok();
    world.sh("", &"x".repeat(125 << 10)).exits(125).says("120KiB");
    world.run("policy check --policy ci.toml 'Bash(echo a | id)'").exits(126).shows("Bash(id)");
}

#[test]
fn any_plugin_that_declares_it_can_spawn_under_the_same_rules() {
    let world = World::new();
    world.write("notes", "text\n");
    let worker = |flags: &str, steps: &str| world.run(&format!("run {flags} @worker {steps}"));
    worker("", "exec 'echo hi'").exits(126).denies("Bash(echo hi)");
    worker("--allow 'Bash(echo *)'", "exec 'echo hi' echo \"a';id #\"")
        .clean()
        .prints("hi\nExitStatus::Code(0)\n\"a';id #\\n\" ExitStatus::Code(0)\n");
    worker("--allow Bash", "exec id").exits(126).says("the manifest of worker");
    worker("--allow Bash", "pipe through kill")
        .clean()
        .prints("through ExitStatus::Code(0)\nExitStatus::Signal(9)\n");
    // Only the shell gets the workspace by default.
    worker("--allow Bash", "exec 'cat notes'").says("Permission denied").omits("text");
    worker("--allow Bash --allow Read(notes)", "exec 'cat notes'").clean().shows("text");
    worker("--allow Bash --allow Edit(.)", "exec 'echo x >other'").says("Permission denied");
}

#[test]
fn a_shell_that_is_a_child_is_held_to_its_parents_manifest() {
    let world = World::new();
    world.write("notes", "text\n");
    let child = |flags: &str, script: &str| {
        world.run(&format!("run {flags} @worker spawn-shell '{script}' wait output"))
    };
    child("", "cat notes").exits(126).says("--allow 'Bash(cat notes)'");
    child("--allow Bash", "cat notes").clean().shows("text");
    child("--allow Bash", "echo x >notes").shows("Permission denied");
    assert_eq!(world.read("notes").unwrap(), "text\n");
}

#[test]
fn a_claude_code_settings_file_keeps_its_meaning() {
    let world = World::new();
    let settings = json!({"model": "any", "permissions": {
        "allow": ["Bash(npm run test:*)", "WebFetch(domain:example.com)", "Write(/out/**)", world.expand("Read(/$ROOT/outside/**)"), "mcp__db__query", "WebSearch"],
        "ask": ["Bash(git push *)"],
        "deny": ["Read(.env)", "Read(./build/*.key)", "Edit(secrets/**)"],
    }});
    world.write(".claude/settings.json", format!("\u{feff}{settings:#}").replace('\n', "\r\n"));
    for (request, verdict) in [
        ("Bash(npm run test -- -u)", "allow"),
        ("Bash(git push origin)", "ask"),
        ("Net(example.com:443)", "allow"),
        ("Edit(out/a/b)", "allow"),
        ("Edit(/out/a)", "ask"),
        ("Read($ROOT/outside/a)", "allow"),
        ("Read(deep/in/.env)", "deny"),
        ("Read(build/a.key)", "deny"),
        ("Read(x/build/a.key)", "ask"),
        ("Edit(x/secrets/a)", "deny"),
    ] {
        let checked =
            world.run(&format!("policy check --json --policy .claude/settings.json '{request}'"));
        assert_eq!(
            checked.says("does not have: mcp__db__query, WebSearch").json()["decision"],
            verdict,
            "{request}"
        );
    }
    world
        .write("a/.env", "s3cret")
        .sh("--policy .claude/settings.json", "cat a/.env")
        .exits(1)
        .omits("s3cret");
    for (text, line, hint) in [
        ("{\"permissions\": {\n\"deny\": [\"Raed(x)\"]}}", 2, "did you mean `Read(x)`"),
        ("{\"permissions\": {\n\n\"denny\": []}}", 3, "did you mean `deny`"),
        ("{\"permissions\": {\n\"deny\": [],\n}}", 3, "no comma"),
    ] {
        world
            .write("bad.json", text)
            .sh("--policy bad.json", "true")
            .exits(125)
            .says(&format!("bad.json:{line}"))
            .says(hint);
    }
}

#[test]
fn a_command_gets_an_allowlist_of_variables() {
    let world = World::new()
        .with("API_TOKEN", "s3cret")
        .with("LANG", "C.UTF-8")
        .with("https_proxy", "http://u:s3cret@127.0.0.1:1");
    world.sh("", "env; cat /proc/*/environ 2>/dev/null").omits("s3cret").shows("LANG=C.UTF-8");
    world
        .sh(
            "--allow Env(API_TOKEN) --deny Env(LANG) --env TMPDIR=/mine",
            "echo $API_TOKEN,$LANG,$TMPDIR",
        )
        .clean()
        .prints("s3cret,,/mine\n");
}

#[test]
fn without_landlock_commands_are_refused_and_plugins_still_run() {
    let world = World::new().with("BGHOST_LANDLOCK_ABI", "0");
    for flags in ["", "-b"] {
        world.sh(flags, "touch ran").exits(125).says("cannot be confined");
    }
    world.run("run --allow Bash @worker exec 'echo hi'").exits(1).prints("");
    assert_eq!(world.read("ran"), None);
    world.run("run @hello").clean();
    world.run("doctor").ok().shows("missing").shows("commands are refused");
    world.sh("--dangerously-disable-sandbox --allow Unsandboxed", "touch ran").ok();
}

#[test]
fn leaving_the_sandbox_needs_its_permission_and_is_journalled() {
    let world = World::new();
    world
        .write("../outside/key", "s3cret")
        .write("ci.toml", "locked = true\npermissions.allow = ['Bash']");
    let leave = |flags: &str| {
        world.sh(&format!("--dangerously-disable-sandbox {flags}"), "cat ../outside/key")
    };
    for flags in [
        "",
        "--mode bypass",
        "--allow Unsandboxed --policy ci.toml",
        "--allow Unsandboxed --deny Unsandboxed",
    ] {
        leave(flags).exits(126).omits("s3cret");
    }
    world.sh("--allow Unsandboxed", "cat ../outside/key").exits(1).omits("s3cret");
    leave("--allow Unsandboxed").ok().prints("s3cret").says("the sandbox is off");
    world.wait(&leave("--allow Unsandboxed -b").id());
    world.run("session logs").shows("allow Unsandboxed");
}

#[test]
fn doctor_names_each_protection_with_its_reason() {
    let world = World::new();
    let status = |abi: &str, name: &str| {
        let report =
            run(world.command("doctor --json").env("BGHOST_LANDLOCK_ABI", abi)).ok().json();
        assert!(
            report
                .as_array()
                .unwrap()
                .iter()
                .all(|row| row["reason"].as_str().is_some_and(|reason| !reason.is_empty()))
        );
        report.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["status"].clone()
    };
    assert_eq!(
        [status("2", "files"), status("1", "files"), status("0", "files"), status("0", "plugins")],
        ["enforced", "weaker", "missing", "enforced"]
    );
    let gives_namespaces = ["-m", "-Urm"]
        .iter()
        .any(|flags| run(world.program("unshare").args([flags, "true"])).code == Some(0));
    assert_eq!(world.has_mounts(), gives_namespaces);
}

#[test]
fn a_script_without_quotes_is_refused_with_its_fix() {
    let world = World::new();
    world.run("sh echo hello").exits(2).says("bghost sh 'echo hello'");
    world.run("sh 'echo hello'").prints("hello\n");
}

#[test]
fn common_slips_are_refused_with_their_fix() {
    let world = World::new();
    world.write(".env", "s3cret");
    for (line, fix) in [
        ("sh --deny 'Read(./.env),Read(./b)' 'cat .env'", "more than one rule"),
        ("sh --deny 'Read(./.env) Edit(./b)' 'cat .env'", "more than one rule"),
        ("sh ls -l", "put it in quotes"),
        ("monitor tail -F app.log", "put it in quotes"),
        ("cron --every 5m 'make check'", "--sh 'make check'"),
        ("cron '0 9 * * *' --sh make check", "`check` belongs to no option"),
    ] {
        world.run(line).fails().says(fix).omits("s3cret");
    }
    world.run("sh --deny 'Read(./a (copy).txt)' 'cat .env'").prints("s3cret");
    let deaf = world.sh("-b", "sleep 60").id();
    world.run(&format!("send {deaf} hello")).fails().says("--stdin");
}
