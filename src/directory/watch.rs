//! Keeps cards fresh: each from its agent, and all from the store that replicas share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::entry::Entry;
use super::locate::Freshness;
use super::pin::{KIND, Pin};
use super::{Entries, Shared};
use crate::a2a::Json;
use crate::store::{Document, DocumentHints, StoreError};
use crate::units::Backoff;

/// How many fetches may start together, and how long one may keep the next waiting.
pub(super) const FETCH_SLOTS: usize = 64;
const SLOT_TIME: Duration = Duration::from_millis(500);

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(10) };
/// However often it is asked for, a card is not fetched more often than this.
const MIN_GAP: Duration = Duration::from_millis(250);
/// An agent's `max-age` can bring the next fetch forward, but not below this.
const MIN_MAX_AGE: Duration = Duration::from_secs(30);

/// Hints from other replicas can be lost, so the pins are read this often anyway.
const SYNC_EVERY: Duration = Duration::from_secs(15);
const SYNC_GAP: Duration = Duration::from_millis(200);

/// Fetches one agent's card on its schedule, for ever.
pub(super) async fn agent(shared: Arc<Shared>, entry: Arc<Entry>) {
    let refresh = entry.source.settings.refresh;
    let mut failures = 0;
    let mut known: Option<(Freshness, u64)> = None;
    loop {
        // "Not modified" says nothing about a pin that has changed since, here or on another replica.
        let freshness = known.take().filter(|(_, version)| *version == entry.pin().1).map(|(freshness, _)| freshness);
        let slot = shared.fetch_slots.acquire().await.ok();
        // Boxed, so that the fetch's large future takes memory only while it runs.
        let outcome = Box::pin(shared.refresh(&entry, freshness.as_ref(), slot)).await;
        let wait = match &outcome {
            Ok(freshness) => {
                failures = 0;
                known = freshness.clone().map(|freshness| (freshness, entry.pin().1));
                freshness.as_ref().and_then(|it| it.max_age).map_or(refresh, |max_age| max_age.max(MIN_MAX_AGE))
            }
            Err(_) => {
                failures += 1;
                RETRY.pause(failures - 1)
            }
        };
        if entry.report(outcome.err()) {
            shared.changes.send_replace(());
        }
        // Jitter lets agents that started together drift apart.
        let wait = wait.min(refresh).mul_f64(1.0 - fastrand::f64() / 10.0);
        sleep(wait.min(MIN_GAP)).await;
        _ = timeout(wait.saturating_sub(MIN_GAP), entry.wanted.notified()).await;
    }
}

/// Follows what other replicas pin and approve, for ever.
pub(super) async fn replicas(shared: Arc<Shared>, mut hints: DocumentHints) {
    loop {
        _ = timeout(SYNC_EVERY, hints.next()).await;
        sleep(SYNC_GAP).await;
        hints.clear();
        if let Err(error) = shared.sync().await {
            tracing::debug!(%error, "cannot read the pinned cards");
        }
    }
}

/// Gives each agent its stored pin, and says whether any of them changed.
pub(super) fn adopt(agents: &Entries, stored: &[Document]) -> bool {
    let mut changed = false;
    for document in stored {
        if let Some(entry) = agents.get(&document.name) {
            changed |= entry.adopt(document.version, || document.body.parse().ok());
        }
    }
    changed
}

impl Shared {
    async fn refresh(
        &self,
        entry: &Entry,
        known: Option<&Freshness>,
        slot: Option<SemaphorePermit<'_>>,
    ) -> Result<Option<Freshness>, String> {
        let mut fetch = std::pin::pin!(entry.source.locate(known));
        let early = timeout(SLOT_TIME, &mut fetch).await;
        drop(slot);
        let located = match early {
            Ok(located) => located,
            Err(_) => fetch.await,
        }?;
        if let Some(document) = &located.document {
            let seen = entry.source.admit_callable(document)?;
            let pinned =
                self.update(entry, |pin| Ok::<_, StoreError>(pin.observe(&entry.source, document, &seen))).await;
            pinned.map_err(|error| format!("cannot pin the card: {error}"))?;
        }
        Ok(located.freshness)
    }

    /// Applies `change` to an agent's pin, and uses the result only once it is stored. If another replica wrote first,
    /// `change` runs again on that replica's pin.
    pub(super) async fn update<E: From<StoreError>>(
        &self,
        entry: &Entry,
        change: impl Fn(&Pin) -> Result<Option<Pin>, E>,
    ) -> Result<(), E> {
        if change(&entry.pin().0)?.is_none() {
            return Ok(());
        }
        let on_stored = |document: Option<&Document>| {
            let stored = document.and_then(|document| document.body.parse::<Pin>().ok());
            if document.is_some_and(|document| entry.adopt(document.version, || stored.clone())) {
                self.changes.send_replace(());
            }
            let Some(mut next) = change(&entry.pin().0)? else { return Ok(None) };
            next.earlier = stored.map(Pin::into_cards).unwrap_or_default();
            next.earlier.retain(|origin, _| *origin != next.origin && self.is_in_use(&entry.name, origin));
            Ok::<_, E>(Some(Json::of(&next)))
        };
        if let Some(document) = self.store.update_document(KIND, &entry.name, on_stored).await? {
            entry.adopt(document.version, || document.body.parse().ok());
            // A reload may have replaced the entry meanwhile.
            adopt(&self.catalog.load().agents, &[document]);
            self.changes.send_replace(());
        }
        Ok(())
    }

    /// Whether tasks of the agent may still need its card from `origin`.
    fn is_in_use(&self, name: &str, origin: &str) -> bool {
        self.histories.get(name).is_some_and(|history| history.addresses_in_use().any(|it| it.origin == origin))
    }

    /// Reads the pins from the store. One read serves every call that was waiting when it began.
    pub(super) async fn sync(&self) -> Result<(), StoreError> {
        let asked = Instant::now();
        let mut synced = self.synced.lock().await;
        if synced.is_some_and(|began| began > asked) {
            return Ok(());
        }
        let began = Instant::now();
        let stored = self.store.documents(KIND).await?;
        if adopt(&self.catalog.load().agents, &stored) {
            self.changes.send_replace(());
        }
        *synced = Some(began);
        Ok(())
    }
}
