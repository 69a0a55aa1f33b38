//! Modes: what happens to a request that no rule settles.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

/// What happens to a request that no rule settles.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("enum" = NAMES.map(|(name, _)| name)))]
pub enum Mode {
    /// Ask in the foreground, deny elsewhere.
    #[default]
    Default,
    /// The workspace is writable without asking.
    AcceptEdits,
    /// Nothing is writable, whatever the rules allow.
    Plan,
    /// Deny whatever would be asked.
    DontAsk,
    /// Allow what no rule denies, except leaving the sandbox.
    Bypass,
}

const NAMES: [(&str, Mode); 5] = [
    ("default", Mode::Default),
    ("accept-edits", Mode::AcceptEdits),
    ("plan", Mode::Plan),
    ("dont-ask", Mode::DontAsk),
    ("bypass", Mode::Bypass),
];

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let fold = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let folded = fold(text.trim());
        NAMES
            .into_iter()
            .chain([("auto", Mode::Default), ("bypass-permissions", Mode::Bypass)])
            .find_map(|(name, mode)| (fold(name) == folded).then_some(mode))
            .ok_or_else(|| {
                Error::new(format!("unknown mode `{text}`")).suggest(text, &NAMES.map(|n| n.0))
            })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].0)
    }
}

impl TryFrom<String> for Mode {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> String {
        mode.to_string()
    }
}

/// The effects of one or more modes. Two modes that narrow in different ways have no single name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stance {
    pub(crate) allows: Allows,
    pub(crate) asks: bool,
    pub(crate) edits: bool,
}

/// What a mode allows without a rule, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allows {
    Nothing,
    Workspace,
    Everything,
}

impl Stance {
    pub(crate) fn of(mode: Mode) -> Self {
        let allows = match mode {
            Mode::Bypass => Allows::Everything,
            Mode::AcceptEdits => Allows::Workspace,
            Mode::Default | Mode::Plan | Mode::DontAsk => Allows::Nothing,
        };
        Self { allows, asks: mode != Mode::DontAsk, edits: mode != Mode::Plan }
    }

    pub(crate) fn narrowed(self, other: Self) -> Self {
        Self {
            allows: self.allows.min(other.allows),
            asks: self.asks && other.asks,
            edits: self.edits && other.edits,
        }
    }

    /// The mode that best describes this stance.
    pub(crate) fn mode(self) -> Mode {
        match self.allows {
            _ if !self.edits => Mode::Plan,
            _ if !self.asks => Mode::DontAsk,
            Allows::Nothing => Mode::Default,
            Allows::Workspace => Mode::AcceptEdits,
            Allows::Everything => Mode::Bypass,
        }
    }
}
