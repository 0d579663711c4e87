//! All that is known about one agent, and what a replica has learned but not yet stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::avoidance::Avoidance;
use super::claim_record::ClaimRecord;
use super::schedule::LastRound;
use super::{Claim, DepartureCounts, Evidence, Finding, Origin, Outcome, Profile, Report, StoredDialect, Verdict};
use crate::a2a::{Json, Text};
use crate::tasks::{Habits, Observation};
use crate::units::Timestamp;

/// The most runs of similar observations, per claim, that wait to be stored. Past it, the oldest are dropped.
const MAX_RUNS: usize = 1024;

/// Skills whose shares of bad results are this close count as equally reliable.
const RELIABILITY_STEP: f64 = 0.05;

/// An agent's verdicts and standing. Its serde form is the stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrustRecord {
    /// The agent is barred from new tasks. Only an operator clears this.
    pub quarantined: bool,
    /// How it has voted.
    pub votes: Votes,
    /// Where it strays from the specification.
    pub departures: DepartureCounts,
    /// How its tasks have to be read.
    pub habits: Habits,
    /// What it really speaks, once that is known.
    pub dialect: Option<StoredDialect>,
    /// During this period sends are not streamed, because the agent accepted a message only without a stream.
    streams_avoided: Avoidance,
    /// The address, as in [`Profile`], that `departures`, `habits`, `dialect` and `streams_avoided` describe.
    address: Text,
    pub(super) claims: BTreeMap<Claim, ClaimRecord>,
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

/// How good a choice an agent is for a skill. The lowest is the best: keeping its schema, then verified,
/// then reliable, then fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankKey {
    breaks_schema: bool,
    /// The skill is not verified.
    pub unverified: bool,
    unreliability: u64,
    /// Zero until measured, so that a newcomer gets a task to be measured by.
    millis: u64,
}

impl TrustRecord {
    /// Replaces this trust record with a stored one, and says whether that could be read.
    ///
    /// If not, the verdicts stay as they are, and so does a quarantine. The agent is also quarantined
    /// unless the document still shows that it was not.
    pub fn replace_with(&mut self, stored: &Json) -> bool {
        #[derive(Deserialize)]
        struct Flag {
            quarantined: bool,
        }

        // Unlike the other fields, this one has no default.
        let flag = stored.parse::<Flag>().ok().filter(|_| stored.is_object());
        if let (Some(_), Ok(trust_record)) = (&flag, stored.parse()) {
            *self = trust_record;
            return true;
        }
        self.quarantined |= flag.is_none_or(|flag| flag.quarantined);
        false
    }

    /// Makes the claims match `profile`. Resets each claim that has changed, and the habits if the address has. The
    /// default profile, of an agent whose card is not known yet, changes nothing.
    pub fn align(&mut self, profile: &Profile) {
        if profile.claims.is_empty() {
            return;
        }
        if self.address != profile.address {
            self.address.clone_from(&profile.address);
            (self.departures, self.habits, self.dialect, self.streams_avoided) = Default::default();
        }
        self.claims.retain(|claim, record| profile.claims.get(claim) == Some(&record.terms));
        for (claim, terms) in &profile.claims {
            self.claims.entry(claim.clone()).or_insert_with(|| ClaimRecord::new(terms.clone()));
        }
    }

    /// Takes in a finding, unless nobody made its claim. Returns whether it changed a verdict or called for probes.
    pub fn add(&mut self, profile: &Profile, (claim, evidence): &Finding) -> bool {
        self.add_run(profile, claim, evidence, 1)
    }

    fn add_run(&mut self, profile: &Profile, claim: &Claim, evidence: &Evidence, times: u64) -> bool {
        let Some(record) = self.claims.get_mut(claim) else { return false };
        // Any pass, even a probe's, turns streaming back on. Only a failure in a real send turns it off.
        match (claim, &evidence.origin, evidence.outcome) {
            (Claim::Streaming, _, Outcome::Pass) => self.streams_avoided = Avoidance::default(),
            (Claim::Streaming, Origin::Task(_) | Origin::Trial(_), Outcome::Fail) => {
                self.streams_avoided.fail(evidence.at);
            }
            _ => {}
        }
        let before = (record.verdict(claim), record.probes_owed);
        record.add(claim, evidence, times, profile.tolerance);
        before != (record.verdict(claim), record.probes_owed)
    }

    /// Takes in what a replica has learned.
    pub fn merge(&mut self, profile: &Profile, backlog: &Backlog) {
        self.votes.add(backlog.votes);
        self.departures.add(&backlog.departures);
        for observation in &backlog.observations {
            self.habits.learn(*observation);
        }
        self.dialect = backlog.dialect.or(self.dialect);
        for (claim, runs) in &backlog.runs {
            for (evidence, times) in runs {
                self.add_run(profile, claim, evidence, *times);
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

    /// Whether to try a streaming send: the card offers them, and none was refused recently. The verdict is not
    /// consulted.
    pub fn may_stream(&self, now: Timestamp) -> bool {
        self.claims.contains_key(&Claim::Streaming) && !self.streams_avoided.lasts_at(now)
    }

    /// Whether the latest attempt at a streaming send worked.
    pub fn has_streamed(&self) -> bool {
        self.claims.get(&Claim::Streaming).is_some_and(|record| record.worked)
    }

    /// The habits of the agent that `profile` describes. While it has no card, they may be another address's.
    pub fn habits_of(&self, profile: &Profile) -> Habits {
        if self.address == profile.address { self.habits } else { Habits::default() }
    }

    /// `None` if the agent must not be chosen for the skill: not offered, contradicted, or quarantined.
    pub fn rank_key(&self, skill: &Claim, now: Timestamp) -> Option<RankKey> {
        let record = self.claims.get(skill).filter(|_| !self.quarantined)?;
        let verdict = record.verdict(skill);
        (verdict != Verdict::Contradicted).then(|| RankKey {
            breaks_schema: record.breaches.is_avoided(now),
            unverified: verdict != Verdict::Verified,
            unreliability: (record.unreliability / RELIABILITY_STEP) as u64,
            millis: record.millis.unwrap_or_default() as u64,
        })
    }
}

/// Observations that are not stored yet. Consecutive passes are merged, so the size does not grow with traffic.
#[derive(Debug, Default)]
pub struct Backlog {
    runs: BTreeMap<Claim, Vec<(Evidence, u64)>>,
    /// The votes among them.
    pub votes: Votes,
    /// The departures among them.
    pub departures: DepartureCounts,
    /// Those that changed a habit.
    pub observations: Vec<Observation>,
    /// The dialect, if another was found.
    pub dialect: Option<StoredDialect>,
}

impl Backlog {
    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        let habits = !self.observations.is_empty() || self.dialect.is_some();
        self.runs.is_empty() && self.votes.cast == 0 && self.departures.is_empty() && !habits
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
        self.dialect = later.dialect.or(self.dialect);
        for (claim, runs) in later.runs {
            runs.into_iter().for_each(|(evidence, times)| self.push_run(claim.clone(), evidence, times));
        }
    }

    /// Drops what was learned about claims that differ between the two profiles, or about another address.
    pub fn carry_over(&mut self, from: &Profile, to: &Profile) {
        self.runs.retain(|claim, _| from.agrees_on(claim, to));
        if !from.shares_habits_with(to) {
            (self.departures, self.observations, self.dialect) = Default::default();
        }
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
