//! A command leaves nothing behind.

use std::fs;

use bghost::{Cause, TaskSpec};
use rustix::process::Signal;

use crate::library::builder;
use crate::support::{World, eventually, is_alive, signal};

/// Each process writes its ID to `pids`. The loop is bounded, so a failing guard harms nothing.
const ESCAPING: &str = r#"
    note() { echo $1 >>pids; }
    setsid sleep 60 & note $!
    ( ( sleep 60 & note $! ) & )
    ( trap '' TERM; sleep 60 & note $!; note $BASHPID; wait ) &
    ( for n in $(seq 2000); do setsid sleep 60 & note $!; sleep 0.01; done ) &
    note $$; echo $TMPDIR >tmp; until [ $(wc -l <pids) -gt 8 ]; do sleep 0.01; done; echo up; wait"#;

fn survivors(world: &World) -> Vec<u32> {
    let pids = world.read("pids").unwrap();
    pids.lines().map(|pid| pid.parse().unwrap()).filter(|pid| is_alive(*pid)).collect()
}

fn scratch_is_gone(world: &World) -> bool {
    !fs::exists(world.read("tmp").unwrap().trim()).unwrap()
}

#[test]
fn nothing_is_left_when_stop_returns() {
    let world = World::new();
    let id = world.sh("-b", ESCAPING).id();
    world.until_printed(&id, "up");
    assert!(survivors(&world).len() > 5);
    assert_eq!(world.run(&format!("stop --json {id}")).json()["cause"], "stop");
    assert!(survivors(&world).is_empty() && scratch_is_gone(&world));
}

#[test]
fn nothing_is_left_when_the_host_is_killed() {
    let world = World::new();
    let id = world.sh("-b", ESCAPING).id();
    world.until_printed(&id, "up");
    world.kill_session();
    eventually("their end", || {
        (survivors(&world).is_empty() && scratch_is_gone(&world)).then_some(())
    });
    assert_eq!(world.task(&id)["cause"], "lost");

    let world = World::new();
    let mut foreground = world.command("sh").arg(ESCAPING).spawn().unwrap();
    eventually("the script", || world.read("pids").filter(|pids| pids.lines().count() > 8));
    signal(foreground.id(), Signal::KILL);
    foreground.wait().unwrap();
    eventually("their end", || survivors(&world).is_empty().then_some(()));
}

#[test]
fn nothing_is_left_when_the_supervisor_is_killed() {
    let world = World::new();
    let id = world.sh("-b", &format!("echo $PPID >supervisor; {ESCAPING}")).id();
    world.until_printed(&id, "up");
    signal(world.read("supervisor").unwrap().trim().parse().unwrap(), Signal::KILL);
    assert!(world.wait(&id)["error"].as_str().unwrap().contains("supervisor was killed"));
    eventually("their end", || survivors(&world).is_empty().then_some(()));
    fs::remove_dir_all(world.read("tmp").unwrap().trim()).unwrap();
    assert_eq!(world.wait(&world.sh("-b", "true").id())["status"], "completed");
}

#[test]
fn a_stop_is_polite_first() {
    let world = World::new();
    let id = world
        .sh("-b", "( trap 'sleep 0.2; echo tidied; exit' TERM; echo up; sleep 60 & wait ) & wait")
        .id();
    world.until_printed(&id, "up");
    world.run(&format!("stop {id}")).ok();
    assert_eq!(world.logs(&id), "up\ntidied\n");
}

#[test]
fn a_leftover_is_killed_at_once_and_reported() {
    let world = World::new();
    world
        .sh("", "sleep 600 & echo $! >pids; echo done")
        .ok()
        .prints("done\n")
        .says("outlived the command were killed");
    assert!(survivors(&world).is_empty());
    // A plugin that forgets its command does not leave it running either.
    world.write("out/.keep", "");
    world.run("run --allow Bash --allow Edit(out) @worker leave 'echo $$ >out/pid; sleep 600' exec 'sleep 0.3'").ok();
    assert!(!is_alive(world.read("out/pid").unwrap().trim().parse().unwrap()));
}

#[test]
fn the_scratch_folder_is_deleted_whatever_is_in_it() {
    let world = World::new();
    world.sh("", "echo $TMPDIR >tmp; mkdir -p $TMPDIR/a/b; touch $TMPDIR/a/b/c; chmod 0 $TMPDIR/a/b $TMPDIR/a; ln -s $PWD $TMPDIR/link").clean();
    assert!(scratch_is_gone(&world));
}

#[test]
fn a_script_is_in_no_processs_arguments() {
    let world = World::new();
    let script = format!("until ! pgrep -f token-{}; do sleep 0.1; done", std::process::id());
    world.sh("--timeout 60s", &script).clean();
    assert_eq!(world.wait(&world.sh("-b --timeout 60s", &script).id())["status"], "completed");
}

#[tokio::test(flavor = "multi_thread")]
async fn when_a_stop_races_an_exit_a_real_exit_is_kept() {
    let world = World::new();
    let host = builder(&world, "'Bash'").pool(8).build().unwrap();
    let mut queue = host.notifications();
    let (mut kept, mut stopped, mut delay) = (0, 0, std::time::Duration::from_millis(3));
    for _ in 0..1000 {
        let id = host.start(TaskSpec::shell("exit 7").background()).await.unwrap();
        std::thread::sleep(delay);
        let record = host.stop(id).await.unwrap();
        // Each outcome moves the next stop towards the moment of the exit.
        match (record.cause.unwrap(), record.exit_code) {
            (Cause::Exit, Some(7)) => (kept, delay) = (kept + 1, delay * 19 / 20),
            (Cause::Stop, None) => (stopped, delay) = (stopped + 1, delay * 21 / 20),
            other => panic!("{other:?}: {:?}", record.error),
        }
        assert_eq!(queue.next().await.unwrap().task, id);
    }
    assert!(
        kept > 100 && stopped > 100 && host.summary().unread == 0,
        "{kept} kept, {stopped} stopped"
    );
}
