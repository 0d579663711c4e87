//! The effects that take time and have one answer, which comes back through the mailbox.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Io, remote_ids};
use crate::a2a::Event;
use crate::driver::{Budgets, Estimate, Input, WebhookAnswer};
use crate::runtime::Runtime;
use crate::store::{Store, StoreError};
use crate::tasks::{TaskHeader, Webhook};
use crate::units::Amount;

/// How often a task looks whether the one that opened its context has been named.
const CONTEXT_PAUSE: Duration = Duration::from_millis(100);

impl Io {
    fn spawn_job(&mut self, job: impl Future<Output = Input> + Send + 'static) {
        let mailbox = self.journal.task.mailbox.clone();
        self.jobs.retain(|job| !job.is_finished());
        self.jobs.push(AbortOnDropHandle::new(tokio::spawn(async move { mailbox.put(job.await) }.in_current_span())));
    }

    pub(super) fn look_up_context(&mut self, task: &TaskHeader) {
        let (runtime, task) = (self.runtime().clone(), task.clone());
        self.spawn_job(async move {
            loop {
                match remote_ids::context(&runtime, &task).await {
                    Some(id) => return Input::ContextNamed(id),
                    None => tokio::time::sleep(CONTEXT_PAUSE).await,
                }
            }
        });
    }

    pub(super) fn estimate(&mut self, budgets: Budgets) {
        let store = self.runtime().store().clone();
        self.spawn_job(async move { Input::Estimated(estimate(&store, &budgets).await.unwrap_or(Estimate::Wait)) });
    }

    pub(super) fn post_webhook(&mut self, task: &TaskHeader, (webhook, event): (Webhook, Event)) {
        let (runtime, task) = (self.runtime().clone(), task.clone());
        self.spawn_job(async move {
            let answer = post_webhook(&runtime, &task, &webhook, &event).await;
            Input::WebhookAnswered { set_at: webhook.set_at, answer }
        });
    }
}

pub(super) async fn estimate(store: &Store, budgets: &Budgets) -> Result<Estimate, StoreError> {
    if let Some(highest) = store.total(&budgets.highest_cost_account()).await? {
        return Ok(Estimate::Highest(highest));
    }
    let has_trial = store.total(&budgets.trial_account()).await?.is_some_and(|total| total != Amount::default());
    Ok(if has_trial { Estimate::Wait } else { Estimate::TrialIsFree })
}

async fn post_webhook(runtime: &Runtime, task: &TaskHeader, webhook: &Webhook, event: &Event) -> WebhookAnswer {
    let Ok(config) = runtime.open_webhook(webhook) else { return WebhookAnswer::Unusable };
    // This counts as a failure, so that delivery goes on if the caller's access returns in time.
    if !runtime.owner_may_read(task) {
        return WebhookAnswer::Failed("the caller is suspended, or may no longer call the agent".into());
    }
    let sender = runtime.0.settings.load().sender.clone();
    sender
        .deliver(&config, webhook.version, event)
        .await
        .map_or_else(WebhookAnswer::Failed, |()| WebhookAnswer::Delivered)
}
