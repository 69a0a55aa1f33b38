//! A throwaway workspace to run bghost in, and ways to look at what it did.

pub(crate) mod model;
mod outcome;
mod rpc;
mod server;
mod terminal;

use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Once, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) use self::outcome::Outcome;
pub(crate) use self::rpc::Rpc;
pub(crate) use self::server::{Server, hang_up, respond};
pub(crate) use self::terminal::Terminal;

/// A component and a module that behave alike.
pub(crate) const PROBES: [&str; 2] = ["@probe", "@probe-p1"];
/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// The unprivileged run works from a copy, since its user may be unable to enter the checkout.
fn copy() -> Option<PathBuf> {
    env::var_os("BGHOST_TEST_COPY").map(PathBuf::from)
}

pub(crate) fn repository() -> PathBuf {
    copy()
        .unwrap_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().into())
}

pub(crate) fn bghost() -> String {
    env::var("BGHOST_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_bghost").to_owned())
}

/// The path of a test guest, or of a committed plugin.
pub(crate) fn guest(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    let [committed, built] = ["plugins", "target/guests"]
        .map(|folder| repository().join(format!("{folder}/{name}.wasm")));
    if committed.exists() {
        return committed;
    }
    if !built.exists() {
        BUILD.call_once(|| {
            _ = Command::new("cargo").args(["xtask", "guests"]).current_dir(repository()).status()
        });
    }
    assert!(built.exists(), "the {name} guest is missing; `cargo xtask guests` builds it");
    built
}

/// Waits until `check` gives a value.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let since = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(since.elapsed() < PATIENCE / 4, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A zombie counts as gone: nothing may be there to reap it.
pub(crate) fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
}

/// `work/` is the workspace, `outside/` lies beside it, `user/` is HOME and `bghost/` BGHOST_HOME.
pub(crate) struct World {
    _folder: TempDir,
    pub(crate) root: PathBuf,
    /// More variables for all that runs in it.
    pub(crate) variables: Vec<(&'static str, String)>,
}

impl World {
    /// A world that shares compiled code with the other tests.
    pub(crate) fn new() -> Self {
        let world = Self::with_own_cache();
        let shared = env::temp_dir()
            .join(format!("bghost-test-cache-{}", rustix::process::getuid().as_raw()));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&shared).unwrap();
        symlink(shared, world.root.join("bghost/cache")).unwrap();
        world
    }

    /// A world for each version of Landlock, as far as the kernel has them.
    pub(crate) fn at_each_abi() -> impl Iterator<Item = Self> {
        (1..=9).map(|abi| Self::new().with("BGHOST_LANDLOCK_ABI", &abi.to_string()))
    }

    pub(crate) fn with(mut self, variable: &'static str, value: &str) -> Self {
        self.variables.push((variable, self.expand(value)));
        self
    }

