//! Every operation in every dialect, and the choice among an agent's interfaces.

use a2a_gateway::internals::a2a::{
    CancelTask, Error, ErrorKind, ListPushConfigs, ListTasks, Operation, PushConfig, PushConfigId, SendRequest,
    Subscribe, TaskState, Tenant, pb,
};
use a2a_gateway::internals::tasks::CallKind;
use a2a_gateway::internals::upstream::{CallEvent, Calls};
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::wire::{self, Wire, json_reply, reply, rpc_error};
use super::*;
use crate::support::{Agent, Run, TaskExt};

#[tokio::test]
async fn every_operation_works_in_every_dialect() {
    for dialect in Dialect::ALL {
        let agent =
            Agent::holding("a").dialects(&[dialect]).push_configs().extended_card(|card| card["version"] = json!("9"));
        let agent = agent.run().await;
        let client = client(agent.url(), dialect, "");

        let mut start = SendRequest::from("hello".into_message());
        start.configuration.return_immediately = true;
        let Ok(Response::Event(Event::Task(task))) = call(&client, Request::Send(start)).await else {
            panic!("{dialect:?}")
        };
        let id = task.id;
        assert!(matches!(call(&client, get(&id)).await, Ok(Response::Task(task)) if task.id == id));
        match call(&client, Request::ListTasks(ListTasks::default())).await {
            Ok(Response::Tasks(page)) => assert_eq!(page.tasks[0].id, id),
            other => assert!(dialect == Dialect::V03 && matches!(other, Err(Failure::Unsupported(_))), "{other:?}"),
        }

        let webhook = PushConfig {
            id: "w/1".into(),
            task_id: id.clone(),
            url: "https://hook.invalid".into(),
            ..Default::default()
        };
        let name = PushConfigId { id: webhook.id.clone(), task_id: id.clone(), ..Default::default() };
        let list = Request::ListPushConfigs(ListPushConfigs { task_id: id.clone(), ..Default::default() });
        assert_eq!(
            call(&client, Request::CreatePushConfig(webhook.clone())).await,
            Ok(Response::PushConfig(webhook.clone()))
        );
        assert_eq!(
            call(&client, Request::GetPushConfig(name.clone())).await,
            Ok(Response::PushConfig(webhook.clone()))
        );
        assert!(matches!(call(&client, list).await, Ok(Response::PushConfigs(page)) if page.configs == [webhook]));
        assert_eq!(call(&client, Request::DeletePushConfig(name)).await, Ok(Response::Empty));
        let card = call(&client, Request::GetExtendedCard(Tenant::default())).await;
        assert!(matches!(card, Ok(Response::Card(card)) if card.parse::<Value>().unwrap()["version"] == "9"));

        let subscribe = Request::Subscribe(Subscribe { id: id.clone(), ..Default::default() });
        let events = client.stream(&subscribe, &Context::default()).await.unwrap();
        let canceled = call(&client, Request::CancelTask(CancelTask { id, ..Default::default() })).await;
        assert!(matches!(canceled, Ok(Response::Task(task)) if task.state() == TaskState::Canceled));
        let last = within("the end", events.collect::<Vec<_>>()).await.pop().unwrap().unwrap();
        assert_eq!(last.status().unwrap().state, TaskState::Canceled);

        agent.release();
        let last = stream(&client, "hello").await.pop().unwrap().unwrap();
        assert_eq!(last.status().unwrap().state, TaskState::Completed);
        let missing = call(&client, get("missing")).await;
        assert!(matches!(missing, Err(Failure::Refused(Error { kind: ErrorKind::TaskNotFound, .. }))), "{missing:?}");
        assert_eq!(client.refusals(), []);
    }
}

#[tokio::test]
async fn tenant_and_extensions_pass_in_every_dialect() {
    const EXTENSION: &str = "https://example.com/ext/v1";
    let agent =
        Agent::echo("a").card(|card| card["capabilities"]["extensions"] = json!([{"uri": EXTENSION}])).run().await;
    let context = Context { extensions: vec![EXTENSION.into(), "urn:unknown".into()], ..Context::default() };
    let send = SendRequest { tenant: "the caller's".into(), ..SendRequest::from("hi".into_message()) };
    for dialect in Dialect::ALL {
        let client = connector(agent.url(), "")
            .client(&[Interface { tenant: "acme".into(), ..interface(agent.url(), dialect) }]);
        assert_eq!(client.call(&Request::Send(send.clone()), &context).await.unwrap().extensions, [EXTENSION]);
        assert_eq!(
            client.stream(&Request::SendStreaming(send.clone()), &context).await.unwrap().extensions(),
            [EXTENSION]
        );
        assert_eq!(agent.received().pop().unwrap().request.tenant_mut(), "acme", "{dialect:?}");
    }
}

