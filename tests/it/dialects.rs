//! Every dialect of caller against every dialect of agent, and how a request picks its dialect and agent.

use a2a_gateway::internals::a2a::{
    Content, Error, ErrorKind, Event, GetTask, Hidden, ListPushConfigs, ListTasks, Message, Operation, Part,
    PushConfig, PushConfigId, Request, Response, SendRequest, Subscribe, TaskState, Tenant,
};
use a2a_gateway::internals::samples::Job;
use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};

use crate::support::*;

const EXTENSION: &str = "https://extensions.example/citations/v1";
const REQUIRED: &str = "https://extensions.example/audit/v1";

/// Does what the first word of its message says.
async fn script(job: Job) {
    match job.text().as_str() {
        "chunks" => {
            job.working("writing");
            job.chunk("story", Part::text("draft"), false, false);
            job.chunk("story", Part::text("once "), false, false);
            job.chunk("story", Part::text("upon "), true, false);
            job.chunk("story", Part::text("a time"), true, true);
        }
        "ask" => job.complete(Part::text(job.ask("Which size?").await.text())),
        "auth" => job.complete(Part::text(job.require_auth("Sign in").await.text())),
        "reply" => job.reply(vec![Part::text("no task needed")]),
        "refuse" => job.error(Error::new(ErrorKind::ContentTypeNotSupported, "Only poems")),
        "fail" => job.fail("Out of ink"),
        "reject" => job.status(TaskState::Rejected, "Not today"),
        "hold" => job.hold().await,
        _ => job.artifact("result", job.message().parts.clone()),
    }
}

/// One caller and one agent, with a gateway between them.
struct Pair<'a> {
    caller: Dialect,
    speaks: Dialect,
    client: Client,
    agent: &'a Running,
}

/// Runs every scenario for one dialect of agent, from each dialect of caller.
async fn every_caller_reaches(speaks: Dialect) {
    let agent = Agent::new("poet", script)
        .dialects(&[speaks])
        .card(|card| card["capabilities"]["extensions"] = json!([{"uri": EXTENSION}]))
        .card(|card| card["defaultInputModes"] = json!(["*/*"]))
        .extended_card(|card| card["description"] = "For friends only".into())
        .run()
        .await;
    let gateway = Setup::new().agent(&agent).toml("egress.allow = ['127.0.0.1/32']").start().await;
    for caller in Dialect::ALL {
        println!("a {caller} caller and a {speaks} agent");
        let pair = Pair { caller, speaks, client: gateway.client("poet").dialect(caller), agent: &agent };
        pair.parts_pass_through().await;
        pair.chunks_stream().await;
        pair.the_agent_asks_back().await;
        pair.every_ending_arrives().await;
        pair.a_live_task_is_followed_and_canceled().await;
        pair.errors_keep_their_kind().await;
        pair.tasks_are_listed().await;
        pair.webhooks_are_managed().await;
        pair.extensions_pass_through().await;
        pair.the_extended_card_is_the_gateways().await;
    }
    assert!(agent.received().iter().all(|call| call.dialect == speaks));
}

macro_rules! agent_dialects {
    ($($test:ident: $dialect:ident,)*) => {$(
        #[tokio::test]
        async fn $test() {
            every_caller_reaches(Dialect::$dialect).await;
        }
    )*};
}

agent_dialects! {
    every_caller_reaches_a_json_rpc_agent: JsonRpc,
    every_caller_reaches_a_rest_agent: Rest,
    every_caller_reaches_a_grpc_agent: Grpc,
    every_caller_reaches_a_v03_agent: V03,
}

