//! The options of `plugin`.

use std::path::PathBuf;

use bghost::policy::Rule;
use clap::{Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub(crate) enum PluginCommand {
    /// Make a project that builds and passes its tests
    #[command(
        after_help = "Example:\n  bghost plugin new --lang python --kind filter slow-queries"
    )]
    New {
        /// Its language
        #[arg(long, value_enum, default_value = "rust")]
        lang: Language,
        /// Whether it does a task's work, or stands in a monitor's chain
        #[arg(long, value_parser = ["executor", "filter"], default_value = "executor")]
        kind: String,
        /// Its folder, which also names it
        dir: PathBuf,
    },
    /// Build a project with its language's toolchain, and print the path of the .wasm
    #[command(after_help = "Example:\n  bghost run $(bghost plugin build) world")]
    Build {
        /// Build again whenever a file changes
        #[arg(long)]
        watch: bool,
        /// The project's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Build a project, and run the cases in its plugin.test.toml
    #[command(after_help = "Example:\n  bghost plugin test --case greets")]
    Test {
        /// Only the cases whose names hold this
        #[arg(long, value_name = "TEXT")]
        case: Option<String>,
        /// The project's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Show what a plugin is and what it asks for, without running it
    #[command(after_help = "Example:\n  bghost plugin inspect lint.wasm")]
    Inspect {
        /// A .wasm file, or a plugin's name
        plugin: String,
    },
    /// Install a plugin under its name, or update it
    #[command(after_help = "\
Without a terminal it is granted only what --yes or --allow say.

Examples:
  bghost plugin add build/lint.wasm
  bghost plugin add --yes registry.example.com/tools/lint:1.2")]
    Add(AddArgs),
    /// List the installed plugins
    #[command(after_help = "Example:\n  bghost plugin list --json")]
    List,
    /// Uninstall a plugin, and forget what it was granted
    #[command(visible_alias = "rm", after_help = "Example:\n  bghost plugin remove lint")]
    Remove {
        /// Its name
        name: String,
    },
    /// Publish a plugin to an OCI registry, with Docker's credentials
    #[command(
        after_help = "Example:\n  bghost plugin push build/lint.wasm registry.example.com/tools/lint:1.2"
    )]
    Push {
        /// The .wasm file
        file: PathBuf,
        /// Where it goes, as REGISTRY/NAME:TAG
        reference: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

#[derive(Args)]
pub(crate) struct AddArgs {
    /// A .wasm file, an https:// URL, or REGISTRY/NAME:TAG
    pub(crate) source: String,
    /// Install it under this name [default: its manifest's]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Refuse it unless its bytes have this hash
    #[arg(long, visible_alias = "sha256", value_name = "sha256:HEX")]
    pub(crate) digest: Option<String>,
    /// Grant what its manifest names, without asking
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Grant it what a rule covers
    #[arg(long, value_name = "RULE")]
    pub(crate) allow: Vec<Rule>,
}
