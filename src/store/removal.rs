//! Erasing tasks on request, and expiring them with age.

use super::backend::Removal;
use super::catalog::{self, SUMMARY, TASKS, id_low};
use super::lists::TERMINAL;
use super::sql::sql;
use super::{Result, Store, StoreError, activity, budgets};
use crate::tasks::{Summary, TaskId};
use crate::units::Timestamp;

/// The most tasks that expire at once: few enough that commits hardly wait behind them.
pub const EXPIRY_BATCH: usize = 256;

impl Store {
    /// Removes a finished task and its descendants, and returns their ids: none if there is no such
    /// task. `Conflict` if one is live, or if the task is a branch of a live flow. A task that cannot be
    /// read counts as finished.
    pub async fn erase(&self, id: TaskId) -> Result<Vec<TaskId>> {
        let Some(task) = self.summary(id).await? else { return Ok(Vec::new()) };
        let parent = match &task.lineage {
            Some(lineage) => self.summary(lineage.parent).await?,
            None => None,
        };
        // A finished task gains no children, so what is read next is the whole family.
        self.ensure_finished(parent.iter().chain([&task])).await?;
        self.flush_catalog_for(|task| task.lineage.is_some()).await?;
        let text = format!(
            "WITH RECURSIVE family (key, id_low) AS (
                 SELECT CAST(? AS BIGINT), CAST(? AS BIGINT) UNION ALL
                 SELECT t.key, t.id_low FROM family f CROSS JOIN tasks t
                 WHERE t.parent_key = f.key AND t.parent_id_low = f.id_low)
             SELECT {SUMMARY} FROM family f CROSS JOIN {TASKS} AND t.key = f.key AND t.id_low = f.id_low"
        );
        let family = self.summaries(sql!(text, id.key(), id_low(id))).await?;
        self.ensure_finished(family.iter()).await?;
        let ids: Vec<_> = family.iter().map(|task| task.id).collect();
        self.call(self.backend().remove(ids.clone(), Removal::Erased, Vec::new())).await?;
        Ok(ids)
    }

    async fn ensure_finished(&self, tasks: impl Iterator<Item = &Summary>) -> Result<()> {
        for task in tasks {
            if task.state.is_terminal() {
                continue;
            }
            match self.entries(task.id, 0).await {
                Ok(_) => return Err(StoreError::Conflict),
                Err(StoreError::Unreadable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Removes one small batch of closed tasks that ended before `cutoff`, never a branch of a flow
    /// that is still open, and returns how many. After a full [`EXPIRY_BATCH`] there may be more.
    pub async fn expire(&self, cutoff: Timestamp) -> Result<usize> {
        self.flush_catalog_for(|task| task.status_at < cutoff).await?;
        // Replicas share the work by passing over what another is removing.
        let untaken = if self.is_shared() { "FOR UPDATE OF t SKIP LOCKED" } else { "" };
        let text = format!(
            "SELECT t.key, t.id_low FROM task_groups c CROSS JOIN tasks t
             WHERE t.group_id = c.id AND {TERMINAL} AND t.status_at < ? AND t.open = 0
             AND NOT EXISTS (SELECT 1 FROM tasks f WHERE f.key = t.parent_key AND f.id_low = t.parent_id_low AND f.open = 1)
             AND NOT EXISTS (SELECT 1 FROM tasks f WHERE f.key = t.root_key AND f.id_low = t.root_id_low AND f.open = 1)
             LIMIT ? {untaken}"
        );
        let ids = catalog::task_ids(self.query(sql!(text, cutoff, EXPIRY_BATCH)).await?)?;
        let (count, now) = (ids.len(), Timestamp::now());
        let mut sweep = Vec::new();
        if count < EXPIRY_BATCH {
            sweep.extend(budgets::sweep(cutoff, now));
            sweep.extend(activity::sweep(now));
        }
        self.call(self.backend().remove(ids, Removal::Expired, sweep)).await?;
        Ok(count)
    }
}
