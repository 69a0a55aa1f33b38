//! What one task may do: manifest ∩ policy ∩ parent.

mod bound;

use std::path::Path;
use std::sync::Arc;

pub use self::bound::PathRule;
use self::bound::{BoundRules, Protected};
use crate::mode::{Allows, Stance};
use crate::path::Relation;
use crate::{
    Command, Decision, Effect, Error, Kind, Layer, Manifest, Mode, Places, Policy, Request, Rule,
    Sourced, Verdict, Why, rule,
};

/// What one task may do: no more than its manifest declares, its policy allows and its parent may.
#[derive(Debug, Clone)]
pub struct Grant {
    policy: Policy,
    stance: Stance,
    places: Arc<Places>,
    protected: Protected,
    /// The rules of each of the policy's layers.
    layers: Vec<BoundRules>,
    manifest: Option<(Arc<Manifest>, BoundRules)>,
    /// Lists of an agent's tools, as the rules that they need. Each must cover a request.
    tool_lists: Vec<BoundRules>,
    /// What the user has answered with "always".
    answers: Option<BoundRules>,
    parent: Option<Arc<Grant>>,
    /// What it may do to the workspace without a rule: `Read`, or `Edit`.
    workspace: Option<Kind>,
}

impl Grant {
    /// The grant of a task that has no manifest and no parent.
    pub fn new(policy: Policy, places: Arc<Places>) -> Self {
        Self {
            stance: policy.stance(),
            layers: policy.layers().iter().cloned().map(BoundRules::new).collect(),
            policy,
            places,
            protected: Protected::default(),
            manifest: None,
            tool_lists: Vec::new(),
            answers: None,
            parent: None,
            workspace: None,
        }
    }

    /// The grant of a child task, which `request` may narrow further.
    pub fn child(self: &Arc<Self>, request: Layer) -> Self {
        let mut child =
            Self::new(self.policy.clone().with(request.narrowing()), self.places.clone());
        child.answers = self.answers.clone();
        child.parent = Some(self.clone());
        child
    }

    /// Holds the task to what `manifest` declares.
    pub fn with_manifest(mut self, manifest: Arc<Manifest>) -> Self {
        let rules = manifest.capabilities.iter().map(|(rule, _)| rule.clone());
        let declared = BoundRules::new(Layer::new("").with(Effect::Allow, rules).into());
        self.manifest = Some((manifest, declared));
        self
    }

    /// Holds an agent to the tools that the allow rules of `list` stand for.
    pub fn with_tools(mut self, list: Layer) -> Self {
        self.tool_lists.push(BoundRules::new(list.into()));
        self
    }

    /// Adds a layer to its policy.
    pub fn with_layer(mut self, layer: impl Into<Arc<Layer>>) -> Self {
        let layer = layer.into();
        self.policy = self.policy.with(layer.clone());
        self.stance = self.policy.stance();
        self.layers.push(BoundRules::new(layer));
        self
    }

    /// Settles with `answers` what would otherwise be asked. Under a locked policy a yes does not
    /// outlive its task.
    pub fn with_answers(mut self, answers: Layer) -> Self {
        self.answers = Some(BoundRules::new(answers.into()));
        self
    }

    /// Lets the task `Read` or `Edit` its workspace without a rule, unless that is the home folder
    /// or above it.
    pub fn with_workspace(mut self, kind: Kind) -> Self {
        let Places { workspace, home, real_path, .. } = &*self.places;
        let is_small = workspace.parent().is_some()
            && !home.as_ref().is_some_and(|home| real_path(home).starts_with(workspace));
        self.workspace = is_small.then_some(kind);
        self
    }

    /// Its policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The places that its paths are relative to.
    pub fn places(&self) -> &Arc<Places> {
        &self.places
    }

