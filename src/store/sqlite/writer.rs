//! The one connection that writes. Commits go to the log alone; the catalog follows in batches.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use parking_lot::RwLock;
use rusqlite::{Connection, OptionalExtension, Transaction};

use super::connection::{Lock, run};
use super::digests::{self, TaskDigest};
use super::idempotency::IdempotencyIndex;
use super::recovery::unknown_task;
use crate::a2a::TaskState;
use crate::store::backend::{Appended, Chunk, Durability, Write};
use crate::store::balances::{self, Balances};
use crate::store::catalog::{self, SUMMARY, TASKS};
use crate::store::format::LargePart;
use crate::store::sql::{Row, Sql, sql};
use crate::store::{Charge, Result, budgets, parts};
use crate::tasks::{IdempotencyKey, REPEAT_WINDOW, Summary, TaskId};
use crate::units::Timestamp;

/// The catalog is brought up to date once this many tasks have changed. Most tasks have finished
/// by then, and so are written to it only once.
const FLUSH_AT: usize = 1024;

/// The tasks, by key, that have commits or leases of which the catalog knows nothing yet.
pub(super) type DirtyTasks = Arc<RwLock<HashMap<i64, Head, RandomState>>>;

/// Where a task stands.
pub(super) struct Head {
    pub summary: Box<Summary>,
    /// Its last commit.
    pub pos: i64,
    /// Set until the task first enters the catalog.
    pub idempotency_key: Option<IdempotencyKey>,
    pub catalog_row: Option<CatalogRow>,
    pub wake_at: Timestamp,
    /// The process that drives the task or last did, or 0.
    pub holder: i64,
}

/// What the catalog says of a task.
#[derive(Clone, Copy)]
pub(super) struct CatalogRow {
    pub group_id: i64,
    pub page: i64,
    /// Its digest has the remote id, and so will not change again.
    pub named: bool,
}

/// What a commit needs to know of the one before.
#[derive(Clone, Copy)]
struct Before {
    id: TaskId,
    version: u64,
    state: TaskState,
    pos: i64,
    catalog_row: Option<CatalogRow>,
}

pub(super) struct Writer {
    pub db: Connection,
    /// What the connection is set to.
    pub durability: Cell<Durability>,
    pub salt: i64,
    pub dirty: DirtyTasks,
    /// The keys of dirty tasks, by idempotency key.
    pub fresh: HashMap<IdempotencyKey, i64, RandomState>,
    pub idempotency_index: IdempotencyIndex,
    /// Names this process as the holder of leases. It is new at every start, which ends all earlier leases.
    pub process: i64,
    pub last_pos: i64,
    pub last_page: i64,
    /// No key in the catalog is higher.
    pub last_catalog_key: i64,
    /// Dropped last, once the database is closed.
    pub _lock: Lock,
}

