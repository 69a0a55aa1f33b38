//! A task's output file, which never grows past its cap.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::policy::units::format_size;
use crate::streams::CHUNK;
use crate::watched::Watched;
use crate::{Error, Result};

/// Where in a session's folder the files are.
pub(crate) const OUTPUT_FOLDER: &str = "output";
/// The most of the end that survives a cut. It waits in memory until the task ends.
const MAX_TAIL: u64 = 1 << 20;
/// Room for the longest marker.
const MARKER_ROOM: u64 = 80;
/// How much of the end goes into the notification.
const EXCERPT_BYTES: u64 = 2048;
const EXCERPT_LINES: usize = 20;

/// Up to its cap the file is the output. Past it, the file keeps the head, and the newest bytes
/// wait in memory; at the end they follow the head, after a marker.
pub(crate) struct Output {
    path: PathBuf,
    cap: u64,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    /// Made on the first byte.
    file: Option<File>,
    /// All the bytes that the task has written.
    total: u64,
    /// Once the output is cut: its newest bytes.
    tail: Option<VecDeque<u8>>,
    finished: bool,
}

/// What an ended task leaves on disk.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    pub(crate) size: u64,
    /// Its last lines.
    pub(crate) excerpt: String,
    pub(crate) gap: Option<Gap>,
}

/// The part of the output that its file lacks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Gap {
    start: u64,
    end: u64,
    /// Where in the file the output goes on.
    resumes_at: u64,
}

impl Gap {
    /// All that was written, given the file's size.
    fn total(self, size: u64) -> u64 {
        self.end + size.saturating_sub(self.resumes_at)
    }
}

impl Output {
    pub(crate) fn new(path: PathBuf, cap: u64) -> Self {
        Self { path, cap, state: Watched::default() }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn tail_size(&self) -> u64 {
        MAX_TAIL.min(self.cap / 2)
    }

    fn head_size(&self) -> u64 {
        self.cap - self.tail_size() - MARKER_ROOM
    }

    /// Returns a notice when this is the write that passes the cap.
    pub(crate) fn append(&self, bytes: &[u8]) -> Result<Option<String>> {
        let cut = self.state.update(|state| self.append_to(state, bytes));
        let notice = || {
            let cap = format_size(self.cap);
            format!(
                "output passed {cap}, so its file keeps the head and the tail; --max-output sets this"
            )
        };
        Ok(cut.map_err(Error::io("write", &self.path))?.then(notice))
    }

    fn append_to(&self, state: &mut State, mut bytes: &[u8]) -> io::Result<bool> {
        if bytes.is_empty() || state.finished {
            return Ok(false);
        }
        let file = match &mut state.file {
            Some(file) => file,
            none => none.insert(
                File::options()
                    .read(true)
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&self.path)?,
            ),
        };
        let was_whole = state.tail.is_none();
        if was_whole {
            let room = usize::try_from(self.cap - state.total).unwrap_or(usize::MAX);
            let fits = bytes.split_off(..room.min(bytes.len())).unwrap_or_default();
            file.write_all_at(fits, state.total)?;
            state.total += fits.len() as u64;
            if bytes.is_empty() {
                return Ok(false);
            }
            state.tail = Some(read_at(file, self.cap - self.tail_size(), self.tail_size())?.into());
            // Whoever finds the file after a crash still learns that it was cut.
            file.set_len(self.head_size())?;
            file.write_all_at(b"\n[bghost: the output is cut here]\n", self.head_size())?;
        }
        let tail = state.tail.get_or_insert_default();
        tail.extend(bytes);
        tail.drain(..bytes.len());
        state.total += bytes.len() as u64;
        Ok(was_whole)
    }

    pub(crate) fn finish(&self) -> Result<Kept> {
        let complete = |state: &mut State| {
            state.finished = true;
            let Some(file) = &state.file else { return Ok(Kept::default()) };
            let Some(tail) = &mut state.tail else { return Kept::of(file, state.total) };
            let (start, end) = (self.head_size(), state.total - self.tail_size());
            let mut rest = marker(end - start);
            let gap = Some(Gap { start, end, resumes_at: start + rest.len() as u64 });
            rest.extend(&*tail.make_contiguous());
            file.write_all_at(&rest, start)?;
            Ok(Kept { gap, ..Kept::of(file, start + rest.len() as u64)? })
        };
        self.state.update(complete).map_err(Error::io("write", &self.path))
    }

