//! The writer's side of a task: the one place that decides what may join its log.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Brief, Cancel, Change, Delivery, Entry, Reason, Record, Ticket, Turn, TurnRecord, WebhookChange};
use crate::a2a::{Json, MAX_ITEMS, Message, Part, Role, StatusUpdate, TaskState, TaskStatus, Text};
use crate::units::Timestamp;

/// How long a send counts as a repeat of an earlier one.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// How many messages may wait for one task's agent.
pub const MAX_PENDING_TURNS: usize = 16;

/// How many webhooks one task may have.
pub const MAX_WEBHOOKS: usize = 16;

/// What others ask of a task. Each may arrive twice, and its outcome is read from the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Queue another message.
    FollowUp(#[serde(deserialize_with = "crate::a2a::unlimited")] Box<Turn>),
    /// Wish for the task to be cancelled; the agent has the last word.
    Cancel(Option<Json>),
    /// End the task here and now, and cancel it at the agent.
    End { reason: Reason, text: Text },
    /// Change a webhook, or report on it.
    Webhook(Text, WebhookChange),
}

/// A record, with the entries that are decided but not yet stored.
#[derive(Debug)]
pub struct Draft {
    record: Record,
    pending: Vec<Arc<Entry>>,
}

impl Draft {
    /// A new task, with its first message queued.
    pub fn create(brief: Brief, turn: Turn, now: Timestamp) -> Self {
        let record = Record::new(brief.clone(), now);
        let mut draft =
            Self { record, pending: vec![Arc::new(Entry { seq: 1, at: now, change: Change::Created(brief) })] };
        draft.write(Change::Turn(turn), now);
        draft
    }

    /// Carries on from what is stored.
    pub fn resume(record: Record) -> Self {
        Self { record, pending: Vec::new() }
    }

    /// The task, with the pending entries applied.
    pub fn record(&self) -> &Record {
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
            | Change::CancelWished(_)
            | Change::CancelRefused(_) => !state.is_terminal(),
            Change::LateOutcome(_) => *self.record.cancel() == Cancel::Owed,
            Change::Unsent { .. }
            | Change::Delivered { .. }
            | Change::Webhook(..)
            | Change::Step(_)
            | Change::Usage(_)
            | Change::Note(_) => true,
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

    /// Ends the task on the gateway's own authority: cancelled if it is not needed, else failed.
    pub fn end(&mut self, reason: Reason, text: impl Into<Text>, now: Timestamp) -> bool {
        let state = if reason == Reason::NotNeeded { TaskState::Canceled } else { TaskState::Failed };
        let update = StatusUpdate {
            status: TaskStatus::new(state, Some(Message::new(Role::Agent, vec![Part::text(text)]))),
            metadata: Some(Json::of(&serde_json::json!({ "gateway": { "reason": reason } }))),
            ..StatusUpdate::default()
        };
        self.write(Change::Status { update, reason: Some(reason) }, now)
    }

    /// Carries out a command, unless it has been already or no longer applies.
    pub fn obey(&mut self, command: Command, now: Timestamp) {
        let record = &self.record;
        match command {
            Command::FollowUp(turn) => {
                if record.turn_with(turn.ticket, now).is_none() && record.pending_turns().len() < MAX_PENDING_TURNS {
                    self.write(Change::Turn(*turn), now);
                }
            }
            Command::Cancel(metadata) => {
                if *record.cancel() == Cancel::No {
                    self.write(Change::CancelWished(metadata), now);
                }
            }
            Command::End { reason, text } => drop(self.end(reason, text, now)),
            Command::Webhook(id, change) => {
                let applies = match (&change, record.webhooks().get(&id)) {
                    (WebhookChange::Set { sealed, .. }, Some(old)) => old.sealed != *sealed,
                    (WebhookChange::Set { .. }, None) => record.webhooks().len() < MAX_WEBHOOKS,
                    (_, old) => old.is_some(),
                };
                if applies {
                    self.write(Change::Webhook(id, change), now);
                }
            }
        }
    }
}

impl Record {
    /// The number of the turn that a message with this ticket would repeat. A refused one may be
    /// sent again.
    pub fn turn_with(&self, ticket: Ticket, now: Timestamp) -> Option<usize> {
        self.turns().iter().rposition(|turn: &TurnRecord| {
            turn.turn().ticket == ticket && turn.delivery != Delivery::Refused && now.since(turn.at()) < REPEAT_WINDOW
        })
    }
}
