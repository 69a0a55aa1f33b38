//! From a request to a task in the table: its grant, its plugin and its variables.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use super::{Host, Shared, Started, Waiter};
use crate::config::{self, Answers};
use crate::gate::Gate;
use crate::output::Output;
use crate::plugin::Plugin;
use crate::policy::{Effect, Grant, Kind, Layer, Limit, Places, Policy, Request, Verdict};
use crate::streams::Streams;
use crate::task::{self, Surroundings, Task, Variables};
use crate::{
    Asker, Console, Error, Preopen, Record, Result, TaskId, TaskSpec, Terminals, net, process,
};

/// How far below a task that a caller started its descendants may go.
const MAX_DEPTH: usize = 8;

/// Who asks for a task, and how they can be reached while it is in the foreground.
#[derive(Default)]
#[non_exhaustive]
pub struct Caller {
    /// Whether this is the user, whose rules add rights and who may run what they name. Any other
    /// caller can only narrow the host's policy.
    pub is_user: bool,
    /// The variables that `Env` rules choose from. The default is this process's.
    pub variables: Option<Vec<(String, String)>>,
    /// Set to get a [`Console`] for a foreground task.
    pub console: Option<Terminals>,
    /// The caller's own input, if it is no terminal. A foreground task's commands then read it
    /// directly, and leave in it what they do not read.
    pub input: Option<OwnedFd>,
    /// Who answers a foreground task's questions. Without one they are denied.
    pub asker: Option<Arc<dyn Asker>>,
}

impl Caller {
    /// The user, who is the authority.
    pub fn user() -> Self {
        Self { is_user: true, ..Self::default() }
    }
}

/// A request whose policy is read and whose plugin is known, but not yet compiled.
struct Plan {
    grant: Grant,
    plugin: Arc<Plugin>,
    surroundings: Arc<Surroundings>,
    /// The request's settings that the policy does not let stand.
    overruled: Vec<String>,
}

impl Host {
    /// Starts a task under the host's policy, which `spec` can only narrow.
    pub async fn start(&self, spec: TaskSpec) -> Result<TaskId> {
        Ok(self.start_as(spec, Caller::default()).await?.record.id)
    }

    /// Starts a task for a particular caller.
    pub async fn start_as(&self, spec: TaskSpec, caller: Caller) -> Result<Started> {
        let plan = self.shared().plan(&spec, caller.is_user).await?;
        self.shared().launch(spec, plan, caller, None).await
    }

    /// Runs a task again under a new ID, after stopping it if it has not ended. What `changes`
    /// sets replaces what the task had, and its rules are added. The policy is read afresh.
    pub async fn respawn(
        &self,
        id: TaskId,
        changes: TaskSpec,
        mut caller: Caller,
    ) -> Result<Started> {
        let (spec, passed) = self.shared().table().origin(id)?;
        let spec = Arc::unwrap_or_clone(spec).changed_by(changes)?;
        // What the task saw the first time wins over the variables of whoever respawns it.
        caller.variables.get_or_insert_with(own_variables).extend(passed.iter().cloned());
        let plan = self.shared().plan(&spec, caller.is_user).await?;
        self.stop(id).await?;
        let started = self.shared().launch(spec, plan, caller, None).await?;
        self.shared().table().mark_respawned(id, started.record.id);
        Ok(started)
    }

    /// Whether the task would run in the background, by its request or else by its manifest.
    pub async fn runs_in_background(&self, spec: &TaskSpec) -> Result<bool> {
        match spec.background {
            Some(background) => Ok(background),
            None => Ok(self.shared().plan(spec, true).await?.plugin.prefers_background()),
        }
    }

    /// Compiles the plugin of a user's request into the cache, unless the policy denies it.
    pub async fn prepare(&self, spec: &TaskSpec) -> Result<()> {
        let plan = self.shared().plan(spec, true).await?;
        if plan.grant.decide(&plan.plugin.request()).verdict != Verdict::Deny {
            self.shared().plugins.precompile(&plan.plugin).await?;
        }
        Ok(())
    }

    /// What a plain program would be granted if the user started it with `spec`.
    pub fn grant(&self, spec: &TaskSpec) -> Result<Grant> {
        let (policy, places, surroundings) = self.shared().situate(spec, true)?;
        let request = user_layer(spec, &surroundings, &places)?;
        Ok(Grant::new(policy.with(request), places.into()))
    }
}

