//! A request to start a task.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{Effect, Layer, Limit, Mode, Rule};
use crate::{Agent, Error, Monitor, PolicyFile, Result, Schedule};

/// The most that a task's arguments and variables may hold together, in bytes.
const MAX_ARGUMENTS: usize = 1 << 20;
const MAX_LABEL: usize = 256;

/// A request to start a task. In JSON it is the parameters of `task/start`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TaskSpec {
    /// The path of a `.wasm` file, or the name of a built-in plugin.
    pub plugin: String,
    /// The plugin's arguments.
    pub args: Vec<String>,
    /// Whether it runs in the background. By default the manifest decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background: Option<bool>,
    /// Its label. The default is the plugin's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// How long it may run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// The bytes of memory that it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    /// The bytes of output that are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output: Option<u64>,
    /// Whether it runs without taking a slot, as a server should.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub persistent: bool,
    /// Whether its input stays open in the background, for messages.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stdin: bool,
    /// Whether its commands run without a sandbox. That needs an `Unsandboxed` rule.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unsandboxed: bool,
    /// Tasks with the same lock run one after another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<String>,
    /// Variables to set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Rules that add rights, if the caller may.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Rule>,
    /// Rules for what must be asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ask: Vec<Rule>,
    /// Rules for what is denied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Rule>,
    /// What happens to a request that no rule settles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// Policy files to merge in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<PolicyFile>,
    /// Folders to preopen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dirs: Vec<Preopen>,
    /// Makes it a monitor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitor: Option<Box<Monitor>>,
    /// Makes it a schedule. The other settings are then those of the job that each fire starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Box<Schedule>>,
    /// The settings of the built-in `agent` plugin, whose arguments are its prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Box<Agent>>,
    /// The folder that it runs in. The default is the host's workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    /// Where the relative paths in its rules start. The default is the host's workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
}

/// A folder that a guest finds under a name of the caller's choice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preopen {
    /// The folder.
    pub host: PathBuf,
    /// The guest's name for it.
    pub guest: String,
}

impl TaskSpec {
    /// A run of the plugin in this `.wasm` file, or with this name.
    pub fn plugin(plugin: impl Into<String>) -> Self {
        Self { plugin: plugin.into(), ..Self::default() }
    }

    /// A run of a bash script in the sandbox.
    pub fn shell(script: impl Into<String>) -> Self {
        Self::plugin(crate::plugin::SHELL).args([script])
    }

