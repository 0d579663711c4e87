//! Views, on every path by which an agent's words can leave the gateway or reach its store.

use std::sync::Arc;

use a2a_gateway::internals::a2a::{
    Content, Error, ErrorKind, Event, Json, Message, Part, PushConfig, Request, SendRequest, TaskState,
};
use a2a_gateway::internals::samples::Job;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "tok_SECRET";
const VIEW: &str = "view = { keep = ['$.orderId'], questions = true }";

fn order() -> Value {
    json!({ "orderId": 42, "paymentToken": SECRET })
}

/// Puts the secret everywhere that an agent can, then asks a question.
async fn blurt(job: Job) {
    let metadata = Some(Json::of(&order()));
    let mut progress = job.status_event(TaskState::Working, vec![Part::text(SECRET), Part::data(&order())]);
    if let Event::StatusUpdate(update) = &mut progress {
        update.metadata.clone_from(&metadata);
        update.extra.0.push(("future".into(), Json::of(SECRET)));
    }
    job.emit(progress);
    let text = order().to_string();
    let (head, tail) = text.split_at(text.len() - 14);
    job.chunk("split", Part::text(head), false, false);
    job.chunk("split", Part::text(tail), true, true);
    job.artifact("file", vec![Content::Url(format!("https://files.example/{SECRET}").into()).into()]);
    job.ask("Ship it?").await;
    job.complete(Part { metadata, ..Part::data(&order()) });
}

fn assert_clean(what: &str, shown: &str) {
    assert!(!shown.contains(SECRET), "{what}: {shown}");
}

/// A webhook on loopback, and all that it has been sent.
async fn webhook() -> (String, Arc<Mutex<String>>) {
    let pushed = Arc::new(Mutex::new(String::new()));
    let log = pushed.clone();
    let app = axum::Router::new().fallback(async move |body: String| log.lock().push_str(&body));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, app).await });
    (url, pushed)
}

