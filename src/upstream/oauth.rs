//! OAuth 2.0 client credentials: one cached token, fetched once for all who wait.

use std::time::Duration;

use arc_swap::ArcSwapOption;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::classify::{PAUSE, retry_after};
use super::credentials::bearer;
use crate::a2a::Failure;
use crate::config::OAuth2;
use crate::egress::{self, Fetch, Fetched};

const REPLY_LIMIT: usize = 64 * 1024;
/// For a token that does not say how long it lasts.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(5);
/// A token is replaced this long before it expires, or at half its life if that comes later.
const MARGIN: Duration = Duration::from_secs(30);
/// The error codes of RFC 6749. Any other text from the endpoint might quote a secret.
const ERRORS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

pub(super) struct OAuth {
    settings: OAuth2,
    egress: egress::Client,
    token: ArcSwapOption<Token>,
    renewal: Mutex<Renewal>,
}

struct Token {
    value: HeaderValue,
    asked: Instant,
    good_for: Duration,
}

#[derive(Default)]
struct Renewal {
    /// The endpoint wants the client's secret in the form, and not as Basic authentication.
    secret_in_form: bool,
    /// When the last fetch ended, and how.
    last: Option<(Instant, Result<HeaderValue, Failure>)>,
}

impl OAuth {
    pub fn new(settings: OAuth2, egress: egress::Client) -> Self {
        Self { settings, egress, token: ArcSwapOption::empty(), renewal: Mutex::default() }
    }

    /// A live token, other than one that the agent has `refused`.
    pub async fn token(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, Failure> {
        match self.cached(refused) {
            Some(token) => Ok(token),
            None => Box::pin(self.renew(refused)).await,
        }
    }

    fn cached(&self, refused: Option<&HeaderValue>) -> Option<HeaderValue> {
        let token = self.token.load();
        let token = token.as_ref().filter(|token| token.asked.elapsed() < token.good_for)?;
        (refused != Some(&token.value)).then(|| token.value.clone())
    }

    async fn renew(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, Failure> {
        let waiting_since = Instant::now();
        let mut renewal = self.renewal.lock().await;
        if let Some(token) = self.cached(refused) {
            return Ok(token);
        }
        if let Some((_, outcome)) = renewal.last.as_ref().filter(|(ended, _)| *ended >= waiting_since) {
            return outcome.clone();
        }
        let outcome = self.fetch(&mut renewal.secret_in_form).await;
        renewal.last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn fetch(&self, secret_in_form: &mut bool) -> Result<HeaderValue, Failure> {
        let asked = Instant::now();
        let mut reply = self.post(*secret_in_form).await?;
        if is_refusal(reply.status) {
            // Providers take the secret in one of two ways, and nothing says which.
            let second = self.post(!*secret_in_form).await?;
            if !is_refusal(second.status) {
                *secret_in_form ^= second.status.is_success();
                reply = second;
            }
        }
        let (value, lifetime) = read_grant(&reply)?;
        let good_for = lifetime.saturating_sub(MARGIN).max(lifetime / 2);
        self.token.store(Some(Token { value: value.clone(), asked, good_for }.into()));
        Ok(value)
    }

    async fn post(&self, secret_in_form: bool) -> Result<Fetched, Failure> {
        let OAuth2 { token_url, client_id, client_secret, .. } = &self.settings;
        let mut fetch = Fetch::new(token_url, REPLY_LIMIT);
        fetch.body = Some(self.form(secret_in_form).into());
        fetch.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        fetch.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if !secret_in_form {
            let pair =
                [client_id, client_secret.expose()].map(|part| byte_serialize(part.as_bytes()).collect::<String>());
            let basic = egress::sensitive(&format!("Basic {}", STANDARD.encode(pair.join(":"))));
            fetch.credentials.extend(basic.map(|basic| (AUTHORIZATION, basic)));
        }
        self.egress.fetch(fetch).await.map_err(|error| no_token(format!("the token endpoint failed: {error}"), None))
    }

    fn form(&self, with_secret: bool) -> String {
        let OAuth2 { client_id, client_secret, scopes, params, .. } = &self.settings;
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(params);
        if !scopes.is_empty() {
            form.append_pair("scope", &scopes.join(" "));
        }
        if with_secret {
            form.append_pair("client_id", client_id).append_pair("client_secret", client_secret.expose());
        }
        form.finish()
    }
}

/// Always sets `retry_after`, so that no other interface is tried: it would need the same token.
fn no_token(cause: String, wait: Option<Duration>) -> Failure {
    Failure::NotSent { cause, retry_after: wait.or(Some(PAUSE)) }
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// The header value and the lifetime of the token in a reply.
fn read_grant(reply: &Fetched) -> Result<(HeaderValue, Duration), Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Grant {
        access_token: String,
        /// Some providers write it as a string.
        expires_in: Value,
        error: Value,
    }

    let grant: Grant = serde_json::from_slice(&reply.body).unwrap_or_default();
    if !reply.status.is_success() {
        let mut cause = format!("the token endpoint answered HTTP {}", reply.status.as_u16());
        cause.extend(ERRORS.iter().filter(|code| grant.error == **code).map(|code| format!(" ({code})")));
        return Err(if is_refusal(reply.status) {
            Failure::Denied(cause)
        } else {
            no_token(cause, retry_after(&reply.headers))
        });
    }
    let value = bearer(&grant.access_token).filter(|_| !grant.access_token.is_empty());
    let seconds = grant.expires_in.as_f64().or_else(|| grant.expires_in.as_str()?.parse().ok());
    let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(DEFAULT_LIFETIME);
    Ok((value.ok_or_else(|| no_token("the token endpoint gave no usable access token".into(), None))?, lifetime))
}
