//! The line between the host and one supervisor, from both ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};
use tokio::net::UnixDatagram;

use crate::message::{self, MAX_MESSAGE};
use crate::{Confinement, Order, Plan, Report};

/// What a supervisor is made for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// `None` runs its command without a sandbox.
    pub(crate) confinement: Option<Confinement>,
    /// It stays for another command.
    pub(crate) reusable: bool,
}

/// The host's end. When it is dropped, the command is killed and the supervisor leaves.
#[derive(Debug)]
pub struct Lifeline {
    socket: UnixDatagram,
    pub(crate) terms: Terms,
    has_waited: bool,
}

impl Lifeline {
    pub(crate) fn new(socket: OwnedFd, terms: Terms) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self { socket: UnixDatagram::from_std(socket.into())?, terms, has_waited: false })
    }

    /// Has a supervisor that has been waiting check itself, while the caller works out the plan.
    pub(crate) fn wake(mut self) -> Option<Self> {
        self.has_waited = true;
        message::send(&self.socket, &Order::Check, &[]).ok().map(|()| self)
    }

    /// Has a command started with the given standard input, output and error, and returns the first
    /// report.
    pub async fn start(&self, plan: &Plan, streams: &[OwnedFd; 3]) -> io::Result<Option<Report>> {
        let mut file = File::from(rustix::fs::memfd_create("plan", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(plan)?)?;
        let passed = [file.as_fd(), streams[0].as_fd(), streams[1].as_fd(), streams[2].as_fd()];
        match message::send(&self.socket, &Order::Start, &passed) {
            Ok(()) => Ok(self.receive().await),
            Err(error) if message::is_closed(&error) => {
                Ok(self.has_waited.then_some(Report::Stale))
            }
            Err(error) => Err(error),
        }
    }

    /// The next report. `None` once the supervisor has gone.
    pub async fn receive(&self) -> Option<Report> {
        loop {
            self.socket.readable().await.ok()?;
            let mut message = Vec::with_capacity(MAX_MESSAGE);
            match self.socket.try_recv_buf(&mut message) {
                // The second comes once, ahead of the last reports, if an order was left unread.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionReset
                    ) => {}
                _ => return serde_json::from_slice(&message).ok(),
            }
        }
    }

    /// Gives an order. One that comes too late is of no consequence.
    pub async fn send(&self, order: &Order) {
        if let Ok(message) = serde_json::to_vec(order) {
            self.socket.send(&message).await.ok();
        }
    }
}

/// The supervisor's end.
pub(crate) struct Host(pub(crate) OwnedFd);

impl Host {
    pub(crate) fn report(&self, report: &Report) -> bool {
        message::send(self, report, &[]).is_ok()
    }

    /// The next order, with the descriptors that came with it. `None` once the host has let go.
    pub(crate) fn receive(&self) -> Option<(Order, Vec<OwnedFd>)> {
        message::receive(self)
    }
}

impl AsFd for Host {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
