//! What a relay makes of calls that fail: what each failure proves, and when to try again.

use std::time::Duration;

use super::stream_error::{StreamError, is_about_the_work};
use super::{Mode, NEVER, Relay, SILENCE, is_named};
use crate::a2a::{Error, ErrorKind, Failure, TaskState};
use crate::tasks::{CallKind, Cancel, Change, Delivery, Draft, Observation, Reason, TaskRecord};
use crate::units::{Span, Timestamp};

/// How many calls in a row must miss a task before it is lost: an agent may store it late.
const MISSES: u32 = 3;
/// How many failed calls go into a task's timeline.
const NOTES: u8 = 32;
/// The longest pause between attempts at a message.
const SLOWEST_SEND: Duration = Duration::from_secs(60);
/// How long polls may be refused by an agent that has never answered one. A proxy refuses too, during a rollout.
const REFUSED_POLLS_TIMEOUT: Duration = Duration::from_secs(15);

impl Relay {
    /// A call failed, or a stream broke.
    pub fn failure(&mut self, draft: &mut Draft, call_kind: CallKind, failure: Failure, now: Timestamp) {
        if self.primary_call.is_some_and(|call| call.kind == call_kind)
            || self.control_call.take_if(|call| *call == call_kind).is_some()
        {
            self.fail(draft, call_kind, failure, now);
        }
    }

    pub(super) fn fail(&mut self, draft: &mut Draft, call_kind: CallKind, failure: Failure, now: Timestamp) {
        let failure = match failure {
            Failure::Refused(error) => Failure::Refused(self.recorder.error(draft.record(), error)),
            other => other,
        };
        if self.closing.is_some() {
            return self.failed_while_closing(draft, call_kind, &failure, now);
        }
        // One Message is a whole reply, however its connection ends. Several were cut short.
        if call_kind == CallKind::SendStream
            && let Some(reply) = &self.bare_reply
        {
            if reply.is_single() && !matches!(failure, Failure::Refused(_)) {
                return self.finish_reply(draft, now);
            }
            self.bare_reply = None;
        }
        // A stream may bring in chunks what is too large as one snapshot.
        let dispensable = call_kind == CallKind::Poll && self.primary_call.is_some();
        if let (Failure::TooLarge(cause), false) = (&failure, dispensable) {
            end_too_large(draft, cause, now);
        }
        match call_kind {
            CallKind::Poll => self.poll_failed(draft, failure, now),
            CallKind::Cancel => self.cancel_failed(draft, failure, now),
            _ if self.is_sending() => {
                self.drop_primary_call(draft.record(), now);
                self.gap = is_named(draft.record());
                self.send_failed(draft, call_kind, failure, now);
            }
            _ => {
                if let Failure::Refused(error) = &failure
                    && self.primary_call.is_some_and(|call| call.has_event)
                    && !draft.state().is_settled()
                    && is_about_the_work(error)
                {
                    self.stream_error.get_or_insert_with(|| Box::new(StreamError::new(error.clone(), now)));
                }
                self.drop_primary_call(draft.record(), now);
                let passing = matches!(failure, Failure::NotSent { .. } | Failure::Interrupted(_));
                self.subscriptions_work &= passing || call_kind != CallKind::Subscription;
                self.report(draft, "stream", &failure, now);
            }
        }
        // Attempts and refusals are entries too, and there is no end to how many a task may get.
        self.recorder.has_room(draft, 0, now);
    }

    fn failed_while_closing(&mut self, draft: &mut Draft, call_kind: CallKind, failure: &Failure, now: Timestamp) {
        match (call_kind, failure) {
            (CallKind::Poll, _) => self.record_unavailable(draft.record(), failure, now),
            // The task has ended, which answers the cancel too.
            (CallKind::Cancel, _) => {}
            (_, Failure::Refused(error)) => {
                self.on_trailing_error(error);
                self.drop_primary_call(draft.record(), now);
            }
            (_, Failure::TooLarge(cause)) => {
                end_too_large(draft, cause, now);
            }
            _ => self.drop_primary_call(draft.record(), now),
        }
    }

    fn report(&mut self, draft: &mut Draft, call: &str, failure: &Failure, now: Timestamp) {
        if self.notes < NOTES {
            self.notes += 1;
            draft.write(Change::Note(format!("{call} failed: {}", failure.describe()).into()), now);
        }
    }

    /// Counts a failed send or poll, and says when to try again.
    fn count_failure(&mut self, record: &TaskRecord, cause: String, now: Timestamp) -> Timestamp {
        let again = back_off(record, self.failures, now);
        (self.failures, self.trouble) = (self.failures.saturating_add(1), Some(cause));
        again
    }

