//! Fuzzing the parsers in `tests/fuzz`. What it learns stays in `target/fuzz` for the next run.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

pub(crate) fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    let fuzz = tools::cargo(sh, "cargo-fuzz", "cargo-fuzz@0.13.2")?.join("cargo-fuzz");
    let (seconds, chosen) = arguments.split_first().map_or(("60", &[][..]), |(n, rest)| (n, rest));
    let all = cmd!(sh, "{fuzz} list --fuzz-dir tests/fuzz").read()?;
    let _quick_to_link = sh.push_env("CARGO_PROFILE_RELEASE_LTO", "off");
    let mut failed = Vec::new();
    for target in all.lines().filter(|name| chosen.is_empty() || chosen.iter().any(|it| it == name))
    {
        let corpus = sh.create_dir(format!("target/fuzz/corpus/{target}"))?;
        // A sanitizer needs a nightly compiler, and these parsers have no `unsafe`.
        let outcome = cmd!(
            sh,
            "{fuzz} run --fuzz-dir tests/fuzz --target-dir target/fuzz --sanitizer none {target} {corpus} --
             -max_total_time={seconds} -timeout=5 -dict=tests/fuzz/words.dict -verbosity=0
             -print_funcs=0 -print_final_stats=1 -artifact_prefix=target/fuzz/{target}-"
        );
        failed.extend(outcome.run().is_err().then_some(target));
    }
    ensure!(failed.is_empty(), "these failed, and their inputs are in target/fuzz: {failed:?}");
    Ok(())
}
