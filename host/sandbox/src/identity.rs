//! Telling that a file or a folder has not changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Changes whenever a file's bytes or a folder's entries do, with the exception that
/// [`Self::is_settled`] covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Its file system.
    pub device: u64,
    /// Its number there.
    pub inode: u64,
    /// In bytes.
    pub size: u64,
    /// Unlike the modification time, no program can set this back.
    pub changed: (i64, i64),
}

impl Identity {
    /// That of a file as it was just now.
    pub fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    /// Whether the file is old enough that a further write would give it another change time.
    pub fn is_settled(&self) -> bool {
        let (seconds, nanos) = self.changed;
        let granularity = Duration::from_millis(if nanos == 0 { 2_000 } else { 20 });
        let changed = SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        changed.elapsed().is_ok_and(|age| age > granularity)
    }

    /// That of `path`, if it can stand for what is read from there after this.
    pub(crate) fn settled(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|file| Self::of(&file)).filter(Self::is_settled)
    }
}
