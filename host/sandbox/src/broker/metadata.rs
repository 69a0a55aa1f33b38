//! Changes of mode, owner, times and attributes, which Landlock does not see.

use std::ffi::OsString;
use std::path::Path;

use libc::c_long;
use rustix::fs::{
    self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use super::Broker;
use crate::Need;
use crate::notify::{Answer, Call, Opened};

const FCHMODAT2: c_long = 452;
const MAX_ATTRIBUTE: usize = 64 << 10;

pub(crate) const CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

enum Change {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Times(Timestamps),
    SetAttribute(OsString, Vec<u8>, XattrFlags),
    RemoveAttribute(OsString),
    Size(u64),
}

impl Broker<'_> {
    pub(super) fn change_metadata(&mut self, call: &Call) -> Result<Answer> {
        let (target, change) = decode(call)?;
        let stat = fs::fstat(&target.file)?;
        // No rule can be about a pipe, a socket or a file with no name left.
        let is_nameless = target.path.is_relative() || stat.st_nlink == 0;
        if (is_nameless && target.is_callers) || self.files.is_writable(&target.path) {
            return change.apply(&target);
        }
        // Programs set the mode of whatever they write to, and that may be /dev/null or a terminal.
        if FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
            || target.path.starts_with("/dev/shm")
        {
            return Err(Errno::PERM);
        }
        self.ask(call, Need::Change(target.path.clone()), move |_, _, reply| {
            reply.allows().and_then(|()| change.apply(&target))
        })
    }
}

fn decode(call: &Call) -> Result<(Opened, Change)> {
    let open = |from, position, flags: i32| {
        let path = call.text(position)?;
        if path.is_empty() && flags & libc::AT_EMPTY_PATH == 0 {
            return Err(Errno::NOENT);
        }
        call.open(from, Path::new(&path), flags & libc::AT_SYMLINK_NOFOLLOW == 0)
    };
    let by_path = || open(libc::AT_FDCWD, 0, 0);
    let by_link = || open(libc::AT_FDCWD, 0, libc::AT_SYMLINK_NOFOLLOW);
    let by_descriptor =
        || call.open(call.int(0).max(-1), Path::new(""), true).map_err(|_| Errno::BADF);
    // A null path means the descriptor itself to the calls that set times.
    let at =
        |flags| if call.arguments[1] == 0 { by_descriptor() } else { open(call.int(0), 1, flags) };

    let mode = |position| Change::Mode(Mode::from_bits_truncate(call.int(position) as u32));
    let id = |position| Some(call.int(position) as u32).filter(|id| *id != u32::MAX);
    let owner = |position| {
        Change::Owner(id(position).map(Uid::from_raw), id(position + 1).map(Gid::from_raw))
    };
    let set = || match call.arguments[3] as usize {
        size @ ..=MAX_ATTRIBUTE => Ok(Change::SetAttribute(
            call.text(1)?,
            call.bytes(2, size)?,
            XattrFlags::from_bits_retain(call.int(4) as u32),
        )),
        _ => Err(Errno::TOOBIG),
    };
    let remove = || call.text(1).map(Change::RemoveAttribute);
    Ok(match call.number {
        libc::SYS_fchmod => (by_descriptor()?, mode(1)),
        libc::SYS_fchmodat => (at(0)?, mode(2)),
        FCHMODAT2 => (at(call.int(3))?, mode(2)),
        libc::SYS_fchown => (by_descriptor()?, owner(1)),
        libc::SYS_fchownat => (at(call.int(4))?, owner(2)),
        libc::SYS_utimensat => (at(call.int(3))?, times(call, 2, Some(1))?),
        libc::SYS_setxattr => (by_path()?, set()?),
        libc::SYS_lsetxattr => (by_link()?, set()?),
        libc::SYS_fsetxattr => (by_descriptor()?, set()?),
        libc::SYS_removexattr => (by_path()?, remove()?),
        libc::SYS_lremovexattr => (by_link()?, remove()?),
        libc::SYS_fremovexattr => (by_descriptor()?, remove()?),
        libc::SYS_truncate => (by_path()?, Change::Size(call.arguments[1])),
        #[cfg(target_arch = "x86_64")]
        number => match number {
            libc::SYS_chmod => (by_path()?, mode(1)),
            libc::SYS_chown => (by_path()?, owner(1)),
            libc::SYS_lchown => (by_link()?, owner(1)),
            libc::SYS_utime => (by_path()?, times(call, 1, None)?),
            libc::SYS_utimes => (by_path()?, times(call, 1, Some(1000))?),
            libc::SYS_futimesat => (at(0)?, times(call, 2, Some(1000))?),
            _ => return Err(Errno::NOSYS),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return Err(Errno::NOSYS),
    })
}

/// Two times, each in seconds and, if `nanos_per_unit` is given, a fraction. Null means now.
fn times(call: &Call, position: usize, nanos_per_unit: Option<i64>) -> Result<Change> {
    let mut times = [Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }; 2];
    if call.arguments[position] != 0 {
        let bytes = call.bytes(position, if nanos_per_unit.is_some() { 32 } else { 16 })?;
        let mut numbers = bytes.as_chunks().0.iter().map(|number| i64::from_ne_bytes(*number));
        for time in &mut times {
            time.tv_sec = numbers.next().unwrap_or(0);
            time.tv_nsec = nanos_per_unit
                .and_then(|unit| Some(numbers.next()?.saturating_mul(unit)))
                .unwrap_or(0);
        }
    }
    Ok(Change::Times(Timestamps { last_access: times[0], last_modification: times[1] }))
}

impl Change {
    /// Following the handle's link leads to the very file, and stops there even if that is a link.
    fn apply(&self, target: &Opened) -> Result<Answer> {
        let file = &target.handle;
        match self {
            Change::Mode(mode) => fs::chmod(file, *mode),
            Change::Owner(user, group) => fs::chown(file, *user, *group),
            Change::Times(times) => fs::utimensat(CWD, file, times, AtFlags::empty()),
            Change::SetAttribute(name, value, flags) => fs::setxattr(file, name, value, *flags),
            Change::RemoveAttribute(name) => fs::removexattr(file, name),
            Change::Size(size) => fs::open(file, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())
                .and_then(|file| fs::ftruncate(file, *size)),
        }
        .map(|()| Answer::Return(0))
    }
}
