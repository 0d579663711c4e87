//! Where one agent's card comes from, and what it must pass to be used.

use std::sync::Arc;

use serde_json::Value;
use url::{Host, Url};

use super::locate::{self, Freshness, Located};
use super::revision::AddressId;
use super::{Listing, signature};
use crate::a2a::card::{Finding, Reading};
use crate::a2a::{AgentCard, Binding, Interface, Text};
use crate::config::{self, Config};
use crate::keys::{GatewayKey, KeySet};
use crate::tasks::Revision;
use crate::upstream::{Client, Connector};

/// Reads one card as its agent wrote it, callable or not, and contacts nothing in it.
pub async fn read(settings: config::Agent, config: &Config) -> Result<Reading, String> {
    let source = CardSource::new("agent", Arc::new(settings), config, None)?;
    let admitted = source.admit(&source.document().await?)?;
    let findings = source.resolve(admitted.clone()).map(|resolved| resolved.reading.findings);
    Ok(Reading { findings: findings.unwrap_or(admitted.reading.findings), card: admitted.reading.card })
}

/// Reads one card and prepares to call its agent, for use outside a gateway. The listing has a card and a client.
pub async fn fetch(name: &str, settings: config::Agent, config: &Config) -> Result<Listing, String> {
    let source = CardSource::new(name, Arc::new(settings), config, None)?;
    let admitted = source.admit_callable(&source.document().await?)?;
    Ok(source.listing(name, Revision(0), Some(admitted.reading)))
}

/// The interfaces that a client may choose from.
fn spoken(card: &AgentCard) -> Vec<Interface> {
    card.supported_interfaces.iter().filter(|interface| interface.is_spoken()).cloned().collect()
}

/// `card` without the query of `endpoint`, where some platforms want a key.
pub(super) fn for_operators(card: &AgentCard, settings: &config::Agent) -> AgentCard {
    let mut card = card.clone();
    if settings.endpoint.is_some() {
        card.supported_interfaces.iter_mut().for_each(|interface| interface.url.set_query(None));
    }
    card
}

/// An agent's settings, made ready for use.
pub(super) struct CardSource {
    pub settings: Arc<config::Agent>,
    pub connector: Connector,
    keys: Option<KeySet>,
    limit: usize,
}

/// A card that passed.
#[derive(Clone)]
pub(super) struct Admitted {
    pub reading: Reading,
    /// The keys that signed it, in words.
    pub signers: Vec<String>,
    /// The hosts that it names as the agent's, whether or not calls go there.
    pub hosts: Vec<Text>,
}

impl CardSource {
    /// A listing with these settings, and with a client if there is a card.
    pub fn listing(&self, name: &str, revision: Revision, reading: Option<Reading>) -> Listing {
        let (card, findings) = reading.map(|reading| (Arc::new(reading.card), reading.findings)).unzip();
        Listing {
            name: name.into(),
            revision,
            address: AddressId::of(self),
            settings: self.settings.clone(),
            client: card.as_ref().map(|card| self.client(card)),
            card,
            findings: findings.unwrap_or_default(),
            held: None,
            problem: None,
            repeat_window: None,
            credential: None,
        }
    }

    /// A client for the agent that this card describes.
    pub fn client(&self, card: &AgentCard) -> Client {
        let client = self.connector.client(&spoken(card));
        // The check is a harmless probe, which the operator may have turned off.
        if self.settings.probe_every.is_some() { client.checking_versions() } else { client }
    }

    pub fn new(
        name: &str,
        settings: Arc<config::Agent>,
        config: &Config,
        key: Option<GatewayKey>,
    ) -> Result<Self, String> {
        let connector = Connector::new(name, &settings, config, key).map_err(|error| format!("{error:#}"))?;
        let keys = settings.trusted_keys.as_ref().map(config::File::key_set).transpose()?;
        Ok(Self { settings, connector, keys, limit: config.limits.card })
    }

    /// Whether the card is fetched, rather than read from the operator's own file.
    pub fn is_remote(&self) -> bool {
        self.settings.url.is_some()
    }

    /// The card in the operator's file.
    pub fn file(&self) -> Result<Value, String> {
        let bytes = self.settings.card.as_ref().ok_or("the agent has neither a url nor a card")?.bytes();
        self.check_size(bytes.len())?;
        Reading::parse(bytes).map_err(|cause| cause.to_string())
    }

    /// Fetches the card, unless it is the one that `known` describes.
    pub async fn locate(&self, known: Option<&Freshness>) -> Result<Located, String> {
        match &self.settings.url {
            Some(url) => locate::card(&self.connector, url, known).await,
            None => Ok(Located { document: Some(self.file()?), freshness: None }),
        }
    }

    /// Fetches the card.
    pub async fn document(&self) -> Result<Value, String> {
        self.locate(None).await?.document.ok_or_else(|| "the agent sent no card".into())
    }

    pub fn check_size(&self, size: usize) -> Result<(), String> {
        if size > self.limit {
            Err(format!("the card is larger than {} bytes (limits.card)", self.limit))
        } else {
            Ok(())
        }
    }

