//! What a relay makes of the agent's answers.

use std::sync::Arc;
use std::time::Duration;

use super::{Mode, Relay, SILENCE, is_named};
use crate::a2a::{Departure, Event, Failure, Message, Part, Role, StatusUpdate, Task, TaskState, TaskStatus, Text};
use crate::tasks::{CallKind, Cancel, Change, Draft, Entry, Observation, Reason, Remote, TaskRecord, is_usable_id};
use crate::units::Timestamp;

/// How long snapshots may go on showing the question just answered, before it counts as asked again.
const GRACE: Duration = Duration::from_secs(10);
/// The same, for an agent that has visibly taken the answer but not changed its state.
const LONG_GRACE: Duration = Duration::from_secs(300);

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
        let is_primary = self.primary_call.is_some_and(|call| call.kind == call_kind);
        if !is_primary && self.control_call.take_if(|call| *call == call_kind).is_none() {
            return;
        }
        if !self.is_about_our_task(draft.record(), &event, is_primary) {
            if self.is_sending() || !is_primary {
                let failure = Failure::Invalid("the agent's answer has a missing or wrong task id".into());
                self.fail(draft, call_kind, failure, now);
            }
            return;
        }
        (self.failures, self.misses, self.trouble, self.last_word) = (0, 0, None, None);
        self.recorder.saw_context(draft.record(), event.ids().1);
        match event {
            Event::Task(task) if !is_primary => self.on_control_reply(draft, call_kind, task, now),
            _ if !is_primary => {
                self.fail(draft, call_kind, Failure::Invalid("the agent did not answer with a task".into()), now)
            }
            Event::Message(message) if self.is_sending() && call_kind == CallKind::Send => {
                self.bare_reply(draft, message, extensions, now)
            }
            Event::Message(message) if self.is_sending() => self.hold_reply(draft, message, extensions, now),
            event => self.on_primary_event(draft, call_kind, event, extensions, now),
        }
    }

    /// Takes in a snapshot that was read before the relay was made.
    pub fn start_from(&mut self, draft: &mut Draft, task: Task, now: Timestamp) {
        self.observe(Observation::TaskKept);
        self.take_snapshot(draft, CallKind::Poll, task, true, now);
        self.watch_at = now + SILENCE;
    }

    fn is_about_our_task(&self, record: &TaskRecord, event: &Event, is_primary: bool) -> bool {
        let (task_id, context_id) = event.ids();
        if !is_usable_id(task_id) || !is_usable_id(context_id) {
            return false;
        }
        match event {
            Event::Message(_) => true,
            // The answer to a send names the task. One that has ended will not be asked about, and needs no name.
            _ if is_primary && self.is_sending() => {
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
        let first = self.primary_call.as_mut().is_some_and(|call| !std::mem::replace(&mut call.has_event, true));
        (self.overtaken, self.watch_at) = (true, now + SILENCE);
        if first && call_kind == CallKind::Subscription {
            if !matches!(event, Event::Task(_)) {
                // Without a snapshot to start from, there is no telling where the chunks belong.
                self.subscriptions_work = false;
                return self.drop_primary_call(draft.record(), now);
            }
        } else if first {
            let (task_id, context_id) = event.ids();
            let remote = Remote { task_id: task_id.clone(), context_id: context_id.clone() };
            let (leading, extensions) = self.take_leading_messages().unwrap_or((Vec::new(), extensions));
            self.delivered(draft, remote, extensions, false, now);
            leading.into_iter().for_each(|message| self.recorder.message(draft, message, now));
        }
        let Some(event) = self.on_trailing_event(draft, event, now) else { return };
        if !(first && call_kind == CallKind::Subscription) {
            self.stream_error = None;
        }

        let ended_here = draft.state().is_terminal();
        let state = event.status().map(|status| status.state);
        match event {
            _ if ended_here => {}
            Event::Task(task) => {
                let fresh = call_kind == CallKind::Send && self.policy.mode == Mode::Blocking;
                self.take_snapshot(draft, call_kind, task, fresh, now);
            }
            Event::StatusUpdate(update) if self.gap && update.status.state.is_settled() => {
                self.answering = false;
                return self.drop_primary_call(draft.record(), now);
            }
            Event::StatusUpdate(update) => {
                self.question_confirmed = false;
                if self.is_conclusive(draft.record(), &update) {
                    self.take_status(draft, update, now);
                } else {
                    self.close_stream(update, now);
                }
            }
            Event::ArtifactUpdate(update) => {
                if !self.recorder.chunk(draft, update, !self.gap, now) {
                    self.subscriptions_work = false;
                    return self.drop_primary_call(draft.record(), now);
                }
            }
            Event::Message(message) => self.recorder.message(draft, message, now),
        }
        Self::note_outcome(draft, state, now);
        if call_kind == CallKind::Send {
            self.primary_call = None;
            self.gap |= !draft.state().is_settled();
            self.watch_at = now + self.poll_pause(draft.record(), now);
        }
    }

    pub(super) fn take_status(&mut self, draft: &mut Draft, update: StatusUpdate, now: Timestamp) {
        self.answering = false;
        self.note_question(&update.status);
        self.recorder.status(draft, update, now);
    }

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
        self.answered = true;
        self.next_turn(now);
    }

    pub(super) fn next_turn(&mut self, now: Timestamp) {
        (self.doubt, self.maybe_started, self.failing_since, self.send_at) = (false, false, None, now);
    }

    fn on_control_reply(&mut self, draft: &mut Draft, call_kind: CallKind, mut task: Task, now: Timestamp) {
        let state = task.status.state;
        self.unreadable_since = None;
        if call_kind == CallKind::Poll {
            self.observe(Observation::TaskKept);
        }
        if self.closing.is_some() {
            if call_kind == CallKind::Cancel {
                self.cancel_answered_at = Some(now);
            }
            return self.take_record(draft, task, now);
        }
        if state.is_settled() && std::mem::take(&mut self.stream_was_cut) && *draft.record().cancel() == Cancel::No {
            match state {
                TaskState::Canceled => self.observe(Observation::StoppedWithStream),
                TaskState::Failed | TaskState::Rejected => {}
                _ => self.observe(Observation::OutlivedStream),
            }
        }
        if let Some(failed) = self.stream_error.as_ref().filter(|_| state == TaskState::Failed) {
            let cause = || Message::new(Role::Agent, vec![Part::text(&failed.error.message)]);
            task.status.message.get_or_insert_with(cause);
        }
        if call_kind == CallKind::Cancel {
            self.cancel_answered_at = Some(now);
            // Some agents leave a cancelled task's stream hanging, so from here on it is polled.
            self.subscriptions_work = false;
            if self.primary_call.is_some() && !self.is_sending() {
                self.drop_primary_call(draft.record(), now);
            }
        }
        if self.doubt {
            self.resolve_doubt(draft, &task, now);
        }
        // An open stream brings the same changes in order; a snapshot beside it would repeat chunks.
        let needed = self.primary_call.is_none() || state.is_interrupted() && !self.is_sending();
        if !draft.state().is_terminal() && (state.is_terminal() || needed && !self.overtaken) {
            let version = draft.record().summary().version;
            self.take_snapshot(draft, call_kind, task, false, now);
            let is_change = |entry: &Arc<Entry>| {
                entry.seq > version && (entry.change.is_event() || matches!(entry.change, Change::Said(_)))
            };
            self.review_stream_error(self.stream_error.is_some() && draft.pending().iter().any(is_change), now);
            if self.primary_call.is_some() && draft.state().is_settled() {
                self.drop_primary_call(draft.record(), now);
            }
        }
        Self::note_outcome(draft, Some(state), now);
        let at_work = !draft.state().is_settled() && !self.answering && !self.doubt;
        self.subscribe =
            at_work && self.primary_call.is_none() && self.policy.mode == Mode::Stream && self.subscriptions_work;
        self.watch_at = now + if self.primary_call.is_some() { SILENCE } else { self.poll_pause(draft.record(), now) };
    }

    /// `fresh` says that the snapshot cannot predate the latest turn.
    fn take_snapshot(&mut self, draft: &mut Draft, call_kind: CallKind, task: Task, fresh: bool, now: Timestamp) {
        let Some(task) = self.close_empty(draft, call_kind, task, now) else { return };
        let record = draft.record();
        let is_at_work = !task.status.state.is_settled();
        if call_kind == CallKind::Poll
            && is_at_work
            && draft.state() == TaskState::InputRequired
            && !self.question_confirmed
        {
            // The agent asked in its stream, and never stored that.
            self.recorder.departures.insert(Departure::StaleRecord);
            return;
        }
        let undelivered = !record.pending_turns().is_empty();
        let stale = !fresh && self.shows_answered_question(record, &task.status) && {
            let taken =
                self.primary_call.is_some_and(|call| call.kind != CallKind::Send) || task.status.message.is_none();
            undelivered || now.since(self.turn_at) < if taken { LONG_GRACE } else { GRACE }
        };
        self.answering &= stale;
        self.gap &= stale || task.status.state != TaskState::InputRequired;
        if !stale {
            self.question_confirmed = call_kind == CallKind::Poll;
            self.note_question(&task.status);
        }
        self.recorder.snapshot(draft, task, stale, now);
    }

    fn note_question(&mut self, status: &TaskStatus) {
        if status.state.is_interrupted() {
            (self.answered, self.asked_at) = (false, status.timestamp.clone());
        }
    }

    fn shows_answered_question(&self, record: &TaskRecord, status: &TaskStatus) -> bool {
        let same = |asked: &TaskStatus| {
            asked.state == status.state
                && match status.message.clone() {
                    Some(message) => Some(self.recorder.clean(message, true)) == asked.message,
                    // The official SDKs move the question to the history, and leave the state and its time.
                    None => {
                        self.asked_at.is_empty() || status.timestamp.is_empty() || status.timestamp == self.asked_at
                    }
                }
        };
        (self.answering || !record.pending_turns().is_empty()) && record.question().is_some_and(same)
    }

    /// Judges from a snapshot whether a follow-up whose answer was lost has arrived.
    fn resolve_doubt(&mut self, draft: &mut Draft, task: &Task, now: Timestamp) {
        let record = draft.record();
        let Some(turn) = record.pending_turns().first() else { return };
        let id = record.upstream_message_id(turn.turn());
        let moved_on = record.question().is_some() && !self.shows_answered_question(record, &task.status);
        if moved_on || task.history.iter().any(|message| message.message_id == id) {
            self.delivered(draft, Remote::default(), Vec::new(), false, now);
        } else if now.since(self.turn_at) >= GRACE && !task.status.state.is_terminal() {
            self.doubt = false;
            draft.end(Reason::OutcomeUnknown, "A follow-up may or may not have reached the agent.", now);
        }
    }

    /// Records how a task that has ended here ended at the agent.
    pub(super) fn note_outcome(draft: &mut Draft, state: Option<TaskState>, now: Timestamp) {
        if state.is_some_and(TaskState::is_terminal) {
            draft.write(Change::LateOutcome(state), now);
        }
    }

    /// A stream ended. That says nothing about its task.
    pub fn closed(&mut self, draft: &mut Draft, now: Timestamp) {
        match self.primary_call {
            Some(_) if self.bare_reply.is_some() => {
                self.observe(Observation::ClosedAfterReply);
                self.finish_reply(draft, now);
            }
            Some(call) if call.has_event => {
                self.drop_primary_call(draft.record(), now);
                if draft.state() == TaskState::InputRequired {
                    self.watch_at = now + self.poll_pause(draft.record(), now);
                }
            }
            Some(call) => self.failure(
                draft,
                call.kind,
                Failure::Interrupted("the agent's stream closed without an event".into()),
                now,
            ),
            None => {}
        }
    }

    pub(super) fn drop_primary_call(&mut self, record: &TaskRecord, now: Timestamp) {
        let call = self.primary_call.take();
        self.must_drop_primary |= call.is_some();
        // A stream that has told how the turn ends has missed nothing.
        if self.closing.is_none() {
            let state = record.summary().state;
            self.gap |= state != TaskState::InputRequired;
            self.stream_was_cut |=
                !state.is_settled() && call.is_some_and(|call| call.has_event && call.kind == CallKind::SendStream);
        }
        (self.subscribe, self.watch_at) = (false, now);
    }
}
