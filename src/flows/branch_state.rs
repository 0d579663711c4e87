//! The state of one branch, and the timer that branches and runs use.

use std::time::Duration;

use super::input::Planned;
use super::step::Child;
use crate::a2a::{Message, Part, TaskState, Text};
use crate::tasks::Reason;
use crate::units::{Amount, Timestamp};
use crate::views::Value;

/// One branch of a run.
pub(super) struct BranchState {
    pub stage: usize,
    pub plan: Planned,
    pub phase: Phase,
    pub child: Option<Child>,
    pub clock: Clock,
    pub started_at: Timestamp,
    /// How many questions it has asked.
    pub asked: usize,
    /// The message id of its last question.
    pub question: Text,
    /// How many turns its task has had, or is about to have.
    pub turns: usize,
    /// The caller's turn that answered its last question.
    pub last_answer: Option<usize>,
    /// Why the branch counts as failed, if it does.
    pub fault: Option<Fault>,
    /// It failed, but may have done its work.
    pub in_doubt: bool,
    /// If the branch is itself a flow, the branches that were left out of its result.
    pub left_out: Vec<Value>,
    /// Whether its vote was for the result, once the vote is decided.
    pub agreed: Option<bool>,
    pub context_id: Text,
    pub files: Vec<Part>,
    pub cost: Amount,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Phase {
    /// Not started. If its stage is over, it never will be.
    Pending,
    Working,
    Asking(TaskState, Option<Box<Message>>),
    /// The stage no longer waits for the branch, but its task has yet to end.
    Dropped(Reason),
    Ended(TaskState, Duration),
    /// Ended with no task.
    Void,
}

/// Why a branch counts as failed.
#[derive(Clone)]
pub(super) struct Fault {
    pub reason: Option<Reason>,
    /// May quote the agent.
    pub cause: String,
}

impl BranchState {
    pub fn new(stage: usize, plan: Planned) -> Self {
        Self {
            stage,
            plan,
            phase: Phase::Pending,
            child: None,
            clock: Clock::Unlimited,
            started_at: Timestamp::default(),
            asked: 0,
            question: Text::default(),
            turns: 1,
            last_answer: None,
            fault: None,
            in_doubt: false,
            left_out: Vec::new(),
            agreed: None,
            context_id: Text::default(),
            files: Vec::new(),
            cost: Amount::default(),
        }
    }

    /// Whether the stage is waiting for this branch.
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Working | Phase::Asking(..))
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.phase, Phase::Ended(..)) && self.fault.is_none()
    }
}

/// Time allowed, which runs only while work is being done.
#[derive(Clone, Copy)]
pub(super) enum Clock {
    Unlimited,
    Running { due: Timestamp },
    Stopped { left: Duration },
}

impl Clock {
    pub fn set(&mut self, running: bool, now: Timestamp) {
        *self = match (*self, running) {
            (Self::Running { due }, false) => Self::Stopped { left: due.since(now) },
            (Self::Stopped { left }, true) => Self::Running { due: now + left },
            (unchanged, _) => unchanged,
        };
    }

    pub fn due(self) -> Option<Timestamp> {
        if let Self::Running { due } = self { Some(due) } else { None }
    }
}
