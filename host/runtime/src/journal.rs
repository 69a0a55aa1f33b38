//! The session's append-only record: its audit log, and what a new host recovers from.
//!
//! One JSON object a line. Each line goes out in one `write` and nothing is synced, so the journal
//! survives the death of the host but not a loss of power.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::policy::Denial;
use crate::{Error, Notification, Record, Result, TaskId, TaskSpec, home};

/// The journal's name in a session's folder.
pub const JOURNAL_FILE: &str = "journal.jsonl";
const VERSION: u32 = 1;
/// The size at which the journal is set aside for a new one that holds only the present state.
const ROTATE_AT: u64 = 32 << 20;

/// One line of the journal.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub(crate) enum Entry {
    /// The first line. `seq` is the highest number that a notification has had.
    Journal { version: u32, seq: u64 },
    /// A task was accepted. A child has no spec, as only its parent can start it again.
    Start { record: Arc<Record>, spec: Option<Arc<TaskSpec>> },
    /// A task began to run, moved to the background or was respawned.
    Change { record: Arc<Record> },
    /// The gate decided a request.
    Decision {
        task: TaskId,
        request: String,
        allowed: bool,
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        denial: Option<Denial>,
        /// From here on only the denials that the task's record lists are journalled.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        last: bool,
    },
    /// A notification was queued, in the session's queue if it has no `owner`. A task's end is
    /// such an entry, so that the end and the duty to announce it cannot be torn apart.
    Notify {
        notification: Arc<Notification>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<TaskId>,
        /// The number that it had before it changed hands.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replaces: Option<u64>,
    },
    /// These notifications have reached their owner.
    Ack { seqs: Vec<u64> },
    /// A task was forgotten.
    Remove { task: TaskId },
}

#[derive(Serialize)]
struct Line<'a> {
    at: &'a str,
    #[serde(flatten)]
    entry: &'a Entry,
}

pub(crate) fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    size: u64,
    rotate_at: u64,
    /// The file may not end with a newline, after a crash or on a full disk.
    torn: bool,
}

impl Journal {
    /// Opens the journal in `folder`, and passes each entry that it holds to `replay`.
    pub(crate) fn open(folder: &Path, mut replay: impl FnMut(Entry)) -> Result<Self> {
        let path = folder.join(JOURNAL_FILE);
        let opened = File::options().read(true).append(true).create(true).mode(0o600).open(&path);
        let file = opened.map_err(Error::io("open", &path))?;
        let (mut reader, mut line) = (BufReader::new(&file), Vec::new());
        let (mut size, mut torn, mut versioned) = (0, false, false);
        while reader.read_until(b'\n', &mut line).map_err(Error::io("read", &path))? > 0 {
            size += line.len() as u64;
            torn = !line.ends_with(b"\n");
            match serde_json::from_slice(&line) {
                Ok(Entry::Journal { version, .. }) if version != VERSION => {
                    return Err(Error::State(format!(
                        "{} has format {version}, and this bghost reads format {VERSION}; \
                         upgrade bghost, or pick another session with --session",
                        path.display()
                    )));
                }
                Ok(entry) => {
                    versioned |= matches!(entry, Entry::Journal { .. });
                    replay(entry);
                }
                Err(error) => tracing::warn!(%error, "skipping a damaged line of the journal"),
            }
            line.clear();
        }
        let mut journal = Self { path, file, size, rotate_at: ROTATE_AT, torn };
        if !versioned {
            journal.append(&Entry::Journal { version: VERSION, seq: 0 })?;
        }
        Ok(journal)
    }

    pub(crate) fn append(&mut self, entry: &Entry) -> Result<()> {
        let mut line = Vec::with_capacity(1024);
        if self.torn {
            line.push(b'\n');
        }
        let written = encode(&mut line, &now(), entry).and_then(|()| self.file.write_all(&line));
        self.torn = written.is_err();
        self.size += line.len() as u64;
        written.map_err(Error::io("write", &self.path))
    }

    pub(crate) fn never_rotate(&mut self) {
        self.rotate_at = u64::MAX;
    }

    pub(crate) fn is_due_for_rotation(&self) -> bool {
        self.size > self.rotate_at
    }

    /// Keeps the journal so far as `journal.1.jsonl`, and starts a new one with `state`.
    pub(crate) fn rotate(&mut self, seq: u64, state: impl Iterator<Item = Entry>) -> Result<()> {
        // If this fails, the next try comes only after as much again has been written.
        self.rotate_at = self.size + ROTATE_AT;
        let rewrite = || {
            let (mut lines, at) = (Vec::new(), now());
            for entry in [Entry::Journal { version: VERSION, seq }].into_iter().chain(state) {
                encode(&mut lines, &at, &entry)?;
            }
            // A link and then one rename, so that there is a whole journal at every moment.
            let older = self.path.with_file_name("journal.1.jsonl");
            fs::remove_file(&older).ok();
            fs::hard_link(&self.path, older)?;
            io::Result::Ok((home::write_whole(&self.path, &lines, false)?, lines.len() as u64))
        };
        (self.file, self.size) = rewrite().map_err(Error::io("rotate", &self.path))?;
        self.rotate_at = ROTATE_AT.max(2 * self.size);
        self.torn = false;
        Ok(())
    }
}

fn encode(lines: &mut Vec<u8>, at: &str, entry: &Entry) -> io::Result<()> {
    serde_json::to_writer(&mut *lines, &Line { at, entry })?;
    lines.push(b'\n');
    Ok(())
}
