//! A foreground task in this process, with no session.

use std::future;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bghost::{Caller, Console, Host, Record, Status, TaskSpec};
use futures::FutureExt;

use super::stdio::{Screen, Stdin, write_failure};
use super::{Signals, terminals};
use crate::context::Context;
use crate::failure::{Failure, Result, STOPPED};
use crate::show;

/// How long a stalled reader is given for the last output of a task that was stopped.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

pub(crate) async fn run_here(
    context: &Context,
    host: Host,
    spec: TaskSpec,
    signals: &mut Signals,
) -> Result<u8> {
    let mut caller = Caller::user();
    caller.console = Some(terminals());
    // A terminal stays out of a command's hands, so that it can read nothing that is typed later.
    let shareable = caller.console.is_some_and(|terminals| !terminals.stdin);
    caller.input = shareable.then(|| rustix::stdio::stdin().try_clone_to_owned().ok()).flatten();
    let mut started = signals.unless_raised(host.start_as(spec, caller)).await??;
    let id = started.record.id;
    let console =
        started.console.take().ok_or_else(|| Failure::new("the task is not in the foreground"))?;

    let mut output = pin!(show_output(&console).fuse());
    let mut input = pin!(feed_input(&console));
    let mut end = pin!(started.leave_foreground());
    let mut shown = None;
    let record = loop {
        tokio::select! {
            biased;
            result = &mut output, if shown.is_none() => if shown.insert(result).is_ok() { continue },
            record = &mut end => break record,
            _ = signals.next() => {}
            () = &mut input => {}
        }
        let host = host.clone();
        tokio::spawn(async move { host.stop(id).await });
    };
    let orphans = host.shut_down().await;
    let shown = match shown {
        Some(shown) => shown,
        None => tokio::select! {
            shown = output => shown,
            () = tokio::time::sleep(LAST_OUTPUT), if record.status == Status::Stopped => Ok(()),
            _ = signals.next() => Err(Failure::silent(STOPPED)),
        },
    };

    // The parent may have kept its children's denials to itself.
    let is_unreported = |child: &&Arc<Record>| {
        child.id != id && !child.denials.iter().all(|denial| record.denials.contains(denial))
    };
    host.list().iter().filter(is_unreported).for_each(|child| show::denials(child));
    if !orphans.is_empty() {
        let count = orphans.len();
        show::note(&format!(
            "{count} child tasks were stopped with their parent's end; with -b they go on"
        ));
    }
    match shown {
        Err(failure)
            if record.status == Status::Stopped
                || !failure.message.is_empty()
                || failure.code == STOPPED =>
        {
            show::denials(&record);
            Err(failure)
        }
        _ => show::foreground_end(&record, context.json).map(|()| record.exit_status()),
    }
}

async fn show_output(console: &Console) -> Result<()> {
    let screen = Screen::new();
    while let Some((stream, bytes)) = console.next().await {
        screen.show(stream, &bytes).await.map_err(write_failure)?;
    }
    Ok(())
}

/// Input is left alone until the task reads, so that `while read …; do bghost run …` works.
async fn feed_input(console: &Console) {
    console.input_wanted().await;
    let mut stdin = Stdin::new();
    loop {
        let bytes = stdin.read().await;
        if bytes.is_empty() || console.write_input(bytes).await.is_err() {
            break;
        }
    }
    console.close_input();
    future::pending().await
}
