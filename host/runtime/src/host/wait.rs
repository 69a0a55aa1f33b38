//! Waiting for a task's end, which takes the place of its notification.

use std::sync::Arc;

use super::Shared;
use crate::task::{Control, Task};
use crate::{Console, Record, Result, TaskId};

/// Someone who waits for a task. If that is its owner, the end is held back for them, and is
/// announced only if they give up.
pub(crate) struct Waiter {
    host: Arc<Shared>,
    id: TaskId,
    awaited: Awaited,
    is_owner: bool,
    handed_over: bool,
}

enum Awaited {
    Live(Arc<Task>),
    Ended(Arc<Record>),
}

impl Waiter {
    /// `waiter` is a task, or the session for `None`.
    pub(crate) fn new(host: &Arc<Shared>, waiter: Option<TaskId>, id: TaskId) -> Result<Self> {
        let mut table = host.table();
        let awaited = match table.task(id) {
            Some(task) => Awaited::Live(task.clone()),
            None => Awaited::Ended(table.get(id)?),
        };
        let is_owner = table.owner(id) == waiter;
        if is_owner {
            table.begin_wait(id);
        }
        Ok(Self { host: host.clone(), id, awaited, is_owner, handed_over: false })
    }

    /// The waiter that the table counted when it accepted `task`.
    pub(super) fn of_starter(task: Arc<Task>) -> Self {
        let (host, id) = (task.host.clone(), task.id);
        Self { host, id, awaited: Awaited::Live(task), is_owner: true, handed_over: false }
    }

    pub(crate) async fn end(mut self) -> Arc<Record> {
        let record = match &self.awaited {
            Awaited::Live(task) => task.ended().await,
            Awaited::Ended(record) => record.clone(),
        };
        self.handed_over = true;
        record
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.is_owner {
            self.host.table().end_wait(self.id, self.handed_over);
        }
    }
}

/// A task that has just been accepted.
#[non_exhaustive]
pub struct Started {
    /// Its record at that moment.
    pub record: Arc<Record>,
    /// Its streams, if it is in the foreground and the caller asked for them.
    pub console: Option<Console>,
    pub(super) foreground: Option<Waiter>,
}

impl Started {
    /// Waits while the task is in the foreground, and returns its record: at once for a background
    /// task, else when it ends or is moved there. An end that is returned here is not announced.
    pub async fn leave_foreground(self) -> Arc<Record> {
        let Some(waiter) = self.foreground else { return self.record };
        let Awaited::Live(task) = &waiter.awaited else { return self.record };
        let left =
            |c: &mut Control| (c.moved.is_some() || c.end.is_some()).then(|| c.moved.clone());
        match task.control.until(left).await {
            Some(moved) => moved,
            None => waiter.end().await,
        }
    }
}
