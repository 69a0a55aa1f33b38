//! `plugin.toml`: what a plugin says about itself.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use crate::error::Source;
use crate::{Error, Rule};

/// What a plugin says about itself, and the most that it can be granted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manifest {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    /// The plugin's own version.
    pub version: String,
    /// One line on what it does.
    pub description: String,
    /// Its arguments.
    pub usage: String,
    /// Whether it runs in the background unless told otherwise.
    pub background: bool,
    /// What it may be granted, each with the reason that the user is shown.
    pub capabilities: Vec<(Rule, String)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Spanned<String>,
    version: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    usage: String,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    capabilities: BTreeMap<Spanned<String>, String>,
}

impl Manifest {
    /// The custom section of a `.wasm` file that holds the manifest's text.
    pub const SECTION: &str = "bghost:manifest";

    /// The largest manifest, in bytes.
    pub const MAX_SIZE: usize = 64 << 10;

    /// Its capabilities, without their reasons.
    pub fn rules(&self) -> Vec<Rule> {
        self.capabilities.iter().map(|(rule, _)| rule.clone()).collect()
    }

    /// Parses a manifest. `name` stands for it in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        if text.len() > Self::MAX_SIZE {
            return Err(Error::new(format!("{name} is larger than 64KiB")).help("shorten it"));
        }
        let source = Source::new(name, text);
        let file: File = source.toml()?;
        if !crate::text::is_name(file.name.get_ref()) {
            let error = Error::new(format!("`{}` cannot name a plugin", file.name.get_ref()))
                .help("a name has up to 64 letters, digits, - and _");
            return Err(source.locate(file.name.span(), error));
        }
        let mut capabilities = Vec::new();
        for (key, reason) in file.capabilities {
            let rule: Rule = key.get_ref().parse().map_err(|e| source.locate(key.span(), e))?;
            if reason.trim().is_empty() {
                let error = Error::new(format!("`{rule}` has no reason"))
                    .help("say what it is for; users see this when they are asked");
                return Err(source.locate(key.span(), error));
            }
            capabilities.push((rule, reason));
        }
        let File { name, version, description, usage, background, .. } = file;
        Ok(Self { name: name.into_inner(), version, description, usage, background, capabilities })
    }
}