impl Writer {
    pub fn begin(&self, durability: Durability) -> Result<Transaction<'_>> {
        // The write-ahead log is synced in order, so a later synced commit covers an unsynced one.
        if self.durability.get() != durability {
            self.db.pragma_update(
                None,
                "synchronous",
                if durability == Durability::Now { "FULL" } else { "NORMAL" },
            )?;
            self.durability.set(durability);
        }
        Ok(Transaction::new_unchecked(&self.db, rusqlite::TransactionBehavior::Immediate)?)
    }

    pub fn execute(&self, statements: &[Sql], durability: Durability) -> Result<Vec<Row>> {
        let transaction = self.begin(durability)?;
        let rows = statements.iter().try_fold(Vec::new(), |_, statement| run(&self.db, statement))?;
        transaction.commit()?;
        Ok(rows)
    }

    pub fn append(&mut self, group: Vec<Write>) -> Result<Vec<Appended>> {
        if self.dirty.read().len() >= FLUSH_AT {
            self.flush_catalog()?;
        }
        let mut outcomes = Vec::with_capacity(group.len());
        let (mut pos, now) = (self.last_pos, Timestamp::now());
        let transaction = self.begin(Durability::Now)?;
        let mut balances = self.balances(group.iter().flat_map(|write| &write.charges))?;
        let mut insert = self.db.prepare_cached("INSERT OR FAIL INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for Write { summary, seq, body, parts, idempotency_key, wake_at, charges } in &group {
            let before = self.before(summary.id.key())?;
            let fits = match (before, idempotency_key) {
                (Some(before), _) => before.id == summary.id && before.version + 1 == *seq,
                (None, Some(idempotency_key)) => self.repeated(*idempotency_key, now)?.is_none(),
                (None, None) => *seq == 1,
            };
            let outcome = if fits { balances.apply(charges).into() } else { Appended::Refused };
            if outcome == Appended::Stored {
                pos += 1;
                let changed = before.is_none_or(|before| before.state != summary.state);
                insert.execute((
                    pos,
                    summary.id.key(),
                    before.map_or(0, |before| before.pos),
                    seq.cast_signed(),
                    changed.then(|| summary.state.name()),
                    changed.then_some(summary.status_at.0),
                    idempotency_key.as_ref().map(|idempotency_key| idempotency_key.0.as_bytes()),
                    body,
                    if summary.open { wake_at.0 } else { 0 },
                    before.is_none().then(|| catalog::id_low(summary.id)),
                ))?;
                parts.iter().try_for_each(|part| self.insert_part(summary.id, part))?;
            }
            outcomes.push((outcome, pos, before.and_then(|before| before.catalog_row)));
        }
        drop(insert);
        self.save_balances(balances, now)?;
        transaction.commit()?;

        self.last_pos = pos;
        let (mut dirty, holder) = (self.dirty.write(), self.process);
        for (write, &(outcome, pos, catalog_row)) in group.into_iter().zip(&outcomes) {
            if outcome != Appended::Stored {
                continue;
            }
            let (key, Write { summary, idempotency_key, wake_at, .. }) = (write.summary.id.key(), write);
            self.fresh.extend(idempotency_key.map(|idempotency_key| (idempotency_key, key)));
            let idempotency_key = idempotency_key.or_else(|| dirty.get(&key)?.idempotency_key);
            dirty.insert(key, Head { summary, pos, idempotency_key, catalog_row, wake_at, holder });
        }
        Ok(outcomes.into_iter().map(|(outcome, ..)| outcome).collect())
    }

    fn insert_part(&self, task: TaskId, part: &LargePart) -> Result<()> {
        run(&self.db, &parts::insert_ref(task, part.reference))?;
        if run(&self.db, &parts::exists(part.reference))?.is_empty() {
            parts::insert_pieces(part).try_for_each(|insert| run(&self.db, &insert).map(drop))?;
        }
        Ok(())
    }

    fn balances<'a>(&self, charges: impl IntoIterator<Item = &'a Charge>) -> Result<Balances> {
        let keys = balances::keys(charges);
        let results: Result<Vec<_>> = budgets::select(&keys).map(|select| run(&self.db, &select)).collect();
        budgets::decode(&keys, results?)
    }

    fn save_balances(&self, balances: Balances, now: Timestamp) -> Result<()> {
        budgets::update(balances, now).try_for_each(|update| run(&self.db, &update).map(drop))
    }

    fn before(&self, key: i64) -> Result<Option<Before>> {
        self.with_head(key, |Head { summary, pos, catalog_row, .. }| Before {
            id: summary.id,
            version: summary.version,
            state: summary.state,
            pos: *pos,
            catalog_row: *catalog_row,
        })
    }

    /// Looks at the task with this key, if there is one.
    pub fn with_head<T>(&self, key: i64, look: impl FnOnce(&Head) -> T) -> Result<Option<T>> {
        if let Some(head) = self.dirty.read().get(&key) {
            return Ok(Some(look(head)));
        }
        Ok(self.catalog_head(key)?.as_ref().map(look))
    }

    /// The task with this key, as the catalog has it.
    pub fn catalog_head(&self, key: i64) -> Result<Option<Head>> {
        static SELECT: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT t.head, t.group_id, t.page, t.wake_at, t.holder, t.id_low, {SUMMARY} FROM {TASKS} AND t.key = ?"
            )
        });
        if key > self.last_catalog_key {
            return Ok(None);
        }
        let Some(mut row) = run(&self.db, &sql!(SELECT.as_str(), key))?.pop() else { return Ok(None) };
        let (pos, group_id, page, wake_at, holder) = (row.int()?, row.int()?, row.int()?, row.time()?, row.int()?);
        let id = catalog::join_id(key, row.int()?);
        let summary = Box::new(match catalog::decode(row) {
            Ok(summary) => summary,
            Err(_) => self.summary_from_log(pos)?.unwrap_or_else(|| unknown_task(id)),
        });
        let catalog_row = Some(CatalogRow { group_id, page, named: !summary.remote.task_id.is_empty() });
        Ok(Some(Head { summary, pos, idempotency_key: None, catalog_row, wake_at, holder }))
    }

    pub fn repeated(&self, idempotency_key: IdempotencyKey, now: Timestamp) -> Result<Option<TaskId>> {
        let mut keys = Vec::from_iter(self.fresh.get(&idempotency_key).copied());
        for page in self.idempotency_index.pages(idempotency_key) {
            let digests = digests::read(&self.db, page)?;
            keys.extend(
                digests.iter().filter(|digest| digest.idempotency_key() == Some(idempotency_key)).map(TaskDigest::key),
            );
        }
        let counts = |Head { summary: task, .. }: &Head| {
            (!task.undelivered && now.since(task.created_at) <= REPEAT_WINDOW).then_some(task.id)
        };
        keys.into_iter().find_map(|key| self.with_head(key, counts).map(Option::flatten).transpose()).transpose()
    }
}

/// Follows a task's commits back from `pos` to the one that holds entry `from`. One that is missing ends
/// the walk, and is given with an empty body.
pub(super) fn read_log(db: &Connection, mut pos: i64, from: u64) -> Result<Vec<Chunk>> {
    let mut select = db.prepare_cached("SELECT prev, seq, body FROM log WHERE pos = ? AND prev < pos")?;
    let mut log = Vec::new();
    loop {
        let commit = select.query_row([pos], |row| <(i64, i64, _)>::try_from(row)).optional()?;
        let (prev, seq, body) = commit.unwrap_or_default();
        log.push(Chunk { body, ours: true });
        if seq.cast_unsigned() <= from.max(1) {
            log.reverse();
            return Ok(log);
        }
        pos = prev;
    }
}
