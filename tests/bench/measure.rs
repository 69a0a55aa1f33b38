//! A scratch folder, clocks, and the rows of the table.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) static BGHOST: LazyLock<String> =
    LazyLock::new(|| installed(env!("CARGO_BIN_EXE_bghost")));
static WASMTIME: LazyLock<String> =
    LazyLock::new(|| installed(repository("target/tools/wasmtime/bin/wasmtime")));

/// A copy of a program, as an installation makes. The file that a linker has just written lies in
/// memory in smaller pieces, and starts more slowly.
fn installed(program: impl AsRef<Path>) -> String {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(program.as_ref().file_name().unwrap());
    fs::remove_file(&copy).ok();
    fs::copy(program, &copy).unwrap();
    copy.display().to_string()
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

pub(crate) fn guest(name: &str) -> String {
    repository(&format!("target/guests/{name}.wasm")).display().to_string()
}

/// A folder with `work/` to run in, and empty caches for every program.
pub(crate) struct Bench(TempDir);

impl Bench {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("work")).unwrap();
        Self(folder)
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(shlex::split(line).unwrap()).current_dir(self.path("work"));
        command.env("BGHOST_HOME", self.path("bghost")).env("XDG_CACHE_HOME", self.path("cache"));
        // cargo sets this, and it makes every start search more folders for libc.
        command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null()).stdout(Stdio::null());
        command
    }

    pub(crate) fn wasmtime(&self, line: &str) -> Command {
        self.command(&*WASMTIME, line)
    }

    pub(crate) fn bghost(&self, line: &str) -> Command {
        self.command(&*BGHOST, line)
    }

    /// Starts the session, and returns its process ID and a connection.
    pub(crate) fn session(&self) -> (u64, Rpc) {
        let output = self.bghost("session start --json").stdout(Stdio::piped()).output().unwrap();
        let status: Value = serde_json::from_slice(&output.stdout).unwrap();
        let socket = UnixStream::connect(status["socket"].as_str().unwrap()).unwrap();
        (
            status["pid"].as_u64().unwrap(),
            Rpc { socket: BufReader::new(socket), notifications: VecDeque::new() },
        )
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.bghost("session stop").status().ok();
    }
}

pub(crate) struct Rpc {
    socket: BufReader<UnixStream>,
    notifications: VecDeque<Value>,
}

impl Rpc {
    fn read(&mut self) -> Value {
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub(crate) fn call(&mut self, method: &str, params: &Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        self.socket.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        loop {
            match self.read() {
                message if message.get("method").is_some() => self.notifications.push_back(message),
                mut response => {
                    assert!(response.get("error").is_none(), "{response}");
                    return response["result"].take();
                }
            }
        }
    }

    pub(crate) fn notification(&mut self) -> Value {
        self.notifications.pop_front().unwrap_or_else(|| self.read())["params"].take()
    }
}

/// Seconds.
pub(crate) fn time(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub(crate) fn time_command(command: &mut Command) -> f64 {
    time(|| assert!(command.status().unwrap().success(), "{command:?} failed"))
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The medians of two measurements taken in turns, so that drift hits both alike. The first round
/// only warms up.
pub(crate) fn in_turns(
    rounds: usize,
    mut ours: impl FnMut() -> f64,
    mut theirs: impl FnMut() -> f64,
) -> (f64, f64) {
    let (ours, theirs): (Vec<f64>, Vec<f64>) =
        (0..=rounds).map(|_| (ours(), theirs())).skip(1).unzip();
    (median(ours), median(theirs))
}

/// A field of `/proc/PID/status`, as its number.
pub(crate) fn status_field(status: &str, field: &str) -> f64 {
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_start_matches(':').split_whitespace().next().unwrap().parse().unwrap()
}

pub(crate) fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub(crate) fn row(work: &str, ours: &str, theirs: &str, ratio: &str, target: &str) {
    println!("| {work} | {ours} | {theirs} | {ratio} | {target} |");
}

/// A row of two times.
pub(crate) fn compare(work: &str, (ours, theirs): (f64, f64), peer: &str, target: &str) {
    let ratio = match theirs / ours {
        ratio @ 1.0.. => format!("{ratio:.2}× faster"),
        ratio => format!("{:.2}× slower", 1.0 / ratio),
    };
    row(work, &seconds(ours), &format!("{peer}: {}", seconds(theirs)), &ratio, target);
}
