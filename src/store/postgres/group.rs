//! A group of commits as one transaction of two round trips.

use std::sync::LazyLock;

use super::session::Session;
use super::{Postgres, hints};
use crate::store::Result;
use crate::store::backend::Write;
use crate::store::catalog::{self, COLUMNS, tail};
use crate::store::ledger::{Ledger, changed_state};
use crate::store::sql::{Sql, Value, sql};
use crate::tasks::{REPEAT_WINDOW, Summary, Ticket};
use crate::units::Timestamp;

/// The advisory lock for the end of a transaction. It keeps `changes` in order and the shared
/// counts free of deadlocks. It costs little, because NOTIFY makes commits take turns anyway.
const COUNTS_LOCK: i64 = 0x4132_4147_0002;

/// Makes or moves on each task that it may, logs those commits, and returns their places in the
/// group, each with the class that the task had. Takes an array for each column, then the replica.
static STORE: LazyLock<String> = LazyLock::new(|| {
    let join = |part: fn(&(&str, &str)) -> String| COLUMNS.iter().map(part).collect::<Vec<_>>().join(", ");
    let arrays = join(|(_, kind)| format!("?::{kind}[]"));
    let (names, values) = (join(|(name, _)| (*name).into()), join(|(name, _)| format!("i.{name}")));
    format!(
        "WITH input AS (
             SELECT * FROM unnest({arrays}, ?::bigint[], ?::bytea[], ?::bytea[])
             WITH ORDINALITY AS i ({names}, seq, ticket, body, place), (SELECT ?::bigint AS me) replica
         ), made AS (
             INSERT INTO tasks ({names}, ticket, holder)
             SELECT {names}, ticket, CASE open WHEN 1 THEN me END FROM input WHERE seq = 1 ORDER BY ticket
             ON CONFLICT DO NOTHING RETURNING key, tail
         ), moved AS (
             UPDATE tasks t SET ({names}, holder) = ({values}, CASE i.open WHEN 1 THEN i.me END)
             FROM input i JOIN tasks was ON (was.key, was.tail, was.version) = (i.key, i.tail, i.seq - 1)
             WHERE i.seq > 1 AND (t.key, t.tail, t.version) = (i.key, i.tail, i.seq - 1) AND COALESCE(t.holder, i.me) = i.me
             RETURNING i.place, was.class
         ), stored AS (
             SELECT place, NULL::bigint AS class FROM input WHERE ((key, tail) IN (SELECT * FROM made)) IS TRUE
             UNION ALL SELECT * FROM moved
         ), logged AS (
             INSERT INTO log SELECT key, tail, seq, me, body FROM input WHERE (place IN (SELECT place FROM stored)) IS TRUE
         )
         SELECT place - 1, class FROM stored ORDER BY place"
    )
});

pub(super) fn ticket_bytes(ticket: Ticket) -> Vec<u8> {
    ticket.0.into()
}

/// Waits for the transactions that are ending, and keeps others from ending before this one.
pub(super) fn take_turn() -> Sql {
    sql!("SELECT pg_advisory_xact_lock(?)", COUNTS_LOCK)
}

/// Ends a transaction with the statements that touch what all replicas write.
pub(super) fn closing(shared: impl IntoIterator<Item = Sql>) -> Vec<Sql> {
    [take_turn()].into_iter().chain(shared).chain([sql!("COMMIT")]).collect()
}

impl Postgres {
    pub(super) async fn append_group(&self, group: Vec<Write>) -> Result<Vec<bool>> {
        let mut ledger = Ledger::new(self.salt);
        let lapsed = sql!(
            "UPDATE tasks SET ticket = NULL WHERE ticket = ANY (?) AND (undelivered = 1 OR created_at < ?)",
            group.iter().filter_map(|write| write.ticket.map(ticket_bytes)).collect::<Value>(),
            Timestamp::now() - REPEAT_WINDOW
        );
        let mut columns = vec![Vec::new(); COLUMNS.len() + 3];
        let mut tasks = Vec::with_capacity(group.len());
        for Write { summary, seq, body, ticket } in group {
            let class = ledger.class(&summary);
            let own = [seq.into(), ticket.map(ticket_bytes).into(), body.into()];
            let row = catalog::encode(&summary, class).into_iter().chain(own);
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
            tasks.push((summary, class));
        }
        let params = columns.into_iter().map(Value::List).chain([self.replica.into()]).collect();

        let session = Session::from(&self.reserved).await?;
        let mut results = session.run(&[sql!("BEGIN"), lapsed, Sql { text: STORE.as_str().into(), params }]).await?;
        let mut stored = vec![false; tasks.len()];
        let (mut changed, mut moved) = (Vec::new(), Vec::new());
        for mut row in results.pop().unwrap_or_default() {
            let (place, before): (usize, _) = (row.int()?, Some(row.int()?).filter(|class| *class != 0));
            let (task, class) = &tasks[place];
            stored[place] = true;
            ledger.file(task, *class, before);
            changed.extend(changed_state(before, task.state).then_some(task));
            moved.extend(before.map(|_| task.id));
        }
        let shared = ledger.into_statements().into_iter().chain([record_changes(&changed)]);
        session.finish(&closing(shared.chain(hints::send_tasks(self.replica, &moved)))).await?;
        Ok(stored)
    }
}

fn record_changes(tasks: &[&Summary]) -> Sql {
    let column = |value: fn(&Summary) -> Value| tasks.iter().map(|task| value(task)).collect::<Value>();
    sql!(
        "INSERT INTO changes (key, tail, state, at) SELECT * FROM unnest(?::bigint[], ?::bigint[], ?::text[], ?::bigint[])",
        column(|task| task.id.key().into()),
        column(|task| tail(task.id).into()),
        column(|task| task.state.name().into()),
        column(|task| task.status_at.into()),
    )
}
