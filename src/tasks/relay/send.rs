//! Gets the oldest queued turn to the agent.

use std::time::Duration;

use super::calls::{PrimaryCall, SideSend};
use super::failure::retry_at;
use super::search::Search;
use super::watch::SendStream;
use super::{Action, Mode, NEVER, Relay, SHORT_OUTAGE, SendPermission, is_named};
use crate::a2a::{Departure, Error, ErrorKind, Failure, TaskState, Text};
use crate::tasks::{CallKind, Change, Draft, Observation, Reason, Remote, TaskRecord};
use crate::units::{Span, Timestamp};

/// The longest pause between attempts at a message.
const SLOWEST_SEND: Duration = Duration::from_secs(60);

/// What is being done to deliver the oldest queued turn.
pub(super) enum TurnDelivery {
    /// It is sent, and sent again for as long as that is safe.
    Sending(Attempts),
    /// It is a follow-up that may have arrived. Reading the task will tell.
    Checking {
        /// When a read first showed the task without it.
        missing_since: Option<Timestamp>,
    },
    /// It is a first message that may have arrived. Listing the agent's tasks will tell.
    Searching(Box<Search>),
}

/// The attempts at one message.
#[derive(Default)]
pub(super) struct Attempts {
    next_at: Timestamp,
    failures: u32,
    pub failing_since: Option<Timestamp>,
    /// When the current run of 401s, 403s and bare 404s began.
    pub turned_away_since: Option<Timestamp>,
    /// One of them may have started work.
    pub may_have_arrived: bool,
    /// A stream met a bare 404. If a plain send fails too, that was an outage and not a lack of streaming.
    stream_had_no_route: bool,
}

impl TurnDelivery {
    pub fn new(may_have_arrived: bool, now: Timestamp) -> Self {
        Self::Sending(Attempts { next_at: now, may_have_arrived, ..Attempts::default() })
    }

    /// Whether the agent may have the message without having said so.
    pub fn is_in_doubt(&self) -> bool {
        !matches!(self, Self::Sending(Attempts { may_have_arrived: false, .. }))
    }
}

impl Relay {
    pub(super) fn next_send(&self, record: &TaskRecord) -> Timestamp {
        let is_queued = !record.pending_turns().is_empty() && !self.is_sending();
        let is_wanted = !self.is_cancelling(record) && !record.summary().state.is_terminal();
        match &self.delivery {
            TurnDelivery::Sending(attempts) if is_queued && is_wanted => attempts.next_at,
            _ => NEVER,
        }
    }

    /// Sends the turn that is due, if it may leave.
    pub(super) fn try_send(
        &mut self,
        draft: &mut Draft,
        permission: &SendPermission,
        now: Timestamp,
    ) -> Option<Action> {
        if self.delivery.is_in_doubt() {
            if !self.may_repeat(draft.record(), now) {
                let cause = self.last_failure.take().unwrap_or_else(|| "an earlier attempt got no answer".into());
                self.ask_whether_it_arrived(draft, cause, None, now);
                return None;
            }
        } else if now >= self.time_limit(draft.record(), now) {
            return None;
        }
        match permission {
            SendPermission::Go if self.control_call.finish(CallKind::Poll) => return Some(Action::DropControlCall),
            SendPermission::Go => return Some(self.send(draft, now)),
            SendPermission::Blocked(cause) => self.retry_send(draft, cause.clone(), None, now),
            SendPermission::Wait => {}
        }
        None
    }

    fn send(&mut self, draft: &mut Draft, now: Timestamp) -> Action {
        draft.write(Change::Sending, now);
        let record = draft.record();
        // Only a task that waits for input is sure to have said nothing since its last event.
        let waited_for_input = !self.question.is_answered
            && record.question().is_some_and(|asked| asked.state == TaskState::InputRequired);
        self.question.may_still_show = record.question().is_some();
        self.question.turn_at = now;
        if self.depends_on_stream() && !waited_for_input {
            self.side_send = SideSend::Open;
            return Action::Call(CallKind::SideSend);
        }
        self.watch.has_later_turn = false;
        self.watch.needs_snapshot |= is_named(record) && !waited_for_input;
        // Without a record to ask, the stream is all there is.
        self.watch.needs_snapshot &= !self.has_no_record();
        self.watch.send_stream = SendStream::NotCut;
        self.stream_error = None;
        let call_kind = if self.policy.mode == Mode::Stream { CallKind::SendStream } else { CallKind::Send };
        self.primary_call = PrimaryCall::Sending(call_kind);
        Action::Call(call_kind)
    }

    /// The agent has the turn. `bare` if it answered with a Message, which the next entry will hold.
    pub(super) fn delivered(
        &mut self,
        draft: &mut Draft,
        mut remote: Remote,
        extensions: Vec<Text>,
        bare: bool,
        now: Timestamp,
    ) {
        let known = draft.record().remote();
        if !known.task_id.is_empty() {
            if remote.task_id.is_empty() || remote.task_id == known.task_id {
                // The names need not be stored again.
                remote = Remote::default();
            } else {
                self.recorder.departures.insert(Departure::NewTaskId);
                if remote.context_id.is_empty() {
                    remote.context_id.clone_from(&known.context_id);
                }
            }
        }
        draft.write(Change::Delivered { remote, extensions, bare }, now);
        self.observe(Observation::MessageTaken);
        self.question.is_answered = true;
        self.delivery = TurnDelivery::new(false, now);
    }

