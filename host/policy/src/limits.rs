//! The bounds on what a task can use.

use std::time::Duration;

use crate::{Error, units};

/// One bound on a task, or on the host in the case of [`Limit::Jobs`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// Background jobs that run at once. By default the host chooses.
    Jobs,
    /// Bytes of linear memory, over all of a guest's memories.
    Memory,
    /// Milliseconds that a task may run. None by default.
    Timeout,
    /// Bytes of output that are kept.
    MaxOutput,
    /// Bytes written to files.
    MaxWrite,
    /// Files, streams and other host objects that a guest holds at once.
    Handles,
    /// Entries over all of a guest's tables.
    TableElements,
    /// Bytes that a guest passes in one call to the host.
    HostCall,
    /// Bytes in a `.wasm` file.
    PluginSize,
}

enum Unit {
    Count,
    Bytes,
    Millis,
}

const MIB: u64 = 1 << 20;

impl Limit {
    /// Every limit, in the order in which they are shown.
    pub const ALL: [Limit; 9] = [
        Limit::Jobs,
        Limit::Memory,
        Limit::Timeout,
        Limit::MaxOutput,
        Limit::MaxWrite,
        Limit::Handles,
        Limit::TableElements,
        Limit::HostCall,
        Limit::PluginSize,
    ];

    /// Key, unit, default, least value.
    const fn definition(self) -> (&'static str, Unit, Option<u64>, u64) {
        match self {
            Limit::Jobs => ("jobs", Unit::Count, None, 1),
            Limit::Memory => ("memory", Unit::Bytes, Some(512 * MIB), 64 << 10),
            Limit::Timeout => ("timeout", Unit::Millis, None, 1),
            Limit::MaxOutput => ("max_output", Unit::Bytes, Some(256 * MIB), 512),
            Limit::MaxWrite => ("max_write", Unit::Bytes, Some(1024 * MIB), 0),
            Limit::Handles => ("handles", Unit::Count, Some(1024), 16),
            Limit::TableElements => ("table_elements", Unit::Count, Some(1_000_000), 1),
            Limit::HostCall => ("host_call", Unit::Bytes, Some(64 * MIB), 64 << 10),
            Limit::PluginSize => ("plugin_size", Unit::Bytes, Some(256 * MIB), 1),
        }
    }

    /// Its key under `[limits]`.
    pub const fn key(self) -> &'static str {
        self.definition().0
    }

    /// Its value when nothing sets it.
    pub const fn default_value(self) -> Option<u64> {
        self.definition().2
    }

    /// Parses a value as a person writes it.
    pub fn parse(self, text: &str) -> Result<u64, Error> {
        let value = match self.definition().1 {
            Unit::Bytes => units::parse_size(text)?,
            Unit::Millis => units::parse_duration(text)?.as_millis().try_into().unwrap_or(u64::MAX),
            Unit::Count => text.trim().parse().map_err(|_| {
                Error::new(format!("`{text}` is not a count")).help("write a whole number")
            })?,
        };
        self.check(value)
    }

    fn check(self, value: u64) -> Result<u64, Error> {
        let least = self.definition().3;
        if value >= least {
            return Ok(value);
        }
        Err(Error::new(format!("a `{}` of {} is too small", self.key(), self.format(value)))
            .help(format!("the least is {}", self.format(least))))
    }

    /// Writes a value so that it parses back.
    pub fn format(self, value: u64) -> String {
        match self.definition().1 {
            Unit::Count => value.to_string(),
            Unit::Bytes => units::format_size(value),
            Unit::Millis => units::format_duration(Duration::from_millis(value)),
        }
    }
}

/// The limits that one source sets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LimitSettings([Option<u64>; Limit::ALL.len()]);

impl LimitSettings {
    /// The value set for `limit`, if any.
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.0[limit as usize]
    }

    /// Sets `limit`, unless the value is too small for any task to run.
    pub fn set(&mut self, limit: Limit, value: u64) -> Result<(), Error> {
        self.0[limit as usize] = Some(limit.check(value)?);
        Ok(())
    }
}

/// The limits in force.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits(LimitSettings);

impl Limits {
    /// The value of `limit`, set or default. `None` means unlimited.
    pub fn get(&self, limit: Limit) -> Option<u64> {
        self.explicit(limit).or(limit.default_value())
    }

    /// The value of `limit`, if something set it.
    pub fn explicit(&self, limit: Limit) -> Option<u64> {
        self.0.get(limit)
    }

    /// The value of `limit` as a size in memory, with unlimited as the largest one.
    pub fn amount(&self, limit: Limit) -> usize {
        self.get(limit).and_then(|value| value.try_into().ok()).unwrap_or(usize::MAX)
    }

    /// How long the task may run.
    pub fn timeout(&self) -> Option<Duration> {
        self.get(Limit::Timeout).map(Duration::from_millis)
    }

    /// Takes on what `settings` sets. Unless `may_raise`, only values that tighten count.
    pub(crate) fn apply(&mut self, settings: &LimitSettings, may_raise: bool) {
        for limit in Limit::ALL {
            let Some(value) = settings.get(limit) else { continue };
            if may_raise || self.get(limit).is_none_or(|current| value <= current) {
                self.0.0[limit as usize] = Some(value);
            }
        }
    }
}
