//! Reducers: branch values in, one value out, as early as that is certain.

use std::cmp::Reverse;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use foldhash::HashMap;
use indexmap::IndexMap;

use super::agreement::{are_same, ballot, is_empty};
use super::number;
use super::spec::{Kind, Reduce};
use super::stage_ref::StageRef;
use crate::a2a::Text;
use crate::tasks::Reason;
use crate::views::Value;

/// A stage's value.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reduced {
    pub value: Value,
    /// The branch that `first`, `min` or `max` chose.
    pub winner: Option<usize>,
}

/// Why a flow has no result.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Failure {
    pub reason: Reason,
    /// The gateway's own words, which quote no payload.
    pub summary: String,
    /// The summary with names and expressions from the config, which a view hides.
    pub detail: Option<String>,
    /// What the agents said, such as a tally. A view applies to it.
    pub evidence: Option<Value>,
}

impl Failure {
    pub fn new(reason: Reason, summary: impl Into<String>) -> Self {
        Self { reason, summary: summary.into(), detail: None, evidence: None }
    }
}

/// What one successful branch contributes.
pub(super) struct Contribution {
    value: Value,
    numbers: Vec<BigDecimal>,
    /// Equal for votes that agree.
    ballot: Option<String>,
    /// For `first`: the answer is empty, so any other is preferred.
    is_empty: bool,
}

impl Reduce {
    /// Takes from a branch's value what this reducer needs, or says why the branch has failed.
    pub(super) fn share(&self, whole: Option<&Value>, has_files: bool) -> Result<Contribution, String> {
        let share = |value| Contribution { value, numbers: Vec::new(), ballot: None, is_empty: false };
        let as_written = self.path.is_none();
        // `{}` is also what a view leaves of an answer that it cuts entirely.
        let says_nothing = |value: &Value| {
            is_empty(value) || (as_written && matches!(value, Value::Object(fields) if fields.is_empty()))
        };
        if as_written && matches!(self.kind, Kind::Collect | Kind::First | Kind::Expr) {
            let value = whole.cloned().unwrap_or_default();
            let is_empty = self.kind == Kind::First && !has_files && says_nothing(&value.parsed());
            return Ok(Contribution { is_empty, ..share(value) });
        }
        let whole = whole.ok_or("it gave no value")?;
        let is_vote = matches!(self.kind, Kind::Majority | Kind::Quorum);
        // Opposite votes may quote the same JSON, so the surrounding text is part of the vote unless a path is set.
        let decoded = if is_vote && as_written { whole.parsed() } else { whole.embedded() };
        let found = self.path.as_ref().map_or_else(|| vec![&decoded], |path| path.select(&decoded));
        let place = || self.path.as_ref().map_or_else(|| "its value".to_owned(), |path| format!("`{path}`"));
        let numbers = || {
            if self.path.as_ref().is_some_and(|path| path.misses_some(&decoded)) {
                return Err(format!("an item of its value has nothing at {}", place()));
            }
            let numbers: Option<_> = found.iter().copied().map(number::decimal).collect();
            numbers.ok_or_else(|| format!("{} is not a number", place()))
        };
        match (self.kind, found.as_slice()) {
            (_, []) => Err(format!("its value has nothing at {}", place())),
            (Kind::Sum | Kind::Mean | Kind::Median, _) => {
                Ok(Contribution { numbers: numbers()?, ..share(Value::Null) })
            }
            (_, [_, _, ..]) => Err(format!("{} matches {} values, not one", place(), found.len())),
            (_, [value]) if is_vote && says_nothing(value) => Err(format!("{} is empty", place())),
            (Kind::First, &[value]) => {
                Ok(Contribution { is_empty: !has_files && says_nothing(value), ..share(value.clone()) })
            }
            (Kind::Min | Kind::Max, _) => Ok(Contribution { numbers: numbers()?, ..share(decoded.clone()) }),
            (Kind::Majority | Kind::Quorum, &[vote]) => {
                let spelled = if as_written { whole } else { vote };
                let trimmed = if let Value::String(text) = spelled { text.trim().into() } else { spelled.clone() };
                Ok(Contribution { ballot: Some(ballot(vote)), ..share(trimmed) })
            }
            (Kind::Concat, [value]) if !matches!(value, Value::List(_)) => Err(format!("{} is not a list", place())),
            (Kind::Merge, [value]) if !matches!(value, Value::Object(_)) => {
                Err(format!("{} is not an object", place()))
            }
            (_, &[value]) => Ok(share(value.clone())),
        }
    }
}

