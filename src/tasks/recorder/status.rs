//! Records an agent's statuses, and finishes its output where a status ends the task or has it wait for its caller.

use std::time::Duration;

use super::artifacts::is_blank;
use super::history::extends;
use super::{Delayed, OutputRecorder};
use crate::a2a::{Message, Role, StatusUpdate, TaskState, TaskStatus, Text};
use crate::tasks::chunks::{can_be_repeated, only_text};
use crate::tasks::{Change, Draft, Reason, TaskAnswer, TaskRecord};
use crate::units::Timestamp;

/// An agent may repeat all the text so far in each status, and storing each would take quadratic space. Past this size,
/// a status is stored only when the text has grown by a 64th, or after [`THINNED_DELAY`].
const THINNED_FROM: usize = 1024;
const THINNED_DELAY: Duration = Duration::from_millis(500);

impl OutputRecorder {
    /// Takes in a status.
    pub fn status(&mut self, draft: &mut Draft, update: StatusUpdate, now: Timestamp) {
        self.ids.follow(draft.record());
        if self.is_small_step(draft.record(), &update.status) {
            let due = match self.delayed.take_if(|delayed| matches!(delayed.1, Delayed::Status(_))) {
                Some(earlier) => earlier.0,
                None => now + THINNED_DELAY,
            };
            self.write_delayed(draft, now);
            self.delayed = Some(Box::new((due, Delayed::Status(update))));
        } else {
            self.delayed.take_if(|delayed| match (&delayed.1, &update.status.message) {
                (Delayed::Status(earlier), Some(later)) => {
                    earlier.status.message.as_ref().is_some_and(|earlier| extends(later, earlier))
                }
                _ => false,
            });
            if self.finish_output(draft, &update.status, false, now) {
                self.write_status(draft, update, now);
            }
        }
    }

    fn is_small_step(&self, record: &TaskRecord, status: &TaskStatus) -> bool {
        let (Some(message), Some(last)) = (&status.message, self.last_words.as_deref()) else { return false };
        let size = last.message.size();
        (status.state, record.summary().state) == (TaskState::Working, TaskState::Working)
            && size >= THINNED_FROM
            && message.size() < size + size / 64
            && extends(message, &last.message)
    }

    /// Completes the task with a bare reply. The reply itself must pass the schema, whatever output came before it.
    pub fn complete(&mut self, draft: &mut Draft, reply: Message, now: Timestamp) {
        if let Some(Err(why)) = self.output_filter.as_ref().map(|output_filter| output_filter.check(&reply.parts)) {
            Self::violated(draft, &why, now);
            return;
        }
        self.last_words = None;
        let status = TaskStatus::new(TaskState::Completed, Some(reply));
        self.status(draft, StatusUpdate { status, ..StatusUpdate::default() }, now);
    }

    /// Whether the task has output outside its history, if it ends with this status message.
    pub fn has_output(&self, record: &TaskRecord, status_message: Option<&Message>) -> bool {
        self.originals(record).any(|artifact| !is_blank(&artifact.parts))
            || status_message.is_some_and(|message| TaskAnswer::Message(message).is_substantial())
    }

    /// Finishes the output if `status` ends the task or waits for the caller. Returns false if the output breaks the
    /// contract, which fails the task.
    pub(super) fn finish_output(
        &mut self,
        draft: &mut Draft,
        status: &TaskStatus,
        earlier_artifacts: bool,
        now: Timestamp,
    ) -> bool {
        if !status.state.is_settled() {
            self.write_delayed(draft, now);
            return true;
        }
        let (message, completed) = (status.message.as_ref(), status.state == TaskState::Completed);
        if !self.streamed.is_empty() || self.delayed.is_some() {
            self.finish_messages(draft, status, now);
        }
        self.review_message_artifacts(draft, status, now);
        if completed {
            self.promote_answer(draft, message, earlier_artifacts, now);
        }
        let Some(output_filter) = &self.output_filter else { return true };
        let mut verdict = Ok(());
        if self.originals(draft.record()).all(|artifact| artifact.parts.is_empty()) {
            let record = draft.record();
            let last_words = self.last_words(record);
            let answer =
                TaskAnswer::find(std::iter::empty(), message, last_words.map(|last| &last.message).into_iter());
            verdict = output_filter.check(answer.map_or(&[], |answer| answer.parts()));
        }
        for id in self.held.keys().cloned().collect::<Vec<_>>() {
            verdict = verdict.and(self.release(draft, &id, now));
        }
        match verdict {
            Err(why) if completed => Self::violated(draft, &why, now),
            _ => true,
        }
    }

    fn violated(draft: &mut Draft, why: &str, now: Timestamp) -> bool {
        draft.end(Reason::ContractViolated, format!("The agent's output breaks the skill's contract: {why}"), now);
        false
    }

    pub(super) fn write_status(&mut self, draft: &mut Draft, update: StatusUpdate, now: Timestamp) {
        let StatusUpdate { mut status, metadata, extra, .. } = update;
        let record = draft.record();
        if !status.state.is_settled() {
            // Some SDKs put the caller's own message in the first status.
            status.message.take_if(|message| message.role == Role::User || self.ids.is_echo(record, message));
        }
        let original = status.message.take();
        status.timestamp = Text::default();
        status.message = original.clone().map(|message| self.clean(message, status.state.is_interrupted()));
        status.extra = self.unknown(status.extra);
        let update = StatusUpdate {
            status,
            metadata: self.metadata(metadata),
            extra: self.unknown(extra),
            ..StatusUpdate::default()
        };

        let message = update.status.message.as_ref();
        let same_state = update.status.state == record.summary().state;
        let repeated = message == record.status_message() && update.metadata.is_none() && !is_among_chunks(record);
        if same_state && (repeated || self.is_past_half_limit(record)) {
            return;
        }
        if let Some((message, original)) = message.zip(original) {
            self.count(original.size(), message.size());
            if !update.status.state.is_terminal() {
                self.withdraw_superseded(draft, message, now);
            }
            if !update.status.state.is_settled() {
                self.remember(draft.record(), &original, true);
            }
        }
        self.write(draft, Change::Status { update, reason: None }, now);
    }

    /// Keeps the agent's last message out of the history if `next`, which will join it, says all of it again.
    fn withdraw_superseded(&mut self, draft: &mut Draft, next: &Message, now: Timestamp) {
        let mut words = draft.record().latest_words();
        let Some(last) = words.next() else { return };
        // A short message after others may be a token that happens to equal, or to begin, the next one.
        let is_alone = words.next().is_none_or(|earlier| earlier.message_id != last.message_id && last.size() > TOKEN);
        drop(words);
        let is_repeated = last.parts == next.parts && only_text(&last.parts).is_none_or(|text| can_be_repeated(&text));
        if is_alone && (is_repeated || extends(next, last)) {
            let id = last.message_id.clone();
            self.write(draft, Change::Withdrawn(id), now);
        }
    }
}

/// A message of this size, with its id, may be one token.
const TOKEN: usize = 56;

/// Whether the agent's last two messages are different chunks under one id, so that a third like the second is no
/// repeat.
fn is_among_chunks(record: &TaskRecord) -> bool {
    let mut words = record.latest_words();
    matches!((words.next(), words.next()), (Some(a), Some(b)) if a.message_id == b.message_id)
}
