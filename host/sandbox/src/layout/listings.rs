//! What was picked from a folder, kept for as long as the folder does not change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::Identity;

/// Past this many folders, all are forgotten.
const MAX_KEPT: usize = 256;
/// Another version may pick otherwise.
const FILE: &str = concat!("toolchains-", env!("CARGO_PKG_VERSION"), ".json");

/// Spares each command the listing of its toolchains' folders.
#[derive(Debug, Default)]
pub struct Listings(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    folders: HashMap<(PathBuf, Sought), (Identity, Picked)>,
    is_unsaved: bool,
}

type Picked = Arc<[PathBuf]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Sought {
    Links,
    Parts,
}

impl Listings {
    /// Does `work`, with what other processes have left in the private folder `cache`, and leaves
    /// there what it adds.
    pub(super) fn stored_in(&self, cache: Option<&Path>, work: impl FnOnce()) {
        let Some(cache) = cache else { return work() };
        if self.kept().folders.is_empty() {
            let stored = fs::read(cache.join(FILE)).unwrap_or_default();
            self.kept()
                .folders
                .extend(serde_json::from_slice::<Vec<(_, _)>>(&stored).unwrap_or_default());
        }
        work();
        let mut kept = self.kept();
        if std::mem::take(&mut kept.is_unsaved)
            && let Ok(json) = serde_json::to_vec(&Vec::from_iter(&kept.folders))
        {
            fs::write(cache.join(FILE), json).ok();
        }
    }

    /// `pick` may go only by the entries' names and kinds, and by the text of links.
    pub(super) fn of(
        &self,
        folder: &Path,
        sought: Sought,
        pick: impl FnOnce() -> io::Result<Vec<PathBuf>>,
    ) -> Picked {
        let Some(identity) = Identity::settled(folder) else {
            return pick().unwrap_or_default().into();
        };
        let key = (folder.to_owned(), sought);
        if let Some((_, picked)) =
            self.kept().folders.get(&key).filter(|(then, _)| *then == identity)
        {
            return picked.clone();
        }
        // A failure may pass, as when descriptors have run out.
        let Ok(picked) = pick().map(Picked::from) else { return Picked::default() };
        let mut kept = self.kept();
        if kept.folders.len() >= MAX_KEPT {
            kept.folders.clear();
        }
        kept.folders.insert(key, (identity, picked.clone()));
        kept.is_unsaved = true;
        picked
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
