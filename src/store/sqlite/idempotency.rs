//! Which page of digests may hold an idempotency key: the one thing in memory that tells a new send from a
//! repeat, at a few bytes for each stored send of the last hour.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::tasks::{IdempotencyKey, REPEAT_WINDOW};
use crate::units::Timestamp;

/// A slot holds a page, counted from the table's first, under 18 bits of the idempotency key. 0 is empty.
const PAGE_BITS: u32 = 14;
const PAGE_MASK: u32 = (1 << PAGE_BITS) - 1;

const FEWEST_SLOTS: usize = 1 << 13;
const MOST_SLOTS: usize = 1 << 22;
const FEW_TABLES: usize = 4;

/// How long a table takes new idempotency keys, and so how long memory outlasts the window.
const TABLE_SPAN: Duration = Duration::from_mins(15);

/// Hash tables that are filled one after another, and dropped whole.
#[derive(Default)]
pub(super) struct IdempotencyIndex(VecDeque<Table>);

struct Table {
    slots: Vec<u32>,
    used: usize,
    first_page: i64,
    last_page: i64,
    opened: Timestamp,
    newest: Timestamp,
}

impl Table {
    /// The idempotency key's mark, and the slots that it may be in.
    fn probe(&self, key: IdempotencyKey) -> (u32, impl Iterator<Item = usize> + use<>) {
        let (high, low) = key.0.as_u64_pair();
        let mask = self.slots.len() - 1;
        ((low as u32 | 1 << PAGE_BITS) & !PAGE_MASK, ((high >> 32) as usize..).map(move |index| index & mask))
    }

    fn takes(&self, page: i64, at: Timestamp) -> bool {
        self.used < self.slots.len() / 4 * 3
            && (0..=i64::from(PAGE_MASK)).contains(&(page - self.first_page))
            && at.since(self.opened) < TABLE_SPAN
    }
}

impl IdempotencyIndex {
    pub fn insert(&mut self, key: IdempotencyKey, page: i64, at: Timestamp) {
        if !self.0.back().is_some_and(|table| table.takes(page, at)) {
            // Tables grow only while they pile up: each one costs a look-up for every send.
            let growth = if self.0.len() < FEW_TABLES { 1 } else { 4 };
            let slots = self.0.back().map_or(0, |last| last.used * growth).next_power_of_two();
            let slots = vec![0; slots.clamp(FEWEST_SLOTS, MOST_SLOTS)];
            self.0.push_back(Table { slots, used: 0, first_page: page, last_page: page, opened: at, newest: at });
        }
        let Some(table) = self.0.back_mut() else { return };
        let (mark, mut indexes) = table.probe(key);
        if let Some(free) = indexes.find(|index| table.slots[*index] == 0) {
            table.slots[free] = mark | (page - table.first_page) as u32;
            table.used += 1;
            table.last_page = table.last_page.max(page);
            table.newest = table.newest.max(at);
        }
    }

    /// The pages that may hold the idempotency key. For a new key there is almost never one.
    pub fn pages(&self, key: IdempotencyKey) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(move |table| {
            let (mark, indexes) = table.probe(key);
            let slots = indexes.map(|index| table.slots[index]).take_while(|slot| *slot != 0);
            slots
                .filter(move |slot| slot & !PAGE_MASK == mark)
                .map(|slot| table.first_page + i64::from(slot & PAGE_MASK))
        })
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|table| now.since(table.newest) <= REPEAT_WINDOW);
    }

    /// Drops the tables whose tasks have all been removed, as under a retention shorter than the window.
    pub fn forget_removed(&mut self, any_left: impl Fn(RangeInclusive<i64>) -> bool) {
        self.0.retain(|table| any_left(table.first_page..=table.last_page));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: i64) -> IdempotencyKey {
        IdempotencyKey::of(&[&number.to_le_bytes()])
    }

    #[test]
    fn finds_every_key_with_few_false_matches_and_none_after_the_window() {
        let mut index = IdempotencyIndex::default();
        (0..50_000).for_each(|number| index.insert(key(number), number / 2, Timestamp(number * 50)));
        assert!((0..50_000).all(|number| index.pages(key(number)).any(|page| page == number / 2)));
        assert!((50_000..100_000).flat_map(|number| index.pages(key(number))).count() < 50);

        let last = Timestamp(49_999 * 50);
        index.forget_old(last + REPEAT_WINDOW);
        assert_eq!(index.pages(key(0)).count(), 0);
        assert_eq!(index.pages(key(49_999)).count(), 1);
        index.forget_old(last + REPEAT_WINDOW + Duration::from_millis(1));
        assert!(index.0.is_empty());
    }

    #[test]
    fn memory_follows_the_tasks_that_are_still_stored() {
        const KEPT_PAGES: i64 = 100;
        let mut index = IdempotencyIndex::default();
        for page in 0..20 * KEPT_PAGES {
            (0..250).for_each(|number| index.insert(key(page * 250 + number), page, Timestamp(0)));
            index.forget_removed(|pages| *pages.end() >= page - KEPT_PAGES);
            let oldest = (page - KEPT_PAGES).max(0);
            assert!(index.pages(key(oldest * 250)).any(|found| found == oldest));
            assert!(index.0.iter().map(|table| table.slots.len()).sum::<usize>() < 6 * 250 * KEPT_PAGES as usize);
        }
    }
}
