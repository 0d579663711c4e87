//! What a gateway does between the signal to stop and its end.

use a2a_gateway::a2a::{ErrorKind, Request, SendRequest, Task, TaskState};
use a2a_gateway::config::Config;
use a2a_gateway::server::Dialect;
use http::Method;

use crate::support::*;

/// A stopping gateway with two sends in flight, to an agent that answers only once it is released.
async fn stopping() -> (Running, Gateway, [Task; 2]) {
    let agent = Agent::holding("slow").run().await;
    let setup = Setup::new().without("server.shutdown_timeout").agent_with(&agent, "mode = 'blocking'");
    let mut gateway = setup.spawn().await;
    let tasks = [gateway.client("slow").start("one").await, gateway.client("slow").start("two").await];
    until("the sends", || agent.messages().len() == 2).await;
    gateway.process().signal("TERM");
    let line = gateway.process().line_with("the stop waits").await;
    assert!(line.contains("2 at slow"), "{line}");
    (agent, gateway, tasks)
}

#[tokio::test]
async fn a_stop_serves_what_it_holds_and_refuses_new_work() {
    let (agent, mut gateway, [kept, canceled]) = stopping().await;
    assert_eq!(gateway.admin(Method::GET, "/healthz").await.status, 200);
    assert_eq!(gateway.admin(Method::GET, "/readyz").await.status, 503);
    for dialect in Dialect::ALL {
        let client = gateway.client("slow").dialect(dialect);
        assert_eq!(client.get(&kept.id).await.id, kept.id);
        assert_eq!(client.try_send("new").await.unwrap_err().kind, ErrorKind::Unavailable, "{dialect:?}");
    }
    let client = gateway.client("slow");
    let refused = fetch(client.request(&Request::Send(SendRequest::from("new".into_message())))).await;
    assert_eq!(refused.status, 503);
    assert_eq!((refused.header("retry-after"), refused.header("connection")), ("1", "close"));

    let mut events = client.subscribe(&kept.id).await;
    client.cancel(&canceled.id).await.unwrap();
    agent.release();
    assert_eq!(events.finish().await.output(), "one");
    assert!(gateway.process().wait().await.success());
    assert_eq!(agent.messages().len(), 2);
}

#[tokio::test]
async fn a_second_signal_ends_the_wait() {
    let (agent, mut gateway, _) = stopping().await;
    gateway.process().signal("INT");
    assert!(gateway.process().wait().await.success());
    assert!(agent.tasks().iter().all(|task| task.state() == TaskState::Working));
}

#[tokio::test]
async fn a_stop_does_not_wait_for_tasks_that_can_be_taken_up_again() {
    let agent = Agent::holding("agent").poll_only().run().await;
    let gateway = Setup::new().without("server.shutdown_timeout").agent(&agent).spawn().await;
    let task = gateway.client("agent").start("hello").await;
    gateway.client("agent").wait_for(&task.id, TaskState::Working).await;
    let gateway = gateway.stop().await.start().await;
    agent.release();
    gateway.client("agent").wait_for(&task.id, TaskState::Completed).await;
}

#[test]
fn every_supervisor_in_deploy_outwaits_a_stop() {
    let time_limit = Config::default().server.shutdown_timeout.as_secs();
    for (file, key) in [
        (include_str!("../../../deploy/systemd/a2a-gateway.service"), "TimeoutStopSec="),
        (include_str!("../../../deploy/compose/compose.yaml"), "stop_grace_period: "),
        (include_str!("../../../deploy/kubernetes/manifests.yaml"), "terminationGracePeriodSeconds: "),
    ] {
        let value = file.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap();
        assert!(value.trim_end_matches('s').parse::<u64>().unwrap() >= time_limit + 15, "{key}{value}");
    }
}
