//! What tasks cost, and the budgets that pay for them.
//!
//! A cost is reserved in the store before work starts, and corrected when it ends. A crash between
//! a reservation and its commit leaves the reservation in place, which errs towards spending less.

use crate::a2a::{Artifact, Error, ErrorKind, Event, Json, Message, Part};
use crate::config::{Agent, Config};
use crate::flows::MAX_DESCENDANTS;
use crate::store::{Store, StoreError};
use crate::tasks::{Owner, Record, Summary, TaskId};
use crate::units::{Amount, Timestamp};
use crate::views::{Path, Value};

const DAY_MS: i64 = 86_400_000;

/// The budgets that one task draws on.
pub(super) struct Purse<'a> {
    store: &'a Store,
    accounts: Vec<Account>,
}

struct Account {
    name: String,
    day: i64,
    limit: Amount,
}

impl<'a> Purse<'a> {
    /// The caller's budget for the day of `at`, and those of the flows above the task.
    pub fn new(store: &'a Store, config: &Config, owner: &Owner, runs: &[(TaskId, Amount)], at: Timestamp) -> Self {
        let daily = config.callers.get(&owner.caller).and_then(|caller| caller.budget);
        let daily = daily.map(|limit| Account { name: format!("caller/{}", owner.caller), day: day(at), limit });
        let runs =
            runs.iter().map(|&(flow, limit)| Account { name: format!("run/{flow}"), day: day(born(flow)), limit });
        Self { store, accounts: runs.chain(daily).collect() }
    }

    /// Whether no budget applies.
pub fn is_unlimited(&self) -> bool { self.accounts.is_empty() }

/// Takes `amount` from every budget, or from none if one has too little left.
    ///
    /// An amount of nothing stands for a cost that is not known yet, and needs something to be left.
    pub async fn reserve(&self, amount: Amount) -> Result<bool, StoreError> {
        let margin = Amount((amount == Amount::default()).into());
        for (taken, Account { name, day, limit }) in self.accounts.iter().enumerate() {
            let fits = self.store.spend(name, *day, amount, Some(*limit - margin)).await;
            if fits != Ok(true) {
                self.add(&self.accounts[..taken], Amount::default() - amount).await;
                return fits;
            }
        }
        Ok(true)
    }

    /// Replaces a reservation by the real cost.
    pub async fn settle(&self, reserved: Amount, cost: Amount) {
        self.add(&self.accounts, cost - reserved).await;
    }

    async fn add(&self, accounts: &[Account], amount: Amount) {
        for Account { name, day, .. } in accounts.iter().filter(|_| amount != Amount::default()) {
            if let Err(error) = self.store.spend(name, *day, amount, None).await {
                tracing::warn!(account = name, %error, "a reservation could not be corrected");
            }
        }
    }
}

/// When a task was made.
pub(super) fn born(task: TaskId) -> Timestamp {
    Timestamp(task.key() >> 16)
}

fn day(at: Timestamp) -> i64 {
    at.0.div_euclid(DAY_MS)
}

/// What to reserve for a task of `agent`; `None` if it cannot cost anything itself.
pub(super) fn estimate(config: &Config, agent: &str) -> Option<Amount> {
    let agent = config.agents.get(agent)?;
    (agent.cost != Amount::default() || agent.usage_path.is_some()).then_some(agent.cost)
}

/// Counts `more` tasks towards the limit on the descendants of `root`; false if they do not fit.
pub(super) async fn count_descendants(store: &Store, root: TaskId, more: usize) -> Result<bool, StoreError> {
    let count = |tasks: usize| Amount(tasks.try_into().unwrap_or(i64::MAX));
    store.spend(&format!("tasks/{root}"), day(born(root)), count(more), Some(count(MAX_DESCENDANTS))).await
}

/// Reserves the cost of a caller's own task. A flow reserves for its branches as they start.
pub(super) async fn reserve(
    store: &Store,
    config: &Config,
    owner: &Owner,
    agent: &str,
    now: Timestamp,
) -> Result<(), Error> {
    let unknown = || config.flows.contains_key(agent).then(Amount::default);
    let Some(amount) = estimate(config, agent).or_else(unknown) else { return Ok(()) };
    match Purse::new(store, config, owner, &[], now).reserve(amount).await {
        Ok(true) => Ok(()),
        Ok(false) => {
            tracing::info!(target: "audit", caller = %owner.caller, agent, "denied: the daily budget is used up");
            let midnight = Timestamp((day(now) + 1) * DAY_MS).since(now);
            Err(Error::new(ErrorKind::RateLimited, "The caller's budget for today is used up").retry_after(midnight))
        }
        Err(_) => Err(Error::new(ErrorKind::Unavailable, "The caller's budget cannot be checked")),
    }
}

/// Undoes [`reserve`] for a task that was not made after all.
pub(super) async fn release(store: &Store, config: &Config, owner: &Owner, agent: &str, now: Timestamp) {
    if let Some(reserved) = estimate(config, agent) {
        Purse::new(store, config, owner, &[], now).settle(reserved, Amount::default()).await;
    }
}

/// Corrects what [`reserve`] took, once the task's end is committed.
pub(super) async fn settle(store: &Store, config: &Config, task: &Summary) {
    if let Some(reserved) = estimate(config, &task.agent).filter(|_| task.lineage.is_none()) {
        Purse::new(store, config, &task.owner, &[], task.created_at).settle(reserved, task.usage.cost).await;
    }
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
