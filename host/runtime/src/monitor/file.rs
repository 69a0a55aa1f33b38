//! Following a file through truncation, rotation and its creation, without polling.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bghost_sandbox::open_without_links;
use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::source::feed;
use crate::gate::Gate;
use crate::policy::Request;
use crate::streams::CHUNK;
use crate::task::{Ending, Task};
use crate::{Error, Result};

/// The bytes before the offset that are compared, to tell a file that was emptied and filled again.
const WITNESS: usize = 256;

pub(crate) struct Followed {
    pub(super) path: PathBuf,
    /// The last file of that name, and the one before it, which its writer may not have let go.
    files: Vec<Open>,
    /// An inotify instance. A pipe's end is tokio's safe way to read any descriptor.
    changes: Receiver,
}

struct Open {
    file: File,
    identity: (u64, u64),
    offset: u64,
    witness: Vec<u8>,
}

impl Followed {
    pub(super) async fn from_end(path: PathBuf, gate: &Gate) -> Result<Self> {
        let watcher =
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(io::Error::from);
        let changes = watcher.and_then(Receiver::from_owned_fd_unchecked).map_err(|error| {
            Error::Limit(format!(
                "cannot watch one more file ({error}); raise fs.inotify.max_user_instances"
            ))
        })?;
        let mut followed = Self { path, files: Vec::new(), changes };
        followed.look_again(gate).await?;
        if let Some(open) = followed.files.first_mut() {
            open.skip_to_end().map_err(Error::io("read", &followed.path))?;
        }
        Ok(followed)
    }

    pub(super) async fn follow(mut self, task: &Task) -> Result<(), Ending> {
        if self.files.is_empty() {
            task.notice(format!("{} does not exist yet, and is waited for", self.path.display()));
        }
        loop {
            // Most changes are new lines, which go on their way before the name is looked up again.
            self.read_on(task).await?;
            tokio::task::yield_now().await;
            self.look_again(&task.gate).await?;
            self.read_on(task).await?;
            self.files.drain(..self.files.len().saturating_sub(2));
            // What changed does not matter, as all is looked at again.
            let _ =
                self.changes.read(&mut [0; 4096]).await.map_err(Error::io("watch", &self.path))?;
        }
    }

    async fn read_on(&mut self, task: &Task) -> Result<(), Ending> {
        // An older file is read to its very end before a newer one.
        let is_alone = self.files.len() == 1;
        for open in &mut self.files {
            while let bytes = open.read().map_err(Error::io("read", &self.path))?
                && !bytes.is_empty()
            {
                let is_last = is_alone && bytes.len() < CHUNK;
                feed(task, bytes.into()).await?;
                if is_last {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Opens the file that has the name now, if that is a new one.
    async fn look_again(&mut self, gate: &Gate) -> Result<()> {
        let real = bghost_sandbox::real_path(&self.path);
        // Before the file is looked for, so that no change falls in between.
        for path in [&self.path, &real] {
            self.watch_above(path).map_err(Error::io("watch the folder of", path))?;
        }
        let is_known = |found: std::fs::Metadata| {
            self.files.iter().any(|open| open.identity == (found.dev(), found.ino()))
        };
        if real.metadata().is_ok_and(is_known) {
            return Ok(());
        }
        // A link may have come to lead elsewhere.
        gate.permit(&Request::Read(real.clone())).await?;
        let file =
            match open_without_links(&real, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
                Err(Errno::NOENT | Errno::LOOP) => return Ok(()),
                opened => File::from(
                    opened.map_err(io::Error::from).map_err(Error::io("open", &self.path))?,
                ),
            };
        let found = file.metadata().map_err(Error::io("read", &self.path))?;
        if !found.is_file() {
            return Err(Error::Invalid(format!(
                "{} is not a regular file; pipe a stream into `bghost monitor -`",
                self.path.display()
            )));
        }
        // This one follows the file wherever it is moved.
        inotify::add_watch(&self.changes, &real, WatchFlags::MODIFY).ok();
        self.files.push(Open {
            file,
            identity: (found.dev(), found.ino()),
            offset: 0,
            witness: Vec::new(),
        });
        Ok(())
    }

    /// Watches the nearest folder above `path` that exists.
    fn watch_above(&self, path: &Path) -> io::Result<()> {
        let flags = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF;
        let nearest = || path.ancestors().skip(1).find(|folder| folder.is_dir());
        let mut watched = None;
        // A deeper one may have been made meanwhile.
        while let Some(folder) = nearest().filter(|folder| watched != Some(*folder)) {
            match inotify::add_watch(&self.changes, folder, flags) {
                Ok(_) | Err(Errno::NOENT) => watched = Some(folder),
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}

impl Open {
    fn skip_to_end(&mut self) -> io::Result<()> {
        self.offset = self.file.metadata()?.len().saturating_sub(WITNESS as u64);
        self.read().map(drop)
    }

    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.witness.len() + CHUNK);
        let from = self.offset - self.witness.len() as u64;
        let length = rustix::io::pread(&self.file, spare_capacity(&mut bytes), from)?;
        if !bytes.starts_with(&self.witness) {
            (self.offset, self.witness) = (0, Vec::new());
            return self.read();
        }
        let seen =
            std::mem::replace(&mut self.witness, bytes[length.saturating_sub(WITNESS)..].to_vec())
                .len();
        bytes.drain(..seen);
        self.offset += bytes.len() as u64;
        Ok(bytes)
    }
}
