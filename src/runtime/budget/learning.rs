//! Budgets for an agent that has `usage_path` and no `cost`.
//!
//! Each task reserves the highest cost that the agent has reported to its caller. Until there is one,
//! a budget pays for one task of the agent at a time, and the others wait. Both facts are in the store.

use std::time::Duration;

use super::{BudgetReservation, CostMeter, LEAST, learns_cost};
use crate::runtime::Runtime;
use crate::runtime::journal::{Halt, Journal};
use crate::runtime::limiter::AgentPermit;
use crate::store::StoreError;
use crate::tasks::{Cancel, Delivery, Reason, Summary};
use crate::units::{Amount, Span, Timestamp};

/// The pauses of a waiting task between looks at the store.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

impl CostMeter {
    /// Has budgets learn from the report of a task that has ended or asks back. Before that, a cost may only
    /// have begun to add up.
    pub async fn update_budgets(&mut self, runtime: &Runtime, task: &Summary) {
        let Some(cost) = self.reported.filter(|_| self.reported != self.learned && task.state.is_settled()) else {
            return;
        };
        self.learned = self.reported;
        if learns_cost(&runtime.config(), &task.agent)
            && let Some(reservation) = BudgetReservation::for_task(runtime, task)
            && let Err(error) = Box::pin(reservation.learn_cost(&task.agent, cost)).await
        {
            tracing::warn!(agent = %task.agent, %error, "a reported cost was not noted");
        }
    }
}

impl BudgetReservation {
    /// The most that a task of `agent` has cost the caller under a budget.
    pub(super) async fn highest_cost(&self, agent: &str) -> Result<Option<Amount>, StoreError> {
        self.store.total(&self.cost_account(agent)).await
    }

    async fn learn_cost(&self, agent: &str, cost: Amount) -> Result<(), StoreError> {
        // The charge comes first, so that the tasks which wait for the report find the budget as it is.
        if self.highest_cost(agent).await?.is_none_or(|highest| cost > highest) {
            self.settle(cost).await;
        }
        self.store.raise_total(&self.cost_account(agent), cost).await
    }

    /// Each caller has its own, so that the costly tasks of one cannot lock out another.
    fn cost_account(&self, agent: &str) -> String {
        format!("cost/{agent}/{}", self.caller)
    }

    /// Reserves the `highest` cost so far, but no more than a whole budget, in which no task would ever fit again.
    pub(super) async fn reserve_estimate(&self, highest: Option<Amount>) -> Result<bool, StoreError> {
        self.reserve_by_limit(|limit| highest.unwrap_or_default().min(limit).max(LEAST)).await
    }

    /// Returns once the task has its reservation, or needs none: it has started, ended or is to be cancelled.
    pub(super) async fn reserve_learned_cost(
        &self,
        journal: &mut Journal,
        agent_permit: &mut Option<AgentPermit>,
    ) -> Result<(), Halt> {
        let (runtime, agent) = (journal.runtime().clone(), journal.record().header().agent.clone());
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
                    *agent_permit = None;
                    journal.draft.end(Reason::OverBudget, "Too little is left of a budget.", Timestamp::now());
                    return Ok(());
                }
                // The task that this one waits for may need the place at the agent.
                Ok(None) | Err(_) => *agent_permit = None,
            }
            journal.ensure_running()?;
            tokio::time::timeout(pause, journal.commands()).await.unwrap_or(Ok(()))?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Whether the task fits; `None` while it has to wait for another.
    async fn try_reserve(&self, runtime: &Runtime, agent: &str) -> Result<Option<bool>, StoreError> {
        let mut cost = self.highest_cost(agent).await?;
        if cost.is_none() {
            if !self.become_sole_task(runtime, agent).await? {
                return Ok(None);
            }
            // The task before this one may have reported just now.
            cost = self.highest_cost(agent).await?;
        }
        self.reserve_estimate(cost).await.map(Some)
    }

    /// Makes this the one task of `agent` that its widest budget pays for, unless a live task is.
    ///
    /// The next task frees the place of the one before, so no crash can leave it taken for good.
    async fn become_sole_task(&self, runtime: &Runtime, agent: &str) -> Result<bool, StoreError> {
        let Some((widest, _)) = self.accounts.last() else { return Ok(true) };
        let account = format!("sole-task/{widest}/{agent}");
        if let Some(holder) = self.store.charged_item(&account).await?.filter(|holder| *holder != self.item) {
            let task = match holder.parse() {
                Ok(id) => self.store.summary(id).await?,
                Err(_) => None,
            };
            if let Some(task) = task {
                if !task.state.is_terminal() {
                    return Ok(false);
                }
                if let Some(reservation) = Self::for_task(runtime, &task) {
                    reservation.close(&runtime.config(), &task, true).await;
                }
            }
            self.store.charge(&account, &holder, Amount::default(), None).await?;
        }
        self.store.charge(&account, &self.item, LEAST, Some(LEAST)).await
    }
}
