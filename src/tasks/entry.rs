//! The entries of a task's log. `store::format` has their stored form.

use serde::{Deserialize, Serialize};

use super::{CommandId, IdempotencyKey, Reason, Revision, TaskId, Trace};
use crate::a2a::{ArtifactUpdate, Error, Extra, Json, Message, SendRequest, StatusUpdate, TaskState, Text, Version};
use crate::units::{Amount, Timestamp};

/// One thing that happened to a task.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The place in the log, from 1 without gaps. It is also the event's id in a stream.
    pub seq: u64,
    pub at: Timestamp,
    pub change: Change,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What an entry records.
///
/// Messages and updates are stored without task and context ids, and statuses without a time:
/// the record fills in its own, so an agent's ids cannot reach a caller.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Always the first entry. The task is `submitted`.
    Created(TaskHeader),
    /// A message from the caller is queued.
    Turn(Turn),
    /// The oldest queued turn is about to leave. From here on it may have started work.
    Sending,
    /// The attempt failed, and the turn is queued again.
    Unsent {
        cause: Text,
        /// The attempt may have started work, so only an idempotent agent gets another.
        doubtful: bool,
    },
    /// The agent has the oldest undelivered turn.
    Delivered {
        remote: Remote,
        /// The extensions that the agent activated.
        extensions: Vec<Text>,
        /// The agent answered with a bare Message, which the next entry holds.
        bare: bool,
    },
    /// The oldest undelivered turn was answered with an error.
    Refused(Error),
    /// A new status; with a reason if the gateway ended the task.
    Status { update: StatusUpdate, reason: Option<Reason> },
    /// A new artifact, or more of one.
    Artifact(ArtifactUpdate),
    /// A message from the agent that belongs to no status.
    Said(Message),
    /// Removes the agent's messages with this id from the latest turn's history, because a later one repeats their
    /// content.
    Withdrawn(Text),
    /// The chunks of text in the artifact with this id become one part.
    Joined(Text),
    /// The agent's metadata and unknown fields for the whole task.
    Described { metadata: Option<Json>, extra: Extra },
    /// Someone wants the task cancelled, with this metadata for the agent.
    CancelRequested(Option<Json>),
    /// The agent refused to cancel.
    CancelRefused(Error),
    /// The gateway ended the task first, and no longer has to cancel it at the agent. Holds the agent's final state, if
    /// known.
    LateOutcome(Option<TaskState>),
    /// Something about the webhook with this id.
    Webhook(Text, WebhookChange),
    /// A step of a flow, in the flow's own terms.
    Step(Json),
    /// What the task has used so far; replaces the last such entry.
    Usage(Usage),
    /// A line for operators, with no payload in it.
    Note(Text),
    /// This amount is now reserved from the task's budgets.
    Reserved(Amount),
    /// What the agent says that the task has cost so far.
    CostReported(Amount),
    /// The command with this id has been dealt with. Its entries, if any, come just before.
    CommandDone(CommandId, CommandOutcome),
    /// What the agent calls the context that the first message joins. Every attempt at that message names this.
    ContextNamed(Text),
    /// A flow took the turn with this number and passed it on, and the branch answered it with an error.
    RefusedByBranch(usize, Error),
}

/// What came of a command.
#[derive(Clone, Debug, PartialEq)]
pub enum CommandOutcome {
    /// The task is as the command asked.
    Done,
    /// The message is the turn with this number, counted from 0.
    Turn(usize),
    Refused(Error),
}

/// What is fixed when a task is made.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskHeader {
    pub id: TaskId,
    pub owner: Owner,
    pub agent: Text,
    pub kind: Kind,
    /// The agent's settings when the task began. A flow has none, nor has a task from store format 1.
    pub revision: Option<Revision>,
    pub context_id: Text,
    /// The gateway made the context for this task.
    pub opens_context: bool,
    pub lineage: Option<Lineage>,
    pub trace: Trace,
    /// How many gateways the call had passed before this one.
    pub hops: u32,
}

/// Whose task it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    /// The caller's name in the config.
    pub caller: Text,
    /// Unique across callers: the caller's name, with the subject where its credential has one.
    pub principal: Text,
    /// All who call without a credential share the principal, but are strangers to each other.
    pub anonymous: bool,
}

