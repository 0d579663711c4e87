//! The shared store: replicas on one PostgreSQL database.

mod aggregator;
mod charges;
mod group;
mod hints;
mod parts;
mod replica;
mod server;
mod session;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use async_trait::async_trait;
use deadpool_postgres::Pool;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use self::aggregator::Aggregator;
use self::hints::Hints;
use self::server::Server;
use self::session::Session;
use super::backend::{Alias, Appended, Backend, Chunk, Durability, Removal, Write};
use super::catalog::{id_low, task_id, task_ids};
use super::migration::{self, LogTable};
use super::sql::{Row, Sql, Value, sql};
use super::{Result, StoreError, Wake, bounded, leases};
use crate::a2a::{Json, Text};
use crate::config::File;
use crate::tasks::{IdempotencyKey, REPEAT_WINDOW, TaskId};
use crate::units::Timestamp;

/// The advisory lock under which replicas upgrade the schema one at a time.
const UPGRADE: i64 = 0x4132_4147_0001;

/// The advisory lock for writing counts, totals and the feed. Commits never take it.
const AGGREGATE_LOCK: i64 = 0x4132_4147_0002;

/// The advisory lock that groups of commits share. Whoever holds it alone knows that none is under way.
/// A replica's id is the same kind of lock, for its own groups.
const COMMIT_LOCK: i64 = 0x4132_4147_0003;

/// The advisory lock that groups which store large parts share, and that a removal of such parts holds alone.
/// Otherwise one could count on a part that the other deletes. Both take it after the rows of their tasks.
const PARTS_LOCK: i64 = 0x4132_4147_0004;

const LOG_TABLE: LogTable =
    LogTable { primary_key: &["key", "id_low", "seq"], its_task: "(t.key, t.id_low) = (l.key, l.id_low)" };

pub(super) struct Postgres {
    replica: i64,
    salt: i64,
    pool: Pool,
    /// For commits and for renewing leases, which must not wait behind readers.
    reserved: Pool,
    /// The number of the last group, locked for as long as its answer is awaited.
    last_group: tokio::sync::Mutex<i64>,
    /// The first and the last renewal of an unbroken run.
    renewals: Mutex<(Instant, Instant)>,
    wakes: broadcast::Sender<Wake>,
    hints: Hints,
    aggregator: Arc<Aggregator>,
    aggregator_task: AbortOnDropHandle<()>,
}

/// Takes an advisory lock alone, until the transaction ends.
fn lock(which: i64) -> Sql {
    sql!("SELECT pg_advisory_xact_lock(?)", which)
}

/// A condition that holds for these tasks, in any table with a `key` and a `id_low`.
fn among(ids: &[TaskId]) -> Sql {
    sql!(
        "(t.key, t.id_low) IN (SELECT * FROM unnest(?::bigint[], ?::bigint[]))",
        ids.iter().map(|id| id.key()).collect::<Value>(),
        ids.iter().map(|id| id_low(*id)).collect::<Value>()
    )
}

impl Postgres {
    pub async fn open(url: &str, ca: Option<&File>, wakes: broadcast::Sender<Wake>) -> Result<Self> {
        let connect = async {
            let server = Server::new(url, ca)?;
            let replica = leases::new_holder();
            let (salt, pool) = (server.upgrade().await?, server.pool(8, "auto")?);
            let aggregator = Aggregator::new(pool.clone());
            anyhow::Ok(Self {
                replica,
                salt,
                pool,
                // Planning a small group afresh would cost more than storing it.
                reserved: server.pool(2, "force_generic_plan")?,
                last_group: Default::default(),
                renewals: Mutex::new((Instant::now(), Instant::now())),
                hints: Hints::start(server, replica, wakes.clone()),
                wakes,
                aggregator_task: AbortOnDropHandle::new(tokio::spawn(aggregator.clone().run())),
                aggregator,
            })
        };
        let store = connect.await.context("PostgreSQL").map_err(StoreError::unavailable)?;
        migration::convert_log(&store, &LOG_TABLE).await?;
        migration::rename_charges(&store).await?;
        bounded(store.join()).await?;
        Ok(store)
    }

    /// Runs statements, each a transaction of its own, and returns the rows of the last.
    async fn run(&self, statements: &[Sql]) -> Result<Vec<Row>> {
        Session::from(&self.pool).await?.finish(statements).await
    }
}

