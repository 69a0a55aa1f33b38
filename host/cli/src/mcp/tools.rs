//! The tools: what a model is told about each, and the request that a call of it makes.

use std::time::Duration;

use bghost::{Agent, Host, Installed, Monitor, PluginKind, Schedule, Stage, TaskSpec};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::sleep;

/// How long `TaskWait` blocks unless it is told.
const WAIT: Duration = Duration::from_secs(600);

/// What a call asks for.
pub(super) enum Request {
    Start(Box<TaskSpec>),
    Stop { id: String, only_schedule: bool },
    Wait(Option<String>, Duration),
    List { only_schedules: bool },
}

/// A tool's arguments. Their doc comments are what the model reads.
trait Arguments: DeserializeOwned + JsonSchema {
    fn request(self) -> Result<Request, String>;
}

/// Runs a bash script in a sandbox that can change the workspace, and has no network unless a rule gives it. Nothing
/// carries over between calls. For anything slow, such as a build, a test suite or a server, set run_in_background: you
/// are notified when it ends, so never sleep or poll.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Bash {
    /// The script.
    command: String,
    /// A few words that name the task.
    description: Option<String>,
    /// Return its task_id at once.
    #[serde(default)]
    run_in_background: bool,
    /// Stop it after this long.
    #[serde(alias = "timeout")]
    timeout_ms: Option<u64>,
}

/// Hands a task to an agent that sees only the prompt, and returns only its final message. It runs in the background,
/// and you are notified when it ends: do not poll.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AgentCall {
    /// The whole task.
    prompt: String,
    /// A few words that name the task.
    description: Option<String>,
    /// The definition to run: general-purpose (the default), explore (it only reads), or one of the user's.
    subagent_type: Option<String>,
    /// In place of the definition's model.
    model: Option<String>,
    /// False waits for its answer.
    run_in_background: Option<bool>,
    /// Stop it after this long.
    timeout_ms: Option<u64>,
}

/// Runs a script in the background, and notifies you of each line that it prints and of its end. Use it in place of
/// polling, to wait for a condition or to follow a log. Filter hard, with match or in the script, and keep the lines that
/// show failure too: a monitor that floods is stopped.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MonitorCall {
    /// The script.
    command: String,
    /// A few words that name the task.
    description: Option<String>,
    /// A regular expression. Only the lines that match are sent.
    r#match: Option<String>,
    /// A regular expression. The first line that matches ends the monitor.
    until: Option<String>,
    /// Go on until it is stopped, and not for an hour.
    #[serde(default)]
    persistent: bool,
    /// Stop it after this long.
    timeout_ms: Option<u64>,
}

/// Sends you a prompt at set times, as a notification. Use it in place of sleeping. It lasts as long as this connection.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CronCreate {
    /// Minute, hour, day, month and weekday, in local time.
    cron: String,
    /// What you are sent.
    prompt: String,
    /// False fires once. The default is true.
    recurring: Option<bool>,
}

/// Lists the schedules, with their next times.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CronList {}

/// Ends a schedule.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CronDelete {
    /// The ID that CronCreate gave.
    #[serde(alias = "id")]
    task_id: String,
}

/// Stops a command, an agent, a monitor or a schedule, with all that it started.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TaskStop {
    /// Its ID.
    task_id: String,
}

/// Lists the tasks and how they stand. Do not call it again and again to wait: TaskWait does that.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TaskList {}

/// Blocks until there is a notification, and returns it. Call it when you have nothing else to do, in place of sleeping or
/// polling.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TaskWait {
    /// Wait for the end of this task alone, and get its output.
    task_id: Option<String>,
    /// Give up after this long. The default is ten minutes.
    timeout_ms: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PluginCall {
    /// The plugin's arguments, as its usage gives them.
    #[serde(default)]
    args: Vec<String>,
    /// A few words that name the task.
    description: Option<String>,
    /// Return its task_id at once, and be notified when it ends.
    run_in_background: Option<bool>,
    /// Stop it after this long.
    timeout_ms: Option<u64>,
}

fn start(
    mut spec: TaskSpec,
    name: Option<String>,
    background: Option<bool>,
    timeout_ms: Option<u64>,
) -> Result<Request, String> {
    spec.name = name.map(|name| name[..name.floor_char_boundary(200)].to_owned());
    (spec.background, spec.timeout_ms) = (background, timeout_ms);
    Ok(Request::Start(spec.into()))
}

impl Arguments for Bash {
    fn request(self) -> Result<Request, String> {
        match sleep::refusal(&self.command).filter(|_| !self.run_in_background) {
            Some(refusal) => Err(refusal),
            None => start(
                TaskSpec::shell(self.command),
                self.description,
                Some(self.run_in_background),
                self.timeout_ms,
            ),
        }
    }
}

impl Arguments for AgentCall {
    fn request(self) -> Result<Request, String> {
        let mut agent = Agent::default();
        (agent.definition, agent.model) = (self.subagent_type, self.model);
        start(
            TaskSpec::agent(self.prompt, agent),
            self.description,
            self.run_in_background,
            self.timeout_ms,
        )
    }
}

