//! TCP: a command may reach its own listeners, and needs the gate's word for anything else.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::{self, sockopt};

use super::sockets::{begin_connecting, check_tie, inode, is_blocking, renew};
use super::{Broker, listeners};
use crate::notify::{Answer, Call};
use crate::{Need, PROXY, Reply, Report};

const DNS: u16 = 53;

fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into()
}

/// 127.0.0.1, as a socket of the same family as `like` writes it.
fn loopback(like: SocketAddr, port: u16) -> SocketAddr {
    let address = if like.is_ipv4() {
        IpAddr::V4(Ipv4Addr::LOCALHOST)
    } else {
        Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
    };
    SocketAddr::new(address, port)
}

/// Where a connection to `address` goes. To the kernel an unspecified address means loopback.
fn destination(address: SocketAddr) -> SocketAddr {
    let ip = match address.ip().to_canonical() {
        IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, address.port())
}

impl Broker<'_> {
    pub(super) fn connect_tcp(&mut self, call: &Call, written: SocketAddr) -> Result<Answer> {
        let (old, copy) = self.sockets.copy_for(call)?;
        let address = destination(written);
        // Written out, so that the kernel cannot read it any other way than the gate did.
        let written = match address.ip() {
            IpAddr::V4(ip) if written.is_ipv6() => (ip.to_ipv6_mapped(), address.port()).into(),
            _ => address,
        };
        let mut listener = None;
        if address.ip().is_loopback() && address != PROXY {
            let found = listeners::on(address)?;
            listener =
                found.iter().copied().find(|inode| !self.sockets.tcp_listeners.contains(inode));
            match (found.is_empty(), listener) {
                (false, None) => return self.start_connection(call, old, None, written),
                // A test that waits for its server to come up has been denied nothing.
                (true, _) if address.port() != DNS => return Err(Errno::CONNREFUSED),
                _ => {}
            }
        }
        // The host knows a redirected connection by its port.
        if local_address(copy)?.port() == 0 {
            net::bind(
                copy,
                &SocketAddr::new(
                    if written.is_ipv4() {
                        Ipv4Addr::UNSPECIFIED.into()
                    } else {
                        Ipv6Addr::UNSPECIFIED.into()
                    },
                    0,
                ),
            )?;
        }
        let need = Need::Connect { address, from_port: local_address(copy)?.port(), listener };
        self.ask(call, need, move |broker, call, reply| {
            if let Reply::Redirect(port) = reply {
                return broker.start_connection(call, old, None, loopback(written, port));
            }
            reply.allows()?;
            let untied = renew(broker.sockets.copies.get(&old).ok_or(Errno::BADF)?)?;
            broker.start_connection(call, old, Some(untied), written)
        })
    }

    /// Connects the socket `old`, or a `replacement` that then takes its place.
    fn start_connection(
        &mut self,
        call: &Call,
        old: u64,
        replacement: Option<OwnedFd>,
        address: SocketAddr,
    ) -> Result<Answer> {
        let socket = match replacement {
            Some(socket) => self.sockets.swap(call, old, &socket).map(|()| socket)?,
            None => self.sockets.copies.remove(&old).ok_or(Errno::BADF)?,
        };
        let (inode, waits) = (inode(&socket)?, is_blocking(&socket)?);
        // If it fails there is no second try: an untied socket must never be made to listen.
        match begin_connecting(&socket, &address) {
            Err(Errno::INPROGRESS) => {
                self.sockets.connecting.insert(inode, (socket, waits.then(|| call.clone())));
                if waits { Ok(Answer::Elsewhere) } else { Err(Errno::INPROGRESS) }
            }
            Err(error) => {
                self.sockets.note_failure(inode);
                Err(error)
            }
            Ok(()) => Ok(Answer::Return(0)),
        }
    }

    pub(super) fn finish_connections(&mut self) {
        let is_done = |_: &u64, (socket, _): &mut (OwnedFd, _)| {
            let now = Timespec::default();
            rustix::event::poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&now)) != Ok(0)
        };
        for (inode, (socket, call)) in
            self.sockets.connecting.extract_if(is_done).collect::<Vec<_>>()
        {
            if net::getpeername(&socket).is_err() {
                self.sockets.note_failure(inode);
            }
            // Reading the error clears it, so one that does not wait here reads it itself.
            if let Some(call) = call {
                call.answer(sockopt::socket_error(&socket).flatten().map(|()| Answer::Return(0)));
            }
        }
    }

    pub(super) fn bind_tcp(&mut self, call: &Call, address: SocketAddr) -> Result<Answer> {
        if address.port() == 0 {
            return Ok(Answer::Continue);
        }
        // A program finds a free port by binding a socket and closing it, and the copy lives on.
        if self
            .sockets
            .copies
            .values()
            .any(|copy| local_address(copy).is_ok_and(|bound| bound.port() == address.port()))
        {
            self.sockets.sweep();
        }
        let (old, _) = self.sockets.copy_for(call).map_err(|_| Errno::INVAL)?;
        if address.ip().to_canonical().is_loopback() {
            return Ok(Answer::Continue);
        }
        self.ask(call, Need::Listen(address.port()), move |broker, call, reply| {
            if reply.allows().is_err() {
                return Ok(Answer::Continue);
            }
            // Once bound to a port by number, a socket keeps it for good.
            let untied = renew(broker.sockets.copies.get(&old).ok_or(Errno::BADF)?)?;
            net::bind(&untied, &address)?;
            broker.sockets.swap(call, old, &untied)?;
            broker.sockets.copies.insert(inode(&untied)?, untied);
            Ok(Answer::Return(0))
        })
    }

    pub(super) fn listen_tcp(&mut self, call: &Call, inode: u64) -> Result<()> {
        let copy = self.sockets.copies.get(&inode).ok_or(Errno::BADF)?;
        // SO_REUSEPORT would let it share another program's port, and take its connections.
        if sockopt::socket_reuseport(copy)? {
            let others = listeners::on(destination(local_address(copy)?))?;
            if others.iter().any(|other| !self.sockets.tcp_listeners.contains(other)) {
                return Err(Errno::ADDRINUSE);
            }
        }
        // Again afterwards, when a `bind` in another thread can no longer change it.
        check_tie(copy).and_then(|()| net::listen(copy, call.int(1)))?;
        check_tie(copy).inspect_err(|_| _ = net::shutdown(copy, net::Shutdown::Both))?;
        self.sockets.tcp_listeners.insert(inode);
        self.host.report(&Report::Listening(inode));
        Ok(())
    }
}
