//! A guest's files.
//!
//! WASI's preopens are whole folders, and rules are finer. So every call that takes a path comes
//! here, from components and modules alike: the path is resolved once, to a handle on its parent
//! and a last name, the gate is asked about exactly that place, and the call acts on that handle.

mod access;
mod component;
mod listing;
mod module;
mod open;
mod resolve;
mod streams;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cap_std::fs::Metadata;
use rustix::fs::{AtFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::filesystem::{self, Descriptor};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::{FsPerms, OpenMode};

use self::access::Purpose;
pub(crate) use self::module::ModuleGuest;
use self::resolve::Place;
use super::limits::exceeded;
use crate::Cause;
use crate::policy::{Limit, Request};
use crate::task::{Ending, Task};

/// What a new file, folder or link counts as against the bytes that a task may write.
const ENTRY_COST: u64 = 4096;

pub(super) struct Files {
    task: Arc<Task>,
    /// By their index in the resource table.
    handles: HashMap<u32, Handle>,
    budget: Arc<WriteBudget>,
    /// The absolute paths that the user has named, and the relative ones among the arguments.
    named: OnceLock<BTreeSet<PathBuf>>,
}

/// What the host knows about one of the guest's descriptors.
struct Handle {
    /// Absolute, with no symbolic link. Paths from this handle are resolved from here afresh, so a
    /// folder that was moved cannot carry its old rights along.
    path: PathBuf,
    /// It is the preopen through which libc sends relative and absolute paths alike.
    is_root: bool,
    /// The gate has let the guest list it.
    listed: bool,
}

/// Why a file call failed.
enum Fault {
    Denied,
    Code(ErrorCode),
    /// The task cannot go on.
    Fatal(wasmtime::Error),
}

type Outcome<T> = Result<T, Fault>;

/// A new time for a file.
enum Time {
    Keep,
    Now,
    At(Duration),
}

struct WriteBudget {
    most: u64,
    used: AtomicU64,
}

impl WriteBudget {
    fn charge(&self, bytes: u64) -> wasmtime::Result<()> {
        let before = self.used.fetch_add(bytes.min(self.most.saturating_add(1)), Ordering::Relaxed);
        if before.saturating_add(bytes) > self.most {
            return Err(exceeded(Limit::MaxWrite, self.most).into());
        }
        Ok(())
    }
}

impl Files {
    pub(super) fn new(task: &Arc<Task>) -> Self {
        let most = task.limits.get(Limit::MaxWrite).unwrap_or(u64::MAX);
        let budget = Arc::new(WriteBudget { most, used: AtomicU64::new(0) });
        Self { task: task.clone(), handles: HashMap::new(), budget, named: OnceLock::new() }
    }

    /// The guest's names for its preopens, each with its handle.
    ///
    /// The working folder goes by its own path too, because Go takes the first preopen's name for
    /// its working folder, and would otherwise lose the `..` in a relative path.
    fn preopens(&self) -> Vec<(String, Handle)> {
        let handle =
            |path: &Path, is_root| Handle { path: path.to_owned(), is_root, listed: false };
        let place = &self.task.surroundings;
        let is_root = |name: &str| matches!(name, "." | "./" | "");
        let named = place
            .preopens
            .iter()
            .map(|dir| (dir.guest.clone(), handle(&dir.host, is_root(&dir.guest))));
        let mut preopens: Vec<_> = named.collect();
        // A folder that the user has mapped to `/` is all that the guest sees there.
        if preopens.iter().all(|(name, handle)| !handle.is_root && name != "/") {
            let own_name = place.cwd.to_str().filter(|name| preopens.is_empty() && *name != "/");
            preopens.extend(own_name.map(|name| (name.to_owned(), handle(&place.cwd, false))));
            preopens.push(("/".to_owned(), handle(&place.cwd, true)));
        }
        preopens
    }

    fn handle(&self, descriptor: u32) -> Outcome<&Handle> {
        self.handles.get(&descriptor).ok_or(Fault::Code(ErrorCode::BadDescriptor))
    }

    async fn stat(&self, from: u32, path: &str, follow: bool) -> Outcome<Metadata> {
        let place = self.locate(from, path, follow, Purpose::Look).await?;
        Ok(place.metadata.ok_or(ErrorCode::NoEntry)?)
    }

    async fn create_folder(&self, from: u32, path: &str) -> Outcome<()> {
        let place = self.locate(from, path, false, Purpose::CreateFolder).await?;
        if place.metadata.is_some() {
            return Err(ErrorCode::Exist.into());
        }
        self.budget.charge(ENTRY_COST)?;
        Ok(place.parent.create_dir(&place.leaf)?)
    }

    async fn remove_folder(&self, from: u32, path: &str) -> Outcome<()> {
        let place = self.locate(from, path, false, Purpose::Change).await?;
        Ok(place.parent.remove_dir(&place.leaf)?)
    }

    async fn remove_file(&self, from: u32, path: &str) -> Outcome<()> {
        let place = self.locate(from, path, false, Purpose::Change).await?;
        Ok(place.parent.remove_file(&place.leaf)?)
    }

    async fn read_link(&self, from: u32, path: &str) -> Outcome<String> {
        let place = self.locate(from, path, false, Purpose::ReadLink).await?;
        let target = place.parent.read_link_contents(&place.leaf)?;
        Ok(target.into_os_string().into_string().map_err(|_| ErrorCode::IllegalByteSequence)?)
    }

    async fn symlink(&self, target: &str, from: u32, path: &str) -> Outcome<()> {
        if target.starts_with('/') {
            return Err(ErrorCode::NotPermitted.into());
        }
        let place = self.locate(from, path, false, Purpose::Change).await?;
        self.check_new_entry(&place)?;
        self.permit_link_at(&place.path, Path::new(target)).await?;
        Ok(place.parent.symlink_contents(target, &place.leaf)?)
    }

    /// A second name gives all that the first does, so both must be editable.
    async fn hard_link(&self, old: (u32, &str), new: (u32, &str)) -> Outcome<()> {
        let (old, new) = self.locate_pair(old, new).await?;
        self.check_new_entry(&new)?;
        Ok(old.parent.hard_link(&old.leaf, &new.parent, &new.leaf)?)
    }

    async fn rename(&mut self, old: (u32, &str), new: (u32, &str)) -> Outcome<()> {
        let (old, new) = self.locate_pair(old, new).await?;
        if old.is_folder() {
            self.permit_moving_contents(&old.path, &new.path).await?;
        } else if new.wants_folder && old.metadata.is_some() {
            return Err(ErrorCode::NotDirectory.into());
        }
        old.parent.rename(&old.leaf, &new.parent, &new.leaf)?;
        for handle in self.handles.values_mut() {
            if let Ok(rest) = handle.path.strip_prefix(&old.path) {
                handle.path = new.path.components().chain(rest.components()).collect();
            }
        }
        Ok(())
    }

    async fn locate_pair(&self, old: (u32, &str), new: (u32, &str)) -> Outcome<(Place, Place)> {
        let old = self.locate(old.0, old.1, false, Purpose::Change).await?;
        let new = self.locate(new.0, new.1, false, Purpose::Change).await?;
        if old.is_link() {
            self.permit_link_at(&new.path, &old.parent.read_link_contents(&old.leaf)?).await?;
        }
        Ok((old, new))
    }

    async fn set_times(
        &self,
        from: u32,
        path: &str,
        follow: bool,
        times: [Time; 2],
    ) -> Outcome<()> {
        let place = self.locate(from, path, follow, Purpose::Change).await?;
        let [last_access, last_modification] = times.map(|time| match time {
            Time::Keep => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            Time::Now => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
            Time::At(time) => time.try_into().unwrap_or(Timespec { tv_sec: i64::MAX, tv_nsec: 0 }),
        });
        let times = Timestamps { last_access, last_modification };
        let set =
            rustix::fs::utimensat(&place.parent, &place.leaf, &times, AtFlags::SYMLINK_NOFOLLOW);
        Ok(set.map_err(io::Error::from)?)
    }

    /// The kernel lets a file's owner set its times through a handle that only reads.
    async fn permit_setting_times(&self, descriptor: u32) -> Outcome<()> {
        self.permit(Request::Edit(self.handle(descriptor)?.path.clone())).await
    }

    /// Counts the growth of a file that is about to be given a new size.
    fn charge_resize(&self, file: &File, size: u64) -> Outcome<()> {
        Ok(self.budget.charge(size.saturating_sub(file.metadata()?.len()))?)
    }

    /// Counts the hole that a write at `offset` would leave, since small writes could fill it with
    /// whole blocks.
    fn charge_hole(&self, descriptor: &Descriptor, offset: u64) -> Outcome<()> {
        match descriptor {
            Descriptor::File(file) if offset > 0 && file.open_mode.contains(OpenMode::WRITE) => {
                self.charge_resize(&file.file, offset)
            }
            _ => Ok(()),
        }
    }

    /// Checks the making of anything but a folder.
    fn check_new_entry(&self, place: &Place) -> Outcome<()> {
        if place.wants_folder && place.metadata.is_none() {
            return Err(ErrorCode::NoEntry.into());
        }
        Ok(self.budget.charge(ENTRY_COST)?)
    }
}

fn descriptor(table: &mut ResourceTable, index: u32) -> Outcome<&mut Descriptor> {
    table.get_mut(&Resource::new_borrow(index)).map_err(|error| Fault::Fatal(error.into()))
}

fn file_of(table: &mut ResourceTable, index: u32) -> Outcome<Arc<File>> {
    Ok(match descriptor(table, index)? {
        Descriptor::File(file) => file.file.clone(),
        Descriptor::Dir(folder) => folder.dir.clone(),
    })
}

/// Whether a descriptor may write is settled by the gate and kept by the kernel, so wasmtime's own
/// check is left open.
fn preopened(path: &Path) -> io::Result<Descriptor> {
    let folder = resolve::open_folder(path)?.into_std_file();
    Ok(Descriptor::Dir(filesystem::Dir::new(folder, FsPerms::ReadWrite, OpenMode::all(), true)))
}

/// Syncing can take seconds, and must not hold up other tasks.
async fn sync(file: Arc<File>) -> Outcome<()> {
    let sync = move || match file.metadata()?.is_dir() {
        true => File::from(listing::reopen(&file)?).sync_all(),
        false => file.sync_all(),
    };
    Ok(tokio::task::spawn_blocking(sync).await.map_err(io::Error::other)??)
}

impl From<ErrorCode> for Fault {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            // WASI has no code for it, and a guest that went on would starve its neighbours.
            Some(Errno::MFILE | Errno::NFILE) => {
                let message = "it holds more handles open than this process may; raise `ulimit -n`";
                Self::Fatal(Ending::failure(Cause::Budget, message).into())
            }
            Some(Errno::XDEV) => Self::Code(ErrorCode::CrossDevice),
            Some(Errno::ROFS) => Self::Code(ErrorCode::ReadOnly),
            _ => Self::Code(error.into()),
        }
    }
}
