//! The tools that start and steer child tasks.

use std::collections::VecDeque;
use std::io::Read;
use std::time::Duration;

use bghost_sdk::{Child, Error, Info, Monitor, Result, Spawn, Status};

use super::{Arguments, MAX_RESULT, Tool, Tools, shorten};
use crate::{news, sleep};

const FOREGROUND_TIMEOUT: Duration = Duration::from_secs(600);
const COMMAND: [&str; 3] = ["command", "string", "A bash script"];
const DESCRIPTION: [&str; 3] = ["description", "string", "A few words that name the task"];
const BACKGROUND: [&str; 3] =
    ["run_in_background", "boolean", "Return at once, and be notified when it ends"];
const TIMEOUT: [&str; 3] = ["timeout_ms", "integer", "Stop it after this long"];

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "Bash",
        description: "Runs a command in a sandbox, in the working folder. Nothing carries over between calls. \
                      In the foreground it has ten minutes, and all that it started ends with it.",
        required: &[COMMAND],
        optional: &[DESCRIPTION, BACKGROUND, TIMEOUT],
        run: bash,
    },
    Tool {
        name: "Monitor",
        description: "Runs a command in the background, and notifies you of the lines that it prints, and of its end. \
                      Filter hard: a monitor that floods is stopped.",
        required: &[COMMAND],
        optional: &[
            DESCRIPTION,
            ["match", "string", "A regular expression. Only the lines that match are sent"],
            [
                "until",
                "string",
                "A regular expression. The first line that matches ends the monitor",
            ],
            ["persistent", "boolean", "Go on for more than an hour"],
            TIMEOUT,
        ],
        run: monitor,
    },
    Tool {
        name: "Agent",
        description: "Hands a task to another agent, which sees only the prompt and returns only its final message. \
                      These can be its subagent_type:",
        required: &[["prompt", "string", "The whole task"]],
        optional: &[
            DESCRIPTION,
            ["subagent_type", "string", "The default is general-purpose"],
            ["model", "string", "In place of that agent's own"],
            BACKGROUND,
        ],
        run: agent,
    },
    Tool {
        name: "CronCreate",
        description: "Sends you a prompt at set times. A recurring one keeps you from finishing until you stop it.",
        required: &[
            ["cron", "string", "Minute, hour, day, month and weekday, in local time"],
            ["prompt", "string", "What you are sent"],
        ],
        optional: &[["recurring", "boolean", "False fires once. The default is true"]],
        run: cron,
    },
    Tool {
        name: "TaskStop",
        description: "Stops a command, monitor, agent or schedule of yours.",
        required: &[["task_id", "string", "Its ID"]],
        optional: &[],
        run: stop,
    },
    Tool {
        name: "SendMessage",
        description: "Sends a message to a running agent: one that you started, a sibling, or your parent.",
        required: &[
            ["to", "string", "A task's ID, or parent"],
            ["message", "string", "What it is told between its turns"],
        ],
        optional: &[],
        run: send,
    },
];

/// Applies the arguments that every kind of task takes.
fn set_up(mut spawn: Spawn, arguments: &Arguments, timeout: Option<Duration>) -> Result<Spawn> {
    if let Some(name) = arguments.optional::<String>("description")? {
        spawn = spawn.name(&name[..name.floor_char_boundary(100)]);
    }
    let millis = arguments.optional("timeout_ms")?.or(arguments.optional("timeout")?);
    if let Some(timeout) = millis.map(Duration::from_millis).or(timeout) {
        spawn = spawn.timeout(timeout);
    }
    Ok(spawn)
}

/// The host ends a task that hands it more than a task can be started with.
fn bounded(arguments: &Arguments, name: &str) -> Result<String> {
    let text = arguments.text(name)?;
    (text.len() <= 120 << 10)
        .then_some(text)
        .ok_or_else(|| Error::invalid(format!("`{name}` is longer than 120KiB")))
}

fn in_background(tools: &mut Tools<'_>, spawn: Spawn) -> Result<String> {
    let child = spawn.start()?;
    tools.children.add(&child);
    Ok(format!(
        "Started in the background as task {}. You will be notified; do not poll.",
        child.id()
    ))
}

