//! The host's side of one command, from its plan to its end.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{env, future};

use bghost_sandbox::{
    Confinement, Exit, Layout, Lifeline, Order, Plan, Report, Supervisors, Surroundings, Watch,
    is_ambient,
};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::connections::Connections;
use super::pipes::{HostEnds, Traffic, is_line_buffered};
use super::{Command, Process, Wanted, hint};
use crate::TaskId;
use crate::policy::{Limit, Request, Why};
use crate::task::Task;

/// The script comes in a variable, so that it is in no process's arguments.
const SCRIPT_VARIABLE: &str = "BGHOST_SCRIPT";
const BOOTSTRAP: &str = r#"export -n BGHOST_SCRIPT; eval "$BGHOST_SCRIPT""#;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// A monitor's terminal has no viewer, so colours and pagers are off.
const PLAIN_OUTPUT: [(&str, &str); 5] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("PYTHONUNBUFFERED", "1"),
];
/// How long a command must be quiet before it is checked for waiting on input.
const QUIET: Duration = Duration::from_secs(1);
/// The notices that one command's waiting may cause.
const MAX_PROMPTS: usize = 20;

pub(super) fn attend(
    task: Arc<Task>,
    process: Arc<Process>,
    command: Command,
    abi: Option<u8>,
    theirs: [OwnedFd; 3],
    ours: HostEnds,
) -> impl Future<Output = ()> {
    let mut finish =
        Finish { task, process, end: Err("bghost lost track of the command".to_owned()) };
    async move {
        let Finish { task, process, .. } = &finish;
        finish.end = match launch(task, process, &command, abi, theirs).await {
            Ok(Some((lifeline, watch))) => {
                process.0.update(|state| state.started = true);
                let end = Box::pin(accompany(task, process, &lifeline, ours, abi.is_some())).await;
                if end.is_ok() {
                    task.host.natives.supervisors.release(lifeline);
                }
                for path in watch.finish() {
                    task.gate.refuse(&Request::Edit(path), &Why::Changed);
                }
                end
            }
            Ok(None) => Ok(Exit { signal: Some(15), stopped: true, ..Exit::default() }),
            Err(problem) => Err(problem),
        };
        drop(finish);
    }
}

/// Announces the end, however the attending ends.
struct Finish {
    task: Arc<Task>,
    process: Arc<Process>,
    end: Result<Exit, String>,
}

impl Drop for Finish {
    fn drop(&mut self) {
        let mut family = self.task.processes.0.lock();
        family.live.retain(|other| !Arc::ptr_eq(other, &self.process));
        family.interrupted |= self.end.as_ref().is_ok_and(|exit| exit.stopped)
            && self.task.control.lock().stop.is_some();
        self.process.0.update(|state| state.end = Some(self.end.clone()));
    }
}

/// `None` if it was stopped before it began.
async fn launch(
    task: &Arc<Task>,
    process: &Process,
    command: &Command,
    abi: Option<u8>,
    streams: [OwnedFd; 3],
) -> Result<Option<(Lifeline, Watch)>, String> {
    let natives = &task.host.natives;
    let mut supervisor: fn(_, _) -> _ = Supervisors::take;
    loop {
        let confinement = abi.map(|abi| natives.confinement(abi));
        let cannot_start = |error| format!("cannot start a command: {error}");
        let lifeline = supervisor(&natives.supervisors, confinement).map_err(cannot_start)?;
        let (planned, script, terminal) = (task.clone(), command.script.clone(), command.terminal);
        let make = move || plan(&planned, script, terminal, confinement);
        // A glob means a walk, which must not hold up other tasks.
        let (plan, watch, notices) =
            match task.gate.grant().path_rules().any(|rule| !rule.covers(rule.base)) {
                true => {
                    tokio::task::spawn_blocking(make).await.map_err(|error| error.to_string())??
                }
                false => make()?,
            };
        if process.0.lock().wanted != Wanted::Running {
            watch.finish();
            return Ok(None);
        }
        let report = lifeline.start(&plan, &streams).await;
        if let Ok(Some(Report::Started)) = report {
            notices.into_iter().for_each(|notice| task.notice_once(notice));
            return Ok(Some((lifeline, watch)));
        }
        watch.finish();
        match report.map_err(cannot_start)? {
            Some(Report::NoMounts) => natives.lacks_mounts.store(true, Ordering::Relaxed),
            Some(Report::Stale) => supervisor = Supervisors::fresh,
            Some(Report::Failed(problem)) => return Err(problem),
            _ => return Err("cannot start a command: no process could be made for it".to_owned()),
        }
    }
}

