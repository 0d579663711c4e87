//! A replica's hold on its tasks.
//!
//! A task's row names the replica that holds it, and a replica keeps all its leases by renewing
//! one row of `replicas`, on the database's clock. A commit names its replica and the version that
//! it expects, so a replica that has been replaced can write nothing more.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::session::Session;
use super::{Postgres, among, hints, lock};
use crate::a2a::Text;
use crate::store::backend::Durability;
use crate::store::catalog::{id_low, task_ids};
use crate::store::sql::{Sql, Value, scalar, sql};
use crate::store::{Result, Wake};
use crate::tasks::TaskId;

/// How long a replica may be silent before it loses its tasks.
const LEASE: Duration = Duration::from_secs(10);

/// How long a replica must have been in touch before it judges others. After an outage of the
/// database every lease has run out, and this gives the living the time to renew theirs.
const STEADY: Duration = Duration::from_secs(3);

impl Postgres {
    pub(super) async fn join(&self) -> Result<()> {
        let join = "INSERT INTO replicas VALUES (?, now() + make_interval(secs => ?), NULL, 0)";
        self.run(&[sql!(join, self.replica, LEASE.as_secs_f64())]).await.map(drop)
    }

    /// Renews the lease, and returns whether it had run out lately: for longer than another
    /// replica's statement that found it so can last.
    fn renewal(&self, last_abandoned_group: i64) -> Sql {
        sql!(
            "INSERT INTO replicas AS r VALUES (?, now() + make_interval(secs => ?), now(), ?) ON CONFLICT (id) DO UPDATE
             SET expires_at = excluded.expires_at, last_abandoned_group = GREATEST(r.last_abandoned_group, excluded.last_abandoned_group),
                 lapsed_at = CASE WHEN r.expires_at < now() THEN now() ELSE r.lapsed_at END
             RETURNING (lapsed_at > now() - make_interval(secs => ?))::int::bigint",
            self.replica,
            LEASE.as_secs_f64(),
            last_abandoned_group,
            LEASE.as_secs_f64()
        )
    }

