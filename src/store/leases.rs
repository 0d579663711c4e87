//! Which replica drives a task, and how the others reach it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, RwLockReadGuard};
use tokio::time::timeout;

use super::{Adoption, Core, Result, Store, StoreError, Wake, bounded};
use crate::a2a::{Json, Text};
use crate::tasks::TaskId;

/// How often a release that could not be sent is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(1);

/// A name for this process as a holder of leases. It is above 0, which stands for nobody, and below `i64::MAX`.
pub(super) fn new_holder() -> i64 {
    (uuid::Uuid::new_v4().as_u64_pair().1 >> 2).cast_signed()
}

/// Leases that have been let go, of which the database does not know yet.
#[derive(Default)]
pub(super) struct Releases {
    ids: Mutex<HashSet<TaskId>>,
    asked: Notify,
    /// Held exclusively to send releases, so that an old one cannot undo a new lease.
    order: RwLock<()>,
}

impl Core {
    /// Gives up released leases. A release can wait long, so it must not share a task with their renewal.
    pub(super) async fn release_leases(self: Arc<Self>) {
        let asked = || timeout(RETRY_EVERY, self.releases.asked.notified());
        while self.stop.run_until_cancelled(asked()).await.is_some() {
            self.send_releases().await;
        }
    }

    async fn send_releases(&self) {
        if self.releases.ids.lock().is_empty() || !self.health.is_good() {
            return;
        }
        let _order = self.releases.order.write().await;
        let ids: Vec<_> = std::mem::take(&mut *self.releases.ids.lock()).into_iter().collect();
        match self.health.note(bounded(self.backend.release(ids.clone())).await) {
            Ok(()) => drop(self.wakes.send(Wake::Orphans)),
            Err(_) => self.releases.ids.lock().extend(ids),
        }
    }
}

impl Store {
    /// Takes the lease of one task, open or closed, unless another live replica holds it.
    pub async fn adopt(&self, id: TaskId) -> Result<Adoption> {
        if self.lease(vec![id]).await?.is_empty() {
            return Ok(self.summary(id).await?.map_or(Adoption::Missing, |_| Adoption::Elsewhere));
        }
        let log = self.entries(id, 0).await;
        // A damaged task that could not be set aside stays leased, or it would be claimed again and again.
        if matches!(log, Err(StoreError::Unavailable(_))) || log.is_err() && self.is_set_aside(id) {
            self.release(id);
        }
        Ok(log?.map_or(Adoption::Missing, Adoption::Ours))
    }

    /// Takes the leases of up to `limit` open tasks that nobody drives, but none of `except_agents`.
    /// They come in order of `wake_at` and id, so tasks at work come before those that wait.
    pub async fn claim(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>> {
        let orphans = self.call(self.backend().orphans(limit, except_agents)).await?;
        if orphans.is_empty() { Ok(orphans) } else { self.lease(orphans).await }
    }

    /// Waits for the releases under way, and drops those of `ids` that are not. None is sent while the guard lives.
    pub(super) async fn withdraw_releases(&self, ids: &[TaskId]) -> RwLockReadGuard<'_, ()> {
        let releases = &self.0.core.releases;
        let order = releases.order.read().await;
        for id in ids {
            releases.ids.lock().remove(id);
        }
        order
    }

    async fn lease(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>> {
        let _order = self.withdraw_releases(&ids).await;
        // Only the answer may have been lost, and then nobody would drive these tasks.
        let undo = |_: &_| ids.iter().for_each(|id| self.release(*id));
        self.call(self.backend().lease(ids.clone())).await.inspect_err(undo)
    }

    /// Which of these tasks, each with the last entry seen here, this replica may no longer drive.
    pub async fn overtaken(&self, tasks: &[(TaskId, u64)]) -> Result<Vec<TaskId>> {
        self.call(self.backend().overtaken(tasks)).await
    }

    /// Asks for a [`Wake::Task`] whenever another replica writes to a task from now on.
    pub async fn watch(&self, id: TaskId) -> Result<()> {
        self.call(self.backend().watch(id)).await
    }

    /// Lets go of a task, so that it can be claimed if it exists and is open. Takes effect once
    /// the store can be reached.
    pub fn release(&self, id: TaskId) {
        self.0.core.releases.ids.lock().insert(id);
        self.0.core.releases.asked.notify_one();
    }

    /// Leaves a command for the replica that drives a task. It can be lost: senders repeat it.
    pub async fn post(&self, id: TaskId, command: Json) -> Result<()> {
        self.call(self.backend().post(id, command)).await
    }

    /// Removes and returns the commands for tasks that this replica drives, oldest first.
    pub async fn take_commands(&self) -> Result<Vec<(TaskId, Json)>> {
        self.call(self.backend().take_commands()).await
    }
}
