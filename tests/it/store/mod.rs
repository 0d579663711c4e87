//! The store, through its own interface. `TEST_STORE=postgres` runs the same tests on PostgreSQL.

mod charges;
mod commits;
mod file;
mod leases;
mod queries;
mod removal;

use std::sync::Arc;

use a2a_gateway::a2a::{Artifact, ArtifactUpdate, Message, Part, Role, StatusUpdate, TaskState, TaskStatus};
use a2a_gateway::config::Config;
use a2a_gateway::store::{self, Charge, Commit, Committed, Store, StoreError};
use a2a_gateway::tasks::{Change, Entry, IdempotencyKey, Lineage, Summary, TaskHeader, TaskId, TaskRecord, Trace};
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
        let mut header = from_value(json!({
            "id": id, "owner": {"caller": "acme", "principal": "acme"}, "agent": "echo", "kind": "remote",
            "context_id": id.new_context(), "opens_context": true, "trace": Trace::default(),
        }))
        .unwrap();
        edit(&mut header);
        let message = Message { message_id: text.into(), ..Message::new(Role::User, vec![Part::text(text)]) };
        let turn = from_value(json!({"ticket": IdempotencyKey::unique(), "request": {"message": message}})).unwrap();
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
        let delivered = json!({"delivered": {"remote": {"task_id": remote_id, "context_id": "theirs"}}});
        self.then(Change::Sending).then(from_value(delivered).unwrap())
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
