//! Grants and ownership, on every operation and binding.

use a2a_gateway::internals::a2a::ErrorKind::{self, AgentNotFound, Forbidden, TaskNotFound, Unauthenticated};
use a2a_gateway::internals::a2a::{
    CancelTask, GetTask, Json, ListPushConfigs, ListTasks, Message, Operation, Part, PushConfig, PushConfigId, Request,
    Subscribe, Task, TaskState, Tenant, v03,
};
use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::ending;
use crate::support::*;

const CALLERS: &str = "
    callers.owner = { api_key = 'owner', agents = ['desk*'] }
    callers.stranger = { api_key = 'stranger', agents = ['desk*'] }
    callers.ungranted = { api_key = 'ungranted', agents = ['des', 'other-*'] }";

/// `operation`, aimed at `task` and its webhook.
fn aimed_at(task: &Task, webhook: &PushConfig, operation: Operation) -> Request {
    let id = task.id.clone();
    let named = PushConfigId { task_id: id.clone(), id: webhook.id.clone(), ..Default::default() };
    match operation {
        Operation::Send => Request::Send(task.follow_up("yes").into()),
        Operation::SendStreaming => Request::SendStreaming(task.follow_up("yes").into()),
        Operation::GetTask => Request::GetTask(GetTask { id, ..Default::default() }),
        Operation::ListTasks => {
            Request::ListTasks(ListTasks { context_id: task.context_id.clone(), ..Default::default() })
        }
        Operation::CancelTask => Request::CancelTask(CancelTask { id, ..Default::default() }),
        Operation::Subscribe => Request::Subscribe(Subscribe { id, ..Default::default() }),
        Operation::CreatePushConfig => Request::CreatePushConfig(PushConfig { task_id: id, ..webhook.clone() }),
        Operation::GetPushConfig => Request::GetPushConfig(named),
        Operation::ListPushConfigs => Request::ListPushConfigs(ListPushConfigs { task_id: id, ..Default::default() }),
        Operation::DeletePushConfig => Request::DeletePushConfig(named),
        Operation::GetExtendedCard => Request::GetExtendedCard(Tenant::default()),
    }
}

#[tokio::test]
async fn every_operation_on_every_binding_as_owner_stranger_ungranted_and_nobody() {
    let desk = Agent::new("desk", |job| async move { drop(job.ask("Sure?").await) }).extended_card(|_| {}).run().await;
    let sink = Agent::echo("sink").intercept_http(|_| Some(Default::default())).run().await;
    let gateway = Setup::new().agent(&desk).toml(CALLERS).toml("egress.allow = ['127.0.0.1']").start().await;
    let webhook = PushConfig { id: "hook".into(), url: sink.url().into(), ..Default::default() };

    let try_as_everyone = async |dialect: Dialect, operation: Operation| {
        let case = format!("{operation:?} over {dialect:?}");
        let nobody = gateway.client("desk").dialect(dialect).anonymous();
        let [owner, stranger, ungranted] = ["owner", "stranger", "ungranted"].map(|key| nobody.clone().bearer(key));
        let task = owner.send("begin").await;
        owner.call(aimed_at(&task, &webhook, Operation::CreatePushConfig)).await.expect(&case);
        let before = owner.get(&task.id).await;
        let request = || aimed_at(&task, &webhook, operation);

        assert_eq!(nobody.call(request()).await.expect_err(&case).kind, Unauthenticated, "{case}");
        assert_eq!(ungranted.call(request()).await.expect_err(&case).kind, Forbidden, "{case}");
        let answer = stranger.call(request()).await;
        if matches!(operation, Operation::ListTasks | Operation::GetExtendedCard) {
            assert!(!Json::of(&answer.expect(&case)).get().contains(task.id.as_str()), "{case}");
        } else {
            let absent = Task { id: uuid::Uuid::now_v7().to_string().into(), ..task.clone() };
            assert_eq!(answer.as_ref().expect_err(&case).kind, TaskNotFound, "{case}");
            assert_eq!(answer, stranger.call(aimed_at(&absent, &webhook, operation)).await, "{case}");
        }

        assert_eq!(owner.get(&task.id).await, before, "{case}");
        owner.call(aimed_at(&task, &webhook, Operation::GetPushConfig)).await.expect(&case);
        let answer = Json::of(&owner.call(request()).await.expect(&case));
        let names_task = !matches!(operation, Operation::DeletePushConfig | Operation::GetExtendedCard);
        assert_eq!(answer.get().contains(task.id.as_str()), names_task, "{case}");
    };
    for dialect in Dialect::ALL {
        let operations = Operation::ALL.into_iter().filter(|it| dialect != Dialect::V03 || v03::method(*it).is_some());
        join_all(operations.map(|operation| try_as_everyone(dialect, operation))).await;
    }
}

