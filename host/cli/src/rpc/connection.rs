//! One client: reading its messages, and sending it what it has not asked for.

use std::collections::HashMap;
use std::future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bghost::{Answer, Asker, Host, Notifications, Question, Record, TaskId};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{Notify, broadcast, oneshot, watch};

use super::outbox::Outbox;
use super::{Changed, Fault, MAX_MESSAGE, Message, Outgoing, TooLong, parse, read_line};

const MAX_OPEN_REQUESTS: usize = 100_000;
/// How long a new client has to say that it is busy, or wants no notifications, before they flow.
const GREETING: Duration = Duration::from_millis(200);

/// What all connections share.
pub(crate) struct Service {
    pub(crate) host: Host,
    /// A client has asked the session to end.
    pub(crate) stop_requested: Notify,
    /// Every task has ended, and the process is about to.
    pub(crate) ending: watch::Sender<bool>,
}

impl Service {
    pub(crate) fn new(host: Host) -> Arc<Self> {
        Self { host, stop_requested: Notify::new(), ending: watch::Sender::default() }.into()
    }
}

/// Who is at the other end.
#[derive(Clone, Copy)]
pub(crate) enum Peer {
    /// The user, who alone can reach a session's socket, with the ID of their process.
    User(Option<i32>),
    /// A program on stdio, which can only narrow the policy.
    Program,
}

pub(super) struct Connection {
    pub(super) service: Arc<Service>,
    pub(super) peer: Peer,
    pub(super) outbox: Outbox,
    pub(super) settings: watch::Sender<Settings>,
    /// The reader behind `queue/read`.
    pub(super) reader: tokio::sync::Mutex<Notifications>,
    /// Set by `initialize`, until the forwarder takes it.
    pub(super) changes: Mutex<Option<broadcast::Receiver<Arc<Record>>>>,
    /// For this client's unfinished tasks, the ID of the request that started each.
    pub(super) starters: Mutex<HashMap<TaskId, Value>>,
    questions: Mutex<HashMap<u64, oneshot::Sender<Value>>>,
    last_question: AtomicU64,
}

#[derive(Default)]
pub(super) struct Settings {
    greeted: bool,
    pub(super) prompts: bool,
    pub(super) changes: bool,
    /// It reads the queue by `queue/read`, or not at all.
    pub(super) mute: bool,
    pub(super) busy: bool,
    pub(super) reads_queue: bool,
}

/// Serves one client. Once its input ends, open requests go on until it is `gone`.
pub(crate) async fn serve(
    service: Arc<Service>,
    peer: Peer,
    reader: impl AsyncRead + Unpin,
    writer: impl AsyncWrite + Unpin,
    gone: impl Future<Output = ()>,
) {
    let connection = Arc::new(Connection {
        peer,
        outbox: Outbox::default(),
        settings: watch::Sender::default(),
        reader: service.host.notifications().into(),
        changes: Mutex::default(),
        starters: Mutex::default(),
        questions: Mutex::default(),
        last_question: AtomicU64::new(0),
        service,
    });
    let converse = async {
        tokio::select! {
            () = connection.answer(reader, gone) => {}
            () = connection.push_notifications() => {}
            () = connection.push_changes() => {}
        }
        connection.outbox.flushed().await;
    };
    tokio::select! {
        () = converse => {}
        Err(error) = connection.outbox.write_to(writer) => tracing::debug!(%error, "a client is gone"),
    }
}

impl Connection {
    async fn answer(
        self: &Arc<Self>,
        reader: impl AsyncRead + Unpin,
        gone: impl Future<Output = ()>,
    ) {
        let lines = futures::stream::unfold(BufReader::new(reader), |mut reader| async {
            Some((read_line(&mut reader, MAX_MESSAGE).await.ok()??, reader))
        });
        let mut lines = std::pin::pin!(lines);
        let mut open = FuturesUnordered::new();
        let mut ending = self.service.ending.subscribe();
        loop {
            tokio::select! {
                // Each request starts before the next is read, so they take effect in order.
                biased;
                Some(()) = open.next() => {}
                line = lines.next() => match line {
                    Some(line) => open.push(self.handle(line, open.len())),
                    None => break,
                },
                // A reader of the queue is left to take the last notifications, and then goes.
                _ = ending.wait_for(|ending| *ending).map(drop), if !self.settings.borrow().reads_queue => break,
            }
        }
        tokio::select! {
            biased;
            () = open.collect::<()>() => {}
            () = gone => {}
        }
    }