#[async_trait]
impl Backend for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    async fn query(&self, sql: Sql) -> Result<Vec<Row>> {
        self.run(&[sql]).await
    }

    async fn execute(&self, statements: Vec<Sql>, durability: Durability) -> Result<Vec<Row>> {
        Session::from(&self.pool).await?.transact(durability, statements).await
    }

    async fn append(&self, group: Vec<Write>) -> Result<Vec<Appended>> {
        self.append_group(group).await
    }

    async fn log(&self, id: TaskId, from: u64) -> Result<Vec<Chunk>> {
        // From the task, so that one whose commits are missing gives an empty body.
        let text = "SELECT COALESCE(l.body, ''), l.replica FROM tasks t LEFT JOIN log l
                    ON (l.key, l.id_low) = (t.key, t.id_low) AND l.seq >= (
                        SELECT MAX(seq) FROM log WHERE key = ? AND id_low = ? AND seq <= ?)
                    WHERE t.key = ? AND t.id_low = ? ORDER BY l.seq";
        let rows = self.query(sql!(text, id.key(), id_low(id), from.max(1), id.key(), id_low(id))).await?;
        rows.into_iter()
            .map(|mut row| Ok(Chunk { body: row.bytes()?, ours: row.int::<i64>()? == self.replica }))
            .collect()
    }

    async fn repeated(&self, idempotency_key: IdempotencyKey) -> Result<Option<TaskId>> {
        // An idempotency key that no longer counts is freed here, for the send that it turned away to try again.
        let text =
            "WITH lapsed AS (UPDATE tasks SET idempotency_key = NULL WHERE idempotency_key = ? AND (undelivered = 1 OR created_at < ?))
                    SELECT key, id_low FROM tasks WHERE idempotency_key = ? AND undelivered = 0 AND created_at >= ?";
        let (idempotency_key, oldest) =
            (group::idempotency_key_bytes(idempotency_key), Timestamp::now() - REPEAT_WINDOW);
        Ok(task_ids(self.run(&[sql!(text, idempotency_key.clone(), oldest, idempotency_key, oldest)]).await?)?.pop())
    }

    async fn total_up(&self) -> Result<()> {
        self.aggregator.aggregate().await
    }

    fn feed_order(&self) -> &'static str {
        "x.last"
    }

    fn population(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> Sql {
        let from = aggregator::population(since);
        match until {
            Some(_) => from.then(sql!("- (")).then(aggregator::population(until.max(since))).then(sql!(")")),
            None => from,
        }
    }

    async fn locate(&self, alias: Alias, value: &str) -> Result<Sql> {
        let condition = match alias {
            Alias::Message => "left(t.message_id, 128) = left(?, 128)",
            Alias::RemoteTask => "left(t.remote_task_id, 128) = left(?, 128) AND t.remote_task_id <> ''",
        };
        Ok(sql!(condition, value))
    }

    fn newest(&self, groups: Sql, tasks: Sql, limit: usize) -> Sql {
        let top = |limit: usize| {
            sql!("LATERAL (SELECT status_at, key, id_low FROM tasks t WHERE group_id = c.id")
                .then(tasks.clone())
                .then(sql!("ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT ?) n", limit))
        };
        let newest_first = sql!("ORDER BY n.status_at DESC, n.key DESC, n.id_low DESC LIMIT ?)", limit);
        // Only a task group whose newest task makes the list can have others that do.
        sql!("(t.key, t.id_low) IN (SELECT n.key, n.id_low FROM (SELECT c.id FROM task_groups c,")
            .then(top(1))
            .then(sql!("WHERE TRUE"))
            .then(groups)
            .then(newest_first.clone())
            .then(sql!("c,"))
            .then(top(limit))
            .then(newest_first)
    }

    async fn orphans(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>> {
        self.find_orphans(limit, except_agents).await
    }

    async fn lease(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>> {
        self.take_leases(&ids).await
    }

    async fn release(&self, ids: Vec<TaskId>) -> Result<()> {
        self.release_leases(&ids).await
    }

    async fn overtaken(&self, tasks: &[(TaskId, u64)]) -> Result<Vec<TaskId>> {
        self.find_overtaken(tasks).await
    }

    async fn watch(&self, id: TaskId) -> Result<()> {
        let watch =
            sql!("UPDATE tasks SET watched = 1 WHERE key = ? AND id_low = ? AND watched = 0", id.key(), id_low(id));
        self.execute(vec![watch], Durability::WithNextCommit).await.map(drop)
    }

    async fn post(&self, id: TaskId, command: Json) -> Result<()> {
        let post =
            sql!("INSERT INTO inbox (key, id_low, command) VALUES (?, ?, ?)", id.key(), id_low(id), command.get());
        self.execute(vec![post, hints::send(self.replica, "inbox", "")], Durability::WithNextCommit).await.map(drop)
    }

    async fn take_commands(&self) -> Result<Vec<(TaskId, Json)>> {
        let text = "WITH taken AS (
                        DELETE FROM inbox i
                        WHERE (SELECT holder FROM tasks t WHERE (t.key, t.id_low) = (i.key, i.id_low)) = ? RETURNING i.*
                    ) SELECT key, id_low, command FROM taken ORDER BY pos";
        let rows = self.run(&[sql!(text, self.replica)]).await?;
        rows.into_iter().map(|mut row| Ok((task_id(&mut row)?, row.parse()?))).collect()
    }

    async fn announce(&self, kind: &str) -> Result<()> {
        self.run(&[hints::send(self.replica, "documents", kind)]).await.map(drop)
    }

    async fn remove(&self, ids: Vec<TaskId>, why: Removal, sweep: Vec<Sql>) -> Result<()> {
        let from = |table: &str| sql!(format!("DELETE FROM {table} t WHERE")).then(among(&ids));
        // Replicas that expire tasks at the same time would otherwise lock the same rows in any order.
        let hold =
            sql!("SELECT key FROM tasks t WHERE").then(among(&ids)).then(sql!("ORDER BY key, id_low FOR UPDATE OF t"));
        let rows = [from("log"), from("inbox"), from("unreadable_tasks"), aggregator::noting_removal(from("tasks"))];
        let deletes = [hold].into_iter().chain(rows).chain(parts::delete(&ids));
        if !ids.is_empty() {
            let erased = if why == Removal::Erased { &ids[..] } else { &[] };
            let all = deletes.chain(hints::send_tasks(self.replica, erased));
            self.execute(all.collect(), Durability::Now).await?;
            self.aggregator.mark_dirty();
        }
        // Apart, so that no task's row is held while `AGGREGATE_LOCK` is waited for.
        if !sweep.is_empty() {
            self.execute([lock(AGGREGATE_LOCK)].into_iter().chain(sweep).collect(), Durability::WithNextCommit).await?;
        }
        Ok(())
    }

    async fn maintain(&self, _probe: bool) -> Result<()> {
        self.renew().await
    }

    async fn close(&self) -> Result<()> {
        self.aggregator_task.abort();
        let outcome = self.leave().await;
        self.hints.stop();
        self.pool.close();
        self.reserved.close();
        outcome
    }
}