    /// The bytes from `offset`, and the offset after them. A marker stands for what was cut.
    fn read(&self, state: &State, offset: u64) -> io::Result<(Vec<u8>, u64)> {
        let Some(file) = &state.file else { return Ok((Vec::new(), offset)) };
        let in_file = if state.tail.is_some() { self.head_size() } else { state.total };
        let bytes = match &state.tail {
            Some(tail) if offset >= in_file => {
                let first = state.total - tail.len() as u64;
                let Some(skipped) = offset.checked_sub(first) else {
                    return Ok((marker(first - offset), first));
                };
                tail.iter().skip(skipped as usize).take(CHUNK).copied().collect()
            }
            _ => read_at(file, offset, in_file.saturating_sub(offset).min(CHUNK as u64))?,
        };
        let next = offset + bytes.len() as u64;
        Ok((bytes, next))
    }
}

impl Kept {
    /// What a task left at `path` when its host died.
    pub(crate) fn found_at(path: &Path) -> Self {
        File::open(path)
            .and_then(|file| Self::of(&file, file.metadata()?.len()))
            .unwrap_or_default()
    }

    fn of(file: &File, size: u64) -> io::Result<Self> {
        let bytes = read_at(file, size.saturating_sub(EXCERPT_BYTES), EXCERPT_BYTES.min(size))?;
        let text = String::from_utf8_lossy(&bytes);
        let mut lines: Vec<&str> = text.lines().collect();
        // The first line is not whole unless the file begins there.
        let partial = usize::from(size > EXCERPT_BYTES && lines.len() > 1);
        lines.drain(..lines.len().saturating_sub(EXCERPT_LINES).max(partial));
        Ok(Self { size, excerpt: lines.join("\n"), gap: None })
    }
}

fn marker(cut: u64) -> Vec<u8> {
    format!("\n[bghost: {cut} bytes of output were cut here]\n").into_bytes()
}

fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// Reads a task's output, which is its stdout and stderr in the order written. Offsets count all
/// that the task wrote, so they stay right when the middle is cut; a marker stands for the gap.
pub struct OutputReader {
    source: Source,
    offset: u64,
}

enum Source {
    Live(Arc<Output>),
    Ended(File, PathBuf, Option<Gap>),
    Empty,
}

impl OutputReader {
    pub(crate) fn live(output: Option<Arc<Output>>, offset: u64) -> Self {
        Self { source: output.map_or(Source::Empty, Source::Live), offset }
    }

    pub(crate) fn ended(path: Option<&Path>, gap: Option<Gap>, offset: u64) -> Result<Self> {
        let source = match path {
            Some(path) => {
                Source::Ended(File::open(path).map_err(Error::io("read", path))?, path.into(), gap)
            }
            None => Source::Empty,
        };
        Ok(Self { source, offset })
    }

    /// Where the next read begins.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether there is more to read just now, and whether the task has ended.
    pub fn ahead(&self) -> Result<(bool, bool)> {
        Ok(match &self.source {
            Source::Live(output) => {
                let state = output.state.lock();
                (state.total > self.offset, state.finished)
            }
            Source::Ended(file, path, gap) => {
                let size = file.metadata().map_err(Error::io("read", path))?.len();
                (gap.map_or(size, |gap| gap.total(size)) > self.offset, true)
            }
            Source::Empty => (false, true),
        })
    }

    /// The next bytes, up to 64 KiB. Empty when there are no more just now.
    pub fn read(&mut self) -> Result<Vec<u8>> {
        let (read, path) = match &self.source {
            Source::Live(output) => (output.read(&output.state.lock(), self.offset), &output.path),
            Source::Ended(file, path, gap) => (read_ended(file, *gap, self.offset), path),
            Source::Empty => return Ok(Vec::new()),
        };
        let bytes;
        (bytes, self.offset) = read.map_err(Error::io("read", path))?;
        Ok(bytes)
    }

    /// Waits for the next bytes. Empty when the task has ended and all were read.
    pub async fn follow(&mut self) -> Result<Vec<u8>> {
        if let Source::Live(output) = &self.source {
            output.state.until(|s| (s.finished || s.total > self.offset).then_some(())).await;
        }
        self.read()
    }
}

fn read_ended(file: &File, gap: Option<Gap>, offset: u64) -> io::Result<(Vec<u8>, u64)> {
    let size = file.metadata()?.len();
    let (from, to) = match gap {
        Some(gap) if offset < gap.start => (offset, gap.start),
        Some(gap) if offset < gap.end => return Ok((marker(gap.end - offset), gap.end)),
        Some(gap) => ((offset - gap.end).saturating_add(gap.resumes_at), size),
        None => (offset, size),
    };
    let length = to.saturating_sub(from).min(CHUNK as u64);
    Ok((read_at(file, from, length)?, offset + length))
}