    /// Checks the signature, then reads no more than it covers.
    pub fn admit(&self, document: &Value) -> Result<Admitted, String> {
        match &self.keys {
            Some(keys) => {
                let (covered, signers) = signature::verify(document, keys)?;
                self.read(&covered, signers)
            }
            None => self.read(document, signature::claimed_signers(document)),
        }
    }

    /// [`Self::admit`], with the addresses that calls will go to. Refuses a card that has none.
    pub fn admit_callable(&self, document: &Value) -> Result<Admitted, String> {
        self.resolve(self.admit(document)?)
    }

    /// A card that was pinned under other keys than today's, for comparison only.
    pub fn read_unverified(&self, document: &Value, signers: Vec<String>) -> Result<Admitted, String> {
        self.resolve(self.read(document, signers)?)
    }

    fn read(&self, document: &Value, signers: Vec<String>) -> Result<Admitted, String> {
        let read = |endpoint| Reading::of(document, endpoint).map_err(|cause| cause.to_string());
        let own = read(None)?;
        let hosts = own.card.supported_interfaces.iter().filter_map(|it| it.url.host_str()).map(Text::from).collect();
        let reading = if self.settings.endpoint.is_some() { read(self.settings.endpoint.as_ref())? } else { own };
        Ok(Admitted { reading, signers, hosts })
    }

    fn resolve(&self, mut admitted: Admitted) -> Result<Admitted, String> {
        admitted.reading.callable()?;
        if let (Some(url), None) = (&self.settings.url, &self.settings.endpoint) {
            relocate(&mut admitted.reading, url);
            let Reading { card, findings } = &mut admitted.reading;
            for interface in spoken(card).iter().filter(|interface| !self.connector.trusts(&interface.url)) {
                let message = format!(
                    "{interface} is on another host than `url`, or drops https: it gets no credentials, \
                     and must be public and use https, unless `endpoint` names it"
                );
                findings.push(Finding::new("supportedInterfaces", message));
            }
        }
        Ok(admitted)
    }
}

/// A card that says `localhost` or `0.0.0.0` was written on the agent's own machine. It takes the origin of `url`.
fn relocate(reading: &mut Reading, url: &Url) {
    let interfaces = &mut reading.card.supported_interfaces;
    let is_misplaced = |it: &Interface| is_this_machine(&it.url) && it.url.host() != url.host();
    let http = interfaces.iter().filter(|it| it.binding != Binding::Grpc);
    let http_ports: Vec<_> = http.map(|it| it.url.port_or_known_default()).collect();
    for interface in interfaces.iter_mut().filter(|it| is_misplaced(it)) {
        let Ok(mut moved) = Url::parse(&url.origin().ascii_serialization()) else { continue };
        moved.set_path(interface.url.path());
        moved.set_query(interface.url.query());
        // gRPC on its own port is a separate server, so keep that port rather than take the one of `url`.
        let port = interface.url.port_or_known_default();
        if interface.binding == Binding::Grpc && !http_ports.contains(&port) {
            _ = moved.set_port(port);
        }
        let message =
            format!("{interface} is at {}, the agent's own machine; used the host of `url`", interface.address());
        reading.findings.push(Finding::new("supportedInterfaces", message));
        interface.url = moved;
    }
    *interfaces = interfaces.drain(..).collect::<indexmap::IndexSet<_>>().into_iter().collect();
}

fn is_this_machine(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => return name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn relocated(url: &str, interfaces: &[(&str, &str)]) -> Vec<String> {
        let interface =
            |(binding, url): &(&str, &str)| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
        let interfaces: Vec<_> = interfaces.iter().map(interface).collect();
        let mut reading = Reading::of(&json!({"name": "a", "supportedInterfaces": interfaces}), None).unwrap();
        relocate(&mut reading, &url.parse().unwrap());
        reading.card.supported_interfaces.iter().map(|it| it.url.to_string()).collect()
    }

    #[test]
    fn an_address_on_the_agents_own_machine_takes_the_origin_of_url() {
        for local in
            ["localhost:9999", "0.0.0.0:80", "127.0.0.7", "[::]:1", "[::1]", "[::ffff:127.0.0.1]", "a.localhost"]
        {
            let card = [("JSONRPC", &*format!("http://{local}/rpc?v=1"))];
            assert_eq!(relocated("https://user:pw@a.example/base", &card), ["https://a.example/rpc?v=1"], "{local}");
        }
    }

    #[test]
    fn other_addresses_stay() {
        let card = [("JSONRPC", "http://127.0.0.1:2/"), ("HTTP+JSON", "https://b.example/")];
        assert_eq!(relocated("http://127.0.0.1:1", &card), ["http://127.0.0.1:2/", "https://b.example/"]);
    }

    #[test]
    fn grpc_keeps_a_port_of_its_own() {
        let card = [("JSONRPC", "http://localhost:80/"), ("GRPC", "localhost:80"), ("GRPC", "localhost:50051")];
        let expected = ["http://a.example:8/", "http://a.example:8/", "http://a.example:50051/"];
        assert_eq!(relocated("http://a.example:8", &card), expected);
    }
}
