//! The command line. Help comes from these same definitions.

mod agent;
mod cron;
mod monitor;
mod plugin;
mod start;

use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, Subcommand, ValueEnum};

pub(crate) use self::agent::{AgentArgs, ModelArgs};
pub(crate) use self::cron::CronArgs;
pub(crate) use self::monitor::MonitorArgs;
pub(crate) use self::plugin::{AddArgs, Language, PluginCommand};
pub(crate) use self::start::{RuleArgs, RunArgs, ShArgs, StartArgs};

/// After a script that lacks its quotes, clap would suggest `--`, which does not help.
pub(crate) fn with_advice(mut error: clap::Error) -> clap::Error {
    let takes_script = std::env::args_os().any(|word| word == "sh" || word == "monitor");
    if takes_script && error.kind() == ErrorKind::UnknownArgument {
        let advice = "a script is one argument, so put it in quotes, as in 'ls -l'";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice.into()]));
    }
    error
}

/// Runs background work as sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(
    name = "bghost",
    version,
    after_help = "\
Examples:
  bghost run --allow 'Read(./src)' summary.wasm src
  bghost wait $(bghost sh -b 'cargo test')"
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub(crate) struct Global {
    /// Report in JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Where relative rules start [default: the git work tree, else the current folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
    /// Use the session of this name, not the workspace's own
    #[arg(long, global = true, value_name = "NAME", env = "BGHOST_SESSION", value_parser = session_name)]
    pub(crate) session: Option<String>,
}

// clap defers a command's own subcommands only if they are a field.
#[derive(Args)]
pub(crate) struct Nested<T: Subcommand> {
    #[command(subcommand)]
    pub(crate) command: T,
}

// Deferred, so that a start pays for one command's options and not for all.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run a plugin, or any WASI program
    #[command(after_help = "\
A plugin starts with no files, no variables and no network. Options come before it.

Examples:
  bghost run --allow 'Read(./logs)' summary.wasm logs
  bghost run -b --timeout 10m --allow 'Edit(./out)' convert.wasm out")]
    Run(RunArgs),
    /// Run a bash script in the sandbox
    #[command(after_help = "\
The script may change the workspace and use your toolchains. It has no network, and
cannot read the rest of your home folder.

Examples:
  bghost sh -b 'cargo test'
  bghost sh --allow 'Net(example.com:443)' 'curl -sO https://example.com/data.csv'")]
    Sh(ShArgs),
    /// Give a prompt to an agent, which works in the background
    #[command(after_help = "\
It needs ANTHROPIC_API_KEY or OPENAI_API_KEY, and uses the matching _BASE_URL if that is set.
It may read the workspace. Rules add the rest.

Examples:
  bghost agent --as explore --foreground 'Where are retries handled?'
  bghost agent --mode accept-edits --allow 'Bash(cargo *)' --goal 'cargo test' 'Mend the parser'")]
    Agent(AgentArgs),
    /// Turn lines or messages into events
    #[command(after_help = "\
It runs in the background unless it reads stdin, and for an hour unless it is --persistent.
--match and --filter apply in the order given.

Examples:
  bghost monitor --until 'listening on' --fail-on panicked 'cargo run 2>&1'
  bghost monitor --file app.log --filter context --match Error --filter redact
  tail -f app.jsonl | bghost monitor --filter 'json level=error msg' -")]
    Monitor(MonitorArgs),
    /// Queue a prompt, or start a job, at set times
    #[command(after_help = "\
--timeout, --lock and the rules are those of each job. Runs never overlap.

Examples:
  bghost cron '0 9 * * 1-5' --prompt 'Review the open pull requests'
  bghost cron --every 5m --sh 'git fetch' --allow 'Net(example.com:443)'
  bghost cron '30 2 * * *' --tz America/New_York --preview 3")]
    Cron(CronArgs),
    /// List the session's tasks, or show one
    #[command(after_help = "Example:\n  bghost tasks --json k3x")]
    Tasks {
        /// A task's ID, or the start of one
        id: Option<String>,
    },
    /// Wait for tasks to end, and exit as the first unsuccessful one did
    #[command(after_help = "Example:\n  bghost wait k3x m7q")]
    Wait {
        /// The tasks' IDs
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Stop tasks, with all that they started
    #[command(after_help = "Example:\n  bghost stop k3x")]
    Stop(Selection),
    /// Print a task's output
    #[command(after_help = "Example:\n  bghost logs -f k3x")]
    Logs {
        /// Go on until the task ends
        #[arg(short, long)]
        follow: bool,
        /// The task's ID
        id: String,
    },
    /// Watch a task, and send it what you type
    #[command(
        after_help = "Ctrl+B leaves the task running. Ctrl+C stops it.\n\nExample:\n  bghost attach k3x"
    )]
    Attach {
        /// The task's ID
        id: String,
    },
    /// Send a task a message, or a line of input if it was started with --stdin
    #[command(after_help = "Example:\n  bghost send k3x 'skip the slow tests'")]
    Send {
        /// End the task's input afterwards
        #[arg(long)]
        eof: bool,
        /// The task's ID
        id: String,
        /// What to send
        #[arg(required_unless_present = "eof", allow_hyphen_values = true)]
        text: Option<String>,
    },
    /// Run a task again under a new ID, in the background unless told otherwise
    #[command(after_help = "\
--all takes each task that failed, was stopped or was lost, and has not been run again.
An agent goes on from its transcript.

