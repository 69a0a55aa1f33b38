//! The rules and limits from one source.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{LimitSettings, Mode, Rule, Secret};

/// The rules and limits from one source: a file, the command line or a request.
#[derive(Debug, Clone)]
pub struct Layer {
    /// The file's name, or a few words that say where it came from.
    pub name: Arc<str>,
    /// Whether it may add rights. If not, each of its keys counts only where it narrows.
    pub grants: bool,
    /// Whether every other layer may only narrow this one.
    pub locked: bool,
    /// Whether a task that was denied something fails.
    pub fail_on_denial: Option<bool>,
    /// What happens to a request that no rule settles.
    pub mode: Option<Mode>,
    /// Its rules.
    pub rules: Vec<Sourced>,
    /// Its limits.
    pub limits: LimitSettings,
    /// Its secrets, by name.
    pub secrets: BTreeMap<String, Secret>,
    /// What its source holds that bghost has no use for.
    pub notices: Vec<String>,
}

impl Layer {
    /// An empty layer that may add rights.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            grants: true,
            locked: false,
            fail_on_denial: None,
            mode: None,
            rules: Vec::new(),
            limits: LimitSettings::default(),
            secrets: BTreeMap::new(),
            notices: Vec::new(),
        }
    }

    /// The same layer from a source that may not add rights.
    pub fn narrowing(mut self) -> Self {
        self.grants = false;
        self
    }

    /// Adds rules that come from no particular line.
    pub fn with(mut self, effect: Effect, rules: impl IntoIterator<Item = Rule>) -> Self {
        let origin = Origin { name: self.name.clone(), line: None };
        let sourced = |rule| Sourced { effect, rule, origin: origin.clone() };
        self.rules.extend(rules.into_iter().map(sourced));
        self
    }
}

/// What a rule does to the requests that it covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// They go ahead, unless another rule asks or denies.
    Allow,
    /// The user is asked, unless another rule denies.
    Ask,
    /// They fail.
    Deny,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Effect::Allow => "allow",
            Effect::Ask => "ask",
            Effect::Deny => "deny",
        })
    }
}

/// A rule with its effect and the place where it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sourced {
    /// What it does.
    pub effect: Effect,
    /// What it covers.
    pub rule: Rule,
    /// Where it was written.
    pub origin: Origin,
}

/// Where a rule was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The name of its layer.
    pub name: Arc<str>,
    /// Its line, if the layer is a file.
    pub line: Option<usize>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
