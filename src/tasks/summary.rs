//! A task without its payloads: what lists, filters and metrics need.

use super::{Kind, Lineage, Owner, Reason, Remote, TaskHeader, TaskId, Usage};
use crate::a2a::{TaskState, Text};
use crate::units::Timestamp;

/// A task's row in a list. Everything here follows from the task's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub id: TaskId,
    pub owner: Owner,
    pub agent: Text,
    pub kind: Kind,
    pub context_id: Text,
    pub lineage: Option<Lineage>,
    /// The caller's id for its first message.
    pub message_id: Text,
    pub remote: Remote,
    pub state: TaskState,
    pub reason: Option<Reason>,
    pub created_at: Timestamp,
    /// When the status was last set: the order of ListTasks, and the end of a finished task.
    pub status_at: Timestamp,
    /// When the caller or the agent last added anything.
    pub progress_at: Timestamp,
    pub usage: Usage,
    /// The `seq` of the last entry.
    pub version: u64,
    /// The task needs a driver: it is live, or has a cancel or a webhook event left to deliver.
    pub open: bool,
    /// The task ended and its first message provably started no work, so a repeat counts as a new send.
    pub undelivered: bool,
}

impl Summary {
    pub(super) fn new(header: &TaskHeader, at: Timestamp) -> Self {
        Self {
            id: header.id,
            owner: header.owner.clone(),
            agent: header.agent.clone(),
            kind: header.kind,
            context_id: header.context_id.clone(),
            lineage: header.lineage.clone(),
            message_id: Text::default(),
            remote: Remote::default(),
            state: TaskState::Submitted,
            reason: None,
            created_at: at,
            status_at: at,
            progress_at: at,
            usage: Usage::default(),
            version: 1,
            open: true,
            undelivered: false,
        }
    }
}
