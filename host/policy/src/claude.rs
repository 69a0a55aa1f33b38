//! The `permissions` block of a Claude Code `settings.json`, with the meaning that it has there.

use std::path::Path;

use serde::Deserialize;

use crate::error::Source;
use crate::{Effect, Error, Layer, Mode, Origin, Rule, Sourced};

#[derive(Deserialize)]
struct Settings {
    permissions: Option<Permissions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permissions {
    allow: Vec<String>,
    ask: Vec<String>,
    deny: Vec<String>,
    additional_directories: Vec<String>,
    default_mode: Option<String>,
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

impl Layer {
    /// Reads the settings file at `path`. What bghost has no use for is listed in
    /// [`Layer::notices`].
    pub fn parse_claude_settings(name: &str, path: &Path, text: &str) -> Result<Self, Error> {
        let source = Source::new(name, text);
        let settings: Settings = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| {
                let at = text
                    .split_inclusive('\n')
                    .take(error.line().saturating_sub(1))
                    .map(str::len)
                    .sum();
                source.locate(
                    at..at,
                    Error::new(error.to_string())
                        .help("JSON has no comments and no comma before a ] or }"),
                )
            })?;
        let Some(permissions) = settings.permissions else {
            return Err(Error::new(format!("{name} has no \"permissions\""))
                .help("name a Claude Code settings.json, or a policy in TOML"));
        };
        // JSON keeps no positions, so each string is looked for where it first stands after its key.
        let find = |key: &str, value: &str| {
            let from = text.find(&format!("\"{key}\"")).unwrap_or(0);
            from + text[from..].find(&serde_json::Value::from(value).to_string()).unwrap_or(0)
        };
        let mut layer = Layer::new(name);
        let mut foreign = Vec::new();
        let folders = permissions.additional_directories.iter().map(|folder| {
            format!("Read({}{folder})", if folder.starts_with('/') { "/" } else { "" })
        });
        for (effect, rules) in [
            (Effect::Allow, permissions.allow),
            (Effect::Ask, permissions.ask),
            (Effect::Deny, permissions.deny),
            (Effect::Allow, folders.collect()),
        ] {
            for text in rules {
                let at = find(&effect.to_string(), &text);
                match translate(&text, effect, path)
                    .map_err(|error| source.locate(at..at, error))?
                {
                    Some(rule) => {
                        let origin =
                            Origin { name: layer.name.clone(), line: Some(source.line(at)) };
                        layer.rules.push(Sourced { effect, rule, origin });
                    }
                    None => foreign.push(text),
                }
            }
        }
        if let Some(mode) = permissions.default_mode {
            let at = find("defaultMode", &mode);
            layer.mode = Some(mode.parse::<Mode>().map_err(|error| source.locate(at..at, error))?);
        }
        if !foreign.is_empty() {
            layer.notices.push(format!(
                "{name}: these rules are for tools that bghost does not have: {}",
                foreign.join(", ")
            ));
        }
        for key in permissions.others.keys() {
            if let Some(meant) = ["allow", "ask", "deny"]
                .into_iter()
                .find(|known| strsim::damerau_levenshtein(known, &key.to_lowercase()) <= 2)
            {
                let at = find(key, key);
                return Err(source.locate(
                    at..at,
                    Error::new(format!("unknown key `{key}`"))
                        .help(format!("did you mean `{meant}`?")),
                ));
            }
            layer.notices.push(format!("{name}: bghost has no setting like permissions.{key}"));
        }
        Ok(layer)
    }
}

/// `None` for a rule about a tool that bghost does not have.
fn translate(text: &str, effect: Effect, settings: &Path) -> Result<Option<Rule>, Error> {
    let (tool, argument) = match text.trim().split_once('(') {
        Some((tool, rest)) => (
            tool,
            Some(
                rest.strip_suffix(')')
                    .ok_or_else(|| Error::new(format!("`{text}` does not end with its `)`")))?,
            ),
        ),
        None => (text.trim(), None),
    };
    let kind = match tool {
        "Bash" => "Bash",
        "Read" | "Grep" | "Glob" | "LS" => "Read",
        "Edit" | "Write" | "MultiEdit" | "NotebookEdit" => "Edit",
        "WebFetch" => "Net",
        "Agent" | "Task" => "Agent",
        // A deny rule with a typo must not pass for another tool's.
        _ if ["Bash", "Read", "Edit", "Write"].iter().any(|known| {
            strsim::damerau_levenshtein(&known.to_lowercase(), &tool.to_lowercase()) <= 1
        }) =>
        {
            return text.parse().map(Some);
        }
        _ => return Ok(None),
    };
    let argument = match (kind, argument) {
        // There a tool's bare name allows it in the project, and not on the whole machine.
        ("Read" | "Edit", None) if effect == Effect::Allow => ".".to_owned(),
        (_, None) => return kind.parse().map(Some),
        ("Read" | "Edit", Some(pattern)) => translate_path(pattern, effect, settings),
        ("Net", Some(domain)) => match domain.strip_prefix("domain:") {
            Some(host) => host.to_owned(),
            None => {
                return Err(Error::new(format!("`{text}` names no domain"))
                    .help("write it like WebFetch(domain:example.com)"));
            }
        },
        ("Agent", Some(name)) => name.to_lowercase(),
        (_, Some(command)) => command.replace("\\(", "(").replace("\\)", ")"),
    };
    format!("{kind}({argument})").parse().map(Some)
}

/// Patterns there follow gitignore, and a single leading slash means the settings' own root.
fn translate_path(pattern: &str, effect: Effect, settings: &Path) -> String {
    if pattern.starts_with("//") || pattern.starts_with('~') {
        return pattern.strip_prefix('/').unwrap_or(pattern).to_owned();
    }
    if pattern.starts_with('/') {
        let folder = settings.parent().unwrap_or(settings);
        let root =
            if folder.ends_with(".claude") { folder.parent().unwrap_or(folder) } else { folder };
        return globset::escape(&root.to_string_lossy()) + pattern;
    }
    // A name alone matches at any depth, and so does a folder's name in a rule that restricts.
    let name = pattern.strip_suffix("/**").filter(|_| effect != Effect::Allow).unwrap_or(pattern);
    match name.trim_end_matches('/') {
        "." | ".." => pattern.to_owned(),
        name if name.contains('/') => pattern.to_owned(),
        _ => format!("**/{pattern}"),
    }
}