    /// A run of the built-in agent.
    pub fn agent(prompt: impl Into<String>, settings: Agent) -> Self {
        Self { agent: Some(settings.into()), ..Self::plugin(crate::plugin::AGENT).args([prompt]) }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Runs it in the background, whatever its manifest says.
    pub fn background(mut self) -> Self {
        self.background = Some(true);
        self
    }

    /// Runs it at the times of `schedule`, and not now.
    pub fn on(mut self, schedule: Schedule) -> Self {
        self.schedule = Some(schedule.into());
        self
    }

    /// Turns its output into events.
    pub fn monitored(mut self, monitor: Monitor) -> Self {
        self.monitor = Some(monitor.into());
        self
    }

    /// Whether it runs in the background when neither it nor a manifest says.
    pub(crate) fn kind_prefers_background(&self) -> Option<bool> {
        self.monitor.as_ref().map(|monitor| !monitor.input).or(self.schedule.as_ref().map(|_| true))
    }

    /// Whether nothing of its output may reach a notification except through its filters.
    pub(crate) fn redacts(&self) -> bool {
        let mut filters = self.monitor.iter().flat_map(|monitor| monitor.plugins());
        filters.any(|words| words[0] == crate::plugin::REDACT)
    }

    pub(crate) fn prompt(&self) -> Option<&String> {
        self.schedule.as_ref()?.prompt.as_ref()
    }

    /// Whether it needs a slot when it runs in the background.
    pub(crate) fn takes_slot(&self) -> bool {
        self.monitor.is_none() && self.schedule.is_none() && !self.persistent
    }

    /// The lock that it holds while it runs. A schedule's is for its jobs.
    pub(crate) fn held_lock(&self) -> Option<&String> {
        self.lock.as_ref().filter(|_| self.schedule.is_none())
    }

    /// Labels it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Stops it after this long. By default the policy decides, and otherwise it has no timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout_ms = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    /// This request with the settings of `changes` on top.
    pub(crate) fn changed_by(mut self, changes: Self) -> Result<Self> {
        fn add<T: PartialEq>(to: &mut Vec<T>, mut more: Vec<T>) {
            more.retain(|item| !to.contains(item));
            to.extend(more);
        }
        if !changes.plugin.is_empty()
            || !changes.args.is_empty()
            || changes.cwd.is_some()
            || changes.workspace.is_some()
        {
            return Err(Error::Invalid(
                "a respawn keeps its plugin, arguments and folders".to_owned(),
            ));
        }
        self.background = changes.background.or(Some(true));
        self.name = changes.name.or(self.name);
        self.timeout_ms = changes.timeout_ms.or(self.timeout_ms);
        self.memory = changes.memory.or(self.memory);
        self.max_output = changes.max_output.or(self.max_output);
        self.lock = changes.lock.or(self.lock);
        self.mode = changes.mode.or(self.mode);
        self.monitor = changes.monitor.or(self.monitor);
        self.schedule = changes.schedule.or(self.schedule);
        if let Some(agent) = changes.agent {
            self.agent = Some(self.agent.unwrap_or_default().changed_by(*agent).into());
        }
        self.persistent |= changes.persistent;
        self.stdin |= changes.stdin;
        self.unsandboxed |= changes.unsandboxed;
        self.env.extend(changes.env);
        add(&mut self.allow, changes.allow);
        add(&mut self.ask, changes.ask);
        add(&mut self.deny, changes.deny);
        add(&mut self.policies, changes.policies);
        add(&mut self.dirs, changes.dirs);
        Ok(self)
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        let variables = self.env.keys().chain(self.env.values());
        let filters = self.monitor.iter().flat_map(|monitor| monitor.texts());
        let times =
            self.schedule.iter().flat_map(|it| [&it.cron, &it.at, &it.tz, &it.prompt]).flatten();
        let agent = self.agent.iter().flat_map(|agent| agent.texts());
        self.args
            .iter()
            .chain(variables)
            .chain([&self.plugin])
            .chain(times)
            .chain(filters)
            .chain(agent)
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        // Each string also costs memory that its length does not show.
        let problem = if self.texts().map(|text| text.len() + 24).sum::<usize>() > MAX_ARGUMENTS {
            "a task's arguments and variables may hold 1MiB at most; pass large input in a file"
        } else if self.name.iter().chain(&self.lock).any(|label| label.len() > MAX_LABEL) {
            "a task's name or lock may be 256 bytes long at most"
        } else {
            return Ok(());
        };
        Err(Error::Limit(problem.to_owned()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_size()?;
        let problem = if self.monitor.is_some() && self.schedule.is_some() {
            "a task is a monitor or a schedule, not both"
        } else if let Some(problem) =
            self.monitor.as_ref().and_then(|monitor| monitor.problem(!self.plugin.is_empty()))
        {
            problem
        } else if self.plugin.is_empty() && self.prompt().is_none() && self.monitor.is_none() {
            "no plugin is named"
        } else if !self.plugin.is_empty() && self.prompt().is_some() {
            "a schedule has a prompt or a plugin, not both"
        } else if self.agent.is_some() && self.plugin != crate::plugin::AGENT {
            "only the plugin `agent` takes an agent's settings"
        } else if self.schedule.is_some() && self.background == Some(false) {
            "a schedule runs in the background; `bghost events --follow` shows its fires"
        } else if self.texts().any(|text| text.contains('\0')) {
            "an argument or a variable holds a NUL byte"
        } else if self.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            "a variable's name is empty or holds `=`"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.to_owned()))
    }

    /// Its rules and limits as a layer called `name`.
    pub(crate) fn layer(&self, name: &str) -> Result<Layer> {
        let mut layer = Layer::new(name)
            .with(Effect::Allow, self.allow.iter().cloned())
            .with(Effect::Ask, self.ask.iter().cloned())
            .with(Effect::Deny, self.deny.iter().cloned());
        layer.mode = self.mode;
        for (limit, value) in [
            (Limit::Timeout, self.timeout_ms),
            (Limit::Memory, self.memory),
            (Limit::MaxOutput, self.max_output),
        ] {
            if let Some(value) = value {
                layer
                    .limits
                    .set(limit, value)
                    .map_err(|error| Error::Invalid(error.to_string()))?;
            }
        }
        Ok(layer)
    }
}
