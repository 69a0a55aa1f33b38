//! `Read` and `Edit`, for components and modules alike.

use std::fs;

use crate::support::{PROBES, World, run};

const SECRET: &str = "s3cret";

fn world() -> World {
    let world = World::new();
    world.write("data/a.txt", "alpha").write("data/b.md", "beta").write("data/sub/c.txt", "gamma");
    world.write("data/.env", SECRET).write("private/key", SECRET).write("../outside/key", SECRET);
    world.write("../user/notes/n.md", "note").write("out/old", "old");
    world
        .link("data/up", "../private")
        .link("data/far", "$ROOT/outside/key")
        .link("data/near", "a.txt");
    world
}

/// With `flags` the steps are denied `request`. With `more` as well, they print `expected`.
#[track_caller]
fn check(flags: &str, steps: &str, request: &str, more: &str, expected: &str) {
    for probe in PROBES {
        let world = world();
        world
            .run(&format!("run {flags} {probe} {steps}"))
            .exits(1)
            .denies(&world.expand(request))
            .omits(SECRET);
        assert_eq!(world.read("data/.env").as_deref(), Some(SECRET));
        let world = self::world();
        world.run(&format!("run {more} {probe} {steps}")).clean().prints(&world.expand(expected));
    }
}

#[track_caller]
fn allowed(flags: &str, steps: &str, expected: &str) {
    for probe in PROBES {
        let world = world();
        world.run(&format!("run {flags} {probe} {steps}")).clean().prints(&world.expand(expected));
    }
}

#[test]
fn each_call_needs_its_rule() {
    for (steps, request, expected) in [
        ("read data/a.txt", "Read(./data/a.txt)", "alpha"),
        ("stat data/a.txt", "Read(./data/a.txt)", "5\n"),
        ("list data/sub", "Read(./data/sub)", "c.txt\n"),
        ("readlink data/near", "Read(./data/near)", "a.txt\n"),
    ] {
        check("", steps, request, &format!("--allow {request}"), expected);
    }
    for (steps, request, expected) in [
        ("write out/new x read out/new", "Edit(./out/new)", "x"),
        ("write out/old x read out/old", "Edit(./out/old)", "x"),
        ("append out/old x read out/old", "Edit(./out/old)", "oldx"),
        ("resize out/old 1 read out/old", "Edit(./out/old)", "o"),
        ("touch out/old sync out/old sync out", "Edit(./out/old)", ""),
        ("mkdir out/a/b list out/a", "Edit(./out/a/b)", "b\n"),
        ("rm out/old list out", "Edit(./out/old)", "\n"),
        ("rename out/old out/new list out", "Edit(./out/old)", "new\n"),
        ("link out/old out/new read out/new", "Edit(./out/old)", "old"),
        ("symlink old out/new read out/new", "Edit(./out/new)", "old"),
        ("rmtree out", "Edit(./out/old)", ""),
    ] {
        check("--allow Read(.)", steps, request, "--allow Edit(./out)", expected);
    }
}

#[test]
fn a_denial_has_the_error_that_each_kind_of_guest_expects() {
    let world = world();
    world.run("run @probe read data/a.txt").says("read: PermissionDenied");
    // ENOTCAPABLE
    world.run("run @probe-p1 read data/a.txt").says("code 76");
}

#[test]
fn a_denial_is_reported_when_the_guest_hides_it() {
    for probe in PROBES {
        let ran = world().run(&format!("run {probe} try read data/a.txt try read data/a.txt"));
        assert_eq!(
            ran.ok().stderr,
            "denied: Read(./data/a.txt): no rule allows it\n  fix: --allow 'Read(./data/a.txt)'\n"
        );
    }
}

