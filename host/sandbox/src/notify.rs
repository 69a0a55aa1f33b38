//! seccomp's user notifications: a call that is suspended until the broker answers it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{io, mem};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::check;

/// Paths that mean whoever opens them, and where each leads in that one's folder of `/proc`.
const OWN_FILES: [(&str, &str); 6] = [
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];
const PATH_MAX: usize = 4096;

pub(crate) struct Listener(Rc<OwnedFd>);

/// One suspended call. Its arguments are registers, which cannot change. What they point to can,
/// so it is copied once and the broker acts on the copy.
#[derive(Clone)]
pub(crate) struct Call {
    listener: Rc<OwnedFd>,
    pub(crate) id: u64,
    pub(crate) thread: u32,
    pub(crate) number: libc::c_long,
    pub(crate) arguments: [u64; 6],
}

/// How a call ends.
pub(crate) enum Answer {
    Return(u32),
    /// The kernel carries it out. That is sound only if it is harmless whatever its pointers and
    /// descriptors turn out to hold.
    Continue,
    /// It has been answered, or will be.
    Elsewhere,
}

pub(crate) fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn control<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> Result<u32> {
    // SAFETY: each caller passes the structure that its request is defined to take.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut *argument) })
}

impl Listener {
    pub(crate) fn new(listener: OwnedFd) -> Self {
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: it takes the flags by value. From Linux 6.6 this hands the CPU straight over.
        unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(listener.into())
    }

    /// `None` if the caller has died meanwhile.
    pub(crate) fn receive(&self) -> Option<Call> {
        // SAFETY: it is all integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
        control(&self.0, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call).ok()?;
        Some(Call {
            listener: self.0.clone(),
            id: call.id,
            thread: call.pid,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Call {
    pub(crate) fn int(&self, position: usize) -> i32 {
        self.arguments[position] as i32
    }

    pub(crate) fn answer(&self, answer: Result<Answer>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Elsewhere) => return,
            Ok(Answer::Return(value)) => (value.into(), 0, 0),
            Ok(Answer::Continue) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(errno) => (0, -errno.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response).ok();
    }

    /// Fails if the caller has gone, in which case its ID may be another process's by now. Call it
    /// after looking into `/proc`, and before acting on what was found.
    pub(crate) fn confirm(&self) -> Result<()> {
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id }).map(drop)
    }

    /// Gives the caller a copy of `file`, in place of descriptor `replacing` if that is given.
    pub(crate) fn give(
        &self,
        file: &OwnedFd,
        replacing: Option<i32>,
        close_on_exec: bool,
    ) -> Result<u32> {
        let mut request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: replacing.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd() as u32,
            newfd: replacing.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    fn read_some(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let memory = File::open(format!("/proc/{}/mem", self.thread)).map_err(errno)?;
        let mut bytes = vec![0; length];
        let read = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(read);
        self.confirm().map(|()| bytes)
    }

    /// The bytes that an argument points to.
    pub(crate) fn bytes(&self, position: usize, length: usize) -> Result<Vec<u8>> {
        let bytes = self.read_some(self.arguments[position], length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// The string that an argument points to.
    pub(crate) fn text(&self, position: usize) -> Result<OsString> {
        let mut bytes = self.read_some(self.arguments[position], PATH_MAX)?;
        bytes.truncate(bytes.iter().position(|byte| *byte == 0).ok_or(Errno::NAMETOOLONG)?);
        Ok(OsString::from_vec(bytes))
    }

    fn descriptor_path(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread).into(),
        }
    }

    /// The inode of the socket that the caller holds as its first argument.
    pub(crate) fn socket(&self) -> Result<u64> {
        let file = fs::metadata(self.descriptor_path(self.int(0))).map_err(|_| Errno::BADF)?;
        if file.mode() & libc::S_IFMT == libc::S_IFSOCK {
            Ok(file.ino())
        } else {
            Err(Errno::NOTSOCK)
        }
    }

    /// Whether that socket is closed on exec.
    pub(crate) fn socket_closes_on_exec(&self) -> bool {
        let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.thread, self.int(0)))
            .unwrap_or_default();
        let flags = info
            .lines()
            .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags.is_some_and(|flags| flags & libc::O_CLOEXEC != 0)
    }

    /// A handle on what `path` means to the caller, from its descriptor `from`. An empty path means
    /// that descriptor itself.
    pub(crate) fn open(&self, from: i32, path: &Path, follow: bool) -> Result<Opened> {
        let own = OWN_FILES.iter().find_map(|(prefix, meant)| {
            Some(Path::new(meant).join(path.strip_prefix(prefix).ok()?))
        });
        let is_empty = path.as_os_str().is_empty();
        let is_callers = is_empty || own.as_deref().and_then(Path::parent) == Some("fd".as_ref());
        let full = match own {
            Some(rest) => Path::new("/proc").join(self.thread.to_string()).join(rest.components()),
            None if is_empty => self.descriptor_path(from),
            None => self.descriptor_path(from).join(path),
        };
        let flags = if follow || is_empty { OFlags::empty() } else { OFlags::NOFOLLOW };
        let file = rustix::fs::open(full, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let path = fs::read_link(&handle).map_err(errno)?;
        self.confirm().map(|()| Opened { file, handle, path, is_callers })
    }
}

/// A file that is held, so that what is checked is what is acted on.
pub(crate) struct Opened {
    pub(crate) file: OwnedFd,
    /// A path that leads to this very file.
    pub(crate) handle: PathBuf,
    /// Where it lies.
    pub(crate) path: PathBuf,
    /// The caller named it by a descriptor of its own. The broker can also reach other programs'.
    pub(crate) is_callers: bool,
}
