//! Keeps `task_groups` and `rollups` in step with the catalog, at one statement for many tasks.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use super::activity::{GRAINS, latency_bin};
use super::sql::{Sql, sql};
use crate::a2a::{TaskState, Text};
use crate::tasks::{Digest, Kind, Reason, Summary};

/// What the tasks of one group have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct TaskGroup {
    caller: Text,
    principal: Text,
    anonymous: bool,
    agent: Text,
    flow: bool,
    state: TaskState,
    reason: Option<Reason>,
}

/// The low bits of a task group's id hold its state.
pub(super) const STATE_BITS: i64 = 0xf;

/// Whether a task in `state` was in another while it had `group_id`.
fn changed_state(group_id: Option<i64>, state: TaskState) -> bool {
    group_id.is_none_or(|group_id| group_id & STATE_BITS != state as i64)
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Bucket {
    grain: i64,
    start: i64,
    agent: Text,
    caller: Text,
    flow: bool,
    state: TaskState,
    bin: i64,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    tasks: u64,
    /// Not an integer, so that no cost that an agent reports can overflow a sum in the database.
    cost: f64,
    bytes_before: u64,
    bytes_after: u64,
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.tasks += other.tasks;
        self.cost += other.cost;
        self.bytes_before += other.bytes_before;
        self.bytes_after += other.bytes_after;
    }
}

/// The changes that one transaction makes to the counts.
pub(super) struct CountChanges {
    salt: i64,
    ids: HashMap<TaskGroup, i64, RandomState>,
    counts: HashMap<i64, i64, RandomState>,
    minutes: HashMap<Bucket, Totals, RandomState>,
}

impl CountChanges {
    /// `salt` is the store's secret, without which nobody can forge the id of another's task group.
    pub fn new(salt: i64) -> Self {
        Self { salt, ids: HashMap::default(), counts: HashMap::default(), minutes: HashMap::default() }
    }

    /// The id of the group that a task is in: a hash, so that replicas agree on it without asking.
    pub fn group_id(&mut self, task: &Summary) -> i64 {
        let group = TaskGroup {
            caller: task.owner.caller.clone(),
            principal: task.owner.principal.clone(),
            anonymous: task.owner.anonymous,
            agent: task.agent.clone(),
            flow: task.kind == Kind::Flow,
            state: task.state,
            reason: task.reason,
        };
        *self.ids.entry(group).or_insert_with_key(|group| {
            let hash = Digest::of(&[
                &self.salt.to_le_bytes(),
                group.caller.as_bytes(),
                group.principal.as_bytes(),
                group.agent.as_bytes(),
                group.reason.map_or("", Reason::code).as_bytes(),
                &[group.anonymous.into(), group.flow.into()],
            ]);
            hash.0.as_u64_pair().1.cast_signed() & !STATE_BITS | group.state as i64
        })
    }

    /// A task is now in `group_id`, and was in `before` unless it is new.
    pub fn record(&mut self, task: &Summary, group_id: i64, before: Option<i64>) {
        *self.counts.entry(group_id).or_default() += 1;
        if let Some(before) = before {
            self.remove(before);
        }
        if task.state.is_terminal() && changed_state(before, task.state) {
            let grain = GRAINS[0].millis;
            let bucket = Bucket {
                grain,
                start: task.status_at.0 / grain * grain,
                agent: task.agent.clone(),
                caller: task.owner.caller.clone(),
                flow: task.kind == Kind::Flow,
                state: task.state,
                bin: latency_bin(task),
            };
            self.minutes.entry(bucket).or_default().add(Totals {
                tasks: 1,
                cost: task.usage.cost.0 as f64,
                bytes_before: task.usage.bytes_before,
                bytes_after: task.usage.bytes_after,
            });
        }
    }

    /// A task has left this task group.
    pub fn remove(&mut self, group_id: i64) {
        *self.counts.entry(group_id).or_default() -= 1;
    }

    pub fn into_statements(mut self) -> Vec<Sql> {
        let mut statements = Vec::new();
        for (group, id) in &self.ids {
            let Some(count) = self.counts.remove(id).filter(|count| *count != 0) else { continue };
            statements.push(sql!(
                "INSERT INTO task_groups (id, caller, principal, anonymous, agent, flow, state, reason, tasks)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT (id) DO UPDATE SET tasks = task_groups.tasks + excluded.tasks",
                *id,
                &group.caller,
                &group.principal,
                group.anonymous,
                &group.agent,
                group.flow,
                group.state.name(),
                group.reason.map(Reason::code),
                count,
            ));
        }
        let left = |(id, count): (i64, i64)| sql!("UPDATE task_groups SET tasks = tasks + ? WHERE id = ?", count, id);
        statements.extend(self.counts.into_iter().map(left));

        let mut rollups = HashMap::<_, Totals, RandomState>::default();
        for (minute, totals) in self.minutes {
            for grain in GRAINS.map(|grain| grain.millis) {
                rollups
                    .entry(Bucket { grain, start: minute.start / grain * grain, ..minute.clone() })
                    .or_default()
                    .add(totals);
            }
        }
        statements.extend(rollups.iter().map(|(bucket, totals)| roll_up(bucket, totals)));
        statements
    }
}

fn roll_up(bucket: &Bucket, totals: &Totals) -> Sql {
    sql!(
        "INSERT INTO rollups AS r (grain, start, agent, caller, flow, state, bin, tasks, cost, bytes_before, bytes_after)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT (grain, start, agent, caller, flow, state, bin) DO UPDATE SET
             tasks = r.tasks + excluded.tasks, cost = r.cost + excluded.cost,
             bytes_before = r.bytes_before + excluded.bytes_before, bytes_after = r.bytes_after + excluded.bytes_after",
        bucket.grain,
        bucket.start,
        &bucket.agent,
        &bucket.caller,
        bucket.flow,
        bucket.state.name(),
        bucket.bin,
        totals.tasks,
        totals.cost,
        totals.bytes_before,
        totals.bytes_after,
    )
}
