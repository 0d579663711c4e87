//! What each database does in its own way.

use async_trait::async_trait;

use super::format::LargePart;
use super::sql::{Row, Sql, sql};
use super::{Charge, Result};
use crate::a2a::{Json, Text};
use crate::tasks::{IdempotencyKey, Summary, TaskId};
use crate::units::Timestamp;

/// One commit, ready for the log.
pub(super) struct Write {
    /// The task after the commit. Boxed, as it passes through several queues.
    pub summary: Box<Summary>,
    /// The `seq` of the first entry.
    pub seq: u64,
    /// The entries, in their stored form.
    pub body: Vec<u8>,
    /// The large parts that `body` refers to.
    pub parts: Vec<LargePart>,
    pub idempotency_key: Option<IdempotencyKey>,
    pub wake_at: Timestamp,
    pub charges: Vec<Charge>,
}

impl Write {
    /// About how many bytes it adds to the store, at most.
    pub fn size(&self) -> usize {
        self.body.len() + self.parts.iter().map(|part| part.reference.size).sum::<usize>()
    }
}

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Appended {
    Stored,
    /// It has the wrong version, no lease, or an idempotency key that is taken.
    Refused,
    /// Nothing else is wrong with it, but the charge with this index does not fit.
    OverBudget(usize),
}

impl From<Result<(), usize>> for Appended {
    /// From what a write's charges came to.
    fn from(charged: Result<(), usize>) -> Self {
        charged.map_or_else(Self::OverBudget, |()| Self::Stored)
    }
}

/// One commit, read back.
pub(super) struct Chunk {
    pub body: Vec<u8>,
    /// This replica wrote it.
    pub ours: bool,
}

/// When a write has to be on disk.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// Before the call returns.
    Now,
    /// No later than the next commit.
    WithNextCommit,
}

/// Why tasks are removed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    /// On request: no copy may stay behind.
    Erased,
    Expired,
}

/// An id that someone else chose, by which operators look a task up.
#[derive(Clone, Copy)]
pub(super) enum Alias {
    Message,
    RemoteTask,
}

#[async_trait]
pub(super) trait Backend: Send + Sync {
    fn is_shared(&self) -> bool;

    /// Runs a statement that only reads.
    async fn query(&self, sql: Sql) -> Result<Vec<Row>>;

    /// Runs statements in one transaction, and returns the rows of the last.
    async fn execute(&self, statements: Vec<Sql>, durability: Durability) -> Result<Vec<Row>>;

    /// Stores a group, in which no task or idempotency key comes twice, with one sync. Only the writes
    /// that are stored are charged.
    async fn append(&self, group: Vec<Write>) -> Result<Vec<Appended>>;

    /// A task's commits, oldest first, from the one that holds entry `from`, or the last if none does.
    /// Empty if there is no such task.
    async fn log(&self, id: TaskId, from: u64) -> Result<Vec<Chunk>>;

    /// The task that a send with this idempotency key would repeat.
    async fn repeated(&self, idempotency_key: IdempotencyKey) -> Result<Option<TaskId>>;

    /// Brings the catalog up to date with every commit that has returned, for the tasks that matter.
    async fn flush_catalog_for(&self, _matters: &(dyn for<'a> Fn(&'a Summary) -> bool + Sync)) -> Result<()> {
        Ok(())
    }

    /// Corrects the catalog for a task that can be read again, if the damage had left it behind the log.
    async fn restore(&self, _task: Summary) -> Result<()> {
        Ok(())
    }

    /// Brings `rollups` and `changes` up to date with the catalog.
    async fn total_up(&self) -> Result<()> {
        Ok(())
    }

    /// The indexed column of `changes x`. It rises with `pos`, is never below it, and ends equal to it.
    fn feed_order(&self) -> &'static str {
        "x.pos"
    }

    /// An expression for how many tasks of the task group `c` had their status set within these bounds.
    fn population(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> Sql {
        if since.or(until).is_none() {
            return sql!("c.tasks");
        }
        let count = sql!("(SELECT COUNT(*) FROM tasks WHERE group_id = c.id");
        count.and("status_at >= ?", since).and("status_at < ?", until).then(sql!(")"))
    }

    /// A condition on `t`, served by an index, that holds for at least the tasks with this alias.
    async fn locate(&self, alias: Alias, value: &str) -> Result<Sql>;

    /// A condition on `t` that holds for the newest `limit` tasks that meet two others: one on
    /// their task group `c`, and one on the task `t`.
    fn newest(&self, groups: Sql, tasks: Sql, limit: usize) -> Sql;

    /// Up to `limit` open tasks that no live replica holds, by `wake_at` and id.
    /// Leaves out those of these agents, and those in `unreadable_tasks`.
    async fn orphans(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>>;

    /// Takes the leases that no other live replica holds, and says which.
    async fn lease(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>>;

    async fn release(&self, ids: Vec<TaskId>) -> Result<()>;

    /// Of these tasks, each with the last entry seen here: those that are gone, or that another
    /// replica holds, may take, or has written to since.
    async fn overtaken(&self, _tasks: &[(TaskId, u64)]) -> Result<Vec<TaskId>> {
        Ok(Vec::new())
    }

    /// Has other replicas send a hint whenever they write to this task.
    async fn watch(&self, _id: TaskId) -> Result<()> {
        Ok(())
    }

    /// Leaves a command for the other replica that drives this task.
    async fn post(&self, _id: TaskId, _command: Json) -> Result<()> {
        Ok(())
    }

    async fn take_commands(&self) -> Result<Vec<(TaskId, Json)>> {
        Ok(Vec::new())
    }

    /// Tells other replicas, if there are any, that a document of this kind has changed.
    async fn announce(&self, _kind: &str) -> Result<()> {
        Ok(())
    }

    /// Removes tasks with all that they hold, and then runs `sweep`.
    async fn remove(&self, ids: Vec<TaskId>, why: Removal, sweep: Vec<Sql>) -> Result<()>;

    /// Upkeep, once a second. With `probe`, succeeds only if a write does.
    async fn maintain(&self, probe: bool) -> Result<()>;

    async fn close(&self) -> Result<()>;
}
