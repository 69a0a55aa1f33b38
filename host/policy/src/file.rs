//! Policy files.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use crate::error::{Source, unknown_key};
use crate::{Effect, Error, Layer, Limit, Origin, Secret, Sourced};

/// The newest version of the format, and what a file without `version` means.
const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    locked: bool,
    fail_on_denial: Option<bool>,
    mode: Option<Spanned<String>>,
    #[serde(default)]
    permissions: Permissions,
    #[serde(default)]
    limits: BTreeMap<Spanned<String>, toml::Value>,
    #[serde(default)]
    secrets: BTreeMap<Spanned<String>, Secret>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Permissions {
    allow: Vec<Spanned<String>>,
    ask: Vec<Spanned<String>>,
    deny: Vec<Spanned<String>>,
}

impl Layer {
    /// Parses a policy file. `name` stands for it in errors and denials.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        let source = Source::new(name, text);
        // The version comes first: a newer file's unknown keys would only mislead.
        if let Some(version) = source.toml::<Versioned>()?.version
            && *version.get_ref() != VERSION
        {
            let error = Error::new(format!("this policy has format {}", version.get_ref()))
                .help(format!("this bghost reads format {VERSION}; upgrade it"));
            return Err(source.locate(version.span(), error));
        }
        let file: File = source.toml()?;
        let mut layer = Layer::new(name);
        layer.locked = file.locked;
        layer.fail_on_denial = file.fail_on_denial;
        if let Some(mode) = file.mode {
            layer.mode = Some(mode.get_ref().parse().map_err(|e| source.locate(mode.span(), e))?);
        }
        let Permissions { allow, ask, deny } = file.permissions;
        for (effect, rules) in [(Effect::Allow, allow), (Effect::Ask, ask), (Effect::Deny, deny)] {
            for text in rules {
                let rule = text.get_ref().parse().map_err(|e| source.locate(text.span(), e))?;
                let line = Some(source.line(text.span().start));
                let origin = Origin { name: layer.name.clone(), line };
                layer.rules.push(Sourced { effect, rule, origin });
            }
        }
        for (key, value) in file.limits {
            layer.set_limit(key.get_ref(), &value).map_err(|e| source.locate(key.span(), e))?;
        }
        for (name, secret) in file.secrets {
            secret.check(name.get_ref()).map_err(|e| source.locate(name.span(), e))?;
            layer.secrets.insert(name.into_inner(), secret);
        }
        Ok(layer)
    }

    fn set_limit(&mut self, key: &str, value: &toml::Value) -> Result<(), Error> {
        let Some(limit) = Limit::ALL.into_iter().find(|limit| limit.key() == key) else {
            return Err(unknown_key(key, &Limit::ALL.map(Limit::key)));
        };
        let value = match value {
            toml::Value::String(text) => limit.parse(text)?,
            other => limit.parse(&other.to_string())?,
        };
        self.limits.set(limit, value)
    }

    /// The text of a policy file that holds this layer's rules and nothing else.
    pub fn rules_as_toml(&self) -> String {
        let mut text = format!("version = {VERSION}\n\n[permissions]\n");
        for effect in [Effect::Allow, Effect::Ask, Effect::Deny] {
            let rules = self.rules.iter().filter(|rule| rule.effect == effect);
            let lines: String =
                rules.map(|r| format!("  {},\n", toml::Value::from(r.rule.to_string()))).collect();
            text += &format!("{effect} = [\n{lines}]\n");
        }
        text
    }
}
