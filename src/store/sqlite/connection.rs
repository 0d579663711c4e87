//! The database file: locking it, connecting, upgrading, running statements and copying it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use crate::store::sql::{self, Row, Sql, Value};
use crate::store::{Result, StoreError};

pub(in crate::store) const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];

/// How long to wait for a lock on the file.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// Marks the file as ours: "A2AG".
const APPLICATION_ID: i32 = 0x4132_4147;

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{IntegralValueOutOfRange, InvalidColumnType};
        match (&error, error.sqlite_error_code()) {
            (InvalidColumnType(..) | IntegralValueOutOfRange(..), _) | (_, Some(ErrorCode::DatabaseCorrupt)) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

fn create_private(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

/// Without this, a crash of the machine could take back a file's new name.
fn sync_directory_of(path: &Path) -> std::io::Result<()> {
    if cfg!(unix) {
        File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()?;
    }
    Ok(())
}

/// Keeps other gateways off a file.
pub(super) struct Lock(File);

/// Closing is not enough while a child that was just forked still holds the handle.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Makes the file if need be, and locks it.
///
/// The lock is on a file of its own, because closing any handle to the database would drop
/// SQLite's locks on it.
pub(super) fn lock(path: &Path) -> anyhow::Result<Lock> {
    if let Some(directory) = path.parent() {
        fs::create_dir_all(directory)?;
    }
    match create_private(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let lock = File::create(fs::canonicalize(path)?.with_added_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Lock(lock)),
        Err(TryLockError::WouldBlock) => bail!("it is in use by another gateway; replicas need PostgreSQL"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub(super) fn connect(path: &Path, cache_kib: i64) -> Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    // Plans then never depend on parameters, so a cached statement is never prepared again.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    db.set_prepared_statement_cache_capacity(32);
    db.pragma_update(None, "cache_size", -cache_kib)?;
    db.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(db)
}

/// The one connection that writes, to a schema that is up to date.
pub(super) fn connect_writer(path: &Path) -> anyhow::Result<Connection> {
    let mut db = connect(path, 1024)?;
    let tables: i64 = db.query_row("SELECT COUNT(*) FROM sqlite_schema", [], |row| row.get(0))?;
    ensure!(tables == 0 || is_ours(&db)?, "it is the database of another program");
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let upgrades = sql::upgrades(version as usize, MIGRATIONS)?;
    db.execute_batch(
        "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;
         PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = ON",
    )?;
    for (script, version) in upgrades.iter().zip(version + 1..) {
        let transaction = db.transaction()?;
        transaction.execute_batch(script)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(db)
}

fn is_ours(db: &Connection) -> Result<bool> {
    Ok(db.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))? == APPLICATION_ID)
}

/// Copies a SQLite store as it is at one moment, even while a gateway runs on it. Blocks.
pub fn backup(store: &Path, copy: &Path) -> anyhow::Result<()> {
    let db = connect(store, 1024).with_context(|| format!("cannot open {}", store.display()))?;
    ensure!(is_ours(&db)?, "{} is not a gateway's store", store.display());
    ensure!(!copy.exists(), "{} exists already", copy.display());
    // Under its real name the copy is always whole.
    let partial = copy.with_added_extension("partial");
    let file = create_private(&partial).with_context(|| format!("cannot create {}", partial.display()))?;
    let fill = || {
        db.execute("VACUUM INTO ?", [partial.to_str().context("the path is not UTF-8")?])?;
        file.sync_all()?;
        fs::rename(&partial, copy)?;
        anyhow::Ok(sync_directory_of(copy)?)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&partial))).with_context(|| format!("cannot write {}", copy.display()))
}

pub(in crate::store) fn run(db: &Connection, sql: &Sql) -> Result<Vec<Row>> {
    let mut statement = db.prepare_cached(&sql.text)?;
    let width = statement.column_count();
    let rows = statement.query_map(params_from_iter(&sql.params), |row| {
        (0..width).map(|column| row.get_ref(column).map(value)).collect::<Result<Vec<_>, _>>().map(Row::from)
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn value(column: ValueRef<'_>) -> Value {
    match column {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => bytes.to_vec().into(),
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Int(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
            Self::List(_) => return Err(rusqlite::Error::InvalidQuery),
        };
        value.to_sql(parameter)
    }
}
