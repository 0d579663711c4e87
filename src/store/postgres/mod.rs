//! The shared store: replicas on one PostgreSQL database.
//!
//! A task's row names the replica that holds it, and a replica keeps all its leases by renewing
//! one row of `replicas`, on the database's clock. A commit names its replica and the version that
//! it expects, so a replica that has been replaced can write nothing more.

mod group;
mod hints;
mod server;
mod session;

use std::time::{Duration, Instant};

use anyhow::Context;
use async_trait::async_trait;
use deadpool_postgres::Pool;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use self::server::Server;
use self::session::Session;
use super::backend::{Alias, Backend, Chunk, Durability, Removal, Write};
use super::catalog::{tail, task_id, task_ids};
use super::ledger::Ledger;
use super::sql::{Row, Sql, Value, sql};
use super::{Result, StoreError, Wake, bounded};
use crate::a2a::Json;
use crate::config::File;
use crate::tasks::{REPEAT_WINDOW, TaskId, Ticket};
use crate::units::Timestamp;

/// How long a replica may be silent before it loses its tasks.
const LEASE: Duration = Duration::from_secs(10);

/// How long a replica must have been in touch before it judges others. After an outage of the
/// database every lease has run out, and this gives the living the time to renew theirs.
const STEADY: Duration = Duration::from_secs(3);

/// How long the feed of transitions reaches back.
const CHANGES_KEPT: Duration = Duration::from_hours(1);

/// The task `t` is held by no live replica.
const UNHELD: &str = "NOT EXISTS (SELECT 1 FROM replicas r WHERE r.id = t.holder)";

pub(super) struct Postgres {
    replica: i64,
    salt: i64,
    pool: Pool,
    /// For commits and for renewing leases, which must not wait behind readers.
    reserved: Pool,
    /// The first and the last renewal of an unbroken run.
    renewals: Mutex<(Instant, Instant)>,
    listener: AbortOnDropHandle<()>,
}

/// A condition that holds for these tasks, in any table with a `key` and a `tail`.
fn among(ids: &[TaskId]) -> Sql {
    sql!(
        "(t.key, t.tail) IN (SELECT * FROM unnest(?::bigint[], ?::bigint[]))",
        ids.iter().map(|id| id.key()).collect::<Value>(),
        ids.iter().map(|id| tail(*id)).collect::<Value>()
    )
}

impl Postgres {
    pub async fn open(url: &str, ca: Option<&File>, wakes: broadcast::Sender<Wake>) -> Result<Self> {
        let connect = async {
            let server = Server::new(url, ca)?;
            let replica = uuid::Uuid::new_v4().as_u64_pair().1.cast_signed() & i64::MAX;
            anyhow::Ok(Self {
                replica,
                salt: server.upgrade().await?,
                pool: server.pool(8)?,
                reserved: server.pool(2)?,
                renewals: Mutex::new((Instant::now(), Instant::now())),
                listener: AbortOnDropHandle::new(tokio::spawn(hints::listen(server, replica, wakes))),
            })
        };
        let store = connect.await.context("PostgreSQL").map_err(StoreError::unavailable)?;
        bounded(store.tend(false)).await?;
        Ok(store)
    }

    /// Runs statements, each a transaction of its own, and returns the rows of the first.
    async fn run(&self, statements: &[Sql]) -> Result<Vec<Row>> {
        Ok(Session::from(&self.pool).await?.finish(statements).await?.into_iter().next().unwrap_or_default())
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
        // The write-ahead log is synced in order, so a later synced commit covers an unsynced one.
        let unsynced = (durability == Durability::WithNextCommit).then(|| sql!("SET LOCAL synchronous_commit = off"));
        let all: Vec<_> =
            [sql!("BEGIN")].into_iter().chain(unsynced).chain(statements).chain([sql!("COMMIT")]).collect();
        Ok(Session::from(&self.pool).await?.finish(&all).await?.into_iter().nth_back(1).unwrap_or_default())
    }

