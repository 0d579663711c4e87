//! Copies what an agent reports into the log: only what is new, and only what the screen lets by.

use std::collections::HashSet;

use super::record::Map;
use super::{Change, Draft, Reason, Record, Usage};
use crate::a2a::{
    Artifact, ArtifactUpdate, Error, Extra, Json, Message, Part, Role, StatusUpdate, Task, TaskState, TaskStatus, Text,
};
use crate::units::Timestamp;

/// A schema and a view, as the lifecycle sees them. The filters must be deterministic.
pub trait Screen: Send {
    /// Whether whole output is acceptable; if not, why.
    fn check(&self, parts: &[Part]) -> Result<(), String>;
    /// Cuts a whole artifact.
    fn artifact(&self, artifact: Artifact) -> Artifact;
    /// Cuts a message; `asking` if it is a question for the caller.
    fn message(&self, message: Message, asking: bool) -> Message;
    /// Cuts metadata.
    fn metadata(&self, metadata: Option<Json>) -> Option<Json>;
    /// Cuts an error.
    fn error(&self, error: Error) -> Error;
    /// Whether anything is cut at all, as opposed to only checked.
    fn cuts(&self) -> bool;
}

/// The part of a relay that deals with content.
pub(super) struct Mirror {
    screen: Option<Box<dyn Screen>>,
    max_size: usize,
    /// Artifacts as the agent has them. A screen judges them whole, so chunks wait here.
    held: Map<Artifact>,
    held_size: usize,
    /// The held artifacts that have passed the screen, and not changed since.
    released: HashSet<Text>,
    /// Ids of the messages in the history, gathered when a snapshot first needs them.
    known: Option<HashSet<Text>>,
    /// What went into the view, and what came out.
    pub(super) viewed: Usage,
}

impl Mirror {
    pub(super) fn new(screen: Option<Box<dyn Screen>>, max_size: usize, viewed: Usage) -> Self {
        Self { screen, max_size, held: Map::default(), held_size: 0, released: HashSet::new(), known: None, viewed }
    }

    /// Past half the limit, what a later snapshot will supersede is no longer worth its room.
    fn crowded(&self, record: &Record) -> bool {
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
    pub(super) fn has_room(&self, draft: &mut Draft, size: usize, now: Timestamp) -> bool {
        draft.record().size() + size <= self.max_size || self.too_large(draft, now)
    }

    fn too_large(&self, draft: &mut Draft, now: Timestamp) -> bool {
        draft.end(Reason::TooLarge, format!("The task grew past the limit of {} bytes.", self.max_size), now);
        false
    }

    fn count(&mut self, before: usize, after: usize) {
        if self.screen.as_ref().is_some_and(|screen| screen.cuts()) {
            self.viewed.bytes_before += before as u64;
            self.viewed.bytes_after += after as u64;
        }
    }

    /// Takes in a chunk. Returns false if it was left for a later snapshot to bring.
    ///
    /// `whole` says that no earlier chunk can have been missed.
    pub(super) fn chunk(&mut self, draft: &mut Draft, update: ArtifactUpdate, whole: bool, now: Timestamp) -> bool {
        let id = update.artifact.artifact_id.clone();
        let stored = draft.record().artifact(&id).is_some();
        if self.screen.is_some() {
            self.hold(draft, &update, now);
            // Judged early only once, or an agent that marks every chunk as last would cost quadratic time.
            if update.last_chunk && whole && !stored {
                self.release(draft, &id, now).ok();
            }
        } else if stored && !update.append && self.crowded(draft.record()) {
            return false;
        } else {
            let (task_id, context_id) = Default::default();
            self.write(
                draft,
                Change::Artifact(ArtifactUpdate { task_id, context_id, append: update.append && stored, ..update }),
                now,
            );
        }
        true
    }

    fn hold(&mut self, draft: &mut Draft, update: &ArtifactUpdate, now: Timestamp) {
        let size = |artifact: &Artifact| artifact.size() + 64 * (artifact.parts.len() + 1);
        let replaced = self.held.get(&update.artifact.artifact_id).filter(|_| !update.append).map_or(0, size);
        self.held_size = (self.held_size + size(&update.artifact)).saturating_sub(replaced);
        if self.held_size > self.max_size {
            self.too_large(draft, now);
        } else {
            self.released.remove(&update.artifact.artifact_id);
            update.apply_to(&mut self.held);
        }
    }

    /// Stores a held artifact, cut by the view, if the schema accepts it.
    fn release(&mut self, draft: &mut Draft, id: &str, now: Timestamp) -> Result<(), String> {
        let (Some(screen), Some(whole)) = (&self.screen, self.held.get(id)) else { return Ok(()) };
        if self.released.contains(id) {
            return Ok(());
        }
        screen.check(&whole.parts)?;
        self.released.insert(whole.artifact_id.clone());
        let (before, artifact) = (whole.size(), screen.artifact(whole.clone()));
        if draft.record().artifact(id) != Some(&artifact) {
            self.count(before, artifact.size());
            self.write(
                draft,
                Change::Artifact(ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() }),
                now,
            );
        }
        Ok(())
    }

