//! Which probes are due, and how many a skill needs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::claim_record::{ClaimRecord, FAILURES_TO_CONTRADICT};
use super::{Claim, Evidence, Origin, Outcome, Profile, Tolerance, TrustRecord, Verdict};
use crate::a2a::Text;
use crate::units::{Backoff, Timestamp};

/// The wait after rounds that did not reach the agent. The longest is also the wait for a round whose
/// replica may have died.
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_mins(15) };
/// The wait before a contradicted skill is probed again.
const RETEST: Backoff = Backoff { first: Duration::from_secs(10), longest: Duration::from_hours(1) };
/// `RETEST`'s wait is divided by this once a caller's task has passed.
const RETEST_SPEEDUP: u32 = 16;
/// The least time between rounds that alarms call for, since callers can raise alarms at will.
const ALARM_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a failed probe in an unscheduled round, so that a short outage cannot fail six in a row.
const FAILURE_PAUSE: Duration = Duration::from_secs(2);

/// When a skill is to be probed again, should it be contradicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Retest {
    /// How many retests have run without restoring the skill.
    count: u32,
    probed_at: Timestamp,
    /// A caller's task has passed since the last probe.
    task_passed: bool,
}

impl Retest {
    pub fn note(&mut self, evidence: &Evidence) {
        match evidence.origin {
            Origin::Task(_) => self.task_passed |= evidence.outcome == Outcome::Pass,
            _ => (self.probed_at, self.task_passed) = (evidence.at, false),
        }
    }

    fn is_due(self, now: Timestamp) -> bool {
        let wait = RETEST.pause(self.count);
        now.since(self.probed_at) >= if self.task_passed { wait / RETEST_SPEEDUP } else { wait }
    }
}

/// When an agent was last probed, and how that went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LastRound {
    /// The digest of the profile that was probed.
    digest: Text,
    at: Timestamp,
    running: bool,
    /// Rounds in a row that did not reach the agent.
    misses: u32,
    /// When an alarm last started probes.
    alarmed_at: Timestamp,
}

/// Probes that should run now.
#[derive(Clone, Debug, PartialEq)]
pub enum Due {
    /// The harmless probes, then those of every skill.
    Everything,
    /// Those of the skills with these ids, which have raised an alarm or are contradicted.
    Skills(Vec<Text>),
}

impl Due {
    /// Whether the probes of the skill `id` are among them.
    pub fn includes(&self, id: &Text) -> bool {
        match self {
            Self::Everything => true,
            Self::Skills(ids) => ids.contains(id),
        }
    }
}

impl TrustRecord {
    /// What is due for an agent that is probed at intervals of `every`, if at all.
    pub fn due(&self, profile: &Profile, every: Option<Duration>, now: Timestamp) -> Option<Due> {
        let last = &self.last_round;
        let scheduled = every.is_some_and(|every| {
            let wait = match last.misses {
                _ if last.running => RETRY.longest,
                0 => every,
                misses => RETRY.pause(misses - 1).min(every),
            };
            last.digest != profile.digest || now.since(last.at) >= wait
        });
        if self.quarantined {
            return None;
        }
        if scheduled {
            return Some(Due::Everything);
        }
        let owed = |id: &Text| match self.claims.get(&Claim::Skill(id.clone())) {
            Some(record) if record.refuted => record.retest.is_due(now),
            Some(record) => record.probes_owed && now.since(last.alarmed_at) >= ALARM_PAUSE,
            None => false,
        };
        let skills: Vec<_> = profile.probed_skills().map(|(id, _)| id).filter(|id| owed(id)).cloned().collect();
        (!skills.is_empty()).then_some(Due::Skills(skills))
    }

    /// Notes that these probes are starting, so that no other replica finds them due.
    pub fn begin(&mut self, profile: &Profile, due: &Due, now: Timestamp) {
        let last = &mut self.last_round;
        if *due == Due::Everything {
            (last.digest, last.at, last.running) = (profile.digest.clone(), now, true);
        }
        for (claim, record) in &mut self.claims {
            if !matches!(claim, Claim::Skill(id) if due.includes(id)) {
                continue;
            }
            record.probes_owed = false;
            record.retest.probed_at = now;
            match due {
                Due::Everything => {}
                Due::Skills(_) if record.refuted => record.retest.count = record.retest.count.saturating_add(1),
                Due::Skills(_) => last.alarmed_at = now,
            }
        }
    }

    /// Notes that the probes have ended, and whether they reached the agent.
    pub fn end(&mut self, due: &Due, reached: bool, now: Timestamp) {
        // Reset only at the end, since a round can restore a skill and then contradict it again.
        self.claims.values_mut().filter(|record| !record.refuted).for_each(|record| record.retest.count = 0);
        if *due != Due::Everything {
            return;
        }
        let last = &mut self.last_round;
        (last.at, last.running, last.misses) = (now, false, if reached { 0 } else { last.misses.saturating_add(1) });
    }

    /// Starts probing the skill `id`, which has this many probes.
    pub fn round(&self, due: &Due, id: &Text, probes: usize) -> ProbeRound {
        let claim = Claim::Skill(id.clone());
        let record = self.claims.get(&claim).cloned().unwrap_or_default();
        let spaced = *due != Due::Everything;
        ProbeRound { claim, record, probes, spaced, position: 0, failures: 0, attempts: 0, stalled: false }
    }
}

/// The probing of one skill, until there is enough to decide.
///
/// Each probe is asked until it passes. Six failures in a row end the round. A contradicted skill gets further probes,
/// so that it can be restored.
#[derive(Debug)]
pub struct ProbeRound {
    claim: Claim,
    record: ClaimRecord,
    probes: usize,
    /// The round pauses after a failure, and for a contradicted skill ends at the first failure.
    spaced: bool,
    position: usize,
    failures: u64,
    attempts: usize,
    stalled: bool,
}

impl ProbeRound {
    /// Bounds the round for a contradicted skill that is right too rarely to be restored.
    const EXTRA_ATTEMPTS: usize = 30;

    /// The index of the probe to ask next, or `None` when the round is over.
    pub fn next_probe(&self) -> Option<usize> {
        let contradicted = self.record.verdict(&self.claim) == Verdict::Contradicted;
        let restoring =
            contradicted && !self.stalled && (self.failures > 0 || self.attempts < self.probes + Self::EXTRA_ATTEMPTS);
        let most_failures = if self.spaced && contradicted { 1 } else { FAILURES_TO_CONTRADICT };
        let open = self.failures < most_failures && (self.position < self.probes || restoring);
        self.position.checked_rem(self.probes).filter(|_| open)
    }

    /// How long to wait before asking it.
    pub fn pause(&self) -> Duration {
        if self.spaced && self.failures > 0 { FAILURE_PAUSE } else { Duration::ZERO }
    }

    /// Takes in how that probe went.
    pub fn answered(&mut self, evidence: &Evidence) {
        self.record.add(&self.claim, evidence, 1, Tolerance::default());
        self.attempts += 1;
        self.stalled |= evidence.outcome == Outcome::Inconclusive;
        if evidence.outcome == Outcome::Fail {
            self.failures += 1;
        } else {
            (self.position, self.failures) = (self.position + 1, 0);
        }
    }
}
