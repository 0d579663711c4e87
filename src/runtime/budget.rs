//! What tasks cost, and the budgets that pay for them.
//!
//! A cost is reserved in the store before work starts, and replaced by the real one when it ends.
//! Both set the same item of an account, so either may be done twice.

use super::Runtime;
use super::journal::{Halt, Journal};
use crate::a2a::{Artifact, Error, ErrorKind, Event, Json, Message, Part};
use crate::config::{Agent, Config};
use crate::flows::MAX_DESCENDANTS;
use crate::store::{Committed, Store, StoreError};
use crate::tasks::{Brief, Kind, Owner, Record, TaskId};
use crate::units::{Amount, Timestamp};
use crate::views::{Path, Value};

const DAY_MS: i64 = 86_400_000;

/// What is reserved for a cost that is not known yet: it fits unless the budget is used up.
const LEAST: Amount = Amount(1);

/// The budgets that one task draws on.
pub(super) struct Purse {
    store: Store,
    /// The name and the limit of each.
    accounts: Vec<(String, Amount)>,
    item: String,
}

impl Purse {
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
        (!accounts.is_empty()).then(|| Self { store: runtime.store().clone(), accounts, item: item() })
    }

    /// The budget of a caller's own task. A flow keeps the accounts of its branches.
    pub fn of_caller(runtime: &Runtime, task: &Brief) -> Option<Self> {
        task.lineage.is_none().then(|| Self::new(runtime, &task.owner, &[], task.id, || task.id.to_string())).flatten()
    }

    /// Takes `amount` from every budget, or from none if one has too little left.
    pub async fn reserve(&self, amount: Amount) -> Result<bool, StoreError> {
        for (account, limit) in &self.accounts {
            if !self.store.charge(account, &self.item, amount, Some(*limit)).await? {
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

    /// Reserves the cost of a caller's new task, or aborts the task. A flow needs only something to be left.
    pub async fn admit(&self, journal: &mut Journal) -> Result<(), Halt> {
        let outcome = self.refusal(journal.runtime(), journal.record()).await.transpose();
        outcome.map_or(Ok(()), |outcome| Err(journal.abort(outcome.map(Committed::Repeat))))
    }

    /// Nothing if the task fits. If not, the task that it repeats, which costs nothing more, or else an error.
    async fn refusal(&self, runtime: &Runtime, record: &Record) -> Result<Option<TaskId>, Error> {
        let (config, task) = (runtime.config(), record.brief());
        let is_flow = config.flows.contains_key(&task.agent);
        let Some(amount) = estimate(&config, &task.agent).or(is_flow.then_some(LEAST)) else { return Ok(None) };
        if self.reserve(amount).await? {
            if is_flow {
                self.settle(Amount::default()).await;
            }
            return Ok(None);
        }
        if let Some(first) = self.store.repeated(record.turns()[0].turn().ticket).await? {
            return Ok(Some(first));
        }
        let midnight = Timestamp((day(task.id) + 1) * DAY_MS).since(Timestamp::now());
        let error =
            Error::new(ErrorKind::RateLimited, "The caller's budget for today is used up").retry_after(midnight);
        Err(match runtime.access().principal_of(&task.owner) {
            Some(caller) => runtime.access().deny(&caller, Some(&task.agent), error),
            None => error,
        })
    }

    /// Settles a caller's task that has ended, or was not made after all.
    pub async fn close(&self, config: &Config, task: &Record, made: bool) {
        let cost = if made { task.summary().usage.cost } else { Amount::default() };
        let may_cost = cost != Amount::default() || estimate(config, &task.brief().agent).is_some();
        if task.brief().kind == Kind::Remote && may_cost {
            self.settle(cost).await;
        }
    }
}

/// The UTC day on which a task was made, counted from the epoch.
fn day(task: TaskId) -> i64 {
    (task.key() >> 16).div_euclid(DAY_MS)
}

/// What to reserve for a task of `agent`; `None` if it cannot cost anything itself.
pub(super) fn estimate(config: &Config, agent: &str) -> Option<Amount> {
    let agent = config.agents.get(agent)?;
    (agent.cost != Amount::default() || agent.usage_path.is_some()).then_some(agent.cost.max(LEAST))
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
pub(super) struct Meter {
    reported: Option<Amount>,
}

impl Meter {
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
    pub fn cost(&self, agent: &Agent, task: &Record) -> Amount {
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
