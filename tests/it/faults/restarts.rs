//! A gateway that is stopped, or killed, and started again.

use std::time::{Duration, Instant};

use a2a_gateway::a2a::{ErrorKind, Operation, Part, TaskState};
use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn a_stop_lets_a_send_in_flight_learn_its_task_and_ends_streams() {
    let hesitant = |job: a2a_gateway::samples::Job| async move {
        job.released().await;
        job.ask("Sure?").await;
        job.complete(Part::text("done"));
    };
    let (slow, busy) = (Agent::new("slow", hesitant).run().await, Agent::holding("busy").poll_only().run().await);
    let mut gateway = Setup::new().toml("server.shutdown_timeout = '50s'").agent(&slow).agent(&busy).spawn().await;
    let task = gateway.client("slow").start("hello").await;
    until("the send", || slow.messages().len() == 1).await;
    let mut stream = gateway.client("busy").stream("streamed").await;
    let streamed = stream.until(TaskState::Working).await;

    gateway.process().signal("TERM");
    gateway.process().line_with("the stop waits").await;
    while let Some(Ok(event)) = stream.try_next().await {
        assert!(event.status().is_none_or(|status| !status.state.is_terminal()), "a stop ends no task");
    }
    slow.release();
    assert!(gateway.process().wait().await.success());

    let gateway = gateway.setup.clone().start().await;
    gateway.client("slow").wait_for(&task.id, TaskState::InputRequired).await;
    assert_eq!(gateway.client("slow").send(task.follow_up("yes")).await.output(), "done");
    let mut resumed = gateway.client("busy").subscribe(&streamed.id).await;
    resumed.next().await;
    busy.release();
    assert_eq!(resumed.finish().await.output(), "streamed");
    assert_eq!((slow.messages().len(), busy.messages().len()), (2, 1));
}

#[tokio::test]
async fn a_send_that_outlasts_the_stop_is_in_doubt_and_goes_again_only_if_that_is_safe() {
    let mute = |job: a2a_gateway::samples::Job| async move { job.released().await };
    let plain = Agent::new("plain", mute).refuse(Operation::ListTasks, ErrorKind::MethodNotFound);
    let (plain, safe) = (plain.run().await, Agent::new("safe", mute).run().await);
    let setup = Setup::new().toml("server.shutdown_timeout = '200ms'").agent(&plain);
    let gateway = setup.agent_with(&safe, "idempotent = true").spawn().await;
    let (doubtful, repeated) = (gateway.client("plain").start("x").await, gateway.client("safe").start("x").await);
    until("the sends", || plain.messages().len() + safe.messages().len() == 2).await;

    let gateway = gateway.stop().await.start().await;
    safe.release();
    assert_eq!(gateway.client("plain").wait_for(&doubtful.id, TaskState::Failed).await.reason(), "outcome-unknown");
    gateway.client("safe").wait_for(&repeated.id, TaskState::Completed).await;
    assert_eq!((plain.messages().len(), safe.messages().len()), (1, 2));
    assert_eq!(safe.messages()[0].message_id, safe.messages()[1].message_id);
}

#[tokio::test]
async fn recovery_is_paced() {
    let agent = Agent::holding("agent").run().await;
    let gateway = Setup::new().toml("server.shutdown_timeout = '200ms'").agent(&agent).start().await;
    let client = gateway.client("agent");
    let start =
        async |number: u32| client.wait_for(&client.start(&*number.to_string()).await.id, TaskState::Working).await;
    let tasks = join_all((0..60).map(start)).await;

    let setup = gateway.stop().await.toml("limits.recovery_rate = 30");
    let (before, restarted) = (agent.count(Operation::Subscribe), Instant::now());
    let gateway = setup.start().await;
    // A slow machine only makes this easier to meet.
    until("every task to be picked up", || {
        let picked_up = agent.count(Operation::Subscribe) - before;
        let allowed = (restarted.elapsed() + Duration::from_millis(200)).as_secs_f64() * 30.0;
        assert!(picked_up as f64 <= allowed, "{picked_up} tasks at once");
        picked_up == tasks.len()
    })
    .await;
    agent.release();
    for task in &tasks {
        gateway.client("agent").wait_for(&task.id, TaskState::Completed).await;
    }
    assert_eq!(agent.messages().len(), tasks.len());
}
