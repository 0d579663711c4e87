//! All that the config says about reaching one agent, before its card is known.

use std::sync::Arc;

use anyhow::anyhow;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, StatusCode};
use url::Url;

use super::Client;
use super::credentials::Credentials;
use super::endpoint::VERSION_HEADER;
use crate::a2a::{Failure, Interface, Version};
use crate::config::{self, AgentTls, Config};
use crate::egress::{self, Fetch, Fetched, Tls};
use crate::keys::GatewayKey;

/// An agent's connections and credentials. Clones, and the clients made from it, share them.
#[derive(Clone)]
pub struct Connector {
    pub(super) egress: egress::Client,
    pub(super) credentials: Option<Arc<Credentials>>,
    pub(super) limits: Arc<config::Limits>,
    /// The URLs that the operator wrote for this agent. Only their hosts get its credentials.
    pub(super) named: Arc<[Url]>,
    /// The card is the operator's own file, so its addresses count as named too.
    card_is_local: bool,
}

impl Connector {
    /// Prepares to reach the agent called `name`. `key` is needed only to mint tokens.
    pub fn new(name: &str, agent: &config::Agent, config: &Config, key: Option<GatewayKey>) -> anyhow::Result<Self> {
        let egress = if agent.tls == AgentTls::default() {
            egress::Client::new(&config.egress)
        } else {
            let tls = Tls::new(&agent.tls).map_err(|cause| anyhow!("agents.{name}.tls: {cause}"))?;
            egress::Client::with_tls(&config.egress, tls)
        };
        let credentials = agent.auth.as_ref().map(|auth| Credentials::new(name, auth, config, &egress, key));
        Ok(Self {
            credentials: credentials.transpose().map_err(|cause| anyhow!("agents.{name}.auth: {cause}"))?.map(Arc::new),
            egress,
            limits: Arc::new(config.limits.clone()),
            named: agent.url.iter().chain(&agent.endpoint).cloned().collect(),
            card_is_local: agent.card.is_some(),
        })
    }

    /// A client that calls the best of `interfaces`.
    pub fn client(&self, interfaces: &[Interface]) -> Client {
        let mut connector = self.clone();
        if self.card_is_local {
            let urls = interfaces.iter().map(|interface| &interface.url);
            connector.named = self.named.iter().chain(urls).cloned().collect();
        }
        Client::new(connector, interfaces)
    }

    /// Fetches a card, whatever the status, with `headers` such as `If-None-Match`.
    pub async fn fetch_card(&self, url: &Url, mut headers: HeaderMap) -> Result<Fetched, Failure> {
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(VERSION_HEADER, HeaderValue::from_static(Version::V1.name()));
        let fetch = async |credentials: HeaderMap| {
            let (headers, named) = (headers.clone(), &*self.named);
            Ok(self.egress.fetch(Fetch { headers, credentials, named, ..Fetch::new(url, self.limits.card) }).await?)
        };
        let Some(credentials) = &self.credentials else { return fetch(HeaderMap::new()).await };
        let showing = |value: HeaderValue| HeaderMap::from_iter([(credentials.header(), value)]);
        let shown = credentials.value(None).await;
        // Most cards are public, so a token endpoint that is down need not keep this one from us.
        let fetched = fetch(shown.clone().map(showing).unwrap_or_default()).await?;
        if fetched.status != StatusCode::UNAUTHORIZED {
            return Ok(fetched);
        }
        match credentials.replace(&shown?).await? {
            Some(fresh) => fetch(showing(fresh)).await,
            None => Ok(fetched),
        }
    }

    pub(super) fn without_credentials(&self) -> Self {
        Self { egress: self.egress.without_identity(), credentials: None, ..self.clone() }
    }

    /// Whether the operator named the host of `url`, so that it needs no guard and gets credentials.
    pub fn trusts(&self, url: &Url) -> bool {
        self.named.iter().any(|named| egress::covers(named, url))
    }
}