    fn send_failed(&mut self, draft: &mut Draft, call_kind: CallKind, failure: Failure, now: Timestamp) {
        let unsent = |cause: &str| Change::Unsent { cause: cause.into(), doubtful: self.maybe_started };
        let follow_up = is_named(draft.record());
        match failure {
            _ if failure.is_unsupported() && call_kind == CallKind::SendStream => {
                draft.write(unsent("the agent refused to stream"), now);
                self.policy.mode = Mode::Poll;
            }
            Failure::NotSent { cause, retry_after } => {
                draft.write(unsent(&cause), now);
                self.retry_send(draft, cause, retry_after, now);
            }
            Failure::Denied(cause) | Failure::Unsupported(cause) if follow_up => {
                self.refuse(
                    draft,
                    Error::new(ErrorKind::Internal, format!("The agent turned the message away: {cause}")),
                    now,
                );
            }
            Failure::Denied(cause) | Failure::Unsupported(cause) => {
                draft.write(unsent(&cause), now);
                self.give_up(draft, format!("The agent turned the gateway away: {cause}."), now);
            }
            Failure::Refused(error) if follow_up => self.refuse(draft, error, now),
            Failure::Refused(error) => {
                let text = format!("The agent answered with an error: {error}");
                draft.write(Change::Refused(error), now);
                draft.end(Reason::AgentError, text, now);
            }
            Failure::Invalid(cause) if !follow_up => {
                draft.end(Reason::InvalidResponse, format!("The agent's answer is not A2A: {cause}."), now);
            }
            Failure::Interrupted(cause) | Failure::Invalid(cause) => self.in_doubt(draft, cause, now),
            Failure::TooLarge(_) => {}
        }
    }

    /// Refuses a follow-up. The question that it was to answer stands, unless another turn answers it.
    fn refuse(&mut self, draft: &mut Draft, error: Error, now: Timestamp) {
        let question = draft.record().question().filter(|_| !self.answered).cloned();
        if draft.write(Change::Refused(error), now)
            && draft.record().pending_turns().is_empty()
            && let Some(question) = question
        {
            draft.set_status(question.state, question.message, now);
        }
        self.next_turn(now);
    }

    /// The message may have arrived. It is sent again only to an idempotent agent.
    pub(super) fn in_doubt(&mut self, draft: &mut Draft, cause: String, now: Timestamp) {
        if self.policy.idempotent {
            self.maybe_started = true;
            draft.write(Change::Unsent { cause: cause.as_str().into(), doubtful: true }, now);
            self.retry_send(draft, cause, None, now);
        } else if is_named(draft.record()) {
            (self.doubt, self.turn_at) = (true, now);
        } else {
            draft.end(
                Reason::OutcomeUnknown,
                format!("The message may or may not have reached the agent: {cause}."),
                now,
            );
        }
    }

    /// A first message is tried until `start_timeout`, a follow-up until the deadline.
    pub(super) fn retry_send(&mut self, draft: &mut Draft, cause: String, after: Option<Duration>, now: Timestamp) {
        let since = *self.failing_since.get_or_insert(now);
        let last_try = since + self.policy.start_timeout;
        let earliest = now + after.unwrap_or_default();
        let limited = !is_named(draft.record());
        if limited && earliest >= last_try {
            return self.give_up(
                draft,
                format!("The agent could not be reached within {}: {cause}.", Span(self.policy.start_timeout)),
                now,
            );
        }
        // Each attempt costs two entries, so they thin out as an outage lasts.
        let thinned = now + (now.since(since) / 12).min(SLOWEST_SEND);
        self.send_at = self.count_failure(draft.record(), cause, now).max(earliest).max(thinned);
        if limited {
            self.send_at = self.send_at.min(last_try);
        }
    }

    fn give_up(&self, draft: &mut Draft, text: String, now: Timestamp) {
        draft.end(if self.maybe_started { Reason::OutcomeUnknown } else { Reason::Unreachable }, text, now);
    }

