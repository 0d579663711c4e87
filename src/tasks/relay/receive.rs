//! What a relay makes of the agent's answers.

use std::sync::Arc;

use super::calls::{ControlCall, PrimaryCall};
use super::cancel::CancelProgress;
use super::send::TurnDelivery;
use super::watch::Subscription;
use super::{Mode, Relay, SILENCE, is_named};
use crate::a2a::{Departure, Event, Failure, Message, Part, Role, StatusUpdate, Task, TaskState, Text};
use crate::tasks::{CallKind, Change, Draft, Entry, Observation, Remote, TaskRecord, is_usable_id};
use crate::units::Timestamp;

impl Relay {
    /// The agent sent an event, or answered a call. `extensions` are those that it activated.
    pub fn event(
        &mut self,
        draft: &mut Draft,
        call_kind: CallKind,
        event: Event,
        extensions: Vec<Text>,
        now: Timestamp,
    ) {
        if self.side_send.finish(call_kind) {
            return self.on_side_reply(draft, event, extensions, now);
        }
        let is_primary = self.primary_call.kind() == Some(call_kind);
        let overtaken = matches!(self.control_call, ControlCall::Open { overtaken: true, .. });
        if !is_primary && !self.control_call.finish(call_kind) {
            return;
        }
        if call_kind == CallKind::List || !self.is_about_our_task(draft.record(), &event, is_primary) {
            if self.primary_call.is_sending() || !is_primary {
                let failure = Failure::Invalid("the agent's answer has a missing or wrong task id".into());
                self.fail(draft, call_kind, failure, now);
            }
            return;
        }
        self.watch.heard(now);
        self.last_failure = None;
        self.follow_up_reply = None;
        self.recorder.saw_context(draft.record(), event.ids().1);
        match event {
            Event::Task(task) if !is_primary => self.on_control_reply(draft, call_kind, task, overtaken, now),
            _ if !is_primary => {
                self.fail(draft, call_kind, Failure::Invalid("the agent did not answer with a task".into()), now)
            }
            Event::Message(message) if self.primary_call.is_sending() && call_kind == CallKind::Send => {
                self.bare_reply(draft, message, extensions, now)
            }
            Event::Message(message) if self.primary_call.is_sending() => {
                self.hold_reply(draft, message, extensions, now)
            }
            event => self.on_primary_event(draft, call_kind, event, extensions, now),
        }
    }

    /// Takes in a snapshot that was read before the relay was made.
    pub fn start_from(&mut self, draft: &mut Draft, task: Task, now: Timestamp) {
        self.observe(Observation::TaskKept);
        self.take_snapshot(draft, CallKind::Poll, task, true, now);
        self.watch.at = now + SILENCE;
    }

    fn is_about_our_task(&self, record: &TaskRecord, event: &Event, is_primary: bool) -> bool {
        let (task_id, context_id) = event.ids();
        if !is_usable_id(task_id) || !is_usable_id(context_id) {
            return false;
        }
        match event {
            Event::Message(_) => true,
            // The answer to a send names the task. One that has ended will not be asked about, and needs no name.
            _ if is_primary && self.primary_call.is_sending() => {
                let has_ended = matches!(event, Event::Task(task) if task.status.state.is_terminal());
                !task_id.is_empty() || is_named(record) || has_ended
            }
            _ => task_id.is_empty() || *task_id == record.remote().task_id,
        }
    }

    fn on_primary_event(
        &mut self,
        draft: &mut Draft,
        call_kind: CallKind,
        event: Event,
        extensions: Vec<Text>,
        now: Timestamp,
    ) {
        if let ControlCall::Open { overtaken, .. } = &mut self.control_call {
            *overtaken = true;
        }
        // Only a poll can confirm a follow-up in doubt, so events do not put it off.
        if !matches!(self.delivery, TurnDelivery::Checking { .. }) {
            self.watch.at = self.next_poll_beside_stream(draft.record(), now);
        }
        let remote = |event: &Event| Remote { task_id: event.ids().0.clone(), context_id: event.ids().1.clone() };
        let opens_subscription = matches!(self.primary_call, PrimaryCall::Subscribing);
        match std::mem::replace(&mut self.primary_call, PrimaryCall::Answered(call_kind)) {
            // Without a snapshot to start from, there is no telling where the chunks belong.
            PrimaryCall::Subscribing if !matches!(event, Event::Task(_)) => {
                return self.poll_for_good(draft.record(), now);
            }
            PrimaryCall::Sending(_) => self.delivered(draft, remote(&event), extensions, false, now),
            PrimaryCall::Replying(reply) => self.begin_task_after(draft, *reply, remote(&event), now),
            _ => {}
        }
        let Some(event) = self.on_trailing_event(draft, event, now) else { return };
        if !opens_subscription {
            self.stream_error = None;
        }

        let state = event.status().map(|status| status.state);
        if let Some(state) = state {
            self.observe_state_after_cut(draft.record(), state, now);
        }
        match event {
            _ if draft.state().is_terminal() => {}
            Event::Task(task) => {
                let fresh = call_kind == CallKind::Send && self.policy.mode == Mode::Blocking;
                self.take_snapshot(draft, call_kind, task, fresh, now);
            }
            Event::StatusUpdate(update) if self.watch.needs_snapshot && update.status.state.is_settled() => {
                self.question.may_still_show = false;
                return self.abandon_primary_call(draft.record(), now);
            }
            // The follow-up may have answered this question already, which the agent's record will show.
            Event::StatusUpdate(update)
                if update.status.state == TaskState::InputRequired
                    && self.may_have_later_turn()
                    && self.habits.keeps_tasks() == Some(true) =>
            {
                self.question.may_still_show = false;
                return self.abandon_finished_stream(draft.record(), now);
            }
            Event::StatusUpdate(update) => {
                self.question.is_confirmed = false;
                if self.is_conclusive(draft.record(), &update) {
                    self.take_status(draft, update, now);
                } else {
                    self.close_stream(update, now);
                }
            }
            Event::ArtifactUpdate(update) => {
                if !self.recorder.chunk(draft, update, !self.watch.needs_snapshot, now) {
                    return self.poll_for_good(draft.record(), now);
                }
            }
            Event::Message(message) => self.recorder.message(draft, message, now),
        }
        Self::note_outcome(draft, state, now);
        if call_kind == CallKind::Send {
            self.primary_call = PrimaryCall::None;
            self.watch.needs_snapshot |= !draft.state().is_settled();
            self.watch.at = now + self.poll_pause(draft.record(), now);
        }
    }

