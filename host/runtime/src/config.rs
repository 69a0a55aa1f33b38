//! Finds the policy files that bear on a workspace, and keeps what the user trusts and answers.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use bghost_sandbox::real_path;

use crate::home::{self, Home};
use crate::policy::{Effect, Layer, Policy, Rule, normalize};
use crate::{Error, Result};

/// The policy that an administrator sets for every user of the machine.
const SYSTEM_POLICY: &str = "/etc/bghost/policy.toml";
const WORKSPACE_POLICY: &str = "bghost.toml";
const MAX_POLICY_SIZE: u64 = 1 << 20;

/// The workspace that `folder` belongs to: the enclosing git work tree, else the folder itself.
pub fn workspace_of(folder: &Path) -> &Path {
    folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(folder)
}

/// A policy file that the caller names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum PolicyFile {
    /// A file, read each time that a task starts.
    Path(PathBuf),
    /// The text of something that can be read only once, such as a pipe.
    Text {
        /// What stands for it in messages.
        name: String,
        /// Its text.
        text: String,
    },
}

impl PolicyFile {
    /// The policy at `path`. Anything but a regular file is read now, since another process, or a
    /// later start, could not read it.
    pub fn new(path: &Path) -> Result<Self> {
        let regular = fs::metadata(path).map_err(Error::io("read the policy", path))?.is_file();
        if regular && !path.starts_with("/dev") && !path.starts_with("/proc") {
            return Ok(Self::Path(path.to_owned()));
        }
        let text =
            File::open(path).and_then(read_text).map_err(Error::io("read the policy", path))?;
        Ok(Self::Text { name: path.display().to_string(), text })
    }

    /// Reads it, and adds its path to `read_only`.
    pub(crate) fn load(&self, cwd: &Path, read_only: &mut Vec<PathBuf>) -> Result<Layer> {
        match self {
            Self::Text { name, text } => parse(name, &cwd.join("settings"), text),
            Self::Path(path) => {
                let absolute = cwd.join(path);
                let text = read_file(&absolute).map_err(Error::io("read the policy", path))?;
                read_only.extend([normalize(&absolute), real_path(&absolute)]);
                parse(&path.to_string_lossy(), &real_path(&absolute), &text)
            }
        }
    }
}

/// A policy in TOML, or a Claude Code `settings.json`. No TOML begins with a brace.
fn parse(name: &str, path: &Path, text: &str) -> Result<Layer> {
    Ok(match text.trim_start_matches('\u{feff}').trim_start().starts_with('{') {
        true => Layer::parse_claude_settings(name, path, text)?,
        false => Layer::parse(name, text)?,
    })
}

impl Home {
    /// Adds the machine's, the user's and the workspace's policies to `policy`.
    pub(crate) fn add_policies(
        &self,
        mut policy: Policy,
        workspace: &Path,
        read_only: &mut Vec<PathBuf>,
    ) -> Result<Policy> {
        for path in [SYSTEM_POLICY.into(), self.config.join("policy.toml")] {
            if let Some(text) = read_if_present(&path)? {
                policy = policy.with(Layer::parse(&path.to_string_lossy(), &text)?);
            }
            // The user's may be a link into a folder of dotfiles.
            read_only.push(path);
        }
        let trusted = read_if_present(&self.trusted(workspace))?;
        if let Some(text) = &trusted {
            policy = policy.with(Layer::parse("bghost.toml (trusted)", text)?);
        }
        let path = workspace.join(WORKSPACE_POLICY);
        if let Some(text) = read_if_present(&path)?.filter(|text| Some(text) != trusted.as_ref()) {
            policy = policy.with(Layer::parse(WORKSPACE_POLICY, &text)?.narrowing());
        }
        read_only.push(path);
        Ok(policy)
    }

    fn trusted(&self, workspace: &Path) -> PathBuf {
        self.config.join("trusted").join(home::workspace_key(workspace) + ".toml")
    }

    /// Stores a copy of the workspace's `bghost.toml`, which from then on may add rights.
    pub fn trust(&self, workspace: &Path) -> Result<Layer> {
        let path = workspace.join(WORKSPACE_POLICY);
        let text = read_file(&path).map_err(Error::io("read the workspace's policy", &path))?;
        let layer = Layer::parse(WORKSPACE_POLICY, &text)?;
        let copy = self.trusted(workspace);
        home::write_whole(&copy, text.as_bytes(), true).map_err(Error::io("write", &copy))?;
        Ok(layer)
    }

    /// Forgets the trusted copy of the workspace's policy. Returns whether there was one.
    pub fn distrust(&self, workspace: &Path) -> Result<bool> {
        let copy = self.trusted(workspace);
        match fs::remove_file(&copy) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).map_err(Error::io("remove", &copy)),
        }
    }

    /// Where the "always" answers for one plugin in one workspace are kept.
    pub(crate) fn answers(&self, workspace: &Path, plugin: &str) -> Answers {
        let file = plugin.replace(':', "-") + ".toml";
        Answers(self.config.join("answers").join(home::workspace_key(workspace)).join(file))
    }
}

/// A file of "always" answers, in the format of a policy.
#[derive(Debug, Clone)]
pub(crate) struct Answers(PathBuf);

impl Answers {
    pub(crate) fn load(&self) -> Result<Option<Layer>> {
        let parse = |text: String| Layer::parse(&self.0.to_string_lossy(), &text);
        Ok(read_if_present(&self.0)?.map(parse).transpose()?)
    }

    pub(crate) fn add(&self, effect: Effect, rule: Rule) -> Result<()> {
        // Two tasks may be answered at once, and neither answer may be lost.
        let _lock = home::lock(self.0.parent().unwrap_or(&self.0))?;
        let layer = self.load()?.unwrap_or_else(|| Layer::new("")).with(effect, [rule]);
        let written = home::write_whole(&self.0, layer.rules_as_toml().as_bytes(), true);
        written.map(drop).map_err(Error::io("write", &self.0))
    }
}

fn read_if_present(path: &Path) -> Result<Option<String>> {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match read_file(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        // A runner's HOME is often another user's folder. A file that is there but closed is an error.
        Err(error) if error.kind() == PermissionDenied && path.symlink_metadata().is_err() => {
            Ok(None)
        }
        Err(error) => Err(Error::io("read the policy", path)(error)),
    }
}

pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    // Opening a FIFO that a repository planted would otherwise never return.
    File::options()
        .read(true)
        .custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32)
        .open(path)
        .and_then(read_text)
}

fn read_text(file: File) -> io::Result<String> {
    let text = io::read_to_string(file.take(MAX_POLICY_SIZE + 1))?;
    if text.len() as u64 > MAX_POLICY_SIZE {
        return Err(io::Error::other("it is larger than 1MiB"));
    }
    Ok(text)
}
