//! `plugin test`: the cases in a project's `plugin.test.toml`, run in the real host.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use bghost::policy::{Limit, Rule, Source};
use bghost::{Caller, Error, Host, Monitor, News, PluginKind, Record, Stage, TaskSpec};
use serde::Deserialize;
use serde_json::json;

use super::build::Project;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::foreground::Signals;
use crate::show;

pub(super) const FILE: &str = "plugin.test.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    #[serde(default)]
    case: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    args: Vec<String>,
    input: Vec<String>,
    env: BTreeMap<String, String>,
    allow: Vec<Rule>,
    deny: Vec<Rule>,
    timeout: Option<String>,
    result: Option<String>,
    events: Option<Vec<String>>,
    denials: Option<Vec<String>>,
    error: Option<String>,
    exit_code: Option<u8>,
}

/// What a case's task did.
struct Seen {
    record: Arc<Record>,
    events: Vec<String>,
    tail: String,
}

pub(super) async fn run(context: &Context, folder: &Path, wanted: Option<&str>) -> Result<u8> {
    let (project, path) = (Project::open(folder)?, folder.join(FILE));
    let text = fs::read_to_string(&path).map_err(Error::io("read", &path))?.replace("\r\n", "\n");
    let Cases { case: mut cases } =
        Source::new(&path.to_string_lossy(), &text).toml().map_err(Failure::new)?;
    cases.retain(|case| wanted.is_none_or(|text| case.name.contains(text)));
    if cases.is_empty() {
        return Err(Failure::new(format!("{} has no [[case]] to run", path.display())));
    }
    let host = context.builder()?.workspace(&project.folder).on_compile(show::compiling).build()?;
    let file = project.output().to_string_lossy().into_owned();
    let plugin = if project.is_stale() {
        project.build(&host).await?
    } else {
        host.check(&file, folder).await?
    };

    let (mut failed, mut signals) = (0, Signals::new()?);
    for (number, case) in (1..).zip(&cases) {
        let spec = case.spec(&file, plugin.kind)?;
        let seen = signals.unless_raised(observe(&host, spec, &case.input)).await;
        host.stop_all().await;
        let problems = case.judge(seen?);
        failed += usize::from(!problems.is_empty());
        let name = if case.name.is_empty() { format!("case {number}") } else { case.name.clone() };
        show::report(
            context.json,
            &json!({"name": name, "passed": problems.is_empty(), "problems": problems}),
            || {
                let details: String = problems
                    .iter()
                    .flat_map(|it| it.lines())
                    .map(|it| format!("\n      {}", show::line(it)))
                    .collect();
                format!(
                    "{}  {}{details}",
                    if problems.is_empty() { "ok  " } else { "FAIL" },
                    show::line(&name)
                )
            },
        )?;
    }
    if !context.json {
        show::report(false, &(), || format!("\n{} passed, {failed} failed", cases.len() - failed))?;
    }
    Ok((failed > 0).into())
}

async fn observe(host: &Host, spec: TaskSpec, input: &[String]) -> bghost::Result<Seen> {
    let id = host.start_as(spec, Caller::user()).await?.record.id;
    let feed = async {
        for line in input {
            host.write_input(id, format!("{line}\n").into()).await.ok();
        }
        host.close_input(id).ok();
        std::future::pending().await
    };
    let listen = async {
        let (mut queue, mut events) = (host.notifications(), Vec::new());
        while let Some(notification) = queue.next().await {
            match &notification.news {
                _ if notification.task != id => {}
                News::Event { lines, dropped, .. } => {
                    events
                        .extend((*dropped > 0).then(|| format!("[{dropped} events were dropped]")));
                    events.extend_from_slice(lines);
                }
                News::Finished { record, tail } => {
                    return Ok(Seen { record: record.clone(), events, tail: tail.clone() });
                }
                _ => {}
            }
        }
        Err(Error::State("the host has shut down".to_owned()))
    };
    tokio::select! {
        seen = listen => seen,
        seen = feed => seen,
    }
}

impl Case {
    fn spec(&self, file: &str, kind: PluginKind) -> Result<TaskSpec> {
        let mut spec = if kind == PluginKind::Filter {
            let mut monitor = Monitor::default();
            monitor.filters = vec![Stage::Filter([&[file.to_owned()], &self.args[..]].concat())];
            (monitor.input, monitor.burst, monitor.batch_ms) = (true, Some(u32::MAX), Some(0));
            TaskSpec::default().monitored(monitor)
        } else {
            TaskSpec::plugin(file).args(&self.args)
        };
        let timeout = Limit::Timeout.parse(self.timeout.as_deref().unwrap_or("60s"));
        spec.timeout_ms = Some(
            timeout.map_err(|error| Failure::new(format!("the case `{}`: {error}", self.name)))?,
        );
        // With its input open, messages would go there and not to its mailbox.
        spec.stdin = !self.input.is_empty();
        (spec.env, spec.allow, spec.deny) =
            (self.env.clone(), self.allow.clone(), self.deny.clone());
        Ok(spec.background())
    }

    /// How what happened differs from what the case expects.
    fn judge(&self, seen: bghost::Result<Seen>) -> Vec<String> {
        let fits = |error: &str| self.error.as_ref().is_some_and(|wanted| error.contains(wanted));
        let Seen { record, events, tail } = match seen {
            Ok(seen) => seen,
            Err(error) if fits(&error.to_string()) => return Vec::new(),
            Err(error) => return vec![format!("it did not start: {error}")],
        };
        let denials: Vec<_> = record.denials.iter().map(|denial| denial.request.clone()).collect();
        let (error, exit_code) = (
            record.error.as_deref().unwrap_or_default(),
            self.exit_code.or(self.error.is_none().then_some(0)),
        );
        let mut problems: Vec<String> = [
            differ("exit_code", exit_code, record.exit_status()),
            differ("result", self.result.as_deref(), record.result.as_deref().unwrap_or_default()),
            differ("events", self.events.as_ref(), &events),
            differ("denials", self.denials.as_ref(), &denials),
            differ("error", self.error.as_deref().filter(|_| !fits(error)), error),
        ]
        .into_iter()
        .flatten()
        .collect();
        if !problems.is_empty() {
            problems.extend(
                record
                    .error
                    .iter()
                    .filter(|_| self.error.is_none())
                    .map(|error| format!("error: {error}")),
            );
            problems
                .extend(record.denials.iter().filter(|_| self.denials.is_none()).map(show::denied));
            problems.extend(tail.lines().map(|line| format!("| {line}")));
        }
        problems
    }
}

fn differ<T: PartialEq + std::fmt::Debug>(
    key: &str,
    expected: Option<T>,
    got: T,
) -> Option<String> {
    expected
        .filter(|expected| *expected != got)
        .map(|expected| format!("{key}: expected {expected:?}, got {got:?}"))
}
