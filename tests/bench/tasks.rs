//! The task table: what a task costs, alone and among thousands.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use bghost::policy::Policy;
use bghost::{Host, TaskSpec};
use serde_json::json;
use wasmtime::component::{Component, Linker, Val};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, Store};

use crate::measure::{
    Bench, compare, guest, in_turns, median, repository, row, seconds, status_field, time,
    time_command,
};

/// Runs `work` with an embedded host, on a runtime with a thread for each CPU.
pub(crate) fn embedded<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    bench: &Bench,
    work: impl FnOnce(Host) -> F,
) -> T {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let policy = Policy::parse("bench", "permissions.allow = ['Plugin', 'Bash']").unwrap();
    let builder = Host::builder().policy(policy).workspace(bench.path("work")).pool(64);
    let host = builder.runtime(runtime.handle().clone()).build().unwrap();
    runtime.block_on(runtime.spawn(work(host))).unwrap()
}

/// The median time from `start` to the notification.
pub(crate) async fn round_trip(host: Host, spec: TaskSpec, rounds: usize) -> f64 {
    let (mut queue, mut samples) = (host.notifications(), Vec::new());
    for _ in 0..rounds {
        let (spec, start) = (spec.clone(), Instant::now());
        host.start(spec).await.unwrap();
        queue.next().await.unwrap();
        samples.push(start.elapsed().as_secs_f64());
    }
    assert!(host.list().iter().all(|task| task.exit_code == Some(0)));
    median(samples)
}

pub(crate) fn one(bench: &Bench) {
    // The least that an Extism guest can do to return a result.
    let module = wat::parse_str(
        r#"(module
            (import "extism:host/env" "alloc" (func $alloc (param i64) (result i64)))
            (import "extism:host/env" "store_u8" (func $store (param i64 i32)))
            (import "extism:host/env" "output_set" (func $output (param i64 i64)))
            (memory (export "memory") 17)
            (func (export "answer") (result i32) (local $at i64)
                (call $store (local.tee $at (call $alloc (i64.const 1))) (i32.const 55))
                (call $output (local.get $at) (i64.const 1))
                (i32.const 0)))"#,
    );
    fs::write(bench.path("work/answer.wasm"), module.unwrap()).unwrap();
    let script = format!("{} answer.wasm", repository("tests/bench/extism_task.py").display());
    let extism = |option: &str| {
        let output = bench
            .command(repository("target/tools/python/bin/python"), &format!("{script} {option}"))
            .stdout(Stdio::piped())
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap().trim().parse().unwrap()
    };
    let library =
        || embedded(bench, |host| round_trip(host, TaskSpec::plugin(guest("answer")), 20_000));
    let times = in_turns(3, library, || extism("--wasi"));
    compare(
        "A task that returns a result, start to notification, Rust API",
        times,
        "Extism, with WASI",
        "8× faster",
    );
    compare("The same", in_turns(3, library, || extism("")), "Extism, no WASI", "8× faster");
    compare("The same", in_turns(3, library, bare_instance), "bare wasmtime, pooled", "");

    let (_, mut rpc) = bench.session();
    let start = json!({ "plugin": guest("answer") });
    let over_socket = median(
        (0..3000).map(|_| time(|| _ = (rpc.call("task/start", &start), rpc.notification()))),
    );
    compare(
        "The same over the session's socket, with its journal",
        (over_socket, times.1),
        "Extism, with WASI",
        "",
    );
    drop(rpc);
    let line = format!("run {}", guest("answer"));
    row(
        "`run -b` until it returns",
        &seconds(median((0..300).map(|_| time_command(&mut bench.bghost(&line))))),
        "",
        "",
        "",
    );
}