    /// Answers a request.
    pub fn decide(&self, request: &Request) -> Decision {
        let in_workspace =
            || request.path().is_some_and(|path| path.starts_with(&self.places.workspace));
        let by_default = match request {
            Request::Plugin { name: Some(_), .. } | Request::Agent(_) => Some(Why::Installed),
            Request::Edit(_) if self.workspace == Some(Kind::Read) => None,
            _ => (self.workspace.is_some() && in_workspace()).then_some(Why::Workspace),
        };
        self.decide_with(request, by_default)
    }

    /// Answers a request that needs no rule, for the reason `why`. Like a typed command, the way to
    /// an agent's model does need one under a locked policy.
    pub fn decide_implied(&self, request: &Request, why: Why) -> Decision {
        self.decide_with(request, Some(why))
    }

    /// The ports that `Net` rules name.
    pub fn named_ports(&self) -> impl Iterator<Item = u16> {
        let rules = self.all_rules().flat_map(|rules| &rules.layer.rules);
        rules.filter_map(|sourced| sourced.rule.net_port())
    }

    /// The requests that running `script` makes. `typed` says that the user typed it.
    pub fn script_requests(&self, script: &str, typed: bool) -> Vec<Request> {
        let request = |command: Command| Request::Bash(command.typed(typed));
        let whole = request(Command::whole(script));
        match self.decide(&whole).verdict {
            Verdict::Allow => vec![whole],
            _ => Command::analyse(script).into_iter().map(request).collect(),
        }
    }

    /// Answers a request that is written like a rule. For a script, the strictest of its parts
    /// stands for it.
    pub fn explain(&self, text: &str) -> Result<(Request, Decision), Error> {
        let requests = match rule::split(text)? {
            (Kind::Bash, Some(script)) => self.script_requests(script, false),
            _ => vec![Request::parse(text, &self.places)?],
        };
        let decided = requests.into_iter().map(|request| (self.decide(&request), request));
        let (decision, request) =
            decided.min_by_key(|(decision, _)| decision.verdict).expect("a script has a part");
        Ok((request, decision))
    }

    /// `by_default` is why the request needs no rule, if it needs none.
    fn decide_with(&self, request: &Request, by_default: Option<Why>) -> Decision {
        let own = self.decide_alone(request, by_default.clone());
        match &self.parent {
            Some(parent) if own.verdict != Verdict::Deny => {
                std::cmp::min_by_key(own, parent.decide_with(request, by_default), |decision| {
                    decision.verdict
                })
            }
            _ => own,
        }
    }

    fn decide_alone(&self, request: &Request, by_default: Option<Why>) -> Decision {
        let deny = |why| Decision { verdict: Verdict::Deny, why };
        if request.path().is_some() {
            // All at once, so that a task cannot move a link before the rule that names it is read.
            self.all_rules().for_each(|rules| rules.bind(&self.places));
        }
        if let Some(why) = self.forbids(request) {
            return deny(why);
        }
        if let Some((manifest, _)) = &self.manifest
            && self.reason(request).is_none()
        {
            return deny(Why::Manifest(manifest.name.clone()));
        }
        let lacks = |list: &&BoundRules| {
            list.covering(Effect::Allow, request, &self.places).next().is_none()
        };
        if let Some(list) = self.tool_lists.iter().find(lacks) {
            return deny(Why::Tools(list.layer.name.clone()));
        }
        if request.kind() == Kind::Edit && !self.stance.edits {
            return deny(Why::Mode(Mode::Plan));
        }
        let by_mode = self.mode_allows(request);
        let closed = |rules: &&BoundRules| {
            rules.layer.locked
                && [Effect::Allow, Effect::Ask]
                    .iter()
                    .all(|e| self.find([*rules], *e, request).is_none())
        };
        if !by_mode
            && matches!(by_default, None | Some(Why::Provider))
            && let Some(rules) = self.layers.iter().find(closed)
        {
            return deny(Why::Locked(rules.layer.name.clone()));
        }

        let allow = |why| Decision { verdict: Verdict::Allow, why };
        let granting = self.layers.iter().filter(|rules| rules.layer.grants);
        let bypassed = by_mode && self.stance.allows == Allows::Everything;
        let open = if !bypassed && let Some(rule) = self.find(&self.layers, Effect::Ask, request) {
            Why::Rule(rule.clone())
        } else if let Some(rule) = self.find(granting, Effect::Allow, request) {
            return allow(Why::Rule(rule.clone()));
        } else if by_mode {
            return allow(Why::Mode(if bypassed { Mode::Bypass } else { Mode::AcceptEdits }));
        } else if let Some(why) = by_default {
            return allow(why);
        } else if matches!(request, Request::Bash(command) if command.typed) {
            return allow(Why::Typed);
        } else {
            let untrusted = self.find(&self.layers, Effect::Allow, request);
            untrusted.cloned().map_or(Why::Unsettled, Why::Untrusted)
        };
        if let Some(rule) = self.find(&self.answers, Effect::Deny, request) {
            return deny(Why::Rule(rule.clone()));
        }
        if self.policy.lock().is_none()
            && let Some(rule) = self.find(&self.answers, Effect::Allow, request)
        {
            return allow(Why::Rule(rule.clone()));
        }
        Decision { verdict: if self.stance.asks { Verdict::Ask } else { Verdict::Deny }, why: open }
    }

