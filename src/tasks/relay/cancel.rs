//! Gets a cancel to the agent.

use std::time::Duration;

use super::failure::{LOST_AFTER, Miss, Misses, is_server_error, retry_at};
use super::{NEVER, Relay, SHORT_OUTAGE, is_named};
use crate::a2a::{Error, ErrorKind, Failure, TaskState};
use crate::tasks::{CallKind, Cancel, Change, Delivery, Draft, TaskRecord};
use crate::units::Timestamp;

/// How far the cancel has got, if the record holds one.
#[derive(Clone, Copy)]
pub(super) enum CancelProgress {
    Unanswered {
        next_at: Timestamp,
        failures: u32,
        misses: Misses,
    },
    /// The agent took it while the task was live here. If it works on, it is told again when the task ends here.
    Taken(Timestamp),
    /// The agent answered it after the task had ended here.
    AnsweredAfterEnd(Timestamp),
}

impl CancelProgress {
    pub fn new(now: Timestamp) -> Self {
        Self::Unanswered { next_at: now, failures: 0, misses: Misses::default() }
    }

    pub fn answered(record: &TaskRecord, now: Timestamp) -> Self {
        if record.summary().state.is_terminal() { Self::AnsweredAfterEnd(now) } else { Self::Taken(now) }
    }

    pub fn answered_at(self) -> Option<Timestamp> {
        match self {
            Self::Unanswered { .. } => None,
            Self::Taken(at) | Self::AnsweredAfterEnd(at) => Some(at),
        }
    }
}

impl Relay {
    /// Whether the agent has yet to answer a cancel that can be sent.
    pub(super) fn is_cancelling(&self, record: &TaskRecord) -> bool {
        *record.cancel() != Cancel::No && is_named(record) && self.cancel.answered_at().is_none()
    }

    pub(super) fn next_cancel(&self, record: &TaskRecord) -> Timestamp {
        let is_due = self.is_cancelling(record) && self.control_call.kind() != Some(CallKind::Cancel);
        match self.cancel {
            CancelProgress::Unanswered { next_at, .. } if is_due => next_at,
            _ => NEVER,
        }
    }

    pub(super) fn cancel_failed(&mut self, draft: &mut Draft, failure: Failure, now: Timestamp) {
        let CancelProgress::Unanswered { failures, mut misses, .. } = self.cancel else { return };
        let record = draft.record();
        let is_owed = *record.cancel() == Cancel::Owed;
        let is_unsent = record.pending_turns().first().is_some_and(|turn| turn.delivery == Delivery::Queued);
        let is_idle = self.keeps_no_tasks() && (draft.state().is_interrupted() || is_unsent);
        // How long a failure of this kind has to last before it is believed. An outage never is.
        let wait = match self.miss(&failure) {
            Some(Miss::NotFound | Miss::Unclear) if is_idle => Some(Duration::ZERO),
            Some(Miss::NotFound) if self.has_no_record() => Some(Duration::ZERO),
            Some(Miss::NotFound) => Some(LOST_AFTER),
            // An agent without GetTask may have no CancelTask either, and say so in no A2A words.
            Some(Miss::Unclear) if !is_owed || self.has_no_record() => Some(SHORT_OUTAGE),
            // No caller is there to try again.
            None if is_owed && is_server_error(&failure) => Some(SHORT_OUTAGE),
            _ => None,
        };
        misses.count(wait.is_some(), now);
        let is_believed = wait.is_some_and(|wait| misses.have_lasted(wait, now));
        let is_unknown = is_believed && !is_server_error(&failure);
        let refusal = match failure {
            // The task is between turns and the agent keeps none, so there is no work to stop.
            _ if is_unknown && is_idle => {
                draft.set_status(TaskState::Canceled, None, now);
                return;
            }
            _ if is_unknown && !self.primary_call.is_open() => return self.lost(draft, now),
            _ if is_unknown => Error::new(ErrorKind::TaskNotCancelable, "The agent keeps no tasks to cancel"),
            Failure::Refused(error) if is_believed || wait.is_none() => error,
            Failure::Unsupported(cause) | Failure::TooLarge(cause) => Error::new(ErrorKind::TaskNotCancelable, cause),
            _ => {
                if failures == 0 {
                    self.report(draft, "cancel", &failure, now);
                }
                let next_at = retry_at(draft.record(), failures, now);
                self.cancel = CancelProgress::Unanswered { next_at, failures: failures.saturating_add(1), misses };
                return;
            }
        };
        self.cancel = if is_owed { CancelProgress::AnsweredAfterEnd(now) } else { CancelProgress::new(now) };
        draft.write(Change::CancelRefused(refusal), now);
        // The usual cause is that the task has just ended.
        self.watch.at = now;
    }
}