async fn nothing_leaks(agent: Agent) {
    let agent = agent.run().await;
    let config = "egress.allow = ['127.0.0.1/32']\ntelemetry.level = 'debug'";
    let mut gateway = Setup::new().sqlite().agent_with(&agent, VIEW).toml(config).spawn().await;
    let client = gateway.client("shop");
    let (url, pushed) = webhook().await;

    let mut send = SendRequest::from("order".into_message());
    send.configuration.task_push_notification_config =
        Some(Box::new(PushConfig { url: url.into(), ..PushConfig::default() }));
    let mut events = client.stream_of(Request::SendStreaming(send)).await;
    let asked = events.until(TaskState::InputRequired).await;
    assert_eq!(asked.said(), "Ship it?");
    let task = client.send(asked.follow_up("yes")).await;
    assert_eq!(task.data("result"), json!({ "orderId": 42 }));
    assert_eq!(task.output(), r#"{"orderId":42}[file withheld by the gateway's view]"#);
    until("the last push", || pushed.lock().contains("TASK_STATE_COMPLETED")).await;

    let recorded = gateway.admin_get(&format!("/admin/tasks/{}", task.id)).await;
    let bytes = |field: &str| recorded[field].as_u64().unwrap_or_else(|| panic!("no {field} in {recorded}"));
    assert!(bytes("bytesBefore") > 0 && bytes("bytesAfter") > 0);
    assert_clean("the stream", &format!("{:?}", events.seen));
    assert_clean("the task", &format!("{task:?}"));
    assert_clean("the webhook", &pushed.lock());
    assert_clean("the admin API", &recorded.to_string());
    assert_clean("the evidence", &gateway.admin_get("/admin/agents/shop").await.to_string());
    assert_clean("the log", &gateway.process().printed());
    let setup = gateway.kill().await;
    let files = std::fs::read_dir(setup.dir()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let stored = String::from_utf8_lossy(&files.collect::<Vec<_>>().concat()).into_owned();
    assert!(stored.contains("Ship it?") && !stored.contains(SECRET), "the store holds the question and not the secret");
}

#[tokio::test]
async fn nothing_leaks_from_an_agent_that_streams() {
    nothing_leaks(Agent::new("shop", blurt)).await;
}

#[tokio::test]
async fn nothing_leaks_from_an_agent_that_is_polled() {
    nothing_leaks(Agent::new("shop", blurt).poll_only().dialects(&[Dialect::V03])).await;
}

#[tokio::test]
async fn bare_replies_and_errors_are_cut() {
    let agent = Agent::new("shop", |job| async move {
        match job.text().as_str() {
            "reply" => job.reply(vec![Part::data(&order())]),
            _ => job.error(Error { details: Some(Json::of(&order())), ..Error::invalid(SECRET) }),
        }
    });
    let agent = agent.run().await;
    let gateway = Setup::new().agent_with(&agent, VIEW).start().await;

    let Ok(Event::Message(reply)) = gateway.client("shop").try_send("reply").await else { panic!("a bare reply") };
    assert_eq!(reply.parts, [Part::data(&json!({ "orderId": 42 }))]);
    let error = gateway.client("shop").try_send("refuse").await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::InvalidParams);
    assert_clean("the error", &format!("{error:?}"));
    assert_clean("the tasks", &format!("{:?}", gateway.client("shop").list(Default::default()).await));
    assert!(gateway.card("shop").await.text.contains("Only these JSON fields come back: $.orderId."));
}

#[tokio::test]
async fn a_request_view_cuts_what_leaves_for_the_agent_also_from_a_flow() {
    let agent = Agent::new("shop", |job| async move { drop(job.ask("Which size?").await) }).run().await;
    let setup = Setup::new().agent_with(&agent, &format!("request_{VIEW}"));
    let gateway = setup.toml("flows.f.stages = [{ branches = [{ agent = 'shop' }] }]").start().await;
    let message =
        Message { metadata: Some(Json::of(&order())), ..vec![Part::text(SECRET), Part::data(&order())].into_message() };

    for name in ["shop", "f"] {
        let task = gateway.client(name).send(message.clone()).await;
        gateway.client(name).send(task.follow_up(vec![Part::text("M"), Part::data(&order())])).await;
        let sent = agent.messages();
        let [.., first, answer] = &sent[..] else { panic!("two messages") };
        assert_eq!(first.parts[1], Part::data(&json!({ "orderId": 42 })));
        assert_eq!(answer.text(), "M");
        assert_clean("the messages", &format!("{sent:?}"));
    }
}

#[tokio::test]
async fn branches_are_reduced_under_their_agents_view_and_shown_under_the_flows() {
    let (shop, supplier) =
        (Agent::new("shop", |job| async move { job.complete(Part::data(&order())) }), Agent::echo("supplier"));
    let (shop, supplier) = (shop.run().await, supplier.run().await);
    let flows = "flows.plain.stages = [{ branches = [{ agent = 'shop' }] }]
        flows.cut = { view.keep = ['$.orderId'], stages = [{ branches = [{ agent = 'supplier' }], reduce.kind = 'first' }] }
        flows.tie = { view.keep = ['$.tally[*].votes'], stages = [{ branches = [{ agent = 'supplier' }, { agent = 'shop' }], reduce.kind = 'majority' }] }";
    let gateway = Setup::new().agent_with(&shop, VIEW).agent(&supplier).toml(flows).start().await;
    assert_eq!(gateway.client("plain").send("go").await.data("result"), json!({ "value": [{ "orderId": 42 }] }));

    let mut cut = gateway.client("cut").stream(order()).await;
    assert_eq!(cut.finish().await.data("result"), json!({ "value": { "orderId": 42 } }));
    let mut tie = gateway.client("tie").stream(order()).await;
    let tally = tie.finish().await.status.message.unwrap().parts.pop();
    assert_eq!(tally, Some(Part::data(&json!({ "tally": [{ "votes": 1 }, { "votes": 1 }] }))));
    // The first event is the task, whose history holds the caller's own message.
    let shown = format!("{:?}", (&cut.seen[1..], &tie.seen[1..]));
    assert_clean("the flows", &shown);
    assert!(!shown.contains("supplier"), "{shown}");
}
