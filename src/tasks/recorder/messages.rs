//! Records the Messages that an agent streams inside a task, which A2A has no place for.
//!
//! One on its own becomes a progress note. Several under one id are the chunks of one text: they
//! reach callers as the chunks of an artifact, and the history gets the whole.

use std::time::Duration;

use super::artifacts::is_blank;
use super::{Delayed, OutputRecorder};
use crate::a2a::{Artifact, ArtifactUpdate, Departure, Message, Part, Role, StatusUpdate, TaskState, TaskStatus, Text};
use crate::tasks::chunks::{ChunkedMessage, held_size};
use crate::tasks::{Change, Draft, TaskRecord};
use crate::units::Timestamp;

/// How long a Message waits for a second one under its id, before it counts as a note.
const SECOND_CHUNK: Duration = Duration::from_secs(1);

const ARTIFACT_PREFIX: &str = "from-message-";

/// The id of the artifact that carries a message's text.
pub(super) fn artifact_id(message_id: &str) -> Text {
    smol_str::format_smolstr!("{ARTIFACT_PREFIX}{message_id}")
}

/// Whether the gateway made this artifact of a message.
pub(super) fn is_from_message(artifact: &Artifact) -> bool {
    artifact.artifact_id.starts_with(ARTIFACT_PREFIX)
}

impl OutputRecorder {
    /// Takes in a Message that came in a stream after the task had begun.
    pub fn message(&mut self, draft: &mut Draft, mut message: Message, now: Timestamp) {
        self.ids.follow(draft.record());
        self.departures.insert(Departure::MessageInTask);
        if message.role == Role::User || message.parts.is_empty() {
            return;
        }
        self.ids.in_message_id(&mut message.message_id);
        let id = message.message_id.clone();
        if !self.streamed.contains_key(&id) {
            self.begin(draft, now);
            let Some(begun) = draft.record().artifact(&artifact_id(&id)).filter(|begun| !begun.parts.is_empty()) else {
                if !self.is_recorded(draft.record(), &message) && self.may_hold(draft, held_size(&message.parts), now) {
                    self.delayed = Some(Box::new((now + SECOND_CHUNK, Delayed::Message(message.clone()))));
                    self.streamed.insert(id, ChunkedMessage::new(message));
                }
                return;
            };
            // The chunks began on an earlier stream.
            let begun = Message { parts: begun.parts.clone(), ..message.clone() };
            self.streamed.insert(id.clone(), ChunkedMessage::new(begun));
        }

        let chunked = &mut self.streamed[&id];
        let starts_again = chunked.correct(&message);
        let added = chunked.push(message);
        if added.is_empty() || !self.may_hold(draft, held_size(&added), now) {
            return;
        }
        self.departures.insert(Departure::MessageChunks);
        self.delayed.take_if(|delayed| matches!(&delayed.1, Delayed::Message(first) if first.message_id == id));
        self.begin(draft, now);
        let artifact_id = artifact_id(&id);
        let is_new = draft.record().artifact(&artifact_id).is_none_or(|begun| begun.parts.is_empty());
        // Start no artifact if the agent made one, as this one would be taken for the answer, or if there is an output
        // filter, which passes no chunks.
        if is_new && (self.output_filter.is_some() || has_own_artifact(draft.record())) {
            return;
        }
        if is_new || starts_again {
            let parts = self.streamed[&id].parts();
            let earlier = parts[..parts.len() - added.len()].to_vec();
            self.write_parts(draft, &artifact_id, earlier, false, now);
        }
        self.write_parts(draft, &artifact_id, added, true, now);
    }

    /// Writes a chunk of an artifact that carries a message.
    pub(super) fn write_parts(&mut self, draft: &mut Draft, id: &Text, parts: Vec<Part>, append: bool, now: Timestamp) {
        let mut artifact = Artifact { artifact_id: id.clone(), parts, ..Artifact::default() };
        self.hide_ids(&mut artifact);
        self.write_chunk(draft, ArtifactUpdate { artifact, append, ..ArtifactUpdate::default() }, false, now);
    }

    /// Shows callers a message as a progress note. A task that waits for its caller keeps its question.
    pub(super) fn note(&mut self, draft: &mut Draft, message: Message, now: Timestamp) {
        if draft.state().is_settled() {
            return self.say(draft, message, now);
        }
        let status = TaskStatus::new(TaskState::Working, Some(message));
        self.write_status(draft, StatusUpdate { status, ..StatusUpdate::default() }, now);
    }

    /// Records the streamed messages whole, now that the agent has ended its turn. If they are its only output, they go
    /// to the history and not into progress notes, since the last is about to become an artifact.
    pub(super) fn finish_messages(&mut self, draft: &mut Draft, status: &TaskStatus, now: Timestamp) {
        let as_answer =
            status.state == TaskState::Completed && !self.has_output(draft.record(), status.message.as_ref());
        if as_answer
            && let Some(delayed) = self.delayed.take_if(|delayed| matches!(delayed.1, Delayed::Message(_)))
            && let Delayed::Message(message) = delayed.1
        {
            self.say(draft, message, now);
        }
        self.write_delayed(draft, now);
        for (id, chunked) in std::mem::take(&mut self.streamed) {
            if !chunked.is_chunked() {
                continue;
            }
            let is_said_again =
                status.message.as_ref().is_some_and(|message| message.text().starts_with(chunked.text()));
            let (whole, artifact_id) = (chunked.whole(), artifact_id(&id));
            let has_artifact = draft.record().artifact(&artifact_id).is_some();
            self.withdraw(draft, &id, now);
            if has_artifact {
                self.write(draft, Change::Joined(artifact_id), now);
            }
            if is_said_again && whole.parts.iter().all(|part| part.as_text().is_some()) {
                continue;
            }
            if has_artifact || as_answer {
                self.say(draft, whole, now);
            } else {
                self.note(draft, whole, now);
            }
        }
    }
}

/// Whether the task has an artifact that the agent itself made, with something in it.
fn has_own_artifact(record: &TaskRecord) -> bool {
    record.artifacts().any(|artifact| !is_from_message(artifact) && !is_blank(&artifact.parts))
}
