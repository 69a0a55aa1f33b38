//! A supervisor's sandbox. Each command gets a mount namespace and a ruleset of its own, and as much
//! of them as needs no plan is made before the command is known.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use libc::sock_filter;
use rustix::process::{self, Pid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::mounts::{self, Base, Table};
use crate::ruleset::Rules;
use crate::system::System;
use crate::{Confinement, Files, Report, filter};

pub(crate) struct Sandbox {
    confinement: Confinement,
    /// It kills what is left if this process is killed.
    spawner: Option<Pid>,
    /// The host's mounts.
    table: Option<Table>,
    /// Set if there is a namespace, and further commands may come.
    base: Option<Base>,
    capabilities: CapabilitySets,
    system: System,
    filter: Vec<sock_filter>,
    /// `None` once a command has had them.
    rules: Option<Rules>,
}

/// What the command puts on itself.
pub(crate) struct Restrictions<'a> {
    pub(crate) ruleset: OwnedFd,
    pub(crate) filter: &'a [sock_filter],
}

impl Sandbox {
    pub(crate) fn new(confinement: Confinement, reusable: bool) -> Result<Self, Report> {
        let table = Table::here().ok();
        if confinement.mounts {
            mounts::enter().map_err(|_| Report::NoMounts)?;
        }
        let base = (confinement.mounts && reusable).then(Base::here).and_then(Result::ok);
        let failed = |error: io::Error| Report::Failed(error.to_string());
        let mut sandbox = Self {
            confinement,
            spawner: process::getppid(),
            table,
            base,
            capabilities: thread::capabilities(None).map_err(|errno| failed(errno.into()))?,
            system: System::list(reusable),
            filter: filter::build(confinement.abi),
            rules: None,
        };
        sandbox.begin().map(|()| sandbox).map_err(failed)
    }

    fn begin(&mut self) -> io::Result<()> {
        // First, so that the handles that are kept belong to the namespace that lasts.
        let rules =
            Rules::common(self.confinement.abi, &mut self.system).map_err(io::Error::other)?;
        self.rules = Some(rules);
        self.base.as_ref().map_or(Ok(()), Base::branch)
    }

    /// Whether a sandbox that was made now would be the same.
    pub(crate) fn is_current(&self) -> bool {
        process::getppid() == self.spawner
            && self.table.as_ref().is_some_and(Table::is_unchanged)
            && self.system.is_current()
    }

    pub(crate) fn complete(
        &mut self,
        files: &Files,
        terminal: Option<BorrowedFd<'_>>,
    ) -> io::Result<Restrictions<'_>> {
        let rules = self.rules.take().ok_or(io::ErrorKind::ResourceBusy)?;
        if self.confinement.mounts {
            mounts::apply(files)?;
        }
        // The broker acts for the command, so from here on this process may do no more than it.
        let effective = CapabilitySet::empty();
        thread::set_capabilities(None, CapabilitySets { effective, ..self.capabilities })?;
        let ruleset = rules.complete(&mut self.system, files, self.confinement.mounts, terminal);
        Ok(Restrictions { ruleset: ruleset.map_err(io::Error::other)?, filter: &self.filter })
    }

    /// Gets ready for another command, once nothing is left of the last.
    pub(crate) fn renew(&mut self) -> io::Result<()> {
        thread::set_capabilities(None, self.capabilities)?;
        match (&self.base, self.confinement.mounts) {
            (Some(base), _) => base.come_back()?,
            (None, true) => return Err(io::ErrorKind::Unsupported.into()),
            (None, false) => process::chdir("/")?,
        }
        self.begin()
    }
}
