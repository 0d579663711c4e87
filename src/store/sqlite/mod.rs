//! The embedded store: one process, one file.
//!
//! A commit appends one row to `log` and touches nothing else. The catalog and its indexes follow
//! in batches, when enough tasks have changed or somebody asks; until then memory knows the rest,
//! and after a crash the end of the log does.

pub(super) mod connection;
mod digests;
mod flush;
mod idempotency;
mod leases;
mod recovery;
mod wal;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::Semaphore;

pub use connection::backup;

use self::connection::{BUSY_TIMEOUT, run};
use self::wal::{TRANSACTION_BYTES, Wal};
use self::writer::{DirtyTasks, Writer, read_log};
use super::backend::{Alias, Appended, Backend, Chunk, Durability, Removal, Write};
use super::catalog::{fingerprint, id_low};
use super::migration::{self, LogTable};
use super::sql::{Row, Sql, sql};
use super::{Result, StoreError};
use crate::a2a::{Json, Text};
use crate::tasks::{IdempotencyKey, Summary, TaskId};
use crate::units::Timestamp;

const READERS: usize = 4;

const LOG_TABLE: LogTable = LogTable { primary_key: &["pos"], its_task: "t.key = l.key" };

#[derive(Clone)]
pub(super) struct Sqlite(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// `None` once closed. The lock is fair, so neither commits nor upkeep can starve the other.
    writer: Arc<tokio::sync::Mutex<Option<Writer>>>,
    dirty: DirtyTasks,
    idle_readers: Mutex<Vec<Connection>>,
    readers: Arc<Semaphore>,
    wal: Wal,
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::unavailable)?
}

fn closed() -> StoreError {
    StoreError::Unavailable("it is closed".into())
}

impl Sqlite {
    pub async fn open(path: PathBuf) -> Result<Self> {
        let name = path.display().to_string();
        Self::open_and_recover(path).await.context(name).map_err(StoreError::unavailable)
    }

    async fn open_and_recover(path: PathBuf) -> Result<Self> {
        let file = path.clone();
        let writer = blocking(move || Writer::open(&file).map_err(StoreError::unavailable)).await?;
        let store = Self(Arc::new(Shared {
            path,
            dirty: writer.dirty.clone(),
            writer: Arc::new(Some(writer).into()),
            idle_readers: Mutex::default(),
            readers: Arc::new(Semaphore::new(READERS)),
            wal: Wal::default(),
        }));
        // Recovery reads the converted log, and the last stage needs the catalog that recovery completes.
        migration::convert_log(&store, &LOG_TABLE).await?;
        store.with_writer(Writer::recover).await?;
        migration::rename_charges(&store).await?;
        Ok(store)
    }

    async fn with_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut writer = self.0.writer.clone().lock_owned().await;
        blocking(move || work(writer.as_mut().ok_or_else(closed)?)).await
    }

    /// Like [`Self::with_writer`], for work that writes about this many bytes.
    async fn write<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.note_written(bytes);
        self.with_writer(work).await
    }

    async fn read<T: Send + 'static>(&self, work: impl FnOnce(&Connection) -> Result<T> + Send + 'static) -> Result<T> {
        let permit = self.0.readers.clone().acquire_owned().await.map_err(|_| closed())?;
        let shared = self.0.clone();
        blocking(move || {
            let idle = shared.idle_readers.lock().pop();
            let db = idle.map_or_else(|| connection::connect(&shared.path, 256), Ok)?;
            let result = work(&db);
            shared.idle_readers.lock().push(db);
            drop(permit);
            result
        })
        .await
    }

    async fn flush_catalog(&self) -> Result<()> {
        self.write(4 * TRANSACTION_BYTES, Writer::flush_catalog).await
    }
}

