//! A task's standard streams: what a foreground caller sees and types, and what is kept on disk.

mod tap;

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use bytes::{Bytes, BytesMut};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::output::{Kept, Output};
use crate::policy::units::format_size;
use crate::watched::Watched;
use crate::{Error, Result};

/// What a guest may write or be given at once.
pub(crate) const CHUNK: usize = 64 << 10;
/// What may wait for a console, or for a guest to read it, before the other side is held up.
const BACKLOG: usize = 4 * CHUNK;

/// Whose words a piece of foreground output is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// The task's standard output.
    Stdout,
    /// The task's standard error.
    Stderr,
    /// One remark of the host's about the task.
    Notice,
}

/// Which of the caller's streams are terminals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Terminals {
    /// Standard input.
    pub stdin: bool,
    /// Standard output.
    pub stdout: bool,
    /// Standard error.
    pub stderr: bool,
    /// Standard output and error are the same file, so their order matters.
    pub merged: bool,
    /// The terminal's columns and rows.
    pub size: Option<(u16, u16)>,
}

pub(crate) struct Streams {
    pub(crate) terminals: Terminals,
    /// Absent only for a foreground task whose host keeps no files.
    pub(crate) output: Option<Arc<Output>>,
    /// The most that the console is shown when no file is kept.
    console_cap: Option<u64>,
    keep_input: bool,
    /// The caller's own input, which a command can be given as it is.
    pub(crate) direct_input: OnceLock<OwnedFd>,
    outgoing: Watched<Outgoing>,
    /// A monitor's output goes here, to be filtered, and its console gets only the events.
    tap: Option<Watched<Outgoing>>,
    incoming: Watched<Incoming>,
}

#[derive(Default)]
struct Outgoing {
    attached: bool,
    finished: bool,
    /// Neighbouring writes to one stream are joined, which saves the reader system calls.
    pieces: VecDeque<(Stream, BytesMut)>,
    waiting: usize,
    total: u64,
}

#[derive(Default)]
struct Incoming {
    pieces: VecDeque<Bytes>,
    waiting: usize,
    closed: bool,
    /// The guest has tried to read.
    wanted: bool,
}

impl Streams {
    pub(crate) fn new(
        console: Option<Terminals>,
        output: Option<Output>,
        cap: Option<u64>,
        keep_input: bool,
    ) -> Self {
        let attached = console.is_some();
        Self {
            terminals: console.unwrap_or_default(),
            console_cap: cap.filter(|_| output.is_none()),
            output: output.map(Arc::new),
            keep_input,
            direct_input: OnceLock::new(),
            tap: None,
            outgoing: Watched::new(Outgoing { attached, ..Outgoing::default() }),
            incoming: Watched::new(Incoming {
                closed: !attached && !keep_input,
                ..Incoming::default()
            }),
        }
    }

    /// Takes all of `bytes`. The writer should first have waited for [`Self::room`]. Returns a
    /// notice the first time that output is cut.
    pub(crate) fn write(&self, stream: Stream, bytes: &[u8]) -> Result<Option<String>> {
        let mut cut = self.keep(bytes)?;
        if let Some(tap) = &self.tap {
            tap.update(|tap| tap.push(stream, bytes));
        } else if self.is_attached() {
            self.outgoing.update(|outgoing| {
                let left = self.console_cap.map(|cap| cap.checked_sub(outgoing.total));
                let shown =
                    left.map_or(bytes.len(), |left| bytes.len().min(left.unwrap_or(0) as usize));
                if let (Some(cap), Some(Some(_))) = (self.console_cap, left)
                    && shown < bytes.len()
                {
                    cut = Some(format!(
                        "output past {} is dropped; --max-output sets this",
                        format_size(cap)
                    ));
                }
                outgoing.total += bytes.len() as u64;
                outgoing.push(stream, &bytes[..shown]);
            });
        }
        Ok(cut)
    }

    /// The half of [`Self::write`] that adds to the output file.
    pub(crate) fn keep(&self, bytes: &[u8]) -> Result<Option<String>> {
        self.output.as_ref().map_or(Ok(None), |output| output.append(bytes))
    }

    /// Where the guest's output waits for its reader.
    fn backlog(&self) -> &Watched<Outgoing> {
        self.tap.as_ref().unwrap_or(&self.outgoing)
    }

    /// Shows the host's own words on the console. Returns whether there is one.
    pub(crate) fn remark(&self, text: &str) -> bool {
        self.outgoing.update(|outgoing| {
            outgoing.push(Stream::Notice, text.as_bytes());
            outgoing.attached
        })
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.outgoing.lock().attached
    }

    pub(crate) fn has_room(&self) -> bool {
        self.backlog().lock().has_room()
    }

    /// Waits until the console has caught up enough for more output.
    pub(crate) async fn room(&self) {
        self.backlog().until(|outgoing| outgoing.has_room().then_some(())).await;
    }

    /// Waits until the console has taken all output so far.
    pub(crate) async fn drained(&self) {
        self.outgoing.until(|o| (!o.attached || o.pieces.is_empty()).then_some(())).await;
    }

