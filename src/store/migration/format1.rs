//! Reads format 1, in which a commit is a JSON array of entries. These types are frozen: they say what
//! was written, whatever becomes of the entries. The A2A objects inside are A2A 1.0 JSON.

use std::sync::Arc;

use serde::Deserialize;
use uuid::Uuid;

use crate::a2a::{self, ArtifactUpdate, Extra, Json, Message, SendRequest, StatusUpdate, TaskState, Text, Version};
use crate::store::log::is_consecutive;
use crate::tasks::{self, IdempotencyKey, Reason, TaskId};
use crate::units::{Amount, Timestamp};

/// The entries of a commit; `None` if it is damaged.
pub(super) fn read(body: &[u8]) -> Option<Vec<Arc<tasks::Entry>>> {
    let convert = |Entry { seq, at, change }| Arc::new(tasks::Entry { seq, at, change: change.into() });
    let entries: Vec<_> = serde_json::from_slice::<Vec<Entry>>(body).ok()?.into_iter().map(convert).collect();
    (entries.first()?.seq > 0 && is_consecutive(&entries)).then_some(entries)
}

/// The number and the task of the branch that a flow's step starts, if budgets apply to it.
pub(super) fn reserving_branch(step: &Json) -> Option<(usize, TaskId)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Step {
        Started { branch: usize, child: Child },
    }
    #[derive(Deserialize)]
    struct Child {
        task: TaskId,
        reserved: Option<Amount>,
    }
    let Step::Started { branch, child } = step.parse().ok()?;
    child.reserved.map(|_| (branch, child.task))
}

#[derive(Deserialize)]
struct Entry {
    seq: u64,
    at: Timestamp,
    #[serde(deserialize_with = "a2a::unlimited")]
    change: Change,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Created(Header),
    Turn {
        ticket: IdempotencyKey,
        request: SendRequest,
        #[serde(default)]
        extensions: Vec<Text>,
        #[serde(default)]
        sealed_headers: Text,
    },
    Sending,
    Unsent {
        cause: Text,
        #[serde(default)]
        doubtful: bool,
    },
    Delivered {
        #[serde(default)]
        remote: Remote,
        #[serde(default)]
        extensions: Vec<Text>,
        #[serde(default)]
        bare: bool,
    },
    Refused(a2a::Error),
    Status {
        update: StatusUpdate,
        reason: Option<Reason>,
    },
    Artifact(ArtifactUpdate),
    Said(Message),
    Withdrawn(Text),
    Joined(Text),
    Described {
        metadata: Option<Json>,
        #[serde(default)]
        extra: Vec<(Text, Json)>,
    },
    CancelWished(Option<Json>),
    CancelRefused(a2a::Error),
    LateOutcome(Option<TaskState>),
    Webhook(Text, WebhookChange),
    Step(Json),
    Usage {
        cost: Amount,
        bytes_before: u64,
        bytes_after: u64,
    },
    Note(Text),
}

#[derive(Deserialize)]
struct Header {
    id: TaskId,
    owner: Owner,
    agent: Text,
    kind: Kind,
    context_id: Text,
    opens_context: bool,
    lineage: Option<Lineage>,
    trace: Trace,
    #[serde(default)]
    hops: u32,
}

#[derive(Deserialize)]
struct Owner {
    caller: Text,
    principal: Text,
    #[serde(default)]
    anonymous: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Remote,
    Flow,
}

#[derive(Deserialize)]
struct Lineage {
    parent: TaskId,
    root: TaskId,
    depth: u32,
    branch: Text,
    #[serde(default)]
    budgets: Vec<(TaskId, Amount)>,
}

#[derive(Deserialize)]
struct Trace {
    trace_id: Uuid,
    span_id: u64,
    #[serde(default)]
    parent_span_id: u64,
    sampled: bool,
}

#[derive(Default, Deserialize)]
struct Remote {
    task_id: Text,
    context_id: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum WebhookChange {
    Set { sealed: Text, version: Version },
    Deleted,
    SnapshotDue,
    Delivered { through: u64 },
    Failed { cause: Text },
    GaveUp { through: u64 },
}

impl From<Change> for tasks::Change {
    fn from(change: Change) -> Self {
        match change {
            Change::Created(header) => Self::Created(header.into()),
            Change::Turn { ticket, request, extensions, sealed_headers } => {
                Self::Turn(tasks::Turn { idempotency_key: ticket, request, extensions, sealed_headers })
            }
            Change::Sending => Self::Sending,
            Change::Unsent { cause, doubtful } => Self::Unsent { cause, doubtful },
            Change::Delivered { remote: Remote { task_id, context_id }, extensions, bare } => {
                Self::Delivered { remote: tasks::Remote { task_id, context_id }, extensions, bare }
            }
            Change::Refused(error) => Self::Refused(error),
            Change::Status { update, reason } => Self::Status { update, reason },
            Change::Artifact(update) => Self::Artifact(update),
            Change::Said(message) => Self::Said(message),
            Change::Withdrawn(id) => Self::Withdrawn(id),
            Change::Joined(id) => Self::Joined(id),
            Change::Described { metadata, extra } => Self::Described { metadata, extra: Extra(extra) },
            Change::CancelWished(metadata) => Self::CancelRequested(metadata),
            Change::CancelRefused(error) => Self::CancelRefused(error),
            Change::LateOutcome(state) => Self::LateOutcome(state),
            Change::Webhook(id, change) => Self::Webhook(id, change.into()),
            Change::Step(step) => Self::Step(step),
            Change::Usage { cost, bytes_before, bytes_after } => {
                Self::Usage(tasks::Usage { cost, bytes_before, bytes_after })
            }
            Change::Note(note) => Self::Note(note),
        }
    }
}

impl From<Header> for tasks::TaskHeader {
    fn from(header: Header) -> Self {
        let Owner { caller, principal, anonymous } = header.owner;
        let Trace { trace_id, span_id, parent_span_id, sampled } = header.trace;
        let lineage =
            |Lineage { parent, root, depth, branch, budgets }| tasks::Lineage { parent, root, depth, branch, budgets };
        Self {
            id: header.id,
            owner: tasks::Owner { caller, principal, anonymous },
            agent: header.agent,
            kind: match header.kind {
                Kind::Remote => tasks::Kind::Remote,
                Kind::Flow => tasks::Kind::Flow,
            },
            revision: None,
            context_id: header.context_id,
            opens_context: header.opens_context,
            lineage: header.lineage.map(lineage),
            trace: tasks::Trace { trace_id, span_id, parent_span_id, sampled },
            hops: header.hops,
        }
    }
}

impl From<WebhookChange> for tasks::WebhookChange {
    fn from(change: WebhookChange) -> Self {
        match change {
            WebhookChange::Set { sealed, version } => Self::Set { sealed, version },
            WebhookChange::Deleted => Self::Deleted,
            WebhookChange::SnapshotDue => Self::SnapshotDue,
            WebhookChange::Delivered { through } => Self::Delivered { through },
            WebhookChange::Failed { cause } => Self::Failed { cause },
            WebhookChange::GaveUp { through } => Self::GaveUp { through },
        }
    }
}
