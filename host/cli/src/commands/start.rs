//! Commands that start tasks, and the choice of where each runs.

use std::path;

use bghost::{Monitor, PolicyFile, Record, Status, TaskSpec};
use serde_json::{Value, json};

use crate::args::{CronArgs, Selection};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::foreground::{self, Signals, Terminal};
use crate::rpc::CallerParams;
use crate::session::Client;
use crate::show;

/// A task runs in the session if it is in the background, or on a terminal, where it may be moved
/// there. Otherwise it runs in this process, and needs no writable home.
pub(super) async fn run(context: &Context, mut spec: TaskSpec) -> Result<u8> {
    let (host, signals) = (context.host()?, &mut Signals::new()?);
    if let [flag] = &spec.args[..]
        && ["--help", "-h"].contains(&&**flag)
        && let Some(manifest) = host.inspect(&spec.plugin, &context.cwd).await?.manifest
    {
        return show::report(false, &(), || show::plugin_usage(&manifest)).map(|()| 0);
    }
    let background = host.runs_in_background(&spec).await?;
    spec.background = Some(background);
    let reads = |source: fn(&Monitor) -> bool| spec.monitor.as_deref().is_some_and(source);
    if background && reads(|monitor| monitor.input) && !spec.stdin {
        return Err(Failure::usage(
            "in the background nobody would read the pipe\n  fix: give the command to the monitor, as in bghost monitor 'tail -f app.log'",
        ));
    }
    // Only the session knows of other tasks, and of who else holds a lock.
    let needs_session =
        background || spec.lock.is_some() || reads(|monitor| monitor.task.is_some());
    if !needs_session && !Terminal::is_available() {
        return foreground::run_here(context, host, spec, signals).await;
    }
    // Compiled here, where the progress can be shown and the session is not kept busy.
    signals.unless_raised(host.prepare(&spec)).await??;
    let client = match Client::start(context).await {
        Ok(client) => client,
        Err(failure) if !needs_session => {
            show::note(&format!("running without questions or Ctrl+B: {}", failure.message));
            return foreground::run_here(context, host, spec, signals).await;
        }
        Err(failure) => return Err(failure),
    };
    start(context, &client, "task/start", params(&spec)?, signals).await
}

pub(super) async fn cron(context: &Context, args: CronArgs) -> Result<u8> {
    // Also without --preview, so that a wrong schedule starts no session.
    let times = args.schedule()?.preview(args.from.as_deref(), args.preview.unwrap_or(0).into())?;
    match args.preview {
        Some(_) => show::report(context.json, &times, || times.join("\n")).map(|()| 0),
        None => run(context, args.into_spec(context)?).await,
    }
}

pub(super) async fn respawn(
    context: &Context,
    which: Selection,
    mut changes: TaskSpec,
) -> Result<u8> {
    let client = Client::start(context).await?;
    let mut ids = which.ids;
    if which.all {
        let is_due = |task: &Record| {
            matches!(task.status, Status::Failed | Status::Stopped)
                && task.parent.is_none()
                && task.respawned_as.is_none()
        };
        ids = client
            .list()
            .await?
            .iter()
            .filter(|task| is_due(task))
            .map(|task| task.id.to_string())
            .collect();
        if ids.is_empty() {
            show::note("no task has failed or been stopped; name one to run it again");
        }
    }
    // The task keeps its own folder, so a relative policy would be looked for in the wrong place.
    (changes.cwd, changes.workspace) = (None, None);
    for file in &mut changes.policies {
        if let PolicyFile::Path(relative) = file {
            *relative = path::absolute(&relative)?;
        }
    }
    changes.background.get_or_insert(true);
    let (mut first_failure, signals) = (0, &mut Signals::new()?);
    for id in ids {
        let mut params = params(&changes)?;
        params["id"] = json!(id);
        let code = start(context, &client, "task/respawn", params, signals)
            .await
            .unwrap_or_else(Failure::report);
        first_failure = if first_failure == 0 { code } else { first_failure };
    }
    Ok(first_failure)
}

fn params(spec: &TaskSpec) -> Result<Value> {
    serde_json::to_value(spec)
        .map_err(|error| Failure::new(format!("cannot tell the session: {error}")))
}

async fn start(
    context: &Context,
    client: &Client,
    method: &str,
    mut params: Value,
    signals: &mut Signals,
) -> Result<u8> {
    let background = params["background"] == true;
    let variables = Some(bghost::own_variables().into_iter().collect());
    let console = (!background).then(foreground::terminals);
    let prompts = Some(!background && Terminal::is_available());
    params["caller"] = json!(CallerParams { variables, console, prompts });
    if !background {
        return foreground::run_in_session(context, client, method, params, signals).await;
    }
    let record: Record = signals.unless_raised(client.call(method, params)).await??;
    show::started(&record, context.json)?;
    Ok(0)
}
