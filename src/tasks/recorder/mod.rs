//! Copies what an agent reports into the log: only what is new, only what the output filter lets by, and as valid A2A.

mod answer;
mod artifacts;
mod history;
mod ids;
mod messages;
mod status;

use std::collections::HashSet;

use self::ids::PrivateIds;
use super::chunks::ChunkedMessage;
use super::record::Map;
use super::{Change, Draft, OutputFilter, Reason, TaskRecord, Usage};
use crate::a2a::{Artifact, Departures, Error, Extra, Json, Message, Role, StatusUpdate, Task, TaskState, Text};
use crate::units::Timestamp;

/// The part of a relay that deals with content.
pub(super) struct OutputRecorder {
    output_filter: Option<Box<dyn OutputFilter>>,
    max_size: usize,
    ids: PrivateIds,
    /// Artifacts as the agent has them. An output filter judges them whole, so chunks wait here.
    held: Map<Artifact>,
    /// The size of `held`, plus that of all the Messages that have waited for more chunks.
    held_size: usize,
    /// The held artifacts that have passed the output filter, and not changed since.
    released: HashSet<Text>,
    /// How many artifacts have come without an id.
    unnamed_artifacts: usize,
    /// The Messages of this turn's stream, by id.
    streamed: Map<ChunkedMessage>,
    /// An event that is held back because the next may supersede it, and the time at which to write it anyway.
    delayed: Option<Box<(Timestamp, Delayed)>>,
    /// Ids of the messages in the history, gathered when a snapshot first needs them.
    known: Option<HashSet<Text>>,
    last_words: Option<Box<LatestMessage>>,
    /// What went into the view, and what came out.
    pub viewed: Usage,
    /// Where the agent has strayed from the specification in this task.
    pub departures: Departures,
}

enum Delayed {
    /// A message that may be the first of several chunks.
    Message(Message),
    /// A status that adds little to the text of the one before.
    Status(StatusUpdate),
}

/// The agent's latest message, before any view. It is the answer if there is no other.
struct LatestMessage {
    message: Message,
    /// How many turns the task had by then.
    turn: usize,
    /// Whether callers' streams have carried the message.
    was_event: bool,
}

/// What is known about a snapshot, beyond its content.
#[derive(Clone, Copy)]
struct Snapshot {
    state: TaskState,
    /// The snapshot follows a stream without gaps, so it may add to the output but not remove any.
    closes_stream: bool,
}

impl OutputRecorder {
    pub fn new(output_filter: Option<Box<dyn OutputFilter>>, max_size: usize, hides_ids: bool, viewed: Usage) -> Self {
        Self {
            output_filter,
            max_size,
            ids: PrivateIds::new(hides_ids),
            held: Map::default(),
            held_size: 0,
            released: HashSet::new(),
            unnamed_artifacts: 0,
            streamed: Map::default(),
            delayed: None,
            known: None,
            last_words: None,
            viewed,
            departures: Departures::default(),
        }
    }

    /// Takes in a snapshot; its status too, unless that is known to be `stale`.
    pub fn snapshot(&mut self, draft: &mut Draft, mut task: Task, stale: bool, now: Timestamp) {
        let state = if stale { TaskState::Working } else { task.status.state };
        let record = draft.record();
        let earlier_artifacts = task.artifacts.is_empty() && self.output_filter.is_none() && !record.has_new_artifact();
        self.take_content(draft, &mut task, Snapshot { state, closes_stream: false }, now);
        let mut status = task.status;
        if stale || !self.finish_output(draft, &status, earlier_artifacts, now) {
            return;
        }
        // Some agents make up a new id for the same status message at each read.
        if let Some((theirs, ours)) = status.message.as_mut().zip(draft.record().status_message())
            && state == draft.state()
            && theirs.parts == ours.parts
        {
            theirs.message_id.clone_from(&ours.message_id);
        }
        let is_repeat = state == draft.state()
            && status.message.clone().map(|message| self.clean(message, state.is_interrupted())).as_ref()
                == draft.record().status_message();
        if !is_repeat {
            self.write_status(draft, StatusUpdate { status, ..StatusUpdate::default() }, now);
        }
    }

    /// Takes in what a snapshot adds to a stream that ended in `state`, and says whether that was anything.
    pub fn complete_stream(&mut self, draft: &mut Draft, task: &mut Task, state: TaskState, now: Timestamp) -> bool {
        let version = draft.record().summary().version;
        let has_more = self.take_content(draft, task, Snapshot { state, closes_stream: true }, now);
        has_more || draft.record().summary().version != version
    }

    /// Records everything in `task` but its status, and says whether its artifacts held anything new. Under an output
    /// filter, new artifacts are held, so the log does not show that.
    fn take_content(&mut self, draft: &mut Draft, task: &mut Task, snapshot: Snapshot, now: Timestamp) -> bool {
        self.ids.follow(draft.record());
        if self.delayed.as_ref().is_some_and(|delayed| matches!(delayed.1, Delayed::Status(_))) {
            self.write_delayed(draft, now);
        }
        let (artifacts, history) = (std::mem::take(&mut task.artifacts), std::mem::take(&mut task.history));
        let new_artifacts = self.take_artifacts(draft, artifacts, snapshot, now);
        self.take_history(draft, history, task.status.message.as_ref(), snapshot, now);
        let (metadata, extra) = (self.metadata(task.metadata.take()), self.unknown(std::mem::take(&mut task.extra)));
        if !draft.record().is_described_by(metadata.as_ref(), &extra) {
            self.write(draft, Change::Described { metadata, extra }, now);
        }
        new_artifacts
    }