#[tokio::test]
async fn the_newest_version_and_a_json_binding_come_first() {
    let agent = Agent::echo("a").run().await;
    let card =
        [Dialect::V03, Dialect::Grpc, Dialect::Rest, Dialect::JsonRpc].map(|dialect| interface(agent.url(), dialect));
    for (listed, chosen) in [(4, Dialect::Rest), (2, Dialect::Grpc), (1, Dialect::V03)] {
        send(&connector(agent.url(), "").client(&card[..listed]), "hi").await.unwrap();
        assert_eq!(agent.received().pop().unwrap().dialect, chosen);
    }
}

#[tokio::test]
async fn a_dead_or_missing_interface_gives_way_to_the_next() {
    let (agent, dead) = (Agent::echo("a").run().await, Agent::echo("dead").run().await);
    dead.stop().await.unwrap();
    let missing = Wire::always(reply(404, &[], "")).await;
    let card = [
        interface(dead.url(), Dialect::JsonRpc),
        interface(&missing.url, Dialect::Rest),
        interface(agent.url(), Dialect::Grpc),
    ];
    let client = connector(agent.url(), "").client(&card);
    for _ in 0..3 {
        assert_eq!(send(&client, "hi").await.unwrap().output(), "hi");
    }
    assert_eq!((missing.seen().len(), agent.count(Operation::Send)), (1, 3));
    assert_eq!((client.current(), client.refusals()), (Some(&card[2]), vec![card[1].clone()]));
}

#[tokio::test]
async fn a_card_that_claims_the_wrong_version_still_works() {
    for (claimed, real) in [(Dialect::JsonRpc, Dialect::V03), (Dialect::V03, Dialect::JsonRpc)] {
        let agent = Agent::echo("a").dialects(&[real]).run().await;
        let (sending, streaming) = (client(agent.url(), claimed, ""), client(agent.url(), claimed, ""));
        assert_eq!(send(&sending, "hi").await.unwrap().output(), "hi");
        assert!(stream(&streaming, "hi").await.iter().all(Result::is_ok));
        assert_eq!(agent.tasks().len(), 2);
        for client in [sending, streaming] {
            assert_eq!(client.refusals(), [interface(agent.url(), claimed)]);
            assert_eq!(client.current(), Some(&interface(agent.url(), real)));
            assert!(matches!(send(&client.only(&client.interfaces()[0]), "hi").await, Err(Failure::Unsupported(_))));
        }
    }
}

#[tokio::test]
async fn an_early_server_that_calls_an_unknown_method_invalid_is_spoken_to_in_its_version() {
    let agent = Wire::answering(|request| match request.json()["method"].as_str() {
        Some("message/send") => json_reply(200, &json!({"result": {"id": "t", "status": {"state": "completed"}}})),
        _ => json_reply(200, &rpc_error(-32600, "Request payload validation error")),
    })
    .await;
    assert_eq!(send(&client(&agent.url, Dialect::JsonRpc, ""), "hi").await.unwrap().state(), TaskState::Completed);
}

#[tokio::test]
async fn lacking_one_method_does_not_discredit_an_interface() {
    let agent = Agent::echo("a").refuse(Operation::SendStreaming, ErrorKind::MethodNotFound).run().await;
    let card = Dialect::ALL.map(|dialect| interface(agent.url(), dialect));
    let client = connector(agent.url(), "").client(&card);
    assert!(matches!(stream(&client, "hi").await[..], [Err(Failure::Unsupported(_))]));
    send(&client, "hi").await.unwrap();
    assert_eq!((client.current(), client.refusals()), (Some(&card[0]), vec![]));
}

#[tokio::test]
async fn rest_keeps_the_interfaces_path_and_query_and_subscribes_by_get_if_it_must() {
    let event = json!({"task": {"id": "a/b"}});
    let stream = format!("{}data: {event}\n\n", wire::EVENT_STREAM);
    let agent = Wire::answering(
        move |request| if request.method == "POST" { reply(405, &[], "") } else { stream.clone().into() },
    )
    .await;
    let client = client(&format!("{}/v1/?key=k", agent.url), Dialect::Rest, "");
    let subscribe = Request::Subscribe(Subscribe { id: "a/b".into(), ..Default::default() });
    let first = client.stream(&subscribe, &Context::default()).await.unwrap().next().await;
    assert_eq!(first.unwrap().unwrap().ids().0, "a/b");
    assert_eq!(agent.seen()[1].target, "/v1/tasks/a%2Fb:subscribe?key=k");
}

