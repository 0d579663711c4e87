//! The commands that a task's driver takes, and their outcomes.

use serde::{Deserialize, Serialize};

use super::{Cancel, Change, CommandId, CommandOutcome, Draft, Reason, TaskRecord, Turn, WebhookChange};
use crate::a2a::{Error, ErrorKind, Json, Text, Version};
use crate::units::Timestamp;

/// How many messages may wait for one task's agent.
const MAX_PENDING_TURNS: usize = 16;

/// How many webhooks one task may have.
pub const MAX_WEBHOOKS: usize = 16;

/// A request to change a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Queue another message.
    FollowUp(#[serde(deserialize_with = "crate::a2a::unlimited")] Box<Turn>),
    /// Ask for the task to be cancelled; the agent decides.
    Cancel(Option<Json>),
    /// End the task here and now, and cancel it at the agent.
    End {
        reason: Reason,
        text: Text,
    },
    /// Add or replace a webhook. The config is encrypted.
    SetWebhook {
        id: Text,
        sealed: Text,
        version: Version,
    },
    DeleteWebhook(Text),
    /// Send the whole task to the webhook with this id.
    SendSnapshot(Text),
    /// Fetch the task's state from the agent. Done once the reply is recorded, or cannot be had.
    Refresh,
}

/// A command on its way to a driver. It may be lost or late, so its sender posts copies, of which one is carried out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PostedCommand {
    pub id: CommandId,
    pub command: Command,
    /// The last entry that the sender had read. The command's outcome can only come after it.
    pub seen: u64,
    /// When the sender stops waiting for the outcome.
    pub expires: Timestamp,
}

impl Command {
    /// The outcome, if the task is already as the command asks or cannot become so. `max_size` is the limit on a task.
    pub fn outcome_without_change(
        &self,
        record: &TaskRecord,
        max_size: usize,
        now: Timestamp,
    ) -> Option<CommandOutcome> {
        let refuse = |kind, message: String| Some(CommandOutcome::Refused(Error::new(kind, message)));
        let state = record.summary().state;
        let added_size = match self {
            Self::FollowUp(turn) => {
                if let Some(number) = record.turn_with(turn.idempotency_key, now) {
                    return Some(CommandOutcome::Turn(number));
                }
                if state.is_terminal() {
                    let message = format!("The task is {state}, and takes no more messages");
                    return refuse(ErrorKind::UnsupportedOperation, message);
                }
                if record.pending_turns().len() >= MAX_PENDING_TURNS {
                    return refuse(
                        ErrorKind::RateLimited,
                        "Too many messages are waiting for this task's agent".into(),
                    );
                }
                turn.request.message.size()
            }
            Self::Cancel(_) if state.is_terminal() || *record.cancel() != Cancel::No => {
                return Some(CommandOutcome::Done);
            }
            Self::Cancel(Some(metadata)) => metadata.get().len(),
            Self::Cancel(None) => return None,
            Self::End { .. } | Self::Refresh => return state.is_terminal().then_some(CommandOutcome::Done),
            Self::SetWebhook { id, .. } => {
                if !record.webhooks().contains_key(id) && record.webhooks().len() >= MAX_WEBHOOKS {
                    let message = format!("A task may have at most {MAX_WEBHOOKS} push notification configs");
                    return Some(CommandOutcome::Refused(Error::invalid(message)));
                }
                0
            }
            Self::DeleteWebhook(id) | Self::SendSnapshot(id) if !record.webhooks().contains_key(id) => {
                return Some(CommandOutcome::Done);
            }
            Self::DeleteWebhook(_) => return None,
            Self::SendSnapshot(_) => 0,
        };
        if record.size() + added_size > max_size {
            return refuse(ErrorKind::TooLarge, format!("The task would grow past the limit of {max_size} bytes"));
        }
        None
    }
}

impl Draft {
    /// Writes the entries that a command needs, if any. This method does not check the limit on a task's size.
    pub fn apply_command(&mut self, command: Command, now: Timestamp) -> CommandOutcome {
        if let Some(outcome) = command.outcome_without_change(self.record(), usize::MAX, now) {
            return outcome;
        }
        match command {
            Command::FollowUp(turn) => {
                self.write(Change::Turn(*turn), now);
                return CommandOutcome::Turn(self.record().turns().len() - 1);
            }
            Command::Cancel(metadata) => self.write(Change::CancelRequested(metadata), now),
            Command::End { reason, text } => self.end(reason, text, now),
            Command::SetWebhook { id, sealed, version } => {
                self.write(Change::Webhook(id, WebhookChange::Set { sealed, version }), now)
            }
            Command::DeleteWebhook(id) => self.write(Change::Webhook(id, WebhookChange::Deleted), now),
            Command::SendSnapshot(id) => self.write(Change::Webhook(id, WebhookChange::SnapshotDue), now),
            Command::Refresh => false,
        };
        CommandOutcome::Done
    }
}
