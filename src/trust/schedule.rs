//! Which probes are due, and how many a skill needs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{FAILURES_TO_CONTRADICT, Record};
use super::{Claim, Evidence, Ledger, Outcome, Profile, Tolerance, Verdict};
use crate::a2a::Text;
use crate::units::Timestamp;

/// The wait after a round that did not reach the agent. It doubles with each such round.
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// The longest such wait, and the wait for a round whose replica may have died.
const LAST_RETRY: Duration = Duration::from_mins(15);
/// The least time between rounds that alarms call for, since callers can raise alarms at will.
const ALARM_PAUSE: Duration = Duration::from_secs(10);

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
    /// Those of the skills with these ids.
    Skills(Vec<Text>),
}

impl Ledger {
    /// What is due for an agent that is probed at intervals of `every`, if at all.
    pub fn due(&self, profile: &Profile, every: Option<Duration>, now: Timestamp) -> Option<Due> {
        let last = &self.last_round;
        let scheduled = every.is_some_and(|every| {
            let wait = match last.misses {
                _ if last.running => LAST_RETRY,
                0 => every,
                misses => FIRST_RETRY.saturating_mul(2_u32.saturating_pow(misses - 1)).min(LAST_RETRY).min(every),
            };
            last.digest != profile.digest || now.since(last.at) >= wait
        });
        if self.quarantined {
            return None;
        }
        if scheduled {
            return Some(Due::Everything);
        }
        let owed = |id: &Text| self.claims.get(&Claim::Skill(id.clone())).is_some_and(|record| record.probes_owed);
        let skills: Vec<_> = profile.probed_skills().map(|(id, _)| id).filter(|id| owed(id)).cloned().collect();
        (!skills.is_empty() && now.since(last.alarmed_at) >= ALARM_PAUSE).then_some(Due::Skills(skills))
    }

    /// Notes that these probes are starting, so that no other replica finds them due.
    pub fn begin(&mut self, profile: &Profile, due: &Due, now: Timestamp) {
        self.claims.values_mut().for_each(|record| record.probes_owed = false);
        let last = &mut self.last_round;
        match due {
            Due::Everything => (last.digest, last.at, last.running) = (profile.digest.clone(), now, true),
            Due::Skills(_) => last.alarmed_at = now,
        }
    }

    /// Notes that they have ended, and whether they reached the agent.
    pub fn end(&mut self, due: &Due, reached: bool, now: Timestamp) {
        if *due != Due::Everything {
            return;
        }
        let last = &mut self.last_round;
        (last.at, last.running, last.misses) = (now, false, if reached { 0 } else { last.misses.saturating_add(1) });
    }

    /// Starts probing the skill `id`, which has this many probes.
    pub fn round(&self, id: &Text, probes: usize) -> Round {
        let claim = Claim::Skill(id.clone());
        let record = self.claims.get(&claim).cloned().unwrap_or_default();
        Round { claim, record, probes, position: 0, failures: 0, attempts: 0, stalled: false }
    }
}

/// The probing of one skill, until there is enough to decide.
///
/// Each probe is asked until it passes. Six failures in a row end the round; a contradicted skill
/// is asked on until it is restored.
#[derive(Debug)]
pub struct Round {
    claim: Claim,
    record: Record,
    probes: usize,
    position: usize,
    failures: u64,
    attempts: usize,
    stalled: bool,
}

impl Round {
    /// Bounds the round for a contradicted skill that is right too rarely to be restored.
    const EXTRA_ATTEMPTS: usize = 30;

    /// The index of the probe to ask next, or `None` when the round is over.
    pub fn next_probe(&self) -> Option<usize> {
        let restoring = self.record.verdict(&self.claim) == Verdict::Contradicted
            && !self.stalled
            && (self.failures > 0 || self.attempts < self.probes + Self::EXTRA_ATTEMPTS);
        let open = self.failures < FAILURES_TO_CONTRADICT && (self.position < self.probes || restoring);
        self.position.checked_rem(self.probes).filter(|_| open)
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