/// The branches that agree on one value.
#[derive(Clone, Copy)]
struct VoteGroup {
    votes: usize,
    /// The first of these branches. The result uses its spelling of the value.
    first_branch: usize,
}

/// The outcomes of a stage's branches so far.
#[derive(Default)]
pub(super) struct Tally {
    shares: Vec<Option<Contribution>>,
    pending: usize,
    succeeded: usize,
    /// The first branch to succeed, and the first whose answer is not empty.
    first: Option<usize>,
    first_real: Option<usize>,
    vote_groups: HashMap<String, VoteGroup>,
    /// The votes of the largest vote group, and of the next.
    lead: usize,
    second: usize,
}

impl Tally {
    pub fn new(asked: usize) -> Self {
        let shares = std::iter::repeat_with(|| None).take(asked).collect();
        Self { shares, pending: asked, ..Self::default() }
    }

    /// Records, once for each branch, its share or that it failed.
    pub fn record(&mut self, branch: usize, share: Option<Contribution>) {
        self.pending -= 1;
        let Some(share) = share else { return };
        self.succeeded += 1;
        self.first.get_or_insert(branch);
        if !share.is_empty {
            self.first_real.get_or_insert(branch);
        }
        if let Some(ballot) = share.ballot.clone() {
            let vote_group = self.vote_groups.entry(ballot).or_insert(VoteGroup { votes: 0, first_branch: branch });
            *vote_group = VoteGroup { votes: vote_group.votes + 1, first_branch: vote_group.first_branch.min(branch) };
            // A group that takes the lead already had it or shared it, so `second` does not change.
            let place = if vote_group.votes > self.lead { &mut self.lead } else { &mut self.second };
            *place = vote_group.votes.max(*place);
        }
        self.shares[branch] = Some(share);
    }

    /// The stage's outcome, once no pending branch can change it. `scope` holds the names that `expr` may read.
    pub fn verdict(&self, stage_ref: StageRef, scope: &Value) -> Option<Result<Reduced, Failure>> {
        let asked = self.shares.len();
        let (reduce, floor) = (&stage_ref.stage.reduce, stage_ref.stage.min_success);
        match reduce.kind {
            Kind::Majority => self.vote(asked / 2 + 1, floor.unwrap_or(0)),
            Kind::Quorum => self.vote(reduce.count.map_or(1, usize::from), floor.unwrap_or(0)),
            kind => {
                let floor = match kind {
                    Kind::First | Kind::Min | Kind::Max | Kind::Mean | Kind::Median => {
                        floor.unwrap_or(if kind == Kind::First { 1 } else { asked }).max(1)
                    }
                    _ if asked == 0 => 0,
                    _ => floor.unwrap_or(asked),
                };
                if self.succeeded + self.pending < floor {
                    let failed = asked - self.succeeded - self.pending;
                    let summary = if asked < floor {
                        format!("the stage has {asked} branches for this input, and {floor} must succeed")
                    } else {
                        format!("{failed} of {asked} branches failed, and {floor} must succeed")
                    };
                    return Some(Err(Failure::new(Reason::BranchesFailed, summary)));
                }
                // In a failover even an empty answer wins, or the next branch would repeat work that was done.
                let has_winner = kind == Kind::First && (self.first_real.is_some() || stage_ref.stage.is_failover());
                let done = self.pending == 0 || (has_winner && self.succeeded >= floor);
                done.then(|| self.combine(stage_ref, scope))
            }
        }
    }

    /// The branches that voted, and whether each is in the largest vote group.
    pub fn voters(&self) -> impl Iterator<Item = (usize, bool)> {
        let leading = self.vote_groups.iter().max_by_key(|(_, vote_group)| vote_group.votes).map(|(ballot, _)| ballot);
        let ballots = self
            .shares
            .iter()
            .enumerate()
            .filter_map(|(branch, share)| Some((branch, share.as_ref()?.ballot.as_ref()?)));
        ballots.map(move |(branch, ballot)| (branch, Some(ballot) == leading))
    }

