//! Tasks whose logs are damaged.

use a2a_gateway::store::{Store, StoreError};
use a2a_gateway::tasks::TaskId;

use super::{Script, execute, file, number, open};
use crate::support::{Setup, eventually};

async fn set_aside(store: &Store) -> Vec<TaskId> {
    store.unreadable(100).await.unwrap().into_iter().map(|task| task.id).collect()
}

/// A live task of three commits, with a large part.
async fn live_task(store: &Store) -> Script {
    let task = Script::new("secret").commit(store).await.delivered("theirs").commit(store).await;
    task.artifact(&"secret".repeat(50_000)).commit(store).await
}

#[tokio::test]
async fn any_damage_sets_the_task_aside_and_it_can_be_erased_while_live() {
    for damage in [
        "UPDATE log SET body = substr(body, 1, 20) WHERE seq = 1",
        "UPDATE log SET body = 'secret' WHERE seq = 3",
        "DELETE FROM log WHERE seq = 1",
        "DELETE FROM log WHERE seq = 3",
        "DELETE FROM log",
        "DELETE FROM parts WHERE piece = 1",
        "UPDATE parts SET body = substr(body, 2)",
    ] {
        let setup = Setup::new();
        let store = open(&setup).await;
        let id = live_task(&store).await.id();
        store.close().await;
        execute(&setup, damage).await;

        let store = open(&setup).await;
        assert_eq!(store.claim(10, &[]).await, Ok(vec![id]), "{damage}");
        let error = store.adopt(id).await.unwrap_err();
        assert!(matches!(&error, StoreError::Unreadable(task) if !task.cause.contains("secret")), "{damage}: {error}");
        store.close().await;

        let store = open(&setup).await;
        assert_eq!((set_aside(&store).await, store.claim(10, &[]).await), (vec![id], Ok(Vec::new())), "{damage}");
        assert_eq!(store.erase(id).await, Ok(vec![id]), "{damage}");
        assert_eq!(store.count_unreadable().await, Ok(0));
        let left = "SELECT (SELECT COUNT(*) FROM log) + (SELECT COUNT(*) FROM parts)";
        assert_eq!(number(&setup, left).await, 0, "{damage}");
    }
}

#[tokio::test]
async fn a_repaired_task_goes_on_once_it_is_read_or_at_the_next_start() {
    for restarts in [false, true] {
        let setup = Setup::new();
        let store = open(&setup).await;
        let task = live_task(&store).await;
        store.close().await;
        execute(&setup, "CREATE TABLE kept AS SELECT body FROM log WHERE seq = 3").await;
        execute(&setup, "UPDATE log SET body = substr(body, 1, 5) WHERE seq = 3").await;
        if super::is_sqlite(&setup).await {
            // As after a crash, so that the catalog is made from the part of the log that can be read.
            execute(&setup, "DELETE FROM tasks; DELETE FROM task_groups; UPDATE meta SET flushed_pos = 0").await;
        }

        let mut store = open(&setup).await;
        assert!(matches!(store.adopt(task.id()).await, Err(StoreError::Unreadable(_))));
        store.count_by_state().await.unwrap();
        execute(&setup, "UPDATE log SET body = (SELECT body FROM kept) WHERE seq = 3").await;
        if restarts {
            store.close().await;
            store = open(&setup).await;
        } else {
            store.entries(task.id(), 0).await.unwrap();
        }
        assert_eq!(eventually("the claim", async || store.claim(1, &[]).await.unwrap().pop()).await, task.id());
        assert_eq!(set_aside(&store).await, []);
        task.finished().commit(&store).await;
    }
}

#[tokio::test]
async fn a_task_that_never_reached_the_catalog_is_known_by_its_id_alone() {
    let setup = Setup::new().sqlite();
    let store = open(&setup).await;
    let id = Script::new("x").commit(&store).await.id();
    store.close().await;
    let crash = "DELETE FROM tasks; DELETE FROM task_groups; UPDATE meta SET flushed_pos = 0";
    file(&setup).execute_batch(&format!("{crash}; UPDATE log SET body = NULL")).unwrap();

    let store = open(&setup).await;
    assert_eq!(store.claim(10, &[]).await, Ok(vec![id]));
    assert!(matches!(store.adopt(id).await, Err(StoreError::Unreadable(_))));
    assert_eq!(store.erase(id).await, Ok(vec![id]));
    assert_eq!(number(&setup, "SELECT COUNT(*) FROM log").await, 0);
}

#[tokio::test]
async fn a_damaged_catalog_row_is_no_outage() {
    let setup = Setup::new();
    let store = open(&setup).await;
    let id = Script::new("x").commit(&store).await.id();
    store.close().await;
    execute(&setup, "UPDATE tasks SET lineage = '{'").await;

    let store = open(&setup).await;
    assert!(matches!(store.summary(id).await, Err(StoreError::Damaged(_))));
    assert_eq!(store.claim(10, &[]).await, Ok(vec![id]));
    assert!(store.adopt(id).await.is_ok() && store.is_healthy());
}
