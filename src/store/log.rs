//! Writing and reading the log of one task.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::backend::{Appended, Chunk, Write};
use super::format::{self, Encoded, FormatError, StoredCommit};
use super::parts::{self, LoadedParts};
use super::writer::Job;
use super::{Commit, Committed, Result, Store, StoreError};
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
        if commit.summary.lineage.is_some() && first_seq(&commit) == 1 {
            // A branch is made again under the same id after a failed try, whose release may still be waiting.
            drop(Box::pin(self.withdraw_releases(&[commit.summary.id])).await);
        }
        match self.submit(&commit).await? {
            Some(Appended::Stored) => Ok(Committed::Done),
            outcome => Box::pin(self.explain(commit, outcome)).await,
        }
    }

    fn submit(&self, commit: &Commit<'_>) -> impl Future<Output = Result<Option<Appended>>> + use<> {
        let (stored, answer) = oneshot::channel();
        let Encoded { body, parts } = encode(commit);
        let write = Write {
            summary: Box::new(commit.summary.clone()),
            seq: first_seq(commit),
            body,
            parts,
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
            let log = self.call(self.backend().log(commit.summary.id, first_seq(&commit))).await?;
            match (log.first(), idempotency_key(&commit)) {
                (Some(chunk), _) if chunk.ours && chunk.body == encode(&commit).body => return Ok(Committed::Done),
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
        self.call(self.backend().repeated(idempotency_key)).await
    }

    /// A task's entries after `seq`; `None` if there is no such task. A task whose log is damaged is set
    /// aside, until all of the log is read again.
    pub async fn entries(&self, id: TaskId, after: u64) -> Result<Option<Vec<Arc<Entry>>>> {
        let mut read = self.read_entries(id, after).await;
        if matches!(read, Err(StoreError::Damaged(_))) {
            // The task may have been removed between the reading of its log and that of its large parts.
            read = self.read_entries(id, after).await;
        }
        match read {
            Err(StoreError::Damaged(cause)) => Err(Box::pin(self.set_aside(id, cause)).await),
            Ok(entries) if after == 0 && self.is_set_aside(id) => {
                Box::pin(self.take_back(id, entries.as_deref())).await;
                Ok(entries)
            }
            read => read,
        }
    }

    async fn read_entries(&self, id: TaskId, after: u64) -> Result<Option<Vec<Arc<Entry>>>> {
        let log = self.call(self.backend().log(id, after.saturating_add(1))).await?;
        if log.is_empty() {
            return Ok(None);
        }
        let (mut entries, mut loaded) = (Vec::new(), LoadedParts::new());
        for chunk in log {
            let commit = StoredCommit::parse(&chunk.body)?;
            let parts = self.load_parts(commit.parts(), &mut loaded).await?;
            entries.extend(commit.into_entries(&parts)?);
        }
        let starts_right = match after {
            0 => entries[0].seq == 1 && matches!(&entries[0].change, Change::Created(header) if header.id == id),
            _ => entries[0].seq - 1 <= after,
        };
        if !starts_right || !is_consecutive(&entries) {
            return Err(FormatError::Damaged("the sequence of entries").into());
        }
        entries.retain(|entry| entry.seq > after);
        Ok(Some(entries))
    }
}

pub(super) fn is_consecutive(entries: &[Arc<Entry>]) -> bool {
    entries.is_sorted_by(|entry, next| entry.seq.checked_add(1) == Some(next.seq))
}

fn first_seq(commit: &Commit<'_>) -> u64 {
    commit.entries.first().map_or(0, |entry| entry.seq)
}

fn idempotency_key(commit: &Commit<'_>) -> Option<IdempotencyKey> {
    if first_seq(commit) == 1 { commit.repeat } else { None }
}

fn encode(commit: &Commit<'_>) -> Encoded {
    format::encode(commit.entries, Some(parts::root(commit.summary)))
}

/// The entries up to the first commit that cannot be read, with placeholders for large parts.
pub(super) fn readable_start(log: &[Chunk]) -> Vec<Arc<Entry>> {
    let read = |chunk: &Chunk| StoredCommit::parse(&chunk.body)?.into_entries_without_parts();
    let entries = log.iter().map_while(|chunk| read(chunk).ok()).flatten();
    entries.zip(1..).map_while(|(entry, seq)| (entry.seq == seq).then_some(entry)).collect()
}
