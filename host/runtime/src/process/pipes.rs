//! A command's standard streams, and the copying between them and the task's.

use std::fs::File;
use std::future;
use std::io;
use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::Notify;

use super::{Command, Process, Wanted};
use crate::Stream;
use crate::streams::CHUNK;
use crate::task::Task;
use crate::watched::Watched;

/// How much of the end of the output is kept for hints.
const TAIL: usize = 4096;
const CTRL_D: u8 = 4;

/// Where one of a command's streams leads.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stdio {
    #[default]
    Inherit,
    Piped,
    Null,
}

/// The ends that the host copies to and from the task's streams.
#[derive(Default)]
pub(super) struct HostEnds {
    input: Mutex<Option<Sender>>,
    outputs: Vec<(Stream, Receiver)>,
    terminal: bool,
}

/// The ends that the guest asked for.
#[derive(Default)]
pub(crate) struct GuestEnds {
    pub(crate) input: Option<Sender>,
    /// Output, and error output.
    pub(crate) outputs: [Option<Receiver>; 2],
}

/// What has passed through the streams.
#[derive(Default)]
pub(super) struct Traffic {
    pub(super) tail: Mutex<Vec<u8>>,
    pub(super) moved: Notify,
    /// No process is left, so what is not in the pipes by now will never come.
    closed: Watched<bool>,
}

impl Traffic {
    fn note(&self, bytes: &[u8]) {
        let mut tail = self.tail.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
        let excess = tail.len().saturating_sub(TAIL);
        tail.drain(..excess);
        self.moved.notify_waiters();
    }

    pub(super) fn close(&self) {
        self.closed.update(|closed| *closed = true);
    }
}

fn null() -> io::Result<OwnedFd> {
    Ok(File::options().read(true).write(true).open("/dev/null")?.into())
}

fn sender(end: OwnedFd) -> io::Result<Sender> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Sender::from_owned_fd_unchecked(end)
}

fn receiver(end: OwnedFd) -> io::Result<Receiver> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Receiver::from_owned_fd_unchecked(end)
}

/// Makes the command's three streams, and their other ends.
pub(super) fn open(
    task: &Task,
    command: &Command,
) -> io::Result<([OwnedFd; 3], HostEnds, GuestEnds)> {
    let (mut host, mut guest) =
        (HostEnds { terminal: command.terminal, ..HostEnds::default() }, GuestEnds::default());
    let [input, output, error] = command.streams;
    if command.terminal {
        let (ours, theirs) = open_terminal(task)?;
        let (writer, reader) = (Some(sender(ours.try_clone()?)?), receiver(ours)?);
        match input {
            Stdio::Piped => guest.input = writer,
            Stdio::Inherit => host.input = writer.into(),
            Stdio::Null => {}
        }
        match output {
            Stdio::Piped => guest.outputs[0] = Some(reader),
            Stdio::Inherit | Stdio::Null => host.outputs.push((Stream::Stdout, reader)),
        }
        return Ok(([theirs.try_clone()?, theirs.try_clone()?, theirs], host, guest));
    }

    let stdin = match (input, task.streams.direct_input.get()) {
        (Stdio::Inherit, Some(direct)) => direct.try_clone()?,
        (Stdio::Inherit, None) if task.streams.has_no_input() => null()?,
        (Stdio::Null, _) => null()?,
        _ => {
            let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
            *(if input == Stdio::Piped { &mut guest.input } else { host.input.get_mut() }) =
                Some(sender(ours)?);
            theirs
        }
    };
    let mut open_output = |stdio, stream| {
        if stdio == Stdio::Null {
            return null();
        }
        let (ours, theirs) = match (stdio, stream) {
            (Stdio::Inherit, Stream::Stdout) if is_line_buffered(task) => open_raw_terminal(task)?,
            _ => pipe_with(PipeFlags::CLOEXEC)?,
        };
        match stdio {
            Stdio::Piped => {
                guest.outputs[usize::from(stream == Stream::Stderr)] = Some(receiver(ours)?)
            }
            _ => host.outputs.push((stream, receiver(ours)?)),
        }
        Ok(theirs)
    };
    let stdout = open_output(output, Stream::Stdout)?;
    // Where both end up in one place, only one pipe can keep their order.
    let is_merged = [output, error] == [Stdio::Inherit; 2]
        && !task.streams.is_tapped()
        && (task.streams.terminals.merged || !task.streams.is_attached());
    let stderr = if is_merged { stdout.try_clone()? } else { open_output(error, Stream::Stderr)? };
    Ok(([stdin, stdout, stderr], host, guest))
}

