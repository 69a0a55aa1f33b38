//! One call of a tool, with the questions that its task asks on the way.
//!
//! Under 2025-11-25 a question is a request to the client. Under 2026-07-28 the call returns it, and
//! is paused until the client repeats the call with the answer.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use bghost::{Answer, Asker, Caller, Kind, Question, Record, TaskSpec};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ElicitRequest, ElicitRequestParams,
    InputRequest, InputRequiredResult, ProtocolVersion,
};
use rmcp::service::RequestHandle;
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::tools::{self, Request};
use super::{Call, Server, report, tasks};
use crate::hosting::StopOnDrop;
use crate::show;

/// The calls that may wait for an answer, and for how long. Past either, the oldest is stopped.
const MAX_PAUSED: usize = 64;
const PATIENCE: Duration = Duration::from_secs(3600);
/// The key of the one question in a paused call, and of the one field in its form.
const ANSWER: &str = "answer";

type Asked = (Question, oneshot::Sender<Answer>);

/// A task on its way to its end or to the background. Dropping it stops the task.
struct Start {
    record: BoxFuture<'static, bghost::Result<Arc<Record>>>,
    questions: mpsc::Receiver<Asked>,
    /// The tool and its arguments.
    call: Value,
}

#[derive(Default, Clone)]
pub(super) struct Paused(Arc<Mutex<VecDeque<PausedCall>>>);

struct PausedCall {
    state: String,
    start: Start,
    reply: oneshot::Sender<Answer>,
}

impl Paused {
    /// Returns what the client must show to resume it.
    fn add(&self, start: Start, reply: oneshot::Sender<Answer>) -> String {
        let state = format!("{:016x}", RandomState::new().hash_one(0));
        let mut calls = self.0.lock();
        calls.truncate(MAX_PAUSED - 1);
        calls.push_front(PausedCall { state: state.clone(), start, reply });
        let (paused, expired) = (self.clone(), state.clone());
        tokio::spawn(tokio::time::sleep(PATIENCE).map(move |()| drop(paused.take(&expired))));
        state
    }

    fn take(&self, state: &str) -> Option<PausedCall> {
        let mut calls = self.0.lock();
        calls.iter().position(|call| call.state == state).and_then(|at| calls.remove(at))
    }
}

struct Relay(mpsc::Sender<Asked>);

impl Asker for Relay {
    fn ask(&self, question: Question) -> BoxFuture<'_, Answer> {
        Box::pin(async move {
            let (reply, answer) = oneshot::channel();
            self.0.send((question, reply)).await.ok();
            answer.await.unwrap_or(Answer::RejectOnce)
        })
    }
}

impl Server {
    pub(super) async fn answer(
        &self,
        request: CallToolRequestParams,
        call: &Call,
    ) -> Result<CallToolResponse, ErrorData> {
        let made = json!([request.name, request.arguments.as_ref().filter(|it| !it.is_empty())]);
        if let Some(state) = &request.request_state {
            let expired = || {
                ErrorData::invalid_params(
                    "the call is no longer waiting for an answer; make it again",
                    None,
                )
            };
            let PausedCall { start, reply, .. } = self
                .paused
                .take(state)
                .filter(|paused| paused.start.call == made)
                .ok_or_else(expired)?;
            reply
                .send(read_answer(request.input_responses.as_ref().and_then(|all| all.get(ANSWER))))
                .ok();
            return Ok(self.accompany(start, call).await);
        }
        let unknown =
            || ErrorData::invalid_params(format!("no tool is called {:.64}", request.name), None);
        let wanted =
            tools::request(&self.host, &request.name, request.arguments.unwrap_or_default())
                .ok_or_else(unknown)?;
        let result = match wanted {
            Ok(Request::Start(spec)) => {
                return Ok(self.accompany(self.start(*spec, made, call), call).await);
            }
            Ok(Request::Stop { id, only_schedule }) => self.stop(&id, only_schedule).await,
            Ok(Request::Wait(id, patience)) => self.wait(id.as_deref(), patience).await,
            Ok(Request::List { only_schedules }) => Ok(report::list(&self.host, only_schedules)),
            Err(problem) => Ok(report::error(problem)),
        };
        Ok(result.unwrap_or_else(report::error).into())
    }

    fn start(&self, spec: TaskSpec, made: Value, call: &Call) -> Start {
        let (host, (relay, questions), mut caller) =
            (self.host.clone(), mpsc::channel(1), Caller::default());
        let can_answer = call
            .client_capabilities()
            .and_then(|it| it.elicitation)
            .is_some_and(|it| it.supports_form());
        caller.asker = can_answer.then(|| Arc::new(Relay(relay)) as Arc<dyn Asker>);
        let record = async move {
            let started = host.start_as(spec, caller).await?;
            let abandoned = StopOnDrop::new(&host, started.record.id);
            let record = started.leave_foreground().await;
            abandoned.disarm();
            Ok(record)
        };
        Start { record: record.boxed(), questions, call: made }
    }

