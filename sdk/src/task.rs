//! The task that a plugin runs as.

use std::cell::Cell;
use std::time::Duration;

use crate::bindings::bghost::plugin::{task, tasks};
use crate::{Error, ErrorKind, ExitStatus, Message, Notification, Pollable, Result, Turn};

/// The task that the plugin runs as.
#[derive(Debug)]
pub struct Task {
    args: Vec<String>,
    status: Cell<ExitStatus>,
}

impl Task {
    /// A task with these arguments. The host makes one for each run; a unit test makes its own.
    pub fn new(args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            args: args.into_iter().map(Into::into).collect(),
            status: Cell::new(ExitStatus::Code(0)),
        }
    }

    /// The arguments, without the plugin's name.
    pub fn args(&self) -> &[String] {
        &self.args
    }

    /// One argument, counted from 0, or an error that says it is missing.
    pub fn arg(&self, index: usize) -> Result<&str> {
        let missing = || Error::invalid(format_args!("argument {} is missing", index + 1));
        self.args.get(index).map(String::as_str).ok_or_else(missing)
    }

    /// Sets the exit code that goes with the result. It is 0 unless set.
    pub fn set_exit_code(&self, code: u8) {
        self.end_as(ExitStatus::Code(code));
    }

    /// Ends the task as a command ended: with its code, or by its signal.
    pub fn end_as(&self, status: ExitStatus) {
        self.status.set(status);
    }

    /// How the task will end, as things stand.
    pub fn exit_status(&self) -> ExitStatus {
        self.status.get()
    }

    /// The task's ID.
    pub fn id(&self) -> String {
        task::id()
    }

    /// The ID of the task that started this one.
    pub fn parent(&self) -> Option<String> {
        task::parent()
    }

    /// Tells the task's owner that something happened, without ending.
    pub fn emit(&self, text: &str) {
        task::emit(text);
    }

    /// Shows how far the work has come.
    pub fn progress(&self, done: u64, total: Option<u64>, text: &str) {
        task::progress(done, total, text);
    }

    /// Sets the result that the task keeps if it is stopped or fails.
    pub fn set_partial_result(&self, text: &str) -> Result<()> {
        task::set_partial_result(text).map_err(Error::from_host)
    }

    /// Sets a counter under `usage` in the task's record.
    pub fn set_usage(&self, name: &str, amount: u64) -> Result<()> {
        task::set_usage(name, amount).map_err(Error::from_host)
    }

    /// Adds an entry to what a respawn of this task finds in [`Self::checkpoints`].
    pub fn save_checkpoint(&self, entry: &str) -> Result<()> {
        task::save_checkpoint(entry).map_err(Error::from_host)
    }

    /// What the earlier runs of this task saved, the oldest first.
    pub fn checkpoints(&self) -> Result<Vec<String>> {
        task::checkpoints().map_err(Error::from_host)
    }

    /// Waits until no other task of this plugin holds a [`Turn`]. Dropping it lets the next go on.
    pub fn take_turn(&self) -> Result<Turn> {
        Turn::take().map_err(Error::from_host)
    }

    /// Waits for a message.
    pub fn receive(&self) -> Result<Message> {
        task::receive().map_err(Error::from_host)
    }

    /// The oldest message, if there is one.
    pub fn try_receive(&self) -> Option<Message> {
        task::try_receive()
    }

    /// Sends a message to the parent, a sibling or a descendant.
    pub fn send(&self, to: &str, text: &str) -> Result<()> {
        tasks::send(to, text).map_err(Error::from_host)
    }

    /// Waits for news from a descendant. `None` when no descendant is left to send any.
    pub fn next_notification(&self) -> Result<Option<Notification>> {
        tasks::next_notification().map_err(Error::from_host)
    }

    /// The oldest notification, if there is one.
    pub fn try_next_notification(&self) -> Option<Notification> {
        tasks::try_next_notification()
    }

    /// Whether the task has been asked to stop. Once a plugin has looked, it gets two seconds to
    /// return after a stop, instead of being ended at once.
    pub fn stop_requested(&self) -> bool {
        task::stop_requested()
    }

    /// Sleeps, but wakes with an error of kind [`ErrorKind::Stopped`] if the task is asked to stop.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
        let timer = wasip2::clocks::monotonic_clock::subscribe_duration(nanos);
        crate::poll(&[&timer, &self.on_stop()]);
        if self.stop_requested() {
            return Err(Error::new(ErrorKind::Stopped, "the task is being stopped"));
        }
        Ok(())
    }

    /// For [`crate::poll`]: ready once the task has been asked to stop.
    pub fn on_stop(&self) -> Pollable {
        task::subscribe_stop()
    }

    /// For [`crate::poll`]: ready while the mailbox holds a message.
    pub fn on_message(&self) -> Pollable {
        task::subscribe_mailbox()
    }

    /// For [`crate::poll`]: ready while a notification is queued.
    pub fn on_notification(&self) -> Pollable {
        tasks::subscribe_notifications()
    }
}
