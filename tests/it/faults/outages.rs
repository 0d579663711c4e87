//! Short outages in front of an agent, and downtime of the gateway.

use std::sync::Arc;
use std::time::Duration;

use a2a_gateway::internals::a2a::{Operation, Part, TaskState};
use a2a_gateway::internals::samples::Job;
use axum::response::{Html, IntoResponse};
use futures_util::future::join_all;
use http::{Method, StatusCode};
use parking_lot::Mutex;

use crate::support::*;

/// A proxy in front of an agent, which can be told to answer calls itself.
#[derive(Clone, Default)]
pub struct Ingress(Arc<Mutex<Option<(StatusCode, usize)>>>);

impl Ingress {
    pub fn before(&self, agent: Agent) -> Agent {
        let outage = self.0.clone();
        agent.intercept_http(move |head| {
            let is_call = head.method == Method::POST || head.uri.path().contains("/tasks");
            let mut outage = outage.lock();
            let (status, calls) = outage.as_mut().filter(|_| is_call)?;
            *calls += 1;
            Some((*status, Html("<h1>Back soon</h1>")).into_response())
        })
    }

    pub fn fail_with(&self, status: u16) {
        *self.0.lock() = Some((StatusCode::from_u16(status).unwrap(), 0));
    }

    pub async fn recover_after(&self, calls: usize) {
        until("calls during the outage", || self.0.lock().is_some_and(|(_, seen)| seen >= calls)).await;
        *self.0.lock() = None;
    }
}

#[tokio::test]
async fn an_outage_of_any_kind_fails_no_task_and_drops_no_cancel() {
    let trial = async |status| {
        let ingress = Ingress::default();
        let agent = ingress.before(Agent::holding("agent").dialects(&[Dialect::JsonRpc])).run().await;
        let gateway = Setup::new().agent(&agent).start().await;
        let client = gateway.client("agent");
        let (kept, canceled) = (client.start("kept").await.id, client.start("canceled").await.id);
        for id in [&kept, &canceled] {
            client.wait_for(id, TaskState::Working).await;
        }

        ingress.fail_with(status);
        agent.break_streams();
        assert_eq!(client.cancel(&canceled).await.unwrap().state(), TaskState::Working, "{status}");
        ingress.recover_after(12).await;
        client.wait_for(&canceled, TaskState::Canceled).await;
        agent.release();
        assert_eq!(client.wait_for(&kept, TaskState::Completed).await.output(), "kept", "{status}");
    };
    join_all([200, 401, 403, 404, 502, 503].map(trial)).await;
}

#[tokio::test]
async fn a_new_message_outlasts_a_passing_404_and_is_still_streamed() {
    let ingress = Ingress::default();
    let agent = ingress.before(Agent::echo("agent").dialects(&[Dialect::Rest])).run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    let client = gateway.client("agent");
    client.send("first").await;
    ingress.fail_with(404);
    let timeline = async |id: &str| gateway.admin_get(&format!("/admin/tasks/{id}")).await.to_string();
    let id = client.start("second").await.id;
    eventually("a refused attempt", async || timeline(&id).await.contains("HTTP 404").then_some(())).await;
    ingress.recover_after(2).await;
    assert_eq!(client.wait_for(&id, TaskState::Completed).await.output(), "second");
    assert_eq!((agent.count(Operation::SendStreaming), agent.count(Operation::Send)), (2, 0));
}

#[tokio::test]
async fn what_an_agent_did_while_the_gateway_was_down_outranks_the_deadline() {
    let script = |job: Job| async move {
        job.hold().await;
        match job.text().as_str() {
            "ask" => drop(job.ask("Sure?").await),
            "hang" => job.hang().await,
            _ => {}
        }
        job.complete(Part::text("done"));
    };
    let agent = Agent::new("agent", script).run().await;
    let gateway = Setup::new().agent_with(&agent, "deadline = '5s'").spawn().await;
    let client = gateway.client("agent");
    let start = async |text| client.wait_for(&client.start(text).await.id, TaskState::Working).await;
    let (finishes, asks, hangs) = tokio::join!(start("finish"), start("ask"), start("hang"));

    let setup = gateway.kill().await;
    agent.release();
    tokio::time::sleep(Duration::from_secs(5)).await;
    let gateway = setup.start().await;
    let client = gateway.client("agent");
    assert_eq!(client.wait_for(&finishes.id, TaskState::Completed).await.output(), "done");
    assert_eq!(client.wait_for(&hangs.id, TaskState::Failed).await.reason(), "deadline");
    client.wait_for(&asks.id, TaskState::InputRequired).await;
    assert_eq!(client.send(asks.follow_up("yes")).await.output(), "done");
}

#[tokio::test]
async fn a_stop_lets_go_of_streams_once_a_task_has_outlived_its_own() {
    let agent = Agent::holding("agent").run().await;
    let gateway = Setup::new().toml("server.shutdown_timeout = '1h'").agent(&agent).start().await;
    let client = gateway.client("agent");
    let id = client.stream("cut").await.until(TaskState::Working).await.id;
    agent.break_streams();
    until("a subscription", || agent.open_streams() == 1).await;
    // An agent may need a moment to notice that a stream has closed, so only later work counts.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    agent.release();
    client.wait_for(&id, TaskState::Completed).await;

    agent.hold();
    let id = client.stream("stopped").await.until(TaskState::Working).await.id;
    let gateway = within("the stop", gateway.stop()).await.start().await;
    agent.release();
    assert_eq!(gateway.client("agent").wait_for(&id, TaskState::Completed).await.output(), "stopped");
}
