//! An agent that has left the config gets nothing that its settings would have kept from it.

use a2a_gateway::internals::a2a::{CancelTask, Json, Operation, Part, Request, TaskState};
use serde_json::{Value, json};

use crate::support::*;

const SETTINGS: &str = "request_view = { keep = ['$.order'], text = true }\nforward_headers = ['x-partner']";

/// The ways in which the name `partner` can stop meaning that agent.
const DEPARTURES: [fn(Setup, &Running) -> Setup; 3] = [
    |setup, _| setup.without("agents.partner"),
    |setup, partner| {
        setup
            .without("agents.partner")
            .toml(&format!("agents.renamed = {{ url = '{}', probe_every = 'off' }}", partner.url()))
    },
    |setup, _| setup.without("agents.partner").toml("flows.partner.stages = [{ branches = [{ agent = 'other' }] }]"),
];

/// `partner` asks back. `other` has a header of its own, and the flow `f` calls `partner`.
async fn world() -> (Running, Running, Setup) {
    let partner = Agent::new("partner", |job| async move {
        let answer = job.ask("Which order?").await;
        job.artifact("result", answer.parts);
    });
    let (partner, other) = (partner.run().await, Agent::echo("other").run().await);
    let setup = Setup::new().agent_with(&partner, SETTINGS).agent_with(&other, "forward_headers = ['x-other']");
    (partner, other, setup.toml("flows.f.stages = [{ branches = [{ agent = 'partner' }] }]"))
}

fn client(gateway: &Gateway, agent: &str) -> Client {
    gateway.client(agent).header("x-partner", "for-partner").header("x-other", "SECRET")
}

fn answer() -> Value {
    json!({"order": 1, "card": "SECRET"})
}

fn assert_no_secret(agent: &Running) {
    for call in agent.received() {
        let seen = format!("{:?} {:?}", call.request, call.headers);
        assert!(!seen.contains("SECRET"), "{seen}");
    }
}

#[tokio::test]
async fn a_follow_up_arrives_cut_and_is_stored_cut() {
    for (depart, restart) in DEPARTURES.into_iter().flat_map(|depart| [(depart, false), (depart, true)]) {
        let (partner, _other, setup) = world().await;
        let mut gateway = setup.start().await;
        let task = client(&gateway, "partner").send("hi").await;
        gateway.reload(|setup| depart(setup.without("flows.f"), &partner)).await;
        if restart {
            gateway = gateway.stop().await.start().await;
        }
        let done = client(&gateway, "partner").send(task.follow_up(answer())).await;
        assert_eq!((done.data("result"), partner.messages().len()), (json!({"order": 1}), 2));
        assert!(!format!("{done:?}").contains("SECRET"));
        assert_no_secret(&partner);
    }
}

#[tokio::test]
async fn a_flow_passes_an_answer_on_cut() {
    for depart in DEPARTURES {
        let (partner, _other, setup) = world().await;
        let mut gateway = setup.start().await;
        let task = client(&gateway, "f").send("hi").await;
        assert_eq!(task.state(), TaskState::InputRequired);
        gateway.reload(|setup| depart(setup.without("flows.f"), &partner)).await;
        let ended = client(&gateway, "f").send(task.follow_up(answer())).await;
        assert_eq!((ended.state(), partner.messages().len()), (TaskState::Completed, 2), "{ended:#?}");
        assert_no_secret(&partner);
    }
}

#[tokio::test]
async fn a_follow_up_that_was_queued_before_the_removal_arrives_cut() {
    // With no answer to the first message yet, the second has to wait.
    let partner = Agent::new("partner", |job| async move {
        job.released().await;
        job.working("");
        job.next_message().await;
        job.complete(Part::text("both"));
    });
    let partner = partner.run().await;
    let mut gateway = Setup::new().agent_with(&partner, SETTINGS).start().await;
    let client = client(&gateway, "partner");
    let task = client.start("hi").await;
    until("the first message", || partner.messages().len() == 1).await;
    let follow_up = task.follow_up(answer());
    client.start(follow_up.clone()).await;
    gateway.reload(|setup| setup.without("agents.partner")).await;
    partner.release();
    assert_eq!(client.send(follow_up).await.state(), TaskState::Completed, "a repeat is still answered");
    assert_eq!(partner.messages()[1].parts, [Part::data(&json!({"order": 1}))]);
    assert_no_secret(&partner);
}

#[tokio::test]
async fn a_header_that_was_stored_for_one_agent_does_not_reach_the_next_of_that_name() {
    let (partner, _other, setup) = world().await;
    let mut gateway = setup.start().await;
    let task = client(&gateway, "partner").send("hi").await;
    assert!(partner.received().iter().any(|call| call.headers.contains_key("x-partner")));
    gateway.reload(|setup| setup.without("agents.partner.forward_headers")).await;
    gateway.client("partner").cancel(&task.id).await.unwrap();
    let is_cancel =
        |call: &a2a_gateway::internals::samples::Received| call.request.operation() == Operation::CancelTask;
    let cancel = eventually("the cancel", async || partner.received().into_iter().find(is_cancel)).await;
    assert!(!cancel.headers.contains_key("x-partner"));
}

#[tokio::test]
async fn a_cancel_arrives_with_its_metadata_cut() {
    for depart in DEPARTURES {
        let (partner, _other, setup) = world().await;
        let mut gateway = setup.start().await;
        let task = client(&gateway, "partner").send("hi").await;
        gateway.reload(|setup| depart(setup.without("flows.f"), &partner)).await;
        let cancel = CancelTask { id: task.id, metadata: Some(Json::of(&answer())), ..Default::default() };
        client(&gateway, "partner").call(Request::CancelTask(cancel)).await.unwrap();
        until("the cancel", || partner.tasks().iter().any(|task| task.state() == TaskState::Canceled)).await;
        assert_no_secret(&partner);
    }
}