/// The median time to instantiate, call and free the same guest with no host around it.
fn bare_instance() -> f64 {
    let mut pool = PoolingAllocationConfig::new();
    pool.linear_memory_keep_resident(256 << 10)
        .table_keep_resident(16 << 10)
        .pagemap_scan(Enabled::Auto);
    let engine = Engine::new(Config::new().allocation_strategy(pool)).unwrap();
    let component = Component::from_file(&engine, guest("answer")).unwrap();
    let mut linker = Linker::new(&engine);
    linker.define_unknown_imports_as_traps(&component).unwrap();
    let ready = linker.instantiate_pre(&component).unwrap();
    let interface = component.get_export_index(None, "bghost:plugin/run@0.1.0");
    let run = component.get_export_index(interface.as_ref(), "run").unwrap();
    let once = || {
        let mut store = Store::new(&engine, ());
        let run = ready.instantiate(&mut store).unwrap().get_func(&mut store, run).unwrap();
        run.call(&mut store, &[Val::List(Vec::new())], &mut [Val::Bool(false)]).unwrap();
    };
    median((0..20_000).map(|_| time(once)))
}

pub(crate) fn live(bench: &Bench) {
    const TASKS: usize = 10_000;
    let (pid, mut rpc) = bench.session();
    let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let start = json!({"plugin": guest("worker"), "args": ["emit", "up", "receive"], "background": true, "persistent": true});
    let mut add = || {
        assert_eq!(rpc.call("task/start", &start)["status"], "running");
        let seq = rpc.notification()["seq"].clone();
        rpc.call("queue/ack", &json!({ "seq": seq }));
    };
    add();
    let before = status();
    (1..TASKS).for_each(|_| add());
    let each =
        |field| (status_field(&status(), field) - status_field(&before, field)) / TASKS as f64;
    let memory =
        format!("{:.0} KiB each, and {:.0} KiB of page tables", each("RssAnon"), each("VmPTE"));
    row("10,000 live tasks", &memory, "", "", "under 100 KiB");

    let wake_ups = || -> f64 {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let statuses = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        statuses.map(|status| status_field(&status, "voluntary_ctxt_switches")).sum()
    };
    // Long enough for tokio to retire the thread that loaded the plugin.
    sleep(Duration::from_secs(11));
    let before = wake_ups();
    sleep(Duration::from_secs(5));
    row("Their wake-ups in 5 s", &(wake_ups() - before).to_string(), "", "", "0");
    row("Stopping them all", &seconds(time_command(&mut bench.bghost("stop --all"))), "", "", "");
}

pub(crate) fn stop(bench: &Bench) {
    for (what, step, native) in
        [("spinning", "spin", "while :; do :; done"), ("blocked", "receive", "exec sleep 60")]
    {
        let kill = || {
            let mut child = Command::new("sh").args(["-c", native]).spawn().unwrap();
            sleep(Duration::from_millis(5));
            time(|| _ = child.kill().and_then(|()| child.wait()).unwrap())
        };
        let spec = TaskSpec::plugin(guest("worker")).args([step]).background();
        let ours = embedded(bench, |host| async move {
            let mut samples = Vec::new();
            for _ in 0..200 {
                let id = host.start(spec.clone()).await.unwrap();
                tokio::time::sleep(Duration::from_millis(5)).await;
                let start = Instant::now();
                host.stop(id).await.unwrap();
                samples.push(start.elapsed().as_secs_f64());
            }
            median(samples)
        });
        let theirs = median((0..200).map(|_| kill()));
        compare(
            &format!("Stopping a {what} guest, Rust API"),
            (ours, theirs),
            "SIGKILL and wait",
            "within 3×",
        );

        let (_, mut rpc) = bench.session();
        let start = json!({"plugin": guest("worker"), "args": [step], "background": true});
        let over_socket = median((0..200).map(|_| {
            let task = json!({ "id": rpc.call("task/start", &start)["id"] });
            sleep(Duration::from_millis(5));
            time(|| _ = rpc.call("task/stop", &task))
        }));
        compare(
            "The same over the session's socket",
            (over_socket, theirs),
            "SIGKILL and wait",
            "within 3×",
        );
    }

    bench.bghost("rm --all").status().unwrap();
    let tasks = || median((0..50).map(|_| time_command(&mut bench.bghost("tasks"))));
    let (calm, (_, mut rpc)) = (tasks(), bench.session());
    let start = json!({"plugin": guest("worker"), "args": ["spin"], "background": true, "persistent": true});
    let ids: Vec<_> = (0..32).map(|_| rpc.call("task/start", &start)["id"].clone()).collect();
    compare("`tasks` while 32 guests spin", (tasks(), calm), "none spinning", "");
    let stops = ids.iter().take(9).map(|id| time_command(&mut bench.bghost(&format!("stop {id}"))));
    row("`stop` while 32 guests spin", &seconds(median(stops)), "", "", "");
}

