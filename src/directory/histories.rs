//! Keeps the history of each name in the store: records what a new config changes, and deletes what no task needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};

use super::changes::{self, AgentChange};
use super::connection::{ConfigAge, Occasion};
use super::entry::Entry;
use super::history::History;
use super::revision::AddressId;
use super::{Catalog, Shared};
use crate::a2a::{Json, Text};
use crate::store::{Document, DocumentHints, Store, StoreError};
use crate::units::Timestamp;

/// The kind of the store's documents that hold histories.
pub(super) const KIND: &str = "history";

/// How long other replicas have to record that they still run a revision, before it expires.
const SHARED_GRACE_PERIOD: Duration = Duration::from_hours(1);
/// How long a request that was admitted just before a reload may take to store its task.
const ADMISSION_GRACE_PERIOD: Duration = Duration::from_mins(1);
/// A task that has ended keeps trying to cancel its agent's work for up to a day.
const CANCEL_OWED_FOR: Duration = Duration::from_hours(25);

const REVIEW_EVERY: Duration = Duration::from_secs(30);
const REVIEW_GAP: Duration = Duration::from_millis(200);
const WRITES_AT_ONCE: usize = 8;
/// A name can be renamed back, so a chain of renames may be a cycle.
const MAX_RENAMES: usize = 32;

/// Every name's history, as last read or written.
pub(super) struct Histories {
    store: Store,
    /// Each history, with the version of its stored document.
    by_name: RwLock<BTreeMap<Text, (u64, Arc<History>)>>,
}

impl Histories {
    pub fn new(store: Store) -> Self {
        Self { store, by_name: RwLock::default() }
    }

    pub fn get(&self, name: &str) -> Option<Arc<History>> {
        self.by_name.read().get(name).map(|(_, history)| history.clone())
    }

    pub fn all(&self) -> Vec<(Text, Arc<History>)> {
        self.by_name.read().iter().map(|(name, (_, history))| (name.clone(), history.clone())).collect()
    }

    /// Reads every history from the store.
    pub async fn read_all(&self) -> Result<(), StoreError> {
        self.store.documents_or_null(KIND).await?.iter().for_each(|document| self.adopt(document));
        Ok(())
    }

    /// Reads one name's history from the store.
    pub async fn read(&self, name: &str) -> Result<Option<Arc<History>>, StoreError> {
        self.store.document(KIND, name).await?.inspect(|document| self.adopt(document));
        Ok(self.get(name))
    }

    fn adopt(&self, document: &Document) {
        let mut by_name = self.by_name.write();
        if by_name.get(&document.name).is_none_or(|(version, _)| *version < document.version) {
            by_name.insert(document.name.clone(), (document.version, Arc::new(parse(document))));
        }
    }

    /// Applies `change` to a history and stores the result. Skips the store if that leaves the cached copy unchanged.
    async fn update(&self, name: &str, change: impl Fn(&mut History)) -> Result<(), StoreError> {
        let changed = |before: Option<&History>| {
            let mut after = before.cloned().unwrap_or_default();
            change(&mut after);
            (before != Some(&after)).then(|| Json::of(&after))
        };
        if changed(self.get(name).as_deref()).is_some() {
            let change = |stored: Option<&Document>| Ok::<_, StoreError>(changed(stored.map(parse).as_ref()));
            self.store.update_document(KIND, name, change).await?.inspect(|document| self.adopt(document));
        }
        Ok(())
    }

    /// Follows the renames of the agent that was called `name` at `address`, to its name in `catalog` or else its last
    /// name.
    pub fn follow_renames(&self, catalog: &Catalog, name: &str, address: AddressId) -> Text {
        let mut name = Text::from(name);
        for _ in 0..MAX_RENAMES {
            if catalog.agent_at(&name, address).is_some() {
                break;
            }
            match self.get(&name).and_then(|history| history.address(address)?.renamed_to.clone()) {
                Some(next) => name = next,
                None => break,
            }
        }
        name
    }

    /// The other names of the agent that is now called `name`.
    pub fn former_names(&self, catalog: &Catalog, name: &str) -> Vec<Text> {
        let mut renamed = Vec::new();
        for (former, (_, history)) in self.by_name.read().iter().filter(|(former, _)| *former != name) {
            renamed.extend(history.renamed_addresses().map(|address| (former.clone(), address)));
        }
        renamed.retain(|(former, address)| self.follow_renames(catalog, former, *address) == name);
        let mut names: Vec<_> = renamed.into_iter().map(|(former, _)| former).collect();
        names.dedup();
        names
    }

