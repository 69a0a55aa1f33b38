//! Load, crashes and faults. `cargo xtask stress` runs them at full size on a release build, and
//! the other tests take a short part with a fixed seed.

mod crashes;
mod faults;
mod load;
mod unruly;

use std::collections::HashMap;
use std::{env, fs};

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::support::{World, eventually, guest, is_alive};

/// Set, to the seed, for a run at full size.
const FULL: &str = "BGHOST_STRESS";

fn size<T>(short: T, full: T) -> T {
    if env::var_os(FULL).is_some() { full } else { short }
}

/// One of the seed's sequences.
fn dice(sequence: u64) -> StdRng {
    let seed: u64 = env::var(FULL).map_or(2027, |seed| seed.parse().expect("a number"));
    StdRng::seed_from_u64(seed.rotate_left(40) ^ sequence)
}

/// A world whose commands keep their temporary folders where they can be counted.
fn world() -> World {
    World::new().with("TMPDIR", "$ROOT/outside")
}

fn worker(steps: &str) -> Value {
    let args = shlex::split(steps).unwrap();
    json!({"plugin": guest("worker"), "args": args, "background": true, "allow": ["Bash"]})
}

fn shell(script: &str) -> Value {
    json!({"plugin": "shell", "args": [script], "background": true})
}

fn with(mut spec: Value, field: &str, value: Value) -> Value {
    spec[field] = value;
    spec
}

fn processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The processes below `pid`, zombies included.
fn descendants(pid: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for process in processes() {
        children.entry(status(process, "PPid") as u32).or_default().push(process);
    }
    let (mut found, mut next) = (children.remove(&pid).unwrap_or_default(), 0);
    while let Some(process) = found.get(next) {
        found.extend(children.remove(process).unwrap_or_default());
        next += 1;
    }
    found
}

/// The live processes that run in the workspace, whoever their parent is by now.
fn commands_in(world: &World) -> Vec<u32> {
    let is_inside = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(world.path("")))
    };
    processes().filter(is_inside).filter(|pid| is_alive(*pid)).collect()
}

/// A number from `/proc/PID/status`, or 0 if the process has gone.
fn status(pid: u32, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// What a host holds.
#[derive(Debug, Clone, Copy)]
struct Holdings {
    processes: usize,
    descriptors: u64,
    threads: u64,
    mebibytes: u64,
}

impl Holdings {
    fn of(pid: u32) -> Self {
        // Only root may list the folder. Anyone may see its size, which from Linux 6.2 is the count.
        let folder = format!("/proc/{pid}/fd");
        let listed = fs::read_dir(&folder).map(|entries| entries.count() as u64);
        Self {
            processes: descendants(pid).len(),
            descriptors: listed.unwrap_or_else(|_| fs::metadata(folder).unwrap().len()),
            threads: status(pid, "Threads"),
            mebibytes: status(pid, "RssAnon") >> 10,
        }
    }

    /// Waits until the host holds no more than this again, give or take its allocator's slack.
    #[track_caller]
    fn await_return(self, pid: u32) -> Self {
        let mut last = String::new();
        eventually("the host to let go", || {
            let now = Self::of(pid);
            let told = format!("{self:?} before, {now:?} now");
            if last != told {
                eprintln!("{told}");
                last = told;
            }
            (now.processes <= self.processes
                && now.descriptors <= self.descriptors
                && now.threads <= self.threads
                && now.mebibytes <= self.mebibytes + 48)
                .then_some(now)
        })
    }
}
