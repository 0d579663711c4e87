//! Erasing and expiring tasks.

use std::time::Duration;

use a2a_gateway::internals::store::{Filter, Store, StoreError};
use a2a_gateway::internals::tasks::{Change, TaskId};
use a2a_gateway::internals::units::Timestamp;
use futures_util::future::join_all;

use super::{Script, database, open};
use crate::support::{Setup, eventually};

async fn stored(store: &Store) -> Vec<TaskId> {
    let mut ids: Vec<_> = store.list(&Filter::default(), None, 1000).await.unwrap().iter().map(|it| it.id).collect();
    assert_eq!(store.count(&Filter::default()).await, Ok(ids.len() as u64));
    ids.sort();
    ids
}

#[tokio::test]
async fn erasing_takes_the_whole_family_once_it_has_finished() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let bystander = Script::new("bystander").finished().commit(&store).await;
    let root = Script::new("root").commit(&store).await;
    let child = Script::branch_of(&root, "child").finished().commit(&store).await;
    assert_eq!(store.erase(root.id()).await, Err(StoreError::Conflict), "it is live");
    assert_eq!(store.erase(child.id()).await, Err(StoreError::Conflict), "its flow still needs it");

    let grandchild = Script::branch_of(&child, "grandchild").commit(&store).await;
    let root = root.finished().commit(&store).await;
    assert_eq!(store.erase(root.id()).await, Err(StoreError::Conflict), "a descendant is live");

    let grandchild = grandchild.finished().commit(&store).await;
    assert_eq!(store.erase(root.id()).await, Ok(vec![root.id(), child.id(), grandchild.id()]));
    assert_eq!(stored(&store).await, [bystander.id()]);
    assert_eq!(store.entries(grandchild.id(), 0).await, Ok(None));
    assert_eq!(child.then(Change::Note("late".into())).try_commit(&store).await, Err(StoreError::Conflict));
    assert_eq!(store.erase(root.id()).await, Ok(Vec::new()));
}

#[tokio::test]
async fn only_closed_tasks_expire_and_in_small_batches() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let cutoff = Timestamp::now() - Duration::from_secs(60);
    let old = || Script::with(cutoff - Duration::from_secs(60), "old", |_| {});
    let live = old().commit(&store).await;
    let branch = Script::branch_of(&live, "branch").finished().commit(&store).await;
    let nested = Script::branch_of(&branch, "nested").finished().commit(&store).await;
    let ended_lately = old().at(cutoff).finished().commit(&store).await;
    let gone = join_all((0..600).map(|_| old().finished().commit(&store))).await;

    let mut batches = Vec::new();
    while batches.last() != Some(&0) {
        batches.push(store.expire(cutoff).await.unwrap());
    }
    assert_eq!(batches, [256, 256, 88, 0]);
    assert_eq!(stored(&store).await, [live.id(), branch.id(), nested.id(), ended_lately.id()]);
    assert_eq!(store.entries(gone[0].id(), 0).await, Ok(None));

    live.finished().commit(&store).await;
    assert_eq!(store.expire(cutoff).await, Ok(3));
}

#[tokio::test]
async fn a_principal_is_forgotten_with_its_last_task() {
    let Some(setup) = Setup::new().postgres() else { return };
    let store = open(&setup).await;
    let of = |principal: &str| Script::with(Timestamp::now(), "x", |header| header.owner.principal = principal.into());
    let kept = of("ann").commit(&store).await.finished().commit(&store).await;
    store.erase(of("bob").finished().commit(&store).await.id()).await.unwrap();
    store.close().await;

    let (store, database) = (open(&setup).await, database(&setup).await);
    let groups = async || database.query("SELECT principal FROM task_groups", &[]).await.unwrap();
    eventually("the sweep", async || (groups().await.len() == 1).then_some(())).await;
    assert_eq!(stored(&store).await, [kept.id()]);
}
