//! Reading a folder, one entry at a time.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::{Files, Outcome};
use crate::policy::Request;

pub(super) struct Listing {
    entries: Dir,
    /// Set when the folder is open only for a glob's sake. Just what the grant reaches is shown.
    searched: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) kind: FileType,
    pub(super) inode: u64,
}

/// A handle on `folder` that can read and has its own position.
pub(super) fn reopen(folder: &File) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(
        folder,
        ".",
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

impl Files {
    pub(super) async fn list(&mut self, descriptor: u32, folder: &File) -> Outcome<Listing> {
        let entries = Dir::new(reopen(folder)?).map_err(io::Error::from)?;
        let path = self.handle(descriptor)?.path.clone();
        let (gate, request) = (&self.task.gate, Request::Read(path.clone()));
        if !gate.would_allow(&request) && gate.grant().searches(&path) {
            return Ok(Listing { entries, searched: Some(path) });
        }
        self.permit(request).await?;
        self.handles.get_mut(&descriptor).ok_or(ErrorCode::BadDescriptor)?.listed = true;
        Ok(Listing { entries, searched: None })
    }

    /// The next entry, other than `.` and `..`.
    pub(super) fn next_entry(&self, listing: &mut Listing) -> Outcome<Option<Entry>> {
        while let Some(entry) = listing.entries.read().transpose().map_err(io::Error::from)? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => listing
                    .entries
                    .fd()
                    .and_then(|folder| {
                        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
                        Ok(FileType::from_raw_mode(stat.st_mode))
                    })
                    .unwrap_or(FileType::Unknown),
                known => known,
            };
            let shown =
                listing.searched.as_ref().map(|folder| folder.join(name)).is_none_or(|path| {
                    (kind == FileType::Directory && self.is_on_the_way(&path))
                        || self.task.gate.would_allow(&Request::Read(path))
                });
            if shown && name != "." && name != ".." {
                // WASI's names are UTF-8. One that is not should fail to open, not end the listing.
                return Ok(Some(Entry {
                    name: name.to_string_lossy().into_owned(),
                    kind,
                    inode: entry.ino(),
                }));
            }
        }
        Ok(None)
    }
}
