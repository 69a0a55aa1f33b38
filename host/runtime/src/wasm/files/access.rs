//! What a guest's path means, and whether the gate lets it through.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::resolve::{Place, Route, resolve};
use super::{Fault, Files, Outcome};
use crate::policy::{Request, Why, normalize};

const MAX_PATH: usize = 4096;
/// The entries that are checked one by one before a folder with restricted contents is moved.
const MAX_MOVED: usize = 100_000;

/// What a guest wants with a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Look,
    ReadLink,
    Change,
    CreateFolder,
}

impl Purpose {
    fn request(self, path: &Path) -> Request {
        match self {
            Purpose::Look | Purpose::ReadLink => Request::Read(path.to_owned()),
            Purpose::Change | Purpose::CreateFolder => Request::Edit(path.to_owned()),
        }
    }
}

impl Files {
    /// Resolves a guest's path and asks the gate. A denial comes before any other error, so that
    /// a guest cannot learn what exists where it may not look.
    pub(super) async fn locate(
        &self,
        from: u32,
        path: &str,
        follow: bool,
        purpose: Purpose,
    ) -> Outcome<Place> {
        match path {
            "" => return Err(ErrorCode::NoEntry.into()),
            _ if path.len() > MAX_PATH => return Err(ErrorCode::NameTooLong.into()),
            _ if path.contains('\0') => return Err(ErrorCode::Invalid.into()),
            _ => {}
        }
        let handle = self.handle(from)?;
        let follow = follow || (purpose == Purpose::Look && path.ends_with('/'));
        let route = match handle.is_root {
            true => self.resolve_from_root(&handle.path, path, follow, purpose),
            // As in WASI, an absolute path is no way out of a folder that was preopened by name.
            false if path.starts_with('/') && !self.task.surroundings.preopens.is_empty() => {
                return Err(ErrorCode::NotPermitted.into());
            }
            false => resolve(&handle.path, path, follow),
        };

        let gate = &self.task.gate;
        for link in &route.links {
            let request = Request::Read(link.clone());
            if let Some(why) = gate.grant().forbids(&request) {
                gate.refuse(&request, &why);
                return Err(Fault::Denied);
            }
        }
        for folder in route.detours.iter().filter(|folder| !self.is_on_the_way(folder)) {
            self.permit(Request::Read(folder.clone())).await?;
        }
        // Programs look at the folders above their work, and `mkdir -p` tries to make them.
        if !(purpose != Purpose::Change && route.is_folder() && self.is_on_the_way(&route.path)) {
            self.permit(purpose.request(&route.path)).await?;
        }
        Ok(route.place?)
    }

    pub(super) async fn permit(&self, request: Request) -> Outcome<()> {
        self.task.gate.permit(&request).await.map_err(|_| Fault::Denied)
    }

    /// Whether `folder` is the working folder, lies above it or leads to a grant. The guest may
    /// see that such a folder exists, which is not the same as listing it.
    pub(super) fn is_on_the_way(&self, folder: &Path) -> bool {
        self.task.surroundings.cwd.starts_with(folder)
            || self.task.gate.grant().leads_to_grant(folder)
    }

