//! `bghost:plugin/task`: what a guest can do about its own task.

use std::sync::Arc;

use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use super::bindings::bghost::plugin::task::{Host, HostTurn, Message};
use super::bindings::bghost::plugin::types;
use super::{Guest, GuestError};
use crate::task::{self, Ending, Task};
use crate::{Error, Progress};

impl types::Host for Guest {}

impl From<Error> for GuestError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Denied(_) => Self::Denied(message),
            Error::Policy(_) | Error::Invalid(_) => Self::Invalid(message),
            Error::Plugin(_) | Error::UnknownTask(_) => Self::NotFound(message),
            Error::Limit(_) => Self::Limit(message),
            Error::State(_) | Error::NoSandbox(_) | Error::Io { .. } => Self::Failed(message),
        }
    }
}

impl From<task::Message> for Message {
    fn from(message: task::Message) -> Self {
        Self { sender: message.sender.map(|id| id.to_string()), text: message.text }
    }
}

/// Waits for `work`, unless the task is asked to stop first.
pub(super) async fn unless_stopped<T>(
    task: &Task,
    work: impl Future<Output = T>,
) -> Result<T, GuestError> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        _ = task.stop_requested() => Err(GuestError::Stopped),
    }
}

impl Host for Guest {
    async fn id(&mut self) -> Result<String> {
        Ok(self.task.id.to_string())
    }

    async fn parent(&mut self) -> Result<Option<String>> {
        Ok(self.task.parent().map(|id| id.to_string()))
    }

    async fn emit(&mut self, text: String) -> Result<()> {
        Ok(self.task().emit(text).await.map_err(Ending::from)?)
    }

    async fn progress(&mut self, done: u64, total: Option<u64>, text: String) -> Result<()> {
        self.task().progress(Progress { done, total, text });
        Ok(())
    }

    async fn set_partial_result(&mut self, text: String) -> Result<Result<(), GuestError>> {
        Ok(self.task().set_partial_result(text).map_err(Into::into))
    }

    async fn set_usage(&mut self, name: String, amount: u64) -> Result<Result<(), GuestError>> {
        Ok(self.task.host.table().set_usage(self.task.id, name, amount).map_err(Into::into))
    }

    async fn save_checkpoint(&mut self, entry: String) -> Result<Result<(), GuestError>> {
        Ok(self.task.checkpoints.save(&self.task, &entry).map_err(Into::into))
    }

    async fn checkpoints(&mut self) -> Result<Result<Vec<String>, GuestError>> {
        Ok(self.task.checkpoints.inherited(&self.task).map_err(Into::into))
    }

    async fn try_receive(&mut self) -> Result<Option<Message>> {
        Ok(self.task.control.lock().mailbox.pop_front().map(Into::into))
    }

    async fn receive(&mut self) -> Result<Result<Message, GuestError>> {
        let message = self.task.control.until(|control| control.mailbox.pop_front());
        Ok(unless_stopped(&self.task, message).await.map(Into::into))
    }

    async fn subscribe_mailbox(&mut self) -> Result<Resource<DynPollable>> {
        self.pollable(Signal(self.task.clone(), |control| !control.mailbox.is_empty()))
    }

    async fn stop_requested(&mut self) -> Result<bool> {
        let mut control = self.task.control.lock();
        control.heeds_stop = true;
        Ok(control.stop.is_some())
    }

    async fn subscribe_stop(&mut self) -> Result<Resource<DynPollable>> {
        self.task.control.lock().heeds_stop = true;
        self.pollable(Signal(self.task.clone(), |control| control.stop.is_some()))
    }
}

#[allow(unreachable_pub, reason = "the generated bindings re-export it")]
pub struct Turn {
    _held: tokio::sync::OwnedMutexGuard<()>,
}

impl HostTurn for Guest {
    async fn take(&mut self) -> Result<Result<Resource<Turn>, GuestError>> {
        let turn = self.task.plugin.as_ref().map(|plugin| plugin.turn.clone()).unwrap_or_default();
        Ok(match unless_stopped(&self.task, turn.lock_owned()).await {
            Ok(_held) => Ok(self.table.push(Turn { _held })?),
            Err(error) => Err(error),
        })
    }

    async fn drop(&mut self, turn: Resource<Turn>) -> Result<()> {
        Ok(self.table.delete(turn).map(drop)?)
    }
}

impl Guest {
    pub(super) fn pollable(&mut self, source: impl Pollable) -> Result<Resource<DynPollable>> {
        let source = self.table.push(source)?;
        subscribe(&mut self.table, source)
    }
}

/// Ready while a condition on the task holds.
struct Signal(Arc<Task>, fn(&task::Control) -> bool);

#[async_trait]
impl Pollable for Signal {
    async fn ready(&mut self) {
        self.0.control.until(|control| self.1(control).then_some(())).await;
    }
}
