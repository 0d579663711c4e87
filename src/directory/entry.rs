//! One remote agent's state, and the listing and published card that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::history::EncryptedSettings;
use super::pin::Pin;
use super::publish::{Publication, Published, Publisher};
use super::redact::Redactor;
use super::revision::{self, SettingsIds};
use super::source::{Admitted, CardSource};
use super::{Listing, own, repeats};
use crate::a2a::card::{Finding, Shape};
use crate::a2a::{AgentCard, Json, Text};
use crate::config;
use crate::keys::GatewayKey;

/// An agent under one set of settings. New settings make a new entry, which inherits from the old.
pub(super) struct Entry {
    pub name: Text,
    pub ids: SettingsIds,
    pub source: CardSource,
    /// Asks for an early fetch.
    pub wanted: Notify,
    /// Cancelled when the entry is replaced or removed, or the directory stops.
    pub retired: CancellationToken,
    listing: ArcSwap<Listing>,
    state: Mutex<State>,
}

struct State {
    pin: Arc<Pin>,
    /// The version of the agent's document in the store; 0 if there is none.
    version: u64,
    tried: bool,
    /// The hosts that the card in use names.
    hosts: Vec<Text>,
    withdrawn: BTreeSet<Text>,
    publication: Publication,
}

impl Entry {
    pub fn new(
        name: &Text,
        settings: &Arc<config::Agent>,
        publisher: &Arc<Publisher>,
        before: Option<&Self>,
        stop: &CancellationToken,
    ) -> Result<Self, String> {
        let source = CardSource::new(name, settings.clone(), publisher.config(), Some(publisher.key().clone()))?;
        let mut state = State {
            pin: Arc::new(Pin::empty(&source)),
            version: 0,
            tried: !source.is_remote(),
            hosts: Vec::new(),
            withdrawn: BTreeSet::new(),
            publication: Publication::new(publisher.clone()),
        };
        if !source.is_remote() {
            // The operator's own file needs no approval, and no copy in the store.
            let document = source.file()?;
            source.admit_callable(&document)?;
            state.pin = Arc::new(Pin { pinned: Some(Json::of(&document)), ..Pin::empty(&source) });
        }
        let ids = SettingsIds::of(name, &source, publisher.key());
        let listing =
            Listing { credential: Some(ids.connection.credential), ..source.listing(name, ids.revision, None) };
        let entry = Self {
            name: name.clone(),
            ids,
            source,
            wanted: Notify::new(),
            retired: stop.child_token(),
            listing: ArcSwap::from_pointee(listing),
            state: Mutex::new(state),
        };
        entry.relist(&mut entry.state.lock());
        before.inspect(|before| entry.succeed(before));
        Ok(entry)
    }

    /// Takes over the withdrawn skills of the entry that this one replaces, and its pin if `url` is the same.
    pub fn succeed(&self, before: &Self) {
        let withdrawn = before.state.lock().withdrawn.clone();
        self.withdraw(withdrawn);
        let (pin, version) = before.pin();
        self.adopt(version, || Some(Pin::clone(&pin)));
    }

    /// Its settings, ready to be stored.
    pub fn seal(&self, key: &GatewayKey) -> EncryptedSettings {
        revision::seal(&self.name, &self.source, self.ids, key)
    }

    pub fn listing(&self) -> Arc<Listing> {
        self.listing.load_full()
    }

    pub fn published(&self) -> Option<Published> {
        let State { publication, hosts, withdrawn, .. } = &mut *self.state.lock();
        publication.get(&self.name, || Some(self.for_callers(self.listing().card.as_ref()?, hosts, withdrawn)))
    }

    pub fn was_tried(&self) -> bool {
        self.state.lock().tried
    }

    /// The pin, and the version of the stored document that a write must expect.
    pub fn pin(&self) -> (Arc<Pin>, u64) {
        let state = self.state.lock();
        (state.pin.clone(), state.version)
    }

    /// Loads the pin that the store holds at `version`, and says whether that version is new.
    ///
    /// A pin from another `url`, or one that cannot be read, is ignored. Its version is kept, so that it can be
    /// overwritten.
    pub fn adopt(&self, version: u64, stored: impl FnOnce() -> Option<Pin>) -> bool {
        let mut state = self.state.lock();
        if version <= state.version {
            return false;
        }
        state.version = version;
        if let Some(pin) = stored().filter(|pin| self.source.is_remote() && pin.origin == state.pin.origin) {
            state.pin = Arc::new(pin);
            self.relist(&mut state);
        }
        true
    }

