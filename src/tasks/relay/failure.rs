//! What a relay makes of calls that fail: what each failure proves, and when to try again.

use std::time::Duration;

use super::calls::PrimaryCall;
use super::stream_error::{StreamError, is_about_the_work};
use super::watch::Subscription;
use super::{Relay, is_named};
use crate::a2a::{ErrorKind, Failure};
use crate::tasks::{CallKind, Change, Draft, Reason, TaskRecord};
use crate::units::{Backoff, Timestamp};

/// How many calls in a row must miss a task before anything follows: an agent may store it late.
const MISSES: u32 = 3;
/// For how long an agent must not know its task. One of its replicas may know it, or its store may be catching up.
pub(super) const LOST_AFTER: Duration = Duration::from_secs(10);
/// How many failed calls go into a task's timeline.
const NOTES: u8 = 32;
const RETRIES: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

/// An answer that is not the task that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    /// The agent says that it does not know the task.
    NotFound,
    /// The agent says that it does not serve the call.
    Refused,
    /// It is not in A2A's words, so it may come from an agent that lacks the method, or from a proxy in a rollout.
    Unclear,
}

/// Misses in a row.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Misses {
    count: u32,
    pub since: Timestamp,
}

impl Misses {
    /// Counts a failed call. Any other failure than a miss ends the row.
    pub fn count(&mut self, is_miss: bool, now: Timestamp) {
        if self.count == 0 {
            self.since = now;
        }
        self.count = if is_miss { self.count.saturating_add(1) } else { 0 };
    }

    /// Whether there have been several, over at least this long.
    pub fn have_lasted(self, time: Duration, now: Timestamp) -> bool {
        self.count >= MISSES && now.since(self.since) >= time
    }
}

impl Relay {
    /// A call failed, or a stream broke.
    pub fn failure(&mut self, draft: &mut Draft, call_kind: CallKind, failure: Failure, now: Timestamp) {
        if self.primary_call.kind() == Some(call_kind)
            || self.control_call.finish(call_kind)
            || self.side_send.finish(call_kind)
        {
            self.fail(draft, call_kind, failure, now);
        }
    }

    pub(super) fn fail(&mut self, draft: &mut Draft, call_kind: CallKind, failure: Failure, now: Timestamp) {
        let failure = match failure {
            Failure::Refused(error) => Failure::Refused(self.recorder.error(draft.record(), error)),
            other => other,
        };
        if self.closing.is_some() && call_kind != CallKind::SideSend {
            return self.failed_while_closing(draft, call_kind, &failure, now);
        }
        // One Message is a whole reply, however its connection ends. Several were cut short.
        if let (CallKind::SendStream, PrimaryCall::Replying(reply)) = (call_kind, &self.primary_call)
            && reply.is_single()
            && !matches!(failure, Failure::Refused(_))
        {
            return self.finish_reply(draft, now);
        }
        // A listing holds other tasks too, and a stream may bring in chunks what is too large as one snapshot.
        let dispensable = matches!(call_kind, CallKind::List | CallKind::SideSend)
            || call_kind == CallKind::Poll && self.primary_call.is_open();
        if let (Failure::TooLarge(cause), false) = (&failure, dispensable) {
            end_too_large(draft, cause, now);
        }
        match call_kind {
            CallKind::Poll => self.poll_failed(draft, &failure, now),
            CallKind::List => self.listing_failed(draft, &failure, now),
            CallKind::Cancel => self.cancel_failed(draft, failure, now),
            CallKind::SideSend => self.send_failed(draft, call_kind, failure, now),
            _ if self.primary_call.is_sending() => {
                self.abandon_primary_call(draft.record(), now);
                self.watch.needs_snapshot = is_named(draft.record());
                self.send_failed(draft, call_kind, failure, now);
            }
            _ => self.stream_failed(draft, call_kind, &failure, now),
        }
        // Attempts and refusals are entries too, and there is no end to how many a task may get.
        self.recorder.has_room(draft, 0, now);
    }

    fn stream_failed(&mut self, draft: &mut Draft, call_kind: CallKind, failure: &Failure, now: Timestamp) {
        if let (Failure::Refused(error), PrimaryCall::Answered(_)) = (failure, &self.primary_call)
            && !draft.state().is_settled()
            && is_about_the_work(error)
        {
            self.stream_error.get_or_insert_with(|| Box::new(StreamError::new(error.clone(), now)));
        }
        self.abandon_primary_call(draft.record(), now);
        if call_kind == CallKind::Subscription && !matches!(failure, Failure::NotSent { .. } | Failure::Interrupted(_))
        {
            self.watch.subscription = Subscription::Never;
        }
        self.report(draft, "stream", failure, now);
    }

    fn failed_while_closing(&mut self, draft: &mut Draft, call_kind: CallKind, failure: &Failure, now: Timestamp) {
        match (call_kind, failure) {
            (CallKind::Poll, _) => self.record_unavailable(draft.record(), failure, now),
            // The task has ended, which answers the cancel too.
            (CallKind::Cancel | CallKind::List, _) => {}
            (_, Failure::Refused(error)) => {
                self.on_trailing_error(error);
                self.abandon_primary_call(draft.record(), now);
            }
            (_, Failure::TooLarge(cause)) => end_too_large(draft, cause, now),
            _ => self.abandon_primary_call(draft.record(), now),
        }
    }

    /// Puts a failed call in the task's timeline.
    pub(super) fn report(&mut self, draft: &mut Draft, call: &str, failure: &Failure, now: Timestamp) {
        if self.notes < NOTES {
            self.notes += 1;
            draft.write(Change::Note(format!("{call} failed: {}", failure.describe()).into()), now);
        }
    }

    /// What a failed read or cancel says about the task. `None` for an outage, which says nothing.
    pub(super) fn miss(&self, failure: &Failure) -> Option<Miss> {
        match failure {
            _ if failure.is_not_found() => Some(Miss::NotFound),
            _ if self.habits.keeps_tasks() == Some(true) => None,
            Failure::Refused(_) if is_server_error(failure) => None,
            Failure::Refused(_) | Failure::Unsupported(_) => Some(Miss::Refused),
            Failure::NoRoute(_) | Failure::Invalid(_) => Some(Miss::Unclear),
            Failure::NotSent { .. } | Failure::Denied(_) | Failure::Interrupted(_) | Failure::TooLarge(_) => None,
        }
    }
}

/// Whether the agent answered with an error that blames itself rather than the call.
pub(super) fn is_server_error(failure: &Failure) -> bool {
    matches!(failure, Failure::Refused(error) if matches!(error.kind, ErrorKind::Internal | ErrorKind::Other(_)))
}

fn end_too_large(draft: &mut Draft, cause: &str, now: Timestamp) {
    draft.end(Reason::TooLarge, format!("The agent's answer is too large: {cause}."), now);
}

/// When to try again after so many earlier failures in a row. The task's id spreads the retries of many tasks.
pub(super) fn retry_at(record: &TaskRecord, failures: u32, now: Timestamp) -> Timestamp {
    now + RETRIES.spread_pause(failures, record.summary().id.0.as_bytes()[15])
}
