//! A follow-up to a task at work, sent beside a stream that the task is not known to outlive.
//!
//! It is a plain call that returns at once, so the stream stays the one source of chunks. An agent may leave the
//! follow-up's output out of that stream, so from then on the task is polled too.

use std::time::Duration;

use super::calls::PrimaryCall;
use super::send::TurnDelivery;
use super::{Relay, SILENCE};
use crate::a2a::{Event, Failure, TaskState, Text};
use crate::tasks::{CallKind, Draft, Remote, TaskRecord, is_usable_id};
use crate::units::Timestamp;

/// The shortest pause between polls beside a stream.
const FASTEST_POLL: Duration = Duration::from_secs(1);

impl Relay {
    /// Whether a send's stream is open, and to close it might stop the task or lose its output.
    pub(super) fn depends_on_stream(&self) -> bool {
        let can_resume = self.habits.outlives_stream() == Some(true) && self.habits.keeps_tasks() != Some(false);
        self.primary_call.kind() == Some(CallKind::SendStream) && !can_resume
    }

    /// Whether the agent may have a follow-up that came after the open stream began.
    pub(super) fn may_have_later_turn(&self) -> bool {
        self.side_send.is_open() || self.watch.has_later_turn || matches!(self.delivery, TurnDelivery::Checking { .. })
    }

    /// When to poll a task whose stream is open, and was last heard now.
    pub(super) fn next_poll_beside_stream(&self, record: &TaskRecord, now: Timestamp) -> Timestamp {
        now + if self.may_have_later_turn() { self.poll_pause(record, now).max(FASTEST_POLL) } else { SILENCE }
    }

    /// The agent answered a side send.
    pub(super) fn on_side_reply(&mut self, draft: &mut Draft, event: Event, extensions: Vec<Text>, now: Timestamp) {
        let (task_id, context_id) = event.ids();
        if !is_usable_id(task_id) || !is_usable_id(context_id) {
            let failure = Failure::Invalid("the agent's answer has a wrong task id".into());
            return self.fail(draft, CallKind::SideSend, failure, now);
        }
        let is_closing = self.closing.as_ref().is_some_and(|closing| closing.ends_task());
        if !is_closing && self.supersedes_stream(draft.record(), &event) {
            self.closing = None;
            self.abandon_finished_stream(draft.record(), now);
            self.primary_call = PrimaryCall::Sending(CallKind::Send);
            self.event(draft, CallKind::Send, event, extensions, now);
            // The driver may still hold the stream.
            self.primary_call = PrimaryCall::Abandoned;
            return;
        }
        self.last_failure = None;
        self.watch.has_later_turn = true;
        self.watch.at = self.next_poll_beside_stream(draft.record(), now);
        if let Event::Message(mut message) = event {
            if self.delivered_with_reply(draft, &mut message, extensions, now) {
                self.recorder.say(draft, message, now);
            }
            return;
        }
        self.delivered(draft, Remote::default(), extensions, false, now);
        // The stream brings what any other snapshot holds, and taking in both would repeat chunks.
        if let Event::Task(task) = event
            && task.status.state.is_terminal()
        {
            self.take_record(draft, task, now);
        }
    }

    /// Whether the task goes on from the answer to a side send, as from that of any plain send.
    fn supersedes_stream(&self, record: &TaskRecord, event: &Event) -> bool {
        if !self.primary_call.is_open() && self.closing.is_none() {
            return true;
        }
        let Event::Task(task) = event else { return false };
        if task.status.state.is_terminal() {
            true
        } else if self.has_no_record() {
            // No poll will show this question.
            task.status.state == TaskState::InputRequired && !self.shows_answered_question(record, &task.status)
        } else {
            !task.id.is_empty() && task.id != record.remote().task_id
        }
    }
}
