//! What a relay makes of the agent's answers.

use std::time::Duration;

use super::{Mode, Relay, SILENCE, is_named};
use crate::a2a::{Event, Failure, Message, Task, TaskState, TaskStatus, Text};
use crate::tasks::{Change, Draft, Reason, Record, Remote, Source, is_usable_id};
use crate::units::Timestamp;

/// How long snapshots may go on showing the question just answered, before it counts as asked again.
const GRACE: Duration = Duration::from_secs(10);
/// The same, for an agent that has visibly taken the answer but not changed its state.
const LONG_GRACE: Duration = Duration::from_secs(300);

impl Relay {
    /// The agent sent an event, or answered a call. `extensions` are those that it activated.
    pub fn event(&mut self, draft: &mut Draft, source: Source, event: Event, extensions: Vec<Text>, now: Timestamp) {
        let on_line = self.line.is_some_and(|line| line.source == source);
        if !on_line && self.aside.take_if(|aside| *aside == source).is_none() {
            return;
        }
        let (task_id, context_id) = event.ids();
        let ours = &draft.record().summary().remote.task_id;
        let usable = is_usable_id(task_id) && is_usable_id(context_id);
        let right_task =
            matches!(event, Event::Message(_)) || if ours.is_empty() { !task_id.is_empty() } else { task_id == ours };
        if !(usable && right_task) {
            if self.is_sending() || !on_line {
                self.fail(
                    draft,
                    source,
                    Failure::Invalid("the agent's answer has a missing or wrong task id".into()),
                    now,
                );
            }
            return;
        }
        (self.failures, self.misses, self.trouble, self.last_word) = (0, 0, None, None);
        match event {
            Event::Task(task) if !on_line => self.answer_aside(draft, source, task, now),
            _ if !on_line => {
                self.fail(draft, source, Failure::Invalid("the agent did not answer with a task".into()), now)
            }
            event => self.hear_line(draft, source, event, extensions, now),
        }
    }

    fn hear_line(&mut self, draft: &mut Draft, source: Source, event: Event, extensions: Vec<Text>, now: Timestamp) {
        let first = self.line.as_mut().is_some_and(|line| !std::mem::replace(&mut line.spoken, true));
        (self.overtaken, self.watch_at) = (true, now + SILENCE);
        if first && source == Source::Subscription {
            if !matches!(event, Event::Task(_)) {
                // Without a snapshot to start from, there is no telling where the chunks belong.
                self.subscriptions_work = false;
                return self.drop_line(draft.record(), now);
            }
        } else if first {
            let (task_id, context_id) = event.ids();
            let mut remote = Remote { task_id: task_id.clone(), context_id: context_id.clone() };
            if let Event::Message(message) = event {
                remote.task_id = Text::default();
                return self.bare_reply(draft, remote, message, extensions, now);
            }
            self.delivered(draft, remote, extensions, false, now);
        }

        let ended_here = draft.state().is_terminal();
        let state = event.status().map(|status| status.state);
        match event {
            _ if ended_here => {}
            Event::Task(task) => {
                self.take_snapshot(draft, task, source == Source::Send && self.policy.mode == Mode::Blocking, now)
            }
            Event::StatusUpdate(update) if self.gap && update.status.state.is_settled() => {
                self.answering = false;
                return self.drop_line(draft.record(), now);
            }
            Event::StatusUpdate(update) => {
                self.answering = false;
                self.note_question(&update.status);
                self.mirror.status(draft, update, now);
            }
            Event::ArtifactUpdate(update) => {
                if !self.mirror.chunk(draft, update, !self.gap, now) {
                    self.subscriptions_work = false;
                    return self.drop_line(draft.record(), now);
                }
            }
            Event::Message(message) => self.mirror.say(draft, message, now),
        }
        Self::note_outcome(draft, state, now);
        if source == Source::Send {
            self.line = None;
            self.gap |= !draft.state().is_settled();
            self.watch_at = now + self.poll_pause(draft.record(), now);
        }
    }

    fn delivered(&mut self, draft: &mut Draft, remote: Remote, extensions: Vec<Text>, bare: bool, now: Timestamp) {
        // Only the first delivery names the task, so later ones need not store the names again.
        let remote = if is_named(draft.record()) { Remote::default() } else { remote };
        draft.write(Change::Delivered { remote, extensions, bare }, now);
        self.answered = true;
        self.next_turn(now);
    }

    pub(super) fn next_turn(&mut self, now: Timestamp) {
        (self.doubt, self.maybe_started, self.failing_since, self.send_at) = (false, false, None, now);
    }

