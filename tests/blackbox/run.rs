//! `bghost run` in the foreground: arguments, streams, results and exit codes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use crate::support::{PROBES, World, finish, run};

#[test]
fn what_follows_the_plugin_is_the_plugins() {
    for probe in PROBES {
        let ran = World::new()
            .run(&format!("run {probe} name print --help print -b print 'a b' warn oops"));
        ran.ok().prints(&format!("{}.wasm\n--help\n-b\na b\n", &probe[1..]));
        assert_eq!(ran.stderr, "oops\n");
    }
}

#[test]
fn input_and_output_pass_byte_for_byte() {
    let bytes: Vec<u8> =
        (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for probe in PROBES {
        let ran = World::new().run_with_input(&format!("run {probe} cat"), bytes.clone());
        assert!(ran.clean().bytes == bytes);
    }
}

#[test]
fn files_serve_as_streams_too() {
    let world = World::new();
    world.write("in", "from a file\n".repeat(50_000));
    world.script("bghost run $probe cat <in >out && bghost run $probe print more >>out").clean();
    assert_eq!(world.read("out").unwrap(), world.read("in").unwrap() + "more\n");
}

#[test]
fn streams_flow_while_the_guest_runs() {
    for probe in PROBES {
        let world = World::new();
        let mut child =
            world.command(&format!("run {probe} line line")).stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, mut lines) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        for word in ["one", "two"] {
            writeln!(stdin, "{word}").unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), format!("got {word}"));
        }
        finish(child, probe).clean();
    }
}

#[test]
fn stdout_and_stderr_keep_their_order() {
    World::new()
        .script("bghost run $probe print a warn b print c warn d 2>&1")
        .prints("a\nb\nc\nd\n");
}

#[test]
fn input_that_the_guest_never_reads_is_left_for_others() {
    World::new()
        .script("seq 3 | while read n; do bghost run $probe print $n; done")
        .prints("1\n2\n3\n");
}

#[test]
fn a_reader_that_leaves_ends_the_task_quietly() {
    let ran =
        World::new().script("bghost run $probe flood | head -c 3; echo \" ${PIPESTATUS[0]}\"");
    ran.clean().prints("yyy 141\n");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    World::new().script("bghost run $probe print x >/dev/full").exits(125).says("No space left");
}

#[test]
fn the_exit_code_is_the_guests() {
    let world = World::new();
    for code in [0, 1, 3, 126, 200, 255] {
        assert_eq!(world.run(&format!("run @probe-p1 exit {code}")).exits(code).stderr, "");
    }
    // WASI 0.2's `exit` says only whether it failed.
    world.run("run @probe exit 3").exits(1);
}

#[test]
fn an_executor_returns_a_result_with_an_exit_code() {
    let world = World::new();
    world.run("run @worker print 'output, ' result done").clean().prints("output, done\n");
    world.run("run @worker result '2 findings' code 3").exits(3).prints("2 findings\n");
    world.run("run @worker emit first result second").clean().prints("first\nsecond\n");
    let record = world.run("run --json @worker result done code 3").exits(3).json();
    assert_eq!(
        (&record["result"], &record["status"], &record["cause"]),
        (&"done".into(), &"failed".into(), &"exit".into())
    );
}

#[test]
fn an_executors_error_stays_text() {
    World::new()
        .run("run @worker fail 'no \x1b[2Jluck'")
        .exits(1)
        .says("error: worker: no \\x1b[2Jluck")
        .omits("\x1b");
}

#[test]
fn an_executor_that_fails_by_a_denial_exits_126() {
    let world = World::new();
    world.write("notes", "text");
    world.run("run @worker read notes").exits(126).denies("Read(./notes)");
    world.run("run --allow Read(notes) @worker read notes").clean().prints("text");
}

#[test]
fn a_guest_sees_only_the_variables_that_it_is_granted() {
    for probe in PROBES {
        let world = World::new();
        let env = |flags: &str| {
            let variables = [("CI", "1"), ("CARGO_A", "a"), ("CARGO_TOKEN", "secret")];
            run(world.command(&format!("run {flags} {probe} env")).envs(variables))
        };
        env("").clean().prints("");
        env("--allow Env(CI)").clean().prints("CI=1\n");
        env("--env CI --env NEW=x=y").clean().prints("CI=1\nNEW=x=y\n");
        env("--allow Env(CARGO_*)").clean().prints("CARGO_A=a\nCARGO_TOKEN=secret\n");
        env("--allow Env(CARGO_*) --deny Env(*TOKEN)").clean().prints("CARGO_A=a\n");
        env("--env NEW=x --deny Env(NEW)").ok().prints("").denies("Env(NEW)");
        env("--ask Env(CI)").ok().prints("").denies("Env(CI)");
    }
}

#[test]
fn a_manifest_caps_what_the_user_can_grant() {
    let world = World::new();
    world.write("out/.keep", "");
    world.run("run --allow Edit(.) @worker write out/x 1").clean();
    world
        .run("run --allow Edit(.) @worker write x 1")
        .exits(126)
        .says("the manifest of worker does not declare it");
    assert_eq!((world.read("out/x"), world.read("x")), (Some("1".into()), None));
    world
        .run("run --env WORKER_A=1 --env OTHER=2 @worker env")
        .ok()
        .prints("WORKER_A=1\n")
        .denies("Env(OTHER)");
}

#[test]
fn a_guest_has_no_network() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let (world, address) = (World::new(), server.local_addr().unwrap());
    world.run(&format!("run @probe connect {address}")).exits(1).denies(&format!("Net({address})"));
    world
        .run(&format!("run @probe connect localhost:{}", address.port()))
        .exits(1)
        .denies("Net(localhost)");
    world.run("run @probe listen 127.0.0.1:0").exits(1).denies("Listen(");
    world
        .run(&format!("run @js http://{address}/"))
        .prints("no answer\n")
        .denies(&format!("Net({address})"));
    assert!(server.accept().is_err());
}

#[test]
fn a_foreground_run_needs_no_home() {
    let world = World::new();
    world.write("file", "");
    run(world.command("run @hello").env("BGHOST_HOME", world.path("file/home")))
        .clean()
        .prints("Hello, world!\n");
    world.run("run @hello").clean();
    assert!(!world.root.join("bghost/state").exists());
}

#[test]
fn wrong_usage_exits_2() {
    let world = World::new();
    world.run("run").exits(2);
    world.run("run --bogus @hello").exits(2).says("--bogus");
    world.run("run --timeout 5 @hello").exits(2).says("give it a unit");
    world.run("run --memory lots @hello").exits(2).says("256MiB");
    world.run("run --allow read(.) @hello").exits(2).says("did you mean `Read(.)`?");
    world.run("run --session ../x @hello").exits(2);
}
