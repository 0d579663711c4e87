//! A record and its entries as callers see them: with the gateway's ids and times.

use super::TaskRecord;
use crate::a2a::{ArtifactUpdate, Event, Json, Message, Part, StatusUpdate, Task, TaskStatus};
use crate::tasks::{Change, Entry, chunks};
use crate::units::Timestamp;

impl TaskRecord {
    /// The task as callers see it, with at most the newest `history` messages.
    pub fn task(&self, history: Option<usize>) -> Task {
        let skip = history.map_or(0, |keep| self.history.len().saturating_sub(keep));
        let status = match self.status.as_ref().map(|entry| &entry.change) {
            Some(Change::Status { update, .. }) => update.status.clone(),
            _ => TaskStatus::new(self.summary.state, None),
        };
        Task {
            id: self.id.clone(),
            context_id: self.summary.context_id.clone(),
            status: self.stamp(status, self.summary.status_at),
            artifacts: self.artifacts.values().filter(|artifact| !artifact.parts.is_empty()).cloned().collect(),
            history: self.history().skip(skip).map(|message| self.address(message.clone())).collect(),
            metadata: (!self.metadata.is_empty()).then(|| Json::of(&self.metadata)),
            extra: self.extra.clone(),
        }
    }

    /// Like [`task`](Self::task), with chunks that are a model's tokens joined into one text, for a caller that did not
    /// ask for a stream.
    pub fn whole_task(&self, history: Option<usize>) -> Task {
        let mut task = self.task(history);
        if self.has_chunks {
            for artifact in &mut task.artifacts {
                if chunks::are_tokens(artifact.parts.iter().filter_map(Part::as_text)) {
                    artifact.parts = chunks::join(&artifact.parts);
                }
            }
        }
        task
    }

    /// The event that callers see for an entry of this task, if there is one.
    pub fn event(&self, entry: &Entry) -> Option<Event> {
        let (task_id, context_id) = (self.id.clone(), self.summary.context_id.clone());
        match &entry.change {
            Change::Status { update, .. } => {
                let update = update.clone();
                Some(Event::StatusUpdate(StatusUpdate {
                    task_id,
                    context_id,
                    status: self.stamp(update.status, entry.at),
                    ..update
                }))
            }
            Change::Artifact(update) if entry.change.is_event() => {
                Some(Event::ArtifactUpdate(ArtifactUpdate { task_id, context_id, ..update.clone() }))
            }
            _ => None,
        }
    }

    /// Puts the task's ids on a stored message.
    pub fn address(&self, message: Message) -> Message {
        Message { task_id: self.id.clone(), context_id: self.summary.context_id.clone(), ..message }
    }

    fn stamp(&self, status: TaskStatus, at: Timestamp) -> TaskStatus {
        let message = status.message.map(|message| self.address(message));
        TaskStatus { message, timestamp: smol_str::format_smolstr!("{at}"), ..status }
    }
}
