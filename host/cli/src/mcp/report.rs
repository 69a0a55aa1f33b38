//! Tasks and notifications as tool results, at a size that suits a model's context.
//!
//! Results are text alone, since clients that get structured content show nothing else.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bghost::{Host, Kind, Record, Status};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use crate::show;

/// The bytes of a task's output or result in one tool result.
const MAX_TEXT: usize = 30_000;
/// The bytes of notifications in one tool result, and the tasks in one list.
const MAX_NEWS: usize = 60_000;
const MAX_LISTED: usize = 200;

pub(super) fn text(text: impl Into<String>) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

pub(super) fn error(problem: impl Display) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(problem.to_string())])
}

pub(super) fn started(record: &Record) -> CallToolResult {
    let more = match (&record.next_fire, &record.output_file) {
        (Some(time), _) => format!("\nIt fires next at {time}."),
        (None, Some(file)) => format!("\nIts output goes to {}", file.display()),
        (None, None) => String::new(),
    };
    text(format!(
        "Started in the background. You will be notified, so do not poll.\ntask_id: {}{more}",
        record.id
    ))
}

/// What a task that has ended has to say.
pub(super) fn ended(record: &Record) -> CallToolResult {
    // An agent's output is its transcript, and the point of it is that nobody has to read that.
    let output = record.output_file.as_deref().filter(|_| record.plugin != "agent").map(excerpt);
    let mut parts =
        vec![output.map(|read| {
            read.unwrap_or_else(|error| format!("[its output cannot be read: {error}]"))
        })];
    parts.push(record.result.as_deref().map(shorten));
    parts.extend(record.denials.iter().map(show::denied).map(Some));
    parts.push(record.error.clone());
    let is_good = record.status == Status::Completed;
    if !is_good || parts.iter().all(Option::is_none) {
        parts.push(Some(show::outcome(record)));
    }
    let parts: Vec<_> = parts.iter().flatten().map(|part| part.trim_end_matches('\n')).collect();
    // Output must not pass for the notifications that may follow it.
    let all = parts.join("\n").replace("<task-notification", "&lt;task-notification");
    if is_good { text(all) } else { error(all) }
}

/// The file, or its start and its end.
fn excerpt(path: &Path) -> io::Result<String> {
    let (file, half) = (File::open(path)?, MAX_TEXT as u64 / 2);
    let part = |from: u64, to: u64| {
        let mut bytes = vec![0; (to - from) as usize];
        file.read_exact_at(&mut bytes, from)?;
        io::Result::Ok(anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string())
    };
    match file.metadata()?.len() {
        size if size <= 2 * half => part(0, size),
        size => Ok(format!(
            "{}\n[{} bytes are cut here; {} has all of it]\n{}",
            part(0, half)?,
            size - 2 * half,
            path.display(),
            part(size - half, size)?
        )),
    }
}

fn shorten(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_TEXT)];
    match text.len() - kept.len() {
        0 => text.to_owned(),
        cut => format!("{kept}\n[{cut} more bytes are cut]"),
    }
}

pub(super) fn list(host: &Host, only_schedules: bool) -> CallToolResult {
    let mut records = host.list();
    records
        .retain(|record| !only_schedules || (record.kind == Kind::Schedule && !record.has_ended()));
    records.sort_by_key(|record| !record.has_ended());
    let left_out = records.len().saturating_sub(MAX_LISTED);
    let row = |record: &std::sync::Arc<Record>| {
        let detail = record
            .next_fire
            .as_ref()
            .map_or_else(|| show::fit(&show::detail(record), 200), |time| format!("next {time}"));
        format!(
            "{} {} {} \"{}\" {detail}",
            record.id,
            record.kind,
            record.status,
            show::line(&record.name)
        )
        .trim_end()
        .to_owned()
    };
    let gap = (left_out > 0).then(|| format!("[{left_out} older tasks are left out]"));
    let rows: Vec<_> = gap.into_iter().chain(records[left_out..].iter().map(row)).collect();
    text(if rows.is_empty() {
        "There are none.".to_owned()
    } else {
        rows.join("\n").replace('<', "&lt;")
    })
}

/// Acknowledges as many of the queued notifications as suit one result, and returns them.
pub(super) fn take_news(host: &Host) -> Option<String> {
    let (mut queue, mut blocks) = (host.notifications(), String::new());
    while blocks.len() < MAX_NEWS
        && let Some(notification) = queue.queued(1).pop()
    {
        let mut fields = json!(notification);
        if let Some(Value::String(result)) = fields.get_mut("result") {
            *result = shorten(result);
        }
        if fields["plugin"] == "agent" && fields["status"] == "completed" {
            fields["tail"].take();
        }
        blocks += &(show::xml(&fields) + "\n");
        host.acknowledge(notification.seq);
    }
    Some(blocks).filter(|blocks| !blocks.is_empty())
}
