//! Listings for tasks that began under other settings than those in force.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::sleep;

use super::connection::EncryptedConnection;
use super::entry::Entry;
use super::history::History;
use super::pin::{self, Pin};
use super::revision::{self, AddressId};
use super::source::CardSource;
use super::{Catalog, Listing, Shared};
use crate::a2a::{Json, Text};
use crate::config::{self, ConnectionSettings, TaskSettings};
use crate::store::StoreError;
use crate::tasks::Revision;

/// The shortest time between two searches for missing cards.
const FETCH_GAP: Duration = Duration::from_millis(500);

/// The revisions and addresses that are not in force, as far as this replica has run or loaded them.
#[derive(Default)]
pub(super) struct EarlierSettings {
    revisions: HashMap<(Text, Revision), EarlierRevision>,
    addresses: HashMap<(Text, AddressId), EarlierAddress>,
}

struct EarlierRevision {
    address: AddressId,
    /// Shared with every listing made from it, so the reference count shows whether one is still in use.
    settings: Arc<config::Agent>,
}

#[derive(Clone)]
struct EarlierAddress {
    /// The fingerprint of the `ConnectionSettings` that `listing` was made with.
    connection: u64,
    pinned: Option<Json>,
    /// The card and the client for the address. The card is never refreshed, so its promise to detect repeats is
    /// ignored.
    listing: Arc<Listing>,
}

impl EarlierSettings {
    /// Keeps what the tasks of an entry will need once `next` is in force.
    pub fn keep(&mut self, entry: &Entry, next: &Catalog) {
        let (name, ids) = (&entry.name, entry.ids);
        if next.agents.get(name).is_some_and(|successor| successor.ids.revision == ids.revision) {
            return;
        }
        let revision = EarlierRevision { address: ids.address, settings: entry.source.settings.clone() };
        self.revisions.insert((name.clone(), ids.revision), revision);
        if next.agent_at(name, ids.address).is_none() {
            let settings = Arc::new(config::Agent::clone(&entry.source.settings));
            let listing = Arc::new(Listing { settings, repeat_window: None, ..Listing::clone(&entry.listing()) });
            let address = EarlierAddress {
                connection: ids.connection.fingerprint,
                pinned: entry.pin().0.pinned.clone(),
                listing,
            };
            self.addresses.insert((name.clone(), ids.address), address);
        }
    }

    /// Whether an earlier address of the agent has no card yet.
    pub fn lacks_card(&self, name: &str) -> bool {
        self.addresses.values().any(|address| address.listing.name == name && address.listing.client.is_none())
    }
}

impl Shared {
    /// The listing for a revision that is not the one in force, from memory.
    pub(super) fn earlier_listing(&self, catalog: &Catalog, name: &str, revision: Revision) -> Option<Arc<Listing>> {
        let earlier = self.earlier.read();
        let EarlierRevision { address, settings } = earlier.revisions.get(&(name.into(), revision))?;
        let successor = self.histories.follow_renames(catalog, name, *address);
        let connected = match catalog.agent_at(&successor, *address).map(|entry| entry.listing()) {
            // A renamed agent's card is fetched again. Until it arrives, tasks use the old listing.
            Some(current) if successor == name || current.client.is_some() => current,
            _ => earlier.addresses.get(&(name.into(), *address))?.listing.clone(),
        };
        Some(Arc::new(Listing {
            name: name.into(),
            revision,
            settings: settings.clone(),
            ..Listing::clone(&connected)
        }))
    }

    /// Brings a revision from the store into memory, and gives its listing.
    pub(super) async fn load_earlier(&self, name: &str, id: Revision) -> Result<Option<Arc<Listing>>, StoreError> {
        let Some(history) = self.histories.read(name).await? else { return Ok(None) };
        let Some(address) = history.revision(id).and_then(|revision| history.address(revision.address)) else {
            return Ok(None);
        };
        let pinned = self.pinned_card(name, &address.origin).await?;
        let catalog = self.catalog.load_full();
        match restore(&catalog, name, &history, id, pinned) {
            Ok(Some((revision, connected))) => {
                let mut earlier = self.earlier.write();
                earlier.addresses.entry((name.into(), address.id)).or_insert(connected);
                earlier.revisions.entry((name.into(), id)).or_insert(revision);
            }
            Ok(None) => return Ok(None),
            // This happens when the gateway's key has changed. Using the current settings is better than failing the
            // task.
            Err(error) => {
                tracing::warn!(agent = name, cause = format!("{error:#}"), "a task's own settings cannot be restored");
                let Some(entry) = catalog.agent_at(name, address.id) else { return Ok(None) };
                let settings = Arc::new(config::Agent::clone(&entry.source.settings));
                self.earlier
                    .write()
                    .revisions
                    .insert((name.into(), id), EarlierRevision { address: address.id, settings });
            }
        }
        Ok(self.earlier_listing(&catalog, name, id))
    }

