//! Lists of the names of files or variables.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

/// Names with spaces between them. A final `*` stands for any ending.
pub(crate) struct Names(&'static str, OnceLock<Vec<&'static str>>);

impl Names {
    pub(crate) const fn new(text: &'static str) -> Self {
        Self(text, OnceLock::new())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static str> {
        self.1.get_or_init(|| self.0.split_ascii_whitespace().collect()).iter().copied()
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.iter()
            .any(|entry| entry.strip_suffix('*').map_or(entry == name, |it| name.starts_with(it)))
    }

    /// The entries of `folder` that have one of the names.
    pub(crate) fn found_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let is_listed = |name: &str| self.contains(name);
        let entries = fs::read_dir(folder)?.flatten();
        let listed = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_listed));
        Ok(listed.map(|entry| entry.path()).collect())
    }
}
