//! What tasks have been doing: the feed of transitions, counts by state, and totals over time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::catalog::{self, SUMMARY, TASKS};
use super::sql::{Row, Sql, scalar, sql};
use super::{Result, Store, Transition};
use crate::a2a::{TaskState, Text};
use crate::tasks::Summary;
use crate::units::{Amount, Timestamp};

/// A length of time by which finished tasks are totalled.
#[derive(Clone, Copy)]
pub(super) struct Grain {
    pub millis: i64,
    kept: Duration,
    /// The longest period that is totalled from this grain when any will do.
    reach: Duration,
}

/// Minutes, hours and days.
pub(super) const GRAINS: [Grain; 3] = [
    Grain { millis: 60_000, kept: Duration::from_hours(25), reach: Duration::from_hours(3) },
    Grain { millis: 3_600_000, kept: Duration::from_hours(32 * 24), reach: Duration::from_hours(3 * 24) },
    Grain { millis: 86_400_000, kept: Duration::from_hours(400 * 24), reach: Duration::MAX },
];

/// Latencies are counted in bins, each about 19% wider than the last.
const BINS_PER_DOUBLING: f64 = 4.0;

/// The bin of the time that a finished task took.
pub(super) fn latency_bin(task: &Summary) -> i64 {
    let latency = task.status_at.since(task.created_at);
    ((latency.as_millis().max(1) as f64).log2() * BINS_PER_DOUBLING).round() as i64
}

/// Deletes totals that are too old to be asked for.
pub(super) fn sweep(now: Timestamp) -> [Sql; 3] {
    GRAINS.map(|grain| sql!("DELETE FROM rollups WHERE grain = ? AND start < ?", grain.millis, now - grain.kept))
}

/// What to total by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Agent,
    Caller,
}

/// Which finished tasks to total, and how.
#[derive(Clone, Debug, Default)]
pub struct ActivityQuery {
    /// Rounded down to a step. Without one: to the minute, beyond 3 hours to the hour, beyond 3 days to the day.
    pub since: Timestamp,
    /// Whole minutes reach back a day, whole hours 31 days, whole days 400. `None` gives one total.
    pub step: Option<Duration>,
    pub by: Option<Dimension>,
    pub agent: Option<Text>,
    pub caller: Option<Text>,
}

/// Totals of the tasks that ended in one step. They outlive the tasks themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    pub start: Timestamp,
    /// The agent or the caller; empty when totalling by neither.
    pub name: Text,
    pub completed: u64,
    pub failed: u64,
    pub canceled: u64,
    pub rejected: u64,
    /// A flow's cost is that of its branches, and counts only in totals for that flow.
    pub cost: Amount,
    pub bytes_before: u64,
    pub bytes_after: u64,
    latencies: BTreeMap<i64, u64>,
}

impl Activity {
    /// How many tasks ended.
    pub fn total(&self) -> u64 {
        self.completed + self.failed + self.canceled + self.rejected
    }

    /// The time from creation to end that this share of the tasks kept within, give or take 9%.
    pub fn latency(&self, quantile: f64) -> Option<Duration> {
        let rank = (quantile.clamp(0.0, 1.0) * self.total() as f64).ceil() as u64;
        let mut seen = 0;
        let (bin, _) = self.latencies.iter().find(|(_, tasks)| {
            seen += **tasks;
            seen >= rank
        })?;
        Some(Duration::from_millis((*bin as f64 / BINS_PER_DOUBLING).exp2().round() as u64))
    }

    fn add(&mut self, mut row: Row) -> Result<()> {
        let (state, bin, tasks): (TaskState, i64, u64) = (row.parse()?, row.int()?, row.int()?);
        *match state {
            TaskState::Completed => &mut self.completed,
            TaskState::Canceled => &mut self.canceled,
            TaskState::Rejected => &mut self.rejected,
            _ => &mut self.failed,
        } += tasks;
        *self.latencies.entry(bin).or_default() += tasks;
        self.cost += Amount(row.real()? as i64);
        self.bytes_before += row.int::<u64>()?;
        self.bytes_after += row.int::<u64>()?;
        Ok(())
    }
}

