//! What waits to be written to one client.

use std::io;

use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use super::Outgoing;

/// Streams of output and notifications pause while this much waits.
const PAUSE_AT: usize = 256 << 10;
/// A client that lets this much pile up has stopped reading, and is cut off.
const CUT_OFF_AT: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Outbox(watch::Sender<State>);

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    /// What the writer has taken and not yet written.
    writing: usize,
    cut_off: bool,
}

impl Outbox {
    pub(crate) fn send(&self, message: Outgoing<'_, impl Serialize>) {
        self.send_line(message.to_line());
    }

    pub(crate) fn send_line(&self, line: serde_json::Result<Vec<u8>>) {
        match line {
            Ok(line) => self.0.send_modify(|state| match state.waiting.len() < CUT_OFF_AT {
                true => state.waiting.extend(line),
                false => state.cut_off = true,
            }),
            Err(error) => {
                tracing::error!(%error, "a message cannot be encoded");
                self.cut_off();
            }
        }
    }

    pub(crate) fn cut_off(&self) {
        self.0.send_modify(|state| state.cut_off = true);
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.0.subscribe().wait_for(condition).await.ok();
    }

    pub(crate) async fn room(&self) {
        self.until(|state| state.waiting.len() < PAUSE_AT).await;
    }

    pub(crate) async fn flushed(&self) {
        self.until(|state| state.waiting.is_empty() && state.writing == 0).await;
    }

    /// Writes until the client is gone or cut off.
    pub(crate) async fn write_to(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let write = async {
            loop {
                self.until(|state| !state.waiting.is_empty()).await;
                let mut bytes = Vec::new();
                self.0.send_modify(|state| {
                    bytes = std::mem::take(&mut state.waiting);
                    state.writing = bytes.len();
                });
                writer.write_all(&bytes).await?;
                writer.flush().await?;
                self.0.send_modify(|state| state.writing = 0);
            }
        };
        tokio::select! {
            failed = write => failed,
            () = self.until(|state| state.cut_off) => Err(io::Error::other("the client does not read what it is sent")),
        }
    }
}
