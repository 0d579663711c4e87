//! Accounts that budgets are checked against.

use std::collections::BTreeSet;
use std::time::Duration;

use super::balances::{BalanceKey, Balances};
use super::sql::{Row, Sql, scalar, sql};
use super::{Result, Store};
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

/// A statement for each balance, which reads it if it exists.
pub(super) fn select(keys: &BTreeSet<BalanceKey>) -> impl Iterator<Item = Sql> {
    keys.iter().map(|key| match key {
        BalanceKey::Total { account } => sql!("SELECT total FROM accounts WHERE account = ?", account),
        BalanceKey::Item { account, item } => {
            sql!("SELECT amount FROM charges WHERE account = ? AND item = ?", account, item)
        }
    })
}

/// The balances, from the results of [`select`].
pub(super) fn decode(keys: &BTreeSet<BalanceKey>, results: impl IntoIterator<Item = Vec<Row>>) -> Result<Balances> {
    let found = keys.iter().zip(results).filter(|(_, rows)| !rows.is_empty());
    found.map(|(key, rows)| Ok((key.clone(), scalar(rows)?))).collect::<Result<_>>().map(Balances::new)
}

/// The statements that write what has changed.
pub(super) fn update(balances: Balances, now: Timestamp) -> impl Iterator<Item = Sql> {
    balances.into_changes().into_iter().map(move |(key, amount)| match &key {
        BalanceKey::Total { account } => sql!(
            "INSERT INTO accounts VALUES (?, ?, ?)
             ON CONFLICT (account) DO UPDATE SET total = excluded.total, used_at = excluded.used_at",
            account,
            amount,
            now
        ),
        BalanceKey::Item { account, item } => sql!(
            "INSERT INTO charges VALUES (?, ?, ?) ON CONFLICT (account, item) DO UPDATE SET amount = excluded.amount",
            account,
            item,
            amount
        ),
    })
}

impl Store {
    /// The total of `account`, if there is such an account.
    pub async fn total(&self, account: &str) -> Result<Option<Amount>> {
        let rows = self.query(sql!("SELECT total FROM accounts WHERE account = ?", account)).await?;
        (!rows.is_empty()).then(|| scalar(rows).map(Amount)).transpose()
    }
}
