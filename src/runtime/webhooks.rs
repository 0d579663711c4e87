//! The four operations on push notification configs, and the configs that come with a send.

use super::reader::Reader;
use super::{Call, Runtime};
use crate::a2a::{Error, ErrorKind, Json, ListPushConfigs, PushConfig, PushConfigId, PushConfigPage, Text, Version};
use crate::tasks::{Command, Digest, MAX_WEBHOOKS, TaskId, Webhook, is_usable_id};

/// The most that a config may take as JSON.
const MAX_SIZE: usize = 32 * 1024;

/// A webhook that a task has.
pub(super) struct Registered {
    config: PushConfig,
    /// It was added or replaced just now.
    is_new: bool,
}

impl Runtime {
    /// Checks a config, and gives it back with its id, and with the command that sets it.
    pub(super) async fn seal_webhook(
        &self,
        mut config: PushConfig,
        task: TaskId,
        version: Version,
    ) -> Result<(PushConfig, Command), Error> {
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
        let set =
            Command::SetWebhook { id: config.id.clone(), sealed: self.key().seal(json.get().as_bytes()), version };
        Ok((config, set))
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

    /// Gives a task a webhook, unless it has that very one.
    pub(super) async fn set_webhook(
        &self,
        reader: &mut Reader,
        config: PushConfig,
        version: Version,
    ) -> Result<Registered, Error> {
        let (config, set) = self.seal_webhook(config, reader.record().summary().id, version).await?;
        reader.catch_up();
        // Encrypting the same config twice gives two texts, so only the plain ones can be compared.
        let is_same = |old: &Webhook| {
            old.version == version
                && self.key().open(&old.sealed).is_ok_and(|old| old == Json::of(&config).get().as_bytes())
        };
        let is_new = !reader.record().webhooks().get(&config.id).is_some_and(is_same);
        if is_new {
            self.command(reader, set).await?;
        }
        Ok(Registered { config, is_new })
    }

    /// Has the webhook of a repeated send told how the task stands: a new one has missed events, and
    /// a task that has ended or waits has none to come. Any other is about to hear anyway.
    pub(super) async fn tell_after_repeat(&self, reader: &mut Reader, webhook: Registered) -> Result<(), Error> {
        if webhook.is_new || reader.record().summary().state.is_settled() {
            self.command(reader, Command::SendSnapshot(webhook.config.id)).await?;
        }
        Ok(())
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
        self.command(&mut reader, Command::DeleteWebhook(unwanted.id.clone())).await.map(drop)
    }
}
