//! The limits of callers and agents, and that reaching one harms nobody else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use a2a_gateway::internals::a2a::ErrorKind::{RateLimited, Unavailable};
use a2a_gateway::internals::a2a::{Part, Request, SendRequest, Subscribe, TaskState};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

const LIMITED: &str = "callers.limited = { api_key = 'limited', agents = ['*'] }";

fn without_waiting() -> Request {
    let mut send = SendRequest::from("work".into_message());
    send.configuration.return_immediately = true;
    Request::Send(send)
}

#[tokio::test]
async fn a_rate_holds_on_every_binding_and_across_reloads() {
    let agent = Agent::echo("echo").run().await;
    let mut gateway = Setup::new().agent(&agent).toml(LIMITED).toml("callers.limited.rate = '4/4h'").start().await;
    let limited = gateway.client("echo").bearer("limited");
    for dialect in Dialect::ALL {
        limited.clone().dialect(dialect).send("within the burst").await;
    }
    gateway.reload(|setup| setup.toml("callers.limited.max_tasks = 5")).await;
    for dialect in Dialect::ALL {
        assert_eq!(limited.clone().dialect(dialect).try_send("one more").await.unwrap_err().kind, RateLimited);
    }
    let reply = limited.rpc("GetTask", json!({"id": "any"})).await;
    assert_eq!(reply.status, 429);
    assert!((1..=3600).contains(&reply.header("retry-after").parse::<u64>().unwrap()));
    assert_eq!(agent.messages().len(), 4);

    gateway.reload(|setup| setup.without("callers.limited.rate")).await;
    assert_eq!(limited.send("free").await.output(), "free");
}

#[tokio::test]
async fn a_stream_holds_its_place_until_the_caller_hangs_up() {
    let agent = Agent::holding("slow").run().await;
    let gateway = Setup::new().agent(&agent).toml(LIMITED).toml("callers.limited.max_streams = 1").start().await;
    let limited = gateway.client("slow").bearer("limited");
    let task = limited.start("hold").await;
    let subscribe = || Request::Subscribe(Subscribe { id: task.id.clone(), ..Default::default() });
    for dialect in Dialect::ALL {
        let client = limited.clone().dialect(dialect);
        let _open = eventually("the place to be free", async || client.open(subscribe()).await.ok()).await;
        assert_eq!(client.call(subscribe()).await.unwrap_err().kind, RateLimited);
        let refused = client.call(Request::SendStreaming("no room".into_message().into())).await;
        assert_eq!(refused.unwrap_err().kind, RateLimited);
        gateway.client("slow").stream("someone else").await.until(TaskState::Working).await;
    }
    assert!(agent.messages().iter().all(|message| message.text() != "no room"));
}

#[tokio::test]
async fn unfinished_tasks_are_limited_across_a_restart() {
    let agent = Agent::holding("slow").run().await;
    let gateway = Setup::new().agent(&agent).toml(LIMITED).toml("callers.limited.max_tasks = 2").start().await;
    let limited = gateway.client("slow").bearer("limited");
    let attempts = join_all((0..8).map(|_| limited.call(without_waiting()))).await;
    let refusals: Vec<_> = attempts.into_iter().filter_map(|attempt| Some(attempt.err()?.kind)).collect();
    assert_eq!(refusals, [RateLimited; 6]);
    let tasks = limited.list(Default::default()).await.unwrap().tasks;
    join_all(tasks.iter().map(|task| limited.wait_for(&task.id, TaskState::Working))).await;

    let gateway = gateway.stop().await.start().await;
    let limited = gateway.client("slow").bearer("limited");
    gateway.admin_until("/admin/callers", |list| list.to_string().contains(r#""tasks":2"#)).await;
    assert_eq!(limited.call(without_waiting()).await.unwrap_err().kind, RateLimited);
    limited.cancel(&tasks[0].id).await.unwrap();
    eventually("room for a task", async || limited.call(without_waiting()).await.ok()).await;
}

#[tokio::test]
async fn an_agent_gets_only_so_many_tasks_and_a_bounded_queue_waits() {
    let agent = Agent::holding("slow").run().await;
    let gateway = Setup::new().agent_with(&agent, "concurrency = 2\nqueue = 2").start().await;
    let client = gateway.client("slow");
    let mut tasks = Vec::new();
    for _ in 0..4 {
        tasks.push(client.start("work").await.id);
    }
    join_all(tasks[..2].iter().map(|id| client.wait_for(id, TaskState::Working))).await;
    assert_eq!(client.call(without_waiting()).await.unwrap_err().kind, Unavailable);
    assert_eq!(agent.messages().len(), 2);

    assert_eq!(client.cancel(&tasks.pop().unwrap()).await.unwrap().state(), TaskState::Canceled);
    agent.release();
    join_all(tasks.iter().map(|id| client.wait_for(id, TaskState::Completed))).await;
    assert_eq!(agent.messages().len(), 3, "a task canceled in the queue is never sent");
}

#[tokio::test]
async fn the_breaker_spares_a_failing_agent_and_closes_when_it_recovers() {
    let (broken, calls) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicUsize::new(0)));
    let (is_broken, counter) = (broken.clone(), calls.clone());
    let agent = Agent::echo("shaky").dialects(&[Dialect::JsonRpc]).intercept_http(move |head| {
        (head.method == Method::POST && is_broken.load(SeqCst)).then(|| {
            counter.fetch_add(1, SeqCst);
            StatusCode::BAD_GATEWAY.into_response()
        })
    });
    let agent = agent.run().await;
    let settings = "start_timeout = '100ms'\nbreaker = { failures = 3, cooldown = '1h' }";
    let mut gateway = Setup::new().agent_with(&agent, settings).start().await;
    let client = gateway.client("shaky");
    let completes =
        async || client.try_send("work").await.is_ok_and(|it| it.status().unwrap().state == TaskState::Completed);
    for _ in 0..3 {
        assert_eq!(client.send("work").await.state(), TaskState::Failed);
    }
    let calls_until_open = calls.load(SeqCst);
    for _ in 0..5 {
        assert!(client.try_send("work").await.unwrap_err().message.contains("keeps failing"));
    }
    assert_eq!(calls.load(SeqCst), calls_until_open);

    gateway.reload(|setup| setup.toml("agents.shaky.breaker.cooldown = '50ms'")).await;
    let has_let_more_through = || calls.load(SeqCst) > 2 * calls_until_open;
    eventually("trial calls", async || (!completes().await && has_let_more_through()).then_some(())).await;
    broken.store(false, SeqCst);
    eventually("the breaker to close", async || completes().await.then_some(())).await;
}

