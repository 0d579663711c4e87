//! What goes into a driver, and what comes out of it.

use std::sync::Arc;

use super::{BranchEvent, BranchStart, Budgets, DesiredTask, Estimate, WebhookAnswer};
use crate::a2a::{Event, Text};
use crate::flows::Branch;
use crate::tasks::{Action, Entry, PostedCommand, Reason, TaskHeader, TaskId, Webhook};
use crate::units::{Amount, Timestamp};

/// Something that has happened, other than an event of a call to the agent.
pub(crate) enum Input {
    Command(PostedCommand),
    /// The answer to [`Effect::LookUpContext`].
    ContextNamed(Text),
    /// The answer to [`Effect::Estimate`].
    Estimated(Estimate),
    /// The answer to [`Effect::PostWebhook`], for the webhook that the entry `set_at` set.
    WebhookAnswered {
        set_at: u64,
        answer: WebhookAnswer,
    },
    /// News of the task of the branch with this number.
    Branch(usize, BranchEvent),
}

/// Something to do once the commit is stored.
pub(crate) enum Effect {
    /// Make or drop a call to the agent.
    Agent(Action),
    /// Give back the task's permit at its agent, or its place in the queue. With the reason why the task ended.
    ReleasePermit(Option<Reason>),
    /// Find what the agent calls the task's context.
    LookUpContext,
    /// Read what is known of the cost of the agent's tasks.
    Estimate(Box<Budgets>),
    /// Make one attempt at a delivery.
    PostWebhook(Box<(Webhook, Event)>),
    /// Find or make a branch's task, and report on it until it ends.
    StartBranch(Box<BranchStart>),
    /// Change what is wanted of a branch's task.
    UpdateBranch(usize, DesiredTask),
    /// Have a branch's task ask its agent, and then report [`BranchEvent::Refreshed`].
    RefreshBranch(usize),
    /// Tell the verifier whether an agent's vote went with the result.
    Vote { agent: Text, agreed: bool },
}

/// How a driver goes on.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    /// Advance at this time, or at the next input.
    Wait(Timestamp),
    /// The task is closed, or the gateway is stopping and nothing would be lost.
    LetGo,
}

/// What a driver may ask of its replica without waiting.
pub(crate) trait Environment {
    fn is_stopping(&self) -> bool;

    /// When a write to the store last failed on this replica.
    fn last_store_failure(&self) -> Timestamp;

    /// The limit on the size of a task.
    fn max_task_size(&self) -> usize;

    /// What a caller may spend in a day.
    fn daily_budget(&self, caller: &str) -> Option<Amount>;

    /// The committed entry that follows `seq`.
    fn entry_after(&self, seq: u64) -> Option<Arc<Entry>>;

    /// How the task's agent stands now.
    fn agent_state(&mut self) -> AgentState;

    /// Whether the task counts against its agent's `concurrency`. If not, it is in the queue from now on.
    fn acquire_permit(&mut self, need: PermitNeed) -> bool;

    /// Whether the task has a permit, or a place in the queue for one.
    fn has_claim_to_permit(&self) -> bool;

    /// Whether `name` is a flow.
    fn is_flow(&self, name: &str) -> bool;

    /// The agent for a branch of `flow`, or why there is none.
    fn choose_agent(&self, flow: &TaskHeader, branch: &Branch) -> Result<ChosenAgent, (Reason, String)>;

    fn new_task_id(&self, now: Timestamp) -> TaskId;
}

/// What decides whether an agent can be called, and how.
pub(crate) enum AgentState {
    /// Its card has not been read.
    NoCard,
    Callable {
        may_stream: bool,
        is_quarantined: bool,
        /// The earliest first attempt that the agent would detect a repeat of.
        repeatable_since: Option<Timestamp>,
    },
}

/// Why a task needs a permit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PermitNeed {
    /// It has a message to send, which can wait.
    ToSend,
    /// The agent is at work on it already, so it counts even if the limit is reached.
    AtWork,
}

/// The agent of a branch.
pub(crate) struct ChosenAgent {
    pub name: Text,
    /// Its `cost`, if it has one.
    pub cost: Option<Amount>,
}
