//! When a task runs out of time. The agent is asked first, since it may have finished while the gateway was away.

use std::time::Duration;

use super::cancel::CancelProgress;
use super::send::TurnDelivery;
use super::{NEVER, Relay, SHORT_OUTAGE, is_named};
use crate::a2a::TaskState;
use crate::tasks::{Cancel, Change, Delivery, Draft, Reason, TaskRecord};
use crate::units::{Span, Timestamp};

/// How long a task that ended here is watched, to learn its id or how it ended at the agent.
const WATCH_AFTER_END: Duration = Duration::from_secs(60);
/// How long the cancel of such a task is tried against an agent that is down.
const RETRY_CANCEL_FOR: Duration = Duration::from_secs(24 * 3600);
/// What an open stream brought this recently needs no read to confirm it. The reply to a poll may be much older.
const JUST_NOW: Duration = Duration::from_millis(250);
/// A driver that comes this much later than it was due was not running.
const DOWNTIME: Duration = Duration::from_secs(2);

/// The read that brings a task up to date before a time limit is applied to it.
#[derive(Clone, Copy)]
pub(super) enum Refresh {
    Idle,
    Pending {
        read_at: Timestamp,
        until: Timestamp,
    },
    /// It was answered, or given up, at this time.
    Done(Timestamp),
}

impl Refresh {
    pub fn finish(&mut self, now: Timestamp) {
        if let Self::Pending { .. } = self {
            *self = Self::Done(now);
        }
    }
}

impl Relay {
    /// Asks for the task to be read now, whatever its stream or its polls have shown.
    pub fn refresh(&mut self, now: Timestamp) {
        if !matches!(self.refresh, Refresh::Pending { .. }) {
            self.refresh = Refresh::Pending { read_at: now, until: now + SHORT_OUTAGE };
            self.due_at = NEVER;
            if self.closing.is_none() {
                self.control_call.abandon_poll();
            }
        }
    }

    /// False from a [`refresh`](Self::refresh) until the record holds the agent's answer, or the read is given up.
    /// Always true where there is nothing to ask.
    pub fn is_current(&self, record: &TaskRecord) -> bool {
        match self.refresh {
            _ if !self.can_ask(record) => true,
            Refresh::Idle => true,
            Refresh::Pending { .. } => false,
            Refresh::Done(_) => self.closing.is_none(),
        }
    }

    /// Whether the agent may know more of a live task than the record does.
    fn can_ask(&self, record: &TaskRecord) -> bool {
        !record.summary().state.is_terminal() && (is_named(record) || self.delivery.is_in_doubt())
    }

    /// When a live task runs out of time, which may be in the past.
    pub(super) fn time_limit(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        let summary = record.summary();
        if summary.state.is_interrupted() {
            return summary.status_at + self.policy.input_timeout;
        }
        // A question that was read only after the deadline would otherwise leave no time for its answer.
        let earlier = record.worked_before_last_wait();
        let forgiven = if earlier >= self.policy.deadline { earlier } else { Duration::ZERO };
        now - record.worked(now) + forgiven + self.policy.deadline
    }

    /// When the gateway stops caring about a task that has ended here.
    fn cancel_limit(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        let ended_at = record.summary().status_at;
        match self.cancel.answered_at() {
            Some(at) => at + WATCH_AFTER_END,
            None if is_named(record) => ended_at + RETRY_CANCEL_FOR,
            None if self.is_sending() => ended_at + WATCH_AFTER_END,
            None if matches!(self.delivery, TurnDelivery::Searching(_)) => NEVER,
            None => now,
        }
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub(super) fn next_expiry(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        match self.refresh {
            _ if record.summary().state.is_terminal() => self.cancel_limit(record, now),
            Refresh::Pending { until, .. } => until,
            Refresh::Idle | Refresh::Done(_) => self.time_limit(record, now),
        }
    }

    pub(super) fn expire(&mut self, draft: &mut Draft, now: Timestamp) {
        let record = draft.record();
        let is_unsent = record.turns().first().is_some_and(|turn| turn.delivery == Delivery::Queued);
        if is_unsent && matches!(record.cancel(), Cancel::Requested(_)) {
            draft.set_status(TaskState::Canceled, None, now);
        }
        if let Refresh::Pending { until, .. } = self.refresh
            && (now >= until || !self.can_ask(draft.record()) && !self.is_sending())
        {
            self.refresh.finish(now);
        }
        if !draft.state().is_terminal() && self.closing.is_none() {
            self.expire_live_task(draft, now);
        }
        if *draft.record().cancel() == Cancel::Owed {
            self.expire_cancel(draft, now);
        }
    }

    fn expire_live_task(&mut self, draft: &mut Draft, now: Timestamp) {
        let limit = self.time_limit(draft.record(), now);
        if now < limit {
            return;
        }
        // An event that comes after the limit may have waited in a socket, with the task's end behind it.
        let is_recent = |at| at < limit && now.since(at) <= JUST_NOW;
        let was_just_heard = self.primary_call.is_open() && self.watch.heard_at.is_some_and(is_recent);
        let was_read = matches!(self.refresh, Refresh::Done(at) if at >= limit);
        // So may the answer to a first message, if the gateway stood still.
        let may_have_answer = self.is_sending() && now.since(limit) >= DOWNTIME;
        if (self.can_ask(draft.record()) || may_have_answer) && !was_just_heard && !was_read {
            return self.refresh(now);
        }
        if draft.state().is_interrupted() {
            let text = format!("The caller did not answer within {}.", Span(self.policy.input_timeout));
            draft.end(Reason::InputTimeout, text, now);
        } else {
            let cause = match &self.last_failure {
                Some(cause) => format!(": {cause}"),
                None if self.is_sending() => ": the agent has not answered".into(),
                None => String::new(),
            };
            let text = format!("The task passed its deadline of {}{cause}.", Span(self.policy.deadline));
            draft.end(Reason::Deadline, text, now);
        }
    }

    fn expire_cancel(&mut self, draft: &mut Draft, now: Timestamp) {
        if let CancelProgress::Taken(_) = self.cancel {
            self.cancel = CancelProgress::new(now);
        }
        if now < self.cancel_limit(draft.record(), now) {
            return;
        }
        if !is_named(draft.record()) && (self.is_sending() || self.delivery.is_in_doubt()) {
            // A cancel needs the task's id.
            self.abandon_primary_call(draft.record(), now);
            self.start_search(draft, "the agent has not answered".into(), None, now);
        } else {
            draft.write(Change::LateOutcome(None), now);
        }
    }

    /// Time in which the gateway stood still is not time in which the agent failed.
    pub(super) fn discount_downtime(&mut self, now: Timestamp) {
        let downtime = now.since(self.due_at);
        if downtime < DOWNTIME {
            return;
        }
        let failing_since = match &mut self.delivery {
            TurnDelivery::Sending(attempts) => [attempts.failing_since.as_mut(), attempts.turned_away_since.as_mut()],
            TurnDelivery::Searching(search) => [search.failing_since.as_mut(), None],
            TurnDelivery::Checking { .. } => [None, None],
        };
        for since in failing_since.into_iter().flatten().chain([&mut self.watch.misses.since]) {
            *since = now.min(*since + downtime);
        }
        if let Some(error) = &mut self.stream_error {
            error.postpone(downtime);
        }
        if let Refresh::Pending { .. } = self.refresh {
            self.refresh = Refresh::Idle;
            self.refresh(now);
        }
    }
}
