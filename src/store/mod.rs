//! Durable records: SQLite and PostgreSQL behind one interface.
//!
//! Both databases hold the same tables. `log` has a row for each commit. `tasks`, the catalog, has
//! a row for each task, and points to its row in `task_groups`. A *task group* is the tasks that share
//! an owner, an agent and a state. Everything that is plain SQL over those tables is written once,
//! here; a [`Backend`] adds how commits, leases and removals work on its database.

mod activity;
mod backend;
mod balances;
mod budgets;
mod catalog;
mod counts;
mod documents;
mod error;
mod format;
mod interface;
mod leases;
mod lists;
mod log;
mod migration;
mod parts;
mod postgres;
mod removal;
#[cfg(test)]
pub(crate) mod simulated;
mod sql;
mod sqlite;
mod unreadable;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{broadcast, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use activity::{Activity, ActivityQuery, Dimension};
pub use documents::DocumentHints;
pub use error::{Result, StoreError};
pub use interface::*;
pub use removal::EXPIRY_BATCH;
pub use sqlite::backup;

use self::backend::Backend;
use self::sql::{Row, Sql};
use self::writer::{Health, Job};
use crate::config::{self, StoreUrl};
use crate::units::Timestamp;

/// The longest that any call waits for the database.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The records of tasks, and what else must outlive a process. Cheap to clone.
///
/// No call waits without bound. An open task is leased to the replica that made, adopted or
/// claimed it, until a commit closes it or the replica lets go or dies.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    core: Arc<Core>,
    queue: mpsc::UnboundedSender<Job>,
    workers: TaskTracker,
    _stop_on_drop: DropGuard,
}

/// What a store shares with its background tasks.
struct Core {
    backend: Box<dyn Backend>,
    health: Health,
    failures: error::FailureLog,
    releases: leases::Releases,
    set_aside: unreadable::SetAside,
    wakes: broadcast::Sender<Wake>,
    stop: CancellationToken,
}

/// Opens the store, making or upgrading its tables as needed.
pub async fn open(settings: &config::Store) -> Result<Store> {
    let wakes = broadcast::Sender::new(1024);
    let backend: Box<dyn Backend> = match &settings.url {
        StoreUrl::Sqlite(path) => Box::new(sqlite::Sqlite::open(path.clone()).await?),
        StoreUrl::Postgres(url) => {
            Box::new(postgres::Postgres::open(url.expose(), settings.ca.as_ref(), wakes.clone()).await?)
        }
    };
    let store = start(backend, wakes);
    store.0.workers.spawn(store.clone().retry_unreadable());
    Ok(store)
}

/// Starts the background tasks of a store on `backend`.
fn start(backend: Box<dyn Backend>, wakes: broadcast::Sender<Wake>) -> Store {
    let stop = CancellationToken::new();
    let core = Arc::new(Core {
        backend,
        health: Health::default(),
        failures: Default::default(),
        releases: Default::default(),
        set_aside: Default::default(),
        wakes,
        stop,
    });
    let (queue, jobs) = mpsc::unbounded_channel();
    let workers = TaskTracker::new();
    workers.spawn(core.clone().write_groups(jobs));
    workers.spawn(core.clone().maintain());
    workers.spawn(core.clone().release_leases());
    workers.close();
    Store(Arc::new(Handle { _stop_on_drop: core.stop.clone().drop_guard(), core, queue, workers }))
}

impl Store {
    /// Hints that something is worth reading.
    pub fn wakes(&self) -> broadcast::Receiver<Wake> {
        self.0.core.wakes.subscribe()
    }

    /// Whether other processes may write to this store.
    pub fn is_shared(&self) -> bool {
        self.backend().is_shared()
    }

    /// Whether writes are succeeding. Recovers by itself, without traffic.
    pub fn is_healthy(&self) -> bool {
        self.0.core.health.is_good()
    }

    /// When a write last failed; long ago if none has.
    pub fn last_failure(&self) -> Timestamp {
        self.0.core.health.failed_at()
    }

    /// Finishes queued writes and lets go of every lease. Later writes fail.
    pub async fn close(&self) {
        self.0.core.stop.cancel();
        self.0.workers.wait().await;
        if let Err(error) = bounded(self.backend().close()).await {
            tracing::warn!(%error, "the store did not close cleanly");
        }
    }

    fn backend(&self) -> &dyn Backend {
        &*self.0.core.backend
    }

    async fn query(&self, sql: Sql) -> Result<Vec<Row>> {
        self.call(self.backend().query(sql)).await
    }

    /// Makes a call to the backend within the time limit, and logs its failure.
    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.core.failures.note(bounded(call).await)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("healthy", &self.is_healthy()).finish_non_exhaustive()
    }
}

async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(StoreError::Unavailable(format!("no answer within {CALL_TIMEOUT:?}")));
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(late)
}
