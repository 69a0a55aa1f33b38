//! wasmtime's engines, and the clock that takes the CPU back from a busy guest.

use std::future;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::Duration;

use futures::future::BoxFuture;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;
use wasmtime::component::Component;
use wasmtime::{
    CallHook, CallHookHandler, Config, Enabled, Engine, Module, PoolingAllocationConfig, Store,
    StoreContextMut, UpdateDeadline, WasmFeatures,
};

use crate::plugin::PluginKind;
use crate::policy::Limit;
use crate::{Error, Result};

/// How long a guest may keep a thread.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// Each place in a pool takes system calls to make and to undo, and most hosts never need more.
const FIRST_PLACES: usize = 128;
/// The tables that one pooled task may have. Toolchains make up to three.
const POOLED_TABLES: u32 = 4;

/// Code that is compiled but not linked.
pub(crate) enum Compiled {
    Component(Component),
    Module(Module),
}

impl Compiled {
    pub(crate) fn new(engine: &Engine, kind: PluginKind, bytes: &[u8]) -> wasmtime::Result<Self> {
        match kind {
            PluginKind::Module => Module::from_binary(engine, bytes).map(Self::Module),
            _ => Component::from_binary(engine, bytes).map(Self::Component),
        }
    }

    pub(crate) fn serialize(&self) -> wasmtime::Result<Vec<u8>> {
        match self {
            Self::Component(component) => component.serialize(),
            Self::Module(module) => module.serialize(),
        }
    }
}

/// Where a task's instance lives.
#[derive(Clone, Copy)]
pub(crate) enum Tier {
    FirstPool,
    /// For the tasks that find the first one full.
    SecondPool,
    Plain,
}

/// The engines compile alike, so they share the cache.
pub(crate) struct Engines {
    state: Arc<State>,
    /// The free places in the first pool.
    pub(crate) first_places: Semaphore,
    second_places: usize,
    ticker: OnceLock<Thread>,
}

#[derive(Default)]
struct State {
    first_pool: Option<Engine>,
    second_pool: OnceLock<Option<Engine>>,
    plain: OnceLock<Engine>,
    /// The guests that are on a thread right now.
    running: AtomicUsize,
    /// A guest has run since the last tick. While this is false the ticker is parked.
    active: AtomicBool,
    ticks: AtomicUsize,
}

impl Engines {
    /// `places` may be 0. Only a host that `has_cache` splits them, since each pool loads its own code.
    pub(crate) fn new(places: usize, has_cache: bool) -> Self {
        let first = if has_cache { places.min(FIRST_PLACES) } else { places };
        Self {
            state: Arc::new(State { first_pool: pooled(first), ..State::default() }),
            first_places: Semaphore::new(first),
            second_places: places - first,
            ticker: OnceLock::new(),
        }
    }

    pub(crate) fn first_pool(&self) -> Option<&Engine> {
        self.state.first_pool.as_ref()
    }

    /// It is made on first use.
    pub(crate) async fn second_pool(&self) -> Option<Engine> {
        let (state, places) = (self.state.clone(), self.second_places);
        let make = move || state.second_pool.get_or_init(|| pooled(places)).clone();
        tokio::task::spawn_blocking(make).await.ok()?
    }

    pub(crate) fn plain(&self) -> Result<&Engine> {
        if let Some(engine) = self.state.plain.get() {
            return Ok(engine);
        }
        let failed =
            |error| Error::Plugin(format!("WebAssembly cannot run on this machine: {error}"));
        let engine = Engine::new(&config()).map_err(failed)?;
        Ok(self.state.plain.get_or_init(|| engine))
    }

    /// Makes every guest that is on a thread give it up now.
    pub(crate) fn interrupt(&self) {
        self.state.tick();
    }

    /// Makes the store's guest give up its thread when its time is up.
    pub(super) fn share_time<T>(&self, store: &mut Store<T>) {
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        let since = self.state.ticks.load(SeqCst).into();
        store.call_hook_async(BetweenCalls { state: self.state.clone(), since });
    }

    /// Runs a guest's future, with the clock ticking whenever it is on a thread.
    pub(super) async fn ticking<T>(
        &self,
        mut guest: Pin<&mut impl Future<Output = wasmtime::Result<T>>>,
    ) -> wasmtime::Result<T> {
        let ticker = self.ticker()?;
        future::poll_fn(|context| {
            let _running = Running::new(&self.state);
            if !self.state.active.swap(true, SeqCst) {
                ticker.unpark();
            }
            guest.as_mut().poll(context)
        })
        .await
    }

