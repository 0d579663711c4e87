//! The stored types of entries. The order of fields and variants is the layout: a new variant goes last.

use super::FormatError;
use super::a2a::{ArtifactUpdate, Error, Message, SendRequest, StatusUpdate, TaskState, Version};
use super::convert::{FixedU64, Id, JsonText, Stored, UnknownFields, UuidBytes, stored};
use super::large::{Packer, Unpacker};
use crate::a2a::Text;
use crate::tasks;

stored! {
    enum Change for tasks::Change {
        Created(header: TaskHeader),
        Turn(turn: Turn),
        Sending,
        Unsent { cause: Text, doubtful: bool },
        Delivered { remote: Remote, extensions: Vec<Text>, bare: bool },
        Refused(error: Error),
        Status { update: StatusUpdate, reason: Option<Text> },
        Artifact(update: ArtifactUpdate),
        Said(message: Message),
        Withdrawn(message_id: Id),
        Joined(artifact_id: Id),
        Described { metadata: Option<JsonText>, extra: UnknownFields },
        CancelRequested(metadata: Option<JsonText>),
        CancelRefused(error: Error),
        LateOutcome(state: Option<TaskState>),
        Webhook(id: Id, change: WebhookChange),
        Step(step: JsonText),
        Usage(usage: Usage),
        Note(note: Text),
        Reserved(amount: i64),
        CostReported(amount: i64),
        CommandDone(id: FixedU64, outcome: CommandOutcome),
        ContextNamed(id: Id),
        RefusedByBranch(turn: usize, error: Error),
    }

    enum WebhookChange for tasks::WebhookChange {
        Set { sealed: Text, version: Version },
        Deleted,
        SnapshotDue,
        Delivered { through: u64 },
        Failed { cause: Text },
        Retrying,
        GaveUp { through: u64 },
    }

    enum CommandOutcome for tasks::CommandOutcome {
        Done,
        Turn(number: usize),
        Refused(error: Error),
    }

    struct TaskHeader for tasks::TaskHeader {
        id: UuidBytes,
        owner: Owner,
        agent: Text,
        kind: Kind,
        revision: Option<FixedU64>,
        context_id: Id,
        opens_context: bool,
        lineage: Option<Lineage>,
        trace: Trace,
        hops: u32,
    }

    struct Owner for tasks::Owner {
        caller: Text,
        principal: Text,
        anonymous: bool,
    }

    enum Kind for tasks::Kind {
        Remote,
        Flow,
    }

    struct Lineage for tasks::Lineage {
        parent: UuidBytes,
        root: UuidBytes,
        depth: u32,
        branch: Text,
        budgets: Vec<(UuidBytes, i64)>,
    }

    struct Trace for tasks::Trace {
        trace_id: UuidBytes,
        span_id: FixedU64,
        parent_span_id: u64,
        sampled: bool,
    }

    struct Turn for tasks::Turn {
        idempotency_key: UuidBytes,
        request: SendRequest,
        extensions: Vec<Text>,
        sealed_headers: Text,
    }

    struct Remote for tasks::Remote {
        task_id: Id,
        context_id: Id,
    }

    struct Usage for tasks::Usage {
        cost: i64,
        bytes_before: u64,
        bytes_after: u64,
    }
}
