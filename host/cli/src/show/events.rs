//! Notifications and journal entries, for people and for models.

use std::fmt::Write;

use bghost::{News, Notification};
use serde::Serialize;
use serde_json::{Value, json};

use super::tasks::{explain, outcome};
use super::{line, lines};

pub(crate) fn notification(notification: &Notification) -> String {
    let about = format!("{} {}", notification.task, line(notification.name()));
    match &notification.news {
        News::Finished { record, tail } => {
            let mut text = outcome(record);
            text.extend(tail.lines().map(|output| format!("\n  | {}", line(output))));
            for (label, value) in [("result", &record.result), ("error", &record.error)] {
                text.extend(value.as_deref().map(|value| format!("\n  {label}: {}", lines(value))));
            }
            text.extend(
                record.denials.iter().map(|denial| format!("\n  denied: {}", explain(denial))),
            );
            text
        }
        News::Event { lines: events, dropped, .. } => {
            let gap = (*dropped > 0).then(|| format!("{about}: [{dropped} events were dropped]"));
            let events = events.iter().map(|event| format!("{about}: {}", lines(event)));
            gap.into_iter().chain(events).collect::<Vec<_>>().join("\n")
        }
        News::Fired { prompt, started, missed, .. } => {
            let missed = (*missed > 0).then(|| format!(", also for {missed} earlier times"));
            let what = started.map(|job| format!("started {job}")).or(prompt.as_deref().map(lines));
            format!("{about} fired{}: {}", missed.unwrap_or_default(), what.unwrap_or_default())
        }
        News::Notice { text, .. } => format!("{about} notice: {}", lines(text)),
    }
}

/// The notification's JSON fields as elements, without those that are empty.
pub(crate) fn xml(notification: &impl Serialize) -> String {
    let mut text = String::new();
    element(&mut text, "task-notification", &json!(notification));
    text.trim_end().to_owned()
}

fn element(out: &mut String, name: &str, value: &Value) {
    let tag = name.replace('_', "-");
    match value {
        Value::Null => {}
        Value::Array(items) => {
            items.iter().for_each(|item| element(out, name.trim_end_matches('s'), item))
        }
        Value::Object(fields) => {
            writeln!(out, "<{tag}>").ok();
            fields.iter().for_each(|(name, value)| element(out, name, value));
            writeln!(out, "</{tag}>").ok();
        }
        Value::String(text) if text.is_empty() => {}
        Value::String(text) => _ = writeln!(out, "<{tag}>{}</{tag}>", escape_xml(text)),
        plain => _ = writeln!(out, "<{tag}>{plain}</{tag}>"),
    }
}

/// XML has no way to hold most control characters, so those are written out first.
pub(crate) fn escape_xml(text: &str) -> String {
    let visible = text
        .lines()
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    visible.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(crate) fn journal_entry(entry: &Value) -> String {
    let text = |pointer| match entry.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Null) | None => String::new(),
        Some(other) => other.to_string(),
    };
    let what = match &*text("/entry") {
        "journal" => format!("journal, format {}", text("/version")),
        "start" => format!(
            "{} start {} {}",
            text("/record/id"),
            text("/record/plugin"),
            text("/spec/args")
        ),
        "change" => format!("{} {}", text("/record/id"), text("/record/status")),
        "decision" => {
            let verdict = if entry["allowed"] == true { "allow" } else { "deny" };
            format!("{} {verdict} {}: {}", text("/task"), text("/request"), text("/reason"))
        }
        "notify" => {
            let fields = [
                "/notification/task",
                "/notification/type",
                "/notification/status",
                "/notification/cause",
            ];
            format!("{} #{}", fields.map(text).join(" ").trim_end(), text("/notification/seq"))
        }
        "ack" => format!("acknowledge {}", text("/seqs")),
        other => format!("{} {other}", text("/task")),
    };
    line(&format!("{} {what}", text("/at")))
}
