//! The one connection that writes. Commits go to the log alone; the catalog follows in batches.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use parking_lot::RwLock;
use rusqlite::{Connection, OptionalExtension, Transaction, params_from_iter};

use super::connection::run;
use super::digests::{self, Digest, Pages};
use super::tickets::Tickets;
use crate::a2a::TaskState;
use crate::store::Result;
use crate::store::backend::{Chunk, Durability, Write};
use crate::store::catalog::{self, COLUMNS, SUMMARY, TASKS};
use crate::store::ledger::Ledger;
use crate::store::sql::{Row, Sql, sql};
use crate::tasks::{REPEAT_WINDOW, Summary, TaskId, Ticket};
use crate::units::Timestamp;

/// The catalog is brought up to date once this many tasks have changed. Most tasks have finished
/// by then, and so are filed only once.
const FILE_AT: usize = 1024;

/// The tasks, by key, that have commits of which the catalog knows nothing yet.
pub(super) type Unfiled = Arc<RwLock<HashMap<i64, Box<Head>, RandomState>>>;

/// Where a task stands.
#[derive(Clone)]
pub(super) struct Head {
    pub summary: Summary,
    /// Its last commit.
    pub pos: i64,
    /// Set until the task is first filed.
    pub ticket: Option<Ticket>,
    pub filed: Option<Filed>,
}

/// What the catalog says of a task.
#[derive(Clone, Copy)]
pub(super) struct Filed {
    class: i64,
    page: i64,
    /// Its digest has the remote id, and so will not change again.
    named: bool,
}

/// What a commit needs to know of the one before.
#[derive(Clone, Copy)]
struct Before {
    id: TaskId,
    version: u64,
    state: TaskState,
    pos: i64,
    filed: Option<Filed>,
}

pub(super) struct Writer {
    pub db: Connection,
    pub salt: i64,
    pub unfiled: Unfiled,
    /// The keys of unfiled tasks, by ticket.
    pub fresh: HashMap<Ticket, i64, RandomState>,
    pub tickets: Tickets,
    /// Open tasks without a driver.
    pub orphans: BTreeSet<TaskId>,
    pub last_pos: i64,
    pub last_page: i64,
    /// No key in the catalog is higher.
    pub last_filed_key: i64,
    /// Dropped last, once the database is closed.
    pub _lock: File,
}

