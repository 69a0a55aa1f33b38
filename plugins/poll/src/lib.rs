//! Polls a URL, and emits an event when the answer changes.

use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::thread;

use bghost_sdk::http::Request;
use bghost_sdk::{Error, ErrorKind, Executor, Result, Task};

/// How much of a body is compared, and how much of it an event shows.
const COMPARED: u64 = 16 << 20;
const SHOWN: usize = 200;

struct Poll;

impl Executor for Poll {
    fn run(task: &Task) -> Result<String> {
        let (url, interval) = (task.arg(0)?, task.arg(1).unwrap_or("30s"));
        let interval = humantime::parse_duration(interval).map_err(|_| {
            Error::invalid(format!("`{interval}` is not a time; write it like 30s"))
        })?;
        let mut last = None;
        for round in 1.. {
            // A server that is down has changed too, but no later round would mend a denial.
            let answer = match fetch(url) {
                Err(error) if error.kind() == ErrorKind::Failed => (0, error.to_string()),
                answer => answer?,
            };
            task.progress(round, None, &answer.1);
            if last.as_ref().is_some_and(|last| *last != answer) {
                task.emit(&format!("changed: {}", answer.1));
            }
            last = Some(answer);
            thread::sleep(interval);
        }
        Ok(String::new())
    }
}

/// A hash of the body, and the status with the start of the body.
fn fetch(url: &str) -> Result<(u64, String)> {
    let (response, mut body) = (Request::get(url).send()?, Vec::new());
    let status = response.status();
    response.take(COMPARED).read_to_end(&mut body)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&body);
    let start = String::from_utf8_lossy(&body[..body.len().min(SHOWN)]);
    Ok((
        hasher.finish(),
        format!("{status} {}", start.split_whitespace().collect::<Vec<_>>().join(" ")),
    ))
}

bghost_sdk::export_executor!(Poll);
