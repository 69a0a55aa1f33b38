//! Native commands, beside bubblewrap, pueue, task-spooler and no sandbox at all.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use bghost::TaskSpec;
use serde_json::json;

use crate::measure::{
    Bench, Rpc, compare, guest, in_turns, median, repository, time, time_command,
};
use crate::tasks::{embedded, round_trip};

const BUBBLEWRAP: &str = "bubblewrap `--unshare-all`";

pub(crate) fn one(bench: &Bench) {
    let line = format!(
        "--unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp \
         --bind {0} {0} bash -c true",
        bench.path("work").display()
    );
    let bubblewrap =
        || time_command(&mut bench.command(repository("target/tools/bwrap/bin/bwrap"), &line));
    let library = || embedded(bench, |host| round_trip(host, TaskSpec::shell("true"), 300));
    let many_bubblewraps = || median((0..300).map(|_| bubblewrap()));
    let times = in_turns(3, library, many_bubblewraps);
    compare("`bash -c true`, start to notification, Rust API", times, BUBBLEWRAP, "2× faster");
    let bare = median((0..300).map(|_| time_command(&mut bench.command("bash", "-c true"))));
    compare("The same", (times.0, bare), "no sandbox", "");
    let whole = in_turns(300, || time_command(&mut bench.bghost("sh true")), bubblewrap);
    compare("`bghost sh true`, the whole process", whole, BUBBLEWRAP, "level");
    compare("The same", (whole.0, sandbox_runtime(bench)), "sandbox-runtime", "");

    let (_, mut rpc) = bench.session();
    let (alone, theirs) = in_turns(3, || over_socket(&mut rpc), many_bubblewraps);
    compare("`bash -c true` over the session's socket", (alone, theirs), BUBBLEWRAP, "2× faster");
    let idle = json!({"plugin": guest("worker"), "args": ["receive"], "background": true, "persistent": true});
    (0..10_000).for_each(|_| _ = rpc.call("task/start", &idle));
    compare("Among 10,000 live tasks", (over_socket(&mut rpc), alone), "alone", "flat");
    for n in 0..1_000_000 {
        let folder = bench.path(&format!("work/{}/{}", n / 100_000, n / 1000));
        (n % 1000 == 0).then(|| fs::create_dir_all(&folder).unwrap());
        File::create(folder.join(n.to_string())).unwrap();
    }
    // Or the kernel is still writing them out during the measurement.
    bench.command("sync", "--file-system .").status().unwrap();
    compare(
        "And with a million files in the workspace",
        (over_socket(&mut rpc), alone),
        "alone",
        "flat",
    );
}

fn sandbox_runtime(bench: &Bench) -> f64 {
    let tools =
        ["bwrap", "rg", "socat"].map(|name| repository(&format!("target/tools/{name}/bin")));
    let path = env::var_os("PATH").unwrap();
    let path = env::join_paths(tools.into_iter().chain(env::split_paths(&path))).unwrap();
    let mut srt = bench.command(repository("target/tools/srt/node_modules/.bin/srt"), "true");
    median((0..9).map(|_| time_command(srt.env("PATH", &path))))
}

fn over_socket(rpc: &mut Rpc) -> f64 {
    let start = json!({"plugin": "shell", "args": ["true"], "background": true});
    median((0..500).map(|_| {
        time(|| {
            rpc.call("task/start", &start);
            let finished = rpc.notification();
            assert_eq!(finished["status"], "completed");
            rpc.call("queue/ack", &json!({ "seq": finished["seq"] }));
        })
    }))
}

/// A named pipe in the workspace, for a command to say that it has got somewhere.
struct Bell(File);

impl Bell {
    const RING: &str = "echo > bell";

    fn new(bench: &Bench) -> Self {
        bench.command("mkfifo", "bell").status().unwrap();
        Self(File::options().read(true).write(true).open(bench.path("work/bell")).unwrap())
    }

    fn wait(&mut self) {
        self.0.read_exact(&mut [0]).unwrap();
    }