impl Shared {
    /// The policy below the request's own rules, and the places that the request is about.
    fn situate(&self, spec: &TaskSpec, is_user: bool) -> Result<(Policy, Places, Surroundings)> {
        let real = |given: &Option<PathBuf>, default: &Path, verb| match given {
            Some(path) if path != default => {
                fs::canonicalize(default.join(path)).map_err(Error::io(verb, path))
            }
            _ => Ok(default.to_owned()),
        };
        if !is_user && spec.workspace.is_some() {
            return Err(Error::Invalid("only the user can choose a task's workspace".to_owned()));
        }
        let workspace = real(&spec.workspace, &self.workspace, "use the workspace")?;
        let cwd = real(&spec.cwd, &workspace, "run in")?;
        let preopen = |dir: &Preopen| {
            // The final dot makes anything but a folder an error.
            let host = fs::canonicalize(cwd.join(&dir.host).join("."));
            Ok(Preopen {
                host: host.map_err(Error::io("open the folder", &dir.host))?,
                guest: dir.guest.clone(),
            })
        };
        let preopens = spec.dirs.iter().map(preopen).collect::<Result<_>>()?;

        let mut read_only = Vec::new();
        let mut policy = self.policy.clone();
        if let Some(home) = &self.home {
            policy = home.add_policies(policy, &workspace, &mut read_only)?;
        }
        for file in &spec.policies {
            let layer = file.load(&cwd, &mut read_only)?;
            policy = policy.with(if is_user { layer } else { layer.narrowing() });
        }
        let (home, private) = (self.user_home.clone(), self.private.clone());
        let places = Places { workspace, home, real_path: config::real_path, private, read_only };
        Ok((policy, places, Surroundings { cwd, preopens }))
    }

    async fn plan(&self, spec: &TaskSpec, is_user: bool) -> Result<Plan> {
        spec.check()?;
        let (policy, places, surroundings) = self.situate(spec, is_user)?;
        let most = policy.limits().get(Limit::PluginSize).unwrap_or(u64::MAX);
        let plugin = self.plugins.find(&spec.plugin, &surroundings.cwd, most).await?;
        let request = Arc::new(match is_user {
            true => user_layer(spec, &surroundings, &places)?
                .with(Effect::Allow, [plugin.request().rule(&places)?]),
            false => spec.layer("the request")?.narrowing(),
        });
        let policy = policy.with(request.clone());
        let mut overruled = policy.overruled(&request);
        overruled.extend(policy.layers().iter().flat_map(|layer| layer.notices.clone()));
        let grant = Grant::new(policy, places.into());
        overruled.extend(grant.ineffective(&request, &spec.allow));
        Ok(Plan { grant, plugin, surroundings: surroundings.into(), overruled })
    }

    /// Starts a child of `parent`. With no plugin named, the child runs its parent's.
    pub(crate) async fn start_child(
        self: &Arc<Self>,
        parent: &Arc<Task>,
        mut spec: TaskSpec,
    ) -> Result<TaskId> {
        let own_plugin = spec.plugin.is_empty();
        if own_plugin {
            spec.plugin = parent.spec.plugin.clone();
        }
        spec.check()?;
        if parent.ancestors.len() >= MAX_DEPTH {
            return Err(Error::Limit(format!("tasks may nest {MAX_DEPTH} deep at most")));
        }
        let most = parent.limits.get(Limit::PluginSize).unwrap_or(u64::MAX);
        let plugin = match own_plugin {
            true => parent.plugin.clone(),
            // The true error would tell the parent about a file that it may have no right to read.
            false => {
                self.plugins.find(&spec.plugin, &parent.surroundings.cwd, most).await.map_err(
                    |error| {
                        tracing::debug!(%error, "a child's plugin cannot be loaded");
                        Error::Plugin(format!("{} is not a plugin that can be loaded", spec.plugin))
                    },
                )?
            }
        };
        // Through the parent's gate first, where the user can be asked and a denial is on a record.
        parent.gate.permit(&plugin.request()).await?;
        if let Some(script) = plugin.script_in(&spec.args) {
            parent.gate.permit_script(script, false).await?;
        }
        let grant = parent.gate.grant().child(spec.layer("the parent's request")?);
        let plan = Plan {
            grant,
            plugin,
            surroundings: parent.surroundings.clone(),
            overruled: Vec::new(),
        };
        let caller = Caller {
            variables: Some([&parent.ambient[..], &parent.variables].concat()),
            ..Caller::default()
        };
        spec.background = Some(true);
        Ok(self.launch(spec, plan, caller, Some(parent)).await?.record.id)
    }

