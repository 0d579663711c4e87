//! Keeps a slow or failing agent from affecting the others: a limit on its tasks, a bounded queue, and a breaker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::a2a::{Error, ErrorKind, Text};
use crate::config::{self, Breaker};
use crate::driver::PermitNeed;
use crate::tasks::Reason;
use crate::telemetry::{self, Counted};

/// The concurrency limit, queue and circuit breaker of one agent, on this replica. It lasts through reloads.
pub(super) struct AgentLimiter {
    name: Text,
    state: Mutex<State>,
}

struct State {
    settings: Arc<config::Agent>,
    /// The permits that are held. Tasks that were at work before a restart or a reload can take it past the limit.
    running: usize,
    /// Stored tasks that may be at work at this agent, and have yet to be taken up.
    unrecovered: usize,
    /// The tasks that wait for a permit, by their place.
    queue: BTreeMap<u64, Option<Waker>>,
    next_place: u64,
    /// Tasks in a row that got no usable answer.
    failures: u32,
    /// Set while the breaker is open: new tasks are refused until then.
    open_until: Option<Instant>,
}

/// A task's permit to run at its agent, or its place in the queue for one. Dropping it gives either back.
pub(super) struct AgentPermit {
    limiter: Arc<AgentLimiter>,
    /// Set until the task has seen that it left the queue.
    place: Option<(u64, Counted)>,
}

impl State {
    fn has_room(&self) -> bool {
        self.running + self.unrecovered < self.settings.concurrency
    }

    /// Gives permits to the tasks that have waited longest, while there is room.
    fn grant(&mut self) {
        while self.has_room()
            && let Some((_, waker)) = self.queue.pop_first()
        {
            self.running += 1;
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl AgentLimiter {
    pub fn new(name: Text, settings: Arc<config::Agent>) -> Arc<Self> {
        let state = State {
            settings,
            running: 0,
            unrecovered: 0,
            queue: BTreeMap::new(),
            next_place: 0,
            failures: 0,
            open_until: None,
        };
        Arc::new(Self { name, state: Mutex::new(state) })
    }

    /// Follows new settings. Any change gives the agent a fresh start with its breaker.
    pub fn reload(&self, settings: Arc<config::Agent>) {
        let mut state = self.state.lock();
        if state.settings != settings {
            state.failures = 0;
            state.open_until = None;
        }
        state.settings = settings;
        state.grant();
    }

    /// Keeps room for so many tasks that are still being recovered.
    pub fn set_unrecovered(&self, tasks: usize) {
        let mut state = self.state.lock();
        state.unrecovered = tasks;
        state.grant();
    }

    /// Lets a new task in, unless the breaker is open or the queue is full.
    pub fn admit(self: &Arc<Self>) -> Result<AgentPermit, Error> {
        let unavailable = |why: &str| Error::new(ErrorKind::Unavailable, format!("Agent {} {why}", self.name));
        let mut state = self.state.lock();
        if let Some(until) = state.open_until {
            let now = Instant::now();
            if now < until {
                return Err(unavailable("keeps failing, and gets no new tasks for a moment").retry_after(until - now));
            }
            // This one task is let through, and the others wait for how it goes.
            state.open_until = Some(now + state.settings.breaker.cooldown);
        }
        // While tasks are being recovered it is not known that the agent is busy.
        let is_busy = state.running >= state.settings.concurrency || !state.queue.is_empty();
        if is_busy && state.queue.len() >= state.settings.queue {
            return Err(unavailable("is busy, and its queue is full").retry_after(Duration::from_secs(1)));
        }
        Ok(self.join(&mut state, PermitNeed::ToSend))
    }

    /// Lets in a task that was accepted earlier, which a full queue therefore does not refuse.
    pub fn readmit(self: &Arc<Self>, need: PermitNeed) -> AgentPermit {
        self.join(&mut self.state.lock(), need)
    }

    fn join(self: &Arc<Self>, state: &mut State, need: PermitNeed) -> AgentPermit {
        if state.has_room() || need == PermitNeed::AtWork {
            state.running += 1;
            return AgentPermit { limiter: self.clone(), place: None };
        }
        state.next_place += 1;
        state.queue.insert(state.next_place, None);
        AgentPermit { limiter: self.clone(), place: Some((state.next_place, telemetry::queued(&self.name))) }
    }
}

impl AgentPermit {
    pub fn is_queued(&self) -> bool {
        self.place.is_some()
    }

    /// Waits for the task's turn. Safe to cancel.
    pub async fn granted(&mut self) {
        let Some((place, _)) = &self.place else { return };
        std::future::poll_fn(|context| match self.limiter.state.lock().queue.get_mut(place) {
            Some(waker) => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
        self.place = None;
    }

    /// The agent has answered, which closes its breaker.
    pub fn answered(&self) {
        let mut state = self.limiter.state.lock();
        state.failures = 0;
        state.open_until = None;
    }

    /// Counts a task that ended for this reason towards the breaker, if it got no usable answer.
    pub fn ended(&self, reason: Reason) {
        if !matches!(reason, Reason::Unreachable | Reason::OutcomeUnknown | Reason::InvalidResponse) {
            return;
        }
        let mut state = self.limiter.state.lock();
        let Breaker { failures, cooldown } = state.settings.breaker;
        state.failures = state.failures.saturating_add(1);
        if failures > 0 && state.failures >= failures && state.open_until.replace(Instant::now() + cooldown).is_none() {
            tracing::warn!(agent = %self.limiter.name, failures, "circuit breaker opened");
        }
    }
}

impl Drop for AgentPermit {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        let was_queued = self.place.as_ref().is_some_and(|(place, _)| state.queue.remove(place).is_some());
        if !was_queued {
            state.running -= 1;
            state.grant();
        }
    }
}
