//! Monitors: tasks that turn a stream into events.
//!
//! ```text
//! source ─▶ output file
//!       └─▶ lines ─▶ --until, --fail-on ─▶ chain of filters ─▶ outlet ─▶ console or queue
//! ```

mod chain;
mod clean;
mod file;
mod lines;
mod outlet;
mod pattern;
mod source;
mod spec;
mod websocket;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{self, Instant};

pub(crate) use self::chain::Chain;
use self::lines::Lines;
use self::outlet::Outlet;
pub(crate) use self::source::Source;
pub use self::spec::{Monitor, Stage};
use crate::process::Wanted;
use crate::task::{Ending, GRACE, Task};
use crate::{Cause, Stream};

/// How long a monitor that is not persistent runs, unless something says otherwise.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

const UNMATCHED: &str = "the source ended before --until matched";
const ONLY_RETURNS: &str = "the source had carriage returns and no line feed, so it was read as one \
    progress bar; if those were lines, pass it through tr '\\r' '\\n'";

/// Runs the source through the chain, until either of them ends.
pub(crate) async fn run(
    task: &Arc<Task>,
    monitor: &Monitor,
    source: Source,
    mut chain: Chain,
) -> Ending {
    let (lines, mut outlet) = (Lines::new(source.has_messages()), Outlet::new(task, monitor));
    let mut source = pin!(source.run(task));
    let verdict = match pump(task, &mut source, lines, &mut chain, &mut outlet).await {
        Ok(end) => return end,
        Err(verdict) => verdict,
    };
    drop(outlet);
    task.streams.close_tap();
    // A stop would be this polite too.
    time::timeout(GRACE, task.processes.end(Wanted::Terminated)).await.ok();
    verdict
}

/// The source's end, or as an error the end that the chain has called for.
async fn pump(
    task: &Task,
    source: &mut (impl Future<Output = Ending> + Unpin),
    mut lines: Lines,
    chain: &mut Chain,
    outlet: &mut Outlet<'_>,
) -> Result<Ending, Ending> {
    let mut ended = None;
    let mut end = loop {
        let alarm = [chain.next_wake(), outlet.next_delivery()].into_iter().flatten().min();
        if alarm.is_some_and(|alarm| alarm <= Instant::now()) {
            outlet.deliver_due();
            chain.wake_due(outlet).await?;
        }
        tokio::task::coop::consume_budget().await;
        let piece = match (task.streams.take_tapped(), &ended) {
            (Some(piece), _) => piece,
            (None, Some(end)) => break Ending::clone(end),
            (None, None) => tokio::select! {
                // The source first, so that what it writes is taken up in the same turn.
                biased;
                end = &mut *source => {
                    ended = Some(end);
                    continue;
                }
                piece = task.streams.next_tapped() => piece,
                () = async { time::sleep_until(alarm.expect("it is checked")).await }, if alarm.is_some() => continue,
            },
        };
        match piece {
            (Stream::Stdout, bytes) => {
                for chunk in lines.split(&bytes) {
                    chain.push(&chunk, outlet).await?;
                }
            }
            (_, bytes) => outlet.complain(&bytes).await,
        }
    };
    if lines.is_one_progress_bar() {
        task.notice(ONLY_RETURNS.to_owned());
    }
    let verdict = match chain.push(&lines.rest(), outlet).await {
        Ok(()) => chain.finish(&end, outlet).await.err(),
        verdict => verdict.err(),
    };
    match verdict {
        // Nothing that a filter does may hide that the source failed.
        Some(verdict) if end.exit_code != Some(0) => end.error = end.error.or(verdict.error),
        Some(verdict) => end = verdict,
        None if chain.awaits_a_line() && end.exit_code == Some(0) => {
            end = Ending::failure(Cause::Error, UNMATCHED);
        }
        None if chain.awaits_a_line() => task.notice(UNMATCHED.to_owned()),
        None => {}
    }
    Ok(end)
}
