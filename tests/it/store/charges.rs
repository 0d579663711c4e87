//! Charges that are part of a commit.

use a2a_gateway::internals::store::{Charge, Committed, StoreError};
use a2a_gateway::internals::units::Amount;
use futures_util::future::join_all;

use super::{Script, open};
use crate::support::Setup;

/// A charge to an account whose limit is 100.
fn item(account: &str, item: &str, amount: i64) -> Charge {
    Charge::Item { account: account.into(), item: item.into(), amount: Amount(amount), limit: Some(Amount(100)) }
}

fn at_least(account: &str, amount: i64) -> Charge {
    Charge::AtLeast { account: account.into(), amount: Amount(amount) }
}

#[tokio::test]
async fn entries_and_charges_are_stored_together_or_not_at_all() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let first = Script::new("x").charging([item("day", "a", 100), item("day", "a", 60), at_least("highest", 7)]);
    let task = first.clone().commit(&store).await;
    Script::new("x").charging([item("day", "b", 40), at_least("highest", 5)]).commit(&store).await;
    assert_eq!(first.try_commit(&store).await, Ok(Committed::Done), "stored already, though it would not fit now");

    let charges = [at_least("new", 9), item("run", "c", 1), item("day", "c", 1), item("day", "d", 1)];
    let (new, next) = (Script::new("x").charging(charges.clone()), task.clone().artifact("more").charging(charges));
    for refused in [&new, &next] {
        assert_eq!(refused.try_commit(&store).await, Ok(Committed::OverBudget { charge: 2 }));
    }
    assert_eq!(store.entries(new.id(), 0).await, Ok(None));
    assert_eq!(store.entries(task.id(), 0).await, Ok(Some(task.log.clone())));
    task.finished().charging([item("day", "a", 10)]).commit(&store).await;

    store.close().await;
    let store = open(&setup).await;
    for (account, total) in [("day", Some(50)), ("highest", Some(7)), ("new", None), ("run", None)] {
        assert_eq!(store.total(account).await, Ok(total.map(Amount)), "{account}");
    }
}

#[tokio::test]
async fn a_repeat_or_a_conflict_charges_nothing_and_crowds_out_nobody() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let first = Script::new("x").idempotency_key("first").commit(&store).await;
    let moved_on = Script::new("x").commit(&store).await;
    moved_on.clone().artifact("one").commit(&store).await;

    let repeat = || Script::new("x").idempotency_key("first");
    let group = [
        repeat().charging([item("day", "repeat", 100)]),
        moved_on.clone().artifact("stale").charging([item("day", "stale", 100)]),
        Script::new("x").idempotency_key("second").charging([item("day", "too much", 101)]),
        Script::new("x").idempotency_key("second").charging([item("day", "fits", 100)]),
        Script::new("free"),
    ];
    let over = Ok(Committed::OverBudget { charge: 0 });
    let (repeated, done) = (Ok(Committed::Repeat(first.id())), Ok(Committed::Done));
    let outcomes = join_all(group.iter().map(|commit| commit.try_commit(&store))).await;
    assert_eq!(outcomes, [repeated.clone(), Err(StoreError::Conflict), over.clone(), done.clone(), done]);
    assert_eq!(store.total("day").await, Ok(Some(Amount(100))));

    assert_eq!(repeat().charging([item("day", "late", 1)]).try_commit(&store).await, repeated);
    let stale = moved_on.artifact("stale").charging([item("day", "late", 1)]);
    assert_eq!(stale.try_commit(&store).await, Err(StoreError::Conflict));
    let copies = vec![(); 10].into_iter().map(|()| Script::new("x").idempotency_key("third"));
    let copies: Vec<_> = copies.map(|copy| copy.charging([item("day", "late", 1)])).collect();
    assert_eq!(join_all(copies.iter().map(|copy| copy.try_commit(&store))).await, vec![over; 10]);
}

#[tokio::test]
async fn replicas_that_race_charge_exactly_what_they_store() {
    let Some(setup) = Setup::new().postgres() else { return };
    setup.write().await;
    let replicas = join_all((0..3).map(|_| open(&setup))).await;
    // Replicas race for each idempotency key: in even rounds on one account, in odd rounds each on its own.
    for round in 0..20 {
        let account = |replica: usize| format!("{round}/{}", replica * (round % 2));
        let send = async |(number, replica): (usize, usize)| {
            let charge = item(&account(replica), &format!("{number}/{replica}"), 10);
            let task = Script::new("x").idempotency_key(&format!("{round}/{number}")).charging([charge]);
            task.try_commit(&replicas[replica]).await.unwrap()
        };
        let outcomes =
            join_all((0..12).flat_map(|number| (0..3).map(move |replica| (number, replica))).map(send)).await;
        let done = outcomes.iter().filter(|outcome| **outcome == Committed::Done).count() as i64;
        assert_eq!(done, if round % 2 == 0 { 10 } else { 12 });
        let mut charged = 0;
        for replica in 0..3 {
            charged += replicas[0].total(&format!("{round}/{replica}")).await.unwrap().unwrap_or_default().0;
        }
        assert_eq!(charged, done * 10);
    }
}

#[tokio::test]
async fn an_item_counts_once_and_may_always_be_lowered() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let fits = async |charge| Script::new("x").charging([charge]).try_commit(&store).await == Ok(Committed::Done);
    assert!(fits(item("day", "a", 90)).await && fits(item("day", "b", 10)).await);
    assert!(fits(item("day", "b", 10)).await, "the same charge again");
    assert!(!fits(item("day", "b", 11)).await);
    assert!(fits(Charge::Item { account: "day".into(), item: "b".into(), amount: Amount(500), limit: None }).await);
    assert!(fits(item("day", "b", 400)).await, "a refund is taken even above the limit");
    assert!(!fits(item("day", "c", i64::MAX)).await, "no overflow");
    let huge = Charge::Item { account: "day".into(), item: "c".into(), amount: Amount(i64::MAX), limit: None };
    assert!(fits(huge).await, "a charge without a limit always fits");
}
