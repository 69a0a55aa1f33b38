//! Installed plugins: for each a record, `NAME.json`, and its bytes, `NAME.HASH.wasm`.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::PluginKind;
use crate::home::{self, write_whole};
use crate::policy::{Rule, is_name};
use crate::{Error, Home, Result};

const VERSION: u32 = 1;

/// A plugin that was added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Installed {
    /// What it is started by.
    pub name: String,
    /// Its own version, from its manifest.
    pub version: String,
    /// What it does, from its manifest.
    pub description: String,
    /// Its arguments, from its manifest.
    pub usage: String,
    /// How it is entered.
    pub kind: PluginKind,
    /// `sha256:` and the hash of its bytes. No other bytes run under its name.
    pub digest: String,
    /// Where it came from.
    pub source: String,
    /// What its manifest declares. `None` for a program without one.
    pub capabilities: Option<Vec<Rule>>,
    /// What the user granted it.
    pub allow: Vec<Rule>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

pub(crate) struct PluginStore(PathBuf);

impl PluginStore {
    pub(super) fn new(home: &Home) -> Self {
        Self(home.config.join("plugins"))
    }

    fn record_of(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    pub(super) fn file_of(&self, plugin: &Installed) -> PathBuf {
        self.0.join(format!("{}.{}.wasm", plugin.name, plugin.digest.trim_start_matches("sha256:")))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        is_name(name) && self.record_of(name).exists()
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<Installed>> {
        if !self.has(name) {
            return Ok(None);
        }
        let path = self.record_of(name);
        let bytes = fs::read(&path).map_err(Error::io("read", &path))?;
        let unreadable = |problem: &str, fix: &str| {
            Error::Plugin(format!("{} {problem}\n  fix: {fix}", path.display()))
        };
        if serde_json::from_slice(&bytes)
            .is_ok_and(|it: Versioned<serde_json::Value>| it.format > VERSION)
        {
            return Err(unreadable("is in a newer format", "upgrade bghost"));
        }
        let record = serde_json::from_slice(&bytes).ok().map(|it: Versioned<Installed>| it.record);
        let fix = format!("run `bghost plugin remove {name}`, and add it again");
        record.filter(|it| it.name == name).map(Some).ok_or_else(|| unreadable("is damaged", &fix))
    }

    fn files(&self) -> impl Iterator<Item = String> {
        fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// By name.
    pub(crate) fn list(&self) -> Result<Vec<Installed>> {
        let mut names: Vec<String> =
            self.files().filter_map(|file| Some(file.strip_suffix(".json")?.to_owned())).collect();
        names.sort();
        names.iter().filter_map(|name| self.get(name).transpose()).collect()
    }

    /// The record is written last and in one step, so a failure leaves the plugin before it in force.
    pub(crate) fn add(&self, plugin: &Installed, bytes: &[u8]) -> Result<()> {
        let _lock = home::lock(&self.0)?;
        let record = serde_json::to_vec_pretty(&Versioned { format: VERSION, record: plugin })
            .expect("it has no odd keys");
        let file = self.file_of(plugin);
        for (path, bytes) in [(&file, bytes), (&self.record_of(&plugin.name), &record)] {
            write_whole(path, bytes, true).map_err(Error::io("write", path))?;
        }
        self.sweep(&plugin.name, Some(&file));
        Ok(())
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        if !self.has(name) {
            return Err(Error::Plugin(format!(
                "no plugin called `{name:.80}` is installed; `bghost plugin list` shows them"
            )));
        }
        let (_lock, record) = (home::lock(&self.0)?, self.record_of(name));
        fs::remove_file(&record).map_err(Error::io("remove", &record))?;
        self.sweep(name, None);
        Ok(())
    }

    /// Deletes the bytes of the plugin's other versions.
    fn sweep(&self, name: &str, kept: Option<&Path>) {
        let is_its = |file: &String| {
            file.strip_prefix(name)
                .is_some_and(|rest| rest.starts_with('.') && rest.ends_with(".wasm"))
        };
        for path in self
            .files()
            .filter(is_its)
            .map(|file| self.0.join(file))
            .filter(|path| Some(&**path) != kept)
        {
            fs::remove_file(path).ok();
        }
    }
}
