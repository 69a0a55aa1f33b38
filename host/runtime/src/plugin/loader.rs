//! Finding a plugin by its name or path, and compiling it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use bghost_sandbox::Identity;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::cache::Cache;
use super::inspect::{self, Summary};
use super::{Compiling, OnCompile, Plugin, PluginKind, PluginStore, Source, builtin};
use crate::policy::{Limit, Limits, Manifest, closest, is_name};
use crate::wasm::{self, Code, Compiled, Engines, Entry, Interface, NativeRun, Tier};
use crate::{Error, Home, Result};

/// The plugins that stay loaded while no task uses them.
const MAX_LOADED: usize = 64;

pub(crate) struct Plugins {
    pub(crate) engines: Engines,
    cache: Option<Cache>,
    pub(crate) store: Option<PluginStore>,
    native: HashMap<String, Arc<Plugin>>,
    interfaces: Vec<Interface>,
    loaded: Mutex<HashMap<Source, Arc<Plugin>>>,
    on_compile: Option<OnCompile>,
    /// A compilation cannot be cancelled, so this keeps abandoned ones from piling up.
    compilers: Arc<Semaphore>,
}

impl Plugins {
    pub(crate) fn new(
        engines: Engines,
        home: Option<&Home>,
        on_compile: Option<OnCompile>,
        interfaces: Vec<Interface>,
    ) -> Self {
        let (cache, store) = (home.map(|home| Cache::new(&home.cache)), home.map(PluginStore::new));
        Self {
            engines,
            cache,
            store,
            native: HashMap::new(),
            interfaces,
            loaded: Mutex::default(),
            on_compile,
            compilers: Semaphore::new(4).into(),
        }
    }

    /// Adds an embedder's executors.
    pub(crate) fn with_native(mut self, executors: Vec<(Manifest, NativeRun)>) -> Result<Self> {
        for (manifest, run) in executors {
            let name = manifest.name.clone();
            self.check_free(&name)?;
            let code = OnceCell::from(Arc::new(Entry::Native(run)));
            let plugin = Plugin {
                manifest: Some(manifest.into()),
                code: [code.clone(), code.clone(), code],
                ..Plugin::new(&name, Source::BuiltIn(name.clone()), Summary::of_native())?
            };
            self.native.insert(name, plugin.into());
        }
        Ok(self)
    }

    /// Fails if a new plugin called `name` could be taken for one that is part of the host.
    pub(crate) fn check_free(&self, name: &str) -> Result<()> {
        if !is_name(name) {
            let rule = "a name has up to 64 letters, digits, - and _";
            return Err(Error::Plugin(format!("`{name:.80}` cannot name a plugin; {rule}")));
        } else if builtin::find(&name.to_lowercase()).is_some() || self.native.contains_key(name) {
            return Err(Error::Plugin(format!(
                "`{name}` is the name of a built-in plugin; choose another"
            )));
        }
        Ok(())
    }

