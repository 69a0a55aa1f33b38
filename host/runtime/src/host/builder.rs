//! Making a host, and sizing it to the machine.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, path};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::runtime::Handle;
use wasmtime::component::Linker;

use super::{Host, Owner, Shared};
use crate::output::OUTPUT_FOLDER;
use crate::plugin::{OnCompile, Plugins};
use crate::policy::{Layer, Manifest, Policy};
use crate::process::Natives;
use crate::table::Table;
use crate::wasm::{Engines, Interface, NativeRun};
use crate::{BoxError, Compiling, Error, Guest, Home, Result, TaskContext, TaskId, TaskSpec, home};

/// The tasks that may run at once when they are not pooled.
const UNPOOLED_CAPACITY: usize = 4_000;
/// The memory maps that a pooled instance takes, and those kept back for the host itself.
const MAPS_PER_TASK: usize = 6;
const MAPS_RESERVED: usize = 4_000;

/// Makes a [`Host`].
#[derive(Default)]
pub struct HostBuilder {
    policy: Policy,
    home: Option<Home>,
    workspace: Option<PathBuf>,
    session: Option<PathBuf>,
    whole_journal: bool,
    slots: Option<usize>,
    pool: Option<usize>,
    runtime: Option<Handle>,
    on_compile: Option<OnCompile>,
    landlock_abi: Option<u8>,
    overrides: Option<TaskSpec>,
    executors: Vec<(Manifest, NativeRun)>,
    interfaces: Vec<Interface>,
}

/// The user's rules for all of a host's tasks.
#[derive(Default)]
pub(super) struct Overrides {
    pub(super) layers: Vec<Arc<Layer>>,
    /// The files that they were read from.
    pub(super) files: Vec<PathBuf>,
}

impl Overrides {
    fn load(spec: &TaskSpec, workspace: &Path) -> Result<Self> {
        let mut overrides = Self::default();
        for file in &spec.policies {
            let layer =
                file.load(spec.cwd.as_deref().unwrap_or(workspace), &mut overrides.files)?;
            overrides.layers.push(layer.into());
        }
        overrides.layers.push(spec.layer("the command line")?.into());
        Ok(overrides)
    }
}

impl HostBuilder {
    /// The rules for every task. The default allows nothing, since only the embedder knows what
    /// its user would permit.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Uses a user's folders: their policies and remembered answers count, together with the
    /// machine's policy and the workspace's, and compiled code is cached. By default the host
    /// reads none of these, so that an embedder's policy is the whole policy.
    pub fn home(mut self, home: Home) -> Self {
        self.home = Some(home);
        self
    }

    /// Gives every task the policy files, rules, mode and limits of `spec` as the user's own, on
    /// top of those from [`Self::home`]. The files are read once.
    pub fn user_rules(mut self, spec: TaskSpec) -> Self {
        self.overrides = Some(spec);
        self
    }

    /// Adds an executor in native code, which is started by its manifest's name like a built-in one.
    /// It returns its result. It has no sandbox, and must not block its thread.
    pub fn executor<F>(
        mut self,
        manifest: Manifest,
        run: impl Fn(TaskContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.executors.push((manifest, Box::new(move |task| Box::pin(run(task)))));
        self
    }

    /// Offers executors the WIT interfaces of `package`, such as `my:editor`. `add` defines them,
    /// for each plugin that imports one. What they do is not checked unless they call
    /// [`TaskContext::permit`].
    pub fn interface(
        mut self,
        package: impl Into<String>,
        add: impl Fn(&mut Linker<Guest>) -> wasmtime::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.interfaces.push(Interface { package: package.into(), add: Box::new(add) });
        self
    }

    /// Where tasks run and relative rules start, unless a task says otherwise. The default is the
    /// current folder.
    pub fn workspace(mut self, workspace: impl Into<PathBuf>) -> Self {
        self.workspace = Some(workspace.into());
        self
    }

    /// Keeps a journal and the output files in `folder`, and recovers what a host before left
    /// there. Only one host may use a folder at a time. By default there is no journal, and output
    /// goes to a temporary folder that is deleted with the host.
    pub fn session(mut self, folder: impl Into<PathBuf>) -> Self {
        self.session = Some(folder.into());
        self
    }

    /// Never sets the journal aside, so that it is a complete audit. By default it starts afresh
    /// at 32 MiB, since a session may last for months.
    pub fn whole_journal(mut self) -> Self {
        self.whole_journal = true;
        self
    }

    /// The background jobs that run at once. The default is the policy's `jobs`, else two fewer
    /// than the machine has CPUs, but from 4 to 16.
    pub fn slots(mut self, slots: usize) -> Self {
        self.slots = Some(slots);
        self
    }

    /// Keeps memory ready for `tasks` instances, which makes each start several times faster, and
    /// lets no more than that many run at once. It is off by default, because setting it up costs
    /// more than a few starts save. Where the address space is limited the host does without. With
    /// a pool, a process that has supervised a command also stays for a second, for the next one.
    pub fn pool(mut self, tasks: usize) -> Self {
        self.pool = Some(tasks);
        self
    }

    /// Where guests run. The default is the runtime that calls [`Self::build`]. A busy guest holds
    /// a thread for 2 ms at a time, so give them their own if yours must always answer at once.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Calls `show` when a plugin has to be compiled, and drops what it returns when that is done.
    pub fn on_compile<G: Send + 'static>(
        mut self,
        show: impl Fn(&Compiling) -> G + Send + Sync + 'static,
    ) -> Self {
        self.on_compile = Some(Box::new(move |compiling| Box::new(show(compiling))));
        self
    }