    /// The median time from starting `submit` until the bell rings.
    fn after(&mut self, rounds: usize, submit: impl Fn() -> Command) -> f64 {
        median((0..rounds).map(|_| {
            let (mut command, mut client) = (submit(), None);
            let took = time(|| {
                client = Some(command.spawn().unwrap());
                self.wait();
            });
            assert!(client.unwrap().wait().unwrap().success());
            sleep(Duration::from_millis(20));
            took
        }))
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub(crate) fn queues(bench: &Bench) {
    let peer = |program: &str, line: &str| {
        let mut command = bench.command(repository(&format!("target/tools/{program}")), line);
        for folder in ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "TMPDIR"] {
            command.env(folder, bench.path("peers"));
        }
        command.stderr(Stdio::null());
        command
    };
    fs::create_dir(bench.path("peers")).unwrap();
    let pueue = |line: &str| peer("pueue/bin/pueue", line);
    let spooler = |line: &str| peer("task-spooler/usr/bin/tsp", line);
    let _daemon = KillOnDrop(peer("pueue/bin/pueued", "").spawn().unwrap());
    sleep(Duration::from_secs(1));
    for mut command in
        [pueue("parallel 4"), spooler("-S 4"), bench.bghost("session start --jobs 4")]
    {
        time_command(&mut command);
    }

    let (mut bell, ring, work) = (Bell::new(bench), Bell::RING, "`sh -b` until the command runs");
    let ours = bell.after(100, || bench.bghost(&format!("sh -b '{ring}'")));
    let theirs = bell.after(21, || pueue(&format!("add '{ring}'")));
    compare(work, (ours, theirs), "pueue", "40× faster");
    let theirs = bell.after(100, || spooler(&format!("bash -c '{ring}'")));
    compare("The same", (ours, theirs), "task-spooler, no sandbox", "");

    let ours = time(|| {
        let submit = |_| bench.bghost("sh -b true").stdout(Stdio::piped()).output().unwrap().stdout;
        let ids = String::from_utf8((0..500).flat_map(submit).collect()).unwrap();
        time_command(bench.bghost(&format!("wait {ids}")).stderr(Stdio::null()));
    });
    let through = |mut submit: Command, mut wait: Command| {
        (0..500).map(|_| time_command(&mut submit)).sum::<f64>() + time_command(&mut wait)
    };
    let theirs = through(pueue("add true"), pueue("wait"));
    compare("500 commands through the queue", (ours, theirs), "pueue", "10× faster");
    let theirs = through(spooler("bash -c true"), spooler("-w"));
    compare("The same", (ours, theirs), "task-spooler, no sandbox", "");
    time_command(&mut spooler("-K"));
}

pub(crate) fn tools(bench: &Bench) {
    let make = "git init -q && cargo init -q --name work && for d in $(seq 200); do \
                mkdir $d && (cd $d && touch $(seq 500)); done && git add -A && sync -f .";
    time_command(bench.command("bash", "-c").arg(make));
    let function = |n| {
        format!("pub fn f{n}(x: &[u32]) -> Vec<u32> {{ x.iter().map(|x| x ^ {n}).collect() }}\n")
    };
    fs::write(bench.path("work/src/lib.rs"), (0..300).map(function).collect::<String>()).unwrap();
    for (what, script, rounds) in [
        ("`cargo build` of 300 functions", "rm -rf target; cargo build -q --offline", 15),
        ("`git status` with 100,000 files", "git status --short > /dev/null", 41),
    ] {
        let times = in_turns(
            rounds,
            || time_command(bench.bghost("sh").arg(script)),
            || time_command(bench.command("bash", "-c").arg(script)),
        );
        compare(what, times, "no sandbox", "within 3%");
    }
}

pub(crate) fn stop(bench: &Bench) {
    let (mut bell, (_, mut rpc)) = (Bell::new(bench), bench.session());
    let script = format!("for _ in {{1..99}}; do sleep 60 & done; {}; wait", Bell::RING);
    let start = json!({"plugin": "shell", "args": [script], "background": true});
    let ours = || {
        let task = json!({ "id": rpc.call("task/start", &start)["id"] });
        bell.wait();
        sleep(Duration::from_millis(100));
        time(|| _ = rpc.call("task/stop", &task))
    };
    let native = || {
        let sleeper = |_| KillOnDrop(Command::new("sleep").arg("60").spawn().unwrap());
        let mut sleepers: Vec<_> = (0..100).map(sleeper).collect();
        sleep(Duration::from_millis(100));
        time(|| {
            sleepers.iter_mut().for_each(|sleeper| sleeper.0.kill().unwrap());
            drop(sleepers);
        })
    };
    let times = in_turns(15, ours, native);
    compare(
        "Stopping a tree of 100 processes, over the socket",
        times,
        "SIGKILL and wait",
        "within 3×",
    );
}
