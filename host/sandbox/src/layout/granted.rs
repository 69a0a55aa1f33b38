//! A grant's paths as the kernel needs them: files that exist, with no globs.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bghost_policy::{Effect, Grant, Kind, PathRule, Request, Verdict};

use super::Layout;
use crate::plan::within;
use crate::system;

/// The entries that are looked at, for all of a grant's globs together.
const MAX_WALKED: usize = 500_000;
/// The paths that one glob may match. Each becomes a rule or a mount.
const MAX_MATCHES: usize = 2_000;

pub(super) struct Granted<'a> {
    grant: &'a Grant,
    /// Paths that some rule allows or declares, each with whether it is for writing.
    allowed: Vec<(PathBuf, bool)>,
    /// Paths that some rule restricts, each with whether it restricts reading too.
    restricted: Vec<(PathBuf, bool)>,
}

impl<'a> Granted<'a> {
    pub(super) fn new(grant: &'a Grant) -> Result<Self, String> {
        let mut granted = Self { grant, allowed: Vec::new(), restricted: Vec::new() };
        let mut walked = 0;
        for rule in grant.path_rules() {
            let (effect, kind) = (rule.sourced.effect, rule.sourced.rule.kind());
            let paths = expand(&rule, &mut walked).ok_or_else(|| {
                let (rule, origin) = (&rule.sourced.rule, &rule.sourced.origin);
                format!(
                    "{rule} from {origin} cannot be enforced for a command: it matches over {MAX_MATCHES} paths, \
                     or the globs search over {MAX_WALKED}; name the paths, or the folders to search"
                )
            })?;
            let real = paths.iter().map(|path| (grant.places().real_path)(path));
            match effect {
                Effect::Allow => {
                    granted.allowed.extend(real.map(|path| (path, kind == Kind::Edit)))
                }
                _ => granted.restricted.extend(real.map(|path| (path, kind == Kind::Read))),
            }
        }
        Ok(granted)
    }

    fn allows(&self, request: fn(PathBuf) -> Request, path: &Path) -> bool {
        self.grant.decide(&request(path.to_owned())).verdict == Verdict::Allow
    }

    /// Every rule covers all below its path. So whatever manifest, policy and parent all allow
    /// begins at a path that one of them names, and the grant is asked about just those.
    pub(super) fn add_roots(&self, layout: &mut Layout, mounts: bool) {
        let defaults = [PathBuf::from("/"), self.grant.places().workspace.clone()];
        for path in defaults.iter().chain(self.allowed.iter().map(|(path, _)| path)) {
            if self.allows(Request::Edit, path) {
                layout.files.writable.push(path.clone());
            } else if self.allows(Request::Read, path) {
                layout.files.readable.push(path.clone());
            }
        }
        // The kernel can give rights only on what exists.
        for (path, _) in self
            .allowed
            .iter()
            .filter(|(path, edits)| *edits && !path.exists() && self.allows(Request::Edit, path))
        {
            let can_be_made =
                path.parent().is_some_and(|folder| within(folder, &layout.files.writable));
            if !can_be_made || (!mounts && !self.restricted.is_empty()) {
                layout.watch.make(path);
            }
        }
    }

    /// `guarded` paths should stay as they are, but not at the price of making a folder unwritable.
    pub(super) fn add_holes(&self, layout: &mut Layout, guarded: Vec<PathBuf>, mounts: bool) {
        let (places, files) = (self.grant.places(), &mut layout.files);
        let readable: Vec<PathBuf> = [&files.readable[..], &files.writable].concat();
        let meets = |path: &Path, roots: &[PathBuf]| {
            roots.iter().any(|root| path.starts_with(root) || root.starts_with(path))
        };
        let is_visible = |path: &Path| meets(path, &readable) || system::meets(path);
        let real = |path: &PathBuf| (places.real_path)(path);

        for folder in places.private.iter().map(real).filter(|folder| is_visible(folder)) {
            // If it were missing, a command could make it and put a policy in it.
            if within(&folder, &files.writable) {
                DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok();
            }
            files.hidden.extend(folder.exists().then_some(folder));
        }
        for (path, hides) in &self.restricted {
            let (request, is_open): (fn(_) -> _, _) = match hides {
                true => (Request::Read, is_visible(path)),
                false => (Request::Edit, meets(path, &files.writable)),
            };
            if !is_open || self.allows(request, path) {
                continue;
            }
            match (path.exists(), hides) {
                (true, true) => files.hidden.push(path.clone()),
                (true, false) => files.read_only.push(path.clone()),
                (false, _) if within(path, &files.writable) => layout.watch.add(path, false),
                (false, _) => {}
            }
        }
        if !mounts
            && let Some(hole) = files
                .hidden
                .iter()
                .chain(&files.read_only)
                .find(|hole| within(hole, &files.writable))
        {
            layout.notices.push(format!(
                "this machine gives no mount namespace, so to protect {} the command cannot create, remove or rename \
                 anything directly in the folders above it; name a folder that it must make, as in --allow 'Edit(./target)'",
                hole.display()
            ));
        }

        let policies = places
            .read_only
            .iter()
            .filter(|path| within(path, &files.writable) && path.is_file())
            .map(|path| (real(path), true));
        for (path, is_policy) in
            policies.chain(guarded.into_iter().map(|path| (path, false))).collect::<Vec<_>>()
        {
            if !files.is_writable(&path) {
                continue;
            }
            match mounts && path.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
                true => files.read_only.push(path),
                false => layout.watch.add(&path, is_policy),
            }
        }
    }
}

/// The paths that a rule covers from the top. `None` if there are too many, or too many to search.
fn expand(rule: &PathRule<'_>, walked: &mut usize) -> Option<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), vec![rule.base.to_owned()]);
    if rule.covers(rule.base) {
        return Some(pending);
    }
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            *walked += 1;
            let path = entry.path();
            if rule.covers(&path) {
                found.push(path);
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) && rule.searches(&path) {
                pending.push(path);
            }
            if *walked > MAX_WALKED || found.len() > MAX_MATCHES {
                return None;
            }
        }
    }
    Some(found)
}
