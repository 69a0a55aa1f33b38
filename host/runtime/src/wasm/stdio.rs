//! A task's streams as WASI streams.

use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::cli::{IsTerminal, StdinStream, StdoutStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use crate::Stream;
use crate::streams::{CHUNK, Streams};
use crate::task::Task;

/// Only WASI 0.3 asks for an `async_stream`, and it is not built in.
const NO_WASI_3: &str = "WASI 0.3 is not linked";

#[derive(Clone)]
pub(super) struct Input(pub(super) Arc<Streams>);

impl IsTerminal for Input {
    fn is_terminal(&self) -> bool {
        self.0.terminals.stdin
    }
}

impl StdinStream for Input {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        unreachable!("{NO_WASI_3}")
    }
}

#[async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        self.0.readable().await;
    }
}

impl InputStream for Input {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        self.0.read(size).ok_or(StreamError::Closed)
    }
}

#[derive(Clone)]
pub(super) struct Output {
    task: Arc<Task>,
    stream: Stream,
    /// What the guest has been told it may write. Holding it to that is what bounds the backlog.
    permit: usize,
}

impl Output {
    pub(super) fn new(task: &Arc<Task>, stream: Stream) -> Self {
        Self { task: task.clone(), stream, permit: 0 }
    }

    fn pass_on(&self, bytes: &[u8]) -> StreamResult<()> {
        self.task.write(self.stream, bytes).map_err(|ending| StreamError::Trap(ending.into()))
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        let terminals = self.task.streams.terminals;
        if self.stream == Stream::Stdout { terminals.stdout } else { terminals.stderr }
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        unreachable!("{NO_WASI_3}")
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {
        self.task.streams.room().await;
    }
}

#[async_trait]
impl OutputStream for Output {
    fn check_write(&mut self) -> StreamResult<usize> {
        if self.task.streams.has_room() {
            self.permit = CHUNK;
        }
        Ok(self.permit)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        // Careless guests write without asking, which is harmless while there is room.
        if bytes.len() > self.permit && !self.task.streams.has_room() {
            return Err(StreamError::trap("it wrote more than `check-write` permitted"));
        }
        self.permit = self.permit.saturating_sub(bytes.len());
        self.pass_on(&bytes)
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.task.streams.room().await;
        self.pass_on(&bytes)
    }
}