    /// Brings one artifact in line with the agent's: appends past a verified prefix, else replaces.
    fn reconcile(&mut self, draft: &mut Draft, mut artifact: Artifact, state: TaskState, now: Timestamp) {
        let record = draft.record();
        let mut append = false;
        if let Some(ours) = record.artifact(&artifact.artifact_id) {
            let described = ours.name == artifact.name
                && ours.description == artifact.description
                && ours.metadata == artifact.metadata
                && ours.extensions == artifact.extensions
                && ours.extra == artifact.extra;
            append = described && artifact.parts.starts_with(&ours.parts);
            if append {
                artifact.parts.drain(..ours.parts.len());
                if artifact.parts.is_empty() {
                    return;
                }
            } else if !state.is_settled()
                && (self.crowded(record) || described && ours.parts.starts_with(&artifact.parts))
            {
                return;
            }
        }
        let update = ArtifactUpdate { artifact, append, last_chunk: state.is_terminal(), ..ArtifactUpdate::default() };
        self.write(draft, Change::Artifact(update), now);
    }

    /// Takes in a snapshot; its status too, unless that is known to be `stale`.
    pub(super) fn snapshot(&mut self, draft: &mut Draft, task: Task, stale: bool, now: Timestamp) {
        let Task { status, artifacts, history, metadata, extra, .. } = task;
        let state = if stale { TaskState::Working } else { status.state };
        for artifact in artifacts {
            if self.screen.is_some() {
                self.hold(draft, &ArtifactUpdate { artifact, ..ArtifactUpdate::default() }, now);
            } else {
                self.reconcile(draft, artifact, state, now);
            }
        }
        if !self.settle(draft, state, status.message.as_ref(), now) {
            return;
        }
        let current = status.message.as_ref().map(|message| &message.message_id);
        for message in
            history.into_iter().filter(|message| message.role == Role::Agent && Some(&message.message_id) != current)
        {
            self.say(draft, message, now);
        }
        self.describe(draft, metadata, extra, now);
        if !stale {
            self.write_status(draft, StatusUpdate { status, ..StatusUpdate::default() }, now);
        }
    }

    /// Takes in a status.
    pub(super) fn status(&mut self, draft: &mut Draft, update: StatusUpdate, now: Timestamp) {
        if self.settle(draft, update.status.state, update.status.message.as_ref(), now) {
            self.write_status(draft, update, now);
        }
    }

    /// Completes the task with a bare reply, which has to keep the contract whatever came before it.
    pub(super) fn complete(&mut self, draft: &mut Draft, reply: Message, now: Timestamp) {
        if let Some(Err(why)) = self.screen.as_ref().map(|screen| screen.check(&reply.parts)) {
            Self::violated(draft, &why, now);
            return;
        }
        let status = TaskStatus::new(TaskState::Completed, Some(reply));
        self.status(draft, StatusUpdate { status, ..StatusUpdate::default() }, now);
    }

    /// Where a task comes to rest its artifacts are whole. Returns false if they break the contract.
    fn settle(&mut self, draft: &mut Draft, state: TaskState, message: Option<&Message>, now: Timestamp) -> bool {
        let Some(screen) = self.screen.as_ref().filter(|_| state.is_settled()) else { return true };
        let mut verdict = Ok(());
        if self.held.is_empty() && draft.record().artifacts().len() == 0 {
            verdict = screen.check(message.map_or(&[], |message| &message.parts));
        }
        for id in self.held.keys().cloned().collect::<Vec<_>>() {
            verdict = verdict.and(self.release(draft, &id, now));
        }
        match verdict {
            Err(why) if state == TaskState::Completed => Self::violated(draft, &why, now),
            _ => true,
        }
    }

