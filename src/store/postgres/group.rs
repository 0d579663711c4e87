//! A group of commits as one statement, which shares no row with other replicas' groups.
//! With charges or large parts it is a transaction around that statement.

use std::sync::LazyLock;

use super::charges::{self, ChargedGroup};
use super::session::Session;
use super::{COMMIT_LOCK, Postgres, parts};
use crate::store::Result;
use crate::store::activity::latency_bin;
use crate::store::backend::{Appended, Write};
use crate::store::balances::Balances;
use crate::store::catalog::{self, COLUMNS};
use crate::store::counts::{CountChanges, STATE_BITS};
use crate::store::sql::{Row, Sql, Value, sql};
use crate::tasks::{IdempotencyKey, Kind, Reason};

/// What [`STORE`] takes of each commit besides the task's [`COLUMNS`].
const MORE: [(&str, &str); 11] = [
    ("caller", "text"),
    ("principal", "text"),
    ("anonymous", "bigint"),
    ("group_agent", "text"),
    ("flow", "bigint"),
    ("state", "text"),
    ("reason", "text"),
    ("bin", "bigint"),
    ("seq", "bigint"),
    ("idempotency_key", "bytea"),
    ("body", "bytea"),
];

/// Inserts or updates each task that it may, logs those commits, and leaves the deltas for the aggregator.
/// Returns their places in the group, each with whether another replica watches the task.
///
/// Takes the replica, the group's number, an array for each column, and the places to leave out.
/// Task groups are inserted even
/// if they seem to be there, because the statement's snapshot is older than its hold on `COMMIT_LOCK`.
/// `inserted` is read before `updated`: an insert waits for whoever updates the task that it repeats, so
/// two replicas that updated first could deadlock.
static STORE: LazyLock<String> = LazyLock::new(|| {
    let join = |columns: &[(&str, &str)], part: fn(&(&str, &str)) -> String| {
        columns.iter().map(part).collect::<Vec<_>>().join(", ")
    };
    let all = [&COLUMNS[..], &MORE].concat();
    let (arrays, inputs) = (join(&all, |(_, kind)| format!("?::{kind}[]")), join(&all, |(name, _)| (*name).into()));
    let (names, values) = (join(&COLUMNS, |(name, _)| (*name).into()), join(&COLUMNS, |(name, _)| format!("i.{name}")));
    let kept = "i.place, i.key, i.id_low, i.group_id, i.status_at, i.bin, i.cost, i.bytes_before, i.bytes_after,
                i.caller, i.principal, i.anonymous, i.group_agent, i.flow, i.state, i.reason";
    format!(
        "WITH locked AS MATERIALIZED (
             SELECT me, pg_advisory_xact_lock_shared({COMMIT_LOCK}) AS everyone, pg_advisory_xact_lock_shared(me) AS own
             FROM (SELECT ?::bigint AS me) replica
             WHERE NOT EXISTS (SELECT FROM replicas WHERE id = me AND last_abandoned_group >= ?)
         ), input AS (
             SELECT i.*, me FROM locked, unnest({arrays}) WITH ORDINALITY AS i ({inputs}, place)
             WHERE place - 1 <> ALL (?::bigint[])
         ), inserted AS (
             INSERT INTO tasks ({names}, idempotency_key, holder)
             SELECT {names}, idempotency_key, CASE open WHEN 1 THEN me END FROM input WHERE seq = 1 ORDER BY idempotency_key
             ON CONFLICT DO NOTHING RETURNING key, id_low
         ), updated AS (
             UPDATE tasks t SET ({names}, holder) = ({values}, CASE i.open WHEN 1 THEN i.me END)
             FROM input i JOIN tasks previous ON (previous.key, previous.id_low, previous.version) = (i.key, i.id_low, i.seq - 1)
             WHERE i.seq > 1 AND (t.key, t.id_low, t.version) = (i.key, i.id_low, i.seq - 1)
             AND COALESCE(t.holder, 0) IN (0, i.me)
             RETURNING {kept}, previous.group_id AS old_group_id, previous.status_at AS old_at, t.watched
         ), stored AS (
             SELECT {kept}, NULL::bigint AS old_group_id, NULL::bigint AS old_at, 0::bigint AS watched
             FROM input i WHERE ((key, id_low) IN (SELECT * FROM inserted)) IS TRUE
             UNION ALL SELECT * FROM updated
         ), logged AS (
             INSERT INTO log SELECT key, id_low, seq, me, body FROM input WHERE (place IN (SELECT place FROM stored)) IS TRUE
         ), grouped AS (
             INSERT INTO task_groups SELECT DISTINCT ON (group_id) group_id, caller, principal, anonymous, group_agent, flow, state, reason
             FROM stored WHERE group_id IS DISTINCT FROM old_group_id ORDER BY group_id ON CONFLICT DO NOTHING
         ), noted AS (
             INSERT INTO pending_deltas (deltas) SELECT array_agg((
                 old_group_id, old_at, group_id, status_at, CASE (group_id # old_group_id) & {STATE_BITS} WHEN 0 THEN NULL ELSE state END,
                 key, id_low, bin, cost, bytes_before, bytes_after)::task_delta)
             FROM stored WHERE (group_id, status_at) IS DISTINCT FROM (old_group_id, old_at) HAVING COUNT(*) > 0
         )
         SELECT place - 1, watched FROM stored"
    )
});

