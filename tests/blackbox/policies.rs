//! Policy files, modes, locks and trust, from the command line.

use crate::support::{Outcome, World, run};

fn world() -> World {
    let world = World::new();
    world.write("a", "alpha").write("b", "beta").write("../outside/c", "gamma");
    world
}

fn read(world: &World, flags: &str, file: &str) -> Outcome {
    world.run(&format!("run {flags} @probe read {file}"))
}

#[test]
fn a_wrong_policy_gets_file_line_and_suggestion_and_nothing_runs() {
    let world = world();
    for (text, line, hint) in [
        ("lockd = true", 1, "did you mean `locked`?"),
        ("[permissions]\nalow = []", 2, "did you mean `allow`?"),
        ("allow = ['Read']", 1, "under [permissions]"),
        ("[permissions]\nallow = [\n  'Read(a)',\n  'Raed(b)',\n]", 4, "did you mean `Read(b)`?"),
        ("[permissions]\ndeny = ['Read(a']", 2, "did you mean `Read(a)`?"),
        ("\n\nmode = 'dontaks'", 3, "did you mean `dont-ask`?"),
        ("[limits]\nmemroy = '1GiB'", 2, "did you mean `memory`?"),
        ("[limits]\ntimeout = 30", 2, "give it a unit"),
        ("[limits]\nlocked = true", 2, "at the top"),
        ("version = 2\nnew_key = 1", 1, "upgrade"),
        ("[secrets.x]\nhost = 'a.test'\nheader = 'A: {}'", 1, "either `env` or `file`"),
        ("\nlocked = yes", 2, "string"),
    ] {
        world.write("ci.toml", text);
        for command in [
            "run --policy ci.toml @hello",
            "run -b --policy ci.toml @hello",
            "policy show --policy ci.toml",
        ] {
            world.run(command).exits(125).prints("").says(&format!("ci.toml:{line}\n")).says(hint);
        }
    }
    world.run("run --policy none.toml @hello").exits(125).says("none.toml");
    world
        .write("ci.toml", [0xff, 0xfe, b'a', 0])
        .run("run --policy ci.toml @hello")
        .exits(125)
        .says("UTF-8");
    world
        .write("ci.toml", "#".repeat(2 << 20))
        .run("run --policy ci.toml @hello")
        .exits(125)
        .says("1MiB");
    world.write("bghost.toml", "lockd = true").run("run @hello").exits(125).says("bghost.toml:1");
}

#[test]
fn a_policy_works_as_people_save_it() {
    let world = world();
    world.write("ci.toml", "\u{feff}mode = \"dontAsk\"\r\n\r\n[permissions]\r\nallow = [ \" Read( ./a ) \", ]\r\n[limits]\r\nmemory = \"64 mib\"");
    read(&world, "--policy ci.toml", "a").clean().prints("alpha");
}

#[test]
fn policies_merge_from_every_source() {
    let world = world();
    world.write("../bghost/config/policy.toml", "permissions.allow = ['Read(a)']");
    world
        .write("env.toml", "permissions.allow = ['Read(b)']")
        .write("ci.toml", "[permissions]\ndeny = ['Read(a)']");
    run(world.command("run @probe read a read b").env("BGHOST_POLICY", "env.toml"))
        .clean()
        .prints("alphabeta");
    read(&world, "--policy ci.toml --allow Read(a)", "a").exits(1).says("Read(a) from ci.toml:2");
    let piped = "bghost logs -f $(bghost run -b --policy <(echo \"permissions.allow = ['Read(b)']\") $probe read b)";
    world.script(piped).clean().prints("beta");
}

#[test]
fn modes_settle_what_no_rule_does() {
    let world = world();
    let write = |flags: &str, path: &str| world.run(&format!("run {flags} @probe write {path} x"));
    write("--mode accept-edits", "new").clean();
    write("--mode acceptEdits", "../outside/new").exits(1).denies("Edit(");
    write("--mode bypass", "../outside/new").clean();
    write("--mode bypass --deny Edit(new)", "new").exits(1).denies("Edit(./new)");
    write("--mode plan --allow Edit(.)", "new").exits(1).says("mode plan");
    read(&world, "--mode plan --allow Edit(.)", "a").clean();
    write("--mode auto", "new").exits(1).denies("Edit(./new)");
}

#[test]
fn a_locked_policy_can_only_be_narrowed() {
    let world = world();
    world.write(
        "ci.toml",
        "locked = true\n[permissions]\nallow = ['Plugin', 'Read(a)']\n[limits]\nmemory = '16MiB'",
    );
    world.write("more.toml", "mode = 'bypass'\npermissions.allow = ['Read']");
    read(&world, "--policy ci.toml", "a").clean().prints("alpha");
    for widening in
        ["--allow Read(b)", "--mode bypass", "--mode accept-edits", "--policy more.toml", "--dir ."]
    {
        read(&world, widening, "b").clean().prints("beta");
        read(&world, &format!("--policy ci.toml {widening}"), "b")
            .exits(1)
            .says("ci.toml is locked")
            .omits("beta");
    }
    read(&world, "--policy ci.toml --allow Read(b)", "a")
        .ok()
        .says("allowing Read(b) adds nothing");
    read(&world, "--policy ci.toml --deny Read(a)", "a").exits(1);
    world
        .run("run --policy ci.toml --memory 1GiB @probe alloc 32")
        .exits(134)
        .says("memory 1GiB is held to 16MiB");
    world.run("run --policy ci.toml --env A=1 @probe env").prints("").denies("Env(A)");

    world.write("open.toml", "limits.memory = '16MiB'");
    world.run("run --policy open.toml --memory 1GiB @probe alloc 32").clean();
}

