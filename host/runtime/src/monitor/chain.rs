//! What a monitor's lines pass through.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::Instant;

use super::clean::clean;
use super::outlet::Outlet;
use super::pattern::Pattern;
use super::{Monitor, Stage};
use crate::gate::Gate;
use crate::host::Shared;
use crate::plugin::Plugin;
use crate::policy::{Effect, Grant, Layer, Limits, Policy};
use crate::streams::Streams;
use crate::task::{Ending, Surroundings, Task};
use crate::wasm::{Call, RunningFilter, Step};
use crate::{Cause, Error, Result, TaskId, TaskSpec, Terminals};

/// How much of what a filter prints is kept, for the message if it traps.
const MAX_PRINTED: u64 = 1000;

/// The error of each method is the end that the chain calls for.
pub(crate) struct Chain {
    links: Vec<Link>,
    until: Option<Pattern>,
    fail_on: Option<Pattern>,
}

struct Link {
    pattern: Option<Pattern>,
    filter: Option<RunningFilter>,
}

impl Chain {
    /// Starts the filters, so that what is wrong with one shows before the monitor exists.
    pub(crate) async fn new(
        host: &Arc<Shared>,
        monitor: &Monitor,
        plugins: Vec<Arc<Plugin>>,
        gate: &Gate,
        limits: Limits,
    ) -> Result<Self> {
        let pattern = |role, text: &Option<String>| {
            text.is_some().then(|| Pattern::new(role, text.as_slice())).transpose()
        };
        let (until, fail_on) =
            (pattern("--until", &monitor.until)?, pattern("--fail-on", &monitor.fail_on)?);
        let (mut links, mut plugins) = (Vec::new(), plugins.into_iter());
        for stage in &monitor.filters {
            links.push(match stage {
                Stage::Match(texts) => {
                    Link { pattern: Some(Pattern::new("--match", texts)?), filter: None }
                }
                Stage::Filter(words) => {
                    let plugin = plugins.next().expect("the plan has one for each");
                    gate.permit(&plugin.request()).await?;
                    let code = host.plugins.code(&plugin, &limits).await?;
                    let started =
                        RunningFilter::start(without_rights(host, words, gate, limits)?, &code)
                            .await;
                    let (filter, interest) =
                        started.map_err(|ending| Error::Invalid(ending.to_string()))?;
                    Link {
                        pattern: pattern("a filter's interest", &interest)?,
                        filter: Some(filter),
                    }
                }
            });
        }
        Ok(Self { links, until, fail_on })
    }

    pub(super) fn awaits_a_line(&self) -> bool {
        self.until.is_some()
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.links.iter().filter_map(|link| link.filter.as_ref()?.wake_at).min()
    }

    pub(super) async fn push(
        &mut self,
        chunk: &str,
        outlet: &mut Outlet<'_>,
    ) -> Result<(), Ending> {
        let find = |pattern: &Option<Pattern>| pattern.as_ref()?.find(chunk, 0);
        let failure = find(&self.fail_on)
            .map(|line| (line, Ending::failure(Cause::Error, "a line matched --fail-on")));
        let success = find(&self.until).map(|line| (line, Ending::exit(0)));
        let Some((line, verdict)) =
            failure.into_iter().chain(success).min_by_key(|(line, _)| line.start)
        else {
            return self.pass(0, chunk, false, outlet).await;
        };
        self.pass(0, &chunk[..line.start], false, outlet).await?;
        self.pass(0, &chunk[line], true, outlet).await?;
        // The filters hand over what they hold. The line has had the last word.
        self.finish(&Ending::by(Cause::Stop), outlet).await.ok();
        Err(verdict)
    }

