//! Reading messages, one a line.

use std::io;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::Fault;

pub(crate) const MAX_MESSAGE: u64 = 4 << 20;

pub(crate) struct TooLong;

/// The next line. `Ok(None)` at the end of the stream; `Some(Err(TooLong))` for a line of more than
/// `most` bytes, which is skipped without being kept.
pub(crate) async fn read_line(
    reader: &mut (impl AsyncBufRead + Unpin),
    most: u64,
) -> io::Result<Option<Result<Vec<u8>, TooLong>>> {
    let (mut line, mut whole) = (Vec::new(), true);
    while (&mut *reader).take(most).read_until(b'\n', &mut line).await? as u64 == most
        && !line.ends_with(b"\n")
    {
        line.clear();
        whole = false;
    }
    Ok(if whole { (!line.is_empty()).then_some(Ok(line)) } else { Some(Err(TooLong)) })
}

/// `None` for a blank line. An error comes with the ID to answer under.
pub(crate) fn parse<M: DeserializeOwned>(
    line: Result<Vec<u8>, TooLong>,
) -> Result<Option<M>, (Value, Fault)> {
    let invalid =
        |id: &Value, message: &str| (id.clone(), Fault::new(Fault::INVALID_REQUEST, message));
    let line =
        line.map_err(|TooLong| invalid(&Value::Null, "a message may be 4MiB long at most"))?;
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let value: Value = serde_json::from_slice(&line)
        .map_err(|error| (Value::Null, Fault::new(Fault::PARSE, format!("not JSON: {error}"))))?;
    let id = value["id"].clone();
    let problem = if !value.is_object() {
        "a message is one JSON object on one line; batches are not supported"
    } else if value["jsonrpc"] != "2.0" {
        r#"a message needs "jsonrpc": "2.0""#
    } else if value["method"].is_null() && value.get("result").or(value.get("error")).is_none() {
        "a request needs a method"
    } else {
        return serde_json::from_value(value)
            .map(Some)
            .map_err(|error| invalid(&id, &error.to_string()));
    };
    Err(invalid(&id, problem))
}
