//! An identity provider's signing keys, kept fresh.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::token::Unverified;
use crate::config::{AgentTls, Egress, File, Jwt};
use crate::egress::{Client, Fetch, Tls};
use crate::keys::KeySet;

/// The least time between two fetches that callers cause, and between retries.
pub(super) const PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT: usize = 1 << 20;

/// How long keys stay valid while the provider is down. Blocking the provider must not keep a key valid for ever.
const MAX_OUTAGE: Duration = Duration::from_hours(24);

/// Where keys come from. Callers with the same source share an [`Issuer`], across reloads too.
#[derive(Clone, PartialEq)]
pub(super) enum KeySource {
    File(File),
    Remote(Box<Remote>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Remote {
    url: Url,
    /// Set if `url` is an OpenID configuration: the issuer that it must name.
    discovers: Option<String>,
    refresh: Duration,
    ca: Option<File>,
    egress: Egress,
}

impl KeySource {
    pub fn of(jwt: &Jwt, egress: &Egress) -> Option<Self> {
        if let Some(file) = &jwt.jwks_file {
            return Some(Self::File(file.clone()));
        }
        let url = jwt.jwks_url.clone().or_else(|| jwt.discovery_url())?;
        let discovers = jwt.jwks_url.is_none().then(|| jwt.issuer.clone());
        Some(Self::Remote(Box::new(Remote {
            url,
            discovers,
            refresh: jwt.refresh,
            ca: jwt.ca.clone(),
            egress: egress.clone(),
        })))
    }
}

pub(super) struct Issuer {
    pub source: KeySource,
    /// `None` until the first fetch succeeds.
    keys: ArcSwapOption<KeySet>,
    /// Held for the length of a fetch, so that all who wait share one.
    schedule: Mutex<Schedule>,
    changes: watch::Sender<()>,
}

struct Schedule {
    due: Instant,
    /// When a token with an unknown key may next cause a fetch.
    open_to_callers: Instant,
    failing_since: Option<Instant>,
}

impl Issuer {
    /// Starts to follow `source`, until dropped. Signals `changes` when a key is withdrawn.
    pub fn start(source: KeySource, changes: watch::Sender<()>) -> anyhow::Result<Arc<Self>> {
        let keys = match &source {
            KeySource::File(file) => Some(file.key_set().map_err(anyhow::Error::msg)?),
            KeySource::Remote(_) => None,
        };
        let now = Instant::now();
        let schedule = Mutex::new(Schedule { due: now, open_to_callers: now, failing_since: None });
        let issuer = Arc::new(Self { source, keys: ArcSwapOption::from_pointee(keys), schedule, changes });
        if matches!(issuer.source, KeySource::Remote(_)) {
            tokio::spawn(follow(Arc::downgrade(&issuer)));
        }
        Ok(issuer)
    }

    /// Whether the provider is known to have withdrawn the key with this thumbprint.
    pub fn has_withdrawn(&self, thumbprint: &str) -> bool {
        self.keys.load().as_ref().is_some_and(|set| set.keys().iter().all(|key| key.thumbprint != thumbprint))
    }

    /// The keys to judge `token` by, fetched again if it names a new one and the rate allows.
    pub async fn keys_for(self: &Arc<Self>, token: &Unverified<'_>) -> Option<Arc<KeySet>> {
        let known = || self.keys.load().as_ref().is_some_and(|keys| token.is_known_to(keys));
        if !known() {
            // Detached, so that a caller who hangs up cannot cut short a fetch that others need.
            let (issuer, seen) = (self.clone(), self.keys.load_full());
            tokio::spawn(async move { issuer.fetch_for_caller(seen).await }).await.ok();
        }
        self.keys.load_full()
    }

    async fn fetch_for_caller(&self, seen: Option<Arc<KeySet>>) {
        let mut schedule = self.schedule.lock().await;
        let now = Instant::now();
        let fetched_meanwhile = self.keys.load().as_ref().map(Arc::as_ptr) != seen.as_ref().map(Arc::as_ptr);
        if fetched_meanwhile || now < schedule.open_to_callers {
            return;
        }
        let early = now < schedule.due;
        self.fetch(&mut schedule).await;
        if early {
            schedule.open_to_callers = Instant::now() + PAUSE;
        }
    }

    async fn fetch(&self, schedule: &mut Schedule) {
        let KeySource::Remote(remote) = &self.source else { return };
        let fetched = remote.download().await;
        let now = Instant::now();
        match fetched {
            Ok(keys) => {
                (schedule.due, schedule.failing_since) = (now + remote.refresh, None);
                self.replace(keys);
            }
            Err(cause) => {
                let host = remote.url.host_str().unwrap_or_default();
                tracing::warn!(host, cause, "cannot fetch an identity provider's keys");
                (schedule.due, schedule.open_to_callers) = (now + PAUSE.min(remote.refresh), now + PAUSE);
                if now - *schedule.failing_since.get_or_insert(now) > MAX_OUTAGE {
                    self.replace(KeySet::default());
                }
            }
        }
    }

    fn replace(&self, keys: KeySet) {
        let old = self.keys.swap(Some(keys.into()));
        if old.is_none_or(|old| old.keys().iter().any(|key| self.has_withdrawn(&key.thumbprint))) {
            self.changes.send_replace(());
        }
    }
}

async fn follow(issuer: Weak<Issuer>) {
    while let Some(issuer) = issuer.upgrade() {
        let mut schedule = issuer.schedule.lock().await;
        if Instant::now() >= schedule.due {
            issuer.fetch(&mut schedule).await;
        }
        let due = schedule.due;
        drop(schedule);
        drop(issuer);
        sleep_until(due).await;
    }
}

impl Remote {
    async fn download(&self) -> Result<KeySet, String> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: Url,
        }

        let client = match &self.ca {
            Some(ca) => {
                Client::with_tls(&self.egress, Tls::new(&AgentTls { ca: Some(ca.clone()), ..AgentTls::default() })?)
            }
            None => Client::new(&self.egress),
        };
        let mut document = self.get(&client, &self.url).await?;
        if let Some(issuer) = &self.discovers {
            let found: Discovery = serde_json::from_slice(&document)
                .map_err(|_| "the OpenID configuration has no `issuer` and `jwks_uri`")?;
            if found.issuer != *issuer {
                return Err("the OpenID configuration names another issuer".into());
            }
            if self.url.scheme() == "https" && found.jwks_uri.scheme() != "https" {
                return Err("the OpenID configuration steps down from https".into());
            }
            document = self.get(&client, &found.jwks_uri).await?;
        }
        KeySet::parse(&document)
    }

    /// Only the configured host is trusted: any other that it points to passes the egress guard.
    async fn get(&self, client: &Client, url: &Url) -> Result<Bytes, String> {
        let named = std::slice::from_ref(&self.url);
        let fetch = Fetch { named, timeout: FETCH_TIMEOUT, ..Fetch::new(url, MAX_DOCUMENT) };
        let reply = client.fetch(fetch).await.map_err(|error| error.to_string())?;
        if reply.status.is_success() { Ok(reply.body) } else { Err(format!("HTTP {}", reply.status)) }
    }
}
