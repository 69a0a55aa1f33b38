//! The host: what an embedder holds, and every front end goes through.

mod builder;
mod children;
mod doctor;
mod launch;
mod notifications;
mod plugins;
mod start;
mod variables;
mod wait;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::broadcast;

pub use self::builder::HostBuilder;
use self::builder::{OutputFolder, Overrides};
pub use self::notifications::Notifications;
pub use self::start::Caller;
pub use self::variables::own_variables;
pub use self::wait::Started;
pub(crate) use self::wait::Waiter;
use crate::net::Tls;
use crate::plugin::Plugins;
use crate::policy::Policy;
use crate::process::Natives;
use crate::table::Table;
use crate::task::Task;
use crate::{Cause, Error, Home, OutputReader, Record, Result, TaskId};

/// Runs tasks. Clones share one table; dropping the last of them stops every task.
#[derive(Clone)]
pub struct Host(Arc<Owner>);

/// Tasks hold [`Shared`] too, so only this can tell when the embedder has let go.
struct Owner(Arc<Shared>);

pub(crate) struct Shared {
    table: Mutex<Table>,
    pub(crate) plugins: Plugins,
    pub(crate) natives: Natives,
    pub(crate) tls: Tls,
    pub(crate) keeps_journal: bool,
    runtime: Handle,
    policy: Policy,
    overrides: Overrides,
    pub(crate) home: Option<Home>,
    workspace: PathBuf,
    /// What `~` means.
    user_home: Option<PathBuf>,
    /// The folders that no grant opens.
    private: Arc<[PathBuf]>,
    outputs: OutputFolder,
}

/// The host's state in numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The background jobs that may run at once.
    pub slots: usize,
    /// The tasks that have not ended.
    pub unfinished: usize,
    /// The notifications that are not acknowledged.
    pub unread: usize,
}

impl Host {
    /// A builder whose host allows nothing, keeps no journal and has no cache.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// The one task whose ID begins with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<TaskId> {
        self.shared().table().find(prefix)
    }

    /// A task's record.
    pub fn get(&self, id: TaskId) -> Result<Arc<Record>> {
        self.shared().table().get(id)
    }

    /// Every task's record, the oldest first.
    pub fn list(&self) -> Vec<Arc<Record>> {
        self.shared().table().list()
    }

    /// The host's state in numbers.
    pub fn summary(&self) -> Summary {
        self.shared().table().summary()
    }

    /// Changes how many background jobs run at once. Those that run go on.
    pub fn set_slots(&self, slots: usize) {
        self.shared().table().set_slots(slots);
    }

    /// Waits for a task to end. The end is then not announced as a notification as well.
    pub async fn wait(&self, id: TaskId) -> Result<Arc<Record>> {
        Ok(Waiter::new(self.shared(), None, id)?.end().await)
    }

    /// Stops a task and all below it, and returns when they use nothing any more. For a task that
    /// has ended it changes nothing.
    pub async fn stop(&self, id: TaskId) -> Result<Arc<Record>> {
        self.shared().stop(id).await
    }

    /// Stops every task, and returns the final records of those that had not ended.
    pub async fn stop_all(&self) -> Vec<Arc<Record>> {
        ends_of(self.shared().request_stop_of_all(Cause::Stop, false)).await
    }

    /// Refuses new tasks and stops all others. Returns the final records of those.
    pub async fn shut_down(&self) -> Vec<Arc<Record>> {
        ends_of(self.shared().request_stop_of_all(Cause::SessionEnd, true)).await
    }

    /// Moves a foreground task to the background. From then on it cannot ask.
    pub fn move_to_background(&self, id: TaskId) -> Result<Arc<Record>> {
        self.shared().table().move_to_background(id)
    }

    /// Puts a message in a task's mailbox, or a line on its input if it was started with that open.
    pub fn send(&self, id: TaskId, text: impl Into<String>) -> Result<()> {
        self.shared().live(id)?.deliver(None, text.into())
    }

    /// Gives a task input, once it has caught up with what it was given before.
    pub async fn write_input(&self, id: TaskId, bytes: Bytes) -> Result<()> {
        self.shared().live(id)?.streams.write_input(bytes).await
    }

    /// Ends a task's input.
    pub fn close_input(&self, id: TaskId) -> Result<()> {
        self.shared().live(id).map(|task| task.streams.close_input())
    }

    /// Reads a task's output from `offset`.
    pub fn output(&self, id: TaskId, offset: u64) -> Result<OutputReader> {
        self.shared().table().output(id, offset)
    }

    /// Forgets a task that has ended, and deletes its output.
    pub fn remove(&self, id: TaskId) -> Result<Arc<Record>> {
        self.shared().table().remove(id)
    }

    /// A reader of the session's notifications, from the oldest that is not acknowledged.
    pub fn notifications(&self) -> Notifications {
        Notifications::new(self.shared().clone())
    }

    /// Acknowledges the session's notifications up to and including `seq`.
    pub fn acknowledge(&self, seq: u64) {
        self.shared().table().acknowledge(None, seq);
    }

    /// Each task's record, when it is created and each time that it changes.
    pub fn changes(&self) -> broadcast::Receiver<Arc<Record>> {
        self.shared().table().follow_changes()
    }
}

impl Shared {
    pub(crate) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    /// A folder that no task can reach, for what is worked out once.
    pub(crate) fn private_cache(&self) -> Option<&Path> {
        match &self.home {
            Some(home) => Home::make_private(&home.cache).ok().map(|()| &*home.cache),
            None => self.outputs.get().ok(),
        }
    }

    /// The task, unless it has ended.
    pub(crate) fn live(&self, id: TaskId) -> Result<Arc<Task>> {
        let table = self.table();
        table.get(id)?;
        table.task(id).cloned().ok_or_else(|| Error::State(format!("task {id} has ended")))
    }

    pub(crate) fn request_stop(&self, id: TaskId, cause: Cause) -> Vec<Arc<Task>> {
        let tasks = self.table().request_stop(id, cause);
        self.plugins.engines.interrupt();
        tasks
    }

    fn request_stop_of_all(&self, cause: Cause, close: bool) -> Vec<Arc<Task>> {
        let tasks = self.table().request_stop_of_all(cause, close);
        self.plugins.engines.interrupt();
        tasks
    }

    pub(crate) async fn stop(&self, id: TaskId) -> Result<Arc<Record>> {
        let ends = ends_of(self.request_stop(id, Cause::Stop)).await;
        ends.into_iter().find(|record| record.id == id).map_or_else(|| self.table().get(id), Ok)
    }
}

async fn ends_of(tasks: Vec<Arc<Task>>) -> Vec<Arc<Record>> {
    let mut records = Vec::with_capacity(tasks.len());
    for task in tasks {
        records.push(task.ended().await);
    }
    records
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.request_stop_of_all(Cause::SessionEnd, true);
    }
}
