//! An agent's definition: Markdown with YAML front matter, or the same keys in JSON.

use serde_json::{Map, Value};
use yaml_rust2::{Yaml, YamlLoader};

use crate::Error;
use crate::policy::{Mode, is_name};

/// Keys that other programs read. They end a description, as ours do.
const KEYS: [&str; 17] = [
    "name",
    "description",
    "tools",
    "disallowedTools",
    "model",
    "maxTurns",
    "effort",
    "permissionMode",
    "background",
    "color",
    "skills",
    "hooks",
    "memory",
    "mcpServers",
    "isolation",
    "initialPrompt",
    "version",
];

#[derive(Debug, Default)]
pub(super) struct Definition {
    pub(super) name: String,
    /// Where it was written.
    pub(super) source: String,
    pub(super) description: String,
    /// The system prompt.
    pub(super) prompt: String,
    /// `None` means all.
    pub(super) tools: Option<Vec<String>>,
    pub(super) disallowed: Vec<String>,
    /// Whatever its tools are, it keeps only those that read.
    pub(super) only_reads: bool,
    pub(super) model: Option<String>,
    pub(super) max_turns: Option<u32>,
    pub(super) effort: Option<String>,
    pub(super) mode: Option<Mode>,
    pub(super) background: Option<bool>,
    /// What it holds that bghost has no use for.
    pub(super) notices: Vec<String>,
}

/// A definition that cannot be used, and the name that it seems to have.
#[derive(Debug)]
pub(super) struct Broken {
    pub(super) name: String,
    pub(super) message: String,
}

fn broken(source: &str, problem: &str) -> String {
    format!("the agent definition in {source} is wrong: {problem}")
}

impl Definition {
    pub(super) fn broken(&self, problem: String) -> Error {
        Error::Plugin(broken(&self.source, &problem))
    }

    /// `stem` is its name unless it gives one.
    pub(super) fn from_markdown(stem: &str, source: &str, text: &str) -> Result<Self, Broken> {
        let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines();
        let is_fence = |line: &&str| line.trim_end() == "---";
        let opens = lines.next().as_ref().is_some_and(is_fence);
        let rest: Vec<&str> = lines.collect();
        let named = rest.iter().find_map(|line| line.strip_prefix("name:"));
        let name = named.map_or(stem, |name| name.trim().trim_matches(['"', '\'']));
        let fail =
            |problem: &str| Broken { name: name.to_owned(), message: broken(source, problem) };
        let end = rest.iter().position(is_fence).filter(|_| opens);
        let end =
            end.ok_or_else(|| fail("it must begin with front matter between two lines of ---"))?;
        let mut fields = front_matter(&rest[..end]).map_err(|problem| fail(&problem))?;
        fields.insert("prompt".to_owned(), rest[end + 1..].join("\n").trim().into());
        Self::from_fields(stem, source, fields).map_err(|problem| fail(&problem))
    }

    pub(super) fn from_json(name: &str, value: &Value) -> Result<Self, Error> {
        let source = format!("--agents ({name:.64})");
        let fields = value.as_object().cloned().ok_or("it must be an object".to_owned());
        let definition = fields.and_then(|fields| Self::from_fields(name, &source, fields));
        definition.map_err(|problem| Error::Invalid(broken(&source, &problem)))
    }

