//! Agent Cards: finding and reading them, pinning them, and publishing them.

mod command;
mod fetching;
mod pinning;
mod publishing;
mod repeats;
mod signatures;

use std::collections::HashMap;
use std::sync::Arc;

use a2a_gateway::keys::sha256;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

const WELL_KNOWN: &str = "/.well-known/agent-card.json";

/// A 1.0 card of an agent at `url`.
fn card(name: &str, url: &str) -> Value {
    json!({
        "name": name, "description": "Answers.", "version": "1.0.0", "capabilities": {},
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "answer", "name": "Answer", "description": "Answers a question.", "tags": ["qa"]}],
    })
}

/// The extension by which a card says that repeats are detected.
fn repeat_detection(callers: &str, seconds: u32) -> Value {
    json!({
        "uri": "urn:a2a-gateway:extension:repeat-detection:v1",
        "description": "A message that is sent again as it was, within the window, starts no new work.",
        "params": {"callers": callers, "windowSeconds": seconds},
    })
}

/// A web server of documents with ETags, which notes each request.
struct Site {
    url: String,
    pages: Arc<Mutex<Pages>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Pages {
    bodies: HashMap<String, (u16, String)>,
    served: Vec<(String, u16)>,
}

impl Site {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let pages = Arc::<Mutex<Pages>>::default();
        let shared = pages.clone();
        let app = axum::Router::new().fallback(async move |request: Request| shared.lock().serve(&request));
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { url, pages, _server: AbortOnDropHandle::new(server) }
    }

    /// A site with one card, at the usual place.
    async fn of(card: &Value) -> Self {
        let site = Self::start().await;
        site.show(card);
        site
    }

    fn show(&self, card: &Value) {
        self.put(WELL_KNOWN, 200, card);
    }

    fn put(&self, path: &str, status: u16, body: impl ToString) {
        self.pages.lock().bodies.insert(path.into(), (status, body.to_string()));
    }

    /// The path and status of each request so far.
    fn served(&self) -> Vec<(String, u16)> {
        self.pages.lock().served.clone()
    }

    /// Waits until a gateway has fetched, and acted on, what the site shows now.
    async fn until_seen(&self) {
        let before = self.served().len();
        let fetches = || self.served()[before..].iter().filter(|(path, _)| path == WELL_KNOWN).count();
        until("two more fetches", || fetches() >= 2).await;
    }

    /// Config for an agent `a` whose card is here and is fetched often, with more `lines` for its table.
    fn agent(&self, lines: &str) -> String {
        format!("[agents.a]\nurl = '{}'\nrefresh = '1s'\nprobe_every = 'off'\n{lines}", self.url)
    }
}

impl Pages {
    fn serve(&mut self, request: &Request) -> Response {
        let path = request.uri().path();
        let (status, body) = self.bodies.get(path).cloned().unwrap_or((404, String::new()));
        let tag = HeaderValue::try_from(format!("\"{:x?}\"", &sha256(body.as_bytes())[..8]).replace(", ", "")).unwrap();
        let status = if status == 200 && request.headers().get(IF_NONE_MATCH) == Some(&tag) { 304 } else { status };
        self.served.push((path.into(), status));
        (StatusCode::from_u16(status).unwrap(), [(ETAG, tag)], body).into_response()
    }
}

/// Waits for the agent `a` to have this standing, and gives it as the admin API shows it.
async fn until_standing(gateway: &Gateway, standing: &str) -> Value {
    gateway.admin_until("/admin/agents/a", |agent| agent["standing"] == standing).await
}

/// Waits for the published card of `a` to pass `test`.
async fn until_published(gateway: &Gateway, test: impl Fn(&Value) -> bool) -> Value {
    eventually("a change in the published card", async || Some(gateway.card("a").await.json).filter(&test)).await
}