    /// Uses Landlock at no version above `abi`, to see how commands fare on an older kernel. 0 acts
    /// as if it were missing. The default is the newest that the kernel has.
    pub fn landlock_abi(mut self, abi: u8) -> Self {
        self.landlock_abi = Some(abi);
        self
    }

    /// Makes the host.
    pub fn build(self) -> Result<Host> {
        let no_runtime = |_| Error::Invalid("a host must be built inside a tokio runtime".into());
        let runtime = self.runtime.map_or_else(|| Handle::try_current().map_err(no_runtime), Ok)?;
        let workspace = self.workspace.unwrap_or_else(|| ".".into());
        let workspace =
            fs::canonicalize(&workspace).map_err(Error::io("use the workspace", &workspace))?;

        let overrides = self.overrides.map(|spec| Overrides::load(&spec, &workspace));
        let overrides = overrides.transpose()?.unwrap_or_default();

        // Before the pool is mapped.
        let natives = Natives::new(self.landlock_abi, self.pool.is_some());
        let pool =
            self.pool.map(|tasks| tasks.min(room_in_maps()).min(room_in_descriptors()).max(1));
        let engines = Engines::new(pool.unwrap_or(0), self.home.is_some());
        let capacity = match pool {
            Some(pool) if engines.first_pool().is_some() => pool,
            _ => UNPOOLED_CAPACITY.min(room_in_descriptors()),
        };
        let mut table = Table::new(capacity);
        self.slots.inspect(|slots| table.set_slots(*slots));

        let mut private = Vec::new();
        private.extend(
            self.home.iter().flat_map(|h| [h.config.clone(), h.cache.clone(), h.state.clone()]),
        );
        let outputs = match &self.session {
            Some(folder) => {
                let folder = path::absolute(folder).map_err(Error::io("use", folder))?;
                Home::make_private(&folder.join(OUTPUT_FOLDER))?;
                table.recover(&folder, !self.whole_journal)?;
                private.push(folder.clone());
                OutputFolder { path: folder.join(OUTPUT_FOLDER), temporary: None }
            }
            None => {
                let path = env::temp_dir().join(format!("bghost-{}", TaskId::random()));
                private.push(path.clone());
                OutputFolder { path, temporary: Some(Mutex::new(false)) }
            }
        };
        let plugins = Plugins::new(engines, self.home.as_ref(), self.on_compile, self.interfaces);
        Ok(Host(Arc::new(Owner(Arc::new(Shared {
            table: Mutex::new(table),
            plugins: plugins.with_native(self.executors)?,
            overrides,
            natives,
            tls: Default::default(),
            keeps_journal: self.session.is_some(),
            runtime,
            policy: self.policy,
            home: self.home,
            workspace,
            user_home: home::user_home(),
            private: private.into(),
            outputs,
        })))))
    }
}

/// Each task may hold an output file open. The rest is for what guests open, and for clients.
fn room_in_descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    (limit.saturating_sub(64) / 3 * 2).max(2)
}

fn room_in_maps() -> usize {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    let limit: usize = limit.and_then(|text| text.trim().parse().ok()).unwrap_or(65_530);
    limit.saturating_sub(MAPS_RESERVED) / MAPS_PER_TASK
}

/// Where output files go.
pub(super) struct OutputFolder {
    path: PathBuf,
    /// For a temporary folder, whether it has been made. Most foreground runs never need it.
    temporary: Option<Mutex<bool>>,
}

impl OutputFolder {
    pub(super) fn get(&self) -> Result<&Path> {
        if let Some(mut made) = self.temporary.as_ref().map(Mutex::lock).filter(|made| !**made) {
            DirBuilder::new()
                .mode(0o700)
                .create(&self.path)
                .map_err(Error::io("make", &self.path))?;
            *made = true;
        }
        Ok(&self.path)
    }
}

impl Drop for OutputFolder {
    fn drop(&mut self) {
        if self.temporary.as_mut().is_some_and(|made| *made.get_mut()) {
            fs::remove_dir_all(&self.path).ok();
        }
    }
}
