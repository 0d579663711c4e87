//! Keeps the history: each thing that the agent said in this task, once.

use std::collections::{HashMap, HashSet};

use super::messages::artifact_id;
use super::{Delayed, LatestMessage, OutputRecorder, Snapshot};
use crate::a2a::{Artifact, Departure, Json, Message, Role, Text};
use crate::tasks::chunks::{ChunkedMessage, are_notes, only_text};
use crate::tasks::{Change, Digest, Draft, TaskAnswer, TaskRecord};
use crate::units::Timestamp;

impl OutputRecorder {
    /// Adds a message to the history.
    pub fn say(&mut self, draft: &mut Draft, message: Message, now: Timestamp) {
        self.ids.follow(draft.record());
        self.remember(draft.record(), &message, false);
        let before = message.size();
        let message = self.clean(message, false);
        self.count(before, message.size());
        self.write(draft, Change::Said(message), now);
    }

    pub(super) fn remember(&mut self, record: &TaskRecord, message: &Message, was_event: bool) {
        // A closing remark such as "Done." does not replace the message before it.
        if self.last_words(record).is_some() && TaskAnswer::Message(message).is_closing_remark() {
            return;
        }
        self.last_words =
            Some(Box::new(LatestMessage { message: message.clone(), turn: record.turns().len(), was_event }));
    }

    /// The agent's latest message, if it belongs to the latest turn.
    pub(super) fn last_words(&self, record: &TaskRecord) -> Option<&LatestMessage> {
        self.last_words.as_deref().filter(|last| last.turn == record.turns().len())
    }

    /// Whether this turn has agent messages that are, or will be, in the history without having been sent as events.
    pub fn has_unshown_words(&self, record: &TaskRecord) -> bool {
        self.has_streamed_messages() || self.last_words(record).is_some_and(|last| !last.was_event)
    }

    /// Takes the message with this id out of the latest turn's history, if it is there.
    pub(super) fn withdraw(&mut self, draft: &mut Draft, id: &Text, now: Timestamp) {
        if draft.record().latest_words().any(|message| message.message_id == *id) {
            self.write(draft, Change::Withdrawn(id.clone()), now);
        }
    }

    fn known_ids(&mut self, record: &TaskRecord) -> &mut HashSet<Text> {
        self.known.get_or_insert_with(|| record.message_ids().cloned().collect())
    }

    /// Whether this very message is on record.
    pub(super) fn is_recorded(&mut self, record: &TaskRecord, message: &Message) -> bool {
        self.known_ids(record).contains(&message.message_id) && {
            let parts = self.clean(message.clone(), false).parts;
            let mut all = record.status_message().into_iter().chain(record.history().rev());
            all.any(|ours| ours.message_id == message.message_id && ours.parts == parts)
        }
    }

    /// Records the history of a snapshot, except for its status message.
    pub(super) fn take_history(
        &mut self,
        draft: &mut Draft,
        history: Vec<Message>,
        status_message: Option<&Message>,
        snapshot: Snapshot,
        now: Timestamp,
    ) {
        let (theirs, ends_with_agent) = self.agents_own(draft.record(), history, status_message);
        let Some(last) = theirs.len().checked_sub(1) else { return };
        let listed: HashSet<_> = theirs.iter().map(|message| message.message_id.clone()).collect();
        let mut unlisted = None;
        for (index, message) in theirs.into_iter().enumerate() {
            let id = message.message_id.clone();
            let is_latest = index == last && ends_with_agent;
            if self.take_streamed(draft, &message, is_latest, snapshot, now) {
                continue;
            }
            if self.known_ids(draft.record()).contains(&id) {
                // The latest message may have grown since we saw it.
                let was_ours = is_latest && draft.record().latest_words().any(|ours| ours.message_id == id);
                if was_ours && !self.is_recorded(draft.record(), &message) {
                    self.withdraw(draft, &id, now);
                    self.say(draft, message, now);
                } else if is_latest && self.last_words.is_none() {
                    self.remember(draft.record(), &message, false);
                }
                continue;
            }
            // Some agents store a message under a different id from the one they streamed.
            let unlisted = unlisted.get_or_insert_with(|| contents_not_in(draft.record(), &listed));
            let content = content_key(&self.clean(message.clone(), false));
            if let Some(count @ 1..) = unlisted.get_mut(&content) {
                *count -= 1;
                self.known_ids(draft.record()).insert(id);
                if is_latest && self.last_words.is_none() {
                    self.remember(draft.record(), &message, false);
                }
                continue;
            }
            let begun = draft
                .record()
                .latest_words()
                .next()
                .filter(|ours| !listed.contains(&ours.message_id) && extends(&message, ours));
            if let Some(begun) = begun.map(|ours| ours.message_id.clone()) {
                self.withdraw(draft, &begun, now);
            }
            self.say(draft, message, now);
            if !is_latest {
                self.last_words = None;
            }
        }
    }

