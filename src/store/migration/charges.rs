//! Renaming what flows reserved for their branches.
//!
//! In format 1 such an item was `<flow id>/<branch number>`. Now it is the id of the branch's task.

use super::{Batch, Stage, format1};
use crate::store::backend::Backend;
use crate::store::catalog::{self, id_low};
use crate::store::sql::{Sql, sql};
use crate::store::{Result, StoreError, log};
use crate::tasks::{Change, TaskId};

/// A batch ends once it has passed this many tasks, or has this many statements.
const BATCH_TASKS: usize = 4096;
const BATCH_STATEMENTS: usize = 1024;

const DAY_MS: i64 = 86_400_000;

pub(super) async fn batch(backend: &dyn Backend, after: (i64, i64)) -> Result<Batch> {
    backend.flush_catalog_for(&|_| true).await?;
    let text = "SELECT key, id_low, CASE open WHEN 1 THEN (SELECT flow FROM task_groups WHERE id = group_id) END
                FROM tasks WHERE (key, id_low) > (?, ?) ORDER BY key, id_low LIMIT ?";
    let mut batch = Batch { statements: Vec::new(), size: 0, next: Stage::Done };
    for mut row in backend.query(sql!(text, after.0, after.1, BATCH_TASKS)).await? {
        let (task, is_open_flow) = (catalog::task_id(&mut row)?, row.flag()?);
        batch.next = Stage::Charges { after: (task.key(), id_low(task)) };
        if !is_open_flow {
            continue;
        }
        match rename_for_flow(backend, task).await {
            Ok(renames) => batch.statements.extend(renames),
            Err(StoreError::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
        batch.size += 1;
        if batch.statements.len() >= BATCH_STATEMENTS {
            break;
        }
    }
    Ok(batch)
}

async fn rename_for_flow(backend: &dyn Backend, flow: TaskId) -> Result<Vec<Sql>> {
    let entries = log::readable_start(&backend.log(flow, 1).await?);
    let Some(Change::Created(header)) = entries.first().map(|entry| &entry.change) else { return Ok(Vec::new()) };
    let above = header.lineage.iter().flat_map(|lineage| &lineage.budgets).map(|(flow, _)| *flow);
    let runs: Vec<_> = above.chain([flow]).map(|flow| format!("run/{flow}")).collect();
    let mut statements = Vec::new();
    for entry in &entries {
        let Change::Step(step) = &entry.change else { continue };
        let Some((branch, task)) = format1::reserving_branch(step) else { continue };
        let day = format!("day/{}/{}", (task.key() >> 16).div_euclid(DAY_MS), header.owner.caller);
        for account in runs.iter().chain([&day]) {
            statements.extend(rename(account, &format!("{flow}/{branch}"), &task.text()));
        }
    }
    Ok(statements)
}

/// Leaves the account's total as it is, even if both items exist.
fn rename(account: &str, from: &str, to: &str) -> [Sql; 2] {
    [
        sql!(
            "INSERT INTO charges AS c SELECT account, ?, amount FROM charges WHERE account = ? AND item = ?
             ON CONFLICT (account, item) DO UPDATE SET amount = c.amount + excluded.amount",
            to,
            account,
            from
        ),
        sql!("DELETE FROM charges WHERE account = ? AND item = ?", account, from),
    ]
}
