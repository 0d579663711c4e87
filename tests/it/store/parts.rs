//! Large parts: one copy for each root task, for as long as a task refers to it.

use std::time::Duration;

use a2a_gateway::store::{Charge, Committed, StoreError};
use a2a_gateway::units::{Amount, Timestamp};
use futures_util::future::join_all;

use super::{Script, number, open};
use crate::support::Setup;

/// Three pieces, which end in the middle of a character.
fn large(letter: char) -> String {
    format!("{letter}{}", "€".repeat(200_000))
}

async fn copies(setup: &Setup) -> i64 {
    let bytes = number(setup, "SELECT SUM(length(body)) FROM parts").await;
    assert_eq!(bytes % large('a').len() as i64, 0);
    bytes / large('a').len() as i64
}

#[tokio::test]
async fn branches_share_one_copy_which_goes_with_the_last_task_that_refers_to_it() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let (shared, own) = (large('a'), large('b'));
    let root = Script::new("root").artifact(&shared).finished().commit(&store).await;
    let branch = || Script::branch_of(&root, "branch").artifact(&shared);
    let branches = join_all((0..16).map(|_| branch().finished().commit(&store))).await;
    let odd = branch().artifact(&own).finished().commit(&store).await;
    let late = branch().commit(&store).await;
    let stranger = Script::new("stranger").artifact(&shared).finished().commit(&store).await;
    assert_eq!(copies(&setup).await, 3);
    assert!(number(&setup, "SELECT MAX(length(body)) FROM log").await < 1000);

    store.erase(odd.id()).await.unwrap();
    store.erase(stranger.id()).await.unwrap();
    assert_eq!(copies(&setup).await, 1);
    assert!(store.entries(branches[0].id(), 0).await == Ok(Some(branches[0].log.clone())));

    let later = Timestamp::now() + Duration::from_secs(60);
    assert_eq!(store.expire(later).await, Ok(17));
    assert!(store.entries(late.id(), 0).await == Ok(Some(late.log.clone())), "it outlasts its root");
    late.finished().commit(&store).await;
    assert_eq!(store.expire(later).await, Ok(1));
    assert_eq!((copies(&setup).await, number(&setup, "SELECT COUNT(*) FROM part_refs").await), (0, 0));
}

#[tokio::test]
async fn a_commit_that_is_not_stored_leaves_no_part() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let charge = |amount| {
        [Charge::Item { account: "a".into(), item: "i".into(), amount: Amount(amount), limit: Some(Amount(2)) }]
    };
    let task = Script::new("x").idempotency_key("key").commit(&store).await;
    let stored = task.clone().artifact(&large('a')).charging(charge(2));
    stored.clone().commit(&store).await;
    let others = [
        stored,
        task.clone().artifact(&large('b')),
        Script::new("x").idempotency_key("key").artifact(&large('c')),
        Script::new("x").artifact(&large('d')).charging(charge(3)),
    ];
    let (repeat, over) = (Committed::Repeat(task.id()), Committed::OverBudget { charge: 0 });
    let outcomes = join_all(others.iter().map(|commit| commit.try_commit(&store))).await;
    assert_eq!(outcomes, [Ok(Committed::Done), Err(StoreError::Conflict), Ok(repeat), Ok(over)]);
    assert_eq!((copies(&setup).await, number(&setup, "SELECT COUNT(*) FROM part_refs").await), (1, 1));
}

#[tokio::test]
async fn one_replica_may_store_a_part_while_another_erases_its_last_user() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (first, second) = (open(&setup).await, open(&setup).await);
    let (root, text) = (Script::new("root").finished().commit(&first).await, "x".repeat(64 << 10));
    let branch = || Script::branch_of(&root, "branch").artifact(&text).finished();
    let mut last = branch().commit(&first).await;
    for round in 0..40 {
        let store_next = async {
            tokio::time::sleep(Duration::from_millis(round % 8)).await;
            branch().commit(&second).await
        };
        let erased;
        (erased, last) = tokio::join!(first.erase(last.id()), store_next);
        erased.unwrap();
        assert!(first.entries(last.id(), 0).await == Ok(Some(last.log.clone())));
    }
}
