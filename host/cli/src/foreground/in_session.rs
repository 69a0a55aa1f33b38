//! A foreground task in the session, from where it can be moved to the background.

use std::cell::{Cell, RefCell};
use std::future;
use std::io::{self, Write};
use std::pin::pin;

use bghost::{Answer, Question, Record, TaskId};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::Signals;
use super::stdio::{Screen, Stdin, write_failure};
use super::terminal::{CTRL_B, Terminal};
use crate::context::Context;
use crate::failure::{Failure, Result, STOPPED};
use crate::rpc::{Base64, Data, Message};
use crate::session::{Client, decode};
use crate::show;

/// The lines that may be typed ahead of a task that is not reading.
const TYPE_AHEAD: usize = 4096;

struct Companion<'a> {
    client: &'a Client,
    terminal: Option<Terminal>,
    screen: Screen,
    /// Known once the session has accepted the task.
    task: watch::Sender<Option<TaskId>>,
    /// The ID of the request whose question is on the screen.
    question: RefCell<Option<Value>>,
    /// Ctrl+B was pressed, so no further question is shown.
    leaving: Cell<bool>,
}

/// Calls `method`, which starts a foreground task, and stays with the task until it ends or moves.
pub(crate) async fn run_in_session(
    context: &Context,
    client: &Client,
    method: &str,
    params: Value,
    signals: &mut Signals,
) -> Result<u8> {
    let companion = Companion {
        client,
        terminal: Terminal::take(),
        screen: Screen::new(),
        task: watch::Sender::new(None),
        question: RefCell::new(None),
        leaving: Cell::new(false),
    };
    let (typed, to_send) = mpsc::channel(if companion.terminal.is_some() { TYPE_AHEAD } else { 1 });
    let interrupt = async {
        signals.next().await;
        companion.leaving.set(true);
        let task = *companion.task.borrow();
        if let Some(id) = task {
            // The first signal asks, and the second does not wait. Hanging up stops the task too.
            let stop = async {
                (
                    client.call::<Value>("task/stop", json!({ "id": id })).await,
                    future::pending::<()>().await,
                )
            };
            tokio::select! { _ = stop => {}, _ = signals.next() => {} }
        }
    };
    let record = tokio::select! {
        record = companion.follow(method, params) => record,
        () = interrupt => Err(Failure::silent(STOPPED)),
        () = companion.read_input(typed) => unreachable!("it reads until it is dropped"),
        () = companion.send_input(to_send) => unreachable!("it sends until it is dropped"),
    };
    if companion.question.take().is_some()
        || (companion.leaving.get() && companion.terminal.is_some())
    {
        writeln!(io::stderr()).ok();
    }
    drop(companion);
    let record = record?;
    if record.background {
        show::note(&format!(
            "{} goes on in the background; `bghost attach {}` returns to it",
            record.name, record.id
        ));
        return show::started(&record, context.json).map(|()| 0);
    }
    show::foreground_end(&record, context.json).map(|()| record.exit_status())
}

impl Companion<'_> {
    async fn follow(&self, method: &str, params: Value) -> Result<Record> {
        let mut response = pin!(self.client.call::<Record>(method, params));
        let record = loop {
            tokio::select! {
                record = &mut response => break record,
                Some(message) = self.client.incoming() => self.handle(message).await?,
            }
        };
        while let Some(message) = self.client.try_incoming() {
            self.handle(message).await?;
        }
        record
    }

    async fn handle(&self, message: Message) -> Result<()> {
        match (message.method.as_deref(), message.id) {
            (Some("task/data"), _) => {
                let Data { stream, data, .. } = decode(message.params)?;
                self.screen.show(stream, &data.0).await.map_err(write_failure)?;
            }
            (Some("task/changed"), _) => {
                let record: Record = decode(message.params)?;
                self.terminal.iter().filter(|_| record.pty).for_each(Terminal::pass_keys);
                self.task.send_replace(Some(record.id));
            }
            (Some("permission/request"), Some(id)) if !self.leaving.get() => match &self.terminal {
                Some(terminal) => {
                    terminal.ask(&decode::<Question>(message.params)?);
                    self.question.replace(Some(id));
                }
                None => self.client.reply(&id, Answer::RejectOnce).await,
            },
            _ => {}
        }
        Ok(())
    }

    async fn task_id(&self) -> Option<TaskId> {
        *self.task.subscribe().wait_for(Option::is_some).await.ok()?
    }

    /// Passes on what is typed, an empty piece for its end, and acts on answers and Ctrl+B.
    async fn read_input(&self, typed: mpsc::Sender<Bytes>) {
        let mut stdin = Stdin::new();
        loop {
            let keys = stdin.read().await;
            let at_end = keys.is_empty();
            match &self.terminal {
                Some(_) if keys.contains(&CTRL_B) => break self.move_to_background().await,
                Some(terminal) if self.question.borrow().is_some() => {
                    if let Some(answer) = terminal.answer(&keys)
                        && let Some(id) = self.question.take()
                    {
                        self.client.reply(&id, answer).await;
                    }
                }
                _ => _ = typed.send(keys).await,
            }
            // After Ctrl+D a terminal can still be read, for answers and Ctrl+B.
            if at_end && (self.terminal.is_none() || !Terminal::is_available()) {
                break;
            }
        }
        future::pending().await
    }

    async fn move_to_background(&self) {
        self.leaving.set(true);
        let before_start = self.task.borrow().is_none();
        if before_start && let Some(id) = self.question.take() {
            self.client.reply(&id, Answer::RejectOnce).await;
        }
        let id = self.task_id().await;
        if let Err(failure) =
            self.client.call::<Value>("task/background", json!({ "id": id })).await
        {
            failure.report();
        }
    }

    async fn send_input(&self, mut typed: mpsc::Receiver<Bytes>) {
        let id = self.task_id().await;
        while let Some(bytes) = typed.recv().await {
            let params = json!({ "id": id, "eof": bytes.is_empty(), "data": Base64(bytes.into()) });
            // It fails only when the task has no use for more.
            self.client.call::<Value>("task/send", params).await.ok();
        }
        future::pending().await
    }
}
