//! A caller in any dialect, which checks every reply. It is the gateway's own upstream client.

use a2a_gateway::internals::a2a::{
    Event, GetTask, Interface, ListTasks, Message, Part, Request, Response, Role, SendRequest, Subscribe, Task,
    TaskState, Text,
};
use a2a_gateway::internals::config::Config;
use a2a_gateway::internals::samples::Dialect;
use a2a_gateway::internals::upstream::{Client, Connector, Context, Events};
use anyhow::{Context as _, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use url::Url;

use crate::Bench;
use crate::identity::ADMIN_TOKEN;
use crate::server::Server;

/// How many calls are kept going, unless a row says otherwise.
pub const CALLERS: usize = 64;

pub struct Caller(Client);

impl Caller {
    /// Calls `agent` over JSON-RPC, with the token.
    pub fn of(bench: &Bench, server: &Server, agent: &str) -> Result<Self> {
        Self::new(bench, &server.url(agent), Dialect::JsonRpc, Some(&bench.identity.token))
    }

    pub fn new(bench: &Bench, url: &str, dialect: Dialect, bearer: Option<&str>) -> Result<Self> {
        let auth = bearer.map(|bearer| format!("auth.bearer = \"{bearer}\"")).unwrap_or_default();
        let ca = if url.starts_with("https") { "tls.ca = \"cert.pem\"" } else { "" };
        let config = format!("[agents.server]\nurl = \"{url}\"\n{auth}\n{ca}");
        let config = Config::parse(&config, bench.identity.directory())?;
        let (mut url, mut tenant) = (Url::parse(url)?, Text::default());
        if dialect == Dialect::Grpc {
            tenant = url.path().trim_start_matches("/agents/").into();
            url.set_path("");
        }
        let interface = Interface { url, binding: dialect.binding(), version: dialect.version(), tenant };
        Ok(Self(Connector::new("server", &config.agents["server"], &config, None)?.client(&[interface])))
    }

    async fn call(&self, request: Request) -> Result<Response> {
        Ok(self.0.call(&request, &Context::default()).await?.response)
    }

    async fn task(&self, request: Request) -> Result<Task> {
        match self.call(request).await? {
            Response::Event(Event::Task(task)) | Response::Task(task) => Ok(task),
            other => bail!("not a task: {other:?}"),
        }
    }

    /// A blocking send, which must complete. Gives the task's id.
    pub async fn send(&self, request: SendRequest) -> Result<Text> {
        let task = self.task(Request::Send(request)).await?;
        ensure!(task.status.state == TaskState::Completed && !task.artifacts.is_empty(), "ended as {:?}", task.status);
        Ok(task.id)
    }

    /// A blocking send of a small message.
    pub async fn send_small(&self) -> Result<()> {
        self.send(small()).await.map(drop)
    }

    /// Completes `count` small tasks, and gives their ids.
    pub async fn send_many(&self, count: usize) -> Result<Vec<String>> {
        stream::iter(0..count)
            .map(|_| self.send(small()))
            .buffer_unordered(CALLERS)
            .map_ok(String::from)
            .try_collect()
            .await
    }

    /// A send that returns at once.
    pub async fn start(&self, mut request: SendRequest) -> Result<Task> {
        request.configuration.return_immediately = true;
        self.task(Request::Send(request)).await
    }

    pub async fn get(&self, id: Text) -> Result<Task> {
        self.task(Request::GetTask(GetTask { id, ..GetTask::default() })).await
    }

    /// The first page of tasks, which must not be empty.
    pub async fn list(&self, status: TaskState) -> Result<()> {
        let page = self.call(Request::ListTasks(ListTasks { status, ..ListTasks::default() })).await?;
        ensure!(matches!(page, Response::Tasks(page) if !page.tasks.is_empty()), "no tasks were listed");
        Ok(())
    }

    pub async fn stream(&self, request: SendRequest) -> Result<Stream> {
        self.open(Request::SendStreaming(request)).await
    }

    /// Opens `count` streams, each of a new task.
    pub async fn stream_many(&self, count: usize) -> Result<Vec<Stream>> {
        stream::iter(0..count).map(|_| self.stream(small())).buffer_unordered(CALLERS).try_collect().await
    }

    pub async fn subscribe(&self, id: Text) -> Result<Stream> {
        self.open(Request::Subscribe(Subscribe { id, ..Subscribe::default() })).await
    }

    async fn open(&self, request: Request) -> Result<Stream> {
        let mut rest = self.0.stream(&request, &Context::default()).await?;
        let first = rest.try_next().await?.context("the stream was empty")?;
        Ok(Stream { first, rest })
    }
}

/// A stream whose first event has arrived.
pub struct Stream {
    first: Event,
    rest: Events,
}

impl Stream {
    /// Reads to the end, by which the task must have completed with `parts` parts in all.
    pub async fn finish(self, parts: usize) -> Result<()> {
        let mut events = stream::iter([Ok(self.first)]).chain(self.rest);
        let (mut state, mut seen) = (TaskState::default(), 0);
        while let Some(event) = events.try_next().await? {
            state = event.status().map_or(state, |status| status.state);
            seen += match event {
                Event::Task(task) => task.artifacts.iter().map(|artifact| artifact.parts.len()).sum(),
                Event::ArtifactUpdate(update) => update.artifact.parts.len(),
                Event::Message(_) | Event::StatusUpdate(_) => 0,
            };
        }
        ensure!(
            (state, seen) == (TaskState::Completed, parts),
            "the stream ended {state:?} with {seen} of {parts} parts"
        );
        Ok(())
    }
}

/// A new message that holds `part`.
pub fn sending(part: Part) -> SendRequest {
    Message::new(Role::User, vec![part]).into()
}

/// A new message whose request is about 300 B long.
pub fn small() -> SendRequest {
    sending(Part::text(prose(140)))
}

/// `size` bytes of random words, with a line break, which JSON has to escape, every 100 or so.
pub fn prose(size: usize) -> String {
    let character = || match fastrand::u8(..100) {
        0 => '\n',
        1..=16 => ' ',
        _ => fastrand::lowercase(),
    };
    std::iter::repeat_with(character).take(size).collect()
}

/// Reads pages that are not A2A operations: cards, and the admin listener's.
pub struct Reader(reqwest::Client);

impl Reader {
    pub fn new() -> Result<Self> {
        Ok(Self(reqwest::Client::builder().no_proxy().build()?))
    }

    pub async fn card(&self, server: &Server, agent: &str) -> Result<()> {
        Self::read(self.0.get(format!("{}/.well-known/agent-card.json", server.url(agent)))).await
    }

    pub async fn admin(&self, server: &Server, path: &str) -> Result<()> {
        Self::read(self.0.get(server.admin_url(path)?).bearer_auth(ADMIN_TOKEN)).await
    }

    async fn read(request: reqwest::RequestBuilder) -> Result<()> {
        request.send().await?.error_for_status()?.bytes().await?;
        Ok(())
    }
}
