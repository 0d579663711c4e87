//! What the rest of the gateway may ask of a store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::broadcast;

use crate::a2a::{Json, TaskState, Text};
use crate::tasks::{Entry, Reason, Summary, TaskId, Ticket};
use crate::units::{Amount, Timestamp};

/// A handle to the store.
pub type Store = Arc<dyn Records>;

/// How long a send counts as a repeat of an earlier one.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// Why the store did not do what was asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    /// The version is not the one expected, the lease is lost, or the task was erased.
    #[error("the record was changed by someone else")]
    Conflict,
    /// The store is down or full. A write may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
}

/// The result of a call to the store.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// New entries of one task, to be stored together or not at all.
#[derive(Debug)]
pub struct Commit<'a> {
    /// The task after these entries.
    pub summary: &'a Summary,
    /// Never empty. The commit expects the version just before the first; `seq` 1 makes the task.
    pub entries: &'a [Arc<Entry>],
    /// With a new task: make it only if no send with this ticket made one within
    /// [`REPEAT_WINDOW`], not counting those that ended `undelivered`.
    pub repeat: Option<Ticket>,
}

/// How a commit ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Committed {
    /// The entries are synced to disk.
    Done,
    /// Nothing was stored: this task, which is on disk, came from the same send.
    Repeat(TaskId),
}

/// The answer to a wish to drive a task.
#[derive(Debug)]
pub enum Adoption {
    /// This replica now holds the lease. Here is the whole log.
    Ours(Vec<Arc<Entry>>),
    /// Another replica drives it.
    Elsewhere,
    Missing,
}

/// Which tasks to list. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub principal: Option<Text>,
    pub caller: Option<Text>,
    pub agent: Option<Text>,
    pub context_id: Option<Text>,
    pub state: Option<TaskState>,
    pub reason: Option<Reason>,
    pub parent: Option<TaskId>,
    /// The agent's id for the task.
    pub remote_task_id: Option<Text>,
    pub message_id: Option<Text>,
    /// The status was set at or after this time.
    pub since: Option<Timestamp>,
    /// The status was set before this time.
    pub until: Option<Timestamp>,
    /// Not terminal.
    pub live: bool,
    /// Not terminal, and no progress since this time.
    pub idle_since: Option<Timestamp>,
}

/// A place in a list, whose order is newest status first: `status_at` and `id` of the last task seen.
pub type Cursor = (Timestamp, TaskId);

/// A hint from another replica that something is worth reading. Hints can be lost.
#[derive(Clone, Debug, PartialEq)]
pub enum Wake {
    /// A task has new entries, or was erased.
    Task(TaskId),
    /// A task that this replica drives has a command.
    Inbox,
    /// A document of this kind has changed.
    Documents(Text),
    /// Open tasks have lost their driver.
    Orphans,
}

/// A small named value that replicas share: a pinned card, an agent's verdicts, a suspension.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub name: Text,
    /// 1 when first written.
    pub version: u64,
    pub body: Json,
}

/// The records of tasks, and what else must outlive a process.
///
/// No call waits without bound. An open task is leased to the replica that made, adopted or
/// claimed it, until a commit closes it or the replica lets go or dies.
#[async_trait]
pub trait Records: Send + Sync {
    /// Stores entries durably, in a group with every other commit that waits.
    ///
    /// After `Unavailable` the same commit may be tried again, and gives `Done` if the first
    /// try had in fact succeeded.
    async fn commit(&self, commit: Commit<'_>) -> Result<Committed>;

    /// A task's entries after `seq`; `None` if there is no such task.
    async fn entries(&self, id: TaskId, after: u64) -> Result<Option<Vec<Arc<Entry>>>>;

    /// A task's summary.
    async fn summary(&self, id: TaskId) -> Result<Option<Summary>>;

    /// Up to `limit` matching tasks after `cursor`. Sees every commit that has returned.
    async fn list(&self, filter: &Filter, cursor: Option<Cursor>, limit: usize) -> Result<Vec<Summary>>;

    /// How many tasks match.
    async fn count(&self, filter: &Filter) -> Result<u64>;

    /// Takes the lease of one task, open or closed, unless another live replica holds it.
    async fn adopt(&self, id: TaskId) -> Result<Adoption>;

    /// Takes the leases of up to `limit` open tasks that nobody drives, oldest first.
    async fn claim(&self, limit: usize) -> Result<Vec<TaskId>>;

    /// Lets go of a task, so that it can be claimed if it exists and is open. Takes effect once
    /// the store can be reached.
    fn release(&self, id: TaskId);

    /// Leaves a command for the replica that drives a task. It can be lost: senders repeat it.
    async fn post(&self, id: TaskId, command: Json) -> Result<()>;

    /// Removes and returns the commands for tasks that this replica drives, oldest first.
    async fn take_commands(&self) -> Result<Vec<(TaskId, Json)>>;

    /// Hints from other replicas.
    fn wakes(&self) -> broadcast::Receiver<Wake>;

    /// Whether other processes may write to this store.
    fn is_shared(&self) -> bool;

    /// Removes a finished task and its descendants, and returns their ids. `Conflict` if one is live.
    async fn erase(&self, id: TaskId) -> Result<Vec<TaskId>>;

    /// Removes one small batch of tasks that closed before `cutoff`, never a branch of a flow that
    /// is still open, and returns how many.
    async fn expire(&self, cutoff: Timestamp) -> Result<usize>;

    /// Every document of a kind.
    async fn documents(&self, kind: &str) -> Result<Vec<Document>>;

    /// Writes a document that is at version `expected` (0 if new), and returns its new version.
    async fn put_document(&self, kind: &str, name: &str, expected: u64, body: Json) -> Result<u64>;

    /// Adds `amount`, which may be negative, to what `account` has spent on `day` (days since the
    /// epoch). Returns false, and adds nothing, if that would pass `limit`.
    async fn spend(&self, account: &str, day: i64, amount: Amount, limit: Option<Amount>) -> Result<bool>;

    /// Whether writes are succeeding. Recovers by itself, without traffic.
    fn is_healthy(&self) -> bool;

    /// Finishes queued writes and lets go of every lease.
    async fn close(&self);
}