    fn poll_failed(&mut self, draft: &mut Draft, failure: Failure, now: Timestamp) {
        if self.primary_call.is_some() {
            // An agent may stream tasks that it does not keep.
            self.watch_at = now + SILENCE;
            return;
        }
        if let Some(failed) = self.stream_error.as_mut().filter(|_| shows_no_record(&failure)) {
            failed.saw_no_progress();
        }
        // An agent that is known to show its tasks is only having trouble.
        let is_unreadable =
            shows_no_record(&failure) && !failure.is_not_found() && self.habits.keeps_tasks() != Some(true);
        self.unreadable_since = is_unreadable.then(|| self.unreadable_since.unwrap_or(now));
        let is_miss = failure.is_not_found() || is_unreadable && self.habits.keeps_tasks() == Some(false);
        self.misses = if is_miss { self.misses + 1 } else { 0 };
        let unkept = self.keeps_no_tasks() && (self.misses >= MISSES || failure.is_unsupported());
        if unkept && self.cancel_answered_at.is_none() && !self.doubt {
            // Such an agent need not know a task between its turns.
            if draft.state().is_interrupted() || !draft.record().pending_turns().is_empty() {
                self.watch_at = NEVER;
                return;
            }
            if let Some(reply) = self.last_word.take() {
                return self.complete(draft, *reply, now);
            }
        }
        let has_no_get_task = self.unreadable_since.is_some_and(|since| now.since(since) >= REFUSED_POLLS_TIMEOUT);
        if !draft.state().is_settled() && (has_no_get_task || is_unreadable && self.misses >= MISSES) {
            return self.unreadable(draft, &failure, now);
        }
        if self.misses >= MISSES || matches!(failure, Failure::TooLarge(_)) && self.cancel_answered_at.is_some() {
            return self.lost(draft, now);
        }
        if self.failures == 0 {
            self.report(draft, "poll", &failure, now);
        }
        let pause = match failure {
            Failure::NotSent { retry_after: Some(wait), .. } => wait,
            _ if self.misses > 0 => Duration::ZERO,
            _ => self.poll_pause(draft.record(), now),
        };
        self.watch_at = self.count_failure(draft.record(), failure.describe(), now).max(now + pause);
    }

    fn lost(&mut self, draft: &mut Draft, now: Timestamp) {
        self.end_unfound(draft, "The agent no longer knows the task; it may have restarted.".into(), now);
    }

    fn unreadable(&mut self, draft: &mut Draft, failure: &Failure, now: Timestamp) {
        self.observe(Observation::TaskNotKept);
        let cause = failure.describe();
        let text = format!("The agent's stream ended before the task did, and the task cannot be read back: {cause}.");
        self.end_unfound(draft, text, now);
    }

    /// Ends a task that the agent does not show. If its stream ended in an error, that is the better cause.
    fn end_unfound(&mut self, draft: &mut Draft, text: String, now: Timestamp) {
        self.fail_by_stream_error(draft, now);
        draft.end(Reason::TaskLost, text, now);
        draft.write(Change::LateOutcome(None), now);
    }

    fn cancel_failed(&mut self, draft: &mut Draft, failure: Failure, now: Timestamp) {
        let unsent = draft.record().pending_turns().first().is_some_and(|turn| turn.delivery == Delivery::Queued);
        let idle = self.keeps_no_tasks() && (draft.state().is_interrupted() || unsent);
        // An agent without GetTask may have no CancelTask either, and say so in no A2A words.
        let has_no_cancel = matches!(failure, Failure::Invalid(_)) && self.habits.keeps_tasks() != Some(true);
        let unknown = (failure.is_not_found() || has_no_cancel) && self.cancel_failures + 1 >= MISSES;
        let refusal = match failure {
            // The task is between turns and the agent keeps none, so there is no work to stop.
            _ if unknown && idle => {
                draft.set_status(TaskState::Canceled, None, now);
                return;
            }
            _ if unknown && self.primary_call.is_none() => return self.lost(draft, now),
            _ if unknown => Error::new(ErrorKind::TaskNotCancelable, "The agent keeps no tasks to cancel"),
            Failure::Refused(error) if error.kind != ErrorKind::TaskNotFound => error,
            Failure::Unsupported(cause) | Failure::TooLarge(cause) => Error::new(ErrorKind::TaskNotCancelable, cause),
            _ => {
                if self.cancel_failures == 0 {
                    self.report(draft, "cancel", &failure, now);
                }
                self.cancel_at = back_off(draft.record(), self.cancel_failures, now);
                self.cancel_failures = self.cancel_failures.saturating_add(1);
                return;
            }
        };
        self.cancel_failures = 0;
        if *draft.record().cancel() == Cancel::Owed {
            self.cancel_answered_at = Some(now);
        }
        draft.write(Change::CancelRefused(refusal), now);
        // The usual cause is that the task has just ended.
        self.watch_at = now;
    }
}

fn end_too_large(draft: &mut Draft, cause: &str, now: Timestamp) {
    draft.end(Reason::TooLarge, format!("The agent's answer is too large: {cause}."), now);
}

/// Whether a failed read shows that the agent has no record to show, as opposed to an outage or a refusal of us.
pub(super) fn shows_no_record(failure: &Failure) -> bool {
    match failure {
        Failure::Unsupported(_) | Failure::Invalid(_) => true,
        Failure::Refused(error) => !matches!(error.kind, ErrorKind::Internal | ErrorKind::Other(_)),
        _ => false,
    }
}

/// When to try again after so many failures in a row. The task's id spreads the retries of many tasks.
fn back_off(record: &TaskRecord, failures: u32, now: Timestamp) -> Timestamp {
    let pause = Duration::from_millis(100 << failures.min(6)).min(Duration::from_secs(5));
    now + pause.mul_f32(0.75 + f32::from(record.summary().id.0.as_bytes()[15]) / 1024.0)
}
