//! All that is known about one agent, and what a replica has learned but not yet stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::Record;
use super::schedule::LastRound;
use super::{Claim, DepartureCounts, Evidence, Finding, Outcome, Profile, Report, Verdict};
use crate::a2a::Text;
use crate::tasks::{Habits, Observation};

/// Runs of like observations that wait for the store, per claim. Older ones are then dropped.
const MAX_RUNS: usize = 1024;

/// Skills whose shares of bad results are this close count as equally reliable.
const RELIABILITY_STEP: f64 = 0.05;

/// An agent's verdicts and standing. Its serde form is the stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// An operator has barred the agent from new tasks. Nothing else sets or clears this.
    pub quarantined: bool,
    /// How it has voted.
    pub votes: Votes,
    /// Where it strays from the specification.
    pub departures: DepartureCounts,
    /// How its tasks have to be read.
    pub habits: Habits,
    pub(super) claims: BTreeMap<Claim, Record>,
    pub(super) last_round: LastRound,
}

/// How often an agent disagreed with a majority. A hint only: the majority can be wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Votes {
    /// Votes cast in decided ballots.
    pub cast: u64,
    /// Those that went against the result.
    pub disagreed: u64,
}

impl Votes {
    /// Counts one more.
    pub fn count(&mut self, agreed: bool) {
        self.add(Self { cast: 1, disagreed: (!agreed).into() });
    }

    fn add(&mut self, other: Self) {
        self.cast += other.cast;
        self.disagreed += other.disagreed;
    }
}

/// How good a choice an agent is for a skill. The lowest is the best: verified, then reliable, then fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit {
    /// The skill is not verified.
    pub unverified: bool,
    unreliability: u64,
    /// Zero until measured, so that a newcomer gets a task to be measured by.
    millis: u64,
}

impl Ledger {
    /// Lists exactly the claims of `profile`, starting afresh on each that has changed.
    /// The default profile, of an agent whose card is not known yet, changes nothing.
    pub fn align(&mut self, profile: &Profile) {
        if profile.claims.is_empty() {
            return;
        }
        self.claims.retain(|claim, record| profile.claims.get(claim) == Some(&record.terms));
        for (claim, terms) in &profile.claims {
            self.claims.entry(claim.clone()).or_insert_with(|| Record::new(terms.clone()));
        }
    }

    /// Takes in a finding, unless nobody made its claim. Returns whether it changed a verdict or called for probes.
    pub fn add(&mut self, profile: &Profile, (claim, evidence): &Finding) -> bool {
        let Some(record) = self.claims.get_mut(claim) else { return false };
        let before = (record.verdict(claim), record.probes_owed);
        record.add(claim, evidence, 1, profile.tolerance);
        before != (record.verdict(claim), record.probes_owed)
    }

    /// Takes in what a replica has learned.
    pub fn merge(&mut self, profile: &Profile, backlog: &Backlog) {
        self.votes.add(backlog.votes);
        self.departures.add(&backlog.departures);
        for observation in &backlog.observations {
            self.habits.learn(*observation);
        }
        for (claim, runs) in &backlog.runs {
            let Some(record) = self.claims.get_mut(claim) else { continue };
            for (evidence, times) in runs {
                record.add(claim, evidence, *times, profile.tolerance);
            }
        }
    }

    /// The verdict on a claim; untested if nobody made it.
    pub fn verdict(&self, claim: &Claim) -> Verdict {
        self.claims.get(claim).map(|record| record.verdict(claim)).unwrap_or_default()
    }

    /// Every claim, in a fixed order.
    pub fn reports(&self) -> Vec<Report> {
        self.claims.iter().map(|(claim, record)| record.report(claim)).collect()
    }

    /// The claims with a new verdict or, where the flag is set, only a new alarm.
    pub fn changes_since(&self, before: &Self) -> impl Iterator<Item = (Report, bool)> {
        self.claims.iter().filter_map(|(claim, record)| {
            let judged = record.verdict(claim) != before.verdict(claim);
            let alarmed = record.counts.alarms > before.claims.get(claim).map_or(0, |record| record.counts.alarms);
            (judged || alarmed).then(|| (record.report(claim), alarmed && !(judged && record.refuted)))
        })
    }

    /// The ids of the skills that are contradicted.
    pub fn contradicted_skills(&self) -> impl Iterator<Item = &Text> {
        self.claims.iter().filter_map(|(claim, record)| match claim {
            Claim::Skill(id) if record.verdict(claim) == Verdict::Contradicted => Some(id),
            _ => None,
        })
    }

    /// Whether streaming is claimed and worth trying.
    pub fn may_stream(&self) -> bool {
        self.claims.get(&Claim::Streaming).is_some_and(Record::usable)
    }

    /// `None` if the agent must not be chosen for the skill: not offered, contradicted, or quarantined.
    pub fn merit(&self, skill: &Claim) -> Option<Merit> {
        let record = self.claims.get(skill).filter(|_| !self.quarantined)?;
        let verdict = record.verdict(skill);
        (verdict != Verdict::Contradicted).then(|| Merit {
            unverified: verdict != Verdict::Verified,
            unreliability: (record.unreliability / RELIABILITY_STEP) as u64,
            millis: record.millis.unwrap_or_default() as u64,
        })
    }
}

/// Observations that are not stored yet. Passes in a row take the room of one, whatever the traffic.
#[derive(Debug, Default)]
pub struct Backlog {
    runs: BTreeMap<Claim, Vec<(Evidence, u64)>>,
    /// The votes among them.
    pub votes: Votes,
    /// The departures among them.
    pub departures: DepartureCounts,
    /// Those that changed a habit.
    pub observations: Vec<Observation>,
}

impl Backlog {
    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.votes.cast == 0 && self.departures.is_empty() && self.observations.is_empty()
    }

    /// Adds a finding.
    pub fn push(&mut self, (claim, evidence): Finding) {
        self.push_run(claim, evidence, 1);
    }

    /// Adds what was learned later.
    pub fn append(&mut self, later: Self) {
        self.votes.add(later.votes);
        self.departures.add(&later.departures);
        self.observations.extend(later.observations);
        for (claim, runs) in later.runs {
            runs.into_iter().for_each(|(evidence, times)| self.push_run(claim.clone(), evidence, times));
        }
    }

    /// Drops what was learned about claims that differ between the two profiles.
    pub fn carry_over(&mut self, from: &Profile, to: &Profile) {
        self.runs.retain(|claim, _| from.agrees_on(claim, to));
    }

    fn push_run(&mut self, claim: Claim, evidence: Evidence, times: u64) {
        let runs = self.runs.entry(claim).or_default();
        match runs.last_mut() {
            Some((last, count)) if last.is_like(&evidence) && evidence.outcome != Outcome::Fail => {
                (*last, *count) = (evidence, *count + times);
            }
            _ => {
                if runs.len() == MAX_RUNS {
                    runs.drain(..MAX_RUNS / 2);
                }
                runs.push((evidence, times));
            }
        }
    }
}
