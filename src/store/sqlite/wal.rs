//! Upkeep of the write-ahead log, off the path of commits: checkpoints, and scrubbing after an erasure.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rusqlite::Connection;

use super::Sqlite;
use super::connection::{BUSY_TIMEOUT, run};
use crate::store::Result;
use crate::store::sql::{scalar, sql};

/// About how much the write-ahead log grows before it is copied into the database. More
/// saves little CPU, and lengthens the pauses that set the p99.
const CHECKPOINT_BYTES: usize = 8 << 20;

/// What a transaction adds to the write-ahead log besides its rows: pages that it rewrites.
pub(super) const TRANSACTION_BYTES: usize = 32 << 10;

/// How long upkeep may hold up commits while it waits for readers.
const BRIEFLY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Wal {
    /// Bytes written since the last checkpoint began.
    written: AtomicUsize,
    checkpointing: tokio::sync::Mutex<()>,
    /// It holds no bytes of erased tasks. At first it may: the last process can have ended in an erasure.
    scrubbed: AtomicBool,
}

/// Copies the write-ahead log into the database, and says whether nobody was in the way.
fn checkpoint(db: &Connection, mode: &str) -> Result<bool> {
    Ok(scalar::<i64>(run(db, &sql!(format!("PRAGMA wal_checkpoint({mode})")))?)? == 0)
}

/// A checkpoint on the writer's connection, which waits for readers. They are brief, but a backup is not.
fn finish_checkpoint(db: &Connection, mode: &str, time_limit: Duration) -> Result<bool> {
    db.busy_timeout(time_limit)?;
    let outcome = checkpoint(db, mode);
    db.busy_timeout(BUSY_TIMEOUT)?;
    outcome
}

impl Sqlite {
    /// Counts a transaction of about this many bytes, and starts a checkpoint if one is due.
    pub(super) fn note_written(&self, bytes: usize) {
        if self.0.wal.written.fetch_add(bytes + TRANSACTION_BYTES, Ordering::Relaxed) >= CHECKPOINT_BYTES {
            self.0.wal.written.store(0, Ordering::Relaxed);
            let this = self.clone();
            tokio::spawn(async move {
                if let Err(error) = this.checkpoint().await {
                    tracing::warn!(%error, "a checkpoint failed");
                }
            });
        }
    }

    /// Commits go on while most of the log is copied, and while what they added meanwhile is. They
    /// wait only for the little that is left, without which the log could never start over.
    pub(super) async fn checkpoint(&self) -> Result<()> {
        let Ok(_alone) = self.0.wal.checkpointing.try_lock() else { return Ok(()) };
        self.read(|db| checkpoint(db, "PASSIVE").and_then(|_| checkpoint(db, "PASSIVE"))).await?;
        self.with_writer(|writer| finish_checkpoint(&writer.db, "RESTART", BRIEFLY)).await.map(drop)
    }

    /// Empties the write-ahead log, where erased pages linger. If that cannot be done now, upkeep does it.
    pub(super) async fn scrub(&self, time_limit: Duration) -> Result<bool> {
        let _alone = self.0.wal.checkpointing.lock().await;
        self.0.wal.scrubbed.store(false, Ordering::Relaxed);
        self.read(|db| checkpoint(db, "PASSIVE")).await?;
        let done = self.with_writer(move |writer| finish_checkpoint(&writer.db, "TRUNCATE", time_limit)).await?;
        self.0.wal.scrubbed.store(done, Ordering::Relaxed);
        Ok(done)
    }

    pub(super) async fn finish_scrubbing(&self) -> Result<()> {
        if !self.0.wal.scrubbed.load(Ordering::Relaxed) {
            self.scrub(BRIEFLY).await?;
        }
        Ok(())
    }
}