pub(super) fn idempotency_key_bytes(idempotency_key: IdempotencyKey) -> Vec<u8> {
    idempotency_key.0.into()
}

/// The values of [`COLUMNS`] and [`MORE`].
fn encode(
    Write { summary: task, seq, body, idempotency_key, wake_at, .. }: Write,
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
    catalog::encode(&task, count_changes.group_id(&task), wake_at).into_iter().chain(more)
}

impl Postgres {
    pub(super) async fn append_group(&self, mut group: Vec<Write>) -> Result<Vec<Appended>> {
        let charged = ChargedGroup::take_from(&mut group, self.replica);
        let large_parts: Vec<_> = group.iter_mut().map(|write| std::mem::take(&mut write.parts)).collect();
        let ids: Vec<_> = group.iter().map(|write| write.summary.id).collect();
        let mut count_changes = CountChanges::new(self.salt);
        let mut columns: [_; COLUMNS.len() + MORE.len()] = std::array::from_fn(|_| Vec::with_capacity(ids.len()));
        for write in group {
            columns.iter_mut().zip(encode(write, &mut count_changes)).for_each(|(column, value)| column.push(value));
        }

        let mut number = self.last_group.lock().await;
        *number += 1;
        let params = [self.replica.into(), (*number).into()].into_iter().chain(columns.map(Value::List));
        let store = Sql { text: STORE.as_str().into(), params: params.chain([Value::List(Vec::new())]).collect() };
        let session = Session::from(&self.reserved).await?;
        let mut outcomes = vec![Appended::Refused; ids.len()];
        let stored = if charged.is_none() && large_parts.iter().all(Vec::is_empty) {
            stored_writes(session.finish(&[store]).await?)?
        } else {
            let (stored, balances) = match charged {
                Some(charged) => charged.begin(&session, store, &mut outcomes).await?,
                None => (stored_writes(session.send(&[sql!("BEGIN"), store]).await?.remove(1))?, Balances::default()),
            };
            let refs = |place: usize| std::iter::repeat(ids[place]).zip(&large_parts[place]);
            parts::insert(&session, &stored.iter().flat_map(|write| refs(write.place)).collect::<Vec<_>>()).await?;
            charges::commit(session, balances).await?;
            stored
        };
        self.aggregator.mark_dirty();
        for StoredWrite { place, watched } in stored {
            outcomes[place] = Appended::Stored;
            if watched {
                self.hints.task_changed(ids[place]);
            }
        }
        Ok(outcomes)
    }
}

/// A row that [`STORE`] returns.
pub(super) struct StoredWrite {
    pub place: usize,
    watched: bool,
}

pub(super) fn stored_writes(rows: Vec<Row>) -> Result<Vec<StoredWrite>> {
    rows.into_iter().map(|mut row| Ok(StoredWrite { place: row.int()?, watched: row.flag()? })).collect()
}

/// Has a [`STORE`] statement leave out the writes at these places.
pub(super) fn leave_out(store: &mut Sql, places: impl Iterator<Item = usize>) {
    store.params.pop();
    store.params.push(places.collect());
}
