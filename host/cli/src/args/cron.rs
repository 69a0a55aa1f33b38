//! The options of `cron`.

use bghost::policy::units::parse_duration;
use bghost::{Schedule, TaskSpec};
use clap::{ArgGroup, Args};
use std::time::Duration;

use super::StartArgs;
use super::start::SHELL;
use crate::context::Context;
use crate::failure::{Failure, Result};

#[derive(Args)]
#[command(group(ArgGroup::new("when").required(true).multiple(true)), group(ArgGroup::new("what")))]
pub(crate) struct CronArgs {
    /// Minute, hour, day, month and weekday as one argument, or a name such as @daily
    #[arg(value_name = "EXPR", group = "when")]
    expression: Option<String>,
    #[arg(hide = true)]
    unquoted: Vec<String>,
    /// Fire at this interval, such as 5m
    #[arg(long, value_name = "TIME", group = "when", value_parser = parse_duration)]
    every: Option<Duration>,
    /// Fire once, at 15:00, '2027-06-01 15:00' or a time in RFC 3339
    #[arg(long, value_name = "TIME", group = "when", conflicts_with = "every")]
    at: Option<String>,
    /// End after the first fire
    #[arg(long)]
    once: bool,
    /// The time zone, such as Europe/Berlin [default: yours]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// At each fire, queue this text as a notification
    #[arg(long, value_name = "TEXT", group = "what", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// At each fire, run this script in the sandbox
    #[arg(long, value_name = "SCRIPT", group = "what")]
    sh: Option<String>,
    /// At each fire, run this plugin with its arguments
    #[arg(last = true, value_name = "PLUGIN", group = "what")]
    command: Vec<String>,
    /// Only print the next N times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub(crate) preview: Option<u16>,
    /// Preview from this time, not from now
    #[arg(long, value_name = "RFC3339", requires = "preview")]
    pub(crate) from: Option<String>,
    #[command(flatten)]
    start: StartArgs,
}

impl CronArgs {
    pub(crate) fn schedule(&self) -> Result<Schedule> {
        let has_other_time = self.every.is_some() || self.at.is_some();
        if let Some(stray) =
            self.unquoted.first().or(self.expression.as_ref().filter(|_| has_other_time))
        {
            return Err(Failure::usage(format!(
                "`{stray}` belongs to no option\n  fix: give one time and quote each part, as in bghost cron '0 9 * * 1-5' --sh 'make check'"
            )));
        }
        let mut schedule = Schedule::default();
        schedule.cron = self.expression.clone();
        schedule.every_ms = self.every.map(super::millis);
        schedule.at = self.at.clone();
        // The session's own zone need not be the caller's.
        schedule.tz = self.tz.clone().or_else(Schedule::local_zone);
        schedule.once = self.once;
        schedule.prompt = self.prompt.clone();
        Ok(schedule)
    }

    pub(crate) fn into_spec(self, context: &Context) -> Result<TaskSpec> {
        let schedule = self.schedule()?;
        let mut spec = self.start.into_spec(context)?.on(schedule);
        let command = self.sh.map_or(self.command, |script| vec![SHELL.to_owned(), script]);
        match command.split_first() {
            Some((plugin, args)) => (spec.plugin, spec.args) = (plugin.clone(), args.to_vec()),
            None if self.prompt.is_some() => {}
            None => {
                return Err(Failure::usage(
                    "the schedule has nothing to do\n  fix: add --prompt TEXT, --sh SCRIPT or -- PLUGIN ARG…",
                ));
            }
        }
        Ok(spec)
    }
}
