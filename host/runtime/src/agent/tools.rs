//! An agent's tools, and the rules that they stand for.

use super::{Agent, Definition};
use crate::policy::{Effect, Kind, Layer, Rule, closest};
use crate::{Error, Result};

/// Each tool, with the kind of request that it makes.
const TOOLS: [(&str, Option<Kind>); 12] = [
    ("Read", Some(Kind::Read)),
    ("Grep", Some(Kind::Read)),
    ("Glob", Some(Kind::Read)),
    ("Edit", Some(Kind::Edit)),
    ("Write", Some(Kind::Edit)),
    ("WebFetch", Some(Kind::Net)),
    ("Bash", Some(Kind::Bash)),
    ("Monitor", Some(Kind::Bash)),
    ("Agent", Some(Kind::Agent)),
    ("CronCreate", None),
    ("TaskStop", None),
    ("SendMessage", None),
];
/// What older definitions call them.
const ALIASES: [(&str, &str); 4] =
    [("Task", "Agent"), ("MultiEdit", "Edit"), ("LS", "Glob"), ("KillShell", "TaskStop")];

/// One item of a list: a tool, and the rules for all that it may do.
struct Entry {
    tool: &'static str,
    kind: Option<Kind>,
    rules: Vec<Rule>,
    /// It has a pattern, as in `Bash(git *)`.
    is_scoped: bool,
}

pub(super) struct Toolbox {
    pub(super) tools: Vec<&'static str>,
    /// What the disallowed tools take away, from commands too.
    pub(super) denied: Vec<Rule>,
    pub(super) notices: Vec<String>,
    /// The lists of allowed tools, each with its name.
    allowed: Vec<(String, Vec<Entry>)>,
}

impl Toolbox {
    /// The tools that the definition, the settings and the agent above all allow.
    pub(super) fn new(
        definition: &Definition,
        settings: &Agent,
        ceiling: Option<&[&str]>,
    ) -> Result<Self> {
        let mut unknown = Vec::new();
        let mut defined =
            |list: &[String]| entries(list, &mut unknown).map_err(|e| definition.broken(e));
        let (own, mut barred) = (
            definition.tools.as_deref().map(&mut defined).transpose()?,
            defined(&definition.disallowed)?,
        );
        let lacking = format!("{}: bghost has no tool {}", definition.source, unknown.join(", "));
        let notices = Vec::from_iter((!unknown.is_empty()).then_some(lacking));

        let given = settings.allowed_tools.as_deref().map(typed).transpose()?;
        barred.extend(typed(&settings.disallowed_tools)?);
        let all = || typed(&TOOLS.map(|(name, _)| name.to_owned()));
        let mut allowed =
            vec![(format!("the tools of {}", definition.name), own.map_or_else(all, Ok)?)];
        allowed.extend(given.map(|list| ("--allowed-tools".to_owned(), list)));

        let is_barred =
            |tool: &str| barred.iter().any(|entry| entry.tool == tool && !entry.is_scoped);
        let is_left = |tool: &&'static str| {
            allowed.iter().all(|(_, list)| list.iter().any(|entry| entry.tool == *tool))
                && !is_barred(tool)
                && ceiling.is_none_or(|ceiling| ceiling.contains(tool))
                && (!definition.only_reads || TOOLS.contains(&(tool, Some(Kind::Read))))
        };
        let tools: Vec<_> = TOOLS.map(|(name, _)| name).into_iter().filter(is_left).collect();
        // Whoever disallows the tools that write does not want commands to write in their place.
        let writes = tools.contains(&"Edit") || tools.contains(&"Write");
        let takes = |entry: &Entry| entry.is_scoped || (entry.kind == Some(Kind::Edit) && !writes);
        let denied = barred.into_iter().filter(takes).flat_map(|entry| entry.rules).collect();
        Ok(Self { tools, denied, notices, allowed })
    }

    /// Each list as a layer that allows what its tools need, and if asked what their commands do.
    pub(super) fn lists(&self, for_children: bool) -> impl Iterator<Item = Layer> {
        self.allowed.iter().map(move |(name, list)| {
            let kept = list.iter().filter(|entry| self.tools.contains(&entry.tool));
            let rules = kept.flat_map(|entry| {
                let more: &[&str] = match entry.kind {
                    Some(Kind::Bash) if for_children => {
                        &["Plugin(shell)", "Env", "Edit", "Net", "Listen"]
                    }
                    Some(Kind::Bash) => &["Plugin(shell)", "Env"],
                    Some(Kind::Agent) => &["Plugin(agent)"],
                    _ => &[],
                };
                let more = more.iter().map(|rule| rule.parse().expect("these are rules"));
                entry.rules.iter().cloned().chain(more)
            });
            Layer::new(&**name).with(Effect::Allow, rules)
        })
    }

    /// The tools that it lacks and that the gate would deny, because none that it has shares their
    /// rights. The plugin lets a call of one go ahead, so that the denial is on the record.
    pub(super) fn barred(&self) -> Vec<&'static str> {
        let held =
            |kind| TOOLS.iter().any(|(name, its)| *its == Some(kind) && self.tools.contains(name));
        let is_closed = |kind| !(held(kind) || (kind == Kind::Read && held(Kind::Edit)));
        TOOLS
            .iter()
            .filter(|(_, kind)| kind.is_some_and(is_closed))
            .map(|(name, _)| *name)
            .collect()
    }
}

