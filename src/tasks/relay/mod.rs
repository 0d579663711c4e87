//! The conversation with a remote agent, as a state machine.
//!
//! The driver feeds in what the agent says ([`Relay::event`], [`Relay::failure`],
//! [`Relay::closed`]), calls [`Relay::advance`] until it has nothing more to ask, commits the
//! draft, and only then carries out the actions. A relay is rebuilt from the record alone, so
//! recovery is no special case.
//!
//! At most two calls are in flight: a *primary call* (a send or a stream) and a *control call* (a poll or a cancel).

mod close;
mod fail;
mod receive;
mod reply;
mod request;
mod schedule;
mod stream_error;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::close::Closing;
use self::reply::BareReply;
use self::stream_error::StreamError;
use super::recorder::OutputRecorder;
use super::{CallKind, Cancel, Change, Delivery, Draft, Habits, Observation, OutputFilter, TaskRecord, Usage};
use crate::a2a::{Departures, Message, TaskState, Text};
use crate::units::Timestamp;

const NEVER: Timestamp = Timestamp(i64::MAX);

/// How long an open stream may be silent before a poll checks that its task is still alive.
const SILENCE: Duration = Duration::from_secs(20);
/// How long after its last event a stream is kept open for, where it is not known whether its task needs it.
const STREAM_IN_USE: Duration = Duration::from_secs(5);

/// How an agent is driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// By stream, falling back to polling.
    Stream,
    /// By a non-blocking send, then polling.
    Poll,
    /// By a blocking send, for agents that keep no tasks.
    Blocking,
}

/// The operator's settings for one agent.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub mode: Mode,
    pub start_timeout: Duration,
    pub deadline: Duration,
    pub input_timeout: Duration,
    pub idempotent: bool,
    pub max_size: usize,
    /// The agent's ids are translated wherever they appear, as they must be for a caller.
    pub hides_ids: bool,
}

/// What is known of the agent when a task is taken up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Experience {
    pub habits: Habits,
    /// The task is one of the sample whose stream is checked against the agent's record, whatever the habits say.
    pub sampled: bool,
}

/// Whether a send may leave now.
#[derive(Clone, Debug, PartialEq)]
pub enum Clearance {
    Go,
    /// Not yet, through no fault of the agent. The driver advances again when that changes.
    Wait,
    /// The agent cannot be dialled, for this cause.
    Blocked(String),
}

/// What the driver is to do, once the draft is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make this call. It replaces the primary call if it is a send or a stream, and otherwise the control call.
    Call(CallKind),
    /// Drop the primary call.
    DropPrimaryCall,
    /// Drop the control call.
    DropControlCall,
}

/// The state of the conversation that need not survive a crash.
pub struct Relay {
    policy: Policy,
    habits: Habits,
    sampled: bool,
    /// What this task has shown about the habits, until the driver takes it.
    observations: Vec<Observation>,
    recorder: OutputRecorder,
    closing: Option<Box<Closing>>,
    bare_reply: Option<Box<BareReply>>,
    stream_error: Option<Box<StreamError>>,
    /// The stream that began the task was closed while the task was at work.
    stream_was_cut: bool,
    /// A snapshot has shown the open question, so a later one that shows work has moved past it.
    question_confirmed: bool,
    /// Since when polls have been refused for good, as by an agent that has no GetTask.
    unreadable_since: Option<Timestamp>,
    primary_call: Option<PrimaryCall>,
    /// The driver still holds a primary call that the relay is done with.
    must_drop_primary: bool,
    control_call: Option<CallKind>,
    /// The same for a poll.
    must_drop_control: bool,
    /// Events may have been missed, so only a snapshot can end the task or have it wait for its caller.
    gap: bool,
    /// The stream has brought an event since the control call was sent, so the reply to that may be out of date.
    overtaken: bool,
    /// A poll has shown the task at work since the last stream closed.
    subscribe: bool,
    subscriptions_work: bool,
    /// When the latest turn left, or the relay began.
    turn_at: Timestamp,
    /// Snapshots may still show the question that the latest turn answers.
    answering: bool,
    /// The agent has taken a turn since its latest question, and the time that it put on that question.
    answered: bool,
    asked_at: Text,
    /// The bare reply to a blocking follow-up, until the agent says more.
    last_word: Option<Box<Message>>,
    /// A message was recorded as sent, but no call is carrying it: only a snapshot can tell whether it arrived.
    doubt: bool,
    /// An earlier attempt at this turn may have started work.
    maybe_started: bool,
    /// When the first attempt at this turn failed.
    failing_since: Option<Timestamp>,
    cancel_answered_at: Option<Timestamp>,
    /// Cancels in a row that failed. Polls that work meanwhile must not speed them up.
    cancel_failures: u32,
    /// The relay has seen the task's end.
    ended: bool,
    /// Failed calls that are in the timeline.
    notes: u8,
    /// Sends and polls in a row that failed, and the latest one's cause.
    failures: u32,
    trouble: Option<String>,
    /// Polls in a row that did not find the task.
    misses: u32,
    send_at: Timestamp,
    cancel_at: Timestamp,
    watch_at: Timestamp,
}

