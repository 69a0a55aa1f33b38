//! Native commands.

use wasip2::io::streams::{InputStream, OutputStream};

use crate::bindings::bghost::plugin::process;
use crate::{Error, ExitStatus, Pollable, Result, Stdio};

/// A command to run in the sandbox. The manifest must declare `Bash`.
#[derive(Debug)]
pub struct Command(process::Command);

/// All that a command wrote, and how it ended.
#[derive(Debug, Clone)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl ExitStatus {
    /// Whether it exited with 0.
    pub fn success(self) -> bool {
        matches!(self, ExitStatus::Code(0))
    }
}

impl Command {
    /// A bash script. Use [`Command::new`] for words that come from elsewhere.
    pub fn script(script: &str) -> Self {
        Self(process::Command::new(script))
    }

    /// A program and its arguments. Each stays one word, whatever it holds.
    pub fn new(words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        Self::script(
            &words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" "),
        )
    }

    /// Where its input comes from. The default is the task's.
    pub fn stdin(self, stdio: Stdio) -> Self {
        self.0.set_stdin(stdio);
        self
    }

    /// Where its output goes. The default is the task's.
    pub fn stdout(self, stdio: Stdio) -> Self {
        self.0.set_stdout(stdio);
        self
    }

    /// Where its error output goes. The default is the task's.
    pub fn stderr(self, stdio: Stdio) -> Self {
        self.0.set_stderr(stdio);
        self
    }

    /// Gives it a pseudo-terminal. The default is pipes, which keep stdout and stderr apart.
    pub fn terminal(self) -> Self {
        self.0.use_terminal();
        self
    }

    /// Starts it.
    pub fn spawn(self) -> Result<Process> {
        process::spawn(self.0).map(Process).map_err(Error::from_host)
    }

    /// Runs it to its end.
    pub fn status(self) -> Result<ExitStatus> {
        self.spawn()?.wait()
    }

    /// Runs it to its end with no input, and collects what it writes.
    pub fn output(self) -> Result<Output> {
        let process = self.stdin(Stdio::Null).stdout(Stdio::Piped).stderr(Stdio::Piped).spawn()?;
        let mut pipes = [process.stdout(), process.stderr()].map(|pipe| (pipe, Vec::new()));
        // Both at once, or a command that fills one would never finish the other.
        while pipes.iter().any(|(pipe, _)| pipe.is_some()) {
            let waits: Vec<Pollable> =
                pipes.iter().filter_map(|(pipe, _)| Some(pipe.as_ref()?.subscribe())).collect();
            crate::poll(&waits.iter().collect::<Vec<_>>());
            drop(waits);
            for (pipe, bytes) in &mut pipes {
                match pipe.as_ref().map(|pipe| pipe.read(64 << 10)) {
                    Some(Ok(more)) => bytes.extend(more),
                    _ => *pipe = None,
                }
            }
        }
        let [(_, stdout), (_, stderr)] = pipes;
        Ok(Output { status: process.wait()?, stdout, stderr })
    }
}

/// A command that has started. Dropping it kills the command.
#[derive(Debug)]
pub struct Process(process::Process);

impl Process {
    /// Its input, once, if that is piped. It implements [`std::io::Write`], and dropping it ends the input.
    pub fn stdin(&self) -> Option<OutputStream> {
        self.0.stdin()
    }

    /// Its output, once, if that is piped. It implements [`std::io::Read`].
    pub fn stdout(&self) -> Option<InputStream> {
        self.0.stdout()
    }

    /// Its error output, once, if that is piped.
    pub fn stderr(&self) -> Option<InputStream> {
        self.0.stderr()
    }

    /// Waits until it has ended and none of its processes is left.
    pub fn wait(&self) -> Result<ExitStatus> {
        self.0.wait().map_err(Error::from_host)
    }

    /// For [`crate::poll`]: ready once it has ended.
    pub fn on_exit(&self) -> Pollable {
        self.0.subscribe()
    }

    /// Sends each of its processes SIGTERM.
    pub fn terminate(&self) {
        self.0.terminate();
    }

    /// Kills each of its processes.
    pub fn kill(&self) {
        self.0.kill();
    }
}
