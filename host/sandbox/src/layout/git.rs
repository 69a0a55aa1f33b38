//! git: the user's identity without their credentials, and a repository that a command can commit
//! to but not plant code in.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bghost_policy::{Effect, Grant, Request, Verdict};
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::Files;

/// The settings that carry over, by how their keys begin.
const KEPT: [&str; 18] = [
    "user.name",
    "user.email",
    "author.",
    "committer.",
    "init.defaultbranch",
    "safe.",
    "core.autocrlf",
    "core.eol",
    "core.excludesfile",
    "core.quotepath",
    "color.",
    "merge.conflictstyle",
    "pull.",
    "push.",
    "rebase.",
    "diff.algorithm",
    "filter.lfs.",
    "advice.",
];
/// Through these git runs code, or finds the files that do.
const GUARDED: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

/// The user's settings as git read them, includes and all.
#[derive(Default, Serialize, Deserialize)]
struct Settings {
    /// Each file that they came from, with its change time.
    sources: Vec<(PathBuf, Option<(i64, i64)>)>,
    entries: Vec<(String, String)>,
    /// git was run for them, so they are worth keeping.
    #[serde(skip)]
    are_from_git: bool,
}

fn changed(path: &Path) -> Option<(i64, i64)> {
    path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()))
}

/// git dies on a `~/.gitconfig` that it cannot read, so it is given another.
pub(super) fn add_settings(
    layout: &mut Layout,
    workspace: &Path,
    scratch: &Path,
    cache: Option<&Path>,
) {
    let (Some(home), Some(xdg)) =
        (layout.location("HOME", ""), layout.location("XDG_CONFIG_HOME", ".config"))
    else {
        return;
    };
    let files = [xdg.join("git/config"), home.join(".gitconfig")];
    let mut key = DefaultHasher::new();
    (&files, workspace).hash(&mut key);
    let stored = cache.map(|cache| cache.join(format!("git-{:x}.json", key.finish())));
    let is_fresh =
        |settings: &Settings| settings.sources.iter().all(|(path, time)| changed(path) == *time);
    let known = stored
        .as_ref()
        .and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok())
        .filter(is_fresh);
    let settings = known.unwrap_or_else(|| {
        let settings = read_settings(&files, &home, workspace);
        if let Some((path, json)) =
            stored.zip(serde_json::to_vec(&settings).ok()).filter(|_| settings.are_from_git)
        {
            fs::write(path, json).ok();
        }
        settings
    });

    // Detached, git's housekeeping would be killed halfway when the command ends.
    let mut text = "[gc]\n\tautoDetach = false\n[maintenance]\n\tautoDetach = false\n".to_owned();
    let mut lists = vec![xdg.join("git/ignore"), xdg.join("git/attributes")];
    for (key, value) in &settings.entries {
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        let section = section
            .split_once('.')
            .map_or(section.to_owned(), |(section, sub)| format!("{section} {sub:?}"));
        let quoted = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        text += &format!("[{section}]\n\t{name} = \"{quoted}\"\n");
        if key == "core.excludesfile" {
            lists.push(home.join(value.strip_prefix("~/").unwrap_or(value)));
        }
    }
    layout.files.readable.extend(
        lists.iter().filter_map(|list| crate::links::existing(list).filter(|list| list.is_file())),
    );
    layout.set("GIT_CONFIG_GLOBAL", scratch.join(".gitconfig"));
    layout.scratch_files.push((".gitconfig".to_owned(), text));
}

/// git itself reads them, since `includeIf` decides whose name goes on a commit. It is the system's
/// git, as a task may have changed what comes first on the PATH.
fn read_settings(files: &[PathBuf], home: &Path, workspace: &Path) -> Settings {
    let mut settings = Settings {
        sources: files.iter().map(|file| (file.clone(), changed(file))).collect(),
        ..Settings::default()
    };
    for file in files.iter().filter(|file| file.exists()) {
        let mut git = Command::new("git");
        git.args(["config", "--list", "--null", "--includes", "--show-origin", "--file"])
            .arg(file)
            .current_dir(workspace);
        let Ok(output) = git
            .env_clear()
            .env("HOME", home)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin")
            .output()
        else {
            continue;
        };
        settings.are_from_git = true;
        let text = String::from_utf8_lossy(&output.stdout);
        for pair in text.split('\0').collect::<Vec<_>>().chunks_exact(2) {
            let (source, (key, value)) = (
                Path::new(pair[0].trim_start_matches("file:")),
                pair[1].split_once('\n').unwrap_or((pair[1], "true")),
            );
            if settings.sources.iter().all(|(known, _)| known != source) {
                settings.sources.push((source.to_owned(), changed(source)));
            }
            if KEPT.iter().any(|kept| key.starts_with(kept)) {
                settings.entries.push((key.to_owned(), value.to_owned()));
            }
        }
    }
    settings
}

/// Adds the repository of a linked work tree, which lies elsewhere. Returns the paths in the
/// repository that should stay as they are, unless a rule names them.
pub(super) fn add_repository(files: &mut Files, grant: &Grant) -> Vec<PathBuf> {
    let workspace = &grant.places().workspace;
    let entry = workspace.join(".git");
    let mut guarded = match entry.symlink_metadata() {
        Ok(found) if found.is_dir() => GUARDED.map(|name| entry.join(name)).to_vec(),
        Ok(_) => vec![entry.clone()],
        Err(_) => return Vec::new(),
    };
    if let Some((own, common)) =
        linked(&entry).filter(|(_, common)| grant.forbids(&Request::Edit(common.clone())).is_none())
    {
        let allows = |request: fn(PathBuf) -> Request| {
            grant.decide(&request(entry.clone())).verdict == Verdict::Allow
        };
        guarded.extend(
            [&own, &common].into_iter().flat_map(|folder| GUARDED.map(|name| folder.join(name))),
        );
        match (allows(Request::Edit), allows(Request::Read)) {
            (true, _) => files.writable.push(common),
            (false, true) => files.readable.push(common),
            (false, false) => {}
        }
    }
    let named: Vec<&Path> = grant
        .path_rules()
        .filter(|rule| {
            let sourced = rule.sourced;
            rule.is_users
                && sourced.effect == Effect::Allow
                && sourced.rule.kind() == bghost_policy::Kind::Edit
                && rule.base.starts_with(&entry)
        })
        .map(|rule| rule.base)
        .collect();
    guarded.retain(|path| !named.iter().any(|base| path.starts_with(base)));
    guarded
}

/// A linked work tree's own folder and its repository's. The file `.git` could name any folder, so
/// it counts only if that folder names it in return.
fn linked(entry: &Path) -> Option<(PathBuf, PathBuf)> {
    let read =
        |path: &Path| {
            fs::read_to_string(Some(path).filter(|path| {
                path.metadata().is_ok_and(|file| file.is_file() && file.len() < 4096)
            })?)
            .ok()
        };
    let workspace = entry.parent()?;
    let own = workspace.join(read(entry)?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let common = own.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?.to_owned();
    let named_back = own.join(read(&own.join("gitdir"))?.trim()).canonicalize().ok()?;
    (named_back == entry && !own.starts_with(workspace)).then_some((own, common))
}
