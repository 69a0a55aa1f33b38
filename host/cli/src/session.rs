//! The session: one host for a workspace, in a process of its own, behind a Unix socket.

mod client;
mod host;
mod launch;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub(crate) use self::client::{Client, decode};
pub(crate) use self::host::host;

pub(crate) const SOCKET_FILE: &str = "socket";
/// What the host says about its own troubles.
pub(crate) const LOG_FILE: &str = "host.log";
/// What the host prints once its socket accepts connections.
const READY: &str = "ready";

/// Calls `use_path` with a name for the socket in `folder`. A socket's address holds 107 bytes, so
/// in a deep folder the name goes through a descriptor.
fn with_socket_path<T>(
    folder: &Path,
    use_path: impl FnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    let path = folder.join(SOCKET_FILE);
    if path.as_os_str().len() <= 107 {
        return use_path(path);
    }
    let folder = File::open(folder)?;
    use_path(format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()).into())
}

fn connect(folder: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    with_socket_path(folder, std::os::unix::net::UnixStream::connect)
}

fn open_private(path: &Path) -> bghost::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .map_err(bghost::Error::io("open", path))
}