    /// Sends a chunk through the links from `first` on. `--match` lets a `decisive` one by.
    async fn pass(
        &mut self,
        first: usize,
        chunk: &str,
        decisive: bool,
        outlet: &mut Outlet<'_>,
    ) -> Result<(), Ending> {
        let (mut chunk, mut verdict, mut ended_at) = (Cow::from(chunk), None, 0);
        for (at, link) in self.links.iter_mut().enumerate().skip(first) {
            if let Some(pattern) =
                link.pattern.as_ref().filter(|_| !decisive || link.filter.is_some())
            {
                chunk = pattern.select(&chunk).into();
            }
            if let Some(filter) = link.filter.as_mut().filter(|_| !chunk.is_empty()) {
                let step = call(filter, Call::Push(&chunk), outlet).await?;
                chunk = step.lines.into();
                if verdict.is_none() {
                    (verdict, ended_at) = (step.verdict, at);
                }
            }
        }
        outlet.send(&chunk).await;
        let Some(verdict) = verdict else { return Ok(()) };
        Box::pin(self.finish_from(ended_at + 1, &Ending::by(Cause::Stop), outlet)).await.ok();
        Err(verdict)
    }

    /// Calls the filter at `at`, and passes on what it says.
    async fn prompt(
        &mut self,
        at: usize,
        what: Call<'_>,
        outlet: &mut Outlet<'_>,
    ) -> Result<Option<Ending>, Ending> {
        let Some(filter) = &mut self.links[at].filter else { return Ok(None) };
        let step = call(filter, what, outlet).await?;
        self.pass(at + 1, &step.lines, false, outlet).await?;
        Ok(step.verdict)
    }

    pub(super) async fn wake_due(&mut self, outlet: &mut Outlet<'_>) -> Result<(), Ending> {
        for at in 0..self.links.len() {
            let wake_at = self.links[at].filter.as_ref().and_then(|filter| filter.wake_at);
            if wake_at.is_some_and(|time| time <= Instant::now())
                && let Some(verdict) = self.prompt(at, Call::Wake, outlet).await?
            {
                self.finish_from(at + 1, &Ending::by(Cause::Stop), outlet).await.ok();
                return Err(verdict);
            }
        }
        Ok(())
    }

    pub(super) async fn finish(
        &mut self,
        end: &Ending,
        outlet: &mut Outlet<'_>,
    ) -> Result<(), Ending> {
        self.finish_from(0, end, outlet).await
    }

    async fn finish_from(
        &mut self,
        first: usize,
        end: &Ending,
        outlet: &mut Outlet<'_>,
    ) -> Result<(), Ending> {
        let mut verdicts = Vec::new();
        for at in first..self.links.len() {
            verdicts.extend(self.prompt(at, Call::Finish(end), outlet).await?);
        }
        // A failure outweighs a success.
        verdicts.into_iter().min_by_key(|verdict| verdict.error.is_none()).map_or(Ok(()), Err)
    }
}

/// A filter's words are no more to be trusted than a source's.
async fn call(
    filter: &mut RunningFilter,
    what: Call<'_>,
    outlet: &Outlet<'_>,
) -> Result<Step, Ending> {
    let mut step = filter.call(what).await?;
    if !step.lines.is_empty() && !step.lines.ends_with('\n') {
        step.lines.push('\n');
    }
    if let Cow::Owned(cleaned) = clean(step.lines.as_bytes(), true) {
        step.lines = cleaned;
    }
    filter.denial().into_iter().for_each(|denial| outlet.task.notice_once(denial));
    Ok(step)
}

/// The task that a filter's imports act for.
fn without_rights(
    host: &Arc<Shared>,
    words: &[String],
    monitors: &Gate,
    limits: Limits,
) -> Result<Arc<Task>> {
    // Built-in plugins are all that an empty policy allows.
    let policy =
        Policy::default().with(Layer::new("bghost").with(Effect::Deny, ["Plugin".parse()?]));
    let grant = Grant::new(policy, monitors.grant().places().clone());
    let streams =
        Arc::new(Streams::new(Some(Terminals::default()), None, Some(MAX_PRINTED), false));
    streams.close_input();
    let id = TaskId::random();
    let gate = Gate::new(host.clone(), id, words[0].clone(), grant, streams.clone(), None);
    let spec = TaskSpec::plugin(&words[0]).args(&words[1..]);
    let surroundings = Surroundings { cwd: PathBuf::from("/"), preopens: Vec::new() };
    Ok(Task::new(host, id, spec, surroundings.into(), limits, gate, streams).into())
}
