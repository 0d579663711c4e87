//! Oversized, endless, deep, wide and compressed input, against the real binary with 1 GiB of memory.

use std::convert::Infallible;
use std::iter;

use a2a_gateway::internals::a2a::{ErrorKind, TaskState};
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress};
use futures_util::future::join_all;
use futures_util::stream;
use http::Method;
use serde_json::Value;
use tokio::process::Command;

use crate::support::*;

const MIB: usize = 1 << 20;

/// A gateway with default limits, whose allocations fail past 1 GiB.
struct Capped {
    url: String,
    admin_url: String,
    _process: Process,
    _setup: Setup,
    _bystander: Running,
}

impl Capped {
    async fn start(setup: Setup) -> Self {
        let bystander = Agent::echo("bystander").run().await;
        let setup = setup.agent(&bystander);
        let mut command = Command::new("sh");
        command.args([
            "-c",
            r#"ulimit -d 1048576 && exec "$0" serve --config "$1""#,
            env!("CARGO_BIN_EXE_a2a-gateway"),
        ]);
        let mut process = Process::spawn(command.arg(setup.write().await).kill_on_drop(true));
        let line: Value = serde_json::from_str(&process.line_with("admin_addr").await).unwrap();
        let [url, admin_url] = ["addr", "admin_addr"].map(|field| format!("http://{}", line[field].as_str().unwrap()));
        let ready = async || (fetch(http().get(format!("{admin_url}/readyz"))).await.status == 200).then_some(());
        eventually("the gateway to be ready", ready).await;
        Self { url, admin_url, _process: process, _setup: setup, _bystander: bystander }
    }

    fn client(&self, agent: &str) -> Client {
        Client::new(&format!("{}/agents/{agent}", self.url)).bearer(API_KEY)
    }

    /// Runs `assault`, and requires that other calls succeed all the while and afterwards.
    async fn withstands<T>(&self, assault: impl Future<Output = T>) -> T {
        let bystander = self.client("bystander");
        let call = async || assert_eq!(bystander.send("still here").await.output(), "still here");
        let calls = async {
            loop {
                call().await;
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        };
        let outcome = tokio::select! { outcome = assault => outcome, () = calls => unreachable!() };
        call().await;
        outcome
    }
}

/// Bytes that are made as they are read: a start, then one chunk so many times, then an end.
#[derive(Clone)]
struct Flood {
    start: Bytes,
    chunk: Bytes,
    times: usize,
    end: &'static str,
    encoding: &'static str,
}

impl Flood {
    /// `piece`, repeated to about `mebibytes` between `start` and `end`.
    fn of(start: impl Into<Bytes>, piece: &str, mebibytes: usize, end: &'static str) -> Self {
        let chunk = piece.repeat(MIB / piece.len()).into();
        Self { start: start.into(), chunk, times: mebibytes, end, encoding: "identity" }
    }

    fn endless(start: impl Into<Bytes>, piece: &str) -> Self {
        Self::of(start, piece, usize::MAX, "")
    }

    /// The same, at a thousandth of the size. After a full flush, a block can simply be repeated.
    fn gzipped(self) -> Self {
        let deflate = |bytes: &[u8]| {
            let mut block = Vec::with_capacity(MIB);
            Compress::new(Compression::best(), false).compress_vec(bytes, &mut block, FlushCompress::Full).unwrap();
            block
        };
        let start = [b"\x1f\x8b\x08\0\0\0\0\0\0\xff", &deflate(&self.start)[..]].concat().into();
        Self { start, chunk: deflate(&self.chunk).into(), encoding: "gzip", ..self }
    }

    fn body(&self) -> Body {
        let chunks = iter::once(self.start.clone()).chain(iter::repeat_n(self.chunk.clone(), self.times));
        Body::from_stream(stream::iter(chunks.chain([self.end.into()]).map(Ok::<_, Infallible>)))
    }

    /// An agent that answers every request of this method with the flood.
    async fn agent(self, name: &str, method: Method, media_type: &'static str) -> Running {
        let agent = Agent::echo(name).dialects(&[Dialect::JsonRpc]).intercept_http(move |head| {
            let response =
                Response::builder().header("content-type", media_type).header("content-encoding", self.encoding);
            (head.method == method).then(|| response.body(self.body()).unwrap())
        });
        agent.run().await
    }

