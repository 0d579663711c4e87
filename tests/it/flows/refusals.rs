//! A message that was refused reaches no agent, however often its command was posted.

use a2a_gateway::internals::a2a::{Error, ErrorKind, Request};
use http::Method;

use super::*;

/// Sends `message` while the store is stalled, for so long that the gateway posts it again.
async fn send_through_a_stall(gateway: &Gateway, agent: &str, message: a2a_gateway::internals::a2a::Message) -> Error {
    let stall = Stall::begin(gateway).await;
    let recover = async {
        let failing = async || (gateway.admin(Method::GET, "/readyz").await.status == 503).then_some(());
        eventually("the store to fail", failing).await;
        drop(stall);
    };
    let client = gateway.client(agent);
    tokio::join!(client.try_send(message), recover).0.unwrap_err()
}

/// Keeps every commit waiting until it is dropped.
struct Stall {
    _connection: rusqlite::Connection,
}

impl Stall {
    async fn begin(gateway: &Gateway) -> Self {
        let connection = rusqlite::Connection::open(gateway.setup.dir().join("gateway.db")).unwrap();
        eventually("the lock", async || connection.execute_batch("BEGIN IMMEDIATE").ok()).await;
        Self { _connection: connection }
    }
}

fn asks(name: &str, question: &'static str) -> Agent {
    Agent::new(name, move |job| async move { job.complete(Part::text(job.ask(question).await.text())) })
}

#[tokio::test]
async fn a_refused_answer_does_not_reach_the_next_question() {
    let (curious, payer) = (asks("curious", "May I round up?").run().await, asks("payer", "Pay now?").run().await);
    let quick = Agent::holding("quick").run().await;
    let flow = "flows.f.stages = [
        { branches = [{ agent = 'curious' }, { agent = 'quick' }], reduce.kind = 'first' },
        { branches = [{ agent = 'payer' }], reduce.kind = 'first' }]";
    let gateway = with(&[&curious, &quick, &payer], flow).sqlite().start().await;
    let client = gateway.client("f");
    let task = client.send("go").await;
    quick.release();
    eventually("the next question", async || (client.get(&task.id).await.said() == "Pay now?").then_some(())).await;

    let refusal = send_through_a_stall(&gateway, "f", task.follow_up("yes")).await;
    assert!(refusal.message.contains("withdrawn"), "{refusal:?}");
    assert_eq!(value(&client.send(task.follow_up("no")).await), "no");
}

#[tokio::test]
async fn a_follow_up_that_the_agent_refused_is_not_sent_again() {
    let picky = asks("picky", "Sure?").intercept(|received| async move {
        let (Request::Send(send) | Request::SendStreaming(send)) = received.request else { return None };
        (send.message.text() == "yes").then(|| Err(Error::new(ErrorKind::InvalidParams, "Not now")))
    });
    let picky = picky.run().await;
    let gateway = with(&[&picky], "").sqlite().start().await;
    let task = gateway.client("picky").send("go").await;

    assert_eq!(send_through_a_stall(&gateway, "picky", task.follow_up("yes")).await.kind, ErrorKind::InvalidParams);
    assert_eq!(gateway.client("picky").send(task.follow_up("no")).await.output(), "no");
    assert_eq!(Vec::from_iter(picky.messages().iter().map(|message| message.text())), ["go", "yes", "no"]);
}
