//! Whether a skill keeps breaking its schema in callers' tasks.

use serde::{Deserialize, Serialize};

use super::avoidance::Avoidance;
use crate::units::Timestamp;

/// What a breach adds to the score. Each good task subtracts 1.
const PENALTY: u64 = 2;
/// The highest score, at which the skill is avoided: six breaches in a row.
const LIMIT: u64 = 6 * PENALTY;

/// Recent breaches. Probes do not count: an agent can pass them and still fail its callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Breaches {
    score: u64,
    /// Avoidance ends on a timer, since an agent that gets no tasks cannot show that it has recovered.
    avoidance: Avoidance,
}

impl Breaches {
    pub fn breach(&mut self, now: Timestamp) {
        self.score = self.score.saturating_add(PENALTY).min(LIMIT);
        if self.score == LIMIT {
            self.avoidance.fail(now);
        }
    }

    pub fn pass(&mut self, times: u64) {
        self.score = self.score.saturating_sub(times);
        if self.score == 0 {
            self.avoidance = Avoidance::default();
        }
    }

    /// Whether another agent should get the skill's tasks, if there is one.
    pub fn is_avoided(self, now: Timestamp) -> bool {
        self.score == LIMIT && self.avoidance.lasts_at(now)
    }
}
