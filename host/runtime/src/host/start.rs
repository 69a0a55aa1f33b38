//! From a request to a plan: its policy, its grant and its plugin.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::variables::own_variables;
use super::{Host, Shared, Started};
use crate::agent::Assignment;
use crate::monitor::Source;
use crate::plugin::Plugin;
use crate::policy::{Effect, Grant, Layer, Limit, Places, Policy, Request, Verdict};
use crate::task::{Surroundings, checkpoints};
use crate::{Asker, Error, PolicyFile, Preopen, Result, TaskId, TaskSpec, Terminals};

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
    /// Tasks whose commands listen on loopback ports that this task may connect to without a rule.
    pub services: Vec<TaskId>,
}

impl Caller {
    /// The user, who is the authority.
    pub fn user() -> Self {
        Self { is_user: true, ..Self::default() }
    }
}

/// A request whose policy is read and whose plugin is known, but not yet compiled.
pub(super) struct Plan {
    pub(super) grant: Grant,
    /// Its executor, if it has one.
    pub(super) plugin: Option<Arc<Plugin>>,
    pub(super) filters: Vec<Arc<Plugin>>,
    pub(super) surroundings: Arc<Surroundings>,
    /// The request's settings that the policy does not let stand.
    pub(super) overruled: Vec<String>,
    pub(super) agent: Option<Box<Assignment>>,
    /// What the run before saved, if this is a respawn.
    pub(super) checkpoints: Vec<String>,
}

impl Plan {
    pub(super) fn new(
        grant: Grant,
        plugin: Option<Arc<Plugin>>,
        surroundings: Arc<Surroundings>,
    ) -> Self {
        let (filters, overruled, checkpoints) = Default::default();
        Self { grant, plugin, filters, surroundings, overruled, agent: None, checkpoints }
    }

    /// Whether it runs in the background when its request does not say.
    pub(super) fn prefers_background(&self) -> bool {
        let by_definition = self.agent.as_ref().and_then(|agent| agent.background());
        by_definition
            .unwrap_or_else(|| self.plugin.as_ref().is_some_and(|it| it.prefers_background()))
    }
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
        let mut plan = self.shared().plan(&spec, caller.is_user).await?;
        self.stop(id).await?;
        let saved = self.shared().table().checkpoints(id);
        plan.checkpoints = saved.as_deref().map(checkpoints::read).transpose()?.unwrap_or_default();
        let started = self.shared().launch(spec, plan, caller, None).await?;
        self.shared().table().mark_respawned(id, started.record.id);
        Ok(started)
    }

    /// Whether a user's task would run in the background, by its request or else by its manifest.
    pub async fn runs_in_background(&self, spec: &TaskSpec) -> Result<bool> {
        match spec.background.or(spec.kind_prefers_background()) {
            Some(background) => Ok(background),
            None => Ok(self.shared().plan(spec, true).await?.prefers_background()),
        }
    }

    /// Compiles the plugin of a user's request into the cache, unless the policy denies it.
    pub async fn prepare(&self, spec: &TaskSpec) -> Result<()> {
        let plan = self.shared().plan(spec, true).await?;
        for plugin in plan.plugin.iter().chain(&plan.filters) {
            if plan.grant.decide(&plugin.request()).verdict != Verdict::Deny {
                self.shared().plugins.precompile(plugin).await?;
            }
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
        policy = self.overrides.layers.iter().cloned().fold(policy, Policy::with);
        read_only.extend_from_slice(&self.overrides.files);
        for file in &spec.policies {
            policy = policy.with(match (file.load(&cwd, &mut read_only), file) {
                // The true error would quote a file that the caller may have no right to read.
                (Err(_), PolicyFile::Path(path)) if !is_user => {
                    let path = path.display();
                    return Err(Error::Invalid(format!(
                        "{path} is not a policy; `bghost policy show --policy` says why"
                    )));
                }
                (layer, _) if is_user => layer?,
                (layer, _) => layer?.narrowing(),
            });
        }
        let (home, private) = (self.user_home.clone(), self.private.clone());
        let mut places =
            Places { workspace, home, real_path: bghost_sandbox::real_path, private, read_only };
        let files = policy.guarded_secrets().filter_map(|secret| secret.file.as_deref());
        let secrets: Vec<_> = files
            .filter_map(|file| places.absolute(Path::new(file)))
            .filter(|file| file.is_file())
            .collect();
        if !secrets.is_empty() {
            places.private = [&places.private[..], &secrets].concat().into();
        }
        Ok((policy, places, Surroundings { cwd, preopens }))
    }

    async fn plan(&self, spec: &TaskSpec, is_user: bool) -> Result<Plan> {
        spec.check()?;
        let (policy, places, surroundings) = self.situate(spec, is_user)?;
        let most = policy.limits().get(Limit::PluginSize).unwrap_or(u64::MAX);
        let plugin = match &*spec.plugin {
            "" => None,
            label => Some(self.plugins.find(label, &surroundings.cwd, most).await?),
        };
        let (mut filters, mut named) = (Vec::new(), Vec::new());
        if let Some(monitor) = &spec.monitor {
            for words in monitor.plugins() {
                filters.push(self.plugins.find_filter(&words[0], &surroundings.cwd, most).await?);
            }
            named.extend(Source::request(monitor, &surroundings.cwd)?);
        }
        let named = plugin.iter().chain(&filters).map(|plugin| plugin.request()).chain(named);
        let request = Arc::new(match is_user {
            true => user_layer(spec, &surroundings, &places)?.with(
                Effect::Allow,
                named.map(|request| request.rule(&places)).collect::<Result<Vec<_>, _>>()?,
            ),
            false => spec.layer("the request")?.narrowing(),
        });
        let granted = plugin.as_ref().and_then(|plugin| plugin.granted());
        let policy = granted.into_iter().fold(policy, Policy::with).with(request.clone());
        let mut overruled = policy.overruled(&request);
        overruled.extend(policy.layers().iter().flat_map(|layer| layer.notices.clone()));
        let grant = Grant::new(policy, places.into());
        overruled.extend(grant.ineffective(&request, &spec.allow));
        let agent = Assignment::of(self, spec, plugin.as_deref(), &grant, None)?;
        Ok(Plan { filters, overruled, agent, ..Plan::new(grant, plugin, surroundings.into()) })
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