    pub(crate) fn with_own_cache() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["work", "outside", "user", "bghost"] {
            fs::DirBuilder::new().mode(0o700).create(root.join(name)).unwrap();
        }
        Self { _folder: folder, root, variables: Vec::new() }
    }

    /// A path in the workspace.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.join("work").join(path)
    }

    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub(crate) fn wat(&self, path: &str, text: &str) -> &Self {
        self.write(path, wat::parse_str(text).unwrap())
    }

    pub(crate) fn link(&self, path: &str, target: &str) -> &Self {
        symlink(self.expand(target), self.path(path)).unwrap();
        self
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// Replaces `$ROOT`, and a leading `@name` by that guest's path.
    pub(crate) fn expand(&self, word: &str) -> String {
        match word.strip_prefix('@') {
            Some(name) => guest(name).display().to_string(),
            None => word.replace("$ROOT", self.root.to_str().unwrap()),
        }
    }

    /// `program` in the workspace, with this world's variables and no others.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().env("PATH", env::var_os("PATH").unwrap());
        command.env("HOME", self.root.join("user")).env("BGHOST_HOME", self.root.join("bghost"));
        command.envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn words(&self, line: &str) -> Vec<String> {
        shlex::split(line).unwrap().iter().map(|word| self.expand(word)).collect()
    }

    /// bghost with the arguments in `line`, which is split as a shell would.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(&bghost());
        command.args(self.words(line));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Outcome {
        run(&mut self.command(line))
    }

    /// `bghost sh` with `flags` and `script`.
    pub(crate) fn sh(&self, flags: &str, script: &str) -> Outcome {
        run(self.command(&format!("sh {flags}")).arg(self.expand(script)))
    }

    /// Sets up a server for `localhost` whose certificate is the file `cert` in the workspace.
    #[allow(deprecated, reason = "it is the provider that bghost has")]
    pub(crate) fn tls(&self) -> Arc<ServerConfig> {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert \
                       -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        run(self.program("openssl").args(self.words(request))).ok();
        let certificate = CertificateDer::from_pem_file(self.path("cert")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.path("key")).unwrap();
        let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        builder.with_single_cert(vec![certificate], key).unwrap().into()
    }

    /// Whether any of bghost's own files, such as the journal or an output, holds `text`.
    pub(crate) fn has_stored(&self, text: &str) -> bool {
        run(self.program("grep").args(["-rqF", text]).arg(self.root.join("bghost/state"))).code
            == Some(0)
    }

    /// Whether commands get a mount namespace here.
    pub(crate) fn has_mounts(&self) -> bool {
        let report = self.run("doctor --json").ok().json();
        report
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row["name"] == "deny inside allow" && row["status"] == "enforced")
    }

    pub(crate) fn run_with_input(&self, line: &str, input: Vec<u8>) -> Outcome {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::spawn(move || stdin.write_all(&input));
        finish(child, line)
    }

    /// A bash script, in which `bghost` is the one under test and `$probe` and `$worker` are guests.
    pub(crate) fn script(&self, script: &str) -> Outcome {
        let mut bash = self.program("bash");
        bash.arg("-c").arg(format!("bghost() {{ \"$BGHOST\" \"$@\"; }}\n{}", self.expand(script)));
        run(bash.env("BGHOST", bghost()).envs(["probe", "worker"].map(|name| (name, guest(name)))))
    }

    /// Starts `run -b` with the rest of `line`, and returns the task's ID.
    #[track_caller]
    pub(crate) fn start(&self, line: &str) -> String {
        self.run(&format!("run -b {line}")).id()
    }

    #[track_caller]
    pub(crate) fn task(&self, id: &str) -> Value {
        self.run(&format!("tasks --json {id}")).ok().json()
    }

    #[track_caller]
    pub(crate) fn tasks(&self) -> Vec<Value> {
        self.run("tasks --json").ok().json().as_array().unwrap().clone()
    }

    /// Waits for the task's end, which is then not announced.
    #[track_caller]
    pub(crate) fn wait(&self, id: &str) -> Value {
        self.run(&format!("wait --json {id}")).json()
    }

    /// Waits until the task has `status`, without taking its notification.
    #[track_caller]
    pub(crate) fn until(&self, id: &str, status: &str) -> Value {
        eventually(status, || Some(self.task(id)).filter(|task| task["status"] == status))
    }

    #[track_caller]
    pub(crate) fn logs(&self, id: &str) -> String {
        self.run(&format!("logs {id}")).ok().stdout.clone()
    }

    #[track_caller]
    pub(crate) fn until_printed(&self, id: &str, text: &str) {
        eventually(text, || self.logs(id).contains(text).then_some(()));
    }

    #[track_caller]
    pub(crate) fn events(&self) -> Vec<Value> {
        self.run("events --json").ok().json_lines()
    }

    /// Starts the session if need be, and returns its status.
    #[track_caller]
    pub(crate) fn session(&self) -> Value {
        self.run("session start --json").ok().json()
    }

    pub(crate) fn session_pid(&self) -> u32 {
        self.session()["pid"].as_u64().unwrap() as u32
    }

    pub(crate) fn kill_session(&self) {
        let pid = self.session_pid();
        signal(pid, Signal::KILL);
        // Its other threads outlive the first, and hold the socket until they are gone too.
        let threads = || fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
        eventually("the host's death", || (!is_alive(pid) && threads() <= 1).then_some(()));
    }
}

pub(crate) fn run(command: &mut Command) -> Outcome {
    finish(command.spawn().unwrap(), &format!("{:?}", command.get_args().collect::<Vec<_>>()))
}

/// Waits for a process, and kills it if it hangs.
pub(crate) fn finish(child: Child, what: &str) -> Outcome {
    let (pid, (done, output)) = (child.id(), mpsc::channel());
    thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    match output.recv_timeout(PATIENCE) {
        Ok(output) => Outcome::new(what, output),
        Err(_) => {
            signal(pid, Signal::KILL);
            panic!("{what} hangs");
        }
    }
}
