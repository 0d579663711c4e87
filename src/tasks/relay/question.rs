//! Tells a new question from one that has been answered, and that the agent's snapshots still show.

use std::time::Duration;

use super::Relay;
use crate::a2a::{Departure, TaskState, TaskStatus, Text};
use crate::tasks::{CallKind, TaskRecord};
use crate::units::Timestamp;

/// How long snapshots may go on showing the question just answered, before it counts as asked again.
const GRACE: Duration = Duration::from_secs(10);
/// The same, for an agent that has visibly taken the answer but not changed its state.
const LONG_GRACE: Duration = Duration::from_secs(300);

/// What is known of the agent's latest question.
pub(super) struct Question {
    /// The time that the agent put on it.
    asked_at: Text,
    /// A snapshot has shown it, so a later one that shows work has moved past it.
    pub is_confirmed: bool,
    /// The agent has taken a turn since.
    pub is_answered: bool,
    /// The latest turn answers it, and nothing has shown the agent past it yet.
    pub may_still_show: bool,
    /// When the latest turn left, or the relay began.
    pub turn_at: Timestamp,
}

impl Question {
    pub fn new(record: &TaskRecord, now: Timestamp) -> Self {
        Self {
            asked_at: Text::default(),
            is_confirmed: false,
            is_answered: false,
            may_still_show: record.question().is_some(),
            turn_at: now,
        }
    }

    /// Takes in a status that is not stale.
    pub fn see(&mut self, status: &TaskStatus) {
        self.may_still_show = false;
        if status.state.is_interrupted() {
            self.is_answered = false;
            self.asked_at.clone_from(&status.timestamp);
        }
    }
}

impl Relay {
    /// Whether a snapshot shows work only because the agent asked in its stream, and never stored that. A task
    /// that is about to time out gets the benefit of the doubt, unless its record has been seen to lag.
    pub(super) fn lags_behind_question(&self, record: &TaskRecord, status: &TaskStatus, now: Timestamp) -> bool {
        !status.state.is_settled()
            && record.summary().state == TaskState::InputRequired
            && !self.question.is_confirmed
            && (now < self.time_limit(record, now) || self.recorder.departures.contains(Departure::StaleRecord))
    }

    /// Whether a snapshot's status is from before the latest turn.
    pub(super) fn is_stale(&self, record: &TaskRecord, status: &TaskStatus, now: Timestamp) -> bool {
        let is_taken = self.primary_call.kind().is_some_and(|kind| kind != CallKind::Send) || status.message.is_none();
        let grace = if is_taken { LONG_GRACE } else { GRACE };
        self.shows_answered_question(record, status)
            && (!record.pending_turns().is_empty() || now.since(self.question.turn_at) < grace)
    }

    pub(super) fn shows_answered_question(&self, record: &TaskRecord, status: &TaskStatus) -> bool {
        let asked_at = &self.question.asked_at;
        let is_same = |asked: &TaskStatus| {
            asked.state == status.state
                && match status.message.clone() {
                    Some(message) => Some(self.recorder.clean(message, true)) == asked.message,
                    // The official SDKs move the question to the history, and leave the state and its time.
                    None => asked_at.is_empty() || status.timestamp.is_empty() || status.timestamp == *asked_at,
                }
        };
        (self.question.may_still_show || !record.pending_turns().is_empty()) && record.question().is_some_and(is_same)
    }
}
