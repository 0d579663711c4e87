//! Records an agent's artifacts, from chunks and from snapshots.

use std::collections::HashSet;

use super::{OutputRecorder, Snapshot};
use crate::a2a::{Artifact, ArtifactUpdate, Departure, Part, Text};
use crate::tasks::chunks::{join, only_text};
use crate::tasks::{Change, Draft, TaskRecord};
use crate::units::Timestamp;

/// How many of the artifacts that a snapshot leaves out are searched for one that it renamed.
const RENAMED_CANDIDATES: usize = 16;

impl OutputRecorder {
    /// Takes in a chunk. Returns false if it was left for a later snapshot to bring.
    ///
    /// `whole` says that no earlier chunk can have been missed.
    pub fn chunk(&mut self, draft: &mut Draft, mut update: ArtifactUpdate, whole: bool, now: Timestamp) -> bool {
        self.begin(draft, now);
        if update.artifact.artifact_id.is_empty() {
            let continues = self.unnamed_artifacts > 0 && (update.append || is_blank(&update.artifact.parts));
            self.unnamed_artifacts += usize::from(!continues);
            update.artifact.artifact_id = made_up_id(self.unnamed_artifacts);
        }
        self.hide_ids(&mut update.artifact);
        self.ids.in_json(&mut update.metadata);
        self.write_chunk(draft, update, whole, now)
    }

    pub(super) fn write_chunk(
        &mut self,
        draft: &mut Draft,
        mut update: ArtifactUpdate,
        whole: bool,
        now: Timestamp,
    ) -> bool {
        let id = update.artifact.artifact_id.clone();
        // An empty chunk only describes or closes an artifact. Even without `append`, it must not erase it.
        update.append |= update.artifact.parts.is_empty() || update.last_chunk && is_blank(&update.artifact.parts);
        let stored = draft.record().artifact(&id);
        if self.output_filter.is_some() {
            let is_new = stored.is_none();
            self.hold(draft, &update, now);
            // Only a new artifact is checked early, or an agent that marks every chunk as last would cost quadratic
            // time.
            if update.last_chunk && whole && is_new {
                self.release(draft, &id, now).ok();
            }
            return true;
        }
        match stored {
            Some(_) if !update.append && self.is_past_half_limit(draft.record()) => return false,
            // Callers have not seen an artifact without parts, so for them it begins here.
            Some(opening) if update.append && opening.parts.is_empty() => {
                let chunk = std::mem::replace(&mut update.artifact, opening.clone());
                update.artifact.append(&chunk);
                update.append = false;
            }
            Some(_) => {}
            None => update.append = false,
        }
        (update.task_id, update.context_id) = Default::default();
        self.write(draft, Change::Artifact(update), now);
        true
    }

    pub(super) fn hide_ids(&self, artifact: &mut Artifact) {
        for text in [&mut artifact.artifact_id, &mut artifact.name, &mut artifact.description] {
            self.ids.in_text(text);
        }
        self.ids.in_json(&mut artifact.metadata);
        artifact.parts.iter_mut().for_each(|part| self.ids.in_json(&mut part.metadata));
    }

    fn hold(&mut self, draft: &mut Draft, update: &ArtifactUpdate, now: Timestamp) {
        let size = |artifact: &Artifact| artifact.size() + 64 * (artifact.parts.len() + 1);
        let replaced = self.held.get(&update.artifact.artifact_id).filter(|_| !update.append).map_or(0, size);
        self.held_size = self.held_size.saturating_sub(replaced);
        if self.may_hold(draft, size(&update.artifact), now) {
            self.released.remove(&update.artifact.artifact_id);
            update.apply_to(&mut self.held);
        }
    }

    /// Stores a held artifact, cut by the view, if the schema accepts it.
    pub(super) fn release(&mut self, draft: &mut Draft, id: &str, now: Timestamp) -> Result<(), String> {
        let (Some(output_filter), Some(whole)) = (&self.output_filter, self.held.get(id)) else { return Ok(()) };
        if self.released.contains(id) || whole.parts.is_empty() {
            return Ok(());
        }
        output_filter.check(&whole.parts)?;
        self.released.insert(whole.artifact_id.clone());
        let (before, artifact) = (whole.size(), output_filter.artifact(whole.clone()));
        if draft.record().artifact(id) != Some(&artifact) {
            self.count(before, artifact.size());
            let update = ArtifactUpdate { artifact, last_chunk: true, ..ArtifactUpdate::default() };
            self.write(draft, Change::Artifact(update), now);
        }
        Ok(())
    }

    /// The artifact as the agent gave it, before any view.
    pub(super) fn original<'a>(&'a self, record: &'a TaskRecord, id: &str) -> Option<&'a Artifact> {
        if self.output_filter.is_some() { self.held.get(id) } else { record.artifact(id) }
    }

    /// All the task's artifacts: as the agent gave them, where that is still known.
    pub(super) fn originals<'a>(&'a self, record: &'a TaskRecord) -> impl DoubleEndedIterator<Item = &'a Artifact> {
        record.artifacts().filter(|stored| !self.held.contains_key(&stored.artifact_id)).chain(self.held.values())
    }

