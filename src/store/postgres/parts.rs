//! Large parts, which replicas may store and delete at the same time.

use std::collections::BTreeMap;

use super::session::Session;
use super::{PARTS_LOCK, among};
use crate::store::format::LargePart;
use crate::store::sql::{Sql, sql};
use crate::store::{Result, parts};
use crate::tasks::TaskId;

/// Stores these parts of these tasks in the session's transaction. Only those that the server lacks are sent to it.
pub(super) async fn insert(session: &Session, refs: &[(TaskId, &LargePart)]) -> Result<()> {
    if refs.is_empty() {
        return Ok(());
    }
    // In order, so that replicas cannot deadlock.
    let distinct: BTreeMap<_, _> = refs.iter().map(|(_, part)| (part.reference, *part)).collect();
    let mut statements = vec![sql!("SELECT pg_advisory_xact_lock_shared(?)", PARTS_LOCK)];
    statements.extend(distinct.keys().copied().map(parts::exists));
    statements.extend(refs.iter().map(|(task, part)| parts::insert_ref(*task, part.reference)));
    let found = session.send(&statements).await?.into_iter().skip(1);
    let missing = distinct.into_values().zip(found).filter(|(_, rows)| rows.is_empty());
    let inserts: Vec<_> = missing.flat_map(|(part, _)| parts::insert_pieces(part)).collect();
    session.send(&inserts).await.map(drop)
}

/// Deletes the parts that only these tasks refer to.
pub(super) fn delete(ids: &[TaskId]) -> impl Iterator<Item = Sql> + use<> {
    let lock = sql!("SELECT pg_advisory_xact_lock(?) WHERE EXISTS (SELECT FROM part_refs t WHERE", PARTS_LOCK);
    [lock.then(among(ids)).then(sql!(")"))].into_iter().chain(parts::delete(&among(ids)))
}
