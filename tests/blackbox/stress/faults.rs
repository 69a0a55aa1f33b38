//! The machine fails the host. A full disk, a removed state folder, `ulimit -v` and a client that
//! never reads are tried in `session`, `limits` and `protocol`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{Holdings, shell, with, worker, world};
use crate::support::{Rpc, World, eventually, guest, run};

#[test]
fn a_removed_workspace_fails_new_commands_and_spares_the_rest() {
    let world = world();
    let mut rpc = Rpc::connect(&world);
    let mut start = |spec| json!({"id": rpc.call("task/start", spec)["id"]});
    let waiting = start(worker("receive result fine"));
    let command = start(with(shell("echo ready; read -r; touch file"), "stdin", true.into()));
    let monitor = start(json!({"monitor": {"file": "app.log"}}));
    world.until_printed(command["id"].as_str().unwrap(), "ready");
    fs::remove_dir_all(world.path("")).unwrap();

    let late = rpc.call("task/start", with(shell("true"), "background", false.into()));
    assert_eq!(late["status"], "failed");
    assert!(late["error"].as_str().unwrap().contains("No such file or directory"), "{late}");
    for (task, field, value) in
        [(waiting, "result", json!("fine")), (command, "exit_code", json!(1))]
    {
        rpc.call("task/send", with(task.clone(), "text", "go".into()));
        assert_eq!(rpc.call("task/wait", task)[field], value);
    }
    assert!(!rpc.call("task/stop", monitor)["cause"].is_null());

    fs::create_dir(world.path("")).unwrap();
    assert_eq!(world.wait(&world.sh("-b", "touch file").id())["exit_code"], 0);
}

#[test]
fn under_a_low_descriptor_limit_tasks_wait_or_fail_with_a_cause() {
    let world = world();
    let status = world.script("ulimit -n 64; bghost session start --json --jobs 100").json();
    let (pid, mut rpc) = (status["pid"].as_u64().unwrap() as u32, Rpc::connect(&world));
    let in_foreground = with(shell("echo fine"), "background", false.into());
    rpc.call("task/start", in_foreground.clone());
    let before = Holdings::of(pid);

    let started: Vec<_> = (0..60).map(|_| rpc.call("task/start", shell("sleep 0.02"))).collect();
    for task in started {
        assert_eq!(rpc.call("task/wait", json!({"id": task["id"]}))["exit_code"], 0);
    }

    let socket = status["socket"].as_str().unwrap();
    let crowd: Vec<_> = (0..60).map(|_| UnixStream::connect(socket).unwrap()).collect();
    let failure = eventually("a want of descriptors", || {
        let request = rpc.request("task/start", in_foreground.clone());
        Some(rpc.response(request)).filter(|answer| answer["result"]["exit_code"] != 0)
    });
    assert!(failure.to_string().contains("Too many open files"), "{failure}");
    drop(crowd);

    before.await_return(pid);
    assert_eq!(rpc.call("task/start", in_foreground)["exit_code"], 0);
}

/// Moves the wall clock of the programs that load it, by the modification time of a file.
const SHIFTED_CLOCK: &str = r#"
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *now) {
    struct stat file;
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && stat(FILE, &file) == 0) now->tv_sec += file.st_mtime - MIDDLE;
    return result;
}"#;

/// A test may not set the machine's clock. The kernel's timers do not follow this one, so what a
/// jump does to a schedule is tried on its timetable, in the runtime's own tests.
#[test]
fn a_clock_that_jumps_moves_no_timeout_and_loses_no_task() {
    const MIDDLE: u64 = 1_000_000_000;
    const DECADE: u64 = 10 * 365 * 86_400;
    let world = World::new();
    world.write("clock.c", SHIFTED_CLOCK);
    let flags = format!(
        r#"-shared -fPIC -o clock.so clock.c -DMIDDLE={MIDDLE} '-DFILE="$ROOT/work/shift"'"#
    );
    run(world.program("gcc").args(world.words(&flags))).ok();
    let world = world.with("LD_PRELOAD", "$ROOT/work/clock.so");
    let shift = |to| {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(to);
        File::create(world.path("shift")).unwrap().set_modified(time).unwrap();
    };

    world.run("session start").ok();
    world.run("session stop").ok();
    for to in [MIDDLE + DECADE, MIDDLE - DECADE] {
        shift(MIDDLE);
        // One that starts by itself keeps none of its starter's variables.
        let mut host = world.command("session host").spawn().unwrap();
        host.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
        let patient = world.start("--timeout 1h @worker print kept receive");
        let hasty = world.start("--timeout 1s @worker receive");
        world.until(&patient, "running");
        shift(to);
        assert_eq!(world.wait(&hasty)["cause"], "timeout");
        world.run("tasks").clean().shows(&patient);
        world.run(&format!("send {patient} go")).clean();
        let ended = world.until(&patient, "completed");
        let later = world.wait(&world.start("@worker"));
        let year = |task: &serde_json::Value| task["started_at"].as_str().unwrap()[..4].to_owned();
        assert_ne!(year(&ended), year(&later));
        assert!(ended["duration_ms"].as_u64().unwrap() < 3_600_000);

        host.kill().and_then(|()| host.wait()).unwrap();
        assert!(world.events().iter().any(|event| event["task"] == *patient));
        assert_eq!(world.logs(&patient), "keptgo\n");
        world.run("session stop").ok();
    }
}

#[test]
fn a_reader_that_never_reads_holds_up_only_its_own_task() {
    let world = world();
    let flooding = world.start("--max-output 1MiB @probe flood");
    let probe = guest("probe").display().to_string();
    let lines = [
        format!("logs -f {flooding}"),
        "events --follow".to_owned(),
        format!("monitor --foreground --task {flooding}"),
        format!("run {probe} flood"),
    ];
    let mut readers = lines.map(|line| world.command(&line).spawn().unwrap());
    let chatty: Vec<_> = (0..40).map(|_| world.start("@worker large 10000")).collect();
    chatty.iter().for_each(|id| _ = world.until(id, "completed"));
    assert_eq!(world.run(&format!("stop --json {flooding}")).ok().json_lines().len(), 1);
    assert!(Holdings::of(world.session_pid()).mebibytes < 256);
    for reader in &mut readers {
        reader.kill().and_then(|()| reader.wait()).unwrap();
    }
}
