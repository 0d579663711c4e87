//! A loopback server that answers HTTP/1 requests with whatever bytes a test chooses.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// The head of an event stream that lasts until the connection closes.
pub const EVENT_STREAM: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n";

/// A request, as it came.
#[derive(Clone, Debug)]
pub struct Seen {
    /// How many came before it.
    pub index: usize,
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    /// The header's value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Takes one request per connection. It stops when dropped.
pub struct Wire {
    pub addr: SocketAddr,
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _server: AbortOnDropHandle<()>,
}

impl Wire {
    /// Hands each request, and the socket that it came on, to `handler`.
    pub async fn start<F>(handler: impl Fn(Seen, TcpStream) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let (seen, handler) = (Arc::<Mutex<Vec<Seen>>>::default(), Arc::new(handler));
        let log = seen.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut socket, _)) = listener.accept().await {
                let (log, handler) = (log.clone(), handler.clone());
                connections.spawn(async move {
                    socket.set_nodelay(true).unwrap();
                    let Some(mut request) = read(&mut socket).await else { return };
                    {
                        let mut log = log.lock();
                        request.index = log.len();
                        log.push(request.clone());
                    }
                    handler(request, socket).await;
                });
            }
        });
        Self { addr, url: format!("http://{addr}"), seen, _server: AbortOnDropHandle::new(server) }
    }

    /// Writes what `answer` gives, and closes the connection.
    pub async fn answering(answer: impl Fn(&Seen) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::start(move |request, mut socket| {
            let bytes = answer(&request);
            async move { socket.write_all(&bytes).await }
        })
        .await
    }

    /// Answers every request with `bytes`.
    pub async fn always(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self::answering(move |_| bytes.clone()).await
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }
}

async fn read(socket: &mut TcpStream) -> Option<Seen> {
    let mut lines = BufReader::new(socket).lines();
    let first = lines.next_line().await.ok()??;
    let mut words = first.split(' ').map(str::to_owned);
    let mut headers = HeaderMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.append(HeaderName::try_from(name).ok()?, value.parse().ok()?);
    }
    let length = headers.get("content-length").map_or(Some(0), |length| length.to_str().ok()?.parse().ok())?;
    let mut body = Vec::new();
    lines.into_inner().take(length).read_to_end(&mut body).await.ok()?;
    Some(Seen { index: 0, method: words.next()?, target: words.next()?, headers, body: body.into() })
}

/// A whole response. Each of `headers` is `name: value`.
pub fn reply(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let (headers, body) = (headers.iter().flat_map(|line| [line, "\r\n"]).collect::<String>(), body.as_ref());
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub fn json_reply(status: u16, body: &Value) -> Vec<u8> {
    reply(status, &["content-type: application/json"], body.to_string())
}

/// A 1.0 JSON-RPC response that holds a task in `state`, with `text` as its artifact.
pub fn task(state: &str, text: &str) -> Value {
    let artifact = json!({"artifactId": "a", "parts": [{"text": text}]});
    let task = json!({"id": "remote-task", "contextId": "remote-context", "status": {"state": state}, "artifacts": [artifact]});
    json!({"jsonrpc": "2.0", "id": 1, "result": {"task": task}})
}

pub fn completed() -> Vec<u8> {
    json_reply(200, &task("TASK_STATE_COMPLETED", "done"))
}

pub fn rpc_error(code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}})
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
