//! The store's background tasks: one gathers commits into groups, and one does upkeep.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::backend::{Appended, Write};
use super::{Core, Result, StoreError, bounded};
use crate::units::Timestamp;

/// A group stops growing at either bound, so that no commit waits behind a huge one.
const GROUP_WRITES: usize = 1024;
const GROUP_BYTES: usize = 8 << 20;

/// A group waits for more commits for at most this many turns of the scheduler, and only while it
/// is too small to make its sync cheap.
const GATHER_TURNS: usize = 4;
const GATHER_WRITES: usize = 128;

const UPKEEP_EVERY: Duration = Duration::from_secs(1);

/// A write, and where to say what became of it: `None` if it was left out of its group, because
/// another there has the same task or idempotency key.
pub(super) struct Job {
    pub write: Write,
    pub stored: oneshot::Sender<Result<Option<Appended>>>,
}

/// Whether the last write succeeded.
#[derive(Default)]
pub(super) struct Health {
    failing: AtomicBool,
    /// When a write last failed, as a [`Timestamp`].
    failed_at: AtomicI64,
}

impl Health {
    pub fn is_good(&self) -> bool {
        !self.failing.load(Ordering::Relaxed)
    }

    pub fn failed_at(&self) -> Timestamp {
        Timestamp(self.failed_at.load(Ordering::Relaxed))
    }

    /// Notes how a write ended, and logs the beginning and the end of an outage.
    pub fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.failed_at.store(Timestamp::now().0, Ordering::Relaxed);
        }
        match (&outcome, self.failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::error!(%error, "the store is failing"),
            (Ok(_), true) => tracing::info!("the store works again"),
            _ => {}
        }
        outcome
    }
}

/// Lets work that is ready to run join the group, for as long as some does. A lone commit loses no time.
async fn gather(queue: &mpsc::UnboundedReceiver<Job>) {
    let mut seen = 0;
    for _ in 0..GATHER_TURNS {
        if std::mem::replace(&mut seen, queue.len()) == seen || seen >= GATHER_WRITES {
            return;
        }
        tokio::task::yield_now().await;
    }
}

impl Core {
    /// Writes whatever has queued up while the last group was being synced.
    ///
    /// This runs beside the tasks that commit, so a whole group costs one wake-up across threads.
    pub(super) async fn write_groups(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        loop {
            let next = tokio::select! {
                biased;
                job = queue.recv() => job,
                () = self.stop.cancelled() => {
                    queue.close();
                    queue.recv().await
                }
            };
            let Some(first) = next else { break };
            gather(&queue).await;
            if let Err(error) = self.write_group(first, &mut queue).await {
                // Otherwise each group in the queue would wait out the same outage in turn.
                while let Ok(job) = queue.try_recv() {
                    let _ = job.stored.send(Err(error.clone()));
                }
            }
        }
    }

    async fn write_group(&self, first: Job, queue: &mut mpsc::UnboundedReceiver<Job>) -> Result<()> {
        let expected = (queue.len() + 1).min(GROUP_WRITES);
        let mut seen = HashSet::with_capacity_and_hasher(2 * expected, foldhash::fast::RandomState::default());
        let (mut group, mut waiting) = (Vec::with_capacity(expected), Vec::with_capacity(expected));
        let (mut duplicates, mut bytes) = (Vec::new(), 0);
        for Job { write, stored } in std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            if seen.insert(write.summary.id.0)
                && write.idempotency_key.is_none_or(|idempotency_key| seen.insert(idempotency_key.0))
            {
                bytes += write.size();
                group.push(write);
                waiting.push(stored);
            } else {
                duplicates.push(stored);
            }
            if group.len() == GROUP_WRITES || bytes >= GROUP_BYTES {
                break;
            }
        }
        let mut outcome = bounded(self.backend.append(group)).await;
        // After an outage a replica's lease may have lapsed, so only its renewal shows that new tasks are safe here.
        if outcome.is_err() || !self.backend.is_shared() {
            outcome = self.health.note(outcome);
        }
        // One damaged page can fail a whole group, and the other commits in it may succeed later.
        let outcome = outcome.map_err(|error| match error {
            StoreError::Damaged(cause) => StoreError::Unavailable(cause),
            error => error,
        });
        // Answer a duplicate only after the first write is readable.
        for (index, stored) in waiting.into_iter().chain(duplicates).enumerate() {
            let _ = stored.send(outcome.as_ref().map(|all| all.get(index).copied()).map_err(StoreError::clone));
        }
        outcome.map(drop)
    }

    /// Keeps leases alive, and finds out when an outage has ended.
    pub(super) async fn maintain(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(UPKEEP_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                _ = ticks.tick() => {
                    let probe = !self.health.is_good();
                    let outcome = bounded(self.backend.maintain(probe)).await;
                    if probe || outcome.is_err() {
                        let _ = self.health.note(outcome);
                    }
                }
            }
        }
    }
}
