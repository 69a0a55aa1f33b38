//! A WebSocket as a source, with one line for each message.

use std::fmt::Display;
use std::time::Duration;

use futures::StreamExt;
use http::Uri;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::clean::clean;
use super::source;
use crate::net::{self, DialError, Origin, Tls};
use crate::task::{Ending, Task};
use crate::{Cause, Error, Result};

const MAX_MESSAGE: usize = 1 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Address {
    url: Uri,
    pub(super) origin: Origin,
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let (scheme, rest) = text.trim().split_once("://")?;
            let url: Uri = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse().ok()?;
            Some(Self { origin: Origin::of(&url, ["ws", "wss"])?, url })
        };
        parse().ok_or_else(|| {
            Error::Invalid(format!("`{text:.200}` is not a WebSocket's URL; write it like wss://example.com/events, with no user"))
        })
    }

    fn failed(&self, problem: impl Display) -> Ending {
        Ending::failure(
            Cause::Error,
            format!("the WebSocket at {}: {problem}", self.origin.endpoint),
        )
    }

    pub(super) async fn listen(self, task: &Task) -> Result<(), Ending> {
        let stream = net::dial(task, &self.origin.endpoint).await.map_err(|error| match error {
            DialError::Denied(denial) => Ending::failure(Cause::Denied, denial),
            DialError::Failed(error) => self.failed(error),
        })?;
        let handshake = async {
            let transport =
                Tls::wrap(task, &self.origin, stream).await.map_err(|error| self.failed(error))?;
            let config = WebSocketConfig::default()
                .read_buffer_size(16 << 10)
                .max_message_size(Some(MAX_MESSAGE))
                .max_frame_size(Some(MAX_MESSAGE));
            let opened =
                tokio_tungstenite::client_async_with_config(&self.url, transport, Some(config))
                    .await;
            opened.map_err(|error| self.failed(error))
        };
        let (mut socket, _) = timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .map_err(|_| self.failed("it did not answer"))??;
        while let Some(message) = socket.next().await {
            match message.map_err(|error| self.failed(error))? {
                message @ (Message::Text(_) | Message::Binary(_)) => {
                    pass_on(task, &message.into_data()).await?
                }
                Message::Close(Some(frame)) => {
                    let said = format!("it closed with {} {}", frame.code, frame.reason);
                    return Err(match frame.code {
                        CloseCode::Normal => Ending {
                            result: Some(said.trim_end().to_owned())
                                .filter(|_| !frame.reason.is_empty()),
                            ..Ending::exit(0)
                        },
                        _ => self.failed(said.trim_end()),
                    });
                }
                Message::Close(None) => break,
                _ => {}
            }
        }
        Ok(())
    }
}

async fn pass_on(task: &Task, message: &[u8]) -> Result<(), Ending> {
    let message = [message.strip_suffix(b"\n").unwrap_or(message), b"\n"].concat();
    let line = clean(&message, false).trim_end_matches('\n').replace('\n', "\r") + "\n";
    source::pass_on(task, task.streams.keep(&message)?, line.into()).await;
    Ok(())
}
