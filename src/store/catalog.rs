//! A task's [`Summary`] as a row of the `tasks` table and its row of `task_groups`.

use uuid::Uuid;

use super::sql::{Row, Sql, Value, sql};
use super::{Result, StoreError};
use crate::a2a::Json;
use crate::tasks::{Kind, Owner, Remote, Summary, TaskId, Usage};
use crate::units::{Amount, Timestamp};

/// The columns of `tasks` that both databases have, each with its type.
///
/// `key` and `id_low` are the high and low halves of the task's id, and `group_id` is the id of its task group.
/// `context_hash` is a hash of the context id, set if the task did not open its context. Only open tasks
/// have `wake_at` and `agent`, by which they are claimed.
pub(super) const COLUMNS: [(&str, &str); 24] = [
    ("key", "bigint"),
    ("id_low", "bigint"),
    ("group_id", "bigint"),
    ("version", "bigint"),
    ("open", "bigint"),
    ("undelivered", "bigint"),
    ("created_at", "bigint"),
    ("status_at", "bigint"),
    ("progress_at", "bigint"),
    ("cost", "bigint"),
    ("bytes_before", "bigint"),
    ("bytes_after", "bigint"),
    ("context_id", "text"),
    ("context_hash", "bigint"),
    ("message_id", "text"),
    ("remote_task_id", "text"),
    ("remote_context_id", "text"),
    ("parent_key", "bigint"),
    ("parent_id_low", "bigint"),
    ("root_key", "bigint"),
    ("root_id_low", "bigint"),
    ("lineage", "text"),
    ("wake_at", "bigint"),
    ("agent", "text"),
];

/// The values of [`COLUMNS`].
pub(super) fn encode(task: &Summary, group_id: i64, wake_at: Timestamp) -> [Value; COLUMNS.len()] {
    let lineage = task.lineage.as_ref();
    let joins_context = context_key(&task.context_id) != Some(task.id.key());
    [
        task.id.key().into(),
        id_low(task.id).into(),
        group_id.into(),
        task.version.into(),
        task.open.into(),
        task.undelivered.into(),
        task.created_at.into(),
        task.status_at.into(),
        task.progress_at.into(),
        task.usage.cost.0.into(),
        task.usage.bytes_before.into(),
        task.usage.bytes_after.into(),
        (&task.context_id).into(),
        joins_context.then(|| fingerprint(&task.context_id)).into(),
        (&task.message_id).into(),
        (&task.remote.task_id).into(),
        (&task.remote.context_id).into(),
        lineage.map(|lineage| lineage.parent.key()).into(),
        lineage.map(|lineage| id_low(lineage.parent)).into(),
        lineage.map(|lineage| lineage.root.key()).into(),
        lineage.map(|lineage| id_low(lineage.root)).into(),
        lineage.map(Json::of).as_ref().map(Json::get).into(),
        task.open.then_some(wake_at).into(),
        task.open.then_some(&task.agent).into(),
    ]
}

/// What [`decode`] reads, from a task `t` and its task group `c`.
pub(super) const SUMMARY: &str = "t.key, t.id_low, c.caller, c.principal, c.anonymous, c.agent, c.flow, c.state, \
    c.reason, t.version, t.open, t.undelivered, t.created_at, t.status_at, t.progress_at, t.cost, t.bytes_before, \
    t.bytes_after, t.context_id, t.message_id, t.remote_task_id, t.remote_context_id, t.lineage";

/// Tasks with their task groups. SQLite takes `CROSS JOIN` as an order to start from the tasks.
pub(super) const TASKS: &str = "tasks t CROSS JOIN task_groups c WHERE c.id = t.group_id";

pub(super) fn select(id: TaskId) -> Sql {
    sql!(format!("SELECT {SUMMARY} FROM {TASKS} AND t.key = ? AND t.id_low = ?"), id.key(), id_low(id))
}

pub(super) fn decode(mut row: Row) -> Result<Summary> {
    Ok(Summary {
        id: task_id(&mut row)?,
        owner: Owner { caller: row.text()?, principal: row.text()?, anonymous: row.flag()? },
        agent: row.text()?,
        kind: if row.flag()? { Kind::Flow } else { Kind::Remote },
        state: row.parse()?,
        reason: match row.text()?.as_str() {
            "" => None,
            code => Some(code.parse().map_err(|_| StoreError::damaged("a task's reason"))?),
        },
        version: row.int()?,
        open: row.flag()?,
        undelivered: row.flag()?,
        created_at: row.time()?,
        status_at: row.time()?,
        progress_at: row.time()?,
        usage: Usage { cost: Amount(row.int()?), bytes_before: row.int()?, bytes_after: row.int()? },
        context_id: row.text()?,
        message_id: row.text()?,
        remote: Remote { task_id: row.text()?, context_id: row.text()? },
        lineage: match row.text()?.as_str() {
            "" => None,
            json => serde_json::from_str(json).map_err(|_| StoreError::damaged("a task's lineage"))?,
        },
    })
}

/// The random half of an id.
pub(super) fn id_low(id: TaskId) -> i64 {
    id.0.as_u64_pair().1.cast_signed()
}

/// Reads a task id from its two halves, the columns `key` and `id_low`.
pub(super) fn task_id(row: &mut Row) -> Result<TaskId> {
    Ok(join_id(row.int()?, row.int()?))
}

pub(super) fn join_id(key: i64, id_low: i64) -> TaskId {
    TaskId(Uuid::from_u64_pair(key.cast_unsigned(), id_low.cast_unsigned()))
}

pub(super) fn task_ids(rows: Vec<Row>) -> Result<Vec<TaskId>> {
    rows.into_iter().map(|mut row| task_id(&mut row)).collect()
}

/// The key of the task that opened a context, if the gateway made the context.
pub(super) fn context_key(context: &str) -> Option<i64> {
    context.parse().ok().map(TaskId::key)
}

/// A short stand-in for a text in an index. Whoever finds a match compares the text too.
pub(super) fn fingerprint(text: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum()
}
