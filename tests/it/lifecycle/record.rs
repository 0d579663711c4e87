//! Repeated sends, crashes, and who may still read what is on record.

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{ErrorKind, Part, PushConfig, Request};
use futures_util::future::join_all;
use http::Method;

use super::*;
use crate::upstream::wire::{Wire, reply};

#[tokio::test]
async fn a_repeated_send_gets_the_first_task_at_once_later_and_after_a_restart() {
    let Stage { agent, gateway, client } = stage(Agent::holding("a"), "").await;
    let message = "hello".into_message();
    let started = join_all((0..8).map(|_| client.start(message.clone()))).await;
    let id = &started[0].id;
    assert!(started.iter().all(|task| task.id == *id));
    let mut events = client.stream(message.clone()).await;
    events.next().await;
    agent.release();
    assert_eq!((&events.finish().await.id, events.task().output().as_str()), (id, "hello"));

    let gateway = gateway.stop().await.start().await;
    let client = gateway.client("a");
    assert_eq!(client.send(message.clone()).await, client.get(id).await);
    assert_eq!(client.stream(message).await.finish().await, client.get(id).await);
    assert_eq!(agent.messages().len(), 1);
}

#[tokio::test]
async fn the_same_message_id_with_other_content_is_a_new_message() {
    let stage = stage(Agent::echo("a"), "").await;
    let message = |text: &str| Message { message_id: "m-1".into(), ..text.into_message() };
    let with_metadata = Message { metadata: Some(r#"{"k":1}"#.parse().unwrap()), ..message("one") };
    for message in [message("one"), message("two"), with_metadata] {
        let task = stage.client.send(message.clone()).await;
        assert_eq!((task.output(), task.history[0].message_id.as_str()), (message.text(), "m-1"));
    }
    assert_eq!(stage.agent.tasks().len(), 3);
    assert!(stage.agent.messages().iter().all(|message| message.message_id.starts_with("m-1-")));
}

#[tokio::test]
async fn a_repeated_answer_does_not_answer_the_next_question() {
    let doubter = Agent::new("a", |job| async move {
        job.ask("Sure?").await;
        job.ask("Really?").await;
    });
    let stage = stage(doubter, "").await;
    let answer = stage.client.send("delete").await.follow_up("yes");
    let task = stage.client.send(answer.clone()).await;
    assert_eq!((stage.client.send(answer.clone()).await.said().as_str(), stage.agent.messages().len()), ("Really?", 2));
    assert_eq!(stage.client.send(task.follow_up("yes")).await.state(), Completed);
    assert_eq!(stage.client.send(answer).await.state(), Completed, "a repeat is no error after the end");
}

#[tokio::test]
async fn after_a_kill_finished_tasks_read_the_same_and_live_ones_finish_with_no_second_send() {
    let script = |job: a2a_gateway::internals::samples::Job| async move {
        job.chunk("story", Part::text("1"), false, false);
        match job.text().as_str() {
            "hold" => job.hold().await,
            "ask" => drop(job.ask("Sure?").await),
            _ => {}
        }
        job.chunk("story", Part::text("2"), true, true);
    };
    for mode in ["auto", "poll"] {
        let agent = Agent::new("a", script).run().await;
        let gateway = Setup::new().sqlite().agent_with(&agent, &format!("mode = '{mode}'")).spawn().await;
        let (client, hold) = (gateway.client("a"), "hold".into_message());
        let (done, asked) = (client.send("finish").await, client.send("ask").await);
        let held = client.wait_for(&client.start(hold.clone()).await.id, Working).await;

        let setup = gateway.kill().await;
        agent.release();
        let gateway = setup.spawn().await;
        let client = gateway.client("a");
        assert_eq!((client.get(&done.id).await, client.get(&asked.id).await), (done, asked.clone()));
        let repeated = client.send(hold).await;
        assert_eq!((&repeated.id, repeated.state(), repeated.output().as_str()), (&held.id, Completed, "12"));
        assert_eq!(client.send(asked.follow_up("yes")).await.output(), "12");
        assert_eq!(texts(&agent.messages()), ["finish", "ask", "hold", "yes"]);
    }
}

#[tokio::test]
async fn a_second_process_on_the_same_file_is_refused() {
    let agent = Agent::echo("a").run().await;
    let gateway = Setup::new().sqlite().agent(&agent).spawn().await;
    let second = run(command(&["serve", "--config"]).arg(gateway.setup.dir().join("gateway.toml"))).await;
    assert!(second.code == 1 && second.stderr.contains("in use by another gateway"), "{second:?}");
    assert_eq!(gateway.client("a").send("hello").await.output(), "hello");
}

#[tokio::test]
async fn a_task_that_is_erased_during_a_backup_is_not_served_from_memory() {
    let agent = Agent::echo("a").run().await;
    let gateway = Setup::new().sqlite().agent(&agent).start().await;
    let id = gateway.client("a").send("secret").await.id;
    // After a restart no driver is left, so this read is cached.
    let gateway = gateway.stop().await.spawn().await;
    gateway.client("a").get(&id).await;

    let backup = rusqlite::Connection::open(gateway.setup.dir().join("gateway.db")).unwrap();
    gateway.client("a").send("keeps the write-ahead log in use").await;
    backup.execute_batch("BEGIN; SELECT * FROM log").unwrap();
    assert_eq!(gateway.admin(Method::DELETE, &format!("/admin/tasks/{id}")).await.status, 503);
    assert_eq!(gateway.client("a").try_get(&id).await.unwrap_err().kind, ErrorKind::TaskNotFound);
}

#[tokio::test]
async fn a_webhook_gets_nothing_while_its_caller_has_no_access() {
    let (agent, sink) = (Agent::holding("a").run().await, Wire::always(reply(204, &[], "")).await);
    let mut gateway = Setup::new().agent(&agent).toml("egress.allow = ['127.0.0.1/32']").start().await;
    let client = gateway.client("a");
    let task = client.wait_for(&client.start("hello").await.id, Working).await;
    let webhook = PushConfig { task_id: task.id.clone(), url: sink.url.as_str().into(), ..PushConfig::default() };
    client.call(Request::CreatePushConfig(webhook)).await.unwrap();

    gateway.reload(|setup| setup.toml("callers.tester.agents = []")).await;
    agent.release();
    let timeline = format!("/admin/tasks/{}", task.id);
    gateway.admin_until(&timeline, |task| task.to_string().contains("may no longer call")).await;
    assert_eq!(sink.seen().len(), 0);

    gateway.reload(|setup| setup.toml("callers.tester.agents = ['a']")).await;
    until("the artifact and the end", || sink.seen().len() == 2).await;
}

#[tokio::test]
async fn a_repeat_gets_its_task_when_there_is_no_room_for_a_new_one() {
    let agent = Agent::holding("slow").run().await;
    let gateway = Setup::new().agent(&agent).toml("callers.tester.max_tasks = 1").start().await;
    let (client, message) = (gateway.client("slow"), "work".into_message());
    let first = client.start(message.clone()).await;
    assert_eq!(
        client.try_send("other work").await.unwrap_err().kind,
        a2a_gateway::internals::a2a::ErrorKind::RateLimited
    );
    assert_eq!(client.start(message).await.id, first.id);
}
