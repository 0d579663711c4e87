//! How the evidence about one claim adds up to a verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::breaches::Breaches;
use super::cusum::Cusum;
use super::schedule::Retest;
use super::{Claim, Evidence, Origin, Outcome, Tolerance};
use crate::a2a::Text;

/// Failed probes in a row that contradict a skill.
pub(super) const FAILURES_TO_CONTRADICT: u64 = 6;
/// Passed probes in a row that restore it.
const PASSES_TO_RESTORE: u64 = 5;
/// Clean tasks in a row that outweigh a broken rule of the protocol, or end an alarm.
const TASKS_TO_CLEAR: u64 = 100;
/// Failures kept as evidence, beside the latest pass and the latest inconclusive attempt.
const FAILURES_KEPT: usize = 6;
/// The weight that a moving average keeps at each new task, so that about the last 50 count.
const AVERAGE_DECAY: f64 = 0.98;

/// What is known about a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Borne out by positive evidence.
    Verified,
    /// Shown to be false.
    Contradicted,
    /// Neither.
    #[default]
    Untested,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Verified => "verified",
            Self::Contradicted => "contradicted",
            Self::Untested => "untested",
        })
    }
}

/// How often each outcome was seen since the claim last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Observations that agree with the claim.
    pub passed: u64,
    /// Observations that do not.
    pub failed: u64,
    /// Attempts that showed nothing.
    pub inconclusive: u64,
    /// Alarms that a skill's live failures raised.
    pub alarms: u64,
}

/// A claim as operators see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// What is claimed.
    pub claim: Claim,
    /// What is known about it.
    pub verdict: Verdict,
    /// A skill fails too often in live traffic, and no probe has cleared it since.
    pub alarm: bool,
    /// All observations, counted.
    pub counts: Counts,
    /// The latest observations: first those that decide the verdict, then the newest.
    pub evidence: Vec<Evidence>,
}

/// What was claimed, and how it can be proven.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    /// A digest of what was claimed. Evidence about other terms is void.
    pub digest: Text,
    /// A skill's contract has a schema and no probes, so live tasks are the only proof there is.
    pub proven_live: bool,
}

/// The state of one claim. Its serde form is the stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ClaimRecord {
    pub terms: Terms,
    pub counts: Counts,
    /// Oldest first.
    evidence: Vec<Evidence>,
    /// There has been positive evidence.
    proven: bool,
    /// The gateway's own probes contradict the claim. For a skill, only they can take that back.
    pub refuted: bool,
    /// Clean tasks in a row that are still needed to clear a broken rule, or a skill's alarm.
    #[serde(rename = "debt")]
    passes_needed: u64,
    /// The latest real task kept the rule. That outweighs a failed harmless probe.
    pub worked: bool,
    cusum: Cusum,
    pub breaches: Breaches,
    pub retest: Retest,
    /// An alarm calls for probes that have not started yet.
    pub probes_owed: bool,
    probes_passed: u64,
    probes_failed: u64,
    /// The moving share of a skill's tasks that gave no good result, whoever was at fault.
    pub unreliability: f64,
    /// The moving mean duration of its good ones.
    pub millis: Option<f64>,
}

impl ClaimRecord {
    pub fn new(terms: Terms) -> Self {
        Self { terms, ..Self::default() }
    }

    pub fn verdict(&self, claim: &Claim) -> Verdict {
        let skill = matches!(claim, Claim::Skill(_));
        if self.refuted || (self.passes_needed > 0 && !skill) {
            Verdict::Contradicted
        } else if self.proven && !(self.passes_needed > 0 && self.terms.proven_live) {
            Verdict::Verified
        } else {
            Verdict::Untested
        }
    }

    pub fn report(&self, claim: &Claim) -> Report {
        let verdict = self.verdict(claim);
        let deciding = match verdict {
            Verdict::Verified => Some(Outcome::Pass),
            Verdict::Contradicted => Some(Outcome::Fail),
            Verdict::Untested => None,
        };
        let mut evidence: Vec<_> = self.evidence.iter().rev().cloned().collect();
        evidence.sort_by_key(|evidence| Some(evidence.outcome) != deciding);
        let alarm = matches!(claim, Claim::Skill(_)) && self.passes_needed > 0;
        Report { claim: claim.clone(), verdict, alarm, counts: self.counts, evidence }
    }

