//! What makes a task a monitor.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What makes a task a monitor. Its source is the task's plugin, or else one of `input`, `file`,
/// `ws` and `task`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Monitor {
    /// Reads the task's input.
    pub input: bool,
    /// Follows this file from its present end, through rotation.
    pub file: Option<PathBuf>,
    /// Reads this WebSocket, with one event for each message.
    pub ws: Option<String>,
    /// Reads this task's output from its start.
    pub task: Option<String>,
    /// Gives commands a pipe for their output, which is faster in bulk but makes many buffer it.
    pub pipe: bool,
    /// What the lines pass through, in order.
    pub filters: Vec<Stage>,
    /// A line of the source's that matches this ends the monitor with success.
    pub until: Option<String>,
    /// A line of the source's that matches this ends the monitor with failure.
    pub fail_on: Option<String>,
    /// The events within this time after a notification travel together. The default is 200.
    pub batch_ms: Option<u64>,
    /// The notifications that may come in a row. The default is 10.
    pub burst: Option<u32>,
    /// After a burst, the time between notifications. The default is 2,000.
    pub rate_ms: Option<u64>,
    /// How long it may stay over that rate before it is stopped. The default is 30,000.
    pub flood_ms: Option<u64>,
}

/// One link in a monitor's chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Passes the lines that match any of these regular expressions.
    Match(Vec<String>),
    /// A filter plugin's name or path, and then its arguments.
    Filter(Vec<String>),
}

impl Monitor {
    /// The words of each filter plugin.
    pub(crate) fn plugins(&self) -> impl Iterator<Item = &[String]> {
        self.filters.iter().filter_map(|stage| match stage {
            Stage::Filter(words) => Some(&words[..]),
            Stage::Match(_) => None,
        })
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &String> {
        let words =
            self.filters.iter().flat_map(|(Stage::Match(words) | Stage::Filter(words))| words);
        words.chain([&self.ws, &self.task, &self.until, &self.fail_on].into_iter().flatten())
    }

    /// What is wrong with it, for a task that does or does not name a plugin.
    pub(crate) fn problem(&self, has_plugin: bool) -> Option<&'static str> {
        let sources =
            [has_plugin, self.input, self.file.is_some(), self.ws.is_some(), self.task.is_some()];
        if sources.iter().filter(|is_set| **is_set).count() != 1 {
            Some("a monitor needs exactly one source: a plugin, input, file, ws or task")
        } else if self.filters.len() > 16 {
            Some("a monitor may have 16 filters at most")
        } else if self
            .filters
            .iter()
            .any(|(Stage::Match(words) | Stage::Filter(words))| words.is_empty())
        {
            Some("a filter is empty; name a plugin, as in --filter 'json level=error'")
        } else {
            (self.burst == Some(0)).then_some("a burst is one notification at the least")
        }
    }
}
