//! This process's standard streams, used without ever blocking its one thread: a reader that has
//! stalled must not keep a timeout or Ctrl+C from ending the task.
//!
//! The streams are shared with other processes, so they cannot be made non-blocking.

use std::cell::{Cell, OnceCell};
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;

use bghost::Stream;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, ReadWriteFlags};
use tokio::net::unix::pipe;

use super::read_ahead::{BATCH, PIECE, ReadAhead};
use crate::show;

/// What a pipe that is ready always takes without waiting.
const PIPE_BUF: usize = 4096;

struct Channel {
    fd: BorrowedFd<'static>,
    flags: PollFlags,
    /// Made the first time that it is not ready, which a regular file never is.
    watch: OnceCell<Watch>,
}

/// tokio's pipe ends are its safe way to wait on any descriptor. No I/O goes through them.
enum Watch {
    Read(pipe::Receiver),
    Write(pipe::Sender),
}

impl Channel {
    fn new(fd: BorrowedFd<'static>, flags: PollFlags) -> Self {
        Self { fd, flags, watch: OnceCell::new() }
    }

    fn check(&self) -> io::Result<()> {
        match rustix::event::poll(
            &mut [PollFd::new(&self.fd, self.flags)],
            Some(&Timespec::default()),
        ) {
            Ok(0) | Err(Errno::INTR) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }

    fn watch(&self) -> io::Result<&Watch> {
        if let Some(watch) = self.watch.get() {
            return Ok(watch);
        }
        let copy = self.fd.try_clone_to_owned()?;
        let watch = match self.flags {
            PollFlags::IN => Watch::Read(pipe::Receiver::from_owned_fd_unchecked(copy)?),
            _ => Watch::Write(pipe::Sender::from_owned_fd_unchecked(copy)?),
        };
        Ok(self.watch.get_or_init(|| watch))
    }

    async fn ready(&self) -> io::Result<()> {
        let mut state = self.check();
        while state.is_err() {
            state = match self.watch()? {
                Watch::Read(end) => end.readable().await.and_then(|()| end.try_io(|| self.check())),
                Watch::Write(end) => {
                    end.writable().await.and_then(|()| end.try_io(|| self.check()))
                }
            };
        }
        Ok(())
    }
}

pub(super) struct Stdin {
    channel: Channel,
    is_pipe: bool,
    ahead: ReadAhead,
}

impl Stdin {
    pub(super) fn new() -> Self {
        // In a larger pipe the writer goes on while a piece is worked on.
        let is_pipe = rustix::pipe::fcntl_setpipe_size(rustix::stdio::stdin(), BATCH).is_ok();
        // Once glibc has freed a block this large, it stops shrinking the heap after every few pieces.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(4 * BATCH)));
        let channel = Channel::new(rustix::stdio::stdin(), PollFlags::IN);
        Self { channel, is_pipe, ahead: ReadAhead::default() }
    }

    /// The next bytes. Empty at the end, which an error is taken for.
    pub(super) async fn read(&mut self) -> Bytes {
        if let Some(piece) = self.ahead.next().await {
            return piece;
        }
        let mut bytes = Vec::with_capacity(PIECE);
        while self.channel.ready().await.is_ok()
            && let Err(Errno::AGAIN | Errno::INTR) =
                rustix::io::read(self.channel.fd, rustix::buffer::spare_capacity(&mut bytes))
        {
        }
        if self.is_pipe && bytes.len() == PIECE {
            self.ahead.begin();
        }
        bytes.into()
    }
}

struct Sink {
    channel: Channel,
    /// The most that can be written without blocking once it is ready, if the kernel has no way
    /// to refuse a write that would block.
    piece: Cell<Option<usize>>,
}

impl Sink {
    async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let fd = self.channel.fd;
        while !bytes.is_empty() {
            let written = match self.piece.get() {
                None => rustix::io::pwritev2(
                    fd,
                    &[IoSlice::new(bytes)],
                    u64::MAX,
                    ReadWriteFlags::NOWAIT,
                ),
                Some(piece) => {
                    self.channel.ready().await?;
                    rustix::io::write(fd, &bytes[..piece.min(bytes.len())])
                }
            };
            match written {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::AGAIN | Errno::INTR) if !self.is_file() => self.channel.ready().await?,
                Err(_) if self.piece.get().is_none() => {
                    self.piece.set(Some(if self.is_file() { usize::MAX } else { PIPE_BUF }))
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn is_file(&self) -> bool {
        rustix::fs::fstat(self.channel.fd)
            .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file())
    }
}

/// Where a foreground task's output goes.
pub(crate) struct Screen {
    stdout: Sink,
    stderr: Sink,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let sink = |fd| Sink { channel: Channel::new(fd, PollFlags::OUT), piece: Cell::new(None) };
        Self { stdout: sink(rustix::stdio::stdout()), stderr: sink(rustix::stdio::stderr()) }
    }

    pub(crate) async fn show(&self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        match stream {
            Stream::Stdout => self.stdout.write(bytes).await,
            Stream::Stderr => self.stderr.write(bytes).await,
            Stream::Notice => {
                self.stderr.channel.ready().await?;
                show::note(&String::from_utf8_lossy(bytes));
                Ok(())
            }
        }
    }
}

/// What to do when the task's output cannot be written.
pub(super) fn write_failure(error: io::Error) -> crate::failure::Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => crate::failure::Failure::silent(super::PIPE_CLOSED),
        _ => crate::failure::Failure::new(format!("cannot write the task's output: {error}")),
    }
}
