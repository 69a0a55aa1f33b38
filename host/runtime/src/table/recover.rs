//! The table from its journal, and a fresh journal from the table.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::queue::Owner;
use super::{Row, Table};
use crate::journal::{Entry, Journal};
use crate::output::{Kept, OUTPUT_FOLDER};
use crate::task::{Ending, checkpoints};
use crate::{Cause, News, Notification, Result, TaskId};

type Unread = BTreeMap<u64, (Owner, Arc<Notification>)>;

impl Table {
    /// Takes over the journal in `folder`. Tasks that it shows as unfinished become lost, and
    /// what was unread is queued again.
    pub(crate) fn recover(&mut self, folder: &Path, rotates: bool) -> Result<()> {
        let mut unread = Unread::new();
        self.journal = Some(Journal::open(folder, |entry| self.replay(entry, &mut unread))?);
        self.journal.iter_mut().filter(|_| !rotates).for_each(Journal::never_rotate);

        // The session's own come first, because they keep their numbers.
        let (own, inherited): (Vec<_>, Vec<_>) =
            unread.into_values().partition(|(owner, _)| owner.is_none());
        for (_, notification) in own {
            if let (News::Finished { .. }, Some(row)) =
                (&notification.news, self.rows.get_mut(&notification.task))
            {
                row.unread_end = Some(notification.seq);
            }
            self.queues.push(None, notification);
        }
        for (_, notification) in inherited {
            self.post_again(notification.task, notification.news.clone(), Some(notification.seq));
        }
        let ids: Vec<TaskId> = self.rows_in_order().iter().map(|row| row.record.id).collect();
        ids.into_iter().for_each(|id| self.settle(id, folder));
        self.prune();
        Ok(())
    }

    fn replay(&mut self, entry: Entry, unread: &mut Unread) {
        match entry {
            Entry::Journal { seq, .. } => self.queues.seq = self.queues.seq.max(seq),
            Entry::Start { record, spec } => {
                self.arrivals += 1;
                let mut row = Row::new(self.arrivals, record);
                row.origin = spec.map(|spec| (spec, Arc::default()));
                self.rows.insert(row.record.id, row);
            }
            Entry::Change { record } => {
                self.edit(record.id, |old| *old = Arc::unwrap_or_clone(record))
            }
            Entry::Decision { task, denial, .. } => self.edit(task, |record| {
                record.denials.extend(denial.filter(|denial| !record.denials.contains(denial)));
            }),
            Entry::Notify { notification, owner, replaces } => {
                if let News::Finished { record, .. } = &notification.news
                    && let Some(row) =
                        self.rows.get_mut(&record.id).filter(|row| !row.record.has_ended())
                {
                    row.record = record.clone();
                }
                replaces.map(|seq| unread.remove(&seq));
                self.queues.seq = self.queues.seq.max(notification.seq);
                unread.insert(notification.seq, (owner, notification));
            }
            Entry::Ack { seqs } => seqs.iter().for_each(|seq| _ = unread.remove(seq)),
            Entry::Remove { task } => _ = self.rows.remove(&task),
        }
    }

    /// Brings one recovered row in line with what is on disk.
    fn settle(&mut self, id: TaskId, folder: &Path) {
        let Some(row) = self.rows.get_mut(&id) else { return };
        let kept = row.record.output_file.as_deref().map(Kept::found_at).unwrap_or_default();
        let saved =
            folder.join(OUTPUT_FOLDER).join(id.as_str()).with_extension(checkpoints::EXTENSION);
        row.checkpoints = saved.exists().then_some(saved);
        if kept.size == 0 {
            row.edit().output_file = None;
        }
        if !row.record.has_ended() {
            let error = format!("its host died; `bghost respawn {id}` runs it again");
            row.edit().end(Ending::failure(Cause::Lost, error));
            let record = row.record.clone();
            let redacts = row.origin.as_ref().is_some_and(|(spec, _)| spec.redacts());
            self.post(
                id,
                News::Finished { record, tail: if redacts { String::new() } else { kept.excerpt } },
            );
        } else if row.unread_end.is_none() {
            self.retention.retire(row.arrival, id);
        }
        self.keep(id, kept.size);
    }

    /// Starts a new journal if the present one has grown large. Call it only between changes.
    pub(super) fn rotate_journal(&mut self) {
        let Some(mut journal) = self.journal.take_if(|journal| journal.is_due_for_rotation())
        else {
            return;
        };
        let starts = self.rows_in_order().into_iter().map(|row| Entry::Start {
            record: row.snapshot(),
            spec: row.origin.as_ref().map(|(spec, _)| spec.clone()),
        });
        if let Err(error) = journal.rotate(self.queues.seq, starts.chain(self.queues.entries())) {
            tracing::error!(%error, "the journal goes on growing");
        }
        self.journal = Some(journal);
    }
}
