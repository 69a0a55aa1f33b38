//! `serve`, `mcp` and `batch`, and installed plugins.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::measure::{
    Bench, compare, guest, in_turns, median, repository, row, seconds, time, time_command,
};

const COMMANDS: usize = 500;

struct Server(Child, BufReader<std::process::ChildStdout>);

impl Server {
    fn start(bench: &Bench, command: &str) -> Self {
        let line = format!("{command} --allow Bash");
        let mut child =
            bench.bghost(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut server = Self(child, output);
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
        server.ask(0, "initialize", &hello);
        server.until("");
        server
    }

    fn ask(&mut self, id: usize, method: &str, params: &Value) {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.0.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).unwrap();
    }

    /// Reads up to a message that holds `mark`, and returns how often it does.
    fn until(&mut self, mark: &str) -> usize {
        let lines = (&mut self.1).lines().map(Result::unwrap);
        lines
            .map_while(|line| (!line.contains("failed")).then_some(line))
            .map(|line| line.matches(mark).count())
            .find(|count| *count > 0)
            .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

pub(crate) fn commands(bench: &Bench) {
    let spooler = |line: &str| {
        let mut command = bench.command(repository("target/tools/task-spooler/usr/bin/tsp"), line);
        time_command(command.env("TMPDIR", bench.path("")))
    };
    let peer = || {
        spooler("-S 4");
        let took = (0..COMMANDS).map(|_| spooler("bash -c true")).sum::<f64>() + spooler("-w");
        spooler("-K");
        took
    };
    let job = json!({"plugin": "shell", "args": ["true"], "background": true});
    let serve = || {
        let mut server = Server::start(bench, "serve");
        (1..=COMMANDS).for_each(|id| server.ask(id, "task/start", &job));
        (0..COMMANDS).for_each(|_| _ = server.until(r#""type":"finished""#));
    };
    let call = |background| json!({"name": "Bash", "arguments": {"command": "true", "run_in_background": background}});
    let mcp = || {
        let (mut server, mut ended) = (Server::start(bench, "mcp --channel"), 0);
        (1..=COMMANDS).for_each(|id| server.ask(id, "tools/call", &call(true)));
        while ended < COMMANDS {
            ended += server.until("<type>finished");
        }
    };
    let task = |number| format!("[[task]]\nname = '{number}'\nsh = 'true'\n");
    fs::write(bench.path("work/batch.toml"), (0..COMMANDS).map(task).collect::<String>()).unwrap();
    let batch = || _ = time_command(&mut bench.bghost("batch --allow Bash batch.toml"));
    for (name, ours) in [("serve", &serve as &dyn Fn()), ("mcp", &mcp), ("batch", &batch)] {
        let times = in_turns(5, || time(ours), peer);
        compare(
            &format!("500 commands through `{name}`, its start included"),
            times,
            "task-spooler, no sandbox",
            "level",
        );
    }

    let mut server = Server::start(bench, "mcp");
    let once =
        |id| time(|| _ = (server.ask(id, "tools/call", &call(false)), server.until("completed")));
    row("One foreground command through `mcp`", &seconds(median((1..300).map(once))), "", "", "");
}

pub(crate) fn installed(bench: &Bench) {
    for (name, language) in [("python", "Python"), ("js", "JavaScript")] {
        time_command(bench.bghost(&format!("plugin add {}", guest(name))).stderr(Stdio::null()));
        let peer = format!("run -S http --dir .::/ {} .", guest(name));
        let times = in_turns(
            30,
            || time_command(&mut bench.bghost(&format!("run --allow Read(.) {name} ."))),
            || time_command(&mut bench.wasmtime(&peer)),
        );
        compare(
            &format!("`run` of an added {language} plugin"),
            times,
            "`wasmtime run`, cached",
            "10× faster",
        );
    }
    for command in ["plugin list", "plugin inspect python"] {
        let run = format!("run {}", guest("hello"));
        let times = in_turns(
            200,
            || time_command(&mut bench.bghost(command)),
            || time_command(&mut bench.bghost(&run)),
        );
        compare(&format!("`{command}`"), times, "a cached `run`", "level");
    }
}
