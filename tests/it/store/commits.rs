//! Commits: what is read back, versions, repeats, and the small shared records.

use std::time::Duration;

use a2a_gateway::internals::a2a::{Json, TaskState};
use a2a_gateway::internals::store::{Committed, Filter, StoreError};
use a2a_gateway::internals::tasks::{REPEAT_WINDOW, TaskId};
use a2a_gateway::internals::units::Timestamp;
use futures_util::future::join_all;

use super::{Script, open};
use crate::support::Setup;

#[tokio::test]
async fn a_log_reads_back_from_any_entry_before_and_after_a_restart() {
    let setup = Setup::new();
    let mut store = open(&setup).await;
    let odd = "NUL \0, \u{FFFF}0, '?' and $1";
    let mut task = Script::new(odd).commit(&store).await.delivered(&odd.repeat(500)).commit(&store).await;
    for chunk in ["a", &"b".repeat(100_000), "c"] {
        task = task.artifact(chunk).artifact(chunk).commit(&store).await;
    }
    let stranger = TaskId(uuid::Uuid::from_u128(task.id().0.as_u128() ^ 1));
    for _ in 0..2 {
        for after in 0..task.log.len() + 2 {
            let entries = store.entries(task.id(), after as u64).await.unwrap();
            assert_eq!(entries.as_deref(), Some(task.log.get(after..).unwrap_or_default()), "after {after}");
        }
        assert_eq!(store.entries(stranger, 0).await, Ok(None), "only the whole id names a task");
        assert_eq!(store.summary(stranger).await, Ok(None));
        assert_eq!(store.summary(task.id()).await, Ok(Some(task.summary())));
        store.close().await;
        assert!(matches!(Script::new("late").try_commit(&store).await, Err(StoreError::Unavailable(_))));
        store = open(&setup).await;
    }
}

#[tokio::test]
async fn a_commit_needs_the_right_version_and_may_be_tried_again() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let new = Script::new("hello").idempotency_key("one");
    let task = new.clone().commit(&store).await;
    assert_eq!(new.try_commit(&store).await, Ok(Committed::Done));

    let rivals = [task.clone().artifact("mine"), task.clone().artifact("theirs")];
    let outcomes = join_all(rivals.iter().map(|rival| rival.try_commit(&store))).await;
    assert_eq!(outcomes, [Ok(Committed::Done), Err(StoreError::Conflict)]);
    assert_eq!(rivals[0].try_commit(&store).await, Ok(Committed::Done));

    let ahead = Script { stored: 4, ..rivals[0].clone().artifact("skipped").artifact("ahead") };
    assert_eq!(ahead.try_commit(&store).await, Err(StoreError::Conflict));
    assert_eq!(Script { stored: 1, ..Script::new("never made") }.try_commit(&store).await, Err(StoreError::Conflict));
    assert_eq!(store.entries(task.id(), 0).await, Ok(Some(rivals[0].log.clone())));
}

#[tokio::test]
async fn sends_with_one_idempotency_key_make_one_task_across_restarts() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let sends: Vec<_> = (0..3000).map(|number| Script::new("x").idempotency_key(&(number / 2).to_string())).collect();
    let outcomes = join_all(sends.iter().map(|send| send.try_commit(&store))).await;
    let mut made = Vec::new();
    for (pair, outcomes) in sends.chunks(2).zip(outcomes.chunks(2)) {
        let winner = outcomes.iter().position(|outcome| *outcome == Ok(Committed::Done)).unwrap();
        assert_eq!(outcomes[1 - winner], Ok(Committed::Repeat(pair[winner].id())));
        made.push(pair[winner].id());
    }
    assert_eq!(store.count(&Filter::default()).await, Ok(1500));

    store.close().await;
    let store = open(&setup).await;
    for number in [0, 700, 1499] {
        let again = Script::new("x").idempotency_key(&number.to_string());
        assert_eq!(again.try_commit(&store).await, Ok(Committed::Repeat(made[number])));
    }
}

#[tokio::test]
async fn an_idempotency_key_is_free_once_its_task_is_old_undelivered_or_erased() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let long_ago = Timestamp::now() - REPEAT_WINDOW - Duration::from_secs(1);
    Script::with(long_ago, "x", |_| {}).idempotency_key("old").commit(&store).await;
    Script::new("x").idempotency_key("undelivered").commit(&store).await.state(TaskState::Failed).commit(&store).await;
    let erased = Script::new("x").idempotency_key("erased").finished().commit(&store).await;
    store.erase(erased.id()).await.unwrap();

    for name in ["old", "undelivered", "erased"] {
        let second = Script::new("x").idempotency_key(name).commit(&store).await;
        assert_eq!(Script::new("x").idempotency_key(name).try_commit(&store).await, Ok(Committed::Repeat(second.id())));
    }
}

#[tokio::test]
async fn a_document_changes_only_from_the_expected_version() {
    let setup = Setup::new();
    let store = open(&setup).await;
    assert_eq!(store.put_document("card", "a", 1, Json::of("early")).await, Err(StoreError::Conflict));
    assert_eq!(store.put_document("card", "a", 0, Json::of("first")).await, Ok(1));
    assert_eq!(store.put_document("card", "a", 0, Json::of("rival")).await, Err(StoreError::Conflict));
    assert_eq!(store.put_document("card", "a", 1, Json::of("second\0")).await, Ok(2));
    assert_eq!(store.put_document("verdicts", "a", 0, Json::of("other")).await, Ok(1));

    let documents = store.documents("card").await.unwrap();
    assert_eq!(documents.iter().map(|it| (it.version, &it.body)).collect::<Vec<_>>(), [(2, &Json::of("second\0"))]);
}
