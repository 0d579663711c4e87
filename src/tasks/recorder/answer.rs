//! At the end of a turn, makes sure that the artifacts hold the agent's answer, and nothing that could be mistaken for
//! it.

use super::artifacts::same_content;
use super::messages::{artifact_id, is_from_message};
use super::{OutputRecorder, Snapshot};
use crate::a2a::{Artifact, ArtifactUpdate, Departure, Message, Part, TaskState, TaskStatus};
use crate::tasks::chunks::{ChunkedMessage, are_notes, are_tokens, join, only_text};
use crate::tasks::{Change, Draft, TaskAnswer, TaskRecord};
use crate::units::Timestamp;

impl OutputRecorder {
    /// Reviews the artifacts that the gateway made from streamed Messages. One that is a prefix of the agent's final
    /// message is completed from it. Any other is emptied if the agent answered in another way or asked a question. The
    /// history keeps its text.
    pub(super) fn review_message_artifacts(&mut self, draft: &mut Draft, status: &TaskStatus, now: Timestamp) {
        let record = draft.record();
        let made: Vec<_> =
            record.artifacts().filter(|it| is_from_message(it) && !it.parts.is_empty()).cloned().collect();
        if made.is_empty() || status.state.is_terminal() && status.state != TaskState::Completed {
            return;
        }
        let own = record.artifacts().filter(|artifact| !is_from_message(artifact));
        let given =
            TaskAnswer::find(own, status.message.as_ref(), std::iter::empty()).filter(TaskAnswer::is_substantial);
        let is_superseded = given.is_some() || status.state.is_interrupted();
        let said = match given {
            _ if status.state.is_interrupted() => None,
            Some(TaskAnswer::Artifact(_)) => None,
            Some(TaskAnswer::Message(message)) => only_text(&message.parts),
            None => self.last_words(record).and_then(|last| only_text(&last.message.parts)),
        };
        for Artifact { artifact_id, parts, .. } in made {
            let whole = said.as_ref().filter(|said| only_text(&parts).is_some_and(|text| said.starts_with(&text)));
            if let Some(whole) = whole {
                let artifact = Artifact { artifact_id, parts: vec![Part::text(whole)], ..Artifact::default() };
                self.reconcile(draft, artifact, Snapshot { state: status.state, closes_stream: true }, now);
            } else if is_superseded {
                // A stream cannot take an artifact back, only empty it.
                if status.state.is_terminal() {
                    self.write_parts(draft, &artifact_id, vec![Part::text("")], false, now);
                }
                let artifact = Artifact { artifact_id, ..Artifact::default() };
                self.write(draft, Change::Artifact(ArtifactUpdate { artifact, ..ArtifactUpdate::default() }), now);
            }
        }
    }

    /// Where a task is about to complete with its answer in the history alone, makes an artifact of that
    /// answer: most clients look nowhere else, and a stream would not carry it.
    ///
    /// `earlier_artifacts` says that the artifacts belong to earlier turns, and the agent no longer lists them.
    pub(super) fn promote_answer(
        &mut self,
        draft: &mut Draft,
        status_message: Option<&Message>,
        earlier_artifacts: bool,
        now: Timestamp,
    ) {
        let record = draft.record();
        let Some(last) = self.last_words(record) else { return };
        let artifacts = || self.originals(record).filter(|_| !earlier_artifacts);
        if TaskAnswer::find(artifacts(), status_message, std::iter::empty())
            .is_some_and(|answer| answer.is_substantial())
        {
            return;
        }
        let tokens = joined_tokens(record);
        // A progress note needs no artifact: callers have seen it, and a schema can check it in place.
        let Some(words) = tokens.as_ref().or((!last.was_event).then_some(&last.message)) else { return };
        let answer = TaskAnswer::find(artifacts(), status_message, std::iter::once(words));
        if !matches!(answer, Some(TaskAnswer::Message(answer)) if std::ptr::eq(answer, words))
            || self.originals(record).any(|artifact| same_content(&artifact.parts, &words.parts))
        {
            return;
        }
        // A message's text parts are lines, and an artifact's are chunks.
        let parts = match only_text(&words.parts) {
            Some(_) if words.parts.len() > 1 => vec![Part::text(words.text())],
            _ => words.parts.clone(),
        };
        let mut artifact = Artifact { artifact_id: artifact_id(&words.message_id), parts, ..Artifact::default() };
        self.hide_ids(&mut artifact);
        self.departures.insert(Departure::AnswerInHistory);
        if tokens.is_some() {
            self.departures.insert(Departure::MessageChunks);
        }
        self.write_chunk(draft, ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() }, false, now);
    }
}

/// The latest turn's last messages joined into one, if they are a model's tokens.
fn joined_tokens(record: &TaskRecord) -> Option<Message> {
    let mut words: Vec<_> = record.latest_words().take_while(|message| only_text(&message.parts).is_some()).collect();
    let last = *words.first()?;
    let under_one_id = words.iter().take_while(|message| message.message_id == last.message_id).count();
    words.reverse();
    if under_one_id > 1 {
        let chunks = words[words.len() - under_one_id..].iter().copied();
        return if are_notes(chunks.clone()) { None } else { ChunkedMessage::join(chunks.cloned()) };
    }
    let parts: Vec<_> = words.iter().flat_map(|message| message.parts.iter().cloned()).collect();
    let is_tokens = words.len() > 1 && are_tokens(parts.iter().filter_map(Part::as_text));
    is_tokens.then(|| Message { parts: join(&parts), ..last.clone() })
}
