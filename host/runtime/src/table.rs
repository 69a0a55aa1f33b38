//! The task table: every task's row, under one lock, so that each change is seen whole.

mod line;
mod lookup;
mod queue;
mod recover;
mod retention;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::broadcast;

use self::line::{Line, Slots};
use self::queue::Queues;
use self::retention::Retention;
use crate::journal::{self, Entry, Journal};
use crate::output::{Gap, Kept};
use crate::policy::{Denial, Limit, Why};
use crate::task::{Ending, Ids, Task, Variables};
use crate::{Cause, Error, Kind, News, Progress, Record, Result, Status, TaskId, TaskSpec};

/// The tasks that may be unfinished or unread at once.
const MAX_OPEN: usize = 200_000;
/// The descendants of one task that may be unfinished or unread at once.
const MAX_DESCENDANTS: usize = 1_000;
/// The descendants of one task that may run without a slot.
const MAX_WITHOUT_SLOT: usize = 64;
/// Progress is announced at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Table {
    rows: BTreeMap<TaskId, Row>,
    ids: Ids,
    arrivals: u64,
    live: usize,
    /// For each task, live or not, the tasks below it that are live.
    descendants: HashMap<TaskId, HashSet<TaskId>>,
    line: Line,
    queues: Queues,
    retention: Retention,
    journal: Option<Journal>,
    /// Made for the first client that follows changes.
    changes: Option<broadcast::Sender<Arc<Record>>>,
    closed: bool,
}

struct Row {
    arrival: u64,
    record: Arc<Record>,
    ancestors: Vec<TaskId>,
    /// What it takes to run it again. A child has none.
    origin: Option<(Arc<TaskSpec>, Variables)>,
    live: Option<Live>,
    /// Its owner's callers that are waiting for its end.
    waiters: usize,
    /// The number of its `finished` notification, until that is acknowledged.
    unread_end: Option<u64>,
    /// Its place among the tasks that count against the quota, and how much it counts.
    weight: Option<(u64, u64)>,
    /// What was cut from its output file.
    gap: Option<Gap>,
    /// The file with what it saved for a respawn, once it has ended.
    checkpoints: Option<PathBuf>,
}

struct Live {
    task: Arc<Task>,
    started: Option<Instant>,
    progress_shown: Option<Instant>,
    progress_due: bool,
    unread_events: usize,
    dropped_events: u64,
    /// The number of its latest `fired` notification.
    last_fire: Option<u64>,
}

impl Row {
    fn new(arrival: u64, record: Arc<Record>) -> Self {
        let ancestors = Vec::new();
        Self {
            arrival,
            record,
            ancestors,
            origin: None,
            live: None,
            waiters: 0,
            unread_end: None,
            weight: None,
            gap: None,
            checkpoints: None,
        }
    }

    fn snapshot(&self) -> Arc<Record> {
        let Some(live) = &self.live else { return self.record.clone() };
        let mut record = Record::clone(&self.record);
        record.duration_ms = live.started.map(|started| started.elapsed().as_millis() as u64);
        (record.denials, record.denials_dropped) = live.task.gate.denials();
        record.into()
    }

    fn edit(&mut self) -> &mut Record {
        Arc::make_mut(&mut self.record)
    }
}

