//! Which API an agent speaks, where, with which key and which model.

use std::collections::BTreeMap;

use http::{Method, Uri};

use crate::net::{Credential, Origin};
use crate::policy::{Grant, Request, Secret};
use crate::task::lookup;
use crate::{Error, Result};

pub(super) struct Api {
    /// Also the name of its secret.
    pub(super) name: &'static str,
    /// What its variables begin with.
    prefix: &'static str,
    base: &'static str,
    path: &'static str,
    header: &'static str,
    model: &'static str,
    aliases: &'static [(&'static str, &'static str)],
}

static APIS: [Api; 2] = [
    Api {
        name: "anthropic",
        prefix: "ANTHROPIC_",
        base: "https://api.anthropic.com",
        path: "/v1/messages",
        header: "x-api-key: {}",
        model: "claude-sonnet-5-6",
        aliases: &[
            ("sonnet", "claude-sonnet-5-6"),
            ("opus", "claude-opus-5-6"),
            ("haiku", "claude-haiku-5-5"),
        ],
    },
    Api {
        name: "openai",
        prefix: "OPENAI_",
        base: "https://api.openai.com/v1",
        path: "/chat/completions",
        header: "Authorization: Bearer {}",
        model: "gpt-5.5",
        aliases: &[],
    },
];

impl Api {
    fn variable(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }

    fn key(&self, host: String) -> Secret {
        Secret {
            env: Some(self.variable("API_KEY")),
            file: None,
            host,
            header: self.header.to_owned(),
        }
    }
}

pub(crate) fn is_provider_variable(name: &str) -> bool {
    let mut suffixes = APIS.iter().filter_map(|api| name.strip_prefix(api.prefix));
    suffixes.any(|suffix| ["API_KEY", "BASE_URL", "MODEL"].contains(&suffix))
}

/// The providers' keys as secrets that are bound to no host, so that no task sees their variables.
pub(super) fn keys() -> BTreeMap<String, Secret> {
    APIS.iter().map(|api| (api.name.to_owned(), api.key(String::new()))).collect()
}

fn is_alias(model: &str) -> bool {
    APIS.iter().flat_map(|api| api.aliases).any(|(alias, _)| model.eq_ignore_ascii_case(alias))
}

#[derive(Clone)]
pub(crate) struct Provider {
    pub(super) api: &'static Api,
    pub(super) url: Uri,
    pub(super) model: String,
    pub(crate) key: Credential,
    origin: Origin,
}

impl Provider {
    /// The one that has a key. If both have, the model's name decides.
    pub(super) fn choose(
        model: Option<&str>,
        variables: &[(String, String)],
        grant: &Grant,
    ) -> Result<Self> {
        let (secrets, setting) =
            (grant.policy().secrets(), |name: String| lookup(variables, &name));
        let has_key = |api: &&Api| {
            secrets.contains_key(api.name) || setting(api.variable("API_KEY")).is_some()
        };
        let is_claude = |model: &str| {
            model.starts_with("claude") || is_alias(model) || model.eq_ignore_ascii_case("inherit")
        };
        let mut usable = APIS.iter().filter(has_key);
        let api = if model.is_none_or(is_claude) { usable.next() } else { usable.next_back() };
        let api = api.ok_or_else(|| {
            Error::Plugin(
                "the agent has no API key\n  fix: set ANTHROPIC_API_KEY or OPENAI_API_KEY; \
                 for a local server that wants none, any value will do"
                    .to_owned(),
            )
        })?;
        let base = setting(api.variable("BASE_URL")).unwrap_or(api.base);
        let url = format!("{}{}", base.trim().trim_end_matches('/'), api.path).parse::<Uri>().ok();
        let located = url.and_then(|url| Some((Origin::of(&url, ["http", "https"])?, url)));
        let (origin, url) = located.ok_or_else(|| {
            let variable = api.variable("BASE_URL");
            Error::Plugin(format!(
                "{variable} is not a URL; write it like {}, with no user",
                api.base
            ))
        })?;
        let own = api.key(origin.endpoint.to_string());
        let secret = secrets.get(api.name).copied().unwrap_or(&own);
        if !secret.is_bound_to(&origin.endpoint, origin.has_tls) {
            return Err(Error::Plugin(format!(
                "the secret `{}` is bound to {}, so it cannot go to {base}",
                api.name, secret.host
            )));
        }
        let key = Credential::read(api.name, secret, variables, grant.places())?;
        let usual = Self { api, url, model: api.model.to_owned(), key, origin };
        Ok(usual.with_model(setting(api.variable("MODEL"))).with_model(model))
    }

    /// `inherit`, and an alias that this API does not have, change nothing.
    pub(super) fn with_model(mut self, model: Option<&str>) -> Self {
        let Some(model) = model.filter(|model| !model.eq_ignore_ascii_case("inherit")) else {
            return self;
        };
        match self.api.aliases.iter().find(|(alias, _)| model.eq_ignore_ascii_case(alias)) {
            Some((_, name)) => self.model = (*name).to_owned(),
            None if is_alias(model) => {}
            None => self.model = model.to_owned(),
        }
        self
    }

    pub(super) fn requests(&self) -> [Request; 2] {
        [Request::Net(self.origin.endpoint.clone()), Request::Secret(self.api.name.to_owned())]
    }

    /// Whether this is a call of the model. Nothing else gets the key, or passes without a rule.
    pub(crate) fn serves(&self, method: &Method, url: &Uri) -> bool {
        method == Method::POST && *url == self.url
    }
}