    /// A Message in place of a task ends a new task; to a follow-up, it is one more thing said.
    fn bare_reply(
        &mut self,
        draft: &mut Draft,
        remote: Remote,
        message: Message,
        extensions: Vec<Text>,
        now: Timestamp,
    ) {
        let follow_up = is_named(draft.record());
        let shown = !draft.state().is_terminal() && self.mirror.accepts(draft.record(), &message);
        self.delivered(draft, remote, extensions, shown, now);
        // The reply ends the agent's turn, so a question that it still shows is still open.
        self.answering = false;
        if follow_up {
            self.last_word = (self.policy.mode == Mode::Blocking).then(|| Box::new(message.clone()));
            if shown {
                self.mirror.reply(draft, message, now);
            }
        } else {
            self.complete(draft, message, now);
        }
        self.drop_line(draft.record(), now);
    }

    /// Ends the task with a bare reply, since the agent has no task that could go on.
    pub(super) fn complete(&mut self, draft: &mut Draft, reply: Message, now: Timestamp) {
        self.mirror.complete(draft, reply, now);
        Self::note_outcome(draft, Some(TaskState::Completed), now);
    }

    fn answer_aside(&mut self, draft: &mut Draft, source: Source, task: Task, now: Timestamp) {
        let state = task.status.state;
        if source == Source::Cancel {
            self.cancel_answered_at = Some(now);
            // Some agents leave a cancelled task's stream hanging, so from here on it is polled.
            self.subscriptions_work = false;
            if self.line.is_some() && !self.is_sending() {
                self.drop_line(draft.record(), now);
            }
        }
        if self.doubt {
            self.resolve_doubt(draft, &task, now);
        }
        // An open stream brings the same news in order; a snapshot beside it would repeat chunks.
        let needed = self.line.is_none() || state.is_interrupted() && !self.is_sending();
        if !draft.state().is_terminal() && (state.is_terminal() || needed && !self.overtaken) {
            self.take_snapshot(draft, task, false, now);
            if self.line.is_some() && draft.state().is_settled() {
                self.drop_line(draft.record(), now);
            }
        }
        Self::note_outcome(draft, Some(state), now);
        let at_work = !draft.state().is_settled() && !self.answering && !self.doubt;
        self.subscribe = at_work && self.line.is_none() && self.policy.mode == Mode::Stream && self.subscriptions_work;
        self.watch_at = now + if self.line.is_some() { SILENCE } else { self.poll_pause(draft.record(), now) };
    }

    /// `fresh` says that the snapshot cannot predate the latest turn.
    fn take_snapshot(&mut self, draft: &mut Draft, task: Task, fresh: bool, now: Timestamp) {
        let record = draft.record();
        let undelivered = !record.pending_turns().is_empty();
        let stale = !fresh && self.shows_answered_question(record, &task.status) && {
            let taken = self.line.is_some_and(|line| line.source != Source::Send) || task.status.message.is_none();
            undelivered || now.since(self.turn_at) < if taken { LONG_GRACE } else { GRACE }
        };
        self.answering &= stale;
        self.gap &= stale || task.status.state != TaskState::InputRequired;
        if !stale {
            self.note_question(&task.status);
        }
        self.mirror.snapshot(draft, task, stale, now);
    }

    fn note_question(&mut self, status: &TaskStatus) {
        if status.state.is_interrupted() {
            (self.answered, self.asked_at) = (false, status.timestamp.clone());
        }
    }

    fn shows_answered_question(&self, record: &Record, status: &TaskStatus) -> bool {
        let same = |asked: &TaskStatus| {
            asked.state == status.state
                && match status.message.clone() {
                    Some(message) => Some(self.mirror.clean(message, true)) == asked.message,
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
    fn note_outcome(draft: &mut Draft, state: Option<TaskState>, now: Timestamp) {
        if state.is_some_and(TaskState::is_terminal) {
            draft.write(Change::LateOutcome(state), now);
        }
    }

    /// A stream ended. That says nothing about its task.
    pub fn closed(&mut self, draft: &mut Draft, now: Timestamp) {
        match self.line {
            Some(line) if line.spoken => {
                self.drop_line(draft.record(), now);
                if draft.state() == TaskState::InputRequired {
                    self.watch_at = now + self.poll_pause(draft.record(), now);
                }
            }
            Some(line) => self.failure(
                draft,
                line.source,
                Failure::Interrupted("the agent's stream closed without an event".into()),
                now,
            ),
            None => {}
        }
    }

    pub(super) fn drop_line(&mut self, record: &Record, now: Timestamp) {
        self.hang_up |= self.line.take().is_some();
        self.gap |= record.summary().state != TaskState::InputRequired;
        (self.subscribe, self.watch_at) = (false, now);
    }
}
