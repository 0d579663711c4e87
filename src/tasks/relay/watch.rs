//! Follows a task that the agent has named: when to poll or subscribe, and what a failed poll means.

use std::time::Duration;

use super::calls::PrimaryCall;
use super::deadline::Refresh;
use super::failure::{LOST_AFTER, Miss, Misses, retry_at};
use super::send::TurnDelivery;
use super::{Action, Mode, NEVER, Relay, SHORT_OUTAGE, SILENCE, is_named};
use crate::a2a::{Failure, TaskState};
use crate::tasks::{CallKind, Cancel, Change, Draft, Observation, Reason, TaskRecord};
use crate::units::Timestamp;

/// The pause after a failed read that a time limit, or a follow-up in doubt, waits for.
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// The longest `Retry-After` that a poll obeys. Until the next poll, a finished task is shown at work.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// How long an agent may take to notice that its stream has closed.
const NOTICE_TIME: Duration = Duration::from_secs(1);

/// How the task is followed.
pub(super) struct Watch {
    /// When to poll or subscribe.
    pub at: Timestamp,
    /// Events may have been missed, so only a snapshot can end the task or have it wait for its caller.
    pub needs_snapshot: bool,
    pub subscription: Subscription,
    pub send_stream: SendStream,
    /// The agent has taken a follow-up since the latest send's stream began, and need not stream its output.
    pub has_later_turn: bool,
    pub heard_at: Option<Timestamp>,
    /// Polls in a row that failed.
    failures: u32,
    pub misses: Misses,
    /// The read that closed this task's stream did not get the task, and no read has since.
    pub closing_read_missed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subscription {
    NotDue,
    /// A poll has shown the task at work since the last stream closed.
    Due,
    /// It would not work, so the task is polled for good.
    Never,
}

/// What became of the stream that began the turn. It shows whether the agent's tasks outlive such streams.
#[derive(Clone, Copy, Debug)]
pub(super) enum SendStream {
    NotCut,
    /// It closed at this time, while the task was at work as far as we knew.
    Cut(Timestamp),
    /// The same, and the agent has shown the task at work since.
    CutAtWork(Timestamp),
}

impl Watch {
    pub fn new(record: &TaskRecord, mode: Mode, now: Timestamp) -> Self {
        let had_stream = is_named(record) && mode == Mode::Stream && !record.summary().state.is_settled();
        Self {
            at: now,
            needs_snapshot: is_named(record),
            subscription: Subscription::NotDue,
            send_stream: if had_stream { SendStream::Cut(now) } else { SendStream::NotCut },
            has_later_turn: false,
            heard_at: None,
            failures: 0,
            misses: Misses::default(),
            closing_read_missed: false,
        }
    }

    /// The agent said something about the task.
    pub fn heard(&mut self, now: Timestamp) {
        self.heard_at = Some(now);
        self.failures = 0;
        self.misses = Misses::default();
    }
}

impl Relay {
    pub(super) fn next_watch(&self, record: &TaskRecord) -> Timestamp {
        if !is_named(record) || self.control_call.is_open() {
            return NEVER;
        }
        let state = record.summary().state;
        let cannot_change =
            state.is_terminal() || state == TaskState::InputRequired && self.policy.mode == Mode::Blocking;
        match self.refresh {
            Refresh::Pending { read_at, .. } if !state.is_terminal() => read_at,
            _ if self.is_sending() || cannot_change && self.cancel.answered_at().is_none() => NEVER,
            _ => self.watch.at,
        }
    }

    pub(super) fn start_watching(&mut self, now: Timestamp) -> Action {
        let needs_read = matches!(self.refresh, Refresh::Pending { .. });
        if self.watch.subscription != Subscription::Due || self.primary_call.is_open() || needs_read {
            return self.start_control_call(CallKind::Poll);
        }
        self.watch.subscription = Subscription::NotDue;
        self.watch.at = now + SILENCE;
        self.primary_call = PrimaryCall::Subscribing;
        Action::Call(CallKind::Subscription)
    }

    /// Plans what follows a snapshot.
    pub(super) fn plan_watch(&mut self, record: &TaskRecord, now: Timestamp) {
        let is_at_work = !record.summary().state.is_settled()
            && !self.question.may_still_show
            && !matches!(self.delivery, TurnDelivery::Checking { .. });
        if self.watch.subscription != Subscription::Never {
            let is_due = is_at_work && !self.primary_call.is_open() && self.policy.mode == Mode::Stream;
            self.watch.subscription = if is_due { Subscription::Due } else { Subscription::NotDue };
        }
        self.watch.at = if self.primary_call.is_open() {
            self.next_poll_beside_stream(record, now)
        } else {
            now + self.poll_pause(record, now)
        };
    }

    /// The pause before the next poll: short while the task is young or moving, long while it waits.
    pub(super) fn poll_pause(&self, record: &TaskRecord, now: Timestamp) -> Duration {
        let idle = now.since(record.summary().progress_at);
        if record.summary().state == TaskState::InputRequired && self.cancel.answered_at().is_none() {
            return (idle / 4).clamp(Duration::from_secs(2), Duration::from_secs(300));
        }
        let age = now.since(self.cancel.answered_at().unwrap_or(self.question.turn_at));
        let longest = (idle / 12).clamp(Duration::from_secs(1), Duration::from_secs(10));
        (age / 12).clamp(age.clamp(Duration::from_millis(10), Duration::from_millis(50)), longest)
    }

