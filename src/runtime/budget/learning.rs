//! Budgets for an agent that has `usage_path` and no `cost`.
//!
//! Each task reserves the highest cost that the agent has reported. Until there is one, a budget
//! pays for one task of the agent at a time, and the others wait. Both facts are in the store.

use std::time::Duration;

use super::{LEAST, Purse, learns_cost};
use crate::runtime::Runtime;
use crate::runtime::gate::Seat;
use crate::runtime::journal::{Halt, Journal};
use crate::store::StoreError;
use crate::tasks::{Cancel, Delivery, Reason};
use crate::units::{Amount, Span, Timestamp};

/// The pauses of a waiting task between looks at the store.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

impl Purse {
    /// The most that a task of `agent` has cost a budget.
    pub(super) async fn highest_cost(&self, agent: &str) -> Result<Option<Amount>, StoreError> {
        let highest = self.store.total(&cost_account(agent)).await?;
        Ok((highest > Amount::default()).then_some(highest))
    }

    /// Notes what a task of `agent` cost. A cost of zero says nothing of the next task.
    pub(super) async fn learn_cost(&self, agent: &str, cost: Amount) {
        if cost > Amount::default()
            && let Err(error) = self.store.raise_total(&cost_account(agent), cost).await
        {
            tracing::warn!(agent, %error, "a reported cost was not noted");
        }
    }

    /// Returns once the task has its reservation, or needs none: it has started, ended or is to be cancelled.
    pub(super) async fn reserve_learned_cost(
        &self,
        journal: &mut Journal,
        seat: &mut Option<Seat>,
    ) -> Result<(), Halt> {
        let (runtime, agent) = (journal.runtime().clone(), journal.record().brief().agent.clone());
        let mut pause = FIRST_PAUSE;
        loop {
            let (config, record) = (runtime.config(), journal.record());
            let unsent = record.turns()[0].delivery == Delivery::Queued && !record.summary().state.is_terminal();
            if !unsent || *record.cancel() != Cancel::No || !learns_cost(&config, &agent) {
                return Ok(());
            }
            // A task waits as `submitted`, so that it can be read and cancelled, and outlives a restart.
            journal.commit().await?;
            let (deadline, now) = (config.agents[&agent].deadline, Timestamp::now());
            if journal.record().worked(now) >= deadline {
                let text =
                    format!("The task passed its deadline of {} while it waited for its budget.", Span(deadline));
                journal.draft.end(Reason::Deadline, text, now);
                return Ok(());
            }
            match self.try_reserve(&runtime, &agent).await {
                Ok(Some(true)) => return Ok(()),
                Ok(Some(false)) => {
                    *seat = None;
                    journal.draft.end(Reason::OverBudget, "Too little is left of a budget.", Timestamp::now());
                    return Ok(());
                }
                // The task that this one waits for may need the place at the agent.
                Ok(None) | Err(_) => *seat = None,
            }
            journal.go_on()?;
            tokio::time::timeout(pause, journal.commands()).await.unwrap_or(Ok(()))?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whether the task fits; `None` while it has to wait for another.
    async fn try_reserve(&self, runtime: &Runtime, agent: &str) -> Result<Option<bool>, StoreError> {
        let mut cost = self.highest_cost(agent).await?;
        if cost.is_none() {
            if !self.take_turn(runtime, agent).await? {
                return Ok(None);
            }
            // The task before this one may have reported just now.
            cost = self.highest_cost(agent).await?;
        }
        self.reserve(cost.unwrap_or(LEAST)).await.map(Some)
    }

    /// Makes this the one task of `agent` that its widest budget pays for, unless a live task is.
    ///
    /// The next task ends the turn of the one before, so no crash can leave a turn taken for good.
    async fn take_turn(&self, runtime: &Runtime, agent: &str) -> Result<bool, StoreError> {
        let Some((widest, _)) = self.accounts.last() else { return Ok(true) };
        let account = format!("turn/{widest}/{agent}");
        if let Some(holder) = self.store.charged_item(&account).await?.filter(|holder| *holder != self.item) {
            let task = match holder.parse() {
                Ok(id) => self.store.summary(id).await?,
                Err(_) => None,
            };
            if let Some(task) = task {
                if !task.state.is_terminal() {
                    return Ok(false);
                }
                if let Some(purse) = Self::under_task_id(runtime, &task) {
                    purse.close(&runtime.config(), &task, true).await;
                }
            }
            self.store.charge(&account, &holder, Amount::default(), None).await?;
        }
        self.store.charge(&account, &self.item, LEAST, Some(LEAST)).await
    }
}

fn cost_account(agent: &str) -> String {
    format!("cost/{agent}")
}
