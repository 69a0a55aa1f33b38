//! `plugin add`: fetch, show, ask, keep.

use std::io::{self, Write};
use std::path::Path;

use bghost::policy::Rule;
use bghost::{Installed, PluginInfo};

use super::remote::Source;
use crate::args::AddArgs;
use crate::context::Context;
use crate::failure::{DENIED, Failure, Result};
use crate::foreground::Terminal;
use crate::show;

pub(super) async fn run(context: &Context, args: AddArgs) -> Result<()> {
    let host = context.host()?;
    args.name.as_deref().map(|name| host.installed_as(name)).transpose()?;
    let (source, scratch) = (Source::parse(&args.source, &context.cwd)?, tempfile::tempdir()?);
    let file = source.fetch(scratch.path(), host.max_plugin_size()?).await?;
    let about_source = |error: bghost::Error| {
        Failure::new(error.to_string().replace(&*file.to_string_lossy(), &source.to_string()))
    };
    let plugin = host.inspect(&file.to_string_lossy(), &context.cwd).await.map_err(about_source)?;
    if let Some(wanted) = &args.digest
        && !plugin.digest["sha256:".len()..]
            .eq_ignore_ascii_case(wanted.trim().trim_start_matches("sha256:"))
    {
        return Err(Failure::new(format!(
            "{source} has the digest {}, and not {wanted}; nothing is added\n  \
             fix: give the digest of the .wasm file; the one that `plugin push` prints goes in NAME@sha256:…",
            plugin.digest
        )));
    }
    let name = args.name.as_ref().unwrap_or(&plugin.name);
    let before = host.installed_as(name)?;
    let version = plugin.manifest.as_ref().map_or("", |manifest| &manifest.version);
    let heading = show::line(&format!("{name} {version} ({})", plugin.digest));
    writeln!(io::stderr(), "{heading}\n{}", show::requests(plugin.manifest.as_deref())).ok();

    let allow = consent(&plugin, before.as_ref(), &source, &args, &context.cwd)?;
    let installed = host
        .install(&file, &plugin, name, &source.to_string(), allow)
        .await
        .map_err(about_source)?;
    show::report(context.json, &installed, || match &installed.allow[..] {
        [] => format!("Added {name}, with nothing granted."),
        rules => format!("Added {name}, and granted it {}.", show::listed(rules)),
    })
}

/// What the plugin is granted. An update keeps the grants of the one before, unless that could give
/// them to something that the user has not agreed to.
fn consent(
    plugin: &PluginInfo,
    before: Option<&Installed>,
    source: &Source,
    args: &AddArgs,
    cwd: &Path,
) -> Result<Vec<Rule>> {
    let declared = plugin.manifest.as_ref().map(|manifest| manifest.rules());
    let change = before.and_then(|before| match (&before.capabilities, &declared) {
        (Some(_), None) => {
            Some("it has no manifest to bound it, unlike the one that is installed".to_owned())
        }
        (Some(old), Some(new)) if new.iter().any(|rule| !old.contains(rule)) => Some(format!(
            "it asks for more than before: {}",
            show::listed(new.iter().filter(|rule| !old.contains(rule)))
        )),
        _ if before.allow.is_empty() || before.digest == *plugin.digest => None,
        _ => (!Source::parse(&before.source, cwd).is_ok_and(|old| old.has_publisher_of(source)))
            .then(|| format!("the one that is installed came from {}", before.source)),
    });
    let mut allow = before.map(|before| before.allow.clone()).unwrap_or_default();
    // A bare kind leaves its extent to the user, so a yes does not grant it.
    let named: Vec<Rule> = declared
        .into_iter()
        .flatten()
        .filter(|rule| !rule.is_bare() && !allow.contains(rule))
        .collect();
    let is_open =
        change.is_some() || (before.is_none() && !named.is_empty() && args.allow.is_empty());
    let grants_named = match change {
        _ if args.yes || !is_open => args.yes,
        _ if Terminal::is_available() => {
            change.inspect(|change| show::note(change));
            ask(&named)?
        }
        Some(change) => {
            let message = format!(
                "the update needs your consent: {change}\n  fix: add --yes, or run this on a terminal"
            );
            return Err(Failure { code: DENIED, message });
        }
        None => {
            show::note(
                "--yes would grant what it names; without that, your rules decide at each run",
            );
            false
        }
    };
    for rule in named.into_iter().filter(|_| grants_named).chain(args.allow.iter().cloned()) {
        allow.extend(Some(rule).filter(|rule| !allow.contains(rule)));
    }
    Ok(allow)
}

/// Whether to grant `rules`. A no ends the command.
fn ask(rules: &[Rule]) -> Result<bool> {
    let question = match rules {
        [] => "Add it? [y]es, [n]o: ".to_owned(),
        rules => {
            format!("Add it and grant {}? [y]es, [a]dd without that, [n]o: ", show::listed(rules))
        }
    };
    // What was typed before the question is no answer to it.
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush).ok();
    io::stderr().write_all(question.as_bytes())?;
    match &*io::stdin().lines().next().transpose()?.unwrap_or_default().trim().to_lowercase() {
        "y" | "yes" => Ok(true),
        "a" | "add" => Ok(false),
        _ => Err(Failure { code: DENIED, message: "nothing is added".to_owned() }),
    }
}
