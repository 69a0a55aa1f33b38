//! The methods, each a translation to one call on the host.

use std::sync::Arc;

use bghost::policy::closest;
use bghost::{Asker, Caller, Host, Notification, Record, Started, TaskId, TaskSpec};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::connection::{Connection, Peer};
use super::{
    Base64, CallerParams, Data, Fault, Hello, PROTOCOL, Page, QUEUE_PAGE, SessionStatus, VERSION,
};
use crate::hosting::StopOnDrop;

type Result<T> = std::result::Result<T, Fault>;

pub(super) const METHODS: [&str; 18] = [
    "initialize",
    "task/start",
    "task/respawn",
    "task/get",
    "task/list",
    "task/wait",
    "task/stop",
    "task/stop_all",
    "task/background",
    "task/remove",
    "task/send",
    "task/output",
    "queue/busy",
    "queue/idle",
    "queue/ack",
    "queue/read",
    "session/status",
    "session/stop",
];

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Reply {
    Empty {},
    Hello(Hello),
    Record(Arc<Record>),
    Records(Vec<Arc<Record>>),
    Page(Page),
    Notifications(Vec<Arc<Notification>>),
    Status(SessionStatus),
}

/// Declares the params of methods. A field that is not optional says so by its type.
macro_rules! params {
    ($($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name { $($(#[$meta])* $field: $type),* }
    )*};
}

params! {
    Nothing {}
    ById { id: String }
    Send { id: String, text: Option<String>, data: Option<Base64>, #[serde(default)] eof: bool }
    Output { id: String, #[serde(default)] offset: u64, #[serde(default)] follow: bool, text: Option<bool> }
    Ack { seq: u64 }
    Read { #[serde(default)] wait: bool }
    Slots { jobs: Option<usize> }
}

/// Unknown fields are let through here alone, so that any client can learn the host's version.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Initialize {
    prompts: bool,
    changes: bool,
    notifications: Option<bool>,
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T> {
    let params = match params {
        Value::Null => Value::Object(Default::default()),
        Value::Object(_) => params,
        _ => return Err(Fault::new(Fault::INVALID_PARAMS, "params must be an object")),
    };
    serde_path_to_error::deserialize(params)
        .map_err(|error| Fault::new(Fault::INVALID_PARAMS, error))
}

/// Takes one field out of `params`.
fn take(params: &mut Value, field: &str) -> Value {
    params.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default()
}

impl Connection {
    fn host(&self) -> &Host {
        &self.service.host
    }

    fn task(&self, params: Value) -> Result<TaskId> {
        Ok(self.host().find(&parse::<ById>(params)?.id)?)
    }

    pub(super) async fn call(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        request: Option<&Value>,
    ) -> Result<Reply> {
        let host = self.host();
        Ok(match method {
            "initialize" => Reply::Hello(self.initialize(parse(params)?)),
            "task/start" | "task/respawn" => {
                let started = Box::pin(self.start(method == "task/respawn", params)).await?;
                Reply::Record(Box::pin(self.accompany(started, request)).await)
            }
            "task/get" => Reply::Record(host.get(self.task(params)?)?),
            "task/wait" => Reply::Record(host.wait(self.task(params)?).await?),
            "task/stop" => Reply::Record(host.stop(self.task(params)?).await?),
            "task/background" => Reply::Record(host.move_to_background(self.task(params)?)?),
            "task/remove" => Reply::Record(host.remove(self.task(params)?)?),
            "task/send" => Reply::Record(self.send(parse(params)?).await?),
            "task/output" => Reply::Page(self.output(parse(params)?).await?),
            "queue/ack" => {
                host.acknowledge(parse::<Ack>(params)?.seq);
                Reply::Empty {}
            }
            "queue/read" => Reply::Notifications(self.read_queue(parse(params)?).await),
            "session/status" => Reply::Status(self.status(parse(params)?)),
            _ if METHODS.contains(&method) => {
                parse::<Nothing>(params)?;
                self.call_without_params(method).await
            }
            _ => {
                let hint = closest(method, METHODS)
                    .map(|near| format!("; did you mean {near}?"))
                    .unwrap_or_default();
                return Err(Fault::new(
                    Fault::NO_METHOD,
                    format!("no method is called {method:.64}{hint}"),
                ));
            }
        })
    }

    async fn call_without_params(&self, method: &str) -> Reply {
        match method {
            "task/list" => return Reply::Records(self.host().list()),
            "task/stop_all" => return Reply::Records(self.host().stop_all().await),
            "session/stop" => {
                self.service.stop_requested.notify_one();
                return Reply::Records(self.host().shut_down().await);
            }
            _ => self.settings.send_modify(|settings| settings.busy = method == "queue/busy"),
        }
        Reply::Empty {}
    }

    fn initialize(&self, params: Initialize) -> Hello {
        self.settings.send_modify(|settings| {
            settings.prompts = params.prompts;
            settings.mute = params.notifications == Some(false);
            if params.changes && !settings.changes {
                settings.changes = true;
                *self.changes.lock() = Some(self.host().changes());
            }
        });
        Hello { version: VERSION.to_owned(), protocol: PROTOCOL, enforced: self.host().enforced() }
    }

    async fn start(self: &Arc<Self>, again: bool, mut params: Value) -> Result<Started> {
        let about: CallerParams = parse(take(&mut params, "caller"))?;
        let mut caller = Caller::default();
        match (self.peer, about.variables) {
            // Never the session's own variables: those are of whoever happened to start it.
            (Peer::User(process), given) => {
                caller.is_user = true;
                caller.variables =
                    Some(given.map_or_else(|| variables_of(process), Vec::from_iter));
            }
            (Peer::Program, None) => {}
            // They would choose a command's toolchains, the proxy and the model's server.
            (Peer::Program, Some(_)) => {
                let problem =
                    "`caller.variables` is for a session; here tasks get those of `bghost serve`";
                return Err(Fault::new(Fault::INVALID_PARAMS, problem));
            }
        }
        caller.console = about.console;
        let prompts = about.prompts.unwrap_or(self.settings.borrow().prompts);
        caller.asker = prompts.then(|| self.clone() as Arc<dyn Asker>);
        if !again {
            return Ok(self.host().start_as(parse(params)?, caller).await?);
        }
        let id = self.task(serde_json::json!({ "id": take(&mut params, "id") }))?;
        Ok(self.host().respawn(id, parse::<TaskSpec>(params)?, caller).await?)
    }

    /// Stays with a task while it is in the foreground, and stops it if the client goes first.
    async fn accompany(&self, mut started: Started, request: Option<&Value>) -> Arc<Record> {
        let (id, console) = (started.record.id, started.console.take());
        if self.settings.borrow().changes {
            self.starters.lock().extend(request.map(|request| (id, request.clone())));
        }
        // Now, so that the client knows whose output the first `task/data` is.
        if console.is_some() {
            self.changed(&started.record, request);
        }
        let abandoned = StopOnDrop::new(self.host(), id);
        let forward = async {
            let Some(console) = &console else { return };
            while let Some((stream, bytes)) = console.next().await {
                self.notify("task/data", Data { id, stream, data: Base64(bytes.into()) });
                self.outbox.room().await;
            }
        };
        // The end counts as handed over only after the output, or a client that dies in between
        // would leave it unannounced.
        forward.await;
        let record = started.leave_foreground().await;
        abandoned.disarm();
        record
    }

    async fn send(&self, params: Send) -> Result<Arc<Record>> {
        let (host, id) = (self.host(), self.host().find(&params.id)?);
        if params.text.is_none() && params.data.is_none() && !params.eof {
            return Err(Fault::new(
                Fault::INVALID_PARAMS,
                "there is nothing to send; give text, data or eof",
            ));
        }
        if let Some(text) = params.text {
            host.send(id, text)?;
        }
        if let Some(Base64(bytes)) = params.data {
            host.write_input(id, bytes.into()).await?;
        }
        if params.eof {
            host.close_input(id)?;
        }
        Ok(host.get(id)?)
    }

    async fn output(&self, params: Output) -> Result<Page> {
        let id = self.host().find(&params.id)?;
        let mut reader = self.host().output(id, params.offset)?;
        let bytes = if params.follow { reader.follow().await? } else { reader.read()? };
        let text =
            (params.text != Some(false)).then(|| String::from_utf8_lossy(&bytes).into_owned());
        let (more, ended) = reader.ahead()?;
        Ok(Page { data: Base64(bytes), text, offset: reader.offset(), more, eof: ended && !more })
    }

    async fn read_queue(&self, params: Read) -> Vec<Arc<Notification>> {
        self.settings.send_modify(|settings| settings.reads_queue = true);
        let mut reader = self.reader.lock().await;
        let mut page = Vec::new();
        if params.wait {
            page.extend(reader.deliver().await);
        }
        page.extend(reader.queued(QUEUE_PAGE - page.len()));
        page
    }

    fn status(&self, params: Slots) -> SessionStatus {
        params.jobs.inspect(|jobs| self.host().set_slots(*jobs));
        let summary = self.host().summary();
        SessionStatus {
            pid: std::process::id(),
            version: VERSION.to_owned(),
            jobs: summary.slots,
            unfinished: summary.unfinished,
            unread: summary.unread,
        }
    }
}

/// The variables that a process was started with.
fn variables_of(process: Option<i32>) -> Vec<(String, String)> {
    let block = process
        .and_then(|pid| std::fs::read(format!("/proc/{pid}/environ")).ok())
        .unwrap_or_default();
    let settings = block
        .split(|byte| *byte == 0)
        .filter_map(|setting| str::from_utf8(setting).ok()?.split_once('='));
    settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
