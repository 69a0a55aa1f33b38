//! The command's sockets. The broker makes each one, and keeps a copy until it is connected or
//! listening: without `pidfd_getfd` there is no other way to act on it. A copy kept longer would
//! hide the end of the stream.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, getrlimit};

use super::Broker;
use super::unix::{Name, Queued};
use crate::notify::{Answer, Call};
use crate::{check, tree};

/// Past this many copies, those that the command has closed are looked for.
const SWEEP_AT: usize = 64;
const MAX_FAILED: usize = 1024;

/// The options that carry over when one socket takes another's place.
const OPTIONS: [(i32, i32); 13] = [
    (libc::SOL_SOCKET, libc::SO_REUSEADDR),
    (libc::SOL_SOCKET, libc::SO_REUSEPORT),
    (libc::SOL_SOCKET, libc::SO_KEEPALIVE),
    (libc::SOL_SOCKET, libc::SO_LINGER),
    (libc::SOL_SOCKET, libc::SO_RCVTIMEO),
    (libc::SOL_SOCKET, libc::SO_SNDTIMEO),
    (libc::SOL_SOCKET, libc::SO_PASSCRED),
    (libc::IPPROTO_IPV6, libc::IPV6_V6ONLY),
    (libc::IPPROTO_TCP, libc::TCP_NODELAY),
    (libc::IPPROTO_TCP, libc::TCP_KEEPIDLE),
    (libc::IPPROTO_TCP, libc::TCP_KEEPINTVL),
    (libc::IPPROTO_TCP, libc::TCP_KEEPCNT),
    (libc::IPPROTO_TCP, libc::TCP_USER_TIMEOUT),
];

#[derive(Default)]
pub(super) struct Sockets {
    /// By inode.
    pub(super) copies: HashMap<u64, OwnedFd>,
    sweep_at: usize,
    /// TCP connections under way, each with its call if that waits for it.
    pub(super) connecting: HashMap<u64, (OwnedFd, Option<Call>)>,
    /// The latest whose connection failed, which must not pass for connected.
    failed: VecDeque<u64>,
    /// Unix connections whose listener has a full backlog.
    pub(super) queued: Vec<Queued>,
    /// The inodes of the TCP sockets that the command has listened on.
    pub(super) tcp_listeners: HashSet<u64>,
    pub(super) has_listened: bool,
    pub(super) unix_listeners: HashSet<Name>,
}

pub(super) enum Address {
    Inet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
}

pub(super) fn inode(socket: &OwnedFd) -> Result<u64> {
    Ok(rustix::fs::fstat(socket)?.st_ino)
}

pub(super) fn is_blocking(socket: &OwnedFd) -> Result<bool> {
    Ok(!rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))
}

/// Calls `connect` without blocking, whatever the socket's own setting.
pub(super) fn begin_connecting(
    socket: &OwnedFd,
    address: &impl net::addr::SocketAddrArg,
) -> Result<()> {
    let blocking = is_blocking(socket)?;
    rustix::io::ioctl_fionbio(socket, true)?;
    let result = net::connect(socket, address);
    rustix::io::ioctl_fionbio(socket, !blocking).and(result)
}

/// Fails for a socket that is tied to another interface than loopback. `bind` with a link-local
/// address does that to it, with no capability and even when it fails.
pub(super) fn check_tie(socket: &OwnedFd) -> Result<()> {
    const LOOPBACK: i32 = 1;
    let (mut index, mut length) = (0i32, 4);
    // SAFETY: the length is that of the number.
    check(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_BINDTOIFINDEX,
            (&raw mut index).cast(),
            &mut length,
        )
    })?;
    if matches!(index, 0 | LOOPBACK) { Ok(()) } else { Err(Errno::ACCESS) }
}

/// A new socket like `old`, but not tied to loopback.
pub(super) fn renew(old: &OwnedFd) -> Result<OwnedFd> {
    let blocking = if is_blocking(old)? { SocketFlags::empty() } else { SocketFlags::NONBLOCK };
    let new = net::socket_with(
        sockopt::socket_domain(old)?,
        sockopt::socket_type(old)?,
        blocking | SocketFlags::CLOEXEC,
        None,
    )?;
    for (level, name) in OPTIONS {
        let (mut value, mut length) = ([0u8; 16], 16);
        // SAFETY: the length is that of the buffer, and then what the kernel put in it.
        unsafe {
            if libc::getsockopt(
                old.as_raw_fd(),
                level,
                name,
                value.as_mut_ptr().cast(),
                &mut length,
            ) == 0
            {
                libc::setsockopt(new.as_raw_fd(), level, name, value.as_ptr().cast(), length);
            }
        }
    }
    Ok(new)
}

