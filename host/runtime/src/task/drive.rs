//! Takes one task from the waiting line to its final state.

use std::any::Any;
use std::future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{self, Instant};

use super::{Cause, Ending, Task};
use crate::monitor::{self, Chain, Source};
use crate::policy::units::format_duration;
use crate::process::Wanted;
use crate::schedule::{self, Runnable, Timetable};
use crate::wasm::{self, Code};

/// How long a task that heeds a stop may take to end itself.
pub(crate) const GRACE: Duration = Duration::from_secs(2);
/// How long a guest whose commands have ended may take to say how they did.
const LAST_WORD: Duration = Duration::from_millis(50);

const FLOOD: &str = "it sent events faster than they can be read; pass fewer with --match or --filter, or raise --rate";

/// What a task does once it is its turn.
pub(crate) enum Work {
    Guest(Code),
    Monitor(Box<(Source, Chain)>),
    Schedule(Box<Timetable>, Option<Runnable>),
}

/// The task's whole life. However the future ends, also by being dropped with its runtime, the
/// task gets its final state.
pub(crate) fn drive(task: Arc<Task>, work: Work) -> impl Future<Output = ()> {
    let mut finish = Finish { task, ending: Ending::by(Cause::SessionEnd) };
    async move {
        let task = finish.task.clone();
        let turn = task.control.until(|c| c.stop.map(Err).or(c.admitted.then_some(Ok(()))));
        finish.ending = match turn.await {
            // Boxed, so that a task in the waiting line stays small.
            Ok(()) => AssertUnwindSafe(Box::pin(run(&task, work)))
                .catch_unwind()
                .await
                .unwrap_or_else(|panic| Ending::failure(Cause::Error, describe_panic(&*panic))),
            Err(cause) => Ending::by(cause),
        };
        task.streams.close_tap();
        task.processes.end(Wanted::Killed).await;
        judge(&task, &mut finish.ending);
        // An agent's tools run as its children, and its owner hears only from the agent.
        if let Some(parent) = task.parent().and_then(|id| task.host.live(id).ok())
            && parent.agent.is_some()
        {
            parent.gate.adopt_denials(task.gate.denials());
        }
        if finish.ending.cause.is_stop() {
            let descendants = task.host.table().live_descendants(task.id);
            for descendant in descendants {
                descendant.ended().await;
            }
        }
        drop(finish);
    }
}

async fn run(task: &Arc<Task>, work: Work) -> Ending {
    let mut guest = match work {
        Work::Guest(code) => wasm::run(task, code).boxed(),
        Work::Monitor(parts) => {
            let monitor = task.spec.monitor.as_ref().expect("the parts are made from it");
            monitor::run(task, monitor, parts.0, parts.1).boxed()
        }
        Work::Schedule(times, job) => return Box::pin(schedule::run(task, &times, job)).await,
    };
    let own = task.timeout().and_then(|timeout| Instant::now().checked_add(timeout));
    let deadline = own.into_iter().chain(task.inherited_deadline).min();
    let timed_out = async {
        match deadline {
            Some(deadline) => time::sleep_until(*task.deadline.get_or_init(|| deadline)).await,
            None => future::pending().await,
        }
        task.host.request_stop(task.id, Cause::Timeout);
        task.stop_requested().await
    };

    let (cause, last_word) = tokio::select! {
        // A stop comes first, or a spinning guest would get one more time slice.
        biased;
        ending = task.control.until(|control| control.failure.clone()) => return ending,
        cause = task.stop_requested() => (cause, wind_down(task, guest).await),
        cause = timed_out => (cause, wind_down(task, guest).await),
        ending = &mut guest => match task.control.lock().stop {
            Some(cause) => (cause, Some(ending)),
            None => return ending,
        },
    };
    let heeds = task.control.lock().heeds_stop;
    match last_word {
        // It ended by itself, just as the stop came.
        Some(ending) if !heeds && !task.processes.were_interrupted() => ending,
        _ => stopped(task, cause, last_word),
    }
}

/// The polite part of a stop: SIGTERM for its commands, and time for a guest that can use it.
async fn wind_down(task: &Task, guest: impl Future<Output = Ending>) -> Option<Ending> {
    let heeds = task.control.lock().heeds_stop;
    if !heeds && !task.processes.any() {
        return None;
    }
    let patience = async {
        task.processes.end(Wanted::Terminated).await;
        time::sleep(if heeds { GRACE } else { LAST_WORD }).await;
    };
    tokio::select! {
        biased;
        ending = guest => Some(ending),
        _ = time::timeout(GRACE, patience) => None,
    }
}

fn stopped(task: &Task, cause: Cause, last_word: Option<Ending>) -> Ending {
    let timeout = task.timeout().filter(|_| cause == Cause::Timeout);
    Ending {
        result: last_word.and_then(|ending| ending.result),
        error: timeout
            .map(|t| format!("timed out after {}; --timeout sets this", format_duration(t)))
            .or((cause == Cause::Flood).then(|| FLOOD.to_owned())),
        ..Ending::by(cause)
    }
}

/// Brings in what the host knows and the guest may have kept to itself.
fn judge(task: &Task, ending: &mut Ending) {
    if let Some(failure) = task.control.lock().failure.take() {
        *ending = failure;
    }
    let denied = task.gate.has_denied();
    match ending.cause {
        Cause::Exit | Cause::Signal | Cause::Error
            if denied && task.gate.grant().policy().fail_on_denial() =>
        {
            ending.cause = Cause::Denied;
            ending.error.get_or_insert_with(|| {
                "a request was denied, which fails a task in a batch or under fail_on_denial".into()
            });
        }
        // The plugin took the system's refusal for the gate's.
        Cause::Denied if !denied => ending.cause = Cause::Error,
        Cause::Exit if ending.exit_code != Some(0) => ending.error = task.processes.hint(),
        _ => {}
    }
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    format!("bghost panicked while it served this task: {}", text.unwrap_or("no message"))
}

struct Finish {
    task: Arc<Task>,
    ending: Ending,
}

impl Drop for Finish {
    fn drop(&mut self) {
        let mut ending = self.ending.clone();
        // Output is complete on disk before the end is announced.
        let mut kept = self.task.streams.finish().unwrap_or_else(|error| {
            ending =
                Ending { result: ending.result.take(), ..Ending::failure(Cause::Error, error) };
            Default::default()
        });
        if self.task.spec.redacts() {
            kept.excerpt.clear();
        }
        self.task.host.table().finish(&self.task, ending, kept);
    }
}
