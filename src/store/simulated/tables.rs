//! The tables that the store's shared SQL reads and writes, in an SQLite database in memory.

use rusqlite::Connection;

use crate::store::catalog::{self, COLUMNS};
use crate::store::counts::CountChanges;
use crate::store::sql::{Row, Sql, sql};
use crate::store::sqlite::connection::{MIGRATIONS, run};
use crate::store::{Charge, Result, balances, budgets};
use crate::tasks::Summary;
use crate::units::Timestamp;

pub(super) struct Tables(Connection);

impl Tables {
    pub fn new() -> Self {
        let db = Connection::open_in_memory().expect("SQLite opens");
        db.set_prepared_statement_cache_capacity(64);
        MIGRATIONS.iter().for_each(|script| db.execute_batch(script).expect("the schema is valid"));
        Self(db)
    }

    pub fn query(&self, sql: &Sql) -> Result<Vec<Row>> {
        // Row locks mean nothing here, where a statement takes no time.
        let text = sql.text.split("FOR UPDATE").next().unwrap_or_default().to_owned().into();
        let sql = &Sql { text, params: sql.params.clone() };
        // An error would pass for an outage, and the statement would be tried for ever.
        Ok(run(&self.0, sql).unwrap_or_else(|error| panic!("{error}, in {}", sql.text)))
    }

    pub fn transact(&self, statements: &[Sql]) -> Result<Vec<Row>> {
        statements.iter().try_fold(Vec::new(), |_, statement| self.query(statement))
    }

    /// Makes all of these charges, or none: then the error is the index of the first that does not fit.
    pub fn charge(&self, charges: &[Charge]) -> Result<(), usize> {
        let keys = balances::keys(charges);
        let rows = budgets::select(&keys).flat_map(|select| self.query(&select));
        let mut balances = budgets::decode(&keys, rows).expect("balances are numbers");
        balances.apply(charges)?;
        budgets::update(balances, Timestamp::now()).for_each(|update| _ = self.query(&update));
        Ok(())
    }

    /// Writes a task's row in the catalog, and counts it in its task group.
    pub fn put_task(&self, task: &Summary, wake_at: Timestamp) -> Result<()> {
        let mut old_row = self.query(&sql!("DELETE FROM tasks WHERE key = ? RETURNING group_id", task.id.key()))?;
        let mut counts = CountChanges::new(0);
        let group_id = counts.group_id(task);
        counts.record(task, group_id, old_row.pop().map(|mut row| row.int()).transpose()?);
        let (names, places) = (COLUMNS.map(|(name, _)| name).join(", "), COLUMNS.map(|_| "?").join(", "));
        let text = format!("INSERT INTO tasks ({names}) VALUES ({places})").into();
        self.query(&Sql { text, params: catalog::encode(task, group_id, wake_at).into() })?;
        self.transact(&counts.into_statements()).map(drop)
    }
}
