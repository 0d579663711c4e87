//! Whether a finished task reads back as it was reported.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use crate::a2a::{Artifact, Part, Task, TaskState, Text};

/// Artifacts remembered per task.
const MAX_ARTIFACTS: usize = 64;

/// The artifacts that a stream delivered, each as a running hash of its text.
///
/// Only text is compared: SDKs reorder the keys and respell the numbers of data as they store it.
#[derive(Clone, Debug, Default)]
pub(super) struct Streamed {
    hashes: BTreeMap<Text, Option<DefaultHasher>>,
    abandoned: bool,
}

impl Streamed {
    /// From now on there is nothing to compare.
    pub fn abandon(&mut self) {
        (self.hashes, self.abandoned) = (BTreeMap::new(), true);
    }

    pub fn add(&mut self, artifact: &Artifact, append: bool) {
        let id = &artifact.artifact_id;
        if self.abandoned || id.is_empty() || (self.hashes.len() >= MAX_ARTIFACTS && !self.hashes.contains_key(id)) {
            return;
        }
        // An artifact whose first chunk is marked `append` stays `None`: some SDKs never store it.
        let slot = self.hashes.entry(id.clone()).or_default();
        if !append {
            *slot = Some(DefaultHasher::new());
        }
        if let Some(hash) = slot {
            feed(hash, artifact);
        }
    }
}

/// This hasher gives the same result however the text is cut into chunks. White space does not
/// count, since an agent that joins its chunks may trim them or put line breaks between them.
fn feed(hash: &mut DefaultHasher, artifact: &Artifact) {
    let words = artifact.parts.iter().filter_map(Part::as_text).flat_map(str::split_ascii_whitespace);
    words.for_each(|word| hash.write(word.as_bytes()));
}

/// What GetTask must say about a task that has ended.
#[derive(Clone, Debug)]
pub struct Readback {
    /// The agent's id for the task.
    pub task_id: Text,
    pub(super) context_id: Text,
    pub(super) state: TaskState,
    pub(super) streamed: Streamed,
}

impl Readback {
    /// Whether the task was canceled. A cancel races with the work, and in some SDKs an update that
    /// was already on its way overwrites it, so one difference proves nothing.
    pub fn is_canceled(&self) -> bool {
        self.state == TaskState::Canceled
    }

    /// What the claim calls for, in words.
    pub fn expected(&self) -> Text {
        format!("the task reads back {}, as it was reported", self.state).into()
    }

    /// Compares a snapshot. The error says how it differs.
    pub fn check(&self, task: &Task) -> Result<(), Text> {
        let differs = |ours: &Text, theirs: &Text| !ours.is_empty() && !theirs.is_empty() && ours != theirs;
        if differs(&self.task_id, &task.id) || differs(&self.context_id, &task.context_id) {
            return Err("another task id or context id".into());
        }
        // A cancel races with the work, so GetTask may say canceled although the stream reported another final state.
        if task.status.state == TaskState::Canceled {
            return Ok(());
        }
        if task.status.state != self.state {
            return Err(format!("it reads back {}", task.status.state).into());
        }
        for (id, streamed) in &self.streamed.hashes {
            let Some(streamed) = streamed else { continue };
            // Chunks may be stored as one artifact or as several; a replaced one may still be listed.
            let stored: Vec<_> = task.artifacts.iter().filter(|artifact| artifact.artifact_id == *id).collect();
            // An agent that may forget a whole task may also keep less than it streamed.
            let Some(last) = stored.last() else { continue };
            let agrees = |artifacts: &[&Artifact]| {
                let mut hash = DefaultHasher::new();
                artifacts.iter().for_each(|artifact| feed(&mut hash, artifact));
                hash.finish() == streamed.finish()
            };
            if !agrees(&stored) && !agrees(&[last]) {
                return Err("an artifact differs from the one in the stream".into());
            }
        }
        Ok(())
    }
}