#[tokio::test]
async fn a_task_cannot_be_read_through_another_agent_once_its_grant_is_gone() {
    let (desk, other) = (Agent::echo("desk").run().await, Agent::echo("desk-2").run().await);
    let mut gateway = Setup::new().agent(&desk).agent(&other).toml(CALLERS).start().await;
    let task = gateway.client("desk").bearer("owner").send("secret").await;
    gateway.reload(|setup| setup.toml("callers.owner.agents = ['desk-2']")).await;

    assert_eq!(gateway.client("desk").bearer("owner").try_get(&task.id).await.unwrap_err().kind, Forbidden);
    for agent in ["desk-2", "gateway"] {
        let client = gateway.client(agent).bearer("owner");
        assert_eq!(client.try_get(&task.id).await.unwrap_err().kind, TaskNotFound, "{agent}");
        assert_eq!(client.list(ListTasks::default()).await.unwrap().tasks, [], "{agent}");
    }
    // Nor does a tenant get round the grant of the path's agent.
    let by_tenant = Request::GetTask(GetTask { tenant: "desk".into(), id: task.id.clone(), ..Default::default() });
    assert!(gateway.client("desk-2").bearer("owner").call(by_tenant).await.is_err());
}

#[tokio::test]
async fn an_internal_agent_looks_absent_to_outsiders_and_discovery_keeps_to_grants() {
    let agents = join_all(["desk", "desk-supplier", "vault"].map(|name| Agent::echo(name).run())).await;
    let setup = Setup::new().agent(&agents[0]).agent_with(&agents[1], "internal = true").agent(&agents[2]);
    let gateway = setup.toml(CALLERS).start().await;

    let outsider = async |agent| gateway.client(agent).bearer("owner").try_send("hi").await.unwrap_err().kind;
    assert_eq!([outsider("desk-supplier").await, outsider("desk-absent").await], [AgentNotFound; 2]);
    let card = async |agent, key| {
        let url = gateway.url(&format!("/agents/{agent}/.well-known/agent-card.json"));
        fetch(http().get(url).bearer_auth(key)).await.status
    };
    assert_eq!(card("desk-supplier", "owner").await, card("desk-absent", "owner").await);
    assert_eq!(gateway.card("desk-supplier").await.status, gateway.card("desk-absent").await.status);
    assert_eq!(card("desk-supplier", API_KEY).await, 200);
    assert_eq!(gateway.client("desk-supplier").send("hi").await.output(), "hi");

    let builtin = gateway.client("gateway").bearer("owner");
    let found = Json::of(&builtin.try_send(json!({"discover": {}})).await.unwrap());
    assert!(found.get().contains("\"desk\""), "{found:?}");
    for hidden in ["desk-supplier", "vault"] {
        assert!(!found.get().contains(hidden), "{found:?}");
        let fan_out = vec![Part::data(&json!({"fanOut": {"branches": [{"agent": hidden}]}})), Part::text("hi")];
        let outcome = builtin.try_send(fan_out).await;
        assert!(!outcome.is_ok_and(|event| event.status().unwrap().state == TaskState::Completed));
    }
    assert_eq!((agents[1].messages().len(), agents[2].messages().len()), (1, 0));
}

#[tokio::test]
async fn streams_and_waits_end_when_access_is_lost_and_the_tasks_live_on() {
    let desk = Agent::holding("desk").run().await;
    let mut gateway = Setup::new().agent(&desk).toml(CALLERS).start().await;
    let mut bystander = gateway.client("desk").bearer("stranger").stream("hold").await;
    let owner = gateway.client("desk").bearer("owner");
    type Change = fn(Setup) -> Setup;
    let losses: [(Change, ErrorKind); 4] = [
        (|setup| setup.toml("callers.owner.agents = []"), Forbidden),
        (|setup| setup.toml("callers.owner.api_key = 'rotated'"), Unauthenticated),
        (|setup| setup.without("callers.owner"), Unauthenticated),
        (|setup| setup.toml("agents.desk.internal = true\ncallers.stranger.internal = true"), AgentNotFound),
    ];
    let mut tasks = Vec::new();
    for (lose, kind) in losses {
        let mut streams = Vec::new();
        for dialect in Dialect::ALL {
            let mut events = owner.clone().dialect(dialect).stream("hold").await;
            tasks.push(events.until(TaskState::Working).await.id);
            streams.push(events);
        }
        let (sent, waiter) = (desk.messages().len(), owner.clone());
        let waiting = tokio::spawn(async move { waiter.try_send("hold").await });
        until("the blocking send", || desk.messages().len() > sent).await;

        gateway.reload(lose).await;
        for events in &mut streams {
            assert_eq!(ending(events).await, kind);
        }
        assert_eq!(waiting.await.unwrap().unwrap_err().kind, kind);
        gateway.reload(|setup| setup.toml(CALLERS).toml("agents.desk.internal = false")).await;
    }
    desk.release();
    assert_eq!(bystander.finish().await.state(), TaskState::Completed);
    for id in tasks {
        owner.wait_for(&id, TaskState::Completed).await;
    }
}

