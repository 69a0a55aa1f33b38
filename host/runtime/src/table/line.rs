//! The waiting line: who may run now, given slots, locks and the host's capacity.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;
use std::thread;

use crate::TaskId;

/// The slots when nobody says otherwise. Counting CPUs reads several files, which a run in the
/// foreground is spared.
static DEFAULT_SLOTS: LazyLock<usize> = LazyLock::new(|| {
    thread::available_parallelism().map_or(0, |cpus| cpus.get().saturating_sub(2)).clamp(4, 16)
});

/// A task first waits for its lock, and then for a seat. Both go to whoever came first.
#[derive(Debug, Default)]
pub(super) struct Line {
    /// The slots that the session was told to have.
    chosen_slots: Option<usize>,
    /// The tasks that the host has room for, with or without a slot.
    capacity: usize,
    slots_used: usize,
    running: usize,
    arrivals: u64,
    tickets: HashMap<TaskId, Ticket>,
    /// For each lock, its holder and all who wait for it, by arrival.
    locks: HashMap<String, BTreeMap<u64, TaskId>>,
    /// Those who lack only a slot, by arrival.
    for_slot: BTreeMap<u64, TaskId>,
    /// The same tasks, by parent.
    children_for_slot: BTreeSet<(TaskId, u64)>,
    /// Those who need no slot and lack only room.
    for_room: BTreeMap<u64, TaskId>,
    /// The parents that are waiting, each with the child that it waits for, if it has one in mind.
    lenders: BTreeMap<TaskId, Option<TaskId>>,
}

#[derive(Debug)]
struct Ticket {
    arrival: u64,
    lock: Option<String>,
    parent: Option<TaskId>,
    needs_slot: bool,
    jobs: Slots,
    seat: Option<Seat>,
    /// The child that runs on this task's slot. A loan lasts until the child ends, so a parent
    /// cannot multiply its slot by waiting in short bursts.
    borrower: Option<TaskId>,
}

