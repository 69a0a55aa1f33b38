//! `fd_readdir`, in time that grows with the folder. wasmtime's reads the whole folder on each call.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use rustix::fs::FileType;
use wasmtime_wasi::p1::types::Filetype;

use crate::wasm::files::component::descriptor_type;
use crate::wasm::files::listing::{Entry, Listing};
use crate::wasm::files::{Files, Outcome};

/// A listing and its position. A cookie is the number of entries before the next one.
pub(super) struct Cursor {
    listing: Listing,
    position: u64,
    /// Entries that are read but not passed, the next one last.
    ahead: Vec<Entry>,
}

impl Cursor {
    pub(super) fn new(listing: Listing, folder: &File) -> Outcome<Self> {
        let inode = folder.metadata()?.ino();
        let dots =
            ["..", "."].map(|name| Entry { name: name.into(), kind: FileType::Directory, inode });
        Ok(Self { listing, position: 0, ahead: dots.into() })
    }

    /// Cookie 0 always starts afresh, so that the guest sees what has changed.
    pub(super) fn can_reach(&self, cookie: u64) -> bool {
        cookie != 0 && cookie >= self.position
    }

    /// Up to `size` bytes of entries from `cookie`. The last may be cut, and then comes again.
    pub(super) fn read(&mut self, files: &Files, cookie: u64, size: usize) -> Outcome<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let next = self
                .ahead
                .pop()
                .map_or_else(|| files.next_entry(&mut self.listing), |e| Ok(Some(e)))?;
            let Some(entry) = next else { break };
            if self.position >= cookie {
                let kind = descriptor_type(entry.kind).try_into().unwrap_or(Filetype::Unknown);
                bytes.extend((self.position + 1).to_le_bytes());
                bytes.extend(entry.inode.to_le_bytes());
                bytes.extend((entry.name.len() as u32).to_le_bytes());
                bytes.extend((kind as u32).to_le_bytes());
                bytes.extend(entry.name.as_bytes());
            }
            if bytes.len() > size {
                bytes.truncate(size);
                self.ahead.push(entry);
            } else {
                self.position += 1;
            }
        }
        Ok(bytes)
    }
}
