//! A driver's hold on its task: decide in the draft, commit, and only then let anyone see.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::Runtime;
use super::live_log::LiveLog;
use super::webhook_worker::WebhookWorkers;
use crate::a2a::Error;
use crate::access::Permit;
use crate::store::{Commit, Committed, StoreError};
use crate::tasks::{Draft, IdempotencyKey, PostedCommand, TaskRecord};
use crate::telemetry;
use crate::units::Timestamp;

/// The pause between tries of a commit while the store is down.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The driver must stop: the gateway is stopping, the task is someone else's, or it never came to be.
#[derive(Debug)]
pub(super) struct Halt;

/// What a new task's first commit needs, and who waits for it.
pub(super) struct FirstCommit {
    pub repeat: Option<IdempotencyKey>,
    pub outcome: oneshot::Sender<Result<Committed, Error>>,
    /// Counts the task against `limits.admitting`.
    pub _admitting: Option<OwnedSemaphorePermit>,
}

/// The write side of one open task.
pub(super) struct Journal {
    /// What has been decided. Nobody else sees it before [`commit`](Self::commit).
    pub draft: Draft,
    runtime: Runtime,
    live_log: Arc<LiveLog>,
    first_commit: Option<FirstCommit>,
    /// Counts the task against its caller's `max_tasks` until it ends.
    permit: Option<Permit>,
    webhook_workers: WebhookWorkers,
    /// The store holds a lease for us that no commit has given back.
    leased: bool,
    /// The task came from the store, so it may have been cached as finished.
    adopted: bool,
    /// How long commits have kept the task waiting.
    waited: Duration,
}

impl Journal {
    /// Registers the task as driven here. `first_commit` is given for a task that is not stored yet.
    pub fn open(
        runtime: &Runtime,
        draft: Draft,
        live_log: Arc<LiveLog>,
        first_commit: Option<FirstCommit>,
        permit: Option<Permit>,
    ) -> Box<Self> {
        runtime.0.driven.lock().insert(draft.record().summary().id, live_log.clone());
        let (leased, webhook_workers) = (first_commit.is_none(), WebhookWorkers::default());
        Box::new(Self {
            draft,
            runtime: runtime.clone(),
            live_log,
            first_commit,
            permit,
            webhook_workers,
            leased,
            adopted: leased,
            waited: Duration::ZERO,
        })
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The task, with what has been decided but not yet committed.
    pub fn record(&self) -> &TaskRecord {
        self.draft.record()
    }

    /// Whether the task has been stored.
    pub fn is_stored(&self) -> bool {
        self.live_log.version() > 0
    }

    /// Stores what has been decided, then shows it to readers and webhooks.
    ///
    /// While the store is down this waits for it, except for a new task, whose caller gets the error.
    pub async fn commit(&mut self) -> Result<(), Halt> {
        if !self.draft.pending().is_empty() {
            let started = Instant::now();
            self.store_pending().await?;
            let took = started.elapsed();
            self.waited += took;
            telemetry::committed(self.draft.record(), self.draft.pending(), took, self.waited);
            self.leased = self.record().summary().open;
            if self.draft.state().is_terminal() {
                self.permit = None;
            }
            self.live_log.publish(self.draft.committed());
            if let Some(first_commit) = self.first_commit.take() {
                first_commit.outcome.send(Ok(Committed::Done)).ok();
            }
        }
        self.webhook_workers.sync(&self.runtime, &self.live_log, self.draft.record());
        Ok(())
    }

    async fn store_pending(&mut self) -> Result<(), Halt> {
        loop {
            let repeat = self.first_commit.as_ref().and_then(|first_commit| first_commit.repeat);
            let summary = self.record().summary();
            let wake_at = if summary.state.is_settled() { summary.status_at } else { Timestamp(0) };
            let commit = Commit { summary, entries: self.draft.pending(), repeat, wake_at, charges: &[] };
            match self.runtime.store().commit(commit).await {
                Ok(Committed::Done) => return Ok(()),
                Err(StoreError::Unavailable(_)) if self.first_commit.is_none() && !self.live_log.is_retired() => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => {
                    // A commit that failed may have been stored all the same. Letting go has it recovered.
                    self.leased |= outcome.is_err();
                    return Err(self.abort(outcome.map_err(Error::from)));
                }
            }
        }
    }

    /// Tells the caller of a new task why it is not to be.
    pub fn abort(&mut self, outcome: Result<Committed, Error>) -> Halt {
        if let Some(first_commit) = self.first_commit.take() {
            first_commit.outcome.send(outcome).ok();
        }
        Halt
    }

    /// Waits for commands, and carries them out in the draft. It also returns when the gateway
    /// begins to stop. Safe to cancel.
    pub async fn commands(&mut self) -> Result<(), Halt> {
        self.live_log.woken().await;
        if self.live_log.is_retired() {
            return Err(Halt);
        }
        self.apply_commands();
        Ok(())
    }

    fn apply_commands(&mut self) {
        self.live_log.take_commands().into_iter().for_each(|posted| self.apply_command(posted));
    }

    /// Carries out a command in the draft, unless its sender has its outcome already or has stopped waiting.
    pub fn apply_command(&mut self, posted: PostedCommand) {
        let now = Timestamp::now();
        let committed = std::iter::successors(self.live_log.after(posted.seen), |entry| self.live_log.after(entry.seq));
        let pending = self.draft.pending().iter().filter(|entry| entry.seq > posted.seen).cloned();
        if posted.is_still_valid(committed.chain(pending), now) {
            self.draft.apply_command(posted.command, now);
        }
    }

    /// Fails once the gateway is stopping. Drivers ask after a commit, where it is safe to leave off.
    pub fn ensure_running(&self) -> Result<(), Halt> {
        if self.runtime.is_stopping() { Err(Halt) } else { Ok(()) }
    }

    /// Stays with a task that has ended until its webhooks have had everything.
    pub async fn close(&mut self) -> Result<(), Halt> {
        loop {
            self.apply_commands();
            self.commit().await?;
            if !self.record().summary().open {
                return Ok(());
            }
            self.ensure_running()?;
            self.commands().await?;
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let id = self.record().summary().id;
        // Under the lock, or recovery could claim the task and mistake this driver for a live one.
        let mut driven = self.runtime.0.driven.lock();
        if self.leased {
            self.runtime.store().release(id);
        }
        if self.adopted {
            self.runtime.forget(id);
        }
        driven.remove(&id);
        if driven.is_empty() {
            self.runtime.0.idle.notify_waiters();
        }
        drop(driven);
        self.live_log.retire();
    }
}