    /// The card that was last pinned for `name` from `origin`.
    async fn pinned_card(&self, name: &str, origin: &str) -> Result<Option<Json>, StoreError> {
        let document = self.store.document(pin::KIND, name).await?;
        Ok(document.and_then(|document| document.body.parse::<Pin>().ok()?.into_cards().remove(origin)))
    }

    /// Drops what neither the store nor a task holds any more, and gives each address its latest settings.
    /// `reconnect` makes every client anew, for when the config's `egress` or `limits` have changed.
    pub(super) fn refresh_earlier(&self, reconnect: bool) {
        let EarlierSettings { revisions, addresses } = &mut *self.earlier.write();
        let catalog = self.catalog.load();
        revisions.retain(|(name, id), revision| {
            Arc::strong_count(&revision.settings) > 1 || self.histories.get(name).is_some_and(|it| it.holds(*id))
        });
        addresses.retain(|(name, id), _| revisions.iter().any(|((of, _), it)| of == name && it.address == *id));
        for ((name, id), address) in addresses {
            let stored = self.histories.get(name).and_then(|history| Some(history.connection(*id)?.latest.clone()));
            if let Some(stored) = stored.filter(|stored| reconnect || stored.ids.fingerprint != address.connection) {
                match connect(&catalog, name, &stored, address.pinned.clone()) {
                    Ok(connected) => *address = connected,
                    Err(error) => tracing::debug!(agent = %name, %error, "an earlier address keeps its settings"),
                }
            }
        }
    }

    /// Finds a card for an address that was replaced before any card had been read from it.
    async fn find_card(&self, address: EarlierAddress) -> anyhow::Result<()> {
        let (name, catalog) = (&address.listing.name, self.catalog.load_full());
        let source = source(&catalog, name, address.listing.settings.clone())?;
        let stored = self.pinned_card(name, &Pin::empty(&source).origin).await?;
        let pinned = match stored {
            Some(pinned) => pinned,
            None => Json::of(&source.document().await.map_err(anyhow::Error::msg)?),
        };
        let found = with_card(name, &source, address.connection, Some(pinned));
        self.earlier.write().addresses.insert((name.clone(), address.listing.address), found);
        self.changes.send_replace(());
        Ok(())
    }
}

/// Looks for the missing cards of earlier addresses whenever a task asks for one, for ever.
pub(super) async fn find_cards(shared: Arc<Shared>) {
    loop {
        shared.earlier_card_wanted.notified().await;
        let mut missing = Vec::from_iter(shared.earlier.read().addresses.values().cloned());
        missing.retain(|address| address.listing.client.is_none());
        missing.sort_by_key(|address| (address.listing.name.clone(), address.listing.address.0));
        let searches = missing.into_iter().map(|address| shared.find_card(address));
        for error in futures_util::future::join_all(searches).await.into_iter().filter_map(Result::err) {
            tracing::debug!(%error, "an earlier address gives no usable card");
        }
        sleep(FETCH_GAP).await;
    }
}

/// A revision and its address, unless their settings have been deleted.
fn restore(
    catalog: &Catalog,
    name: &str,
    history: &History,
    id: Revision,
    pinned: Option<Json>,
) -> anyhow::Result<Option<(EarlierRevision, EarlierAddress)>> {
    let Some(stored) = history.revision(id) else { return Ok(None) };
    let connection = history.connection(stored.address).map(|connection| &connection.latest);
    let Some((settings, connection)) = stored.settings.as_ref().zip(connection) else { return Ok(None) };
    let address = connect(catalog, name, connection, pinned)?;
    let settings: TaskSettings = revision::open(settings, catalog.publisher.key())?;
    let settings = Arc::new(settings.restore(config::Agent::clone(&address.listing.settings))?);
    Ok(Some((EarlierRevision { address: stored.address, settings }, address)))
}

fn connect(
    catalog: &Catalog,
    name: &str,
    stored: &EncryptedConnection,
    pinned: Option<Json>,
) -> anyhow::Result<EarlierAddress> {
    let settings: ConnectionSettings = revision::open(&stored.settings, catalog.publisher.key())?;
    let source = source(catalog, name, Arc::new(settings.restore()?))?;
    Ok(with_card(name, &source, stored.ids.fingerprint, pinned))
}

fn source(catalog: &Catalog, name: &str, settings: Arc<config::Agent>) -> anyhow::Result<CardSource> {
    let key = Some(catalog.publisher.key().clone());
    CardSource::new(name, settings, catalog.publisher.config(), key).map_err(anyhow::Error::msg)
}

fn with_card(name: &str, source: &CardSource, connection: u64, pinned: Option<Json>) -> EarlierAddress {
    let document = source.file().ok().or_else(|| pinned.as_ref()?.parse().ok());
    let admitted = document.and_then(|document| source.admit_callable(&document).ok());
    let listing = source.listing(name, Revision(0), admitted.map(|admitted| admitted.reading));
    EarlierAddress { connection, pinned, listing: Arc::new(listing) }
}
