//! Opening the file: rebuilding, from the end of the log, what the last process had in memory.

use std::collections::BTreeMap;
use std::path::Path;

use uuid::Uuid;

use super::connection::{self, run};
use super::digests;
use super::writer::{Head, Writer, read_log};
use crate::store::backend::Durability;
use crate::store::sql::{scalar, sql};
use crate::store::{Result, leases, log};
use crate::tasks::{IdempotencyKey, REPEAT_WINDOW, TaskId, TaskRecord};
use crate::units::Timestamp;

/// What the log says of a task beyond the catalog.
#[derive(Default)]
struct Unflushed {
    /// The last commit.
    pos: i64,
    wake_at: Option<Timestamp>,
    idempotency_key: Option<IdempotencyKey>,
}

impl Writer {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let lock = connection::lock(path)?;
        let db = connection::connect_writer(path)?;
        let number = |text: &'static str| scalar::<i64>(run(&db, &sql!(text))?);
        let mut writer = Self {
            durability: Durability::Now.into(),
            salt: number("SELECT salt FROM meta")?,
            last_pos: number("SELECT flushed_pos FROM meta")?,
            last_page: number("SELECT MAX(page) FROM digests")?,
            last_catalog_key: number("SELECT MAX(key) FROM tasks")?,
            dirty: Default::default(),
            fresh: Default::default(),
            idempotency_index: Default::default(),
            process: leases::new_holder(),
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
        let mut tasks = BTreeMap::<i64, Unflushed>::new();
        let mut select =
            self.db.prepare("SELECT pos, key, idempotency_key, wake_at FROM log WHERE pos > ? ORDER BY pos")?;
        let mut commits = select.query([self.last_pos])?;
        while let Some(commit) = commits.next()? {
            let task = tasks.entry(commit.get(1)?).or_default();
            task.pos = commit.get(0)?;
            task.wake_at = commit.get::<_, Option<i64>>(3)?.map(Timestamp);
            if let Some(bytes) = commit.get(2)? {
                task.idempotency_key = Some(IdempotencyKey(Uuid::from_bytes(bytes)));
            }
            self.last_pos = task.pos;
        }
        TaskId::generate_above(tasks.last_key_value().map_or(0, |(key, _)| *key).max(self.last_catalog_key));
        for (key, Unflushed { pos, wake_at, idempotency_key }) in tasks {
            let commits = read_log(&self.db, pos, 1)?;
            // A damaged task is still listed, as far as it can be read. Reading it whole reports the damage.
            let entries = log::decode(&commits).unwrap_or_else(|| log::readable_start(&commits));
            let Some(summary) = TaskRecord::fold(&entries).map(|record| record.summary().clone()) else {
                tracing::error!(key, "a task's log cannot be read, not even its id");
                continue;
            };
            let catalog_row = self.with_head(key, |head| head.catalog_row)?.flatten();
            // Commits of format 1 have no `wake_at`.
            let wake_at = wake_at.unwrap_or(if summary.state.is_settled() { summary.status_at } else { Timestamp(0) });
            self.fresh.extend(idempotency_key.map(|idempotency_key| (idempotency_key, key)));
            self.dirty.write().insert(
                key,
                Head { summary: Box::new(summary), pos, idempotency_key, catalog_row, wake_at, holder: 0 },
            );
        }
        Ok(())
    }
}
