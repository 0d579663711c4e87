//! Tasks whose logs cannot be read. They are *set aside*: listed in `unreadable_tasks`, and not claimed.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backend::Durability;
use super::catalog::{self, id_low};
use super::sql::{Row, Sql, scalar, sql};
use super::{Result, Store, StoreError, UnreadableTask};
use crate::tasks::{Entry, TaskId, TaskRecord};

/// The tasks that this process knows to be set aside, so that reading any other task costs no look-up.
#[derive(Default)]
pub(super) struct SetAside(Mutex<HashSet<TaskId>>);

/// Sets a task aside if it is in the catalog. `locking` ends the statement's `SELECT`.
pub(super) fn insert(id: TaskId, cause: &str, locking: &str) -> Sql {
    let text = format!(
        "INSERT INTO unreadable_tasks AS u SELECT key, id_low, ? FROM tasks WHERE key = ? AND id_low = ? {locking}
         ON CONFLICT (key, id_low) DO UPDATE SET cause = excluded.cause WHERE u.cause <> excluded.cause"
    );
    sql!(text, cause, id.key(), id_low(id))
}

impl Store {
    /// How many tasks are set aside.
    pub async fn count_unreadable(&self) -> Result<u64> {
        scalar(self.query(sql!("SELECT COUNT(*) FROM unreadable_tasks")).await?)
    }

    /// Up to `limit` of the tasks that are set aside, oldest first.
    pub async fn unreadable(&self, limit: usize) -> Result<Vec<UnreadableTask>> {
        let rows =
            self.query(sql!("SELECT key, id_low, cause FROM unreadable_tasks ORDER BY key, id_low LIMIT ?", limit));
        let read = |mut row: Row| Ok(UnreadableTask { id: catalog::task_id(&mut row)?, cause: row.text()? });
        let tasks: Vec<_> = rows.await?.into_iter().map(read).collect::<Result<_>>()?;
        self.0.core.set_aside.0.lock().extend(tasks.iter().map(|task| task.id));
        Ok(tasks)
    }

    pub(super) fn is_set_aside(&self, id: TaskId) -> bool {
        self.0.core.set_aside.0.lock().contains(&id)
    }

    /// Sets a task aside, and returns the error for whoever tried to read it.
    pub(super) async fn set_aside(&self, id: TaskId, cause: String) -> StoreError {
        // Even if it is known here, since another replica may have taken it back.
        let recorded = self.record_unreadable(id, &cause).await.is_ok();
        let mut known = self.0.core.set_aside.0.lock();
        if !known.contains(&id) {
            tracing::error!(task = %id, cause, "a task's log cannot be read, and the task is set aside");
        }
        if recorded {
            known.insert(id);
        } else {
            known.remove(&id);
        }
        StoreError::Unreadable(UnreadableTask { id, cause: cause.into() })
    }

    async fn record_unreadable(&self, id: TaskId, cause: &str) -> Result<()> {
        self.flush_catalog_for(|task| task.id == id).await?;
        // An erasure that is under way is waited for, or this row would outlast its task.
        let locking = if self.is_shared() { "FOR KEY SHARE" } else { "" };
        self.call(self.backend().execute(vec![insert(id, cause, locking)], Durability::Now)).await.map(drop)
    }

    /// Lets a task be claimed again, now that its whole `log` has been read or it is gone. A failure leaves it aside.
    pub(super) async fn take_back(&self, id: TaskId, log: Option<&[Arc<Entry>]>) {
        if let Some(record) = log.and_then(TaskRecord::fold) {
            if self.call(self.backend().restore(record.summary().clone())).await.is_err() {
                return;
            }
            tracing::info!(task = %id, "a task's log can be read again");
        }
        let delete = sql!("DELETE FROM unreadable_tasks WHERE key = ? AND id_low = ?", id.key(), id_low(id));
        if self.call(self.backend().execute(vec![delete], Durability::WithNextCommit)).await.is_ok() {
            self.0.core.set_aside.0.lock().remove(&id);
        }
    }

    /// Reads each task that is set aside once more: its damage may be repaired, or this gateway be newer.
    pub(super) async fn retry_unreadable(self) {
        let retry = async {
            let mut left = 0;
            for task in self.unreadable(usize::MAX).await.unwrap_or_default() {
                left += u64::from(self.entries(task.id, 0).await.is_err());
            }
            if left > 0 {
                tracing::error!(tasks = left, "tasks that cannot be read stay set aside");
            }
        };
        self.0.core.stop.run_until_cancelled(retry).await;
    }
}
