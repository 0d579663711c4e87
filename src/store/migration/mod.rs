//! Bringing the contents of a store of format 1 up to date, once `schema-2.sql` has changed its tables.
//!
//! The work is done in batches. Each is one transaction that also adds a numbered row to `migration_batches`,
//! saying what comes next. So a migration that is killed goes on from there, and of two replicas that
//! make the same batch only one can commit it.

mod charges;
mod format1;
mod log;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(super) use self::log::LogTable;
use super::backend::{Backend, Durability};
use super::sql::{Sql, sql};
use super::{Result, StoreError};
use crate::a2a::Json;

const REPORT_EVERY: Duration = Duration::from_secs(5);

/// What is left to do.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    /// Convert the commits after the one with this primary key.
    Log {
        after: Option<Vec<i64>>,
    },
    /// Rename the charges of the open flows after the one with this key and `id_low`.
    Charges {
        after: (i64, i64),
    },
    Done,
}

struct Batch {
    statements: Vec<Sql>,
    /// How many commits or flows it deals with.
    size: usize,
    next: Stage,
}

/// Converts the commits of format 1, if any are left.
pub(super) async fn convert_log(backend: &dyn Backend, table: &LogTable) -> Result<()> {
    let mut progress = Progress::new("commits");
    while let (number, Stage::Log { after }) = last_batch(backend).await? {
        progress.begin_batch();
        progress.done += commit(backend, number + 1, log::batch(backend, table, after).await?).await?;
    }
    progress.finish();
    Ok(())
}

/// The last stage, which needs a complete catalog.
pub(super) async fn rename_charges(backend: &dyn Backend) -> Result<()> {
    let mut progress = Progress::new("open flows");
    while let (number, Stage::Charges { after }) = last_batch(backend).await? {
        progress.begin_batch();
        progress.done += commit(backend, number + 1, charges::batch(backend, after).await?).await?;
    }
    progress.finish();
    Ok(())
}

async fn last_batch(backend: &dyn Backend) -> Result<(i64, Stage)> {
    let damaged = || StoreError::damaged("the migration's progress");
    let select = sql!("SELECT number, next FROM migration_batches ORDER BY number DESC LIMIT 1");
    let mut row = super::bounded(backend.query(select)).await?.pop().ok_or_else(damaged)?;
    Ok((row.int()?, serde_json::from_str(&row.text()?).map_err(|_| damaged())?))
}

/// Commits a batch, unless another replica has, and returns its size.
async fn commit(backend: &dyn Backend, number: i64, batch: Batch) -> Result<usize> {
    let mut statements = vec![sql!("INSERT INTO migration_batches VALUES (?, ?)", number, Json::of(&batch.next).get())];
    statements.extend(batch.statements);
    match backend.execute(statements, Durability::WithNextCommit).await {
        Err(error) if last_batch(backend).await?.0 < number => Err(error),
        _ => Ok(batch.size),
    }
}

/// Tells the operator how far a stage has come.
struct Progress {
    of: &'static str,
    done: usize,
    reported: Option<Instant>,
}

impl Progress {
    fn new(of: &'static str) -> Self {
        Self { of, done: 0, reported: None }
    }

    fn begin_batch(&mut self) {
        if self.reported.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            tracing::info!(done = self.done, "migrating the store's {} to format 2", self.of);
            self.reported = Some(Instant::now());
        }
    }

    fn finish(self) {
        if self.reported.is_some() {
            tracing::info!(done = self.done, "migrated the store's {} to format 2", self.of);
        }
    }
}
