//! The store, through its own interface. `TEST_STORE=postgres` runs the same tests on PostgreSQL.

mod charges;
mod commits;
mod file;
mod leases;
mod migration;
mod parts;
mod queries;
mod removal;
mod unreadable;

use std::sync::Arc;

use a2a_gateway::a2a::{Artifact, ArtifactUpdate, Message, Part, Role, StatusUpdate, TaskState, TaskStatus};
use a2a_gateway::config::Config;
use a2a_gateway::store::{self, Charge, Commit, Committed, Store, StoreError};
use a2a_gateway::tasks::{
    Change, Entry, IdempotencyKey, Kind, Lineage, Owner, Remote, Summary, TaskHeader, TaskId, TaskRecord, Trace,
};
use a2a_gateway::units::Timestamp;
use serde_json::{from_value, json};

use crate::support::Setup;

pub async fn try_open(setup: &Setup) -> Result<Store, StoreError> {
    store::open(&Config::load(&setup.write().await).unwrap().store).await
}

pub async fn open(setup: &Setup) -> Store {
    try_open(setup).await.unwrap()
}

/// A connection of the test's own to a PostgreSQL store.
pub async fn database(setup: &Setup) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(&setup.store_url().await, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn is_sqlite(setup: &Setup) -> bool {
    setup.store_url().await.starts_with("sqlite:")
}

fn file(setup: &Setup) -> rusqlite::Connection {
    rusqlite::Connection::open(setup.dir().join("gateway.db")).unwrap()
}

/// Runs statements on either kind of store, behind the gateway's back.
async fn execute(setup: &Setup, statements: &str) {
    if is_sqlite(setup).await {
        file(setup).execute_batch(statements).unwrap();
    } else {
        database(setup).await.batch_execute(statements).await.unwrap();
    }
}

/// The one number that a query gives, on either kind of store.
async fn number(setup: &Setup, query: &str) -> i64 {
    let query = format!("SELECT CAST(COALESCE(({query}), 0) AS BIGINT)");
    if is_sqlite(setup).await {
        file(setup).query_row(&query, [], |row| row.get(0)).unwrap()
    } else {
        database(setup).await.query_one(&query, &[]).await.unwrap().get(0)
    }
}

/// A task that a test writes by hand, entry by entry.
#[derive(Clone)]
struct Script {
    log: Vec<Arc<Entry>>,
    stored: usize,
    now: Timestamp,
    idempotency_key: Option<IdempotencyKey>,
    wake_at: Timestamp,
    charges: Vec<Charge>,
}

impl Script {
    fn new(text: &str) -> Self {
        Self::with(Timestamp::now(), text, |_| {})
    }

    /// A task made at `now`, whose message has `text` as its content and its id.
    fn with(now: Timestamp, text: &str, edit: impl FnOnce(&mut TaskHeader)) -> Self {
        let id = TaskId::generate(now);
        let mut header = TaskHeader {
            id,
            owner: Owner { caller: "acme".into(), principal: "acme".into(), anonymous: false },
            agent: "echo".into(),
            kind: Kind::Remote,
            revision: None,
            context_id: id.new_context(),
            opens_context: true,
            lineage: None,
            trace: Trace::default(),
            hops: 0,
        };
        edit(&mut header);
        let message = Message { message_id: text.into(), ..Message::new(Role::User, vec![Part::text(text)]) };
        let turn =
            from_value(json!({"idempotency_key": IdempotencyKey::unique(), "request": {"message": message}})).unwrap();
        Self { log: Vec::new(), stored: 0, now, idempotency_key: None, wake_at: Timestamp(0), charges: Vec::new() }
            .then(Change::Created(header))
            .then(Change::Turn(turn))
    }

    fn branch_of(parent: &Self, text: &str) -> Self {
        let above = parent.summary().lineage;
        let (root, depth) = above.map_or((parent.id(), 1), |above| (above.root, above.depth + 1));
        let lineage: Lineage =
            from_value(json!({"parent": parent.id(), "root": root, "depth": depth, "branch": "b"})).unwrap();
        Self::with(parent.now, text, |header| header.lineage = Some(lineage))
    }

    fn idempotency_key(self, name: &str) -> Self {
        Self { idempotency_key: Some(IdempotencyKey::of(&[name.as_bytes()])), ..self }
    }

    fn charging(self, charges: impl Into<Vec<Charge>>) -> Self {
        Self { charges: charges.into(), ..self }
    }

    fn at(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    fn then(mut self, change: Change) -> Self {
        self.log.push(Arc::new(Entry { seq: self.log.len() as u64 + 1, at: self.now, change }));
        self
    }

    fn delivered(self, remote_id: &str) -> Self {
        let remote = Remote { task_id: remote_id.into(), context_id: "theirs".into() };
        self.then(Change::Sending).then(Change::Delivered { remote, extensions: Vec::new(), bare: false })
    }

    fn artifact(self, text: &str) -> Self {
        let artifact = Artifact { artifact_id: "result".into(), parts: vec![Part::text(text)], ..Default::default() };
        self.then(Change::Artifact(ArtifactUpdate { artifact, append: true, ..Default::default() }))
    }

    fn state(self, state: TaskState) -> Self {
        let update = StatusUpdate { status: TaskStatus::new(state, None), ..Default::default() };
        self.then(Change::Status { update, reason: None })
    }

    fn finished(self) -> Self {
        self.delivered("remote").state(TaskState::Completed)
    }

    fn summary(&self) -> Summary {
        TaskRecord::fold(&self.log).unwrap().summary().clone()
    }

    fn id(&self) -> TaskId {
        self.summary().id
    }

    async fn try_commit(&self, store: &Store) -> Result<Committed, StoreError> {
        store
            .commit(Commit {
                summary: &self.summary(),
                entries: &self.log[self.stored..],
                repeat: self.idempotency_key,
                wake_at: self.wake_at,
                charges: &self.charges,
            })
            .await
    }

    async fn commit(self, store: &Store) -> Self {
        assert_eq!(self.try_commit(store).await, Ok(Committed::Done));
        Self { stored: self.log.len(), idempotency_key: None, charges: Vec::new(), ..self }
    }
}