#[test]
fn the_fix_works_as_printed_whatever_the_name() {
    let world = World::new();
    let name = "it's [a] *{b}? (c).txt";
    world.write(name, "found").write("it's a xb1 (c).txt", SECRET);
    let read =
        |flags: &str, name: &str| run(world.command(&format!("run {flags} @probe read")).arg(name));
    let denied = read("", name);
    let fix = denied.stderr.split("fix: ").nth(1).unwrap().trim();
    read(fix, name).clean().prints("found");
    read(fix, "it's a xb1 (c).txt").exits(1);
}

#[test]
fn one_file_grants_nothing_beside_it() {
    check(
        "--allow Read(data/a.txt)",
        "read data/b.md",
        "Read(./data/b.md)",
        "--allow Read(data)",
        "beta",
    );
    check(
        "--allow Read(data/sub/c.txt)",
        "list data/sub",
        "Read(./data/sub)",
        "--allow Read(data)",
        "c.txt\n",
    );
    check(
        "--allow Read(dat)",
        "read data/b.md",
        "Read(./data/b.md)",
        "--allow Read(data/)",
        "beta",
    );
    check(
        "--allow Edit(out/new)",
        "write out/old x",
        "Edit(./out/old)",
        "--allow Edit(out/old)",
        "",
    );
}

#[test]
fn a_glob_grants_and_lists_what_it_matches() {
    check(
        "--allow Read(data/*.txt)",
        "read data/b.md",
        "Read(./data/b.md)",
        "--allow Read(data/*.{txt,md})",
        "beta",
    );
    check(
        "--allow Read(data/*.txt)",
        "read data/sub/c.txt",
        "Read(./data/sub/c.txt)",
        "--allow Read(**/*.txt)",
        "gamma",
    );
    allowed("--allow Read(data/*.txt)", "list data read data/a.txt", "a.txt\nalpha");
    allowed("--allow Read(data/**/*.txt)", "list data list data/sub", "a.txt sub\nc.txt\n");
    allowed("--allow Read(~/notes/*.md)", "read $ROOT/user/notes/n.md", "note");
}

#[test]
fn a_deny_holds_inside_an_allow() {
    let (open, closed) = ("--allow Edit(.)", "--allow Edit(.) --deny Read(data/.env)");
    for (steps, request, expected) in [
        ("read data/.env", "Read(./data/.env)", SECRET),
        ("read data/sub/../.env", "Read(./data/.env)", SECRET),
        ("read ./data//./.env", "Read(./data/.env)", SECRET),
        ("write data/.env x", "Edit(./data/.env)", ""),
        ("rm data/.env", "Edit(./data/.env)", ""),
        ("rename data/.env x read x", "Edit(./data/.env)", SECRET),
        ("rename out/old data/.env", "Edit(./data/.env)", ""),
        ("link data/.env x read x", "Edit(./data/.env)", SECRET),
        ("symlink data/.env x read x", "Read(./data/.env)", SECRET),
        ("symlink data x read x/.env", "Read(./data/.env)", SECRET),
        ("rename data x read x/.env", "Edit(./data/.env)", SECRET),
    ] {
        check(closed, steps, request, open, expected);
    }
    allowed(closed, "list data read data/a.txt", ".env a.txt b.md far near sub up\nalpha");
    check("--allow Edit(.) --deny Read(**/.env)", "rename data x", "Edit(./data/.env)", open, "");
    allowed("--allow Edit(.) --deny Read(**/.env)", "rename out x list x", "old\n");
    allowed("--allow Edit(.) --deny Edit(data)", "read data/a.txt", "alpha");
}

#[test]
fn a_denied_name_cannot_be_given_new_contents() {
    let (open, closed) = ("--allow Edit(.)", "--allow Edit(.) --deny Edit(conf/old)");
    check(closed, "rename out conf", "Edit(./conf/old)", open, "");
    check(closed, "symlink out conf", "Edit(./conf)", open, "");
}