    /// Takes in `times` observations like this one.
    pub fn add(&mut self, claim: &Claim, evidence: &Evidence, times: u64, tolerance: Tolerance) {
        *match evidence.outcome {
            Outcome::Pass => &mut self.counts.passed,
            Outcome::Fail => &mut self.counts.failed,
            Outcome::Inconclusive => &mut self.counts.inconclusive,
        } += times;
        match claim {
            Claim::Skill(_) => self.judge_skill(evidence, times, tolerance),
            _ => self.judge_rule(claim, evidence, times),
        }
        self.keep(evidence);
    }

    /// Judges a rule of the protocol: one clear failure contradicts it. A real task's outcome outweighs a harmless
    /// probe's, because the probe only tries a related method.
    fn judge_rule(&mut self, claim: &Claim, evidence: &Evidence, times: u64) {
        self.proven |= evidence.outcome == Outcome::Pass;
        match (&evidence.origin, evidence.outcome) {
            (_, Outcome::Inconclusive) => {}
            (Origin::Probe(_), Outcome::Pass) => self.refuted = false,
            (Origin::Probe(_), Outcome::Fail) => self.refuted = !self.worked,
            (_, Outcome::Pass) => {
                self.passes_needed = self.passes_needed.saturating_sub(times);
                (self.worked, self.refuted) = (true, false);
            }
            (_, Outcome::Fail) => {
                self.passes_needed = if *claim == Claim::Streaming { 1 } else { TASKS_TO_CLEAR };
                self.worked = false;
            }
        }
    }

    /// Judges a skill. Failed live tasks can only raise an alarm, since skills are fallible and callers choose the
    /// input.
    fn judge_skill(&mut self, evidence: &Evidence, times: u64, tolerance: Tolerance) {
        self.retest.note(evidence);
        match (&evidence.origin, evidence.outcome) {
            (_, Outcome::Inconclusive) => {}
            (Origin::Task(_), Outcome::Pass) => {
                self.cusum.pass(times);
                self.breaches.pass(times);
                self.passes_needed = self.passes_needed.saturating_sub(times);
                self.proven |= self.terms.proven_live;
            }
            (Origin::Task(_), Outcome::Fail) => {
                if evidence.broke_schema {
                    self.breaches.breach(evidence.at);
                }
                let alarm = self.cusum.fail(times, tolerance);
                self.counts.alarms += u64::from(alarm);
                self.probes_owed |= alarm && !self.refuted;
                if alarm || self.passes_needed > 0 {
                    self.passes_needed = TASKS_TO_CLEAR;
                }
            }
            (_, Outcome::Pass) => {
                (self.probes_passed, self.probes_failed) = (self.probes_passed + times, 0);
                self.refuted &= self.probes_passed < PASSES_TO_RESTORE;
                (self.proven, self.passes_needed) = (true, 0);
            }
            (_, Outcome::Fail) => {
                (self.probes_passed, self.probes_failed) = (0, self.probes_failed + times);
                self.refuted |= self.probes_failed >= FAILURES_TO_CONTRADICT;
            }
        }
        let kept = AVERAGE_DECAY.powi(times.try_into().unwrap_or(i32::MAX));
        let blend = |mean: f64, sample: f64| mean * kept + sample * (1.0 - kept);
        let good = evidence.outcome == Outcome::Pass;
        self.unreliability = blend(self.unreliability, f64::from(!good));
        if let Some(millis) = evidence.millis.filter(|_| good).map(|millis| millis as f64) {
            self.millis = Some(blend(self.millis.unwrap_or(millis), millis));
        }
    }

