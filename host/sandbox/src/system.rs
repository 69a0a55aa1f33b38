//! What every command may read: the system's folders, without their secrets.

use std::path::{Path, PathBuf};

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
const ETC: Names = Names(
    "alternatives bash.bashrc ca-certificates crypto-policies debian_version fonts gai.conf gitattributes \
    gitconfig gnutls group host.conf hostname hosts inputrc java* ld-musl* ld.so.* locale.* localtime lsb-release magic maven \
    mime.types npmrc nsswitch.conf os-release passwd perl php pip.conf profile profile.d protocols python* R resolv.conf services \
    shells terminfo timezone vim wgetrc xattr.conf xml",
);
const TRUST: [(&str, &[&str]); 2] = [
    ("ssl", &["certs", "cert.pem", "openssl.cnf"]),
    ("pki", &["ca-trust", "tls/certs", "tls/openssl.cnf"]),
];

/// The paths. Links in these are followed, and in no others.
pub(crate) fn paths() -> impl Iterator<Item = PathBuf> {
    let trust = TRUST.iter().flat_map(|(folder, names)| {
        names.iter().map(move |name| format!("/etc/{folder}/{name}").into())
    });
    FOLDERS.map(PathBuf::from).into_iter().chain(ETC.found_in(Path::new("/etc"))).chain(trust)
}

/// Whether `path` may be in one of the system's paths, or above one.
pub(crate) fn meets(path: &Path) -> bool {
    FOLDERS
        .iter()
        .chain(&["/etc"])
        .any(|root| path.starts_with(root) || Path::new(root).starts_with(path))
}
