//! The random keys of tasks, packed into pages in the order in which the tasks entered the catalog.
//!
//! An index on a random key would cost a page write for every task. These pages cost 32 bytes a
//! task, and reading all of them for a million tasks takes milliseconds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;

use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use crate::store::Result;
use crate::store::backend::Alias;
use crate::store::catalog::fingerprint;
use crate::tasks::{IdempotencyKey, Summary};

/// As many digests as fit one page of the database.
const PER_PAGE: usize = 250;

/// A task's key, its idempotency key, and the fingerprints of its message id and its remote id.
#[derive(Clone, Copy)]
pub(super) struct TaskDigest([u8; 32]);

impl TaskDigest {
    pub fn new(task: &Summary, idempotency_key: Option<IdempotencyKey>) -> Self {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&task.id.key().to_le_bytes());
        bytes[8..24]
            .copy_from_slice(idempotency_key.map_or(Uuid::nil(), |idempotency_key| idempotency_key.0).as_bytes());
        bytes[24..28].copy_from_slice(&fingerprint(&task.message_id).to_le_bytes());
        bytes[28..].copy_from_slice(&fingerprint(&task.remote.task_id).to_le_bytes());
        Self(bytes)
    }

    fn field<const N: usize>(&self, start: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[start + index])
    }

    pub fn key(&self) -> i64 {
        i64::from_le_bytes(self.field(0))
    }

    pub fn idempotency_key(&self) -> Option<IdempotencyKey> {
        Some(IdempotencyKey(Uuid::from_bytes(self.field(8)))).filter(|idempotency_key| !idempotency_key.0.is_nil())
    }

    fn alias(&self, alias: Alias) -> u32 {
        u32::from_le_bytes(self.field(match alias {
            Alias::Message => 24,
            Alias::RemoteTask => 28,
        }))
    }
}

fn unpack(body: &[u8]) -> impl Iterator<Item = TaskDigest> {
    body.as_chunks().0.iter().copied().map(TaskDigest)
}

pub(super) fn read(db: &Connection, page: i64) -> Result<Vec<TaskDigest>> {
    let mut select = db.prepare_cached("SELECT body FROM digests WHERE page = ?")?;
    let digests = select.query_row([page], |row| Ok(unpack(row.get_ref(0)?.as_blob()?).collect()));
    Ok(digests.optional()?.unwrap_or_default())
}

/// Whether any of these pages is left.
pub(super) fn any_in(db: &Connection, pages: RangeInclusive<i64>) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM digests WHERE page BETWEEN ? AND ?")?.exists(pages.into_inner())?)
}

/// Shows the pages from `first` on to `visit`, oldest first.
pub(super) fn scan(db: &Connection, first: i64, mut visit: impl FnMut(i64, TaskDigest)) -> Result<()> {
    let mut select = db.prepare_cached("SELECT page, body FROM digests WHERE page >= ? ORDER BY page")?;
    let pages = select.query_map([first], |row| {
        let page = row.get(0)?;
        unpack(row.get_ref(1)?.as_blob()?).for_each(|digest| visit(page, digest));
        Ok(())
    })?;
    Ok(pages.collect::<Result<(), _>>()?)
}

/// The keys of the tasks that may have this alias.
pub(super) fn locate(db: &Connection, alias: Alias, wanted: u32) -> Result<Vec<i64>> {
    let mut keys = Vec::new();
    scan(db, 0, |_, digest| keys.extend((digest.alias(alias) == wanted).then(|| digest.key())))?;
    Ok(keys)
}

/// The pages that one transaction changes.
pub(super) struct Pages<'a> {
    db: &'a Connection,
    changed: BTreeMap<i64, Vec<TaskDigest>>,
    /// Where new digests go.
    last: i64,
}

impl<'a> Pages<'a> {
    pub fn new(db: &'a Connection, last: i64) -> Self {
        Self { db, changed: BTreeMap::new(), last }
    }

    fn page(&mut self, page: i64) -> Result<&mut Vec<TaskDigest>> {
        Ok(match self.changed.entry(page) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(read(self.db, page)?),
        })
    }

    /// Adds a digest, and returns its page.
    pub fn add(&mut self, digest: TaskDigest) -> Result<i64> {
        self.last += i64::from(self.page(self.last)?.len() >= PER_PAGE);
        self.page(self.last)?.push(digest);
        Ok(self.last)
    }

    pub fn update(&mut self, page: i64, task: &Summary) -> Result<()> {
        if let Some(digest) = self.page(page)?.iter_mut().find(|digest| digest.key() == task.id.key()) {
            *digest = TaskDigest::new(task, digest.idempotency_key());
        }
        Ok(())
    }

    pub fn remove(&mut self, page: i64, key: i64) -> Result<()> {
        self.page(page)?.retain(|digest| digest.key() != key);
        Ok(())
    }

    /// Writes the changes, and returns the page where new digests go.
    pub fn save(self) -> Result<i64> {
        for (page, digests) in self.changed {
            if digests.is_empty() {
                self.db.prepare_cached("DELETE FROM digests WHERE page = ?")?.execute([page])?;
            } else {
                let body: Vec<[u8; 32]> = digests.into_iter().map(|digest| digest.0).collect();
                self.db.prepare_cached("REPLACE INTO digests VALUES (?, ?)")?.execute((page, body.as_flattened()))?;
            }
        }
        Ok(self.last)
    }
}
