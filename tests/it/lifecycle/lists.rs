//! ListTasks.

use std::time::Duration;

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{ErrorKind, ListTasks, Part, TaskPage};

use super::*;

fn names(page: &TaskPage) -> String {
    page.tasks.iter().map(|task| task.history[0].text()).collect()
}

#[tokio::test]
async fn tasks_come_newest_status_first_filtered_and_in_pages() {
    let agent = Agent::new("a", |job| async move {
        if ["a", "d"].contains(&job.text().as_str()) {
            job.ask("Sure?").await;
        }
        job.complete(Part::text("done"));
    });
    let Stage { client, agent: _agent, gateway: _gateway } = stage(agent, "").await;
    let send = async |message| {
        let task = client.send(message).await;
        // Times are in milliseconds, and no two statuses are to share one.
        tokio::time::sleep(Duration::from_millis(2)).await;
        task
    };
    let mut tasks = Vec::new();
    for (context, name) in [("one", "a"), ("one", "b"), ("two", "c"), ("one", "d"), ("two", "e")] {
        tasks.push(send(in_context(context, name)).await);
    }
    send(tasks[0].follow_up("yes")).await;

    let all = ListTasks::default;
    for (query, expected) in [
        (all(), "aedcb"),
        (ListTasks { context_id: "one".into(), ..all() }, "adb"),
        (ListTasks { status: Completed, ..all() }, "aecb"),
        (ListTasks { status: InputRequired, context_id: "one".into(), ..all() }, "d"),
        (ListTasks { status_timestamp_after: tasks[3].status.timestamp.clone(), ..all() }, "aed"),
        (ListTasks { context_id: "none".into(), ..all() }, ""),
    ] {
        let (mut query, mut pages) = (ListTasks { page_size: Some(2), ..query }, Vec::new());
        loop {
            let page = client.list(query.clone()).await.unwrap();
            assert_eq!((page.total_size as usize, page.page_size), (expected.len(), 2), "{query:?}");
            pages.push(names(&page));
            query.page_token = page.next_page_token;
            if query.page_token.is_empty() {
                break;
            }
        }
        assert_eq!((pages.concat().as_str(), pages.len()), (expected, expected.len().div_ceil(2).max(1)));
    }

    let page = client.list(all()).await.unwrap();
    assert!(page.page_size == 50 && page.tasks.iter().all(|task| task.artifacts.is_empty()));
    let page = client.list(ListTasks { include_artifacts: true, history_length: Some(0), ..all() }).await.unwrap();
    assert_eq!((page.tasks[0].output().as_str(), page.tasks[0].history.len()), ("done", 0));

    for (query, field) in [
        (ListTasks { page_size: Some(0), ..all() }, "pageSize"),
        (ListTasks { page_size: Some(101), ..all() }, "pageSize"),
        (ListTasks { page_token: "next".into(), ..all() }, "pageToken"),
        (ListTasks { history_length: Some(-1), ..all() }, "historyLength"),
        (ListTasks { status_timestamp_after: "yesterday".into(), ..all() }, "statusTimestampAfter"),
    ] {
        let error = client.list(query).await.unwrap_err();
        assert!(error.kind == ErrorKind::InvalidParams && error.message.contains(field), "{error:?}");
    }
}
