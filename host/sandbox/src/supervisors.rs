//! The supervisors that are ready for a command. Making one costs more than the sandbox itself.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{self, Instant};

use crate::lifeline::Terms;
use crate::spawner::Spawner;
use crate::{Confinement, Lifeline};

/// How long one is kept. Its namespace holds on to file systems that have been unmounted since.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_READY: usize = 16;

/// Where a host gets its supervisors.
#[derive(Debug)]
pub struct Supervisors {
    /// Dropped first, so that they leave before the spawner does.
    ready: Arc<Ready>,
    spawner: Spawner,
    reuses: bool,
}

/// Each with the time at which it is let go.
type Ready = Mutex<Vec<(Instant, Lifeline)>>;

impl Supervisors {
    /// For a host that runs many commands, `reuses` lets a supervisor serve one after another. The
    /// spawner is then made at once, while this process is still small.
    pub fn new(reuses: bool) -> Self {
        let spawner = if reuses { Spawner::prepared() } else { Spawner::default() };
        Self { ready: Arc::default(), spawner, reuses }
    }

    /// Has one get ready for a command that is about to come.
    pub fn expect(&self, confinement: Confinement) {
        if lock(&self.ready).is_empty()
            && let Ok(lifeline) = self.fresh(Some(confinement))
        {
            self.keep(lifeline);
        }
    }

    /// One that is ready, or else a new one. `None` runs the command without a sandbox.
    pub fn take(&self, confinement: Option<Confinement>) -> io::Result<Lifeline> {
        let mut ready = lock(&self.ready);
        let at = ready.iter().rposition(|(_, it)| it.terms.confinement == confinement);
        let waiting = at.map(|at| ready.remove(at).1);
        drop(ready);
        waiting.and_then(Lifeline::wake).map_or_else(|| self.fresh(confinement), Ok)
    }

    /// A new one, which gets ready while the caller works out the plan.
    pub fn fresh(&self, confinement: Option<Confinement>) -> io::Result<Lifeline> {
        self.spawner.spawn(Terms { confinement, reusable: self.reuses && confinement.is_some() })
    }

    /// Takes back one that has reported its command's exit.
    pub fn release(&self, lifeline: Lifeline) {
        if lifeline.terms.reusable {
            self.keep(lifeline);
        }
    }

    fn keep(&self, lifeline: Lifeline) {
        let (mut ready, until) = (lock(&self.ready), Instant::now() + PATIENCE);
        if ready.len() == MAX_READY {
            return;
        }
        ready.push((until, lifeline));
        let ready = Arc::downgrade(&self.ready);
        tokio::spawn(async move {
            time::sleep_until(until).await;
            ready.upgrade().inspect(|ready| lock(ready).retain(|(own, _)| *own > until));
        });
    }
}

fn lock(ready: &Ready) -> MutexGuard<'_, Vec<(Instant, Lifeline)>> {
    ready.lock().unwrap_or_else(PoisonError::into_inner)
}
