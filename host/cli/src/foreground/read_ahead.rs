//! Reading a pipe on another thread, for as long as its writer keeps it filled.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use tokio::task::{JoinHandle, spawn_blocking};

pub(super) const PIECE: usize = 64 << 10;
pub(super) const BATCH: usize = 1 << 20;

#[derive(Default)]
pub(super) struct ReadAhead {
    pieces: VecDeque<Bytes>,
    reading: Option<JoinHandle<VecDeque<Bytes>>>,
}

impl ReadAhead {
    pub(super) fn begin(&mut self) {
        self.reading = Some(spawn_blocking(|| take_batch().unwrap_or_default()));
    }

    /// `None` once standard input has been found empty, and may be read directly again.
    pub(super) async fn next(&mut self) -> Option<Bytes> {
        if self.pieces.is_empty() {
            self.pieces = self.reading.as_mut()?.await.unwrap_or_default();
            self.reading = None;
            if !self.pieces.is_empty() {
                self.begin();
            }
        }
        self.pieces.pop_front()
    }
}

/// A read locks the pipe's writer out for as long as it copies. Moving the pages to another pipe
/// copies nothing, so the two can then copy at the same time.
fn take_batch() -> io::Result<VecDeque<Bytes>> {
    let (reader, writer) = io::pipe()?;
    fcntl_setpipe_size(&writer, BATCH)?;
    let mut left =
        splice(rustix::stdio::stdin(), None, writer, None, BATCH, SpliceFlags::NONBLOCK)?;
    let mut pieces = VecDeque::new();
    while left > 0 {
        let mut piece = Vec::with_capacity(PIECE);
        left -= rustix::io::read(&reader, spare_capacity(&mut piece))?;
        pieces.push_back(piece.into());
    }
    Ok(pieces)
}
