//! Changes to the catalog: filing what the log has gained, and removing tasks.

use std::sync::LazyLock;

use rusqlite::{OptionalExtension, Transaction, params_from_iter};

use super::connection::run;
use super::digests::{self, Pages, TaskDigest};
use super::writer::{Filed, Head, Writer};
use crate::store::Result;
use crate::store::backend::Durability;
use crate::store::catalog::{self, COLUMNS};
use crate::store::ledger::Ledger;
use crate::store::sql::{Sql, sql};
use crate::tasks::TaskId;

impl Writer {
    /// Brings the catalog up to date. A crash can only put it back to where the log is replayed from.
    pub fn file(&mut self) -> Result<()> {
        // Not REPLACE, which SQLite could undo halfway, and so would copy every page that it touches.
        static INSERT: LazyLock<String> =
            LazyLock::new(|| format!("INSERT OR FAIL INTO tasks VALUES ({}?, ?)", "?, ".repeat(COLUMNS.len())));
        let unfiled = self.unfiled.read();
        let mut heads: Vec<_> = unfiled.iter().map(|(key, head)| (*key, head)).collect();
        heads.sort_unstable_by_key(|(key, _)| *key);
        let Some(&(last_key, _)) = heads.last() else { return Ok(()) };

        let transaction = self.begin(Durability::WithNextCommit)?;
        let (mut ledger, mut pages) = (Ledger::new(self.salt), Pages::new(&self.db, self.last_page));
        let mut insert = self.db.prepare_cached(&INSERT)?;
        let mut new_keys = Vec::with_capacity(heads.len());
        for (key, Head { summary, pos, idempotency_key, filed }) in heads {
            let class = ledger.class(summary);
            ledger.file(summary, class, filed.map(|filed| filed.class));
            let page = match *filed {
                Some(Filed { page, named, .. }) if named || summary.remote.task_id.is_empty() => page,
                Some(Filed { page, .. }) => pages.update(page, summary).map(|()| page)?,
                None => pages.add(TaskDigest::new(summary, *idempotency_key))?,
            };
            new_keys.extend(idempotency_key.map(|idempotency_key| (idempotency_key, page, summary.created_at)));
            if filed.is_some() {
                self.db.prepare_cached("DELETE FROM tasks WHERE key = ?")?.execute([key])?;
            }
            let (columns, own) = (catalog::encode(summary, class), [(*pos).into(), page.into()]);
            insert.execute(params_from_iter(columns.iter().chain(&own)))?;
        }
        let last_page = pages.save()?;
        self.finish(transaction, ledger, vec![sql!("UPDATE meta SET filed = ?", self.last_pos)])?;
        drop((insert, unfiled));

        (self.last_page, self.last_filed_key) = (last_page, self.last_filed_key.max(last_key));
        new_keys
            .into_iter()
            .for_each(|(idempotency_key, page, at)| self.idempotency_index.insert(idempotency_key, page, at));
        self.fresh.clear();
        self.unfiled.write().clear();
        Ok(())
    }

    /// Deletes tasks. SQLite overwrites what it deletes with zeros.
    pub fn remove(&mut self, ids: &[TaskId], durability: Durability, sweep: Vec<Sql>) -> Result<()> {
        if ids.iter().any(|id| self.unfiled.read().contains_key(&id.key())) {
            self.file()?;
        }
        let transaction = self.begin(durability)?;
        let (mut ledger, mut pages) = (Ledger::new(self.salt), Pages::new(&self.db, self.last_page));
        for id in ids {
            let task = sql!("DELETE FROM tasks WHERE key = ? RETURNING head, class, page", id.key());
            let Some(mut task) = run(&self.db, &task)?.pop() else { continue };
            let mut pos = Some(task.int::<i64>()?);
            ledger.remove(task.int()?);
            pages.remove(task.int()?, id.key())?;
            let mut prev = self.db.prepare_cached("SELECT prev FROM log WHERE pos = ?")?;
            let mut delete = self.db.prepare_cached("DELETE FROM log WHERE pos = ?")?;
            while let Some(commit) = pos.filter(|pos| *pos != 0) {
                pos = prev.query_row([commit], |row| row.get(0)).optional()?;
                delete.execute([commit])?;
            }
        }
        pages.save()?;
        self.finish(transaction, ledger, sweep)?;
        for id in ids {
            self.orphans.remove(id);
        }
        self.idempotency_index.forget_removed(|pages| digests::any_in(&self.db, pages) != Ok(false));
        Ok(())
    }

    fn finish(&self, transaction: Transaction<'_>, ledger: Ledger, more: Vec<Sql>) -> Result<()> {
        for statement in ledger.into_statements().iter().chain(&more) {
            run(&self.db, statement)?;
        }
        Ok(transaction.commit()?)
    }
}
