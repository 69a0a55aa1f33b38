//! Where a path really leads. Most hold no symbolic link, which one system call shows, where libc
//! would ask about each part.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use bghost_policy::normalize;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

/// Opens an absolute path that has no `..`, and fails if any part of it is a link.
pub fn open_without_links(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    match rustix::fs::openat2(
        CWD,
        path,
        flags | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    ) {
        // Older kernels and some containers lack the call.
        Err(Errno::NOSYS | Errno::PERM) => open_stepwise(path, flags),
        opened => opened,
    }
}

fn open_stepwise(path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let (mut opened, mut names) = (None::<OwnedFd>, path.iter().peekable());
    while let Some(name) = names.next() {
        let flags = if names.peek().is_some() { OFlags::PATH } else { flags };
        let folder = opened.as_ref().map_or(CWD, AsFd::as_fd);
        let file = rustix::fs::openat(
            folder,
            name,
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_symlink() {
            return Err(Errno::LOOP);
        }
        opened = Some(file);
    }
    opened.ok_or(Errno::NOENT)
}

/// Opens a handle on `path`, and fails if any part of it is a link.
pub(crate) fn open_exact(path: &Path) -> rustix::io::Result<OwnedFd> {
    open_without_links(path, OFlags::PATH)
}

/// A handle, with what it is a handle on.
pub(crate) struct Held {
    pub(crate) file: OwnedFd,
    pub(crate) kind: FileType,
    pub(crate) inode: (u64, u64),
}

impl Held {
    pub(crate) fn exact(path: &Path) -> Option<Self> {
        Self::new(open_exact(path).ok()?)
    }

    pub(crate) fn followed(path: &Path) -> Option<Self> {
        Self::new(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?)
    }

    fn new(file: OwnedFd) -> Option<Self> {
        let stat = rustix::fs::fstat(&file).ok()?;
        Some(Self { file, kind: FileType::from_raw_mode(stat.st_mode), inode: inode(stat) })
    }
}

pub(crate) fn inode(file: Stat) -> (u64, u64) {
    (file.st_dev, file.st_ino)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fallback_opens_a_plain_path_and_refuses_a_link_on_the_way() {
        let open = |path: &str| open_stepwise(path.as_ref(), OFlags::RDONLY).map(drop);
        assert_eq!(open("/"), Ok(()));
        assert_eq!(open(&format!("/proc/{}/status", std::process::id())), Ok(()));
        assert_eq!(open("/proc/self/status"), Err(Errno::LOOP));
        assert_eq!(open("/proc/self"), Err(Errno::LOOP));
        assert_eq!(open(&format!("/proc{}", "/absent".repeat(100_000))), Err(Errno::NOENT));
    }
}
