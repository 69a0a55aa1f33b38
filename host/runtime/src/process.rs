//! Native commands: starting them for a task, and ending them with it.

mod attend;
mod connections;
mod dns;
mod hint;
mod pipes;
mod proxy;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bghost_sandbox::{Confinement, Exit, Listings, Supervisors, Support};
use parking_lot::Mutex;

pub(crate) use self::pipes::{GuestEnds, Stdio};
use crate::task::Task;
use crate::watched::Watched;
use crate::{Error, Result, TaskId};

/// It reaches bash in a variable, which the kernel holds to 128 KiB.
const MAX_SCRIPT: usize = 120 << 10;
const MAX_COMMANDS: usize = 64;

/// What all of a host's commands share.
pub(crate) struct Natives {
    pub(crate) supervisors: Supervisors,
    listings: Listings,
    support: OnceLock<Support>,
    most_abi: Option<u8>,
    /// A mount namespace has been refused once, so it is not tried again.
    pub(crate) lacks_mounts: AtomicBool,
    /// The task behind each TCP listener, by inode.
    listeners: Mutex<HashMap<u64, TaskId>>,
}

impl Natives {
    pub(crate) fn new(most_abi: Option<u8>, runs_many: bool) -> Self {
        Self {
            supervisors: Supervisors::new(runs_many),
            listings: Listings::default(),
            support: OnceLock::new(),
            most_abi,
            lacks_mounts: false.into(),
            listeners: Mutex::default(),
        }
    }

    pub(crate) fn support(&self) -> &Support {
        self.support.get_or_init(|| Support::probe(self.most_abi))
    }

    /// Whether something listens on this loopback port, and only commands of `tasks` do.
    pub(crate) fn is_served_by(&self, port: u16, tasks: &[TaskId]) -> bool {
        let on = |ip: IpAddr| bghost_sandbox::listeners_on((ip, port).into()).unwrap_or_default();
        let (inodes, owners) = (
            [on(Ipv4Addr::LOCALHOST.into()), on(Ipv6Addr::LOCALHOST.into())].concat(),
            self.listeners.lock(),
        );
        !inodes.is_empty()
            && inodes.iter().all(|inode| owners.get(inode).is_some_and(|id| tasks.contains(id)))
    }

    pub(crate) fn confinement(&self, abi: u8) -> Confinement {
        Confinement { abi, mounts: !self.lacks_mounts.load(Ordering::Relaxed) }
    }

    /// The version of Landlock to use. Without one, commands are refused.
    pub(crate) fn abi(&self) -> Result<u8> {
        self.support().abi().map_err(|reason| {
            Error::NoSandbox(format!(
                "commands cannot be confined here: {reason}\n  fix: see `bghost doctor`; \
                 --dangerously-disable-sandbox --allow Unsandboxed runs them without a sandbox"
            ))
        })
    }
}

/// A command to start.
#[derive(Debug, Default)]
#[allow(unreachable_pub, reason = "the generated bindings re-export it")]
pub struct Command {
    pub(crate) script: String,
    pub(crate) terminal: bool,
    /// Input, output and error output.
    pub(crate) streams: [Stdio; 3],
}

pub(crate) fn check_size(script: &str) -> Result<()> {
    match script.len() {
        ..=MAX_SCRIPT if script.contains('\0') => {
            Err(Error::Invalid("the script holds a NUL byte".to_owned()))
        }
        ..=MAX_SCRIPT => Ok(()),
        _ => Err(Error::Limit(
            "a script may be 120KiB long at most; put it in a file and run that".to_owned(),
        )),
    }
}

/// A command that has been started.
#[derive(Default)]
pub(crate) struct Process(Watched<State>);

#[derive(Default)]
struct State {
    started: bool,
    wanted: Wanted,
    /// Set when none of its processes is left and all of its output is in.
    end: Option<Result<Exit, String>>,
}

/// What is to become of a command, from the mildest.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wanted {
    #[default]
    Running,
    Terminated,
    Killed,
}

impl Process {
    pub(crate) fn want(&self, wanted: Wanted) {
        self.0.update(|state| state.wanted = state.wanted.max(wanted));
    }

    async fn wanted_beyond(&self, wanted: Wanted) -> Wanted {
        self.0.until(|state| Some(state.wanted).filter(|now| *now > wanted)).await
    }

    pub(crate) async fn ended(&self) -> Result<Exit, String> {
        self.0.until(|state| state.end.clone()).await
    }
}

/// A task's commands.
#[derive(Default)]
pub(crate) struct Processes(Mutex<Family>);

#[derive(Default)]
struct Family {
    live: Vec<Arc<Process>>,
    /// It has had a command at all.
    any: bool,
    /// One was still running when it was told to stop.
    interrupted: bool,
    /// Words for the user, should the task fail.
    hint: Option<String>,
}

impl Processes {
    /// Tells each command what is wanted, and waits until all are gone.
    pub(crate) async fn end(&self, wanted: Wanted) {
        let live = self.0.lock().live.clone();
        live.iter().for_each(|process| process.want(wanted));
        for process in live {
            process.ended().await.ok();
        }
    }

    pub(crate) fn any(&self) -> bool {
        self.0.lock().any
    }

    pub(crate) fn were_interrupted(&self) -> bool {
        self.0.lock().interrupted
    }

    pub(crate) fn hint(&self) -> Option<String> {
        self.0.lock().hint.clone()
    }
}

/// Asks the gate, and starts `command` for `task`.
pub(crate) async fn spawn(task: &Arc<Task>, command: Command) -> Result<(Arc<Process>, GuestEnds)> {
    check_size(&command.script)?;
    let typed = task.typed_script.as_ref() == Some(&command.script);
    task.gate.permit_script(&command.script, typed).await?;
    let abi = (!task.spec.unsandboxed).then(|| task.host.natives.abi()).transpose()?;
    let cannot = |source| Error::Io { action: "start a command".to_owned(), source };
    let (theirs, host_ends, guest_ends) = pipes::open(task, &command).map_err(cannot)?;

    let process = Arc::new(Process::default());
    {
        let mut family = task.processes.0.lock();
        if task.control.lock().stop.is_some() {
            family.interrupted = true;
            return Err(Error::State("the task is being stopped".to_owned()));
        }
        if family.live.len() >= MAX_COMMANDS {
            return Err(Error::Limit(format!("a task may run {MAX_COMMANDS} commands at once")));
        }
        family.live.push(process.clone());
        family.any = true;
    }
    // On its own, because the guest may be dropped at any moment and the command must be seen off.
    tokio::spawn(attend::attend(task.clone(), process.clone(), command, abi, theirs, host_ends));
    let started = |state: &mut State| match &state.end {
        Some(Err(problem)) if !state.started => Some(Err(Error::State(problem.clone()))),
        _ => (state.started || state.end.is_some()).then_some(Ok(())),
    };
    process.0.until(started).await?;
    Ok((process, guest_ends))
}
