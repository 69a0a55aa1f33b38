//! Starting a task for another task.

use std::sync::Arc;

use super::start::Plan;
use super::{Caller, Shared};
use crate::agent::Assignment;
use crate::plugin::Plugin;
use crate::policy::{Denial, Limit};
use crate::task::Task;
use crate::{Error, Result, TaskId, TaskSpec};

/// How far below a task that a caller started its descendants may go.
const MAX_DEPTH: usize = 8;

impl Shared {
    /// Starts a child of `parent`. With no plugin named and no prompt, the child runs its parent's.
    pub(crate) async fn start_child(
        self: &Arc<Self>,
        parent: &Arc<Task>,
        mut spec: TaskSpec,
    ) -> Result<TaskId> {
        let own_plugin = spec.plugin.is_empty() && spec.prompt().is_none();
        if own_plugin {
            spec.plugin = parent.spec.plugin.clone();
        }
        spec.check()?;
        if parent.ancestors.len() >= MAX_DEPTH {
            return Err(Error::Limit(format!("tasks may nest {MAX_DEPTH} deep at most")));
        }
        let plugin = match &*spec.plugin {
            _ if own_plugin => parent.plugin.clone(),
            "" => None,
            label => Some(self.find_for(parent, label).await?),
        };
        let script = plugin.as_ref().and_then(|plugin| plugin.script_in(&spec.args));
        let role = parent.agent.as_deref();
        let goal =
            role.and_then(|role| role.goal.as_ref()).filter(|goal| Some(&*goal.script) == script);
        let above = match (goal, role) {
            (Some(goal), _) => &goal.grant,
            (None, Some(role)) => &role.for_children,
            (None, None) => parent.gate.grant(),
        };
        let grant = above.child(spec.layer("the parent's request")?);
        let agent = Assignment::of(self, &spec, plugin.as_deref(), &grant, Some(parent))?;
        // Through the parent's gate first, where the user can be asked and a denial is on a record.
        // A goal went through it when the agent started.
        if goal.is_none() {
            if let Some(script) = script {
                parent.gate.permit_script(script, false).await?;
            }
            let requests = agent.iter().map(|agent| agent.request());
            for request in requests.chain(plugin.iter().map(|plugin| plugin.request())) {
                parent.gate.permit(&request).await?;
            }
        }
        let plan = Plan { agent, ..Plan::new(grant, plugin, parent.surroundings.clone()) };
        let caller = Caller {
            is_user: goal.is_some_and(|goal| goal.is_typed),
            variables: Some([&parent.ambient[..], &parent.variables].concat()),
            services: parent.services.clone(),
            ..Caller::default()
        };
        spec.background = Some(true);
        let started = self.launch(spec, plan, caller, Some(parent)).await;
        if let Err(Error::Denied(denial)) = &started {
            // The child has no record for it to stand in.
            parent.gate.adopt_denials((vec![Denial::clone(denial)], 0));
        }
        Ok(started?.record.id)
    }

    async fn find_for(&self, parent: &Task, label: &str) -> Result<Arc<Plugin>> {
        let most = parent.limits.get(Limit::PluginSize).unwrap_or(u64::MAX);
        // The true error would tell the parent about a file that it may have no right to read.
        self.plugins.find(label, &parent.surroundings.cwd, most).await.map_err(|error| {
            tracing::debug!(%error, "a child's plugin cannot be loaded");
            Error::Plugin(format!("{label} is not a plugin that can be loaded"))
        })
    }
}
