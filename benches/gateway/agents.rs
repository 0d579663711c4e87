//! The agents behind the server under test.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use a2a_gateway::internals::a2a::Part;
use a2a_gateway::internals::samples::{Agent, Dialect, Job, Running};
use anyhow::Result;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;
use uuid::Uuid;

/// Echoes each message at once as a completed task, and keeps nothing, so that it is cheap enough
/// to share a core with wrk. It is also the webhook, at `/hook`.
#[derive(Clone)]
pub struct InstantAgent {
    pub addr: SocketAddr,
    /// Gains a permit whenever the webhook hears that a task completed.
    pub completions: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    message: Option<Sent<'a>>,
}

#[derive(Deserialize)]
struct Sent<'a> {
    #[serde(borrow)]
    parts: &'a RawValue,
}

impl InstantAgent {
    pub async fn start() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        socket.set_nodelay(true)?;
        let listener = socket.listen(16_384)?;
        let agent = Self { addr: listener.local_addr()?, completions: Arc::new(Semaphore::new(0)) };
        let serving = agent.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let agent = serving.clone();
                tokio::spawn(async move {
                    let service = service_fn(|request| agent.respond(request));
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
                });
            }
        });
        Ok(agent)
    }

    /// The line of configuration that offers it as `name`.
    pub fn as_agent(&self, name: &str) -> String {
        format!("agents.{name}.url = \"http://{}\"\n", self.addr)
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let reply = if head.method == Method::GET {
            self.card()
        } else if head.uri == "/hook" {
            self.completions.add_permits(memchr::memmem::find(&body, b"TASK_STATE_COMPLETED").is_some().into());
            String::new()
        } else {
            answer(&serde_json::from_slice(&body)?)
        };
        Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(reply.into())?)
    }

    fn card(&self) -> String {
        let modes = ["text/plain", "application/json"];
        let url = format!("http://{}/", self.addr);
        let card = json!({
            "name": "Instant", "description": "Echoes at once.", "version": "1.0.0", "capabilities": {},
            "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "defaultInputModes": modes, "defaultOutputModes": modes,
            "skills": [{"id": "echo", "name": "Echo", "description": "Echoes.", "tags": ["echo"]}],
        });
        card.to_string()
    }
}

fn answer(Call { id, method, params }: &Call) -> String {
    let parts = params.message.as_ref().map_or(r#"[{"text":"What was sent earlier."}]"#, |sent| sent.parts.get());
    let (before, after) = match *method {
        "SendMessage" => (r#"{"task":"#, "}"),
        "GetTask" => ("", ""),
        _ => return json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32004, "message": "No"}}).to_string(),
    };
    let task = Uuid::new_v4();
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"result":{before}{{"id":"{task}","contextId":"{task}","status":{{"state":"TASK_STATE_COMPLETED"}},"artifacts":[{{"artifactId":"echo","parts":{parts}}}]}}{after}}}"#
    )
}

/// Starts a sample agent on JSON-RPC alone.
pub async fn start(agent: Agent) -> Result<Running> {
    Ok(agent.dialects(&[Dialect::JsonRpc]).start().await?)
}

/// The line of configuration that offers a sample agent under its own name.
pub fn configured(agent: &Running) -> String {
    format!("agents.{}.url = \"{}\"\n", agent.name(), agent.url())
}

/// An agent that takes `time` over each task.
pub fn taking(name: &str, time: Duration) -> Agent {
    Agent::new(name, move |job| async move {
        job.working("");
        tokio::time::sleep(time).await;
        job.complete(Part::text("Done."));
    })
}

/// Sends one artifact in `count` chunks, the size of a few words each.
pub async fn write_chunks(job: &Job, count: usize) {
    for n in 1..=count {
        job.chunk("text", Part::text("the next few words of the answer "), n > 1, n == count);
        tokio::task::yield_now().await;
    }
}
