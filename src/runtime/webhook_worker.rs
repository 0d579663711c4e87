//! Delivers a task's events to its webhooks: in order, at least once, from the committed log.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::Runtime;
use super::live_log::LiveLog;
use super::reader::Reader;
use crate::a2a::{Error, Event, PushConfig, Text, Version};
use crate::tasks::{Change, Command, Entry, TaskHeader, TaskRecord, Webhook, WebhookChange};
use crate::telemetry;
use crate::units::Timestamp;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How long an event is tried, from when it happened.
const RETRY_FOR: Duration = Duration::from_secs(24 * 3600);

/// The webhook workers of one task, each under the entry that set its webhook.
#[derive(Default)]
pub(super) struct WebhookWorkers(Vec<(u64, AbortOnDropHandle<()>)>);

impl WebhookWorkers {
    /// Gives each webhook of the committed `record` one worker.
    pub fn sync(&mut self, runtime: &Runtime, live_log: &Arc<LiveLog>, record: &TaskRecord) {
        let webhooks = record.webhooks();
        self.0.retain(|(set_at, _)| webhooks.values().any(|webhook| webhook.set_at == *set_at));
        for (id, webhook) in webhooks {
            if !self.0.iter().any(|(set_at, _)| *set_at == webhook.set_at)
                && let Some(reader) = Reader::new(runtime.clone(), record.summary().id, live_log.clone())
            {
                let worker = WebhookWorker {
                    runtime: runtime.clone(),
                    live_log: live_log.clone(),
                    id: id.clone(),
                    webhook: webhook.clone(),
                };
                let round = tokio::spawn(async move { drop(worker.run(reader).await) });
                self.0.push((webhook.set_at, AbortOnDropHandle::new(round)));
            }
        }
    }
}

struct WebhookWorker {
    runtime: Runtime,
    live_log: Arc<LiveLog>,
    id: Text,
    webhook: Webhook,
}

impl WebhookWorker {
    async fn run(&self, mut reader: Box<Reader>) -> Result<(), Error> {
        let config = self.runtime.open_webhook(&self.webhook);
        loop {
            reader.cursor.wait().await?;
            let Some(entry) = reader.step().filter(|entry| entry.seq > self.webhook.cursor) else { continue };
            let Some(event) = self.event(&reader, &entry) else { continue };
            let outcome = match &config {
                Ok(config) => self.deliver(config, &event, &entry, reader.record()).await,
                Err(_) => WebhookChange::GaveUp { through: entry.seq },
            };
            self.report(outcome).await;
        }
    }

    fn event(&self, reader: &Reader, entry: &Entry) -> Option<Event> {
        if matches!(&entry.change, Change::Webhook(id, WebhookChange::SnapshotDue) if *id == self.id) {
            return Some(Event::Task(reader.record().task(None)));
        }
        let is_chunk = matches!(entry.change, Change::Artifact(_));
        match self.webhook.version {
            Version::V1 => reader.record().event(entry),
            // 0.3 gets the whole task each time, so a chunk can ride with the event behind it.
            Version::V03 if is_chunk && reader.cursor.peek().is_some_and(|next| next.change.is_event()) => None,
            Version::V03 => entry.change.is_event().then(|| Event::Task(reader.record().task(None))),
        }
    }

    async fn deliver(&self, config: &PushConfig, event: &Event, entry: &Entry, record: &TaskRecord) -> WebhookChange {
        let _pending = telemetry::webhook_pending();
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(cause) = self.attempt(config, event, record.header()).await else {
                return WebhookChange::Delivered { through: entry.seq };
            };
            if Timestamp::now().since(entry.at) > RETRY_FOR {
                let summary = record.summary();
                tracing::warn!(task = %summary.id, agent = %summary.agent, caller = %summary.owner.caller, cause, "webhook given up");
                return WebhookChange::GaveUp { through: entry.seq };
            }
            self.report(WebhookChange::Failed { cause: cause.into() }).await;
            tokio::time::sleep(pause.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// A caller who may no longer read the task is sent nothing. That counts as a failure, so
    /// delivery goes on if its access returns in time.
    async fn attempt(&self, config: &PushConfig, event: &Event, task: &TaskHeader) -> Result<(), String> {
        let access = self.runtime.access();
        if !access.principal_of(&task.owner).is_some_and(|principal| access.may_use_task(&principal, task)) {
            return Err("the caller is suspended, or may no longer call the agent".into());
        }
        let sender = self.runtime.0.settings.load().sender.clone();
        sender.deliver(config, self.webhook.version, event).await
    }

    async fn report(&self, change: WebhookChange) {
        while !self.live_log.offer(Command::Webhook(self.id.clone(), change.clone())) {
            tokio::time::sleep(FIRST_PAUSE).await;
        }
    }
}
