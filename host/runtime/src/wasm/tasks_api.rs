//! `bghost:plugin/tasks`: what a guest can do about other tasks.

use std::sync::Arc;

use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{DynPollable, Pollable};

use super::bindings::bghost::plugin::tasks::{self as wit, Host, HostSpec, Info};
use super::task_api::unless_stopped;
use super::{Guest, GuestError};
use crate::host::Waiter;
use crate::table::Table;
use crate::task::{Ending, Task};
use crate::watched::until;
use crate::{
    Agent, Cause, Error, Monitor, News, Notification, Record, Schedule, Stage, Status, TaskId,
    TaskSpec,
};

/// The deny rules that a parent may add for one child.
const MAX_DENY_RULES: usize = 256;

type Answer<T> = Result<Result<T, GuestError>>;

impl Guest {
    /// The task `id`, if `may` accepts its ancestors. Any other looks as if it did not exist.
    fn relative(&self, id: &str, may: impl Fn(TaskId, &[TaskId]) -> bool) -> crate::Result<TaskId> {
        let table = self.task.host.table();
        let found =
            id.parse().ok().filter(|id| table.ancestors(*id).is_ok_and(|above| may(*id, above)));
        found.ok_or_else(|| {
            Error::UnknownTask(format!("no task `{id:.16}` is within this task's reach"))
        })
    }

    fn descendant(&self, id: &str) -> crate::Result<TaskId> {
        self.relative(id, |_, above| above.contains(&self.task.id))
    }

    /// Changes a spec, which may hold no more than a task can be started with.
    fn change(
        &mut self,
        spec: &Resource<TaskSpec>,
        change: impl FnOnce(&mut TaskSpec),
    ) -> Result<()> {
        let spec = self.table.get_mut(spec)?;
        change(spec);
        Ok(spec.check_size().map_err(|error| Ending::failure(Cause::Budget, error))?)
    }
}

impl HostSpec for Guest {
    async fn new(
        &mut self,
        plugin: Option<String>,
        args: Vec<String>,
    ) -> Result<Resource<TaskSpec>> {
        self.open_draft()?;
        let spec = self.table.push(TaskSpec::plugin(plugin.unwrap_or_default()))?;
        self.change(&spec, |spec| spec.args = args)?;
        Ok(spec)
    }

    async fn set_name(&mut self, spec: Resource<TaskSpec>, name: String) -> Result<()> {
        self.change(&spec, |spec| spec.name = Some(name))
    }

    async fn set_timeout(&mut self, spec: Resource<TaskSpec>, milliseconds: u64) -> Result<()> {
        self.change(&spec, |spec| spec.timeout_ms = Some(milliseconds))
    }

    async fn set_lock(&mut self, spec: Resource<TaskSpec>, name: String) -> Result<()> {
        self.change(&spec, |spec| spec.lock = Some(name))
    }

    async fn deny(&mut self, spec: Resource<TaskSpec>, rule: String) -> Answer<()> {
        let deny = &mut self.table.get_mut(&spec)?.deny;
        if deny.len() >= MAX_DENY_RULES || rule.len() > 1024 {
            let limit = format!("a child may have {MAX_DENY_RULES} deny rules of 1KiB each");
            return Ok(Err(GuestError::Limit(limit)));
        }
        Ok(rule.parse().map(|rule| deny.push(rule)).map_err(|error| Error::Policy(error).into()))
    }

    async fn set_persistent(&mut self, spec: Resource<TaskSpec>) -> Result<()> {
        self.change(&spec, |spec| spec.persistent = true)
    }

    async fn set_monitor(&mut self, spec: Resource<TaskSpec>, wanted: wit::Monitor) -> Result<()> {
        let filters =
            wanted.match_.map(|pattern| Stage::Match(vec![pattern])).into_iter().collect();
        let (until, fail_on) = (wanted.until, wanted.fail_on);
        let monitor = Monitor { filters, until, fail_on, ..Monitor::default() };
        self.change(&spec, |spec| spec.monitor = Some(monitor.into()))
    }

    async fn set_schedule(
        &mut self,
        spec: Resource<TaskSpec>,
        wanted: wit::Schedule,
    ) -> Result<()> {
        let schedule =
            Schedule { once: wanted.once, prompt: wanted.prompt, ..Schedule::cron(wanted.cron) };
        self.change(&spec, |spec| spec.schedule = Some(schedule.into()))
    }

    async fn set_agent(
        &mut self,
        spec: Resource<TaskSpec>,
        definition: String,
        model: Option<String>,
    ) -> Result<()> {
        let agent = Agent { definition: Some(definition), model, ..Agent::default() };
        self.change(&spec, |spec| spec.agent = Some(agent.into()))
    }

    async fn drop(&mut self, spec: Resource<TaskSpec>) -> Result<()> {
        self.close_draft(spec).map(drop)
    }
}

impl Host for Guest {
    async fn start(&mut self, spec: Resource<TaskSpec>) -> Answer<String> {
        let spec = self.close_draft(spec)?;
        let started = Box::pin(self.task.host.start_child(&self.task, spec)).await;
        Ok(started.map(|id| id.to_string()).map_err(Into::into))
    }

    async fn get(&mut self, id: String) -> Answer<Info> {
        let record = self.descendant(&id).and_then(|id| self.task.host.table().get(id));
        Ok(record.map(|record| info(&record)).map_err(Into::into))
    }

