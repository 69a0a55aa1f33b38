//! Writing a report where the batch's own tasks could have tampered with the path.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bghost::Error;

use crate::failure::Result;

/// Where a report goes. It is fixed before the tasks run, since one could put a link there.
pub(super) enum Destination {
    /// A pipe or a device.
    Open(File),
    /// A path with no link in it.
    Path(PathBuf),
}

impl Destination {
    pub(super) fn new(path: &Path) -> Result<Self> {
        let find = || {
            if path.starts_with("/dev") || path.metadata().is_ok_and(|found| !found.is_file()) {
                return File::options().append(true).open(path).map(Self::Open);
            }
            let path = std::path::absolute(path)?;
            let (folder, name) =
                path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
            fs::create_dir_all(folder)?;
            rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
            Ok(Self::Path(folder.canonicalize()?.join(name)))
        };
        Ok(find().map_err(Error::io("write", path))?)
    }

    pub(super) fn write(self, mut contents: impl Read) -> Result<()> {
        let path = match self {
            Self::Open(mut file) => return Ok(io::copy(&mut contents, &mut file).map(drop)?),
            Self::Path(path) => path,
        };
        let mut write = || {
            let folder = path.parent().unwrap_or(&path);
            if folder.ancestors().any(Path::is_symlink) {
                return Err(io::Error::other("a task has put a link in the place of its folder"));
            }
            fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            io::copy(&mut contents, &mut file)?;
            Ok(file.persist(&path).map(drop)?)
        };
        Ok(write().map_err(Error::io("write", &path))?)
    }
}
