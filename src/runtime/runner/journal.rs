//! A replica's hold on one open task: its lease, its commits, and what its readers see.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::a2a::Error;
use crate::access::Permit;
use crate::runtime::Runtime;
use crate::runtime::live_log::LiveLog;
use crate::runtime::mailbox::DrivenTask;
use crate::store::{Commit, Committed, StoreError};
use crate::tasks::{Entry, IdempotencyKey, TaskId, TaskRecord};
use crate::telemetry;

/// The pause between tries of a commit while the store is down.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// What a new task's first commit needs, and who waits for it.
pub(in crate::runtime) struct FirstCommit {
    pub repeat: Option<IdempotencyKey>,
    /// Gives the task that the caller gets: the new one, or the one that its send repeats.
    pub outcome: oneshot::Sender<Result<TaskId, Error>>,
    /// Counts the task against `limits.admitting`.
    pub _admitting: Option<OwnedSemaphorePermit>,
}

/// Where a task comes from.
pub(in crate::runtime) enum Origin {
    New(FirstCommit),
    /// The store, with this log. The replica holds its lease.
    Stored(Vec<Arc<Entry>>),
}

/// While this lives, the task is driven here.
pub(super) struct Journal {
    pub runtime: Runtime,
    pub task: DrivenTask,
    id: TaskId,
    first_commit: Option<FirstCommit>,
    /// Counts the task against its caller's `max_tasks` until it ends.
    callers_permit: Option<Permit>,
    /// The store may hold a lease for us that no commit has given back.
    holds_lease: bool,
    /// The task came from the store, so it may have been cached as finished.
    was_stored: bool,
    /// How long commits have kept the task waiting.
    waited: Duration,
}

impl Journal {
    pub fn open(runtime: &Runtime, id: TaskId, origin: Origin, callers_permit: Option<Permit>) -> Self {
        let (first_commit, entries) = match origin {
            Origin::New(first_commit) => (Some(first_commit), Vec::new()),
            Origin::Stored(entries) => (None, entries),
        };
        let task = DrivenTask { live_log: LiveLog::new(entries), mailbox: Arc::default() };
        runtime.0.driven.lock().insert(id, task.clone());
        let was_stored = first_commit.is_none();
        Self {
            runtime: runtime.clone(),
            task,
            id,
            first_commit,
            callers_permit,
            holds_lease: was_stored,
            was_stored,
            waited: Duration::ZERO,
        }
    }

    /// Stores a commit of `record`. While the store is down this waits for it, unless the task is new.
    pub async fn store(&mut self, commit: Commit<'_>, record: &TaskRecord) -> Result<Committed, StoreError> {
        let repeat = self.first_commit.as_ref().and_then(|first_commit| first_commit.repeat);
        let started = Instant::now();
        let outcome = loop {
            let outcome = self.runtime.store().commit(Commit { repeat, ..commit }).await;
            let may_wait = self.first_commit.is_none() && !self.task.live_log.is_retired();
            if !(may_wait && matches!(outcome, Err(StoreError::Unavailable(_)))) {
                break outcome;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        match outcome {
            Ok(Committed::Done) => {
                let took = started.elapsed();
                self.waited += took;
                telemetry::committed(record, commit.entries, took, self.waited);
                self.holds_lease = record.summary().open;
                if record.summary().state.is_terminal() {
                    self.callers_permit = None;
                }
            }
            // It may have been stored all the same. Letting go has it recovered.
            Err(_) => self.holds_lease = true,
            Ok(_) => {}
        }
        outcome
    }

    /// Shows stored entries to readers.
    pub fn publish(&mut self, entries: Vec<Arc<Entry>>) {
        self.task.live_log.publish(entries);
        self.answer_caller(Ok(self.id));
    }

    /// Tells the caller of a new task what became of it.
    pub fn answer_caller(&mut self, outcome: Result<TaskId, Error>) {
        if let Some(first_commit) = self.first_commit.take() {
            first_commit.outcome.send(outcome).ok();
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // Under the lock, or recovery could claim the task and mistake this driver for a live one.
        let mut driven = self.runtime.0.driven.lock();
        if self.holds_lease {
            self.runtime.store().release(self.id);
        }
        if self.was_stored {
            self.runtime.forget(self.id);
        }
        driven.remove(&self.id);
        if driven.is_empty() {
            self.runtime.0.idle.notify_waiters();
        }
        drop(driven);
        self.task.live_log.retire();
    }
}
