//! MCP's Tasks extension. Its tasks are the rows of bghost's own table, under the same IDs.

use std::time::{Duration, SystemTime};

use bghost::{Cause, Host, Record, TaskId};
use rmcp::ErrorData;
use rmcp::model::{CreateTaskResult, DetailedTask, Task, TaskPayload, TaskStatus};
use serde_json::{Value, json};

use super::report;
use crate::show;

const POLL_INTERVAL_MS: u64 = 1000;

pub(super) fn unknown(error: bghost::Error) -> ErrorData {
    ErrorData::invalid_params(error.to_string(), None)
}

pub(super) fn find(host: &Host, id: &str) -> Result<TaskId, ErrorData> {
    host.find(id).map_err(unknown)
}

pub(super) fn created(record: &Record) -> CreateTaskResult {
    CreateTaskResult::new(describe(record))
}

pub(super) async fn get(host: &Host, id: &str) -> Result<DetailedTask, ErrorData> {
    let record = host.get(find(host, id)?).map_err(unknown)?;
    let payload = match (record.cause, record.has_ended().then(|| json!(report::ended(&record)))) {
        (Some(Cause::Stop | Cause::Parent | Cause::SessionEnd), _) => TaskPayload::Cancelled,
        (_, Some(Value::Object(result))) => TaskPayload::Completed { result },
        _ => TaskPayload::Working,
    };
    if record.has_ended() {
        // Its end is handed over here, and so is not announced.
        host.wait(record.id).await.ok();
    }
    Ok(DetailedTask::new(describe(&record), payload))
}

fn describe(record: &Record) -> Task {
    let started = record.started_at.as_deref().and_then(|time| humantime::parse_rfc3339(time).ok());
    let created = record.accepted_at.unwrap_or(SystemTime::UNIX_EPOCH);
    // The time that it started has lost what is below a millisecond.
    let updated = started.map_or(created, |started| started.max(created))
        + Duration::from_millis(record.duration_ms.unwrap_or(0));
    let [created, updated] =
        [created, updated].map(|time| humantime::format_rfc3339_millis(time).to_string());
    Task::new(record.id.to_string(), TaskStatus::Working, created, updated)
        .with_status_message(show::outcome(record))
        .with_poll_interval_ms(POLL_INTERVAL_MS)
}
