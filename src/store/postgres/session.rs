//! Running statements on a pooled connection, many in one round trip.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::{self, Write};

use bytes::BytesMut;
use deadpool_postgres::{Object, Pool, PoolError};
use futures_util::future::try_join_all;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::backend::Durability;
use crate::store::sql::{Row, Sql, Value, sql};
use crate::store::{Result, StoreError};

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reported) = error.as_db_error() else { return Self::unavailable(error) };
        // The server's detail can quote a row.
        let cause = format!("{} ({})", reported.message(), reported.code().code());
        match *reported.code() {
            SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED => Self::Damaged(cause),
            _ => Self::Unavailable(cause),
        }
    }
}

/// A connection that goes back to its pool only once it has answered. After an error or a
/// timeout it is closed instead, which also rolls back whatever it had begun.
pub(super) struct Session(Option<Object>);

impl Session {
    pub async fn from(pool: &Pool) -> Result<Self> {
        match pool.get().await {
            Ok(client) => Ok(Self(Some(client))),
            Err(PoolError::Backend(error)) => Err(error.into()),
            Err(error) => Err(StoreError::Unavailable(error.to_string())),
        }
    }

    /// Runs statements, each a transaction of its own, and returns the rows of the last.
    pub async fn finish(self, statements: &[Sql]) -> Result<Vec<Row>> {
        Ok(self.run(statements).await?.pop().unwrap_or_default())
    }

    /// Runs statements in one transaction, and returns the rows of the last.
    pub async fn transact(self, durability: Durability, statements: impl IntoIterator<Item = Sql>) -> Result<Vec<Row>> {
        let all: Vec<_> = begin(durability).chain(statements).chain([sql!("COMMIT")]).collect();
        Ok(self.run(&all).await?.into_iter().nth_back(1).unwrap_or_default())
    }

    async fn run(mut self, statements: &[Sql]) -> Result<Vec<Vec<Row>>> {
        let results = self.send(statements).await?;
        self.0 = None;
        Ok(results)
    }

    /// Runs statements, and keeps the session for more. They are sent all at once, so the server does
    /// not wait for this replica between them.
    pub async fn send(&self, statements: &[Sql]) -> Result<Vec<Vec<Row>>> {
        let client = self.0.as_ref().expect("taken only when the session ends");
        let mut prepared = Vec::with_capacity(statements.len());
        for sql in statements {
            let params: Vec<_> = sql.params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
            prepared.push((client.prepare_cached(&numbered(&sql.text)).await?, params));
        }
        let results = try_join_all(prepared.iter().map(|(statement, params)| client.query(statement, params))).await?;
        let read = |row: tokio_postgres::Row| {
            Ok((0..row.len()).map(|column| row.try_get(column)).collect::<Result<Vec<Value>, _>>()?.into())
        };
        results.into_iter().map(|rows| rows.into_iter().map(read).collect()).collect()
    }
}

/// The statements that begin a transaction.
pub(super) fn begin(durability: Durability) -> impl Iterator<Item = Sql> {
    // The write-ahead log is synced in order, so a later synced commit covers an unsynced one.
    let unsynced = (durability == Durability::WithNextCommit).then(|| sql!("SET LOCAL synchronous_commit = off"));
    [sql!("BEGIN")].into_iter().chain(unsynced)
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

/// Turns each `?` into `$1`, `$2` and so on.
fn numbered(text: &str) -> String {
    let mut numbered = String::with_capacity(text.len() + 64);
    for (index, piece) in text.split('?').enumerate() {
        let _ = if index == 0 { write!(numbered, "{piece}") } else { write!(numbered, "${index}{piece}") };
    }
    numbered
}

/// PostgreSQL's text cannot hold NUL, and a caller's can. This noncharacter stands in for it.
const ESCAPE: char = '\u{FFFF}';

fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(['\0', ESCAPE]) {
        return text.into();
    }
    text.replace(ESCAPE, "\u{FFFF}1").replace('\0', "\u{FFFF}0").into()
}

fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) {
        return text.into();
    }
    text.replace("\u{FFFF}0", "\0").replace("\u{FFFF}1", "\u{FFFF}").into()
}

/// The driver may log its parameters, and they may be payloads.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl ToSql for Value {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(ty, out),
            Self::Real(number) => number.to_sql_checked(ty, out),
            Self::Text(text) => escape(text).to_sql_checked(ty, out),
            Self::Bytes(bytes) => bytes.as_ref().to_sql_checked(ty, out),
            Self::List(items) => items.to_sql_checked(ty, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(match *ty {
            Type::INT8 => i64::from_sql(ty, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(ty, raw)?.into(),
            Type::TEXT => Self::Text(unescape(str::from_utf8(raw)?).into()),
            _ => raw.to_vec().into(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
