//! The budgets that a task draws on, as accounts in the store.
//!
//! A task is one item in each account. The item is set to a reservation before work starts, and to the real cost
//! when it ends, each time by a commit of the task or its flow.

use smol_str::format_smolstr;

use crate::a2a::{Error, ErrorKind, Text};
use crate::config::Agent;
use crate::store::Charge;
use crate::tasks::{TaskHeader, TaskId};
use crate::units::{Amount, Timestamp};

const DAY_MS: i64 = 86_400_000;

/// What is reserved for a cost that is not known yet: it fits unless the budget is used up.
pub(super) const LEAST: Amount = Amount(1);

/// The budgets of one task. There is at least one.
#[derive(Clone, Debug)]
pub(crate) struct Budgets {
    /// The name and the limit of each, from the narrowest to the widest.
    accounts: Vec<(Text, Amount)>,
    item: Text,
    caller: Text,
    agent: Text,
}

/// What the store knows of the cost of a task at an agent that has `usage_path` and no `cost`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Estimate {
    /// The highest cost that the agent has reported to this caller.
    Highest(Amount),
    /// It has reported none. Until it does, a budget pays for one trial task at a time, and this may be it.
    TrialIsFree,
    /// Another task is the trial, or the store could not be read.
    Wait,
}

impl Budgets {
    /// The budgets of `runs` and the caller's `daily` one, for the task `id` at `agent`; `None` if there are none.
    pub(super) fn new(
        caller: &Text,
        daily: Option<Amount>,
        runs: &[(TaskId, Amount)],
        id: TaskId,
        agent: &Text,
    ) -> Option<Self> {
        let runs = runs.iter().map(|(flow, limit)| (format_smolstr!("run/{flow}"), *limit));
        let daily = daily.map(|limit| (format_smolstr!("day/{}/{caller}", day(id)), limit));
        let accounts: Vec<_> = runs.chain(daily).collect();
        (!accounts.is_empty()).then(|| Self { accounts, item: id.text(), caller: caller.clone(), agent: agent.clone() })
    }

    /// The budgets of a task whose caller may spend `daily`.
    pub fn of(task: &TaskHeader, daily: Option<Amount>) -> Option<Self> {
        let runs = task.lineage.as_ref().map_or(&[][..], |lineage| &lineage.budgets);
        Self::new(&task.owner.caller, daily, runs, task.id, &task.agent)
    }

    /// Takes `amount` from every budget, if each has that much left.
    pub(super) fn reserve(&self, amount: Amount) -> Vec<Charge> {
        self.accounts.iter().map(|(account, limit)| self.charge(account, amount, Some(*limit))).collect()
    }

    /// The same for the `highest` cost so far, but no more than a whole budget, in which no task would ever fit again.
    pub(super) fn reserve_estimate(&self, highest: Amount) -> Vec<Charge> {
        let reserve =
            |(account, limit): &(Text, Amount)| self.charge(account, highest.min(*limit).max(LEAST), Some(*limit));
        self.accounts.iter().map(reserve).collect()
    }

    /// Fits unless a budget is used up, and takes nothing.
    pub(super) fn check_not_used_up(&self) -> Vec<Charge> {
        self.reserve(LEAST).into_iter().chain(self.set_cost(Amount::default())).collect()
    }

    /// Replaces the reservation by `cost`, whatever the limits.
    pub(super) fn set_cost(&self, cost: Amount) -> impl Iterator<Item = Charge> {
        self.accounts.iter().map(move |(account, _)| self.charge(account, cost, None))
    }

    /// The account whose total is the highest cost so far. Each caller has its own, so that the costly tasks of one
    /// cannot lock out another.
    pub fn highest_cost_account(&self) -> Text {
        format_smolstr!("cost/{}/{}", self.agent, self.caller)
    }

    pub(super) fn raise_highest_cost(&self, cost: Amount) -> Charge {
        Charge::AtLeast { account: self.highest_cost_account(), amount: cost }
    }

    /// The account that has room for one item: the trial task of the widest budget.
    pub fn trial_account(&self) -> Text {
        let (widest, _) = &self.accounts[self.accounts.len() - 1];
        format_smolstr!("trial/{widest}/{}", self.agent)
    }

    pub(super) fn begin_trial(&self) -> Charge {
        self.charge(&self.trial_account(), LEAST, Some(LEAST))
    }

    pub(super) fn end_trial(&self) -> Charge {
        self.charge(&self.trial_account(), Amount::default(), None)
    }

    fn charge(&self, account: &Text, amount: Amount, limit: Option<Amount>) -> Charge {
        Charge::Item { account: account.clone(), item: self.item.clone(), amount, limit }
    }
}

/// The UTC day on which a task was made, counted from the epoch.
fn day(task: TaskId) -> i64 {
    task.made_at().0.div_euclid(DAY_MS)
}

/// The refusal of a new task for which its caller's budget has no room.
pub(super) fn daily_budget_used_up(task: TaskId, now: Timestamp) -> Error {
    let until_midnight = Timestamp((day(task) + 1) * DAY_MS).since(now);
    Error::new(ErrorKind::RateLimited, "Too little is left of the caller's budget for today")
        .retry_after(until_midnight)
}

/// Whether only the agent's own reports say what its tasks cost.
pub(crate) fn learns_cost(agent: &Agent) -> bool {
    agent.cost == Amount::default() && agent.usage_path.is_some()
}
