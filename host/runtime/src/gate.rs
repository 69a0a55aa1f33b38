//! The one place where a task's requests are decided, asked and recorded.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Answers;
use crate::host::Shared;
use crate::policy::{Decision, Denial, Effect, Grant, Request, Verdict, Why};
use crate::streams::Streams;
use crate::watched::Watched;
use crate::{Status, TaskId};

/// The denials that a record lists. Further ones are counted.
const MAX_DENIALS: usize = 100;
/// The different requests of one task that the journal lists.
const MAX_RECORDED: usize = 10_000;

/// Someone who can answer a foreground task's questions.
pub trait Asker: Send + Sync + 'static {
    /// Puts the question. The future is dropped if the task ends or moves to the background first.
    fn ask(&self, question: Question) -> BoxFuture<'_, Answer>;
}

/// A request that no rule settles.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    /// The task that asks.
    pub task: TaskId,
    /// The name of its plugin.
    pub plugin: String,
    /// The request, written as a rule.
    pub request: String,
    /// The reason that the plugin's manifest gives. These are the plugin's words, not the host's.
    pub reason: Option<String>,
}

/// The answer to a [`Question`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Yes, for this task.
    AllowOnce,
    /// Yes, whenever this plugin asks in this workspace.
    AllowAlways,
    /// No, for this task.
    RejectOnce,
    /// No, whenever this plugin asks in this workspace.
    RejectAlways,
}

pub(crate) struct Gate {
    task: TaskId,
    plugin: String,
    host: Arc<Shared>,
    grant: Arc<Grant>,
    streams: Arc<Streams>,
    answers: Option<Answers>,
    /// Held while a question is open, so that a task puts one at a time.
    turn: tokio::sync::Mutex<()>,
    state: Watched<State>,
}

#[derive(Default)]
struct State {
    /// Gone once the task is in the background.
    asker: Option<Arc<dyn Asker>>,
    answered: Vec<(Request, bool)>,
    denials: Vec<Denial>,
    denials_dropped: u64,
    /// Hashes of the decisions that are recorded already.
    recorded: HashSet<u64, RandomState>,
}

impl Gate {
    pub(crate) fn new(
        host: Arc<Shared>,
        task: TaskId,
        plugin: String,
        grant: impl Into<Arc<Grant>>,
        streams: Arc<Streams>,
        asker: Option<Arc<dyn Asker>>,
    ) -> Self {
        let state = Watched::new(State { asker, ..State::default() });
        let turn = Default::default();
        Self { task, plugin, host, grant: grant.into(), streams, answers: None, turn, state }
    }

    pub(crate) fn grant(&self) -> &Arc<Grant> {
        &self.grant
    }

    /// Narrows the grant, before the task starts.
    pub(crate) fn narrow(mut self, change: impl FnOnce(Grant) -> Grant) -> Self {
        let grant = Arc::into_inner(self.grant).expect("only a task that runs shares its grant");
        self.grant = change(grant).into();
        self
    }

    /// Keeps "always" answers in `answers`.
    pub(crate) fn remembering(mut self, answers: Option<Answers>) -> Self {
        self.answers = answers;
        self
    }

    /// What the user has told a task also holds for its child.
    pub(crate) fn inherit_answers(&self, parent: &Self) {
        let answered = parent.state.lock().answered.clone();
        self.state.lock().answered = answered;
    }

    /// From now on nothing is asked, and an open question is denied.
    pub(crate) fn stop_asking(&self) {
        self.state.update(|state| state.asker = None);
    }

    /// Decides a request, asks about it if need be, and records the outcome.
    pub(crate) async fn permit(&self, request: &Request) -> Result<(), Denial> {
        self.permit_noting(request, None).await
    }

    /// Permits a request that needs no rule, for the reason `why`.
    pub(crate) async fn permit_implied(&self, request: &Request, why: Why) -> Result<(), Denial> {
        match self.grant.decide_implied(request, why) {
            Decision { verdict: Verdict::Allow, why } => self.record(request, &why, None),
            _ => self.permit(request).await?,
        }
        Ok(())
    }

    /// Permits each command in a script. If a rule denies one, nothing is asked about the others.
    pub(crate) async fn permit_script(&self, script: &str, typed: bool) -> Result<(), Denial> {
        let mut requests = self.grant.script_requests(script, typed);
        requests.sort_by_cached_key(|request| self.decide(request).verdict);
        for request in &requests {
            self.permit(request).await?;
        }
        Ok(())
    }

    /// As [`Self::permit`], with a `note` for the reason of a denial.
    pub(crate) async fn permit_noting(
        &self,
        request: &Request,
        note: Option<&str>,
    ) -> Result<(), Denial> {
        let mut decision = self.decide(request);
        if decision.verdict == Verdict::Ask {
            decision = Box::pin(self.ask(request)).await;
        }
        match decision.verdict {
            Verdict::Allow => {
                self.record(request, &decision.why, None);
                Ok(())
            }
            Verdict::Ask | Verdict::Deny => Err(self.refuse_noting(request, &decision.why, note)),
        }
    }

    /// Whether `request` would go ahead without a question. It records nothing, so it may shape
    /// what a guest is shown, but never let an effect through.
    pub(crate) fn would_allow(&self, request: &Request) -> bool {
        self.decide(request).verdict == Verdict::Allow
    }

    /// Records that `request` failed.
    pub(crate) fn refuse(&self, request: &Request, why: &Why) -> Denial {
        self.refuse_noting(request, why, None)
    }

