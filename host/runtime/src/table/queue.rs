//! Notifications: one queue for each owner, kept until they are acknowledged.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::sync::Notify;

use super::Table;
use crate::journal::Entry;
use crate::task::Task;
use crate::{News, Notification, TaskId};

/// The events of one task that may be unread. Further ones are counted.
const MAX_UNREAD_EVENTS: usize = 100;

/// A task, or the session for `None`.
pub(crate) type Owner = Option<TaskId>;

#[derive(Default)]
pub(super) struct Queues {
    /// The highest number given out.
    pub(super) seq: u64,
    queued: HashMap<Owner, BTreeMap<u64, Arc<Notification>>>,
    /// Ends that a waiter is about to be handed. They are queued only if every waiter gives up.
    held: HashMap<TaskId, Arc<Notification>>,
    len: usize,
    session_changed: Arc<Notify>,
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn len_of(&self, owner: Owner) -> usize {
        self.queued.get(&owner).map_or(0, BTreeMap::len)
    }

    pub(super) fn push(&mut self, owner: Owner, notification: Arc<Notification>) {
        self.queued.entry(owner).or_default().insert(notification.seq, notification);
        self.len += 1;
    }

    fn remove(&mut self, owner: Owner, seq: u64) -> Option<Arc<Notification>> {
        let notification = self.queued.get_mut(&owner)?.remove(&seq)?;
        self.len -= 1;
        Some(notification)
    }

    /// Everything that is unread, for a new journal.
    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        let queued =
            self.queued.iter().flat_map(|(owner, queue)| queue.values().map(|n| (*owner, n)));
        let all = queued.chain(self.held.values().map(|held| (None, held)));
        all.map(|(owner, n)| Entry::Notify { notification: n.clone(), owner, replaces: None })
    }
}

impl Table {
    /// Who hears of a task: its nearest ancestor that is live and no schedule, else the session.
    pub(crate) fn owner(&self, id: TaskId) -> Owner {
        let ancestors = &self.rows.get(&id)?.ancestors;
        let listens = |id: &TaskId| self.task(*id).is_some_and(|task| task.spec.schedule.is_none());
        ancestors.iter().rev().copied().find(listens)
    }

    pub(super) fn post(&mut self, task: TaskId, news: News) {
        self.post_again(task, news, None);
    }

    /// Queues news under a new number. A reader goes by rising numbers, so news that reaches a
    /// queue late cannot keep the number that it `replaces`.
    pub(super) fn post_again(&mut self, task: TaskId, news: News, replaces: Option<u64>) {
        self.queues.seq += 1;
        let (seq, owner) = (self.queues.seq, self.owner(task));
        let is_end = matches!(news, News::Finished { .. });
        let notification = Arc::new(Notification { seq, task, news });
        self.log(|| Entry::Notify { notification: notification.clone(), owner, replaces });
        if let Some(row) = self.rows.get_mut(&task).filter(|_| is_end) {
            row.unread_end = Some(seq);
            if row.waiters > 0 {
                self.queues.held.insert(task, notification);
                return;
            }
        }
        self.queues.push(owner, notification);
        self.wake(owner);
    }

    pub(super) fn wake(&self, owner: Owner) {
        match owner.map(|owner| self.task(owner)) {
            None => self.queues.session_changed.notify_waiters(),
            Some(Some(task)) => task.inbox_changed.notify_waiters(),
            Some(None) => {}
        }
    }

    /// Hands what a task that has ended left unread to its own owner.
    pub(super) fn pass_on_queue(&mut self, id: TaskId) {
        for (seq, notification) in self.queues.queued.remove(&Some(id)).unwrap_or_default() {
            self.queues.len -= 1;
            self.post_again(notification.task, notification.news.clone(), Some(seq));
        }
    }

    pub(crate) fn notice(&mut self, task: TaskId, text: String) {
        if let Some(row) = self.rows.get(&task) {
            self.post(task, News::Notice { name: row.record.name.clone(), text });
        }
    }

    pub(crate) fn event(&mut self, task: TaskId, lines: Vec<String>, dropped: u64) {
        let Some(row) = self.rows.get_mut(&task) else { return };
        let Some(live) = &mut row.live else { return };
        live.dropped_events += dropped;
        if live.unread_events >= MAX_UNREAD_EVENTS {
            live.dropped_events += lines.len() as u64;
            return;
        }
        live.unread_events += 1;
        let dropped = std::mem::take(&mut live.dropped_events);
        let name = row.record.name.clone();
        self.post(task, News::Event { name, lines, dropped });
        self.rotate_journal();
    }

