//! Which of a caller's variables a task sees, and which the host keeps for it.

use std::collections::BTreeMap;
use std::env;

use crate::gate::Gate;
use crate::policy::{Effect, Kind, Policy, Request, Verdict};
use crate::task::Variables;
use crate::{Error, Result, TaskSpec, agent, net};

/// This process's variables, as far as they are text. They are the default for a [`crate::Caller`].
pub fn own_variables() -> Vec<(String, String)> {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    env::vars_os().filter_map(as_text).collect()
}

/// The variables that the host keeps for a task: see [`crate::task::Task::ambient`].
pub(super) fn ambient(offered: &[(String, String)], policy: &Policy) -> Variables {
    let is_kept = |(name, _): &&(String, String)| {
        bghost_sandbox::is_ambient(name)
            || net::is_proxy_variable(name)
            || agent::is_provider_variable(name)
            || policy.holds_secret_in(name)
    };
    offered.iter().filter(is_kept).cloned().collect()
}

/// A request is journalled, so it may not carry a secret's value.
pub(super) fn refuse_secrets(spec: &TaskSpec, policy: &Policy) -> Result<()> {
    match spec.env.keys().find(|name| policy.holds_secret_in(name)) {
        Some(name) => Err(Error::Invalid(format!(
            "{name} holds a secret, so it cannot be set for a task\n  fix: set it in bghost's own environment"
        ))),
        None => Ok(()),
    }
}

/// The variables that the task may see. A guest reads its variables all at once, so the only ones
/// that count as denied are those that someone asked for by name.
pub(super) async fn pass(
    gate: &Gate,
    spec: &TaskSpec,
    inherited: Vec<(String, String)>,
) -> Variables {
    let mut offered =
        BTreeMap::from_iter(inherited.into_iter().filter(|_| gate.grant().concerns(Kind::Env)));
    offered.extend(spec.env.clone());
    let mut passed = Vec::new();
    for (name, value) in offered {
        let request = Request::Env(name.clone());
        let decision = gate.decide(&request);
        let wanted = decision.verdict == Verdict::Allow
            || decision.why.rule().is_some_and(|rule| rule.effect == Effect::Ask)
            || spec.env.contains_key(&name)
            || gate.grant().is_named(&request);
        if wanted && gate.permit(&request).await.is_ok() {
            passed.push((name, value));
        }
    }
    passed.into()
}