    async fn wait(&mut self, id: String) -> Answer<Info> {
        let task = &self.task;
        let waiting = self
            .descendant(&id)
            .and_then(|id| Ok((id, Waiter::new(&task.host, Some(task.id), id)?)));
        Ok(match waiting {
            Ok((id, waiter)) => {
                let _loan = Loan::offer(task, Some(id));
                unless_stopped(task, waiter.end()).await.map(|record| info(&record))
            }
            Err(error) => Err(error.into()),
        })
    }

    async fn stop(&mut self, id: String) -> Answer<Info> {
        let stopped = match self.descendant(&id) {
            Ok(id) => self.task.host.stop(id).await,
            Err(error) => Err(error),
        };
        Ok(stopped.map(|record| info(&record)).map_err(Into::into))
    }

    async fn send(&mut self, id: String, text: String) -> Answer<()> {
        if self.task.agent.as_ref().is_some_and(|agent| !agent.has_tool("SendMessage")) {
            return Ok(Err(GuestError::Denied(
                "SendMessage is not among the agent's tools".to_owned(),
            )));
        }
        let (me, parent) = (self.task.id, self.task.parent());
        let is_near = |id, above: &[TaskId]| {
            above.contains(&me)
                || parent.is_some_and(|parent| parent == id || above.last() == Some(&parent))
        };
        let receiver = self.relative(&id, is_near).and_then(|id| self.task.host.live(id));
        Ok(receiver.and_then(|receiver| receiver.deliver(Some(me), text)).map_err(Into::into))
    }

    async fn output(&mut self, id: String, offset: u64) -> Answer<(Vec<u8>, u64)> {
        let reader = self.descendant(&id).and_then(|id| self.task.host.table().output(id, offset));
        Ok(reader.and_then(|mut reader| Ok((reader.read()?, reader.offset()))).map_err(Into::into))
    }

    async fn try_next_notification(&mut self) -> Result<Option<wit::Notification>> {
        let next = self.task.host.table().take(Some(self.task.id));
        Ok(next.as_deref().map(Into::into))
    }

    async fn next_notification(&mut self) -> Answer<Option<wit::Notification>> {
        let id = self.task.id;
        let next = await_inbox(&self.task, |table| {
            let next = table.take(Some(id));
            (next.is_some() || !table.has_live_descendants(id)).then_some(next)
        });
        Ok(unless_stopped(&self.task, next).await.map(|next| next.as_deref().map(Into::into)))
    }

    async fn subscribe_notifications(&mut self) -> Result<Resource<DynPollable>> {
        self.pollable(Inbox(self.task.clone()))
    }
}

async fn await_inbox<T>(task: &Task, check: impl Fn(&mut Table) -> Option<T>) -> T {
    let mut loan = None;
    until(&task.inbox_changed, || {
        let found = check(&mut task.host.table());
        if found.is_none() {
            loan.get_or_insert_with(|| Loan::offer(task, None));
        }
        found
    })
    .await
}

struct Inbox(Arc<Task>);

#[async_trait]
impl Pollable for Inbox {
    async fn ready(&mut self) {
        await_inbox(&self.0, |table| table.unread(Some(self.0.id), 0).next().map(drop)).await;
    }
}

/// While this lives, the task's slot is on offer to its children.
struct Loan<'a>(&'a Task);

impl<'a> Loan<'a> {
    fn offer(task: &'a Task, child: Option<TaskId>) -> Self {
        task.host.table().lend_slot(task.id, child);
        Self(task)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.host.table().stop_lending(self.0.id);
    }
}

fn info(record: &Record) -> Info {
    let denial = |denial: &crate::policy::Denial| wit::Denial {
        request: denial.request.clone(),
        fix: denial.fix.clone(),
    };
    Info {
        id: record.id.to_string(),
        name: record.name.clone(),
        status: match record.status {
            Status::Queued => wit::Status::Queued,
            Status::Scheduled => wit::Status::Scheduled,
            Status::Running => wit::Status::Running,
            Status::Asking => wit::Status::Asking,
            Status::Completed => wit::Status::Completed,
            Status::Failed => wit::Status::Failed,
            Status::Stopped => wit::Status::Stopped,
        },
        cause: record.cause.map(|cause| match cause {
            Cause::Exit => wit::Cause::Exit,
            Cause::Signal => wit::Cause::Signal,
            Cause::Error => wit::Cause::Error,
            Cause::Trap => wit::Cause::Trap,
            Cause::Memory => wit::Cause::Memory,
            Cause::Denied => wit::Cause::Denied,
            Cause::Budget => wit::Cause::Budget,
            Cause::Lost => wit::Cause::Lost,
            Cause::Stop => wit::Cause::Stop,
            Cause::Parent => wit::Cause::Parent,
            Cause::Timeout => wit::Cause::Timeout,
            Cause::Flood => wit::Cause::Flood,
            Cause::SessionEnd => wit::Cause::SessionEnd,
        }),
        exit_code: record.exit_code,
        signal: record.signal,
        result: record.result.clone(),
        error: record.error.clone(),
        denials: record.denials.iter().map(denial).collect(),
    }
}

impl From<&Notification> for wit::Notification {
    fn from(notification: &Notification) -> Self {
        let news = match &notification.news {
            News::Finished { record, tail } => {
                wit::News::Finished(wit::Finished { info: info(record), tail: tail.clone() })
            }
            News::Event { lines, dropped, .. } => {
                wit::News::Event(wit::Event { lines: lines.clone(), dropped: *dropped })
            }
            News::Fired { prompt, started, missed, .. } => wit::News::Fired(wit::Fired {
                prompt: prompt.clone(),
                started: started.map(|id| id.to_string()),
                missed: *missed,
            }),
            News::Notice { text, .. } => wit::News::Notice(text.clone()),
        };
        Self { task: notification.task.to_string(), news }
    }
}
