//! The cache of compiled code.
//!
//! A cached start reads neither the plugin nor its code. `files/IDENTITY` says what the plugin's
//! file holds, `code/DIGEST-ENGINE` is mapped as it is, and the `.sum` beside it vouches for it.
//! Nothing here can fail a run: an entry that is missing or suspect is made again.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bghost_sandbox::Identity;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

use super::PluginKind;
use super::inspect::Summary;
use crate::home::{check_private, write_whole};
use crate::wasm::Compiled;

/// The folder's name is the format's version.
const FOLDER: &str = "v1";
/// Past these, what was used longest ago goes.
const MAX_CODE_BYTES: u64 = 2 << 30;
const MAX_FILES: usize = 2_000;

/// What the code file held when it was written, and its identity when that was last checked.
#[derive(Serialize, Deserialize)]
struct Voucher {
    checksum: u32,
    identity: Identity,
}

#[derive(Clone)]
pub(super) struct Cache(PathBuf);

impl Cache {
    pub(super) fn new(folder: &Path) -> Self {
        Self(folder.join(FOLDER))
    }

    fn summary_path(&self, identity: Identity) -> PathBuf {
        let Identity { device, inode, size, changed: (seconds, nanos) } = identity;
        self.0.join(format!("files/{device:x}-{inode:x}-{size:x}-{seconds:x}-{nanos:x}"))
    }

    fn code_path(&self, engine: &Engine, digest: &str) -> PathBuf {
        let mut settings = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        self.0.join(format!("code/{}-{:x}", digest.replace(':', "-"), settings.finish()))
    }

    pub(super) fn summary(&self, identity: Identity) -> Option<Summary> {
        read_sealed(&self.summary_path(identity)).ok()
    }

    pub(super) fn store_summary(&self, identity: Identity, summary: &Summary) {
        let stored = write_sealed(&self.summary_path(identity), summary);
        shrug(stored.and_then(|()| prune(&self.0.join("files"))));
    }

    pub(super) fn has_code(&self, engine: &Engine, digest: &str) -> bool {
        verify(&self.code_path(engine, digest)).is_ok()
    }

    pub(super) fn code(&self, engine: &Engine, digest: &str, kind: PluginKind) -> Option<Compiled> {
        let path = self.code_path(engine, digest);
        verify(&path).ok()?;
        #[allow(unsafe_code)]
        // SAFETY: the file is native code, and must be what wasmtime wrote. It lies in a folder
        // that only this user can change and that no task can reach, it is replaced only whole,
        // and `verify` has found it unchanged since its checksum was taken.
        let mapped = unsafe {
            match kind {
                PluginKind::Module => Module::deserialize_file(engine, &path).map(Compiled::Module),
                _ => Component::deserialize_file(engine, &path).map(Compiled::Component),
            }
        };
        mapped.inspect_err(|error| tracing::debug!(%error, "cached code does not load")).ok()
    }

    pub(super) fn store_code(&self, engine: &Engine, digest: &str, compiled: &Compiled) {
        let store = || {
            let path = self.code_path(engine, digest);
            let code = compiled.serialize().map_err(io::Error::other)?;
            // Synced, or a loss of power could leave holes in a file whose identity looks right.
            let identity = Identity::of(&write_whole(&path, &code, true)?.metadata()?);
            write_sealed(
                &path.with_extension("sum"),
                &Voucher { checksum: crc32fast::hash(&code), identity },
            )?;
            prune(&self.0.join("code"))
        };
        shrug(store());
    }
}

/// Checks that the code at `path` is private and undamaged. It is read only if it was touched.
fn verify(path: &Path) -> io::Result<()> {
    check_private(&fs::metadata(path.parent().unwrap_or(path))?)?;
    let metadata = fs::metadata(path)?;
    check_private(&metadata)?;
    let (voucher_path, identity) = (path.with_extension("sum"), Identity::of(&metadata));
    let Voucher { checksum, identity: checked } = read_sealed(&voucher_path)?;
    if identity != checked {
        // A cache that a CI system restored is sound, although every identity has changed.
        if crc32fast::hash(&fs::read(path)?) != checksum {
            return Err(io::ErrorKind::InvalidData.into());
        }
        shrug(write_sealed(&voucher_path, &Voucher { checksum, identity }));
    }
    Ok(())
}

/// JSON, followed by its checksum.
fn write_sealed(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(value)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    write_whole(path, &bytes, false).map(drop)
}

fn read_sealed<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let file = File::open(path)?;
    check_private(&file.metadata()?)?;
    let mut bytes = Vec::with_capacity(1024);
    file.take(1 << 20).read_to_end(&mut bytes)?;
    match bytes.split_last_chunk() {
        Some((json, sum)) if crc32fast::hash(json).to_le_bytes() == *sum => {
            Ok(serde_json::from_slice(json)?)
        }
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

fn prune(folder: &Path) -> io::Result<()> {
    let entries = fs::read_dir(folder)?.filter_map(|entry| {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.atime().max(metadata.mtime()), metadata.len(), entry.path()))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_unstable_by(|a, b| b.cmp(a));
    let mut bytes = 0;
    for (newer, (_, size, path)) in entries.into_iter().enumerate() {
        bytes += size;
        if bytes > MAX_CODE_BYTES || newer >= MAX_FILES {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

fn shrug(stored: io::Result<()>) {
    if let Err(error) = stored {
        tracing::debug!(%error, "the cache cannot be written");
    }
}
