//! Reading the table.

use std::path::PathBuf;
use std::sync::Arc;

use super::line::Slots;
use super::{Row, Table};
use crate::task::{Task, Variables};
use crate::{Error, OutputReader, Record, Result, Summary, TaskId, TaskSpec};

impl Table {
    pub(super) fn row(&self, id: TaskId) -> Result<&Row> {
        self.rows.get(&id).ok_or_else(|| unknown(id.as_str()))
    }

    pub(crate) fn get(&self, id: TaskId) -> Result<Arc<Record>> {
        self.row(id).map(Row::snapshot)
    }

    /// The task, if it has not ended.
    pub(crate) fn task(&self, id: TaskId) -> Option<&Arc<Task>> {
        Some(&self.rows.get(&id)?.live.as_ref()?.task)
    }

    pub(crate) fn output(&self, id: TaskId, offset: u64) -> Result<OutputReader> {
        let row = self.row(id)?;
        match &row.live {
            Some(live) => Ok(OutputReader::live(live.task.streams.output.clone(), offset)),
            None => OutputReader::ended(row.record.output_file.as_deref(), row.gap, offset),
        }
    }

    pub(crate) fn ancestors(&self, id: TaskId) -> Result<&[TaskId]> {
        Ok(&self.row(id)?.ancestors)
    }

    /// What it takes to run a task again.
    pub(crate) fn origin(&self, id: TaskId) -> Result<(Arc<TaskSpec>, Variables)> {
        let child =
            || Error::State(format!("task {id} was started by another task; respawn that one"));
        self.row(id)?.origin.clone().ok_or_else(child)
    }

    /// The file with what a task that has ended saved for its respawn.
    pub(crate) fn checkpoints(&self, id: TaskId) -> Option<PathBuf> {
        self.rows.get(&id)?.checkpoints.clone()
    }

    pub(super) fn rows_in_order(&self) -> Vec<&Row> {
        let mut rows: Vec<&Row> = self.rows.values().collect();
        rows.sort_by_key(|row| row.arrival);
        rows
    }

    /// Every task, the oldest first.
    pub(crate) fn list(&self) -> Vec<Arc<Record>> {
        self.rows_in_order().into_iter().map(Row::snapshot).collect()
    }

    /// The one task whose ID begins with `prefix`.
    pub(crate) fn find(&self, prefix: &str) -> Result<TaskId> {
        let folded = prefix.trim().to_ascii_lowercase();
        let from = TaskId::floor(&folded).filter(|_| !folded.is_empty());
        let later =
            from.into_iter().flat_map(|from| self.rows.range(from..)).map(|(id, _)| id.as_str());
        let found: Vec<&str> = later.take_while(|id| id.starts_with(&folded)).take(6).collect();
        match found[..] {
            [id] => id.parse(),
            [] => Err(
                match self
                    .rows
                    .values()
                    .filter(|row| row.record.name == prefix)
                    .max_by_key(|row| row.arrival)
                {
                    Some(row) => Error::UnknownTask(format!(
                        "`{prefix}` is a name, and names may repeat; the newest such task has the ID {}",
                        row.record.id
                    )),
                    None => unknown(prefix),
                },
            ),
            _ => Err(Error::UnknownTask(format!(
                "`{prefix}` is ambiguous: it begins {}; type more of the ID",
                found.join(", ")
            ))),
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        Summary {
            slots: self.line.slots(Slots::Unset),
            unfinished: self.live,
            unread: self.queues.len(),
        }
    }
}

fn unknown(id: &str) -> Error {
    Error::UnknownTask(format!("no task has the ID `{id}`; list the tasks to find it"))
}