    /// Refuses a follow-up. The question that it was to answer stands, unless another turn answers it.
    pub(super) fn refuse(&mut self, draft: &mut Draft, error: Error, now: Timestamp) {
        let question = if self.question.is_answered { None } else { draft.record().question().cloned() };
        if draft.write(Change::Refused(error), now)
            && draft.record().pending_turns().is_empty()
            && let Some(question) = question
        {
            draft.set_status(question.state, question.message, now);
        }
        self.delivery = TurnDelivery::new(false, now);
    }

    pub(super) fn send_failed(&mut self, draft: &mut Draft, call_kind: CallKind, failure: Failure, now: Timestamp) {
        let TurnDelivery::Sending(attempts) = &mut self.delivery else { return };
        if call_kind == CallKind::SendStream && failure.is_unsupported() {
            attempts.stream_had_no_route = matches!(failure, Failure::NoRoute(_));
            self.policy.mode = Mode::Poll;
            return self.requeue(draft, "the agent refused to stream", now);
        }
        if std::mem::take(&mut attempts.stream_had_no_route) {
            self.policy.mode = Mode::Stream;
        }
        let is_follow_up = is_named(draft.record());
        let since = attempts.turned_away_since.unwrap_or(now);
        attempts.turned_away_since = matches!(failure, Failure::Denied(_) | Failure::NoRoute(_)).then_some(since);
        // An agent whose card was read is more likely in a rollout than gone. A credential that has never worked
        // is more likely wrong.
        let is_passing_kind = is_follow_up || self.habits.takes_messages() || matches!(failure, Failure::NoRoute(_));
        let is_recent = now.since(since) < SHORT_OUTAGE.min(self.policy.start_timeout);
        let may_pass = is_passing_kind && is_recent || self.doubt_repeats_end(draft.record(), now).is_some();
        match failure {
            Failure::NotSent { cause, retry_after } => {
                self.requeue(draft, &cause, now);
                self.retry_send(draft, cause, retry_after, now);
            }
            Failure::Denied(cause) | Failure::NoRoute(cause) if may_pass => {
                self.requeue(draft, &cause, now);
                self.retry_send(draft, cause, Some(Duration::from_secs(1)), now);
            }
            Failure::Denied(cause) | Failure::NoRoute(cause) | Failure::Unsupported(cause) => {
                self.turned_away(draft, cause, now);
            }
            Failure::Refused(error) if is_follow_up => self.refuse(draft, error, now),
            Failure::Refused(error) => {
                let text = format!("The agent answered with an error: {error}");
                draft.write(Change::Refused(error), now);
                draft.end(Reason::AgentError, text, now);
            }
            Failure::Invalid(cause) if !is_follow_up => {
                draft.end(Reason::InvalidResponse, format!("The agent's answer is not A2A: {cause}."), now);
            }
            Failure::Interrupted(cause) | Failure::Invalid(cause) => self.in_doubt(draft, cause, now),
            // Only a task is so large, so the agent has taken the message. The stream brings the rest.
            Failure::TooLarge(_) if call_kind == CallKind::SideSend => {
                self.watch.has_later_turn = true;
                self.delivered(draft, Remote::default(), Vec::new(), false, now);
            }
            Failure::TooLarge(_) => {}
        }
    }

    pub(super) fn requeue(&self, draft: &mut Draft, cause: &str, now: Timestamp) {
        draft.write(Change::Unsent { cause: cause.into(), doubtful: self.delivery.is_in_doubt() }, now);
    }

    fn turned_away(&mut self, draft: &mut Draft, cause: String, now: Timestamp) {
        if self.delivery.is_in_doubt() {
            self.ask_whether_it_arrived(draft, cause, None, now);
        } else if is_named(draft.record()) {
            let error = Error::new(ErrorKind::Internal, format!("The agent turned the message away: {cause}"));
            self.refuse(draft, error, now);
        } else {
            self.requeue(draft, &cause, now);
            draft.end(Reason::Unreachable, format!("The agent turned the gateway away: {cause}."), now);
        }
    }

    /// When the repeat window closes, if it is open and the message may have arrived. Until then a repeat is the
    /// surest way to learn what became of it.
    fn doubt_repeats_end(&self, record: &TaskRecord, now: Timestamp) -> Option<Timestamp> {
        if self.delivery.is_in_doubt() { self.repeat_window_end(record, now) } else { None }
    }

    /// A first message is tried until `start_timeout` or, once in doubt, until the agent's repeat window closes.
    /// A follow-up is tried until the deadline.
    pub(super) fn retry_send(&mut self, draft: &mut Draft, cause: String, after: Option<Duration>, now: Timestamp) {
        let repeats_end = self.doubt_repeats_end(draft.record(), now);
        let TurnDelivery::Sending(attempts) = &mut self.delivery else { return };
        let since = *attempts.failing_since.get_or_insert(now);
        let last_try = if is_named(draft.record()) { NEVER } else { since + self.policy.start_timeout };
        let last_try = repeats_end.map_or(last_try, |end| end.max(last_try));
        let earliest = now + after.unwrap_or_default();
        if earliest < last_try {
            // Each attempt costs two entries, so they thin out as an outage lasts.
            let thinned = now + (now.since(since) / 12).min(SLOWEST_SEND);
            let backed_off = retry_at(draft.record(), attempts.failures, now);
            attempts.next_at = backed_off.max(earliest).max(thinned).min(last_try);
            attempts.failures = attempts.failures.saturating_add(1);
            self.last_failure = Some(cause);
        } else if attempts.may_have_arrived {
            // After repeats that a window allowed, the search has a `start_timeout` of its own.
            self.ask_whether_it_arrived(draft, cause, repeats_end.is_none().then_some(since), now);
        } else {
            let text = format!("The agent could not be reached within {}: {cause}.", Span(self.policy.start_timeout));
            draft.end(Reason::Unreachable, text, now);
        }
    }
}
