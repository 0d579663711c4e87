//! An A2A client that speaks any dialect and hides nothing: no retries, no fallback.

use a2a_gateway::internals::a2a::{
    CancelTask, Error, Event, GetTask, Json, ListTasks, Request, Response, SendRequest, Subscribe, Task, TaskPage,
    TaskState, Text, pb, rest, v03,
};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, Method};
use serde::Serialize;
use serde_json::Value;

use super::{Dialect, Events, IntoMessage, Reply, eventually, fetch, within};

#[derive(Clone)]
pub struct Client {
    url: String,
    dialect: Dialect,
    headers: HeaderMap,
    http1: reqwest::Client,
    http2: reqwest::Client,
}

impl Client {
    /// A 1.0 JSON-RPC client of the agent at `url`, with no credentials.
    pub fn new(url: &str) -> Self {
        let (http1, http2) = (super::http(), super::plain::builder().http2_prior_knowledge().build().unwrap());
        Self { url: url.into(), dialect: Dialect::JsonRpc, headers: HeaderMap::new(), http1, http2 }
    }

    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// Sets a header on every call, in place of any that the client would send.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        self
    }

    /// Calls with this API key or token.
    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Calls with no `Authorization` header.
    pub fn anonymous(mut self) -> Self {
        self.headers.remove(AUTHORIZATION);
        self
    }

    /// Calls through `http`, which may hold certificates.
    pub fn through(self, http: reqwest::Client) -> Self {
        Self { http1: http.clone(), http2: http, ..self }
    }

    /// Sends and waits until the task settles.
    pub async fn send(&self, message: impl IntoMessage) -> Task {
        task(self.try_send(message).await)
    }

    /// Like [`Client::send`], where an error or a bare Message is expected.
    pub async fn try_send(&self, message: impl IntoMessage) -> Result<Event, Error> {
        self.open(Request::Send(message.into_message().into())).await?.try_next().await.expect("a result")
    }

    /// Sends with `returnImmediately`.
    pub async fn start(&self, message: impl IntoMessage) -> Task {
        let mut send = SendRequest::from(message.into_message());
        send.configuration.return_immediately = true;
        task(self.stream_of(Request::Send(send)).await.try_next().await.expect("a result"))
    }

    /// Sends as a stream.
    pub async fn stream(&self, message: impl IntoMessage) -> Events {
        self.stream_of(Request::SendStreaming(message.into_message().into())).await
    }

    pub async fn subscribe(&self, id: &str) -> Events {
        self.stream_of(Request::Subscribe(Subscribe { id: id.into(), ..Default::default() })).await
    }

    pub async fn get(&self, id: &str) -> Task {
        self.try_get(id).await.expect("the task is found")
    }

    pub async fn try_get(&self, id: &str) -> Result<Task, Error> {
        self.task_of(Request::GetTask(GetTask { id: id.into(), ..Default::default() })).await
    }

    pub async fn cancel(&self, id: &str) -> Result<Task, Error> {
        self.task_of(Request::CancelTask(CancelTask { id: id.into(), ..Default::default() })).await
    }

    pub async fn list(&self, params: ListTasks) -> Result<TaskPage, Error> {
        let Response::Tasks(page) = self.call(Request::ListTasks(params)).await? else { unreachable!() };
        Ok(page)
    }

    /// Polls until the task is in `state`, and fails the test if it ends in another.
    pub async fn wait_for(&self, id: &str, state: TaskState) -> Task {
        let task = eventually(&format!("task {id} to be {state}"), async || {
            Some(self.get(id).await).filter(|task| task.status.state == state || task.status.state.is_terminal())
        })
        .await;
        assert_eq!(task.status.state, state, "{task:#?}");
        task
    }

    /// Makes any call, and gives its result; of a streaming one, the first event.
    pub async fn call(&self, request: Request) -> Result<Response, Error> {
        self.open(request).await?.next_response().await.expect("a result")
    }

    /// Makes any call, and reads up to its first result or error, which [`Events::next`] still gives.
    pub async fn open(&self, request: Request) -> Result<Events, Error> {
        let mut events = self.stream_of(request).await;
        events.peek().await.map(|()| events)
    }

    /// Makes any call, and returns as soon as the response has a head.
    pub async fn stream_of(&self, request: Request) -> Events {
        let response = within("a response", self.request(&request).send()).await.expect("the call is answered");
        Events::new(response, self.dialect, request.operation())
    }

    /// Like [`Client::stream_of`], where the gateway may be dead.
    pub async fn attempt(&self, request: &Request) -> Option<Events> {
        Some(Events::new(self.request(request).send().await.ok()?, self.dialect, request.operation()))
    }

    /// Makes a JSON-RPC call exactly as written.
    pub async fn rpc(&self, method: &str, params: Value) -> Reply {
        fetch(self.rpc_request(method, &params)).await
    }

    /// The HTTP request for a call.
    pub fn request(&self, request: &Request) -> reqwest::RequestBuilder {
        let operation = request.operation();
        match self.dialect {
            Dialect::JsonRpc => self.rpc_request(operation.name(), request),
            Dialect::V03 => self.rpc_request(v03::method(operation).expect("0.3 has it"), &v03::params(request)),
            Dialect::Rest => {
                let call = rest::Call::of(request);
                self.raw(call.method, &call.target).body(call.body)
            }
            Dialect::Grpc => {
                // As real gRPC clients do, it names the agent by tenant and not by path.
                let (origin, agent) = self.url.split_once("/agents/").unwrap_or((&self.url, ""));
                let mut request = request.clone();
                if request.tenant_mut().is_empty() {
                    *request.tenant_mut() = Text::new(agent);
                }
                let at_root = Self { url: origin.into(), ..self.clone() };
                at_root.raw(Method::POST, &pb::path(operation)).body(pb::encode_request(&request).unwrap())
            }
        }
    }

    /// A request to `path` below the agent, with the dialect's headers and no body yet.
    pub fn raw(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let (http, media_type) = match self.dialect {
            Dialect::JsonRpc | Dialect::V03 => (&self.http1, "application/json"),
            Dialect::Rest => (&self.http1, rest::MEDIA_TYPE),
            Dialect::Grpc => (&self.http2, pb::MEDIA_TYPE),
        };
        let mut request = http.request(method, format!("{}{path}", self.url)).header(CONTENT_TYPE, media_type);
        if self.dialect != Dialect::V03 {
            request = request.header("a2a-version", "1.0");
        }
        request.headers(self.headers.clone())
    }

    fn rpc_request(&self, method: &str, params: &impl Serialize) -> reqwest::RequestBuilder {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{}}}"#, Json::of(params).get());
        self.raw(Method::POST, "").body(body)
    }

    async fn task_of(&self, request: Request) -> Result<Task, Error> {
        let Response::Task(task) = self.call(request).await? else { unreachable!() };
        Ok(task)
    }
}

fn task(result: Result<Event, Error>) -> Task {
    match result {
        Ok(Event::Task(task)) => task,
        other => panic!("expected a task, got {other:#?}"),
    }
}
