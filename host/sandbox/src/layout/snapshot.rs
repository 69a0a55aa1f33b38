//! Copies of paths that the kernel cannot protect, for putting them back.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bghost_policy::Grant;

/// Paths as they were at one moment.
#[derive(Debug, Default)]
pub struct Snapshot(Vec<(PathBuf, Node)>);

#[derive(Debug, PartialEq)]
enum Node {
    Absent,
    File(Vec<u8>, Permissions),
    Link(PathBuf),
    /// Sorted by name.
    Folder(Vec<(OsString, Node)>),
}

impl Snapshot {
    /// Git's hooks and configuration in the workspace, unless a rule lets commands change them.
    pub fn of_repository(grant: &Grant) -> Self {
        let mut snapshot = Self::default();
        super::git::add_repository(&mut Default::default(), grant)
            .iter()
            .for_each(|path| snapshot.add(path));
        snapshot
    }

    pub(super) fn add(&mut self, path: &Path) {
        self.0.extend(Node::read(path, None).ok().map(|node| (path.to_owned(), node)));
    }

    /// Puts back what has changed, and returns those paths with whether that worked.
    pub fn restore(self) -> Vec<(PathBuf, bool)> {
        let changed = self
            .0
            .into_iter()
            .filter(|(path, node)| !Node::read(path, Some(node)).is_ok_and(|now| now == *node));
        let put_back = |(path, node): (PathBuf, Node)| {
            // A command may have left a link in its place, or in that of a folder above it.
            let is_in_place = path
                .parent()
                .is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder));
            let worked = is_in_place && {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
                node.write(&path).is_ok()
            };
            (path, worked)
        };
        changed.map(put_back).collect()
    }
}

impl Node {
    /// With `before`, it fails as soon as the path is plainly another, so that nothing large that a
    /// command has put there is read.
    fn read(path: &Path, before: Option<&Self>) -> io::Result<Self> {
        let found = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::Absent),
            found => found?,
        };
        match before {
            _ if found.is_symlink() => fs::read_link(path).map(Self::Link),
            None | Some(Self::Folder(_)) if found.is_dir() => {
                let mut entries = Vec::new();
                for entry in fs::read_dir(path)? {
                    let name = entry?.file_name();
                    let earlier = before.map(|folder| folder.entry(&name));
                    entries.push((name.clone(), Self::read(&path.join(name), earlier)?));
                }
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                Ok(Self::Folder(entries))
            }
            Some(Self::File(bytes, _)) if bytes.len() as u64 != found.len() => {
                Err(io::ErrorKind::InvalidData.into())
            }
            None | Some(Self::File(..)) if found.is_file() => {
                Ok(Self::File(fs::read(path)?, found.permissions()))
            }
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn entry(&self, name: &OsString) -> &Self {
        let Self::Folder(entries) = self else { return &Self::Absent };
        entries
            .binary_search_by(|(known, _)| known.cmp(name))
            .map_or(&Self::Absent, |at| &entries[at].1)
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Absent => Ok(()),
            Self::Link(target) => symlink(target, path),
            Self::File(bytes, permissions) => {
                let mut file = File::create_new(path)?;
                file.write_all(bytes).and_then(|()| file.set_permissions(permissions.clone()))
            }
            Self::Folder(entries) => {
                fs::create_dir(path)?;
                entries.iter().try_for_each(|(name, node)| node.write(&path.join(name)))
            }
        }
    }
}
