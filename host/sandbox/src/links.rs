//! Where a path really leads. Most hold no symbolic link, which one system call shows, where libc
//! would ask about each part.

use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use bghost_policy::normalize;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Opens a handle on `path`, and fails if any part of it is a link.
pub(crate) fn open_exact(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Whether `path` exists, if it is absolute and neither a link nor `..` lies on the way.
fn exists_as_written(path: &Path) -> Option<bool> {
    if path.is_relative() || path.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    match open_exact(path) {
        Ok(_) => Some(true),
        Err(errno) => (errno == Errno::NOENT).then_some(false),
    }
}

/// `path` without links, if it exists.
pub(crate) fn existing(path: &Path) -> Option<PathBuf> {
    match exists_as_written(path) {
        Some(exists) => exists.then(|| normalize(path)),
        None => path.canonicalize().ok(),
    }
}

/// `path` without links, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    if exists_as_written(path).is_some() {
        return normalize(path);
    }
    let resolved = path.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    });
    normalize(resolved.as_deref().unwrap_or(path))
}
