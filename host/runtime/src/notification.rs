//! What a task's owner is told.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Record, TaskId};

/// Something that a task's owner should know.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notification {
    /// Its number. Numbers rise in the order of delivery, and may have gaps.
    pub seq: u64,
    /// The task that it is about.
    pub task: TaskId,
    /// What happened.
    #[serde(flatten)]
    pub news: News,
}

/// What a [`Notification`] says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum News {
    /// The task ended.
    Finished {
        /// Its final record.
        #[serde(flatten)]
        record: Arc<Record>,
        /// The last lines of its output.
        tail: String,
    },
    /// The task emitted events.
    Event {
        /// The task's name.
        name: String,
        /// The events.
        lines: Vec<String>,
        /// How many were lost since the last notification.
        dropped: u64,
    },
    /// The schedule fired.
    Fired {
        /// The task's name.
        name: String,
        /// Its prompt, if it has one.
        prompt: Option<String>,
        /// The job that it started, if it runs one.
        started: Option<TaskId>,
        /// The earlier fires that this one stands for, because they were missed or left unread.
        missed: u64,
    },
    /// The host has something to say about the task.
    Notice {
        /// The task's name.
        name: String,
        /// What it has to say.
        text: String,
    },
}

impl Notification {
    /// The name of its task.
    pub fn name(&self) -> &str {
        match &self.news {
            News::Finished { record, .. } => &record.name,
            News::Event { name, .. } | News::Fired { name, .. } | News::Notice { name, .. } => name,
        }
    }
}