fn plan(
    task: &Task,
    script: String,
    terminal: bool,
    confinement: Option<Confinement>,
) -> Result<(Plan, Watch, Vec<String>), String> {
    let (grant, host) = (task.gate.grant(), &task.host);
    let mut variables = BTreeMap::from(
        [("PATH", DEFAULT_PATH), ("SHELL", "/bin/bash")]
            .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    variables.extend(terminal.then(|| ("TERM".to_owned(), "xterm-256color".to_owned())));
    let is_wanted = |(name, _): &&(String, String)| {
        is_ambient(name) && grant.forbids(&Request::Env(name.clone())).is_none()
    };
    variables.extend(task.ambient.iter().filter(is_wanted).chain(&*task.variables).cloned());
    if is_line_buffered(task) {
        variables.extend(PLAIN_OUTPUT.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    let program =
        find_bash(&variables["PATH"], &grant.places().workspace).ok_or("bash is not installed")?;
    let scratch =
        (grant.places().real_path)(&env::temp_dir()).join(format!("bghost-{}", TaskId::random()));

    let mut plan = Plan {
        program,
        arguments: ["bash", "--norc", "-c", BOOTSTRAP].map(str::to_owned).into(),
        variables: Vec::new(),
        cwd: task.surroundings.cwd.clone(),
        terminal,
        memory: task.limits.explicit(Limit::Memory),
        scratch,
        scratch_files: Vec::new(),
        files: Default::default(),
    };
    let (mut watch, mut notices) = (Watch::default(), Vec::new());
    match confinement {
        Some(Confinement { mounts, .. }) => {
            let packages =
                host.home.as_ref().map(|home| home.packages_of(&grant.places().workspace));
            let cache = host.private_cache();
            let layout = Layout::new(
                grant,
                Surroundings {
                    variables,
                    scratch: &plan.scratch,
                    packages: packages.as_deref(),
                    cache,
                    listings: &host.natives.listings,
                    mounts,
                },
            )?;
            plan.files = layout.files;
            (variables, plan.scratch_files, watch, notices) =
                (layout.variables, layout.scratch_files, layout.watch, layout.notices);
        }
        None => notices.push(
            "the sandbox is off: Read, Edit, Net and Listen rules do not bind this task's commands"
                .to_owned(),
        ),
    }
    // What the user set by name wins over what the layout chose.
    variables.extend(
        task.variables.iter().filter(|(name, _)| task.spec.env.contains_key(name)).cloned(),
    );
    variables.insert(SCRIPT_VARIABLE.to_owned(), script);
    plan.variables = variables.into_iter().collect();
    Ok((plan, watch, notices))
}

/// The system's, else the first on the PATH that a task cannot have put there.
fn find_bash(path: &str, workspace: &Path) -> Option<PathBuf> {
    let on_path = path.split(':').map(Path::new);
    let on_path = on_path.filter(|folder| folder.is_absolute() && !folder.starts_with(workspace));
    ["/usr/bin", "/bin"]
        .map(Path::new)
        .into_iter()
        .chain(on_path)
        .map(|folder| folder.join("bash"))
        .find(|bash| bash.is_file())
}

async fn accompany(
    task: &Arc<Task>,
    process: &Process,
    lifeline: &Lifeline,
    ends: HostEnds,
    confined: bool,
) -> Result<Exit, String> {
    let (traffic, connections) = (Traffic::default(), Connections::new(task));
    let mut output = pin!(ends.pump_output(task, process, &traffic).fuse());
    let mut prompts = 0;
    let mut prompted = || {
        prompts += 1;
        if prompts <= MAX_PROMPTS {
            task.notice(format!(
                "it seems to wait for input; `bghost send {} TEXT` answers it",
                task.id
            ));
        }
    };
    let orders = async {
        let mut wanted = Wanted::Running;
        loop {
            wanted = process.wanted_beyond(wanted).await;
            lifeline
                .send(if wanted == Wanted::Killed { &Order::Kill } else { &Order::Terminate })
                .await;
        }
    };
    let mut background = pin!(async { tokio::join!(orders, ends.pump_input(task, &traffic)) });
    let (mut open, mut quiet) =
        (FuturesUnordered::new(), Box::pin(next_quiet(task, &traffic, true)));
    let exit = loop {
        tokio::select! {
            biased;
            _ = &mut background => {}
            report = lifeline.receive() => match report {
                Some(Report::Exited(exit)) => break Ok(exit),
                Some(Report::Needs(number, need)) => open.push(connections.answer(need).map(move |reply| Order::Reply(number, reply))),
                Some(Report::Listening(inode)) => connections.listening(inode),
                Some(Report::Reading) => prompted(),
                _ => break Err("the command's supervisor was killed, and the command with it".to_owned()),
            },
            Some(reply) = open.next() => lifeline.send(&reply).await,
            () = &mut output => {}
            () = &mut quiet => {
                if hint::is_prompt(&traffic.tail.lock()) { prompted() } else { lifeline.send(&Order::Probe).await }
                quiet = Box::pin(next_quiet(task, &traffic, false));
            }
        }
    };
    drop(open);
    traffic.close();
    if !futures::future::FusedFuture::is_terminated(&*output) {
        output.await;
    }
    if let Ok(exit) = &exit {
        if !exit.leftovers.is_empty() {
            task.notice_once(format!(
                "processes that outlived the command were killed: {}",
                exit.leftovers.join(", ")
            ));
        }
        // A hint quotes the output.

        if confined && exit.code != Some(0) && !task.spec.redacts() {
            task.processes.0.lock().hint = hint::after_failure(
                &traffic.tail.lock(),
                &task.surroundings.cwd,
                task.gate.has_denied(),
            );
        }
    }
    exit
}

/// Waits until a background task that takes input has fallen quiet. Unless this is the `first`
/// time, something must have happened since the last.
async fn next_quiet(task: &Task, traffic: &Traffic, first: bool) {
    if !task.spec.stdin {
        return future::pending().await;
    }
    task.streams.detached().await;
    if !first {
        traffic.moved.notified().await;
    }
    while tokio::time::timeout(QUIET, traffic.moved.notified()).await.is_ok() {}
}
