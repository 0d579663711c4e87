//! Opening the file: rebuilding, from the end of the log, what the last process had in memory.

use std::collections::BTreeMap;
use std::path::Path;

use uuid::Uuid;

use super::connection::{self, run};
use super::digests;
use super::writer::{Head, Writer, read_log};
use crate::store::backend::Durability;
use crate::store::sql::{scalar, sql};
use crate::store::{Result, catalog, log};
use crate::tasks::{IdempotencyKey, REPEAT_WINDOW, TaskId, TaskRecord};
use crate::units::Timestamp;

impl Writer {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let lock = connection::lock(path)?;
        let db = connection::connect_writer(path)?;
        let number = |text: &'static str| scalar::<i64>(run(&db, &sql!(text))?);
        let mut writer = Self {
            durability: Durability::Now.into(),
            salt: number("SELECT salt FROM meta")?,
            last_pos: number("SELECT filed FROM meta")?,
            last_page: number("SELECT MAX(page) FROM digests")?,
            last_catalog_key: number("SELECT MAX(key) FROM tasks")?,
            dirty: Default::default(),
            fresh: Default::default(),
            idempotency_index: Default::default(),
            orphans: Default::default(),
            db,
            _lock: lock,
        };
        writer.load_idempotency_keys(Timestamp::now())?;
        writer.replay()?;
        Ok(writer)
    }

    fn load_idempotency_keys(&mut self, now: Timestamp) -> Result<()> {
        // Keys are given out before tasks enter the catalog, so an older task may lie a little further on.
        let oldest = TaskId::first_key(now - REPEAT_WINDOW);
        let page =
            sql!("SELECT MIN(page) FROM (SELECT page FROM tasks WHERE key >= ? ORDER BY key LIMIT 4096)", oldest);
        if self.last_catalog_key < oldest {
            return Ok(());
        }
        digests::scan(&self.db, scalar(run(&self.db, &page)?)?, |page, digest| {
            if let Some(idempotency_key) = digest.idempotency_key() {
                self.idempotency_index.insert(idempotency_key, page, Timestamp(digest.key() >> 16).min(now));
            }
        })
    }

    /// Reads the commits that the catalog lacks. It writes nothing, so a full disk cannot stop it.
    fn replay(&mut self) -> Result<()> {
        let mut tasks = BTreeMap::<i64, (i64, Option<IdempotencyKey>)>::new();
        let mut select = self.db.prepare("SELECT pos, key, ticket FROM log WHERE pos > ? ORDER BY pos")?;
        for commit in select.query_map([self.last_pos], |row| <(i64, i64, Option<[u8; 16]>)>::try_from(row))? {
            let (pos, key, idempotency_key) = commit?;
            tasks.entry(key).or_insert((pos, idempotency_key.map(|bytes| IdempotencyKey(Uuid::from_bytes(bytes))))).0 =
                pos;
            self.last_pos = pos;
        }
        self.orphans.extend(catalog::task_ids(run(&self.db, &sql!("SELECT key, tail FROM tasks WHERE open = 1"))?)?);
        TaskId::generate_above(tasks.last_key_value().map_or(0, |(key, _)| *key).max(self.last_catalog_key));
        for (key, (pos, idempotency_key)) in tasks {
            let commits = read_log(&self.db, pos, 1)?;
            // A damaged task is still listed, as far as it can be read. Reading it whole reports the damage.
            let entries = log::decode(&commits).unwrap_or_else(|| log::readable_start(&commits));
            let Some(summary) = TaskRecord::fold(&entries).map(|record| record.summary().clone()) else {
                tracing::error!(key, "a task's log cannot be read, not even its id");
                continue;
            };
            let catalog_row = self.with_head(key, |head| head.catalog_row)?.flatten();
            if summary.open {
                self.orphans.insert(summary.id);
            } else {
                self.orphans.remove(&summary.id);
            }
            self.fresh.extend(idempotency_key.map(|idempotency_key| (idempotency_key, key)));
            self.dirty.write().insert(key, Head { summary: Box::new(summary), pos, idempotency_key, catalog_row });
        }
        Ok(())
    }
}
