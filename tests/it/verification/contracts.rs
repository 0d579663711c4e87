//! Skill contracts: withheld output, alarms, and known-answer probes.

use std::collections::BTreeSet;

use a2a_gateway::internals::a2a::{Event, ListTasks, PushConfig, Request, Response, SendRequest};
use a2a_gateway::internals::samples::{Job, Received};
use parking_lot::Mutex;

use super::*;

/// Gives output that breaks the schema, by the way that the message names.
async fn leak(job: Job) {
    let bad = Part::data(&json!({"sum": "LEAK"}));
    match job.text().as_str() {
        "artifact" => job.complete(bad),
        "second artifact" => {
            job.artifact("first", vec![Part::data(&json!({"sum": 1}))]);
            job.complete(bad);
        }
        "chunks" => {
            job.chunk("result", Part::text(r#"{"sum": "LEAK"#), false, false);
            job.chunk("result", Part::text(r#""}"#), true, true);
        }
        "unfinished chunks" => job.chunk("result", Part::text(r#"{"sum": "LEAK"#), false, false),
        "last message" => job.emit(job.status_event(TaskState::Completed, vec![bad])),
        "bare reply" => job.reply(vec![bad]),
        _ => job.working("nothing"),
    }
}

/// A webhook's URL, and the bodies that it has been sent.
async fn webhook() -> (String, Arc<Mutex<String>>) {
    let bodies = Arc::new(Mutex::new(String::new()));
    let sink = bodies.clone();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let receive = async move |body: String| sink.lock().push_str(&body);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    (url, bodies)
}

#[tokio::test]
async fn output_that_breaks_the_schema_is_withheld_on_every_path() {
    let agents = [Agent::new("streamed", leak).run().await, Agent::new("polled", leak).poll_only().run().await];
    let setup = Setup::new().file("sum.json", SUM_SCHEMA).toml("egress.allow = ['127.0.0.1/32']");
    let setup = agents.iter().fold(setup, |setup, agent| {
        let name = agent.name();
        setup
            .agent_with(agent, &format!("skills.{name}.output_schema = 'sum.json'"))
            .toml(&format!("flows.via-{name}.stages = [{{ branches = [{{ agent = '{name}' }}] }}]"))
    });
    let gateway = setup.start().await;
    let ways =
        ["artifact", "second artifact", "chunks", "unfinished chunks", "last message", "bare reply", "no output"];

    for (name, way) in agents.iter().flat_map(|agent| ways.map(|way| (agent.name(), way))) {
        let (client, (url, pushed)) = (gateway.client(name), webhook().await);
        let mut request = SendRequest::from(way.into_message());
        request.configuration.task_push_notification_config =
            Some(Box::new(PushConfig { url: url.into(), ..Default::default() }));
        let sent = client.call(Request::Send(request)).await;
        let Ok(Response::Event(Event::Task(task))) = sent else { panic!("{name}, {way}: {sent:?}") };
        assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, "contract-violated"), "{name}, {way}");
        until("the last notification", || pushed.lock().contains("TASK_STATE_FAILED")).await;

        let mut stream = client.stream(way).await;
        assert_eq!(stream.finish().await.state(), TaskState::Failed, "{name}, {way}");
        let flow = gateway.client(&format!("via-{name}")).send(way).await;
        assert_eq!(flow.reason(), "branches-failed", "{name}, {way}");
        let pushed = pushed.lock().clone();
        let shown = [
            ("the reply", format!("{task:?}")),
            ("GetTask", format!("{:?}", client.get(&task.id).await)),
            (
                "ListTasks",
                format!("{:?}", client.list(ListTasks { include_artifacts: true, ..Default::default() }).await),
            ),
            ("a stream", format!("{:?}", stream.seen)),
            ("a webhook", pushed),
            ("a flow", format!("{flow:?}")),
            ("the timeline", gateway.admin_get(&format!("/admin/tasks/{}", task.id)).await.to_string()),
            ("the evidence", report(&gateway, name).await.to_string()),
        ];
        for (path, text) in shown {
            assert!(!text.contains("LEAK"), "{name}, {way}: {path} shows {text}");
        }
    }
}

#[tokio::test]
async fn a_schema_binds_only_its_own_skill_and_live_tasks_can_verify_it() {
    let agent = Agent::new("two", |job| async move {
        let text = job.text();
        let (start, end) = text.split_at(1);
        job.chunk("result", Part::text(start), false, false);
        job.chunk("result", Part::text(end), true, true);
    });
    let agent =
        agent.card(|card| card["skills"] = json!([{"id": "add", "name": "add"}, {"id": "chat", "name": "chat"}]));
    let agent = agent.run().await;
    let setup = Setup::new().file("sum.json", SUM_SCHEMA).agent_with(&agent, "skills.add.output_schema = 'sum.json'");
    let gateway = setup.start().await;
    for (skill, text, state) in [
        ("add", r#"{"sum": 3}"#, TaskState::Completed),
        ("chat", "prose", TaskState::Completed),
        ("add", "prose", TaskState::Failed),
    ] {
        let mut message = text.into_message();
        message.metadata = Some(a2a_gateway::internals::a2a::Json::of(&json!({"skillId": skill})));
        let task = gateway.client("two").send(message).await;
        assert_eq!((task.state(), task.output() == text), (state, state == TaskState::Completed));
    }
    let add = claim_until(&gateway, "two", "skill:add", |claim| claim["counts"]["failed"] == 1).await;
    assert_eq!(add["verdict"], "verified");
    assert_eq!(claim(&report(&gateway, "two").await, "skill:chat")["verdict"], "untested");
}

#[tokio::test]
async fn a_caller_cannot_frame_an_agent_with_bad_input() {
    let agent = adder("adder", &Switch::default()).run().await;
    let gateway = contracted(Setup::new(), &agent, "").start().await;
    for _ in 0..10 {
        assert_eq!(gateway.client("adder").send("trap").await.reason(), "contract-violated");
    }
    let skill = verdict_becomes(&gateway, "adder", "skill:add", "verified").await;
    assert_eq!(skill["counts"], json!({"passed": 1, "failed": 10, "inconclusive": 0, "alarms": 1}));
    assert_eq!(report(&gateway, "adder").await["standing"], "active");
}

#[tokio::test]
async fn a_skill_that_goes_bad_is_alarmed_contradicted_and_restored() {
    let broken = Switch::default();
    let agent = adder("adder", &broken).run().await;
    let gateway = contracted(Setup::new(), &agent, "probe_every = '24h'").start().await;
    verdict_becomes(&gateway, "adder", "skill:add", "verified").await;

    broken.set(true);
    for _ in 0..10 {
        gateway.client("adder").send("1 2").await;
    }
    assert_eq!(verdict_becomes(&gateway, "adder", "skill:add", "contradicted").await["alarm"], true);
    let probes: BTreeSet<_> = agent.messages()[11..].iter().map(|message| message.text()).collect();
    assert_eq!(probes.len(), 6, "six attempts, each with fresh values");

    broken.set(false);
    let skill = claim(&act(&gateway, "adder", "verify").await, "skill:add").clone();
    assert_eq!((&skill["verdict"], &skill["alarm"]), (&json!("verified"), &json!(false)));
    assert_eq!(agent.messages().len(), 1 + 10 + 6 + 5);
}

#[tokio::test]
async fn a_short_outage_raises_an_alarm_and_contradicts_nothing() {
    let broken = Switch::default();
    let agent = adder("adder", &broken).run().await;
    let gateway = contracted(Setup::new(), &agent, "").start().await;
    broken.set(true);
    for _ in 0..10 {
        gateway.client("adder").send("1 2").await;
    }
    until("the second probe", || agent.messages().len() >= 12).await;
    broken.set(false);
    let skill = claim_until(&gateway, "adder", "skill:add", |claim| claim["verdict"] != "untested").await;
    assert_eq!((&skill["verdict"], &skill["counts"]["passed"]), (&json!("verified"), &json!(1)));
}

#[tokio::test]
async fn a_probe_looks_like_a_callers_send() {
    let agent = adder("adder", &Switch::default()).run().await;
    let gateway = contracted(Setup::new(), &agent, "").start().await;
    gateway.client("adder").send("Add 1 and 2").await;
    act(&gateway, "adder", "verify").await;

    let digits = regex::Regex::new("[0-9a-f]+").unwrap();
    let shape = |call: &Received| {
        let headers: BTreeSet<_> = call.headers.iter().map(|header| format!("{header:?}")).collect();
        let Request::SendStreaming(send) = &call.request else { return None };
        Some(digits.replace_all(&format!("{headers:?} {}", json!(send)), "0").into_owned())
    };
    let shapes: Vec<_> = agent.received().iter().filter_map(shape).collect();
    assert_eq!(shapes[..], [shapes[0].clone(), shapes[0].clone()]);
}

#[tokio::test]
async fn evidence_quotes_a_wrong_answer_only_if_no_view_would_hide_it() {
    for (lines, quoted) in [("", true), ("view.keep = ['$.other']", false)] {
        let agent = animals::has_a_canned_answer(true).card(|card| card["skills"][0]["id"] = "add".into()).run().await;
        let gateway = contracted(Setup::new(), &agent, lines).start().await;
        let skill = claim(&act(&gateway, NAME, "verify").await, "skill:add").clone();
        assert_eq!((&skill["verdict"], skill["evidence"][0]["seen"] == "42"), (&json!("contradicted"), quoted));
    }
}