Examples:
  bghost respawn --foreground k3x
  bghost respawn --allow 'Read(./data)' k3x")]
    Respawn {
        #[command(flatten)]
        which: Selection,
        #[command(flatten)]
        start: StartArgs,
        #[command(flatten)]
        model: ModelArgs,
    },
    /// Forget tasks that have ended, and delete their output
    #[command(after_help = "Example:\n  bghost rm k3x")]
    Rm(Selection),
    /// Print and acknowledge the notifications that are queued
    #[command(after_help = "Example:\n  bghost events --wait --json")]
    Events(EventsArgs),
    /// Watch and steer the session's tasks in a live panel
    #[command(after_help = "Example:\n  bghost top")]
    Top,
    /// Manage the host behind background tasks
    #[command(after_help = "Example:\n  bghost session start --jobs 8")]
    Session(Nested<SessionCommand>),
    /// Run a file of tasks to the end, for CI
    #[command(after_help = "\
The file can only narrow these rules, so its scripts need one. A denial fails its task.

Example:
  bghost batch --allow Bash --junit report.xml ci.toml")]
    Batch(BatchArgs),
    /// Speak JSON-RPC on stdio, for an editor or a harness
    #[command(after_help = "\
The client can only narrow these rules. Closing stdin ends every task.

Example:
  bghost serve --allow 'Bash(cargo *)'")]
    Serve {
        /// Only print the protocol's JSON Schema
        #[arg(long)]
        schema: bool,
        #[command(flatten)]
        rules: RuleArgs,
    },
    /// Speak MCP on stdio, for a coding agent
    #[command(after_help = "\
The client can only narrow these rules. What they leave open is asked, if the client can ask.

Example:
  claude mcp add bghost -- bghost mcp --allow 'Bash(cargo *)'")]
    Mcp {
        /// Push notifications, for a client that has this server as a channel
        #[arg(long)]
        channel: bool,
        #[command(flatten)]
        rules: RuleArgs,
    },
    /// Write, install and publish plugins
    #[command(after_help = "Example:\n  bghost plugin new hello && cd hello && bghost plugin test")]
    Plugin(Nested<PluginCommand>),
    /// Explain, show or trust the rules
    #[command(after_help = "Example:\n  bghost policy check 'Read(./.env)'")]
    Policy(Nested<PolicyCommand>),
    /// Show what this machine can enforce
    #[command(after_help = "Example:\n  bghost doctor --json")]
    Doctor,
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  source <(bghost completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the man pages to a folder
    #[command(after_help = "Example:\n  bghost man ~/.local/share/man/man1")]
    Man {
        /// The folder
        dir: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Selection {
    /// The tasks' IDs
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "ID")]
    pub(crate) ids: Vec<String>,
    /// Every task that this applies to
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct BatchArgs {
    /// The file, in TOML
    pub(crate) file: PathBuf,
    /// The tasks that run at once [default: CPUs - 2, from 4 to 16]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) jobs: Option<u32>,
    /// Write a report in JUnit XML
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// Write every start, decision and end, as lines of JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) audit: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) rules: RuleArgs,
}

#[derive(Args)]
pub(crate) struct EventsArgs {
    /// Wait until there is at least one
    #[arg(long)]
    pub(crate) wait: bool,
    /// Go on until the session ends
    #[arg(short, long)]
    pub(crate) follow: bool,
    /// How to print them; xml is for a model's context
    #[arg(long, value_enum, conflicts_with = "json")]
    pub(crate) format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Xml,
}

#[derive(Subcommand)]
pub(crate) enum SessionCommand {
    /// Start the session, which otherwise starts when it is needed
    #[command(after_help = "Example:\n  bghost session start --jobs 8")]
    Start {
        /// The background jobs that run at once [default: CPUs - 2, from 4 to 16]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        jobs: Option<u32>,
    },
    /// Say whether the session runs, and what it holds
    #[command(after_help = "Example:\n  bghost session status --json")]
    Status,
    /// End every task, and the session
    #[command(after_help = "Example:\n  bghost session stop")]
    Stop,
    /// Print the session's journal: every start, decision and end
    #[command(after_help = "Example:\n  bghost session logs --json")]
    Logs,
    /// Be the session. The other commands run this
    #[command(hide = true)]
    Host,
}

#[derive(Subcommand)]
pub(crate) enum PolicyCommand {
    /// Explain what would happen to a request; exit 0 only if it is allowed
    #[command(after_help = "Example:\n  bghost policy check --policy ci.toml 'Edit(./target/out)'")]
    Check {
        #[command(flatten)]
        rules: RuleArgs,
        /// The request, written like a rule
        request: String,
    },
    /// Print the merged policy, with where each rule comes from
    #[command(after_help = "Example:\n  bghost policy show --policy ci.toml")]
    Show(RuleArgs),
    /// Let the workspace's bghost.toml add rights, as it stands now
    #[command(after_help = "Example:\n  bghost policy trust")]
    Trust {
        /// Forget the trusted copy
        #[arg(long)]
        revoke: bool,
    },
}

impl Command {
    /// Whether its arguments hold a script.
    pub(crate) fn has_script(&self) -> bool {
        match self {
            Command::Sh(_) => true,
            Command::Run(run) => run.is_shell(),
            Command::Monitor(monitor) => monitor.script.is_some(),
            _ => false,
        }
    }

    pub(crate) fn is_session_host(&self) -> bool {
        matches!(self, Command::Session(Nested { command: SessionCommand::Host }))
    }
}

fn millis(time: std::time::Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// It becomes a folder's name.
fn session_name(name: &str) -> Result<String, &'static str> {
    let fits =
        name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    fits.then(|| name.to_owned()).ok_or("a session's name has up to 64 letters, digits, -, _ and .")
}
