//! The broker: carries out, for the command, the calls that Landlock cannot judge.
//!
//! It runs in the supervisor, with the command's user and view of the files and no capability. It
//! never blocks: a call that waits for the gate or for a connection is put aside.

pub(crate) mod listeners;
pub(crate) mod metadata;
mod sockets;
mod tcp;
mod unix;

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use self::sockets::Sockets;
use crate::lifeline::Host;
use crate::notify::{Answer, Call, Listener};
use crate::{Files, Need, Reply, Report, filter, tree};

/// The calls that may wait for the gate at once.
const MAX_WAITING: usize = 256;

/// What is left to do for a call once the gate has answered.
type Sequel = Box<dyn FnOnce(&mut Broker<'_>, &Call, Reply) -> Result<Answer>>;

pub(crate) struct Broker<'a> {
    listener: Listener,
    files: &'a Files,
    host: &'a Host,
    sockets: Sockets,
    waiting: HashMap<u64, (Call, Sequel)>,
    /// Every process has begun to exit. The listener is always ready from then on.
    is_deserted: bool,
}

impl<'a> Broker<'a> {
    pub(crate) fn new(listener: OwnedFd, files: &'a Files, host: &'a Host) -> Self {
        Self {
            listener: Listener::new(listener),
            files,
            host,
            sockets: Sockets::default(),
            waiting: HashMap::new(),
            is_deserted: false,
        }
    }

    /// What to wait for. The listener is first.
    pub(crate) fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let all = [PollFd::new(&self.listener, PollFlags::IN)]
            .into_iter()
            .chain(self.sockets.interests());
        all.filter(|_| !self.is_deserted)
    }

    /// Whether something is pending that no descriptor will announce.
    pub(crate) fn must_retry(&self) -> bool {
        !self.sockets.queued.is_empty()
    }

    /// Whether a Unix socket has this process as its listener. The broker knows a command's own by
    /// that, so a later command would pass for the owner of this one.
    pub(crate) fn has_listened(&self) -> bool {
        self.sockets.has_listened
    }

    /// `listener` is what the listener is ready for.
    pub(crate) fn advance(&mut self, listener: PollFlags) {
        self.is_deserted |= listener.contains(PollFlags::HUP);
        self.finish_connections();
        self.retry_unix_connections();
        if let Some(call) =
            listener.contains(PollFlags::IN).then(|| self.listener.receive()).flatten()
        {
            call.answer(self.handle(&call));
        }
    }

    pub(crate) fn resume(&mut self, number: u64, reply: Reply) {
        if let Some((call, sequel)) = self.waiting.remove(&number) {
            call.answer(call.confirm().and_then(|()| sequel(self, &call, reply)));
        }
    }

    fn ask(
        &mut self,
        call: &Call,
        need: Need,
        sequel: impl FnOnce(&mut Broker<'_>, &Call, Reply) -> Result<Answer> + 'static,
    ) -> Result<Answer> {
        if self.waiting.len() >= MAX_WAITING {
            return Err(Errno::NOBUFS);
        }
        if !self.host.report(&Report::Needs(call.id, need)) {
            return Err(Errno::ACCESS);
        }
        self.waiting.insert(call.id, (call.clone(), Box::new(sequel)));
        Ok(Answer::Elsewhere)
    }

    fn handle(&mut self, call: &Call) -> Result<Answer> {
        const PROCESS: i32 = libc::PRIO_PROCESS as i32;
        const IO_PROCESS: i32 = 1;
        match call.number {
            libc::SYS_socket => self.sockets.make(call),
            libc::SYS_connect => self.connect(call),
            libc::SYS_bind => self.bind(call),
            libc::SYS_listen => self.listen(call),
            libc::SYS_fcntl => aim_at(call.int(2)),
            libc::SYS_setpriority if call.int(0) == PROCESS => aim_at(call.int(1).max(0)),
            libc::SYS_ioprio_set if call.int(0) == IO_PROCESS => aim_at(call.int(1).max(0)),
            libc::SYS_setpriority | libc::SYS_ioprio_set => Err(Errno::PERM),
            number
                if filter::SIGNALLING.contains(&number) || filter::ADJUSTING.contains(&number) =>
            {
                aim_at(call.int(0))
            }
            _ => self.change_metadata(call),
        }
    }
}

impl Reply {
    fn allows(self) -> Result<()> {
        match self {
            Reply::Allow => Ok(()),
            Reply::Redirect(_) => Err(Errno::ACCESS),
            Reply::Fail(errno) => Err(Errno::from_raw_os_error(errno)),
        }
    }
}

/// Lets a call go ahead if its target is the command's own: a process, or a group if negative. The
/// target is in a register, so it cannot change after this.
fn aim_at(target: i32) -> Result<Answer> {
    let Some(pid) = Pid::from_raw(target.checked_abs().ok_or(Errno::SRCH)?) else {
        return Ok(Answer::Continue);
    };
    let (is_own, exists) = match target {
        -1 => (false, true),
        ..0 => {
            let is_member = |process: &Pid| rustix::process::getpgid(Some(*process)) == Ok(pid);
            (
                tree::descendants().iter().any(is_member),
                rustix::process::test_kill_process_group(pid) != Err(Errno::SRCH),
            )
        }
        _ => {
            (tree::is_descendant(pid), rustix::process::test_kill_process(pid) != Err(Errno::SRCH))
        }
    };
    match (is_own, exists) {
        (true, _) => Ok(Answer::Continue),
        (false, true) => Err(Errno::PERM),
        (false, false) => Err(Errno::SRCH),
    }
}
