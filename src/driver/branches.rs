//! What a flow wants of its branches' tasks, and what it hears of them.

use indexmap::IndexMap;

use crate::a2a::{Json, Message, Part, Role, SendRequest, Text};
use crate::flows::{Branch, Child};
use crate::tasks::{IdempotencyKey, Lineage, Reason, TaskRecord};

const SKILL: &str = "skillId";

/// What it takes to find or make a branch's task.
pub(crate) struct BranchStart {
    pub branch: usize,
    pub child: Child,
    pub lineage: Lineage,
    pub request: SendRequest,
    /// The branch was started by an earlier driver, so the store has to be asked first.
    pub may_exist: bool,
    pub desired: DesiredTask,
}

/// The state that a branch's task is to be brought to. Asking twice for the same one is harmless.
#[derive(Clone)]
pub(crate) enum DesiredTask {
    Exists,
    HasAnswer(Box<BranchAnswer>),
    Ended(Reason),
}

/// A caller's message for a branch, not yet cut by the view of the branch's agent.
#[derive(Clone)]
pub(crate) struct BranchAnswer {
    pub idempotency_key: IdempotencyKey,
    pub request: SendRequest,
    /// The flow's turn that it comes from, whose headers go with it.
    pub flow_turn: usize,
    /// How many turns the branch's task has, with this one.
    pub turns: usize,
}

/// News of a branch's task. The last is `Lost`, or a task that has ended.
pub(crate) enum BranchEvent {
    Changed(Box<TaskRecord>),
    /// The task has asked its agent, and any change has been reported.
    Refreshed,
    /// There is no task, and will be none.
    Lost(Reason, String),
}

/// A message of `parts` for `branch`, with the caller's metadata and extensions. `skillId` becomes the branch's own.
pub(super) fn request_for(branch: &Branch, parts: Vec<Part>, callers: &SendRequest) -> SendRequest {
    let mut fields: IndexMap<Text, Json> =
        callers.message.metadata.as_ref().and_then(|json| json.parse().ok()).unwrap_or_default();
    fields.shift_remove(SKILL);
    fields.extend(branch.skill.as_ref().map(|skill| (SKILL.into(), Json::of(skill))));
    let message = Message {
        metadata: (!fields.is_empty()).then(|| Json::of(&fields)),
        extensions: callers.message.extensions.clone(),
        ..Message::new(Role::User, parts)
    };
    SendRequest { metadata: callers.metadata.clone(), ..message.into() }
}