impl Pair<'_> {
    async fn parts_pass_through(&self) {
        let file = |content| Part { filename: "a.png".into(), media_type: "image/png".into(), ..Part::from(content) };
        // Protobuf holds every number as a double.
        let exact = ![self.caller, self.speaks].contains(&Dialect::Grpc);
        let data = if exact { r#"{"n":9007199254740993,"p":0.10}"# } else { r#"{"n":7}"# };
        let parts = vec![
            Part { metadata: Some(r#"{"lang":"de"}"#.parse().unwrap()), ..Part::text("Grüße\n世界") },
            Content::Data(data.parse().unwrap()).into(),
            Part::data(&json!(["not", "an", "object"])),
            file(Content::Raw("AAEC/w==".into())),
            file(Content::Url("https://files.example/a.png".into())),
        ];
        let task = self.client.send(parts.clone()).await;
        assert_eq!(task.state(), TaskState::Completed);
        assert_eq!(self.agent.messages().last().unwrap().parts, parts);
        assert_eq!(task.artifacts[0].parts, parts);
        assert_eq!(self.client.get(&task.id).await.artifacts, task.artifacts);
        assert_ne!(task.id, self.agent.tasks().last().unwrap().id, "the agent's own id stays hidden");
    }

    async fn chunks_stream(&self) {
        let mut events = self.client.stream("chunks").await;
        let task = events.finish().await;
        assert!(matches!(events.seen[0], Event::Task(_)), "{:?}", events.seen[0]);
        assert!(events.seen.iter().all(|event| event.ids() == (&task.id, &task.context_id)));
        assert_eq!((task.state(), task.output().as_str()), (TaskState::Completed, "once upon a time"));
        assert_eq!(self.client.get(&task.id).await.artifacts, task.artifacts);
        assert_eq!(events.last_was_final, self.caller == Dialect::V03);
        assert_eq!(events.last_id.is_some(), self.caller != Dialect::Grpc);
    }

    async fn the_agent_asks_back(&self) {
        let asked = self.client.stream("ask").await.finish().await;
        assert_eq!((asked.state(), asked.said().as_str()), (TaskState::InputRequired, "Which size?"));
        let done = self.client.send(asked.follow_up("M")).await;
        assert_eq!((&done.id, done.state(), done.output().as_str()), (&asked.id, TaskState::Completed, "M"));
        assert_eq!(done.history.iter().map(Message::text).collect::<Vec<_>>(), ["ask", "Which size?", "M"]);
        let newest = GetTask { id: done.id, history_length: Some(1), ..GetTask::default() };
        let Ok(Response::Task(newest)) = self.client.call(Request::GetTask(newest)).await else { panic!("no task") };
        assert_eq!(newest.history, done.history[2..]);

        let asked = self.client.send("auth").await;
        assert_eq!(asked.state(), TaskState::AuthRequired);
        assert_eq!(self.client.stream(asked.follow_up("signed in")).await.finish().await.output(), "signed in");
    }

    async fn every_ending_arrives(&self) {
        for (word, state, said) in
            [("fail", TaskState::Failed, "Out of ink"), ("reject", TaskState::Rejected, "Not today")]
        {
            let task = self.client.send(word).await;
            assert_eq!((task.state(), task.said().as_str()), (state, said));
        }
        let mut events = self.client.stream("reply").await;
        for reply in [self.client.try_send("reply").await.unwrap(), events.next().await] {
            assert!(matches!(&reply, Event::Message(message) if message.text() == "no task needed"), "{reply:?}");
        }
        assert_eq!(events.try_next().await, None);
    }

    async fn a_live_task_is_followed_and_canceled(&self) {
        let task = self.client.start("hold").await;
        let mut events = self.client.subscribe(&task.id).await;
        events.until(TaskState::Working).await;
        assert_eq!(self.client.cancel(&task.id).await.unwrap().state(), TaskState::Canceled);
        assert_eq!(events.finish().await.state(), TaskState::Canceled);
        assert_eq!(self.agent.tasks().last().unwrap().state(), TaskState::Canceled);
    }

    async fn errors_keep_their_kind(&self) {
        let done = self.client.send("done").await;
        let subscribe = |id: &str| Request::Subscribe(Subscribe { id: id.into(), ..Subscribe::default() });
        let send = |message: Message| SendRequest::from(message);
        for (request, kind) in [
            (Request::GetTask(GetTask { id: "absent".into(), ..GetTask::default() }), ErrorKind::TaskNotFound),
            (subscribe("absent"), ErrorKind::TaskNotFound),
            (subscribe(&done.id), ErrorKind::UnsupportedOperation),
            (Request::Send(send(done.follow_up("more"))), ErrorKind::UnsupportedOperation),
            (Request::Send(send(Vec::new().into_message())), ErrorKind::InvalidParams),
            (Request::Send(send("refuse".into_message())), ErrorKind::ContentTypeNotSupported),
            (Request::SendStreaming(send("refuse".into_message())), ErrorKind::ContentTypeNotSupported),
        ] {
            assert_eq!(self.client.call(request.clone()).await.unwrap_err().kind, kind, "{request:?}");
        }
        assert_eq!(self.client.cancel(&done.id).await.unwrap_err().kind, ErrorKind::TaskNotCancelable);
    }

    async fn tasks_are_listed(&self) {
        if self.caller == Dialect::V03 {
            return; // 0.3 has no such method.
        }
        let first = self.client.send("first").await;
        let second = Message { context_id: first.context_id.clone(), .."second".into_message() };
        let second = self.client.send(second).await;
        let query = ListTasks { context_id: first.context_id, page_size: Some(1), ..ListTasks::default() };
        let page = self.client.list(query.clone()).await.unwrap();
        assert_eq!((&page.tasks[0].id, page.total_size, page.tasks[0].artifacts.len()), (&second.id, 2, 0));
        let query = ListTasks { page_token: page.next_page_token, include_artifacts: true, ..query };
        let page = self.client.list(query).await.unwrap();
        assert_eq!((page.tasks[0].output().as_str(), page.next_page_token.as_str()), ("first", ""));
    }

    async fn webhooks_are_managed(&self) {
        let task_id = self.client.send("ask").await.id;
        let url = format!("{}/hook", self.agent.url()).into();
        let config = PushConfig {
            task_id: task_id.clone(),
            id: "hook/1".into(),
            url,
            token: Hidden("t".into()),
            ..Default::default()
        };
        let name = PushConfigId { task_id: task_id.clone(), id: config.id.clone(), ..Default::default() };
        let listed = async || {
            let list = ListPushConfigs { task_id: task_id.clone(), ..Default::default() };
            let Ok(Response::PushConfigs(page)) = self.client.call(Request::ListPushConfigs(list)).await else {
                panic!("no list")
            };
            page.configs.len()
        };
        for request in [Request::CreatePushConfig(config.clone()), Request::GetPushConfig(name.clone())] {
            let Response::PushConfig(shown) = self.client.call(request).await.unwrap() else { panic!("no config") };
            assert_eq!((&shown.task_id, &shown.id, &shown.url), (&config.task_id, &config.id, &config.url));
        }
        assert_eq!(listed().await, 1);
        assert_eq!(self.client.call(Request::DeletePushConfig(name)).await, Ok(Response::Empty));
        assert_eq!(listed().await, 0);
    }

    async fn extensions_pass_through(&self) {
        let header = self.caller.version().extensions_header();
        let client = self.client.clone().header(header, &format!("{EXTENSION}, https://extensions.example/unknown"));
        for call in [Request::Send, Request::SendStreaming] {
            let events = client.open(call("cite".into_message().into())).await.unwrap();
            // A head that a keep-alive forced out cannot name what the agent activated later.
            if events.kept_alive == Some(false) {
                assert_eq!(events.headers[header], EXTENSION);
            }
            let sent =
                self.agent.received().into_iter().rfind(|call| call.request.operation() == Operation::SendStreaming);
            let asked = sent.unwrap().headers[self.speaks.version().extensions_header()].clone();
            assert!(asked.to_str().unwrap().contains(EXTENSION));
        }
    }

    async fn the_extended_card_is_the_gateways(&self) {
        let card = self.client.call(Request::GetExtendedCard(Tenant::default())).await.unwrap();
        let Response::Card(card) = card else { panic!("no card") };
        assert!(card.get().contains("For friends only") && card.get().contains("/agents/poet"), "{card:?}");
        assert!(!card.get().contains(&self.agent.addr().to_string()), "{card:?}");
    }
}

#[tokio::test]
async fn a_required_extension_has_to_be_asked_for() {
    let require = |card: &mut Value| card["capabilities"]["extensions"] = json!([{"uri": REQUIRED, "required": true}]);
    let agent = Agent::echo("strict").card(require).run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    for dialect in Dialect::ALL {
        let client = gateway.client("strict").dialect(dialect);
        assert_eq!(client.try_send("hi").await.unwrap_err().kind, ErrorKind::ExtensionRequired, "{dialect}");
        assert_eq!(client.header(dialect.version().extensions_header(), REQUIRED).send("hi").await.output(), "hi");
    }
    assert_eq!(agent.messages().len(), 4);
}

#[tokio::test]
async fn the_version_is_negotiated() {
    use ErrorKind::{MethodNotFound, TaskNotFound, VersionNotSupported};
    let gateway = Setup::new().start().await;
    let get = GetTask { id: "absent".into(), ..GetTask::default() };
    // "Not found" shows that the call was understood.
    for (dialect, version, kind) in [
        (Dialect::JsonRpc, "1.0.1", TaskNotFound),
        (Dialect::JsonRpc, "1.1", VersionNotSupported),
        (Dialect::JsonRpc, "banana", VersionNotSupported),
        (Dialect::JsonRpc, "", MethodNotFound),
        (Dialect::V03, "", TaskNotFound),
        (Dialect::V03, "0.3.0", TaskNotFound),
        (Dialect::V03, "1.0", MethodNotFound),
        (Dialect::Rest, "", VersionNotSupported),
        (Dialect::Rest, "0.3", VersionNotSupported),
        (Dialect::Grpc, "", TaskNotFound),
        (Dialect::Grpc, "2.0", VersionNotSupported),
    ] {
        let client = gateway.client("gateway").dialect(dialect).header("a2a-version", version);
        let error = client.call(Request::GetTask(get.clone())).await.unwrap_err();
        assert_eq!(error.kind, kind, "{dialect} with {version:?}");
        assert!(kind == TaskNotFound || error.message.contains("A2A-Version"), "{error}");
    }
    let by_query = http().get(gateway.url("/tasks?A2A-Version=1.0")).bearer_auth(API_KEY);
    assert_eq!(fetch(by_query).await.json["totalSize"], 0);
}

#[tokio::test]
async fn the_path_then_the_tenant_then_the_default_picks_the_agent() {
    let named = |name: &'static str| Agent::new(name, move |job| async move { job.complete(Part::text(name)) }).run();
    let agents = join_all([named("first"), named("second")]).await;
    let gateway = Setup::new().agent(&agents[0]).agent(&agents[1]).toml("server.default_agent = 'first'").start().await;
    let answer = async |client: &Client, tenant: &str| {
        let send = SendRequest { tenant: tenant.into(), .."who?".into_message().into() };
        match client.call(Request::Send(send)).await {
            Ok(Response::Event(Event::Task(task))) => Ok(task.output()),
            other => Err(other.unwrap_err().kind),
        }
    };
    for dialect in [Dialect::JsonRpc, Dialect::Rest, Dialect::Grpc] {
        let root = Client::new(&gateway.url("")).bearer(API_KEY).dialect(dialect);
        assert_eq!(answer(&root, "").await, Ok("first".into()), "{dialect}");
        assert_eq!(answer(&root, "second").await, Ok("second".into()), "{dialect}");
        assert_eq!(answer(&root, "third").await, Err(ErrorKind::AgentNotFound), "{dialect}");
    }
    for dialect in [Dialect::JsonRpc, Dialect::Rest] {
        let slashed = Client::new(&gateway.url("/agents/second/")).bearer(API_KEY).dialect(dialect);
        assert_eq!(answer(&slashed, "").await, Ok("second".into()), "{dialect}");
        assert_eq!(answer(&slashed, "second").await, Ok("second".into()), "{dialect}");
        assert_eq!(answer(&slashed, "first").await, Err(ErrorKind::InvalidParams), "{dialect}");
    }
    let tenants = agents[1].received().into_iter().map(|mut call| call.request.tenant_mut().clone());
    assert!(tenants.into_iter().all(|tenant| tenant.is_empty()), "our tenant is not the agent's");
    assert_eq!(
        fetch(http().get(gateway.url("/.well-known/agent-card.json"))).await.json,
        gateway.card("first").await.json
    );
}

#[tokio::test]
async fn rest_answers_in_the_media_type_that_the_client_uses() {
    let gateway = Setup::new().start().await;
    for media_type in ["application/json", "application/a2a+json"] {
        let client = gateway.client("gateway").dialect(Dialect::Rest).header("content-type", media_type);
        for path in ["/tasks", "/tasks/absent"] {
            assert_eq!(fetch(client.raw(Method::GET, path)).await.header("content-type"), media_type);
        }
    }
}

#[tokio::test]
async fn cards_and_keys_are_served_for_caches() {
    let (open, inner) = (Agent::echo("open").run().await, Agent::echo("inner").run().await);
    let gateway = Setup::new()
        .agent(&open)
        .agent_with(&inner, "internal = true")
        .toml("callers.partner = { api_key = 'partner-key-0123456789abcdef', agents = ['*'] }")
        .start()
        .await;
    let get = |path: &str| http().get(gateway.url(path));

    let card = gateway.card("open").await;
    assert_eq!((card.status, card.header("cache-control")), (200, "public, max-age=60"));
    assert_eq!(fetch(get("/agents/open/.well-known/agent.json")).await.text, card.text);
    for (name, value, status) in [
        ("if-none-match", format!("\"old\", {}", card.header("etag")), 304),
        ("if-none-match", "\"old\"".into(), 200),
        ("if-modified-since", card.header("last-modified").into(), 304),
        ("if-modified-since", "Sat, 01 Jan 2000 00:00:00 GMT".into(), 200),
    ] {
        let again = fetch(get("/agents/open/.well-known/agent-card.json").header(name, &value)).await;
        assert_eq!((again.status, again.header("etag")), (status, card.header("etag")), "{name}: {value}");
    }

    let path = "/agents/inner/.well-known/agent-card.json";
    let absent = gateway.card("absent").await;
    for outsider in [get(path), get(path).bearer_auth("partner-key-0123456789abcdef")] {
        let hidden = fetch(outsider).await;
        assert_eq!((hidden.status, &hidden.text), (404, &absent.text));
    }
    let shown = fetch(get(path).bearer_auth(API_KEY)).await;
    assert_eq!((shown.status, shown.header("cache-control")), (200, "private, max-age=60"));

    let keys = fetch(get("/.well-known/jwks.json")).await;
    assert_eq!((&keys.json["keys"][0]["kty"], keys.json["keys"][0].get("d")), (&json!("EC"), None));
}
