//! Takes one task from the waiting line to its final state.

use std::any::Any;
use std::future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{self, Instant};

use super::{Cause, Ending, Task};
use crate::policy::units::format_duration;
use crate::wasm::{self, Code};

/// How long a task that heeds a stop may take to end itself.
const GRACE: Duration = Duration::from_secs(2);

/// The task's whole life. However the future ends, also by being dropped with its runtime, the
/// task gets its final state.
pub(crate) fn drive(task: Arc<Task>, code: Code) -> impl Future<Output = ()> {
    let mut finish = Finish { task, ending: Ending::by(Cause::SessionEnd) };
    async move {
        let task = finish.task.clone();
        let turn = task.control.until(|c| c.stop.map(Err).or(c.admitted.then_some(Ok(()))));
        finish.ending = match turn.await {
            // Boxed, so that a task in the waiting line stays small.
            Ok(()) => AssertUnwindSafe(Box::pin(run(&task, code)))
                .catch_unwind()
                .await
                .unwrap_or_else(|panic| Ending::failure(Cause::Error, describe_panic(&*panic))),
            Err(cause) => Ending::by(cause),
        };
        if finish.ending.cause.is_stop() {
            let descendants = task.host.table().live_descendants(task.id);
            for descendant in descendants {
                descendant.ended().await;
            }
        }
        drop(finish);
    }
}

async fn run(task: &Arc<Task>, code: Code) -> Ending {
    let own = task.limits.timeout().and_then(|timeout| Instant::now().checked_add(timeout));
    let deadline = own.into_iter().chain(task.inherited_deadline).min();
    let timed_out = async {
        match deadline {
            Some(deadline) => time::sleep_until(*task.deadline.get_or_init(|| deadline)).await,
            None => future::pending().await,
        }
        task.host.request_stop(task.id, Cause::Timeout);
        task.stop_requested().await
    };
    let mut guest = Box::pin(wasm::run(task, code));
    let cause = tokio::select! {
        // A stop comes first, or a spinning guest would get one more time slice.
        biased;
        cause = task.stop_requested() => cause,
        cause = timed_out => cause,
        ending = &mut guest => match heeded_stop(task) {
            // The guest saw the flag between two polls, and returned because of it.
            Some(cause) => return stopped(task, cause, Some(ending)),
            None => return judge_denials(task, ending),
        },
    };
    let last_word = match heeded_stop(task) {
        Some(_) => time::timeout(GRACE, guest).await.ok(),
        None => None,
    };
    stopped(task, cause, last_word)
}

fn heeded_stop(task: &Task) -> Option<Cause> {
    let control = task.control.lock();
    control.stop.filter(|_| control.heeds_stop)
}

fn stopped(task: &Task, cause: Cause, last_word: Option<Ending>) -> Ending {
    let timeout = task.limits.timeout().filter(|_| cause == Cause::Timeout);
    Ending {
        result: last_word.and_then(|ending| ending.result),
        error: timeout
            .map(|t| format!("timed out after {}; --timeout sets this", format_duration(t))),
        ..Ending::by(cause)
    }
}

fn judge_denials(task: &Task, mut ending: Ending) -> Ending {
    let denied = task.gate.has_denied();
    match ending.cause {
        Cause::Exit | Cause::Error if denied && task.gate.grant().policy().fail_on_denial() => {
            ending.cause = Cause::Denied;
            ending
                .error
                .get_or_insert_with(|| "a request was denied, and fail_on_denial is set".into());
        }
        // The plugin took the system's refusal for the gate's.
        Cause::Denied if !denied => ending.cause = Cause::Error,
        _ => {}
    }
    ending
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
        let kept = self.task.streams.finish().unwrap_or_else(|error| {
            ending =
                Ending { result: ending.result.take(), ..Ending::failure(Cause::Error, error) };
            Default::default()
        });
        self.task.host.table().finish(&self.task, ending, kept);
    }
}
