//! A supervisor's life: confine a command, serve it, and leave nothing behind. Then it leaves, or
//! gets ready for another.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions, WaitStatus};
use rustix::stdio;

use crate::broker::Broker;
use crate::lifeline::{Host, Terms};
use crate::sandbox::Sandbox;
use crate::{Exit, Order, Plan, Report, launch, tree};

/// `children` is readable when a child has ended.
pub(crate) fn supervise(host: &Host, terms: Terms, children: &OwnedFd) -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    // The host is still working out the plan.
    let mut sandbox = terms.confinement.map(|it| Sandbox::new(it, terms.reusable)).transpose();
    while let Some((order, passed)) = host.receive() {
        let (last_word, is_spent) = match (order, <[OwnedFd; 4]>::try_from(passed), &mut sandbox) {
            (Order::Check, _, Ok(Some(ready))) if !ready.is_current() => {
                sandbox = Err(Report::Stale);
                continue;
            }
            (Order::Start, Ok([plan, streams @ ..]), Ok(sandbox)) => {
                run(plan.into(), sandbox.as_mut(), streams, host, children)?
            }
            (Order::Start, _, Err(report)) => (report.clone(), true),
            (Order::Start, Err(_), _) => break,
            // It was for the command before.
            _ => continue,
        };
        host.report(&last_word);
        match (&mut sandbox, last_word) {
            (Ok(Some(used)), Report::Exited(_)) if terms.reusable => {
                if is_spent || used.renew().is_err() {
                    sandbox = Err(Report::Stale);
                }
            }
            _ => break,
        }
    }
    Ok(())
}

/// Returns the last report, and whether this process must serve no other command.
fn run(
    mut plan: File,
    sandbox: Option<&mut Sandbox>,
    streams: [OwnedFd; 3],
    host: &Host,
    children: &OwnedFd,
) -> io::Result<(Report, bool)> {
    plan.rewind()?;
    let plan: Plan = serde_json::from_str(&io::read_to_string(plan)?)?;
    if let Err(error) = DirBuilder::new().mode(0o700).create(&plan.scratch) {
        let problem = format!("cannot make {}: {error}", plan.scratch.display());
        return Ok((Report::Failed(problem), true));
    }
    let end = match start(&plan, sandbox, streams, host) {
        Ok(mut supervisor) => {
            host.report(&Report::Started);
            let exit = supervisor.run(children);
            (Report::Exited(exit), supervisor.broker.as_ref().is_some_and(Broker::has_listened))
        }
        Err(error) => (Report::Failed(error.to_string()), true),
    };
    remove_scratch(&plan.scratch);
    Ok(end)
}

struct Supervisor<'a> {
    host: &'a Host,
    command: Pid,
    /// The device and inode of its standard input.
    input: (u64, u64),
    broker: Option<Broker<'a>>,
    status: Option<WaitStatus>,
    /// The command was still running when it was told to stop.
    stopped: bool,
    /// The processes that were sent SIGTERM.
    told: Vec<Pid>,
}

fn start<'a>(
    plan: &'a Plan,
    sandbox: Option<&mut Sandbox>,
    streams: [OwnedFd; 3],
    host: &'a Host,
) -> io::Result<Supervisor<'a>> {
    for (name, text) in &plan.scratch_files {
        fs::write(plan.scratch.join(name), text)?;
    }
    let terminal = Some(streams[1].as_fd()).filter(|output| rustix::termios::isatty(output));
    let restrictions = sandbox.map(|it| it.complete(&plan.files, terminal)).transpose()?;
    process::chdir(&plan.cwd).map_err(|error| {
        io::Error::other(format!("cannot enter {}: {error}", plan.cwd.display()))
    })?;

    let [input, output, error] = streams;
    let input_file = rustix::fs::fstat(&input)?;
    stdio::dup2_stdin(input)?;
    stdio::dup2_stdout(output)?;
    stdio::dup2_stderr(error)?;
    let launched = launch::launch(plan, restrictions);
    // A copy kept here would hide the end of each stream.
    silence_streams().ok();
    let (command, listener) = launched?;
    let broker = listener.map(|listener| Broker::new(listener, &plan.files, host));
    Ok(Supervisor {
        host,
        command,
        input: (input_file.st_dev, input_file.st_ino),
        broker,
        status: None,
        stopped: false,
        told: Vec::new(),
    })
}

pub(crate) fn silence_streams() -> io::Result<()> {
    let null = rustix::io::fcntl_dupfd_cloexec(
        File::options().read(true).write(true).open("/dev/null")?,
        3,
    )?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(stdio::dup2_stderr(&null)?)
}

