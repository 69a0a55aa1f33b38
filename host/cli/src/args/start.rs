//! The options of every command that starts a task, and the request that they make.

use std::env;
use std::path::PathBuf;

use bghost::policy::{self, Limit, Mode, Rule};
use bghost::{PolicyFile, Preopen, TaskSpec};
use clap::Args;

use crate::context::Context;
use crate::failure::{Failure, Result};

pub(super) const SHELL: &str = "shell";

#[derive(Args)]
pub(crate) struct RunArgs {
    /// Preopen a folder for reading and writing, as wasmtime does
    #[arg(long, value_name = "HOST[::GUEST]", value_parser = preopen)]
    dir: Vec<Preopen>,
    /// A .wasm file or a built-in plugin, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PLUGIN", "ARG"], num_args = 1..)]
    command: Vec<String>,
    #[command(flatten)]
    start: StartArgs,
}

#[derive(Args)]
pub(crate) struct ShArgs {
    /// Give it a terminal, whose input stays open in the background
    #[arg(long)]
    pty: bool,
    /// The script, as one argument
    script: String,
    #[arg(hide = true)]
    unquoted: Vec<String>,
    #[command(flatten)]
    start: StartArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Task")]
pub(crate) struct StartArgs {
    /// Print the task's ID and return
    #[arg(short, long, overrides_with = "foreground")]
    background: bool,
    /// Stay with the task, whatever its manifest says
    #[arg(long)]
    foreground: bool,
    /// Label the task [default: the plugin's name]
    #[arg(long)]
    name: Option<String>,
    /// Stop the task after this long, such as 90s [default: never; 1h for a monitor]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Limit::Timeout.parse(text))]
    timeout: Option<u64>,
    /// Fail the task if it needs more memory [default: 512MiB; none for a command]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Limit::Memory.parse(text))]
    memory: Option<u64>,
    /// Keep no more output than this [default: 256MiB in the output file]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Limit::MaxOutput.parse(text))]
    max_output: Option<u64>,
    /// Take no slot, as a server should; a monitor then has no timeout
    #[arg(long)]
    persistent: bool,
    /// Keep the input open in the background, for `send` and `attach`
    #[arg(long)]
    stdin: bool,
    /// Run only while no other task with this lock does
    #[arg(long, value_name = "NAME")]
    lock: Option<String>,
    /// Run commands without the sandbox; this also needs --allow Unsandboxed
    #[arg(long)]
    dangerously_disable_sandbox: bool,
    /// Set a variable; a name alone passes yours on
    #[arg(long, value_name = "K=V")]
    env: Vec<String>,
    #[command(flatten)]
    rules: RuleArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Rules")]
pub(crate) struct RuleArgs {
    /// Allow what a rule covers, such as 'Read(./src)', 'Edit(./out)' or 'Env(CI)'
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Ask first; where nobody can answer, deny
    #[arg(long, value_name = "RULE")]
    ask: Vec<Rule>,
    /// Deny, whatever else allows it
    #[arg(long, value_name = "RULE")]
    deny: Vec<Rule>,
    /// Merge in a policy file, after the one that BGHOST_POLICY names
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// default, accept-edits, plan, dont-ask or bypass
    #[arg(long)]
    mode: Option<Mode>,
}

impl ShArgs {
    pub(crate) fn into_spec(self, context: &Context) -> Result<TaskSpec> {
        if !self.unquoted.is_empty() {
            return Err(Failure::usage(format!(
                "the script must be one argument\n  fix: put it in quotes: bghost sh {}",
                policy::shell_quote(&format!("{} {}", self.script, self.unquoted.join(" ")))
            )));
        }
        let mut spec = self.start.into_spec(context)?;
        spec.plugin = SHELL.to_owned();
        spec.args = self.pty.then(|| "--pty".to_owned()).into_iter().chain([self.script]).collect();
        spec.stdin |= self.pty;
        Ok(spec)
    }
}

impl RunArgs {
    pub(crate) fn is_shell(&self) -> bool {
        self.command[0] == SHELL
    }

    pub(crate) fn into_spec(mut self, context: &Context) -> Result<TaskSpec> {
        let mut spec = self.start.into_spec(context)?;
        spec.plugin = self.command.remove(0);
        spec.args = self.command;
        spec.dirs = self.dir;
        Ok(spec)
    }
}

impl StartArgs {
    pub(crate) fn into_spec(self, context: &Context) -> Result<TaskSpec> {
        let mut spec = self.rules.into_spec(context)?;
        spec.background = (self.background || self.foreground).then_some(self.background);
        spec.name = self.name;
        spec.timeout_ms = self.timeout;
        spec.memory = self.memory;
        spec.max_output = self.max_output;
        spec.persistent = self.persistent;
        spec.stdin = self.stdin;
        spec.unsandboxed = self.dangerously_disable_sandbox;
        spec.lock = self.lock;
        for setting in self.env {
            match setting.split_once('=') {
                Some((name, value)) => _ = spec.env.insert(name.to_owned(), value.to_owned()),
                // As a rule, so that its value, which may be a secret, stays out of the journal.
                None => spec
                    .allow
                    .push(format!("Env({setting})").parse().map_err(bghost::Error::Policy)?),
            }
        }
        Ok(spec)
    }
}

impl RuleArgs {
    pub(crate) fn into_spec(self, context: &Context) -> Result<TaskSpec> {
        let named = env::var_os("BGHOST_POLICY").filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut spec = TaskSpec::default();
        spec.policies = named
            .iter()
            .chain(&self.policy)
            .map(|path| PolicyFile::new(path))
            .collect::<Result<_, _>>()?;
        (spec.allow, spec.ask, spec.deny, spec.mode) = (self.allow, self.ask, self.deny, self.mode);
        spec.cwd = Some(context.cwd.clone());
        spec.workspace = Some(context.workspace.clone());
        Ok(spec)
    }
}

fn preopen(text: &str) -> Result<Preopen, policy::Error> {
    let (host, guest) = text.split_once("::").unwrap_or((text, text));
    Ok(Preopen { host: host.into(), guest: guest.to_owned() })
}
