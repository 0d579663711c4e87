//! Checks webhooks and delivers one notification at a time. The outbox and its retries are the task's.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use tokio::time::timeout;
use url::Url;

use crate::a2a::{Error, Event, PushConfig, Version, rest, v03};
use crate::config::Config;
use crate::egress;

const TOKEN: HeaderName = HeaderName::from_static("x-a2a-notification-token");

/// For one attempt, from resolving the name to the head of the reply.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Registration does not wait longer for a name to resolve. Every delivery is guarded anyway.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// A reply is read only so that its connection can be reused, and only if it is prompt and short.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
const DRAIN_BYTES: usize = 16 * 1024;
/// The longest URL, token or credential.
const MAX_FIELD: usize = 8 * 1024;

/// Sends notifications, always through the egress guard. Clones share their connections.
#[derive(Clone)]
pub struct Sender {
    egress: egress::Client,
}

impl Sender {
    /// A sender that obeys the config's `egress` section.
    pub fn new(config: &Config) -> Self {
        Self { egress: egress::Client::for_webhooks(&config.egress) }
    }

    /// Refuses a webhook that could never be delivered to. Contacts nothing but the resolver, and
    /// accepts a name that does not resolve yet.
    pub async fn check(&self, webhook: &PushConfig) -> Result<(), Error> {
        let refuse = |cause: &dyn std::fmt::Display| Error::invalid(format!("The webhook is refused: {cause}"));
        let (url, _) = target(webhook).map_err(|cause| refuse(&cause))?;
        match timeout(CHECK_TIMEOUT, self.egress.check(&url)).await {
            Ok(Err(egress::Error::Denied(denial))) => Err(refuse(&denial)),
            _ => Ok(()),
        }
    }

    /// Makes one attempt to deliver `event` in the caller's `version`. Only a 2xx counts, and
    /// redirects are not followed. The error names no address or secret.
    pub async fn deliver(&self, webhook: &PushConfig, version: Version, event: &Event) -> Result<(), String> {
        let (url, mut headers) = target(webhook)?;
        let (media_type, body) = match version {
            Version::V1 => (rest::MEDIA_TYPE, serde_json::to_vec(event)),
            Version::V03 => {
                let last = event.status().is_some_and(|status| status.state.is_settled());
                ("application/json", serde_json::to_vec(&v03::event(event, last)))
            }
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        let body = Bytes::from(body.map_err(|error| error.to_string())?);
        let request =
            egress::request(Method::POST, egress::uri(&url).map_err(|error| error.to_string())?, headers, body);
        let sent = timeout(TIMEOUT, self.egress.pool(false).send(request)).await;
        let mut response = sent.map_err(|_| "no reply came in time")?.map_err(|error| error.to_string())?;
        let _ = timeout(DRAIN_TIMEOUT, response.body_mut().read(DRAIN_BYTES)).await;
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the webhook answered HTTP {}", status.as_u16())),
        }
    }
}

/// Where a webhook is, and the headers that it expects.
fn target(webhook: &PushConfig) -> Result<(Url, HeaderMap), &'static str> {
    let url = Some(&webhook.url).filter(|url| url.len() <= MAX_FIELD).and_then(|url| Url::parse(url).ok());
    let url = url.filter(|url| egress::uri(url).is_ok()).ok_or("its url is not an http or https URL")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("its url holds credentials, which belong in authentication");
    }
    let value = |text: &str| Some(text).filter(|text| text.len() <= MAX_FIELD).and_then(egress::sensitive);
    let mut headers = HeaderMap::new();
    if !webhook.token.0.is_empty() {
        headers.insert(TOKEN, value(&webhook.token.0).ok_or("its token cannot go in an HTTP header")?);
    }
    if let Some(authentication) = webhook.authentication.as_ref().filter(|it| !it.credentials.0.is_empty()) {
        let scheme = if authentication.scheme.is_empty() { "Bearer" } else { &authentication.scheme };
        let authorization = value(&format!("{scheme} {}", authentication.credentials.0));
        headers.insert(AUTHORIZATION, authorization.ok_or("its authentication cannot go in an HTTP header")?);
    }
    Ok((url, headers))
}