/// What a task's own policy says about the number of slots.
#[derive(Debug, Clone, Copy)]
pub(super) enum Slots {
    Unset,
    Default(usize),
    Ceiling(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Seat {
    Standing,
    Slot,
    LentBy(TaskId),
}

impl Line {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn choose_slots(&mut self, slots: usize) {
        self.chosen_slots = Some(slots.max(1));
    }

    /// The number of slots, for a task whose policy says `jobs`.
    pub(super) fn slots(&self, jobs: Slots) -> usize {
        match (jobs, self.chosen_slots) {
            (Slots::Ceiling(most), Some(chosen)) => chosen.min(most),
            (_, Some(chosen)) => chosen,
            (Slots::Default(jobs) | Slots::Ceiling(jobs), None) => jobs,
            (Slots::Unset, None) => *DEFAULT_SLOTS,
        }
    }

    pub(super) fn join(
        &mut self,
        id: TaskId,
        parent: Option<TaskId>,
        lock: Option<String>,
        needs_slot: bool,
        jobs: Slots,
    ) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        let first = lock.clone().is_none_or(|lock| {
            let waiting = self.locks.entry(lock).or_default();
            waiting.insert(arrival, id);
            waiting.len() == 1
        });
        self.tickets.insert(
            id,
            Ticket { arrival, lock, parent, needs_slot, jobs, seat: None, borrower: None },
        );
        if first {
            self.enqueue(id);
        }
    }

    fn enqueue(&mut self, id: TaskId) {
        let ticket = &self.tickets[&id];
        if ticket.needs_slot {
            self.for_slot.insert(ticket.arrival, id);
            self.children_for_slot.extend(ticket.parent.map(|parent| (parent, ticket.arrival)));
        } else {
            self.for_room.insert(ticket.arrival, id);
        }
    }

    /// Takes a task out of the queues for a seat. Returns whether it was in one.
    fn dequeue(&mut self, id: TaskId) -> bool {
        let Ticket { arrival, parent, .. } = self.tickets[&id];
        if let Some(parent) = parent {
            self.children_for_slot.remove(&(parent, arrival));
        }
        self.for_slot.remove(&arrival).or_else(|| self.for_room.remove(&arrival)).is_some()
    }

    /// A foreground task has moved to the background. If it runs, it goes on, even over the limit.
    pub(super) fn take_slot(&mut self, id: TaskId) {
        let queued = self.dequeue(id);
        let ticket = self.ticket(id);
        ticket.needs_slot = true;
        if ticket.seat == Some(Seat::Standing) {
            ticket.seat = Some(Seat::Slot);
            self.slots_used += 1;
        } else if queued {
            self.enqueue(id);
        }
    }

    /// Offers the slot of `parent` to `child`, or to whichever child is first.
    pub(super) fn offer(&mut self, parent: TaskId, child: Option<TaskId>) {
        if self.tickets.get(&parent).is_some_and(|ticket| ticket.needs_slot) {
            self.lenders.insert(parent, child);
        }
    }

    pub(super) fn withdraw_offer(&mut self, parent: TaskId) {
        self.lenders.remove(&parent);
    }

    pub(super) fn leave(&mut self, id: TaskId) {
        self.dequeue(id);
        self.lenders.remove(&id);
        let Some(ticket) = self.tickets.remove(&id) else { return };
        if let Some(seat) = ticket.seat {
            self.running -= 1;
            // A borrower that outlives its lender inherits the seat.
            match (seat, ticket.borrower) {
                (Seat::LentBy(lender), borrower) => self.ticket(lender).borrower = borrower,
                (Seat::Slot, None) => self.slots_used -= 1,
                _ => {}
            }
            if let Some(borrower) = ticket.borrower {
                self.ticket(borrower).seat = Some(seat);
            }
        }
        let Some(lock) = ticket.lock else { return };
        let waiting = self.locks.entry(lock.clone()).or_default();
        waiting.remove(&ticket.arrival);
        match waiting.first_key_value() {
            Some((&arrival, &next)) if arrival > ticket.arrival => self.enqueue(next),
            Some(_) => {}
            None => _ = self.locks.remove(&lock),
        }
    }

    /// Seats the next task that may run.
    pub(super) fn admit(&mut self) -> Option<TaskId> {
        let has_room = self.running < self.capacity;
        let first = |queue: &BTreeMap<u64, TaskId>| queue.values().next().copied();
        let (id, seat) = if let Some(id) = first(&self.for_room).filter(|_| has_room) {
            (id, Seat::Standing)
        } else if let Some(id) = first(&self.for_slot)
            .filter(|id| has_room && self.slots_used < self.slots(self.tickets[id].jobs))
        {
            self.slots_used += 1;
            (id, Seat::Slot)
        } else {
            let (lender, id) = self.loan().filter(|_| has_room)?;
            self.ticket(lender).borrower = Some(id);
            (id, Seat::LentBy(lender))
        };
        self.dequeue(id);
        self.ticket(id).seat = Some(seat);
        self.running += 1;
        Some(id)
    }

    fn loan(&self) -> Option<(TaskId, TaskId)> {
        let mut free =
            self.lenders.iter().filter(|(lender, _)| self.tickets[lender].borrower.is_none());
        free.find_map(|(&lender, child)| {
            let arrival = match child {
                Some(child) => self.next_towards(self.tickets.get(child)?),
                None => self.children_for_slot.range((lender, 0)..=(lender, u64::MAX)).next()?.1,
            };
            Some((lender, *self.for_slot.get(&arrival)?))
        })
    }

    /// The arrival of the task that must run next for this one to run: its lock's holder, or itself.
    fn next_towards(&self, ticket: &Ticket) -> u64 {
        let holder = ticket.lock.as_ref().and_then(|lock| self.locks.get(lock)?.keys().next());
        holder.copied().unwrap_or(ticket.arrival)
    }

    fn ticket(&mut self, id: TaskId) -> &mut Ticket {
        self.tickets.get_mut(&id).expect("a task has a ticket until it leaves")
    }
}
