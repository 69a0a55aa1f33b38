//! The one resolver: from a path to a handle on its parent and a last name.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use cap_std::fs::{Dir, Metadata};
use rustix::fs::OFlags;
use rustix::io::Errno;

const MAX_LINKS: usize = 40;
/// The names in a path and in all of its links together.
const MAX_STEPS: usize = 2048;

/// Where a path leads. Nothing in it may reach the guest before the gate has seen `path`.
pub(super) struct Route {
    /// Absolute, and with no symbolic link before its last name. Past a part that does not exist,
    /// it is where the path would lead.
    pub(super) path: PathBuf,
    /// The symbolic links that were followed.
    pub(super) links: Vec<PathBuf>,
    /// The folders that were entered and then left by `..`.
    pub(super) detours: Vec<PathBuf>,
    pub(super) place: io::Result<Place>,
}

/// A name in a folder that is held open. No link is followed from here.
pub(super) struct Place {
    pub(super) path: PathBuf,
    pub(super) parent: Dir,
    pub(super) leaf: OsString,
    /// `None` if nothing has that name.
    pub(super) metadata: Option<Metadata>,
    /// The path ended with a slash.
    pub(super) wants_folder: bool,
}

impl Place {
    pub(super) fn is_folder(&self) -> bool {
        self.metadata.as_ref().is_some_and(Metadata::is_dir)
    }

    pub(super) fn is_link(&self) -> bool {
        self.metadata.as_ref().is_some_and(Metadata::is_symlink)
    }
}

impl Route {
    pub(super) fn exists(&self) -> bool {
        self.place.as_ref().is_ok_and(|place| place.metadata.is_some())
    }

    pub(super) fn is_folder(&self) -> bool {
        self.place.as_ref().is_ok_and(Place::is_folder)
    }
}

/// Resolves `path` from the folder `start`, which is absolute and holds no link.
pub(super) fn resolve(start: &Path, path: &str, follow: bool) -> Route {
    let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let ending = Ending { dots: matches!(last, "" | "." | ".."), slash: path.ends_with('/') };
    let follow = follow || ending.dots;

    // Most paths hold no link and no `..`, and then one system call does it.
    if !Path::new(path).components().any(|part| part == Component::ParentDir) {
        let direct: PathBuf = start.join(path).components().collect();
        if let Ok(place) = pin(&direct, ending)
            && !(follow && place.is_link())
        {
            return Route {
                path: direct,
                links: Vec::new(),
                detours: Vec::new(),
                place: Ok(place),
            };
        }
    }
    let mut walk = Walk { path: start.to_owned(), ..Walk::default() };
    walk.along(Path::new(path), follow);
    let place = walk.failure.map_or_else(|| pin(&walk.path, ending), Err);
    Route { path: walk.path, links: walk.links, detours: walk.detours, place }
}

#[derive(Clone, Copy)]
struct Ending {
    /// The path names a folder by `.` or `..`, which cannot be removed or renamed by that name.
    dots: bool,
    slash: bool,
}

/// Finds the link-free spelling of a path. It only proposes: [`pin`] then opens that spelling and
/// refuses any link, so a link that appears meanwhile is an error and never an escape.
#[derive(Default)]
struct Walk {
    path: PathBuf,
    links: Vec<PathBuf>,
    detours: Vec<PathBuf>,
    failure: Option<io::Error>,
    steps: usize,
}

impl Walk {
    fn along(&mut self, path: &Path, follow_last: bool) {
        let mut entered = 0usize;
        let mut parts = path.components().peekable();
        while let Some(part) = parts.next() {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                self.failure = Some(Errno::LOOP.into());
                return;
            }
            match part {
                Component::RootDir => self.path = "/".into(),
                Component::ParentDir => {
                    if let Some(fewer) = entered.checked_sub(1) {
                        entered = fewer;
                        self.detours.push(self.path.clone());
                    }
                    if self.failure.is_none() && !self.path.is_dir() {
                        self.failure = Some(Errno::NOTDIR.into());
                    }
                    self.path.pop();
                }
                Component::Normal(name) => {
                    entered += 1;
                    self.path.push(name);
                    let is_last = parts.peek().is_none();
                    if self.failure.is_none() && (follow_last || !is_last) {
                        self.follow_link(is_last);
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    fn follow_link(&mut self, may_be_missing: bool) {
        match fs::read_link(&self.path) {
            Ok(_) if self.links.len() >= MAX_LINKS => self.failure = Some(Errno::LOOP.into()),
            Ok(target) => {
                self.links.push(self.path.clone());
                self.path.pop();
                self.along(&target, true);
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound && may_be_missing => {}
            Err(error) => self.failure = Some(error),
        }
    }
}

fn pin(path: &Path, ending: Ending) -> io::Result<Place> {
    let (parent, leaf) = match (path.parent(), path.file_name()) {
        (Some(parent), Some(leaf)) if !ending.dots => (open_folder(parent)?, leaf.to_owned()),
        _ => (open_folder(path)?, ".".into()),
    };
    let metadata = match parent.symlink_metadata(&leaf) {
        Ok(found) if ending.slash && !found.is_dir() => return Err(Errno::NOTDIR.into()),
        Ok(found) => Some(found),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    Ok(Place { path: path.to_owned(), parent, leaf, metadata, wants_folder: ending.slash })
}

/// Opens the folder at an absolute path, and fails if any part of the path is a link.
pub(super) fn open_folder(path: &Path) -> io::Result<Dir> {
    Ok(bghost_sandbox::open_without_links(path, OFlags::PATH | OFlags::DIRECTORY)?.into())
}
