//! Where a monitor's events go: to its console at the reader's pace, or else to the queue, in
//! batches and at a bounded rate.

use std::time::Duration;

use tokio::time::Instant;

use super::Monitor;
use super::clean::clean;
use crate::task::Task;
use crate::text::cut;
use crate::{Cause, Stream};

/// The bytes of one event and of one notification, which suit a model's context.
const MAX_EVENT: usize = 4 << 10;
const MAX_BATCH: usize = 16 << 10;
const MAX_LINES: usize = 100;
const MAX_COMPLAINT: usize = 1 << 10;
const MAX_COMPLAINTS: usize = 3;
/// A setting beyond this means the same, and adding it to a time cannot overflow.
const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub(super) struct Outlet<'a> {
    pub(super) task: &'a Task,
    window: Duration,
    interval: Duration,
    /// How far ahead of its rate a burst may take it.
    credit: Duration,
    flood: Duration,
    redacts: bool,
    batch: Vec<String>,
    batch_bytes: usize,
    dropped: u64,
    /// The end of the window that the last notification opened.
    window_end: Instant,
    /// When the notifications so far would all have been due at the steady rate.
    paid_until: Instant,
    last_arrival: Instant,
    over_rate_since: Option<Instant>,
    /// What the source has written to stderr, and when that is to be reported.
    complaint: Option<(Vec<u8>, Instant)>,
    complaints: usize,
}

impl<'a> Outlet<'a> {
    pub(super) fn new(task: &'a Task, monitor: &Monitor) -> Self {
        let time = |millis: Option<u64>, default| {
            Duration::from_millis(millis.unwrap_or(default)).min(YEAR)
        };
        let (interval, now) = (time(monitor.rate_ms, 2_000), Instant::now());
        Self {
            task,
            window: time(monitor.batch_ms, 200),
            interval,
            credit: interval.saturating_mul(monitor.burst.unwrap_or(10) - 1),
            flood: time(monitor.flood_ms, 30_000),
            redacts: task.spec.redacts(),
            batch: Vec::new(),
            batch_bytes: 0,
            dropped: 0,
            window_end: now,
            paid_until: now,
            last_arrival: now,
            over_rate_since: None,
            complaint: None,
            complaints: 0,
        }
    }

    pub(super) async fn send(&mut self, chunk: &str) {
        if chunk.is_empty() {
            return;
        }
        let streams = &self.task.streams;
        let shown = match memchr::memchr(b'\r', chunk.as_bytes()) {
            Some(_) => streams.show(Stream::Stdout, chunk.replace('\r', "\n").as_bytes()).await,
            None => streams.show(Stream::Stdout, chunk.as_bytes()).await,
        };
        if !shown {
            self.add_to_batch(chunk);
            self.watch_rate();
            self.deliver_due();
        }
    }

    fn add_to_batch(&mut self, mut chunk: &str) {
        while self.batch.len() < MAX_LINES
            && self.batch_bytes < MAX_BATCH
            && let Some((line, rest)) = chunk.split_once('\n')
        {
            let mut event = line.replace('\r', "\n");
            cut(&mut event, MAX_EVENT);
            self.batch_bytes += event.len();
            self.batch.push(event);
            chunk = rest;
        }
        self.dropped += memchr::memchr_iter(b'\n', chunk.as_bytes()).count() as u64;
    }

    /// When the rate allows the next notification, if it does not allow one already.
    fn held_until(&self, now: Instant) -> Option<Instant> {
        let ahead = self.paid_until.saturating_duration_since(now);
        ahead.checked_sub(self.credit).filter(|wait| !wait.is_zero()).map(|wait| now + wait)
    }

    fn watch_rate(&mut self) {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.last_arrival, now) >= self.interval {
            self.over_rate_since = None;
        } else if self.held_until(now).is_some()
            && now - *self.over_rate_since.get_or_insert(now) >= self.flood
        {
            self.task.host.request_stop(self.task.id, Cause::Flood);
        }
    }

    fn batch_due(&self, now: Instant) -> Option<Instant> {
        (!self.batch.is_empty()).then(|| self.held_until(now).unwrap_or(now).max(self.window_end))
    }

    pub(super) fn next_delivery(&self) -> Option<Instant> {
        let complaint = self.complaint.as_ref().map(|(_, due)| *due);
        self.batch_due(Instant::now()).into_iter().chain(complaint).min()
    }

    pub(super) fn deliver_due(&mut self) {
        let now = Instant::now();
        if self.batch_due(now).is_some_and(|due| due <= now) {
            self.deliver_batch();
            self.window_end = now + self.window;
            self.paid_until = self.paid_until.max(now) + self.interval;
        }
        if self.complaint.as_ref().is_some_and(|(_, due)| *due <= now) {
            self.deliver_complaint();
        }
    }

    fn deliver_batch(&mut self) {
        if !self.batch.is_empty() {
            let (lines, dropped) =
                (std::mem::take(&mut self.batch), std::mem::take(&mut self.dropped));
            self.batch_bytes = 0;
            self.task.host.table().event(self.task.id, lines, dropped);
        }
    }

    /// Takes what the source wrote to stderr.
    pub(super) async fn complain(&mut self, bytes: &[u8]) {
        let shown = !self.redacts && self.task.streams.show(Stream::Stderr, bytes).await;
        if !shown && self.complaints < if self.redacts { 1 } else { MAX_COMPLAINTS } {
            let (held, _) =
                self.complaint.get_or_insert_with(|| (Vec::new(), Instant::now() + self.window));
            held.extend(bytes.iter().take(MAX_COMPLAINT.saturating_sub(held.len())));
        }
    }

    fn deliver_complaint(&mut self) {
        let Some((held, _)) = self.complaint.take() else { return };
        self.complaints += 1;
        let text = if self.redacts { "[redacted]".into() } else { clean(&held, false) };
        self.task.notice(format!(
            "the source wrote to stderr, which 2>&1 would filter too: {}",
            text.trim_end()
        ));
    }
}

/// However the monitor ends, what it has seen comes before its end.
impl Drop for Outlet<'_> {
    fn drop(&mut self) {
        self.deliver_batch();
        self.deliver_complaint();
    }
}