impl Writer {
    fn begin(&self, durability: Durability) -> Result<Transaction<'_>> {
        // The write-ahead log is synced in order, so a later synced commit covers an unsynced one.
        self.db.execute_batch(match durability {
            Durability::Now => "PRAGMA synchronous = FULL",
            Durability::WithNextCommit => "PRAGMA synchronous = NORMAL",
        })?;
        Ok(Transaction::new_unchecked(&self.db, rusqlite::TransactionBehavior::Immediate)?)
    }

    pub fn execute(&self, statements: &[Sql], durability: Durability) -> Result<Vec<Row>> {
        let transaction = self.begin(durability)?;
        let rows = statements.iter().try_fold(Vec::new(), |_, statement| run(&self.db, statement))?;
        transaction.commit()?;
        Ok(rows)
    }

    pub fn append(&mut self, group: Vec<Write>) -> Result<Vec<bool>> {
        if self.unfiled.read().len() >= FILE_AT {
            self.file()?;
        }
        let mut places = Vec::with_capacity(group.len());
        let (mut pos, now) = (self.last_pos, Timestamp::now());
        let transaction = self.begin(Durability::Now)?;
        let mut insert = self.db.prepare_cached("INSERT OR FAIL INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        for Write { summary, seq, body, ticket } in &group {
            let before = self.before(summary.id.key())?;
            let fits = match (before, ticket) {
                (Some(before), _) => before.id == summary.id && before.version + 1 == *seq,
                (None, Some(ticket)) => self.repeated(*ticket, now)?.is_none(),
                (None, None) => *seq == 1,
            };
            if fits {
                pos += 1;
                let changed = before.is_none_or(|before| before.state != summary.state);
                insert.execute((
                    pos,
                    summary.id.key(),
                    before.map_or(0, |before| before.pos),
                    seq.cast_signed(),
                    changed.then(|| summary.state.name()),
                    changed.then_some(summary.status_at.0),
                    ticket.as_ref().map(|ticket| ticket.0.as_bytes()),
                    body,
                ))?;
            }
            places.push(fits.then_some((pos, before.and_then(|before| before.filed))));
        }
        drop(insert);
        transaction.commit()?;

        self.last_pos = pos;
        let mut unfiled = self.unfiled.write();
        for (Write { summary, ticket, .. }, place) in group.into_iter().zip(&places) {
            let (Some((pos, filed)), key) = (*place, summary.id.key()) else { continue };
            self.orphans.remove(&summary.id);
            self.fresh.extend(ticket.map(|ticket| (ticket, key)));
            match unfiled.get_mut(&key) {
                Some(head) => (head.summary, head.pos) = (summary, pos),
                None => drop(unfiled.insert(key, Box::new(Head { summary, pos, ticket, filed }))),
            }
        }
        Ok(places.iter().map(Option::is_some).collect())
    }

    fn before(&self, key: i64) -> Result<Option<Before>> {
        self.with_head(key, |Head { summary, pos, filed, .. }| Before {
            id: summary.id,
            version: summary.version,
            state: summary.state,
            pos: *pos,
            filed: *filed,
        })
    }

    /// Looks at the task with this key, if there is one.
    pub fn with_head<T>(&self, key: i64, look: impl FnOnce(&Head) -> T) -> Result<Option<T>> {
        static SELECT: LazyLock<String> =
            LazyLock::new(|| format!("SELECT t.head, t.class, t.page, {SUMMARY} FROM {TASKS} AND t.key = ?"));
        if let Some(head) = self.unfiled.read().get(&key) {
            return Ok(Some(look(head)));
        }
        if key > self.last_filed_key {
            return Ok(None);
        }
        let Some(mut row) = run(&self.db, &sql!(SELECT.as_str(), key))?.pop() else { return Ok(None) };
        let (pos, class, page, summary) = (row.int()?, row.int()?, row.int()?, catalog::decode(row)?);
        let filed = Some(Filed { class, page, named: !summary.remote.task_id.is_empty() });
        Ok(Some(look(&Head { summary, pos, ticket: None, filed })))
    }

    pub fn repeated(&self, ticket: Ticket, now: Timestamp) -> Result<Option<TaskId>> {
        let mut keys = Vec::from_iter(self.fresh.get(&ticket).copied());
        for page in self.tickets.pages(ticket) {
            let digests = digests::read(&self.db, page)?;
            keys.extend(digests.iter().filter(|digest| digest.ticket() == Some(ticket)).map(Digest::key));
        }
        let counts = |Head { summary: task, .. }: &Head| {
            (!task.undelivered && now.since(task.created_at) <= REPEAT_WINDOW).then_some(task.id)
        };
        keys.into_iter().find_map(|key| self.with_head(key, counts).map(Option::flatten).transpose()).transpose()
    }

    /// Brings the catalog up to date. A crash can only put it back to where the log is replayed from.
    pub fn file(&mut self) -> Result<()> {
        static REPLACE: LazyLock<String> =
            LazyLock::new(|| format!("REPLACE INTO tasks VALUES ({}?, ?)", "?, ".repeat(COLUMNS.len())));
        let unfiled = self.unfiled.read();
        let mut heads: Vec<_> = unfiled.iter().map(|(key, head)| (*key, &**head)).collect();
        heads.sort_unstable_by_key(|(key, _)| *key);
        let Some(&(last_key, _)) = heads.last() else { return Ok(()) };

        let transaction = self.begin(Durability::WithNextCommit)?;
        let (mut ledger, mut pages) = (Ledger::new(self.salt), Pages::new(&self.db, self.last_page));
        let mut replace = self.db.prepare_cached(&REPLACE)?;
        let mut tickets = Vec::with_capacity(heads.len());
        for (_, Head { summary, pos, ticket, filed }) in heads {
            let class = ledger.class(summary);
            ledger.file(summary, class, filed.map(|filed| filed.class));
            let page = match *filed {
                Some(Filed { page, named, .. }) if named || summary.remote.task_id.is_empty() => page,
                Some(Filed { page, .. }) => pages.update(page, summary).map(|()| page)?,
                None => pages.add(Digest::new(summary, *ticket))?,
            };
            tickets.extend(ticket.map(|ticket| (ticket, page, summary.created_at)));
            let (columns, own) = (catalog::encode(summary, class), [(*pos).into(), page.into()]);
            replace.execute(params_from_iter(columns.iter().chain(&own)))?;
        }
        let last_page = pages.save()?;
        self.finish(transaction, ledger, vec![sql!("UPDATE meta SET filed = ?", self.last_pos)])?;
        drop((replace, unfiled));

        (self.last_page, self.last_filed_key) = (last_page, self.last_filed_key.max(last_key));
        tickets.into_iter().for_each(|(ticket, page, at)| self.tickets.insert(ticket, page, at));
        self.fresh.clear();
        self.unfiled.write().clear();
        Ok(())
    }

    /// Deletes tasks. SQLite overwrites what it deletes with zeros.
    pub fn remove(&mut self, ids: &[TaskId], durability: Durability, sweep: Vec<Sql>) -> Result<()> {
        if ids.iter().any(|id| self.unfiled.read().contains_key(&id.key())) {
            self.file()?;
        }
        let transaction = self.begin(durability)?;
        let (mut ledger, mut pages) = (Ledger::new(self.salt), Pages::new(&self.db, self.last_page));
        for id in ids {
            let task = sql!("DELETE FROM tasks WHERE key = ? RETURNING head, class, page", id.key());
            let Some(mut task) = run(&self.db, &task)?.pop() else { continue };
            let mut pos = Some(task.int::<i64>()?);
            ledger.remove(task.int()?);
            pages.remove(task.int()?, id.key())?;
            let mut prev = self.db.prepare_cached("SELECT prev FROM log WHERE pos = ?")?;
            let mut delete = self.db.prepare_cached("DELETE FROM log WHERE pos = ?")?;
            while let Some(commit) = pos.filter(|pos| *pos != 0) {
                pos = prev.query_row([commit], |row| row.get(0)).optional()?;
                delete.execute([commit])?;
            }
        }
        pages.save()?;
        self.finish(transaction, ledger, sweep)?;
        for id in ids {
            self.orphans.remove(id);
        }
        Ok(())
    }

    fn finish(&self, transaction: Transaction<'_>, ledger: Ledger, more: Vec<Sql>) -> Result<()> {
        for statement in ledger.into_statements().iter().chain(&more) {
            run(&self.db, statement)?;
        }
        Ok(transaction.commit()?)
    }
}

/// Follows a task's commits back from `pos` to the one that holds entry `from`. Empty if the task is gone.
pub(super) fn read_log(db: &Connection, mut pos: i64, from: u64) -> Result<Vec<Chunk>> {
    let mut select = db.prepare_cached("SELECT prev, seq, body FROM log WHERE pos = ?")?;
    let mut log = Vec::new();
    while let Some((prev, seq, body)) = select.query_row([pos], |row| <(i64, i64, _)>::try_from(row)).optional()? {
        log.push(Chunk { body, ours: true });
        if seq.cast_unsigned() <= from.max(1) {
            log.reverse();
            return Ok(log);
        }
        pos = prev;
    }
    Ok(Vec::new())
}
