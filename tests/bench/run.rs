//! `bghost run` beside `wasmtime run`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::measure::{Bench, compare, guest, in_turns, row, status_field, time_command};

const PEER: &str = "`wasmtime run`";

pub(crate) fn start(bench: &Bench) {
    for (name, what, rounds, first_rounds, target) in [
        ("hello", "64 KB Rust component", 300, 15, "2× faster"),
        ("python", "18 MB Python component", 30, 1, "10× faster"),
    ] {
        let line = format!("run {}", guest(name));
        let cold = |mut command: Command, cache| {
            fs::remove_dir_all(bench.path(cache)).ok();
            time_command(&mut command)
        };
        let first = in_turns(
            first_rounds,
            || cold(bench.bghost(&line), "bghost"),
            || cold(bench.wasmtime(&line), "cache"),
        );
        let cached = in_turns(
            rounds,
            || time_command(&mut bench.bghost(&line)),
            || time_command(&mut bench.wasmtime(&line)),
        );
        compare(&format!("`run`, {what}, cached"), cached, PEER, target);
        compare(&format!("`run`, {what}, first run"), first, PEER, "level");
    }

    let line = format!("run {} print ready line", guest("probe"));
    let (ours, theirs) =
        in_turns(5, || peak_memory(bench.bghost(&line)), || peak_memory(bench.wasmtime(&line)));
    let ratio = format!("{:.0}%", 100.0 * ours / theirs);
    row(
        "Peak memory, small Rust component",
        &format!("{ours:.1} MiB"),
        &format!("{PEER}: {theirs:.1} MiB"),
        &ratio,
        "no more",
    );
}

/// In MiB, read while the guest waits for its last line.
fn peak_memory(mut command: Command) -> f64 {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    let peak =
        status_field(&fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap(), "VmHWM");
    child.wait().unwrap();
    peak / 1024.0
}

/// What the gate and the streams cost on real work.
pub(crate) fn io(bench: &Bench) {
    for n in 0..10_000 {
        let folder = bench.path(&format!("work/tree/{}/{}", n / 1000, n / 100));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{n}.txt")), "some text\n".repeat(n % 300)).unwrap();
    }
    fs::create_dir(bench.path("work/flat")).unwrap();
    (0..5_000).for_each(|n| fs::write(bench.path(&format!("work/flat/{n}")), "x").unwrap());
    fs::write(
        bench.path("work/large"),
        "a line of a log, about as long as most of them are\n".repeat(2_000_000),
    )
    .unwrap();

    let [probe, module, go] = ["probe", "probe-p1", "go"].map(guest);
    let files: String =
        (0..10_000).map(|n| format!(" read tree/{}/{}/{n}.txt", n / 1000, n / 100)).collect();
    for (what, program) in [
        ("Reading 10,000 files, component", format!("{probe}{files}")),
        ("Reading 10,000 files, module", format!("{module}{files}")),
        ("Listing and reading a folder of 5,000, Go", format!("{go} flat")),
        ("Writing 50 MB in 1 KiB pieces, component", format!("{probe} fill out 50000")),
        ("Copying 100 MB from stdin to stdout, component", format!("{probe} cat")),
        ("Copying 100 MB from stdin to stdout, module", format!("{module} cat")),
    ] {
        let time = |mut command: Command| {
            time_command(command.stdin(File::open(bench.path("work/large")).unwrap()))
        };
        let ours = format!("run --allow Edit(.) --deny Read(**/.env) {program}");
        let times = in_turns(
            3,
            || time(bench.bghost(&ours)),
            || time(bench.wasmtime(&format!("run --dir .::/ {program}"))),
        );
        compare(what, times, PEER, "");
    }
}
