//! The end of an agent's turn. Its last status is held back until it is known that nothing is missing.
//!
//! Some agents send their answer, or the cause of a failure, after that status, and some keep output
//! that they never stream. So the stream is read to its end, and the task is read once more.

use std::time::Duration;

use super::failure::Miss;
use super::send::TurnDelivery;
use super::{Mode, NEVER, Relay};
use crate::a2a::{Departure, Error, Event, Failure, Message, Part, Role, StatusUpdate, Task, TaskState};
use crate::tasks::{CallKind, Cancel, Draft, Observation, TaskAnswer, TaskRecord};
use crate::units::Timestamp;

/// How long the stream has to itself. Most close at once, and some bring the whole task first.
const BEFORE_READING: Duration = Duration::from_millis(50);
/// How long a stream that stays open is read on.
const SHORT_TAIL: Duration = Duration::from_millis(500);
/// The same, while there is no answer at all.
const LONG_TAIL: Duration = Duration::from_secs(2);
/// How long reading the task may take.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// The same, where the task has its answer and is only one of a sample.
const SHORT_READ_TIMEOUT: Duration = Duration::from_millis(250);
/// The same, where only the record may hold the output: by the agent's habit, or since the stream brought none.
const LONG_READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The pauses before reading again a record that lags behind the stream.
const LAG_PAUSES: [Duration; 3] = [Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(400)];
/// The pause after a read that got no answer.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// A status that ends a turn, and what has been found since.
pub(super) struct Closing {
    update: StatusUpdate,
    since: Timestamp,
    /// When to read the task; never once that is done.
    read_at: Timestamp,
    reads: usize,
    /// The agent has shown its record of the task.
    has_record: bool,
    /// That record had no history, which some agents give only when asked for it.
    wants_history: bool,
    /// A read has failed in a way that may pass.
    met_outage: bool,
    /// Something came that the stream had left out.
    was_partial: bool,
    /// The status came in a stream, so this shows something about the agent's streams.
    streamed: bool,
}

impl Relay {
    /// Whether this call is the read that closes a stream.
    pub fn is_closing_read(&self, call_kind: CallKind) -> bool {
        call_kind == CallKind::Poll && self.closing.is_some()
    }

    /// Whether the next poll should ask for the history in so many words.
    pub(super) fn wants_history(&self) -> bool {
        matches!(self.delivery, TurnDelivery::Checking { .. })
            || self.closing.as_ref().is_some_and(|closing| closing.wants_history)
    }

    /// Whether a streamed status can be taken at its word.
    pub(super) fn is_conclusive(&self, record: &TaskRecord, update: &StatusUpdate) -> bool {
        let message = update.status.message.as_ref();
        let is_trusted = self.habits.streams_everything() && !self.sampled;
        match update.status.state {
            // The answer to the follow-up belongs before the end of the turn.
            state if state.is_settled() && self.side_send.is_open() => false,
            // An agent may answer a cancel with `canceled`, and end the stream with `completed`.
            TaskState::Completed => {
                is_trusted
                    && !self.may_have_later_turn()
                    && *record.cancel() == Cancel::No
                    && !self.recorder.has_streamed_messages()
                    && self.recorder.has_output(record, message)
            }
            TaskState::Failed => message.is_some(),
            // It has to be known whether a waiting task that polls do not find is lost.
            TaskState::InputRequired => self.habits.keeps_tasks() == Some(true),
            _ => true,
        }
    }

    /// Holds back a status that came in a stream.
    pub(super) fn close_stream(&mut self, update: StatusUpdate, now: Timestamp) {
        let read_at = if update.status.state.is_terminal() { now + BEFORE_READING } else { now };
        self.closing = Some(Box::new(Closing { read_at, streamed: true, ..Closing::new(update, now) }));
        self.control_call.abandon_poll();
    }

    /// Holds back the status of a snapshot that completes the task with nothing to show, or gives the snapshot back.
    pub(super) fn close_empty(
        &mut self,
        draft: &mut Draft,
        call_kind: CallKind,
        mut task: Task,
        now: Timestamp,
    ) -> Option<Task> {
        let is_empty = task.status.state == TaskState::Completed
            && task.artifacts.is_empty()
            && !task.history.iter().any(|message| message.role == Role::Agent)
            && !self.recorder.has_output(draft.record(), task.status.message.as_ref());
        // Another poll could add only a history that this one was not asked for.
        let may_have_more =
            self.policy.mode != Mode::Blocking && (call_kind != CallKind::Poll || task.history.is_empty());
        if !is_empty || !may_have_more || task.id.is_empty() || self.habits.keeps_tasks() == Some(false) {
            return Some(task);
        }
        let wants_history = call_kind == CallKind::Poll;
        self.recorder.complete_stream(draft, &mut task, TaskState::Completed, now);
        let update = StatusUpdate { status: task.status, ..StatusUpdate::default() };
        self.closing = Some(Box::new(Closing { wants_history, ..Closing::new(update, now) }));
        self.control_call.abandon_poll();
        None
    }