    /// Why nothing can allow `request`, if a deny rule covers it or it is bghost's own. This also
    /// holds for the name of a symbolic link, whatever its target.
    pub fn forbids(&self, request: &Request) -> Option<Why> {
        if self.protected.covers(request, &self.places) {
            return Some(Why::Protected);
        }
        if let Request::Env(name) = request
            && self.policy.holds_secret_in(name)
        {
            return Some(Why::Secret);
        }
        self.find(&self.layers, Effect::Deny, request).cloned().map(Why::Rule)
    }

    fn mode_allows(&self, request: &Request) -> bool {
        match self.stance.allows {
            Allows::Nothing => false,
            Allows::Workspace => {
                request.path().is_some_and(|p| p.starts_with(&self.places.workspace))
            }
            Allows::Everything => *request != Request::Unsandboxed,
        }
    }

    fn find<'a>(
        &self,
        layers: impl IntoIterator<Item = &'a BoundRules>,
        effect: Effect,
        request: &Request,
    ) -> Option<&'a Sourced> {
        let named_only = effect == Effect::Allow
            && matches!(request, Request::Net(endpoint) if !endpoint.host.is_public());
        layers
            .into_iter()
            .flat_map(|rules| rules.covering(effect, request, &self.places))
            .map(|(_, sourced)| sourced)
            .find(|sourced| !(named_only && sourced.rule.is_net_wildcard()))
    }

    fn all_rules(&self) -> impl Iterator<Item = &BoundRules> {
        self.user_rules().chain(self.manifest.as_ref().map(|(_, declared)| declared))
    }

    fn user_rules(&self) -> impl Iterator<Item = &BoundRules> {
        self.layers.iter().chain(&self.answers)
    }

    /// The reason that the manifest gives for `request`, if it declares it.
    pub fn reason(&self, request: &Request) -> Option<&str> {
        let (manifest, declared) = self.manifest.as_ref()?;
        let (at, _) = declared.covering(Effect::Allow, request, &self.places).next()?;
        Some(&manifest.capabilities[at].1)
    }

    /// Whether the manifest or an allow rule names exactly `request`.
    pub fn is_named(&self, request: &Request) -> bool {
        let spelled = request.spell(&self.places);
        let mut rules = self.all_rules().flat_map(|rules| &rules.layer.rules);
        rules.any(|sourced| sourced.effect == Effect::Allow && sourced.rule.as_str() == spelled)
    }

    /// Whether the manifest names exactly `request`.
    pub fn declares(&self, request: &Request) -> bool {
        let spelled = request.spell(&self.places);
        let mut declared = self.manifest.iter().flat_map(|(manifest, _)| &manifest.capabilities);
        declared.any(|(rule, _)| rule.as_str() == spelled)
    }

    /// A sentence for each of the allow rules of `layer` that cannot do what it says, because the
    /// layer may only narrow the policy.
    pub fn ineffective(&self, layer: &Layer, rules: &[Rule]) -> Vec<String> {
        let because = match self.policy.lock() {
            Some(lock) => format!("{} is locked", lock.name),
            None if !layer.grants => format!("{} can only narrow the policy", layer.name),
            None => return Vec::new(),
        };
        let adds = |rule: &&Rule| {
            !self
                .explain(rule.as_str())
                .is_ok_and(|(_, decision)| decision.verdict == Verdict::Allow)
        };
        rules
            .iter()
            .filter(adds)
            .map(|rule| format!("allowing {rule} adds nothing: {because}"))
            .collect()
    }

    /// Whether anything could let a request of `kind` through, by rule, mode or question.
    pub fn concerns(&self, kind: Kind) -> bool {
        let mut rules = self.all_rules().flat_map(|rules| &rules.layer.rules);
        self.stance.allows == Allows::Everything || rules.any(|sourced| sourced.rule.kind() == kind)
    }

    /// Whether `folder` lies on the way to something that the task may read or ask about.
    pub fn leads_to_grant(&self, folder: &Path) -> bool {
        self.reaches(folder, Relation::Above)
    }

    /// Whether a granted glob may match inside `folder`.
    pub fn searches(&self, folder: &Path) -> bool {
        self.reaches(folder, Relation::Searched)
    }

    /// Whether a rule that grants, and every ceiling over it, comes as near to `folder` as `least`.
    fn reaches(&self, folder: &Path, least: Relation) -> bool {
        let read = Request::Read(folder.to_owned());
        let near = |rules: &BoundRules| {
            let mut relations = rules.relations(folder, &self.places);
            relations.any(|(effect, relation)| effect != Effect::Deny && relation >= least)
        };
        let admits = |rules| near(rules) || self.find([rules], Effect::Allow, &read).is_some();
        self.user_rules().any(|rules| rules.layer.grants && near(rules))
            && self.layers.iter().filter(|rules| rules.layer.locked).all(admits)
            && self.manifest.iter().all(|(_, declared)| admits(declared))
            && self.tool_lists.iter().all(admits)
            && self.forbids(&read).is_none()
            && self.parent.as_ref().is_none_or(|parent| parent.reaches(folder, least))
    }

    /// Whether something below `folder` may be restricted although the folder is not.
    pub fn restricts_below(&self, folder: &Path) -> bool {
        self.restrictions(folder).any(|relation| relation != Relation::Apart)
    }

    /// Whether `path` lies on the way to a restricted path that is named in full. A symbolic link
    /// there would decide what that name means.
    pub fn leads_to_restriction(&self, path: &Path) -> bool {
        self.restrictions(path).any(|relation| relation == Relation::Above)
    }

    fn restrictions(&self, path: &Path) -> impl Iterator<Item = Relation> {
        let relations =
            self.user_rules().flat_map(move |rules| rules.relations(path, &self.places));
        let own = self.protected.lies_below(path, &self.places).then_some(Relation::Above);
        relations
            .filter(|(effect, _)| *effect != Effect::Allow)
            .map(|(_, relation)| relation)
            .chain(own)
    }

    /// Every rule about a path that bears on this grant: the policy's, the manifest's and the
    /// parent's.
    pub fn path_rules(&self) -> impl Iterator<Item = PathRule<'_>> {
        let manifests = std::iter::successors(Some(self), |grant| grant.parent.as_deref())
            .flat_map(|grant| {
                grant.manifest.iter().map(|(_, rules)| rules).chain(&grant.tool_lists)
            });
        let declared = manifests.flat_map(|rules| rules.paths(&self.places, false));
        self.user_rules()
            .flat_map(|rules| rules.paths(&self.places, rules.layer.grants))
            .chain(declared)
    }

    /// The workspace, and the paths that rules name, as typed and as they really are.
    pub fn named_paths(&self) -> impl Iterator<Item = &Path> {
        let named = self.user_rules().flat_map(|rules| rules.bases(&self.places));
        named.chain([&*self.places.workspace])
    }
}