    /// The agent's messages in this task, with the ids that callers see, and whether the history ends with one of them.
    fn agents_own(
        &mut self,
        record: &TaskRecord,
        mut history: Vec<Message>,
        status_message: Option<&Message>,
    ) -> (Vec<Message>, bool) {
        let listed = history.len();
        let opening = history.iter().position(|message| self.ids.turn_of(&message.message_id) == Some(0));
        if let Some(opening) = opening.filter(|at| history[..*at].iter().any(|message| message.role == Role::User)) {
            history.drain(..opening);
        }
        // If the history lacks our first message, tell this task's messages by their task id.
        let task_id = &record.remote().task_id;
        if opening.is_none() {
            history.retain(|message| message.task_id.is_empty() || message.task_id == *task_id);
        }
        if history.len() < listed {
            self.departures.insert(Departure::ForeignHistory);
        }

        let is_callers = |message: &Message| message.role == Role::User || self.ids.is_echo(record, message);
        let ends_with_agent = history.last().is_some_and(|message| !is_callers(message));
        let same_message =
            |a: &Message, b: &Message| a.role == b.role && a.message_id == b.message_id && !a.message_id.is_empty();
        let wholes = history.chunk_by(same_message).filter(|chunks| !is_callers(&chunks[0]));
        let wholes = wholes.filter_map(|chunks| match chunks {
            [.., last] if chunks.len() == 1 || are_notes(chunks.iter()) => Some(last.clone()),
            _ => ChunkedMessage::join(chunks.iter().cloned()),
        });
        let is_status = |message: &Message| {
            status_message
                .is_some_and(|status| status.message_id == message.message_id && status.parts == message.parts)
        };
        let own = wholes.filter(|message| !is_status(message)).map(|mut message| {
            self.name(&mut message);
            message
        });
        (own.collect(), ends_with_agent)
    }

    /// Puts the agent's whole message in place of the chunks of it that came in a stream, if there were any.
    fn take_streamed(
        &mut self,
        draft: &mut Draft,
        whole: &Message,
        is_latest: bool,
        snapshot: Snapshot,
        now: Timestamp,
    ) -> bool {
        let mut id = whole.message_id.clone();
        // The snapshot may have the message under another id.
        if is_latest
            && !self.streamed.contains_key(&id)
            && let Some((_, chunked)) = self.streamed.iter().rfind(|(_, chunked)| chunked.is_chunked())
            && only_text(&whole.parts).is_some_and(|text| text.starts_with(chunked.text()))
        {
            id = chunked.id().clone();
        }
        let artifact_id = artifact_id(&id);
        let has_artifact = draft.record().artifact(&artifact_id).is_some_and(|artifact| !artifact.parts.is_empty());
        let is_waiting =
            |delayed: &(Timestamp, Delayed)| matches!(&delayed.1, Delayed::Message(first) if first.message_id == id);
        let is_delayed = self.delayed.as_deref().is_some_and(is_waiting);
        let chunked = self.streamed.get(&id).filter(|chunked| chunked.is_chunked() || is_delayed);
        if !has_artifact && chunked.is_none() {
            return false;
        }
        // Keep the chunks if more may come, or if the snapshot holds only some of them.
        let has_more = chunked
            .zip(only_text(&whole.parts))
            .is_some_and(|(ours, theirs)| ours.text().len() > theirs.len() && ours.text().contains(&theirs));
        if !snapshot.state.is_settled() || has_more {
            return true;
        }
        self.streamed.shift_remove(&id);
        self.delayed.take_if(|_| is_delayed);
        if has_artifact {
            let mut artifact = Artifact { artifact_id, parts: whole.parts.clone(), ..Artifact::default() };
            self.hide_ids(&mut artifact);
            self.reconcile(draft, artifact, snapshot, now);
        }
        if !self.is_recorded(draft.record(), whole) {
            self.withdraw(draft, &id, now);
            self.say(draft, whole.clone(), now);
        }
        true
    }

    /// Gives a message the id that callers see. A missing id is derived from the content, so every snapshot gives the
    /// same.
    pub(super) fn name(&self, message: &mut Message) {
        if message.message_id.is_empty() {
            message.message_id = content_key(message).text();
        }
        self.ids.in_message_id(&mut message.message_id);
    }
}

/// Whether `later` is the text of `earlier` with more appended. "Step 10" does not count as extending "Step 1".
pub(super) fn extends(later: &Message, earlier: &Message) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    only_text(&later.parts).zip(only_text(&earlier.parts)).is_some_and(|(later, earlier)| {
        let is_one_more_digit = |rest: &str| {
            earlier.ends_with(is_digit) && rest.len() == 1 && rest.starts_with(is_digit) && earlier.len() < 40
        };
        later.strip_prefix(&earlier).is_some_and(|rest| !rest.is_empty() && !is_one_more_digit(rest))
    })
}

fn content_key(message: &Message) -> Digest {
    Digest::of(&[Json::of(&message.parts).get()])
}

/// Counts, by content, the recorded agent messages whose ids are not in `listed`.
fn contents_not_in(record: &TaskRecord, listed: &HashSet<Text>) -> HashMap<Digest, usize> {
    let mut counts = HashMap::new();
    for message in record.history().chain(record.status_message_outside_history()) {
        if message.role == Role::Agent && !listed.contains(&message.message_id) {
            *counts.entry(content_key(message)).or_default() += 1;
        }
    }
    counts
}