#[derive(Clone, Copy, Debug)]
struct PrimaryCall {
    kind: CallKind,
    /// It has brought its first event.
    has_event: bool,
}

impl Relay {
    /// Takes up a task, new or stored.
    pub fn new(
        draft: &mut Draft,
        policy: Policy,
        experience: Experience,
        output_filter: Option<Box<dyn OutputFilter>>,
        now: Timestamp,
    ) -> Self {
        let record = draft.record();
        let delivery = record.pending_turns().first().map(|turn| turn.delivery);
        let last_word = record.question().and(record.turns().last()).and_then(|turn| turn.reply());
        let mut relay = Self {
            policy,
            habits: experience.habits,
            sampled: experience.sampled,
            observations: Vec::new(),
            closing: None,
            bare_reply: None,
            stream_error: None,
            stream_was_cut: is_named(record) && policy.mode == Mode::Stream && !record.summary().state.is_settled(),
            question_confirmed: false,
            unreadable_since: None,
            must_drop_control: false,
            recorder: OutputRecorder::new(output_filter, policy.max_size, policy.hides_ids, record.summary().usage),
            primary_call: None,
            must_drop_primary: false,
            control_call: None,
            gap: is_named(record),
            overtaken: false,
            subscribe: false,
            subscriptions_work: true,
            turn_at: now,
            answering: record.question().is_some(),
            answered: false,
            asked_at: Text::default(),
            last_word: last_word
                .filter(|_| policy.mode == Mode::Blocking || experience.habits.keeps_tasks() == Some(false))
                .cloned()
                .map(Box::new),
            doubt: false,
            maybe_started: delivery == Some(Delivery::Doubtful),
            failing_since: None,
            cancel_answered_at: None,
            cancel_failures: 0,
            ended: false,
            notes: 0,
            failures: 0,
            trouble: None,
            misses: 0,
            send_at: now,
            cancel_at: now,
            watch_at: now,
        };
        if delivery == Some(Delivery::Sending) {
            relay.in_doubt(draft, "the gateway stopped while the message was on its way".into(), now);
        }
        relay
    }

    /// How the agent is being driven by now.
    pub fn mode(&self) -> Mode {
        self.policy.mode
    }

    /// Tells whether the agent is believed to stream. Once it is not, this task polls for good.
    pub fn allow_streams(&mut self, allowed: bool) {
        if !allowed && self.policy.mode == Mode::Stream {
            self.policy.mode = Mode::Poll;
        }
    }

    /// Whether a poll, a subscription or a cancel is due.
    pub fn wants_agent(&self, record: &TaskRecord, now: Timestamp) -> bool {
        now >= self.next_cancel(record).min(self.next_watch(record))
    }

    /// The bytes that the view took in and let out.
    pub fn viewed(&self) -> Usage {
        self.recorder.viewed
    }

    /// Whether a message is on its way, whose fate a stop would leave unknown.
    pub fn is_sending(&self) -> bool {
        self.primary_call.is_some_and(|call| !call.has_event && call.kind != CallKind::Subscription)
    }

