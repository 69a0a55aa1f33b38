//! What every command may read: the system's folders, without their secrets.

use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

use crate::Identity;
use crate::links::{Held, inode};
use crate::names::Names;

pub(crate) const FOLDERS: [&str; 16] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/nix/store",
    "/snap",
    "/home/linuxbrew",
    "/proc",
    "/sys/devices/system",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
];

/// What may be read in `/etc`. It is a list of what is
/// harmless because root can read every secret there without any capability.
static ETC: Names = Names::new(
    "alternatives bash.bashrc ca-certificates crypto-policies debian_version fonts gai.conf gitattributes \
    gitconfig gnutls group host.conf hostname hosts inputrc java* ld-musl* ld.so.* locale.* localtime lsb-release magic maven \
    mime.types npmrc nsswitch.conf os-release passwd perl php pip.conf profile profile.d protocols python* R resolv.conf services \
    shells terminfo timezone vim wgetrc xattr.conf xml",
);
const TRUST: [(&str, &[&str]); 2] = [
    ("ssl", &["certs", "cert.pem", "openssl.cnf"]),
    ("pki", &["ca-trust", "tls/certs", "tls/openssl.cnf"]),
];
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Below this limit on descriptors, the broker needs them more.
const AMPLE: u64 = 1024;

/// All of that, as it was when it was last opened. Links in these paths are followed, and in no others.
pub(crate) struct System {
    entries: Vec<Entry>,
    etc: Option<Identity>,
    /// Handles stay open, for the next command.
    keeps: bool,
}

struct Entry {
    path: PathBuf,
    place: Place,
    inode: Option<(u64, u64)>,
    held: Option<Held>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// An entry of `/etc` that is no link, and so stays the same file while `/etc` is unchanged.
    Etc,
    Elsewhere,
    Device,
}

impl System {
    pub(crate) fn list(is_reused: bool) -> Self {
        let etc = Identity::settled("/etc".as_ref());
        let trust = TRUST.iter().flat_map(|(folder, names)| {
            names.iter().map(move |name| PathBuf::from(format!("/etc/{folder}/{name}")))
        });
        let elsewhere = FOLDERS.map(PathBuf::from).into_iter().chain(trust);
        let entries = (elsewhere.map(|path| (path, Place::Elsewhere)))
            .chain(
                ETC.found_in("/etc".as_ref()).into_iter().flatten().map(|path| (path, Place::Etc)),
            )
            .chain(DEVICES.map(|path| (path.into(), Place::Device)))
            .map(|(path, place)| Entry { path, place, inode: None, held: None });
        let is_ample = getrlimit(Resource::Nofile).current.is_none_or(|limit| limit >= AMPLE);
        Self { entries: entries.collect(), etc, keeps: is_reused && is_ample }
    }

    /// Calls `grant` for each that exists, with whether it is a device.
    pub(crate) fn each<E>(
        &mut self,
        grant: impl Fn(&Path, &Held, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        for entry in &mut self.entries {
            let held = entry.held.take().or_else(|| entry.open());
            entry.inode = held.as_ref().map(|held| held.inode);
            held.iter()
                .try_for_each(|held| grant(&entry.path, held, entry.place == Place::Device))?;
            entry.held = held.filter(|_| self.keeps);
        }
        Ok(())
    }

    /// Whether opening them again would give the same files, provided that no mount has changed.
    pub(crate) fn is_current(&self) -> bool {
        let is_same = |entry: &Entry| entry.inode == rustix::fs::stat(&entry.path).ok().map(inode);
        self.etc.is_some_and(|then| Identity::settled("/etc".as_ref()) == Some(then))
            && self.entries.iter().all(|entry| entry.place == Place::Etc || is_same(entry))
    }
}

impl Entry {
    fn open(&mut self) -> Option<Held> {
        if self.place == Place::Etc {
            match Held::exact(&self.path) {
                None => self.place = Place::Elsewhere,
                held => return held,
            }
        }
        Held::followed(&self.path)
    }
}

/// Whether `path` may be in one of the system's paths, or above one.
pub(crate) fn meets(path: &Path) -> bool {
    FOLDERS
        .iter()
        .chain(&["/etc"])
        .any(|root| path.starts_with(root) || Path::new(root).starts_with(path))
}