    /// Takes in an event that follows the status in its stream, or gives it back if the task goes on.
    pub(super) fn on_trailing_event(&mut self, draft: &mut Draft, event: Event, now: Timestamp) -> Option<Event> {
        let Some(closing) = self.closing.as_mut() else { return Some(event) };
        if !closing.ends_task() {
            self.finish_closing(draft, now);
            return Some(event);
        }
        let status = &mut closing.update.status;
        match event {
            Event::StatusUpdate(update) => {
                if update.status.state != status.state || status.message.is_some() || update.status.message.is_none() {
                    return None;
                }
                status.message = update.status.message;
            }
            Event::Task(task) => {
                self.take_record(draft, task, now);
                // One read shows whether later tasks could be found again without their streams.
                if let Some(closing) = &mut self.closing
                    && self.habits.keeps_tasks().is_none()
                {
                    closing.read_at = now;
                }
            }
            // A failed task is owed its cause, and no more output.
            _ if status.state != TaskState::Completed => return None,
            Event::ArtifactUpdate(update) => drop(self.recorder.chunk(draft, update, true, now)),
            Event::Message(message) => self.recorder.message(draft, message, now),
        }
        self.recorder.departures.insert(Departure::EventAfterEnd);
        self.closing.iter_mut().for_each(|closing| closing.was_partial = true);
        None
    }

    /// The stream ended with an error after the status. For a failure that gave no cause, this is the cause.
    pub(super) fn on_trailing_error(&mut self, error: &Error) {
        let Some(closing) = &mut self.closing else { return };
        let status = &mut closing.update.status;
        if status.state == TaskState::Failed && status.message.is_none() {
            self.recorder.departures.insert(Departure::EventAfterEnd);
            status.message = Some(Message::new(Role::Agent, vec![Part::text(&error.message)]));
            closing.read_at = NEVER;
        }
    }

    /// Takes in the agent's record of a task that is closing.
    pub(super) fn take_record(&mut self, draft: &mut Draft, mut task: Task, now: Timestamp) {
        let Some(mut closing) = self.closing.take() else { return };
        let state = closing.update.status.state;
        let had_history = !task.history.is_empty();
        closing.reads += 1;
        if task.status.state == TaskState::Canceled && *draft.record().cancel() != Cancel::No {
            closing.update.status = task.status.clone();
            closing.read_at = NEVER;
        } else if task.status.state == state {
            closing.was_partial |= self.recorder.complete_stream(draft, &mut task, state, now);
            closing.has_record = true;
            closing.read_at = NEVER;
            self.question.is_confirmed = true;
            let has_output = self.recorder.has_output(draft.record(), None);
            let theirs = task.status.message.filter(|message| {
                state != TaskState::Completed || !has_output || TaskAnswer::Message(message).is_substantial()
            });
            if closing.update.status.message.is_none() && theirs.is_some() {
                closing.update.status.message = theirs;
                closing.was_partial = true;
            }
            if !had_history
                && !closing.wants_history
                && self.lacks_answer(draft.record(), &closing)
                && state == TaskState::Completed
            {
                closing.wants_history = true;
                closing.read_at = now;
            }
        } else {
            let is_wanted = self.lacks_answer(draft.record(), &closing) || self.habits.keeps_unstreamed_output();
            closing.read_at = NEVER;
            if is_wanted && state.is_terminal() {
                match LAG_PAUSES.get(closing.reads - 1) {
                    Some(pause) => closing.read_at = now + *pause,
                    None => self.recorder.departures.insert(Departure::StaleRecord),
                }
            }
        }
        self.closing = Some(closing);
    }

