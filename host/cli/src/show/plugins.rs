//! Plugins, in words.

use std::collections::{BTreeMap, BTreeSet};

use bghost::policy::{Manifest, Rule};
use bghost::{Installed, PluginInfo};
use serde_json::{Value, json};

use super::{fit, line, lines};

/// The packages of its interfaces, each with its version.
fn packages(plugin: &PluginInfo) -> BTreeSet<String> {
    let package = |interface: &String| {
        let (package, rest) = interface.split_once('/')?;
        Some(
            rest.split_once('@')
                .map_or(package.to_owned(), |(_, version)| format!("{package}@{version}")),
        )
    };
    plugin.imports.iter().chain(&plugin.exports).filter_map(package).collect()
}

pub(crate) fn plugin_json(plugin: &PluginInfo) -> Value {
    let manifest = plugin.manifest.as_deref();
    let reasons = |it: &Manifest| {
        it.capabilities
            .iter()
            .map(|(rule, why)| (rule.to_string(), why.clone()))
            .collect::<BTreeMap<_, _>>()
    };
    json!({
        "name": plugin.name,
        "kind": plugin.kind,
        "version": manifest.map(|it| &it.version),
        "description": manifest.map(|it| &it.description),
        "usage": manifest.map(|it| &it.usage),
        "background": manifest.is_some_and(|it| it.background),
        "digest": plugin.digest,
        "size": plugin.size,
        "wit": packages(plugin),
        "capabilities": manifest.map(reasons),
    })
}

pub(crate) fn plugin_details(plugin: &PluginInfo) -> String {
    let fields = plugin_json(plugin);
    let text = |key: &'static str| {
        Some((key, lines(fields[key].as_str().filter(|text| !text.is_empty())?)))
    };
    let mut rows: Vec<_> = ["name", "kind", "version", "description", "usage", "digest"]
        .into_iter()
        .filter_map(text)
        .collect();
    rows.push(("size", format!("{} bytes", plugin.size)));
    rows.extend(
        Some(Vec::from_iter(packages(plugin)).join(", "))
            .filter(|all| !all.is_empty())
            .map(|all| ("wit", line(&all))),
    );
    let rows: String = rows.iter().map(|(label, value)| format!("{label:<12}{value}\n")).collect();
    format!("{rows}\n{}", requests(plugin.manifest.as_deref()))
}

/// What it asks for, with its own reasons.
pub(crate) fn requests(manifest: Option<&Manifest>) -> String {
    let Some(manifest) = manifest else {
        return "It has no manifest, and gets what you allow.".to_owned();
    };
    let rows = manifest
        .capabilities
        .iter()
        .map(|(rule, why)| format!("\n  {}: \"{}\"", line(rule.as_str()), line(why)));
    match rows.collect::<String>() {
        rows if rows.is_empty() => "It asks for nothing.".to_owned(),
        rows => format!("It asks for:{rows}"),
    }
}

pub(crate) fn plugin_usage(manifest: &Manifest) -> String {
    let usage = Some(&manifest.usage).filter(|usage| !usage.is_empty()).unwrap_or(&manifest.name);
    format!(
        "{}\n\nUsage: {}\n\n{}",
        lines(&manifest.description),
        lines(usage),
        requests(Some(manifest))
    )
    .trim_start()
    .to_owned()
}

pub(crate) fn plugin_table(plugins: &[Installed]) -> String {
    if plugins.is_empty() {
        return "No plugins are installed. `bghost plugin add` installs one.".to_owned();
    }
    let width = plugins.iter().map(|plugin| plugin.name.len()).max().unwrap_or(0).max(4);
    let row = |[name, version, kind, digest, granted]: [&str; 5]| {
        format!("{name:width$}  {:9}  {kind:8}  {digest:12.12}  {granted}", fit(&line(version), 9))
            .trim_end()
            .to_owned()
    };
    let rows = plugins.iter().map(|plugin| {
        let granted = listed(&plugin.allow);
        let (kind, digest) = (json!(plugin.kind), plugin.digest.trim_start_matches("sha256:"));
        row([&plugin.name, &plugin.version, kind.as_str().unwrap_or_default(), digest, &granted])
    });
    [row(["NAME", "VERSION", "KIND", "DIGEST", "GRANTED"])]
        .into_iter()
        .chain(rows)
        .collect::<Vec<_>>()
        .join("\n")
}

pub(crate) fn listed<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> String {
    line(&rules.into_iter().map(Rule::as_str).collect::<Vec<_>>().join(", "))
}
