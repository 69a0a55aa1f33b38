//! The host's part of the built-in agent: which definition it runs, what its tools may do, and how
//! it reaches its model. The plugin gets the outcome as a brief, and is not trusted to keep to it.

mod catalog;
mod definition;
mod provider;
mod tools;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::catalog::Catalog;
use self::definition::Definition;
use self::provider::Provider;
pub(crate) use self::provider::is_provider_variable;
use self::tools::Toolbox;
use crate::gate::Gate;
use crate::host::Shared;
use crate::plugin::{AGENT, Plugin};
use crate::policy::{Effect, Grant, Kind, Layer, Request, Verdict, Why};
use crate::task::Task;
use crate::{Error, Result, TaskSpec, config, process};

const DEFAULT_TURNS: u32 = 100;
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/// The workspace's notes for agents. The first that exists counts.
const NOTES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

/// The settings of a run of the built-in agent. Each overrides or narrows its definition.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Agent {
    /// The name of its definition. The default is `general-purpose`.
    #[serde(rename = "as")]
    pub definition: Option<String>,
    /// A model's name, or `sonnet`, `opus` or `haiku`.
    pub model: Option<String>,
    /// How hard the model thinks, such as `low` or `high`.
    pub effort: Option<String>,
    /// The answers that the model may give. The default is 100.
    pub max_turns: Option<u32>,
    /// It has only those of its definition's tools that are listed here.
    pub allowed_tools: Option<Vec<String>>,
    /// Tools that it does not have.
    pub disallowed_tools: Vec<String>,
    /// A script that must exit 0 before the agent is done.
    pub goal: Option<String>,
    /// More definitions, by name: the keys of a front matter, and `prompt`.
    pub agents: BTreeMap<String, Value>,
}

impl Agent {
    pub(crate) fn texts(&self) -> impl Iterator<Item = &String> {
        let tools = self.allowed_tools.iter().flatten().chain(&self.disallowed_tools);
        [&self.definition, &self.model, &self.effort, &self.goal].into_iter().flatten().chain(tools)
    }

    /// These settings with those of `changes` on top.
    pub(crate) fn changed_by(mut self, changes: Self) -> Self {
        self.definition = changes.definition.or(self.definition);
        self.model = changes.model.or(self.model);
        self.effort = changes.effort.or(self.effort);
        self.max_turns = changes.max_turns.or(self.max_turns);
        self.allowed_tools = changes.allowed_tools.or(self.allowed_tools);
        self.goal = changes.goal.or(self.goal);
        self.disallowed_tools.extend(changes.disallowed_tools);
        self.agents.extend(changes.agents);
        self
    }
}

/// A request for an agent, with its definition found.
pub(crate) struct Assignment {
    prompt: String,
    settings: Agent,
    definition: Arc<Definition>,
    catalog: Arc<Catalog>,
    toolbox: Toolbox,
    /// The agent that starts it.
    superior: Option<Arc<Role>>,
    /// A plugin starts it, which gets no way to a model for free.
    is_hired: bool,
}

/// What the host knows about an agent that runs.
pub(crate) struct Role {
    /// Its prompt and its brief.
    pub(crate) args: Vec<String>,
    pub(crate) provider: Provider,
    /// What its children's grants start from. A command may do more than the file tools may.
    pub(crate) for_children: Arc<Grant>,
    pub(crate) goal: Option<Goal>,
    tools: Vec<&'static str>,
    catalog: Arc<Catalog>,
}

/// A check that its caller set, and that runs under the caller's rules whatever the tools are.
pub(crate) struct Goal {
    pub(crate) script: String,
    pub(crate) is_typed: bool,
    pub(crate) grant: Arc<Grant>,
}

impl Role {
    pub(crate) fn has_tool(&self, name: &str) -> bool {
        self.tools.contains(&name)
    }
}

impl Assignment {
    /// `None` unless `plugin` is the built-in agent.
    pub(crate) fn of(
        host: &Shared,
        spec: &TaskSpec,
        plugin: Option<&Plugin>,
        grant: &Grant,
        parent: Option<&Task>,
    ) -> Result<Option<Box<Self>>> {
        if plugin.and_then(Plugin::built_in_name) != Some(AGENT) {
            return Ok(None);
        }
        let (prompt, settings) = (spec.args.join(" "), *spec.agent.clone().unwrap_or_default());
        if prompt.trim().is_empty() {
            return Err(Error::Invalid(
                "the agent has no prompt; say what it should do".to_owned(),
            ));
        }
        if prompt.starts_with("--") && spec.agent.is_none() {
            return Err(Error::Invalid(
                "the agent's arguments are its prompt; `bghost agent` takes its options".to_owned(),
            ));
        }
        let superior = parent.and_then(|parent| parent.agent.clone());
        let catalog = match &superior {
            Some(superior) => superior.catalog.clone(),
            None => Catalog::load(host.home.as_ref(), grant.places(), &settings.agents)?.into(),
        };
        let definition = catalog.find(settings.definition.as_deref())?;
        let ceiling = superior.as_ref().map(|superior| &superior.tools[..]);
        let toolbox = Toolbox::new(&definition, &settings, ceiling)?;
        let is_hired = parent.is_some() && superior.is_none();
        Ok(Some(Self { prompt, settings, definition, catalog, toolbox, superior, is_hired }.into()))
    }

