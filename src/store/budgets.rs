//! Accounts that budgets are checked against.

use std::time::Duration;

use super::backend::Durability;
use super::sql::{Sql, scalar, sql};
use super::{Result, Store, bounded};
use crate::a2a::Text;
use crate::units::{Amount, Timestamp};

/// However short the retention, a day's account outlasts its day.
const KEPT_AT_LEAST: Duration = Duration::from_hours(48);

/// Deletes some of the accounts that have not been used since `cutoff`.
pub(super) fn sweep(cutoff: Timestamp, now: Timestamp) -> [Sql; 2] {
    let cutoff = cutoff.min(now - KEPT_AT_LEAST);
    [
        sql!(
            "DELETE FROM charges WHERE (account, item) IN (
                 SELECT c.account, c.item FROM accounts a CROSS JOIN charges c
                 WHERE c.account = a.account AND a.used_at < ? LIMIT 1024)",
            cutoff
        ),
        sql!(
            "DELETE FROM accounts
             WHERE used_at < ? AND NOT EXISTS (SELECT 1 FROM charges c WHERE c.account = accounts.account)",
            cutoff
        ),
    ]
}

impl Store {
    /// Sets what `item` costs `account`, so that saying it twice charges once. Returns false, and
    /// changes nothing, if that would raise the account's total past `limit`.
    ///
    /// The charge is on disk no later than the next commit. Accounts expire with tasks.
    pub async fn charge(&self, account: &str, item: &str, amount: Amount, limit: Option<Amount>) -> Result<bool> {
        let amount = amount.0.max(0);
        let others_at_most = limit.map_or(i64::MAX, |limit| limit.0).saturating_sub(amount);
        let statements = vec![
            // This also locks the account against other replicas.
            sql!(
                "INSERT INTO accounts VALUES (?, 0, ?) ON CONFLICT (account) DO UPDATE SET used_at = excluded.used_at",
                account,
                Timestamp::now()
            ),
            sql!(
                "INSERT INTO charges AS c VALUES (?, ?, 0, 0) ON CONFLICT (account, item) DO UPDATE SET previous = c.amount",
                account,
                item
            ),
            sql!(
                "UPDATE charges AS c SET amount = ? WHERE account = ? AND item = ?
                 AND (amount >= ? OR (SELECT total FROM accounts a WHERE a.account = c.account) - amount <= ?)",
                amount,
                account,
                item,
                amount,
                others_at_most
            ),
            sql!(
                "UPDATE accounts AS a
                 SET total = total + (SELECT amount - previous FROM charges c WHERE c.account = a.account AND item = ?)
                 WHERE account = ?",
                item,
                account
            ),
            sql!("SELECT amount FROM charges WHERE account = ? AND item = ?", account, item),
        ];
        Ok(scalar::<i64>(bounded(self.backend().execute(statements, Durability::WithNextCommit)).await?)? == amount)
    }

    /// Raises the total of `account`, which has no items, to at least `amount`. The account expires once
    /// nothing has matched its total for as long as tasks are kept.
    pub async fn raise_total(&self, account: &str, amount: Amount) -> Result<()> {
        let raise = sql!(
            "INSERT INTO accounts AS a VALUES (?, ?, ?) ON CONFLICT (account)
             DO UPDATE SET total = excluded.total, used_at = excluded.used_at WHERE excluded.total >= a.total",
            account,
            amount.0,
            Timestamp::now()
        );
        bounded(self.backend().execute(vec![raise], Durability::WithNextCommit)).await.map(drop)
    }

    /// The total of `account`, if there is such an account.
    pub async fn total(&self, account: &str) -> Result<Option<Amount>> {
        let rows = self.query(sql!("SELECT total FROM accounts WHERE account = ?", account)).await?;
        (!rows.is_empty()).then(|| scalar(rows).map(Amount)).transpose()
    }

    /// One of the items that cost `account` anything.
    pub async fn charged_item(&self, account: &str) -> Result<Option<Text>> {
        let rows = self.query(sql!("SELECT item FROM charges WHERE account = ? AND amount > 0 LIMIT 1", account));
        rows.await?.pop().map(|mut row| row.text()).transpose()
    }
}
