//! The cards of all agents: fetched, verified and pinned, then published under the gateway's own address and key.

mod changes;
mod connection;
mod earlier;
mod entry;
mod histories;
mod history;
mod locate;
mod names;
mod own;
mod pin;
mod publish;
mod redact;
mod reload;
mod repeats;
mod revision;
mod schemes;
mod signature;
mod source;
mod watch;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::earlier::EarlierSettings;
use self::entry::Entry;
use self::histories::Histories;
pub use self::names::Target;
pub use self::pin::Held;
pub use self::publish::Published;
use self::publish::{Publication, Publisher};
pub(crate) use self::redact::is_private;
use self::revision::{AddressId, SettingsIds};
pub use self::source::{fetch, read};
use crate::a2a::card::{Finding, Reading, Shape};
use crate::a2a::{self, AgentCard, ErrorKind, Failure, Json, Message, Request, Response, Tenant, Text, Version};
use crate::config;
use crate::store::{Store, StoreError};
use crate::tasks::Revision;
use crate::trust::{Contract, Profile, Tolerance};
use crate::upstream;

const EXTENDED_CARD_TIMEOUT: Duration = Duration::from_secs(30);

/// A snapshot of a remote agent's settings, card and client. A change makes a new listing.
#[derive(Clone)]
pub struct Listing {
    pub name: Text,
    /// What a task stores to get these `settings` back. See [`Directory::listing_for`].
    pub revision: Revision,
    address: AddressId,
    pub settings: Arc<config::Agent>,
    /// The card in use, with the addresses that calls go to. `None` until a good one has been seen.
    pub card: Option<Arc<AgentCard>>,
    /// `Some` whenever `card` is.
    pub client: Option<upstream::Client>,
    /// The problems that were tolerated or repaired in the card in use.
    pub findings: Vec<Finding>,
    /// A changed card that awaits approval.
    pub held: Option<Held>,
    /// Why the last fetch gave no good card. It names no address, but may quote the card: show it to operators only.
    pub problem: Option<String>,
    repeat_window: Option<Duration>,
    /// The id of the credential that `client` sends, if the listing was made from a config.
    credential: Option<u64>,
}

impl Listing {
    /// For how long after a first send the agent recognises an identical message from us as a repeat, if its card says
    /// so.
    pub fn repeat_window(&self) -> Option<Duration> {
        self.repeat_window
    }

    /// The contract in these settings for the task that `message` opens. This is slow: for the revision in force, use
    /// the verifier's cached profile.
    pub fn contract_for(&self, message: &Message) -> Option<Arc<Contract>> {
        let card = self.card.clone().unwrap_or_default();
        Profile::new("", &card, &self.settings.skills, Tolerance::new(self.settings.tolerance)).contract_for(message)
    }

    /// The card in use, with no secret from the config in it.
    pub fn card_for_operators(&self) -> Option<AgentCard> {
        self.card.as_ref().map(|card| source::for_operators(card, &self.settings))
    }
}

/// Why a held card was not approved.
#[derive(Debug, thiserror::Error)]
pub enum ApproveError {
    #[error("there is no such agent")]
    NoSuchAgent,
    #[error("no card awaits approval")]
    NothingHeld,
    #[error("the held card is another by now; its digest is {0}")]
    Superseded(Text),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Every agent's card. Clones share their state.
#[derive(Clone)]
pub struct Directory(Arc<Shared>);

struct Shared {
    catalog: ArcSwap<Catalog>,
    store: Store,
    histories: Histories,
    earlier: parking_lot::RwLock<EarlierSettings>,
    /// Asks for the cards that earlier addresses lack.
    earlier_card_wanted: Notify,
    /// Every name that has been in one of this process's configs.
    configured: parking_lot::RwLock<HashSet<Text>>,
    /// Held for the length of a reload.
    reloading: Mutex<()>,
    /// When the last complete reading of the stored pins began.
    synced: Mutex<Option<Instant>>,
    fetch_slots: Semaphore,
    changes: tokio::sync::watch::Sender<()>,
    ready: AtomicBool,
    stop: CancellationToken,
}

type Entries = IndexMap<Text, Arc<Entry>, foldhash::fast::RandomState>;

/// All that follows from one config.
struct Catalog {
    publisher: Arc<Publisher>,
    agents: Entries,
    /// The cards of the flows and of the built-in agent.
    own: HashMap<Text, parking_lot::Mutex<Publication>>,
}

impl Catalog {
    fn address_of(&self, name: &str) -> Option<AddressId> {
        self.agents.get(name).map(|entry| entry.ids.address)
    }

    /// The agent `name`, if it is at `address`.
    fn agent_at(&self, name: &str, address: AddressId) -> Option<&Arc<Entry>> {
        self.agents.get(name).filter(|entry| entry.ids.address == address)
    }

    /// What a name's history records from this config: an agent's settings, and whether the name is internal.
    fn recorded_settings(&self, name: &str) -> Option<(Option<SettingsIds>, bool)> {
        let config = self.publisher.config();
        config.is_callable(name).then(|| (self.agents.get(name).map(|entry| entry.ids), config.is_internal(name)))
    }
}

impl Directory {
    /// Stops fetching.
    pub fn stop(&self) {
        self.0.stop.cancel();
    }

