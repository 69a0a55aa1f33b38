//! What a task saves for its respawn: a file beside its output, with one JSON string a line.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Task;
use crate::{Error, Result};

pub(crate) const EXTENSION: &str = "saved";
/// The first line, which gives the format's version.
const HEADING: &str = "bghost checkpoints 1\n";
const MAX_SIZE: usize = 64 << 20;
const MAX_ENTRY: usize = 8 << 20;
/// What a shorter entry counts as.
const LEAST_COST: usize = 1 << 10;

#[derive(Default)]
pub(crate) struct Checkpoints {
    /// What its entries count as together.
    size: Mutex<usize>,
    /// How many entries came from earlier runs.
    inherited: Mutex<usize>,
}

/// A task without an output file cannot be respawned, and so keeps nothing.
fn path_of(task: &Task) -> Option<PathBuf> {
    Some(task.streams.output.as_ref()?.path().with_extension(EXTENSION))
}

/// The whole entries in the file. A line that a crash cut off loses only itself.
pub(crate) fn read(path: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(path).map_err(Error::io("read", path))?;
    let newer = || Error::State(format!("{} is in a newer format; upgrade bghost", path.display()));
    let lines = bytes.strip_prefix(HEADING.as_bytes()).ok_or_else(newer)?;
    Ok(serde_json::Deserializer::from_slice(lines)
        .into_iter()
        .map_while(|entry| entry.ok())
        .collect())
}

impl Checkpoints {
    /// Takes over the entries of the run before.
    pub(crate) fn inherit(&self, task: &Task, entries: &[String]) -> Result<()> {
        *self.inherited.lock() = entries.len();
        entries.iter().try_for_each(|entry| self.save(task, entry))
    }

    pub(crate) fn inherited(&self, task: &Task) -> Result<Vec<String>> {
        let count = *self.inherited.lock();
        let Some(path) = path_of(task).filter(|_| count > 0) else { return Ok(Vec::new()) };
        Ok(read(&path)?.into_iter().take(count).collect())
    }

    pub(crate) fn save(&self, task: &Task, entry: &str) -> Result<()> {
        let Some(path) = path_of(task) else { return Ok(()) };
        if entry.len() > MAX_ENTRY {
            return Err(Error::Limit("a checkpoint may be 8MiB long at most".to_owned()));
        }
        let mut size = self.size.lock();
        let heading = if *size == 0 { HEADING } else { "" };
        let line = format!("{heading}{}\n", serde_json::Value::from(entry));
        let cost = line.len().max(LEAST_COST);
        if *size + cost > MAX_SIZE {
            return Err(Error::Limit("a task's checkpoints may hold 64MiB at most".to_owned()));
        }
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(Error::io("write", &path))?;
        *size += cost;
        Ok(())
    }

    /// Its file, if it has saved anything.
    pub(crate) fn file(&self, task: &Task) -> Option<PathBuf> {
        (*self.size.lock() > 0).then(|| path_of(task)).flatten()
    }
}
