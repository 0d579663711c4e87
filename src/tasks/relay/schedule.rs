//! When each call is due, when what was held back is written, and when a task runs out of time.

use std::time::Duration;

use super::{Mode, NEVER, Relay, is_named};
use crate::a2a::TaskState;
use crate::tasks::{CallKind, Cancel, Change, Delivery, Draft, Observation, Reason, TaskRecord};
use crate::units::{Span, Timestamp};

/// How long a task that ended here is watched, to learn its id or how it ended at the agent.
const AFTERMATH: Duration = Duration::from_secs(60);
/// How long the cancel of such a task is tried against an agent that is down.
const RETRY_CANCEL_FOR: Duration = Duration::from_secs(24 * 3600);

impl Relay {
    /// When to advance again if nothing else happens.
    pub fn wake_at(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        let delayed = self.recorder.delayed_until().unwrap_or(NEVER);
        if let Some(closing) = &self.closing {
            return self.next_closing_read(closing).min(self.closing_ends(record, closing));
        }
        let reply = self.bare_reply.as_ref().map_or(NEVER, |reply| reply.until);
        let error = self.stream_error.as_ref().map_or(NEVER, |error| error.until);
        // A send that is due and has not left waits for its clearance, not for the clock.
        let send = Some(self.next_send(record)).filter(|at| *at > now).unwrap_or(NEVER);
        let calls = send.min(self.next_cancel(record)).min(self.next_watch(record));
        calls.min(delayed).min(reply).min(error).min(self.expiry(record, now))
    }

    /// Writes what has been held back for long enough.
    pub(super) fn write_overdue(&mut self, draft: &mut Draft, now: Timestamp) {
        let ended_here = draft.state().is_terminal();
        if let Some(closing) = &self.closing {
            if ended_here || now >= self.closing_ends(draft.record(), closing) {
                self.finish_closing(draft, now);
            }
        } else if self.recorder.delayed_until().is_some_and(|due| now >= due) {
            self.recorder.write_delayed(draft, now);
        }
        if self.bare_reply.as_ref().is_some_and(|reply| now >= reply.until) {
            self.observe(Observation::OpenAfterReply);
            self.finish_reply(draft, now);
        }
        if self.stream_error.as_ref().is_some_and(|error| now >= error.until || draft.state().is_settled()) {
            self.fail_by_stream_error(draft, now);
        }
    }

    /// Whether the agent has yet to answer a cancel that can be sent.
    fn is_cancelling(&self, record: &TaskRecord) -> bool {
        *record.cancel() != Cancel::No && is_named(record) && self.cancel_answered_at.is_none()
    }

    pub(super) fn next_cancel(&self, record: &TaskRecord) -> Timestamp {
        if self.is_cancelling(record) && self.control_call != Some(CallKind::Cancel) { self.cancel_at } else { NEVER }
    }

    pub(super) fn next_send(&self, record: &TaskRecord) -> Timestamp {
        let queued = record.pending_turns().first().is_some_and(|turn| turn.delivery != Delivery::Sending);
        if queued && !self.is_cancelling(record) && !record.summary().state.is_terminal() {
            self.send_at
        } else {
            NEVER
        }
    }

    pub(super) fn next_watch(&self, record: &TaskRecord) -> Timestamp {
        let state = record.summary().state;
        let pointless = match state {
            _ if state.is_terminal() => self.cancel_answered_at.is_none(),
            TaskState::InputRequired => self.policy.mode == Mode::Blocking && self.cancel_answered_at.is_none(),
            _ => false,
        };
        if pointless || !is_named(record) || self.control_call.is_some() || self.is_sending() {
            NEVER
        } else {
            self.watch_at
        }
    }

    /// When the task runs out of time; once it has ended, when the gateway stops caring.
    fn expiry(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        let summary = record.summary();
        match record.waiting_since() {
            Some(since) => since + self.policy.input_timeout,
            None if !summary.state.is_terminal() => now + self.policy.deadline.saturating_sub(record.worked(now)),
            None if is_named(record) => {
                self.cancel_answered_at.map_or(summary.status_at + RETRY_CANCEL_FOR, |at| at + AFTERMATH)
            }
            None if self.is_sending() => summary.status_at + AFTERMATH,
            None => now,
        }
    }

    pub(super) fn expire(&mut self, draft: &mut Draft, now: Timestamp) {
        let record = draft.record();
        let unsent = record.turns().first().is_some_and(|turn| turn.delivery == Delivery::Queued);
        if unsent && matches!(record.cancel(), Cancel::Requested(_)) {
            draft.set_status(TaskState::Canceled, None, now);
        }
        if !draft.state().is_terminal() && self.closing.is_none() && now >= self.expiry(draft.record(), now) {
            if draft.state().is_interrupted() {
                let text = format!("The caller did not answer within {}.", Span(self.policy.input_timeout));
                draft.end(Reason::InputTimeout, text, now);
            } else {
                let cause = match &self.trouble {
                    Some(cause) => format!(": {cause}"),
                    None if self.is_sending() => ": the agent has not answered".into(),
                    None => String::new(),
                };
                let text = format!("The task passed its deadline of {}{cause}.", Span(self.policy.deadline));
                draft.end(Reason::Deadline, text, now);
            }
        }
        if draft.state().is_terminal() && !std::mem::replace(&mut self.ended, true) {
            // An agent that took an earlier cancel and worked on is told again.
            self.cancel_answered_at = None;
        }
        if *draft.record().cancel() == Cancel::Owed && now >= self.expiry(draft.record(), now) {
            draft.write(Change::LateOutcome(None), now);
        }
    }

    /// The pause before the next poll: short while the task is young or moving, long while it waits.
    pub(super) fn poll_pause(&self, record: &TaskRecord, now: Timestamp) -> Duration {
        let idle = now.since(record.summary().progress_at);
        if record.summary().state == TaskState::InputRequired && self.cancel_answered_at.is_none() {
            return (idle / 4).clamp(Duration::from_secs(2), Duration::from_secs(300));
        }
        let age = now.since(self.cancel_answered_at.unwrap_or(self.turn_at));
        let longest = (idle / 12).clamp(Duration::from_secs(1), Duration::from_secs(10));
        (age / 12).clamp(age.clamp(Duration::from_millis(10), Duration::from_millis(50)), longest)
    }
}
