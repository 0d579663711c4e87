//! Keeps callers' tasks away from something that failed, for longer each time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Backoff, Timestamp};

/// A period in which callers' tasks avoid something that failed. After it, they try again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Avoidance {
    failures: u32,
    until: Timestamp,
}

impl Avoidance {
    const BACKOFF: Backoff = Backoff { first: Duration::from_mins(1), longest: Duration::from_hours(1) };

    /// Starts the next, longer period. Failures during a period do not extend it.
    pub fn fail(&mut self, now: Timestamp) {
        if !self.lasts_at(now) {
            self.until = now + Self::BACKOFF.pause(self.failures);
            self.failures = self.failures.saturating_add(1);
        }
    }

    pub fn lasts_at(self, now: Timestamp) -> bool {
        now < self.until
    }
}
