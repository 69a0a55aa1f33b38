//! A command's connection to the session.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::os::unix::net;
use std::sync::Arc;

use bghost::{Error, JOURNAL_FILE, Record};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};

use super::{connect, launch::launch};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::rpc::{self, Hello, Message, Outgoing, PROTOCOL, Page, VERSION};

/// The calls that await their response. `None` once the session has gone.
type Pending = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Message>>>>>;

pub(crate) struct Client {
    writer: tokio::sync::Mutex<OwnedWriteHalf>,
    pending: Pending,
    incoming: tokio::sync::Mutex<mpsc::Receiver<Message>>,
    last_id: Cell<u64>,
}

impl Client {
    /// Connects, and starts the session if it is not running.
    pub(crate) async fn start(context: &Context) -> Result<Self> {
        if let Some(client) = Self::running(context).await? {
            return Ok(client);
        }
        Self::new(launch(context)?)?.greet().await?.ok_or_else(gone)
    }

    /// Connects if the session has ever had a task. After a crash this is what recovers it.
    pub(crate) async fn resume(context: &Context) -> Result<Option<Self>> {
        match context.session_folder().join(JOURNAL_FILE).exists() {
            true => Self::start(context).await.map(Some),
            false => Self::running(context).await,
        }
    }

    /// Connects in order to ask about the task `id`.
    pub(crate) async fn about(context: &Context, id: &str) -> Result<Self> {
        let unknown =
            || Failure::new(format!("no task has the ID `{id}`: this session has had no tasks"));
        Self::resume(context).await?.ok_or_else(unknown)
    }

    /// Connects if the session is running.
    pub(crate) async fn running(context: &Context) -> Result<Option<Self>> {
        match Self::of_any_version(context)? {
            Some(client) => client.greet().await,
            None => Ok(None),
        }
    }

    /// Connects if the session is running, whatever its version, which is enough to stop it.
    pub(crate) fn of_any_version(context: &Context) -> Result<Option<Self>> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        let folder = context.session_folder();
        match connect(&folder) {
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
            socket => {
                Self::new(socket.map_err(Error::io("reach the session in", &folder))?).map(Some)
            }
        }
    }

    fn new(socket: net::UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        // The session is about to be told this user's variables.
        if socket.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(Failure::new(
                "the session belongs to another user; set BGHOST_HOME to a folder of your own",
            ));
        }
        let (reader, writer) = socket.into_split();
        let pending = Pending::new(Mutex::new(Some(HashMap::new())));
        let (deliver, incoming) = mpsc::channel(4);
        tokio::spawn(dispatch(reader, pending.clone(), deliver));
        Ok(Self {
            writer: writer.into(),
            pending,
            incoming: incoming.into(),
            last_id: Cell::new(0),
        })
    }

    /// `None` if the session was just leaving.
    async fn greet(self) -> Result<Option<Self>> {
        let Some(answer) = self.exchange("initialize", json!({ "notifications": false })).await
        else {
            return Ok(None);
        };
        match serde_json::from_value::<Hello>(answer.result) {
            Ok(hello) if hello.version == VERSION && hello.protocol == PROTOCOL => Ok(Some(self)),
            other => Err(Failure::new(format!(
                "the session runs bghost {}, and this is {VERSION}\n\
                 fix: `bghost session stop` ends it with its tasks, or --session NAME starts another",
                other.map_or("of another version".to_owned(), |hello| hello.version),
            ))),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T> {
        let response = self.exchange(method, params).await.ok_or_else(gone)?;
        match response.error {
            Some(fault) => Err(fault.into()),
            None => decode(response.result),
        }
    }

    async fn exchange(&self, method: &str, params: impl Serialize) -> Option<Message> {
        self.last_id.update(|id| id + 1);
        let (id, (reply, response)) = (self.last_id.get(), oneshot::channel());
        self.pending.lock().as_mut()?.insert(id, reply);
        self.send(Outgoing::Request { id, method, params }).await?;
        response.await.ok()
    }

    async fn send(&self, message: Outgoing<'_, impl Serialize>) -> Option<()> {
        self.writer.lock().await.write_all(&message.to_line().ok()?).await.ok()
    }

    /// Answers a request of the session's.
    pub(crate) async fn reply(&self, id: &Value, result: impl Serialize) {
        self.send(Outgoing::Result { id, result }).await;
    }

    /// The next request or notification from the session. `None` once it has gone.
    pub(crate) async fn incoming(&self) -> Option<Message> {
        self.incoming.lock().await.recv().await
    }

    /// What has arrived already.
    pub(crate) fn try_incoming(&self) -> Option<Message> {
        self.incoming.try_lock().ok()?.try_recv().ok()
    }

    /// Waits until the session's process has gone.
    pub(crate) async fn closed(&self) {
        while self.incoming().await.is_some() {}
    }

    pub(crate) async fn list(&self) -> Result<Vec<Record>> {
        self.call("task/list", json!({})).await
    }

    /// Passes a task's output to `take`, page by page: up to its present end, or with `follow`
    /// until the task ends.
    pub(crate) async fn read_output(
        &self,
        id: &str,
        follow: bool,
        text: bool,
        mut take: impl AsyncFnMut(&Page) -> Result<()>,
    ) -> Result<()> {
        let mut offset = 0;
        loop {
            let params = json!({ "id": id, "offset": offset, "follow": follow, "text": text });
            let page: Page = self.call("task/output", params).await?;
            if !page.data.0.is_empty() {
                take(&page).await?;
            }
            if page.eof || (!follow && !page.more) {
                return Ok(());
            }
            offset = page.offset;
        }
    }
}

pub(crate) fn decode<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| Failure::new(format!("the session's answer makes no sense: {error}")))
}

fn gone() -> Failure {
    Failure::new(
        "the session ended before it answered; `bghost tasks` shows what became of its tasks",
    )
}

async fn dispatch(reader: OwnedReadHalf, pending: Pending, deliver: mpsc::Sender<Message>) {
    let mut reader = BufReader::with_capacity(128 << 10, reader);
    while let Ok(Some(Ok(line))) = rpc::read_line(&mut reader, u64::MAX).await
        && let Ok(message) = serde_json::from_slice::<Message>(&line)
    {
        match (&message.method, message.id.as_ref().map(Value::as_u64)) {
            (Some(method), _) if method == "queue/notification" => {}
            (Some(_), _) => _ = deliver.send(message).await,
            (None, id) => {
                let mut pending = pending.lock();
                // An error without an ID is about a message too long to read: the latest.
                let id = id.flatten().or_else(|| pending.as_ref()?.keys().max().copied());
                let reply = id.and_then(|id| pending.as_mut()?.remove(&id));
                reply.map(|reply| reply.send(message).ok());
            }
        }
    }
    pending.lock().take();
}