    fn poll_for_good(&mut self, record: &TaskRecord, now: Timestamp) {
        self.watch.subscription = Subscription::Never;
        if self.primary_call.is_open() && !self.primary_call.is_sending() {
            self.abandon_primary_call(record, now);
        }
    }

    pub(super) fn take_status(&mut self, draft: &mut Draft, update: StatusUpdate, now: Timestamp) {
        self.question.see(&update.status);
        self.recorder.status(draft, update, now);
    }

    fn on_control_reply(
        &mut self,
        draft: &mut Draft,
        call_kind: CallKind,
        mut task: Task,
        overtaken: bool,
        now: Timestamp,
    ) {
        let state = task.status.state;
        if call_kind == CallKind::Cancel {
            self.cancel = CancelProgress::answered(draft.record(), now);
        } else {
            self.watch.closing_read_missed = false;
            self.observe(Observation::TaskKept);
        }
        // A question that the stream has overtaken is not taken in, so the task has to be read again.
        if !(overtaken && state.is_interrupted()) {
            self.refresh.finish(now);
        }
        if self.closing.is_some() {
            return self.take_record(draft, task, now);
        }
        self.observe_state_after_cut(draft.record(), state, now);
        if let (Some(failed), TaskState::Failed) = (&self.stream_error, state) {
            let cause = || Message::new(Role::Agent, vec![Part::text(&failed.error.message)]);
            task.status.message.get_or_insert_with(cause);
        }
        if call_kind == CallKind::Cancel {
            // Some agents leave a cancelled task's stream hanging.
            self.poll_for_good(draft.record(), now);
        }
        self.review_follow_up(draft, &task, now);
        // An open stream brings the same changes in order; a snapshot beside it would repeat chunks.
        let is_needed = !self.is_sending() && (!self.primary_call.is_open() || state.is_interrupted());
        if !draft.state().is_terminal() && (state.is_terminal() || is_needed && !overtaken) {
            let version = draft.record().summary().version;
            self.take_snapshot(draft, call_kind, task, false, now);
            let is_change = |entry: &Arc<Entry>| {
                entry.seq > version && (entry.change.is_event() || matches!(entry.change, Change::Said(_)))
            };
            self.review_stream_error(self.stream_error.is_some() && draft.pending().iter().any(is_change), now);
            if self.primary_call.is_open() && draft.state().is_settled() {
                self.abandon_primary_call(draft.record(), now);
            }
        }
        Self::note_outcome(draft, Some(state), now);
        self.plan_watch(draft.record(), now);
    }

    /// `fresh` says that the snapshot cannot predate the latest turn.
    fn take_snapshot(&mut self, draft: &mut Draft, call_kind: CallKind, task: Task, fresh: bool, now: Timestamp) {
        let Some(task) = self.close_empty(draft, call_kind, task, now) else { return };
        if call_kind == CallKind::Poll && self.lags_behind_question(draft.record(), &task.status, now) {
            self.recorder.departures.insert(Departure::StaleRecord);
            return;
        }
        let stale = !fresh && self.is_stale(draft.record(), &task.status, now);
        if !stale {
            self.watch.needs_snapshot &= task.status.state != TaskState::InputRequired;
            self.question.is_confirmed = call_kind == CallKind::Poll;
            self.question.see(&task.status);
        }
        self.recorder.snapshot(draft, task, stale, now);
    }

    /// Records how a task that has ended here ended at the agent.
    pub(super) fn note_outcome(draft: &mut Draft, state: Option<TaskState>, now: Timestamp) {
        if state.is_some_and(TaskState::is_terminal) {
            draft.write(Change::LateOutcome(state), now);
        }
    }

    /// A stream ended. That says nothing about its task.
    pub fn closed(&mut self, draft: &mut Draft, now: Timestamp) {
        match (&self.primary_call, self.primary_call.kind()) {
            (_, None) => {}
            (PrimaryCall::Replying(_), _) => {
                self.observe(Observation::ClosedAfterReply);
                self.finish_reply(draft, now);
            }
            (PrimaryCall::Answered(_), _) => {
                self.abandon_primary_call(draft.record(), now);
                if draft.state() == TaskState::InputRequired {
                    self.watch.at = now + self.poll_pause(draft.record(), now);
                }
            }
            (_, Some(call_kind)) => {
                let failure = Failure::Interrupted("the agent's stream closed without an event".into());
                self.fail(draft, call_kind, failure, now);
            }
        }
    }
}