    /// Records how a fetch went, and says whether that changed anything.
    pub fn report(&self, problem: Option<String>) -> bool {
        let mut state = self.state.lock();
        let first = !std::mem::replace(&mut state.tried, true);
        let listing = self.listing();
        let changed = listing.problem != problem;
        if changed {
            match &problem {
                Some(problem) => tracing::warn!(agent = %self.name, problem, "the agent gives no usable card"),
                None => tracing::info!(agent = %self.name, "the agent gives a usable card again"),
            }
            self.listing.store(Arc::new(Listing { problem, ..Listing::clone(&listing) }));
        }
        first || changed
    }

    pub fn withdraw(&self, skills: BTreeSet<Text>) {
        let mut state = self.state.lock();
        if state.withdrawn != skills {
            state.withdrawn = skills;
            state.publication.expire();
        }
    }

    pub fn publish_with(&self, publisher: &Arc<Publisher>) {
        self.state.lock().publication.follow(publisher);
    }

    /// An extended card, treated as the public one is. `shape` overrides the configured one.
    pub fn publish_extended(&self, extended: &Admitted, shape: Option<Shape>) -> Json {
        let (publisher, withdrawn, mut hosts) = {
            let state = self.state.lock();
            (state.publication.publisher().clone(), state.withdrawn.clone(), state.hosts.clone())
        };
        hosts.extend_from_slice(&extended.hosts);
        let mut card = self.for_callers(&extended.reading.card, &hosts, &withdrawn);
        card.capabilities.extended_agent_card = true;
        publisher.signed(&self.name, card, shape)
    }

    fn relist(&self, state: &mut State) {
        let old = self.listing();
        let mut listing = Listing {
            card: None,
            client: None,
            findings: Vec::new(),
            held: state.pin.held(&self.source),
            repeat_window: None,
            ..Listing::clone(&old)
        };
        match state.pin.admit(&self.source) {
            Some(Ok(Admitted { reading, hosts, .. })) => {
                // The client remembers which interfaces work, so keep it while they are unchanged.
                let same =
                    old.card.as_ref().is_some_and(|old| old.supported_interfaces == reading.card.supported_interfaces);
                listing.client = if same { old.client.clone() } else { Some(self.source.client(&reading.card)) };
                // If a card that awaits approval drops the promise to detect repeats, that takes effect at once.
                let held = state.pin.admit_held(&self.source);
                let cards = held.iter().map(|held| &held.reading.card).chain([&reading.card]);
                listing.repeat_window = cards.map(|card| repeats::window(card, &self.source)).min().flatten();
                listing.findings = reading.findings;
                listing.findings.extend(self.redactor(&hosts).unavoidable(&reading.card));
                listing.card =
                    old.card.clone().filter(|old| **old == reading.card).or_else(|| Some(Arc::new(reading.card)));
                state.hosts = hosts;
            }
            Some(Err(cause)) => {
                listing.findings.push(Finding::new("card", format!("the pinned card is no longer used: {cause}")))
            }
            None => {}
        }
        if let Some(held) = listing.held.as_ref().filter(|_| listing.held != old.held) {
            tracing::warn!(target: "audit", agent = %self.name, digest = %held.digest, "a changed card awaits approval");
        }
        self.listing.store(Arc::new(listing));
        state.publication.expire();
    }

    fn for_callers(&self, card: &AgentCard, hosts: &[Text], withdrawn: &BTreeSet<Text>) -> AgentCard {
        let mut card = card.clone();
        card.skills.retain(|skill| !withdrawn.contains(&skill.id));
        self.redactor(hosts).card(&mut card, &self.name);
        own::describe_view(&mut card, self.source.settings.view.as_ref());
        card
    }

    fn redactor<'a>(&'a self, hosts: &'a [Text]) -> Redactor<'a> {
        let settings = &self.source.settings;
        let configured = [&settings.url, &settings.endpoint].into_iter().flatten().filter_map(url::Url::host_str);
        Redactor::new(configured.chain(hosts.iter().map(Text::as_str)))
    }
}
