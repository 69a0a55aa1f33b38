//! The conversation: shown in the task's output, and saved so that a respawn goes on from it.

use bghost_sdk::{Error, Result, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Of the saved entries.
const VERSION: u32 = 1;
/// The lines of a tool's result that the output shows.
const SHOWN_LINES: usize = 12;
const RESUMED: &str = "You were interrupted and have been started again, perhaps with more rights. Your background \
tasks are gone. Try again what was denied, and finish the task.";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    User(String),
    Model(Message),
    Tool { call: String, text: String, is_error: bool },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) text: String,
    pub(crate) calls: Vec<Call>,
    /// Anthropic's own blocks, since thinking must go back unchanged and in its place.
    pub(crate) blocks: Vec<Value>,
    /// The thinking of an OpenAI-compatible server, some of which want it back.
    pub(crate) reasoning: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) name: String,
    /// As the model wrote them, which need not be JSON.
    pub(crate) arguments: String,
}

impl Call {
    /// Its arguments as an API takes them back: always an object.
    pub(crate) fn input(&self) -> Value {
        Value::Object(serde_json::from_str(&self.arguments).unwrap_or_default())
    }
}

pub(crate) struct Transcript<'a> {
    task: &'a Task,
    entries: Vec<Entry>,
}

impl<'a> Transcript<'a> {
    /// Begins with `prompt`, or goes on from the earlier runs.
    pub(crate) fn open(task: &'a Task, prompt: &str) -> Result<Self> {
        let read = |text: &String| match serde_json::from_str(text) {
            Ok((VERSION, entry)) => Ok(entry),
            _ => Err(Error::failed("a newer bghost saved this transcript; upgrade to continue it")),
        };
        let mut entries = task.checkpoints()?.iter().map(read).collect::<Result<Vec<Entry>>>()?;
        entries.iter().for_each(show);
        let mut open = Vec::new();
        for entry in &mut entries {
            match entry {
                Entry::Model(message) => {
                    open = message.calls.clone();
                    // Thinking is bound to the system prompt and the tools, which may have changed.
                    message.blocks.clear();
                }
                Entry::Tool { call, .. } => open.retain(|open| open.id != *call),
                Entry::User(_) => {}
            }
        }
        let words = if entries.is_empty() { prompt } else { RESUMED };
        let mut transcript = Self { task, entries };
        for call in open {
            transcript.answer(
                &call,
                Err(Error::failed("the call was interrupted, and may have taken effect")),
            )?;
        }
        transcript.say(words)?;
        Ok(transcript)
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(crate) fn say(&mut self, text: &str) -> Result<()> {
        self.push(Entry::User(text.to_owned()))
    }

    pub(crate) fn answer(&mut self, call: &Call, outcome: Result<String>) -> Result<()> {
        let is_error = outcome.is_err();
        let text = outcome.unwrap_or_else(|error| format!("Error: {error}"));
        self.push(Entry::Tool { call: call.id.clone(), text, is_error })
    }

    pub(crate) fn push(&mut self, entry: Entry) -> Result<()> {
        // Neither API takes an empty message back.
        if matches!(&entry, Entry::Model(message) if message.text.trim().is_empty() && message.calls.is_empty())
        {
            return Ok(());
        }
        show(&entry);
        self.task.save_checkpoint(&serde_json::to_string(&(VERSION, &entry))?)?;
        self.entries.push(entry);
        Ok(())
    }
}

/// On stderr, so that stdout holds the final message alone.
fn show(entry: &Entry) {
    let mut shown = String::new();
    let mut add = |mark: &str, text: &str, most: usize| {
        for line in text.lines().take(most) {
            let visible =
                line.chars().map(|c| if c.is_control() && c != '\t' { '\u{fffd}' } else { c });
            shown.extend(mark.chars().chain(visible).chain(['\n']));
        }
        if let left @ 1.. = text.lines().count().saturating_sub(most) {
            shown += &format!("{mark}({left} more lines)\n");
        }
    };
    match entry {
        Entry::User(text) => add("> ", text, usize::MAX),
        Entry::Tool { text, .. } => add("  | ", text, SHOWN_LINES),
        Entry::Model(message) => {
            add("", &message.text, usize::MAX);
            for call in &message.calls {
                add("* ", &format!("{} {:.400}", call.name, call.arguments), SHOWN_LINES);
            }
        }
    }
    eprint!("{shown}");
}
