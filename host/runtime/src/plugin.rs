//! Plugins: from a name or a path to compiled code.

mod builtin;
mod cache;
mod inspect;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use self::builtin::{AGENT, REDACT, SHELL};
use self::cache::{Cache, Identity};
pub(crate) use self::inspect::Shape;
use self::inspect::Summary;
use crate::policy::{Kind, Limit, Limits, Manifest, Request, Rule};
use crate::wasm::{self, Code, Compiled, Engines};
use crate::{Error, Result};

/// The plugins that stay loaded while no task uses them.
const MAX_LOADED: usize = 64;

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
    pub(crate) shape: Shape,
    /// What its tasks take turns at.
    pub(crate) turn: Arc<tokio::sync::Mutex<()>>,
    /// What the user called it.
    label: String,
    source: Source,
    size: u64,
    code_size: u64,
    /// For the pooled engine, and for the plain one.
    code: [OnceCell<Code>; 2],
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    File(PathBuf, Identity),
    BuiltIn(String),
}

impl Plugin {
    fn new(label: &str, source: Source, summary: Summary) -> Result<Self> {
        let Summary { digest, shape, manifest, size, code_size } = summary;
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
            shape,
            turn: Arc::default(),
            label,
            source,
            size,
            code_size,
            code: Default::default(),
        })
    }

    /// The request to start it.
    pub(crate) fn request(&self) -> Request {
        Request::Plugin {
            name: self.built_in_name().map(str::to_owned),
            digest: self.digest.clone(),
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
            None => self.shape != Shape::Module,
        }
    }

    pub(crate) fn prefers_background(&self) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| manifest.background)
    }

    pub(crate) fn has_mailbox(&self) -> bool {
        self.shape == Shape::Executor
    }
}

pub(crate) struct Plugins {
    pub(crate) engines: Engines,
    cache: Option<Cache>,
    loaded: Mutex<HashMap<Source, Arc<Plugin>>>,
    on_compile: Option<OnCompile>,
}

impl Plugins {
    pub(crate) fn new(
        engines: Engines,
        cache: Option<&Path>,
        on_compile: Option<OnCompile>,
    ) -> Self {
        Self { engines, cache: cache.map(Cache::new), loaded: Mutex::default(), on_compile }
    }

    /// The executor or program that `label` names, if its file holds no more than `most` bytes.
    pub(crate) async fn find(&self, label: &str, cwd: &Path, most: u64) -> Result<Arc<Plugin>> {
        match self.find_any(label, cwd, most).await? {
            plugin if plugin.shape == Shape::Filter => Err(Error::Plugin(format!(
                "{label} is a filter, not an executor; give it to `bghost monitor --filter`"
            ))),
            plugin => Ok(plugin),
        }
    }

    /// Likewise for a filter.
    pub(crate) async fn find_filter(
        &self,
        label: &str,
        cwd: &Path,
        most: u64,
    ) -> Result<Arc<Plugin>> {
        let problem = match self.find_any(label, cwd, most).await {
            Ok(plugin) if plugin.shape == Shape::Filter => return Ok(plugin),
            Ok(_) => format!("{label} is an executor, not a filter"),
            Err(_) if !label.contains(['.', '/']) => format!("no filter is called `{label}`"),
            Err(error) => return Err(error),
        };
        let known = builtin::FILTERS.map(|(name, _)| name).join(", ");
        Err(Error::Plugin(format!("{problem}; name a filter's .wasm file, or one of {known}")))
    }

    async fn find_any(&self, label: &str, cwd: &Path, most: u64) -> Result<Arc<Plugin>> {
        let built_in = builtin::find(label);
        let key = match (built_in, cwd.join(label)) {
            (Some(_), _) => Source::BuiltIn(label.to_owned()),
            (None, path) => inspect::identify(label, &path, most)
                .map(|identity| Source::File(path, identity))?,
        };
        if let Some(plugin) = self.loaded.lock().get(&key) {
            return Ok(plugin.clone());
        }
        let (summary, settled) = match key.clone() {
            Source::BuiltIn(_) => (inspect::summarize(label, built_in.unwrap_or_default())?, true),
            Source::File(path, identity) => {
                match self.cache.as_ref().and_then(|cache| cache.summary(identity)) {
                    Some(summary) => (summary, true),
                    None => {
                        let (label, cache) = (label.to_owned(), self.cache.clone());
                        blocking(move || summarize(&label, &path, identity, cache)).await?
                    }
                }
            }
        };
        let plugin = Arc::new(Plugin::new(label, key.clone(), summary)?);
        if !settled {
            return Ok(plugin);
        }
        let mut loaded = self.loaded.lock();
        if loaded.len() >= MAX_LOADED {
            loaded.retain(|_, plugin| Arc::strong_count(plugin) > 1);
        }
        Ok(loaded.entry(key).or_insert(plugin).clone())
    }

