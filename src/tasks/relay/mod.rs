//! The conversation with a remote agent, as a state machine.
//!
//! The driver feeds in what the agent says ([`Relay::event`], [`Relay::failure`],
//! [`Relay::closed`]), calls [`Relay::advance`] until it has nothing more to ask, commits the
//! draft, and only then carries out the actions. A relay is rebuilt from the record alone, so
//! recovery is no special case.
//!
//! At most three calls are in flight: a *primary call* (a send or a stream), a *control call* (a poll, a listing
//! or a cancel), and a *side send* (a follow-up beside a stream that has to stay open).
//!
//! | Question | State | Files |
//! |---|---|---|
//! | What is in flight? | `PrimaryCall`, `ControlCall`, `SideSend` | `calls`, `request` |
//! | Does the agent have the message? | `TurnDelivery` | `send`, `side_send`, `doubt`, `search` |
//! | What does the agent say? | `Question` | `receive`, `reply`, `question`, `failure` |
//! | When is the task read next? | `Watch` | `watch`, `schedule` |
//! | Has the turn ended, with nothing missing? | `Closing`, `StreamError` | `close`, `stream_error` |
//! | Must the task stop? | `CancelProgress`, `Refresh` | `cancel`, `deadline` |

mod calls;
mod cancel;
mod close;
mod deadline;
mod doubt;
mod failure;
mod question;
mod receive;
mod reply;
mod request;
mod schedule;
mod search;
mod send;
mod side_send;
mod stream_error;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use self::calls::{ControlCall, PrimaryCall, SideSend};
use self::cancel::CancelProgress;
use self::close::Closing;
use self::deadline::Refresh;
use self::question::Question;
use self::send::TurnDelivery;
use self::stream_error::StreamError;
use self::watch::{SendStream, Watch};
use super::recorder::OutputRecorder;
use super::{CallKind, Cancel, Delivery, Draft, Habits, Observation, OutputFilter, TaskRecord, Usage};
use crate::a2a::{Departures, Message};
use crate::units::Timestamp;

const NEVER: Timestamp = Timestamp(i64::MAX);

/// How long an open stream may be silent before a poll checks that its task is still alive.
const SILENCE: Duration = Duration::from_secs(20);
/// How long a failure has to last before it is more than a rollout or a restart at the agent.
const SHORT_OUTAGE: Duration = Duration::from_secs(15);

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
    /// For how long the agent's pinned card says that it detects an identical message as a repeat.
    pub repeat_window: Option<Duration>,
    pub max_size: usize,
    /// The agent's ids are translated wherever they appear, as they must be for a caller.
    pub hides_ids: bool,
}

/// What is known of the agent when a task is taken up.
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownHabits {
    pub habits: Habits,
    /// The task is one of the sample whose stream is checked against the agent's record, whatever the habits say.
    pub sampled: bool,
}

/// Whether a send may leave now.
#[derive(Clone, Debug, PartialEq)]
pub enum SendPermission {
    Go,
    /// Not yet, through no fault of the agent. The driver advances again when that changes.
    Wait,
    /// The agent cannot be dialled, for this cause.
    Blocked(String),
}

/// What the driver is to do, once the draft is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make this call. It replaces the primary call, the control call or the side send, as its kind says.
    Call(CallKind),
    /// Drop the primary call.
    DropPrimaryCall,
    /// Drop the control call.
    DropControlCall,
}

/// The state of the conversation that need not survive a crash.
pub struct Relay {
    policy: Policy,
    /// A message that was first sent before this time is outside the repeat window.
    repeatable_since: Timestamp,
    habits: Habits,
    sampled: bool,
    /// What this task has shown about the habits, until the driver takes it.
    observations: Vec<Observation>,
    recorder: OutputRecorder,
    primary_call: PrimaryCall,
    control_call: ControlCall,
    side_send: SideSend,
    delivery: TurnDelivery,
    question: Question,
    watch: Watch,
    cancel: CancelProgress,
    refresh: Refresh,
    closing: Option<Box<Closing>>,
    stream_error: Option<Box<StreamError>>,
    /// The bare reply to a follow-up at an agent that may keep no tasks. It completes the task if there is none.
    follow_up_reply: Option<Box<Message>>,
    /// Why the latest send or poll failed, until the agent answers.
    last_failure: Option<String>,
    /// How many failed calls are in the timeline.
    notes: u8,
    /// When the driver was to advance next. If it comes much later, the gateway stood still.
    due_at: Timestamp,
}

