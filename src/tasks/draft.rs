//! The writer's side of a task: the one place that decides what may join its log.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Cancel, Change, Delivery, Entry, IdempotencyKey, Reason, TaskHeader, TaskRecord, Turn, TurnRecord, WebhookChange,
};
use crate::a2a::{Json, MAX_ITEMS, Message, Part, Role, StatusUpdate, TaskState, TaskStatus, Text};
use crate::units::Timestamp;

/// How long a send counts as a repeat of an earlier one.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(3600);

/// How many messages may wait for one task's agent.
pub const MAX_PENDING_TURNS: usize = 16;

/// How many webhooks one task may have.
pub const MAX_WEBHOOKS: usize = 16;

/// What others ask of a task. Its outcome is read from the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Queue another message.
    FollowUp(#[serde(deserialize_with = "crate::a2a::unlimited")] Box<Turn>),
    /// Ask for the task to be cancelled; the agent decides.
    Cancel(Option<Json>),
    /// End the task here and now, and cancel it at the agent.
    End { reason: Reason, text: Text },
    /// Change a webhook, or report on it.
    Webhook(Text, WebhookChange),
}

impl Command {
    /// Whether `change` carries out a command of this kind, or rules one out for good.
    pub fn is_settled_by(&self, change: &Change) -> bool {
        match (self, change) {
            (Self::Webhook(..), Change::Webhook(_, change)) => {
                matches!(change, WebhookChange::Set { .. } | WebhookChange::Deleted | WebhookChange::SnapshotDue)
            }
            (Self::Webhook(..), _) => false,
            (Self::FollowUp(_), Change::Turn(_)) | (Self::Cancel(_), Change::CancelRequested(_)) => true,
            (_, Change::Status { update, .. }) => update.status.state.is_terminal(),
            _ => false,
        }
    }
}

/// A command on its way to a driver. It may be lost or late, so its sender posts copies, of which at most one counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PostedCommand {
    pub command: Command,
    /// The last entry that the sender had read. A later entry that settles the command voids every copy.
    pub seen: u64,
    /// When the sender stops waiting for the outcome.
    pub expires: Timestamp,
}

impl PostedCommand {
    /// Whether it is still to be carried out. `later` is the log after `seen`, with what awaits a commit.
    pub fn is_still_valid(&self, mut later: impl Iterator<Item = Arc<Entry>>, now: Timestamp) -> bool {
        now < self.expires && !later.any(|entry| self.command.is_settled_by(&entry.change))
    }
}

/// For a sender that posts once, and does not wait.
impl From<Command> for PostedCommand {
    fn from(command: Command) -> Self {
        Self { command, seen: u64::MAX, expires: Timestamp(i64::MAX) }
    }
}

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
    pub fn apply_command(&mut self, command: Command, now: Timestamp) {
        let record = &self.record;
        match command {
            Command::FollowUp(turn) => {
                if record.turn_with(turn.idempotency_key, now).is_none()
                    && record.pending_turns().len() < MAX_PENDING_TURNS
                {
                    self.write(Change::Turn(*turn), now);
                }
            }
            Command::Cancel(metadata) => {
                if *record.cancel() == Cancel::No {
                    self.write(Change::CancelRequested(metadata), now);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::{Error, Version};
    use crate::tasks::fixtures::turn;

    fn is_still_valid(command: &Command, later: Vec<Change>, now: i64) -> bool {
        let posted = PostedCommand { command: command.clone(), seen: 2, expires: Timestamp(10) };
        let entries = later.into_iter().zip(3..).map(|(change, seq)| Arc::new(Entry { seq, at: Timestamp(0), change }));
        posted.is_still_valid(entries, Timestamp(now))
    }

    #[test]
    fn a_late_copy_of_a_command_is_void_even_if_the_first_was_undone() {
        let set = WebhookChange::Set { sealed: "s".into(), version: Version::V1 };
        let hook = |change: &WebhookChange| Change::Webhook("w".into(), change.clone());
        let deleted = WebhookChange::Deleted;
        for (command, done, undone) in [
            (Command::FollowUp(Box::new(turn())), Change::Turn(turn()), Change::Refused(Error::invalid("no"))),
            (Command::Cancel(None), Change::CancelRequested(None), Change::CancelRefused(Error::invalid("no"))),
            (Command::Webhook("w".into(), set.clone()), hook(&set), hook(&deleted)),
            (Command::Webhook("w".into(), deleted.clone()), hook(&deleted), hook(&set)),
        ] {
            assert!(is_still_valid(&command, vec![Change::Sending, hook(&WebhookChange::Delivered { through: 2 })], 9));
            assert!(!is_still_valid(&command, vec![done, undone], 9));
            assert!(!is_still_valid(&command, Vec::new(), 10), "its sender has stopped waiting");
        }
    }
}