    fn refuse_noting(&self, request: &Request, why: &Why, note: Option<&str>) -> Denial {
        let mut denial = why.denial(request, self.grant.places());
        denial.reason.extend(note.map(|note| format!("; {note}")));
        self.record(request, why, Some(&denial));
        denial
    }

    /// Lists a child's denials as this task's too. The journal has them already.
    pub(crate) fn adopt_denials(&self, (denials, dropped): (Vec<Denial>, u64)) {
        let mut state = self.state.lock();
        state.denials_dropped += dropped;
        for denial in denials {
            match state.denials.len() {
                _ if state.denials.contains(&denial) => {}
                ..MAX_DENIALS => state.denials.push(denial),
                _ => state.denials_dropped += 1,
            }
        }
    }

    pub(crate) fn has_denied(&self) -> bool {
        !self.state.lock().denials.is_empty()
    }

    /// The denials so far, and the number left out.
    pub(crate) fn denials(&self) -> (Vec<Denial>, u64) {
        let state = self.state.lock();
        (state.denials.clone(), state.denials_dropped)
    }

    /// The grant's decision, with what the user has answered during this task.
    pub(crate) fn decide(&self, request: &Request) -> Decision {
        let decision = self.grant.decide(request);
        if decision.verdict != Verdict::Ask {
            return decision;
        }
        let state = self.state.lock();
        let settles = |(earlier, yes): &&(Request, bool)| {
            earlier == request || (*yes && includes(earlier, request, &decision.why))
        };
        state.answered.iter().find(settles).map_or(decision.clone(), |(_, yes)| answered(*yes))
    }

    async fn ask(&self, request: &Request) -> Decision {
        let _turn = self.turn.lock().await;
        let open = self.decide(request);
        let asker = self.state.lock().asker.clone();
        let Some(asker) = asker.filter(|_| open.verdict == Verdict::Ask) else { return open };
        let question = Question {
            task: self.task,
            plugin: self.plugin.clone(),
            request: request.spell(self.grant.places()),
            reason: self.grant.reason(request).map(str::to_owned),
        };
        self.streams.drained().await;
        let _asking = Asking::begin(self);
        let answer = tokio::select! {
            biased;
            () = self.state.until(|state| state.asker.is_none().then_some(())) => None,
            answer = asker.ask(question) => Some(answer),
        };
        let Some(answer) = answer else { return open };
        let yes = matches!(answer, Answer::AllowOnce | Answer::AllowAlways);
        self.state.lock().answered.push((request.clone(), yes));
        if matches!(answer, Answer::AllowAlways | Answer::RejectAlways) {
            self.remember(request, yes);
        }
        answered(yes)
    }

    fn remember(&self, request: &Request, yes: bool) {
        let effect = if yes { Effect::Allow } else { Effect::Deny };
        let problem = match (&self.answers, self.grant.policy().lock()) {
            (_, Some(lock)) if yes => Some(format!("{} is locked", lock.name)),
            (None, _) => Some("this host keeps no answers for it".to_owned()),
            (Some(answers), _) => {
                let kept = request
                    .rule(self.grant.places())
                    .map_err(Into::into)
                    .and_then(|rule| answers.add(effect, rule));
                kept.err().map(|error| error.to_string())
            }
        };
        if let Some(problem) = problem {
            self.streams.remark(&format!("the answer holds for this task only: {problem}"));
        }
    }

    fn record(&self, request: &Request, why: &Why, denial: Option<&Denial>) {
        tracing::debug!(task = %self.task, ?request, allowed = denial.is_none(), %why, "gate");
        if denial.is_none() && !self.host.keeps_journal {
            return;
        }
        let mut state = self.state.lock();
        let key = state.recorded.hasher().hash_one((request, denial.is_some()));
        let room = MAX_RECORDED.saturating_sub(state.recorded.len());
        if state.recorded.contains(&key) {
            return;
        }
        // Harmless requests must not be able to crowd a denial out of the journal.
        let listed = denial.is_some() && state.denials.len() < MAX_DENIALS;
        match denial {
            Some(denial) if listed => state.denials.push(denial.clone()),
            Some(_) => state.denials_dropped += 1,
            None => {}
        }
        if room == 0 && !listed {
            return;
        }
        state.recorded.insert(key);
        drop(state);
        let request = request.spell(self.grant.places());
        let mut table = self.host.table();
        table.decided(self.task, request, why, denial, room == 1);
        if listed {
            table.announce(self.task);
        }
    }
}

/// While this lives, the task's status is `asking`.
struct Asking<'a>(&'a Gate);

impl<'a> Asking<'a> {
    fn begin(gate: &'a Gate) -> Self {
        gate.host.table().set_status(gate.task, Status::Asking);
        Self(gate)
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.host.table().set_status(self.0.task, Status::Running);
    }
}

fn answered(yes: bool) -> Decision {
    match yes {
        true => Decision { verdict: Verdict::Allow, why: Why::Accepted },
        false => Decision { verdict: Verdict::Deny, why: Why::Refused },
    }
}

/// Whether a yes to `earlier` is also one to `later`, as it would be if it were an allow rule.
fn includes(earlier: &Request, later: &Request, why: &Why) -> bool {
    let (Some(above), Some(below)) = (earlier.path(), later.path()) else { return false };
    // An ask rule for something inside a folder still wants its own answer.
    below.starts_with(above)
        && (below == above || why.rule().is_none())
        && (matches!(earlier, Request::Edit(_)) || matches!(later, Request::Read(_)))
}