    /// Posts the flood. No reply means that the gateway hung up on a client that would not stop.
    async fn post(&self, client: &Client, path: &str) -> Option<Reply> {
        let request = client.raw(Method::POST, path).header("content-encoding", self.encoding);
        let body = reqwest::Body::wrap_stream(self.body().into_data_stream());
        let response = within("a refusal", request.body(body).send()).await.ok()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap_or_default();
        Some(Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }
}

const SEND: &str =
    r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"m","role":"ROLE_USER","#;
const TASK: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"task":{"id":"t","status":{"state":"TASK_STATE_COMPLETED"},"#;

#[tokio::test]
async fn endless_and_oversized_requests_are_refused() {
    let gateway = Capped::start(Setup::new()).await;
    let [rpc, rest, grpc] =
        [Dialect::JsonRpc, Dialect::Rest, Dialect::Grpc].map(|it| gateway.client("bystander").dialect(it));
    let text = format!(r#"{SEND}"parts":[{{"text":""#);
    let endless = Flood::endless(text.clone(), "a");
    // Together, more than the whole of its memory if each were read to its limit and kept.
    for reply in gateway.withstands(join_all((0..80).map(|_| endless.post(&rpc, "")))).await.into_iter().flatten() {
        assert!([413, 503].contains(&reply.status), "{reply:?}");
    }
    let oversized = Flood::of(text, "a", 17, r#""}]}}}"#);
    for (client, path) in [(&rpc, ""), (&rest, "/message:send")] {
        assert_eq!(gateway.withstands(oversized.post(client, path)).await.unwrap().status, 413);
    }
    let frame = Flood::of(&b"\0\xff\xff\xff\xff"[..], "a", 17, "");
    let reply = gateway.withstands(frame.post(&grpc, "/lf.a2a.v1.A2AService/SendMessage")).await.unwrap();
    assert_eq!(reply.header("grpc-status"), (ErrorKind::TooLarge.grpc_code() as i32).to_string());
}

#[tokio::test]
async fn deep_wide_and_compressed_requests_are_refused() {
    let gateway = Capped::start(Setup::new()).await;
    let client = gateway.client("bystander");
    let send = |rest: &str| format!("{SEND}{rest}");
    for flood in [
        Flood::of(send(r#""parts":[{"data":"#), "[", 15, ""),
        Flood::of(send(r#""parts":[{"data":"#), r#"{"a":"#, 15, ""),
        Flood::of(send(r#""parts":["#), r#"{"text":""},"#, 4, r#"{"text":""}]}}}"#),
        Flood::of(send(r#""parts":[{"text":""}],"#), r#""":0,"#, 4, r#""":0}}}"#),
        Flood::of(send(r#""parts":[{"text":""#), "a", 4096, "").gzipped(),
    ] {
        let reply = gateway.withstands(flood.post(&client, "")).await.unwrap();
        assert!(reply.json["error"].is_object(), "{:?}", flood.start);
    }
}

#[tokio::test]
async fn an_agent_that_floods_fails_only_its_own_task() {
    const JSON: &str = "application/json";
    const SSE: &str = "text/event-stream";
    let task = |rest: &str| format!("{TASK}{rest}");
    let padded = format!(r#"{{{}"":0}},"#, r#""":0,"#.repeat(200));
    let floods = [
        ("endless", JSON, Flood::endless(task(r#""x":""#), "a"), "too-large"),
        ("endless-line", SSE, Flood::endless("data: ", "a"), "too-large"),
        ("endless-event", SSE, Flood::endless("", &format!("data: {}\n", "a".repeat(1000))), "too-large"),
        ("compressed", JSON, Flood::endless(task(r#""x":""#), "a").gzipped(), "too-large"),
        ("compressed-line", SSE, Flood::endless("data: ", "a").gzipped(), "too-large"),
        ("deep", JSON, Flood::of(task(r#""metadata":"#), "[", 8, ""), "too-large"),
        ("wide", JSON, Flood::of(task(r#""history":["#), "{},", 4, "{}]}}}"), "invalid-response"),
        ("wide-in-depth", JSON, Flood::of(task(r#""history":["#), &padded, 4, "{}]}}}"), "invalid-response"),
    ];
    let agents = floods.iter().map(|(name, media_type, flood, _)| flood.clone().agent(name, Method::POST, media_type));
    let agents = join_all(agents).await;
    let gateway = Capped::start(agents.iter().fold(Setup::new(), Setup::agent)).await;
    for (name, .., reason) in floods {
        let task = gateway.withstands(gateway.client(name).send("hi")).await;
        assert_eq!((task.state(), task.reason().as_str()), (TaskState::Failed, reason), "{name}: {}", task.said());
    }
}

#[tokio::test]
async fn a_card_that_floods_leaves_only_its_own_agent_unreachable() {
    let floods = [
        ("endless", Flood::endless(r#"{"name":""#, "a")),
        ("compressed", Flood::endless(r#"{"name":""#, "a").gzipped()),
        ("deep", Flood::of("[".repeat(MIB / 2), "[", 0, "")),
    ];
    let agents = join_all(floods.map(|(name, flood)| flood.agent(name, Method::GET, "application/json"))).await;
    let gateway = Capped::start(agents.iter().fold(Setup::new(), Setup::agent)).await;
    for agent in &agents {
        let url = format!("{}/admin/agents/{}", gateway.admin_url, agent.name());
        let reply = gateway.withstands(fetch(http().get(url).bearer_auth(ADMIN_TOKEN))).await;
        assert_eq!(reply.json["standing"], "unreachable", "{}", reply.text);
    }
}
