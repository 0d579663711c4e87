//! What a relay makes of the agent's answers.

use std::time::Duration;

use super::{Mode, Relay, SILENCE, is_named};
use crate::a2a::{Error, ErrorKind, Event, Failure, Message, StatusUpdate, Task, TaskState, TaskStatus, Text};
use crate::tasks::{Cancel, Change, Draft, Reason, Record, Remote, Source, is_usable_id};
use crate::units::{Span, Timestamp};

/// How long snapshots may go on showing the question just answered, before it counts as asked again.
const GRACE: Duration = Duration::from_secs(10);
/// The same, for an agent that has visibly taken the answer but not changed its state.
const LONG_GRACE: Duration = Duration::from_secs(300);
/// How many polls in a row must miss a task before it is lost: an agent may store it late.
const MISSES: u32 = 3;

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
        (self.failures, self.misses, self.trouble) = (0, 0, None);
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
        self.next_turn(now);
    }

    fn next_turn(&mut self, now: Timestamp) {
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
        let shown = !draft.state().is_terminal() && self.mirror.accepts(&message);
        self.delivered(draft, remote, extensions, shown, now);
        if !follow_up {
            let status = TaskStatus::new(TaskState::Completed, Some(message));
            self.mirror.status(draft, StatusUpdate { status, ..StatusUpdate::default() }, now);
            Self::note_outcome(draft, Some(TaskState::Completed), now);
        } else if shown {
            self.mirror.reply(draft, message, now);
        }
        self.drop_line(draft.record(), now);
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
        let stream_is_stuck = state.is_interrupted() && !self.overtaken && !self.is_sending();
        if !draft.state().is_terminal() && (state.is_terminal() || self.line.is_none() || stream_is_stuck) {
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
        self.mirror.snapshot(draft, task, stale, now);
    }

    fn shows_answered_question(&self, record: &Record, status: &TaskStatus) -> bool {
        let same = |asked: &TaskStatus| {
            // The official SDKs move the question to the history and leave the state as it was.
            let message = status.message.clone().map(|message| self.mirror.clean(message, true));
            asked.state == status.state && (message.is_none() || message == asked.message)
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

    fn drop_line(&mut self, record: &Record, now: Timestamp) {
        self.hang_up = self.line.take().is_some();
        self.gap |= record.summary().state != TaskState::InputRequired;
        (self.subscribe, self.watch_at) = (false, now);
    }

    /// A call failed, or a stream broke.
    pub fn failure(&mut self, draft: &mut Draft, source: Source, failure: Failure, now: Timestamp) {
        if self.line.is_some_and(|line| line.source == source) || self.aside.take_if(|aside| *aside == source).is_some()
        {
            self.fail(draft, source, failure, now);
        }
    }

    fn fail(&mut self, draft: &mut Draft, source: Source, failure: Failure, now: Timestamp) {
        let failure = match failure {
            Failure::Refused(error) => Failure::Refused(self.mirror.error(draft.record(), error)),
            other => other,
        };
        if let Failure::TooLarge(cause) = &failure {
            draft.end(Reason::TooLarge, format!("The agent's answer is too large: {cause}."), now);
        }
        match source {
            Source::Poll => self.poll_failed(draft, failure, now),
            Source::Cancel => self.cancel_failed(draft, failure, now),
            _ if self.is_sending() => {
                self.drop_line(draft.record(), now);
                self.gap = is_named(draft.record());
                self.send_failed(draft, source, failure, now);
            }
            _ => {
                self.drop_line(draft.record(), now);
                let passing = matches!(failure, Failure::NotSent { .. } | Failure::Interrupted(_));
                self.subscriptions_work &= passing || source != Source::Subscription;
                self.report(draft, "stream", &failure, now);
            }
        }
    }

    /// Puts the first failure of a run in the timeline.
    fn report(&self, draft: &mut Draft, call: &str, failure: &Failure, now: Timestamp) {
        if self.failures == 0 && draft.record().size() < self.policy.max_size / 2 {
            draft.write(Change::Note(format!("{call} failed: {}", describe(failure)).into()), now);
        }
    }

    fn send_failed(&mut self, draft: &mut Draft, source: Source, failure: Failure, now: Timestamp) {
        let unsent = |cause: &str| Change::Unsent { cause: cause.into(), doubtful: self.maybe_started };
        let no_such_method = matches!(failure, Failure::Unsupported(_))
            || matches!(&failure, Failure::Refused(error) if matches!(error.kind, ErrorKind::UnsupportedOperation | ErrorKind::MethodNotFound));
        let follow_up = is_named(draft.record());
        match failure {
            _ if no_such_method && source == Source::SendStream => {
                draft.write(unsent("the agent refused to stream"), now);
                self.policy.mode = Mode::Poll;
            }
            Failure::NotSent { cause, retry_after } => {
                draft.write(unsent(&cause), now);
                self.retry_send(draft, cause, retry_after, now);
            }
            Failure::Denied(cause) | Failure::Unsupported(cause) if follow_up => {
                self.refuse(
                    draft,
                    Error::new(ErrorKind::Internal, format!("The agent turned the message away: {cause}")),
                    now,
                );
            }
            Failure::Denied(cause) | Failure::Unsupported(cause) => {
                draft.write(unsent(&cause), now);
                self.give_up(draft, format!("The agent turned the gateway away: {cause}."), now);
            }
            Failure::Refused(error) if follow_up => self.refuse(draft, error, now),
            Failure::Refused(error) => {
                let text = format!("The agent answered with an error: {error}");
                draft.write(Change::Refused(error), now);
                draft.end(Reason::AgentError, text, now);
            }
            Failure::Invalid(cause) if !follow_up => {
                draft.end(Reason::InvalidResponse, format!("The agent's answer is not A2A: {cause}."), now);
            }
            Failure::Interrupted(cause) | Failure::Invalid(cause) => self.in_doubt(draft, cause, now),
            Failure::TooLarge(_) => {}
        }
    }

    fn refuse(&mut self, draft: &mut Draft, error: Error, now: Timestamp) {
        draft.refuse_turn(error, now);
        self.next_turn(now);
    }

    /// The message may have arrived. It is sent again only to an idempotent agent.
    pub(super) fn in_doubt(&mut self, draft: &mut Draft, cause: String, now: Timestamp) {
        if self.policy.idempotent {
            self.maybe_started = true;
            draft.write(Change::Unsent { cause: cause.as_str().into(), doubtful: true }, now);
            self.retry_send(draft, cause, None, now);
        } else if is_named(draft.record()) {
            (self.doubt, self.turn_at) = (true, now);
        } else {
            draft.end(
                Reason::OutcomeUnknown,
                format!("The message may or may not have reached the agent: {cause}."),
                now,
            );
        }
    }

    /// A first message is tried until `start_timeout`, a follow-up until the deadline.
    pub(super) fn retry_send(&mut self, draft: &mut Draft, cause: String, after: Option<Duration>, now: Timestamp) {
        let last_try = *self.failing_since.get_or_insert(now) + self.policy.start_timeout;
        let earliest = now + after.unwrap_or_default();
        let limited = !is_named(draft.record());
        if limited && earliest >= last_try {
            return self.give_up(
                draft,
                format!("The agent could not be reached within {}: {cause}.", Span(self.policy.start_timeout)),
                now,
            );
        }
        self.send_at = self.back_off(draft.record(), cause, now).max(earliest);
        if limited {
            self.send_at = self.send_at.min(last_try);
        }
    }

    fn give_up(&self, draft: &mut Draft, text: String, now: Timestamp) {
        draft.end(if self.maybe_started { Reason::OutcomeUnknown } else { Reason::Unreachable }, text, now);
    }

    fn poll_failed(&mut self, draft: &mut Draft, failure: Failure, now: Timestamp) {
        if self.line.is_some() {
            // An agent may stream tasks that it does not keep.
            self.watch_at = now + SILENCE;
            return;
        }
        self.misses = if is_not_found(&failure) { self.misses + 1 } else { 0 };
        if self.misses >= MISSES || matches!(failure, Failure::TooLarge(_)) && self.cancel_answered_at.is_some() {
            return Self::lost(draft, now);
        }
        self.report(draft, "poll", &failure, now);
        let pause = match failure {
            Failure::NotSent { retry_after: Some(wait), .. } => wait,
            _ if self.misses > 0 => Duration::ZERO,
            _ => self.poll_pause(draft.record(), now),
        };
        self.watch_at = self.back_off(draft.record(), describe(&failure), now).max(now + pause);
    }

    fn lost(draft: &mut Draft, now: Timestamp) {
        draft.end(Reason::TaskLost, "The agent no longer knows the task; it may have restarted.", now);
        draft.write(Change::LateOutcome(None), now);
    }

    fn cancel_failed(&mut self, draft: &mut Draft, failure: Failure, now: Timestamp) {
        let refusal = match failure {
            _ if is_not_found(&failure) && self.line.is_none() => return Self::lost(draft, now),
            _ if is_not_found(&failure) => {
                Error::new(ErrorKind::TaskNotCancelable, "The agent keeps no tasks to cancel")
            }
            Failure::Refused(error) => error,
            Failure::Unsupported(cause) | Failure::TooLarge(cause) => Error::new(ErrorKind::TaskNotCancelable, cause),
            _ => {
                self.report(draft, "cancel", &failure, now);
                self.cancel_at = self.back_off(draft.record(), describe(&failure), now);
                return;
            }
        };
        if *draft.record().cancel() == Cancel::Owed {
            self.cancel_answered_at = Some(now);
        }
        draft.write(Change::CancelRefused(refusal), now);
        // The usual cause is that the task has just ended.
        self.watch_at = now;
    }
}

fn is_not_found(failure: &Failure) -> bool {
    matches!(failure, Failure::Refused(error) if error.kind == ErrorKind::TaskNotFound)
}

/// A failure in words that are safe in a timeline: an agent's own may quote a payload.
fn describe(failure: &Failure) -> String {
    match failure {
        Failure::Refused(error) => format!("the agent answered {}", error.kind.reason()),
        other => other.to_string(),
    }
}