impl Store {
    async fn total_up(&self, matters: impl Fn(&Summary) -> bool + Sync) -> Result<()> {
        self.flush_catalog_for(matters).await?;
        self.call(self.backend().total_up()).await
    }

    /// The cursor of the newest transition.
    pub async fn last_transition(&self) -> Result<u64> {
        self.total_up(|_| true).await?;
        let order = self.backend().feed_order();
        scalar(self.query(sql!(format!("SELECT {order} FROM changes x ORDER BY 1 DESC LIMIT 1"))).await?)
    }

    /// Up to `limit` transitions on any replica after a cursor, oldest first. They are kept for
    /// at least an hour, unless their task is removed.
    pub async fn transitions(&self, after: u64, limit: usize) -> Result<Vec<Transition>> {
        self.total_up(|_| true).await?;
        let order = self.backend().feed_order();
        let text = format!(
            "SELECT x.pos, x.at, x.state, {SUMMARY} FROM changes x CROSS JOIN {TASKS}
             AND t.key = x.key AND t.id_low = x.id_low AND {order} > ? AND x.pos > ? ORDER BY {order}, x.pos LIMIT ?"
        );
        let read = |mut row: Row| {
            Ok(Transition { cursor: row.int()?, at: row.time()?, state: row.parse()?, task: catalog::decode(row)? })
        };
        self.query(sql!(text, after, after, limit)).await?.into_iter().map(read).collect()
    }

    /// How many stored tasks are in each of the eight states.
    pub async fn count_by_state(&self) -> Result<Vec<(TaskState, u64)>> {
        self.flush_catalog_for(|_| true).await?;
        let mut counts = BTreeMap::<TaskState, u64>::new();
        let count_by_state = sql!("SELECT c.state, CAST(SUM(")
            .then(self.backend().population(None, None))
            .then(sql!(") AS BIGINT) FROM task_groups c GROUP BY c.state"));
        for mut row in self.query(count_by_state).await? {
            counts.insert(row.parse()?, row.int()?);
        }
        Ok(TaskState::ALL.map(|state| (state, counts.remove(&state).unwrap_or(0))).into())
    }

    /// Totals of finished tasks, in order of step and name. Steps without any are left out.
    pub async fn activity(&self, query: &ActivityQuery) -> Result<Vec<Activity>> {
        self.total_up(|task| task.state.is_terminal()).await?;
        let step = query.step.map(|step| (Timestamp(0) + step).0.max(GRAINS[0].millis));
        let grain = match step {
            Some(step) => GRAINS.iter().rfind(|grain| step % grain.millis == 0),
            None => GRAINS.iter().find(|grain| Timestamp::now().since(query.since) <= grain.reach),
        };
        let grain = grain.unwrap_or(&GRAINS[0]).millis;
        let since = query.since.0 - query.since.0 % step.unwrap_or(grain);
        let name = match query.by {
            Some(Dimension::Agent) => "agent",
            Some(Dimension::Caller) => "caller",
            None => "CAST('' AS TEXT)",
        };
        let with_flows = query.by == Some(Dimension::Agent) || query.agent.is_some();
        let text = format!(
            "SELECT start / ?, {name}, state, bin, CAST(SUM(tasks) AS BIGINT), SUM(CASE WHEN flow <= ? THEN cost ELSE 0.0 END),
                 CAST(SUM(bytes_before) AS BIGINT), CAST(SUM(bytes_after) AS BIGINT)
             FROM rollups WHERE grain = ? AND start >= ?"
        );
        let sql = sql!(text, step.unwrap_or(i64::MAX), with_flows, grain, since)
            .and("agent = ?", query.agent.as_ref())
            .and("caller = ?", query.caller.as_ref())
            .then(sql!("GROUP BY 1, 2, 3, 4"));

        let mut totals = BTreeMap::new();
        for mut row in self.query(sql).await? {
            let (index, name) = (row.int::<i64>()?, row.text()?);
            let start = Timestamp(step.map_or(since, |step| index * step));
            totals.entry((start, name.clone())).or_insert(Activity { start, name, ..Activity::default() }).add(row)?;
        }
        Ok(totals.into_values().collect())
    }
}
