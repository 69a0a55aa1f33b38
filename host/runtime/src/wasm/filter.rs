//! Running a filter: one store for the life of its monitor.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{self, Instant};
use wasmtime::Store;

pub(super) use self::bindings::FilterPre;
use self::bindings::exports::bghost::plugin::filtering::{SourceEnd, Verdict};
use super::{Code, Entry, Guest, new_store, returned_error, trap};
use crate::task::{Ending, Task};
use crate::text::{MAX_TEXT, cut};
use crate::{Cause, Console};

mod bindings {
    wasmtime::component::bindgen!({
        world: "filter",
        exports: { default: async },
        with: { "bghost:plugin/types": crate::wasm::bindings::bghost::plugin::types },
    });
}

/// How long one call may take.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct RunningFilter {
    /// It stands in no table, and its grant is empty.
    task: Arc<Task>,
    store: Store<Guest>,
    instance: bindings::Filter,
    pub(crate) wake_at: Option<Instant>,
}

pub(crate) enum Call<'a> {
    Push(&'a str),
    Wake,
    Finish(&'a Ending),
}

pub(crate) struct Step {
    pub(crate) lines: String,
    pub(crate) verdict: Option<Ending>,
}

impl RunningFilter {
    /// Also returns the regular expression for the lines that interest it.
    pub(crate) async fn start(
        task: Arc<Task>,
        code: &Code,
    ) -> Result<(Self, Option<String>), Ending> {
        let Entry::Filter(pre) = &**code else { unreachable!("it was found as a filter") };
        let mut store = new_store(pre.engine(), &task, Guest::new(&task));
        let start = async {
            let instance = pre.instantiate_async(&mut store).await?;
            let setup =
                instance.bghost_plugin_filtering().call_start(&mut store, &task.spec.args).await?;
            Ok((instance, setup))
        };
        let (instance, setup) = bounded(&task, start).await?;
        let setup = setup.map_err(|error| blame(&task, returned_error(error)))?;
        Ok((Self { task, store, instance, wake_at: wake_at(setup.wake_after) }, setup.interest))
    }

    pub(crate) async fn call(&mut self, call: Call<'_>) -> Result<Step, Ending> {
        let (filter, store) = (self.instance.bghost_plugin_filtering(), &mut self.store);
        let call = async {
            match call {
                Call::Push(lines) => filter.call_push(store, lines).await,
                Call::Wake => filter.call_wake(store).await,
                Call::Finish(&Ending { exit_code, signal, .. }) => {
                    filter.call_finish(store, SourceEnd { exit_code, signal }).await
                }
            }
        };
        let step = bounded(&self.task, call).await?;
        self.wake_at = wake_at(step.wake_after);
        let verdict = step.verdict.map(|verdict| match verdict {
            Verdict::Success => Ending::exit(0),
            Verdict::Failure(mut reason) => {
                cut(&mut reason, MAX_TEXT);
                blame(&self.task, Ending::failure(Cause::Error, reason))
            }
        });
        Ok(Step { lines: step.lines, verdict })
    }

    /// Words about the first thing that it was denied.
    pub(crate) fn denial(&self) -> Option<String> {
        let first = self.task.gate.denials().0.into_iter().next()?;
        Some(format!(
            "the filter {} was denied {}; a filter has no rights",
            self.task.spec.plugin, first.request
        ))
    }
}

fn wake_at(millis: Option<u64>) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(millis?.max(1)))
}

async fn bounded<T>(
    task: &Task,
    call: impl Future<Output = wasmtime::Result<T>>,
) -> Result<T, Ending> {
    let call = pin!(call);
    let mut ending = match time::timeout(PATIENCE, task.host.plugins.engines.ticking(call)).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => trap::explain(&error, &task.limits),
        Err(_) => Ending::failure(Cause::Budget, format!("it did not return within {PATIENCE:?}")),
    };
    if let Some(code) = ending.exit_code {
        ending = Ending::failure(Cause::Error, format!("it exited with {code}"));
    }
    // A panic's message is on its stderr.
    let console = Console(task.streams.clone());
    while let Some(Some((_, printed))) = console.next().now_or_never() {
        ending
            .error
            .get_or_insert_default()
            .extend(["\n  ", String::from_utf8_lossy(&printed).trim()]);
    }
    Err(blame(task, ending))
}

fn blame(task: &Task, ending: Ending) -> Ending {
    let cause = if ending.cause == Cause::Denied { Cause::Error } else { ending.cause };
    Ending::failure(cause, format!("the filter {}: {ending}", task.spec.plugin))
}