/// Programs flush each line when they write to a terminal, which a monitor needs them to.
pub(super) fn is_line_buffered(task: &Task) -> bool {
    task.spec.monitor.as_ref().is_some_and(|monitor| !monitor.pipe)
}

fn open_raw_terminal(task: &Task) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = open_terminal(task)?;
    let mut settings = termios::tcgetattr(&theirs)?;
    settings.make_raw();
    termios::tcsetattr(&theirs, termios::OptionalActions::Now, &settings)?;
    Ok((ours, theirs))
}

fn open_terminal(task: &Task) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let (ws_col, ws_row) = task.streams.terminals.size.unwrap_or((80, 24));
    termios::tcsetwinsize(&ours, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    Ok((ours, theirs))
}

impl HostEnds {
    /// Copies the task's input to the command. It never returns.
    pub(super) async fn pump_input(&self, task: &Task, traffic: &Traffic) {
        use tokio::io::AsyncWriteExt;
        let input = self.input.lock().take();
        if let Some(mut pipe) = input {
            let mut at_line_start = true;
            while let Some(bytes) = task.streams.next_input().await
                && pipe.write_all(&bytes).await.is_ok()
            {
                at_line_start = bytes.ends_with(b"\n");
                // A prompt that has been answered is one no longer.
                traffic.note(b"\n");
            }
            // A terminal has no end. The first Ctrl+D finishes a line, and one on an empty line ends input.
            if self.terminal {
                pipe.write_all(&[CTRL_D; 2][usize::from(at_line_start)..]).await.ok();
            }
        }
        future::pending().await
    }

    /// Copies the command's output to the task's, until there is no more.
    pub(super) async fn pump_output(&self, task: &Task, process: &Process, traffic: &Traffic) {
        let pumps =
            self.outputs.iter().map(|(stream, pipe)| pump(task, process, traffic, *stream, pipe));
        futures::future::join_all(pumps).await;
    }
}

async fn pump(task: &Task, process: &Process, traffic: &Traffic, stream: Stream, pipe: &Receiver) {
    // Bounded, as the command may have passed its end of the pipe to a process outside.
    let (mut bytes, mut last_reads) = (Vec::new(), 256);
    while last_reads > 0 {
        tokio::select! {
            biased;
            () = task.streams.room() => {}
            // A reader that has stalled must not hold up a stop.
            _ = async { (process.wanted_beyond(Wanted::Running).await, traffic.closed.until(|closed| closed.then_some(())).await) } => {}
        }
        let is_closed = tokio::select! {
            biased;
            () = traffic.closed.until(|closed| closed.then_some(())) => true,
            _ = pipe.readable() => false,
        };
        bytes.clear();
        bytes.reserve(CHUNK);
        let mut read = || Ok(rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut bytes))?);
        // At the end tokio may not have heard yet that there is something to read.
        match if is_closed { read() } else { pipe.try_io(read) } {
            Ok(1..) => last_reads -= i32::from(is_closed),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !is_closed => {
                // An idle command holds no buffer.
                bytes = Vec::new();
                continue;
            }
            _ => return,
        }
        if let Err(ending) = task.write(stream, &bytes) {
            return task.fail(ending);
        }
        traffic.note(&bytes);
        tokio::task::coop::consume_budget().await;
    }
}