#[test]
fn nothing_leads_out_of_a_granted_folder() {
    for (path, request) in [
        ("data/../private/key", "Read(./private/key)"),
        ("data/../../outside/key", "Read($ROOT/outside/key)"),
        ("$ROOT/outside/key", "Read($ROOT/outside/key)"),
        ("data/up/key", "Read(./private/key)"),
        ("data/far", "Read($ROOT/outside/key)"),
    ] {
        let more = format!("--allow Read(data) --allow {request}");
        check("--allow Read(data)", &format!("read {path}"), request, &more, SECRET);
    }
    allowed("--allow Read(data)", "read data/near", "alpha");
    check(
        "--allow Edit(out)",
        "symlink ../private out/x",
        "Read(./private)",
        "--allow Edit(.)",
        "",
    );
    check(
        "--allow Edit(out) --allow Read(private)",
        "link private/key out/x",
        "Edit(./private/key)",
        "--allow Edit(.)",
        "",
    );
}

#[test]
fn a_link_in_the_workspace_does_not_carry_a_grant_out_of_it() {
    check(
        "--allow Read(data/far)",
        "read data/far",
        "Read($ROOT/outside/key)",
        "--allow Read(../outside)",
        SECRET,
    );
    allowed("--allow Read(data/up)", "read data/up/key", SECRET);
}

#[test]
fn a_granted_folder_cannot_be_replaced_by_a_link() {
    check(
        "--allow Edit(out) --allow Read(.)",
        "rmtree out symlink private out",
        "Edit(.)",
        "--allow Edit(.)",
        "",
    );
}

#[test]
fn a_deny_on_a_link_covers_its_name_and_its_target() {
    check(
        "--allow Read(.) --deny Read(**/near)",
        "read data/near",
        "Read(./data/near)",
        "--allow Read(.)",
        "alpha",
    );
    check(
        "--allow Read(.) --deny Read(data/near)",
        "read data/a.txt",
        "Read(./data/a.txt)",
        "--allow Read(.)",
        "alpha",
    );
}

#[test]
fn a_guest_cannot_tell_what_exists_outside_its_grant() {
    for probe in PROBES {
        let world = world();
        let answer = |path| {
            world
                .run(&format!("run --allow Read(data) {probe} read {path}"))
                .stderr
                .lines()
                .next()
                .map(str::to_owned)
        };
        assert_eq!(answer("private/key"), answer("nowhere/key"));
        assert_eq!(answer("private/../data/a.txt"), answer("nowhere/../data/a.txt"));
        world
            .run(&format!("run --allow Read(data) {probe} read data/nothing"))
            .says("NotFound")
            .omits("denied");
    }
}

#[test]
fn a_path_opens_by_the_name_that_a_user_would_type() {
    allowed(
        "--allow Read(data)",
        "read ./data/a.txt read $ROOT/work/data/a.txt read ../work/data/a.txt",
        "alphaalphaalpha",
    );
    allowed(
        "--allow Edit($ROOT/outside/new)",
        "mkdir $ROOT/outside/new/a write $ROOT/outside/new/a/f x list ../outside/new/a",
        "f\n",
    );
    allowed("--allow Read(data)", "realpath $ROOT/work/data/near", "$ROOT/work/data/a.txt\n");
    for probe in PROBES {
        let world = world();
        // The same names exist at the root, and must not be taken for those.
        world.run(&format!("run --allow Edit(.) {probe} mkdir tmp/a write tmp/a/f x mkdir etc write etc/passwd y")).clean();
        assert_eq!(
            (world.read("tmp/a/f"), world.read("etc/passwd")),
            (Some("x".into()), Some("y".into()))
        );

        std::fs::create_dir(world.path(".git")).unwrap();
        let mut from_below =
            world.command(&format!("run --allow Read(./data) {probe} read c.txt read ../a.txt"));
        run(from_below.current_dir(world.path("data/sub"))).clean().prints("gammaalpha");
    }
}