    pub(crate) async fn detached(&self) {
        self.outgoing.until(|outgoing| (!outgoing.attached).then_some(())).await;
    }

    /// Cuts the task loose from its console. What the console has not taken yet stays for it.
    pub(crate) fn detach(&self) {
        self.outgoing.update(|outgoing| outgoing.attached = false);
        if !self.keep_input {
            self.close_input();
        }
    }

    pub(crate) fn finish(&self) -> Result<Kept> {
        self.outgoing.update(|outgoing| outgoing.finished = true);
        self.close_input();
        self.output.as_ref().map_or(Ok(Kept::default()), |output| output.finish())
    }

    /// Up to `most` bytes of input, which may be none just now. `None` at its end.
    pub(crate) fn read(&self, most: usize) -> Option<Bytes> {
        self.incoming.update(|incoming| {
            incoming.wanted = true;
            let Some(first) = incoming.pieces.front_mut() else {
                return (!incoming.closed).then(Bytes::new);
            };
            let piece = first.split_to(most.min(first.len()));
            incoming.pieces.pop_front_if(|first| first.is_empty());
            incoming.waiting -= piece.len();
            Some(piece)
        })
    }

    pub(crate) async fn readable(&self) {
        self.incoming.update(|incoming| incoming.wanted = true);
        self.incoming
            .until(|incoming| (incoming.closed || incoming.waiting > 0).then_some(()))
            .await;
    }

    /// Waits for input. `None` at its end.
    pub(crate) async fn next_input(&self) -> Option<Bytes> {
        loop {
            self.readable().await;
            match self.read(CHUNK) {
                Some(bytes) if bytes.is_empty() => {}
                read => return read,
            }
        }
    }

    pub(crate) fn has_no_input(&self) -> bool {
        let incoming = self.incoming.lock();
        incoming.closed && incoming.waiting == 0
    }

    /// Adds input without waiting.
    pub(crate) fn offer_input(&self, bytes: Bytes) -> Result<()> {
        let full = || Err(Error::Limit("the task is not reading its input".to_owned()));
        self.incoming.update(|incoming| incoming.push(&bytes)).unwrap_or_else(full)
    }

    pub(crate) async fn write_input(&self, bytes: Bytes) -> Result<()> {
        self.incoming.update_when(|incoming| incoming.push(&bytes)).await
    }

    pub(crate) fn close_input(&self) {
        self.incoming.update(|incoming| incoming.closed = true);
    }
}

impl Outgoing {
    fn pop(&mut self) -> Option<(Stream, Bytes)> {
        let (stream, piece) = self.pieces.pop_front()?;
        self.waiting -= piece.len();
        Some((stream, piece.freeze()))
    }

    fn has_room(&self) -> bool {
        // Pieces are counted too, as a guest may switch streams with every byte.
        !self.attached || (self.waiting < BACKLOG && self.pieces.len() < 1024)
    }

    fn push(&mut self, stream: Stream, bytes: &[u8]) {
        if !self.attached || bytes.is_empty() {
            return;
        }
        self.waiting += bytes.len();
        match self.pieces.back_mut() {
            Some((last, piece))
                if *last == stream && stream != Stream::Notice && piece.len() < CHUNK =>
            {
                piece.extend_from_slice(bytes);
            }
            _ => self.pieces.push_back((stream, bytes.into())),
        }
    }
}

impl Incoming {
    /// `None` while there is no room.
    fn push(&mut self, bytes: &Bytes) -> Option<Result<()>> {
        if self.closed {
            return Some(Err(Error::State("the task's input is closed".to_owned())));
        }
        if self.waiting >= BACKLOG {
            return None;
        }
        self.waiting += bytes.len();
        self.pieces.extend((!bytes.is_empty()).then(|| bytes.clone()));
        Some(Ok(()))
    }
}

/// The caller's end of a foreground task's streams. The task runs no faster than its output is
/// taken. Dropping the console lets the task go on without it.
pub struct Console(pub(crate) Arc<Streams>);

impl Console {
    /// The next piece of output, in the order in which it was written. `None` when the task has
    /// ended or moved to the background, and all was taken.
    pub async fn next(&self) -> Option<(Stream, Bytes)> {
        let take = |outgoing: &mut Outgoing| match outgoing.pop() {
            Some(piece) => Some(Some(piece)),
            None => (outgoing.finished || !outgoing.attached).then_some(None),
        };
        self.0.outgoing.update_when(take).await
    }

    /// Waits until the task has tried to read, so that input which it never wants can be left
    /// where it is.
    pub async fn input_wanted(&self) {
        self.0.incoming.until(|incoming| incoming.wanted.then_some(())).await;
    }

    /// Gives the task input, once it has caught up with what it was given before.
    pub async fn write_input(&self, bytes: Bytes) -> Result<()> {
        self.0.write_input(bytes).await
    }

    /// Ends the task's input.
    pub fn close_input(&self) {
        self.0.close_input();
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.0.detach();
    }
}
