//! What tasks cost, and the budgets that pay for them.
//!
//! A cost is reserved in the store before work starts, and replaced by the real one when it ends.
//! Both set the same item of an account, so either may be done twice.

mod learning;

use super::Runtime;
use super::journal::{Halt, Journal};
use super::limiter::AgentPermit;
use crate::a2a::{Artifact, Error, ErrorKind, Event, Json, Message, Part, Text};
use crate::config::{Agent, Config};
use crate::flows::MAX_DESCENDANTS;
use crate::store::{Committed, Store, StoreError};
use crate::tasks::{Kind, Owner, Summary, TaskId, TaskRecord};
use crate::units::{Amount, Timestamp};
use crate::views::{Path, Value};

const DAY_MS: i64 = 86_400_000;

/// What is reserved for a cost that is not known yet: it fits unless the budget is used up.
const LEAST: Amount = Amount(1);

/// The budgets that one task draws on.
pub(super) struct BudgetReservation {
    store: Store,
    /// The name and the limit of each, from the narrowest to the widest.
    accounts: Vec<(String, Amount)>,
    item: String,
    caller: Text,
}

impl BudgetReservation {
    /// The budgets of `runs`, and the caller's for the day on which `task` was made, unless there are none.
    /// `item` names the task in them.
    pub fn new(
        runtime: &Runtime,
        owner: &Owner,
        runs: &[(TaskId, Amount)],
        task: TaskId,
        item: impl FnOnce() -> String,
    ) -> Option<Self> {
        let daily = runtime.config().callers.get(&owner.caller).and_then(|caller| caller.budget);
        let daily = daily.map(|limit| (format!("day/{}/{}", day(task), owner.caller), limit));
        let accounts: Vec<_> = runs.iter().map(|(flow, limit)| (format!("run/{flow}"), *limit)).chain(daily).collect();
        (!accounts.is_empty()).then(|| Self {
            store: runtime.store().clone(),
            accounts,
            item: item(),
            caller: owner.caller.clone(),
        })
    }

    /// The budgets from which a task reserves its own cost. A flow reserves for those of its branches
    /// whose cost is known when they start.
    pub fn if_task_reserves(runtime: &Runtime, task: &Summary) -> Option<Self> {
        if task.lineage.is_some() && !learns_cost(&runtime.config(), &task.agent) {
            return None;
        }
        Self::for_task(runtime, task)
    }

    /// The budgets of `task`, in which its id names it.
    pub fn for_task(runtime: &Runtime, task: &Summary) -> Option<Self> {
        let runs = task.lineage.as_ref().map_or(&[][..], |lineage| &lineage.budgets);
        Self::new(runtime, &task.owner, runs, task.id, || task.id.to_string())
    }

    /// Takes `amount` from every budget, or from none if one has too little left.
    pub async fn reserve(&self, amount: Amount) -> Result<bool, StoreError> {
        self.reserve_by_limit(|_| amount).await
    }

