//! The model's tools: what it is offered, and what a call does.

mod files;
mod search;
mod tasks;
mod web;

use bghost_sdk::{Error, ErrorKind, Result, Task};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(crate) use self::tasks::report;
use crate::brief::Brief;
use crate::news::Children;
use crate::transcript::Call;

/// The bytes of one result that the model is given.
const MAX_RESULT: usize = 30_000;

/// A tool as the model sees it.
pub(crate) struct Offer {
    pub(crate) name: &'static str,
    pub(crate) description: String,
    pub(crate) schema: Value,
}

struct Tool {
    name: &'static str,
    description: &'static str,
    /// Each parameter's name, type and meaning.
    required: &'static [[&'static str; 3]],
    optional: &'static [[&'static str; 3]],
    run: fn(&mut Tools<'_>, &Arguments) -> Result<String>,
}

fn all() -> impl Iterator<Item = &'static Tool> {
    [files::TOOLS, search::TOOLS, web::TOOLS, tasks::TOOLS].into_iter().flatten()
}

pub(crate) struct Tools<'a> {
    task: &'a Task,
    brief: &'a Brief,
    seen: files::Seen,
    pub(crate) children: Children,
}

impl<'a> Tools<'a> {
    pub(crate) fn new(task: &'a Task, brief: &'a Brief) -> Self {
        Self { task, brief, seen: files::Seen::default(), children: Children::default() }
    }

    pub(crate) fn offered(&self) -> Vec<Offer> {
        let offer = |tool: &Tool| {
            let property = |[name, kind, meaning]: &[&str; 3]| {
                ((*name).to_owned(), json!({"type": kind, "description": meaning}))
            };
            let properties: Map<_, _> =
                tool.required.iter().chain(tool.optional).map(property).collect();
            let required: Vec<_> = tool.required.iter().map(|[name, ..]| name).collect();
            let agents = self.brief.agents.iter().filter(|_| tool.name == "Agent");
            let mut description = tool.description.to_owned();
            description.extend(agents.map(|(name, about)| format!("\n- {name}: {about:.500}")));
            Offer {
                name: tool.name,
                description,
                schema: json!({"type": "object", "properties": properties, "required": required}),
            }
        };
        all()
            .filter(|tool| self.brief.tools.iter().any(|name| name == tool.name))
            .map(offer)
            .collect()
    }

    pub(crate) fn call(&mut self, call: &Call) -> Result<String> {
        let Brief { tools, barred, .. } = self.brief;
        let tool = all().find(|tool| {
            tool.name == call.name && tools.iter().chain(barred).any(|name| *name == call.name)
        });
        let tool = tool.ok_or_else(|| {
            Error::invalid(format!(
                "you have no tool called `{:.60}`; yours are: {}",
                call.name,
                tools.join(", ")
            ))
        })?;
        let text = Some(call.arguments.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
        let arguments = serde_json::from_str(text).map_err(|error| {
            Error::invalid(format!("the arguments are not a JSON object: {error}"))
        })?;
        match (tool.run)(self, &Arguments(arguments)) {
            Ok(text) if text.trim().is_empty() => Ok("(nothing)".to_owned()),
            Err(error) if error.kind() == ErrorKind::Denied => {
                Err(error.about(format!("{} was denied by the permission rules", tool.name)))
            }
            outcome => outcome,
        }
    }
}

struct Arguments(Map<String, Value>);

impl Arguments {
    fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.0.get(name).cloned().unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|error| Error::invalid(format!("the argument `{name}` is wrong: {error}")))
    }

    fn text(&self, name: &str) -> Result<String> {
        self.optional(name)?
            .ok_or_else(|| Error::invalid(format!("the argument `{name}` is missing")))
    }

    fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }
}

const OFFSET: [&str; 3] =
    ["offset", "integer", "The line of the result to begin at, counted from 1"];

/// As many `lines` as fit in a result, from the `offset` that the arguments give, and how to go on.
fn page(lines: impl Iterator<Item = Result<String>>, arguments: &Arguments) -> Result<String> {
    let first = arguments.optional("offset")?.unwrap_or(1usize).max(1);
    let end = first.saturating_add(arguments.optional("limit")?.unwrap_or(2000usize).max(1));
    let mut page = String::new();
    for (number, line) in (1..).zip(lines) {
        let line = line?;
        if number >= end || (number > first && page.len() + line.len() > MAX_RESULT) {
            page += &format!("[cut here; call again with offset={number} for the rest]");
            break;
        } else if number >= first {
            page += &line;
            page.push('\n');
        }
    }
    Ok(page)
}

/// The start of what task `id` said, and where the rest is.
pub(crate) fn shorten(text: &str, id: &str) -> String {
    match text.len() > MAX_RESULT {
        true => format!(
            "{}\n[cut here; Read task:{id} has all of it]",
            &text[..text.floor_char_boundary(MAX_RESULT)]
        ),
        false => text.to_owned(),
    }
}
