//! Agents that go away in the middle of a task.

use a2a_gateway::internals::a2a::{Operation, TaskState};

use crate::support::*;

#[tokio::test]
async fn an_agent_that_forgets_a_task_fails_it_with_a_reason() {
    for agent in [Agent::holding("agent"), Agent::holding("agent").poll_only()] {
        let agent = agent.run().await;
        let gateway = Setup::new().agent(&agent).start().await;
        let client = gateway.client("agent");
        let id = client.start("hello").await.id;
        client.wait_for(&id, TaskState::Working).await;

        agent.forget();
        agent.restart().await.unwrap();
        assert_eq!(client.wait_for(&id, TaskState::Failed).await.reason(), "task-lost");
        assert_eq!(agent.messages().len(), 1);
    }
}

#[tokio::test]
async fn an_agent_that_goes_down_is_waited_for_until_the_deadline() {
    let (returns, stays_away) = (Agent::holding("returns").run().await, Agent::holding("away").run().await);
    let setup = Setup::new().agent_with(&returns, "start_timeout = '1s'").agent_with(&stays_away, "deadline = '4s'");
    let gateway = setup.start().await;
    let mut ids = Vec::new();
    for agent in [&returns, &stays_away] {
        let id = gateway.client(agent.name()).start("hello").await.id;
        gateway.client(agent.name()).wait_for(&id, TaskState::Working).await;
        agent.stop().await.unwrap();
        ids.push(id);
    }
    assert_eq!(gateway.client("away").wait_for(&ids[1], TaskState::Failed).await.reason(), "deadline");

    returns.release();
    returns.restart().await.unwrap();
    assert_eq!(gateway.client("returns").wait_for(&ids[0], TaskState::Completed).await.output(), "hello");
    assert_eq!(returns.messages().len(), 1);
}

#[tokio::test]
async fn a_cancel_that_cannot_be_delivered_is_retried_across_a_restart() {
    let agent = Agent::holding("agent").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    let id = gateway.client("agent").start("hello").await.id;
    gateway.client("agent").wait_for(&id, TaskState::Working).await;

    agent.stop().await.unwrap();
    assert_eq!(gateway.client("agent").cancel(&id).await.unwrap().state(), TaskState::Working);
    let gateway = gateway.stop().await.start().await;
    assert_eq!(agent.count(Operation::CancelTask), 0);

    agent.restart().await.unwrap();
    gateway.client("agent").wait_for(&id, TaskState::Canceled).await;
    assert_eq!(agent.tasks()[0].state(), TaskState::Canceled);
}
