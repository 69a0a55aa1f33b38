//! Monitors, beside grep, ripgrep, jq and a filter under bare wasmtime.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use wasmtime::component::{Component, Linker, Val};
use wasmtime::{Engine, Store};

use crate::measure::{
    BGHOST, Bench, compare, guest, in_turns, median, repository, row, status_field, time,
    time_command,
};

/// About `size` bytes of lines, each made from a number that is random but the same in every run.
fn lines(size: usize, line: impl Fn(u64) -> String) -> String {
    let (mut text, mut state) = (String::with_capacity(size + 1000), 1u64);
    while text.len() < size {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        text += &line(state >> 24);
    }
    text
}

fn level(n: u64) -> &'static str {
    if n.is_multiple_of(5003) { "ERROR" } else { ["INFO", "DEBUG", "WARN"][(n % 3) as usize] }
}

fn log_line(n: u64) -> String {
    let what = [
        "GET /api/users",
        "POST /api/orders/checkout",
        "cache miss for key",
        "réessai de la requête",
    ];
    let (minute, what, millis) = (n % 60, what[(n / 7 % 4) as usize], n / 11 % 1000);
    format!(
        "2027-01-02T10:{minute:02}:00Z {} worker-{} {what} id={n:x} took {millis}ms\n",
        level(n),
        n % 16
    )
}

pub(crate) fn throughput(bench: &Bench) {
    let log = lines(214_000_000, log_line);
    fs::write(bench.path("work/log"), &log).unwrap();
    let json = |n: u64| {
        let (level, millis) = (level(n), n % 1000);
        format!(
            "{{\"level\":\"{level}\",\"msg\":\"request {n:x} done\",\"req\":{{\"ms\":{millis},\"tags\":[\"a\",\"b\"]}}}}\n"
        )
    };
    fs::write(bench.path("work/json"), lines(51_000_000, json)).unwrap();
    // Into a file, since grep stops at the first match when its output is /dev/null.
    let piped = |file: &str, command: &str, out: &str| {
        time_command(bench.command("bash", "-c").arg(format!("cat {file} | {command} > {out}")))
    };
    let race = |what: &str, file: &str, ours: &str, (peer, command): (&str, &str), target| {
        let ours = format!("{} monitor {ours} -", *BGHOST);
        let times = in_turns(5, || piped(file, &ours, "ours"), || piped(file, command, "theirs"));
        time_command(&mut bench.command("cmp", "ours theirs"));
        compare(what, times, peer, target);
    };
    let tool =
        |name: &str| repository(&format!("target/tools/{name}/bin/{name}")).display().to_string();
    for pattern in ["ERROR", "ERROR|FATAL|panicked", "checkout id=[0-9a-f]*00 took 9[0-9]+ms$"] {
        let (what, ours) = (
            format!("`--match '{}'`, 214 MB", pattern.replace('|', "\\|")),
            format!("--match '{pattern}'"),
        );
        race(
            &what,
            "log",
            &ours,
            ("grep", &format!("grep -E --line-buffered '{pattern}'")),
            "1.5× faster",
        );
        race(
            "The same",
            "log",
            &ours,
            ("ripgrep", &format!("{} --line-buffered '{pattern}'", tool("rg"))),
            "level",
        );
    }
    for (what, from, to) in
        [("CRLF", "\n", "\r\n"), ("a colour on each line", " worker", "\x1b[1;32m worker\x1b[0m")]
    {
        fs::write(bench.path("work/marked"), log.replace(from, to)).unwrap();
        let ours = format!("{} monitor --match ERROR -", *BGHOST);
        let theirs = format!("{} --line-buffered ERROR", tool("rg"));
        let times =
            in_turns(5, || piped("marked", &ours, "ours"), || piped("marked", &theirs, "theirs"));
        compare(
            &format!("`--match 'ERROR'`, with {what}"),
            times,
            "ripgrep, which leaves them in",
            "",
        );
    }
    for (ours, theirs, target) in
        [("level=ERROR", ".level == \"ERROR\"", "10× faster"), ("req.ms>998", ".req.ms > 998", "")]
    {
        let jq = format!("{} --unbuffered -c 'select({theirs})'", tool("jq"));
        race(
            &format!("`json {ours}`, 51 MB"),
            "json",
            &format!("--filter 'json {ours}'"),
            ("jq", &jq),
            target,
        );
    }
    let ours = format!("{} monitor --filter {} -", *BGHOST, guest("slow-filter"));
    let from_pipe = || {
        let mut cat = bench.command("cat", "log").stdout(Stdio::piped()).spawn().unwrap();
        (bare_filter(cat.stdout.take().unwrap()), cat.wait().unwrap()).0
    };
    let times = in_turns(3, || piped("log", &ours, "ours"), from_pipe);
    let work = "A filter that reads every line, 214 MB";
    compare(work, times, "bare wasmtime", "90% of its speed");
    compare("The same", (times.0, bare_filter(log.as_bytes())), "bare wasmtime, from memory", "");
}

