//! A component's streams over a file. They act at once, where wasmtime's would go through another
//! thread, and they count what is written.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rustix::io::ReadWriteFlags;
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::WriteBudget;

/// The most that one call reads or writes.
const PIECE: usize = 256 << 10;

fn failed(error: impl Into<io::Error>) -> StreamError {
    StreamError::LastOperationFailed(error.into().into())
}

pub(super) struct Reader {
    pub(super) file: Arc<File>,
    pub(super) offset: u64,
}

#[async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {}
}

impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        if size == 0 {
            return Ok(Bytes::new());
        }
        let mut bytes = Vec::with_capacity(size.min(PIECE));
        let spare = rustix::buffer::spare_capacity(&mut bytes);
        match rustix::io::pread(&*self.file, spare, self.offset).map_err(failed)? {
            0 => Err(StreamError::Closed),
            read => {
                self.offset += read as u64;
                Ok(bytes.into())
            }
        }
    }
}

pub(super) struct Writer {
    pub(super) file: Arc<File>,
    /// `None` appends.
    pub(super) offset: Option<u64>,
    pub(super) budget: Arc<WriteBudget>,
}

#[async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {}
}

impl OutputStream for Writer {
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(PIECE)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.budget.charge(bytes.len() as u64).map_err(StreamError::Trap)?;
        let mut rest = &bytes[..];
        if let Some(offset) = &mut self.offset {
            self.file.write_all_at(rest, *offset).map_err(failed)?;
            *offset += rest.len() as u64;
            return Ok(());
        }
        while !rest.is_empty() {
            let written =
                rustix::io::pwritev2(&*self.file, &[IoSlice::new(rest)], 0, ReadWriteFlags::APPEND);
            rest = &rest[written.map_err(failed)?..];
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }
}