    /// Records that `new` replaces `old`, which is `None` at start-up. Safe to repeat after an error.
    pub async fn record(&self, old: Option<&Catalog>, new: &Catalog) -> Result<Vec<(Text, AgentChange)>, StoreError> {
        let (grace_period, config_age) = match old {
            Some(_) => (self.grace_period(), ConfigAge::Newest),
            None if self.store.is_shared() => (self.grace_period(), ConfigAge::MayBeOutdated),
            None => (Duration::ZERO, ConfigAge::Newest),
        };
        let occasion = Occasion { now: Timestamp::now(), grace_period, config_age };
        let agent_changes = changes::find(self, old, new, config_age);
        // Departures are stored first, because a rename is recognised by its new name having no history yet.
        for (name, agent_change) in &agent_changes {
            let departing = old.and_then(|old| old.agents.get(name)).map(|entry| entry.seal(new.publisher.key()));
            let depart = |history: &mut History| {
                departing.iter().for_each(|agent| history.set_departing_connection(agent, occasion));
                match agent_change {
                    AgentChange::Removed => history.remove(None, occasion),
                    AgentChange::Renamed(address, new_name) => history.remove(Some((*address, new_name)), occasion),
                    AgentChange::Moved => {}
                }
            };
            self.update(name, depart).await?;
        }

        // Write only what this reload changed: a replica with a newer config may have changed the rest.
        let is_changed = |name: &str| old.is_none_or(|old| old.recorded_settings(name) != new.recorded_settings(name));
        let config = new.publisher.config();
        let put_in_force = |name: Text| async move {
            let agent = new.agents.get(&name).map(|entry| entry.seal(new.publisher.key()));
            let internal = config.is_internal(&name);
            self.update(&name, |history| history.put_in_force(agent.as_ref(), internal, occasion)).await
        };
        let changed: Vec<_> = config.names().filter(|name| is_changed(name)).map(Text::from).collect();
        stream::iter(changed).map(put_in_force).buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;

        // A secret that is rotated under the new name also serves the tasks that began under the old.
        for (name, history) in self.all() {
            for entry in self.running_entries(new, &name, &history) {
                if entry.name != name && is_changed(&entry.name) {
                    let agent = entry.seal(new.publisher.key());
                    self.update(&name, |history| history.set_connection(&agent, occasion)).await?;
                }
            }
        }
        Ok(agent_changes)
    }

    /// The entries through which this replica calls the addresses in a name's history.
    fn running_entries<'a>(&self, catalog: &'a Catalog, name: &str, history: &History) -> Vec<&'a Arc<Entry>> {
        let running = |address| catalog.agent_at(&self.follow_renames(catalog, name, address), address);
        history.addresses_in_use().filter_map(|address| running(address.id)).collect()
    }

    /// Keeps the settings that this replica runs, and deletes those that no replica runs and no task needs.
    async fn review(&self, catalog: &Catalog) -> Result<(), StoreError> {
        let (key, grace_period) = (catalog.publisher.key(), self.grace_period());
        for (name, history) in self.all() {
            let (now, entry) = (Timestamp::now(), catalog.agents.get(&name));
            let running = self.running_entries(catalog, &name, &history);
            // Other replicas may have deleted the running revision while this one was cut off from the store.
            let missing = entry.filter(|entry| !history.holds(entry.ids.revision)).map(|entry| entry.seal(key));
            // A rename that was rolled back by restarting every replica is noticed only here.
            let unrenamed = entry.map(|entry| entry.ids.address).filter(|address| {
                let new_name = history.address(*address).and_then(|address| address.renamed_to.as_ref());
                new_name.and_then(|name| self.get(name)).is_some_and(|successor| successor.removed)
            });
            let oldest_open_task = match history.has_expired_settings(now) {
                true => Some(self.store.oldest_open_task(&name, now - CANCEL_OWED_FOR).await?),
                false => None,
            };
            let change = |history: &mut History| {
                missing.iter().for_each(|agent| history.add(agent, now));
                unrenamed.iter().for_each(|address| history.forget_rename(*address));
                history.review(entry.map(|entry| entry.ids.revision), now, grace_period);
                for entry in &running {
                    history.review_connection(entry.ids, || entry.seal(key), now, grace_period);
                }
                if let Some(created) = oldest_open_task {
                    history.delete_unneeded(now, created);
                }
            };
            self.update(&name, change).await?;
        }
        Ok(())
    }

    /// How long replaced settings are taken to be still in use.
    fn grace_period(&self) -> Duration {
        if self.store.is_shared() { SHARED_GRACE_PERIOD } else { ADMISSION_GRACE_PERIOD }
    }
}

fn parse(document: &Document) -> History {
    document.body.parse().unwrap_or_else(|_| {
        tracing::error!(agent = %document.name, "the agent's earlier settings are damaged in the store");
        History::default()
    })
}

/// Follows what other replicas record, and reviews the histories, for ever.
pub(super) async fn maintain(shared: Arc<Shared>, mut hints: DocumentHints) {
    loop {
        let reviewed = async {
            if shared.store.is_shared() {
                shared.histories.read_all().await?;
            }
            // Wait for any reload, which stores its revisions before its catalog is in force.
            let _no_reload = shared.reloading.lock().await;
            shared.histories.review(&shared.catalog.load_full()).await
        };
        if let Err(error) = reviewed.await {
            tracing::debug!(%error, "cannot review the agents' earlier settings");
        }
        shared.refresh_earlier(false);
        _ = timeout(REVIEW_EVERY, hints.next()).await;
        sleep(REVIEW_GAP).await;
        hints.clear();
    }
}
