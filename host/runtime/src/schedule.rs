//! Schedules: tasks that fire at the times that they name.

mod expression;
mod timetable;

use std::sync::Arc;

use bghost_sandbox::Alarm;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::timetable::Timetable;
use crate::plugin::Plugin;
use crate::task::{Ending, Task};
use crate::wasm::Code;
use crate::{Cause, Error, Result};

/// When a task fires. Exactly one of `cron`, `every_ms` and `at` is set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Schedule {
    /// A cron expression of five fields, or a name such as `@daily`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The time between fires, and until the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every_ms: Option<u64>,
    /// One time: in RFC 3339, a local date and time, or the next such time of day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// The IANA name of the time zone. The default is the host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tz: Option<String>,
    /// Whether it ends after its first fire.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub once: bool,
    /// The text that each fire queues. Without one, each fire runs the task's plugin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
}

impl Schedule {
    /// Fires at the times of a cron expression.
    pub fn cron(expression: impl Into<String>) -> Self {
        Self { cron: Some(expression.into()), ..Self::default() }
    }

    /// Up to `count` times at which it would fire after `from`, or after now, all in RFC 3339.
    pub fn preview(&self, from: Option<&str>, count: usize) -> Result<Vec<String>> {
        let wrong = |from| {
            Error::Invalid(format!("`{from}` is not a time; write it like 2027-01-02T09:00:00Z"))
        };
        let from = from.map(|from| from.trim().parse().map_err(|_| wrong(from))).transpose()?;
        let table = Timetable::new(self, from.unwrap_or_else(Timestamp::now))?;
        let times = std::iter::successors(Some(table.first), |time| table.after(*time, *time).0);
        Ok(times.take(count).map(|time| table.show(time)).collect())
    }

    /// This process's time zone, as [`Self::tz`] takes it.
    pub fn local_zone() -> Option<String> {
        let name = TimeZone::try_system().ok().and_then(|zone| Some(zone.iana_name()?.to_owned()));
        name.or_else(|| std::env::var("TZ").ok().filter(|zone| !zone.is_empty()))
    }
}

/// What a schedule runs at each fire, as it was when the schedule was made.
#[derive(Clone)]
pub(crate) struct Runnable {
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) code: Code,
}

/// Fires the schedule until it has no further time, or is stopped.
pub(crate) async fn run(task: &Arc<Task>, timetable: &Timetable, job: Option<Runnable>) -> Ending {
    tokio::select! {
        biased;
        cause = task.stop_requested() => Ending::by(cause),
        ended = keep_time(task, timetable, job) => {
            ended.map_or_else(|error| Ending::failure(Cause::Error, error), |()| Ending::exit(0))
        }
    }
}

async fn keep_time(task: &Arc<Task>, timetable: &Timetable, job: Option<Runnable>) -> Result<()> {
    let no_timer = |error| Error::Limit(format!("cannot set a timer: {error}"));
    let alarm = Alarm::new().map_err(no_timer)?;
    let (mut next, mut last, mut missed) = (Some(timetable.first), None, 0);
    while let Some(due) = next {
        let now = Timestamp::now();
        if now < due {
            alarm.wait(due.as_duration().unsigned_abs()).await.map_err(no_timer)?;
            let sooner = timetable.reconsider(due, last, Timestamp::now());
            if next.replace(sooner) != Some(sooner) {
                task.host.table().set_next_fire(task.id, Some(timetable.show(sooner)));
            }
            continue;
        }
        let (following, passed) = timetable.after(due, now);
        (next, last, missed) = (following, Some(now), missed + passed);
        task.host.table().set_next_fire(task.id, next.map(|time| timetable.show(time)));
        let Some(job) = &job else {
            task.host.table().fire(task, None, std::mem::take(&mut missed));
            continue;
        };
        match task.host.start_run(task, job.clone(), missed) {
            Ok(run) => {
                missed = 0;
                // Runs never overlap. The times that pass meanwhile become one fire.
                run.ended().await;
            }
            // It was refused because of the stop, which is about to end this future.
            Err(_) if task.control.lock().stop.is_some() => std::future::pending().await,
            Err(error) if next.is_none() => return Err(error),
            Err(error) => {
                missed += 1;
                task.notice_once(format!("a fire could not start its job: {error}"));
            }
        }
    }
    Ok(())
}
