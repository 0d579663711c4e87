//! Deciding whether charges fit. Pure: a backend reads the balances, and writes back what changed.

use std::collections::{BTreeMap, BTreeSet};

use super::Charge;
use crate::a2a::Text;

/// An amount that the store keeps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BalanceKey {
    Total { account: Text },
    Item { account: Text, item: Text },
}

impl BalanceKey {
    pub fn account(&self) -> &Text {
        let (Self::Total { account } | Self::Item { account, .. }) = self;
        account
    }
}

impl Charge {
    /// The balances that decide this charge, and that it may change.
    fn keys(&self) -> impl Iterator<Item = BalanceKey> {
        let (account, item) = match self {
            Self::Item { account, item, .. } => (account, Some(item)),
            Self::AtLeast { account, .. } => (account, None),
        };
        let item = item.map(|item| BalanceKey::Item { account: account.clone(), item: item.clone() });
        [BalanceKey::Total { account: account.clone() }].into_iter().chain(item)
    }
}

/// The balances that these charges need, each once.
pub(super) fn keys<'a>(charges: impl IntoIterator<Item = &'a Charge>) -> BTreeSet<BalanceKey> {
    charges.into_iter().flat_map(Charge::keys).collect()
}

/// Some balances as they are stored, and the changes that have been accepted since.
#[derive(Default)]
pub(super) struct Balances {
    stored: BTreeMap<BalanceKey, i64>,
    changed: BTreeMap<BalanceKey, i64>,
}

impl Balances {
    /// `stored` must hold each of the [`keys`] that exists, for every charge that will be applied.
    pub fn new(stored: BTreeMap<BalanceKey, i64>) -> Self {
        Self { stored, changed: BTreeMap::new() }
    }

    /// Applies all of a commit's charges, or none: then the error is the index of the first that does not fit.
    pub fn apply(&mut self, charges: &[Charge]) -> Result<(), usize> {
        let mut pending = BTreeMap::new();
        for (index, charge) in charges.iter().enumerate() {
            let current = |key| [&pending, &self.changed, &self.stored].iter().find_map(|map| map.get(key)).copied();
            match charge {
                Charge::Item { account, item, amount, limit } => {
                    let total_key = BalanceKey::Total { account: account.clone() };
                    let item_key = BalanceKey::Item { account: account.clone(), item: item.clone() };
                    let (before, amount) = (current(&item_key).unwrap_or(0), amount.0.max(0));
                    let others = current(&total_key).unwrap_or(0).saturating_sub(before);
                    if amount > before && limit.is_some_and(|limit| others > limit.0.saturating_sub(amount)) {
                        return Err(index);
                    }
                    // Even an unchanged total is written, which marks the account as used.
                    pending.insert(total_key, others.saturating_add(amount));
                    if amount != before {
                        pending.insert(item_key, amount);
                    }
                }
                Charge::AtLeast { account, amount } => {
                    let key = BalanceKey::Total { account: account.clone() };
                    if current(&key).is_none_or(|total| amount.0 >= total) {
                        pending.insert(key, amount.0);
                    }
                }
            }
        }
        self.changed.extend(pending);
        Ok(())
    }

    /// The balances to write.
    pub fn into_changes(self) -> BTreeMap<BalanceKey, i64> {
        self.changed
    }
}
