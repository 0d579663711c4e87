//! A send that repeats another, and brings a webhook.

use a2a_gateway::internals::a2a::tolerant::{self, Place};
use a2a_gateway::internals::a2a::{Message, Text, Version};

use super::*;

/// Sends `message` with a webhook at `sink`, and gives the id of its task.
async fn send(client: &Client, message: &Message, sink: &Wire) -> Text {
    let mut send = SendRequest::from(message.clone());
    send.configuration.return_immediately = true;
    send.configuration.task_push_notification_config = Some(Box::new(webhook(&sink.url)));
    match client.call(Request::Send(send)).await {
        Ok(Response::Event(Event::Task(task))) => task.id,
        other => panic!("expected a task, got {other:?}"),
    }
}

/// Waits for the notification with this index, which has to be a whole task.
async fn told(sink: &Wire, index: usize) -> Task {
    let seen = eventually("a notification", async || sink.seen().get(index).cloned()).await;
    assert_eq!(seen.header("x-a2a-notification-token"), TOKEN);
    let event = match seen.header("content-type") {
        "application/json" => tolerant::read_event(&seen.text(), Place::Top, Version::V03).unwrap().event,
        _ => serde_json::from_slice(&seen.body).unwrap(),
    };
    let Event::Task(task) = event else { panic!("expected a task, got {event:?}") };
    task
}

async fn count_webhooks(client: &Client, task_id: &Text) -> usize {
    let list = ListPushConfigs { task_id: task_id.clone(), ..Default::default() };
    let Ok(Response::PushConfigs(page)) = client.call(Request::ListPushConfigs(list)).await else { panic!("no list") };
    page.configs.len()
}

fn asking() -> Agent {
    Agent::new("a", |job| async move {
        let answer = job.ask("Which?").await;
        job.artifact("result", answer.parts);
    })
}

#[tokio::test]
async fn the_webhook_is_told_of_a_task_that_waits_or_has_ended_in_every_dialect() {
    let agent = asking().run().await;
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    for dialect in Dialect::ALL {
        let (client, first) = (gateway.client("a").dialect(dialect), "hi".into_message());
        let (task, early) = (client.send(first.clone()).await, sink().await);
        assert_eq!(send(&client, &first, &early).await, task.id);
        assert_eq!(told(&early, 0).await.said(), "Which?");

        let answer = task.follow_up("red");
        client.send(answer.clone()).await;
        deliveries(&early).await;
        for repeated in [&first, &answer] {
            let late = sink().await;
            assert_eq!(send(&client, repeated, &late).await, task.id);
            let told = told(&late, 0).await;
            assert_eq!((&told.id, told.state(), told.output()), (&task.id, TaskState::Completed, "red".into()));
        }
    }
    assert_eq!(agent.messages().len(), 2 * Dialect::ALL.len());
}

#[tokio::test]
async fn a_repeat_that_finds_no_room_still_has_its_webhook_told() {
    let (agent, sink) = (Agent::holding("a").run().await, sink().await);
    let gateway = Setup::new().agent(&agent).toml(ALLOW).toml("callers.tester.max_tasks = 1").start().await;
    let (client, message) = (gateway.client("a"), "hi".into_message());
    let task = client.start(message.clone()).await;
    client.wait_for(&task.id, TaskState::Working).await;
    assert_eq!(client.try_send("another").await.unwrap_err().kind, ErrorKind::RateLimited);

    assert_eq!(send(&client, &message, &sink).await, task.id);
    assert_eq!(told(&sink, 0).await.state(), TaskState::Working);
    agent.release();
    assert_eq!(chunks(&deliveries(&sink).await), "hi");
}

#[tokio::test]
async fn the_same_webhook_is_kept_once_and_hears_each_event_once() {
    let (agent, sink) = (Agent::holding("a").run().await, sink().await);
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    let (client, message) = (gateway.client("a"), "hi".into_message());
    let id = send(&client, &message, &sink).await;
    assert_eq!(send(&client, &message, &sink).await, id);
    agent.release();
    let seen = deliveries(&sink).await;
    assert_eq!(chunks(&seen), "hi");
    assert!(seen.iter().all(|request| request.json().get("task").is_none()));

    // No event is to come now, so a caller that waits for its webhook is told where the task stands.
    assert_eq!(send(&client, &message, &sink).await, id);
    assert_eq!(told(&sink, seen.len()).await.state(), TaskState::Completed);
    assert_eq!(count_webhooks(&client, &id).await, 1);
}

#[tokio::test]
async fn the_task_that_a_webhook_is_owed_survives_a_restart() {
    let (agent, up) = (Agent::echo("a").run().await, Arc::new(AtomicBool::new(false)));
    let accepted = Arc::new(AtomicBool::new(false));
    let sink = Wire::answering({
        let (up, accepted) = (up.clone(), accepted.clone());
        move |_| {
            let up = up.load(Ordering::Relaxed);
            accepted.fetch_or(up, Ordering::Relaxed);
            reply(if up { 200 } else { 503 }, &[], "")
        }
    })
    .await;
    let gateway = Setup::new().agent(&agent).toml(ALLOW).start().await;
    let message = "hi".into_message();
    gateway.client("a").send(message.clone()).await;
    send(&gateway.client("a"), &message, &sink).await;
    told(&sink, 0).await;
    let setup = gateway.stop().await;

    up.store(true, Ordering::Relaxed);
    let _restarted = setup.start().await;
    until("the delivery", || accepted.load(Ordering::Relaxed)).await;
    assert_eq!(told(&sink, sink.seen().len() - 1).await.output(), "hi");
}
