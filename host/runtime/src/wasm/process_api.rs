//! `bghost:plugin/process`: native commands for a guest.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::net::unix::pipe::Sender;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::pipe::AsyncReadStream;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, DynPollable, OutputStream, Pollable, StreamError, StreamResult,
};

use super::bindings::bghost::plugin::process::{
    self as wit, ExitStatus, Host, HostCommand, HostProcess,
};
use super::{Guest, GuestError};
use crate::Cause;
use crate::process::{self, Command, GuestEnds, Process, Stdio, Wanted};
use crate::task::Ending;

/// A guest's handle on a command.
#[allow(unreachable_pub, reason = "the generated bindings re-export it")]
pub struct Child {
    process: Arc<Process>,
    ends: GuestEnds,
}

impl Guest {
    fn set_stream(
        &mut self,
        command: &Resource<Command>,
        position: usize,
        stdio: wit::Stdio,
    ) -> Result<()> {
        self.table.get_mut(command)?.streams[position] = match stdio {
            wit::Stdio::Inherit => Stdio::Inherit,
            wit::Stdio::Piped => Stdio::Piped,
            wit::Stdio::Null => Stdio::Null,
        };
        Ok(())
    }

    fn take_output(
        &mut self,
        child: &Resource<Child>,
        position: usize,
    ) -> Result<Option<Resource<DynInputStream>>> {
        let pipe = self.table.get_mut(child)?.ends.outputs[position].take();
        Ok(pipe
            .map(|pipe| self.table.push(Box::new(AsyncReadStream::new(pipe)) as DynInputStream))
            .transpose()?)
    }
}

impl HostCommand for Guest {
    async fn new(&mut self, script: String) -> Result<Resource<Command>> {
        self.open_draft()?;
        // Far past any size that can run, holding it would only cost the host memory.
        if script.len() > 1 << 20 {
            process::check_size(&script).map_err(|error| Ending::failure(Cause::Budget, error))?;
        }
        Ok(self.table.push(Command { script, ..Command::default() })?)
    }

    async fn set_stdin(&mut self, command: Resource<Command>, stdio: wit::Stdio) -> Result<()> {
        self.set_stream(&command, 0, stdio)
    }

    async fn set_stdout(&mut self, command: Resource<Command>, stdio: wit::Stdio) -> Result<()> {
        self.set_stream(&command, 1, stdio)
    }

    async fn set_stderr(&mut self, command: Resource<Command>, stdio: wit::Stdio) -> Result<()> {
        self.set_stream(&command, 2, stdio)
    }

    async fn use_terminal(&mut self, command: Resource<Command>) -> Result<()> {
        self.table.get_mut(&command)?.terminal = true;
        Ok(())
    }

    async fn drop(&mut self, command: Resource<Command>) -> Result<()> {
        self.close_draft(command).map(drop)
    }
}

impl Host for Guest {
    async fn spawn(
        &mut self,
        command: Resource<Command>,
    ) -> Result<Result<Resource<Child>, GuestError>> {
        let command = self.close_draft(command)?;
        Ok(match Box::pin(process::spawn(&self.task, command)).await {
            Ok((process, ends)) => Ok(self.table.push(Child { process, ends })?),
            Err(error) => Err(error.into()),
        })
    }
}

impl HostProcess for Guest {
    async fn stdin(&mut self, child: Resource<Child>) -> Result<Option<Resource<DynOutputStream>>> {
        let pipe = self.table.get_mut(&child)?.ends.input.take();
        Ok(pipe
            .map(|pipe| {
                self.table.push(Box::new(Input { pipe, unsent: Bytes::new() }) as DynOutputStream)
            })
            .transpose()?)
    }

    async fn stdout(&mut self, child: Resource<Child>) -> Result<Option<Resource<DynInputStream>>> {
        self.take_output(&child, 0)
    }

    async fn stderr(&mut self, child: Resource<Child>) -> Result<Option<Resource<DynInputStream>>> {
        self.take_output(&child, 1)
    }

    async fn subscribe(&mut self, child: Resource<Child>) -> Result<Resource<DynPollable>> {
        let process = self.table.get(&child)?.process.clone();
        self.pollable(Exited(process))
    }

    async fn wait(&mut self, child: Resource<Child>) -> Result<Result<ExitStatus, GuestError>> {
        let process = self.table.get(&child)?.process.clone();
        let status = |exit: bghost_sandbox::Exit| {
            exit.code.map_or(ExitStatus::Signal(exit.signal.unwrap_or(9)), ExitStatus::Code)
        };
        Ok(process.ended().await.map(status).map_err(GuestError::Failed))
    }

    async fn terminate(&mut self, child: Resource<Child>) -> Result<()> {
        self.table.get(&child)?.process.want(Wanted::Terminated);
        Ok(())
    }

    async fn kill(&mut self, child: Resource<Child>) -> Result<()> {
        self.table.get(&child)?.process.want(Wanted::Killed);
        Ok(())
    }

    async fn drop(&mut self, child: Resource<Child>) -> Result<()> {
        self.table.delete(child)?.process.want(Wanted::Killed);
        Ok(())
    }
}

/// A command's input. What it accepts is in the pipe at once, so dropping it loses nothing.
struct Input {
    pipe: Sender,
    /// What a terminal did not take. A pipe that is ready takes all of `PIPE_BUF`.
    unsent: Bytes,
}

const PIPE_BUF: usize = 4096;

impl Input {
    /// Whether more can be written.
    fn advance(&mut self) -> io::Result<bool> {
        let has_room = || match rustix::event::poll(
            &mut [PollFd::new(&self.pipe, PollFlags::OUT)],
            Some(&Timespec::default()),
        )? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        while has_room().is_ok() {
            if self.unsent.is_empty() {
                return Ok(true);
            }
            let written = rustix::io::write(&self.pipe, &self.unsent)?;
            self.unsent = self.unsent.slice(written..);
        }
        // This tells tokio that it is full.
        Ok(self.pipe.try_io(has_room).is_ok() && self.unsent.is_empty())
    }
}

#[async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        while matches!(self.advance(), Ok(false)) && self.pipe.writable().await.is_ok() {}
    }
}

impl OutputStream for Input {
    fn check_write(&mut self) -> StreamResult<usize> {
        self.advance()
            .map(|has_room| if has_room { PIPE_BUF } else { 0 })
            .map_err(|_| StreamError::Closed)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if !self.unsent.is_empty() || bytes.len() > PIPE_BUF {
            return Err(StreamError::trap("it wrote more than `check-write` permitted"));
        }
        self.unsent = bytes;
        self.flush()
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.check_write().map(drop)
    }
}

struct Exited(Arc<Process>);

#[async_trait]
impl Pollable for Exited {
    async fn ready(&mut self) {
        self.0.ended().await.ok();
    }
}
