//! What keeps one agent's trouble to itself: a limit on its tasks, a bounded queue, and a breaker.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::a2a::{Error, ErrorKind, Text};
use crate::config::{self, Breaker};
use crate::tasks::Reason;
use crate::telemetry;

/// The way to one agent, on this replica.
pub(super) struct Gate {
    name: Text,
    settings: Arc<config::Agent>,
    seats: Arc<Semaphore>,
    queue: Arc<Semaphore>,
    health: Arc<Mutex<Health>>,
}

/// Counts a waiting task against the agent's `queue`.
type QueuePermit = OwnedSemaphorePermit;

#[derive(Default)]
struct Health {
    /// Tasks in a row that got no usable answer.
    failures: u32,
    closed_until: Option<Instant>,
}

/// A task's place at its agent.
pub(super) struct Seat {
    gate: Arc<Gate>,
    place: Place,
}

enum Place {
    Queued(BoxFuture<'static, Option<OwnedSemaphorePermit>>),
    Seated { _permit: Option<OwnedSemaphorePermit> },
}

/// A semaphore of any size that a config may ask for.
pub(super) fn places(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}

impl Gate {
    pub fn new(name: Text, settings: Arc<config::Agent>) -> Arc<Self> {
        let (seats, queue) = (places(settings.concurrency), places(settings.queue));
        Arc::new(Self { name, settings, seats, queue, health: Arc::default() })
    }

    /// The gate under new settings. Running tasks go on counting against a limit that is unchanged,
    /// and any change gives the agent a fresh start with its breaker.
    pub fn reloaded(&self, settings: Arc<config::Agent>) -> Arc<Self> {
        let kept = |places: &Arc<Semaphore>, old, new| if old == new { places.clone() } else { self::places(new) };
        Arc::new(Self {
            name: self.name.clone(),
            seats: kept(&self.seats, self.settings.concurrency, settings.concurrency),
            queue: kept(&self.queue, self.settings.queue, settings.queue),
            health: if self.settings == settings { self.health.clone() } else { Arc::default() },
            settings,
        })
    }

    /// Lets a new task in, unless the breaker is open or the queue is full.
    pub fn admit(self: &Arc<Self>) -> Result<Seat, Error> {
        let unavailable = |why: &str| Error::new(ErrorKind::Unavailable, format!("Agent {} {why}", self.name));
        {
            let mut health = self.health.lock();
            if let Some(until) = health.closed_until {
                let now = Instant::now();
                if now < until {
                    return Err(
                        unavailable("keeps failing, and gets no new tasks for a moment").retry_after(until - now)
                    );
                }
                // This task is the trial; the others wait for how it goes.
                health.closed_until = Some(now + self.settings.breaker.cooldown);
            }
        }
        if let Ok(permit) = self.seats.clone().try_acquire_owned() {
            return Ok(Seat { gate: self.clone(), place: Place::Seated { _permit: Some(permit) } });
        }
        match self.queue.clone().try_acquire_owned() {
            Ok(queue_permit) => Ok(self.enqueue(Some(queue_permit))),
            Err(_) => Err(unavailable("is busy, and its queue is full").retry_after(std::time::Duration::from_secs(1))),
        }
    }

    /// Queues a task. One that was accepted before a restart needs no queue permit, so a full queue does not refuse it.
    pub fn enqueue(self: &Arc<Self>, queue_permit: Option<QueuePermit>) -> Seat {
        let (seats, counted) = (self.seats.clone(), telemetry::queued(&self.name));
        let turn = async move {
            let _waiting = (queue_permit, counted);
            seats.acquire_owned().await.ok()
        };
        Seat { gate: self.clone(), place: Place::Queued(Box::pin(turn)) }
    }
}

impl Seat {
    pub fn is_queued(&self) -> bool {
        matches!(self.place, Place::Queued(_))
    }

    /// Waits for the task's turn, if it is queued. Safe to cancel.
    pub async fn reached(&mut self) {
        if let Place::Queued(turn) = &mut self.place {
            self.place = Place::Seated { _permit: turn.await };
        }
    }

    /// The agent has answered, which closes its breaker.
    pub fn answered(&self) {
        *self.gate.health.lock() = Health::default();
    }

    /// Gives the place up, as the task comes to rest.
    pub fn leave(self, reason: Option<Reason>) {
        if matches!(reason, Some(Reason::Unreachable | Reason::OutcomeUnknown | Reason::InvalidResponse)) {
            let Breaker { failures, cooldown } = self.gate.settings.breaker;
            let mut health = self.gate.health.lock();
            health.failures = health.failures.saturating_add(1);
            if failures > 0
                && health.failures >= failures
                && health.closed_until.replace(Instant::now() + cooldown).is_none()
            {
                tracing::warn!(agent = %self.gate.name, failures, "circuit breaker opened");
            }
        }
    }
}
