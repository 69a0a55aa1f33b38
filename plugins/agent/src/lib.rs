//! Works on a prompt with a model and a list of tools, and returns its final message.
//!
//! Its second argument is a brief that the host makes from the agent's definition. The host also
//! holds it to that brief's tools, and adds the API key.

mod brief;
mod model;
mod news;
mod sleep;
mod tools;
mod transcript;

use std::collections::BTreeMap;

use bghost_sdk::{Error, ErrorKind, Executor, Result, Spawn, Status, Task};

use crate::brief::Brief;
use crate::model::{Model, Reply, Stop};
use crate::tools::Tools;
use crate::transcript::{Entry, Transcript};

struct Agent<'a> {
    task: &'a Task,
    brief: &'a Brief,
    model: Model<'a>,
    tools: Tools<'a>,
    transcript: Transcript<'a>,
    usage: BTreeMap<&'static str, u64>,
    /// The model's latest words.
    answer: String,
}

impl Executor for Agent<'_> {
    fn run(task: &Task) -> Result<String> {
        let brief = &serde_json::from_str(task.arg(1)?)?;
        let tools = Tools::new(task, brief);
        let mut agent = Agent {
            task,
            brief,
            model: Model::new(brief, tools.offered()),
            tools,
            transcript: Transcript::open(task, task.arg(0)?)?,
            usage: BTreeMap::new(),
            answer: String::new(),
        };
        let outcome = agent.work();
        // Nobody would be left to hear from them.
        agent.tools.children.stop_all();
        outcome.map(|()| agent.answer)
    }
}

impl Agent<'_> {
    fn work(&mut self) -> Result<()> {
        let (most, mut was_cut) = (self.brief.max_turns, false);
        for turn in 1..=most {
            self.take_news()?;
            self.task.progress(turn - 1, Some(most), "thinking");
            let Reply { message, stop, usage } = self.model.ask(self.transcript.entries())?;
            for (name, amount) in usage.into_iter().chain([("turns", 1)]) {
                let total = self.usage.entry(name).or_default();
                *total += amount;
                self.task.set_usage(name, *total)?;
            }
            self.task.progress(turn, Some(most), "");
            if message.text.trim().is_empty() {
                if stop == Stop::Length && message.calls.is_empty() {
                    let problem = "the model used all of its tokens on thinking; lower --effort";
                    return Err(Error::new(ErrorKind::Limit, problem));
                }
            } else {
                self.answer.truncate(if was_cut { self.answer.len() } else { 0 });
                self.answer += &message.text;
                self.task.set_partial_result(&self.answer)?;
            }
            let calls = message.calls.clone();
            self.transcript.push(Entry::Model(message))?;
            was_cut = stop == Stop::Length && calls.is_empty();
            match stop {
                Stop::Refusal => return Err(Error::failed("the model refused to go on")),
                Stop::Context => {
                    return Err(Error::new(ErrorKind::Limit, "the model's context is full"));
                }
                _ if was_cut => {
                    self.transcript.say("Your answer was cut off. Go on exactly where it ends.")?
                }
                _ if calls.is_empty() && self.is_done()? => return Ok(()),
                _ => {}
            }
            for call in calls {
                self.task.progress(turn, Some(most), &call.name);
                let outcome = self.tools.call(&call);
                self.transcript.answer(&call, outcome)?;
            }
        }
        let advice = "`bghost respawn` continues it, and --max-turns sets this";
        Err(Error::new(
            ErrorKind::Limit,
            format!("it used its {most} turns without finishing; {advice}"),
        ))
    }

    /// Adds the messages and notifications that have come. Returns whether there were any.
    fn take_news(&mut self) -> Result<bool> {
        let news = self.tools.children.news(self.task);
        if !news.is_empty() {
            self.transcript.say(&news)?;
        }
        Ok(!news.is_empty())
    }

    /// The model has ended its turn. It is done unless it has something to hear or its goal is unmet.
    fn is_done(&mut self) -> Result<bool> {
        loop {
            if self.take_news()? {
                return Ok(false);
            }
            if self.tools.children.is_empty() {
                break;
            }
            self.task.progress(
                self.usage["turns"],
                Some(self.brief.max_turns),
                "waiting for its tasks",
            );
            bghost_sdk::poll(&[&self.task.on_notification(), &self.task.on_message()]);
        }
        let Some(goal) = &self.brief.goal else {
            let has_answer = !self.answer.is_empty();
            return has_answer
                .then_some(true)
                .ok_or_else(|| Error::failed("the model gave no answer"));
        };
        let check = Spawn::plugin("shell", [goal]).name("goal").start()?;
        let info = check.wait()?;
        if info.status != Status::Completed {
            let report = tools::report(&check, &info)?;
            self.transcript
                .say(&format!("You are not done: the check `{goal}` fails.\n{report}"))?;
        }
        Ok(info.status == Status::Completed)
    }
}

bghost_sdk::export_executor!(Agent<'static>);
