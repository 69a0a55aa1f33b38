//! Plugins: from a name or a path to compiled code.

mod builtin;
mod cache;
mod inspect;
mod loader;
mod store;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bghost_sandbox::Identity;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

pub(crate) use self::builtin::{AGENT, REDACT, SHELL};
use self::inspect::Summary;
pub(crate) use self::inspect::digest;
pub(crate) use self::loader::Plugins;
pub use self::store::Installed;
pub(crate) use self::store::PluginStore;
use crate::Result;
use crate::policy::{Effect, Kind, Layer, Manifest, Request, Rule};
use crate::wasm::Code;

/// What a plugin is, found without compiling or running it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PluginInfo {
    /// Its manifest's name, else its file's.
    pub name: String,
    /// How it is entered.
    pub kind: PluginKind,
    /// `sha256:` and the hash of its bytes.
    pub digest: Arc<str>,
    /// Its length in bytes.
    pub size: u64,
    /// What it says about itself. A plain WASI program says nothing.
    pub manifest: Option<Arc<Manifest>>,
    /// The interfaces that it imports, each with its version.
    pub imports: Vec<String>,
    /// Those that it exports.
    pub exports: Vec<String>,
}

/// How a plugin is entered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PluginKind {
    /// A component of the `executor` world.
    Executor,
    /// A `wasi:cli/command` component.
    Command,
    /// A preview-1 module with `_start`.
    Module,
    /// A component of the `filter` world.
    Filter,
}

/// A plugin that is about to be compiled.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Compiling {
    /// Its name.
    pub name: String,
    /// The bytes of code in it, which the time grows with.
    pub code_size: u64,
}

pub(crate) type OnCompile = Box<dyn Fn(&Compiling) -> Box<dyn Send> + Send + Sync>;

/// A plugin whose file has been read, and whose code is compiled when it is first needed.
pub(crate) struct Plugin {
    pub(crate) name: String,
    pub(crate) digest: Arc<str>,
    pub(crate) manifest: Option<Arc<Manifest>>,
    pub(crate) kind: PluginKind,
    /// What its tasks take turns at.
    pub(crate) turn: Arc<tokio::sync::Mutex<()>>,
    /// What the user called it.
    label: String,
    source: Source,
    size: u64,
    code_size: u64,
    imports: Vec<String>,
    exports: Vec<String>,
    /// For each tier.
    code: [OnceCell<Code>; 3],
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    File(PathBuf, Identity),
    /// A file in the store, with its name there and what the user granted it.
    Installed(PathBuf, Identity, String, Vec<Rule>),
    /// Part of bghost, or of the program that embeds it.
    BuiltIn(String),
}

impl Plugin {
    fn new(label: &str, source: Source, summary: Summary) -> Result<Self> {
        let Summary { digest, kind, manifest, size, code_size, imports, exports } = summary;
        let manifest =
            manifest.map(|text| Manifest::parse(&format!("the manifest in {label}"), &text));
        let manifest = manifest.transpose()?.map(Arc::new);
        let name = match &manifest {
            Some(manifest) => manifest.name.clone(),
            None => Path::new(label).file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let label = label.to_owned();
        Ok(Self {
            name,
            digest,
            manifest,
            kind,
            turn: Arc::default(),
            label,
            source,
            size,
            code_size,
            imports,
            exports,
            code: Default::default(),
        })
    }

    /// The request to start it.
    pub(crate) fn request(&self) -> Request {
        let name = match &self.source {
            Source::File(..) => None,
            Source::Installed(.., name, _) | Source::BuiltIn(name) => Some(name.clone()),
        };
        Request::Plugin { name, digest: self.digest.clone() }
    }

    /// What the user granted it when they added it.
    pub(crate) fn granted(&self) -> Option<Layer> {
        let Source::Installed(.., name, rules) = &self.source else { return None };
        Some(
            Layer::new(format!("`plugin add` of {name}"))
                .with(Effect::Allow, rules.iter().cloned()),
        )
    }

    pub(crate) fn info(&self) -> PluginInfo {
        PluginInfo {
            name: self.name.clone(),
            kind: self.kind,
            digest: self.digest.clone(),
            size: self.size,
            manifest: self.manifest.clone(),
            imports: self.imports.clone(),
            exports: self.exports.clone(),
        }
    }

    pub(crate) fn built_in_name(&self) -> Option<&str> {
        matches!(self.source, Source::BuiltIn(_)).then_some(&self.label)
    }

    /// The script that `args` give it, if it is the shell.
    pub(crate) fn script_in<'a>(&self, args: &'a [String]) -> Option<&'a str> {
        match args {
            _ if self.built_in_name() != Some(SHELL) => None,
            [script] => Some(script),
            [flag, script] if flag == "--pty" => Some(script),
            _ => None,
        }
    }

    /// Whether it may start commands or tasks or connect out, and so needs its caller's settings.
    pub(crate) fn may_reach_out(&self) -> bool {
        let reaches_out = |(rule, _): &(Rule, String)| {
            matches!(rule.kind(), Kind::Bash | Kind::Plugin | Kind::Net)
        };
        match &self.manifest {
            Some(manifest) => manifest.capabilities.iter().any(reaches_out),
            None => self.kind != PluginKind::Module,
        }
    }

    pub(crate) fn prefers_background(&self) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| manifest.background)
    }

    pub(crate) fn has_mailbox(&self) -> bool {
        self.kind == PluginKind::Executor && self.built_in_name() != Some(SHELL)
    }
}