    /// Live tasks never push out what the gateway's own calls found, nor the reverse.
    fn keep(&mut self, evidence: &Evidence) {
        let limit = if evidence.outcome == Outcome::Fail { FAILURES_KEPT } else { 1 };
        let mut alike = self.evidence.iter().enumerate().filter(|(_, kept)| kept.is_like(evidence));
        if let Some((oldest, _)) = alike.next()
            && alike.count() + 1 >= limit
        {
            self.evidence.remove(oldest);
        }
        self.evidence.push(evidence.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;
    use crate::tasks::TaskId;
    use crate::units::Timestamp;

    /// Plays a history: `p` `f` `i` are live tasks, `P` `F` `I` trials, `+` `-` harmless probes.
    fn play(claim: &Claim, proven_live: bool, history: &str) -> ClaimRecord {
        let mut record = ClaimRecord::new(Terms { proven_live, ..Terms::default() });
        for step in history.chars() {
            let origin = match step {
                '+' | '-' => Origin::Probe("probe".into()),
                'A'..='Z' => Origin::Trial("trial".into()),
                _ => Origin::Task(TaskId(uuid::Uuid::nil())),
            };
            let outcome = match step {
                'p' | 'P' | '+' => Outcome::Pass,
                'f' | 'F' | '-' => Outcome::Fail,
                _ => Outcome::Inconclusive,
            };
            let evidence = Evidence::new(Timestamp(0), outcome, origin, "".into(), "".into());
            record.add(claim, &evidence, 1, Tolerance::default());
        }
        record
    }

    #[test]
    fn only_six_failed_probes_in_a_row_contradict_a_skill_and_five_passes_restore_it() {
        let skill = Claim::Skill("s".into());
        for (history, verdict) in [
            ("ppp", Untested),
            ("IIIIIIII", Untested),
            (&"f".repeat(1000), Untested),
            ("FFFFF", Untested),
            ("FFFFFPFFFFF", Verified),
            ("PFFFIpFFF", Contradicted),
            ("FFFFFFPPPPFPPPPppp", Contradicted),
            ("FFFFFFPPPPP", Verified),
        ] {
            assert_eq!(play(&skill, false, history).verdict(&skill), verdict, "{history}");
        }
    }

    #[test]
    fn live_failures_raise_an_alarm_that_suspends_a_proof_by_schema() {
        let skill = Claim::Skill("s".into());
        let state = |history: &str| {
            let record = play(&skill, true, history);
            (record.verdict(&skill), record.report(&skill).alarm, record.probes_owed)
        };
        assert_eq!(state("pfffffffff"), (Verified, false, false));
        assert_eq!(state("pffffffffff"), (Untested, true, true));
        assert_eq!(state(&format!("ffffffffff{}", "p".repeat(100))).0, Verified);
    }

    #[test]
    fn real_work_outweighs_a_harmless_probe() {
        for (history, verdict) in [
            ("i", Untested),
            ("+", Verified),
            ("-", Contradicted),
            ("-+", Verified),
            ("-p", Verified),
            ("-P-", Verified),
            ("pf-", Contradicted),
            ("+f", Contradicted),
            ("f+", Contradicted),
            ("f-p", Verified),
        ] {
            assert_eq!(play(&Claim::Streaming, false, history).verdict(&Claim::Streaming), verdict, "{history}");
        }
        assert_eq!(play(&Claim::Push, false, "-P").verdict(&Claim::Push), Verified);
        let after = |passes| play(&Claim::Lifecycle, false, &format!("f{}", "p".repeat(passes)));
        assert_eq!(after(99).verdict(&Claim::Lifecycle), Contradicted);
        assert_eq!(after(100).verdict(&Claim::Lifecycle), Verified);
    }

    #[test]
    fn evidence_is_bounded_and_leads_with_what_decides() {
        let skill = Claim::Skill("s".into());
        let report = play(&skill, false, &format!("FFFFFF{}", "fip".repeat(500))).report(&skill);
        assert_eq!((report.evidence.len(), report.evidence[0].outcome), (14, Outcome::Fail));
        assert_eq!((report.counts.passed, report.counts.failed, report.counts.inconclusive), (500, 506, 500));
    }
}
