//! A group of commits as one statement, which shares no row with other replicas' groups.

use std::sync::LazyLock;

use super::session::Session;
use super::{COMMIT_LOCK, Postgres};
use crate::store::Result;
use crate::store::activity::latency_bin;
use crate::store::backend::Write;
use crate::store::catalog::{self, COLUMNS};
use crate::store::counts::{CountChanges, STATE_BITS};
use crate::store::sql::{Sql, Value};
use crate::tasks::{IdempotencyKey, Kind, Reason};

/// What [`STORE`] takes of each commit besides the task's [`COLUMNS`].
const MORE: [(&str, &str); 11] = [
    ("caller", "text"),
    ("principal", "text"),
    ("anonymous", "bigint"),
    ("agent", "text"),
    ("flow", "bigint"),
    ("state", "text"),
    ("reason", "text"),
    ("bin", "bigint"),
    ("seq", "bigint"),
    ("ticket", "bytea"),
    ("body", "bytea"),
];

/// Makes or moves on each task that it may, logs those commits, and leaves the deltas for the aggregator.
/// Returns their places in the group, each with whether another replica watches the task.
///
/// Takes the replica, the group's number, and an array for each column. Task groups are inserted even
/// if they seem to be there, because the statement's snapshot is older than its hold on `COMMIT_LOCK`.
/// `made` is read before `moved`: an insert waits for whoever updates the task that it repeats, so
/// two replicas that updated first could deadlock.
static STORE: LazyLock<String> = LazyLock::new(|| {
    let join = |columns: &[(&str, &str)], part: fn(&(&str, &str)) -> String| {
        columns.iter().map(part).collect::<Vec<_>>().join(", ")
    };
    let all = [&COLUMNS[..], &MORE].concat();
    let (arrays, inputs) = (join(&all, |(_, kind)| format!("?::{kind}[]")), join(&all, |(name, _)| (*name).into()));
    let (names, values) = (join(&COLUMNS, |(name, _)| (*name).into()), join(&COLUMNS, |(name, _)| format!("i.{name}")));
    let kept = "i.place, i.key, i.tail, i.class, i.status_at, i.bin, i.cost, i.bytes_before, i.bytes_after,
                i.caller, i.principal, i.anonymous, i.agent, i.flow, i.state, i.reason";
    format!(
        "WITH gate AS MATERIALIZED (
             SELECT me, pg_advisory_xact_lock_shared({COMMIT_LOCK}) AS everyone, pg_advisory_xact_lock_shared(me) AS own
             FROM (SELECT ?::bigint AS me) replica
             WHERE NOT EXISTS (SELECT FROM replicas WHERE id = me AND given_up >= ?)
         ), input AS (
             SELECT i.*, me FROM gate, unnest({arrays}) WITH ORDINALITY AS i ({inputs}, place)
         ), made AS (
             INSERT INTO tasks ({names}, ticket, holder)
             SELECT {names}, ticket, CASE open WHEN 1 THEN me END FROM input WHERE seq = 1 ORDER BY ticket
             ON CONFLICT DO NOTHING RETURNING key, tail
         ), moved AS (
             UPDATE tasks t SET ({names}, holder) = ({values}, CASE i.open WHEN 1 THEN i.me END)
             FROM input i JOIN tasks was ON (was.key, was.tail, was.version) = (i.key, i.tail, i.seq - 1)
             WHERE i.seq > 1 AND (t.key, t.tail, t.version) = (i.key, i.tail, i.seq - 1)
             AND COALESCE(t.holder, 0) IN (0, i.me)
             RETURNING {kept}, was.class AS was_class, was.status_at AS was_at, t.watched
         ), stored AS (
             SELECT {kept}, NULL::bigint AS was_class, NULL::bigint AS was_at, 0::bigint AS watched
             FROM input i WHERE ((key, tail) IN (SELECT * FROM made)) IS TRUE
             UNION ALL SELECT * FROM moved
         ), logged AS (
             INSERT INTO log SELECT key, tail, seq, me, body FROM input WHERE (place IN (SELECT place FROM stored)) IS TRUE
         ), classed AS (
             INSERT INTO classes SELECT DISTINCT ON (class) class, caller, principal, anonymous, agent, flow, state, reason
             FROM stored WHERE class IS DISTINCT FROM was_class ORDER BY class ON CONFLICT DO NOTHING
         ), noted AS (
             INSERT INTO unbooked (moves) SELECT array_agg((
                 was_class, was_at, class, status_at, CASE (class # was_class) & {STATE_BITS} WHEN 0 THEN NULL ELSE state END,
                 key, tail, bin, cost, bytes_before, bytes_after)::task_move)
             FROM stored WHERE (class, status_at) IS DISTINCT FROM (was_class, was_at) HAVING COUNT(*) > 0
         )
         SELECT place - 1, watched FROM stored"
    )
});

pub(super) fn idempotency_key_bytes(idempotency_key: IdempotencyKey) -> Vec<u8> {
    idempotency_key.0.into()
}

/// The values of [`COLUMNS`] and [`MORE`].
fn encode(
    Write { summary: task, seq, body, idempotency_key }: Write,
    count_changes: &mut CountChanges,
) -> impl Iterator<Item = Value> {
    let more: [Value; MORE.len()] = [
        (&task.owner.caller).into(),
        (&task.owner.principal).into(),
        task.owner.anonymous.into(),
        (&task.agent).into(),
        (task.kind == Kind::Flow).into(),
        task.state.name().into(),
        task.reason.map(Reason::code).into(),
        task.state.is_terminal().then(|| latency_bin(&task)).into(),
        seq.into(),
        idempotency_key.map(idempotency_key_bytes).into(),
        body.into(),
    ];
    catalog::encode(&task, count_changes.group_id(&task)).into_iter().chain(more)
}

impl Postgres {
    pub(super) async fn append_group(&self, group: Vec<Write>) -> Result<Vec<bool>> {
        let ids: Vec<_> = group.iter().map(|write| write.summary.id).collect();
        let mut count_changes = CountChanges::new(self.salt);
        let mut columns: [_; COLUMNS.len() + MORE.len()] = std::array::from_fn(|_| Vec::with_capacity(ids.len()));
        for write in group {
            columns.iter_mut().zip(encode(write, &mut count_changes)).for_each(|(column, value)| column.push(value));
        }

        let mut number = self.last_group.lock().await;
        *number += 1;
        let params = [self.replica.into(), (*number).into()].into_iter().chain(columns.map(Value::List)).collect();
        let store = Sql { text: STORE.as_str().into(), params };
        let rows = Session::from(&self.reserved).await?.finish(&[store]).await?;
        self.aggregator.mark_dirty();

        let mut stored = vec![false; ids.len()];
        for mut row in rows {
            let place: usize = row.int()?;
            stored[place] = true;
            if row.flag()? {
                self.hints.task_changed(ids[place]);
            }
        }
        Ok(stored)
    }
}
