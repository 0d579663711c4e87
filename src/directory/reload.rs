//! Starts the directory, and puts each new config in force.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::ArcSwap;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::entry::Entry;
use super::histories::{self, Histories};
use super::publish::{Publication, Publisher};
use super::{Catalog, Directory, Entries, Shared, changes, earlier, pin, watch};
use crate::a2a::Text;
use crate::config::{BUILT_IN, Config};
use crate::keys::GatewayKey;
use crate::store::Store;

const NOT_RECORDED: &str = "cannot record the agents' settings";

impl Directory {
    /// Loads the pinned cards and starts to fetch. It waits for no agent: see [`Self::ready`].
    ///
    /// Cards name `public_url` unless the config has one.
    pub async fn start(config: Arc<Config>, public_url: Url, store: Store, key: GatewayKey) -> anyhow::Result<Self> {
        let publisher = Arc::new(Publisher::new(config.clone(), public_url, key));
        let (pin_hints, history_hints) = (store.hints(pin::KIND), store.hints(histories::KIND));
        let directory = Self(Arc::new(Shared {
            catalog: ArcSwap::from_pointee(Catalog { publisher, agents: Entries::default(), own: HashMap::new() }),
            histories: Histories::new(store.clone()),
            store,
            earlier: Default::default(),
            earlier_card_wanted: Default::default(),
            configured: Default::default(),
            reloading: Default::default(),
            synced: Default::default(),
            fetch_slots: Semaphore::new(watch::FETCH_SLOTS),
            changes: tokio::sync::watch::Sender::new(()),
            ready: Default::default(),
            stop: CancellationToken::new(),
        }));
        let shared = &directory.0;
        shared.histories.read_all().await.context(NOT_RECORDED)?;
        directory.put_in_force(config, None).await?;
        directory.spawn(histories::maintain(shared.clone(), history_hints));
        directory.spawn(earlier::find_cards(shared.clone()));
        if shared.store.is_shared() {
            directory.spawn(watch::replicas(shared.clone(), pin_hints));
        }
        Ok(directory)
    }

    /// Follows a new config. An agent whose settings are the same keeps its listing and its connections, and one
    /// whose `url` is the same keeps its pin.
    ///
    /// After an error the old config stays in force. One that is caused by a [`StoreError`](crate::store::StoreError)
    /// is worth another try.
    pub async fn reload(&self, config: Arc<Config>) -> anyhow::Result<()> {
        let _reloading = self.0.reloading.lock().await;
        self.put_in_force(config, Some(&self.0.catalog.load_full())).await
    }

    /// `replaced` is the catalog in force, unless this is the start.
    async fn put_in_force(&self, config: Arc<Config>, replaced: Option<&Catalog>) -> anyhow::Result<()> {
        let old = self.0.catalog.load_full();
        let previous = old.publisher.config();
        let same_reach = (&previous.egress, &previous.limits) == (&config.egress, &config.limits)
            && previous.server.public_url == config.server.public_url;
        let (catalog, fresh) = self.build_catalog(&old, config, same_reach).await?;
        let agent_changes = self.0.histories.record(replaced, &catalog).await.context(NOT_RECORDED)?;

        // There is no `.await` after this point, so the caller can apply the rest of the config at the same moment.
        let catalog = Arc::new(catalog);
        self.0.configured.write().extend(catalog.publisher.config().names().map(Text::from));
        {
            let mut earlier = self.0.earlier.write();
            old.agents.values().for_each(|entry| earlier.keep(entry, &catalog));
            self.0.catalog.store(catalog.clone());
        }
        self.0.refresh_earlier(!same_reach);
        for (name, entry) in &old.agents {
            match catalog.agents.get(name) {
                Some(kept) if Arc::ptr_eq(kept, entry) => continue,
                // The old entry may have changed while its successor was being built.
                Some(successor) => successor.succeed(entry),
                None => {}
            }
            entry.retired.cancel();
        }
        catalog.agents.values().for_each(|entry| entry.publish_with(&catalog.publisher));
        for entry in fresh.into_iter().filter(|entry| entry.source.is_remote()) {
            tokio::spawn(entry.retired.clone().run_until_cancelled_owned(watch::agent(self.0.clone(), entry)));
        }
        self.spawn(changes::log(self.0.store.clone(), agent_changes));
        self.0.changes.send_replace(());
        Ok(())
    }

    /// The catalog of `config`, and those of its entries that are not `old`'s.
    async fn build_catalog(
        &self,
        old: &Catalog,
        config: Arc<Config>,
        same_reach: bool,
    ) -> anyhow::Result<(Catalog, Vec<Arc<Entry>>)> {
        let publisher = Arc::new(old.publisher.with(config.clone()));
        let (mut agents, mut fresh) = (Entries::default(), Vec::new());
        for (name, settings) in &config.agents {
            let entry = match old.agents.get(name) {
                Some(entry) if same_reach && entry.source.settings == *settings => entry.clone(),
                before => {
                    let entry = Entry::new(name, settings, &publisher, before.map(Arc::as_ref), &self.0.stop);
                    let entry = Arc::new(entry.map_err(anyhow::Error::msg).with_context(|| format!("agents.{name}"))?);
                    fresh.push(entry.clone());
                    entry
                }
            };
            agents.insert(name.clone(), entry);
            // Yield: a thousand cards take a while, and must not block calls.
            tokio::task::consume_budget().await;
        }
        if fresh.iter().any(|entry| !old.agents.contains_key(&entry.name)) {
            let stored = self.0.store.documents(pin::KIND).await.context("cannot read the pinned cards")?;
            watch::adopt(&agents, &stored);
        }

        let own = config.flows.keys().cloned().chain([BUILT_IN.into()]).map(|name| {
            let before = old.own.get(&name).map(|publication| publication.lock().clone());
            let mut publication = before.unwrap_or_else(|| Publication::new(publisher.clone()));
            publication.follow(&publisher);
            (name, publication.into())
        });
        let own = own.collect();
        Ok((Catalog { publisher, agents, own }, fresh))
    }

    /// Runs `job` until the directory stops.
    fn spawn(&self, job: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.0.stop.clone().run_until_cancelled_owned(job));
    }
}