#[tokio::test]
async fn a_suspension_ends_streams_and_outlives_a_restart() {
    let desk = Agent::holding("desk").run().await;
    let gateway = Setup::new().agent(&desk).start().await;
    let mut events = gateway.client("desk").stream("hold").await;
    let task = events.until(TaskState::Working).await;
    assert_eq!(gateway.admin(Method::POST, "/admin/callers/tester/suspend").await.status, 200);
    assert_eq!(ending(&mut events).await, Forbidden);

    let gateway = gateway.stop().await.start().await;
    assert_eq!(gateway.client("desk").try_get(&task.id).await.unwrap_err().kind, Forbidden);
    desk.release();
    assert_eq!(gateway.admin(Method::POST, "/admin/callers/tester/resume").await.status, 200);
    gateway.client("desk").wait_for(&task.id, TaskState::Completed).await;
}

#[tokio::test]
async fn a_suspension_reaches_every_replica() {
    let desk = Agent::holding("desk").run().await;
    let Some(setup) = Setup::new().agent(&desk).postgres() else { return };
    let (one, other) = (setup.clone().start().await, setup.start().await);
    let mut events = other.client("desk").stream("hold").await;
    let task = events.until(TaskState::Working).await;
    one.admin(Method::POST, "/admin/callers/tester/suspend").await;
    assert_eq!(ending(&mut events).await, Forbidden);
    other.admin(Method::POST, "/admin/callers/tester/resume").await;
    eventually("the caller to be let in", async || one.client("desk").try_get(&task.id).await.ok()).await;
}

#[tokio::test]
async fn referenced_tasks_are_checked_and_translated() {
    let (desk, other) = (Agent::echo("desk").run().await, Agent::echo("desk-2").run().await);
    let gateway = Setup::new().agent(&desk).agent(&other).toml(CALLERS).start().await;
    let owner = gateway.client("desk").bearer("owner");
    let earlier = owner.send("first").await.id;
    let remote = desk.tasks()[0].id.clone();
    let referring = |id: &str| Message { reference_task_ids: vec![id.into()], ..("again".into_message()) };

    for dialect in Dialect::ALL {
        let task = owner.clone().dialect(dialect).send(referring(&earlier)).await;
        assert_eq!(desk.messages().pop().unwrap().reference_task_ids, std::slice::from_ref(&remote));
        assert!(!Json::of(&owner.get(&task.id).await).get().contains(remote.as_str()));
    }

    let sent = desk.messages().len();
    let stranger = gateway.client("desk").bearer("stranger");
    let absent = stranger.try_send(referring(&uuid::Uuid::now_v7().to_string())).await.unwrap_err();
    for id in [&earlier, &remote] {
        assert_eq!(stranger.try_send(referring(id)).await.unwrap_err().kind, absent.kind);
    }
    assert_eq!(desk.messages().len(), sent);

    gateway.client("desk-2").bearer("owner").send(referring(&earlier)).await;
    assert!(!other.messages()[0].reference_task_ids.contains(&remote), "one agent's ids never reach another");
}

#[tokio::test]
async fn principals_that_choose_the_same_ids_share_nothing() {
    let desk = Agent::echo("desk").run().await;
    let gateway = Setup::new().agent(&desk).toml(CALLERS).start().await;
    let message = Message { context_id: "shared".into(), ..("hello".into_message()) };
    for key in ["owner", "stranger"] {
        let client = gateway.client("desk").bearer(key);
        let task = client.send(message.clone()).await;
        let page = client.list(ListTasks { context_id: "shared".into(), ..Default::default() }).await.unwrap();
        assert_eq!((page.total_size, &page.tasks[0].id), (1, &task.id));
    }
    let [first, second] = &desk.messages()[..] else { panic!("each send reaches the agent") };
    assert_ne!(first.message_id, second.message_id);
    assert_ne!(desk.tasks()[0].context_id, desk.tasks()[1].context_id);
}