/// A list that the caller gave, where an unknown tool is a mistake.
fn typed(list: &[String]) -> Result<Vec<Entry>> {
    let mut unknown = Vec::new();
    let entries = entries(list, &mut unknown).map_err(Error::Invalid)?;
    let Some(name) = unknown.first() else { return Ok(entries) };
    let known = TOOLS.map(|(name, _)| name);
    let hint = closest(name, known).map_or_else(
        || format!("the tools are {}", known.join(", ")),
        |near| format!("did you mean {near}?"),
    );
    Err(Error::Invalid(format!("the agent has no tool `{name:.60}`; {hint}")))
}

fn entries(list: &[String], unknown: &mut Vec<String>) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    for item in list.iter().flat_map(|text| split(text)) {
        let (name, scope) = match item.split_once('(') {
            Some((name, rest)) => {
                (name, Some(rest.strip_suffix(')').ok_or(format!("`{item}` lacks its `)`"))?))
            }
            None => (item, None),
        };
        let name =
            ALIASES.iter().find(|(old, _)| name.eq_ignore_ascii_case(old)).map_or(name, |it| it.1);
        let before = entries.len();
        for (tool, kind) in
            TOOLS.into_iter().filter(|(tool, _)| name == "*" || name.eq_ignore_ascii_case(tool))
        {
            let texts = match (kind, scope) {
                (None, _) => Vec::new(),
                (Some(kind), None) => vec![kind.to_string()],
                (Some(Kind::Agent), Some(names)) => {
                    split(names).map(|name| format!("Agent({name})")).collect()
                }
                (Some(kind), Some(scope)) => {
                    vec![format!("{kind}({})", scope.trim_start_matches("domain:"))]
                }
            };
            let rules = texts.iter().map(|text| text.parse()).collect::<Result<_, _>>();
            let rules = rules.map_err(|error: crate::policy::Error| error.to_string())?;
            entries.push(Entry { tool, kind, rules, is_scoped: scope.is_some() });
        }
        unknown.extend((entries.len() == before).then(|| item.to_owned()));
    }
    Ok(entries)
}

/// The items of a list that commas or spaces divide, except inside parentheses.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0usize;
    let divides = move |c: char| {
        depth = (depth + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
        depth == 0 && (c == ',' || c.is_whitespace())
    };
    text.split(divides).filter(|item| !item.is_empty())
}
