//! Converting commits from format 1 to format 2, in place.

use super::{Batch, Stage, format1};
use crate::store::backend::Backend;
use crate::store::catalog::join_id;
use crate::store::format::{self, Encoded, FormatError};
use crate::store::sql::{Row, Sql, Value, sql};
use crate::store::{Result, parts, unreadable};

/// A batch ends at either bound, but holds at least one commit.
const BATCH_COMMITS: usize = 1024;
const BATCH_BYTES: usize = 8 << 20;

/// How a database's `log` table is laid out.
pub(in crate::store) struct LogTable {
    pub primary_key: &'static [&'static str],
    /// The condition that joins a commit `l` to its task `t`.
    pub its_task: &'static str,
}

impl LogTable {
    fn columns(&self) -> String {
        self.primary_key.iter().map(|column| format!("l.{column}")).collect::<Vec<_>>().join(", ")
    }

    /// A condition that compares the primary key of `l` with `key`.
    fn compare(&self, operator: &str, key: &[i64]) -> Sql {
        let text = format!("({}) {operator} ({})", self.columns(), vec!["?"; key.len()].join(", "));
        Sql { text: text.into(), params: key.iter().copied().map(Value::from).collect() }
    }

    fn read_key(&self, row: &mut Row) -> Result<Vec<i64>> {
        self.primary_key.iter().map(|_| row.int()).collect()
    }
}

pub(super) async fn batch(backend: &dyn Backend, table: &LogTable, after: Option<Vec<i64>>) -> Result<Batch> {
    let columns = table.columns();
    let rest = table.compare(">", &after.unwrap_or_else(|| vec![i64::MIN; table.primary_key.len()]));
    let sizes = sql!(format!("SELECT {columns}, CAST(octet_length(l.body) AS BIGINT) FROM log l WHERE"))
        .then(rest.clone())
        .then(sql!(format!("ORDER BY {columns} LIMIT ?"), BATCH_COMMITS));
    let (mut last, mut bytes) = (None, 0);
    for mut row in backend.query(sizes).await? {
        let key = table.read_key(&mut row)?;
        bytes += row.int::<usize>()?;
        if bytes > BATCH_BYTES && last.is_some() {
            break;
        }
        last = Some(key);
    }
    let Some(last) = last else {
        return Ok(Batch { statements: Vec::new(), size: 0, next: Stage::Charges { after: (i64::MIN, i64::MIN) } });
    };

    let text = format!(
        "SELECT {columns}, t.key, t.id_low, COALESCE(t.root_key, t.key), COALESCE(t.root_id_low, t.id_low), l.body
         FROM log l LEFT JOIN tasks t ON {} WHERE",
        table.its_task
    );
    let commits = backend.query(sql!(text).then(rest).then(sql!("AND")).then(table.compare("<=", &last))).await?;
    let mut batch = Batch { statements: Vec::new(), size: commits.len(), next: Stage::Log { after: Some(last) } };
    for commit in commits {
        convert(table, commit, &mut batch.statements)?;
    }
    Ok(batch)
}

fn convert(table: &LogTable, mut row: Row, statements: &mut Vec<Sql>) -> Result<()> {
    let key = table.read_key(&mut row)?;
    let (task, root) = (join_id(row.int()?, row.int()?), join_id(row.int()?, row.int()?));
    // After a crash on SQLite, the newest tasks are not in the catalog yet.
    let in_catalog = !task.0.is_nil();
    let Some(entries) = row.bytes().ok().and_then(|body| format1::read(&body)) else {
        // Its bytes stay as they are.
        if in_catalog {
            statements.push(unreadable::insert(task, &FormatError::Unconverted.to_string(), ""));
        }
        return Ok(());
    };
    let Encoded { body, parts } = format::encode(&entries, in_catalog.then_some(root));
    statements.push(sql!("UPDATE log AS l SET body = ? WHERE", body).then(table.compare("=", &key)));
    for part in &parts {
        statements.push(parts::insert_ref(task, part.reference));
        statements.extend(parts::insert_pieces(part));
    }
    Ok(())
}
