//! The spawner: a small copy of the host, from which supervisors are forked. Forking the host
//! itself would cost more with every task that it holds.
//!
//! The host has threads, so its copy may hold locks that nobody will release. Code that runs in the
//! spawner or a supervisor may allocate, which libc makes safe, but takes no other lock: no
//! threads, no `std::env`, no standard streams, no tracing.

use std::collections::HashSet;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net;
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use rustix::thread;

use crate::lifeline::{Host, Terms};
use crate::message::{self, pair};
use crate::{Lifeline, check, supervisor, tree};

/// How long the spawner waits at its end for each supervisor that is leaving too.
const LAST_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Makes supervisors. The process behind it is made on first use, and again if it dies.
#[derive(Debug, Default)]
pub(crate) struct Spawner(Mutex<Option<Running>>);

#[derive(Debug)]
struct Running {
    socket: OwnedFd,
    pid: Pid,
}

impl Spawner {
    /// Makes the process now. If that fails, the first command tries again and says why.
    pub(crate) fn prepared() -> Self {
        Self(Mutex::new(Running::start().ok()))
    }

    pub(crate) fn spawn(&self, terms: Terms) -> io::Result<Lifeline> {
        let (ours, theirs) = pair()?;
        let send = |socket: &OwnedFd| message::send(socket, &terms, &[theirs.as_fd()]);
        self.with_socket(send).or_else(|_| self.with_socket(send))?;
        Lifeline::new(ours, terms)
    }

    fn with_socket(&self, act: impl Fn(&OwnedFd) -> io::Result<()>) -> io::Result<()> {
        let mut slot = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let running = match slot.take() {
            Some(running) => running,
            None => Running::start().inspect(|new| _ = move_to_another_cpu(new.pid))?,
        };
        let result = act(&running.socket);
        // Only a spawner that has died is let go: dropping a live one would wait for its commands.
        if !result.as_ref().is_err_and(message::is_closed) {
            *slot = Some(running);
        }
        result
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        // Otherwise any process of this user's could read the host's memory and variables.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let (socket, theirs) = pair()?;
        let pid = fork(|| serve(theirs))?;
        Ok(Self { socket, pid })
    }
}

/// The kernel often leaves a new process waiting behind its parent, while another CPU is idle.
fn move_to_another_cpu(pid: Pid) -> rustix::io::Result<()> {
    let all = thread::sched_getaffinity(None)?;
    let mut others = all;
    others.unset(thread::sched_getcpu());
    thread::sched_setaffinity(Some(pid), &others)?;
    thread::sched_setaffinity(Some(pid), &all)
}

impl Drop for Running {
    fn drop(&mut self) {
        net::shutdown(&self.socket, net::Shutdown::Both).ok();
        while matches!(process::waitpid(Some(self.pid), WaitOptions::empty()), Err(Errno::INTR)) {}
    }
}

/// Runs `child` in a new process, which exits with 0 only if that succeeds.
fn fork(child: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    // SAFETY: the child keeps to what the head of this module allows, and never returns.
    match Pid::from_raw(check(unsafe { libc::fork() })? as i32) {
        Some(pid) => Ok(pid),
        None => {
            let succeeded = matches!(panic::catch_unwind(AssertUnwindSafe(child)), Ok(Ok(())));
            // SAFETY: it skips the exit handlers and buffers, which are the parent's.
            unsafe { libc::_exit((!succeeded).into()) }
        }
    }
}

/// Lets go of all that came from the host, and returns `socket` and a descriptor for SIGCHLD.
fn detach(socket: OwnedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    // Another name, so that `killall bghost` leaves these to clean up.
    thread::set_name(c"bg-supervisor")?;
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let socket = rustix::io::fcntl_dupfd_cloexec(socket, 3)?;
    supervisor::silence_streams()?;
    // SAFETY: the objects that own these descriptors belong to the host and are never used or
    // dropped here. The signal sets are initialised before they are read.
    unsafe {
        close_fds::close_open_fds(3, &[socket.as_raw_fd()]);
        let mut signals = MaybeUninit::uninit();
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), std::ptr::null_mut());
        // Commands inherit these, and must not start with SIGPIPE or SIGINT ignored.
        (1..32).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGCHLD);
        let children =
            check(libc::signalfd(-1, signals.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok((socket, OwnedFd::from_raw_fd(children as i32)))
    }
}

fn serve(socket: OwnedFd) -> io::Result<()> {
    let (socket, children) = detach(socket)?;
    let mut supervisors = HashSet::new();
    loop {
        let mut ready =
            [PollFd::new(&socket, PollFlags::IN), PollFd::new(&children, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        if !ready[1].revents().is_empty() {
            reap(&mut supervisors, &children);
        }
        if ready[0].revents().is_empty() {
            continue;
        }
        let Some((terms, mut passed)) = message::receive(&socket) else { break };
        let Some(lifeline) = passed.pop() else { continue };
        let supervise = || {
            // SAFETY: this process exits without dropping `socket`. Held here, it would hide the
            // spawner's death from the host.
            unsafe { libc::close(socket.as_raw_fd()) };
            supervisor::supervise(&Host(lifeline), terms, &children)
        };
        supervisors.extend(fork(supervise));
    }
    // Each learns of the host's end through its own lifeline. A container's first process may
    // never reap those that are left to it.
    while !supervisors.is_empty()
        && rustix::event::poll(&mut [PollFd::new(&children, PollFlags::IN)], Some(&LAST_WAIT))
            == Ok(1)
    {
        reap(&mut supervisors, &children);
    }
    Ok(())
}

/// A supervisor that was killed has left its processes to the spawner, which kills them.
fn reap(supervisors: &mut HashSet<Pid>, children: &OwnedFd) {
    rustix::io::read(children, &mut [0; 1024]).ok();
    let mut orphans = false;
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
        orphans |= !supervisors.remove(&pid) || status.exit_status() != Some(0);
    }
    if orphans {
        tree::kill_children(|child| !supervisors.contains(&child));
    }
}