pub(crate) fn queue(bench: &Bench) {
    let start = json!({ "plugin": guest("answer"), "lock": "held" });
    // All are queued behind a lock before any runs, so the line really is that long.
    let per_task = |count: usize| {
        let (_, mut rpc) = bench.session();
        let holder = json!({"plugin": guest("worker"), "args": ["receive"], "background": true, "lock": "held"});
        let holder = json!({ "id": rpc.call("task/start", &holder)["id"] });
        let total = time(|| {
            (0..count).for_each(|_| _ = rpc.call("task/start", &start));
            rpc.call("task/stop", &holder);
            let last = (0..=count).map(|_| rpc.notification()["seq"].take()).last();
            rpc.call("queue/ack", &json!({ "seq": last }));
        });
        total / count as f64
    };
    per_task(500);
    let few = per_task(500);
    compare(
        "Each of 50,000 queued tasks, over the socket",
        (per_task(50_000), few),
        "each of 500",
        "flat",
    );

    let status = fs::read_to_string(format!("/proc/{}/status", bench.session().0)).unwrap();
    let [now, peak] = ["VmRSS", "VmHWM"].map(|field| status_field(&status, field) / 1024.0);
    row(
        "The session after those",
        &format!("{now:.0} MiB"),
        &format!("at its peak: {peak:.0} MiB"),
        "",
        "",
    );

    let bench = &Bench::new();
    let (pid, mut rpc) = bench.session();
    let start = json!({"plugin": guest("worker"), "args": ["print", "x"], "background": false});
    let mut churn = |count: usize| {
        (0..count).for_each(|_| _ = rpc.call("task/start", &start));
        let (status, descriptors) = (
            fs::read_to_string(format!("/proc/{pid}/status")).unwrap(),
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap(),
        );
        format!(
            "{:.0} MiB, {} descriptors, {} threads",
            status_field(&status, "VmRSS") / 1024.0,
            descriptors.count(),
            status_field(&status, "Threads")
        )
    };
    let before = churn(6_000);
    row(
        "A new session after 106,000 tasks",
        &churn(100_000),
        &format!("after 6,000: {before}"),
        "",
        "no growth",
    );
}

pub(crate) fn schedule(bench: &Bench) {
    let (_, mut rpc) = bench.session();
    let lateness = |wait: &mut dyn FnMut(SystemTime)| {
        let due = SystemTime::now() + Duration::from_millis(10);
        wait(due);
        due.elapsed().unwrap().as_secs_f64()
    };
    let mut fire = |due| {
        let at = humantime::format_rfc3339_nanos(due).to_string();
        rpc.call("task/start", &json!({"schedule": {"at": at, "prompt": "now"}}));
        while rpc.notification()["type"] != "fired" {}
    };
    let mut nap = |due: SystemTime| sleep(due.duration_since(SystemTime::now()).unwrap());
    let times = in_turns(100, || lateness(&mut fire), || lateness(&mut nap));
    compare(
        "A schedule's time until its notification, over the socket",
        times,
        "a sleeping thread",
        "",
    );
}
