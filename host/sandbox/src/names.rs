//! Lists of the names of files or variables.

use std::fs;
use std::path::{Path, PathBuf};

/// Names with spaces between them. A final `*` stands for any ending.
#[derive(Clone, Copy)]
pub(crate) struct Names(pub(crate) &'static str);

impl Names {
    pub(crate) fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.split_ascii_whitespace()
    }

    pub(crate) fn contains(self, name: &str) -> bool {
        self.iter().any(|entry| matches(entry, name))
    }

    /// The entries of `folder` that have one of the names.
    pub(crate) fn found_in(self, folder: &Path) -> Vec<PathBuf> {
        let list: Vec<&str> = self.iter().collect();
        let is_listed = |name: &str| list.iter().any(|entry| matches(entry, name));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let listed = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_listed));
        listed.map(|entry| entry.path()).collect()
    }
}

fn matches(entry: &str, name: &str) -> bool {
    entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start))
}