impl Arguments for MonitorCall {
    fn request(self) -> Result<Request, String> {
        let mut monitor = Monitor::default();
        monitor.filters.extend(self.r#match.map(|pattern| Stage::Match(vec![pattern])));
        monitor.until = self.until;
        let mut spec = TaskSpec::shell(self.command).monitored(monitor);
        spec.persistent = self.persistent;
        // Models send both, and mean it to go on.
        start(spec, self.description, Some(true), self.timeout_ms.filter(|_| !self.persistent))
    }
}

impl Arguments for CronCreate {
    fn request(self) -> Result<Request, String> {
        let mut schedule = Schedule::cron(self.cron);
        (schedule.prompt, schedule.once) = (Some(self.prompt), self.recurring == Some(false));
        start(TaskSpec::default().on(schedule), None, None, None)
    }
}

impl Arguments for CronList {
    fn request(self) -> Result<Request, String> {
        Ok(Request::List { only_schedules: true })
    }
}

impl Arguments for CronDelete {
    fn request(self) -> Result<Request, String> {
        Ok(Request::Stop { id: self.task_id, only_schedule: true })
    }
}

impl Arguments for TaskStop {
    fn request(self) -> Result<Request, String> {
        Ok(Request::Stop { id: self.task_id, only_schedule: false })
    }
}

impl Arguments for TaskList {
    fn request(self) -> Result<Request, String> {
        Ok(Request::List { only_schedules: false })
    }
}

impl Arguments for TaskWait {
    fn request(self) -> Result<Request, String> {
        Ok(Request::Wait(self.task_id, self.timeout_ms.map_or(WAIT, Duration::from_millis)))
    }
}

struct BuiltIn {
    name: &'static str,
    schema: fn() -> JsonObject,
    request: fn(JsonObject) -> Result<Request, String>,
}

const fn built_in<A: Arguments>(name: &'static str) -> BuiltIn {
    BuiltIn { name, schema: schema_of::<A>, request: |arguments| parse::<A>(arguments)?.request() }
}

const BUILT_IN: [BuiltIn; 9] = [
    built_in::<Bash>("Bash"),
    built_in::<AgentCall>("Agent"),
    built_in::<MonitorCall>("Monitor"),
    built_in::<CronCreate>("CronCreate"),
    built_in::<CronList>("CronList"),
    built_in::<CronDelete>("CronDelete"),
    built_in::<TaskStop>("TaskStop"),
    built_in::<TaskList>("TaskList"),
    built_in::<TaskWait>("TaskWait"),
];

fn schema_of<A: JsonSchema>() -> JsonObject {
    let mut schema = A::json_schema(&mut SchemaSettings::draft2020_12().into_generator());
    let mut schema = std::mem::take(schema.ensure_object());
    // Some clients refuse an object without these.
    schema.entry("properties").or_insert(JsonObject::new().into());
    schema
}

fn parse<A: DeserializeOwned>(arguments: JsonObject) -> Result<A, String> {
    serde_path_to_error::deserialize(Value::from(arguments))
        .map_err(|error| format!("the arguments are wrong: {error}"))
}

/// The installed executors, each with the name of its tool.
fn plugins(host: &Host) -> impl Iterator<Item = (String, Installed)> {
    let installed =
        host.installed().inspect_err(|error| tracing::warn!(%error, "no plugin is offered"));
    installed.into_iter().flatten().filter(|plugin| plugin.kind != PluginKind::Filter).map(
        |plugin| {
            let is_taken = BUILT_IN.iter().any(|tool| tool.name == plugin.name);
            (format!("{}{}", if is_taken { "plugin." } else { "" }, plugin.name), plugin)
        },
    )
}

pub(super) fn list(host: &Host) -> Vec<Tool> {
    let own = BUILT_IN.iter().map(|tool| {
        let mut schema = (tool.schema)();
        let about = schema.remove("description");
        let about = about.as_ref().and_then(Value::as_str).unwrap_or_default().replace('\n', " ");
        let only_reads = matches!(tool.name, "CronList" | "TaskList" | "TaskWait");
        Tool::new(tool.name, about, schema).annotate(ToolAnnotations::new().read_only(only_reads))
    });
    let installed = plugins(host).map(|(name, plugin)| {
        let usage = Some(plugin.usage)
            .filter(|usage| !usage.is_empty())
            .map(|usage| format!("\nUsage: {usage:.1000}"));
        Tool::new(
            name,
            format!("{:.1000}{}", plugin.description, usage.unwrap_or_default()),
            schema_of::<PluginCall>(),
        )
    });
    own.chain(installed).collect()
}

/// `None` if no tool has that name. The error is for the model.
pub(super) fn request(
    host: &Host,
    name: &str,
    arguments: JsonObject,
) -> Option<Result<Request, String>> {
    if let Some(tool) = BUILT_IN.iter().find(|tool| tool.name == name) {
        return Some((tool.request)(arguments));
    }
    let (_, plugin) = plugins(host).find(|(tool, _)| tool == name)?;
    Some(parse(arguments).and_then(|call: PluginCall| {
        start(
            TaskSpec::plugin(plugin.name).args(call.args),
            call.description,
            call.run_in_background,
            call.timeout_ms,
        )
    }))
}