impl Sockets {
    pub(super) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.connecting.values().map(|(socket, _)| PollFd::new(socket, PollFlags::OUT))
    }

    /// Only streams: a datagram socket could send anywhere without a call that the filter can read.
    pub(super) fn make(&mut self, call: &Call) -> Result<Answer> {
        let (family, kind, protocol) = (call.int(0), call.int(1) & 0xf, call.int(2));
        match (family, kind, protocol) {
            // It lists the machine's interfaces, and can change nothing without a capability.
            (libc::AF_NETLINK, _, libc::NETLINK_ROUTE) => return Ok(Answer::Continue),
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _) => {}
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {}
            // Programs try MPTCP first, and fall back on this error.
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, _) => {
                return Err(Errno::PROTONOSUPPORT);
            }
            (libc::AF_UNIX | libc::AF_INET | libc::AF_INET6, ..) => return Err(Errno::ACCESS),
            _ => return Err(Errno::AFNOSUPPORT),
        }
        let flags = SocketFlags::from_bits_retain((call.int(1) & libc::SOCK_NONBLOCK) as u32)
            | SocketFlags::CLOEXEC;
        let socket = net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind as u32),
            flags,
            None,
        )?;
        if family != libc::AF_UNIX {
            // Undoing this takes a capability.
            // SAFETY: the length is that of the name.
            check(unsafe {
                libc::setsockopt(
                    socket.as_raw_fd(),
                    libc::SOL_SOCKET,
                    libc::SO_BINDTODEVICE,
                    c"lo".as_ptr().cast(),
                    2,
                )
            })?;
        }
        // The supervisor needs descriptors of its own to find what it has to kill.
        let most = (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4) as usize;
        if self.held() >= SWEEP_AT.max(self.sweep_at).min(most) {
            self.sweep();
        }
        if self.held() >= most {
            return Err(Errno::MFILE);
        }
        let descriptor = call.give(&socket, None, call.int(1) & libc::SOCK_CLOEXEC != 0)?;
        self.copies.insert(inode(&socket)?, socket);
        Ok(Answer::Return(descriptor))
    }

    fn held(&self) -> usize {
        self.copies.len() + self.connecting.len() + self.queued.len()
    }

    pub(super) fn note_failure(&mut self, inode: u64) {
        self.failed.truncate(MAX_FAILED - 1);
        self.failed.push_front(inode);
    }

    /// Drops the copies of sockets that no process of the command holds any more.
    pub(super) fn sweep(&mut self) {
        let descriptors = tree::descendants()
            .into_iter()
            .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")))
            .flatten();
        let held = descriptors.filter_map(|entry| {
            let target = fs::read_link(entry.ok()?.path()).ok()?;
            target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
        });
        let held: HashSet<u64> = held.collect();
        self.copies.retain(|inode, _| held.contains(inode));
        self.connecting.retain(|inode, _| held.contains(inode));
        self.sweep_at = 2 * self.held();
    }

    /// The copy of the socket that is the call's first argument, with its inode.
    pub(super) fn copy_for(&self, call: &Call) -> Result<(u64, &OwnedFd)> {
        let inode = call.socket()?;
        match self.copies.get(&inode) {
            Some(copy) => Ok((inode, copy)),
            None if self.connecting.contains_key(&inode) => Err(Errno::ALREADY),
            None if self.failed.contains(&inode) => Err(Errno::CONNREFUSED),
            None => Err(Errno::ISCONN),
        }
    }

    /// Puts `new` in the place of the call's socket.
    pub(super) fn swap(&mut self, call: &Call, old: u64, new: &OwnedFd) -> Result<()> {
        call.give(new, Some(call.int(0)), call.socket_closes_on_exec())?;
        self.copies.remove(&old);
        Ok(())
    }
}

impl Address {
    /// The address that the call's second and third arguments give.
    fn of(call: &Call) -> Result<Self> {
        let bytes = match call.int(2) {
            length @ 2..=128 => call.bytes(1, length as usize)?,
            _ => return Err(Errno::INVAL),
        };
        let port = || u16::from_be_bytes([bytes[2], bytes[3]]);
        let part = |range| bytes.get(range).ok_or(Errno::INVAL);
        Ok(match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            libc::AF_INET => {
                let address = Ipv4Addr::from(*part(4..16)?.first_chunk::<4>().ok_or(Errno::INVAL)?);
                Address::Inet((address, port()).into())
            }
            libc::AF_INET6 => {
                let address =
                    Ipv6Addr::from(*part(8..24)?.first_chunk::<16>().ok_or(Errno::INVAL)?);
                Address::Inet((address, port()).into())
            }
            libc::AF_UNIX => match &bytes[2..] {
                [] => return Err(Errno::INVAL),
                [0, name @ ..] => Address::Abstract(name.to_vec()),
                path => Address::Path(super::unix::path_of(
                    path.split(|byte| *byte == 0).next().unwrap_or(path),
                )),
            },
            _ => return Err(Errno::AFNOSUPPORT),
        })
    }
}

impl Broker<'_> {
    pub(super) fn connect(&mut self, call: &Call) -> Result<Answer> {
        match Address::of(call)? {
            Address::Inet(address) => self.connect_tcp(call, address),
            address => self.connect_unix(call, address),
        }
    }

    /// Letting the kernel bind is harmless: Landlock judges a Unix socket's path, and only the
    /// broker makes a socket listen, once it has seen that the tie to loopback stands.
    pub(super) fn bind(&mut self, call: &Call) -> Result<Answer> {
        match Address::of(call) {
            Ok(Address::Inet(address)) => return self.bind_tcp(call, address),
            // A copy of a socket that the command has closed may still hold the name.
            Ok(Address::Abstract(_)) if self.sockets.copies.len() > 1 => self.sockets.sweep(),
            _ => {}
        }
        Ok(Answer::Continue)
    }

    pub(super) fn listen(&mut self, call: &Call) -> Result<Answer> {
        let (inode, copy) = match self.sockets.copy_for(call) {
            // It is listening already, or is connected. Either way its backlog stays as it is.
            Err(Errno::ISCONN) => return Ok(Answer::Return(0)),
            found => found?,
        };
        match sockopt::socket_domain(copy)? {
            AddressFamily::UNIX => self.listen_unix(call, inode)?,
            _ => self.listen_tcp(call, inode)?,
        }
        self.sockets.copies.remove(&inode);
        Ok(Answer::Return(0))
    }
}
