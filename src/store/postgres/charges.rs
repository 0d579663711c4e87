//! Charges: a transaction that locks accounts, reads them, decides, and writes.

use std::collections::{BTreeMap, BTreeSet};

use super::group::{StoredWrite, idempotency_key_bytes, leave_out, stored_writes};
use super::session::{Session, begin};
use crate::store::backend::{Appended, Durability, Write};
use crate::store::balances::{self, BalanceKey, Balances};
use crate::store::catalog::{fingerprint, id_low};
use crate::store::sql::{Row, Sql, Value, sql};
use crate::store::{Charge, Result, budgets};
use crate::units::Timestamp;

/// Accounts share this many advisory locks, so that no group can fill the server's table of locks.
/// Rows would not do: an account that does not exist yet has none.
const ACCOUNT_LOCKS: u32 = 64;

/// The first half of those locks' keys: "A2AG".
const ACCOUNT_LOCK_SPACE: i32 = 0x4132_4147;

/// Begins a transaction, locks these balances and reads them. Then it runs `query`, and returns its rows too.
async fn begin_charging(session: &Session, keys: &BTreeSet<BalanceKey>, query: &Sql) -> Result<(Balances, Vec<Row>)> {
    // In order, so that replicas cannot deadlock.
    let locks: BTreeSet<u32> = keys.iter().map(|key| fingerprint(key.account()) % ACCOUNT_LOCKS).collect();
    let lock = format!("SELECT pg_advisory_xact_lock({ACCOUNT_LOCK_SPACE}, n::int) FROM unnest(?::bigint[]) n");
    let mut statements: Vec<_> = begin(Durability::Now).chain([sql!(lock, Value::from_iter(locks))]).collect();
    let first_balance = statements.len();
    statements.extend(budgets::select(keys).chain([query.clone()]));
    let mut results = session.send(&statements).await?.into_iter().skip(first_balance);
    let balances = budgets::decode(keys, results.by_ref().take(keys.len()))?;
    Ok((balances, results.next().unwrap_or_default()))
}

/// Writes the balances, and ends the transaction.
pub(super) async fn commit(session: Session, balances: Balances) -> Result<()> {
    let statements: Vec<_> = budgets::update(balances, Timestamp::now()).chain([sql!("COMMIT")]).collect();
    session.finish(&statements).await.map(drop)
}

/// The writes of a group that have charges.
pub(super) struct ChargedGroup {
    /// By place in the group.
    charges: BTreeMap<usize, Vec<Charge>>,
    /// Gives the places of those that have the right version, the lease, and a free idempotency key.
    storable: Sql,
}

impl ChargedGroup {
    /// `None` if the group has no charges.
    pub fn take_from(group: &mut [Write], replica: i64) -> Option<Self> {
        let places: Vec<_> = (0..group.len()).filter(|place| !group[*place].charges.is_empty()).collect();
        if places.is_empty() {
            return None;
        }
        let column = |value: fn(&Write) -> Value| places.iter().map(|place| value(&group[*place])).collect::<Value>();
        let storable = sql!(
            "SELECT place FROM unnest(?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bytea[])
                 AS i (place, key, id_low, seq, idempotency_key)
             WHERE seq - 1 = COALESCE((SELECT CASE WHEN COALESCE(holder, 0) IN (0, ?::bigint) THEN version ELSE -1 END
                                       FROM tasks t WHERE (t.key, t.id_low) = (i.key, i.id_low)), 0)
             AND (SELECT key FROM tasks t WHERE t.idempotency_key = i.idempotency_key) IS NULL",
            places.iter().copied().collect::<Value>(),
            column(|write| write.summary.id.key().into()),
            column(|write| id_low(write.summary.id).into()),
            column(|write| write.seq.into()),
            column(|write| write.idempotency_key.map(idempotency_key_bytes).into()),
            replica
        );
        let charges = places.into_iter().map(|place| (place, std::mem::take(&mut group[place].charges))).collect();
        Some(Self { charges, storable })
    }

    /// Begins a transaction, and runs the group's `store` statement for the writes whose charges fit.
    /// Notes in `outcomes` which are over budget. The balances that it returns are still to [`commit`].
    pub async fn begin(
        self,
        session: &Session,
        mut store: Sql,
        outcomes: &mut [Appended],
    ) -> Result<(Vec<StoredWrite>, Balances)> {
        let keys = balances::keys(self.charges.values().flatten());
        let mut overtaken = BTreeSet::new();
        loop {
            let (mut balances, rows) = begin_charging(session, &keys, &self.storable).await?;
            let storable = rows.into_iter().map(|mut row| row.int()).collect::<Result<BTreeSet<usize>>>()?;
            for (place, charges) in &self.charges {
                let may_store = storable.contains(place) && !overtaken.contains(place);
                outcomes[*place] = if may_store { balances.apply(charges).into() } else { Appended::Refused };
            }
            let (mut charged, left_out): (BTreeSet<_>, BTreeSet<_>) =
                self.charges.keys().copied().partition(|place| outcomes[*place] == Appended::Stored);
            leave_out(&mut store, left_out.into_iter());
            let stored = stored_writes(session.send(std::slice::from_ref(&store)).await?.remove(0))?;
            for write in &stored {
                charged.remove(&write.place);
            }
            if charged.is_empty() {
                return Ok((stored, balances));
            }
            // Another replica took a task or an idempotency key meanwhile. Decide again without those writes.
            overtaken.append(&mut charged);
            session.send(&[sql!("ROLLBACK")]).await?;
        }
    }
}
