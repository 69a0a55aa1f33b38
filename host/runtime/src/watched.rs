//! State that can be waited on, so that nothing polls.

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Watched<T> {
    state: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub(crate) fn new(state: T) -> Self {
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// The state, for reading, or for a change that nobody waits for.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.state.lock()
    }

    /// Changes the state and wakes whoever waits on it.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.state.lock());
        self.changed.notify_waiters();
        result
    }

    /// Waits until `check` gives a value.
    pub(crate) async fn until<R>(&self, mut check: impl FnMut(&mut T) -> Option<R>) -> R {
        until(&self.changed, || check(&mut self.state.lock())).await
    }

    /// Waits until `change` gives a value, and wakes whoever waits for what it changed.
    pub(crate) async fn update_when<R>(&self, change: impl FnMut(&mut T) -> Option<R>) -> R {
        let result = self.until(change).await;
        self.changed.notify_waiters();
        result
    }
}

/// Waits until `check` gives a value, trying again each time that `changed` wakes its waiters.
pub(crate) async fn until<R>(changed: &Notify, mut check: impl FnMut() -> Option<R>) -> R {
    loop {
        // Made first, so that a change during the check is not missed.
        let woken = changed.notified();
        if let Some(result) = check() {
            return result;
        }
        woken.await;
    }
}