    /// Takes in the artifacts of a snapshot, and says whether they held anything new.
    pub(super) fn take_artifacts(
        &mut self,
        draft: &mut Draft,
        mut artifacts: Vec<Artifact>,
        snapshot: Snapshot,
        now: Timestamp,
    ) -> bool {
        let mut unnamed = 0;
        for artifact in &mut artifacts {
            if artifact.artifact_id.is_empty() {
                unnamed += 1;
                artifact.artifact_id = made_up_id(unnamed);
            }
            self.hide_ids(artifact);
        }
        self.unnamed_artifacts = self.unnamed_artifacts.max(unnamed);
        artifacts.retain(|artifact| !artifact.parts.is_empty());
        if self.originals(draft.record()).next().is_some() {
            self.drop_known(draft.record(), &mut artifacts, snapshot);
        }
        let mut any_new = false;
        for artifact in artifacts {
            let is_new = self.reconcile(draft, artifact, snapshot, now);
            if is_new && snapshot.closes_stream {
                self.departures.insert(Departure::UnstreamedOutput);
            }
            any_new |= is_new;
        }
        any_new
    }

    /// Drops artifacts that are already recorded under another id, since some agents make up an id for each reply.
    /// After a stream, also drops a known artifact that the snapshot lists once per chunk.
    fn drop_known(&self, record: &TaskRecord, artifacts: &mut Vec<Artifact>, snapshot: Snapshot) {
        let (mut listed, mut listed_twice) = (HashSet::new(), HashSet::new());
        for id in artifacts.iter().map(|artifact| &artifact.artifact_id) {
            if !listed.insert(id.clone()) {
                listed_twice.insert(id.clone());
            }
        }
        let unlisted = self.originals(record).rev().filter(|ours| !listed.contains(&ours.artifact_id));
        let mut unlisted: Vec<_> = unlisted.take(RENAMED_CANDIDATES).collect();
        artifacts.retain(|theirs| match self.original(record, &theirs.artifact_id) {
            Some(_) => !(snapshot.closes_stream && listed_twice.contains(&theirs.artifact_id)),
            None => {
                let renamed_at = unlisted.iter().position(|ours| same_content(&ours.parts, &theirs.parts));
                renamed_at.map(|renamed_at| unlisted.swap_remove(renamed_at)).is_none()
            }
        });
    }

    /// Updates one artifact to match the agent's: appends if the recorded parts are a prefix, else replaces them. Says
    /// whether the content changed.
    pub(super) fn reconcile(
        &mut self,
        draft: &mut Draft,
        mut artifact: Artifact,
        snapshot: Snapshot,
        now: Timestamp,
    ) -> bool {
        let record = draft.record();
        let ours = self.original(record, &artifact.artifact_id).filter(|ours| !ours.parts.is_empty());
        let is_new = ours.is_none_or(|ours| !same_content(&ours.parts, &artifact.parts));
        if let Some(ours) = ours.filter(|_| snapshot.closes_stream) {
            // Keep the streamed version: some SDKs lose a chunk as they store it, or keep only the first chunk's
            // description.
            if is_new && is_part_of(&artifact.parts, &ours.parts) || ours.parts == artifact.parts {
                return false;
            }
        }
        if self.output_filter.is_some() {
            self.hold(draft, &ArtifactUpdate { artifact, ..ArtifactUpdate::default() }, now);
            return is_new;
        }
        let mut append = false;
        if let Some(ours) = ours {
            let described = snapshot.closes_stream
                || (&ours.name, &ours.description, &ours.metadata, &ours.extensions, &ours.extra)
                    == (
                        &artifact.name,
                        &artifact.description,
                        &artifact.metadata,
                        &artifact.extensions,
                        &artifact.extra,
                    );
            append = described && artifact.parts.starts_with(&ours.parts);
            if append {
                artifact.parts.drain(..ours.parts.len());
                if artifact.parts.is_empty() {
                    return false;
                }
            } else if described && !is_new {
                // To send the text again would show it twice in clients that only ever append.
                if artifact.parts.len() < ours.parts.len() && join(&ours.parts).len() < ours.parts.len() {
                    self.write(draft, Change::Joined(artifact.artifact_id), now);
                }
                return false;
            } else if !snapshot.state.is_settled()
                && (self.is_past_half_limit(record) || described && ours.parts.starts_with(&artifact.parts))
            {
                return false;
            }
        }
        let last_chunk = snapshot.state.is_terminal();
        let update = ArtifactUpdate { artifact, append, last_chunk, ..ArtifactUpdate::default() };
        self.write(draft, Change::Artifact(update), now);
        is_new
    }
}

fn made_up_id(number: usize) -> Text {
    smol_str::format_smolstr!("unnamed-{number}")
}

/// Whether there are no parts, or only empty text.
pub(super) fn is_blank(parts: &[Part]) -> bool {
    parts.iter().all(|part| part.as_text() == Some(""))
}

/// Whether the parts say the same, however their text is cut into chunks.
pub(super) fn same_content(a: &[Part], b: &[Part]) -> bool {
    a == b || only_text(a).is_some_and(|text| Some(text) == only_text(b))
}

/// Whether `some` is a prefix or a suffix of `all`.
fn is_part_of(some: &[Part], all: &[Part]) -> bool {
    match (only_text(some), only_text(all)) {
        (Some(some), Some(all)) => all.starts_with(&some) || all.ends_with(&some),
        _ => all.starts_with(some) || all.ends_with(some),
    }
}
