//! The spawner: a small copy of the host, from which supervisors are forked. Forking the host
//! itself would cost more with every task that it holds.
//!
//! The host has threads, so its copy may hold locks that nobody will release. Code that runs in the
//! spawner or a supervisor may allocate, which libc makes safe, but takes no other lock: no
//! threads, no `std::env`, no standard streams, no tracing.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use tokio::net::UnixDatagram;

use crate::{Confinement, Order, Plan, Report, check, supervisor, tree};

/// The lifeline, the plan, and the three standard streams.
const PASSED: usize = 5;
pub(crate) const MAX_MESSAGE: usize = 32 << 10;

/// Starts commands. The process behind it is made on first use, and again if it dies.
#[derive(Debug, Default)]
pub struct Spawner(Mutex<Option<Running>>);

#[derive(Debug)]
struct Running {
    socket: OwnedFd,
    pid: Pid,
}

impl Spawner {
    /// Makes the process now, while this one is still small.
    pub fn prepare(&self) -> io::Result<()> {
        self.with_socket(|_| Ok(()))
    }

    /// Starts a supervisor for a command with the given standard input, output and error. It gets
    /// ready while the caller works out the plan. `None` runs the command without a sandbox.
    pub fn spawn(
        &self,
        confinement: Option<Confinement>,
        streams: [BorrowedFd<'_>; 3],
    ) -> io::Result<Standby> {
        let request =
            confinement.map_or([0; 3], |Confinement { abi, mounts }| [1, abi, mounts.into()]);
        let (ours, theirs) = pair()?;
        let file = File::from(rustix::fs::memfd_create("plan", MemfdFlags::CLOEXEC)?);

        let passed = [theirs.as_fd(), file.as_fd(), streams[0], streams[1], streams[2]];
        let send = |socket: &OwnedFd| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(PASSED))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&passed));
            Ok(net::sendmsg(socket, &[IoSlice::new(&request)], &mut control, SendFlags::NOSIGNAL)
                .map(drop)?)
        };
        self.with_socket(send).or_else(|_| self.with_socket(send))?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        Ok(Standby { lifeline: Lifeline(UnixDatagram::from_std(ours.into())?), plan: file })
    }

    fn with_socket(&self, act: impl Fn(&OwnedFd) -> io::Result<()>) -> io::Result<()> {
        let mut slot = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let running = match slot.take() {
            Some(running) => running,
            None => Running::start()?,
        };
        let result = act(&running.socket);
        // Only a spawner that has died is let go: dropping a live one would wait for its commands.
        if !result.as_ref().is_err_and(|error| {
            matches!(Errno::from_io_error(error), Some(Errno::PIPE | Errno::CONNRESET))
        }) {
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

impl Drop for Running {
    fn drop(&mut self) {
        net::shutdown(&self.socket, net::Shutdown::Both).ok();
        while matches!(process::waitpid(Some(self.pid), WaitOptions::empty()), Err(Errno::INTR)) {}
    }
}

fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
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
    rustix::thread::set_name(c"bg-supervisor")?;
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
            rustix::io::read(&children, &mut [0; 1024]).ok();
            reap(&mut supervisors);
        }
        if ready[0].revents().is_empty() {
            continue;
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(PASSED))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut request = [0; 3];
        // Each supervisor learns of the host's end through its own lifeline.
        if net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut request)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?
        .bytes
            == 0
        {
            return Ok(());
        }
        let Some(RecvAncillaryMessage::ScmRights(passed)) = control.drain().next() else {
            continue;
        };
        let Ok(passed) = <[OwnedFd; PASSED]>::try_from(passed.collect::<Vec<_>>()) else {
            continue;
        };
        let [confined, abi, mounts] = request;
        let confinement = (confined != 0).then_some(Confinement { abi, mounts: mounts != 0 });
        let supervise = || {
            // SAFETY: this process exits without dropping `socket`. Held here, it would hide the
            // spawner's death from the host.
            unsafe { libc::close(socket.as_raw_fd()) };
            supervisor::supervise(passed, confinement, &children)
        };
        supervisors.extend(fork(supervise));
    }
}

/// A supervisor that was killed has left its processes to the spawner, which kills them.
fn reap(supervisors: &mut HashSet<Pid>) {
    let mut orphans = false;
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
        orphans |= !supervisors.remove(&pid) || status.exit_status() != Some(0);
    }
    if orphans {
        tree::kill_children(|child| !supervisors.contains(&child));
    }
}

/// A supervisor that waits for its plan. When this is dropped, it leaves and nothing has run.
#[derive(Debug)]
pub struct Standby {
    lifeline: Lifeline,
    plan: File,
}

impl Standby {
    /// Has it start the command.
    pub async fn start(mut self, plan: &Plan) -> io::Result<Lifeline> {
        self.plan.write_all(&serde_json::to_vec(plan)?)?;
        self.lifeline.send(&Order::Start).await;
        Ok(self.lifeline)
    }
}

/// The host's end of the line to one supervisor. When it is dropped, the command is killed.
#[derive(Debug)]
pub struct Lifeline(UnixDatagram);

impl Lifeline {
    /// The next report. `None` once the supervisor has gone.
    pub async fn receive(&self) -> Option<Report> {
        loop {
            self.0.readable().await.ok()?;
            let mut message = Vec::with_capacity(MAX_MESSAGE);
            match self.0.try_recv_buf(&mut message) {
                // The second comes once, ahead of the last reports, if an order was left unread.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionReset
                    ) => {}
                _ => return serde_json::from_slice(&message).ok(),
            }
        }
    }

    /// Gives an order. One that comes too late is of no consequence.
    pub async fn send(&self, order: &Order) {
        if let Ok(message) = serde_json::to_vec(order) {
            self.0.send(&message).await.ok();
        }
    }
}

/// Wipes this process's arguments after the first two from what `ps` shows, so that a script is in
/// no process's arguments, and `pgrep -f` in it does not find itself. Call it before any thread
/// is started and after the last use of `std::env::args`.
pub fn hide_arguments() {
    unsafe extern "C" {
        static program_invocation_name: *mut libc::c_char;
    }
    let lengths: Vec<usize> = std::env::args_os().map(|argument| argument.len() + 1).collect();
    let (shown, hidden) = lengths.split_at(lengths.len().min(2));
    // SAFETY: libc points this at the first argument, and the kernel lays all of them out one after
    // another in writable memory. The check catches a loader that has arranged them otherwise.
    unsafe {
        let (start, total) = (program_invocation_name.cast::<u8>(), lengths.iter().sum::<usize>());
        let expected: Vec<u8> = std::env::args_os()
            .flat_map(|argument| argument.into_encoded_bytes().into_iter().chain([0]))
            .collect();
        if (0..total).all(|at| start.add(at).read() == expected[at]) {
            start.add(shown.iter().sum()).write_bytes(0, hidden.iter().sum());
        }
    }
}
