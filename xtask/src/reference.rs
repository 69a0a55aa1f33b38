//! The reference pages that are made from the code.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::chart;

const PAGE: &str = "docs/wit.md";
const CHART: &str = "docs/speed.svg";
const FILES: [&str; 5] = ["plugin", "task", "process", "tasks", "filter"];

pub(crate) fn write(sh: &Shell) -> Result<()> {
    sh.write_file(PAGE, wit_page(sh)?)?;
    sh.write_file(CHART, chart::draw(&sh.read_file("docs/speed.md")?)?)?;
    let schema = cmd!(sh, "cargo run --locked --quiet -- serve --schema").read()?;
    sh.write_file("docs/protocol.schema.json", schema + "\n")?;
    let generate = cmd!(sh, "node sdk/editors/typescript/generate.js")
        .env("NODE_PATH", crate::tools::node(sh)?);
    let types = generate.env("BGHOST", "target/debug/bghost").read()?;
    Ok(sh.write_file("sdk/editors/typescript/src/protocol.ts", types + "\n")?)
}

/// A heading for each world and interface, and a row for each of its items.
fn wit_page(sh: &Shell) -> Result<String> {
    let mut page =
        "# WIT reference\n\n`cargo xtask reference` makes this page from [`wit/`](../wit).\n"
            .to_owned();
    for file in FILES {
        let (mut about, mut owner) = (Vec::new(), None);
        let text = sh.read_file(format!("wit/{file}.wit"))?;
        for line in text.lines().filter(|line| !line.is_empty()) {
            let (item, is_top) = (
                line.trim().trim_end_matches([';', '{', ',', ' ']).replace('%', ""),
                !line.starts_with(' '),
            );
            if let Some(words) = line.trim().strip_prefix("///") {
                about.push(words.trim());
                continue;
            }
            let words = std::mem::take(&mut about)
                .join(" ")
                .replace("  ", if is_top { "\n\n" } else { " " });
            match &*item {
                "}" => owner = None,
                _ if item.starts_with("use ") => {}
                _ if item.starts_with("package ") => page += &format!("\n`{item}`\n\n{words}\n"),
                _ if is_top => {
                    page += &format!("\n## {item}\n\n{words}\n\n| Item | Is |\n|---|---|\n")
                }
                _ => {
                    page += &format!("| {}`{item}` | {words} |\n", owner.unwrap_or_default());
                    owner = owner.or(line.ends_with('{').then_some("↳ "));
                }
            }
        }
    }
    Ok(page)
}

#[test]
fn the_wit_reference_and_the_chart_are_in_step() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir("..");
    assert_eq!(sh.read_dir("wit")?.iter().filter(|path| path.is_file()).count(), FILES.len());
    assert!(
        sh.read_file(PAGE)? == wit_page(&sh)?
            && sh.read_file(CHART)? == chart::draw(&sh.read_file("docs/speed.md")?)?,
        "run `cargo xtask reference` and commit the result"
    );
    Ok(())
}
