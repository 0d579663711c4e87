//! Several gateways on one PostgreSQL database.

use std::cell::Cell;

use a2a_gateway::internals::a2a::{ErrorKind, ListTasks, Part, TaskState};
use futures_util::future::join_all;
use http::Method;

use crate::support::*;

async fn pair(setup: Setup) -> (Gateway, Gateway) {
    setup.write().await;
    tokio::join!(setup.clone().start(), setup.start())
}

#[tokio::test]
async fn any_replica_reads_streams_answers_and_cancels() {
    let Some(setup) = Setup::new().postgres() else { return };
    let asking = |job: a2a_gateway::internals::samples::Job| async move {
        let answer = job.ask("Which one?").await;
        job.complete(Part::text(answer.text()));
    };
    let (asker, holder) = (Agent::new("asker", asking).run().await, Agent::holding("holder").run().await);
    let (first, second) = pair(setup.agent(&asker).agent(&holder)).await;

    let asked = first.client("asker").send("hello").await;
    assert_eq!(second.client("asker").get(&asked.id).await, asked);
    assert_eq!(second.client("asker").send(asked.follow_up("that one")).await.output(), "that one");
    assert_eq!(second.client("asker").list(ListTasks::default()).await.unwrap().total_size, 1);

    let unwanted = first.client("holder").start("unwanted").await;
    second.client("holder").wait_for(&unwanted.id, TaskState::Working).await;
    second.client("holder").cancel(&unwanted.id).await.unwrap();
    first.client("holder").wait_for(&unwanted.id, TaskState::Canceled).await;

    let watched = first.client("holder").start("watched").await;
    let mut stream = second.client("holder").subscribe(&watched.id).await;
    stream.until(TaskState::Working).await;
    holder.release();
    assert_eq!(stream.finish().await.output(), "watched");
}

#[tokio::test]
async fn a_send_repeated_on_another_replica_does_no_new_work() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agent = Agent::echo("echo").run().await;
    let (first, second) = pair(setup.agent(&agent)).await;
    let (message, clients) = ("hello".into_message(), [first.client("echo"), second.client("echo")]);
    let tasks = join_all(clients.iter().cycle().take(8).map(|client| client.send(message.clone()))).await;
    assert!(tasks.iter().all(|task| task.id == tasks[0].id && task.output() == "hello"));
    assert_eq!(agent.messages().len(), 1);
}

#[tokio::test]
async fn budgets_quarantine_and_erasure_are_shared() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agent = Agent::echo("echo").run().await;
    let (first, second) = pair(setup.agent_with(&agent, "cost = 1").toml("callers.tester.budget = 2")).await;
    let task = first.client("echo").send("one").await;
    second.client("echo").send("two").await;
    for gateway in [&first, &second] {
        assert_eq!(gateway.client("echo").stream("three").await.status, 429);
    }

    second.client("echo").get(&task.id).await;
    assert!(first.admin(Method::DELETE, &format!("/admin/tasks/{}", task.id)).await.status < 300);
    let gone = eventually("the erasure", async || second.client("echo").try_get(&task.id).await.err()).await;
    assert_eq!(gone.kind, ErrorKind::TaskNotFound);

    assert_eq!(first.admin(Method::POST, "/admin/agents/echo/quarantine").await.status, 200);
    second.admin_until("/admin/agents/echo", |agent| agent["standing"] == "quarantined").await;
}