    /// Announces a fire, unless the schedule is being stopped. It replaces one that is still unread.
    pub(crate) fn fire(&mut self, schedule: &Task, started: Option<TaskId>, mut missed: u64) {
        let (id, owner) = (schedule.id, self.owner(schedule.id));
        let Some(row) = self.rows.get_mut(&id).filter(|_| schedule.control.lock().stop.is_none())
        else {
            return;
        };
        let Some(live) = &mut row.live else { return };
        let unread = live
            .last_fire
            .replace(self.queues.seq + 1)
            .and_then(|seq| self.queues.remove(owner, seq));
        if let Some(News::Fired { missed: earlier, .. }) = unread.as_ref().map(|fire| &fire.news) {
            missed += earlier + 1;
        }
        let (name, prompt) = (row.record.name.clone(), schedule.spec.prompt().cloned());
        self.post_again(
            id,
            News::Fired { name, prompt, started, missed },
            unread.map(|fire| fire.seq),
        );
        self.rotate_journal();
    }

    /// Counts the events that were lost after the last one that got through.
    pub(super) fn report_dropped_events(&mut self, task: TaskId) {
        let Some(row) = self.rows.get(&task) else { return };
        if let Some(dropped @ 1..) = row.live.as_ref().map(|live| live.dropped_events) {
            self.post(
                task,
                News::Event { name: row.record.name.clone(), lines: Vec::new(), dropped },
            );
        }
    }

    pub(crate) fn session_changed(&self) -> Arc<Notify> {
        self.queues.session_changed.clone()
    }

    /// The owner's unread notifications with numbers above `seq`.
    pub(crate) fn unread(
        &self,
        owner: Owner,
        seq: u64,
    ) -> impl Iterator<Item = &Arc<Notification>> {
        let queue = self.queues.queued.get(&owner).into_iter();
        queue.flat_map(move |queue| queue.range(seq.saturating_add(1)..)).map(|(_, n)| n)
    }

    /// Takes the owner's oldest notification, which counts as acknowledged.
    pub(crate) fn take(&mut self, owner: Owner) -> Option<Arc<Notification>> {
        let first = self.unread(owner, 0).next()?.clone();
        self.acknowledge(owner, first.seq);
        Some(first)
    }

    /// Acknowledges the owner's notifications up to and including `seq`.
    pub(crate) fn acknowledge(&mut self, owner: Owner, seq: u64) {
        let seqs: Vec<u64> =
            self.unread(owner, 0).map(|n| n.seq).take_while(|n| *n <= seq).collect();
        let read = seqs.into_iter().filter_map(|seq| self.queues.remove(owner, seq)).collect();
        self.heard(read);
    }

    fn heard(&mut self, notifications: Vec<Arc<Notification>>) {
        if notifications.is_empty() {
            return;
        }
        self.log(|| Entry::Ack { seqs: notifications.iter().map(|n| n.seq).collect() });
        for notification in notifications {
            let Some(row) = self.rows.get_mut(&notification.task) else { continue };
            match (&notification.news, &mut row.live) {
                (News::Finished { .. }, _) => {
                    row.unread_end = None;
                    self.retention.retire(row.arrival, notification.task);
                }
                (News::Event { .. }, Some(live)) => live.unread_events -= 1,
                _ => {}
            }
        }
        self.prune();
    }

    /// The owner now waits for the task's end, which will not be announced as well.
    pub(crate) fn begin_wait(&mut self, id: TaskId) {
        if let Some(row) = self.rows.get_mut(&id) {
            row.waiters += 1;
        }
    }

    /// A waiter has been handed the task's end, or has given up.
    pub(crate) fn end_wait(&mut self, id: TaskId, handed_over: bool) {
        let owner = self.owner(id);
        let Some(row) = self.rows.get_mut(&id) else { return };
        row.waiters -= 1;
        let Some(seq) = row.unread_end else { return };
        if handed_over {
            let end = self.queues.held.remove(&id).or_else(|| self.queues.remove(owner, seq));
            self.heard(end.into_iter().collect());
        } else if row.waiters == 0
            && let Some(end) = self.queues.held.remove(&id)
        {
            self.post_again(id, end.news.clone(), Some(seq));
        }
    }
}
