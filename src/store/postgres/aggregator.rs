//! The counts, the totals and the feed, which all replicas share.
//!
//! Commits would queue for those rows, so a group only adds a row to `unbooked`, saying how its
//! tasks moved. Those rows are aggregated together, once a second or when somebody asks.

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

/// The grains of `tallies`, in milliseconds. A count visits the tasks of less than one fine slot,
/// the fine slots of less than one coarse one, and then coarse slots.
const FINE: i64 = 10_000;
const COARSE: i64 = 3_600_000;
const ALL_TIME: i64 = i64::MAX;

/// Every move that is not aggregated yet. The condition lets the index serve.
const PENDING_DELTAS: &str = "unbooked u, unnest(u.moves) m WHERE u.pos > 0";

/// What a move `m` adds to the tallies and takes from them.
const DELTAS: &str = "(VALUES (m.class, m.at, 1), (m.was_class, m.was_at, -1)) d (class, at, tasks)";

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

    /// Aggregates every replica's moves. It is synced, because readers keep their place in the feed.
    pub async fn aggregate(&self) -> Result<()> {
        self.dirty.store(false, Ordering::Relaxed);
        let text = format!(
            "WITH taken AS (
                 DELETE FROM unbooked WHERE pos IN (SELECT pos FROM unbooked ORDER BY pos LIMIT {BATCH}) RETURNING *
             ), moves AS (
                 SELECT pos, m.* FROM taken, unnest(moves) m
             ), deltas AS (
                 SELECT class, grain, at / grain AS slot, SUM(tasks)::bigint AS tasks
                 FROM (SELECT d.class, d.at / {FINE} * {FINE} AS at, SUM(d.tasks) AS tasks FROM moves m, LATERAL {DELTAS}
                       WHERE d.class IS NOT NULL GROUP BY 1, 2) fine, unnest(ARRAY[{FINE}, {COARSE}, {ALL_TIME}]) grain
                 GROUP BY 1, 2, 3 HAVING SUM(tasks) <> 0
             ), emptied AS (
                 DELETE FROM tallies t USING deltas d
                 WHERE (t.class, t.grain, t.slot, t.tasks) = (d.class, d.grain, d.slot, -d.tasks)
                 RETURNING t.class, t.grain, t.slot
             ), tallied AS (
                 INSERT INTO tallies AS t SELECT * FROM deltas WHERE (class, grain, slot) NOT IN (SELECT * FROM emptied)
                 ON CONFLICT (class, grain, slot) DO UPDATE SET tasks = t.tasks + excluded.tasks
             ), ended AS (
                 SELECT class, grain, at / grain * grain AS start, bin, COUNT(*) AS tasks, SUM(cost::float8) AS cost,
                     SUM(bytes_before) AS bytes_before, SUM(bytes_after) AS bytes_after
                 FROM moves, unnest(?::bigint[]) grain WHERE new_state IS NOT NULL AND bin IS NOT NULL GROUP BY 1, 2, 3, 4
             ), rolled_up AS (
                 INSERT INTO rollups AS r
                 SELECT grain, start, agent, caller, flow, state, bin, SUM(tasks), SUM(cost), SUM(bytes_before), SUM(bytes_after)
                 FROM ended JOIN classes c ON c.id = class GROUP BY 1, 2, 3, 4, 5, 6, 7
                 ON CONFLICT (grain, start, agent, caller, flow, state, bin) DO UPDATE SET
                     tasks = r.tasks + excluded.tasks, cost = r.cost + excluded.cost,
                     bytes_before = r.bytes_before + excluded.bytes_before, bytes_after = r.bytes_after + excluded.bytes_after
             ), fed AS (
                 INSERT INTO feed SELECT MAX(n), now(), array_agg((key, tail, new_state, at)::task_change ORDER BY n)
                 FROM (SELECT *, (SELECT COALESCE(MAX(last), 0) FROM feed) + row_number() OVER (ORDER BY pos) AS n
                       FROM moves WHERE new_state IS NOT NULL) changed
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
            "NOT EXISTS (SELECT FROM tallies WHERE class = c.id AND grain = {ALL_TIME})
             AND id NOT IN (SELECT DISTINCT class FROM {PENDING_DELTAS} AND class IS NOT NULL)"
        );
        let sweep = [
            lock(AGGREGATE_LOCK),
            sql!("DELETE FROM inbox WHERE posted_at < now() - interval '1 minute'"),
            sql!(
                "DELETE FROM feed WHERE last < (SELECT MIN(last) + 5000000 FROM feed) AND last < COALESCE(
                     (SELECT last FROM feed WHERE booked_at >= now() - interval '1 hour' ORDER BY last LIMIT 1),
                     (SELECT MAX(last) FROM feed))"
            ),
            sql!(format!("SELECT id FROM classes c WHERE {empty} LIMIT 10000")),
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
            sql!(format!("DELETE FROM classes c WHERE id = ANY (?) AND {empty}"), ids),
        ];
        Session::from(&self.pool).await?.transact(Durability::WithNextCommit, delete).await.map(drop)
    }
}

/// How many tasks of the task group `c` had their status set at or after `since`, aggregated or not.
pub(super) fn population(since: Option<Timestamp>) -> Sql {
    let tallied = |grain: i64, from: i64, to: i64| {
        let text = "+ COALESCE((SELECT SUM(tasks) FROM tallies WHERE class = c.id AND grain = ? AND slot >= ? AND slot < ?), 0)";
        sql!(text, grain, from / grain, to / grain)
    };
    // As an object by task group, so that the moves are read once for all task groups.
    let pending_deltas = |from: i64| {
        let text = format!(
            "COALESCE(((SELECT jsonb_object_agg(class, tasks) FROM (
                 SELECT d.class, SUM(d.tasks) AS tasks FROM (SELECT m.* FROM {PENDING_DELTAS}) m, LATERAL {DELTAS}
                 WHERE d.at >= ? GROUP BY 1) sums) ->> c.id::text)::bigint, 0)"
        );
        sql!(text, from)
    };
    let Some(since) = since.map(|since| since.0.clamp(0, i64::MAX / 2)) else {
        return pending_deltas(0).then(tallied(ALL_TIME, 0, i64::MAX));
    };
    let [fine, coarse] = [FINE, COARSE].map(|grain| (since + grain - 1) / grain * grain);
    pending_deltas(fine)
        .then(sql!(
            "+ (SELECT COUNT(*) FROM tasks WHERE class = c.id AND status_at >= ? AND status_at < ?)",
            since,
            fine
        ))
        .then(tallied(FINE, fine, coarse))
        .then(tallied(COARSE, coarse, i64::MAX))
}

/// Makes a `DELETE FROM tasks` take its tasks out of the counts.
pub(super) fn noting_removal(delete: Sql) -> Sql {
    sql!("WITH gone AS (").then(delete).then(sql!(
        "RETURNING class, status_at) INSERT INTO unbooked (moves)
         SELECT array_agg((class, status_at, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::task_move)
         FROM gone HAVING COUNT(*) > 0"
    ))
}
