//! Running a guest: one fresh store for each task.

mod engine;
mod files;
mod filter;
mod guest;
mod http;
mod limits;
mod link;
mod process_api;
mod sockets;
mod stdio;
mod task_api;
mod tasks_api;
mod trap;

use std::sync::Arc;

use wasmtime::{Engine, Store};

use self::bindings::bghost::plugin::types::Error as GuestError;
pub(crate) use self::engine::{Compiled, Engines, Tier};
use self::files::ModuleGuest;
pub(crate) use self::filter::{Call, RunningFilter, Step};
pub use self::guest::Guest;
use self::limits::Limited;
pub(crate) use self::link::{Code, Entry, Interface, NativeRun, link};
use crate::policy::Limit;
use crate::task::{Ending, Task};
use crate::text::{MAX_TEXT, check_result, cut};
use crate::{Cause, TaskContext};

mod bindings {
    wasmtime::component::bindgen!({
        world: "executor",
        imports: { default: async | trappable },
        exports: { default: async },
        with: {
            "wasi:io": wasmtime_wasi_io::bindings::wasi::io,
            "bghost:plugin/process.command": crate::process::Command,
            "bghost:plugin/process.process": super::process_api::Child,
            "bghost:plugin/task.turn": super::task_api::Turn,
            "bghost:plugin/tasks.spec": crate::TaskSpec,
        },
    });
}

/// Runs the task's guest to its end. Dropping the future ends the guest and frees all that it held.
pub(crate) async fn run(task: &Arc<Task>, code: Code) -> Ending {
    if let Entry::Native(run) = &*code {
        return match run(TaskContext(task.clone())).await {
            Ok(result) => check_result(result).map_or_else(Ending::from, |result| Ending {
                result: Some(result).filter(|text| !text.is_empty()),
                ..Ending::exit(0)
            }),
            Err(error) => match error.downcast::<crate::Error>() {
                Ok(error) => (*error).into(),
                Err(error) => Ending::failure(Cause::Error, error),
            },
        };
    }
    let plugin = task.plugin.as_ref().expect("the code is its plugin's");
    // It outlives the store.
    let (_place, code) = match task.host.plugins.find_place(plugin, code).await {
        Ok(found) => found,
        Err(error) => return Ending::failure(Cause::Error, error),
    };
    let guest = std::pin::pin!(enter(task, &code));
    match task.host.plugins.engines.ticking(guest).await {
        Ok(ending) => ending,
        Err(error) => trap::explain(&error, &task.limits),
    }
}

async fn enter(task: &Arc<Task>, code: &Code) -> wasmtime::Result<Ending> {
    match &**code {
        Entry::Executor(pre) => {
            let mut store = new_store(pre.engine(), task, Guest::new(task));
            let executor = pre.instantiate_async(&mut store).await?;
            Ok(match executor.bghost_plugin_run().call_run(&mut store, task.args()).await? {
                Ok(outcome) => {
                    let result = outcome.result.map(check_result).transpose();
                    let result = result.map_err(|error| Ending::failure(Cause::Budget, error))?;
                    match outcome.signal {
                        None => Ending { result, ..Ending::exit(outcome.exit_code) },
                        signal => Ending { result, signal, ..Ending::by(Cause::Signal) },
                    }
                }
                Err(error) => returned_error(error),
            })
        }
        Entry::Command(pre) => {
            let mut store = new_store(pre.engine(), task, Guest::new(task));
            let command = pre.instantiate_async(&mut store).await?;
            Ok(Ending::exit(command.wasi_cli_run().call_run(&mut store).await?.is_err().into()))
        }
        Entry::Filter(_) | Entry::Native(_) => unreachable!("neither is entered as a guest"),
        Entry::Module(pre) => {
            let mut store = new_store(pre.module().engine(), task, ModuleGuest::new(task)?);
            let instance = pre.instantiate_async(&mut store).await?;
            instance
                .get_typed_func::<(), ()>(&mut store, "_start")?
                .call_async(&mut store, ())
                .await?;
            Ok(Ending::exit(0))
        }
    }
}

fn new_store<T: Limited>(engine: &Engine, task: &Task, guest: T) -> Store<T> {
    let mut store = Store::new(engine, guest);
    store.limiter(|guest| guest.limiter());
    store.set_hostcall_fuel(task.limits.amount(Limit::HostCall));
    // This also bounds the handles that a guest makes for resources of its own. It is the looser
    // of the two counts, since a borrowed handle counts twice.
    store.set_max_component_handles(task.limits.amount(Limit::Handles).saturating_mul(4));
    task.host.plugins.engines.share_time(&mut store);
    store
}

fn returned_error(error: GuestError) -> Ending {
    let (cause, mut message) = match error {
        GuestError::Denied(message) => (Cause::Denied, message),
        GuestError::Stopped => (Cause::Error, "the plugin gave up".to_owned()),
        GuestError::Limit(message) => (Cause::Budget, message),
        GuestError::Invalid(message)
        | GuestError::NotFound(message)
        | GuestError::Failed(message) => (Cause::Error, message),
    };
    cut(&mut message, MAX_TEXT);
    // The code tells a budget that the plugin kept from one that the host enforced.
    Ending { exit_code: (cause == Cause::Budget).then_some(1), ..Ending::failure(cause, message) }
}
