//! Writing and reading the log of one task.

use std::sync::Arc;

use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::backend::{Appended, Chunk, Write};
use super::writer::Job;
use super::{Commit, Committed, Result, Store, StoreError, bounded};
use crate::tasks::{Change, Entry, IdempotencyKey, TaskId};

/// How often a new task is submitted again for an idempotency key that was taken, and then free.
const MAX_REFUSALS: usize = 3;

impl Store {
    /// Stores entries durably, in a group with every other commit that waits. It needs the right
    /// version, and a lease that is this replica's or free.
    ///
    /// After `Unavailable` the same commit may be tried again, and gives `Done` if the first
    /// try had in fact succeeded.
    pub async fn commit(&self, commit: Commit<'_>) -> Result<Committed> {
        match self.submit(&commit).await? {
            Some(Appended::Stored) => Ok(Committed::Done),
            outcome => Box::pin(self.explain(commit, outcome)).await,
        }
    }

    fn submit(&self, commit: &Commit<'_>) -> impl Future<Output = Result<Option<Appended>>> + use<> {
        let (stored, answer) = oneshot::channel();
        let write = Write {
            summary: Box::new(commit.summary.clone()),
            seq: first_seq(commit),
            body: encode(commit.entries),
            idempotency_key: idempotency_key(commit),
            wake_at: commit.wake_at,
            charges: commit.charges.to_vec(),
        };
        let _ = self.0.queue.send(Job { write, stored });
        async { answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("it is closed".into()))) }
    }

    /// Finds out why a commit was not stored, and submits it again if nothing stands in its way.
    async fn explain(&self, commit: Commit<'_>, mut outcome: Option<Appended>) -> Result<Committed> {
        let mut refusals = 0;
        loop {
            match outcome {
                Some(Appended::Stored) => return Ok(Committed::Done),
                Some(Appended::OverBudget(charge)) => return Ok(Committed::OverBudget { charge }),
                Some(Appended::Refused) => refusals += 1,
                None => {}
            }
            let log = bounded(self.backend().log(commit.summary.id, first_seq(&commit))).await?;
            match (log.first(), idempotency_key(&commit)) {
                (Some(chunk), _) if chunk.ours && chunk.body == encode(commit.entries) => return Ok(Committed::Done),
                (None, Some(idempotency_key)) if refusals <= MAX_REFUSALS => {
                    if let Some(first) = self.repeated(idempotency_key).await? {
                        return Ok(Committed::Repeat(first));
                    }
                    // The task that held the idempotency key has just given it up.
                }
                _ if outcome.is_none() => {}
                _ => return Err(StoreError::Conflict),
            }
            outcome = self.submit(&commit).await?;
        }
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

fn idempotency_key(commit: &Commit<'_>) -> Option<IdempotencyKey> {
    if first_seq(commit) == 1 { commit.repeat } else { None }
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