    async fn launch(
        self: &Arc<Self>,
        mut spec: TaskSpec,
        plan: Plan,
        caller: Caller,
        parent: Option<&Arc<Task>>,
    ) -> Result<Started> {
        let Plan { mut grant, plugin, surroundings, overruled } = plan;
        let id = self.table().fresh_id();
        let background = *spec.background.get_or_insert_with(|| plugin.prefers_background());
        let limits = grant.policy().limits();
        let console = caller.console.filter(|_| !background);
        // With a console and no session, nobody could come back for a file.
        let output = match console.is_some() && !self.keeps_journal {
            true => None,
            false => {
                let path = self.outputs.get()?.join(format!("{id}.log"));
                Some(Output::new(path, limits.get(Limit::MaxOutput).unwrap_or(u64::MAX)))
            }
        };
        let streams =
            Arc::new(Streams::new(console, output, limits.explicit(Limit::MaxOutput), spec.stdin));

        let home = self.home.as_ref().filter(|_| parent.is_none());
        let answers = home.map(|home| {
            home.answers(
                &grant.places().workspace,
                plugin.built_in_name().unwrap_or(&plugin.digest),
            )
        });
        if let Some(remembered) = answers.as_ref().map(Answers::load).transpose()?.flatten() {
            grant = grant.with_answers(remembered);
        }
        let mut gate =
            Gate::new(self.clone(), id, plugin.name.clone(), grant, streams.clone(), caller.asker)
                .remembering(answers);
        match parent {
            Some(parent) => gate.inherit_answers(&parent.gate),
            None => gate.permit(&plugin.request()).await?,
        }
        if let Some(manifest) = plugin.manifest.clone() {
            gate = gate.narrow(|grant| grant.with_manifest(manifest));
        }
        let script = plugin.script_in(&spec.args);
        if let Some(script) = script {
            gate = gate.narrow(Grant::with_workspace);
            // Now, while the caller can still be asked and told, and not once it is in the background.
            process::check_size(script)?;
            gate.permit_script(script, caller.is_user).await?;
        }
        if spec.unsandboxed {
            gate.permit(&Request::Unsandboxed).await?;
        } else if script.is_some() {
            self.natives.abi()?;
            // It gets ready while the plugin loads. If it fails, the command tries again and says why.
            self.natives.spawner.prepare().ok();
        }
        let typed_script = script.filter(|_| caller.is_user).map(str::to_owned);
        let code = self.plugins.code(&plugin, &limits).await?;
        if background {
            gate.stop_asking();
        }
        let needs_variables = plugin.may_reach_out() || gate.grant().concerns(Kind::Env);
        let offered = if needs_variables {
            caller.variables.unwrap_or_else(own_variables)
        } else {
            Vec::new()
        };
        let is_ambient = |(name, _): &&(String, String)| {
            bghost_sandbox::is_ambient(name) || net::is_proxy_variable(name)
        };
        let ambient = offered.iter().filter(is_ambient).cloned().collect();
        let variables = pass_variables(&gate, &spec, offered).await;
        if let Some(input) = caller.input.filter(|_| console.is_some()) {
            streams.direct_input.get_or_init(|| input);
        }

        let name =
            spec.name.clone().unwrap_or_else(|| script.map_or(plugin.name.clone(), label_of));
        let mut record = Record::new(id, name, plugin.name.clone());
        record.background = background;
        record.pty = script.is_some() && spec.args.len() > 1;
        record.parent = parent.map(|parent| parent.id);
        record.output_file = streams.output.as_ref().map(|output| output.path().to_owned());
        let task = Arc::new(Task {
            id,
            host: self.clone(),
            spec: spec.into(),
            ancestors: parent
                .iter()
                .flat_map(|p| p.ancestors.iter().copied().chain([p.id]))
                .collect(),
            plugin,
            surroundings,
            variables,
            ambient,
            typed_script,
            processes: Default::default(),
            limits,
            inherited_deadline: parent.and_then(|parent| parent.deadline.get().copied()),
            deadline: Default::default(),
            gate,
            streams,
            control: Default::default(),
            inbox_changed: Default::default(),
        });
        let record = self.table().insert(task.clone(), record, !background)?;
        overruled.into_iter().for_each(|setting| task.notice(setting));
        self.runtime.spawn(task::drive(task.clone(), code));
        let console = console.map(|_| Console(task.streams.clone()));
        Ok(Started { record, console, foreground: (!background).then(|| Waiter::of_starter(task)) })
    }
}

/// The user's request as a layer. What they name in it is allowed.
fn user_layer(spec: &TaskSpec, surroundings: &Surroundings, places: &Places) -> Result<Layer> {
    let folders = surroundings.preopens.iter().map(|dir| Request::Edit(dir.host.clone()));
    let variables = spec.env.keys().cloned().map(Request::Env);
    let named: Result<Vec<_>, _> =
        folders.chain(variables).map(|request| request.rule(places)).collect();
    Ok(spec.layer("the command line")?.with(Effect::Allow, named?))
}

/// The start of a script, to tell its task from others.
fn label_of(script: &str) -> String {
    script.trim().lines().next().unwrap_or_default().chars().take(60).collect()
}

fn own_variables() -> Vec<(String, String)> {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    env::vars_os().filter_map(as_text).collect()
}

/// The variables that the task may see. A guest reads its variables all at once, so the only ones
/// that count as denied are those that someone asked for by name.
async fn pass_variables(
    gate: &Gate,
    spec: &TaskSpec,
    inherited: Vec<(String, String)>,
) -> Variables {
    let mut offered =
        BTreeMap::from_iter(inherited.into_iter().filter(|_| gate.grant().concerns(Kind::Env)));
    offered.extend(spec.env.clone());
    let mut passed = Vec::new();
    for (name, value) in offered {
        let request = Request::Env(name.clone());
        let decision = gate.decide(&request);
        let wanted = decision.verdict == Verdict::Allow
            || decision.why.rule().is_some_and(|rule| rule.effect == Effect::Ask)
            || spec.env.contains_key(&name)
            || gate.grant().is_named(&request);
        if wanted && gate.permit(&request).await.is_ok() {
            passed.push((name, value));
        }
    }
    passed.into()
}
