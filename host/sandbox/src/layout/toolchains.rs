//! The toolchains in use, without their credentials, and the variables that locate them.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Variables;
use super::listings::{Listings, Sought};
use crate::Files;
use crate::links::existing;
use crate::names::Names;
use crate::plan::within;
use crate::system::FOLDERS;

/// What belongs to a toolchain beside its `bin`. The folder itself is not given, as it may be
/// `~/.cargo`, with its credentials, or someone's project.
static BESIDE_BIN: Names = Names::new(
    "VERSION api bin completions compiler_compat conda-meta conf go.env include installs jmods lib lib64 \
    libexec pkg plugins pyenv.d pyvenv.cfg release shims ssl version versions x86_64-* aarch64-* share",
);
/// `~/.local/share` holds every program's data, keyrings included.
static IN_LOCAL: Names = Names::new("bin lib include");

/// The variables that a command gets without a rule.
static AMBIENT: Names = Names::new(
    "PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_* TZ TERM COLORTERM NO_COLOR CI CC CXX \
    CARGO_HOME RUSTUP_TOOLCHAIN RUSTUP_AUTO_INSTALL RUST_BACKTRACE PYENV_ROOT PYENV_VERSION VIRTUAL_ENV CONDA_PREFIX \
    PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR XDG_CONFIG_HOME",
);
/// More of those, whose paths are also made readable.
static NAMING_FILES: Names = Names::new(
    "RUSTUP_HOME GOROOT JAVA_HOME LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE \
    GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE PIP_CERT CARGO_HTTP_CAINFO",
);

/// Whether a command gets this variable without a rule.
pub fn is_ambient(name: &str) -> bool {
    AMBIENT.contains(name) || NAMING_FILES.contains(name)
}

pub(super) fn location(variables: &Variables, name: &str, default: &str) -> Option<PathBuf> {
    let named = variables.get(name).map(PathBuf::from);
    named
        .or_else(|| Some(Path::new(variables.get("HOME")?).join(default)))
        .filter(|path| path.is_absolute())
}

pub(super) fn add(files: &mut Files, variables: &Variables, workspace: &Path, listings: &Listings) {
    let mut tools = Toolchains {
        home: location(variables, "HOME", ""),
        workspace,
        listings,
        prefixes: BTreeSet::new(),
        found: Vec::new(),
    };
    let paths = |name| {
        variables.get(name).into_iter().flat_map(|value| value.split(':')).map(PathBuf::from)
    };
    paths("PATH").collect::<BTreeSet<_>>().iter().for_each(|folder| tools.add_programs(folder));
    // A virtual environment's Python is a link to the real one, which may be on no PATH.
    tools.follow(&workspace.join(".venv/bin/python"));
    let named =
        NAMING_FILES.iter().flat_map(paths).chain(location(variables, "RUSTUP_HOME", ".rustup"));
    for path in named.collect::<BTreeSet<_>>() {
        let real = tools.outside(&path);
        tools.found.extend(real);
    }
    files.readable.extend(tools.found);
}

struct Toolchains<'a> {
    home: Option<PathBuf>,
    workspace: &'a Path,
    listings: &'a Listings,
    prefixes: BTreeSet<PathBuf>,
    found: Vec<PathBuf>,
}

impl Toolchains<'_> {
    /// Where `path` really is, if it needs a rule and may be given one. A task can change the
    /// workspace, so no link there may lead the next task out of it.
    fn outside(&self, path: &Path) -> Option<PathBuf> {
        if path.is_relative() || within(path, &FOLDERS) || path.starts_with(self.workspace) {
            return None;
        }
        let is_wide = |real: &Path| {
            self.home
                .iter()
                .map(PathBuf::as_path)
                .chain([self.workspace])
                .any(|inner| inner.starts_with(real))
        };
        existing(path).filter(|real| !is_wide(real) && !real.starts_with(self.workspace))
    }

    fn add_programs(&mut self, folder: &Path) {
        let real = self.outside(folder);
        if real.is_some()
            || folder.starts_with(self.workspace)
            || folder == Path::new("/usr/local/bin")
        {
            let links = self.listings.of(folder, Sought::Links, || links_out_of(folder));
            links.iter().for_each(|link| self.follow(link));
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
        let Some(program) = existing(link).filter(is_program).and_then(|real| self.outside(&real))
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
        let list = if prefix.ends_with(".local") { &IN_LOCAL } else { &BESIDE_BIN };
        let parts = self.listings.of(prefix, Sought::Parts, || list.found_in(prefix));
        // Go's standard library is source.
        self.found
            .extend(parts.iter().any(|part| part.ends_with("go.env")).then(|| prefix.join("src")));
        self.found.extend_from_slice(&parts);
        true
    }
}

/// The links in `folder` that may lead to another toolchain.
fn links_out_of(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let leaves = |target: PathBuf| {
        target.components().count() > 1
            && !within(&target, &FOLDERS)
            && !target.starts_with("../lib")
    };
    let entries = fs::read_dir(folder)?.flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    Ok(links.map(|link| link.path()).filter(|link| fs::read_link(link).is_ok_and(leaves)).collect())
}