#[tokio::test]
async fn another_replica_takes_over_from_one_that_dies_and_one_that_stalls() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agent = Agent::holding("agent").run().await;
    let setup = setup
        .agent(&agent)
        .toml("flows.twice = { deadline = '1h', stages = [{ branches = [{ agent = 'agent', repeat = 2 }] }] }");
    let (dying, mut stalling) = (setup.clone().spawn().await, setup.clone().spawn().await);
    let survivor = setup.start().await;
    let flow = dying.client("twice").start("flow").await;
    let mut stream = stalling.client("agent").stream("stalled").await;
    let stalled = stream.until(TaskState::Working).await;
    let all_at_work = |page: &serde_json::Value| page["tasks"].as_array().is_some_and(|tasks| tasks.len() == 4);
    survivor.admin_until("/admin/tasks?state=working", all_at_work).await;

    dying.kill().await;
    stalling.process().signal("STOP");
    agent.release();
    let ended = survivor.client("agent").wait_for(&stalled.id, TaskState::Completed).await;
    let flow = survivor.client("twice").wait_for(&flow.id, TaskState::Completed).await;
    assert_eq!(flow.data("result")["value"], serde_json::json!(["flow", "flow"]));
    let timeline = async || survivor.admin_get(&format!("/admin/tasks/{}", stalled.id)).await["events"].take();
    let before = timeline().await;

    // It wakes to the agent's last events, can store none of them, and serves its caller from the record.
    stalling.process().signal("CONT");
    assert_eq!(stream.finish().await.artifacts, ended.artifacts);
    let sent = async || stalling.client("agent").try_send("again").await.ok();
    eventually("the stalled replica to serve again", sent).await;
    stalling.stop().await;
    assert_eq!(timeline().await, before);
    assert_eq!(agent.messages().iter().filter(|message| message.text() != "again").count(), 3);
}

#[tokio::test]
async fn a_replica_that_slept_through_a_task_and_every_hint_tells_its_subscribers_how_it_ended() {
    let Some(setup) = Setup::new().postgres() else { return };
    let asking = |job: a2a_gateway::internals::samples::Job| async move { drop(job.ask("Sure?").await) };
    let agent = Agent::new("asker", asking).run().await;
    // In this mode a driver does not poll a task that waits for its caller, so the agent cannot wake it.
    let setup = setup.agent_with(&agent, "mode = 'blocking'");
    let (mut sleeper, other) = (setup.clone().spawn().await, setup.clone().start().await);
    let task = sleeper.client("asker").send("hello").await;
    let mut stream = sleeper.client("asker").subscribe(&task.id).await;
    stream.next().await;

    sleeper.process().signal("STOP");
    let deafen = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                  WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    crate::store::database(&setup).await.batch_execute(deafen).await.unwrap();
    let answer = task.follow_up("yes");
    eventually("the takeover", async || other.client("asker").try_send(answer.clone()).await.ok()).await;
    sleeper.process().signal("CONT");
    assert_eq!(stream.finish().await.state(), TaskState::Completed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_under_load_fails_no_task() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agent = Agent::holding("agent").poll_only().run().await;
    let setup = setup.agent(&agent).toml("server.shutdown_timeout = '50s'");
    let mut replicas = vec![setup.clone().spawn().await, setup.clone().spawn().await];
    let mut acknowledged = Vec::new();
    for _ in 0..3 {
        let (old, stopped) = (replicas.remove(0), Cell::new(false));
        let (client, sent_before) = (old.client("agent"), agent.messages().len());
        let load = async |_| {
            let mut ids = Vec::new();
            while !stopped.get() {
                let mut send = a2a_gateway::internals::a2a::SendRequest::from("hello".into_message());
                send.configuration.return_immediately = true;
                let Some(mut reply) = client.attempt(&a2a_gateway::internals::a2a::Request::Send(send)).await else {
                    break;
                };
                ids.extend(reply.try_next().await.and_then(Result::ok).map(|event| event.ids().0.clone()));
            }
            ids
        };
        let restart = async {
            until("some load", || agent.messages().len() > sent_before + 10).await;
            let setup = old.stop().await;
            stopped.set(true);
            setup.spawn().await
        };
        let (ids, new) = tokio::join!(join_all((0..4).map(load)), restart);
        acknowledged.extend(ids.concat());
        replicas.push(new);
    }

    agent.release();
    let client = replicas[0].client("agent");
    for id in &acknowledged {
        assert_eq!(client.wait_for(id, TaskState::Completed).await.output(), "hello");
    }
    let stored = async || Some(client.list(ListTasks::default()).await.unwrap().total_size as usize);
    eventually("one send for each task", async || stored().await.filter(|tasks| *tasks == agent.messages().len()))
        .await;
}