#[test]
fn under_a_lock_a_plugin_needs_a_rule_for_its_digest() {
    let world = world();
    world.write("ci.toml", "locked = true\npermissions.allow = ['Plugin(worker)']");
    let denied = world.run("run --policy ci.toml @worker result ran");
    let digest = &world.script("sha256sum $worker").stdout[..64];
    denied.exits(126).prints("").says(&format!("Plugin(sha256:{digest})"));
    world.run("run -b --policy ci.toml @worker").exits(126);
    world.write(
        "ci.toml",
        format!("locked = true\npermissions.allow = ['Plugin(sha256:{digest})']"),
    );
    world.run("run --policy ci.toml @worker result ran").clean().prints("ran\n");
    world.run("run --policy ci.toml @hello").exits(126);
    world.run("run --deny Plugin @hello").exits(126);
}

#[test]
fn fail_on_denial_fails_a_task_that_exits_0() {
    let world = world();
    world.write("ci.toml", "fail_on_denial = true");
    world.run("run --policy ci.toml @probe try read a").exits(126).says("fail_on_denial");
    world.run("run --policy ci.toml --allow Read(a) @probe try read a").clean();
}

#[test]
fn a_repository_grants_itself_nothing_until_it_is_trusted() {
    let world = world();
    world.write("bghost.toml", "mode = 'bypass'\n[permissions]\nallow = ['Read(a)']\ndeny = ['Read(b)']\n[limits]\nmemory = '4GiB'");
    read(&world, "", "a").exits(1).says("bghost policy trust");
    read(&world, "", "../outside/c").exits(1);
    read(&world, "--allow Read(b)", "b").exits(1).says("bghost.toml:4");
    assert_eq!(world.run("policy show --json").json()["limits"]["memory"], "512MiB");
    read(&world, "--policy bghost.toml", "a").clean();

    world.write("bghost.toml", "permissions.allow = ['Read(a)']");
    world.run("policy trust").ok().shows("allows Read(a)");
    read(&world, "", "a").clean().prints("alpha");
    // The stored copy holds, and the changed file only narrows.
    world.write("bghost.toml", "permissions.allow = ['Read(b)']");
    read(&world, "", "a").clean();
    read(&world, "", "b").exits(1);
    world.run("policy trust --revoke").ok();
    read(&world, "", "a").exits(1);

    world.write("bghost.toml", "locked = true\npermissions.allow = ['Plugin', 'Read(a)']");
    read(&world, "", "a").exits(1);
    read(&world, "--allow Read(a)", "a").ok().prints("alpha");
}

#[test]
fn check_explains_a_decision() {
    let world = world();
    world
        .write(
            "ci.toml",
            "[permissions]\nallow = ['Read(.)']\nask = ['Read(b)']\ndeny = ['Read(a)']",
        )
        .link("to-a", "a");
    let check = |request: &str| world.run(&format!("policy check --policy ci.toml {request}"));
    check("Read(./x/y)").ok().shows("allow").shows("ci.toml:2");
    check("Read(b)").exits(126).shows("ask").shows("ci.toml:3");
    check("Read(to-a)").exits(126).shows("deny Read(./a)").shows("ci.toml:4");
    check("Edit(x)").exits(126).shows("--allow 'Edit(./x)'");
    check("Raed(x)").exits(2).says("did you mean");
    let report = check("--json Read(a)").json();
    assert_eq!(
        [&report["decision"], &report["rule"], &report["source"]],
        ["deny", "Read(a)", "ci.toml:4"]
    );
}

#[test]
fn show_prints_a_policy_that_loads_again() {
    let world = world();
    world.write(
        "ci.toml",
        r#"
        fail_on_denial = true
        mode = "dont-ask"
        [permissions]
        allow = ["Bash(cargo test *)", "Net(api.example.com:443)"]
        ask   = ["Bash(git push *)"]
        [limits]
        jobs = 8
        timeout = "90m"
        [secrets.github]
        env = "GITHUB_TOKEN"
        host = "api.github.com"
        header = "Authorization: Bearer {}"
    "#,
    );
    let flags = r#"--policy ci.toml --deny 'Read(./"odd\name)'"#;
    world.write(
        "shown.toml",
        &world.run(&format!("policy show {flags}")).ok().shows("# from ci.toml:5").stdout,
    );
    let [mut first, mut again] = [flags, "--policy shown.toml"]
        .map(|flags| world.run(&format!("policy show --json {flags}")).json());
    (first["sources"], again["sources"]) = Default::default();
    assert_eq!(first, again);
    assert_eq!(first["limits"]["timeout"], "1h30m");
}
