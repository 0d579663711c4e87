//! Gives a card the gateway's address, capabilities, security schemes and signature.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use url::Url;

use super::{pin, repeats, schemes, signature};
use crate::a2a::card::Shape;
use crate::a2a::{AgentCard, Binding, Interface, Json, Text, Version};
use crate::config::{CardForm, Config};
use crate::keys::GatewayKey;

/// A card as callers get it.
#[derive(Clone, Debug)]
pub struct Published {
    /// What `bytes` says: no address of the agent, and no withdrawn skill.
    pub card: Arc<AgentCard>,
    /// The signed JSON.
    pub bytes: Bytes,
    /// The value of `ETag`. It is weak, because replicas sign the same card with different bytes.
    pub etag: Text,
    /// When this process first published this content.
    pub modified: SystemTime,
    /// Whether only internal callers may read it.
    pub internal: bool,
}

/// A card that is published when first asked for, so that a start or a reload signs none.
#[derive(Clone)]
pub(super) struct Publication {
    publisher: Arc<Publisher>,
    latest: Option<Published>,
    stale: bool,
}

impl Publication {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        Self { publisher, latest: None, stale: true }
    }

    pub fn publisher(&self) -> &Arc<Publisher> {
        &self.publisher
    }

    /// Notes that the card may have changed.
    pub fn expire(&mut self) {
        self.stale = true;
    }

    /// Moves on to the publisher of a new config.
    pub fn follow(&mut self, publisher: &Arc<Publisher>) {
        if !Arc::ptr_eq(&self.publisher, publisher) {
            (self.publisher, self.stale) = (publisher.clone(), true);
        }
    }

    /// The card of the agent `name`. `card` is called only if that has to be published again.
    pub fn get(&mut self, name: &str, card: impl FnOnce() -> Option<AgentCard>) -> Option<Published> {
        if std::mem::take(&mut self.stale) {
            self.latest = card().map(|card| self.publisher.publish(name, card, self.latest.as_ref()));
        }
        self.latest.clone()
    }
}

/// What the gateway says about itself under one config.
pub(super) struct Publisher {
    config: Arc<Config>,
    /// The address to publish if the config has no `public_url`.
    bound: Url,
    key: GatewayKey,
}

impl Publisher {
    pub fn new(config: Arc<Config>, bound: Url, key: GatewayKey) -> Self {
        Self { config, bound, key }
    }

    pub fn with(&self, config: Arc<Config>) -> Self {
        Self::new(config, self.bound.clone(), self.key.clone())
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn key(&self) -> &GatewayKey {
        &self.key
    }

    /// Publishes `card` as the agent `name`. If the result equals `before`, that one's bytes and date are kept.
    fn publish(&self, name: &str, card: AgentCard, before: Option<&Published>) -> Published {
        let card = self.as_served_by_gateway(name, card);
        let mut json = card.to_json(self.shape());
        let etag = format!("W/\"{}\"", pin::digest(format!("{}{json}", self.key.kid()).as_bytes())).into();
        let internal = self.config.is_internal(name);
        if let Some(before) = before.filter(|before| before.etag == etag) {
            return Published { internal, ..before.clone() };
        }
        signature::sign(&mut json, self.shape(), &self.key, self.jwks_url().as_str());
        Published { card: Arc::new(card), bytes: json.to_string().into(), etag, modified: SystemTime::now(), internal }
    }

    /// The signed JSON alone, for a card that is not kept. `shape` overrides the configured one.
    pub fn signed(&self, name: &str, card: AgentCard, shape: Option<Shape>) -> Json {
        let shape = shape.unwrap_or(self.shape());
        let mut json = self.as_served_by_gateway(name, card).to_json(shape);
        signature::sign(&mut json, shape, &self.key, self.jwks_url().as_str());
        Json::of(&json)
    }

    fn shape(&self) -> Shape {
        match self.config.server.cards {
            CardForm::Hybrid => Shape::Hybrid,
            CardForm::Strict => Shape::Strict,
        }
    }

    fn as_served_by_gateway(&self, name: &str, mut card: AgentCard) -> AgentCard {
        card.supported_interfaces = self.interfaces(name);
        // Both are served from the gateway's record, whatever the agent can do.
        (card.capabilities.streaming, card.capabilities.push_notifications) = (true, true);
        (card.security_schemes, card.security_requirements) = schemes::accepted(&self.config, name);
        repeats::announce(&mut card, &self.config, name);

        // Strict clients refuse a card whose required fields are empty.
        fill(&mut card.description, &card.name);
        fill(&mut card.version, "0");
        for modes in [&mut card.default_input_modes, &mut card.default_output_modes] {
            if modes.is_empty() {
                modes.extend(["text/plain", "application/json", "*/*"].map(Text::from));
            }
        }
        if let Some(provider) = &mut card.provider {
            fill(&mut provider.url, self.url(&["agents", name]).as_str());
        }
        for skill in &mut card.skills {
            fill(&mut skill.description, &skill.name);
            // These name the agent's own security schemes, which callers never use.
            skill.security_requirements.clear();
        }
        card
    }

    fn interfaces(&self, name: &str) -> Vec<Interface> {
        let at = |binding, version| Interface {
            url: self.url(&["agents", name]),
            binding,
            version,
            tenant: Text::default(),
        };
        let grpc = Interface { url: self.url(&[]), tenant: name.into(), ..at(Binding::Grpc, Version::V1) };
        // A gRPC address has no path, so it cannot lead through a proxy that serves the gateway under one.
        let grpc = (grpc.url.path() == "/").then_some(grpc);
        let current = [at(Binding::JsonRpc, Version::V1), at(Binding::Rest, Version::V1)];
        current.into_iter().chain(grpc).chain([at(Binding::JsonRpc, Version::V03)]).collect()
    }

    fn jwks_url(&self) -> Url {
        self.url(&[".well-known", "jwks.json"])
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.config.server.public_url.as_ref().unwrap_or(&self.bound).clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

fn fill(field: &mut String, fallback: &str) {
    if field.is_empty() {
        fallback.clone_into(field);
    }
}
