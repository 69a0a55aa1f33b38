//! Package managers: a cache that they may write, and their settings without credentials.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bghost_policy::{Grant, Kind};

use super::Layout;
use crate::links::existing;

/// Each tool's settings: where they are, below HOME, and the variable that names others.
const FILTERED: [(&str, &str); 3] = [
    (".npmrc", "NPM_CONFIG_USERCONFIG"),
    (".pip/pip.conf", "PIP_CONFIG_FILE"),
    (".config/pip/pip.conf", "PIP_CONFIG_FILE"),
];

/// Whether a line of settings may hold a credential, by its key or in a URL.
fn is_secret(line: &str) -> bool {
    let (key, value) = line.split_once('=').unwrap_or((line, ""));
    let key = key.to_ascii_lowercase();
    ["token", "auth", "passw", "secret", "key"].iter().any(|word| key.contains(word))
        && !value.is_empty()
        || value
            .split("://")
            .skip(1)
            .any(|url| url.split('/').next().is_some_and(|host| host.contains('@')))
}

fn without_secrets(text: &str) -> String {
    text.lines().filter(|line| !is_secret(line)).flat_map(|line| [line, "\n"]).collect()
}

/// `packages` is where this workspace's caches are kept. Without it they last for one command.
pub(super) fn add(layout: &mut Layout, grant: &Grant, scratch: &Path, packages: Option<&Path>) {
    // Each is granted by itself, so that a command cannot put a link in its place.
    let mut cache_folder = |name: &str| {
        let kept = packages.map(|packages| packages.join(name)).and_then(|folder| {
            existing(&folder).or_else(|| {
                DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
                existing(&folder)
            })
        });
        layout.files.writable.extend(kept.clone());
        kept.unwrap_or_else(|| scratch.join(name))
    };
    let (cache, own_cargo) = (cache_folder("cache"), cache_folder("cargo"));
    layout.set("TMPDIR", scratch);
    layout.set("XDG_CACHE_HOME", &cache);
    layout.set("npm_config_cache", cache.join("npm"));
    layout.set("npm_config_update_notifier", "false");
    layout.set("GOPATH", cache.join("go"));
    for (path, variable) in FILTERED {
        if let Some(text) =
            layout.location("HOME", "").and_then(|home| fs::read_to_string(home.join(path)).ok())
        {
            let name = format!(".{}", path.replace('/', "-").trim_start_matches('.'));
            layout.set(variable, scratch.join(&name));
            layout.scratch_files.push((name, without_secrets(&text)));
        }
    }
    cargo(layout, own_cargo, grant.concerns(Kind::Net));
}

/// cargo has one folder for its downloads, settings and credentials. The user's serves, read-only,
/// so that what is downloaded already builds offline and is not built again. The workspace's own
/// takes over when cargo may download, and for as long as it is the one that was filled last.
fn cargo(layout: &mut Layout, own: PathBuf, may_download: bool) {
    let users = layout.location("CARGO_HOME", ".cargo").and_then(|folder| existing(&folder));
    let settings =
        users.iter().flat_map(|folder| ["config.toml", "config"].map(|name| folder.join(name)));
    let settings =
        settings.into_iter().find_map(|path| Some((fs::read_to_string(&path).ok()?, path)));
    let filled = |home: &Path| {
        let registries = fs::read_dir(home.join("registry/cache")).into_iter().flatten().flatten();
        registries.filter_map(|registry| registry.metadata().ok()?.modified().ok()).max()
    };
    let has_secrets = settings.as_ref().is_some_and(|(text, _)| text.lines().any(is_secret));
    match users.filter(|users| !may_download && !has_secrets && filled(&own) <= filled(users)) {
        Some(users) => {
            layout.files.readable.extend(["registry", "git", "bin"].map(|name| users.join(name)));
            layout.files.readable.extend(settings.and_then(|(_, path)| existing(&path)));
        }
        None => {
            let (path, text) =
                (own.join("config.toml"), settings.map(|(text, _)| without_secrets(&text)));
            let current = || {
                path.symlink_metadata()
                    .is_ok_and(|file| {
                        file.is_file()
                            && Some(file.len()) == text.as_ref().map(|text| text.len() as u64)
                    })
                    .then(|| fs::read_to_string(&path).ok())
                    .flatten()
            };
            if text.is_some() && current() != text {
                // A new file, because a command may have left a link in the old one's place.
                fs::remove_file(&path).ok();
                fs::File::create_new(&path)
                    .and_then(|mut file| {
                        std::io::Write::write_all(&mut file, text.unwrap_or_default().as_bytes())
                    })
                    .ok();
            }
            layout.set("CARGO_HOME", own);
        }
    }
}
