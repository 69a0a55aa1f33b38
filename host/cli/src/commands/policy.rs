//! `bghost policy`.

use bghost::policy::{Effect, Grant, Verdict};
use serde_json::json;

use crate::args::{PolicyCommand, RuleArgs};
use crate::context::Context;
use crate::failure::{DENIED, Failure, Result};
use crate::show::{self, line};

pub(super) fn run(context: &Context, command: PolicyCommand) -> Result<u8> {
    match command {
        PolicyCommand::Check { rules, request } => return check(context, rules, &request),
        PolicyCommand::Show(rules) => {
            let grant = grant(context, rules)?;
            show::report(context.json, &show::policy_json(grant.policy()), || {
                show::policy_toml(grant.policy())
            })?;
        }
        PolicyCommand::Trust { revoke: true } => {
            let was_trusted = context.home.distrust(&context.workspace)?;
            let text = if was_trusted {
                "bghost.toml only narrows from now on."
            } else {
                "bghost.toml was not trusted."
            };
            show::report(context.json, &json!({ "trusted": false }), || text.to_owned())?;
        }
        PolicyCommand::Trust { revoke: false } => trust(context)?,
    }
    Ok(0)
}

fn grant(context: &Context, rules: RuleArgs) -> Result<Grant> {
    let grant = context.host()?.grant(&rules.into_spec(context)?)?;
    grant
        .policy()
        .layers()
        .iter()
        .flat_map(|layer| &layer.notices)
        .for_each(|notice| show::note(notice));
    Ok(grant)
}

fn check(context: &Context, rules: RuleArgs, request: &str) -> Result<u8> {
    let grant = grant(context, rules)?;
    let (request, decision) = grant.explain(request).map_err(Failure::usage)?;
    let allowed = decision.verdict == Verdict::Allow;
    let explained = decision.why.denial(&request, grant.places());
    let report = json!({
        "request": explained.request,
        "decision": decision.verdict,
        "rule": explained.rule,
        "source": decision.why.rule().map(|rule| rule.origin.to_string()),
        "reason": explained.reason,
        "fix": (!allowed).then_some(&explained.fix),
    });
    show::report(context.json, &report, || {
        let (request, reason, fix) =
            (line(&explained.request), line(&explained.reason), line(&explained.fix));
        match decision.verdict {
            Verdict::Allow => format!("allow {request}: {reason}"),
            Verdict::Ask => format!(
                "ask {request}: {reason}; where nobody can answer, it is denied\n  fix: {fix}"
            ),
            Verdict::Deny => format!("deny {request}: {reason}\n  fix: {fix}"),
        }
    })?;
    Ok(if allowed { 0 } else { DENIED })
}

fn trust(context: &Context) -> Result<()> {
    let layer = context.home.trust(&context.workspace)?;
    let allowed: Vec<_> = layer
        .rules
        .iter()
        .filter(|rule| rule.effect == Effect::Allow)
        .map(|rule| rule.rule.as_str())
        .collect();
    let report = json!({ "trusted": true, "allow": allowed, "mode": layer.mode });
    show::report(context.json, &report, || {
        let mut text =
            "Trusted bghost.toml as it stands now. Later changes only narrow it.".to_owned();
        text.extend(allowed.iter().map(|rule| format!("\n  allows {}", line(rule))));
        text.extend(layer.mode.map(|mode| format!("\n  sets mode {mode}")));
        text.extend(layer.secrets.iter().map(|(name, secret)| {
            format!("\n  sends the secret {name} to {}", line(&secret.host))
        }));
        text
    })
}
