//! The steps of a run. Their serde form is the stored form.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Flow;
use crate::a2a::{Json, TaskState, Text};
use crate::tasks::{Change, Reason, TaskId};
use crate::units::Amount;

/// One thing that happened to a run. Branches are numbered from 0, across all stages.
///
/// No step holds a branch's value: that is in the branch's own task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Always first. The run keeps this definition, whatever becomes of the config.
    /// A `fanOut` has none, because its first message holds it.
    Began { flow: Option<Arc<Flow>> },
    /// The stage's branches fit within the limit on descendants.
    Opened { stage: usize },
    /// The branch is this task, which is made once the step is stored.
    Started { branch: usize, child: Child },
    /// The branch fails without a task.
    Refused { branch: usize, reason: Reason, cause: String },
    /// A started branch has no task: it could not be created, became unneeded before it was created, or is gone.
    Lost { branch: usize, reason: Reason, cause: String },
    /// The branch waits for the caller, after this many turns, with the question that has this message id.
    Asked { branch: usize, turns: usize, question: Text },
    /// The caller's message with this index is for the branch.
    Answered { branch: usize, turn: usize },
    /// A message from the caller is for no branch.
    Dismissed,
    /// The branch went on without an answer, as one that needs authorisation may.
    Resumed { branch: usize },
    /// The branch ran past its timeout.
    TimedOut { branch: usize },
    /// The branch's task has ended.
    Ended { branch: usize, state: TaskState, cost: Amount },
    /// The run is past its deadline.
    Expired,
    /// The run is to stop: cancelled if there is no reason, else failed.
    Halted { reason: Option<Reason>, cause: String },
}

/// The task of a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Child {
    pub task: TaskId,
    pub agent: Text,
    /// What was set aside from the budgets for it, if any apply.
    pub reserved: Option<Amount>,
}

impl Step {
    /// The step as an entry of the flow's log.
    pub fn change(&self) -> Change {
        Change::Step(Json::of(self))
    }

    /// The branch whose task has to be read along with this step.
    pub fn reads(&self) -> Option<usize> {
        match *self {
            Self::Asked { branch, .. } | Self::Ended { branch, .. } => Some(branch),
            _ => None,
        }
    }
}
