//! Cancels and timeouts.

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{ErrorKind, Operation};

use super::*;

/// Says nothing until it is released, and then works for ever.
fn hesitant() -> Agent {
    Agent::new("a", |job| async move {
        job.released().await;
        job.working("");
        job.hang().await;
    })
}

#[tokio::test]
async fn a_cancel_before_the_task_is_named_reaches_the_agent_afterwards() {
    let stage = stage(hesitant(), "").await;
    let task = stage.client.start("hello").await;
    until("the send", || stage.agent.messages().len() == 1).await;
    assert_eq!(stage.client.cancel(&task.id).await.unwrap().state(), Submitted, "the task as it stands");

    stage.agent.release();
    assert_eq!(stage.client.wait_for(&task.id, Canceled).await.reason(), "");
    stage.agent_is(Canceled).await;
}

#[tokio::test]
async fn a_task_that_has_not_left_is_canceled_at_once() {
    let stage = stage(Agent::holding("a"), "concurrency = 1").await;
    let (first, queued) = (stage.client.start("first").await, stage.client.start("queued").await);
    assert_eq!(stage.client.cancel(&queued.id).await.unwrap().state(), Canceled);
    stage.agent.release();
    stage.client.wait_for(&first.id, Completed).await;
    stage.client.send("last").await;
    assert_eq!(texts(&stage.agent.messages()), ["first", "last"]);
}

#[tokio::test]
async fn a_refused_cancel_is_the_callers_error_and_the_task_goes_on() {
    for way in Way::WATCHED {
        let stage = way.stage(Agent::holding("a").refuse_cancel(), "").await;
        let task = stage.client.start("hello").await;
        stage.client.wait_for(&task.id, Working).await;
        // On a slow machine the caller's wait may end before the agent's word comes.
        let refusal = eventually("the refusal", async || stage.client.cancel(&task.id).await.err()).await;
        assert_eq!(refusal.kind, ErrorKind::TaskNotCancelable);
        stage.agent.release();
        assert_eq!(stage.client.wait_for(&task.id, Completed).await.output(), "hello");
    }
}

#[tokio::test]
async fn an_agent_that_is_down_is_tried_until_the_start_timeout_and_the_send_may_be_repeated() {
    let stage = stage(Agent::echo("a"), "start_timeout = '300ms'").await;
    stage.agent.stop().await.unwrap();
    let message = "hello".into_message();
    let failed = stage.client.send(message.clone()).await;
    assert_eq!((failed.state(), failed.reason().as_str()), (Failed, "unreachable"));
    let mut events = stage.client.stream("streamed").await;
    assert_eq!(events.finish().await.reason(), "unreachable");
    assert_eq!(states(&events), [Submitted, Failed]);

    stage.agent.restart().await.unwrap();
    let again = stage.client.send(message).await;
    assert!(again.id != failed.id && again.output() == "hello", "{again:?}");
}

#[tokio::test]
async fn the_deadline_fails_a_task_and_cancels_it_at_the_agent() {
    for way in Way::WATCHED {
        let stage = way.stage(Agent::holding("a"), "deadline = '1500ms'").await;
        let task = stage.client.send("hello").await;
        assert_eq!((task.state(), task.reason().as_str()), (Failed, "deadline"));
        // On a slow machine the deadline may pass before the message has left.
        until("the cancel", || stage.agent.tasks().iter().all(|task| task.state() == Canceled)).await;
        assert_eq!(stage.client.get(&task.id).await, task);
    }
}

#[tokio::test]
async fn a_task_that_is_named_after_its_deadline_is_still_canceled() {
    let stage = stage(hesitant(), "deadline = '2s'").await;
    let task = stage.client.send("hello").await;
    assert!(task.reason() == "deadline" && task.said().contains("has not answered"), "{task:?}");
    stage.agent.release();
    stage.agent_is(Canceled).await;
    let timeline = format!("/admin/tasks/{}", task.id);
    stage.gateway.admin_until(&timeline, |task| task["events"].to_string().contains("canceled")).await;
    assert_eq!(stage.client.get(&task.id).await, task);
}

#[tokio::test]
async fn a_question_that_nobody_answers_fails_the_task_and_cancels_it_at_the_agent() {
    for way in Way::ALL {
        let asking = Agent::new("a", |job| async move { drop(job.ask("Size?").await) });
        let stage = way.stage(asking, "input_timeout = '200ms'").await;
        let asked = stage.client.send("shirt").await;
        assert_eq!(asked.state(), InputRequired);
        assert_eq!(stage.client.wait_for(&asked.id, Failed).await.reason(), "input-timeout");
        stage.agent_is(Canceled).await;
        assert_eq!(stage.agent.count(Operation::CancelTask), 1);
        let late = stage.client.try_send(asked.follow_up("M")).await;
        assert_eq!(late.unwrap_err().kind, ErrorKind::UnsupportedOperation);
    }
}
