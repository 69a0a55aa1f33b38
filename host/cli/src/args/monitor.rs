//! The options of `monitor`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bghost::policy::shell_quote;
use bghost::policy::units::parse_duration;
use bghost::{Monitor, Stage, TaskSpec};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Args, Command, FromArgMatches};

use super::StartArgs;
use super::start::SHELL;
use crate::context::Context;
use crate::failure::{Failure, Result};

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub(crate) struct MonitorArgs {
    /// A script to run in the sandbox, or - for stdin
    #[arg(group = "source")]
    pub(super) script: Option<String>,
    /// Follow a file from its end, through rotation
    #[arg(long, value_name = "PATH", group = "source")]
    file: Option<PathBuf>,
    /// Read a WebSocket, with one event for each message
    #[arg(long, value_name = "URL", group = "source")]
    ws: Option<String>,
    /// Read another task's output from its start
    #[arg(long, value_name = "ID", group = "source")]
    task: Option<String>,
    /// Run a plugin with its arguments
    #[arg(last = true, value_name = "PLUGIN", group = "source")]
    command: Vec<String>,
    #[command(flatten)]
    chain: ChainArgs,
    /// End with success at the first line that matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    until: Option<String>,
    /// End with failure at the first line that matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    fail_on: Option<String>,
    /// Give the script a pipe: faster in bulk, but programs may hold lines back
    #[arg(long)]
    pipe: bool,
    /// Events within this time travel together [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    batch: Option<Duration>,
    /// The notifications that may come in a row [default: 10]
    #[arg(long, value_name = "N")]
    burst: Option<u32>,
    /// After a burst, send one notification in this time [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    rate: Option<Duration>,
    /// Stop after this long over that rate [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    flood_after: Option<Duration>,
    #[command(flatten)]
    start: StartArgs,
}

/// `--match` and `--filter`, in the order in which they were typed.
struct ChainArgs(Vec<Stage>);

impl Args for ChainArgs {
    fn augment_args(command: Command) -> Command {
        let words = |text: &str| shlex::split(text).ok_or("a quote in it is not closed");
        let option =
            |name| Arg::new(name).long(name).action(ArgAction::Append).allow_hyphen_values(true);
        command
            .arg(
                option("match")
                    .value_name("REGEX")
                    .help("Pass the lines that match; with several in a row, any will do"),
            )
            .arg(option("filter").value_name("'PLUGIN ARG…'").value_parser(words).help(
                "Pass the lines through json, changes, context, quiet, redact or a .wasm file",
            ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ChainArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let patterns = matches
            .get_many("match")
            .into_iter()
            .flatten()
            .map(|text: &String| Stage::Match(vec![text.clone()]));
        let filters = matches.get_many("filter").into_iter().flatten().cloned().map(Stage::Filter);
        let mut typed: Vec<_> =
            places("match").zip(patterns).chain(places("filter").zip(filters)).collect();
        typed.sort_by_key(|(place, _)| *place);
        let mut stages = Vec::new();
        for (_, stage) in typed {
            match (stages.last_mut(), stage) {
                (Some(Stage::Match(earlier)), Stage::Match(more)) => earlier.extend(more),
                (_, stage) => stages.push(stage),
            }
        }
        Ok(Self(stages))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|chain| *self = chain)
    }
}

impl MonitorArgs {
    pub(crate) fn into_spec(self, context: &Context) -> Result<TaskSpec> {
        if let Some(name) = self.script.as_deref().filter(|script| is_plain_file(script.as_ref())) {
            return Err(Failure::usage(format!(
                "{name} is a file that cannot be run\n  fix: follow it with --file {}",
                shell_quote(name)
            )));
        }
        let mut monitor = Monitor::default();
        monitor.input = self.script.as_deref() == Some("-");
        (monitor.file, monitor.ws, monitor.task) = (self.file, self.ws, self.task);
        (monitor.filters, monitor.until, monitor.fail_on) =
            (self.chain.0, self.until, self.fail_on);
        (monitor.pipe, monitor.burst) = (self.pipe, self.burst);
        [monitor.batch_ms, monitor.rate_ms, monitor.flood_ms] =
            [self.batch, self.rate, self.flood_after].map(|time| time.map(super::millis));
        let script = self.script.filter(|_| !monitor.input);
        let mut command =
            script.map_or(self.command, |script| vec![SHELL.to_owned(), script]).into_iter();
        let mut spec = self.start.into_spec(context)?.monitored(monitor);
        (spec.plugin, spec.args) = (command.next().unwrap_or_default(), command.collect());
        Ok(spec)
    }
}

/// A bare word may also be a program on the PATH, so only a name with an extension or a folder counts.
fn is_plain_file(path: &Path) -> bool {
    (path.extension().is_some() || path.components().count() > 1)
        && path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 == 0)
}
