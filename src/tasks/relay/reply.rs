//! A Message in place of a task.
//!
//! A2A lets a stream hold one and no more. Some agents send theirs in chunks, or go on to begin a task,
//! so in a stream it counts only when the stream has ended.

use std::time::Duration;

use super::calls::PrimaryCall;
use super::{Relay, SILENCE, is_named};
use crate::a2a::{Departure, Message, Part, TaskState, Text};
use crate::tasks::chunks::{ChunkedMessage, held_size};
use crate::tasks::{CallKind, Draft, Observation, Remote};
use crate::units::Timestamp;

/// How long a stream that stays open after one Message is read on, until the agent's habit is known.
const STREAM_END_TIMEOUT: Duration = Duration::from_secs(3);
/// The same, at an agent that leaves such streams open and has never said more in one.
const SHORT_STREAM_END_TIMEOUT: Duration = Duration::from_millis(250);

/// The Messages that a stream has begun with.
pub(super) struct BareReply {
    /// One for each id.
    messages: Vec<ChunkedMessage>,
    extensions: Vec<Text>,
    /// When they count as the whole reply.
    pub until: Timestamp,
}

impl BareReply {
    /// Whether it is one message, as A2A would have it.
    pub fn is_single(&self) -> bool {
        matches!(&self.messages[..], [only] if !only.is_chunked())
    }
}

impl Relay {
    /// Holds a Message that a stream has begun with, or one that follows such.
    pub(super) fn hold_reply(&mut self, draft: &mut Draft, message: Message, extensions: Vec<Text>, now: Timestamp) {
        let (mut reply, time_limit) = match self.take_reply() {
            Some(reply) => (reply, SILENCE),
            None => (Box::new(BareReply { messages: Vec::new(), extensions, until: now }), self.first_reply_wait()),
        };
        reply.until = now + time_limit;
        let size = match reply.messages.last_mut().filter(|last| *last.id() == message.message_id) {
            Some(last) => held_size(&last.push(message)),
            None => {
                let size = message.size() + held_size(&[]);
                reply.messages.push(ChunkedMessage::new(message));
                size
            }
        };
        self.primary_call = PrimaryCall::Replying(reply);
        if !self.recorder.may_hold(draft, size, now) {
            self.abandon_primary_call(draft.record(), now);
        }
    }

    fn first_reply_wait(&self) -> Duration {
        match self.habits.closes_after_reply() {
            Some(true) => SILENCE,
            Some(false) if !self.habits.has_partial_streams() => SHORT_STREAM_END_TIMEOUT,
            Some(false) | None => STREAM_END_TIMEOUT,
        }
    }

    fn take_reply(&mut self) -> Option<Box<BareReply>> {
        match std::mem::replace(&mut self.primary_call, PrimaryCall::Sending(CallKind::SendStream)) {
            PrimaryCall::Replying(reply) => Some(reply),
            other => {
                self.primary_call = other;
                None
            }
        }
    }

    /// The stream went on to begin a task, so the Messages were said inside it.
    pub(super) fn begin_task_after(&mut self, draft: &mut Draft, reply: BareReply, remote: Remote, now: Timestamp) {
        self.observe(Observation::StreamWasPartial);
        self.delivered(draft, remote, reply.extensions, false, now);
        for message in reply.messages {
            self.recorder.message(draft, message.whole(), now);
        }
    }

    /// Takes the held Messages for the agent's reply.
    pub(super) fn finish_reply(&mut self, draft: &mut Draft, now: Timestamp) {
        let Some(reply) = self.take_reply() else { return };
        let is_single = reply.is_single();
        let BareReply { messages, extensions, .. } = *reply;
        let mut messages: Vec<_> = messages.into_iter().map(ChunkedMessage::whole).collect();
        if messages.len() > 1 && self.recorder.is_echo(draft.record(), &messages[0]) {
            messages.remove(0);
        }
        if !is_single {
            self.observe(Observation::StreamWasPartial);
            self.recorder.departures.insert(Departure::MessageChunks);
        }
        let Some(message) = ChunkedMessage::join_all(messages) else { return };
        self.bare_reply(draft, message, extensions, now);
    }

    /// A Message in place of a task ends a new task; to a follow-up, it is one more thing said.
    pub(super) fn bare_reply(
        &mut self,
        draft: &mut Draft,
        mut message: Message,
        extensions: Vec<Text>,
        now: Timestamp,
    ) {
        let follow_up = is_named(draft.record());
        let shown = self.delivered_with_reply(draft, &mut message, extensions, now);
        if follow_up {
            self.follow_up_reply = self.keeps_no_tasks().then(|| Box::new(message.clone()));
            if shown {
                self.recorder.say(draft, message, now);
            }
        } else {
            self.complete(draft, message, now);
        }
        self.abandon_primary_call(draft.record(), now);
    }

    /// Records that the agent answered the turn with a Message, and says whether the caller is to be shown it.
    pub(super) fn delivered_with_reply(
        &mut self,
        draft: &mut Draft,
        message: &mut Message,
        extensions: Vec<Text>,
        now: Timestamp,
    ) -> bool {
        if message.parts.is_empty() {
            message.parts.push(Part::text(""));
        }
        let shown = !draft.state().is_terminal() && self.recorder.accepts(draft.record(), message);
        let remote = Remote { task_id: Text::default(), context_id: message.context_id.clone() };
        self.delivered(draft, remote, extensions, shown, now);
        // The reply ends the agent's turn, so a question that it still shows is still open.
        self.question.may_still_show = false;
        shown
    }

    /// Ends the task with a bare reply, since the agent has no task that could go on.
    pub(super) fn complete(&mut self, draft: &mut Draft, reply: Message, now: Timestamp) {
        self.recorder.complete(draft, reply, now);
        Self::note_outcome(draft, Some(TaskState::Completed), now);
    }
}