    pub(crate) fn request(&self) -> Request {
        Request::Agent(self.definition.name.clone())
    }

    pub(crate) fn background(&self) -> Option<bool> {
        self.definition.background
    }

    /// Adds the definition's mode to `grant`, and keeps the providers' keys from the task.
    pub(crate) fn narrow(&self, grant: Grant, notices: &mut Vec<String>) -> Grant {
        let mut layer = Layer::new(&*self.definition.source).narrowing();
        (layer.mode, layer.secrets) = (self.definition.mode, provider::keys());
        let layer = Arc::new(layer);
        let grant = grant.with_layer(layer.clone());
        notices.extend(grant.policy().overruled(&layer));
        notices.extend(self.definition.notices.iter().chain(&self.toolbox.notices).cloned());
        grant
    }

    /// Holds the agent's own calls to its tools.
    pub(crate) fn equip(&self, grant: Grant) -> Grant {
        self.with_tools(grant, false).with_workspace(Kind::Read)
    }

    fn with_tools(&self, grant: Grant, for_children: bool) -> Grant {
        let denied =
            Layer::new("the disallowed tools").with(Effect::Deny, self.toolbox.denied.clone());
        self.toolbox
            .lists(for_children)
            .fold(grant.with_layer(denied.narrowing()), Grant::with_tools)
    }

    /// Takes the agent's start through the gate, which is not yet narrowed to its tools.
    pub(crate) async fn take_up(
        &self,
        gate: &Gate,
        variables: &[(String, String)],
        cwd: &Path,
        is_user: bool,
    ) -> Result<Role> {
        let (Self { settings, definition, .. }, grant) = (self, &**gate.grant());
        let effort =
            settings.effort.as_ref().or(definition.effort.as_ref()).map(|it| it.to_lowercase());
        if let Some(effort) = effort.as_deref().filter(|effort| !EFFORTS.contains(effort)) {
            let known = EFFORTS.join(", ");
            return Err(Error::Invalid(format!("`{effort:.40}` is no effort; use one of {known}")));
        }
        let max_turns = settings.max_turns.or(definition.max_turns).unwrap_or(DEFAULT_TURNS);
        if max_turns == 0 {
            return Err(Error::Invalid("an agent needs one turn at the least".to_owned()));
        }
        gate.permit(&self.request()).await?;
        let model = settings.model.as_deref().or(definition.model.as_deref());
        let provider = match &self.superior {
            Some(superior) => superior.provider.clone().with_model(model),
            None => Provider::choose(model, variables, grant)?,
        };
        for request in provider.requests().iter().filter(|_| self.superior.is_none()) {
            match self.is_hired {
                true => gate.permit(request).await?,
                false => gate.permit_implied(request, Why::Provider).await?,
            }
        }
        if let Some(script) = &settings.goal {
            process::check_size(script)?;
            gate.permit_script(script, is_user).await?;
        }
        let brief = json!({
            "api": provider.api.name,
            "url": provider.url.to_string(),
            "model": provider.model,
            "effort": effort,
            "max_turns": max_turns,
            "system": definition.prompt,
            "notes": notes(grant)?,
            "cwd": cwd.to_string_lossy(),
            "tools": self.toolbox.tools,
            "barred": self.toolbox.barred(),
            "agents": self.catalog.descriptions(),
            "goal": settings.goal,
        });
        let goal = |script| Goal { script, is_typed: is_user, grant: grant.clone().into() };
        Ok(Role {
            args: vec![self.prompt.clone(), brief.to_string()],
            provider,
            for_children: self.with_tools(grant.clone(), true).into(),
            goal: settings.goal.clone().map(goal),
            tools: self.toolbox.tools.clone(),
            catalog: self.catalog.clone(),
        })
    }
}

/// The workspace's notes, unless they are a link to something that the agent may not read.
fn notes(grant: &Grant) -> Result<Option<String>> {
    let reader = grant.clone().with_workspace(Kind::Read);
    let files = NOTES.map(|name| bghost_sandbox::real_path(&grant.places().workspace.join(name)));
    let is_open = |file: &&std::path::PathBuf| {
        file.is_file() && reader.decide(&Request::Read((*file).clone())).verdict == Verdict::Allow
    };
    let read = |file: &std::path::PathBuf| config::read_file(file).map_err(Error::io("read", file));
    files.iter().find(is_open).map(read).transpose()
}
