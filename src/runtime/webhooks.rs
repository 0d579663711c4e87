//! The four operations on push notification configs, and the configs that come with a send.

use super::reader::Reader;
use super::{Call, Runtime};
use crate::a2a::{Error, ErrorKind, Json, ListPushConfigs, PushConfig, PushConfigId, PushConfigPage, Text, Version};
use crate::tasks::{Command, Digest, MAX_WEBHOOKS, TaskId, TaskRecord, Webhook, WebhookChange, is_usable_id};

/// The most that a config may take as JSON.
const MAX_SIZE: usize = 32 * 1024;

/// A webhook that a task has.
pub(super) struct Registered {
    config: PushConfig,
    /// It was added or replaced just now.
    is_new: bool,
}

impl Runtime {
    /// Checks a config, and gives it an id and the form in which it is stored.
    pub(super) async fn seal_webhook(
        &self,
        mut config: PushConfig,
        task: TaskId,
        version: Version,
    ) -> Result<(Text, WebhookChange), Error> {
        config.tenant = Text::default();
        config.task_id = task.text();
        if config.id.is_empty() {
            // 0.3 names the default config after its task; in 1.0 a repeated create must add nothing.
            config.id = if version == Version::V03 {
                task.text()
            } else {
                Digest::of(&[task.0.as_bytes().as_slice(), config.url.as_bytes()]).text()
            };
        }
        let json = Json::of(&config);
        if !is_usable_id(&config.id) || json.get().len() > MAX_SIZE {
            return Err(Error::invalid(
                "The push notification config is over 32 KiB, or its id is not a short line of text",
            ));
        }
        let sender = self.0.settings.load().sender.clone();
        sender.check(&config).await?;
        Ok((config.id, WebhookChange::Set { sealed: self.key().seal(json.get().as_bytes()), version }))
    }

    pub(super) fn open_webhook(&self, webhook: &Webhook) -> Result<PushConfig, Error> {
        let plain = self.key().open(&webhook.sealed).ok();
        plain.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            tracing::error!("a webhook cannot be decrypted: server.signing_key is not the key that stored it");
            Error::new(ErrorKind::Internal, "The push notification config was stored under another gateway key")
        })
    }

    pub(super) async fn create_webhook(&self, call: &Call, config: PushConfig) -> Result<PushConfig, Error> {
        let mut reader = self.own_reader(call, &config.task_id).await?;
        Ok(self.set_webhook(&mut reader, config, call.version).await?.config)
    }

    /// Gives a task a webhook, unless it has that very one. The reader stops at the entry that sets it.
    pub(super) async fn set_webhook(
        &self,
        reader: &mut Reader,
        config: PushConfig,
        version: Version,
    ) -> Result<Registered, Error> {
        let (id, change) = self.seal_webhook(config, reader.record().summary().id, version).await?;
        let WebhookChange::Set { sealed: ours, .. } = &change else { unreachable!("it was just sealed") };
        // Sealing the same config twice gives two texts.
        let plain = |sealed: &Text| self.key().open(sealed).ok();
        let outcome = |record: &TaskRecord| match record.webhooks().get(&id) {
            Some(webhook) if webhook.version == version && plain(&webhook.sealed) == plain(ours) => {
                Some(self.open_webhook(webhook).map(|config| Registered { config, is_new: webhook.sealed == *ours }))
            }
            None if record.webhooks().len() >= MAX_WEBHOOKS => {
                Some(Err(Error::invalid(format!("A task may have at most {MAX_WEBHOOKS} push notification configs"))))
            }
            _ => self.check_room(record, 0).err().map(Err),
        };
        self.command(reader, Command::Webhook(id.clone(), change.clone()), outcome).await?
    }

    /// Has the webhook of a repeated send told how the task stands: a new one has missed events, and
    /// a task that has ended or waits has none to come. Any other is about to hear anyway.
    pub(super) async fn tell_after_repeat(&self, reader: &mut Reader, webhook: Registered) -> Result<(), Error> {
        let (id, summary) = (webhook.config.id, reader.record().summary());
        if !webhook.is_new && !summary.state.is_settled() {
            return Ok(());
        }
        let asked_at = summary.version;
        let outcome = |record: &TaskRecord| match record.webhooks().get(&id) {
            Some(webhook) if webhook.snapshot_at <= asked_at => self.check_room(record, 0).err().map(Err),
            _ => Some(Ok(())),
        };
        self.command(reader, Command::Webhook(id.clone(), WebhookChange::SnapshotDue), outcome).await?
    }

    pub(super) async fn get_webhook(&self, call: &Call, wanted: &PushConfigId) -> Result<PushConfig, Error> {
        let record = self.own_record(call, &wanted.task_id).await?;
        let webhooks = record.webhooks();
        let webhook = if wanted.id.is_empty() { webhooks.values().next() } else { webhooks.get(&wanted.id) };
        self.open_webhook(
            webhook.ok_or_else(|| Error::new(ErrorKind::TaskNotFound, "Push notification config not found"))?,
        )
    }

    pub(super) async fn list_webhooks(&self, call: &Call, list: &ListPushConfigs) -> Result<PushConfigPage, Error> {
        let record = self.own_record(call, &list.task_id).await?;
        let start = match list.page_token.as_str() {
            "" => 0,
            token => token.parse().map_err(|_| Error::invalid("pageToken is not one that the gateway gave out"))?,
        };
        let size = usize::try_from(list.page_size).ok().filter(|size| *size > 0).unwrap_or(MAX_WEBHOOKS);
        let page = record.webhooks().values().skip(start).take(size);
        let configs: Vec<_> = page.map(|webhook| self.open_webhook(webhook)).collect::<Result<_, _>>()?;
        let end = Some(start.saturating_add(size)).filter(|end| *end < record.webhooks().len());
        Ok(PushConfigPage {
            configs,
            next_page_token: end.map(|end| end.to_string().into()).unwrap_or_default(),
            ..PushConfigPage::default()
        })
    }

    pub(super) async fn delete_webhook(&self, call: &Call, unwanted: &PushConfigId) -> Result<(), Error> {
        let mut reader = self.own_reader(call, &unwanted.task_id).await?;
        let gone = |record: &TaskRecord| (!record.webhooks().contains_key(&unwanted.id)).then_some(());
        self.command(&mut reader, Command::Webhook(unwanted.id.clone(), WebhookChange::Deleted), gone).await
    }
}
