//! From a grant to what a command sees: its files and its variables.

mod git;
mod granted;
mod listings;
mod settings;
mod snapshot;
mod toolchains;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bghost_policy::{Grant, Request, Verdict};

pub use self::listings::Listings;
pub use self::snapshot::Snapshot;
pub use self::toolchains::is_ambient;
pub use self::watch::Watch;
use crate::plan::within;
use crate::{Files, PROXY, system};

pub(crate) type Variables = BTreeMap<String, String>;

/// Where a command is to run.
#[derive(Debug)]
pub struct Surroundings<'a> {
    /// The variables that it starts with.
    pub variables: Variables,
    /// The folder that will be made for it.
    pub scratch: &'a Path,
    /// Where this workspace's package caches are kept.
    pub packages: Option<&'a Path>,
    /// A private folder for what is worked out once.
    pub cache: Option<&'a Path>,
    /// What the layouts before found.
    pub listings: &'a Listings,
    /// Whether it gets a mount namespace.
    pub mounts: bool,
}

/// What a confined command sees.
#[derive(Debug)]
pub struct Layout {
    /// What it may read and write.
    pub files: Files,
    /// Its variables.
    pub variables: Variables,
    /// Files for its scratch folder, by name.
    pub scratch_files: Vec<(String, String)>,
    /// What cannot be enforced, and is checked at the end.
    pub watch: Watch,
    /// What the user should know.
    pub notices: Vec<String>,
}

impl Layout {
    /// Lays out a command's view. The error says which rule cannot be enforced.
    pub fn new(grant: &Grant, surroundings: Surroundings<'_>) -> Result<Self, String> {
        let Surroundings { variables, scratch, packages, cache, listings, mounts } = surroundings;
        let workspace = &grant.places().workspace;
        let mut layout = Self {
            files: Files::default(),
            variables,
            scratch_files: Vec::new(),
            watch: Watch::default(),
            notices: Vec::new(),
        };
        listings.stored_in(cache, || {
            toolchains::add(&mut layout.files, &layout.variables, workspace, listings)
        });
        let granted = granted::Granted::new(grant)?;
        granted.add_roots(&mut layout, mounts);

        // A task that may not change the workspace may not change what later builds of it use.
        let edits = grant.decide(&Request::Edit(workspace.clone())).verdict == Verdict::Allow;
        settings::add(&mut layout, grant, scratch, packages.filter(|_| edits));
        git::add_settings(&mut layout, workspace, scratch, cache);
        layout.files.writable.push(scratch.to_owned());
        let proxy = format!("http://{PROXY}");
        for (name, value) in [
            ("http_proxy", &*proxy),
            ("https_proxy", &proxy),
            ("no_proxy", "localhost,127.0.0.1,::1"),
        ] {
            layout.set(name, value);
            layout.set(&name.to_uppercase(), value);
        }
        // There is no UDP, and this makes libc ask by TCP.
        layout.set("RES_OPTIONS", "use-vc");

        let guarded = git::add_repository(&mut layout.files, grant);
        granted.add_holes(&mut layout, guarded, mounts);
        layout.tidy();
        Ok(layout)
    }

    fn set(&mut self, name: &str, value: impl AsRef<Path>) {
        self.variables.insert(name.to_owned(), value.as_ref().to_string_lossy().into_owned());
    }

    /// The path in the variable `name`, else `default` below the home folder.
    fn location(&self, name: &str, default: &str) -> Option<PathBuf> {
        toolchains::location(&self.variables, name, default)
    }

    /// Drops each path that another already covers.
    fn tidy(&mut self) {
        let Files { readable, writable, hidden, read_only } = &mut self.files;
        for paths in [&mut *readable, writable, hidden, read_only] {
            paths.sort();
            paths.dedup_by(|later, earlier| later.starts_with(earlier));
        }
        readable.retain(|path| !within(path, &system::FOLDERS));
        for paths in [readable, read_only] {
            paths.retain(|path| !within(path, hidden));
        }
    }
}
