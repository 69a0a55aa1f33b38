//! What the host and a supervisor tell each other.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A command, and all that a supervisor needs to run it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// The program's path, and then its arguments from the zeroth.
    pub program: PathBuf,
    /// Its arguments, from its own name on.
    pub arguments: Vec<String>,
    /// Its variables.
    pub variables: Vec<(String, String)>,
    /// The folder that it starts in.
    pub cwd: PathBuf,
    /// Its standard input is a terminal, which becomes its controlling one.
    pub terminal: bool,
    /// The bytes of data that each of its processes may have.
    pub memory: Option<u64>,
    /// A folder that is made for it alone, and deleted after it.
    pub scratch: PathBuf,
    /// Files to put in that folder, by name.
    pub scratch_files: Vec<(String, String)>,
    /// What it may read and write beside the system's files, if it is confined.
    pub files: Files,
}

/// How a command is confined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// The version of Landlock to use. seccomp makes up for what an older one lacks.
    pub abi: u8,
    /// Whether to use a mount namespace.
    pub mounts: bool,
}

/// What a command may read and write. Each path covers all below it, and holds no link.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Files {
    /// Readable.
    pub readable: Vec<PathBuf>,
    /// Readable and writable.
    pub writable: Vec<PathBuf>,
    /// Inside those, but neither readable nor writable.
    pub hidden: Vec<PathBuf>,
    /// Inside a writable path, but only readable.
    pub read_only: Vec<PathBuf>,
}

impl Files {
    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        within(path, &self.writable)
            && !within(path, &self.hidden)
            && !within(path, &self.read_only)
    }
}

pub(crate) fn within(path: &Path, folders: &[impl AsRef<Path>]) -> bool {
    // Most differ in their first letter, which is far quicker to see than to compare their parts.
    let initial = |path: &Path| match path.as_os_str().as_encoded_bytes() {
        [b'/', letter, ..] if letter.is_ascii_alphabetic() => Some(*letter),
        _ => None,
    };
    let may_hold = |folder: &&Path| initial(path).zip(initial(folder)).is_none_or(|(a, b)| a == b);
    folders.iter().map(AsRef::as_ref).filter(may_hold).any(|folder| path.starts_with(folder))
}

/// From the host to a supervisor. The end of the lifeline means `Kill`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// A command is about to come, and this supervisor was made before it. Check that all is still
    /// up to date.
    Check,
    /// Start the command whose plan and streams come with this.
    Start,
    /// Send SIGTERM to every process, and wait for them all.
    Terminate,
    /// Kill every process.
    Kill,
    /// Report [`Report::Reading`] if a process is waiting for input.
    Probe,
    /// The answer to the [`Report::Needs`] with this number.
    Reply(u64, Reply),
}

/// From a supervisor to the host.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Report {
    /// The command runs.
    Started,
    /// This machine gives no mount namespace. Nothing has run.
    NoMounts,
    /// The supervisor is out of date, and a new one is needed. Nothing has run.
    Stale,
    /// The command could not be started.
    Failed(String),
    /// A call waits for an [`Order::Reply`] with this number.
    Needs(u64, Need),
    /// The command listens on the TCP socket with this inode.
    Listening(u64),
    /// A process is waiting for input.
    Reading,
    /// No process is left.
    Exited(Exit),
}

/// What a command needs the gate's word for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Need {
    /// A TCP connection to something other than its own listeners.
    Connect {
        /// Where to.
        address: SocketAddr,
        /// The port that the connection would come from if it were redirected.
        from_port: u16,
        /// The inode of the local socket that listens there, if one does.
        listener: Option<u64>,
    },
    /// A connection to a Unix socket that is not its own. An abstract name begins with `@`.
    ConnectUnix(PathBuf),
    /// Connections from other machines on this port. Denied, the socket serves loopback.
    Listen(u16),
    /// A change of mode, owner, times or attributes outside what it may write.
    Change(PathBuf),
}

/// The answer to a [`Need`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Reply {
    /// Go ahead.
    Allow,
    /// Connect to this port of the host's on 127.0.0.1 instead.
    Redirect(u16),
    /// Fail with this `errno`.
    Fail(i32),
}

impl Reply {
    /// The gate said no.
    pub const DENY: Self = Self::Fail(libc::EACCES);
}

/// How a command ended.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exit {
    /// Its code, if it exited.
    pub code: Option<u8>,
    /// The signal that ended it, if one did.
    pub signal: Option<u8>,
    /// It was still running when it was told to stop.
    pub stopped: bool,
    /// The names of some processes that outlived it and were killed.
    pub leftovers: Vec<String>,
}
