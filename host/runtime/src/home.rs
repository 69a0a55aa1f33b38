//! Where bghost keeps its own files, and how it writes them.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, path};

use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The folders in which bghost keeps a user's files. No grant opens the first three to a task.
#[derive(Debug, Clone)]
pub struct Home {
    /// The user's policy, trusted workspace policies, remembered answers and installed plugins.
    pub config: PathBuf,
    /// Compiled code. It can be deleted at any time.
    pub cache: PathBuf,
    /// Each session's journal, socket and output files.
    pub state: PathBuf,
    /// What commands download and cache, for each workspace. A command may write to its own.
    pub packages: PathBuf,
}

impl Home {
    /// All the folders under `root`.
    pub fn under(root: impl AsRef<Path>) -> Self {
        let root = root.as_ref();
        Self {
            config: root.join("config"),
            cache: root.join("cache"),
            state: root.join("state"),
            packages: root.join("packages"),
        }
    }

    /// The folders that `BGHOST_HOME` names, else those of XDG. For a user without a home they
    /// are in the temporary folder.
    pub fn from_env() -> Self {
        let fallback =
            || env::temp_dir().join(format!("bghost-{}", rustix::process::geteuid().as_raw()));
        Self::named_by_env().unwrap_or_else(|| Self {
            // Anyone could have put a policy there.
            config: "/nonexistent/bghost".into(),
            ..Self::under(fallback())
        })
    }

    fn named_by_env() -> Option<Self> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(root) = variable("BGHOST_HOME") {
            return path::absolute(root).ok().map(Self::under);
        }
        let xdg = |name, default| {
            let base = variable(name).filter(|path| path.is_absolute());
            Some(base.or_else(|| Some(user_home()?.join(default)))?.join("bghost"))
        };
        Some(Self {
            config: xdg("XDG_CONFIG_HOME", ".config")?,
            cache: xdg("XDG_CACHE_HOME", ".cache")?,
            state: xdg("XDG_STATE_HOME", ".local/state")?,
            packages: xdg("XDG_CACHE_HOME", ".cache")?.with_file_name("bghost-packages"),
        })
    }

    /// The folder of the session called `name`, or else of the workspace's own.
    pub fn session(&self, name: Option<&str>, workspace: &Path) -> PathBuf {
        let folder = name.map_or_else(|| workspace_key(workspace), |name| format!("named-{name}"));
        self.state.join(folder)
    }

    pub(crate) fn packages_of(&self, workspace: &Path) -> PathBuf {
        self.packages.join(workspace_key(workspace))
    }

    /// Makes `folder`, and checks that it is this user's alone.
    pub fn make_private(folder: &Path) -> Result<()> {
        make_private(folder).map_err(Error::io("make the private folder", folder))
    }
}

/// What `~` means.
pub(crate) fn user_home() -> Option<PathBuf> {
    env::home_dir().filter(|home| home.is_absolute())
}

/// A short file name that stands for `workspace`.
pub(crate) fn workspace_key(workspace: &Path) -> String {
    hex::encode(&Sha256::digest(workspace.as_os_str().as_encoded_bytes())[..10])
}

pub(crate) fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    check_private(&fs::metadata(folder)?)
}

/// Fails if another user owns the file or may write to it.
pub(crate) fn check_private(metadata: &fs::Metadata) -> io::Result<()> {
    if metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::PermissionDenied, "another user owns it or may write to it"))
}

/// Replaces the file at `path` in one step, so that a reader sees all of the old or all of the new.
/// With `durable`, that also holds after a power loss.
pub(crate) fn write_whole(path: &Path, bytes: &[u8], durable: bool) -> io::Result<fs::File> {
    let folder = path.parent().unwrap_or(path);
    make_private(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    if durable {
        file.as_file().sync_data()?;
    }
    Ok(file.persist(path)?)
}

/// Makes a private folder, and keeps other writers out of it until the result is dropped.
pub(crate) fn lock(folder: &Path) -> Result<fs::File> {
    Home::make_private(folder)?;
    let locked = fs::File::open(folder).and_then(|file| file.lock().map(|()| file));
    locked.map_err(Error::io("lock", folder))
}
