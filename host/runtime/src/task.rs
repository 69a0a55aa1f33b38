//! A task that has not ended yet.

pub(crate) mod checkpoints;
mod context;
mod drive;
mod id;
mod record;
mod spec;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

pub use self::context::TaskContext;
pub(crate) use self::drive::{GRACE, Work, drive};
pub(crate) use self::id::Ids;
pub use self::id::TaskId;
pub(crate) use self::record::Ending;
pub use self::record::{Cause, Kind, Progress, Record, Status};
pub use self::spec::{Preopen, TaskSpec};
use crate::agent::Role;
use crate::gate::Gate;
use crate::host::Shared;
use crate::plugin::Plugin;
use crate::policy::Limits;
use crate::process::Processes;
use crate::streams::Streams;
use crate::watched::Watched;
use crate::{Error, Result};

const MAX_MESSAGE: usize = 64 << 10;
const MAX_NOTICES: usize = 20;
const MAX_MAILBOX: usize = 256;
/// Less, since a thousand children can be queued.
const MAX_QUEUED_MAIL: usize = 256 << 10;

/// A task that has not ended yet: all that its guest, its driver and the table share.
pub(crate) struct Task {
    pub(crate) id: TaskId,
    pub(crate) host: Arc<Shared>,
    pub(crate) spec: Arc<TaskSpec>,
    /// The tasks above it, ending with its parent.
    pub(crate) ancestors: Vec<TaskId>,
    /// The executor that it runs, if it runs one.
    pub(crate) plugin: Option<Arc<Plugin>>,
    pub(crate) surroundings: Arc<Surroundings>,
    /// The variables that passed the gate.
    pub(crate) variables: Variables,
    /// The caller's variables that commands get without a rule, and those that only the host uses:
    /// about its proxy, its secrets and its model provider.
    pub(crate) ambient: Variables,
    /// The script that the user typed, if this task is to run one.
    pub(crate) typed_script: Option<String>,
    /// The tasks whose commands' ports it may connect to.
    pub(crate) services: Vec<TaskId>,
    /// Set if it runs the built-in agent.
    pub(crate) agent: Option<Arc<Role>>,
    pub(crate) checkpoints: checkpoints::Checkpoints,
    pub(crate) processes: Processes,
    /// Turns at looking up a name.
    pub(crate) lookups: OnceLock<Arc<tokio::sync::Semaphore>>,
    pub(crate) limits: Limits,
    /// When it must end at the latest: by its parent's timeout, and by its own once it runs.
    pub(crate) inherited_deadline: Option<Instant>,
    pub(crate) deadline: OnceLock<Instant>,
    pub(crate) gate: Gate,
    pub(crate) streams: Arc<Streams>,
    pub(crate) control: Watched<Control>,
    /// Wakes the guest when its queue of notifications may have changed.
    pub(crate) inbox_changed: tokio::sync::Notify,
}

pub(crate) type Variables = Arc<[(String, String)]>;

/// The last setting of `name`, unless that is empty.
pub(crate) fn lookup<'a>(variables: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let (_, value) = variables.iter().rfind(|(known, _)| known == name)?;
    Some(value.as_str()).filter(|value| !value.is_empty())
}

/// Where a task runs. Its children inherit this. The paths hold no symbolic link.
#[derive(Debug)]
pub(crate) struct Surroundings {
    pub(crate) cwd: PathBuf,
    pub(crate) preopens: Vec<Preopen>,
}

#[derive(Debug, Default)]
pub(crate) struct Control {
    /// The table has let it out of the waiting line.
    pub(crate) admitted: bool,
    /// Its record when it was moved to the background.
    pub(crate) moved: Option<Arc<Record>>,
    pub(crate) stop: Option<Cause>,
    /// It can end itself when asked, and so gets a grace period.
    pub(crate) heeds_stop: bool,
    /// The host cannot go on with it.
    pub(crate) failure: Option<Ending>,
    pub(crate) notices: Vec<String>,
    pub(crate) mailbox: VecDeque<Message>,
    pub(crate) end: Option<Arc<Record>>,
}

#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) sender: Option<TaskId>,
    pub(crate) text: String,
}