#[tokio::test]
async fn grpc_streams_are_not_capped_by_one_connection() {
    let agent = Agent::holding("a").run().await;
    let client = client(agent.url(), Dialect::Grpc, "");
    let (request, context) = (Request::SendStreaming("hi".into_message().into()), Context::default());
    let streams = within("all streams", join_all((0..300).map(|_| client.stream(&request, &context)))).await;
    assert!(streams.iter().all(Result::is_ok));
    assert_eq!(agent.open_streams(), 300);
}

#[tokio::test]
async fn extensions_in_the_trailers_of_a_grpc_reply_count() {
    let agent = Agent::echo("a").intercept_http(|_| {
        let message = pb::encode_event(&Event::Message("hi".into_message())).unwrap();
        let trailers = [("grpc-status", "0"), ("a2a-extensions", "urn:a, urn:b")];
        let trailers =
            trailers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let body = Full::new(message).with_trailers(std::future::ready(Some(Ok(trailers))));
        Some(([("content-type", pb::MEDIA_TYPE)], Body::new(body)).into_response())
    });
    let (agent, request) = (agent.run().await, Request::Send("hi".into_message().into()));
    let answer = client(agent.url(), Dialect::Grpc, "").call(&request, &Context::default()).await;
    assert_eq!(answer.unwrap().extensions, ["urn:a", "urn:b"]);
}

#[tokio::test]
async fn a_passing_404_does_not_mark_an_interface_that_has_worked_as_refused() {
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let second_call_is_lost = move |_: &http::request::Parts| {
        let number = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        (number == 1).then(|| http::StatusCode::NOT_FOUND.into_response())
    };
    let agent = Agent::echo("a").intercept_http(second_call_is_lost).run().await;
    let interfaces = [Dialect::JsonRpc, Dialect::V03].map(|dialect| interface(agent.url(), dialect));
    let client = connector(agent.url(), "").client(&interfaces);
    for _ in 0..2 {
        assert_eq!(send(&client, "hi").await.unwrap().output(), "hi");
    }
    assert_eq!((client.refusals(), client.avoids_refusal()), (Vec::new(), false));
}

#[test]
fn a_verbatim_client_keeps_to_the_dialects_that_leave_a_message_as_it_is() {
    let url = "http://127.0.0.1:1";
    let interfaces = |dialects: &[Dialect]| Vec::from_iter(dialects.iter().map(|dialect| interface(url, *dialect)));
    let verbatim = |dialects| connector(url, "").client(&interfaces(dialects)).verbatim().map(|it| it.interfaces());
    assert_eq!(verbatim(&Dialect::ALL), Some(interfaces(&[Dialect::JsonRpc, Dialect::Rest])));
    assert_eq!(verbatim(&[Dialect::Grpc, Dialect::V03]), None);
}

#[tokio::test]
async fn equal_listings_in_flight_share_a_call_unless_their_principals_differ() {
    let agent = Agent::echo("a").run().await;
    let client = client(agent.url(), Dialect::JsonRpc, "");
    let list = async |principal: &str| {
        let (mut calls, request) = (Calls::default(), Request::ListTasks(ListTasks::default()));
        let context = Context { principal: Some(principal.into()), ..Context::default() };
        calls.start(CallKind::List, context, std::future::ready(Ok((client.clone(), request))));
        assert!(matches!(calls.next_event().await, (CallKind::List, CallEvent::Listed(_))));
    };
    join_all(["acme", "acme", "acme", "globex"].map(list)).await;
    assert_eq!(agent.count(Operation::ListTasks), 2);
    list("acme").await;
    assert_eq!(agent.count(Operation::ListTasks), 3);
}

#[tokio::test]
async fn a_listed_task_that_cannot_be_read_hides_no_other() {
    let tasks = json!([{"id": "odd", "status": 7}, {"kind": "task", "id": "plain", "status": {"state": "working"}}]);
    let page = move |_: &http::request::Parts| Some(axum::Json(json!({ "tasks": tasks })).into_response());
    let agent = Agent::echo("a").intercept_http(page).run().await;
    let page = call(&client(agent.url(), Dialect::Rest, ""), Request::ListTasks(ListTasks::default())).await;
    assert!(
        matches!(&page, Ok(Response::Tasks(page)) if page.tasks.len() == 1 && page.tasks[0].id == "plain"),
        "{page:?}"
    );
}

#[tokio::test]
async fn an_agent_that_is_down_does_not_seem_to_lack_what_only_its_older_interface_lacks() {
    let agent = Agent::echo("a").run().await;
    let interfaces = [Dialect::JsonRpc, Dialect::V03].map(|dialect| interface(agent.url(), dialect));
    let client = connector(agent.url(), "").client(&interfaces);
    agent.stop().await.unwrap();
    let failure = call(&client, Request::ListTasks(ListTasks::default())).await.unwrap_err();
    assert!(matches!(failure, Failure::NotSent { .. }), "{failure:?}");
}
