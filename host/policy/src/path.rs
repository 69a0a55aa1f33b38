//! The paths in `Read` and `Edit` rules.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use globset::{Glob, GlobBuilder, GlobMatcher};

use crate::Error;

/// The places that give the paths in rules their meaning.
#[derive(Debug, Clone)]
pub struct Places {
    /// Where relative paths start. It must hold no symbolic link.
    pub workspace: PathBuf,
    /// What `~` means.
    pub home: Option<PathBuf>,
    /// Follows the symbolic links in an absolute path, as far as the path exists.
    pub real_path: fn(&Path) -> PathBuf,
    /// bghost's own folders, which no grant opens.
    pub private: Arc<[PathBuf]>,
    /// The policy files in force, which no grant makes writable.
    pub read_only: Vec<PathBuf>,
}

impl Places {
    /// Writes `path` as it stands in a rule that covers just that path.
    pub(crate) fn spell(&self, path: &Path) -> String {
        let escape = |path: &Path| {
            let mut text = globset::escape(&path.to_string_lossy());
            // Space at the end of a rule is trimmed.
            if let Some(space) = text.chars().next_back().filter(|last| last.is_whitespace()) {
                text.pop();
                text.extend(['{', space, '}']);
            }
            text
        };
        match path.strip_prefix(&self.workspace) {
            Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            Ok(inside) => format!("./{}", escape(inside)),
            Err(_) => escape(path),
        }
    }

    /// Makes absolute a path that is written as in a rule.
    pub fn absolute(&self, path: &Path) -> Option<PathBuf> {
        Some(match path.strip_prefix("~") {
            Ok(inside) => self.home.as_ref()?.join(inside),
            Err(_) => self.workspace.join(path),
        })
    }
}

/// Removes `.` and `..` from an absolute path without looking at the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    normal
}

/// A literal path, and the glob segments that follow it.
#[derive(Debug, Clone)]
pub(crate) struct PathPattern {
    base: PathBuf,
    globs: Vec<Segment>,
}

#[derive(Debug, Clone)]
enum Segment {
    /// `**`: any number of folders.
    Deep,
    /// A name. It always matches its own text, so that `[id].tsx` means the file of that name too.
    Name(String, Option<Arc<(Glob, OnceLock<GlobMatcher>)>>),
}

/// How a path lies to a pattern.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Relation {
    Apart,
    /// The path is a folder above the pattern's literal part.
    Above,
    /// The path is a folder in which the pattern's globs may match.
    Searched,
    /// The path matches, or lies below a match.
    Covered,
}

/// The states of a match are bits in a `u64`.
const MAX_GLOB_SEGMENTS: usize = 63;

fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '{'])
}

impl PathPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
            return Err(Error::new(format!("`{text}` starts with another user's home"))
                .help("write the full path, or ./~name for a file of that name"));
        }
        if text.starts_with('$') {
            return Err(Error::new(format!("variables are not expanded in `{text}`"))
                .help("write the path itself, with ~ for your home folder"));
        }
        let mut base = PathBuf::from(if text.starts_with('/') { "/" } else { "" });
        let mut globs = Vec::new();
        for name in text.split('/').filter(|name| !name.is_empty()) {
            if globs.is_empty() && !is_glob(name) {
                base.push(name);
            } else if name != "." {
                globs.push(Segment::parse(name, text)?);
            }
        }
        // A path covers all below it anyway.
        while matches!(globs.last(), Some(Segment::Deep)) {
            globs.pop();
        }
        if globs.len() > MAX_GLOB_SEGMENTS {
            return Err(Error::new(format!("a glob may have {MAX_GLOB_SEGMENTS} parts at most")));
        }
        Ok(Self { base, globs })
    }

    /// The literal part as an absolute path, with links not yet followed.
    pub(crate) fn base(&self, places: &Places) -> Option<PathBuf> {
        places.absolute(&self.base).map(|path| normalize(&path))
    }

    /// How `path` lies to this pattern when its literal part stands at `base`.
    pub(crate) fn relation(&self, base: &Path, path: &Path) -> Relation {
        let Ok(rest) = path.strip_prefix(base) else {
            return if base.starts_with(path) { Relation::Above } else { Relation::Apart };
        };
        let matched = 1u64 << self.globs.len();
        let mut states = self.skip_deep(1);
        for name in rest {
            if states == 0 || states & matched != 0 {
                break;
            }
            states = self.skip_deep(self.step(states, name));
        }
        match states {
            0 => Relation::Apart,
            _ if states & matched != 0 => Relation::Covered,
            _ => Relation::Searched,
        }
    }

    fn step(&self, states: u64, name: &OsStr) -> u64 {
        // Compiling is slow, and most rules never meet a path in their folder.
        let matches = |(glob, compiled): &(Glob, OnceLock<GlobMatcher>)| {
            compiled.get_or_init(|| glob.compile_matcher()).is_match(name)
        };
        let live = self.globs.iter().enumerate().filter(|(at, _)| states & (1 << at) != 0);
        live.fold(0, |next, (at, segment)| match segment {
            Segment::Deep => next | 1 << at,
            Segment::Name(text, glob)
                if name == text.as_str() || glob.as_deref().is_some_and(matches) =>
            {
                next | 2 << at
            }
            Segment::Name(..) => next,
        })
    }

    /// `**` may also match no folder at all.
    fn skip_deep(&self, mut states: u64) -> u64 {
        for (at, segment) in self.globs.iter().enumerate() {
            if matches!(segment, Segment::Deep) && states & (1 << at) != 0 {
                states |= 2 << at;
            }
        }
        states
    }
}

impl Segment {
    fn parse(name: &str, whole: &str) -> Result<Self, Error> {
        match name {
            "**" => Ok(Segment::Deep),
            ".." => Err(Error::new(format!("`..` follows a glob in `{whole}`"))
                .help("write the path without `..`")),
            _ if !is_glob(name) => Ok(Segment::Name(name.to_owned(), None)),
            _ => match GlobBuilder::new(name).backslash_escape(false).build() {
                Ok(glob) => {
                    Ok(Segment::Name(name.to_owned(), Some((glob, OnceLock::new()).into())))
                }
                Err(error) => Err(Error::new(format!("bad glob `{whole}`: {}", error.kind()))
                    .help("write [[] or [{] for the character itself; {a,b} cannot hold a /")),
            },
        }
    }
}