    /// Reading the task failed.
    pub(super) fn record_unavailable(&mut self, record: &TaskRecord, failure: &Failure, now: Timestamp) {
        let Some(mut closing) = self.closing.take() else { return };
        let is_wanted = self.lacks_answer(record, &closing) || self.habits.keeps_unstreamed_output();
        closing.reads += 1;
        let miss = self.miss(failure);
        closing.read_at = match miss {
            None if is_wanted && !matches!(failure, Failure::Refused(_) | Failure::TooLarge(_)) => {
                closing.met_outage = true;
                now + RETRY_PAUSE
            }
            // An agent may store a task late.
            Some(Miss::NotFound) if is_wanted && self.habits.keeps_tasks() != Some(false) => {
                LAG_PAUSES.get(closing.reads - 1).map_or(NEVER, |pause| now + *pause)
            }
            _ => NEVER,
        };
        if closing.read_at == NEVER && !closing.wants_history {
            self.watch.closing_read_missed = miss.is_some();
            match miss {
                Some(Miss::Unclear) => self.observe(Observation::ReadUnanswered(now)),
                Some(_) => self.observe(Observation::TaskNotKept(now)),
                None if matches!(failure, Failure::Unsupported(_)) => self.observe(Observation::TaskNotKept(now)),
                None => {}
            }
        }
        self.closing = Some(closing);
    }

    /// Whether the task would end with no answer, or fail with no cause.
    fn lacks_answer(&self, record: &TaskRecord, closing: &Closing) -> bool {
        let status = &closing.update.status;
        match status.state {
            TaskState::Completed => {
                !self.recorder.has_output(record, status.message.as_ref()) && !self.recorder.has_unshown_words(record)
            }
            TaskState::Failed => status.message.is_none(),
            _ => false,
        }
    }

    /// When to read the task.
    pub(super) fn next_closing_read(&self, closing: &Closing) -> Timestamp {
        match (self.control_call.kind(), self.primary_call.kind()) {
            (Some(_), _) => NEVER,
            (None, None) if closing.reads == 0 && closing.read_at != NEVER => closing.since,
            (None, _) => closing.read_at,
        }
    }

    /// When there is nothing more to wait for.
    pub(super) fn closing_ends(&self, record: &TaskRecord, closing: &Closing) -> Timestamp {
        let lacks_answer = self.lacks_answer(record, closing);
        let is_sample = self.habits.streams_everything() && !lacks_answer && !self.may_have_later_turn();
        let is_reading = self.control_call.is_open() || closing.read_at != NEVER;
        let is_listening = self.primary_call.is_open() && closing.ends_task();
        let record_has_output = self.habits.keeps_unstreamed_output() || lacks_answer && closing.met_outage;
        let wait = match (is_reading, is_listening) {
            (true, _) if record_has_output && self.habits.keeps_tasks() == Some(true) => LONG_READ_TIMEOUT,
            _ if self.side_send.is_open() => READ_TIMEOUT,
            (true, _) if is_sample && *record.cancel() == Cancel::No => SHORT_READ_TIMEOUT,
            (true, _) => READ_TIMEOUT,
            (false, true) if lacks_answer => LONG_TAIL,
            (false, true) if !(is_sample && closing.has_record) => SHORT_TAIL,
            (false, _) => Duration::ZERO,
        };
        closing.since + wait
    }

    /// Writes the status that was held back.
    pub(super) fn finish_closing(&mut self, draft: &mut Draft, now: Timestamp) {
        let Some(closing) = self.closing.take() else { return };
        let state = closing.update.status.state;
        if closing.streamed && state != TaskState::Failed && !self.may_have_later_turn() {
            // A record that is too slow to wait for has to count as a match, or every task would wait for it.
            let is_checked =
                closing.has_record || self.control_call.is_open() || self.habits.keeps_tasks() == Some(false);
            if closing.was_partial {
                self.observe(Observation::StreamWasPartial);
            } else if is_checked && state == TaskState::Completed {
                self.observe(Observation::StreamWasWhole);
            }
            if self.recorder.departures.contains(Departure::UnstreamedOutput) {
                self.observe(Observation::RecordHeldOutput);
            }
        }
        self.control_call.abandon_poll();
        self.take_status(draft, closing.update, now);
        Self::note_outcome(draft, Some(state), now);
        if !self.primary_call.is_open() {
            self.watch.at = now + self.poll_pause(draft.record(), now);
        }
    }
}

impl Closing {
    /// Whether the status is terminal, and not a question.
    pub fn ends_task(&self) -> bool {
        self.update.status.state.is_terminal()
    }

    fn new(update: StatusUpdate, now: Timestamp) -> Self {
        Self {
            update,
            since: now,
            read_at: now,
            reads: 0,
            has_record: false,
            wants_history: false,
            met_outage: false,
            was_partial: false,
            streamed: false,
        }
    }
}
