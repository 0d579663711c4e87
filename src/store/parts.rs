//! Large parts in the database.
//!
//! `parts` holds each in pieces, once for its root task. `part_refs` says which tasks refer to it, and it is
//! deleted with the last of them. So a branch can be erased alone, and can outlast its root.

use std::collections::BTreeMap;

use super::catalog::id_low;
use super::format::{FormatError, LargePart, PartRef};
use super::sql::{Sql, sql};
use super::{Result, Store};
use crate::a2a::Text;
use crate::tasks::{Summary, TaskId};

/// The task under which this one's large parts are shared.
pub(super) fn root(task: &Summary) -> TaskId {
    task.lineage.as_ref().map_or(task.id, |lineage| lineage.root)
}

/// Records that a task refers to a part.
pub(super) fn insert_ref(task: TaskId, part: PartRef) -> Sql {
    sql!(
        "INSERT INTO part_refs VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        task.key(),
        id_low(task),
        part.digest.to_vec()
    )
}

/// Gives a row if the part is stored.
pub(super) fn exists(part: PartRef) -> Sql {
    sql!("SELECT piece FROM parts WHERE digest = ? AND piece = 0", part.digest.to_vec())
}

pub(super) fn insert_pieces(part: &LargePart) -> impl Iterator<Item = Sql> {
    part.pieces().enumerate().map(|(number, piece)| {
        sql!("INSERT INTO parts VALUES (?, ?, ?) ON CONFLICT DO NOTHING", part.reference.digest.to_vec(), number, piece)
    })
}

/// Deletes the references of some tasks, and the parts that no other refers to. `tasks` is a condition on `t`.
pub(super) fn delete(tasks: &Sql) -> [Sql; 2] {
    [
        sql!("DELETE FROM parts WHERE digest IN (SELECT digest FROM part_refs t WHERE")
            .then(tasks.clone())
            .then(sql!(") AND NOT EXISTS (SELECT 1 FROM part_refs t WHERE t.digest = parts.digest AND NOT ("))
            .then(tasks.clone())
            .then(sql!("))")),
        sql!("DELETE FROM part_refs AS t WHERE").then(tasks.clone()),
    ]
}

/// The parts that have been read for one log, so that entries with the same part share its memory.
pub(super) type LoadedParts = BTreeMap<PartRef, Text>;

impl Store {
    /// The contents of these parts.
    pub(super) async fn load_parts(&self, parts: &[PartRef], loaded: &mut LoadedParts) -> Result<Vec<Text>> {
        for part in parts {
            if !loaded.contains_key(part) {
                loaded.insert(*part, self.read_part(*part).await?);
            }
        }
        Ok(parts.iter().map(|part| loaded[part].clone()).collect())
    }

    async fn read_part(&self, part: PartRef) -> Result<Text> {
        let mut bytes = Vec::new();
        for number in 0..part.piece_count() {
            bytes.extend(self.read_piece(part, number).await?);
        }
        match str::from_utf8(&bytes) {
            Ok(text) if text.len() == part.size => Ok(text.into()),
            _ => Err(FormatError::Damaged("a large part").into()),
        }
    }

    /// One piece of a part. It may end in the middle of a character.
    async fn read_piece(&self, part: PartRef, number: usize) -> Result<Vec<u8>> {
        let select = sql!("SELECT body FROM parts WHERE digest = ? AND piece = ?", part.digest.to_vec(), number);
        self.query(select).await?.pop().ok_or(FormatError::Damaged("a large part"))?.bytes()
    }
}