impl Relay {
    /// Takes up a task, new or stored.
    pub fn new(
        draft: &mut Draft,
        policy: Policy,
        known: KnownHabits,
        output_filter: Option<Box<dyn OutputFilter>>,
        now: Timestamp,
    ) -> Self {
        let record = draft.record();
        let delivery = record.pending_turns().first().map(|turn| turn.delivery);
        let mut relay = Self {
            policy,
            repeatable_since: Timestamp(0),
            habits: known.habits,
            sampled: known.sampled,
            observations: Vec::new(),
            recorder: OutputRecorder::new(output_filter, policy.max_size, policy.hides_ids, record.summary().usage),
            primary_call: PrimaryCall::None,
            control_call: ControlCall::None,
            side_send: SideSend::None,
            delivery: TurnDelivery::new(delivery == Some(Delivery::Doubtful), now),
            question: Question::new(record, now),
            watch: Watch::new(record, policy.mode, now),
            cancel: CancelProgress::new(now),
            refresh: Refresh::Idle,
            closing: None,
            stream_error: None,
            follow_up_reply: None,
            last_failure: None,
            notes: 0,
            due_at: NEVER,
        };
        if relay.keeps_no_tasks() && record.question().is_some() {
            relay.follow_up_reply = record.turns().last().and_then(|turn| turn.reply()).cloned().map(Box::new);
        }
        if delivery == Some(Delivery::Sending) && !relay.is_done(record) {
            relay.in_doubt(draft, "the gateway stopped while the message was on its way".into(), now);
        }
        relay
    }

    /// How the agent is being driven by now.
    #[cfg(test)]
    fn mode(&self) -> Mode {
        self.policy.mode
    }

    /// Tells whether the agent is believed to stream. Once it is not, this task polls for good.
    pub fn allow_streams(&mut self, allowed: bool) {
        if !allowed && self.policy.mode == Mode::Stream {
            self.policy.mode = Mode::Poll;
            // A stored task may never have had a stream.
            self.watch.send_stream = SendStream::NotCut;
        }
    }

    /// Limits the repeat window to messages that were first sent at `since` or later.
    pub fn allow_repeats(&mut self, since: Timestamp) {
        self.repeatable_since = since;
    }

    /// Whether a poll, a subscription, a listing or a cancel is due.
    pub fn wants_agent(&self, record: &TaskRecord, now: Timestamp) -> bool {
        now >= self.next_cancel(record).min(self.next_watch(record)).min(self.next_listing())
    }

    /// The bytes that the view took in and let out.
    pub fn viewed(&self) -> Usage {
        self.recorder.viewed
    }

    /// Whether a message is on its way, whose fate a stop would leave unknown.
    pub fn is_sending(&self) -> bool {
        self.primary_call.is_sending() || self.side_send.is_open()
    }

    /// Until when to let go could lose work: a message on its way, an end that is not yet on record, or a
    /// stream that the task is not known to outlive.
    pub fn needed_until(&self, record: &TaskRecord) -> Option<Timestamp> {
        let needs_stream = self.depends_on_stream() && !record.summary().state.is_settled();
        let is_needed = self.is_sending() || self.closing.is_some() || self.stream_error.is_some() || needs_stream;
        is_needed.then_some(NEVER)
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

    /// Whether the agent has no record of the task to show, as far as is known.
    fn has_no_record(&self) -> bool {
        self.habits.keeps_tasks().map_or(self.watch.closing_read_missed, |keeps| !keeps)
    }

    /// Whether the agent need not know a task between its turns.
    fn keeps_no_tasks(&self) -> bool {
        self.policy.mode == Mode::Blocking || self.has_no_record()
    }

    /// Whether nothing is left to ask of the agent.
    pub fn is_done(&self, record: &TaskRecord) -> bool {
        record.summary().state.is_terminal() && *record.cancel() != Cancel::Owed
    }

    /// Acts on the record and the time. Call until it returns `None`.
    pub fn advance(&mut self, draft: &mut Draft, now: Timestamp, permission: &SendPermission) -> Option<Action> {
        self.discount_downtime(now);
        self.write_overdue(draft, now);
        self.expire(draft, now);
        let action = self.next_action(draft, now, permission);
        self.due_at = if action.is_none() { self.wake_at(draft.record(), now) } else { NEVER };
        action
    }

    fn next_action(&mut self, draft: &mut Draft, now: Timestamp, permission: &SendPermission) -> Option<Action> {
        if let Some(action) = self.take_abandoned_call() {
            return Some(action);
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
        if now >= self.next_send(draft.record())
            && let Some(action) = self.try_send(draft, permission, now)
        {
            return Some(action);
        }
        if now >= self.next_listing() {
            return Some(self.start_control_call(CallKind::List));
        }
        (now >= self.next_watch(draft.record())).then(|| self.start_watching(now))
    }
}

/// Whether the agent has returned its own id for the task.
fn is_named(record: &TaskRecord) -> bool {
    !record.remote().task_id.is_empty()
}
