//! Pauses that grow while something keeps failing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::Timestamp;

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy)]
pub(super) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after this many failures, counted from 1.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }
}

/// A time in which callers' tasks avoid something that failed. Then they try it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Avoidance {
    failures: u32,
    until: Timestamp,
}

impl Avoidance {
    const BACKOFF: Backoff = Backoff { first: Duration::from_mins(1), longest: Duration::from_hours(1) };

    /// Starts the next, longer one. Tasks that fail together count once.
    pub fn fail(&mut self, now: Timestamp) {
        if !self.lasts_at(now) {
            self.failures = self.failures.saturating_add(1);
            self.until = now + Self::BACKOFF.after(self.failures);
        }
    }

    pub fn lasts_at(self, now: Timestamp) -> bool {
        now < self.until
    }
}