    /// The executor or program that `label` names, if its file holds no more than `most` bytes.
    pub(crate) async fn find(&self, label: &str, cwd: &Path, most: u64) -> Result<Arc<Plugin>> {
        match self.find_any(label, cwd, most).await? {
            plugin if plugin.kind == PluginKind::Filter => Err(Error::Plugin(format!(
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
            Ok(plugin) if plugin.kind == PluginKind::Filter => return Ok(plugin),
            Ok(_) => format!("{label} is an executor, not a filter"),
            Err(_)
                if !label.contains(['.', '/'])
                    && !self.store.as_ref().is_some_and(|it| it.has(label)) =>
            {
                format!("no filter is called `{label}`")
            }
            Err(error) => return Err(error),
        };
        let known = builtin::FILTERS.map(|(name, _)| name).join(", ");
        Err(Error::Plugin(format!("{problem}; name a filter's .wasm file, or one of {known}")))
    }

    /// A name means a built-in plugin, then an installed one, and only then a file.
    pub(crate) async fn find_any(&self, label: &str, cwd: &Path, most: u64) -> Result<Arc<Plugin>> {
        if let Some(native) = self.native.get(label) {
            return Ok(native.clone());
        } else if builtin::find(label).is_some() {
            return self.load(label, Source::BuiltIn(label.to_owned())).await;
        }
        let store = self.store.as_ref().filter(|_| is_name(label));
        let Some((store, installed)) =
            store.zip(store.map(|it| it.get(label)).transpose()?.flatten())
        else {
            let path = cwd.join(label);
            let identity = inspect::identify(label, &path, most)
                .map_err(|error| self.suggest(label, &path).unwrap_or(error))?;
            return self.load(label, Source::File(path, identity)).await;
        };
        let path = store.file_of(&installed);
        let changed = || {
            Error::Plugin(format!(
                "the stored plugin {label} is not the one that was added, {}\n  fix: add it again",
                installed.digest
            ))
        };
        let identity = match inspect::identify(label, &path, most) {
            Err(_) if !path.metadata().is_ok_and(|file| file.len() > most) => return Err(changed()),
            identity => identity?,
        };
        let source = Source::Installed(path, identity, label.to_owned(), installed.allow.clone());
        self.load(label, source)
            .await
            .ok()
            .filter(|plugin| *plugin.digest == installed.digest)
            .ok_or_else(changed)
    }

    /// The error for a name that is near a plugin's, and is no file's.
    fn suggest(&self, label: &str, path: &Path) -> Option<Error> {
        let is_unknown =
            is_name(label) && !path.exists() && !path.with_added_extension("wasm").exists();
        let installed = self.store.as_ref().filter(|_| is_unknown)?.list().ok()?;
        let near = closest(label, installed.iter().map(|it| &*it.name).chain(builtin::names()))?;
        Some(Error::Plugin(format!("no plugin is called {label}; did you mean {near}?")))
    }

    async fn load(&self, label: &str, key: Source) -> Result<Arc<Plugin>> {
        if let Some(plugin) = self.loaded.lock().get(&key) {
            return Ok(plugin.clone());
        }
        let (summary, settled) = match key.clone() {
            Source::BuiltIn(_) => {
                (inspect::summarize(label, builtin::find(label).unwrap_or_default())?, true)
            }
            Source::File(path, identity) | Source::Installed(path, identity, ..) => {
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
        let is_pooled =
            self.engines.first_pool().is_some() && fits_pool && plugin.kind != PluginKind::Filter;
        self.code_in(plugin, if is_pooled { Tier::FirstPool } else { Tier::Plain }).await
    }

    /// For a task that is about to run `code`: its place in the first pool, or else other code.
    pub(crate) async fn find_place(
        &self,
        plugin: &Plugin,
        code: Code,
    ) -> Result<(Option<SemaphorePermit<'_>>, Code)> {
        if !self.engines.first_pool().is_some_and(|pool| code.is_in(pool)) {
            return Ok((None, code));
        }
        match self.engines.first_places.try_acquire() {
            Ok(place) => Ok((Some(place), code)),
            Err(_) => Ok((None, self.code_in(plugin, Tier::SecondPool).await?)),
        }
    }

    async fn code_in(&self, plugin: &Plugin, tier: Tier) -> Result<Code> {
        let load = async || {
            let pool = match tier {
                Tier::FirstPool => self.engines.first_pool().cloned(),
                Tier::SecondPool => self.engines.second_pool().await,
                Tier::Plain => None,
            };
            let in_pool = match &pool {
                Some(engine) => self.compile(plugin, engine).await.ok(),
                None => None,
            };
            // A plugin with more memories or tables than a pool's slot holds runs outside it.
            let compiled = match in_pool {
                Some(compiled) => compiled,
                None => self.compile(plugin, self.engines.plain()?).await?,
            };
            wasm::link(&plugin.label, plugin.kind, compiled, &self.interfaces)
        };
        plugin.code[tier as usize].get_or_try_init(|| Box::pin(load())).await.cloned()
    }

    /// Puts the plugin's code in the cache, for another process to map.
    pub(crate) async fn precompile(&self, plugin: &Plugin) -> Result<()> {
        let engine = self.engines.plain()?;
        match &self.cache {
            Some(cache)
                if !plugin.code[Tier::Plain as usize].initialized()
                    && !cache.has_code(engine, &plugin.digest) =>
            {
                self.compile(plugin, engine).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn compile(&self, plugin: &Plugin, engine: &wasmtime::Engine) -> Result<Compiled> {
        if let Some(compiled) =
            self.cache.as_ref().and_then(|c| c.code(engine, &plugin.digest, plugin.kind))
        {
            return Ok(compiled);
        }
        let turn = self.compilers.clone().acquire_owned().await;
        let compiling = Compiling { name: plugin.name.clone(), code_size: plugin.code_size };
        let _progress = self.on_compile.as_ref().map(|show| show(&compiling));
        let (engine, cache) = (engine.clone(), self.cache.clone());
        let Plugin { label, source, digest, kind, size, .. } = plugin;
        let (label, source, digest, kind, size) =
            (label.clone(), source.clone(), digest.clone(), *kind, *size);
        blocking(move || {
            let _turn = turn;
            let bytes = match source {
                Source::File(path, _) | Source::Installed(path, ..) => {
                    inspect::read(&label, &path, size)?.0
                }
                Source::BuiltIn(name) => builtin::find(&name).unwrap_or_default().to_vec(),
            };
            // The gate has passed this digest, and no other bytes may run under it.
            if inspect::digest(&bytes) != digest {
                return Err(Error::Plugin(format!(
                    "{label} changed while it was being loaded; try again"
                )));
            }
            let compiled = Compiled::new(&engine, kind, &bytes).map_err(|error| {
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