/// What does a task's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An agent elsewhere.
    Remote,
    /// A flow, or the built-in agent.
    Flow,
}

/// A branch's position in its flow. The store's catalog holds its serde form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    pub parent: TaskId,
    pub root: TaskId,
    /// 1 for a branch of the root.
    pub depth: u32,
    /// The branch's name.
    pub branch: Text,
    /// The flows above that have a budget for their run, with those budgets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budgets: Vec<(TaskId, Amount)>,
}

/// A message from the caller, with all that is needed to send it after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub idempotency_key: IdempotencyKey,
    /// Without the caller's webhook and tenant, and cut by the agent's `request_view`.
    pub request: SendRequest,
    /// The extensions that the caller asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extensions: Vec<Text>,
    /// The headers to forward, encrypted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed_headers: Text,
}

/// The agent's own names for a task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remote {
    /// Empty until the agent returns a task id. It stays empty if the agent replied with a bare Message.
    pub task_id: Text,
    pub context_id: Text,
}

/// A change to a webhook. These entries are the outbox: events past the cursor have yet to be delivered.
#[derive(Clone, Debug, PartialEq)]
pub enum WebhookChange {
    /// Made or replaced. The config is encrypted.
    Set {
        sealed: Text,
        version: Version,
    },
    Deleted,
    /// The webhook must be sent the whole task, as of this entry.
    SnapshotDue,
    /// Every event up to this entry has been acknowledged.
    Delivered {
        through: u64,
    },
    /// An attempt failed, and will be made again.
    Failed {
        cause: Text,
    },
    /// The next attempt is about to be made. Only the replica that holds the task can store this.
    Retrying,
    /// Attempts failed for too long; events up to this entry are dropped.
    GaveUp {
        through: u64,
    },
}

/// What a task cost, and what its view saved.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// For a flow, the total of its branches.
    pub cost: Amount,
    /// The bytes that went into the view; 0 without one.
    pub bytes_before: u64,
    pub bytes_after: u64,
}

impl Change {
    /// The entry by which a flow or the built-in agent takes the caller's oldest pending message.
    pub fn taken_by_gateway() -> Self {
        Self::Delivered { remote: Remote::default(), extensions: Vec::new(), bare: false }
    }

    /// Whether callers see the entry as an event.
    pub fn is_event(&self) -> bool {
        match self {
            Self::Status { .. } => true,
            // A2A has no artifact without parts. Such a chunk only changes the description.
            Self::Artifact(update) => !update.artifact.parts.is_empty(),
            _ => false,
        }
    }

    /// The message that the entry holds, if any.
    pub fn message(&self) -> Option<&Message> {
        match self {
            Self::Turn(turn) => Some(&turn.request.message),
            Self::Status { update, .. } => update.status.message.as_ref(),
            Self::Said(message) => Some(message),
            _ => None,
        }
    }

    /// What the entry counts towards the limit on a task: its content, and a little for itself and each part.
    pub fn size(&self) -> usize {
        let json = |json: &Option<Json>| json.as_ref().map_or(0, |json| json.get().len());
        let parts = |count: usize| count * 64;
        let message = |message: &Message| message.size() + parts(message.parts.len());
        128 + match self {
            Self::Turn(turn) => {
                message(&turn.request.message) + json(&turn.request.metadata) + turn.request.extra.size()
            }
            Self::Status { update, .. } => {
                let extra = update.extra.size() + update.status.extra.size();
                update.status.message.as_ref().map_or(0, message) + json(&update.metadata) + extra
            }
            Self::Artifact(update) => {
                update.artifact.size()
                    + parts(update.artifact.parts.len())
                    + json(&update.metadata)
                    + update.extra.size()
            }
            Self::Said(said) => message(said),
            Self::Described { metadata, extra } => json(metadata) + extra.size(),
            Self::Refused(error) | Self::RefusedByBranch(_, error) | Self::CancelRefused(error) => {
                error.message.len() + json(&error.details)
            }
            Self::CancelRequested(metadata) => json(metadata),
            Self::Webhook(_, WebhookChange::Set { sealed, .. }) => sealed.len(),
            Self::Step(step) => step.get().len(),
            _ => 0,
        }
    }
}