    /// The plugin's code, linked and ready to instantiate.
    pub(crate) async fn code(&self, plugin: &Plugin, limits: &Limits) -> Result<Code> {
        let fits_pool = limits.get(Limit::TableElements) <= Limit::TableElements.default_value();
        // The pool has one place for each task, and a monitor may have many filters.
        let pooled = self.engines.pooled().filter(|_| fits_pool && plugin.shape != Shape::Filter);
        let load = async || {
            let in_pool = match pooled {
                Some(engine) => self.compile(plugin, engine).await.ok(),
                None => None,
            };
            // A plugin with more memories or tables than a pool's slot holds runs outside it.
            let compiled = match in_pool {
                Some(compiled) => compiled,
                None => self.compile(plugin, self.engines.plain()?).await?,
            };
            wasm::link(&plugin.label, plugin.shape, compiled)
        };
        plugin.code[usize::from(pooled.is_none())]
            .get_or_try_init(|| Box::pin(load()))
            .await
            .cloned()
    }

    /// Puts the plugin's code in the cache, for another process to map.
    pub(crate) async fn precompile(&self, plugin: &Plugin) -> Result<()> {
        let engine = self.engines.plain()?;
        match &self.cache {
            Some(cache) if !cache.has_code(engine, &plugin.digest) => {
                self.compile(plugin, engine).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn compile(&self, plugin: &Plugin, engine: &wasmtime::Engine) -> Result<Compiled> {
        if let Some(compiled) =
            self.cache.as_ref().and_then(|c| c.code(engine, &plugin.digest, plugin.shape))
        {
            return Ok(compiled);
        }
        let compiling = Compiling { name: plugin.name.clone(), code_size: plugin.code_size };
        let _progress = self.on_compile.as_ref().map(|show| show(&compiling));
        let (engine, cache) = (engine.clone(), self.cache.clone());
        let Plugin { label, source, digest, shape, size, .. } = plugin;
        let (label, source, digest, shape, size) =
            (label.clone(), source.clone(), digest.clone(), *shape, *size);
        blocking(move || {
            let bytes = match source {
                Source::File(path, _) => inspect::read(&label, &path, size)?.0,
                Source::BuiltIn(name) => builtin::find(&name).unwrap_or_default().to_vec(),
            };
            // The gate has passed this digest, and no other bytes may run under it.
            if inspect::digest(&bytes) != digest {
                return Err(Error::Plugin(format!(
                    "{label} changed while it was being loaded; try again"
                )));
            }
            let compiled = Compiled::new(&engine, shape, &bytes).map_err(|error| {
                Error::Plugin(format!("{label} is not valid WebAssembly: {}", error.root_cause()))
            })?;
            cache.inspect(|cache| cache.store_code(&engine, &digest, &compiled));
            Ok(compiled)
        })
        .await
    }
}

/// Reads a plugin's file. Also returns whether `identity` can stand for these bytes from now on.
fn summarize(
    label: &str,
    path: &Path,
    identity: Identity,
    cache: Option<Cache>,
) -> Result<(Summary, bool)> {
    let settled_before = identity.is_settled();
    let (bytes, after) = inspect::read(label, path, identity.size)?;
    let summary = inspect::summarize(label, &bytes)?;
    let settled = settled_before && after == identity;
    if let Some(cache) = cache.filter(|_| settled) {
        cache.store_summary(identity, &summary);
    }
    Ok((summary, settled))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed = |error| Error::Plugin(format!("loading the plugin failed: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
