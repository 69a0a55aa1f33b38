//! The agent's background tasks, and what reaches it between turns.

use std::collections::BTreeSet;

use bghost_sdk::{Child, Denial, Finished, Info, News, Notification, Status, Task};

use crate::tools::shorten;

/// The news that one turn takes, in bytes. The rest waits for the next.
const MAX_NEWS: usize = 100_000;

/// The background tasks whose end the model has not heard of.
#[derive(Default)]
pub(crate) struct Children(BTreeSet<String>);

impl Children {
    pub(crate) fn add(&mut self, child: &Child) {
        self.0.insert(child.id().to_owned());
    }

    pub(crate) fn remove(&mut self, id: &str) {
        self.0.remove(id);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn stop_all(&mut self) {
        for child in std::mem::take(&mut self.0).into_iter().map(Child::with_id) {
            child.stop().and_then(|_| child.wait()).ok();
        }
    }

    /// The messages and notifications that are waiting, as text for the model.
    pub(crate) fn news(&mut self, task: &Task) -> String {
        let mut news = String::new();
        while news.len() < MAX_NEWS {
            if let Some(message) = task.try_receive() {
                news += &match message.sender {
                    None => message.text,
                    Some(sender) => {
                        block("task-message", &[("from", sender), ("text", message.text)])
                    }
                };
            } else if let Some(notification) = task.try_next_notification() {
                if let News::Finished(_) = notification.news {
                    self.remove(&notification.task);
                }
                news += &describe(notification);
            } else {
                break;
            }
            news.push('\n');
        }
        news.trim().to_owned()
    }
}

fn describe(Notification { task, news }: Notification) -> String {
    let count = |number: u64| if number > 0 { number.to_string() } else { String::new() };
    let mut fields = vec![("task", task.clone())];
    fields.extend(match news {
        News::Finished(Finished { info, tail }) => {
            let said = info
                .result
                .as_deref()
                .map_or(("tail", tail), |text| ("result", shorten(text, &task)));
            vec![
                ("type", "finished".into()),
                ("name", info.name.clone()),
                ("status", status(&info)),
                said,
            ]
        }
        News::Event(event) => {
            vec![
                ("type", "event".into()),
                ("lines", event.lines.join("\n")),
                ("dropped", count(event.dropped)),
            ]
        }
        News::Fired(fired) => {
            vec![
                ("type", "fired".into()),
                ("prompt", fired.prompt.unwrap_or_default()),
                ("missed", count(fired.missed)),
            ]
        }
        News::Notice(text) => vec![("type", "notice".into()), ("text", text)],
    });
    block("task-notification", &fields)
}

/// How a task ended, with its error and its denials.
pub(crate) fn status(info: &Info) -> String {
    let mut text = match (info.status, info.exit_code, info.signal) {
        (Status::Completed, ..) => "completed".to_owned(),
        (Status::Failed, Some(code), _) => format!("failed with exit code {code}"),
        (Status::Failed, _, Some(signal)) => format!("failed by signal {signal}"),
        (Status::Failed, ..) => "failed".to_owned(),
        _ => "stopped".to_owned(),
    };
    text.extend(info.error.as_ref().map(|error| format!(": {error}")));
    text.extend(
        info.denials.iter().map(|Denial { request, .. }| format!("\n{request} was denied")),
    );
    text
}

fn block(name: &str, fields: &[(&str, String)]) -> String {
    let element = |(tag, text): &(&str, String)| {
        format!(
            "<{tag}>{}</{tag}>\n",
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        )
    };
    let filled = fields.iter().filter(|(_, text)| !text.is_empty());
    format!("<{name}>\n{}</{name}>", filled.map(element).collect::<String>())
}