impl Supervisor<'_> {
    fn run(&mut self, children: &OwnedFd) -> Exit {
        // After SIGTERM every process gets its time, not only the first.
        while self.reap() && (self.status.is_none() || self.stopped) && self.serve(children) {}
        self.stopped |= self.status.is_none();
        let mut leftovers = Vec::new();
        if self.reap() {
            if !self.stopped {
                leftovers = tree::children().filter_map(tree::living_name).take(5).collect();
            }
            // The broker stays until they are dead: without it their calls would fail and they might
            // act on that.
            while self.reap() {
                tree::kill_children(|_| true);
                // The end of a child that another process traces sends no signal.
                let pause = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
                rustix::event::poll(&mut [PollFd::new(children, PollFlags::IN)], Some(&pause)).ok();
                rustix::io::read(children, &mut [0; 1024]).ok();
            }
        }
        let (code, signal) = self
            .status
            .map_or((None, None), |status| (status.exit_status(), status.terminating_signal()));
        Exit {
            code: code.map(|code| code as u8),
            signal: signal.map(|signal| signal as u8),
            stopped: self.stopped,
            leftovers,
        }
    }

    /// Reaps the children that have ended. Returns whether any are left.
    fn reap(&mut self) -> bool {
        // A child may have asked `clone` for another signal than SIGCHLD.
        let any_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
        while let Ok(reaped) = process::wait(WaitOptions::NOHANG | any_kind) {
            let Some((pid, status)) = reaped else { return true };
            if pid == self.command && self.status.is_none() {
                self.status = Some(status);
                if self.stopped {
                    // It may have been forking just as the signals went out.
                    tree::children()
                        .filter(|pid| !self.told.contains(pid))
                        .for_each(tree::terminate);
                }
            }
        }
        false
    }

    /// Waits for one thing to do, and does it. Returns false when everything is to be killed.
    fn serve(&mut self, children: &OwnedFd) -> bool {
        let mut ready =
            vec![PollFd::new(self.host, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
        ready.extend(self.broker.iter().flat_map(Broker::interests));
        let retry = self
            .broker
            .as_ref()
            .is_some_and(Broker::must_retry)
            .then_some(Timespec { tv_sec: 0, tv_nsec: 5_000_000 });
        if !matches!(rustix::event::poll(&mut ready, retry.as_ref()), Ok(_) | Err(Errno::INTR)) {
            return false;
        }
        let ready: Vec<PollFlags> = ready.iter().map(PollFd::revents).collect();
        if !ready[1].is_empty() {
            rustix::io::read(children, &mut [0; 1024]).ok();
        }
        if let Some(broker) = &mut self.broker {
            broker.advance(ready.get(2).copied().unwrap_or(PollFlags::empty()));
        }
        match (!ready[0].is_empty())
            .then(|| self.host.receive().map_or(Order::Kill, |(order, _)| order))
        {
            Some(Order::Kill) => {
                self.reap();
                return false;
            }
            // A command that has just exited by itself keeps its own status.
            Some(Order::Terminate) if self.reap() && self.status.is_none() => {
                self.stopped = true;
                self.told = tree::descendants();
                self.told.iter().copied().for_each(tree::terminate);
            }
            Some(Order::Probe)
                if tree::descendants().into_iter().any(|pid| is_reading(pid, self.input)) =>
            {
                self.host.report(&Report::Reading);
            }
            Some(Order::Reply(number, reply)) => {
                self.broker.iter_mut().for_each(|broker| broker.resume(number, reply))
            }
            _ => {}
        }
        true
    }
}

/// Whether a process is blocked in `read` on the file `input`, or on its terminal.
fn is_reading(pid: Pid, input: (u64, u64)) -> bool {
    let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap_or_default();
    let descriptor = call
        .strip_prefix(&format!("{} 0x", libc::SYS_read))
        .and_then(|rest| rest.split(' ').next());
    let file = descriptor.and_then(|hex| {
        fs::metadata(format!("/proc/{pid}/fd/{}", u32::from_str_radix(hex, 16).ok()?)).ok()
    });
    file.is_some_and(|file| {
        (file.dev(), file.ino()) == input || file.rdev() == rustix::fs::makedev(5, 0)
    })
}

fn remove_scratch(folder: &Path) {
    if fs::remove_dir(folder).is_ok() || fs::remove_dir_all(folder).is_ok() {
        return;
    }
    // Some tools leave folders that cannot be written. No process is left to swap in a link.
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).ok();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        pending.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(folder).ok();
}
