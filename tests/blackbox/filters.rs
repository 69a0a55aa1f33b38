//! Filter plugins: the contract, and the built-in ones.

use crate::monitors::{lines, monitor, next_lines};
use crate::support::{Outcome, World};

fn filtered(world: &World, flags: &str, input: &str) -> Outcome {
    world.run_with_input(&format!("monitor {flags} -"), input.into())
}

#[test]
fn filters_keep_state_see_the_end_and_chain_in_the_order_given() {
    let world = World::new();
    filtered(&world, "--filter @steps-filter", "a\nescape\n")
        .clean()
        .prints("a\nred\n2 lines, exit Some(0)\n");
    filtered(&world, "--filter @slow-filter", "a 5ms\nb 1200ms\n").prints("b 1200ms\n");
    filtered(&world, "--match a --filter changes", "a\nb\na\n").prints("a\n");
    filtered(&world, "--filter changes --match a", "a\nb\na\n").prints("a\na\n");
}

#[test]
fn a_filter_can_end_its_monitor_but_not_hide_a_failure() {
    let world = World::new();
    filtered(&world, "--filter @steps-filter --filter context", "a\nsucceed\nb\n")
        .clean()
        .prints("a\n");
    filtered(&world, "--filter @steps-filter", "fail too hot\n")
        .exits(1)
        .says("steps-filter.wasm: too hot");
    world
        .run("monitor --foreground --filter @steps-filter 'exit 3'")
        .exits(3)
        .prints("0 lines, exit Some(3)\n");
}

#[test]
fn a_filter_that_traps_or_spins_fails_its_monitor_by_name() {
    let world = World::new();
    let trapped = filtered(&world, "--filter @steps-filter", "panic out of ideas\n");
    trapped.exits(134).says("steps-filter.wasm: it trapped").says("out of ideas");
    filtered(&world, "--filter @steps-filter", "spin\n")
        .exits(134)
        .says("steps-filter.wasm: it did not return");
    filtered(&world, "--timeout 200ms --filter @steps-filter", "spin\n").exits(124);
}

#[test]
fn a_filter_has_none_of_its_monitors_rights() {
    let world = World::new();
    world.write("note", "hello\n");
    let (flags, note) = ("--allow Read(.) --env GIVEN=1", world.expand("$ROOT/work/note"));
    filtered(
        &world,
        &format!("{flags} --filter @steps-filter"),
        &format!("read {note}\nenv GIVEN\n"),
    )
    .shows("read: false\nenv: false\n")
    .says("a filter has no rights");
    world.run(&format!("monitor --foreground {flags} -- @probe read {note}")).ok().shows("hello");
    filtered(&world, "--deny Plugin(changes) --filter changes", "a\n").exits(126);
}

#[test]
fn json_selects_lines_and_picks_fields() {
    let world = World::new();
    let log = [
        r#"{"n":1,"level":"error","ms":20,"req":{"path":"/a"},"id":9007199254740993}"#,
        r#"{"n":2,"level":"info","msg":"no error","ms":900.0,"id":9007199254740992}"#,
        "not JSON, error",
        r#"{"n":4,"alarms":1,"req.ms" : 7,"tags":["y"],"ok":false,"level":null}"#,
        r#" {"n":3, "level": "\u0065rror", "req.path":"\/a", "tags":["x"], "ok":true}"#,
    ];
    for (conditions, selected) in [
        ("level=error", "1 3"),
        ("level!=error", "2 4"),
        ("req.ms>5 tags.0=y ok=false level=null", "4"),
        ("ms<2", ""),
        ("level=error ms<=20", "1"),
        ("ms>100", "2"),
        ("ms=9e2", "2"),
        ("id=9007199254740993", "1"),
        ("req.path=/a", "1 3"),
        ("tags.0=x ok=true", "3"),
        ("\"msg~o err\"", "2"),
    ] {
        let expected: String =
            selected.split_whitespace().map(|n| format!("{{\"n\":{n}}}\n")).collect();
        filtered(&world, &format!("--filter 'json {conditions} n'"), &log.join("\r\n"))
            .clean()
            .prints(&expected);
    }
    filtered(&world, "--filter 'json level=info'", &log.join("\n"))
        .prints(&format!("{}\n", log[1]));
}

