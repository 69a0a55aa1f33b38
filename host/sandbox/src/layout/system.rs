//! What every command gets: the system's folders without their secrets, and the toolchains in use
//! without their credentials.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Variables;
use crate::Files;
use crate::plan::within;

const SYSTEM: [&str; 16] = [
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

/// What may be read in `/etc`, where a final `*` stands for any ending. It is a list of what is
/// harmless because root can read every secret there without any capability.
const ETC: &str = "alternatives bash.bashrc ca-certificates crypto-policies debian_version fonts gai.conf gitattributes \
    gitconfig gnutls group host.conf hostname hosts inputrc java* ld-musl* ld.so.* locale.* localtime lsb-release magic maven \
    mime.types npmrc nsswitch.conf os-release passwd perl php pip.conf profile profile.d protocols python* R resolv.conf services \
    shells terminfo timezone vim wgetrc xattr.conf xml";
const TRUST: [(&str, &[&str]); 2] = [
    ("ssl", &["certs", "cert.pem", "openssl.cnf"]),
    ("pki", &["ca-trust", "tls/certs", "tls/openssl.cnf"]),
];

/// What belongs to a toolchain beside its `bin`. The folder itself is not given, as it may be
/// `~/.cargo`, with its credentials, or someone's project.
const BESIDE_BIN: &str = "VERSION api bin completions compiler_compat conda-meta conf go.env include installs jmods lib lib64 \
    libexec pkg plugins pyenv.d pyvenv.cfg release shims ssl version versions x86_64-* aarch64-* share";

/// The variables that a command gets without a rule.
const AMBIENT: &str = "PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_* TZ TERM COLORTERM NO_COLOR CI CC CXX \
    CARGO_HOME RUSTUP_TOOLCHAIN RUSTUP_AUTO_INSTALL RUST_BACKTRACE PYENV_ROOT PYENV_VERSION VIRTUAL_ENV CONDA_PREFIX \
    PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR XDG_CONFIG_HOME";
/// More of those, whose paths are also made readable.
const NAMING_FILES: &str = "RUSTUP_HOME GOROOT JAVA_HOME LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE \
    GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE PIP_CERT CARGO_HTTP_CAINFO";

fn is_listed(name: &str, list: &str) -> bool {
    list.split(' ')
        .any(|entry| entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start)))
}

/// Whether a command gets this variable without a rule.
pub fn is_ambient(name: &str) -> bool {
    is_listed(name, AMBIENT) || is_listed(name, NAMING_FILES)
}

pub(super) fn location(variables: &Variables, name: &str, default: &str) -> Option<PathBuf> {
    let named = variables.get(name).map(PathBuf::from);
    named
        .or_else(|| Some(Path::new(variables.get("HOME")?).join(default)))
        .filter(|path| path.is_absolute())
}

fn listed_entries(folder: &Path, list: &str) -> impl Iterator<Item = fs::DirEntry> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_str().is_some_and(|name| is_listed(name, list)))
}

pub(super) fn add(files: &mut Files, variables: &Variables, workspace: &Path) {
    files.system.extend(SYSTEM.map(PathBuf::from));
    let mut tools = Toolchains {
        system: files.system.clone(),
        home: location(variables, "HOME", ""),
        workspace,
        prefixes: BTreeSet::new(),
        found: Vec::new(),
    };
    let paths = |name| {
        variables.get(name).into_iter().flat_map(|value| value.split(':')).map(PathBuf::from)
    };
    paths("PATH").collect::<BTreeSet<_>>().iter().for_each(|folder| tools.add_programs(folder));
    // A virtual environment's Python is a link to the real one, which may be on no PATH.
    tools.follow(&workspace.join(".venv/bin/python"));
    let named = NAMING_FILES.split(' ').flat_map(paths).chain(location(
        variables,
        "RUSTUP_HOME",
        ".rustup",
    ));
    for path in named.collect::<BTreeSet<_>>() {
        let real = tools.outside(&path);
        tools.found.extend(real);
    }
    files.readable.extend(tools.found);

    let (patterns, names): (Vec<&str>, Vec<&str>) =
        ETC.split(' ').partition(|entry| entry.ends_with('*'));
    files.system.extend(names.iter().map(|name| Path::new("/etc").join(name)));
    files
        .system
        .extend(listed_entries(Path::new("/etc"), &patterns.join(" ")).map(|entry| entry.path()));
    files.system.extend(TRUST.iter().flat_map(|(folder, names)| {
        names.iter().map(move |name| format!("/etc/{folder}/{name}").into())
    }));
}

struct Toolchains<'a> {
    system: Vec<PathBuf>,
    home: Option<PathBuf>,
    workspace: &'a Path,
    prefixes: BTreeSet<PathBuf>,
    found: Vec<PathBuf>,
}

impl Toolchains<'_> {
    /// Where `path` really is, if it needs a rule and may be given one. A task can change the
    /// workspace, so no link there may lead the next task out of it.
    fn outside(&self, path: &Path) -> Option<PathBuf> {
        if path.is_relative() || within(path, &self.system) || path.starts_with(self.workspace) {
            return None;
        }
        let is_wide = |real: &Path| {
            self.home
                .iter()
                .map(PathBuf::as_path)
                .chain([self.workspace])
                .any(|inner| inner.starts_with(real))
        };
        fs::canonicalize(path)
            .ok()
            .filter(|real| !is_wide(real) && !real.starts_with(self.workspace))
    }

    fn add_programs(&mut self, folder: &Path) {
        let real = self.outside(folder);
        if real.is_some()
            || folder.starts_with(self.workspace)
            || folder == Path::new("/usr/local/bin")
        {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let leaves = || {
                    fs::read_link(entry.path()).is_ok_and(|target| {
                        target.components().count() > 1
                            && !within(&target, &self.system)
                            && !target.starts_with("../lib")
                    })
                };
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) && leaves() {
                    self.follow(&entry.path());
                }
            }
        }
        if let Some(real) = real {
            self.add_prefix_of(&real);
            self.found.push(real);
        }
    }

    /// Adds the toolchain of the program that a link leads to.
    fn follow(&mut self, link: &Path) {
        let is_program = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let Some(program) =
            fs::canonicalize(link).ok().filter(is_program).and_then(|real| self.outside(&real))
        else {
            return;
        };
        if let Some(folder) = program.parent() {
            // A virtual environment, as pipx makes, has its own link to follow.
            if self.add_prefix_of(folder) && folder.with_file_name("pyvenv.cfg").exists() {
                self.follow(&folder.join("python"));
            }
        }
        self.found.push(program);
    }

    /// Returns whether the prefix is new.
    fn add_prefix_of(&mut self, programs: &Path) -> bool {
        let holds_programs = ["bin", "sbin", "shims"].iter().any(|name| programs.ends_with(name));
        let Some(prefix) = programs
            .parent()
            .filter(|prefix| holds_programs && Some(*prefix) != self.home.as_deref())
        else {
            return false;
        };
        if !self.prefixes.insert(prefix.to_owned()) {
            return false;
        }
        // `~/.local/share` holds every program's data, keyrings included.
        let list = if prefix.ends_with(".local") { "bin lib include" } else { BESIDE_BIN };
        let parts: Vec<PathBuf> = listed_entries(prefix, list).map(|entry| entry.path()).collect();
        // Go's standard library is source.
        self.found
            .extend(parts.iter().any(|part| part.ends_with("go.env")).then(|| prefix.join("src")));
        self.found.extend(parts);
        true
    }
}
