//! MCP's messages on stdio. rmcp's own transport drops a line that is not JSON without a word.

use std::convert::Infallible;
use std::future;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::mpsc;

use crate::rpc::{self, MAX_MESSAGE, Outbox, Outgoing};

type Incoming = RxJsonRpcMessage<RoleServer>;

pub(super) struct Lines {
    pub(super) incoming: mpsc::Receiver<Incoming>,
    pub(super) outbox: Arc<Outbox>,
}

/// Passes on each message and answers each other line, until the input ends.
pub(super) async fn read(
    input: impl AsyncRead + Unpin,
    messages: &mpsc::Sender<Incoming>,
    outbox: &Outbox,
) {
    let mut input = BufReader::new(input);
    while let Ok(Some(line)) = rpc::read_line(&mut input, MAX_MESSAGE).await {
        match rpc::parse(line) {
            Ok(Some(message)) => _ = messages.send(message).await,
            Ok(None) => {}
            Err((id, error)) => outbox.send(Outgoing::Error { id: &id, error }),
        }
    }
}

impl Transport<RoleServer> for Lines {
    type Error = Infallible;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        self.outbox.send_line(serde_json::to_string(&message).map(|text| (text + "\n").into()));
        future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<Incoming> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
