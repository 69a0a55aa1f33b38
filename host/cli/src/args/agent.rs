//! The options of `agent`.

use std::collections::BTreeMap;

use bghost::{Agent, TaskSpec};
use clap::Args;
use serde_json::Value;

use super::StartArgs;
use crate::context::Context;
use crate::failure::Result;

#[derive(Args)]
pub(crate) struct AgentArgs {
    /// The definition to run, such as explore [default: general-purpose]
    #[arg(long = "as", value_name = "NAME")]
    definition: Option<String>,
    /// Keep working until this script exits 0
    #[arg(long, value_name = "SCRIPT")]
    goal: Option<String>,
    /// More definitions, as in '{"critic": {"description": "…", "prompt": "…"}}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<BTreeMap<String, Value>>(text))]
    agents: Option<BTreeMap<String, Value>>,
    /// Only these of its tools, as in 'Read,Grep,Bash(git log *)'
    #[arg(long, visible_alias = "allowedTools", value_name = "TOOLS")]
    allowed_tools: Option<Vec<String>>,
    /// Not these tools
    #[arg(long, visible_alias = "disallowedTools", value_name = "TOOLS")]
    disallowed_tools: Vec<String>,
    /// What it should do
    #[arg(required = true)]
    prompt: Vec<String>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    start: StartArgs,
}

// What a respawn may change too.
#[derive(Args)]
#[command(next_help_heading = "Agent's model")]
pub(crate) struct ModelArgs {
    /// A model's name, or sonnet, opus or haiku
    #[arg(long)]
    model: Option<String>,
    /// How hard the model thinks: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// Fail once the model has answered this often [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
}

impl ModelArgs {
    /// `None` if none is given.
    pub(crate) fn into_settings(self) -> Option<Agent> {
        let mut agent = Agent::default();
        (agent.model, agent.effort, agent.max_turns) = (self.model, self.effort, self.max_turns);
        Some(agent).filter(|agent| *agent != Agent::default())
    }
}

impl AgentArgs {
    pub(crate) fn into_spec(self, context: &Context) -> Result<TaskSpec> {
        let mut agent = self.model.into_settings().unwrap_or_default();
        (agent.definition, agent.goal, agent.agents) =
            (self.definition, self.goal, self.agents.unwrap_or_default());
        (agent.allowed_tools, agent.disallowed_tools) = (self.allowed_tools, self.disallowed_tools);
        let mut spec = self.start.into_spec(context)?;
        (spec.plugin, spec.args, spec.agent) =
            ("agent".to_owned(), vec![self.prompt.join(" ")], Some(agent.into()));
        Ok(spec)
    }
}
