//! The writer's side of a task: the one place that decides what may join its log.

use std::sync::Arc;
use std::time::Duration;

use super::{Cancel, Change, Delivery, Entry, IdempotencyKey, Reason, TaskHeader, TaskRecord, Turn, TurnRecord};
use crate::a2a::{Json, MAX_ITEMS, Message, Part, Role, StatusUpdate, TaskState, TaskStatus, Text};
use crate::units::Timestamp;

/// How long a send counts as a repeat of an earlier one.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// A record, with the entries that are decided but not yet stored.
#[derive(Debug)]
pub struct Draft {
    record: TaskRecord,
    pending: Vec<Arc<Entry>>,
}

impl Draft {
    /// A new task, with its first message queued.
    pub fn create(header: TaskHeader, turn: Turn, now: Timestamp) -> Self {
        let record = TaskRecord::new(header.clone(), now);
        let mut draft =
            Self { record, pending: vec![Arc::new(Entry { seq: 1, at: now, change: Change::Created(header) })] };
        draft.write(Change::Turn(turn), now);
        draft
    }

    /// Carries on from what is stored.
    pub fn resume(record: TaskRecord) -> Self {
        Self { record, pending: Vec::new() }
    }

    /// The task, with the pending entries applied.
    pub fn record(&self) -> &TaskRecord {
        &self.record
    }

    /// The task's state, with the pending entries applied.
    pub fn state(&self) -> TaskState {
        self.record.summary().state
    }

    /// The entries that await a commit.
    pub fn pending(&self) -> &[Arc<Entry>] {
        &self.pending
    }

    /// Hands over the pending entries, once they are stored.
    pub fn committed(&mut self) -> impl Iterator<Item = Arc<Entry>> {
        self.pending.drain(..)
    }

    /// Appends an entry, if it is allowed, and says whether it was.
    ///
    /// Every transition passes here. Nothing that callers see changes after a terminal state, and
    /// no task goes back to `submitted`.
    pub fn write(&mut self, change: Change, now: Timestamp) -> bool {
        let state = self.state();
        let allowed = match &change {
            Change::Created(_) => false,
            Change::Status { update, .. } => match update.status.state {
                TaskState::Unspecified => false,
                TaskState::Submitted => state == TaskState::Submitted,
                _ => !state.is_terminal(),
            },
            Change::Turn(_)
            | Change::Sending
            | Change::Artifact(_)
            | Change::Said(_)
            | Change::Withdrawn(_)
            | Change::Joined(_)
            | Change::Described { .. }
            | Change::Refused(_)
            | Change::RefusedByBranch(..)
            | Change::CancelRequested(_)
            | Change::CancelRefused(_) => !state.is_terminal(),
            Change::LateOutcome(_) => *self.record.cancel() == Cancel::Owed,
            Change::Unsent { .. }
            | Change::Delivered { .. }
            | Change::Webhook(..)
            | Change::Step(_)
            | Change::Usage(_)
            | Change::Note(_)
            | Change::Reserved(_)
            | Change::CostReported(_)
            | Change::ContextNamed(_)
            | Change::CommandDone(..) => true,
        };
        if !allowed {
            return false;
        }
        // A gateway that calls this one would refuse a longer list.
        if matches!(&change, Change::Artifact(update) if update.artifact.parts.len() > MAX_ITEMS) {
            self.end(Reason::TooLarge, format!("An artifact has more than {MAX_ITEMS} parts."), now);
            return false;
        }
        let answers = state.is_interrupted() && matches!(change, Change::Turn(_) | Change::Sending);
        let summary = self.record.summary();
        // A clock that steps back must not move a task down the lists.
        let entry = Arc::new(Entry { seq: summary.version + 1, at: now.max(summary.progress_at), change });
        self.record.apply(&entry);
        self.pending.push(entry);
        if answers {
            self.set_status(TaskState::Working, None, now);
        }
        true
    }

    /// Moves the task to `state`, if that is allowed.
    pub fn set_status(&mut self, state: TaskState, message: Option<Message>, now: Timestamp) -> bool {
        let update = StatusUpdate { status: TaskStatus::new(state, message), ..StatusUpdate::default() };
        self.write(Change::Status { update, reason: None }, now)
    }

    /// Ends the task by the gateway's own decision: as canceled for [`Reason::NotNeeded`], else as failed.
    pub fn end(&mut self, reason: Reason, text: impl Into<Text>, now: Timestamp) -> bool {
        let state = if reason == Reason::NotNeeded { TaskState::Canceled } else { TaskState::Failed };
        let update = StatusUpdate {
            status: TaskStatus::new(state, Some(Message::new(Role::Agent, vec![Part::text(text)]))),
            metadata: Some(Json::of(&serde_json::json!({ "gateway": { "reason": reason } }))),
            ..StatusUpdate::default()
        };
        self.write(Change::Status { update, reason: Some(reason) }, now)
    }

    /// Saves the current state, so that later writes can be rolled back.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { record: self.record.clone(), pending: self.pending.len() }
    }

    /// Undoes all writes since the checkpoint. They must not have been committed.
    pub fn roll_back(&mut self, checkpoint: Checkpoint) {
        self.record = checkpoint.record;
        self.pending.truncate(checkpoint.pending);
    }
}

/// A saved state of a draft, for [`Draft::roll_back`].
pub struct Checkpoint {
    record: TaskRecord,
    pending: usize,
}

impl TaskRecord {
    /// The number of the turn that a message with this idempotency key would repeat. A refused one may be
    /// sent again.
    pub fn turn_with(&self, idempotency_key: IdempotencyKey, now: Timestamp) -> Option<usize> {
        self.turns().iter().rposition(|turn: &TurnRecord| {
            turn.turn().idempotency_key == idempotency_key
                && turn.delivery != Delivery::Refused
                && now.since(turn.at()) < REPEAT_WINDOW
        })
    }
}
