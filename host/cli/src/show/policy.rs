//! The merged policy.

use std::fmt::Write;

use bghost::policy::{Effect, Limit, Policy, Sourced};
use serde_json::{Map, Value, json};

use super::line;

const EFFECTS: [Effect; 3] = [Effect::Allow, Effect::Ask, Effect::Deny];

/// The rules with `effect`, each with whether it counts. An allow rule does not if its layer may
/// only narrow.
fn rules(policy: &Policy, effect: Effect) -> impl Iterator<Item = (&Sourced, bool)> {
    policy.layers().iter().flat_map(move |layer| {
        let counts = effect != Effect::Allow || policy.may_widen(layer);
        layer.rules.iter().filter(move |rule| rule.effect == effect).map(move |rule| (rule, counts))
    })
}

fn limits(policy: &Policy) -> impl Iterator<Item = (&'static str, Value)> {
    let limits = policy.limits();
    Limit::ALL.into_iter().filter_map(move |limit| {
        let text = limit.format(limits.get(limit)?);
        Some((limit.key(), text.parse::<u64>().map_or_else(|_| json!(text), |count| json!(count))))
    })
}

/// A policy file with the same effect.
pub(crate) fn policy_toml(policy: &Policy) -> String {
    let (locked, fails, mode) = (policy.lock().is_some(), policy.fail_on_denial(), policy.mode());
    let mut text = format!(
        "locked = {locked}\nfail_on_denial = {fails}\nmode = \"{mode}\"\n\n[permissions]\n"
    );
    for effect in EFFECTS {
        let entries: String = rules(policy, effect)
            .map(|(Sourced { rule, origin, .. }, counts)| {
                let (off, why) = if counts { ("", "") } else { ("# ", ", which can only narrow") };
                line(&format!("  {off}{}, # from {origin}{why}", json!(rule))) + "\n"
            })
            .collect();
        writeln!(text, "{effect} = [{}{entries}]", if entries.is_empty() { "" } else { "\n" }).ok();
    }
    text += "\n[limits]";
    text.extend(limits(policy).map(|(key, value)| format!("\n{key} = {value}")));
    for (name, secret) in policy.secrets() {
        write!(text, "\n\n[secrets.{name}]").ok();
        let Value::Object(fields) = json!(secret) else { continue };
        text.extend(
            fields.iter().map(|(key, value)| format!("\n{key} = {}", line(&value.to_string()))),
        );
    }
    text
}

pub(crate) fn policy_json(policy: &Policy) -> Value {
    let permissions = EFFECTS.map(|effect| {
        let counted =
            rules(policy, effect).filter(|(_, counts)| *counts).map(|(sourced, _)| &sourced.rule);
        (effect.to_string(), json!(counted.collect::<Vec<_>>()))
    });
    let source = |layer: &std::sync::Arc<bghost::policy::Layer>| json!({ "name": layer.name, "locked": layer.locked, "only_narrows": !policy.may_widen(layer) });
    json!({
        "locked": policy.lock().is_some(),
        "fail_on_denial": policy.fail_on_denial(),
        "mode": policy.mode(),
        "permissions": Map::from_iter(permissions),
        "limits": limits(policy).map(|(key, value)| (key.to_owned(), value)).collect::<Map<_, _>>(),
        "secrets": policy.secrets(),
        "sources": policy.layers().iter().map(source).collect::<Vec<_>>(),
    })
}