    /// The same, with an amount that depends on each budget's limit.
    async fn reserve_by_limit(&self, amount: impl Fn(Amount) -> Amount) -> Result<bool, StoreError> {
        for (account, limit) in &self.accounts {
            if !self.store.charge(account, &self.item, amount(*limit), Some(*limit)).await? {
                self.settle(Amount::default()).await;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces the reservation by the real cost, whatever the limits.
    pub async fn settle(&self, cost: Amount) {
        for (account, _) in &self.accounts {
            if let Err(error) = self.store.charge(account, &self.item, cost, None).await {
                tracing::warn!(account, %error, "a reservation stays in place of the real cost");
            }
        }
    }

    /// Reserves the cost of a task that has yet to start, or else aborts or ends the task.
    pub async fn admit(&self, journal: &mut Journal, agent_permit: &mut Option<AgentPermit>) -> Result<(), Halt> {
        let runtime = journal.runtime().clone();
        if !journal.is_stored() && journal.record().header().lineage.is_none() {
            match self.admit_call(&runtime, journal.record()).await {
                Ok(Admission::Reserved) => return Ok(()),
                Ok(Admission::CostUnknown) => {}
                Ok(Admission::Repeat(first)) => return Err(journal.abort(Ok(Committed::Repeat(first)))),
                Err(error) => return Err(journal.abort(Err(error))),
            }
        }
        self.reserve_learned_cost(journal, agent_permit).await
    }

    /// Judges a caller's new task. A flow, or a task whose cost is not known, needs only something to be left.
    async fn admit_call(&self, runtime: &Runtime, record: &TaskRecord) -> Result<Admission, Error> {
        let (config, task) = (runtime.config(), record.header());
        let learns = learns_cost(&config, &task.agent);
        let cost = if learns { self.highest_cost(&task.agent).await? } else { fixed_cost(&config, &task.agent) };
        if cost.is_none() && !learns && !config.flows.contains_key(&task.agent) {
            return Ok(Admission::Reserved);
        }
        let fits =
            if learns { self.reserve_estimate(cost).await? } else { self.reserve(cost.unwrap_or(LEAST)).await? };
        if fits {
            if cost.is_none() {
                self.settle(Amount::default()).await;
            }
            return Ok(if learns && cost.is_none() { Admission::CostUnknown } else { Admission::Reserved });
        }
        if let Some(first) = self.store.repeated(record.turns()[0].turn().idempotency_key).await? {
            return Ok(Admission::Repeat(first));
        }
        let midnight = Timestamp((day(task.id) + 1) * DAY_MS).since(Timestamp::now());
        let error = Error::new(ErrorKind::RateLimited, "Too little is left of the caller's budget for today")
            .retry_after(midnight);
        Err(match runtime.access().principal_of(&task.owner) {
            Some(caller) => runtime.access().deny(&caller, Some(&task.agent), error),
            None => error,
        })
    }

    /// Settles a task that has ended, or was not made after all.
    pub async fn close(&self, config: &Config, task: &Summary, made: bool) {
        let cost = if made { task.usage.cost } else { Amount::default() };
        let learns = learns_cost(config, &task.agent);
        let may_cost = cost != Amount::default() || learns || fixed_cost(config, &task.agent).is_some();
        if task.kind == Kind::Remote && may_cost {
            self.settle(cost).await;
        }
    }
}

/// What comes of a caller's new task, unless it is refused.
enum Admission {
    /// It has all that it needs of the budget.
    Reserved,
    /// Its agent has yet to report a cost.
    CostUnknown,
    /// It does not fit, but repeats this task, and so costs nothing more.
    Repeat(TaskId),
}

/// The UTC day on which a task was made, counted from the epoch.
fn day(task: TaskId) -> i64 {
    (task.key() >> 16).div_euclid(DAY_MS)
}

/// The `cost` of `agent`, if it has one.
pub(super) fn fixed_cost(config: &Config, agent: &str) -> Option<Amount> {
    Some(config.agents.get(agent)?.cost).filter(|cost| *cost != Amount::default())
}

/// Whether only the agent's own reports say what its tasks cost.
fn learns_cost(config: &Config, agent: &str) -> bool {
    config.agents.get(agent).is_some_and(|agent| agent.cost == Amount::default() && agent.usage_path.is_some())
}

/// Counts a stage's branches towards the limit on the descendants of `root`; false if they do not fit.
pub(super) async fn count_descendants(
    store: &Store,
    root: TaskId,
    stage: &str,
    width: usize,
) -> Result<bool, StoreError> {
    let count = |tasks: usize| Amount(tasks.try_into().unwrap_or(i64::MAX));
    store.charge(&format!("tasks/{root}"), stage, count(width), Some(count(MAX_DESCENDANTS))).await
}

/// Reads what an agent says that its task cost, before a view can cut that.
#[derive(Default)]
pub(super) struct CostMeter {
    reported: Option<Amount>,
    /// The last report that budgets have learned from.
    learned: Option<Amount>,
}

impl CostMeter {
    /// Looks for an amount at `path` in the event's metadata and data parts. The last one found counts.
    pub fn see(&mut self, path: &Path, event: &Event) {
        let (artifacts, metadata) = match event {
            Event::Task(task) => (task.artifacts.as_slice(), &task.metadata),
            Event::ArtifactUpdate(update) => (std::slice::from_ref(&update.artifact), &update.metadata),
            Event::StatusUpdate(update) => (&[][..], &update.metadata),
            Event::Message(_) => (&[][..], &None),
        };
        let message = if let Event::Message(message) = event {
            Some(message)
        } else {
            event.status().and_then(|status| status.message.as_ref())
        };
        let in_artifacts = artifacts.iter().flat_map(|Artifact { parts, metadata, .. }| documents(parts, metadata));
        let in_message = message.into_iter().flat_map(|Message { parts, metadata, .. }| documents(parts, metadata));
        let found = in_artifacts.chain(in_message).chain(metadata).rev().find_map(|json| amount_at(path, json));
        self.reported = found.or(self.reported);
    }

    /// What a task that has ended cost.
    pub fn cost(&self, agent: &Agent, task: &TaskRecord) -> Amount {
        self.reported.unwrap_or(if task.summary().undelivered { Amount::default() } else { agent.cost })
    }
}

fn documents<'a>(parts: &'a [Part], metadata: &'a Option<Json>) -> impl DoubleEndedIterator<Item = &'a Json> {
    parts.iter().filter_map(Part::as_data).chain(metadata)
}

fn amount_at(path: &Path, json: &Json) -> Option<Amount> {
    match path.select(&Value::parse(json.get())?).last()? {
        Value::Number(amount) | Value::String(amount) => amount.parse().ok(),
        _ => None,
    }
}
