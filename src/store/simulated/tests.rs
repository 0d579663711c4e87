//! Orders of events in the front of the store that only a fake clock can arrange.

use std::time::Duration;

use super::{Database, Link};
use crate::store::{Commit, Committed};
use crate::tasks::fixtures::{header, turn};
use crate::tasks::{Draft, Lineage, TaskHeader, TaskId};
use crate::units::Timestamp;

#[tokio::test(start_paused = true)]
async fn the_release_after_a_failed_first_commit_does_not_let_go_of_the_next_try() {
    let database = Database::new(true);
    let (store, other) = (database.connect(0), database.connect(1));
    let now = Timestamp::now();
    let (flow, id) = (TaskId::generate(now), TaskId::generate(now));
    let lineage = Lineage { parent: flow, root: flow, depth: 1, branch: "a".into(), budgets: Vec::new() };
    let draft = Draft::create(TaskHeader { lineage: Some(lineage), ..header(id, "a") }, turn(), now);
    let (summary, entries) = (draft.record().summary(), draft.pending());
    let commit = || Commit { summary, entries, repeat: None, wake_at: Timestamp(0), charges: &[] };

    database.set_link(0, Link::Refused);
    assert!(store.commit(commit()).await.is_err());
    store.release(id);
    tokio::time::sleep(Duration::from_millis(100)).await;
    database.set_link(0, Link::Up);
    assert!(matches!(store.commit(commit()).await, Ok(Committed::Done)));

    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(other.claim(1, &[]).await.unwrap(), []);
}