/// The seconds that the same guest takes with no host around it.
fn bare_filter(log: impl Read) -> f64 {
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest("slow-filter")).unwrap();
    let (mut linker, mut store) = (Linker::new(&engine), Store::new(&engine, ()));
    linker.define_unknown_imports_as_traps(&component).unwrap();
    store.set_hostcall_fuel(usize::MAX);
    let instance = linker.instantiate(&mut store, &component).unwrap();
    let interface = component.get_export_index(None, "bghost:plugin/filtering@0.1.0");
    let mut call = |name: &str, argument: Val| {
        let function = component.get_export_index(interface.as_ref(), name).unwrap();
        let function = instance.get_func(&mut store, function).unwrap();
        function.call(&mut store, &[argument], &mut [Val::Bool(false)]).unwrap();
    };
    call("start", Val::List(Vec::new()));
    time(|| {
        let mut log = BufReader::with_capacity(64 << 10, log);
        while let Ok(start @ [_, ..]) = log.fill_buf() {
            let mut chunk = start.to_vec();
            log.consume(chunk.len());
            log.read_until(b'\n', &mut chunk).unwrap();
            call("push", Val::String(String::from_utf8(chunk).unwrap()));
        }
    })
}

pub(crate) fn latency(bench: &Bench) {
    const LINE: &[u8] = b"an ERROR\n";
    // The median time from writing a line to `file`, or else to the command, until it prints one.
    let through = |mut command: Command, file: Option<&File>| {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let took = median((0..300).map(|_| {
            sleep(Duration::from_millis(3));
            time(|| {
                file.map_or_else(|| input.write_all(LINE), |mut file| file.write_all(LINE))
                    .unwrap();
                output.read_line(&mut String::new()).unwrap();
            })
        }));
        drop((input, output));
        child.wait().unwrap();
        took
    };
    let hop = |command| through(command, None);
    let old = File::create(bench.path("work/old.log")).unwrap();
    let tail = through(
        bench.command("bash", "-c 'tail -n +1 -F old.log | grep -m 300 --line-buffered ERROR'"),
        Some(&old),
    );
    let grep = hop(bench.command("grep", "--line-buffered ERROR"));
    compare(
        "A line until its event, foreground",
        (hop(bench.bghost("monitor --match ERROR -")), grep),
        "grep",
        "within 3×",
    );

    let (pid, mut rpc) = bench.session();
    let mut file = File::create(bench.path("work/app.log")).unwrap();
    time_command(&mut bench.bghost("monitor --batch 1ms --rate 1ms --match ERROR --file app.log"));
    let notified = median((0..300).map(|_| {
        sleep(Duration::from_millis(3));
        let mut seq = Default::default();
        let took = time(|| {
            file.write_all(LINE).unwrap();
            seq = rpc.notification()["seq"].take();
        });
        rpc.call("queue/ack", &serde_json::json!({ "seq": seq }));
        took
    }));
    compare(
        "A file's line until its notification, over the socket",
        (notified, grep),
        "grep",
        "within 3×",
    );
    compare("The same", (notified, tail), "`tail -F` and grep", "");

    time_command(&mut bench.bghost("monitor --pipe --max-output 10MiB --filter changes yes"));
    let memory = |seconds| {
        sleep(Duration::from_secs(seconds));
        status_field(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), "VmRSS") / 1024.0
    };
    let (early, late) = (memory(2), memory(8));
    row(
        "The session after 10 s of an endless stream",
        &format!("{late:.0} MiB"),
        &format!("after 2 s: {early:.0} MiB"),
        "",
        "flat",
    );
}