    /// The id under which the agent sees the message that is next to leave.
    pub fn next_message_id(&mut self, record: &TaskRecord) -> Text {
        self.ids.of_next_turn(record)
    }

    /// An event of the task named this context.
    pub fn saw_context(&mut self, record: &TaskRecord, id: &Text) {
        self.ids.add_context(record, id);
    }

    /// Whether Messages came in this turn's stream.
    pub fn has_streamed_messages(&self) -> bool {
        !self.streamed.is_empty()
    }

    /// When the delayed event must be written, if there is one.
    pub fn delayed_until(&self) -> Option<Timestamp> {
        self.delayed.as_ref().map(|delayed| delayed.0)
    }

    /// Writes the delayed event, if there is one.
    pub fn write_delayed(&mut self, draft: &mut Draft, now: Timestamp) {
        match self.delayed.take().map(|delayed| delayed.1) {
            Some(Delayed::Message(message)) => self.note(draft, message, now),
            Some(Delayed::Status(update)) => self.write_status(draft, update, now),
            None => {}
        }
    }

    /// Prepares to write an event: updates the id translations, and writes any delayed event first.
    fn begin(&mut self, draft: &mut Draft, now: Timestamp) {
        self.ids.follow(draft.record());
        self.write_delayed(draft, now);
    }

    /// Whether the task has used half of its size limit. From then on, updates that a later snapshot will supersede are
    /// skipped.
    fn is_past_half_limit(&self, record: &TaskRecord) -> bool {
        record.size() > self.max_size / 2
    }

    /// Writes an entry, or ends the task if that would take it past its limit.
    fn write(&mut self, draft: &mut Draft, change: Change, now: Timestamp) -> bool {
        if !self.has_room(draft, change.size(), now) {
            return false;
        }
        if let (Some(known), Some(message)) = (&mut self.known, change.message()) {
            known.insert(message.message_id.clone());
        }
        draft.write(change, now)
    }

    /// Whether `size` more bytes fit in the task. If not, it ends.
    pub fn has_room(&self, draft: &mut Draft, size: usize, now: Timestamp) -> bool {
        draft.record().size() + size <= self.max_size || self.too_large(draft, now)
    }

    /// Whether `size` more bytes may wait in memory. If not, the task ends.
    pub fn may_hold(&mut self, draft: &mut Draft, size: usize, now: Timestamp) -> bool {
        self.held_size += size;
        self.held_size <= self.max_size || self.too_large(draft, now)
    }

    fn too_large(&self, draft: &mut Draft, now: Timestamp) -> bool {
        draft.end(Reason::TooLarge, format!("The task grew past the limit of {} bytes.", self.max_size), now);
        false
    }

    fn count(&mut self, before: usize, after: usize) {
        if self.output_filter.as_ref().is_some_and(|output_filter| output_filter.cuts()) {
            self.viewed.bytes_before += before as u64;
            self.viewed.bytes_after += after as u64;
        }
    }

    /// Whether a bare reply passes the schema and fits in the task. If it did not fit, the caller would take the
    /// failure's message for the reply.
    pub fn accepts(&self, record: &TaskRecord, message: &Message) -> bool {
        let size = Change::Said(message.clone()).size();
        let fits = size < self.max_size.saturating_sub(record.size()) / 2;
        fits && self.output_filter.as_ref().is_none_or(|output_filter| output_filter.check(&message.parts).is_ok())
    }

    /// Whether `message` only repeats one of the caller's.
    pub fn is_echo(&mut self, record: &TaskRecord, message: &Message) -> bool {
        self.ids.follow(record);
        message.role == Role::User && self.ids.is_echo(record, message)
    }

    /// An agent's message as it would be stored: cut by the view, and without the agent's ids.
    pub fn clean(&self, message: Message, asking: bool) -> Message {
        let (task_id, context_id, reference_task_ids) = Default::default();
        let mut message = Message { task_id, context_id, reference_task_ids, role: Role::Agent, ..message };
        self.name(&mut message);
        self.ids.in_json(&mut message.metadata);
        message.parts.iter_mut().for_each(|part| self.ids.in_json(&mut part.metadata));
        match &self.output_filter {
            Some(output_filter) => output_filter.message(message, asking),
            None => message,
        }
    }

    /// An error as callers may see it.
    pub fn error(&mut self, record: &TaskRecord, mut error: Error) -> Error {
        self.ids.follow(record);
        let mut message = Text::from(error.message);
        self.ids.in_text(&mut message);
        error.message = message.into();
        self.ids.in_json(&mut error.details);
        match &self.output_filter {
            Some(output_filter) => output_filter.error(error),
            None => error,
        }
    }

    /// Task metadata as it is stored. The key `gateway` is reserved, so an agent's is renamed `agentGateway`.
    fn metadata(&self, mut metadata: Option<Json>) -> Option<Json> {
        self.ids.in_json(&mut metadata);
        let metadata = match &self.output_filter {
            Some(output_filter) => output_filter.metadata(metadata),
            None => metadata,
        }?;
        let mut fields = metadata.parse::<Map<Json>>().ok().filter(|fields| !fields.is_empty())?;
        let Some(theirs) = fields.shift_remove("gateway") else { return Some(metadata) };
        fields.insert("agentGateway".into(), theirs);
        Some(Json::of(&fields))
    }

    /// A view is an allow-list, so unknown fields do not pass it.
    fn unknown(&self, extra: Extra) -> Extra {
        if self.output_filter.as_ref().is_some_and(|output_filter| output_filter.cuts()) {
            Extra::default()
        } else {
            extra
        }
    }
}
