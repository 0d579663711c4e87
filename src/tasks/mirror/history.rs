//! Keeps the history: each thing that the agent said in this task, once.

use std::collections::{HashMap, HashSet};

use super::artifacts::same_content;
use super::messages::artifact_id;
use super::{LastWords, Mirror, Snapshot};
use crate::a2a::{Artifact, ArtifactUpdate, Departure, Json, Message, Role, Text};
use crate::tasks::chunks::{ChunkedMessage, are_tokens, join, only_text};
use crate::tasks::{Change, Draft, Record, TaskAnswer, Ticket};
use crate::units::Timestamp;

impl Mirror {
    /// Adds a message to the history.
    pub fn say(&mut self, draft: &mut Draft, message: Message, now: Timestamp) {
        self.ids.follow(draft.record());
        self.remember(draft.record(), &message, false);
        let before = message.size();
        let message = self.clean(message, false);
        self.count(before, message.size());
        self.write(draft, Change::Said(message), now);
    }

    pub(super) fn remember(&mut self, record: &Record, message: &Message, was_event: bool) {
        self.last_words = Some(Box::new(LastWords { message: message.clone(), turn: record.turns().len(), was_event }));
    }

    /// Whether the agent's last words in this turn are in the history, or bound for it, and were never an event.
    pub fn has_unshown_words(&self, record: &Record) -> bool {
        self.has_streamed_messages()
            || self.last_words.as_ref().is_some_and(|last| last.turn == record.turns().len() && !last.was_event)
    }

    /// Takes the message with this id out of the latest turn's history, if it is there.
    pub(super) fn withdraw(&mut self, draft: &mut Draft, id: &Text, now: Timestamp) {
        if draft.record().latest_words().any(|message| message.message_id == *id) {
            self.write(draft, Change::Withdrawn(id.clone()), now);
        }
    }

    fn known_ids(&mut self, record: &Record) -> &mut HashSet<Text> {
        self.known.get_or_insert_with(|| {
            record.history().chain(record.status_message()).map(|message| message.message_id.clone()).collect()
        })
    }

    /// Whether this very message is on record.
    pub(super) fn is_recorded(&mut self, record: &Record, message: &Message) -> bool {
        self.known_ids(record).contains(&message.message_id) && {
            let parts = self.clean(message.clone(), false).parts;
            let mut all = record.status_message().into_iter().chain(record.history().rev());
            all.any(|ours| ours.message_id == message.message_id && ours.parts == parts)
        }
    }

