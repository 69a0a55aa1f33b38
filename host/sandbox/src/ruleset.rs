//! The Landlock ruleset for one command.

use std::error::Error;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    Scope, make_bitflags,
};
use rustix::fs::FileType;

use crate::links::Held;
use crate::system::{self, System};
use crate::{Files, check};

type Rights = BitFlags<AccessFs>;
type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const READ: Rights = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
/// Not the crate's `from_write`, which includes devices and, from ABI 9, Unix sockets.
const WRITE: Rights = make_bitflags!(AccessFs::{
    Execute | ReadFile | ReadDir | WriteFile | Truncate | RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});
const DEVICE: Rights = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

pub(crate) struct Rules {
    ruleset: OwnedFd,
    abi: ABI,
}

impl Rules {
    /// The rules that every command has. They are most of the work, and need no plan.
    pub(crate) fn common(abi: u8, system: &mut System) -> Result<Self> {
        Self::common_but(ABI::from(i32::from(abi)), system, &[])
    }

    fn common_but(abi: ABI, system: &mut System, hidden: &[PathBuf]) -> Result<Self> {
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
        let ruleset = Option::from(ruleset.create()?).ok_or("Landlock is not available")?;
        let rules = Rules { ruleset, abi };
        system.each(|path, held, is_device| match is_device {
            true => rules.add(&held.file, held.kind, DEVICE),
            false => rules.add_around(path, Some(held), READ, hidden),
        })?;
        Ok(rules)
    }

    /// The ruleset for a command with these `files`.
    pub(crate) fn complete(
        mut self,
        system: &mut System,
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
            self = Self::common_but(self.abi, system, &hidden)?;
        }
        for path in
            files.readable.iter().chain(files.writable.iter().filter(|_| !closed.is_empty()))
        {
            self.add_around(path, Held::exact(path).as_ref(), READ, &hidden)?;
        }
        for path in &files.writable {
            self.add_around(path, Held::exact(path).as_ref(), WRITE, &closed)?;
        }
        terminal
            .map(|terminal| self.add(terminal, FileType::CharacterDevice, DEVICE))
            .transpose()?;
        // Python's locks live here. Where it is shared, its names at least stay unlisted.
        let shared_memory = Path::new("/dev/shm");
        let rights = if mounts { WRITE } else { WRITE & !AccessFs::ReadDir };
        self.add_around(shared_memory, Held::followed(shared_memory).as_ref(), rights, &closed)?;
        Ok(self.ruleset)
    }

    /// Gives those of the `rights` that a file of this kind can have. The crate's call would ask the
    /// kernel for the kind, for every rule of every command.
    fn add(&self, file: impl AsFd, kind: FileType, rights: Rights) -> Result<()> {
        #[repr(C, packed)]
        struct PathBeneath(u64, RawFd);
        const PATH_BENEATH: libc::c_int = 1;

        let rights = match kind {
            FileType::Directory => rights & AccessFs::from_all(self.abi),
            FileType::CharacterDevice if rights == WRITE => DEVICE & AccessFs::from_file(self.abi),
            _ => rights & AccessFs::from_file(self.abi),
        };
        if !rights.is_empty() {
            let (ruleset, rule) =
                (self.ruleset.as_raw_fd(), PathBeneath(rights.bits(), file.as_fd().as_raw_fd()));
            // SAFETY: the structure is laid out as the kernel's for this kind of rule.
            check(unsafe {
                libc::syscall(libc::SYS_landlock_add_rule, ruleset, PATH_BENEATH, &rule, 0)
            })?;
        }
        Ok(())
    }

    /// Gives `rights` on all of `path` but the `holes`. A folder above a hole is not given them
    /// itself, as they would reach down into the hole: its other entries are, one by one.
    fn add_around(
        &self,
        path: &Path,
        held: Option<&Held>,
        rights: Rights,
        holes: &[PathBuf],
    ) -> Result<()> {
        // What is missing or out of this user's reach needs no rule, and a link goes by its target.
        let Some(Held { file, kind, .. }) = held else { return Ok(()) };
        if crate::plan::within(path, holes) {
            return Ok(());
        }
        // `/` holds the disks and the kernel's settings, which root could write with no capability.
        let is_root = path.parent().is_none();
        let below: Vec<PathBuf> =
            holes.iter().filter(|hole| hole.starts_with(path)).cloned().collect();
        if below.is_empty() && !is_root {
            return self.add(file, *kind, rights);
        }
        self.add(file, *kind, AccessFs::ReadDir.into())?;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if !(is_root && ["dev", "proc", "sys"].iter().any(|name| entry.file_name() == *name)) {
                self.add_around(
                    &entry.path(),
                    Held::exact(&entry.path()).as_ref(),
                    rights,
                    &below,
                )?;
            }
        }
        Ok(())
    }
}
