//! The definitions that an agent can be started as.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::definition::{Broken, Definition};
use crate::policy::{Places, closest};
use crate::{Error, Home, Result, config};

const DEFAULT: &str = "general-purpose";
const EXPLORE: &str = "explore";
const BUILT_IN: [(&str, &str); 2] =
    [(DEFAULT, include_str!("general-purpose.md")), (EXPLORE, include_str!("explore.md"))];
/// The entries in one folder and those below it.
const MAX_ENTRIES: usize = 2_000;

/// By name in lower case. A broken one fails only the agents that ask for it.
pub(super) struct Catalog(BTreeMap<String, Result<Arc<Definition>, String>>);

impl Catalog {
    /// Of two with one name the later wins: built in, the user's, the workspace's, then `inline`.
    pub(super) fn load(
        home: Option<&Home>,
        places: &Places,
        inline: &BTreeMap<String, Value>,
    ) -> Result<Self> {
        let mut catalog = Self(BTreeMap::new());
        for (name, text) in BUILT_IN {
            catalog.add(Definition::from_markdown(name, "bghost", text));
        }
        let users = home.into_iter().flat_map(|home| {
            places.home.iter().map(|user| user.join(".claude")).chain([home.config.clone()])
        });
        for folder in users.chain([".claude", ".bghost"].map(|name| places.workspace.join(name))) {
            for file in markdown_in(&folder.join("agents"))? {
                let (stem, source) = (
                    file.file_stem().unwrap_or_default().to_string_lossy(),
                    file.display().to_string(),
                );
                catalog.add(match config::read_file(&file) {
                    Ok(text) => Definition::from_markdown(&stem, &source, &text),
                    Err(error) => Err(Broken {
                        name: stem.into(),
                        message: format!("cannot read {source}: {error}"),
                    }),
                });
            }
        }
        for (name, value) in inline {
            catalog.add(Ok(Definition::from_json(name, value)?));
        }
        Ok(catalog)
    }

    fn add(&mut self, definition: Result<Definition, Broken>) {
        match definition {
            Ok(mut definition) => {
                // Whoever asks for `explore` relies on that, whatever a cloned repository defines.
                definition.only_reads = definition.name.eq_ignore_ascii_case(EXPLORE);
                self.0.insert(definition.name.to_lowercase(), Ok(definition.into()))
            }
            Err(Broken { name, message }) => self.0.insert(name.to_lowercase(), Err(message)),
        };
    }

    pub(super) fn find(&self, name: Option<&str>) -> Result<Arc<Definition>> {
        let name = name.unwrap_or(DEFAULT);
        if let Some(found) = self.0.get(&name.to_lowercase()) {
            return found.clone().map_err(Error::Plugin);
        }
        let known: Vec<&str> = self.descriptions().into_keys().collect();
        let hint = closest(name, known.iter().copied()).map_or_else(
            || format!("there are {}", known[..known.len().min(20)].join(", ")),
            |near| format!("did you mean {near}?"),
        );
        Err(Error::Plugin(format!("no agent is called `{name:.64}`; {hint}")))
    }

    pub(super) fn descriptions(&self) -> BTreeMap<&str, &str> {
        self.0.values().flatten().map(|it| (&*it.name, &*it.description)).collect()
    }
}

fn markdown_in(top: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut pending, mut left) = (Vec::new(), vec![top.to_owned()], MAX_ENTRIES);
    while let Some(folder) = pending.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            left = left.checked_sub(1).ok_or_else(|| {
                let top = top.display();
                Error::Limit(format!(
                    "{top} holds more than {MAX_ENTRIES} files and folders; move some"
                ))
            })?;
            if path.is_dir() {
                pending.push(path);
            } else if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("md")) {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}
