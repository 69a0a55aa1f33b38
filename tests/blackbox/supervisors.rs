//! A supervisor that serves one command after another carries nothing over, and is never out of date.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::{World, eventually, is_alive, signal};

/// Runs a script in the session, and returns its supervisor and its output.
fn supervised(world: &World, flags: &str, script: &str) -> (u32, String) {
    let id = world.sh(&format!("-b {flags}"), &format!("echo $PPID; {script}")).id();
    world.wait(&id);
    let output = world.logs(&id);
    let (supervisor, rest) = output.split_once('\n').unwrap();
    (supervisor.parse().unwrap(), rest.to_owned())
}

/// The output of `second`, when it has had the supervisor of `first`. On a busy machine that may
/// have left meanwhile.
fn after(world: &World, first: (&str, &str), second: (&str, &str)) -> String {
    eventually("a supervisor that serves both", || {
        let (earlier, _) = supervised(world, first.0, first.1);
        let (later, output) = supervised(world, second.0, second.1);
        (earlier == later).then_some(output)
    })
}

#[test]
fn a_command_has_neither_the_rights_nor_the_restrictions_of_the_one_before() {
    for abi in ["3", "9"] {
        let world = World::new().with("BGHOST_LANDLOCK_ABI", abi);
        world.write("../outside/far", "far\n").write("near", "near\n");
        let read = "cat $ROOT/outside/far near 2>/dev/null";
        let (wider, narrower) =
            (("--allow Read(/$ROOT/outside)", read), ("--deny Read(near)", read));
        assert_eq!(after(&world, wider, narrower), "");
        assert_eq!(after(&world, narrower, wider), "far\nnear\n");

        let status = "grep -E 'CapPrm|CapEff|NoNewPrivs' /proc/$$/status | tr -dc '0-9'";
        assert_eq!(after(&world, ("", "true"), ("", status)), "0".repeat(32) + "1");
        let shared = format!("/dev/shm/bghost-test-reuse-{}", std::process::id());
        let seen =
            after(&world, ("", &format!("echo x >{shared}")), ("", &format!("cat {shared} 2>&-")));
        assert_eq!(seen.is_empty(), world.has_mounts());
        fs::remove_file(shared).ok();
    }
}

#[test]
fn a_supervisor_is_not_reused_without_a_sandbox_or_after_it_has_listened() {
    let world = World::new();
    after(&world, ("", "true"), ("", "true"));
    let listen = "python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.bind(\"s\"); s.listen(); print(1)'";
    let (listener, output) = supervised(&world, "", listen);
    assert_eq!(output, "1\n");
    let (confined, _) = supervised(&world, "", "true");
    let free = || supervised(&world, "--dangerously-disable-sandbox --allow Unsandboxed", "true").0;
    let all = [listener, confined, free(), free()];
    assert!(all.iter().all(|one| all.iter().filter(|other| *other == one).count() == 1), "{all:?}");
}

#[test]
fn an_idle_supervisor_leaves_and_one_that_is_killed_is_not_missed() {
    let world = World::new();
    let (idle, _) = supervised(&world, "", "true");
    eventually("its end", || (!is_alive(idle)).then_some(()));
    let idle = eventually("an idle supervisor", || {
        Some(supervised(&world, "", "true").0).filter(|pid| is_alive(*pid))
    });
    signal(idle, Signal::KILL);
    eventually("its end", || (!is_alive(idle)).then_some(()));
    assert_eq!(supervised(&world, "", "echo ran").1, "ran\n");
}

#[test]
fn a_command_may_use_every_cpu_that_bghost_may() {
    let (world, line) = (World::new(), "grep Cpus_allowed_list /proc/self/status");
    world.sh("", line).clean().prints(&world.script(line).ok().stdout);
}

#[test]
fn a_toolchain_that_is_linked_in_later_is_found() {
    let path = format!("$ROOT/outside/bin:{}", std::env::var("PATH").unwrap());
    let world = World::new().with("PATH", &path);
    world
        .write("../outside/bin/other", "")
        .write("../outside/kit/bin/tool", "#!/bin/sh\necho found");
    fs::set_permissions(world.path("../outside/kit/bin/tool"), fs::Permissions::from_mode(0o755))
        .unwrap();
    let direct = ("", "$ROOT/outside/kit/bin/tool 2>&-");
    assert_eq!(after(&world, direct, direct), "");
    world.link("../outside/bin/tool", "../kit/bin/tool");
    assert_eq!(supervised(&world, "", direct.1).1, "found\n");
    fs::remove_file(world.path("../outside/bin/tool")).unwrap();
    assert_eq!(supervised(&world, "", direct.1).1, "");
}

/// In a namespace of the test's own, where `/etc` is a decoy.
#[test]
fn a_command_sees_the_machine_as_it_is_now() {
    let world = World::new();
    world.write("../outside/etc/hosts", "hosts 1\n").write("../outside/resolver", "resolver 1\n");
    world
        .link("../outside/etc/resolv.conf", "$ROOT/outside/resolver")
        .write("mounted/file", "below\n");
    world.write(
        "../outside/steps",
        world.expand(
            r#"set -e
            mount --bind $ROOT/outside/etc /etc
            bghost() { $AS "$BGHOST" "$@"; }
            trap 'bghost session stop >&2' EXIT
            show() { id=$(bghost sh -b "cat $1"); bghost wait $id >&2; bghost logs $id; }
            replace() { echo "$2" >$1.new; mv $1.new $1; }
            sleep 0.1; show /etc/hosts
            replace /etc/hosts 'hosts 2'; sleep 0.1; show /etc/hosts
            replace $ROOT/outside/resolver 'resolver 2'; show /etc/resolv.conf
            mount -t tmpfs none mounted; echo above >mounted/file; show mounted/file"#,
        ),
    );
    // As root, and as a user who needs a user namespace for the mounts.
    for user in ["", "unshare --map-user=1000 --map-group=1000"] {
        world.write("../outside/etc/hosts", "hosts 1\n");
        let outcome = world.script(&format!("AS='{user}' unshare -rm bash ../outside/steps"));
        match world.script("unshare -rm true").code {
            Some(0) => outcome.ok().prints("hosts 1\nhosts 2\nresolver 2\nabove\n"),
            _ => {
                eprintln!(
                    "this machine gives no user namespace, so its /etc cannot be stood in for"
                );
                outcome.says("unshare")
            }
        };
    }
}