    /// Takes in the history of a snapshot, but for the message of its status. Says whether it held anything new.
    pub(super) fn take_history(
        &mut self,
        draft: &mut Draft,
        history: Vec<Message>,
        status_message: Option<&Message>,
        snapshot: Snapshot,
        now: Timestamp,
    ) -> bool {
        let (theirs, ends_with_agent) = self.agents_own(draft.record(), history, status_message);
        let Some(last) = theirs.len().checked_sub(1) else { return false };
        let version = draft.record().summary().version;
        let listed: HashSet<_> = theirs.iter().map(|message| message.message_id.clone()).collect();
        let mut unlisted = None;
        for (index, message) in theirs.into_iter().enumerate() {
            let id = message.message_id.clone();
            let is_latest = index == last && ends_with_agent;
            if self.take_streamed(draft, &message, snapshot, now) {
                continue;
            }
            if self.known_ids(draft.record()).contains(&id) {
                // The latest message may have grown since we saw it.
                let was_ours = draft.record().latest_words().any(|ours| ours.message_id == id);
                if is_latest && was_ours && !self.is_recorded(draft.record(), &message) {
                    self.withdraw(draft, &id, now);
                    self.say(draft, message, now);
                } else if is_latest && self.last_words.is_none() {
                    self.remember(draft.record(), &message, false);
                }
                continue;
            }
            // Some agents keep a message under another id than they streamed it with.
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
        draft.record().summary().version != version
    }

    /// What the agent said in this task, with the ids that callers see, and whether it had the last word.
    fn agents_own(
        &mut self,
        record: &Record,
        mut history: Vec<Message>,
        status_message: Option<&Message>,
    ) -> (Vec<Message>, bool) {
        let listed = history.len();
        let opening = history.iter().position(|message| self.ids.turn_of(&message.message_id) == Some(0));
        if let Some(opening) = opening.filter(|at| history[..*at].iter().any(|message| message.role == Role::User)) {
            history.drain(..opening);
        }
        // Without our first message to go by, a message's task id tells whose it is.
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
        let wholes = wholes.filter_map(|chunks| ChunkedMessage::join(chunks.iter().cloned()));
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
    fn take_streamed(&mut self, draft: &mut Draft, whole: &Message, snapshot: Snapshot, now: Timestamp) -> bool {
        let (id, artifact_id) = (&whole.message_id, artifact_id(&whole.message_id));
        let has_artifact = draft.record().artifact(&artifact_id).is_some();
        let chunked = self.streamed.get(id);
        if !has_artifact && chunked.is_none() {
            return false;
        }
        // The chunks go on, or the record keeps only the first or the last of them.
        let has_more = |parts| {
            only_text(parts)
                .zip(only_text(&whole.parts))
                .is_some_and(|(ours, theirs)| ours.len() > theirs.len() && ours.contains(&theirs))
        };
        if !snapshot.state.is_settled() || chunked.is_some_and(|chunked| has_more(chunked.parts())) {
            return true;
        }
        self.streamed.shift_remove(id);
        self.delayed.take_if(|delayed| matches!(&delayed.1, super::Delayed::Message(first) if first.message_id == *id));
        if has_artifact {
            let artifact = Artifact { artifact_id, parts: whole.parts.clone(), ..Artifact::default() };
            self.reconcile(draft, artifact, snapshot, now);
        }
        if !self.is_recorded(draft.record(), whole) {
            self.withdraw(draft, id, now);
            self.say(draft, whole.clone(), now);
        }
        true
    }

    /// Gives a message the id that callers see. One without gets an id of its content, the same in every snapshot.
    pub(super) fn name(&self, message: &mut Message) {
        if message.message_id.is_empty() {
            message.message_id = content_key(message).text();
        }
        self.ids.in_message_id(&mut message.message_id);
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
        let Some(last) = self.last_words.as_deref().filter(|last| last.turn == record.turns().len()) else { return };
        let artifacts = self.originals(record).filter(|_| !earlier_artifacts);
        let answer = TaskAnswer::find(artifacts, status_message, std::iter::once(&last.message));
        let is_answer = matches!(answer, Some(TaskAnswer::Message(message)) if std::ptr::eq(message, &last.message));
        if !is_answer && answer.is_some() {
            return;
        }
        let answer = match joined_tokens(record) {
            Some(whole) => {
                self.departures.insert(Departure::MessageChunks);
                whole
            }
            // Callers have seen a progress note, and a schema can judge it where it is.
            None if last.was_event || !is_answer => return,
            None => last.message.clone(),
        };
        if self.originals(record).any(|artifact| same_content(&artifact.parts, &answer.parts)) {
            return;
        }
        self.departures.insert(Departure::AnswerInHistory);
        // A message's text parts are lines, and an artifact's are chunks.
        let parts = match only_text(&answer.parts) {
            Some(_) if answer.parts.len() > 1 => vec![crate::a2a::Part::text(answer.text())],
            _ => answer.parts,
        };
        let mut message_id = answer.message_id;
        self.ids.in_message_id(&mut message_id);
        let artifact = Artifact { artifact_id: artifact_id(&message_id), parts, ..Artifact::default() };
        self.write_chunk(draft, ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() }, false, now);
    }
}

/// The one message that the latest turn's last messages are the tokens of, if they are.
fn joined_tokens(record: &Record) -> Option<Message> {
    let mut words: Vec<_> = record.latest_words().take_while(|message| only_text(&message.parts).is_some()).collect();
    let last = *words.first()?;
    let under_one_id = words.iter().take_while(|message| message.message_id == last.message_id).count();
    if under_one_id > 1 {
        return ChunkedMessage::join(words[..under_one_id].iter().rev().copied().cloned());
    }
    words.reverse();
    let parts: Vec<_> = words.iter().flat_map(|message| message.parts.iter().cloned()).collect();
    let is_tokens = words.len() > 1 && are_tokens(parts.iter().filter_map(|part| part.as_text()));
    is_tokens.then(|| Message { parts: join(&parts), ..last.clone() })
}

/// Whether `later` has all the text of `earlier`, and more.
pub(super) fn extends(later: &Message, earlier: &Message) -> bool {
    let texts = only_text(&later.parts).zip(only_text(&earlier.parts));
    texts.is_some_and(|(later, earlier)| later.len() > earlier.len() && later.starts_with(&earlier))
}

fn content_key(message: &Message) -> Ticket {
    Ticket::of(&[Json::of(&message.parts).get()])
}

/// How often each content stands in the agent's messages on record whose ids are not `listed`.
fn contents_not_in(record: &Record, listed: &HashSet<Text>) -> HashMap<Ticket, usize> {
    let mut counts = HashMap::new();
    for message in record.history().chain(record.unfiled_status_message()) {
        if message.role == Role::Agent && !listed.contains(&message.message_id) {
            *counts.entry(content_key(message)).or_default() += 1;
        }
    }
    counts
}
