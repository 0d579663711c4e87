//! The client that calls agents: dialects, failures, streams, credentials, and the `send` command.

mod credentials;
mod dialects;
mod failures;
mod send;
mod streams;
mod tasks;
pub mod wire;

use std::path::Path;

use a2a_gateway::internals::a2a::{Event, Failure, GetTask, Interface, Request, Response, Task};
use a2a_gateway::internals::config::Config;
use a2a_gateway::internals::keys::GatewayKey;
use a2a_gateway::internals::upstream::{Client, Connector, Context};
use futures_util::StreamExt;
use http::HeaderMap;

use crate::support::{Dialect, IntoMessage, Running, within};

/// The connector of an agent at `url`. `settings` are more lines of its table, then other tables.
fn connector_in(dir: &Path, url: &str, settings: &str) -> Connector {
    let config = Config::parse(&format!("[agents.partner]\nurl = '{url}'\n{settings}"), dir).unwrap();
    let key = settings.contains("jwt").then(|| GatewayKey::load_or_create(&dir.join("key.pem")).unwrap());
    Connector::new("partner", &config.agents["partner"], &config, key).unwrap()
}

fn connector(url: &str, settings: &str) -> Connector {
    connector_in(Path::new("."), url, settings)
}

fn interface(url: &str, dialect: Dialect) -> Interface {
    Interface { url: url.parse().unwrap(), binding: dialect.binding(), version: dialect.version(), tenant: "".into() }
}

/// A client for an agent whose card lists only `dialect`, at `url`.
pub fn client(url: &str, dialect: Dialect, settings: &str) -> Client {
    connector(url, settings).client(&[interface(url, dialect)])
}

async fn call(client: &Client, request: Request) -> Result<Response, Failure> {
    within("an answer", client.call(&request, &Context::default())).await.map(|answer| answer.response)
}

pub async fn send(client: &Client, message: impl IntoMessage) -> Result<Task, Failure> {
    match call(client, Request::Send(message.into_message().into())).await? {
        Response::Event(Event::Task(task)) => Ok(task),
        other => panic!("expected a task, got {other:?}"),
    }
}

fn get(id: &str) -> Request {
    Request::GetTask(GetTask { id: id.into(), ..GetTask::default() })
}

/// All that a streaming send gives, the failure to open it included.
async fn stream(client: &Client, message: impl IntoMessage) -> Vec<Result<Event, Failure>> {
    let request = Request::SendStreaming(message.into_message().into());
    match within("a stream", client.stream(&request, &Context::default())).await {
        Ok(events) => within("the stream's end", events.collect()).await,
        Err(failure) => vec![Err(failure)],
    }
}

/// The headers of each send that `agent` got. A gateway also reads some tasks back, to verify them.
pub fn send_headers(agent: &Running) -> Vec<HeaderMap> {
    let sends = agent
        .received()
        .into_iter()
        .filter(|call| matches!(call.request, Request::Send(_) | Request::SendStreaming(_)));
    sends.map(|call| call.headers).collect()
}

/// A failure as `Class: text`.
pub fn described(failure: &Failure) -> String {
    let debug = format!("{failure:?}");
    format!("{}: {failure}", debug.split([' ', '(']).next().unwrap())
}
