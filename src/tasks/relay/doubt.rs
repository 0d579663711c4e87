//! A message that left, and got no answer. It is repeated where that is safe; otherwise the agent is asked about it.

use std::time::Duration;

use super::send::TurnDelivery;
use super::{Relay, is_named};
use crate::a2a::{Departure, Error, ErrorKind, Role, Task};
use crate::tasks::{Draft, Remote, TaskRecord};
use crate::units::Timestamp;

/// How long reads must show a history without a follow-up. A slow agent may have the message, and not show it yet.
const MISSING_FROM_HISTORY: Duration = Duration::from_secs(10);
/// The same at an agent that keeps no history of callers' messages, where only its next status can tell.
const MISSING_WITHOUT_HISTORY: Duration = Duration::from_secs(30);
/// The end of an agent's repeat window that is not used, since a repeat takes time to arrive.
const REPEAT_MARGIN: Duration = Duration::from_secs(120);

impl Relay {
    /// The latest attempt at the turn may have started work.
    pub(super) fn in_doubt(&mut self, draft: &mut Draft, cause: String, now: Timestamp) {
        let may_repeat = self.may_repeat(draft.record(), now) && !draft.state().is_terminal();
        match &mut self.delivery {
            TurnDelivery::Sending(attempts) if may_repeat => {
                attempts.may_have_arrived = true;
                self.requeue(draft, &cause, now);
                self.retry_send(draft, cause, None, now);
            }
            _ => self.ask_whether_it_arrived(draft, cause, None, now),
        }
    }

    /// Whether the agent would take another attempt at the turn for the repeat that it is.
    pub(super) fn may_repeat(&self, record: &TaskRecord, now: Timestamp) -> bool {
        self.policy.idempotent || self.repeat_window_end(record, now).is_some()
    }

    /// Until when the agent's repeat window covers the turn, if it does now.
    pub(super) fn repeat_window_end(&self, record: &TaskRecord, now: Timestamp) -> Option<Timestamp> {
        let (window, turn) = (self.policy.repeat_window?, record.pending_turns().first()?);
        let sent_at = turn.first_sent_at().filter(|at| *at >= self.repeatable_since)?;
        let end = sent_at + (window - REPEAT_MARGIN.min(window / 2));
        // The agent's names for other tasks are looked up, and may come out differently next time. So is its name
        // for the context, in a task from store format 1.
        let has_same_context =
            record.header().opens_context || !record.remote().context_id.is_empty() || record.named_context().is_some();
        let is_same = has_same_context && turn.turn().request.message.reference_task_ids.is_empty();
        (is_same && sent_at <= now && now < end).then_some(end)
    }

    /// Stops sending the turn. `failing_since` is when the agent went out of reach, if it still is.
    pub(super) fn ask_whether_it_arrived(
        &mut self,
        draft: &mut Draft,
        cause: String,
        failing_since: Option<Timestamp>,
        now: Timestamp,
    ) {
        if is_named(draft.record()) {
            self.delivery = TurnDelivery::Checking { missing_since: None };
            self.question.turn_at = now;
            self.watch.at = now;
        } else {
            self.start_search(draft, cause, failing_since, now);
        }
    }

    /// Judges from a snapshot whether the oldest queued turn, a follow-up, has arrived or is still worth sending.
    pub(super) fn review_follow_up(&mut self, draft: &mut Draft, task: &Task, now: Timestamp) {
        let record = draft.record();
        let Some(turn) = record.pending_turns().first() else { return };
        let is_overdue = now >= self.time_limit(record, now);
        let shows_question = self.shows_answered_question(record, &task.status)
            || !task.status.state.is_settled() && self.recorder.departures.contains(Departure::StaleRecord);
        let id = record.upstream_message_id(turn.turn());
        let has_arrived = record.question().is_some() && !shows_question
            || task.history.iter().any(|message| message.message_id == id);
        let has_history = task.history.iter().any(|message| message.role == Role::User);

        let gives_up = match &mut self.delivery {
            TurnDelivery::Checking { .. } if has_arrived => {
                self.watch.has_later_turn = true;
                return self.delivered(draft, Remote::default(), Vec::new(), false, now);
            }
            TurnDelivery::Checking { missing_since } => {
                let wait = if has_history { MISSING_FROM_HISTORY } else { MISSING_WITHOUT_HISTORY };
                is_overdue || now.since(*missing_since.get_or_insert(now)) >= wait
            }
            // The agent has been waiting all along, so its task is not late.
            _ => is_overdue && !has_arrived && shows_question && !self.is_sending(),
        };
        if gives_up && !task.status.state.is_terminal() {
            self.refuse_unconfirmed(draft, has_history, now);
            self.question.is_confirmed = task.status.state.is_interrupted();
        }
    }

    /// A poll beside an open stream did not get the task. If that lasts, nothing can confirm a follow-up in doubt.
    pub(super) fn follow_up_unreadable(&mut self, draft: &mut Draft, now: Timestamp) {
        if let TurnDelivery::Checking { missing_since } = &mut self.delivery
            && now.since(*missing_since.get_or_insert(now)) >= MISSING_FROM_HISTORY
        {
            self.refuse_unconfirmed(draft, false, now);
        }
    }

    /// Hands a follow-up back to its caller. Should the agent act on it after all, polls will show that.
    pub(super) fn refuse_unconfirmed(&mut self, draft: &mut Draft, is_missing_from_history: bool, now: Timestamp) {
        let text = if is_missing_from_history {
            "The message did not reach the agent. Send it again."
        } else {
            "The agent shows no sign of the message, and may not have received it. Send it again."
        };
        self.refuse(draft, Error::new(ErrorKind::Unavailable, text), now);
    }
}
