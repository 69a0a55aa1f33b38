//! The host's side of a component.

use std::sync::Arc;

use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};
use wasmtime_wasi_io::IoView;

use super::files::Files;
use super::http::Http;
use super::limits::{Limited, Limiter};
use super::sockets::Sockets;
use super::stdio::{Input, Output};
use crate::policy::Limit;
use crate::task::{Ending, Task};
use crate::{Cause, Stream, TaskContext};

/// The specs and commands that a guest may have made and not started. Each can hold a mebibyte.
const MAX_DRAFTS: usize = 64;

/// What a plugin's store holds. An embedder's interface is defined on a linker of these.
pub struct Guest {
    pub(super) task: Arc<Task>,
    pub(super) table: ResourceTable,
    pub(super) files: Files,
    pub(super) sockets: Arc<Sockets>,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    http_hooks: Http,
    limiter: Limiter,
    drafts: usize,
}

impl Guest {
    /// The task that the plugin runs as.
    pub fn task(&self) -> TaskContext {
        TaskContext(self.task.clone())
    }

    /// The plugin's handles, for an interface that has resources.
    pub fn resources(&mut self) -> &mut ResourceTable {
        &mut self.table
    }

    pub(super) fn new(task: &Arc<Task>) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(task.limits.amount(Limit::Handles));
        let mut wasi = wasi_for(task);
        let sockets = Sockets::guard(&mut wasi, task);
        Self {
            task: task.clone(),
            table,
            files: Files::new(task),
            sockets,
            wasi: wasi.build(),
            http: WasiHttpCtx::new(),
            http_hooks: Http::new(task),
            limiter: Limiter::new(&task.limits),
            drafts: 0,
        }
    }

    pub(super) fn open_draft(&mut self) -> Result<(), Ending> {
        self.drafts += 1;
        if self.drafts > MAX_DRAFTS {
            let problem = format!(
                "it holds more than {MAX_DRAFTS} tasks and commands that it has not started"
            );
            return Err(Ending::failure(Cause::Budget, problem));
        }
        Ok(())
    }

    pub(super) fn close_draft<T: 'static>(&mut self, draft: Resource<T>) -> wasmtime::Result<T> {
        self.drafts -= 1;
        Ok(self.table.delete(draft)?)
    }
}

/// What components and modules get alike: arguments, variables and the standard streams.
pub(super) fn wasi_for(task: &Arc<Task>) -> WasiCtxBuilder {
    // Only the file's name, as wasmtime does: its folder is none of the guest's business.
    let program = task.spec.plugin.rsplit('/').next().unwrap_or_default();
    let mut wasi = WasiCtxBuilder::new();
    wasi.arg(program)
        .args(task.args())
        .envs(&task.variables)
        .max_random_size(task.limits.amount(Limit::HostCall) as u64)
        .stdin(Input(task.streams.clone()))
        .stdout(Output::new(task, Stream::Stdout))
        .stderr(Output::new(task, Stream::Stderr));
    wasi
}

impl Limited for Guest {
    fn limiter(&mut self) -> &mut Limiter {
        &mut self.limiter
    }
}

impl IoView for Guest {
    fn table(&mut self) -> &mut ResourceTable {
        &mut self.table
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.http_hooks }
    }
}
