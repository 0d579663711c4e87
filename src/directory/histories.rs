//! Keeps the history of each name in the store: records what a new config changes, and deletes what no task needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};

use super::history::History;
use super::revision::AddressId;
use super::{Catalog, Shared};
use crate::a2a::{Json, Text};
use crate::store::{Document, DocumentHints, Filter, Store, StoreError};
use crate::units::Timestamp;

/// The kind of the store's documents that hold histories.
pub(super) const KIND: &str = "history";

/// How long other replicas have to record that they still run a revision, before it expires.
const SHARED_NOTICE: Duration = Duration::from_hours(1);
/// How long a request that was admitted just before a reload may take to store its task.
const ADMISSION_NOTICE: Duration = Duration::from_mins(1);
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

/// How an agent or a flow left the address or the name that its live tasks began with.
pub(super) enum AgentChange {
    Removed,
    Renamed(AddressId, Text),
    Moved,
}

impl Histories {
    pub fn new(store: Store) -> Self {
        Self { store, by_name: RwLock::default() }
    }

    pub fn get(&self, name: &str) -> Option<Arc<History>> {
        self.by_name.read().get(name).map(|(_, history)| history.clone())
    }

    fn all(&self) -> Vec<(Text, Arc<History>)> {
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

    /// Records that `new` replaces `old`, which is `None` at start-up. Safe to repeat after an error.
    pub async fn record(&self, old: Option<&Catalog>, new: &Catalog) -> Result<Vec<(Text, AgentChange)>, StoreError> {
        let alone_at_start = old.is_none() && !self.store.is_shared();
        let used_until = Timestamp::now() + if alone_at_start { Duration::ZERO } else { self.notice() };
        let agent_changes = self.agent_changes(old, new);
        // Departures are stored first, because a rename is recognised by its new name having no history yet.
        for (name, agent_change) in &agent_changes {
            let renamed = match agent_change {
                AgentChange::Removed => None,
                AgentChange::Renamed(address, new_name) => Some((*address, new_name)),
                AgentChange::Moved => continue,
            };
            self.update(name, |history| history.remove(renamed, used_until)).await?;
        }

        // Write only what this reload changed: a replica with a newer config may have changed the rest.
        let is_changed = |name: &str| old.is_none_or(|old| old.recorded_settings(name) != new.recorded_settings(name));
        let config = new.publisher.config();
        let put_in_force = |name: Text| async move {
            let sealed = new.agents.get(&name).map(|entry| entry.seal(new.publisher.key()));
            let internal = config.is_internal(&name);
            self.update(&name, |history| history.put_in_force(sealed.as_ref(), internal, used_until)).await
        };
        let changed: Vec<_> = config.names().filter(|name| is_changed(name)).map(Text::from).collect();
        stream::iter(changed).map(put_in_force).buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;

        // A secret that is rotated under the new name also serves the tasks that began under the old.
        for (name, history) in self.all() {
            for address in Vec::from_iter(history.addresses_in_use().map(|address| address.id)) {
                let successor = self.follow_renames(new, &name, address);
                if successor != name
                    && is_changed(&successor)
                    && let Some(entry) = new.agent_at(&successor, address)
                {
                    let connection = entry.seal(new.publisher.key()).connection;
                    self.update(&name, |history| history.set_connection(address, &connection)).await?;
                }
            }
        }
        Ok(agent_changes)
    }

    fn agent_changes(&self, old: Option<&Catalog>, new: &Catalog) -> Vec<(Text, AgentChange)> {
        let before: BTreeMap<Text, Option<AddressId>> = match old {
            Some(old) => old.publisher.config().names().map(|name| (name.into(), old.address_of(name))).collect(),
            None => {
                let present = self.all().into_iter().filter(|(_, history)| !history.removed);
                present.map(|(name, history)| (name, history.latest_address())).collect()
            }
        };
        // A starting replica may have an older config than the others. It records only renames to a name that the store
        // has never seen, since those prove that its config is newer.
        let may_be_outdated = old.is_none() && self.store.is_shared();
        let is_new = |name: &Text| if may_be_outdated { self.get(name).is_none() } else { !before.contains_key(name) };
        let renamed = |name: &Text, address: AddressId| {
            let mut successors: Vec<_> = new.agents.values().filter(|entry| entry.ids.address == address).collect();
            successors.retain(|entry| is_new(&entry.name));
            if successors.len() > 1 {
                let connection = self.get(name)?.address(address)?.connection.clone()?;
                successors.retain(|entry| entry.ids.connection == connection.fingerprint);
            }
            let [successor] = successors[..] else { return None };
            Some(AgentChange::Renamed(address, successor.name.clone()))
        };
        let agent_change = |name: &Text, address: Option<AddressId>| match new.address_of(name) {
            Some(current) => address.is_some_and(|address| address != current).then_some(AgentChange::Moved),
            None if new.publisher.config().is_callable(name) => address.map(|_| AgentChange::Moved),
            None => address.and_then(|address| renamed(name, address)).or(Some(AgentChange::Removed)),
        };
        let found = before.iter().filter_map(|(name, address)| Some((name.clone(), agent_change(name, *address)?)));
        found.filter(|(_, agent_change)| !may_be_outdated || matches!(agent_change, AgentChange::Renamed(..))).collect()
    }

    /// Keeps the revisions that this replica runs, and deletes those that no replica runs and no task needs.
    async fn review(&self, catalog: &Catalog) -> Result<(), StoreError> {
        for (name, history) in self.all() {
            let (now, entry) = (Timestamp::now(), catalog.agents.get(&name));
            let running = entry.map(|entry| entry.ids.revision);
            // Other replicas may have deleted the running revision while this one was cut off from the store.
            let missing = entry.filter(|entry| !history.holds(entry.ids.revision));
            let missing = missing.map(|entry| entry.seal(catalog.publisher.key()));
            let oldest_open_task = match history.has_expired_settings(now) {
                true => Some(self.store.oldest_open_task(&name, now - CANCEL_OWED_FOR).await?),
                false => None,
            };
            let change = |history: &mut History| {
                missing.iter().for_each(|sealed| history.add(sealed));
                history.review(running, now, self.notice());
                if let Some(created) = oldest_open_task {
                    history.delete_unneeded(now, created);
                }
            };
            self.update(&name, change).await?;
        }
        Ok(())
    }

    fn notice(&self) -> Duration {
        if self.store.is_shared() { SHARED_NOTICE } else { ADMISSION_NOTICE }
    }
}

fn parse(document: &Document) -> History {
    document.body.parse().unwrap_or_else(|_| {
        tracing::error!(agent = %document.name, "the agent's earlier settings are damaged in the store");
        History::default()
    })
}

/// Logs each change, with the number of live tasks that it affects.
pub(super) async fn log_agent_changes(store: Store, agent_changes: Vec<(Text, AgentChange)>) {
    for (agent, agent_change) in agent_changes {
        let filter = Filter { agent: Some(agent.clone()), live: true, ..Filter::default() };
        let live_tasks = store.count(&filter).await.ok();
        let change = match agent_change {
            AgentChange::Removed => "was removed".into(),
            AgentChange::Renamed(_, name) => format!("was renamed to {name}"),
            AgentChange::Moved => "has a new address".into(),
        };
        tracing::info!(%agent, live_tasks, "the agent {change}; its live tasks finish where they began");
    }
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
