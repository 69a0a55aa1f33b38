//! Connects a plugin's imports to the host, and says all that is wrong when they do not fit.
//!
//! Every interface is open to every plugin, and each call is decided when it is made. An import
//! says nothing about intent: Python components import sockets whether they use them or not.

use std::sync::Arc;

use futures::future::BoxFuture;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Engine, ExternType, Module};
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::clocks::{WasiClocks, WasiClocksView};
use wasmtime_wasi::p1::wasi_snapshot_preview1;
use wasmtime_wasi::p2::bindings::{CommandPre, cli, clocks, filesystem, random};
use wasmtime_wasi::random::{WasiRandom, WasiRandomView};

use super::bindings::ExecutorPre;
use super::filter::FilterPre;
use super::{Compiled, Guest, ModuleGuest, http, sockets};
use crate::plugin::PluginKind;
use crate::{BoxError, Error, Result, TaskContext};

pub(super) const WASI: &str = "0.2.12";
const BGHOST: &str = "0.1.0";
const PREVIEW_1: &str = "wasi_snapshot_preview1";

type AddToLinker = fn(&mut Linker<Guest>) -> wasmtime::Result<()>;

/// The packages that the host provides. A plugin's linker gets only those that it imports, because
/// defining the others is a tenth of a cached start.
const PACKAGES: [(&str, &str, AddToLinker); 8] = [
    ("bghost:plugin", BGHOST, add_bghost),
    ("wasi:io", WASI, wasmtime_wasi_io::add_to_linker_async),
    ("wasi:cli", WASI, add_cli),
    ("wasi:clocks", WASI, add_clocks),
    ("wasi:random", WASI, add_random),
    ("wasi:filesystem", WASI, add_filesystem),
    ("wasi:sockets", WASI, sockets::add_to_linker),
    ("wasi:http", WASI, http::add_to_linker),
];

/// An embedder's own package, such as `my:editor`, and what defines its interfaces.
pub(crate) struct Interface {
    pub(crate) package: String,
    pub(crate) add: Box<Define>,
}

type Define = dyn Fn(&mut Linker<Guest>) -> wasmtime::Result<()> + Send + Sync;

pub(crate) type NativeRun =
    Box<dyn Fn(TaskContext) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;

/// A plugin's code, linked and ready to instantiate.
pub(crate) type Code = Arc<Entry>;

pub(crate) enum Entry {
    Executor(ExecutorPre<Guest>),
    Command(CommandPre<Guest>),
    Filter(FilterPre<Guest>),
    Module(wasmtime::InstancePre<ModuleGuest>),
    Native(NativeRun),
}

impl Entry {
    pub(crate) fn is_in(&self, engine: &Engine) -> bool {
        let own = match self {
            Self::Executor(pre) => pre.engine(),
            Self::Command(pre) => pre.engine(),
            Self::Filter(pre) => pre.engine(),
            Self::Module(pre) => pre.module().engine(),
            Self::Native(_) => return false,
        };
        Engine::same(own, engine)
    }
}

pub(crate) fn link(
    label: &str,
    kind: PluginKind,
    compiled: Compiled,
    own: &[Interface],
) -> Result<Code> {
    // A filter has no rights at all, whatever an embedder's interface would let it do.
    let own = if kind == PluginKind::Filter { &[] } else { own };
    let entry = match &compiled {
        Compiled::Component(component) => link_component(component, kind, own),
        Compiled::Module(module) => link_module(module),
    };
    entry.map(Arc::new).map_err(|error| {
        let (mut problems, fix) = match &compiled {
            Compiled::Component(component) => (
                component_mismatches(component, own),
                format!(
                    "upgrade bghost, or rebuild the plugin for bghost:plugin@{BGHOST} and WASI 0.2"
                ),
            ),
            Compiled::Module(module) => (
                module_mismatches(module),
                format!("rebuild it for WASI, so that it imports only from {PREVIEW_1}"),
            ),
        };
        if problems.is_empty() {
            problems.push(format!("{error:#}"));
        }
        let (version, problems) = (env!("CARGO_PKG_VERSION"), problems.join("\n  "));
        Error::Plugin(format!("{label} does not fit bghost {version}:\n  {problems}\n  fix: {fix}"))
    })
}

fn linker_for(component: &Component, own: &[Interface]) -> wasmtime::Result<Linker<Guest>> {
    let (engine, ty) = (component.engine(), component.component_type());
    let imported: Vec<&str> = ty.imports(engine).map(|(name, _)| package_of(name)).collect();
    let mut linker = Linker::new(engine);
    for (_, _, add) in PACKAGES.iter().filter(|(package, ..)| imported.contains(package)) {
        add(&mut linker)?;
    }
    for interface in own.iter().filter(|interface| imported.contains(&&*interface.package)) {
        (interface.add)(&mut linker)?;
    }
    Ok(linker)
}

