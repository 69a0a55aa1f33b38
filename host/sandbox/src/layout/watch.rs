//! Paths that the kernel cannot protect, and that are compared before and after instead.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Snapshot;

/// What to check and to undo when a command has ended.
#[derive(Debug, Default)]
pub struct Watch {
    /// Each path with its state.
    watched: Vec<(PathBuf, u64)>,
    /// Those among them that are to be put back.
    restored: Snapshot,
    /// Empty files that were made so that they could be granted.
    made: Vec<PathBuf>,
}

impl Watch {
    pub(super) fn add(&mut self, path: &Path, restore: bool) {
        self.watched.push((path.to_owned(), state(path)));
        if restore {
            self.restored.add(path);
        }
    }

    /// Makes a path that does not exist: a file if its name has an extension, else a folder.
    pub(super) fn make(&mut self, path: &Path) {
        if path.extension().is_none() {
            fs::create_dir_all(path).ok();
        } else if path.parent().map(fs::create_dir_all).is_some() && File::create_new(path).is_ok()
        {
            self.made.push(path.to_owned());
        }
    }

    /// Returns the paths that were changed. Policies among them are put back.
    pub fn finish(self) -> Vec<PathBuf> {
        for path in self.made {
            if path.symlink_metadata().is_ok_and(|file| {
                file.len() == 0
                    && (file.mtime(), file.mtime_nsec()) == (file.atime(), file.atime_nsec())
            }) {
                fs::remove_file(path).ok();
            }
        }
        let changed = self.watched.into_iter().filter(|(path, before)| state(path) != *before);
        let changed = changed.map(|(path, _)| path).collect();
        self.restored.restore();
        changed
    }
}

/// A number that changes when the file does, or when any entry of the folder does.
fn state(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in [path.to_owned()].into_iter().chain(entries) {
        // The change time cannot be set back.
        path.symlink_metadata()
            .ok()
            .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            .hash(&mut hasher);
    }
    hasher.finish()
}