    /// Learns from a state that the agent reports whether its tasks outlive their streams. One that had finished
    /// by the time its stream closed shows nothing.
    pub(super) fn observe_state_after_cut(&mut self, record: &TaskRecord, state: TaskState, now: Timestamp) {
        let (cut_at, was_at_work) = match self.watch.send_stream {
            SendStream::NotCut => return,
            SendStream::Cut(at) => (at, false),
            SendStream::CutAtWork(at) => (at, true),
        };
        self.watch.send_stream = if state.is_settled() { SendStream::NotCut } else { SendStream::CutAtWork(cut_at) };
        match state {
            _ if !state.is_settled() || *record.cancel() != Cancel::No => {}
            TaskState::Canceled => self.observe(Observation::StoppedWithStream),
            TaskState::Failed | TaskState::Rejected => {}
            _ if was_at_work && now.since(cut_at) >= NOTICE_TIME => self.observe(Observation::OutlivedStream),
            _ => {}
        }
    }

    pub(super) fn poll_failed(&mut self, draft: &mut Draft, failure: &Failure, now: Timestamp) {
        let miss = self.miss(failure);
        let retry_after = match failure {
            Failure::NotSent { retry_after, .. } => retry_after.map(|wait| wait.min(LONGEST_RETRY_AFTER)),
            _ => None,
        };
        let expects_no_record = self.keeps_no_tasks() || self.primary_call.is_open();
        if miss == Some(Miss::Refused) || miss.is_some() && expects_no_record || matches!(failure, Failure::TooLarge(_))
        {
            self.refresh.finish(now);
        } else if let Refresh::Pending { read_at, .. } = &mut self.refresh {
            *read_at = now + retry_after.unwrap_or_default().max(REFRESH_PAUSE);
        }
        if self.primary_call.is_open() {
            // An agent may stream tasks that it does not keep.
            if miss.is_some() {
                self.follow_up_unreadable(draft, now);
            }
            self.watch.at = match self.delivery {
                TurnDelivery::Checking { .. } => now + retry_after.unwrap_or_default().max(REFRESH_PAUSE),
                _ => now + SILENCE,
            };
            return;
        }
        self.watch.misses.count(miss.is_some(), now);
        if miss.is_some_and(|miss| self.conclude_from_misses(draft, miss, failure, now)) {
            return;
        }
        if matches!(failure, Failure::TooLarge(_)) && self.cancel.answered_at().is_some() {
            return self.lost(draft, now);
        }
        if self.watch.failures == 0 {
            self.report(draft, "poll", failure, now);
        }
        let pause = match (retry_after, miss) {
            (Some(wait), _) => wait,
            (None, Some(Miss::NotFound)) => Duration::ZERO,
            (None, Some(_)) if self.keeps_no_tasks() => Duration::ZERO,
            (None, _) => self.poll_pause(draft.record(), now),
        };
        self.watch.at = retry_at(draft.record(), self.watch.failures, now).max(now + pause);
        self.watch.failures = self.watch.failures.saturating_add(1);
        self.last_failure = Some(failure.describe());
    }

    /// Acts on polls that have not got the task, if there have been enough. Says whether that ends the polling.
    fn conclude_from_misses(&mut self, draft: &mut Draft, miss: Miss, failure: &Failure, now: Timestamp) -> bool {
        if let Some(error) = &mut self.stream_error {
            error.saw_no_progress();
        }
        let misses = self.watch.misses;
        let is_repeated = miss == Miss::Refused || misses.have_lasted(Duration::ZERO, now);
        // Such an agent need not know a task between its turns.
        if self.keeps_no_tasks() && is_repeated && self.cancel.answered_at().is_none() {
            if let TurnDelivery::Checking { .. } = self.delivery {
                self.refuse_unconfirmed(draft, false, now);
            }
            if draft.state().is_interrupted() || !draft.record().pending_turns().is_empty() {
                self.watch.at = NEVER;
                return true;
            }
            if let Some(reply) = self.follow_up_reply.take() {
                self.complete(draft, *reply, now);
                return true;
            }
        }
        let wait = match miss {
            Miss::NotFound | Miss::Refused if self.habits.keeps_tasks() == Some(false) => Duration::ZERO,
            Miss::NotFound => LOST_AFTER,
            Miss::Refused | Miss::Unclear => SHORT_OUTAGE,
        };
        if !misses.have_lasted(wait, now) {
            return false;
        }
        if miss == Miss::NotFound {
            self.lost(draft, now);
            return true;
        }
        self.observe(Observation::TaskNotKept(now));
        if draft.state().is_interrupted() {
            return false;
        }
        let cause = failure.describe();
        let text = format!("The agent's stream ended before the task did, and the task cannot be read back: {cause}.");
        self.end_unfound(draft, text, now);
        true
    }

    pub(super) fn lost(&mut self, draft: &mut Draft, now: Timestamp) {
        self.end_unfound(draft, "The agent no longer knows the task; it may have restarted.".into(), now);
    }

    /// Ends a task that the agent does not show. If its stream ended in an error, that is the better cause.
    fn end_unfound(&mut self, draft: &mut Draft, text: String, now: Timestamp) {
        self.fail_by_stream_error(draft, now);
        draft.end(Reason::TaskLost, text, now);
        draft.write(Change::LateOutcome(None), now);
    }
}
