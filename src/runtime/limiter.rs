//! Keeps a slow or failing agent from affecting the others: a limit on its tasks, a bounded queue, and a breaker.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::a2a::{Error, ErrorKind, Text};
use crate::config::{self, Breaker};
use crate::tasks::Reason;
use crate::telemetry;

/// The concurrency limit, queue and circuit breaker of one agent, on this replica.
pub(super) struct AgentLimiter {
    name: Text,
    settings: Arc<config::Agent>,
    running: Arc<Semaphore>,
    queue: Arc<Semaphore>,
    health: Arc<Mutex<Health>>,
}

/// Counts a waiting task against the agent's `queue`.
type QueuePermit = OwnedSemaphorePermit;

#[derive(Default)]
struct Health {
    /// Tasks in a row that got no usable answer.
    failures: u32,
    /// Set while the breaker is open: new tasks are refused until then.
    open_until: Option<Instant>,
}

/// A task's permit to run at its agent, or its position in the queue for one.
pub(super) struct AgentPermit {
    limiter: Arc<AgentLimiter>,
    state: PermitState,
}

enum PermitState {
    Queued(BoxFuture<'static, Option<OwnedSemaphorePermit>>),
    Acquired { _permit: Option<OwnedSemaphorePermit> },
}

/// A semaphore of any size that a config may ask for.
pub(super) fn semaphore(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}

impl AgentLimiter {
    pub fn new(name: Text, settings: Arc<config::Agent>) -> Arc<Self> {
        let (running, queue) = (semaphore(settings.concurrency), semaphore(settings.queue));
        Arc::new(Self { name, settings, running, queue, health: Arc::default() })
    }

    /// The limiter under new settings. Running tasks go on counting against a limit that is unchanged,
    /// and any change gives the agent a fresh start with its breaker.
    pub fn reloaded(&self, settings: Arc<config::Agent>) -> Arc<Self> {
        let kept =
            |semaphore: &Arc<Semaphore>, old, new| if old == new { semaphore.clone() } else { self::semaphore(new) };
        Arc::new(Self {
            name: self.name.clone(),
            running: kept(&self.running, self.settings.concurrency, settings.concurrency),
            queue: kept(&self.queue, self.settings.queue, settings.queue),
            health: if self.settings == settings { self.health.clone() } else { Arc::default() },
            settings,
        })
    }

    /// Lets a new task in, unless the breaker is open or the queue is full.
    pub fn admit(self: &Arc<Self>) -> Result<AgentPermit, Error> {
        let unavailable = |why: &str| Error::new(ErrorKind::Unavailable, format!("Agent {} {why}", self.name));
        {
            let mut health = self.health.lock();
            if let Some(until) = health.open_until {
                let now = Instant::now();
                if now < until {
                    return Err(
                        unavailable("keeps failing, and gets no new tasks for a moment").retry_after(until - now)
                    );
                }
                // This task is the trial; the others wait for how it goes.
                health.open_until = Some(now + self.settings.breaker.cooldown);
            }
        }
        if let Ok(permit) = self.running.clone().try_acquire_owned() {
            return Ok(AgentPermit { limiter: self.clone(), state: PermitState::Acquired { _permit: Some(permit) } });
        }
        match self.queue.clone().try_acquire_owned() {
            Ok(queue_permit) => Ok(self.enqueue(Some(queue_permit))),
            Err(_) => Err(unavailable("is busy, and its queue is full").retry_after(std::time::Duration::from_secs(1))),
        }
    }

    /// Queues a task. One that was accepted before a restart needs no queue permit, so a full queue does not refuse it.
    pub fn enqueue(self: &Arc<Self>, queue_permit: Option<QueuePermit>) -> AgentPermit {
        let (running, counted) = (self.running.clone(), telemetry::queued(&self.name));
        let acquire = async move {
            let _waiting = (queue_permit, counted);
            running.acquire_owned().await.ok()
        };
        AgentPermit { limiter: self.clone(), state: PermitState::Queued(Box::pin(acquire)) }
    }
}

impl AgentPermit {
    pub fn is_queued(&self) -> bool {
        matches!(self.state, PermitState::Queued(_))
    }

    /// Waits for the task's turn, if it is queued. Safe to cancel.
    pub async fn acquire(&mut self) {
        if let PermitState::Queued(acquire) = &mut self.state {
            self.state = PermitState::Acquired { _permit: acquire.await };
        }
    }

    /// The agent has answered, which closes its breaker.
    pub fn answered(&self) {
        *self.limiter.health.lock() = Health::default();
    }

    /// Gives the permit back when the task ends or asks a question, and counts a failure towards the breaker.
    pub fn release(self, reason: Option<Reason>) {
        if matches!(reason, Some(Reason::Unreachable | Reason::OutcomeUnknown | Reason::InvalidResponse)) {
            let Breaker { failures, cooldown } = self.limiter.settings.breaker;
            let mut health = self.limiter.health.lock();
            health.failures = health.failures.saturating_add(1);
            if failures > 0
                && health.failures >= failures
                && health.open_until.replace(Instant::now() + cooldown).is_none()
            {
                tracing::warn!(agent = %self.limiter.name, failures, "circuit breaker opened");
            }
        }
    }
}
