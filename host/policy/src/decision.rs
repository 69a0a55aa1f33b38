//! The answer to a request, and the words that explain it.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Effect, Mode, Places, Request, Sourced, shell_quote};

/// The answer to a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// What happens.
    pub verdict: Verdict,
    /// What settled it.
    pub why: Why,
}

/// What happens to a request, from the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It fails.
    Deny,
    /// The user is asked. Where nobody can answer, it fails.
    Ask,
    /// It goes ahead.
    Allow,
}

/// What settled a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Why {
    /// A rule covers it.
    Rule(Sourced),
    /// The mode allows or forbids it.
    Mode(Mode),
    /// Agents, and built-in and installed plugins, may start unless a rule says otherwise.
    Installed,
    /// The agent needs it to reach its model.
    Provider,
    /// A service that the task was started to use listens there.
    Service,
    /// The user typed the script.
    Typed,
    /// It is in the workspace, which the shell may change and an agent may read unless a rule says otherwise.
    Workspace,
    /// A command changed it, where the kernel could not prevent that.
    Changed,
    /// The user said yes.
    Accepted,
    /// The user said no.
    Refused,
    /// It is one of bghost's own files.
    Protected,
    /// It is the variable that a secret comes from.
    Secret,
    /// The named list of an agent's tools has none that needs it.
    Tools(Arc<str>),
    /// The manifest of the named plugin does not declare it.
    Manifest(String),
    /// The named locked layer does not allow it.
    Locked(Arc<str>),
    /// Only a rule from a source that may not add rights allows it.
    Untrusted(Sourced),
    /// bghost cannot do it at all, for the given reason.
    Unsupported(&'static str),
    /// Nothing covers it.
    Unsettled,
}

/// A request that failed, as it stands in a task's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    /// The request, written as a rule.
    pub request: String,
    /// The deny or ask rule that caused it, if one did.
    pub rule: Option<String>,
    /// What would allow it: a flag where one is enough.
    pub fix: String,
    /// Why it failed, in words.
    pub reason: String,
}

impl Why {
    /// The rule that settled it, if one did.
    pub fn rule(&self) -> Option<&Sourced> {
        match self {
            Why::Rule(sourced) => Some(sourced),
            _ => None,
        }
    }

    /// The record of `request` failing for this reason.
    pub fn denial(&self, request: &Request, places: &Places) -> Denial {
        let obscurity =
            if let Request::Bash(command) = request { command.obscurity() } else { None };
        let (kind, request) = (request.kind(), request.spell(places));
        let needed = if obscurity.is_some() { "Bash" } else { &request };
        let flag = || format!("--allow {}", shell_quote(needed));
        let fix = match self {
            Why::Rule(Sourced { effect: Effect::Ask, rule, origin }) => format!(
                "run it in the foreground on a terminal, in a mode that asks, or remove the ask rule {rule} from {origin}"
            ),
            Why::Rule(Sourced { rule, origin, .. }) => {
                format!("remove the deny rule {rule} from {origin}")
            }
            Why::Mode(mode) => format!("leave mode {mode}, and add {}", flag()),
            Why::Protected | Why::Unsupported(_) => "none: no rule can allow it".to_owned(),
            Why::Secret => "use it as a secret, or remove its [secrets] table".to_owned(),
            Why::Tools(list) => format!("add the tool to {list}"),
            Why::Manifest(_) => format!("declare {kind} in the plugin's manifest and rebuild it"),
            Why::Locked(name) => format!("add {needed} to `allow` in {name}"),
            Why::Changed => {
                "check the change; a command may make it where an allow rule names the path"
                    .to_owned()
            }
            _ => flag(),
        };
        let rule = self.rule().map(|sourced| sourced.rule.to_string());
        let reason =
            obscurity.map_or(self.to_string(), |obscurity| format!("{self}, as {obscurity}"));
        Denial { request, rule, fix, reason }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Why::Rule(Sourced { effect, rule, origin }) => {
                write!(f, "the {effect} rule {rule} from {origin} covers it")
            }
            Why::Mode(Mode::Plan) => f.write_str("nothing is writable in mode plan"),
            Why::Mode(mode) => write!(f, "mode {mode} allows it"),
            Why::Installed => {
                f.write_str("agents, and built-in and installed plugins, need no rule")
            }
            Why::Provider => f.write_str("the agent's model is there"),
            Why::Service => f.write_str("a service that it needs listens there"),
            Why::Secret => f.write_str("it holds a secret, which stays in the host"),
            Why::Tools(list) => write!(f, "no tool in {list} may do that"),
            Why::Typed => f.write_str("you typed it"),
            Why::Workspace => f.write_str("it is in the task's workspace"),
            Why::Changed => f.write_str(
                "it changed while the command ran, which this machine could not prevent",
            ),
            Why::Accepted => f.write_str("you said yes"),
            Why::Refused => f.write_str("the answer was not yes"),
            Why::Protected => f.write_str("bghost's own files are closed to every task"),
            Why::Manifest(name) => write!(f, "the manifest of {name} does not declare it"),
            Why::Locked(name) => write!(f, "{name} is locked and does not allow it"),
            Why::Untrusted(Sourced {
                rule,
                origin: origin @ crate::Origin { line: Some(_), .. },
                ..
            }) => {
                write!(f, "{rule} from {origin} counts only after `bghost policy trust`")
            }
            Why::Untrusted(Sourced { rule, origin, .. }) => {
                write!(f, "{rule} from {origin} can only narrow the policy")
            }
            Why::Unsupported(reason) => f.write_str(reason),
            Why::Unsettled => f.write_str("no rule allows it"),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is denied: {}\n  fix: {}", self.request, self.reason, self.fix)
    }
}