    fn vote(&self, needed: usize, floor: usize) -> Option<Result<Reduced, Failure>> {
        let asked = self.shares.len();
        let ranked = || {
            let mut vote_groups: Vec<_> = self.vote_groups.values().copied().collect();
            vote_groups.sort_unstable_by_key(|vote_group| (Reverse(vote_group.votes), vote_group.first_branch));
            vote_groups
        };
        let summary = if self.second >= needed {
            format!("two answers each have the {needed} votes needed")
        } else if self.lead + self.pending < needed {
            format!("no answer can get {needed} of {asked} votes")
        } else if self.succeeded + self.pending < floor {
            format!("fewer than {floor} of {asked} branches can vote")
        } else {
            let won = self.lead >= needed && self.second + self.pending < needed && self.succeeded >= floor;
            return won.then(|| Ok(Reduced { value: self.value(ranked()[0].first_branch), winner: None }));
        };
        let line = |vote_group: &VoteGroup| {
            Value::object([("value", self.value(vote_group.first_branch)), ("votes", vote_group.votes.into())])
        };
        let evidence = Value::object([("tally", ranked().iter().map(line).collect())]);
        Some(Err(Failure { evidence: Some(evidence), ..Failure::new(Reason::NoAgreement, summary) }))
    }

    fn value(&self, branch: usize) -> Value {
        self.shares[branch].as_ref().map(|share| share.value.clone()).unwrap_or_default()
    }

    fn combine(&self, stage_ref: StageRef, scope: &Value) -> Result<Reduced, Failure> {
        let reduce = &stage_ref.stage.reduce;
        let shares = || self.shares.iter().enumerate().filter_map(|(branch, share)| Some((branch, share.as_ref()?)));
        let values = || shares().map(|(_, share)| share.value.clone());
        let numbers = || shares().flat_map(|(_, share)| &share.numbers).collect::<Vec<_>>();
        let exact = |number: Option<BigDecimal>| number.as_ref().map(number::value).unwrap_or_default();
        // `min_by_key` keeps the earliest of equals, so a tie goes to the first branch.
        let winner = match reduce.kind {
            Kind::First => self.first_real.or(self.first),
            Kind::Min => shares().min_by_key(|(_, share)| &share.numbers).map(|(branch, _)| branch),
            Kind::Max => shares().min_by_key(|(_, share)| Reverse(&share.numbers)).map(|(branch, _)| branch),
            _ => None,
        };
        let value = match (reduce.kind, winner, &reduce.expr) {
            (_, Some(branch), _) => self.value(branch),
            (_, _, Some(expr)) => expr
                .value(&scope.with("results", values().collect()))
                .map_err(|error| stage_ref.failure(None, "expr", &error))?,
            (Kind::Concat, ..) => shares().flat_map(|(_, share)| share.value.items()).cloned().collect(),
            (Kind::Merge, ..) => merge(values().collect()).map_err(conflict)?,
            (Kind::Sum, ..) => exact(Some(numbers().into_iter().sum())),
            (Kind::Mean, ..) => exact(number::mean(&numbers())),
            (Kind::Median, ..) => exact(number::median(numbers())),
            _ => values().collect(),
        };
        Ok(Reduced { value, winner })
    }
}

/// Merges objects key by key, at every level; anything else must be equal.
/// An error holds the keys that lead to the conflict, innermost first.
fn merge(mut values: Vec<Value>) -> Result<Value, Vec<Text>> {
    if values.len() == 1 {
        return Ok(values.swap_remove(0));
    }
    let mut by_key: IndexMap<&Text, Vec<Value>> = IndexMap::new();
    for value in &values {
        let Value::Object(fields) = value else {
            return if are_same(&Vec::from_iter(&values)) { Ok(value.clone()) } else { Err(Vec::new()) };
        };
        for (key, field) in fields.iter() {
            by_key.entry(key).or_default().push(field.clone());
        }
    }
    let merged = by_key.into_iter().map(|(key, fields)| match merge(fields) {
        Ok(field) => Ok((key.clone(), field)),
        Err(keys) => Err([keys, vec![key.clone()]].concat()),
    });
    Ok(Value::Object(Arc::new(merged.collect::<Result<_, _>>()?)))
}

fn conflict(keys: Vec<Text>) -> Failure {
    let evidence = Value::object([("conflict", keys.into_iter().rev().map(Value::String).collect())]);
    Failure { evidence: Some(evidence), ..Failure::new(Reason::NoAgreement, "branches give one key different values") }
}

#[cfg(test)]
mod tests;