fn link_component(
    component: &Component,
    kind: PluginKind,
    own: &[Interface],
) -> wasmtime::Result<Entry> {
    let pre = linker_for(component, own)?.instantiate_pre(component)?;
    match kind {
        PluginKind::Executor => ExecutorPre::new(pre).map(Entry::Executor),
        PluginKind::Filter => FilterPre::new(pre).map(Entry::Filter),
        _ => CommandPre::new(pre).map(Entry::Command),
    }
}

fn module_linker(module: &Module) -> wasmtime::Result<wasmtime::Linker<ModuleGuest>> {
    let mut linker = wasmtime::Linker::new(module.engine());
    wasi_snapshot_preview1::add_to_linker(&mut linker, |guest| guest)?;
    Ok(linker)
}

fn link_module(module: &Module) -> wasmtime::Result<Entry> {
    match module.get_export("_start") {
        Some(ExternType::Func(start)) if start.params().len() + start.results().len() == 0 => {}
        _ => wasmtime::bail!("its `_start` is not a function without parameters and results"),
    }
    module_linker(module)?.instantiate_pre(module).map(Entry::Module)
}

fn package_of(interface: &str) -> &str {
    interface.split('/').next().unwrap_or(interface)
}

/// wasmtime stops at the first import that it cannot satisfy. This finds them all.
fn component_mismatches(component: &Component, own: &[Interface]) -> Vec<String> {
    let (engine, ty) = (component.engine(), component.component_type());
    let Ok(mut linker) = linker_for(component, own) else { return Vec::new() };
    let imports = ty.imports(engine).map(|(name, item)| ("imports", name, item.ty));
    let exports = ty.exports(engine).map(|(name, item)| ("exports", name, item.ty));
    let mut problems = Vec::new();
    for (verb, name, item) in imports.chain(
        exports.filter(|(_, name, _)| name.contains("/run@") || name.contains("/filtering@")),
    ) {
        let (interface, wanted) = name.split_once('@').unwrap_or((name, ""));
        let Some((package, ours, _)) =
            PACKAGES.iter().find(|(package, ..)| *package == package_of(name))
        else {
            if !own.iter().any(|interface| interface.package == package_of(name)) {
                problems.push(format!("it {verb} {name}, which bghost does not have"));
            }
            continue;
        };
        let line = |version: &str| version.rsplit_once('.').map(|(line, _)| line.to_owned());
        if line(wanted) != line(ours) {
            problems.push(format!("it {verb} {name}, and bghost has {package}@{ours}"));
        } else if let ("imports", ComponentItem::ComponentInstance(instance)) = (verb, item)
            && let Ok(mut provided) = linker.instance(&format!("{interface}@{ours}"))
        {
            // Defining a function succeeds only where the host has none of that name.
            let functions = instance
                .exports(engine)
                .filter(|(_, item)| matches!(item.ty, ComponentItem::ComponentFunc(_)));
            let missing = functions
                .filter(|(function, _)| provided.func_wrap(function, |_, ()| Ok(())).is_ok());
            problems.extend(missing.map(|(function, _)| {
                format!("it imports `{function}` from {name}, which {package}@{ours} does not have")
            }));
        }
    }
    problems
}

fn module_mismatches(module: &Module) -> Vec<String> {
    let Ok(mut linker) = module_linker(module) else { return Vec::new() };
    let missing = module
        .imports()
        .filter(|import| linker.func_wrap(import.module(), import.name(), || ()).is_ok());
    missing
        .map(|import| {
            format!("it imports {}::{}, which bghost does not have", import.module(), import.name())
        })
        .collect()
}

fn add_bghost(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    use super::bindings::bghost::plugin::{process, task, tasks};
    process::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    task::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    tasks::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)
}

fn add_cli(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    cli::environment::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::exit::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::stdin::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::stdout::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::stderr::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::terminal_input::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::terminal_output::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::terminal_stdin::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::terminal_stdout::add_to_linker::<_, WasiCli>(linker, Guest::cli)?;
    cli::terminal_stderr::add_to_linker::<_, WasiCli>(linker, Guest::cli)
}

fn add_clocks(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    clocks::wall_clock::add_to_linker::<_, WasiClocks>(linker, Guest::clocks)?;
    clocks::monotonic_clock::add_to_linker::<_, WasiClocks>(linker, Guest::clocks)
}

fn add_random(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    random::random::add_to_linker::<_, WasiRandom>(linker, Guest::random)?;
    random::insecure::add_to_linker::<_, WasiRandom>(linker, Guest::random)?;
    random::insecure_seed::add_to_linker::<_, WasiRandom>(linker, Guest::random)
}

fn add_filesystem(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    filesystem::preopens::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    filesystem::types::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)
}
