//! The callers that an operator has suspended, kept in the store so that replicas agree.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::a2a::{Json, Text};
use crate::store::{DocumentHints, Store, StoreError};

const KIND: &str = "suspension";

/// How often a shared store is read, in case a hint was lost.
const POLL: Duration = Duration::from_secs(5);

pub(super) struct Suspensions {
    names: ArcSwap<foldhash::HashSet<Text>>,
    /// Locked from each read to its use, so that an older read never replaces a newer one.
    store: Mutex<Store>,
    changes: watch::Sender<()>,
}

impl Suspensions {
    /// Reads the suspensions, and follows them until dropped. Signals `changes` when they differ.
    pub async fn start(store: Store, changes: watch::Sender<()>) -> Result<Arc<Self>, StoreError> {
        let hints = store.is_shared().then(|| store.hints(KIND));
        let suspensions = Arc::new(Self { names: ArcSwap::default(), store: Mutex::new(store), changes });
        suspensions.read().await?;
        if let Some(hints) = hints {
            tokio::spawn(follow(Arc::downgrade(&suspensions), hints));
        }
        Ok(suspensions)
    }

    pub fn contains(&self, caller: &str) -> bool {
        self.names.load().contains(caller)
    }

    pub async fn set(&self, caller: &str, suspended: bool) -> Result<(), StoreError> {
        let store = self.store.lock().await.clone();
        store.update_document(KIND, caller, |_| Ok::<_, StoreError>(Some(Json::of(&suspended)))).await?;
        self.read().await
    }

    async fn read(&self) -> Result<(), StoreError> {
        let store = self.store.lock().await;
        let documents = store.documents(KIND).await?.into_iter();
        let names = documents.filter(|document| document.body.get() == "true").map(|document| document.name).collect();
        if **self.names.load() != names {
            self.names.store(Arc::new(names));
            self.changes.send_replace(());
        }
        Ok(())
    }
}

async fn follow(suspensions: Weak<Suspensions>, mut hints: DocumentHints) {
    loop {
        _ = timeout(POLL, hints.next()).await;
        let Some(suspensions) = suspensions.upgrade() else { return };
        if let Err(error) = suspensions.read().await {
            tracing::debug!(%error, "suspensions stay as last read");
        }
    }
}
