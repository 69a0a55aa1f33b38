//! Rules whose paths are fixed to real places. That takes system calls, so it waits until a task
//! first asks about a path.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::path::Relation;
use crate::{Effect, Endpoint, Layer, NetHost, Places, Request, Sourced};

#[derive(Debug, Clone)]
pub(super) struct BoundRules {
    pub(super) layer: Arc<Layer>,
    /// For each rule, where its literal path stands: as typed, and where its links lead.
    bases: OnceLock<Vec<Vec<PathBuf>>>,
}

impl BoundRules {
    pub(super) fn new(layer: Arc<Layer>) -> Self {
        Self { layer, bases: OnceLock::new() }
    }

    pub(super) fn bind(&self, places: &Places) {
        self.bound(places);
    }

    fn bound(&self, places: &Places) -> &[Vec<PathBuf>] {
        self.bases.get_or_init(|| self.layer.rules.iter().map(|r| bases(r, places)).collect())
    }

    pub(super) fn bases(&self, places: &Places) -> impl Iterator<Item = &Path> {
        self.bound(places).iter().flatten().map(PathBuf::as_path)
    }

    /// Each rule that has a path, once for each place where that path stands.
    pub(super) fn paths(
        &self,
        places: &Places,
        is_users: bool,
    ) -> impl Iterator<Item = PathRule<'_>> {
        let rules = self.layer.rules.iter().zip(self.bound(places));
        rules.flat_map(move |(sourced, bases)| {
            bases.iter().map(move |base| PathRule { sourced, base, is_users })
        })
    }

    fn relation(&self, at: usize, path: &Path, places: &Places) -> Option<Relation> {
        let pattern = self.layer.rules[at].rule.path()?;
        let relations = self.bound(places)[at].iter().map(|base| pattern.relation(base, path));
        Some(relations.max().unwrap_or(Relation::Apart))
    }

    /// How `path` lies to each rule that has a path.
    pub(super) fn relations(
        &self,
        path: &Path,
        places: &Places,
    ) -> impl Iterator<Item = (Effect, Relation)> {
        let rules = self.layer.rules.iter().enumerate();
        rules.filter_map(move |(at, rule)| Some((rule.effect, self.relation(at, path, places)?)))
    }

    /// The rules with `effect` that cover `request`, with their positions.
    pub(super) fn covering<'a>(
        &'a self,
        effect: Effect,
        request: &Request,
        places: &Places,
    ) -> impl Iterator<Item = (usize, &'a Sourced)> {
        self.layer.rules.iter().enumerate().filter(
            move |(at, Sourced { effect: its, rule, .. })| {
                *its == effect
                    && rule.applies_to(request.kind(), effect)
                    && match request.path().and_then(|path| self.relation(*at, path, places)) {
                        Some(relation) => relation == Relation::Covered,
                        None => rule.covers(request, effect),
                    }
            },
        )
    }
}

/// A rule about a path, fixed to a place.
#[derive(Debug, Clone, Copy)]
pub struct PathRule<'a> {
    /// The rule.
    pub sourced: &'a Sourced,
    /// Where the part of its path before any glob stands.
    pub base: &'a Path,
    /// Whether it comes from a source that may add rights.
    pub is_users: bool,
}

impl PathRule<'_> {
    fn relation(&self, path: &Path) -> Option<Relation> {
        self.sourced.rule.path().map(|pattern| pattern.relation(self.base, path))
    }

    /// Whether it covers `path`.
    pub fn covers(&self, path: &Path) -> bool {
        self.relation(path) == Some(Relation::Covered)
    }

    /// Whether its glob may match inside `folder`.
    pub fn searches(&self, folder: &Path) -> bool {
        self.relation(folder) == Some(Relation::Searched)
    }
}

fn bases(sourced: &Sourced, places: &Places) -> Vec<PathBuf> {
    let Some(typed) = sourced.rule.path().and_then(|pattern| pattern.base(places)) else {
        return Vec::new();
    };
    let real = (places.real_path)(&typed);
    // Whoever wrote the repository chose its links, so they may not carry a grant out of it.
    let escapes = typed.starts_with(&places.workspace) && !real.starts_with(&places.workspace);
    if real == typed || (escapes && sourced.effect == Effect::Allow) {
        vec![typed]
    } else {
        vec![typed, real]
    }
}

/// bghost's own files, each as named and as it really is.
#[derive(Debug, Clone, Default)]
pub(super) struct Protected(OnceLock<[Vec<PathBuf>; 2]>);

impl Protected {
    fn paths(&self, places: &Places) -> &[Vec<PathBuf>; 2] {
        let both = |paths: &[PathBuf]| {
            let mut all: Vec<PathBuf> =
                paths.iter().flat_map(|path| [path.clone(), (places.real_path)(path)]).collect();
            all.dedup();
            all
        };
        self.0.get_or_init(|| [both(&places.private), both(&places.read_only)])
    }

    pub(super) fn covers(&self, request: &Request, places: &Places) -> bool {
        let path = match request {
            Request::Read(path)
            | Request::Edit(path)
            | Request::Net(Endpoint { host: NetHost::Unix(path), .. }) => path,
            _ => return false,
        };
        let [private, read_only] = self.paths(places);
        let within = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
        is_process_folder(path)
            || within(private)
            || (matches!(request, Request::Edit(_)) && within(read_only))
    }

    pub(super) fn lies_below(&self, folder: &Path, places: &Places) -> bool {
        self.paths(places).iter().flatten().any(|path| path.starts_with(folder))
    }
}

/// A plugin runs inside the host, so `/proc/PID` would hand it the host's memory and variables.
fn is_process_folder(path: &Path) -> bool {
    let first = path.strip_prefix("/proc").ok().and_then(|rest| rest.components().next());
    matches!(first, Some(Component::Normal(name)) if name.as_encoded_bytes()[0].is_ascii_digit())
}
