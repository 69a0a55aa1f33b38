//! A task as the code that works for it sees it: a native executor, or an embedder's interface.

use std::path::Path;
use std::sync::Arc;

use super::Task;
use crate::policy::Request;
use crate::text::{MAX_TEXT, check_result, cut};
use crate::{Error, Progress, Result, Stream, TaskId};

/// The task that a native executor, or a call of an embedder's interface, works for.
#[derive(Clone)]
pub struct TaskContext(pub(crate) Arc<Task>);

impl TaskContext {
    /// Its ID.
    pub fn id(&self) -> TaskId {
        self.0.id
    }

    /// Its arguments.
    pub fn args(&self) -> &[String] {
        self.0.args()
    }

    /// The folder that it runs in.
    pub fn cwd(&self) -> &Path {
        &self.0.surroundings.cwd
    }

    /// Takes a request through the task's gate, which may ask, and records the outcome. It is written
    /// like a rule, as in `Read(./notes.txt)`. Native code has no sandbox, so it must ask by itself.
    pub async fn permit(&self, request: &str) -> Result<()> {
        let gate = &self.0.gate;
        match request.strip_prefix("Bash(").and_then(|rest| rest.strip_suffix(')')) {
            Some(script) => Ok(gate.permit_script(script, false).await?),
            None => Ok(gate.permit(&Request::parse(request, gate.grant().places())?).await?),
        }
    }

    /// Adds to its output.
    pub async fn write(&self, stream: Stream, bytes: &[u8]) -> Result<()> {
        self.0.streams.room().await;
        self.0.write(stream, bytes).map_err(|ending| Error::State(ending.to_string()))
    }

    /// Tells its owner that something happened, without ending.
    pub async fn emit(&self, text: impl Into<String>) -> Result<()> {
        let (task, mut text) = (&self.0, text.into() + "\n");
        task.streams.room().await;
        let shown = task.streams.is_attached() || task.streams.is_tapped();
        self.write(Stream::Stdout, text.as_bytes()).await?;
        if !shown {
            text.pop();
            cut(&mut text, MAX_TEXT);
            task.host.table().event(task.id, vec![text], 0);
        }
        Ok(())
    }

    /// Shows how far the work has come.
    pub fn progress(&self, mut progress: Progress) {
        cut(&mut progress.text, MAX_TEXT);
        let (host, id) = (self.0.host.clone(), self.0.id);
        let held_back = host.table().set_progress(id, progress);
        if let Some(wait) = held_back {
            tokio::spawn(async move {
                tokio::time::sleep(wait).await;
                host.table().announce_progress(id);
            });
        }
    }

    /// Sets the result that it keeps if it is stopped or fails.
    pub fn set_partial_result(&self, text: String) -> Result<()> {
        check_result(text).map(|text| self.0.host.table().set_partial_result(self.0.id, text))
    }

    /// Waits for a message, and returns its text.
    pub async fn receive(&self) -> String {
        self.0.control.until(|control| control.mailbox.pop_front()).await.text
    }

    /// Waits until it is asked to stop. Once this has been called it gets two seconds to return,
    /// where otherwise its future is dropped at once.
    pub async fn stop_requested(&self) {
        self.0.control.lock().heeds_stop = true;
        self.0.stop_requested().await;
    }
}
