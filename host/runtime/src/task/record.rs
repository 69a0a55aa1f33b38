//! A task's row in the table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TaskId;
use crate::policy::Denial;

/// A task's row in the table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Record {
    /// Its ID.
    pub id: TaskId,
    /// Its label, which other tasks may share.
    pub name: String,
    /// What kind of task it is.
    pub kind: Kind,
    /// The name of its plugin. It is empty for a monitor or a schedule that runs none.
    pub plugin: String,
    /// Whether it runs, or ran, in the background.
    pub background: bool,
    /// The task that started it.
    pub parent: Option<TaskId>,
    /// Where it stands.
    pub status: Status,
    /// Why it ended.
    pub cause: Option<Cause>,
    /// The code that it exited with.
    pub exit_code: Option<u8>,
    /// The signal that ended it.
    pub signal: Option<u8>,
    /// Its result, or its last partial one.
    pub result: Option<String>,
    /// What went wrong, in words.
    pub error: Option<String>,
    /// The file with its output. It is made on the first byte, so a task that ends without any
    /// has none.
    pub output_file: Option<PathBuf>,
    /// When this host accepted it. It is not in the JSON, so a recovered task has none.
    #[serde(skip)]
    pub accepted_at: Option<SystemTime>,
    /// When it began to run, in RFC 3339.
    pub started_at: Option<String>,
    /// How long it has run.
    pub duration_ms: Option<u64>,
    /// When a schedule fires next, in RFC 3339.
    pub next_fire: Option<String>,
    /// What it was denied, each request once.
    pub denials: Vec<Denial>,
    /// How many more denials there were than a record holds.
    pub denials_dropped: u64,
    /// How far it has come.
    pub progress: Option<Progress>,
    /// What it has used by its own count, such as an agent's tokens.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage: BTreeMap<String, u64>,
    /// Whether its command has a pseudo-terminal.
    #[serde(default)]
    pub pty: bool,
    /// The task that ran it again.
    pub respawned_as: Option<TaskId>,
}

/// The kinds of task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// It runs once, and notifies at its end.
    Job,
    /// It turns a stream into events.
    Monitor,
    /// It fires at the times that it names.
    Schedule,
}

/// Where a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for a slot or a lock.
    Queued,
    /// It is a schedule, and has not ended.
    Scheduled,
    /// It runs.
    Running,
    /// It waits for the user's answer.
    Asking,
    /// It exited with 0.
    Completed,
    /// It ended badly by itself.
    Failed,
    /// It was ended.
    Stopped,
}

/// Why a task ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It exited.
    Exit,
    /// A signal ended its command.
    Signal,
    /// Its plugin returned an error, or the host could not go on with it.
    Error,
    /// Its guest trapped.
    Trap,
    /// Its guest ran out of memory.
    Memory,
    /// It was denied something that it could not do without.
    Denied,
    /// It used up a limit other than memory or time.
    Budget,
    /// Its host died.
    Lost,
    /// Someone stopped it.
    Stop,
    /// Its parent was stopped.
    Parent,
    /// It ran out of time.
    Timeout,
    /// It was a monitor that stayed over its rate.
    Flood,
    /// Its session ended.
    SessionEnd,
}

/// How far a task has come, in its own words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The steps that are done.
    pub done: u64,
    /// All steps, if their number is known.
    pub total: Option<u64>,
    /// What it is doing.
    pub text: String,
}

/// How a task ended, before it stands in the record.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", error.as_deref().unwrap_or_default())]
pub(crate) struct Ending {
    pub(crate) cause: Cause,
    pub(crate) exit_code: Option<u8>,
    pub(crate) signal: Option<u8>,
    pub(crate) result: Option<String>,
    pub(crate) error: Option<String>,
}

impl Ending {
    pub(crate) fn by(cause: Cause) -> Self {
        Self { cause, exit_code: None, signal: None, result: None, error: None }
    }

    pub(crate) fn exit(code: u8) -> Self {
        Self { exit_code: Some(code), ..Self::by(Cause::Exit) }
    }

    pub(crate) fn failure(cause: Cause, error: impl fmt::Display) -> Self {
        Self { error: Some(error.to_string()), ..Self::by(cause) }
    }
}

impl From<crate::Error> for Ending {
    fn from(error: crate::Error) -> Self {
        let is_denial = matches!(error, crate::Error::Denied(_));
        Self::failure(if is_denial { Cause::Denied } else { Cause::Error }, error)
    }
}

impl Cause {
    /// Whether the task was ended from outside, rather than by itself.
    pub fn is_stop(self) -> bool {
        matches!(
            self,
            Cause::Stop | Cause::Parent | Cause::Timeout | Cause::Flood | Cause::SessionEnd
        )
    }
}

impl Record {
    pub(crate) fn new(id: TaskId, name: String, plugin: String) -> Self {
        Self {
            id,
            name,
            kind: Kind::Job,
            plugin,
            background: false,
            parent: None,
            status: Status::Queued,
            cause: None,
            exit_code: None,
            signal: None,
            result: None,
            error: None,
            output_file: None,
            accepted_at: Some(SystemTime::now()),
            started_at: None,
            duration_ms: None,
            next_fire: None,
            denials: Vec::new(),
            denials_dropped: 0,
            progress: None,
            usage: BTreeMap::new(),
            pty: false,
            respawned_as: None,
        }
    }

    /// Whether it has reached its final state.
    pub fn has_ended(&self) -> bool {
        self.cause.is_some()
    }

    /// The code that a command exits with when it stands for this task. 0 until it has ended.
    pub fn exit_status(&self) -> u8 {
        match self.cause {
            None => 0,
            Some(Cause::Exit) => self.exit_code.unwrap_or(0),
            Some(Cause::Signal) => 128 | self.signal.unwrap_or(0),
            Some(Cause::Error) => 1,
            Some(Cause::Timeout) => 124,
            Some(Cause::Lost) => 125,
            Some(Cause::Denied) => 126,
            Some(Cause::Trap | Cause::Memory | Cause::Budget) => self.exit_code.unwrap_or(134),
            Some(Cause::Stop | Cause::Parent | Cause::Flood | Cause::SessionEnd) => 143,
        }
    }

    pub(crate) fn end(&mut self, ending: Ending) {
        self.status = match ending.cause {
            Cause::Exit if ending.exit_code == Some(0) => Status::Completed,
            cause if cause.is_stop() => Status::Stopped,
            _ => Status::Failed,
        };
        self.cause = Some(ending.cause);
        self.next_fire = None;
        self.exit_code = ending.exit_code;
        self.signal = ending.signal;
        self.error = ending.error;
        self.result = ending.result.or(self.result.take());
    }
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_serialized!(Kind, Status, Cause);
