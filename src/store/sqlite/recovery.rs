//! Opening the file: rebuilding, from the end of the log, what the last process had in memory.

use std::collections::BTreeMap;
use std::path::Path;

use uuid::Uuid;

use super::connection::{self, run};
use super::digests;
use super::writer::{Head, Writer, read_log};
use crate::a2a::{TaskState, Text};
use crate::store::backend::Durability;
use crate::store::sql::{scalar, sql};
use crate::store::{Result, StoreError, catalog, leases, log};
use crate::tasks::{IdempotencyKey, Kind, Owner, REPEAT_WINDOW, Remote, Summary, TaskId, TaskRecord, Usage};
use crate::units::Timestamp;

/// What the log says of a task beyond the catalog.
#[derive(Default)]
struct Unflushed {
    /// The last commit.
    pos: i64,
    /// 0 if the first commit is not among these, or was written in format 1.
    id_low: i64,
    wake_at: Option<Timestamp>,
    idempotency_key: Option<IdempotencyKey>,
}

impl Writer {
    /// Opens the file. The writer takes no commit before [`recover`](Self::recover).
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let lock = connection::lock(path)?;
        let db = connection::connect_writer(path)?;
        let number = |text: &'static str| scalar::<i64>(run(&db, &sql!(text))?);
        Ok(Self {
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
        })
    }

    pub fn recover(&mut self) -> Result<()> {
        self.load_idempotency_keys(Timestamp::now())?;
        self.replay()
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
            self.db.prepare("SELECT pos, key, idempotency_key, wake_at, id_low FROM log WHERE pos > ? ORDER BY pos")?;
        let mut commits = select.query([self.last_pos])?;
        while let Some(commit) = commits.next()? {
            let task = tasks.entry(commit.get(1)?).or_default();
            task.pos = commit.get(0)?;
            task.wake_at = commit.get::<_, Option<i64>>(3)?.map(Timestamp);
            task.id_low = commit.get::<_, Option<i64>>(4)?.unwrap_or(task.id_low);
            if let Some(bytes) = commit.get(2)? {
                task.idempotency_key = Some(IdempotencyKey(Uuid::from_bytes(bytes)));
            }
            self.last_pos = task.pos;
        }
        TaskId::generate_above(tasks.last_key_value().map_or(0, |(key, _)| *key).max(self.last_catalog_key));
        for (key, Unflushed { pos, id_low, wake_at, idempotency_key }) in tasks {
            let in_catalog = self.catalog_head(key)?;
            let catalog_row = in_catalog.as_ref().and_then(|head| head.catalog_row);
            // A damaged task is still listed, as far as it is known. Reading it whole sets it aside.
            let known = in_catalog.map(|head| *head.summary).into_iter().chain(self.summary_from_log(pos)?);
            let summary =
                known.max_by_key(|task| task.version).unwrap_or_else(|| unknown_task(catalog::join_id(key, id_low)));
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

    /// What a task's commits up to `pos` add up to, as far as they can be read.
    pub fn summary_from_log(&self, pos: i64) -> Result<Option<Summary>> {
        match read_log(&self.db, pos, 1) {
            Ok(commits) => Ok(TaskRecord::fold(&log::readable_start(&commits)).map(|record| record.summary().clone())),
            Err(StoreError::Damaged(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Takes this summary for a task whose log could only partly be read when it entered the catalog.
    pub fn restore(&mut self, task: Summary) -> Result<()> {
        let key = task.id.key();
        if self.with_head(key, |head| head.summary.version < task.version)? == Some(true) {
            let (in_catalog, mut dirty) = (self.catalog_head(key)?, self.dirty.write());
            if let Some(head) = dirty.remove(&key).or(in_catalog) {
                dirty.insert(key, Head { summary: Box::new(task), ..head });
            }
        }
        Ok(())
    }
}

/// Stands for a task of which nothing can be read, so that an operator can see and erase it. No caller owns it.
pub(super) fn unknown_task(id: TaskId) -> Summary {
    let created_at = Timestamp(id.key() >> 16);
    Summary {
        id,
        owner: Owner { caller: Text::default(), principal: Text::default(), anonymous: false },
        agent: Text::default(),
        kind: Kind::Remote,
        context_id: Text::default(),
        lineage: None,
        message_id: Text::default(),
        remote: Remote::default(),
        state: TaskState::Submitted,
        reason: None,
        created_at,
        status_at: created_at,
        progress_at: created_at,
        usage: Usage::default(),
        version: 0,
        open: true,
        undelivered: false,
    }
}
