//! Branches that ask back.

use a2a_gateway::internals::a2a::{ErrorKind, Event};
use serde_json::json;

use super::*;

/// Asks for what its message names, and completes with the answer.
fn asker(name: &str) -> Agent {
    Agent::new(name, |job| async move {
        let answer = job.ask(&format!("Which {}?", job.text())).await;
        job.complete(Part::text(format!("{}: {}", job.text(), answer.text())));
    })
}

#[tokio::test]
async fn questions_come_one_at_a_time_while_the_others_work() {
    let (streams, polls) = (asker("streams").run().await, asker("polls").poll_only().run().await);
    let worker = Agent::holding("worker").run().await;
    let flows = "flows.inner.stages = [{ branches = [{ agent = 'polls' }], reduce.kind = 'first' }]
        flows.f.stages = [{ branches = [{ agent = 'streams', text = 'size' }, { agent = 'inner', text = 'colour' }, { agent = 'worker' }] }]";
    let gateway = with(&[&streams, &polls, &worker], flows).start().await;
    let client = gateway.client("f");

    let mut task = client.send("a shirt").await;
    worker.release();
    all_in(&worker, 1, TaskState::Completed).await;
    for _ in 0..2 {
        assert_eq!(task.state(), TaskState::InputRequired);
        let answer = if task.said() == "Which size?" { "M" } else { "red" };
        task = client.send(task.follow_up(answer)).await;
    }
    assert_eq!(value(&task), json!(["size: M", "colour: red", "a shirt"]));
    assert_eq!((streams.messages().len(), polls.messages().len()), (2, 2));
}

#[tokio::test]
async fn a_branch_may_ask_the_same_twice() {
    let agent = Agent::new("agent", |job| async move {
        let answers = [job.ask("Again?").await.text(), job.ask("Again?").await.text()];
        job.complete(Part::data(&answers));
    });
    let agent = agent.run().await;
    let gateway = with(&[&agent], "flows.f.stages = [{ branches = [{ agent = 'agent' }] }]").start().await;
    let client = gateway.client("f").dialect(Dialect::V03);
    let task = client.send("go").await;
    let task = client.send(task.follow_up("one")).await;
    assert_eq!(value(&client.send(task.follow_up("two")).await), json!([["one", "two"]]));
}

#[tokio::test]
async fn authorisation_may_be_given_without_a_message() {
    let agent = Agent::new("agent", |job| async move {
        job.status(TaskState::AuthRequired, "Sign in");
        job.released().await;
        job.complete(Part::text("done"));
    });
    let agent = agent.run().await;
    let gateway = with(&[&agent], "flows.f.stages = [{ branches = [{ agent = 'agent' }] }]").start().await;
    let task = gateway.client("f").send("go").await;
    assert_eq!((task.state(), task.said().as_str()), (TaskState::AuthRequired, "Sign in"));
    agent.release();
    assert_eq!(value(&gateway.client("f").wait_for(&task.id, TaskState::Completed).await), json!(["done"]));
}

#[tokio::test]
async fn a_message_with_no_question_open_is_refused_and_the_flow_goes_on() {
    let (asker, worker) = (asker("asker").run().await, Agent::holding("worker").run().await);
    let flow = "flows.f.stages = [{ branches = [{ agent = 'asker' }, { agent = 'worker' }], on_ask = 'fail', min_success = 1 }]";
    let gateway = with(&[&asker, &worker], flow).start().await;
    let client = gateway.client("f");
    let task = client.start("size").await;
    all_in(&asker, 1, TaskState::Canceled).await;

    assert_eq!(client.try_send(task.follow_up("M")).await.unwrap_err().kind, ErrorKind::UnsupportedOperation);
    worker.release();
    assert_eq!(value(&client.wait_for(&task.id, TaskState::Completed).await), json!(["size"]));
}