impl Table {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            rows: BTreeMap::new(),
            ids: Ids::new(),
            arrivals: 0,
            live: 0,
            descendants: HashMap::new(),
            line: Line::new(capacity),
            queues: Queues::default(),
            retention: Retention::default(),
            journal: None,
            changes: None,
            closed: false,
        }
    }

    pub(crate) fn fresh_id(&mut self) -> TaskId {
        std::iter::repeat_with(|| self.ids.next())
            .find(|id| !self.rows.contains_key(id))
            .expect("endless")
    }

    /// Accepts a task, with its starter counted as waiting for it if `awaited`.
    pub(crate) fn insert(
        &mut self,
        task: Arc<Task>,
        record: Record,
        awaited: bool,
    ) -> Result<Arc<Record>> {
        self.check_room(&task)?;
        let id = task.id;
        let needs_slot = record.background && task.spec.takes_slot();
        let origin = task.ancestors.is_empty().then(|| (task.spec.clone(), task.variables.clone()));
        self.arrivals += 1;
        let mut row = Row::new(self.arrivals, record.into());
        if let Some(journal) = &mut self.journal {
            let spec = origin.as_ref().map(|(spec, _)| spec.clone());
            journal.append(&Entry::Start { record: row.record.clone(), spec })?;
        }
        for ancestor in &task.ancestors {
            self.descendants.entry(*ancestor).or_default().insert(id);
        }
        let jobs = match task.limits.get(Limit::Jobs) {
            None => Slots::Unset,
            Some(jobs) if task.gate.grant().policy().lock().is_some() => {
                Slots::Ceiling(jobs as usize)
            }
            Some(jobs) => Slots::Default(jobs as usize),
        };
        self.line.join(id, task.parent(), task.spec.held_lock().cloned(), needs_slot, jobs);
        row.ancestors = task.ancestors.clone();
        row.origin = origin;
        row.waiters = awaited.into();
        row.live = Some(Live {
            task,
            started: None,
            progress_shown: None,
            progress_due: false,
            unread_events: 0,
            dropped_events: 0,
            last_fire: None,
        });
        self.rows.insert(id, row);
        self.live += 1;
        self.admit();
        let record = self.rows[&id].snapshot();
        if record.status == Status::Queued {
            self.announce(id);
        }
        Ok(record)
    }

    fn check_room(&self, task: &Task) -> Result<()> {
        if self.closed {
            return Err(Error::State("the session is ending".to_owned()));
        }
        if self.live + self.queues.len() >= MAX_OPEN {
            return Err(Error::Limit(format!(
                "{MAX_OPEN} tasks are unfinished or unread; stop some, or run `bghost events`"
            )));
        }
        if let Some(root) = task.ancestors.first().filter(|_| !task.spec.takes_slot())
            && self.live_descendants(*root).iter().filter(|it| !it.spec.takes_slot()).count()
                >= MAX_WITHOUT_SLOT
        {
            return Err(Error::Limit(format!(
                "task {root} has {MAX_WITHOUT_SLOT} monitors, schedules and persistent tasks below it"
            )));
        }
        for ancestor in &task.ancestors {
            let live = self.descendants.get(ancestor).map_or(0, HashSet::len);
            if live + self.queues.len_of(Some(*ancestor)) >= MAX_DESCENDANTS {
                return Err(Error::Limit(format!(
                    "task {ancestor} has {MAX_DESCENDANTS} descendants that are unfinished or unread"
                )));
            }
            let Some(above) = self.task(*ancestor) else { continue };
            if above.control.lock().stop.is_some() {
                return Err(Error::State(format!("task {ancestor} is being stopped")));
            }
            if let Some(lock) =
                task.spec.held_lock().filter(|lock| above.spec.held_lock() == Some(lock))
            {
                return Err(Error::Invalid(format!(
                    "task {ancestor} holds the lock `{lock}`, so its descendant could never run"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn set_slots(&mut self, slots: usize) {
        self.line.choose_slots(slots);
        self.admit();
    }

    /// Starts every task whose turn has come.
    fn admit(&mut self) {
        while let Some(id) = self.line.admit() {
            let Some(row) = self.rows.get_mut(&id) else { continue };
            let record = row.edit();
            record.status =
                if record.kind == Kind::Schedule { Status::Scheduled } else { Status::Running };
            record.started_at = Some(journal::now());
            let Some(live) = &mut row.live else { continue };
            live.started = Some(Instant::now());
            live.task.control.update(|control| control.admitted = true);
            self.changed(id);
        }
    }

    /// Gives a task its one final state, and tells its owner.
    pub(crate) fn finish(&mut self, task: &Task, ending: Ending, kept: Kept) {
        let id = task.id;
        self.report_dropped_events(id);
        let Some(row) = self.rows.get_mut(&id).filter(|row| row.live.is_some()) else { return };
        row.record = row.snapshot();
        row.live = None;
        row.gap = kept.gap;
        row.checkpoints = task.checkpoints.file(task);
        let record = row.edit();
        record.end(ending);
        if kept.size == 0 {
            record.output_file = None;
        }
        let record = row.record.clone();
        // Long enough to have made the heap grow, and for giving it back to cost nothing beside it.
        let ran_long = record.duration_ms >= Some(100);
        self.live -= 1;
        for ancestor in &task.ancestors {
            let Some(below) = self.descendants.get_mut(ancestor) else { continue };
            below.remove(&id);
            if below.is_empty() {
                self.descendants.remove(ancestor);
            }
        }
        self.line.leave(id);
        self.pass_on_queue(id);
        self.announce(id);
        self.keep(id, kept.size);
        self.post(id, News::Finished { record: record.clone(), tail: kept.excerpt });
        task.control.update(|control| control.end = Some(record));
        for ancestor in &task.ancestors {
            // It may be waiting for news from descendants, and this may have been the last.
            self.wake(Some(*ancestor));
        }
        self.admit();
        self.prune();
        if self.live == 0 && ran_long {
            bghost_sandbox::release_free_memory();
        }
    }

    /// Asks a task and all below it to stop. Returns those that have yet to end.
    pub(crate) fn request_stop(&mut self, id: TaskId, cause: Cause) -> Vec<Arc<Task>> {
        let mut tasks = self.live_descendants(id);
        tasks.iter().for_each(|task| task.request_stop(Cause::Parent));
        tasks.extend(self.task(id).inspect(|task| task.request_stop(cause)).cloned());
        tasks
    }

    /// Asks every task to stop. With `close`, no further one is accepted.
    pub(crate) fn request_stop_of_all(&mut self, cause: Cause, close: bool) -> Vec<Arc<Task>> {
        self.closed |= close;
        self.wake(None);
        let mut rows: Vec<&Row> = self.rows.values().filter(|row| row.live.is_some()).collect();
        rows.sort_by_key(|row| row.arrival);
        let tasks = rows.into_iter().filter_map(|row| Some(row.live.as_ref()?.task.clone()));
        tasks.inspect(|task| task.request_stop(cause)).collect()
    }

    pub(crate) fn live_descendants(&self, id: TaskId) -> Vec<Arc<Task>> {
        let below = self.descendants.get(&id).into_iter().flatten();
        below.filter_map(|id| self.task(*id).cloned()).collect()
    }

    pub(crate) fn has_live_descendants(&self, id: TaskId) -> bool {
        self.descendants.contains_key(&id)
    }

    pub(crate) fn move_to_background(&mut self, id: TaskId) -> Result<Arc<Record>> {
        let row = self.row(id)?;
        if let Some(task) = self.task(id).filter(|_| !row.record.background).cloned() {
            if task.streams.output.is_none() {
                return Err(Error::State(format!("task {id} has no file to keep its output in")));
            }
            task.gate.stop_asking();
            task.streams.detach();
            if !task.spec.persistent {
                self.line.take_slot(id);
            }
            self.edit(id, |record| record.background = true);
            self.changed(id);
            let moved = self.get(id).ok();
            task.control.update(|control| control.moved = moved);
        }
        self.get(id)
    }

    /// While `parent` waits, its slot goes to `child`, or to whichever child is first.
    pub(crate) fn lend_slot(&mut self, parent: TaskId, child: Option<TaskId>) {
        self.line.offer(parent, child);
        self.admit();
    }

    pub(crate) fn stop_lending(&mut self, parent: TaskId) {
        self.line.withdraw_offer(parent);
    }

    /// Switches a task that runs between running and asking.
    pub(crate) fn set_status(&mut self, id: TaskId, status: Status) {
        if self.task(id).is_some() {
            self.edit(id, |record| record.status = status);
            self.announce(id);
        }
    }

    pub(crate) fn set_next_fire(&mut self, id: TaskId, time: Option<String>) {
        self.edit(id, |record| record.next_fire = time);
        self.announce(id);
    }

    pub(crate) fn set_partial_result(&mut self, id: TaskId, text: String) {
        self.edit(id, |record| record.result = Some(text));
    }

    pub(crate) fn set_usage(&mut self, id: TaskId, name: String, amount: u64) -> Result<()> {
        let usage = &self.row(id)?.record.usage;
        if name.len() > 64 || (usage.len() >= 16 && !usage.contains_key(&name)) {
            return Err(Error::Limit("a task may have 16 counters, named in 64 bytes".to_owned()));
        }
        self.edit(id, |record| _ = record.usage.insert(name, amount));
        Ok(())
    }

    /// Returns how long to wait before [`Self::announce_progress`], if this change is held back.
    pub(crate) fn set_progress(&mut self, id: TaskId, progress: Progress) -> Option<Duration> {
        self.edit(id, |record| record.progress = Some(progress));
        self.changes.as_ref().filter(|changes| changes.receiver_count() > 0)?;
        let live = self.rows.get_mut(&id)?.live.as_mut()?;
        match live.progress_shown.and_then(|shown| PROGRESS_INTERVAL.checked_sub(shown.elapsed())) {
            Some(wait) => (!std::mem::replace(&mut live.progress_due, true)).then_some(wait),
            None => {
                self.announce_progress(id);
                None
            }
        }
    }

    pub(crate) fn announce_progress(&mut self, id: TaskId) {
        if let Some(live) = self.rows.get_mut(&id).and_then(|row| row.live.as_mut()) {
            (live.progress_shown, live.progress_due) = (Some(Instant::now()), false);
            self.announce(id);
        }
    }

    pub(crate) fn mark_respawned(&mut self, id: TaskId, successor: TaskId) {
        self.edit(id, |record| record.respawned_as = Some(successor));
        self.changed(id);
    }

    /// Records a decision of the gate.
    pub(crate) fn decided(
        &mut self,
        task: TaskId,
        request: String,
        why: &Why,
        denial: Option<&Denial>,
        last: bool,
    ) {
        let allowed = denial.is_none();
        self.log(|| Entry::Decision {
            task,
            request,
            allowed,
            reason: why.to_string(),
            denial: denial.cloned(),
            last,
        });
        self.rotate_journal();
    }

    fn edit(&mut self, id: TaskId, change: impl FnOnce(&mut Record)) {
        if let Some(row) = self.rows.get_mut(&id) {
            change(row.edit());
        }
    }

    /// Journals and announces a task's record.
    fn changed(&mut self, id: TaskId) {
        if let Some(record) = self.journal.as_ref().and_then(|_| self.get(id).ok()) {
            self.log(|| Entry::Change { record });
        }
        self.announce(id);
    }

    pub(crate) fn announce(&self, id: TaskId) {
        if let Some(changes) = self.changes.as_ref().filter(|changes| changes.receiver_count() > 0)
            && let Ok(record) = self.get(id)
        {
            changes.send(record).ok();
        }
    }

    /// Journals something that has happened and cannot be undone. On a full disk the host goes on
    /// from memory; only the start of a task is refused.
    fn log(&mut self, entry: impl FnOnce() -> Entry) {
        if let Some(Err(error)) = self.journal.as_mut().map(|journal| journal.append(&entry())) {
            tracing::error!(%error, "an entry is missing from the journal");
        }
    }

    pub(crate) fn follow_changes(&mut self) -> broadcast::Receiver<Arc<Record>> {
        self.changes.get_or_insert_with(|| broadcast::Sender::new(16_384)).subscribe()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed && self.live == 0
    }
}