    /// Whether every card has been tried once. It stays true through reloads.
    pub fn ready(&self) -> bool {
        let all_tried = || self.0.catalog.load().agents.values().all(|entry| entry.was_tried());
        if !self.0.ready.load(Ordering::Relaxed) && all_tried() {
            self.0.ready.store(true, Ordering::Relaxed);
        }
        self.0.ready.load(Ordering::Relaxed)
    }

    /// The remote agent of this name.
    pub fn agent(&self, name: &str) -> Option<Arc<Listing>> {
        self.0.catalog.load().agents.get(name).map(|entry| entry.listing())
    }

    /// Every remote agent, in the config's order.
    pub fn agents(&self) -> Vec<Arc<Listing>> {
        self.0.catalog.load().agents.values().map(|entry| entry.listing()).collect()
    }

    /// The card that callers get for an agent, a flow or the built-in agent. An agent has none until its own was read.
    pub fn published(&self, name: &str) -> Option<Published> {
        let catalog = self.0.catalog.load();
        match catalog.agents.get(name) {
            Some(entry) => entry.published(),
            None => catalog.own.get(name)?.lock().get(name, || own::named(name, catalog.publisher.config())),
        }
    }

    /// Asks an agent for its extended card, and gives it as the gateway publishes it. It may differ by caller, so it
    /// is neither kept nor pinned.
    pub async fn extended_card(
        &self,
        name: &str,
        context: &upstream::Context,
        version: Version,
    ) -> Result<Json, a2a::Error> {
        let unsupported = || a2a::Error::new(ErrorKind::UnsupportedOperation, "This agent has no extended card");
        let entry = self.entry(name).ok_or_else(unsupported)?;
        let listing = entry.listing();
        let unavailable =
            |cause: &str| a2a::Error::new(ErrorKind::Unavailable, format!("The agent is unavailable: {cause}"));
        let (card, client) =
            listing.card.as_ref().zip(listing.client.as_ref()).ok_or_else(|| unavailable("it has no card yet"))?;
        if !card.capabilities.extended_agent_card {
            return Err(unsupported());
        }

        let invalid = |cause: String| {
            a2a::Error::new(ErrorKind::InvalidAgentResponse, format!("The agent's extended card is refused: {cause}"))
        };
        let missing =
            || a2a::Error::new(ErrorKind::ExtendedCardNotConfigured, "The agent did not give its extended card");
        let request = Request::GetExtendedCard(Tenant::default());
        let answer = tokio::time::timeout(EXTENDED_CARD_TIMEOUT, client.call(&request, context)).await;
        let json = match answer.map_err(|_| unavailable("no reply came in time"))?.map(|answer| answer.response) {
            Ok(Response::Card(json)) => json,
            Ok(_) => return Err(invalid("it is not a card".into())),
            // The agent's error is not passed on: it could hold an address, or data that a view hides.
            Err(Failure::Refused(_) | Failure::Unsupported(_) | Failure::NoRoute(_) | Failure::Denied(_)) => {
                return Err(missing());
            }
            Err(Failure::Invalid(cause) | Failure::TooLarge(cause)) => return Err(invalid(cause)),
            Err(failure) => return Err(unavailable(&failure.to_string())),
        };
        entry.source.check_size(json.get().len()).map_err(invalid)?;
        let document = Reading::parse(json.get().as_bytes()).map_err(|cause| invalid(cause.to_string()))?;
        let extended = entry.source.admit(&document).map_err(invalid)?;
        Ok(entry.publish_extended(&extended, (version == Version::V03).then_some(Shape::Hybrid)))
    }

    /// Fetches an agent's card ahead of its schedule, as when a task finds it without one. Calls are coalesced.
    pub fn refresh_soon(&self, name: &str) {
        if let Some(entry) = self.entry(name) {
            entry.wanted.notify_one();
        }
        if self.0.earlier.read().lacks_card(name) {
            self.0.earlier_card_wanted.notify_one();
        }
    }

    /// Pins the held card, on every replica. With a `digest`, only if that is still the one held.
    pub async fn approve(&self, name: &str, digest: Option<&str>) -> Result<(), ApproveError> {
        let entry = self.entry(name).ok_or(ApproveError::NoSuchAgent)?;
        // Without a digest the operator means what this replica shows, not whatever another has seen since.
        let shown = entry.listing().held.as_ref().map(|held| held.digest.clone());
        self.0.sync().await?;
        self.0.update(&entry, |pin| pin.approve(&entry.source, digest.or(shown.as_deref())).map(Some)).await
    }

    /// Leaves these skills, and only these, out of an agent's published card.
    pub fn withdraw_skills(&self, name: &str, ids: impl IntoIterator<Item = Text>) {
        if let Some(entry) = self.entry(name) {
            entry.withdraw(ids.into_iter().collect());
        }
    }

    /// Marked whenever a listing changes, an agent is first tried, or the config is reloaded.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    fn entry(&self, name: &str) -> Option<Arc<Entry>> {
        self.0.catalog.load().agents.get(name).cloned()
    }
}
