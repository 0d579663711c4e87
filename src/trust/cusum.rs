//! A sequential test (CUSUM) that tells a broken skill from one that fails now and then.

use serde::{Deserialize, Serialize};

/// Failures in a row that take the score from zero to the alarm, at any tolerance.
const FAILURES_TO_ALARM: u64 = 10;

/// The share of tasks that a skill may get wrong without suspicion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tolerance {
    /// What one failure adds to the score. Each pass subtracts 1.
    penalty: u64,
}

impl Tolerance {
    /// The score drifts upward from about 1.4 times `share`: 5% gives a penalty of 13.
    pub fn new(share: f64) -> Self {
        Self { penalty: (0.65 / share).round().clamp(1.0, 1e6) as u64 }
    }
}

impl Default for Tolerance {
    fn default() -> Self {
        Self::new(0.05)
    }
}

/// A one-sided CUSUM over passes and failures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cusum(u64);

impl Cusum {
    /// Counts `times` passes.
    pub fn pass(&mut self, times: u64) {
        self.0 = self.0.saturating_sub(times);
    }

    /// Counts `times` failures. Returns whether they raise an alarm, which starts the test afresh.
    pub fn fail(&mut self, times: u64, tolerance: Tolerance) -> bool {
        self.0 = self.0.saturating_add(times.saturating_mul(tolerance.penalty));
        let alarm = self.0 >= FAILURES_TO_ALARM * tolerance.penalty;
        if alarm {
            self.0 = 0;
        }
        alarm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEED: u64 = 1;

    /// The number of the task that raises the first alarm, within `limit` tasks.
    fn first_alarm(rng: &mut fastrand::Rng, wrong: f64, tolerance: f64, limit: u64) -> Option<u64> {
        let (mut test, tolerance) = (Cusum::default(), Tolerance::new(tolerance));
        (1..=limit).find(|_| {
            if rng.f64() < wrong {
                return test.fail(1, tolerance);
            }
            test.pass(1);
            false
        })
    }

    /// Prints the table in docs/verification.md, under `--nocapture`.
    #[test]
    fn simulation() {
        let mut rng = fastrand::Rng::with_seed(SEED);
        let mut row = |wrong: f64, runs: u64| {
            let alarms: Vec<u64> = (0..runs).filter_map(|_| first_alarm(&mut rng, wrong, 0.05, 1_000_000)).collect();
            let worst = alarms.iter().copied().max();
            let mean = worst.map(|_| alarms.iter().sum::<u64>() as f64 / alarms.len() as f64);
            println!("wrong {wrong}: {} of {runs} runs alarmed, mean {mean:.1?}, worst {worst:?}", alarms.len());
            (alarms.len() as u64, mean, worst)
        };
        assert_eq!(row(1.0, 1000), (1000, Some(10.0), Some(10)));
        assert!(matches!(row(0.5, 1000), (1000, Some(mean), _) if mean <= 25.0));
        assert_eq!(row(0.2, 1000).0, 1000);
        assert_eq!(row(0.1, 1000).0, 1000);
        assert!(matches!(row(0.05, 100), (_, Some(mean), _) if mean > 5000.0));
        assert_eq!(row(0.02, 10).0, 0);
    }

    #[test]
    fn a_wider_tolerance_bears_more_failures() {
        let mut rng = fastrand::Rng::with_seed(SEED);
        assert_eq!(Tolerance::default().penalty, 13);
        assert!(first_alarm(&mut rng, 0.08, 0.05, 100_000).is_some());
        assert_eq!(first_alarm(&mut rng, 0.08, 0.2, 100_000), None);
        assert_eq!(first_alarm(&mut rng, 1.0, 0.2, 100), Some(10));
    }
}
