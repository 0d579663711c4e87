//! The counts, the totals and the feed, which all replicas share.
//!
//! Commits would queue for those rows, so a group only adds a row to `pending_deltas`, saying how its
//! tasks changed. Those rows are aggregated together, once a second or when somebody asks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool_postgres::Pool;
use tokio::time::{Instant, sleep};

use super::session::Session;
use super::{AGGREGATE_LOCK, COMMIT_LOCK, lock};
use crate::store::activity::GRAINS;
use crate::store::backend::Durability;
use crate::store::sql::{Sql, Value, scalar, sql};
use crate::store::{Result, bounded};
use crate::units::Timestamp;

const AGGREGATE_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(30);

/// The most groups of commits that one transaction aggregates, so that no backlog outlasts the statement timeout.
const BATCH: usize = 256;

/// The grains of `group_counts`, in milliseconds. A count visits the tasks of less than one fine slot,
/// the fine slots of less than one coarse one, and then coarse slots.
const FINE: i64 = 10_000;
const COARSE: i64 = 3_600_000;
const ALL_TIME: i64 = i64::MAX;

/// Every delta that is not aggregated yet. The condition lets the index serve.
const PENDING_DELTAS: &str = "pending_deltas u, unnest(u.deltas) m WHERE u.pos > 0";

/// What a delta `m` adds to `group_counts` and takes from it.
const COUNT_CHANGES: &str = "(VALUES (m.group_id, m.at, 1), (m.old_group_id, m.old_at, -1)) d (group_id, at, tasks)";

pub(super) struct Aggregator {
    pool: Pool,
    /// This replica has written since it last aggregated.
    dirty: AtomicBool,
}

impl Aggregator {
    pub fn new(pool: Pool) -> Arc<Self> {
        Arc::new(Self { pool, dirty: AtomicBool::new(false) })
    }

    pub fn mark_dirty(&self) {
        self.dirty.store(true, Ordering::Relaxed);
    }

    /// Aggregates and sweeps for ever.
    pub async fn run(self: Arc<Self>) {
        let mut next_sweep = Instant::now();
        loop {
            sleep(AGGREGATE_EVERY).await;
            let outcome = if Instant::now() >= next_sweep {
                next_sweep = Instant::now() + SWEEP_EVERY;
                bounded(self.sweep()).await
            } else if self.dirty.load(Ordering::Relaxed) {
                bounded(self.aggregate()).await
            } else {
                continue;
            };
            if let Err(error) = outcome {
                tracing::warn!(%error, "the store's totals are behind");
            }
        }
    }

