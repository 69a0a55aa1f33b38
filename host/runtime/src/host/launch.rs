//! From a plan to a task in the table.

use std::sync::Arc;

use jiff::Timestamp;

use super::start::Plan;
use super::variables::{self, own_variables};
use super::{Caller, Shared, Started, Waiter};
use crate::config::Answers;
use crate::gate::Gate;
use crate::monitor::{Chain, Source};
use crate::output::Output;
use crate::policy::{Kind, Limit, Limits, Request};
use crate::schedule::{Runnable, Timetable};
use crate::streams::Streams;
use crate::task::{self, Task, Work};
use crate::{Console, Record, Result, TaskId, TaskSpec, Terminals, process};

impl Shared {
    pub(super) async fn launch(
        self: &Arc<Self>,
        mut spec: TaskSpec,
        plan: Plan,
        caller: Caller,
        parent: Option<&Arc<Task>>,
    ) -> Result<Started> {
        let by_default =
            spec.kind_prefers_background().unwrap_or_else(|| plan.prefers_background());
        let Plan { mut grant, plugin, filters, surroundings, mut overruled, agent, checkpoints } =
            plan;
        let id = self.table().fresh_id();
        let timetable = spec
            .schedule
            .as_ref()
            .map(|times| Timetable::new(times, Timestamp::now()))
            .transpose()?;
        let background = *spec.background.get_or_insert(by_default);
        spec.stdin |= background && spec.monitor.as_ref().is_some_and(|monitor| monitor.input);
        let limits = grant.policy().limits();
        let console = caller.console.filter(|_| !background);
        let streams = self.streams(id, &spec, &limits, console)?;

        let home = self.home.as_ref().filter(|_| parent.is_none());
        let answers = home.zip(plugin.as_ref()).map(|(home, plugin)| {
            home.answers(
                &grant.places().workspace,
                plugin.built_in_name().unwrap_or(&plugin.digest),
            )
        });
        if let Some(remembered) = answers.as_ref().map(Answers::load).transpose()?.flatten() {
            grant = grant.with_answers(remembered);
        }
        if let Some(agent) = &agent {
            grant = agent.narrow(grant, &mut overruled);
        }
        variables::refuse_secrets(&spec, grant.policy())?;
        let needs_variables = plugin.as_ref().is_some_and(|plugin| plugin.may_reach_out())
            || spec.monitor.is_some()
            || grant.concerns(Kind::Env);
        let offered = match needs_variables {
            true => caller.variables.unwrap_or_else(own_variables),
            false => Vec::new(),
        };
        let ambient = variables::ambient(&offered, grant.policy());
        let plugin_name = plugin.as_ref().map(|plugin| plugin.name.clone()).unwrap_or_default();
        let mut gate =
            Gate::new(self.clone(), id, plugin_name.clone(), grant, streams.clone(), caller.asker)
                .remembering(answers);
        match (parent, &plugin) {
            (Some(parent), _) => gate.inherit_answers(&parent.gate),
            (None, Some(plugin)) => gate.permit(&plugin.request()).await?,
            (None, None) => {}
        }
        // Before the executor's manifest, which has no say about filters.
        let chain = match &spec.monitor {
            Some(monitor) => {
                Some(Box::pin(Chain::new(self, monitor, filters, &gate, limits)).await?)
            }
            None => None,
        };
        let mut role = None;
        if let Some(agent) = &agent {
            let cwd = &surroundings.cwd;
            role =
                Some(Box::pin(agent.take_up(&gate, &ambient, cwd, caller.is_user)).await?.into());
            gate = gate.narrow(|grant| agent.equip(grant));
        }
        if let Some(manifest) = plugin.as_ref().and_then(|plugin| plugin.manifest.clone()) {
            gate = gate.narrow(|grant| grant.with_manifest(manifest));
        }
        let script = plugin.as_ref().and_then(|plugin| plugin.script_in(&spec.args));
        if let Some(script) = script {
            gate = gate.narrow(|grant| grant.with_workspace(Kind::Edit));
            // Now, while the caller can still be asked and told, and not once it is in the background.
            process::check_size(script)?;
            gate.permit_script(script, caller.is_user).await?;
        }
        if spec.unsandboxed {
            gate.permit(&Request::Unsandboxed).await?;
        } else if script.is_some() {
            let confinement = self.natives.confinement(self.natives.abi()?);
            // A task in the background may wait long for its turn.
            if !background {
                let _inside = self.runtime.enter();
                self.natives.supervisors.expect(confinement);
            }
        }
        let typed_script = script.filter(|_| caller.is_user).map(str::to_owned);
        let job = match plugin.clone() {
            Some(plugin) => {
                Some(Runnable { code: self.plugins.code(&plugin, &limits).await?, plugin })
            }
            None => None,
        };
        let source = match &spec.monitor {
            Some(monitor) => {
                let code = job.as_ref().map(|job| job.code.clone());
                Some(Box::pin(Source::open(self, monitor, code, &gate, &surroundings.cwd)).await?)
            }
            None => None,
        };
        if background {
            gate.stop_asking();
        }
        let variables = variables::pass(&gate, &spec, offered).await;
        if let Some(input) = caller.input.filter(|_| console.is_some()) {
            streams.direct_input.get_or_init(|| input);
        }

        let label = source.as_ref().and_then(Source::label);
        let prompt = spec.prompt().or(spec.args.first().filter(|_| agent.is_some()));
        let about = script.or(prompt.or(label.as_ref()).map(String::as_str));
        let name = spec.name.clone().unwrap_or_else(|| about.map_or(plugin_name.clone(), label_of));
        let mut record = Record::new(id, name, plugin_name);
        record.background = background;
        record.pty = script.is_some() && spec.args.len() > 1;
        record.parent = parent.map(|parent| parent.id);
        record.output_file = streams.output.as_ref().map(|output| output.path().to_owned());
        let (plugin, work) = match (timetable, source.zip(chain)) {
            (Some(timetable), _) => {
                record.kind = crate::Kind::Schedule;
                record.next_fire = Some(timetable.show(timetable.first));
                (None, Work::Schedule(timetable.into(), job))
            }
            (None, Some(parts)) => {
                record.kind = crate::Kind::Monitor;
                (plugin, Work::Monitor(parts.into()))
            }
            (None, None) => (plugin, Work::Guest(job.expect("a job has a plugin").code)),
        };
        let task = Arc::new(Task {
            ancestors: parent
                .iter()
                .flat_map(|p| p.ancestors.iter().copied().chain([p.id]))
                .collect(),
            plugin,
            variables,
            ambient,
            typed_script,
            agent: role,
            services: caller.services,
            inherited_deadline: parent.and_then(|parent| parent.deadline.get().copied()),
            ..Task::new(self, id, spec, surroundings, limits, gate, streams)
        });
        task.checkpoints.inherit(&task, &checkpoints)?;
        let record = self.table().insert(task.clone(), record, !background)?;
        overruled.into_iter().for_each(|setting| task.notice(setting));
        self.runtime.spawn(task::drive(task.clone(), work));
        let console = console.map(|_| Console(task.streams.clone()));
        Ok(Started { record, console, foreground: (!background).then(|| Waiter::of_starter(task)) })
    }

