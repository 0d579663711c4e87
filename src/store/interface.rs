//! The values that go into and come out of a store.

use std::sync::Arc;

use crate::a2a::{Json, TaskState, Text};
use crate::tasks::{Entry, IdempotencyKey, Reason, Summary, TaskId};
use crate::units::{Amount, Timestamp};

/// A task whose log cannot be read.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadableTask {
    pub id: TaskId,
    /// What is wrong. It holds no payload.
    pub cause: Text,
}

/// New entries of one task, to be stored together or not at all.
#[derive(Debug)]
pub struct Commit<'a> {
    /// The task after these entries.
    pub summary: &'a Summary,
    /// Never empty. The commit expects the version just before the first; `seq` 1 makes the task.
    pub entries: &'a [Arc<Entry>],
    /// With a new task: make it only if no send with this idempotency key made one within
    /// [`REPEAT_WINDOW`](crate::tasks::REPEAT_WINDOW), not counting those that ended `undelivered`.
    pub repeat: Option<IdempotencyKey>,
    /// When the task next needs a driver, if it is open. `Timestamp(0)` means at once: something is in flight.
    pub wake_at: Timestamp,
    /// Applied in order, in the same transaction as the entries.
    pub charges: &'a [Charge],
}

/// A change to an account. Making the same one twice has no further effect.
#[derive(Clone, Debug, PartialEq)]
pub enum Charge {
    /// Sets what `item` costs `account`. It does not fit if it raises the account's total past `limit`.
    Item { account: Text, item: Text, amount: Amount, limit: Option<Amount> },
    /// Raises the total of `account`, which has no items, to at least `amount`. The account expires once
    /// nothing has matched its total for as long as tasks are kept.
    AtLeast { account: Text, amount: Amount },
}

/// How a commit ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Committed {
    /// The entries are synced to disk.
    Done,
    /// Nothing was stored: this task, which is on disk, came from the same send.
    Repeat(TaskId),
    /// Nothing was stored: the charge with this index is the first that does not fit.
    OverBudget { charge: usize },
}

/// The answer to a request to drive a task.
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
    /// A task that is watched has new entries, or any task was erased.
    Task(TaskId),
    /// A task that this replica drives has a command.
    Inbox,
    /// A document of this kind has changed.
    Documents(Text),
    /// Open tasks have lost their driver.
    Orphans,
    /// This replica was silent for so long that others may have taken its tasks. It comes from the
    /// store itself, every second until that can no longer happen.
    Lapsed,
}

/// A small named value that replicas share: a pinned card, an agent's verdicts, a suspension.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub name: Text,
    /// 1 when first written.
    pub version: u64,
    pub body: Json,
}

/// A task was made, or entered another state.
#[derive(Clone, Debug, PartialEq)]
pub struct Transition {
    /// The place in the feed: it rises, and is the same on every replica.
    pub cursor: u64,
    pub at: Timestamp,
    pub state: TaskState,
    /// The task as it is now, which may be further on.
    pub task: Summary,
}