    async fn accompany(&self, mut start: Start, call: &Call) -> CallToolResponse {
        let is_modern = call
            .protocol_version()
            .is_some_and(|it| it.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        let record = loop {
            let (question, mut reply) = tokio::select! {
                record = &mut start.record => break record,
                Some(asked) = start.questions.recv() => asked,
            };
            let form = form_for(&question);
            if is_modern {
                let requests =
                    [(ANSWER.to_owned(), InputRequest::Elicitation(ElicitRequest::new(form)))];
                return InputRequiredResult::new(
                    Some(requests.into()),
                    Some(self.paused.add(start, reply)),
                )
                .into();
            }
            tokio::select! {
                answer = elicit(&call.peer, form) => {
                    reply.send(read_answer(answer.as_ref())).ok();
                }
                // The task has ended, as by its timeout.
                () = reply.closed() => {}
            }
        };
        let takes_tasks =
            is_modern && call.client_capabilities().is_some_and(|it| it.supports_tasks());
        match record {
            Ok(record) if !record.background => report::ended(&record).into(),
            Ok(record) if takes_tasks && record.kind == Kind::Job => tasks::created(&record).into(),
            Ok(record) => report::started(&record).into(),
            Err(error) => report::error(error).into(),
        }
    }

    async fn stop(&self, id: &str, only_schedule: bool) -> bghost::Result<CallToolResult> {
        let id = self.host.find(id)?;
        if only_schedule && self.host.get(id)?.kind != Kind::Schedule {
            return Ok(report::error(format!("task {id} is no schedule; TaskStop stops any task")));
        }
        self.host.stop(id).await?;
        // Waiting takes its end, which the caller need not hear twice.
        Ok(report::text(show::outcome(&*self.host.wait(id).await?)))
    }

    async fn wait(&self, id: Option<&str>, patience: Duration) -> bghost::Result<CallToolResult> {
        let waited = tokio::time::timeout(patience, async {
            if let Some(id) = id {
                return Ok(report::ended(&*self.host.wait(self.host.find(id)?).await?));
            }
            let (_reading, mut changes) = (self.queue.read().await, self.host.changes());
            loop {
                if let Some(news) = report::take_news(&self.host) {
                    return Ok(report::text(news));
                } else if self.host.summary().unfinished == 0 {
                    return Ok(report::text(
                        "No task is running, so there is nothing to wait for.",
                    ));
                }
                // The last task may end without a notification, if another call is waiting for it.
                let mut queue = self.host.notifications();
                tokio::select! {
                    _ = queue.deliver() => {}
                    _ = changes.recv() => {}
                }
            }
        });
        waited.await.unwrap_or_else(|_| {
            Ok(report::text("Nothing has happened in that time, and the tasks go on."))
        })
    }
}

/// Asks the client. If this is dropped first, the client is told to take the question down.
async fn elicit(peer: &Peer<RoleServer>, form: ElicitRequestParams) -> Option<Value> {
    struct Withdraw(Option<RequestHandle<RoleServer>>);

    impl Drop for Withdraw {
        fn drop(&mut self) {
            self.0.take().map(|question| tokio::spawn(question.cancel(None)));
        }
    }

    let sent = peer.send_cancellable_request(ElicitRequest::new(form).into(), Default::default());
    let mut open = Withdraw(sent.await.ok());
    let answer = (&mut open.0.as_mut()?.rx).await;
    open.0 = None;
    Some(json!(answer.ok()?.ok()?))
}

fn form_for(question: &Question) -> ElicitRequestParams {
    let reason =
        question.reason.as_ref().map(|reason| format!("\nIts reason: \"{}\"", show::line(reason)));
    let message = format!(
        "{} asks for {}{}",
        show::line(&question.plugin),
        show::line(&question.request),
        reason.unwrap_or_default()
    );
    let answers =
        [Answer::AllowOnce, Answer::AllowAlways, Answer::RejectOnce, Answer::RejectAlways];
    let field = json!({"type": "string", "title": "Allow it?", "enum": answers});
    let schema = json!({"type": "object", "properties": {ANSWER: field}, "required": [ANSWER]});
    let requested_schema = serde_json::from_value(schema).expect("it is such a schema");
    ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema }
}

/// Anything but a clear answer is a no.
fn read_answer(result: Option<&Value>) -> Answer {
    let accepted = result.filter(|result| result["action"] == "accept");
    accepted
        .and_then(|result| serde_json::from_value(result["content"][ANSWER].clone()).ok())
        .unwrap_or(Answer::RejectOnce)
}
