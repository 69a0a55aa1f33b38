//! Unix sockets: a command may reach its own, and needs the gate's word for any other.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::net::{self, SocketAddrUnix, sockopt};

use super::Broker;
use super::sockets::{Address, begin_connecting, is_blocking, renew};
use crate::Need;
use crate::notify::{Answer, Call, Opened};

/// libc looks for these on its own. They seem absent, which is no denial.
const PROBED: [&str; 7] = [
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd/userdb",
    "/run/systemd/resolve",
    "/var/lib/sss",
    "/run/avahi-daemon",
    "/dev/log",
];

/// What a listener is known by.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Name {
    /// Device and inode.
    File(u64, u64),
    Abstract(Vec<u8>),
}

/// A connection that has been permitted.
pub(super) struct Queued {
    call: Call,
    old: u64,
    socket: OwnedFd,
    address: SocketAddrUnix,
    /// Keeps the address meaning what it meant.
    _file: Option<Opened>,
    /// It was permitted as being to the command's own listener.
    own: bool,
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn file_name(file: &Opened) -> Result<Name> {
    let stat = rustix::fs::fstat(&file.file)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Socket => Ok(Name::File(stat.st_dev, stat.st_ino)),
        _ => Err(Errno::CONNREFUSED),
    }
}

impl Broker<'_> {
    pub(super) fn listen_unix(&mut self, call: &Call, inode: u64) -> Result<()> {
        let copy = self.sockets.copies.get(&inode).ok_or(Errno::BADF)?;
        net::listen(copy, call.int(1))?;
        self.sockets.has_listened = true;
        let address = SocketAddrUnix::try_from(net::getsockname(copy)?)?;
        let name = match (address.abstract_name(), address.path_bytes()) {
            (Some(name), _) => Some(Name::Abstract(name.to_vec())),
            (_, Some(path)) => call
                .open(libc::AT_FDCWD, &path_of(path), false)
                .and_then(|file| file_name(&file))
                .ok(),
            _ => None,
        };
        self.sockets.unix_listeners.extend(name);
        Ok(())
    }

    pub(super) fn connect_unix(&mut self, call: &Call, address: Address) -> Result<Answer> {
        let (old, copy) = self.sockets.copy_for(call)?;
        let socket = renew(copy)?;
        let (name, shown, address, file) = match address {
            Address::Abstract(name) => {
                let shown = format!("@{}", String::from_utf8_lossy(&name)).into();
                (
                    Name::Abstract(name.clone()),
                    shown,
                    SocketAddrUnix::new_abstract_name(&name)?,
                    None,
                )
            }
            Address::Path(path) if !PROBED.iter().any(|probed| path.starts_with(probed)) => {
                let file = call.open(libc::AT_FDCWD, &path, true)?;
                (
                    file_name(&file)?,
                    file.path.clone(),
                    SocketAddrUnix::new(&file.handle)?,
                    Some(file),
                )
            }
            _ => return Err(Errno::NOENT),
        };
        let own = self.sockets.unix_listeners.contains(&name);
        let connection = Queued { call: call.clone(), old, socket, address, _file: file, own };
        if own {
            return self.try_unix_connection(connection);
        }
        self.ask(call, Need::ConnectUnix(shown), |broker, _, reply| {
            reply.allows().and_then(|()| broker.try_unix_connection(connection))
        })
    }

    /// A name can be made to lead elsewhere, so the connection is made on a socket that the command
    /// does not hold yet, and is handed over only if the right listener is at its other end.
    fn try_unix_connection(&mut self, connection: Queued) -> Result<Answer> {
        match begin_connecting(&connection.socket, &connection.address) {
            Err(Errno::AGAIN) if is_blocking(&connection.socket)? => {
                self.sockets.queued.push(connection);
                return Ok(Answer::Elsewhere);
            }
            connected => connected?,
        }
        // The kernel names whoever called `listen`, and for the command that is this process.
        if connection.own
            && sockopt::socket_peercred(&connection.socket)?.pid != rustix::process::getpid()
        {
            return Err(Errno::ACCESS);
        }
        self.sockets
            .swap(&connection.call, connection.old, &connection.socket)
            .map(|()| Answer::Return(0))
    }

    pub(super) fn retry_unix_connections(&mut self) {
        for connection in std::mem::take(&mut self.sockets.queued) {
            let call = connection.call.clone();
            call.answer(call.confirm().and_then(|()| self.try_unix_connection(connection)));
        }
    }
}
