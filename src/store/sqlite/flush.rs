//! Changes to the catalog: flushing what the log has gained to it, and removing tasks.

use std::sync::LazyLock;

use rusqlite::{OptionalExtension, Transaction, params_from_iter};

use super::connection::run;
use super::digests::{self, Pages, TaskDigest};
use super::writer::{CatalogRow, Head, Writer};
use crate::a2a::Json;
use crate::store::backend::Durability;
use crate::store::catalog::{self, COLUMNS};
use crate::store::counts::CountChanges;
use crate::store::sql::{Sql, sql};
use crate::store::{Result, parts};
use crate::tasks::TaskId;

impl Writer {
    /// Brings the catalog up to date. A crash can only put it back to where the log is replayed from.
    pub fn flush_catalog(&mut self) -> Result<()> {
        // Not REPLACE, which SQLite could undo halfway, and so would copy every page that it touches.
        static INSERT: LazyLock<String> = LazyLock::new(|| {
            let (names, values) = (COLUMNS.map(|(name, _)| name).join(", "), "?, ".repeat(COLUMNS.len()));
            format!("INSERT OR FAIL INTO tasks ({names}, head, page, holder) VALUES ({values}?, ?, ?)")
        });
        let dirty = self.dirty.read();
        let mut heads: Vec<_> = dirty.iter().map(|(key, head)| (*key, head)).collect();
        heads.sort_unstable_by_key(|(key, _)| *key);
        let Some(&(last_key, _)) = heads.last() else { return Ok(()) };

        let transaction = self.begin(Durability::WithNextCommit)?;
        let (mut count_changes, mut pages) = (CountChanges::new(self.salt), Pages::new(&self.db, self.last_page));
        let mut insert = self.db.prepare_cached(&INSERT)?;
        let mut new_keys = Vec::with_capacity(heads.len());
        for (key, Head { summary, pos, idempotency_key, catalog_row, wake_at, holder }) in heads {
            let group_id = count_changes.group_id(summary);
            count_changes.record(summary, group_id, catalog_row.map(|catalog_row| catalog_row.group_id));
            let page = match *catalog_row {
                Some(CatalogRow { page, named, .. }) if named || summary.remote.task_id.is_empty() => page,
                Some(CatalogRow { page, .. }) => pages.update(page, summary).map(|()| page)?,
                None => pages.add(TaskDigest::new(summary, *idempotency_key))?,
            };
            new_keys.extend(idempotency_key.map(|idempotency_key| (idempotency_key, page, summary.created_at)));
            if catalog_row.is_some() {
                self.db.prepare_cached("DELETE FROM tasks WHERE key = ?")?.execute([key])?;
            }
            let columns = catalog::encode(summary, group_id, *wake_at);
            let own = [(*pos).into(), page.into(), summary.open.then_some(*holder).into()];
            insert.execute(params_from_iter(columns.iter().chain(&own)))?;
        }
        let last_page = pages.save()?;
        self.finish(transaction, count_changes, vec![sql!("UPDATE meta SET flushed_pos = ?", self.last_pos)])?;
        drop((insert, dirty));

        (self.last_page, self.last_catalog_key) = (last_page, self.last_catalog_key.max(last_key));
        new_keys
            .into_iter()
            .for_each(|(idempotency_key, page, at)| self.idempotency_index.insert(idempotency_key, page, at));
        self.fresh.clear();
        self.dirty.write().clear();
        Ok(())
    }

    /// Deletes tasks. SQLite overwrites what it deletes with zeros.
    pub fn remove(&mut self, ids: &[TaskId], durability: Durability, mut sweep: Vec<Sql>) -> Result<()> {
        if ids.iter().any(|id| self.dirty.read().contains_key(&id.key())) {
            self.flush_catalog()?;
        }
        let transaction = self.begin(durability)?;
        let (mut count_changes, mut pages) = (CountChanges::new(self.salt), Pages::new(&self.db, self.last_page));
        for id in ids {
            let task = sql!("DELETE FROM tasks WHERE key = ? RETURNING head, group_id, page", id.key());
            let Some(mut task) = run(&self.db, &task)?.pop() else { continue };
            self.delete_log(id.key(), task.int()?)?;
            count_changes.remove(task.int()?);
            pages.remove(task.int()?, id.key())?;
        }
        let keys = Json::of(&ids.iter().map(|id| id.key()).collect::<Vec<_>>());
        let among = sql!("t.key IN (SELECT value FROM json_each(?))", keys.get());
        sweep.extend(parts::delete(&among));
        sweep.push(sql!("DELETE FROM unreadable_tasks AS t WHERE").then(among));
        pages.save()?;
        self.finish(transaction, count_changes, sweep)?;
        self.idempotency_index.forget_removed(|pages| digests::any_in(&self.db, pages) != Ok(false));
        Ok(())
    }

    /// Deletes a task's commits, from its last one at `pos` back to its first.
    fn delete_log(&self, key: i64, mut pos: i64) -> Result<()> {
        let mut select = self.db.prepare_cached("SELECT prev FROM log WHERE pos = ? AND key = ?")?;
        let mut delete = self.db.prepare_cached("DELETE FROM log WHERE pos = ?")?;
        while pos != 0 {
            let Some(prev) = select.query_row([pos, key], |row| row.get(0)).optional()? else {
                // The chain is damaged, so only a scan finds the rest.
                return run(&self.db, &sql!("DELETE FROM log WHERE key = ?", key)).map(drop);
            };
            delete.execute([pos])?;
            pos = prev;
        }
        Ok(())
    }

    fn finish(&self, transaction: Transaction<'_>, count_changes: CountChanges, more: Vec<Sql>) -> Result<()> {
        for statement in count_changes.into_statements().iter().chain(&more) {
            run(&self.db, statement)?;
        }
        Ok(transaction.commit()?)
    }
}
