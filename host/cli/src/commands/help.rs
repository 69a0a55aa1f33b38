//! Completions and man pages, from the definitions that `--help` comes from.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bghost::Error;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::failure::Result;

/// With the commands' deferred options in it.
fn definition() -> clap::Command {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    command
}

pub(super) fn completions(shell: Shell) -> Result<u8> {
    // Into memory, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "bghost", &mut script);
    Ok(io::stdout().write_all(&script).map(|()| 0)?)
}

pub(super) fn man(folder: &Path) -> Result<u8> {
    let written =
        fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(definition(), folder));
    Ok(written.map(|()| 0).map_err(Error::io("write to", folder))?)
}
