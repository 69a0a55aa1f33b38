//! Forgetting tasks that have ended: on request, and when there are too many.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use super::Table;
use crate::journal::Entry;
use crate::{Error, Record, Result, TaskId};

/// The ended tasks that are kept after their owner has heard of them.
const MAX_RETIRED: usize = 5_000;
/// The bytes of output and results that ended tasks may hold together.
const QUOTA: u64 = 2 << 30;

#[derive(Default)]
pub(super) struct Retention {
    /// Ended tasks whose owner has heard of them, by arrival.
    retired: BTreeMap<u64, TaskId>,
    /// Ended tasks with output or a result, in the order in which they ended.
    heavy: BTreeMap<u64, TaskId>,
    ends: u64,
    weight: u64,
    /// The most tasks that the table has held since memory was last given back.
    most_rows: usize,
}

impl Retention {
    pub(super) fn retire(&mut self, arrival: u64, id: TaskId) {
        self.retired.insert(arrival, id);
    }
}

impl Table {
    /// Counts what a task that has ended holds against the quota.
    pub(super) fn keep(&mut self, id: TaskId, output: u64) {
        let Some(row) = self.rows.get_mut(&id) else { return };
        // A result stays in memory, which is dearer than disk.
        let saved = row.checkpoints.as_ref().and_then(|path| path.metadata().ok());
        let weight = output
            + saved.map_or(0, |file| file.len())
            + 16 * row.record.result.as_ref().map_or(0, |result| result.len() as u64);
        if weight > 0 {
            self.retention.ends += 1;
            self.retention.weight += weight;
            self.retention.heavy.insert(self.retention.ends, id);
            row.weight = Some((self.retention.ends, weight));
        }
    }

    pub(super) fn prune(&mut self) {
        while self.retention.retired.len() > MAX_RETIRED
            && let Some((_, id)) = self.retention.retired.pop_first()
        {
            self.forget(id);
        }
        // The newest stays, so that one large output can always be read.
        while self.retention.weight > QUOTA
            && self.retention.heavy.len() > 1
            && let Some((_, id)) = self.retention.heavy.pop_first()
        {
            if self.rows.get(&id).is_some_and(|row| row.unread_end.is_some()) {
                self.notice(
                    id,
                    "its output was deleted unread, as the session's passed 2GiB".to_owned(),
                );
                self.drop_output(id);
            } else {
                self.forget(id);
            }
        }
        let rows = self.rows.len();
        self.retention.most_rows = self.retention.most_rows.max(rows);
        if self.retention.most_rows > rows + rows.max(MAX_RETIRED) / 2 {
            self.retention.most_rows = rows;
            bghost_sandbox::release_free_memory();
        }
        self.rotate_journal();
    }

    /// Forgets a task that has ended, with its output and its unread end.
    pub(crate) fn remove(&mut self, id: TaskId) -> Result<Arc<Record>> {
        let record = self.get(id)?;
        if !record.has_ended() || self.has_live_descendants(id) {
            let what =
                if record.has_ended() { "has children that are running" } else { "has not ended" };
            return Err(Error::State(format!("task {id} {what}; run `bghost stop {id}` first")));
        }
        self.begin_wait(id);
        self.end_wait(id, true);
        self.forget(id);
        Ok(record)
    }

    fn forget(&mut self, id: TaskId) {
        self.drop_output(id);
        if let Some(row) = self.rows.remove(&id) {
            self.retention.retired.remove(&row.arrival);
            self.log(|| Entry::Remove { task: id });
        }
    }

    fn drop_output(&mut self, id: TaskId) {
        let Some(row) = self.rows.get_mut(&id) else { return };
        if let Some((end, weight)) = row.weight.take() {
            self.retention.heavy.remove(&end);
            self.retention.weight -= weight;
        }
        row.checkpoints.take().map(fs::remove_file);
        if row.record.output_file.is_some() {
            row.edit().output_file.take().map(fs::remove_file);
        }
    }
}