    /// Keeps this replica's leases, and ends those of replicas that have fallen silent.
    pub(super) async fn renew(&self) -> Result<()> {
        let now = Instant::now();
        let (first, last) = *self.renewals.lock();
        let first = if now - last < STEADY { first } else { now };
        // This sees the lease before its renewal: if the server stood still meanwhile, that ran out too.
        let judge = sql!(
            "WITH dead AS (
                 DELETE FROM replicas WHERE ?::bigint = 1 AND expires_at < now()
                 AND EXISTS (SELECT FROM replicas WHERE id = ? AND expires_at > now() + make_interval(secs => ?)))",
            now - first >= STEADY,
            self.replica,
            (LEASE - STEADY).as_secs_f64()
        );
        let lapsed = Session::from(&self.reserved).await?.finish(&[judge.then(self.renewal(0))]).await?;
        *self.renewals.lock() = (first, now);
        if scalar::<i64>(lapsed)? == 1 {
            let _ = self.wakes.send(Wake::Lapsed);
        }
        Ok(())
    }

    pub(super) async fn leave(&self) -> Result<()> {
        let leave = sql!("DELETE FROM replicas WHERE id = ?", self.replica);
        self.run(&[leave, hints::send(self.replica, "orphans", "")]).await.map(drop)
    }

    /// Merges the ranges of `tasks_by_wake`: one for each holder and agent. It looks only between the ids
    /// of live replicas, so tasks that are held or left out cost nothing. This replica's own have drivers,
    /// even while it is thought to be dead.
    pub(super) async fn find_orphans(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>> {
        // The planner expects `<> 1` of nearly every task. If it expected few, it would sort a whole range.
        let text = "WITH RECURSIVE gaps AS (
                        SELECT id AS low, lead(id, 1, ?::bigint) OVER (ORDER BY id) AS high
                        FROM (SELECT id FROM replicas UNION SELECT ?::bigint UNION SELECT -1) live
                    ), holders (holder, high) AS (
                        SELECT low, high FROM gaps UNION ALL
                        SELECT (SELECT MIN(t.holder) FROM tasks t
                                WHERE t.holder > h.holder AND t.holder < h.high AND t.wake_at IS NOT NULL), high
                        FROM holders h WHERE h.holder IS NOT NULL
                    ), ranges (holder, agent) AS (
                        SELECT holder, ''::text COLLATE \"C\" FROM holders WHERE holder NOT IN (SELECT low FROM gaps) UNION ALL
                        SELECT holder, (SELECT MIN(t.agent) FROM tasks t
                                        WHERE t.holder = r.holder AND t.agent > r.agent AND t.wake_at IS NOT NULL)
                        FROM ranges r WHERE r.agent IS NOT NULL
                    )
                    SELECT key, id_low FROM ranges r, LATERAL (
                        SELECT wake_at, key, id_low FROM tasks t
                        WHERE t.holder = r.holder AND t.agent = r.agent AND t.wake_at IS NOT NULL
                        AND (SELECT COUNT(*) FROM unreadable_tasks u WHERE (u.key, u.id_low) = (t.key, t.id_low)) <> 1
                        ORDER BY 1, 2, 3 LIMIT ?
                    ) t WHERE r.agent <> ALL (?::text[]) ORDER BY wake_at, key, id_low LIMIT ?";
        let except_agents: Value = except_agents.iter().collect();
        task_ids(self.run(&[sql!(text, i64::MAX, self.replica, limit, except_agents, limit)]).await?)
    }

    pub(super) async fn take_leases(&self, ids: &[TaskId]) -> Result<Vec<TaskId>> {
        let text = "UPDATE tasks SET holder = ? WHERE (key, id_low) IN (SELECT key, id_low FROM tasks t
                    WHERE (holder = ? OR NOT EXISTS (SELECT FROM replicas r WHERE r.id = t.holder)) AND";
        let lease = sql!(text, self.replica, self.replica)
            .then(among(ids))
            .then(sql!("ORDER BY key, id_low FOR UPDATE OF t) RETURNING key, id_low"));
        let taken: HashSet<_> = task_ids(self.run(&[lease]).await?)?.into_iter().collect();
        Ok(ids.iter().copied().filter(|id| taken.contains(id)).collect())
    }

    /// A group whose answer never came must not outlast the release, or nobody would drive its tasks.
    /// So one that has yet to reach the server is ruled out, and one that is under way is waited for.
    pub(super) async fn release_leases(&self, ids: &[TaskId]) -> Result<()> {
        let last_abandoned_group = *self.last_group.lock().await;
        self.run(&[self.renewal(last_abandoned_group), lock(self.replica)]).await?;
        // Not by the index of holders, which would visit all of this replica's tasks.
        let text = "UPDATE tasks t SET holder = CASE open WHEN 1 THEN 0 END WHERE COALESCE(holder, 0) = ? AND";
        let release = [sql!(text, self.replica).then(among(ids)), hints::send(self.replica, "orphans", "")];
        Session::from(&self.pool).await?.transact(Durability::Now, release).await.map(drop)
    }

    pub(super) async fn find_overtaken(&self, tasks: &[(TaskId, u64)]) -> Result<Vec<TaskId>> {
        let text = "SELECT key, id_low FROM unnest(?::bigint[], ?::bigint[], ?::bigint[]) d (key, id_low, seen)
                    WHERE (SELECT COALESCE(holder, ?) = ? FROM tasks t WHERE (t.key, t.id_low) = (d.key, d.id_low)) IS NOT TRUE
                    OR (SELECT COUNT(*) FROM log l WHERE (l.key, l.id_low) = (d.key, d.id_low) AND seq > seen AND replica <> ?) > 0";
        let overtaken = sql!(
            text,
            tasks.iter().map(|(id, _)| id.key()).collect::<Value>(),
            tasks.iter().map(|(id, _)| id_low(*id)).collect::<Value>(),
            tasks.iter().map(|(_, seen)| *seen).collect::<Value>(),
            self.replica,
            self.replica,
            self.replica
        );
        task_ids(self.run(&[overtaken]).await?)
    }
}