    async fn append(&self, group: Vec<Write>) -> Result<Vec<bool>> {
        self.append_group(group).await
    }

    async fn log(&self, id: TaskId, from: u64) -> Result<Vec<Chunk>> {
        let text = "SELECT l.body, l.replica FROM (
                        SELECT key, tail, seq FROM log WHERE key = ? AND tail = ? AND seq <= ? ORDER BY seq DESC LIMIT 1
                    ) first JOIN log l ON (l.key, l.tail) = (first.key, first.tail) AND l.seq >= first.seq ORDER BY l.seq";
        let rows = self.query(sql!(text, id.key(), tail(id), from.max(1))).await?;
        rows.into_iter()
            .map(|mut row| Ok(Chunk { body: row.bytes()?, ours: row.int::<i64>()? == self.replica }))
            .collect()
    }

    async fn repeated(&self, ticket: Ticket) -> Result<Option<TaskId>> {
        let text = "SELECT key, tail FROM tasks WHERE ticket = ? AND undelivered = 0 AND created_at >= ?";
        let rows = self.query(sql!(text, group::ticket_bytes(ticket), Timestamp::now() - REPEAT_WINDOW)).await?;
        Ok(task_ids(rows)?.pop())
    }

    async fn locate(&self, alias: Alias, value: &str) -> Result<Sql> {
        let condition = match alias {
            Alias::Message => "left(t.message_id, 128) = left(?, 128)",
            Alias::RemoteTask => "left(t.remote_task_id, 128) = left(?, 128) AND t.remote_task_id <> ''",
        };
        Ok(sql!(condition, value))
    }

    fn newest(&self, classes: Sql, tasks: Sql, limit: usize) -> Sql {
        let top = |limit: usize| {
            sql!("LATERAL (SELECT status_at, key, tail FROM tasks t WHERE class = c.id")
                .then(tasks.clone())
                .then(sql!("ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT ?) n", limit))
        };
        let newest_first = sql!("ORDER BY n.status_at DESC, n.key DESC, n.tail DESC LIMIT ?)", limit);
        // Only a class whose newest task makes the list can have others that do.
        sql!("(t.key, t.tail) IN (SELECT n.key, n.tail FROM (SELECT c.id FROM classes c,")
            .then(top(1))
            .then(sql!("WHERE TRUE"))
            .then(classes)
            .then(newest_first.clone())
            .then(sql!("c,"))
            .then(top(limit))
            .then(newest_first)
    }

    async fn orphans(&self, limit: usize) -> Result<Vec<TaskId>> {
        // This replica's own tasks have drivers, even while it is thought to be dead.
        let text = format!(
            "SELECT key, tail FROM tasks t WHERE open = 1 AND holder IS DISTINCT FROM ? AND {UNHELD} ORDER BY key LIMIT ?"
        );
        task_ids(self.query(sql!(text, self.replica, limit)).await?)
    }

    async fn lease(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>> {
        let free = format!("SELECT key, tail FROM tasks t WHERE (holder = ? OR {UNHELD}) AND");
        let lease = sql!("UPDATE tasks SET holder = ? WHERE (key, tail) IN (", self.replica)
            .then(sql!(free, self.replica))
            .then(among(&ids))
            .then(sql!("ORDER BY key, tail FOR UPDATE OF t) RETURNING key, tail"));
        let mut taken = task_ids(self.run(&[lease]).await?)?;
        taken.sort_unstable();
        Ok(taken)
    }

    async fn release(&self, ids: Vec<TaskId>) -> Result<()> {
        let release = sql!("UPDATE tasks t SET holder = NULL WHERE holder = ? AND", self.replica).then(among(&ids));
        // A commit whose answer was lost may still be under way, and would then outlast the release.
        self.run(&[group::take_turn(), release, hints::send(self.replica, &Wake::Orphans)]).await.map(drop)
    }

    async fn post(&self, id: TaskId, command: Json) -> Result<()> {
        let post = sql!("INSERT INTO inbox (key, tail, command) VALUES (?, ?, ?)", id.key(), tail(id), command.get());
        self.execute(vec![post, hints::send(self.replica, &Wake::Inbox)], Durability::WithNextCommit).await.map(drop)
    }

    async fn take_commands(&self) -> Result<Vec<(TaskId, Json)>> {
        let text = "WITH taken AS (
                        DELETE FROM inbox i
                        WHERE (SELECT holder FROM tasks t WHERE (t.key, t.tail) = (i.key, i.tail)) = ? RETURNING i.*
                    ) SELECT key, tail, command FROM taken ORDER BY pos";
        let rows = self.run(&[sql!(text, self.replica)]).await?;
        rows.into_iter().map(|mut row| Ok((task_id(&mut row)?, row.parse()?))).collect()
    }

    async fn announce(&self, wake: Wake) -> Result<()> {
        self.run(&[hints::send(self.replica, &wake)]).await.map(drop)
    }

    async fn remove(&self, ids: Vec<TaskId>, why: Removal, sweep: Vec<Sql>) -> Result<()> {
        let from = |table: &str| sql!(format!("DELETE FROM {table} t WHERE")).then(among(&ids));
        // Replicas that expire tasks at the same time would otherwise lock the same rows in any order.
        let lock =
            sql!("SELECT key FROM tasks t WHERE").then(among(&ids)).then(sql!("ORDER BY key, tail FOR UPDATE OF t"));
        let session = Session::from(&self.pool).await?;
        let deletes = [sql!("BEGIN"), lock, from("log"), from("inbox"), from("tasks").then(sql!("RETURNING t.class"))];
        let mut ledger = Ledger::new(self.salt);
        for mut row in session.run(&deletes).await?.pop().unwrap_or_default() {
            ledger.remove(row.int()?);
        }
        let hints = hints::send_tasks(self.replica, if why == Removal::Erased { &ids } else { &[] });
        session.finish(&group::closing(ledger.into_statements().into_iter().chain(sweep).chain(hints))).await.map(drop)
    }

    async fn tend(&self, _probe: bool) -> Result<()> {
        let now = Instant::now();
        let (first, last) = *self.renewals.lock();
        let first = if now - last < STEADY { first } else { now };
        let mut statements = Vec::new();
        if now - first >= STEADY {
            // Before renewing: if the server stood still meanwhile, this replica's lease ran out too.
            statements.push(sql!(
                "DELETE FROM replicas WHERE expires_at < now()
                 AND EXISTS (SELECT 1 FROM replicas WHERE id = ? AND expires_at > now() + make_interval(secs => ?))",
                self.replica,
                (LEASE - STEADY).as_secs_f64()
            ));
        }
        statements.extend([
            sql!(
                "INSERT INTO replicas VALUES (?, now() + make_interval(secs => ?))
                 ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
                self.replica,
                LEASE.as_secs_f64()
            ),
            sql!("DELETE FROM inbox WHERE posted_at < now() - interval '1 minute'"),
            sql!(
                "DELETE FROM changes WHERE pos < (SELECT MIN(pos) + 50000 FROM changes) AND pos < COALESCE(
                         (SELECT pos FROM changes WHERE at >= ? ORDER BY pos LIMIT 1), (SELECT MAX(pos) FROM changes))",
                Timestamp::now() - CHANGES_KEPT
            ),
        ]);
        Session::from(&self.reserved).await?.finish(&statements).await?;
        *self.renewals.lock() = (first, now);
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.listener.abort();
        let leave =
            [sql!("DELETE FROM replicas WHERE id = ?", self.replica), hints::send(self.replica, &Wake::Orphans)];
        let outcome = self.run(&leave).await;
        self.pool.close();
        self.reserved.close();
        outcome.map(drop)
    }
}