#[tokio::test]
async fn a_late_answer_does_not_go_to_the_next_question_at_any_level() {
    let (curious, quick, payer) =
        (asker("curious").run().await, Agent::holding("quick").run().await, asker("payer").run().await);
    let flows = "flows.outer.stages = [{ branches = [{ agent = 'inner' }], reduce.kind = 'first' }]
        flows.inner.stages = [
            { branches = [{ agent = 'curious', text = 'size' }, { agent = 'quick' }], reduce.kind = 'first' },
            { branches = [{ agent = 'payer', text = 'card' }], reduce.kind = 'first' }]";
    let gateway = with(&[&curious, &quick, &payer], flows).start().await;
    for flow in ["inner", "outer"] {
        quick.hold();
        let client = gateway.client(flow);
        let task = client.send("a shirt").await;
        assert_eq!(task.said(), "Which size?");
        quick.release();
        let next = async || (client.get(&task.id).await.said() == "Which card?").then_some(());
        eventually("the next question", next).await;

        match client.try_send(task.follow_up("M")).await {
            Err(refusal) => assert!(refusal.message.contains("withdrawn"), "{refusal:?}"),
            Ok(_) => assert_eq!(flow, "outer", "only the flow whose question was withdrawn refuses"),
        }
        let task = client.get(&task.id).await;
        assert_eq!((task.state(), task.said().as_str()), (TaskState::InputRequired, "Which card?"));
        assert_eq!(value(&client.send(task.follow_up("Visa")).await), "card: Visa");
    }
}

#[tokio::test]
async fn a_subscriber_sees_branches_end_while_a_question_is_open() {
    let (asker, worker) = (asker("asker").run().await, Agent::holding("worker").run().await);
    let flow = "flows.f.stages = [{ branches = [{ agent = 'asker' }, { agent = 'worker' }] }]";
    let gateway = with(&[&asker, &worker], flow).start().await;
    let client = gateway.client("f");
    let task = client.send("size").await;
    let mut events = client.subscribe(&task.id).await;
    events.next().await;
    worker.release();

    assert!(matches!(events.next().await, Event::ArtifactUpdate(_)));
    assert_eq!(events.task().said(), "Which size?");
    assert_eq!(column(&events.task(), "name"), ["worker"]);
    assert_eq!(column(&events.task(), "state"), ["completed"]);

    let mut resumed = client.stream(task.follow_up("M")).await;
    let task = resumed.finish().await;
    let said = resumed.seen.iter().filter_map(progress);
    assert_eq!(Vec::from_iter(said), ["worker: completed", "asker: completed"]);
    assert_eq!(Vec::from_iter(task.artifacts.iter().map(|it| it.name.as_str())), ["result", "branches"]);
    assert_eq!(events.finish().await.data("branches"), task.data("branches"));
}

#[tokio::test]
async fn an_answer_that_a_branch_refuses_is_refused_at_every_level_and_can_be_sent_again() {
    use a2a_gateway::internals::a2a::{Error, Request};
    let refused = std::sync::atomic::AtomicBool::new(false);
    let asker = Agent::new("asker", |job| async move { job.complete(Part::text(job.ask("Which?").await.text())) });
    let asker = asker.intercept(move |received| {
        let is_answer = matches!(&received.request, Request::SendStreaming(send) if !send.message.task_id.is_empty());
        let refuses = is_answer && !refused.swap(true, std::sync::atomic::Ordering::SeqCst);
        async move { refuses.then(|| Err(Error::invalid("Not now"))) }
    });
    let asker = asker.run().await;
    let flows = "flows.inner.stages = [{ branches = [{ agent = 'asker' }], reduce.kind = 'first' }]
        flows.f.stages = [{ branches = [{ agent = 'inner' }], reduce.kind = 'first' }]";
    let gateway = with(&[&asker], flows).start().await;
    let answer = gateway.client("f").send("go").await.follow_up("this");
    assert_eq!(gateway.client("f").try_send(answer.clone()).await.unwrap_err().message, "Not now");
    assert_eq!(value(&gateway.client("f").send(answer).await), "this");
}