impl Task {
    /// A task with no parent, no plugin and no variables.
    pub(crate) fn new(
        host: &Arc<Shared>,
        id: TaskId,
        spec: TaskSpec,
        surroundings: Arc<Surroundings>,
        limits: Limits,
        gate: Gate,
        streams: Arc<Streams>,
    ) -> Self {
        Self {
            id,
            host: host.clone(),
            spec: spec.into(),
            ancestors: Vec::new(),
            plugin: None,
            surroundings,
            variables: Arc::default(),
            ambient: Arc::default(),
            typed_script: None,
            services: Vec::new(),
            agent: None,
            checkpoints: Default::default(),
            processes: Default::default(),
            lookups: Default::default(),
            limits,
            inherited_deadline: None,
            deadline: Default::default(),
            gate,
            streams,
            control: Default::default(),
            inbox_changed: Default::default(),
        }
    }

    /// What its guest is started with.
    pub(crate) fn args(&self) -> &[String] {
        self.agent.as_ref().map_or(&self.spec.args, |agent| &agent.args)
    }

    /// One of the caller's variables that the host keeps for it.
    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        lookup(&self.ambient, name)
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        let expires = self.spec.monitor.is_some() && !self.spec.persistent;
        self.limits.timeout().or(expires.then_some(crate::monitor::DEFAULT_TIMEOUT))
    }

    pub(crate) fn parent(&self) -> Option<TaskId> {
        self.ancestors.last().copied()
    }

    /// Asks it to stop. The first cause stands.
    pub(crate) fn request_stop(&self, cause: Cause) {
        self.control.update(|control| _ = control.stop.get_or_insert(cause));
    }

    pub(crate) async fn stop_requested(&self) -> Cause {
        self.control.until(|control| control.stop).await
    }

    pub(crate) async fn ended(&self) -> Arc<Record> {
        self.control.until(|control| control.end.clone()).await
    }

    /// Puts a message in its mailbox, or on its input if that was asked to stay open.
    pub(crate) fn deliver(&self, sender: Option<TaskId>, text: String) -> Result<()> {
        let id = self.id;
        if text.len() > MAX_MESSAGE {
            return Err(Error::Limit("a message may be 64KiB long at most".to_owned()));
        }
        if self.spec.schedule.is_some() {
            return Err(Error::State(format!("task {id} is a schedule; send to one of its jobs")));
        }
        if self.spec.stdin {
            return self.streams.offer_input((text + "\n").into());
        }
        if !self.plugin.as_ref().is_some_and(|plugin| plugin.has_mailbox()) {
            return Err(Error::State(format!(
                "task {id} reads no messages and its input is closed; start it with --stdin"
            )));
        }
        self.control.update(|control| {
            if control.mailbox.len() >= MAX_MAILBOX {
                return Err(Error::Limit(format!("task {id} has {MAX_MAILBOX} unread messages")));
            }
            let held = || control.mailbox.iter().map(|message| message.text.len()).sum::<usize>();
            if !control.admitted && held() + text.len() > MAX_QUEUED_MAIL {
                return Err(Error::Limit(format!(
                    "task {id} is queued, and takes 256KiB of messages at most"
                )));
            }
            control.mailbox.push_back(Message { sender, text });
            Ok(())
        })
    }

    /// Tells the user something about the task that is no reason to end it.
    pub(crate) fn notice(&self, text: String) {
        if !self.streams.remark(&text) {
            self.host.table().notice(self.id, text);
        }
    }

    /// As [`Self::notice`], for what each of many commands might cause.
    pub(crate) fn notice_once(&self, text: String) {
        let mut control = self.control.lock();
        if control.notices.len() < MAX_NOTICES && !control.notices.contains(&text) {
            control.notices.push(text.clone());
            drop(control);
            self.notice(text);
        }
    }

    /// Ends the task at once, from outside its guest.
    pub(crate) fn fail(&self, ending: Ending) {
        self.control.update(|control| _ = control.failure.get_or_insert(ending));
    }

    /// Takes output from the guest. A failure to keep it ends the task.
    pub(crate) fn write(&self, stream: crate::Stream, bytes: &[u8]) -> Result<(), Ending> {
        let cut =
            self.streams.write(stream, bytes).map_err(|e| Ending::failure(Cause::Error, e))?;
        if let Some(text) = cut {
            self.notice(text);
        }
        Ok(())
    }
}