    /// Until when to let go could lose work: a message on its way, an end that is not yet on record, or a
    /// stream that the task is not known to outlive.
    pub fn needed_until(&self, record: &TaskRecord) -> Option<Timestamp> {
        if self.is_sending() || self.closing.is_some() || self.stream_error.is_some() {
            return Some(NEVER);
        }
        let summary = record.summary();
        if summary.state.is_settled() || self.primary_call.is_none_or(|call| call.kind != CallKind::SendStream) {
            return None;
        }
        match (self.habits.outlives_stream(), self.habits.keeps_tasks()) {
            (Some(false), _) | (_, Some(false)) => Some(NEVER),
            (Some(true), _) => None,
            (None, _) => Some(summary.progress_at + STREAM_IN_USE),
        }
    }

    /// Where the agent has strayed from the specification in this task, beyond what its decoder found.
    pub fn departures(&self) -> Departures {
        self.recorder.departures
    }

    /// Hands over what the task has shown about the agent's habits.
    pub fn take_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    fn observe(&mut self, observation: Observation) {
        if self.habits.learn(observation) {
            self.observations.push(observation);
        }
    }

    /// Whether the agent need not know a task between its turns.
    fn keeps_no_tasks(&self) -> bool {
        self.policy.mode == Mode::Blocking || self.habits.keeps_tasks() == Some(false)
    }

    /// Whether nothing is left to ask of the agent.
    pub fn is_done(&self, record: &TaskRecord) -> bool {
        record.summary().state.is_terminal() && *record.cancel() != Cancel::Owed
    }

    /// Acts on the record and the time. Call until it returns `None`.
    pub fn advance(&mut self, draft: &mut Draft, now: Timestamp, clearance: &Clearance) -> Option<Action> {
        self.write_overdue(draft, now);
        self.expire(draft, now);
        if std::mem::take(&mut self.must_drop_primary) {
            return Some(Action::DropPrimaryCall);
        }
        if std::mem::take(&mut self.must_drop_control) {
            return Some(Action::DropControlCall);
        }
        if let Some(closing) = &self.closing {
            return (now >= self.next_closing_read(closing)).then(|| self.start_control_call(CallKind::Poll));
        }
        if self.is_done(draft.record()) {
            return None;
        }
        if now >= self.next_cancel(draft.record()) {
            return Some(self.start_control_call(CallKind::Cancel));
        }
        if now >= self.next_send(draft.record()) {
            match clearance {
                Clearance::Go if self.control_call == Some(CallKind::Poll) => {
                    self.control_call = None;
                    return Some(Action::DropControlCall);
                }
                Clearance::Go => return Some(self.send(draft, now)),
                Clearance::Blocked(cause) => self.retry_send(draft, cause.clone(), None, now),
                Clearance::Wait => {}
            }
        }
        if now < self.next_watch(draft.record()) {
            return None;
        }
        if self.primary_call.is_none() && std::mem::take(&mut self.subscribe) {
            self.primary_call = Some(PrimaryCall { kind: CallKind::Subscription, has_event: false });
            self.watch_at = now + SILENCE;
            return Some(Action::Call(CallKind::Subscription));
        }
        Some(self.start_control_call(CallKind::Poll))
    }

    fn start_control_call(&mut self, call_kind: CallKind) -> Action {
        (self.control_call, self.overtaken) = (Some(call_kind), false);
        Action::Call(call_kind)
    }

    fn send(&mut self, draft: &mut Draft, now: Timestamp) -> Action {
        draft.write(Change::Sending, now);
        // Only a task that waits for input is sure to have said nothing since its last event.
        let record = draft.record();
        self.gap |= is_named(record) && record.question().is_none_or(|asked| asked.state != TaskState::InputRequired);
        // Without a record to ask, the stream is all there is.
        self.gap &= self.habits.keeps_tasks() != Some(false);
        (self.stream_error, self.stream_was_cut) = (None, false);
        self.answering = record.question().is_some();
        self.turn_at = now;
        let call_kind = if self.policy.mode == Mode::Stream { CallKind::SendStream } else { CallKind::Send };
        self.primary_call = Some(PrimaryCall { kind: call_kind, has_event: false });
        Action::Call(call_kind)
    }
}

fn is_named(record: &TaskRecord) -> bool {
    !record.remote().task_id.is_empty()
}
