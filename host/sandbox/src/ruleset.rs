//! The Landlock ruleset for one command.

use std::error::Error;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{FileType, Mode, OFlags};

use crate::links::open_exact;
use crate::{Files, system};

type Rights = BitFlags<AccessFs>;
type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const READ: Rights = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
/// Not the crate's `from_write`, which includes devices and, from ABI 9, Unix sockets.
const WRITE: Rights = make_bitflags!(AccessFs::{
    Execute | ReadFile | ReadDir | WriteFile | Truncate | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});
const DEVICE: Rights = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

fn followed(path: &Path) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

pub(crate) struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    /// The rules that every command has. They are most of the work, and need no plan.
    pub(crate) fn common(abi: u8) -> Result<Self> {
        Self::common_but(ABI::from(i32::from(abi)), &[])
    }

    fn common_but(abi: ABI, hidden: &[PathBuf]) -> Result<Self> {
        // The crate's default is best effort, which can enforce nothing and still succeed.
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if abi >= ABI::V4 {
            // The broker makes every connection. This is a second line behind the filter.
            ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
        }
        if abi >= ABI::V6 {
            ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
        }
        // From here on it only means that a file gets those of a folder's rights that it can have.
        let ruleset = ruleset.create()?.set_compatibility(CompatLevel::BestEffort);
        let mut rules = Rules { ruleset, abi };
        for path in system::paths() {
            rules.add_around(&path, followed(&path), READ, hidden)?;
        }
        for device in DEVICES.iter().filter_map(|path| followed(path.as_ref()).ok()) {
            rules.add(device, DEVICE)?;
        }
        Ok(rules)
    }

    /// The ruleset for a command with these `files`.
    pub(crate) fn complete(
        mut self,
        files: &Files,
        mounts: bool,
        terminal: Option<BorrowedFd<'_>>,
    ) -> Result<OwnedFd> {
        // With mounts the denied paths are covered already.
        let (hidden, closed) = match mounts {
            true => (Vec::new(), Vec::new()),
            false => (files.hidden.clone(), [&files.hidden[..], &files.read_only].concat()),
        };
        // A rule cannot be taken back.
        if hidden.iter().any(|path| system::meets(path)) {
            self = Self::common_but(self.abi, &hidden)?;
        }
        for path in
            files.readable.iter().chain(files.writable.iter().filter(|_| !closed.is_empty()))
        {
            self.add_around(path, open_exact(path), READ, &hidden)?;
        }
        for path in &files.writable {
            self.add_around(path, open_exact(path), WRITE, &closed)?;
        }
        terminal.map(|terminal| self.add(terminal, DEVICE)).transpose()?;
        // Python's locks live here. Where it is shared, its names at least stay unlisted.
        let shared_memory = Path::new("/dev/shm");
        let rights = if mounts { WRITE } else { WRITE & !AccessFs::ReadDir };
        self.add_around(shared_memory, followed(shared_memory), rights, &closed)?;
        Option::<OwnedFd>::from(self.ruleset).ok_or_else(|| "Landlock is not available".into())
    }

    fn add(&mut self, file: impl AsFd, rights: Rights) -> Result<()> {
        let kind = || rustix::fs::fstat(&file).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let is_device = rights == WRITE && kind()? == FileType::CharacterDevice;
        let rights = if is_device { DEVICE } else { rights } & AccessFs::from_all(self.abi);
        (&mut self.ruleset).add_rule(PathBeneath::new(file, rights))?;
        Ok(())
    }

    /// Gives `rights` on all of `path` but the `holes`. A folder above a hole is not given them
    /// itself, as they would reach down into the hole: its other entries are, one by one.
    fn add_around(
        &mut self,
        path: &Path,
        opened: rustix::io::Result<OwnedFd>,
        rights: Rights,
        holes: &[PathBuf],
    ) -> Result<()> {
        // What is missing or out of this user's reach needs no rule, and a link goes by its target.
        let Ok(file) = opened else { return Ok(()) };
        if crate::plan::within(path, holes) {
            return Ok(());
        }
        // `/` holds the disks and the kernel's settings, which root could write with no capability.
        let is_root = path.parent().is_none();
        let below: Vec<PathBuf> =
            holes.iter().filter(|hole| hole.starts_with(path)).cloned().collect();
        if below.is_empty() && !is_root {
            return self.add(file, rights);
        }
        self.add(file, AccessFs::ReadDir.into())?;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if !(is_root && ["dev", "proc", "sys"].iter().any(|name| entry.file_name() == *name)) {
                self.add_around(&entry.path(), open_exact(&entry.path()), rights, &below)?;
            }
        }
        Ok(())
    }
}