    /// libc sends `/tmp/f` and `./tmp/f` alike as `tmp/f`. It is absolute when it begins with an
    /// absolute path that the user has named, in a rule or an argument, and otherwise relative.
    fn resolve_from_root(&self, cwd: &Path, path: &str, follow: bool, purpose: Purpose) -> Route {
        let (root, bare) = (Path::new("/"), Path::new(path));
        let named = self.named.get_or_init(|| self.named_paths());
        let rooted = root.join(path);
        let begins_with_named = |path: &Path| path.ancestors().any(|start| named.contains(start));
        let (is_absolute, is_relative) = (begins_with_named(&rooted), || begins_with_named(bare));
        if is_absolute && !(is_relative() && cwd.join(path).exists()) {
            return resolve(root, path, follow);
        }
        let relative = resolve(cwd, path, follow);
        let (mut parts, gate) = (bare.components(), &self.task.gate);
        let Some(Component::Normal(first)) =
            parts.next().filter(|_| !relative.exists() && !is_relative())
        else {
            return relative;
        };
        let is_deep = parts.next().is_some();
        let writes = matches!(purpose, Purpose::Change | Purpose::CreateFolder);
        let exists = |folder: &Path| folder.join(first).symlink_metadata().is_ok();
        if (writes && !is_deep) || !exists(root) || exists(cwd) {
            return relative;
        }

        // It leads nowhere from here, but it does from the root, so the guest most likely meant that.
        let absolute = resolve(root, path, follow);
        let request = purpose.request(&absolute.path);
        let realpath_step = purpose == Purpose::ReadLink
            && named.range(rooted.clone()..).next().is_some_and(|named| named.starts_with(&rooted));
        if realpath_step || !gate.would_allow(&purpose.request(&relative.path)) {
            return absolute;
        }
        if !is_deep || purpose == Purpose::CreateFolder {
            return relative;
        }
        if gate.would_allow(&request) {
            return absolute;
        }
        // The guest hears "not found" either way, and so learns nothing. The user is told.
        if absolute.exists() || (writes && absolute.place.is_ok()) {
            gate.refuse(&request, &gate.decide(&request).why);
        }
        relative
    }

    fn named_paths(&self) -> BTreeSet<PathBuf> {
        let task = &self.task;
        let words = task.spec.args.iter().chain(task.variables.iter().map(|(_, value)| value));
        let typed = words
            .map(|word| word.split_once('=').map_or(&**word, |(_, value)| value))
            .map(Path::new);
        let known = task.gate.grant().named_paths().chain([&*task.surroundings.cwd]);
        let plain =
            |path: &Path| path.components().filter(|part| *part != Component::CurDir).collect();
        known.chain(typed).map(plain).filter(|path: &PathBuf| path.parent().is_some()).collect()
    }

    /// A link decides what a name means, for later tasks and for the user's own tools. So it may
    /// not stand in for a granted path or above a restricted one, or point at what is not readable.
    pub(super) async fn permit_link_at(&self, path: &Path, target: &Path) -> Outcome<()> {
        let folder = path.parent().unwrap_or(path);
        self.refuse_link_above_restriction(path)?;
        self.permit(Request::Edit(folder.to_owned())).await?;
        self.permit(Request::Read(normalize(&folder.join(target)))).await
    }

    fn refuse_link_above_restriction(&self, path: &Path) -> Outcome<()> {
        if !self.task.gate.grant().leads_to_restriction(path) {
            return Ok(());
        }
        let why = Why::Unsupported("a symbolic link cannot stand above a restricted path");
        self.task.gate.refuse(&Request::Edit(path.to_owned()), &why);
        Err(Fault::Denied)
    }

    /// Moving a folder renames all that is in it, out from under any rule for those names.
    pub(super) async fn permit_moving_contents(&self, old: &Path, new: &Path) -> Outcome<()> {
        let grant = self.task.gate.grant();
        let (mut pending, mut seen) = (vec![(old.to_owned(), new.to_owned())], 0);
        while let Some((from, to)) = pending.pop() {
            if !grant.restricts_below(&from) && !grant.restricts_below(&to) {
                continue;
            }
            for entry in fs::read_dir(&from)? {
                let entry = entry?;
                seen += 1;
                if seen > MAX_MOVED {
                    let why =
                        Why::Unsupported("the folder is too large to check for restricted files");
                    self.task.gate.refuse(&Request::Edit(old.to_owned()), &why);
                    return Err(Fault::Denied);
                }
                let (from, to, kind) =
                    (entry.path(), to.join(entry.file_name()), entry.file_type()?);
                for request in [Request::Edit(from.clone()), Request::Edit(to.clone())] {
                    if !self.task.gate.would_allow(&request) {
                        self.permit(request).await?;
                    }
                }
                if kind.is_symlink() {
                    self.refuse_link_above_restriction(&to)?;
                } else if kind.is_dir() {
                    pending.push((from, to));
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }
}