    fn from_fields(name: &str, source: &str, fields: Map<String, Value>) -> Result<Self, String> {
        let mut it = Self { name: name.to_owned(), source: source.to_owned(), ..Self::default() };
        let mut unused = Vec::new();
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let wrong = |kind: &str| format!("`{key}` must be {kind}");
            let text = || match value {
                Value::String(text) => Ok(text.trim().to_owned()),
                Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
                _ => Err(wrong("text")),
            };
            let list = || match value {
                Value::Array(_) => {
                    serde_json::from_value(value.clone()).map_err(|_| wrong("a list of tools"))
                }
                _ => text().map(|text| vec![text]),
            };
            match &*key.replace(['-', '_'], "").to_lowercase() {
                "name" => it.name = text()?,
                "description" => it.description = text()?,
                "prompt" => it.prompt = text()?,
                "tools" | "allowedtools" => it.tools = Some(list()?),
                "disallowedtools" => it.disallowed = list()?,
                "model" => it.model = Some(text()?),
                "effort" => it.effort = Some(text()?),
                "maxturns" => {
                    it.max_turns = Some(text()?.parse().map_err(|_| wrong("a whole number"))?)
                }
                "permissionmode" => {
                    it.mode = Some(text()?.parse::<Mode>().map_err(|e| e.to_string())?)
                }
                "background" => {
                    it.background =
                        Some(text()?.to_lowercase().parse().map_err(|_| wrong("true or false"))?);
                }
                _ => unused.push(&**key),
            }
        }
        it.name = it.name.split_whitespace().collect::<Vec<_>>().join("-");
        if !is_name(&it.name) {
            return Err("its name may have up to 64 letters, digits, - and _".to_owned());
        }
        if !unused.is_empty() {
            it.notices.push(format!("{source}: bghost does not use the key {}", unused.join(", ")));
        }
        Ok(it)
    }
}

/// People write a description as free text, with colons and even further lines, which is not YAML.
/// So a plain one is taken out as it stands, and the rest is parsed.
fn front_matter(lines: &[&str]) -> Result<Map<String, Value>, String> {
    let (mut lines, mut fields) = (lines.to_vec(), Map::new());
    let plain = |line: &&str| {
        line.strip_prefix("description:")
            .is_some_and(|rest| !rest.trim_start().starts_with(['"', '\'', '|', '>']))
    };
    if let Some(start) = lines.iter().position(plain) {
        let is_key = |line: &&str| {
            line.split_once(':').is_some_and(|(key, _)| {
                let key = key.replace(['-', '_'], "");
                key.eq_ignore_ascii_case("allowedtools")
                    || KEYS.iter().any(|known| key.eq_ignore_ascii_case(known))
            })
        };
        let length = 1 + lines[start + 1..].iter().take_while(|line| !is_key(line)).count();
        let text = lines[start..start + length]
            .iter()
            .map(|line| line.trim())
            .collect::<Vec<_>>()
            .join(" ");
        fields.insert("description".to_owned(), text["description:".len()..].into());
        lines[start..start + length].fill("");
    }
    // `*` alone means every tool, where YAML would see an alias.
    let lines = lines.iter().map(|line| match line.split_once(':') {
        Some((key, value)) if value.trim() == "*" => format!("{key}: '*'"),
        _ => (*line).to_owned(),
    });
    // The empty line stands for the fence, so that errors give the file's own line numbers.
    let text = [String::new()].into_iter().chain(lines).collect::<Vec<_>>().join("\n");
    // A few aliases can stand for a document of any size.
    let mut tokens = yaml_rust2::scanner::Scanner::new(text.chars());
    if tokens.any(|token| matches!(token.1, yaml_rust2::scanner::TokenType::Alias(_))) {
        return Err("its front matter uses a YAML alias; write the value out".to_owned());
    }
    let documents = YamlLoader::load_from_str(&text)
        .map_err(|error| format!("line {}: {}", error.marker().line(), error.info()))?;
    match documents.first() {
        Some(Yaml::Hash(keys)) => {
            fields.extend(
                keys.iter()
                    .filter_map(|(key, value)| Some((key.as_str()?.to_owned(), json(value)))),
            );
        }
        None | Some(Yaml::Null | Yaml::BadValue) => {}
        Some(_) => return Err("its front matter must be lines of `key: value`".to_owned()),
    }
    Ok(fields)
}

fn json(value: &Yaml) -> Value {
    match value {
        Yaml::String(text) | Yaml::Real(text) => text.clone().into(),
        Yaml::Integer(number) => (*number).into(),
        Yaml::Boolean(truth) => (*truth).into(),
        Yaml::Array(items) => {
            items.iter().map(|item| item.as_str().map_or(Value::Null, Value::from)).collect()
        }
        Yaml::Hash(_) => Map::new().into(),
        _ => Value::Null,
    }
}
