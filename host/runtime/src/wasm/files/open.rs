//! Opening a file or a folder. wasmtime's own open would wait for a named pipe's other end, and no
//! stop could reach that wait.

use std::fs::File;

use rustix::fs::{FileType, Mode, OFlags};
use wasmtime_wasi::filesystem::{self, Descriptor};
use wasmtime_wasi::p2::bindings::filesystem::types::{DescriptorFlags, ErrorCode, OpenFlags};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::access::Purpose;
use super::{Files, Handle, Outcome};

impl Files {
    /// The caller puts the descriptor in the table, and the handle in `handles`.
    pub(super) async fn open(
        &self,
        (from, path): (u32, &str),
        follows: bool,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> Outcome<(Descriptor, Handle)> {
        let makes = how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE);
        let writes = makes || flags.contains(DescriptorFlags::WRITE);
        let reads =
            flags.contains(DescriptorFlags::READ) || !flags.contains(DescriptorFlags::WRITE);
        let exclusive = how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE);
        let purpose = if writes { Purpose::Change } else { Purpose::Look };
        let place = self.locate(from, path, follows && !exclusive, purpose).await?;
        match &place.metadata {
            Some(found) if cap_std::fs::FileTypeExt::is_fifo(&found.file_type()) => {
                return Err(ErrorCode::Unsupported.into());
            }
            None if writes => self.check_new_entry(&place)?,
            _ => {}
        }
        if makes && how.contains(OpenFlags::DIRECTORY) {
            return Err(ErrorCode::Invalid.into());
        }

        let (mut wanted, mode) = match (reads, writes) {
            (_, false) => (OFlags::RDONLY, OpenMode::READ),
            (false, true) => (OFlags::WRONLY, OpenMode::WRITE),
            (true, true) => (OFlags::RDWR, OpenMode::all()),
        };
        wanted |= OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        wanted.set(OFlags::CREATE, how.contains(OpenFlags::CREATE));
        wanted.set(OFlags::EXCL, exclusive);
        wanted.set(OFlags::TRUNC, how.contains(OpenFlags::TRUNCATE));
        let syncs = DescriptorFlags::FILE_INTEGRITY_SYNC
            | DescriptorFlags::DATA_INTEGRITY_SYNC
            | DescriptorFlags::REQUESTED_WRITE_SYNC;
        if flags.intersects(syncs) {
            return Err(ErrorCode::Unsupported.into());
        }
        let open = || {
            let file = rustix::fs::openat(&place.parent, &place.leaf, wanted, Mode::from(0o666))?;
            std::io::Result::Ok((FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode), file))
        };
        // The gate and the kernel settle what it may do, so wasmtime's own check is left open. A call
        // on a local file is far shorter than a trip to another thread, so it may block.
        let perms = FsPerms::ReadWrite;
        let descriptor = match open()? {
            (FileType::Directory, folder) => {
                Descriptor::Dir(filesystem::Dir::new(File::from(folder), perms, mode, true))
            }
            _ if how.contains(OpenFlags::DIRECTORY) => return Err(ErrorCode::NotDirectory.into()),
            (FileType::Fifo, _) => return Err(ErrorCode::Unsupported.into()),
            (_, file) => Descriptor::File(filesystem::File::new(file.into(), perms, mode, true)),
        };
        Ok((descriptor, Handle { path: place.path, is_root: false, listed: false }))
    }
}