    async fn handle(self: &Arc<Self>, line: Result<Vec<u8>, TooLong>, open: usize) {
        let (id, answer) = match parse::<Message>(line) {
            Ok(None) => return,
            Ok(Some(Message { method: None, id, result, .. })) => {
                let question = id.and_then(|id| self.questions.lock().remove(&id.as_u64()?));
                question.map(|question| question.send(result));
                return;
            }
            Ok(Some(Message { id, .. })) if open >= MAX_OPEN_REQUESTS => (
                id,
                Err(Fault::new(
                    Fault::LIMIT,
                    format!("{MAX_OPEN_REQUESTS} requests are open already"),
                )),
            ),
            Ok(Some(Message { method: Some(method), id, params, .. })) => {
                self.settings
                    .send_if_modified(|settings| !std::mem::replace(&mut settings.greeted, true));
                let call = AssertUnwindSafe(self.call(&method, params, id.as_ref())).catch_unwind();
                let panicked = |_| {
                    Err(Fault::new(Fault::INTERNAL, "bghost panicked; see `bghost session logs`"))
                };
                let answer = call.await.unwrap_or_else(panicked);
                (id, answer)
            }
            Err((id, fault)) => (Some(id), Err(fault)),
        };
        match (&id, answer) {
            (Some(id), Ok(result)) => self.outbox.send(Outgoing::Result { id, result }),
            (Some(id), Err(error)) => self.outbox.send(Outgoing::Error { id, error }),
            (None, _) => {}
        }
    }

    pub(super) fn notify(&self, method: &str, params: impl Serialize) {
        self.outbox.send(Outgoing::Notification { method, params });
    }

    async fn push_notifications(&self) {
        let (mut settings, mut queue) =
            (self.settings.subscribe(), self.service.host.notifications());
        tokio::time::timeout(GREETING, settings.wait_for(|settings| settings.greeted)).await.ok();
        loop {
            self.outbox.room().await;
            settings.wait_for(|settings| !settings.mute && !settings.busy).await.ok();
            tokio::select! {
                biased;
                _ = settings.changed() => {}
                next = queue.deliver() => match next {
                    Some(notification) => self.notify("queue/notification", notification),
                    None => future::pending().await,
                },
            }
        }
    }

    async fn push_changes(&self) {
        self.settings.subscribe().wait_for(|settings| settings.changes).await.ok();
        let Some(mut changes) = self.changes.lock().take() else { return };
        while let Ok(record) = changes.recv().await {
            let mut starters = self.starters.lock();
            let request = if record.has_ended() {
                starters.remove(&record.id)
            } else {
                starters.get(&record.id).cloned()
            };
            self.changed(&record, request.as_ref());
        }
        // It has missed a change, and what it shows would be wrong from here on.
        self.outbox.cut_off();
    }

    pub(super) fn changed(&self, record: &Record, request: Option<&Value>) {
        self.notify("task/changed", Changed { record, request });
    }
}

impl Asker for Connection {
    fn ask(&self, question: Question) -> BoxFuture<'_, Answer> {
        let id = self.last_question.fetch_add(1, Ordering::Relaxed);
        let (reply, answer) = oneshot::channel();
        let mut questions = self.questions.lock();
        questions.retain(|_, reply| !reply.is_closed());
        questions.insert(id, reply);
        self.outbox.send(Outgoing::Request { id, method: "permission/request", params: question });
        // Anything but a clear answer is a no.
        let read = |answer: Result<Value, _>| {
            answer.ok().and_then(|answer| serde_json::from_value(answer).ok())
        };
        answer.map(move |answer| read(answer).unwrap_or(Answer::RejectOnce)).boxed()
    }
}