    /// Aggregates every replica's deltas. It is synced, because readers keep their place in the feed.
    pub async fn aggregate(&self) -> Result<()> {
        self.dirty.store(false, Ordering::Relaxed);
        let text = format!(
            "WITH taken AS (
                 DELETE FROM pending_deltas WHERE pos IN (SELECT pos FROM pending_deltas ORDER BY pos LIMIT {BATCH}) RETURNING *
             ), deltas AS (
                 SELECT pos, m.* FROM taken, unnest(deltas) m
             ), sums AS (
                 SELECT group_id, grain, at / grain AS slot, SUM(tasks)::bigint AS tasks
                 FROM (SELECT d.group_id, d.at / {FINE} * {FINE} AS at, SUM(d.tasks) AS tasks FROM deltas m, LATERAL {COUNT_CHANGES}
                       WHERE d.group_id IS NOT NULL GROUP BY 1, 2) fine, unnest(ARRAY[{FINE}, {COARSE}, {ALL_TIME}]) grain
                 GROUP BY 1, 2, 3 HAVING SUM(tasks) <> 0
             ), emptied AS (
                 DELETE FROM group_counts t USING sums d
                 WHERE (t.group_id, t.grain, t.slot, t.tasks) = (d.group_id, d.grain, d.slot, -d.tasks)
                 RETURNING t.group_id, t.grain, t.slot
             ), counted AS (
                 INSERT INTO group_counts AS t SELECT * FROM sums WHERE (group_id, grain, slot) NOT IN (SELECT * FROM emptied)
                 ON CONFLICT (group_id, grain, slot) DO UPDATE SET tasks = t.tasks + excluded.tasks
             ), ended AS (
                 SELECT group_id, grain, at / grain * grain AS start, bin, COUNT(*) AS tasks, SUM(cost::float8) AS cost,
                     SUM(bytes_before) AS bytes_before, SUM(bytes_after) AS bytes_after
                 FROM deltas, unnest(?::bigint[]) grain WHERE new_state IS NOT NULL AND bin IS NOT NULL GROUP BY 1, 2, 3, 4
             ), rolled_up AS (
                 INSERT INTO rollups AS r
                 SELECT grain, start, agent, caller, flow, state, bin, SUM(tasks), SUM(cost), SUM(bytes_before), SUM(bytes_after)
                 FROM ended JOIN task_groups c ON c.id = group_id GROUP BY 1, 2, 3, 4, 5, 6, 7
                 ON CONFLICT (grain, start, agent, caller, flow, state, bin) DO UPDATE SET
                     tasks = r.tasks + excluded.tasks, cost = r.cost + excluded.cost,
                     bytes_before = r.bytes_before + excluded.bytes_before, bytes_after = r.bytes_after + excluded.bytes_after
             ), published AS (
                 INSERT INTO feed SELECT MAX(n), now(), array_agg((key, id_low, new_state, at)::task_change ORDER BY n)
                 FROM (SELECT *, (SELECT COALESCE(MAX(last), 0) FROM feed) + row_number() OVER (ORDER BY pos) AS n
                       FROM deltas WHERE new_state IS NOT NULL) changed
                 GROUP BY n / 256
             )
             SELECT COUNT(*) FROM taken"
        );
        let statements = [lock(AGGREGATE_LOCK), sql!(text, GRAINS.iter().map(|grain| grain.millis).collect::<Value>())];
        loop {
            let aggregated = Session::from(&self.pool).await?.transact(Durability::Now, statements.clone()).await?;
            if scalar::<usize>(aggregated)? < BATCH {
                return Ok(());
            }
        }
    }

    /// Aggregates what a dead replica may have left, then deletes old commands, the feed beyond an hour
    /// but for its last row, and empty task groups.
    async fn sweep(&self) -> Result<()> {
        self.aggregate().await?;
        let empty = format!(
            "NOT EXISTS (SELECT FROM group_counts WHERE group_id = c.id AND grain = {ALL_TIME})
             AND id NOT IN (SELECT DISTINCT group_id FROM {PENDING_DELTAS} AND group_id IS NOT NULL)"
        );
        let sweep = [
            lock(AGGREGATE_LOCK),
            sql!("DELETE FROM inbox WHERE posted_at < now() - interval '1 minute'"),
            sql!(
                "DELETE FROM feed WHERE last < (SELECT MIN(last) + 5000000 FROM feed) AND last < COALESCE(
                     (SELECT last FROM feed WHERE aggregated_at >= now() - interval '1 hour' ORDER BY last LIMIT 1),
                     (SELECT MAX(last) FROM feed))"
            ),
            sql!(format!("SELECT id FROM task_groups c WHERE {empty} LIMIT 10000")),
        ];
        let rows = Session::from(&self.pool).await?.transact(Durability::WithNextCommit, sweep).await?;
        if rows.is_empty() {
            return Ok(());
        }
        // A group that is under way may count on one of them. New groups queue behind this wait, so it is short.
        let ids = rows.into_iter().map(|mut row| row.int::<i64>()).collect::<Result<Value>>()?;
        let delete = [
            sql!("SET LOCAL lock_timeout = '250ms'"),
            lock(COMMIT_LOCK),
            sql!(format!("DELETE FROM task_groups c WHERE id = ANY (?) AND {empty}"), ids),
        ];
        Session::from(&self.pool).await?.transact(Durability::WithNextCommit, delete).await.map(drop)
    }
}

/// How many tasks of the task group `c` had their status set at or after `since`, aggregated or not.
pub(super) fn population(since: Option<Timestamp>) -> Sql {
    let counted = |grain: i64, from: i64, to: i64| {
        let text = "+ COALESCE((SELECT SUM(tasks) FROM group_counts WHERE group_id = c.id AND grain = ? AND slot >= ? AND slot < ?), 0)";
        sql!(text, grain, from / grain, to / grain)
    };
    // As an object by task group, so that the deltas are read once for all task groups.
    let pending_deltas = |from: i64| {
        let text = format!(
            "COALESCE(((SELECT jsonb_object_agg(group_id, tasks) FROM (
                 SELECT d.group_id, SUM(d.tasks) AS tasks FROM (SELECT m.* FROM {PENDING_DELTAS}) m, LATERAL {COUNT_CHANGES}
                 WHERE d.at >= ? GROUP BY 1) sums) ->> c.id::text)::bigint, 0)"
        );
        sql!(text, from)
    };
    let Some(since) = since.map(|since| since.0.clamp(0, i64::MAX / 2)) else {
        return pending_deltas(0).then(counted(ALL_TIME, 0, i64::MAX));
    };
    let [fine, coarse] = [FINE, COARSE].map(|grain| (since + grain - 1) / grain * grain);
    pending_deltas(fine)
        .then(sql!(
            "+ (SELECT COUNT(*) FROM tasks WHERE group_id = c.id AND status_at >= ? AND status_at < ?)",
            since,
            fine
        ))
        .then(counted(FINE, fine, coarse))
        .then(counted(COARSE, coarse, i64::MAX))
}

/// Makes a `DELETE FROM tasks` take its tasks out of the counts.
pub(super) fn noting_removal(delete: Sql) -> Sql {
    sql!("WITH gone AS (").then(delete).then(sql!(
        "RETURNING group_id, status_at) INSERT INTO pending_deltas (deltas)
         SELECT array_agg((group_id, status_at, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::task_delta)
         FROM gone HAVING COUNT(*) > 0"
    ))
}