#[tokio::test]
async fn a_loop_of_gateways_and_flows_runs_out_of_hops() {
    let mut gateway = Setup::new().toml("limits.hops = 4").start().await;
    let card = Agent::echo("card").dialects(&[Dialect::JsonRpc]).run().await.card().to_string();
    let agent_at = |path: &str| {
        let endpoint = gateway.url(path);
        format!("{{ card = 'card.json', endpoint = '{endpoint}', auth.bearer = '{API_KEY}', probe_every = 'off' }}")
    };
    let loops = format!(
        "agents.itself = {}\nagents.back = {}\nflows.round.stages = [{{ branches = [{{ agent = 'back' }}] }}]",
        agent_at("/agents/itself"),
        agent_at("/agents/round")
    );
    gateway.reload(|setup| setup.file("card.json", card).toml(&loops)).await;

    for entry in ["itself", "round"] {
        let said = match gateway.client(entry).try_send("again").await {
            Ok(event) => {
                assert_eq!(event.status().unwrap().state, TaskState::Failed);
                format!("{event:?}")
            }
            Err(error) => error.message,
        };
        assert!(said.contains("passed 4 gateways"), "{said}");
        let tasks = gateway.admin_get(&format!("/admin/tasks?agent={entry}")).await;
        assert!((1..=5).contains(&tasks["tasks"].as_array().unwrap().len()), "{tasks}");
    }
}

#[tokio::test]
async fn a_task_that_outgrows_its_limit_fails_and_is_canceled_upstream() {
    let verbose = |name| {
        Agent::new(name, |job| async move {
            for n in 0..40 {
                job.chunk("report", Part::text("x".repeat(8192)), n > 0, false);
            }
            job.hang().await;
        })
    };
    let agents = [verbose("streams").run().await, verbose("polled").poll_only().run().await];
    let gateway = Setup::new().agent(&agents[0]).agent(&agents[1]).toml("limits.task = '100KiB'").start().await;
    for agent in &agents {
        let task = gateway.client(agent.name()).send("tell all").await;
        assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, "too-large"));
        assert!(task.output().len() <= 100 << 10);
        until("the cancel", || agent.tasks()[0].state() == TaskState::Canceled).await;
    }
}

#[tokio::test]
async fn a_flooding_caller_and_a_hanging_agent_leave_room_for_everyone_else() {
    let hanging = Agent::new("hanging", |job| async move { job.hang().await }).run().await;
    let echo = Agent::echo("echo").run().await;
    let setup = Setup::new().agent_with(&hanging, "concurrency = 50\nqueue = 50").agent(&echo).toml(LIMITED);
    let gateway = setup.toml("callers.limited.rate = '10/h'").start().await;
    let stuck = gateway.client("hanging");
    join_all((0..100).map(|_| stuck.start("work"))).await;
    until("the agent to be full", || hanging.messages().len() == 50).await;

    let refused = Arc::new(AtomicUsize::new(0));
    let flood = |client: Client| {
        let refused = refused.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                refused.fetch_add(client.call(without_waiting()).await.is_err().into(), SeqCst);
            }
        }))
    };
    let clients = [gateway.client("echo").bearer("limited"), gateway.client("echo").bearer("wrong"), stuck];
    let _floods: Vec<_> = clients.into_iter().cycle().take(12).map(flood).collect();
    until("the flood", || refused.load(SeqCst) > 100).await;

    let client = gateway.client("echo");
    for _ in 0..10 {
        assert_eq!(client.send("still here").await.output(), "still here");
    }
    assert!(echo.messages().len() <= 20);
}
