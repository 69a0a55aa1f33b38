//! The `bghost` command. It translates, and holds no rules of its own.

mod args;
mod batch;
mod commands;
mod context;
mod failure;
mod foreground;
mod hosting;
mod mcp;
mod plugin;
mod rpc;
mod session;
mod show;
mod top;

use std::{env, io, process};

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::Cli;
use crate::failure::{Failure, Result};

fn main() {
    let cli = Cli::try_parse().unwrap_or_else(|error| args::with_advice(error).exit());
    if cli.command.has_script() {
        bghost::hide_arguments();
    }
    let code = run(cli).unwrap_or_else(Failure::report);
    process::exit(code.into());
}

fn run(cli: Cli) -> Result<u8> {
    start_tracing(cli.command.is_session_host())?;
    // A task's handles are bounded by its own limit, which the usual soft one would undercut.
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).ok();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(commands::run(cli));
    // A compilation that was interrupted would otherwise be waited for.
    runtime.shutdown_background();
    code
}

fn start_tracing(is_session_host: bool) -> Result<()> {
    let default = is_session_host.then(|| "bghost=warn".to_owned());
    let Some(filter) = env::var("BGHOST_LOG").ok().or(default) else { return Ok(()) };
    let filter: Targets = filter.parse().map_err(|error| {
        Failure::usage(format!("BGHOST_LOG is wrong: {error}; write it like debug or bghost=debug"))
    })?;
    let output = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    tracing_subscriber::registry().with(output).with(filter).init();
    Ok(())
}
