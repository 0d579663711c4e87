//! Writing and reading the log of one task.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::backend::{Chunk, Write};
use super::writer::Job;
use super::{Commit, Committed, Result, Store, StoreError, bounded};
use crate::tasks::{Change, Entry, IdempotencyKey, TaskId};

impl Store {
    /// Stores entries durably, in a group with every other commit that waits. It needs the right
    /// version, and a lease that is this replica's or free.
    ///
    /// After `Unavailable` the same commit may be tried again, and gives `Done` if the first
    /// try had in fact succeeded.
    pub async fn commit(&self, commit: Commit<'_>) -> Result<Committed> {
        if self.submit(&commit).await? {
            return Ok(Committed::Done);
        }
        Box::pin(self.explain_refusal(commit)).await
    }

    fn submit(&self, commit: &Commit<'_>) -> impl Future<Output = Result<bool>> + use<> {
        let (stored, answer) = oneshot::channel();
        let (seq, body) = (first_seq(commit), encode(commit.entries));
        let summary = Box::new(commit.summary.clone());
        let write = Write { summary, seq, body, idempotency_key: commit.repeat.filter(|_| seq == 1) };
        let _ = self.0.queue.send(Job { write, stored });
        async { answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("it is closed".into()))) }
    }

    async fn explain_refusal(&self, commit: Commit<'_>) -> Result<Committed> {
        for _ in 0..3 {
            let log = bounded(self.backend().log(commit.summary.id, first_seq(&commit))).await?;
            match (log.first(), commit.repeat.filter(|_| first_seq(&commit) == 1)) {
                (Some(chunk), _) if chunk.ours && chunk.body == encode(commit.entries) => return Ok(Committed::Done),
                (None, Some(idempotency_key)) => {
                    if let Some(first) = self.repeated(idempotency_key).await? {
                        return Ok(Committed::Repeat(first));
                    }
                }
                _ => return Err(StoreError::Conflict),
            }
            // The task that held the idempotency key has just given it up.
            if self.submit(&commit).await? {
                return Ok(Committed::Done);
            }
        }
        Err(StoreError::Conflict)
    }

    /// The task that a send with this idempotency key would repeat.
    pub async fn repeated(&self, idempotency_key: IdempotencyKey) -> Result<Option<TaskId>> {
        bounded(self.backend().repeated(idempotency_key)).await
    }

    /// A task's entries after `seq`; `None` if there is no such task.
    pub async fn entries(&self, id: TaskId, after: u64) -> Result<Option<Vec<Arc<Entry>>>> {
        let log = bounded(self.backend().log(id, after.saturating_add(1))).await?;
        if log.is_empty() {
            return Ok(None);
        }
        let is_first = |entry: &Arc<Entry>| matches!(entry.change, Change::Created(_));
        let whole = decode(&log).filter(|entries| after > 0 || entries.first().is_some_and(is_first));
        let Some(mut entries) = whole else {
            // The cause stays out of the line: it may quote a payload.
            tracing::error!(task = %id, "a task's log cannot be read");
            return Err(StoreError::Unreadable(id));
        };
        entries.retain(|entry| entry.seq > after);
        Ok(Some(entries))
    }
}

fn first_seq(commit: &Commit<'_>) -> u64 {
    commit.entries.first().map_or(0, |entry| entry.seq)
}

fn encode(entries: &[Arc<Entry>]) -> Vec<u8> {
    let mut body = Vec::with_capacity(entries.iter().map(|entry| entry.change.size()).sum());
    serde_json::to_writer(&mut body, entries).expect("entries serialise");
    body
}

/// The entries of these commits; `None` if one cannot be read.
pub(super) fn decode(log: &[Chunk]) -> Option<Vec<Arc<Entry>>> {
    let mut entries = Vec::new();
    for chunk in log {
        entries.extend(serde_json::from_slice::<Vec<_>>(&chunk.body).ok()?);
    }
    Some(entries)
}

/// The entries before the first that cannot be read.
pub(super) fn readable_start(log: &[Chunk]) -> Vec<Arc<Entry>> {
    let commits = log.iter().map_while(|chunk| serde_json::from_slice::<Vec<&RawValue>>(&chunk.body).ok());
    commits.flatten().map_while(|entry| serde_json::from_str(entry.get()).ok()).collect()
}
