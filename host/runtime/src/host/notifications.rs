//! Reading the session's queue.

use std::sync::Arc;

use super::Shared;
use crate::Notification;
use crate::table::Table;
use crate::watched::until;

/// A reader of the session's notifications.
pub struct Notifications {
    host: Arc<Shared>,
    /// The number of the last one that [`Self::deliver`] returned.
    delivered: u64,
}

impl Notifications {
    pub(super) fn new(host: Arc<Shared>) -> Self {
        Self { host, delivered: 0 }
    }

    /// Waits for the oldest notification, and acknowledges it. `None` once the host has shut down
    /// and all are read.
    pub async fn next(&mut self) -> Option<Arc<Notification>> {
        self.wait(|table| table.take(None)).await
    }

    /// Waits for the next notification, but leaves it queued until [`crate::Host::acknowledge`].
    /// If this reader dies first, the next one gets it with the same number.
    pub async fn deliver(&mut self) -> Option<Arc<Notification>> {
        let delivered = self.delivered;
        let next = self.wait(|table| table.unread(None, delivered).next().cloned()).await?;
        self.delivered = next.seq;
        Some(next)
    }

    /// Up to `most` of the next notifications, without waiting and without acknowledging them.
    pub fn queued(&mut self, most: usize) -> Vec<Arc<Notification>> {
        let queued: Vec<_> =
            self.host.table().unread(None, self.delivered).take(most).cloned().collect();
        self.delivered = queued.last().map_or(self.delivered, |last| last.seq);
        queued
    }

    async fn wait(
        &self,
        get: impl Fn(&mut Table) -> Option<Arc<Notification>>,
    ) -> Option<Arc<Notification>> {
        let changed = self.host.table().session_changed();
        until(&changed, || {
            let mut table = self.host.table();
            let next = get(&mut table);
            (next.is_some() || table.is_closed()).then_some(next)
        })
        .await
    }
}