fn bash(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let script = bounded(arguments, "command")?;
    let spawn = Spawn::plugin("shell", [&script]);
    if arguments.flag("run_in_background")? {
        return in_background(tools, set_up(spawn, arguments, None)?);
    }
    if let Some(refusal) = sleep::refusal(&script) {
        return Err(Error::invalid(refusal));
    }
    // It works in its parent's stead, so it must not wait for a slot behind its own siblings.
    let child = set_up(spawn.persistent(), arguments, Some(FOREGROUND_TIMEOUT))?.start()?;
    let info = child.wait()?;
    let text = report(&child, &info)?;
    if info.status == Status::Completed && info.denials.is_empty() {
        Ok(text)
    } else {
        Err(Error::failed(text))
    }
}

/// How a command ended, unless that was well, and the start and the end of its output.
pub(crate) fn report(child: &Child, info: &Info) -> Result<String> {
    let (mut output, half) = (child.output_reader(), MAX_RESULT / 2);
    let (mut head, mut tail, mut skipped) = (Vec::new(), VecDeque::new(), 0);
    (&mut output).take(half as u64).read_to_end(&mut head)?;
    while std::io::copy(&mut (&mut output).take(64 << 10), &mut tail)? > 0 {
        skipped += tail.drain(..tail.len().saturating_sub(half)).len();
    }
    if skipped > 0 {
        head.extend(
            format!("\n[{skipped} bytes are cut here; Read task:{} has all of it]\n", info.id)
                .bytes(),
        );
    }
    head.extend(tail);
    let text = String::from_utf8_lossy(&head);
    Ok(match info.status == Status::Completed && info.denials.is_empty() {
        true => text.into_owned(),
        false => format!("the command {}\n{text}", news::status(info)),
    })
}

fn monitor(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let (match_, until) = (arguments.optional("match")?, arguments.optional("until")?);
    let spawn = Spawn::plugin("shell", [bounded(arguments, "command")?]).monitored(&Monitor {
        match_,
        until,
        fail_on: None,
    });
    let spawn = if arguments.flag("persistent")? { spawn.persistent() } else { spawn };
    in_background(tools, set_up(spawn, arguments, None)?)
}

fn agent(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let definition = arguments.optional("subagent_type")?.unwrap_or("general-purpose".to_owned());
    let model = arguments.optional::<String>("model")?;
    let spawn = set_up(
        Spawn::agent(&definition, model.as_deref(), &bounded(arguments, "prompt")?),
        arguments,
        None,
    )?;
    if arguments.flag("run_in_background")? {
        return in_background(tools, spawn);
    }
    let info = spawn.persistent().start()?.wait()?;
    let answer = shorten(info.result.as_deref().unwrap_or_default(), &info.id);
    match info.status {
        Status::Completed if info.denials.is_empty() => Ok(answer),
        Status::Completed => Ok(format!("{answer}\n\n(the agent {})", news::status(&info))),
        _ => Err(Error::failed(format!("the agent {}\n{answer}", news::status(&info)))),
    }
}

fn cron(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let once = arguments.optional("recurring")? == Some(false);
    in_background(
        tools,
        Spawn::reminder(&bounded(arguments, "cron")?, once, &bounded(arguments, "prompt")?),
    )
}

fn stop(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let child = Child::with_id(arguments.text("task_id")?);
    // Waiting takes its end, which would otherwise cost the model a turn.
    let info = child.stop().and_then(|_| child.wait())?;
    tools.children.remove(&info.id);
    Ok(format!("Task {}: {}", info.id, news::status(&info)))
}

fn send(tools: &mut Tools<'_>, arguments: &Arguments) -> Result<String> {
    let to = match arguments.text("to")? {
        to if to == "parent" => {
            tools.task.parent().ok_or_else(|| Error::invalid("you have no parent"))?
        }
        to => to,
    };
    tools.task.send(&to, &arguments.text("message")?)?;
    Ok(format!("Sent to task {to}"))
}