    fn violated(draft: &mut Draft, why: &str, now: Timestamp) -> bool {
        draft.end(Reason::ContractViolated, format!("The agent's output breaks the skill's contract: {why}"), now);
        false
    }

    /// Whether a bare reply may be shown. It has to fit, or the task's failure would pass for the reply.
    pub(super) fn accepts(&self, record: &Record, message: &Message) -> bool {
        let size = Change::Said(message.clone()).size();
        let fits = size < self.max_size.saturating_sub(record.size()) / 2;
        fits && self.screen.as_ref().is_none_or(|screen| screen.check(&message.parts).is_ok())
    }

    fn write_status(&mut self, draft: &mut Draft, update: StatusUpdate, now: Timestamp) {
        let StatusUpdate { mut status, metadata, extra, .. } = update;
        let before = status.message.as_ref().map_or(0, Message::size);
        status.timestamp = Text::default();
        status.message = status.message.map(|message| self.clean(message, status.state.is_interrupted()));
        status.extra = self.unknown(status.extra);
        let update = StatusUpdate {
            status,
            metadata: self.metadata(metadata),
            extra: self.unknown(extra),
            ..StatusUpdate::default()
        };

        let record = draft.record();
        let same_state = update.status.state == record.summary().state;
        let repeated = update.status.message.as_ref() == record.status_message() && update.metadata.is_none();
        if !(same_state && (repeated || self.crowded(record))) {
            self.count(before, update.status.message.as_ref().map_or(0, Message::size));
            self.write(draft, Change::Status { update, reason: None }, now);
        }
    }

    /// Adds a message to the history, unless it is there.
    pub(super) fn say(&mut self, draft: &mut Draft, message: Message, now: Timestamp) {
        let record = draft.record();
        let known = self.known.get_or_insert_with(|| {
            record.history().chain(record.status_message()).map(|message| message.message_id.clone()).collect()
        });
        if !known.contains(&message.message_id) {
            self.reply(draft, message, now);
        }
    }

    /// Adds a message to the history.
    pub(super) fn reply(&mut self, draft: &mut Draft, message: Message, now: Timestamp) {
        let before = message.size();
        let message = self.clean(message, false);
        self.count(before, message.size());
        self.write(draft, Change::Said(message), now);
    }

    fn describe(&mut self, draft: &mut Draft, metadata: Option<Json>, extra: Extra, now: Timestamp) {
        let (metadata, extra) = (self.metadata(metadata), self.unknown(extra));
        if !draft.record().is_described_by(metadata.as_ref(), &extra) {
            self.write(draft, Change::Described { metadata, extra }, now);
        }
    }

    /// A message as it would be stored: cut by the view, and without the agent's ids.
    pub(super) fn clean(&self, message: Message, asking: bool) -> Message {
        let (task_id, context_id, reference_task_ids) = Default::default();
        let message = Message { task_id, context_id, reference_task_ids, ..message };
        match &self.screen {
            Some(screen) => screen.message(message, asking),
            None => message,
        }
    }

    /// An error as callers may see it.
    pub(super) fn error(&self, record: &Record, mut error: Error) -> Error {
        let summary = record.summary();
        let ids =
            [(&summary.remote.task_id, summary.id.text()), (&summary.remote.context_id, summary.context_id.clone())];
        // Very short ids would match ordinary words, and give nothing away.
        for (theirs, ours) in ids.iter().filter(|(theirs, _)| theirs.len() >= 4) {
            error.message = error.message.replace(theirs.as_str(), ours);
            error.details = error.details.and_then(|json| json.get().replace(theirs.as_str(), ours).parse().ok());
        }
        match &self.screen {
            Some(screen) => screen.error(error),
            None => error,
        }
    }

    /// Task metadata as it is stored. The key `gateway` is ours, so an agent's moves aside.
    fn metadata(&self, metadata: Option<Json>) -> Option<Json> {
        let metadata = match &self.screen {
            Some(screen) => screen.metadata(metadata),
            None => metadata,
        }?;
        let mut fields = metadata.parse::<Map<Json>>().ok().filter(|fields| !fields.is_empty())?;
        let Some(theirs) = fields.shift_remove("gateway") else { return Some(metadata) };
        fields.insert("agentGateway".into(), theirs);
        Some(Json::of(&fields))
    }

    /// A view is an allow-list, so unknown fields do not pass it.
    fn unknown(&self, extra: Extra) -> Extra {
        if self.screen.as_ref().is_some_and(|screen| screen.cuts()) { Extra::default() } else { extra }
    }
}
