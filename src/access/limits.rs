//! The two kinds of allowance: so many in a period, and so many at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use governor::clock::MonotonicClock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};

use crate::config::Rate;

/// Holds requests to a [`Rate`].
pub(super) struct RequestLimiter {
    pub rate: Rate,
    state: RateLimiter<NotKeyed, InMemoryState, MonotonicClock, NoOpMiddleware<Instant>>,
}

impl RequestLimiter {
    pub fn new(rate: Rate) -> Self {
        let quota = Quota::with_period(rate.period / rate.count.get()).unwrap_or(Quota::per_second(rate.count));
        Self { rate, state: RateLimiter::direct_with_clock(quota.allow_burst(rate.count), MonotonicClock) }
    }

    /// Counts a request, or says how long it is until one is allowed.
    pub fn take(&self) -> Result<(), Duration> {
        self.state.check().map_err(|next| next.wait_time_from(Instant::now()))
    }
}

/// Counts what a caller has open. Unlike a semaphore's, its limit can be lowered while it is in use.
#[derive(Default)]
pub(super) struct OpenCount(Arc<AtomicUsize>);

/// One open stream or live task, counted until this is dropped.
#[derive(Debug)]
pub struct Permit(Arc<AtomicUsize>);

impl OpenCount {
    pub fn take(&self, limit: usize) -> Option<Permit> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1));
        taken.ok().map(|_| Permit(self.0.clone()))
    }

    pub fn in_use(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