#[async_trait]
impl Backend for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    async fn query(&self, sql: Sql) -> Result<Vec<Row>> {
        self.read(move |db| run(db, &sql)).await
    }

    async fn execute(&self, statements: Vec<Sql>, durability: Durability) -> Result<Vec<Row>> {
        let bytes = statements.iter().map(Sql::binary_size).sum();
        self.write(bytes, move |writer| writer.execute(&statements, durability)).await
    }

    async fn append(&self, group: Vec<Write>) -> Result<Vec<Appended>> {
        let bytes = group.iter().map(|write| write.size() + 256).sum();
        self.write(bytes, |writer| writer.append(group)).await
    }

    async fn log(&self, id: TaskId, from: u64) -> Result<Vec<Chunk>> {
        let dirty = self.0.dirty.read().get(&id.key()).filter(|head| head.summary.id == id).map(|head| head.pos);
        self.read(move |db| {
            let mut select = db.prepare_cached("SELECT head FROM tasks WHERE key = ? AND id_low = ?")?;
            let _snapshot = db.unchecked_transaction()?;
            let head = match dirty {
                // Unless the task has been removed since.
                Some(pos) if db.prepare_cached("SELECT 1 FROM log WHERE pos = ?")?.exists([pos])? => Some(pos),
                _ => select.query_row([id.key(), id_low(id)], |row| row.get(0)).optional()?,
            };
            head.map_or(Ok(Vec::new()), |pos| read_log(db, pos, from))
        })
        .await
    }

    async fn repeated(&self, idempotency_key: IdempotencyKey) -> Result<Option<TaskId>> {
        self.with_writer(move |writer| writer.repeated(idempotency_key, Timestamp::now())).await
    }

    async fn flush_catalog_for(&self, matters: &(dyn for<'a> Fn(&'a Summary) -> bool + Sync)) -> Result<()> {
        let behind = self.0.dirty.read().values().any(|head| matters(&head.summary));
        if behind { self.flush_catalog().await } else { Ok(()) }
    }

    async fn restore(&self, task: Summary) -> Result<()> {
        self.with_writer(|writer| writer.restore(task)).await
    }

    async fn locate(&self, alias: Alias, value: &str) -> Result<Sql> {
        let wanted = fingerprint(value);
        let keys = self.read(move |db| digests::locate(db, alias, wanted)).await?;
        Ok(sql!("t.key IN (SELECT value FROM json_each(?))", Json::of(&keys).get()))
    }

    fn newest(&self, groups: Sql, tasks: Sql, limit: usize) -> Sql {
        // SQLite leaves a task group as soon as one of its tasks is too old to make the list.
        sql!("t.key IN (SELECT key FROM tasks t INDEXED BY tasks_by_group WHERE group_id IN (SELECT id FROM task_groups c WHERE TRUE")
            .then(groups)
            .then(sql!(")"))
            .then(tasks)
            .then(sql!("ORDER BY status_at DESC, key DESC LIMIT ?)", limit))
    }

    async fn orphans(&self, limit: usize, except_agents: &[Text]) -> Result<Vec<TaskId>> {
        let except_agents = except_agents.to_vec();
        self.with_writer(move |writer| writer.orphans(limit, &except_agents)).await
    }

    async fn lease(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>> {
        self.with_writer(|writer| writer.set_holder(&ids, writer.process).map(|()| ids)).await
    }

    async fn release(&self, ids: Vec<TaskId>) -> Result<()> {
        self.with_writer(move |writer| writer.set_holder(&ids, 0)).await
    }

    async fn remove(&self, ids: Vec<TaskId>, why: Removal, mut sweep: Vec<Sql>) -> Result<()> {
        if ids.len() < super::EXPIRY_BATCH {
            sweep.push(sql!("DELETE FROM task_groups WHERE tasks = 0"));
        }
        let durability = if why == Removal::Erased { Durability::Now } else { Durability::WithNextCommit };
        self.write(ids.len() * 4096, move |writer| writer.remove(&ids, durability, sweep)).await?;
        if why == Removal::Erased && !self.scrub(BUSY_TIMEOUT).await? {
            let cause = "the task is removed, but its bytes stay in the write-ahead log until a backup has ended";
            return Err(StoreError::Unavailable(cause.into()));
        }
        Ok(())
    }

    async fn maintain(&self, probe: bool) -> Result<()> {
        if probe {
            // A full disk may have room in the write-ahead log, once that can start over.
            let _ = self.checkpoint().await;
            self.execute(vec![sql!("UPDATE meta SET probe = randomblob(1 << 18)")], Durability::Now).await?;
            self.execute(vec![sql!("UPDATE meta SET probe = NULL")], Durability::Now).await?;
        }
        self.finish_scrubbing().await?;
        self.flush_catalog_for(&|_| true).await?;
        self.0.writer.lock().await.as_mut().ok_or_else(closed)?.idempotency_index.forget_old(Timestamp::now());
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        let readers = self.0.readers.acquire_many(READERS as u32).await;
        self.0.readers.close();
        drop(readers);
        let (shared, writer) = (self.0.clone(), self.0.writer.lock().await.take());
        // The last connection to close empties the write-ahead log into the database.
        blocking(move || {
            shared.idle_readers.lock().clear();
            writer.map_or(Ok(()), |mut writer| writer.flush_catalog())
        })
        .await
    }
}