    fn ticker(&self) -> std::io::Result<&Thread> {
        if let Some(ticker) = self.ticker.get() {
            return Ok(ticker);
        }
        let state = Arc::downgrade(&self.state);
        let builder = thread::Builder::new().name("bghost-ticker".into()).stack_size(64 << 10);
        let spawned = builder.spawn(move || tick_while_active(&state))?;
        Ok(self.ticker.get_or_init(|| spawned.thread().clone()))
    }
}

impl Drop for Engines {
    fn drop(&mut self) {
        self.ticker.get().inspect(|ticker| ticker.unpark());
    }
}

impl State {
    fn tick(&self) {
        self.ticks.fetch_add(1, SeqCst);
        let pools = self.first_pool.iter().chain(self.second_pool.get().into_iter().flatten());
        pools.chain(self.plain.get()).for_each(Engine::increment_epoch);
    }
}

/// Epochs are checked only in loops and where a function begins, so without this a guest could keep
/// its thread through any number of slow host calls in a row.
struct BetweenCalls {
    state: Arc<State>,
    since: AtomicUsize,
}

impl<T> CallHookHandler<T> for BetweenCalls {
    /// Not an `async fn`, which would allocate twice for every host call.
    fn handle_call_event<'a: 'f, 'b: 'f, 'f>(
        &'a self,
        _: StoreContextMut<'b, T>,
        at: CallHook,
    ) -> BoxFuture<'f, wasmtime::Result<()>> {
        let ticks = self.state.ticks.load(SeqCst).wrapping_sub(self.since.load(SeqCst));
        // Several, so that a guest that has only been waiting seldom yields again.
        if ticks < 4 || !matches!(at, CallHook::ReturningFromHost) {
            return Box::pin(future::poll_fn(|_| Poll::Ready(Ok(()))));
        }
        Box::pin(async {
            tokio::task::yield_now().await;
            self.since.store(self.state.ticks.load(SeqCst), SeqCst);
            Ok(())
        })
    }
}

struct Running<'a>(&'a State);

impl<'a> Running<'a> {
    fn new(state: &'a State) -> Self {
        state.running.fetch_add(1, SeqCst);
        Self(state)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

fn tick_while_active(state: &Weak<State>) {
    loop {
        thread::sleep(TIME_SLICE);
        let Some(state) = state.upgrade() else { return };
        state.tick();
        let busy = state.active.swap(false, SeqCst) || state.running.load(SeqCst) > 0;
        drop(state);
        if !busy {
            thread::park();
        }
    }
}

/// By default each memory reserves 4 GiB of addresses, which makes bounds checks free.
fn address_space_is_limited() -> bool {
    getrlimit(Resource::As).current.is_some()
}

fn config() -> Config {
    let mut config = Config::new();
    // Less to get wrong: no supported toolchain emits these.
    let unused = WasmFeatures::MEMORY64
        | WasmFeatures::GC
        | WasmFeatures::FUNCTION_REFERENCES
        | WasmFeatures::RELAXED_SIMD;
    config
        .wasm_features(unused, false)
        .epoch_interruption(true)
        .max_wasm_stack(1 << 20)
        .async_stack_size(2 << 20)
        // Only native debuggers read it, and registering it slows the start of a large plugin.
        .native_unwind_info(false)
        .wasm_backtrace_max_frames(NonZeroUsize::new(32));
    if address_space_is_limited() {
        config
            .memory_reservation(0)
            .memory_guard_size(64 << 10)
            .memory_reservation_for_growth(32 << 20);
    }
    config
}

fn pooled(places: usize) -> Option<Engine> {
    if places == 0 || address_space_is_limited() {
        return None;
    }
    let engine = Engine::new(config().allocation_strategy(pool_for(places as u32)));
    engine.inspect_err(|error| tracing::warn!(%error, "running without a pool")).ok()
}

/// Every task that fits the pool's shape is sure of a place, whatever the others take.
fn pool_for(tasks: u32) -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(tasks)
        .total_core_instances(u32::MAX)
        .total_stacks(tasks)
        .total_memories(tasks)
        .max_memories_per_component(1)
        .total_tables(tasks * POOLED_TABLES)
        .max_tables_per_component(POOLED_TABLES)
        .table_elements(Limit::TableElements.default_value().unwrap_or_default() as usize)
        .max_core_instance_size(16 << 20)
        .max_component_instance_size(64 << 20)
        .max_unused_warm_slots(64)
        // Resetting the few pages that a short task touched beats giving them back to the kernel.
        .linear_memory_keep_resident(256 << 10)
        .table_keep_resident(16 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}