#[test]
fn an_absolute_path_that_only_the_guest_names_is_reported_as_absolute() {
    let world = world();
    let path = world.expand("$ROOT/outside/key");
    let (bare, length) = (&path[1..], path.len() - 1);
    // It opens the path from the root preopen, as libc would, and exits with the error.
    world.wat("open.wasm", &format!(r#"(module
        (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1) (data (i32.const 8) "{bare}")
        (func (export "_start") (call $exit (call $open (i32.const 4) (i32.const 1) (i32.const 8) (i32.const {length})
            (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 0)))))"#));
    world.run("run open.wasm").exits(76).denies(&format!("Read({path})"));
    world.run("run --allow Read(.) open.wasm").exits(44).denies(&format!("Read({path})"));
    world.run(&format!("run --allow Read({path}) open.wasm")).clean();
    world.run("run --allow Read open.wasm").clean();
}

#[test]
fn dir_preopens_a_folder_as_wasmtime_does() {
    allowed(
        "--dir data::/in --dir out",
        "read /in/a.txt write out/new x list out",
        "alphanew old\n",
    );
    allowed("--dir data::/", "read a.txt read /sub/c.txt", "alphagamma");
    check(
        "--dir data::/in",
        "read /in/../private/key",
        "Read(./private/key)",
        "--dir data::/in --allow Read(private)",
        SECRET,
    );
    check(
        "--dir data::/in --deny Read(data/.env)",
        "read /in/.env",
        "Read(./data/.env)",
        "--dir data::/in",
        SECRET,
    );
    world().run("run --dir nowhere @hello").exits(125).says("nowhere");
}

#[test]
fn no_grant_opens_bghosts_own_files() {
    for probe in PROBES {
        let world = world();
        world
            .write("../bghost/config/policy.toml", "")
            .write("bghost.toml", "")
            .write("ci.toml", "");
        let run =
            |steps: &str| world.run(&format!("run --mode bypass --policy ci.toml {probe} {steps}"));
        for steps in [
            "read $ROOT/bghost/config/policy.toml",
            "list $ROOT/bghost/cache",
            "mkdir $ROOT/bghost/state/x",
            "rename $ROOT/bghost $ROOT/moved",
            "write bghost.toml x",
            "rm ci.toml",
            "read /proc/self/environ",
        ] {
            run(steps).exits(1).says("bghost's own files");
        }
        run("read bghost.toml write other.toml x read $ROOT/outside/key").clean().prints(SECRET);
    }
}

#[test]
fn a_fifo_is_refused_instead_of_waited_for() {
    let world = world();
    rustix::fs::mkfifoat(rustix::fs::CWD, world.path("data/fifo"), 0o600.into()).unwrap();
    for probe in PROBES {
        world
            .run(&format!("run --allow Read(data) {probe} read data/fifo"))
            .exits(1)
            .omits("denied");
    }
}

#[test]
fn the_usual_errors_survive_the_gate() {
    for probe in PROBES {
        let world = world();
        world.link("loop", "loop");
        for (steps, error) in [
            ("read data/a.txt/", "NotADirectory"),
            ("read data/a.txt/../b.md", "NotADirectory"),
            ("read loop", "FilesystemLoop"),
            ("rmdir data", "code 55"),
            ("rm data", "IsADirectory"),
            ("mkdir data/a.txt", "AlreadyExists"),
            ("write nowhere/f x", "NotFound"),
            ("symlink a.txt data/new/", "NotFound"),
        ] {
            world
                .run(&format!("run --allow Edit(.) {probe} {steps}"))
                .exits(1)
                .says(error)
                .omits("denied");
        }
    }
}

#[test]
fn a_large_folder_is_listed_whole() {
    let world = World::new();
    fs::create_dir(world.path("many")).unwrap();
    let names: Vec<String> =
        (0..5000).map(|n| format!("file-{n:05}-{}", "x".repeat(n % 70))).collect();
    names.iter().for_each(|name| fs::write(world.path("many").join(name), "").unwrap());
    for probe in PROBES {
        world
            .run(&format!("run --allow Read(many) {probe} list many"))
            .clean()
            .prints(&(names.join(" ") + "\n"));
    }
}
