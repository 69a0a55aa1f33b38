//! JSON-RPC 2.0, one message a line: the shapes that the session and its clients share.

mod connection;
mod framing;
mod methods;
mod outbox;
mod schema;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use base64::prelude::*;
use bghost::{Error, Record, Stream, TaskId, Terminals};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::connection::{Peer, Service, serve};
pub(crate) use self::framing::{MAX_MESSAGE, TooLong, parse, read_line};
pub(crate) use self::outbox::Outbox;
pub(crate) use self::schema::schema;
use crate::failure::{self, Failure};

/// Rises when a change to the messages would confuse an older client.
pub(crate) const PROTOCOL: u32 = 1;
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long a client has to read its last answers.
pub(crate) const FAREWELL: Duration = Duration::from_secs(1);
/// The most notifications that one `queue/read` returns.
pub(crate) const QUEUE_PAGE: usize = 500;

/// A request, a notification or a response, as it arrives.
#[derive(Debug, Deserialize)]
pub(crate) struct Message {
    pub(crate) id: Option<Value>,
    pub(crate) method: Option<String>,
    #[serde(default)]
    pub(crate) params: Value,
    #[serde(default)]
    pub(crate) result: Value,
    pub(crate) error: Option<Fault>,
}

/// A message as it is sent.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Outgoing<'a, T> {
    Request { id: u64, method: &'a str, params: T },
    Notification { method: &'a str, params: T },
    Result { id: &'a Value, result: T },
    Error { id: &'a Value, error: T },
}

impl<T: Serialize> Outgoing<'_, T> {
    pub(crate) fn to_line(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Envelope<M> {
            jsonrpc: &'static str,
            #[serde(flatten)]
            message: M,
        }
        let mut line = serde_json::to_vec(&Envelope { jsonrpc: "2.0", message: self })?;
        line.push(b'\n');
        Ok(line)
    }
}

/// The error in a response.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Fault {
    code: i32,
    message: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    data: Value,
}

impl Fault {
    pub(crate) const PARSE: i32 = -32700;
    pub(crate) const INVALID_REQUEST: i32 = -32600;
    pub(crate) const NO_METHOD: i32 = -32601;
    pub(crate) const INVALID_PARAMS: i32 = -32602;
    pub(crate) const INTERNAL: i32 = -32603;
    const UNKNOWN_TASK: i32 = -32001;
    const DENIED: i32 = -32002;
    const PLUGIN: i32 = -32003;
    const POLICY: i32 = -32004;
    const STATE: i32 = -32005;
    pub(crate) const LIMIT: i32 = -32006;

    pub(crate) fn new(code: i32, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), data: Value::Null }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Denied(denial) => {
                return Self { data: serde_json::json!(denial), ..Self::new(Self::DENIED, &error) };
            }
            Error::UnknownTask(_) => Self::UNKNOWN_TASK,
            Error::Plugin(_) => Self::PLUGIN,
            Error::Policy(_) => Self::POLICY,
            Error::State(_) => Self::STATE,
            Error::Limit(_) => Self::LIMIT,
            Error::Invalid(_) => Self::INVALID_PARAMS,
            _ => Self::INTERNAL,
        };
        Self::new(code, error)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let code = match fault.code {
            Fault::DENIED => failure::DENIED,
            Fault::INVALID_PARAMS => failure::USAGE,
            _ => failure::CANNOT_RUN,
        };
        Self { code, message: fault.message }
    }
}

/// Bytes, as Base64.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct Base64(pub(crate) Vec<u8>);

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl Serialize for Base64 {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

/// The `caller` of `task/start` and `task/respawn`: what is about the caller and not the task.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CallerParams {
    /// What `Env` rules choose from.
    pub(crate) variables: Option<BTreeMap<String, String>>,
    /// Asks for a foreground task's output as `task/data`.
    pub(crate) console: Option<Terminals>,
    /// Overrides what `initialize` said about answering questions.
    pub(crate) prompts: Option<bool>,
}

/// The params of `task/data`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Data {
    pub(crate) id: TaskId,
    pub(crate) stream: Stream,
    pub(crate) data: Base64,
}

/// The result of `task/output`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Page {
    pub(crate) data: Base64,
    /// The same bytes, for clients that want only text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) text: Option<String>,
    /// Where the next page begins.
    pub(crate) offset: u64,
    /// More can be read without waiting.
    pub(crate) more: bool,
    /// The task has ended and nothing follows.
    pub(crate) eof: bool,
}

/// The result of `initialize`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Hello {
    pub(crate) version: String,
    pub(crate) protocol: u32,
    #[serde(default)]
    pub(crate) enforced: Vec<String>,
}

/// The result of `session/status`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SessionStatus {
    pub(crate) pid: u32,
    pub(crate) version: String,
    pub(crate) jobs: usize,
    pub(crate) unfinished: usize,
    pub(crate) unread: usize,
}

/// The params of `task/changed`.
#[derive(Serialize, JsonSchema)]
struct Changed<'a> {
    #[serde(flatten)]
    record: &'a Record,
    /// The ID of this client's request that started the task.
    request: Option<&'a Value>,
}