#[test]
fn context_joins_traces_and_diagnostics() {
    let world = World::new();
    let events = [
        "starting",
        "Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\nValueError: no",
        "next",
        "error[E0425]: cannot find `x`\n --> src/a.rs:2:5\n  |\n2 |     x\n  |     ^\nhelp: declare it",
        "thread 'main' panicked at src/a.rs:1:1:\nboom\nnote: run with a backtrace",
        "java.lang.IllegalStateException\n\tat A.f(A.java:1)\nCaused by: java.io.IOException\n\t... 3 more",
        "panic: oops\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:4 +0x1d",
        "last",
    ];
    world.write("log", events.join("\n") + "\n");
    let id = monitor(&world, "--filter context", "cat log; sleep 600");
    assert_eq!(next_lines(&world, events.len()), events);
    world.run(&format!("stop {id}")).ok();
    filtered(&world, "--filter context --match ValueError", &events.join("\n"))
        .prints(&format!("{}\n", events[1]));
}

#[test]
fn quiet_speaks_once_for_each_silence() {
    let world = World::new();
    let id = monitor(
        &world,
        "--filter 'quiet 1s'",
        "echo a; until [ -e go ]; do sleep 0.05; done; echo b; sleep 600",
    );
    assert_eq!(next_lines(&world, 2), ["a", "quiet for 1s"]);
    world.write("go", "");
    assert_eq!(next_lines(&world, 2), ["b", "quiet for 1s"]);
    world.run(&format!("stop {id}")).ok();
}

#[test]
fn redact_masks_secrets_and_leaves_the_rest() {
    let world = World::new();
    let token = format!("ghp_{}", "x".repeat(36));
    let key = |edge| format!("-----{edge} RSA PRIVATE KEY-----");
    for (line, masked) in [
        (&*format!("pushed with {token}!"), "pushed with [redacted]!"),
        ("DB_PASSWORD=hunter2 user=me", "DB_PASSWORD=[redacted] user=me"),
        (r#"{"apiKey": "a \"b\" c", "n": 1}"#, r#"{"apiKey": "[redacted]", "n": 1}"#),
        ("Authorization: Bearer abc.def", "Authorization: Bearer [redacted]"),
        ("login --token abc -v", "login --token [redacted] -v"),
        ("GET /?token=abc&page=2", "GET /?token=[redacted]&page=2"),
        ("postgres://me:p@ss@db:5432/x", "postgres://me:[redacted]@db:5432/x"),
        (&format!("{}\nAAAA\n{}\nafter", key("BEGIN"), key("END")), "[redacted]\nafter"),
        (
            &(key("BEGIN") + "\n" + &("Ab+/".repeat(16) + "\n").repeat(500) + &key("END")),
            "[redacted]",
        ),
        (
            "tokens=5, the password is wrong, sk-learn, é",
            "tokens=5, the password is wrong, sk-learn, é",
        ),
    ] {
        filtered(&world, "--filter redact", line).prints(&format!("{masked}\n"));
    }
}

#[test]
fn nothing_goes_around_redact_into_a_notification() {
    let world = World::new();
    world.write("secret", "token=hunter2\n");
    for (flags, leaks) in [("--filter redact", false), ("", true)] {
        let id = monitor(
            &world,
            &format!("{flags} --fail-on token"),
            "cat secret >&2; sleep 0.3; cat secret",
        );
        world.until(&id, "failed");
        let events = world.events();
        assert_eq!((events.len(), lines(&events).len()), (3, 1), "{events:?}");
        assert!(
            events.iter().all(|event| event.to_string().contains("hunter2") == leaks),
            "{events:?}"
        );
    }
}

#[test]
fn input_in_another_format_is_named() {
    let world = World::new();
    for document in [r#"[{"level": "error"}]"#, "{\n  \"level\": \"error\"\n}\n"] {
        filtered(&world, "--filter 'json level=error'", document).shows("not one object a line");
    }
    filtered(&world, "--filter 'json 0.a=1'", r#"[{"a":1}]"#).prints("[{\"a\":1}]\n");
    filtered(&world, "--match a", "a\rb\r").says("one progress bar");
}
