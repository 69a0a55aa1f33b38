//! The project's chores. Each installs the tools that it needs under `target/tools`.

mod chart;
mod clients;
mod fuzz;
mod guests;
mod install;
mod lint;
#[cfg(target_arch = "x86_64")]
mod order;
mod plugins;
mod reference;
mod tools;
mod unprivileged;

use std::env;
use std::path::Path;

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

const HELP: &str = "\
cargo xtask CHORE

  test [ARG…]    build the test guests and run every test; arguments go to `cargo test`
  unprivileged   run just the second pass: no root, and a seccomp filter like Docker's
  clients        run just the tests of the editors' clients and of MCP
  stress [SEED]  run the stress and fault suite at full size
  fuzz [SECONDS] fuzz each parser, for a minute by default
  lint           run the formatters' checks and the linters
  bench [NAME…]  time bghost beside its peers, installing them first
  plugins        rebuild the committed .wasm files in plugins/
  guests         build the test guests, and install the programs that tests use
  reference      rewrite the WIT reference, the JSON Schema, its TypeScript types and the chart
  order          list again the functions that a start runs, from the last release build
  install        check that `cargo install` works from git and from packages";

fn main() -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the workspace"));
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Some((chore, rest)) = arguments.split_first() else { bail!("{HELP}") };
    match chore.as_str() {
        "test" => {
            guests::build(sh)?;
            tools::companions(sh)?;
            cmd!(sh, "cargo test --locked {rest...}").run()?;
            if rest.is_empty() {
                cmd!(sh, "cargo test --locked -p bghost-sdk -p agent -p xtask").run()?;
                for example in ["background", "extend"] {
                    // `cargo test` has built them.
                    cmd!(sh, "target/debug/examples/{example}").run()?;
                }
                clients::test(sh)?;
                unprivileged::test(sh, &[])?;
            }
        }
        "bench" => {
            guests::build(sh)?;
            tools::peers(sh)?;
            cmd!(sh, "cargo bench --locked -p bghost-cli --bench speed -- {rest...}").run()?;
        }
        "stress" => {
            guests::build(sh)?;
            cmd!(sh, "cargo build --locked --release").run()?;
            let clock = || std::time::UNIX_EPOCH.elapsed().map(|now| now.as_secs().to_string());
            let seed = rest.first().cloned().map_or_else(clock, Ok)?;
            println!("the seed is {seed}");
            cmd!(
                sh,
                "cargo test --locked --test blackbox -- stress:: --nocapture --test-threads 1"
            )
            .env("BGHOST_STRESS", seed)
            .env("BGHOST_TEST_BINARY", sh.current_dir().join("target/release/bghost"))
            .run()?;
        }
        "fuzz" => fuzz::run(sh, rest)?,
        "unprivileged" => unprivileged::test(sh, rest)?,
        "clients" => clients::test(sh)?,
        "lint" => lint::run(sh)?,
        "plugins" => plugins::build(sh)?,
        "guests" => guests::build(sh).and_then(|()| tools::companions(sh))?,
        "reference" => reference::write(sh)?,
        #[cfg(target_arch = "x86_64")]
        "order" => guests::build(sh).and_then(|()| order::write(sh))?,
        "install" => install::check(sh)?,
        _ => bail!("{HELP}"),
    }
    Ok(())
}
