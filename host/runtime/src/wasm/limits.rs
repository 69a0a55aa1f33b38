//! The bounds on what a guest can make the host hold.

use wasmtime::ResourceLimiter;

use crate::Cause;
use crate::policy::{Limit, Limits};
use crate::task::Ending;

/// Each instance, memory and table costs maps and bookkeeping even when it is empty.
const MAX_INSTANCES: usize = 1_000;
const MAX_MEMORIES: usize = 32;
const MAX_TABLES: usize = 100;

/// The state of a store.
pub(super) trait Limited: Send + 'static {
    fn limiter(&mut self) -> &mut Limiter;
}

/// Counts over all of a store's memories and tables, where wasmtime's own limits count each alone.
pub(super) struct Limiter {
    memory: Allowance,
    tables: Allowance,
}

struct Allowance {
    limit: Limit,
    most: usize,
    used: usize,
}

impl Limiter {
    pub(super) fn new(limits: &Limits) -> Self {
        let allowance = |limit| Allowance { limit, most: limits.amount(limit), used: 0 };
        Self { memory: allowance(Limit::Memory), tables: allowance(Limit::TableElements) }
    }
}

impl Allowance {
    /// Passing the limit ends the task. A mere refusal would leave the guest to crash somewhere
    /// else, or to try again for ever, and the user without the cause.
    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let used = self.used.saturating_add(desired - current);
        if used > self.most && maximum.is_none_or(|maximum| maximum > current) {
            return Err(exceeded(self.limit, self.most as u64).into());
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.used = used;
        Ok(true)
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.memory.grow(current, desired, maximum)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.tables.grow(current, desired, maximum)
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }
}

/// The end of a task that wanted more than `most` of `limit`.
pub(super) fn exceeded(limit: Limit, most: u64) -> Ending {
    let (key, most) = (limit.key(), limit.format(most));
    let (cause, what) = match limit {
        Limit::Memory => {
            return Ending::failure(
                Cause::Memory,
                format!("out of memory: it needs more than {most}; --memory sets this"),
            );
        }
        Limit::TableElements => {
            (Cause::Memory, format!("its tables need more than {most} entries"))
        }
        Limit::Handles => (Cause::Budget, format!("it holds more than {most} handles open")),
        Limit::HostCall => (Cause::Budget, format!("it passed more than {most} in one host call")),
        _ => (Cause::Budget, format!("it wrote more than {most} to files")),
    };
    Ending::failure(cause, format!("{what}; {key} under [limits] sets this"))
}
