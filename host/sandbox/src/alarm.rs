//! Waiting for a time of day. An ordinary timer stands still while the machine sleeps, and does not
//! notice when the clock is set.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A timer that goes by the wall clock.
#[derive(Debug)]
pub struct Alarm(AsyncFd<OwnedFd>);

impl Alarm {
    /// Makes one, inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = time::timerfd_create(TimerfdClockId::Realtime, flags)?;
        // SAFETY: the descriptor is owned, and is never replaced.
        Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
    }

    /// Waits until the time `since_epoch`, or until the clock is set or the machine wakes.
    pub async fn wait(&self, since_epoch: Duration) -> io::Result<()> {
        let it_value = Timespec::try_from(since_epoch).map_err(io::Error::other)?;
        let setting = Itimerspec { it_value, it_interval: Timespec::default() };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        match time::timerfd_settime(&self.0, flags, &setting) {
            Err(Errno::CANCELED) => return Ok(()),
            set => set?,
        };
        let read = |timer: &OwnedFd| match rustix::io::read(timer, &mut [0; 8]) {
            Ok(_) | Err(Errno::CANCELED) => Ok(()),
            Err(errno) => Err(errno.into()),
        };
        self.0.async_io(Interest::READABLE, read).await
    }
}