    /// Starts a schedule's job under the schedule's own grant, and announces the fire.
    pub(crate) fn start_run(
        self: &Arc<Self>,
        schedule: &Task,
        job: Runnable,
        missed: u64,
    ) -> Result<Arc<Task>> {
        let (id, model) = {
            let mut table = self.table();
            (table.fresh_id(), table.get(schedule.id)?)
        };
        let spec = TaskSpec { schedule: None, ..TaskSpec::clone(&schedule.spec) };
        let streams = self.streams(id, &spec, &schedule.limits, None)?;
        let grant = schedule.gate.grant().clone();
        let gate = Gate::new(self.clone(), id, model.plugin.clone(), grant, streams.clone(), None);
        gate.inherit_answers(&schedule.gate);
        let mut record = Record::new(id, model.name.clone(), model.plugin.clone());
        (record.background, record.pty, record.parent) = (true, model.pty, Some(schedule.id));
        record.output_file = streams.output.as_ref().map(|output| output.path().to_owned());
        let task = Arc::new(Task {
            ancestors: [&schedule.ancestors[..], &[schedule.id]].concat(),
            plugin: Some(job.plugin),
            variables: schedule.variables.clone(),
            ambient: schedule.ambient.clone(),
            typed_script: schedule.typed_script.clone(),
            agent: schedule.agent.clone(),
            ..Task::new(
                self,
                id,
                spec,
                schedule.surroundings.clone(),
                schedule.limits,
                gate,
                streams,
            )
        });
        let mut table = self.table();
        table.insert(task.clone(), record, false)?;
        table.fire(schedule, Some(id), missed);
        drop(table);
        self.runtime.spawn(task::drive(task.clone(), Work::Guest(job.code)));
        Ok(task)
    }

    fn streams(
        &self,
        id: TaskId,
        spec: &TaskSpec,
        limits: &Limits,
        console: Option<Terminals>,
    ) -> Result<Arc<Streams>> {
        // With a console and no session, nobody could come back for a file.
        let output = match console.is_some() && !self.keeps_journal {
            true => None,
            false => {
                let path = self.outputs.get()?.join(format!("{id}.log"));
                Some(Output::new(path, limits.get(Limit::MaxOutput).unwrap_or(u64::MAX)))
            }
        };
        let streams = Streams::new(console, output, limits.explicit(Limit::MaxOutput), spec.stdin);
        Ok(if spec.monitor.is_some() { streams.tapped() } else { streams }.into())
    }
}

/// The start of a script, to tell its task from others.
fn label_of(script: &str) -> String {
    script.trim().lines().next().unwrap_or_default().chars().take(60).collect()
}
