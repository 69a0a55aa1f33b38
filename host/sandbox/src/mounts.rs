//! A deny inside an allow, where the machine gives a mount namespace. Landlock can only add rights,
//! so each denied path is covered with a mount.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::links::{inode, open_exact};
use crate::plan::within;
use crate::{Files, check};

const SHARED_MEMORY: &str = "/dev/shm";

/// Moves this process into a mount namespace of its own.
pub(crate) fn enter() -> io::Result<()> {
    let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
    // SAFETY: neither call unshares the table of descriptors.
    if unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_err() {
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWUSER) }?;
        // While a process is not dumpable, these files are not its own.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        let maps = [
            ("setgroups", "deny".to_owned()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        let mapped =
            maps.iter().try_for_each(|(file, text)| fs::write(format!("/proc/self/{file}"), text));
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        mapped?;
    }
    Ok(mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// A namespace with none of a command's mounts, of which each command gets a copy.
pub(crate) struct Base {
    namespace: File,
    root: (u64, u64),
}

impl Base {
    /// The namespace that this process is in.
    pub(crate) fn here() -> io::Result<Self> {
        Ok(Self {
            namespace: File::open("/proc/self/ns/mnt")?,
            root: inode(rustix::fs::stat("/")?),
        })
    }

    pub(crate) fn come_back(&self) -> io::Result<()> {
        move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        // That call also leaves a chroot.
        let is_same = inode(rustix::fs::stat("/")?) == self.root;
        if is_same { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Moves this process from here into a copy.
    pub(crate) fn branch(&self) -> io::Result<()> {
        // SAFETY: it does not unshare the table of descriptors.
        Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?)
    }
}

/// Notices any change to the mounts of the namespace that it was made in.
pub(crate) struct Table(File);

impl Table {
    pub(crate) fn here() -> io::Result<Self> {
        File::open("/proc/self/mounts").map(Self)
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::PRI)], Some(&Timespec::default())) == Ok(0)
    }
}

pub(crate) fn apply(files: &Files) -> io::Result<()> {
    // A mount point cannot be renamed, so no denied path can be moved out from under its rule.
    let above =
        files.hidden.iter().chain(&files.read_only).flat_map(|path| path.ancestors().skip(1));
    let movable =
        |folder: &&Path| folder.parent().is_some_and(|parent| within(parent, &files.writable));
    for folder in above.filter(movable).collect::<BTreeSet<_>>() {
        cover(folder, None, 0).map_err(about(folder))?;
    }
    for path in &files.read_only {
        cover(path, None, libc::MOUNT_ATTR_RDONLY).map_err(about(path))?;
    }
    let closed = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    for path in &files.hidden {
        match path.is_dir() {
            true => mount::mount("none", path, "tmpfs", closed, c"mode=000").map_err(Into::into),
            // A device on a mount without devices cannot be opened at all, which beats reading as empty.
            false => cover(
                path,
                Some(Path::new("/dev/null")),
                libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV,
            ),
        }
        .map_err(about(path))?;
    }
    let granted =
        files.readable.iter().chain(&files.writable).any(|path| path.starts_with(SHARED_MEMORY));
    if !granted && Path::new(SHARED_MEMORY).is_dir() {
        mount::mount(
            "none",
            SHARED_MEMORY,
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            c"mode=1777",
        )?;
    }
    Ok(())
}

/// Mounts `source`, or else `path` itself, on `path`, with `attributes` added to those it has.
fn cover(path: &Path, source: Option<&Path>, attributes: u64) -> io::Result<()> {
    let target = open_exact(path)?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let tree: OwnedFd = match source {
        Some(source) => mount::open_tree(CWD, source, flags)?,
        None => mount::open_tree(&target, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?,
    };
    if attributes != 0 {
        let change =
            libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
        let whole = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        // SAFETY: the size is that of the structure, which outlives the call.
        check(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                tree.as_raw_fd(),
                c"".as_ptr(),
                whole,
                &change,
                size_of_val(&change),
            )
        })?;
    }
    Ok(mount::move_mount(
        tree,
        "",
        target,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot protect {}: {error}", path.display()))
}
