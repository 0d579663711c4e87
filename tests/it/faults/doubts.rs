//! Messages whose answer is lost.

use a2a_gateway::internals::a2a::{ErrorKind, Operation, Part, Request, TaskState};
use a2a_gateway::internals::samples::Job;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::StatusCode;

use super::outages::Ingress;
use crate::support::*;

/// In blocking mode, an agent names its task only when that has ended.
const BLOCKING: &str = "mode = 'blocking'";

#[tokio::test]
async fn tasks_in_doubt_after_a_crash_are_found_in_every_binding() {
    let trial = async |dialect| {
        let agent = Agent::holding("agent").dialects(&[dialect]).run().await;
        let gateway = Setup::new().agent_with(&agent, BLOCKING).spawn().await;
        let client = gateway.client("agent");
        // More than one page of them.
        let tasks = join_all((0..110).map(async |number: u32| client.start(&*number.to_string()).await)).await;
        until("the sends", || agent.tasks().len() == tasks.len()).await;

        let gateway = gateway.kill().await.start().await;
        let client = gateway.client("agent");
        client.cancel(&tasks[0].id).await.unwrap();
        client.wait_for(&tasks[0].id, TaskState::Canceled).await;
        agent.release();
        for (number, task) in tasks.iter().enumerate().skip(1) {
            assert_eq!(client.wait_for(&task.id, TaskState::Completed).await.output(), number.to_string());
        }
        assert_eq!(agent.messages().len(), tasks.len());
    };
    join_all([Dialect::JsonRpc, Dialect::Rest, Dialect::Grpc].map(trial)).await;
}

#[tokio::test]
async fn a_task_that_is_stored_late_is_found_with_the_sends_credential_and_without_filters() {
    let late = |job: Job| async move {
        job.released().await;
        job.complete(Part::text("done"));
    };
    let refuses_filters = |received: a2a_gateway::internals::samples::Received| async move {
        let is_filtered =
            matches!(received.request, Request::ListTasks(list) if !list.status_timestamp_after.is_empty());
        is_filtered.then(|| Err(a2a_gateway::internals::a2a::Error::invalid("no filters")))
    };
    let agent = Agent::new("agent", late).bearer("secret").intercept(refuses_filters).run().await;
    let gateway = Setup::new().agent_with(&agent, "auth = { bearer = 'secret' }").start().await;
    let id = gateway.client("agent").start("hello").await.id;
    until("the send", || agent.messages().len() == 1).await;

    agent.restart().await.unwrap();
    until("listings without the task", || agent.count(Operation::ListTasks) >= 6).await;
    agent.release();
    assert_eq!(gateway.client("agent").wait_for(&id, TaskState::Completed).await.output(), "done");
    assert_eq!(agent.messages().len(), 1);
}

#[tokio::test]
async fn without_a_list_the_outcome_is_unknown_at_once() {
    let holding = || Agent::holding("agent");
    let no_route = |head: &http::request::Parts| {
        head.uri.path().ends_with("/tasks").then(|| StatusCode::NOT_FOUND.into_response())
    };
    for agent in [
        holding().refuse(Operation::ListTasks, ErrorKind::MethodNotFound),
        holding().refuse(Operation::ListTasks, ErrorKind::UnsupportedOperation),
        holding().dialects(&[Dialect::V03]),
        holding().dialects(&[Dialect::Rest]).intercept_http(no_route),
    ] {
        let agent = agent.run().await;
        let gateway = Setup::new().agent_with(&agent, &format!("{BLOCKING}\nstart_timeout = '1h'")).start().await;
        let id = gateway.client("agent").start("hello").await.id;
        until("the send", || agent.messages().len() == 1).await;
        agent.restart().await.unwrap();
        assert_eq!(gateway.client("agent").wait_for(&id, TaskState::Failed).await.reason(), "outcome-unknown");
        assert_eq!(agent.messages().len(), 1);
    }
}

#[tokio::test]
async fn an_answer_that_meets_a_502_leaves_the_question_standing() {
    let asks = |job: Job| async move {
        let answer = job.ask("Sure?").await;
        job.complete(Part::text(answer.text()));
    };
    let ingress = Ingress::default();
    let agent = ingress.before(Agent::new("agent", asks)).run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    let client = gateway.client("agent");
    let asked = client.send("hello").await;

    ingress.fail_with(502);
    let answer = asked.follow_up("yes");
    let (refused, ()) = tokio::join!(client.try_send(answer.clone()), ingress.recover_after(5));
    assert_eq!(refused.unwrap_err().message, "The message did not reach the agent. Send it again.");
    let task = client.get(&asked.id).await;
    assert_eq!((task.state(), task.said().as_str()), (TaskState::InputRequired, "Sure?"));
    assert_eq!(client.send(answer).await.output(), "yes");
    assert_eq!(agent.messages().len(), 2);
}

#[tokio::test]
async fn a_crash_between_two_gateways_leaves_nothing_in_doubt() {
    let asks = |job: Job| async move {
        job.hold().await;
        let answer = job.ask("Sure?").await;
        job.complete(Part::text(answer.text()));
    };
    let agent = Agent::new("agent", asks).run().await;
    let mut far = Setup::new().agent(&agent).spawn().await;
    let url = far.url("/agents/agent");
    let settings = format!("agents.far = {{ url = '{url}', auth.bearer = '{API_KEY}', {BLOCKING} }}");
    let near = Setup::new().toml(&settings).spawn().await;
    let task = near.client("far").start(serde_json::json!({ "b": 1, "a": [2.50] })).await;
    until("the send", || agent.messages().len() == 1).await;

    let near = near.kill().await.spawn().await;
    agent.release();
    near.client("far").wait_for(&task.id, TaskState::InputRequired).await;
    let timeline = near.admin_get(&format!("/admin/tasks/{}", task.id)).await.to_string();
    assert!(!timeline.contains("agent's list"), "it was repeated, not looked for: {timeline}");

    // The far gateway has not read the answer when the near one dies.
    far.process().signal("STOP");
    near.client("far").start(task.follow_up("yes")).await;
    let near = near.kill().await;
    far.process().signal("CONT");
    let near = near.start().await;
    assert_eq!(near.client("far").wait_for(&task.id, TaskState::Completed).await.output(), "yes");
    assert_eq!(agent.messages().len(), 2);
}
