//! Layers, merged.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::mode::Stance;
use crate::{Error, Layer, Limit, Limits, Mode, Secret};

/// Layers, merged. Rules add up. For a setting the last layer wins, unless that layer may only
/// narrow. Once any layer is locked, all the others may only narrow.
///
/// The default policy is empty: it allows nothing and has the default limits.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    layers: Vec<Arc<Layer>>,
}

impl Policy {
    /// The policy in one file's text.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        Ok(Self::default().with(Layer::parse(name, text)?))
    }

    /// Adds a layer on top.
    pub fn with(mut self, layer: impl Into<Arc<Layer>>) -> Self {
        self.layers.push(layer.into());
        self
    }

    /// Its layers, from the bottom up.
    pub fn layers(&self) -> &[Arc<Layer>] {
        &self.layers
    }

    /// The first locked layer.
    pub fn lock(&self) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.locked).map(Arc::as_ref)
    }

    /// Whether the allow rules of `layer`, one of this policy's, can add rights.
    pub fn may_widen(&self, layer: &Layer) -> bool {
        self.settings().any(|(candidate, widens)| widens && std::ptr::eq(candidate, layer))
    }

    /// The layers in the order in which their settings apply, each with whether it may widen.
    fn settings(&self) -> impl Iterator<Item = (&Layer, bool)> {
        let base = self.layers.iter().position(|layer| layer.locked && layer.grants);
        let open = self.lock().is_none();
        let rest = self.layers.iter().enumerate().filter(move |(at, _)| Some(*at) != base);
        base.map(|at| (&*self.layers[at], true))
            .into_iter()
            .chain(rest.map(move |(_, layer)| (&**layer, open && layer.grants)))
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        self.settings().for_each(|(layer, widens)| limits.apply(&layer.limits, widens));
        limits
    }

    pub(crate) fn stance(&self) -> Stance {
        self.settings().fold(Stance::of(Mode::Default), |stance, (layer, widens)| {
            // A locked layer without a mode has the default one, and holds the others to it.
            match layer.mode.or(layer.locked.then_some(Mode::Default)).map(Stance::of) {
                Some(theirs) if widens => theirs,
                Some(theirs) => stance.narrowed(theirs),
                None => stance,
            }
        })
    }

    /// The mode in force.
    pub fn mode(&self) -> Mode {
        self.stance().mode()
    }

    /// Whether a task that was denied something fails, even if it exits 0.
    pub fn fail_on_denial(&self) -> bool {
        self.settings().fold(false, |fails, (layer, widens)| match layer.fail_on_denial {
            Some(theirs) => theirs || (fails && !widens),
            None => fails,
        })
    }

    /// The secrets that are defined, by name.
    pub fn secrets(&self) -> BTreeMap<&str, &Secret> {
        let granting = self.settings().filter(|(_, widens)| *widens);
        granting.flat_map(|(layer, _)| &layer.secrets).map(|(name, s)| (&**name, s)).collect()
    }

    /// The secrets of every layer. One that may not add rights can still keep its source from tasks.
    pub fn guarded_secrets(&self) -> impl Iterator<Item = &Secret> {
        self.layers.iter().flat_map(|layer| layer.secrets.values())
    }

    /// Whether this variable is the source of a secret.
    pub fn holds_secret_in(&self, variable: &str) -> bool {
        self.guarded_secrets().any(|secret| secret.env.as_deref() == Some(variable))
    }

    /// The settings of `layer`, one of this policy's, that asked for more than they got.
    pub fn overruled(&self, layer: &Layer) -> Vec<String> {
        let limits = self.limits();
        let mut settings: Vec<String> = Limit::ALL
            .into_iter()
            .filter_map(|limit| {
                let (asked, got) = (layer.limits.get(limit)?, limits.get(limit)?);
                let (key, shown) = (limit.key(), limit.format(asked));
                (asked > got).then(|| format!("{key} {shown} is held to {}", limit.format(got)))
            })
            .collect();
        if let Some(mode) = layer.mode
            && Stance::of(mode).allows > self.stance().allows
        {
            settings.push(format!("mode {mode} is held to {}", self.mode()));
        }
        settings
    }
}
