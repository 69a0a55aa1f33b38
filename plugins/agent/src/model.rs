//! Asking the model: one request, read as a stream, and tried again while that may help.

mod anthropic;
mod openai;

use std::io::{BufRead, BufReader, Read};
use std::thread;
use std::time::{Duration, SystemTime};

use bghost_sdk::http::{Request, Response};
use bghost_sdk::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::brief::{Api, Brief};
use crate::tools::Offer;
use crate::transcript::{Entry, Message};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// A server that asks for a longer pause is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const SILENCE: Duration = Duration::from_secs(600);
const MAX_ANSWER: u64 = 64 << 20;

pub(crate) struct Model<'a> {
    brief: &'a Brief,
    system: String,
    tools: Vec<Offer>,
}

#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) message: Message,
    pub(crate) stop: Stop,
    pub(crate) usage: Vec<(&'static str, u64)>,
}

/// Why the model stopped.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    #[default]
    Turn,
    Length,
    Context,
    Refusal,
}

/// Builds a reply from what one API sends.
trait Reader {
    /// Takes one event of a stream.
    fn event(&mut self, event: Value);
    /// Takes a whole answer, from a server that does not stream.
    fn whole(&mut self, answer: Value);
    /// `None` if the end of the answer has not come.
    fn finish(self: Box<Self>) -> Option<Reply>;
}

enum Failure {
    Final(Error),
    /// With the pause that the server asks for.
    Passing(String, Option<Duration>),
}

fn passing(problem: impl ToString) -> Failure {
    Failure::Passing(problem.to_string(), None)
}

impl<'a> Model<'a> {
    pub(crate) fn new(brief: &'a Brief, tools: Vec<Offer>) -> Self {
        Self { brief, system: brief.system_prompt(), tools }
    }

    pub(crate) fn ask(&self, entries: &[Entry]) -> Result<Reply> {
        let body = serde_json::to_vec(&match self.brief.api {
            Api::Anthropic => anthropic::request(self, entries),
            Api::OpenAi => openai::request(self, entries),
        })?;
        let mut attempt = 1;
        loop {
            let (problem, asked) = match self.attempt(&body) {
                Ok(reply) => return Ok(reply),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing(problem, asked)) => (problem, asked),
            };
            let pause = asked.unwrap_or(FIRST_PAUSE * (1 << (attempt - 1)));
            if attempt == ATTEMPTS {
                return Err(Error::failed(format!("{problem}; it was tried {ATTEMPTS} times")));
            } else if pause > LONGEST_PAUSE {
                return Err(Error::failed(format!(
                    "{problem}; it asks to wait {} s",
                    pause.as_secs()
                )));
            }
            eprintln!("({}; trying again in {pause:.1?})", problem.replace(char::is_control, " "));
            thread::sleep(pause);
            attempt += 1;
        }
    }

    fn attempt(&self, body: &[u8]) -> Result<Reply, Failure> {
        let request =
            Request::post(&self.brief.url, body).header("content-type", "application/json");
        let (request, mut reader): (_, Box<dyn Reader>) = match self.brief.api {
            Api::Anthropic => (
                request.header("anthropic-version", "2023-06-01"),
                Box::<anthropic::Answer>::default(),
            ),
            Api::OpenAi => (request, Box::<openai::Answer>::default()),
        };
        let response = request.timeout(SILENCE).send().map_err(|error| match error.kind() {
            ErrorKind::Failed => passing(error),
            _ => Failure::Final(error),
        })?;
        if response.status() != 200 {
            return Err(self.refusal(response));
        }
        let is_stream =
            response.header("content-type").is_some_and(|kind| kind.contains("event-stream"));
        let body = BufReader::new(response.take(MAX_ANSWER));
        if is_stream {
            read_events(body, &mut *reader)?;
        } else {
            reader.whole(checked(serde_json::from_reader(body))?);
        }
        reader.finish().ok_or_else(|| passing("the model's answer was cut off"))
    }

    fn refusal(&self, response: Response) -> Failure {
        let (status, pause) = (response.status(), asked_pause(&response));
        let may_pass = match response.header("x-should-retry") {
            Some(advice) => advice == "true",
            None => matches!(status, 408 | 409 | 429 | 500..),
        };
        let mut body = Vec::new();
        response.take(8 << 10).read_to_end(&mut body).ok();
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = complaint(&answer).or_else(|| answer["detail"].as_str().map(str::to_owned));
        let said = said.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned());
        let problem = format!("the model's server answered {status}: {:.500}", said.trim());
        let prefix = match self.brief.api {
            Api::Anthropic => "ANTHROPIC",
            Api::OpenAi => "OPENAI",
        };
        Failure::Final(Error::failed(match status {
            _ if may_pass => return Failure::Passing(problem, pause),
            401 | 403 => format!("{problem}\n  fix: check {prefix}_API_KEY"),
            400 if said.contains("reasoning_effort") => {
                format!("{problem}\n  fix: pass --effort none, or name another --model")
            }
            404 => format!(
                "{problem}\n  fix: check --model and {prefix}_BASE_URL; it asked {}",
                self.brief.url
            ),
            _ => problem,
        }))
    }
}

/// Reads server-sent events. Their `data` says what they are, so their names are not needed.
fn read_events(body: impl BufRead, reader: &mut dyn Reader) -> Result<(), Failure> {
    let mut data = String::new();
    for line in body.lines() {
        let line =
            line.map_err(|error| passing(format!("the model's answer was cut off: {error}")))?;
        if let Some(more) = line.strip_prefix("data:") {
            data += more;
        } else if line.is_empty() {
            if !matches!(data.trim(), "" | "[DONE]") {
                reader.event(checked(serde_json::from_str(&data))?);
            }
            data.clear();
        }
    }
    Ok(())
}

/// Both APIs can report an error after they have answered 200.
fn checked(parsed: serde_json::Result<Value>) -> Result<Value, Failure> {
    let value =
        parsed.map_err(|error| passing(format!("the model's answer is not JSON: {error}")))?;
    complaint(&value)
        .map_or(Ok(value), |said| Err(passing(format!("the model's server failed: {said:.500}"))))
}

fn complaint(answer: &Value) -> Option<String> {
    let error = answer.get("error").filter(|error| !error.is_null())?;
    Some(error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned))
}

/// `Retry-After` holds seconds or a date. Both APIs may add a finer `retry-after-ms`.
fn asked_pause(response: &Response) -> Option<Duration> {
    let number = |name| response.header(name)?.trim().parse::<f64>().ok();
    let seconds =
        number("retry-after-ms").map(|millis| millis / 1000.0).or_else(|| number("retry-after"));
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(|| {
        let date = httpdate::parse_http_date(response.header("retry-after")?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
