//! Where a monitor's bytes come from.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::Monitor;
use super::file::Followed;
use super::websocket::Address;
use crate::gate::Gate;
use crate::host::Shared;
use crate::policy::Request;
use crate::task::{Ending, Task};
use crate::wasm::{self, Code};
use crate::{Cause, OutputReader, Record, Result};

pub(crate) enum Source {
    Guest(Code),
    Input,
    File(Followed),
    WebSocket(Address),
    Task(OutputReader, Arc<Record>, Option<Arc<Task>>),
}

impl Source {
    /// What the user asks for by naming the source.
    pub(crate) fn request(monitor: &Monitor, cwd: &Path) -> Result<Option<Request>> {
        let file = monitor
            .file
            .as_ref()
            .map(|path| Request::Read(bghost_sandbox::real_path(&cwd.join(path))));
        let address = monitor.ws.as_deref().map(Address::parse).transpose()?;
        Ok(file.or(address.map(|address| Request::Net(address.origin.endpoint))))
    }

    /// Opens it now, so that nothing is missed once the caller has the monitor's ID.
    pub(crate) async fn open(
        host: &Shared,
        monitor: &Monitor,
        code: Option<Code>,
        gate: &Gate,
        cwd: &Path,
    ) -> Result<Self> {
        if let Some(request) = Self::request(monitor, cwd)? {
            gate.permit(&request).await?;
        }
        Ok(if let Some(code) = code {
            Self::Guest(code)
        } else if let Some(path) = &monitor.file {
            Self::File(Followed::from_end(cwd.join(path), gate).await?)
        } else if let Some(url) = &monitor.ws {
            Self::WebSocket(Address::parse(url)?)
        } else if let Some(prefix) = &monitor.task {
            let table = host.table();
            let id = table.find(prefix)?;
            Self::Task(table.output(id, 0)?, table.get(id)?, table.task(id).cloned())
        } else {
            Self::Input
        })
    }

    /// A label for its monitor. A guest has its own.
    pub(crate) fn label(&self) -> Option<String> {
        match self {
            Self::Guest(_) => None,
            Self::Input => Some("stdin".to_owned()),
            Self::File(file) => {
                file.path.file_name().map(|name| name.to_string_lossy().into_owned())
            }
            // The rest of a URL may hold a token.
            Self::WebSocket(address) => Some(address.origin.endpoint.to_string()),
            Self::Task(_, record, _) => Some(record.name.clone()),
        }
    }

    pub(super) fn has_messages(&self) -> bool {
        matches!(self, Self::WebSocket(_))
    }

    /// Writes to the task's stdout until it ends.
    pub(super) async fn run(self, task: &Arc<Task>) -> Ending {
        let ended = match self {
            Self::Guest(code) => return Box::pin(wasm::run(task, code)).await,
            Self::Input => copy_input(task).await,
            Self::File(file) => file.follow(task).await,
            Self::WebSocket(address) => Box::pin(address.listen(task)).await,
            Self::Task(reader, record, live) => copy_output(task, reader, record, live).await,
        };
        ended.err().unwrap_or(Ending::exit(0))
    }
}

pub(super) async fn feed(task: &Task, bytes: Bytes) -> Result<(), Ending> {
    pass_on(task, task.streams.keep(&bytes)?, bytes).await;
    Ok(())
}

/// Passes on bytes for which the output file has been written, with its notice if it was cut.
pub(super) async fn pass_on(task: &Task, cut: Option<String>, bytes: Bytes) {
    cut.into_iter().for_each(|text| task.notice(text));
    task.streams.tap(bytes);
    task.streams.room().await;
    tokio::task::coop::consume_budget().await;
}

async fn copy_input(task: &Task) -> Result<(), Ending> {
    while let Some(bytes) = task.streams.next_input().await {
        feed(task, bytes).await?;
    }
    Ok(())
}

/// Ends as the other task did, so that its failure is not taken for silence.
async fn copy_output(
    task: &Task,
    mut reader: OutputReader,
    mut record: Arc<Record>,
    live: Option<Arc<Task>>,
) -> Result<(), Ending> {
    while let bytes = reader.follow().await?
        && !bytes.is_empty()
    {
        feed(task, bytes.into()).await?;
    }
    if let Some(live) = live {
        record = live.ended().await;
    }
    Err(match record.cause.unwrap_or(Cause::Lost) {
        cause @ (Cause::Exit | Cause::Signal) => {
            Ending { exit_code: record.exit_code, signal: record.signal, ..Ending::by(cause) }
        }
        cause => Ending::failure(Cause::Error, format!("task {} ended: {cause}", record.id)),
    })
}
