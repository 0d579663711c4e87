//! The parameters that 0.3 shapes differently: sends and webhooks.

use super::objects::Message;
use super::without;
use crate::a2a::object::{OptionalInt, object};
use crate::a2a::{
    Authentication, Extra, Hidden, Json, ListPushConfigs, PushConfig, PushConfigId, SendConfiguration, SendRequest,
    Text,
};

object! {
    pub(super) struct Send {
        tenant: Text = "tenant",
        message: Message = "message" always,
        configuration: Configuration = "configuration",
        metadata: Option<Json> = "metadata",
    }

    pub(super) struct Configuration {
        /// 0.2 requires it, even when empty.
        accepted_output_modes: Vec<Text> = "acceptedOutputModes" always,
        push_notification_config: Option<Webhook> = "pushNotificationConfig",
        history_length: OptionalInt = "historyLength",
        /// Always written, since agents disagree on its default.
        blocking: Option<bool> = "blocking",
    }

    pub(super) struct Webhook {
        id: Text = "id",
        url: Text = "url" always,
        token: Hidden = "token",
        authentication: Option<Schemes> = "authentication",
    }

    pub(super) struct Schemes {
        schemes: Vec<Text> = "schemes" always,
        credentials: Hidden = "credentials",
    }

    pub(super) struct TaskWebhook {
        task_id: Text = "taskId" always,
        push_notification_config: Webhook = "pushNotificationConfig" always,
    }

    /// Names a task, and for get and delete one of its webhooks.
    pub(super) struct WebhookId {
        id: Text = "id" always,
        push_notification_config_id: Text = "pushNotificationConfigId",
    }
}

impl From<&SendRequest> for Send {
    fn from(send: &SendRequest) -> Self {
        let settings = &send.configuration;
        Self {
            tenant: send.tenant.clone(),
            message: (&send.message).into(),
            configuration: Configuration {
                accepted_output_modes: settings.accepted_output_modes.clone(),
                push_notification_config: settings.task_push_notification_config.as_deref().map(Into::into),
                history_length: settings.history_length,
                blocking: Some(!settings.return_immediately),
                extra: without(&settings.extra, &["pushNotificationConfig", "blocking"]),
            },
            metadata: send.metadata.clone(),
            extra: send.extra.clone(),
        }
    }
}

impl From<Send> for SendRequest {
    fn from(Send { tenant, message, configuration: settings, metadata, extra }: Send) -> Self {
        let configuration = SendConfiguration {
            accepted_output_modes: settings.accepted_output_modes,
            task_push_notification_config: settings.push_notification_config.map(|webhook| Box::new(webhook.into())),
            history_length: settings.history_length,
            return_immediately: settings.blocking == Some(false),
            extra: without(&settings.extra, &["taskPushNotificationConfig", "returnImmediately"]),
        };
        Self { tenant, message: message.into(), configuration, metadata, extra }
    }
}

impl From<&PushConfig> for Webhook {
    fn from(config: &PushConfig) -> Self {
        let PushConfig { id, url, token, authentication, extra, .. } = config.clone();
        let authentication = authentication.map(|Authentication { scheme, credentials, extra }| Schemes {
            schemes: Some(scheme).filter(|scheme| !scheme.is_empty()).into_iter().collect(),
            credentials,
            extra: without(&extra, &["schemes"]),
        });
        Self { id, url, token, authentication, extra }
    }
}

impl From<Webhook> for PushConfig {
    fn from(Webhook { id, url, token, authentication, extra }: Webhook) -> Self {
        let authentication = authentication.map(|Schemes { schemes, credentials, extra }| Authentication {
            scheme: schemes.into_iter().next().unwrap_or_default(),
            credentials,
            extra: without(&extra, &["scheme"]),
        });
        Self { id, url, token, authentication, extra: without(&extra, &["tenant", "taskId"]), ..Self::default() }
    }
}

impl From<&PushConfig> for TaskWebhook {
    fn from(config: &PushConfig) -> Self {
        Self { task_id: config.task_id.clone(), push_notification_config: config.into(), extra: Extra::default() }
    }
}

impl From<TaskWebhook> for PushConfig {
    fn from(config: TaskWebhook) -> Self {
        Self { task_id: config.task_id, ..config.push_notification_config.into() }
    }
}

impl From<&PushConfigId> for WebhookId {
    fn from(name: &PushConfigId) -> Self {
        Self { id: name.task_id.clone(), push_notification_config_id: name.id.clone(), ..Self::default() }
    }
}

impl From<WebhookId> for PushConfigId {
    fn from(name: WebhookId) -> Self {
        Self { task_id: name.id, id: name.push_notification_config_id, ..Self::default() }
    }
}

impl From<&ListPushConfigs> for WebhookId {
    fn from(list: &ListPushConfigs) -> Self {
        Self { id: list.task_id.clone(), ..Self::default() }
    }
}

impl From<WebhookId> for ListPushConfigs {
    fn from(name: WebhookId) -> Self {
        Self { task_id: name.id, ..Self::default() }
    }
}
