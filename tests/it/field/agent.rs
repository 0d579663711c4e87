//! An agent that says exactly what a test tells it to, in any mix of the two versions.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Stand for the agent's ids in a script, which is written in 1.0.
pub const TASK: &str = "<task>";
pub const CONTEXT: &str = "<context>";
/// Stands for the id of the message that the agent got.
pub const MESSAGE: &str = "<message>";
/// Each id that the agent makes begins so.
pub const PRIVATE: &str = "private-";

/// One step of a stream.
#[derive(Clone, Debug)]
pub enum Step {
    Event(Value),
    Error(i32, &'static str),
    Pause(u64),
    /// The stream stays open for good.
    Hang,
}

/// What the agent says to each send, and then about its task.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// A plain send gets the first event alone.
    pub stream: Vec<Step>,
    /// What GetTask answers. Without it, the agent has no such method.
    pub record: Option<Value>,
    /// The script for a message that names a task.
    pub follow_up: Option<Box<Script>>,
    /// What GetTask answers once a stream has been closed before its end.
    pub after_hang_up: Option<Value>,
}

/// How it writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The version on its card, and of its method names.
    pub old_card: bool,
    pub rest: bool,
    pub cannot_stream: bool,
    pub unwrapped: bool,
    pub old_shapes: bool,
    pub old_names: bool,
    pub json_lines: bool,
    /// It leaves out the ids of artifacts, the roles of its messages, and the ids in updates.
    pub sparse: bool,
}

impl Style {
    pub const V03: Self = Self {
        old_card: true,
        rest: false,
        cannot_stream: false,
        unwrapped: true,
        old_shapes: true,
        old_names: true,
        json_lines: false,
        sparse: false,
    };

    fn event(self, event: &Value) -> Value {
        let (name, inner) = event.as_object().unwrap().iter().next().unwrap();
        let mut inner = self.object(inner);
        if name.ends_with("Update") && self.sparse {
            inner.as_object_mut().unwrap().retain(|key, _| key != "contextId");
        }
        if self.old_shapes {
            inner["kind"] = name.replace("Update", "-update").into();
            if name == "statusUpdate" {
                let state = event[name]["status"]["state"].as_str().unwrap();
                inner["final"] = (!state.ends_with("WORKING") && !state.ends_with("SUBMITTED")).into();
            }
        }
        if self.unwrapped { inner } else { json!({ name: inner }) }
    }

    fn object(self, value: &Value) -> Value {
        let Value::Object(fields) = value else {
            return value
                .as_array()
                .map_or(value.clone(), |items| items.iter().map(|item| self.object(item)).collect());
        };
        let mut object = json!({});
        for (key, field) in fields {
            object[key] = match (key.as_str(), field.as_str()) {
                ("artifactId", _) | ("role", Some("ROLE_AGENT")) if self.sparse => continue,
                ("state" | "role", Some(name)) if self.old_names => {
                    name.replace("TASK_STATE_", "").replace("ROLE_", "").replace('_', "-").to_lowercase().into()
                }
                ("metadata" | "data", _) => field.clone(),
                _ => self.object(field),
            };
        }
        for (field, kind) in [("text", "text"), ("data", "data"), ("messageId", "message")] {
            if self.old_shapes && fields.contains_key(field) {
                object["kind"] = kind.into();
            }
        }
        object
    }
}

struct State {
    url: String,
    style: Style,
    script: Mutex<Script>,
    /// Each task's record.
    tasks: Mutex<HashMap<String, Option<Value>>>,
    /// The ids of the messages that it got.
    received: Mutex<Vec<String>>,
    reads: Mutex<usize>,
}

pub struct ScriptedAgent {
    pub url: String,
    state: Arc<State>,
}

impl ScriptedAgent {
    pub async fn start(style: Style, script: Script) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (tasks, received, reads) = Default::default();
        let state = Arc::new(State { url: url.clone(), style, script: script.into(), tasks, received, reads });
        let serving = state.clone();
        let serve = move |method, uri, body: String| std::future::ready(serving.respond(&method, &uri, &body));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Self { url, state }
    }

    pub fn play(&self, script: Script) {
        *self.state.script.lock() = script;
    }

    pub fn received(&self) -> Vec<String> {
        self.state.received.lock().clone()
    }

    /// How often one of its tasks was asked for.
    pub fn reads(&self) -> usize {
        *self.state.reads.lock()
    }
}

/// Runs a function when it is dropped, unless that has been taken.
struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|run| run());
    }
}

impl State {
    fn respond(self: &Arc<Self>, method: &Method, uri: &Uri, body: &str) -> Response {
        let path = uri.path();
        if path.contains(".well-known") {
            return axum::Json(self.card()).into_response();
        }
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let (name, params) = match self.style.rest {
            true if *method == Method::GET => ("GetTask", json!({"id": path.rsplit('/').next()})),
            true => (path, body.clone()),
            false => (body["method"].as_str().unwrap_or_default(), body["params"].clone()),
        };
        match name {
            "SendMessage" | "message/send" | "/message:send" => self.send(&params["message"], false),
            "SendStreamingMessage" | "message/stream" | "/message:stream" if !self.style.cannot_stream => {
                self.send(&params["message"], true)
            }
            "GetTask" | "tasks/get" if self.script.lock().record.is_some() => {
                let Some(task) = self.tasks.lock().get(params["id"].as_str().unwrap()).cloned().flatten() else {
                    return axum::Json(self.error(-32001, "Task not found")).into_response();
                };
                *self.reads.lock() += 1;
                let task = Style { unwrapped: true, ..self.style }.event(&json!({ "task": task }));
                axum::Json(self.envelope(task)).into_response()
            }
            _ => (StatusCode::BAD_REQUEST, axum::Json(json!({"detail": "Invalid request"}))).into_response(),
        }
    }

    fn send(self: &Arc<Self>, message: &Value, streams: bool) -> Response {
        let mut script = self.script.lock().clone();
        let task_id = match message["taskId"].as_str() {
            Some(id) => {
                script = *script.follow_up.unwrap();
                id.to_owned()
            }
            None => format!("{PRIVATE}task-{}", uuid::Uuid::new_v4()),
        };
        let message_id = message["messageId"].as_str().unwrap();
        self.received.lock().push(message_id.into());
        let fill = |value: &Value| -> Value {
            let text = value.to_string().replace(TASK, &task_id).replace(MESSAGE, message_id);
            text.replace(CONTEXT, &format!("{PRIVATE}context")).parse().unwrap()
        };
        self.tasks.lock().insert(task_id.clone(), script.record.as_ref().map(fill));
        let written = |step: &Step| match step {
            Step::Event(event) => Some(self.envelope(self.style.event(&fill(event)))),
            Step::Error(code, text) => Some(self.error(*code, text)),
            Step::Pause(_) | Step::Hang => None,
        };
        if !streams {
            return axum::Json(written(&script.stream[0])).into_response();
        }
        let (media_type, before, after) = match self.style.json_lines {
            true => ("application/x-ndjson", "", "\n"),
            false => ("text/event-stream", "data: ", "\n\n"),
        };
        let frames: Vec<_> = script.stream.iter().map(|step| (step.clone(), written(step))).collect();
        let (state, hung_up, mut left) = (self.clone(), script.after_hang_up.as_ref().map(fill), frames.len());
        let mut on_hang_up =
            OnDrop(hung_up.map(|task| Box::new(move || drop(state.tasks.lock().insert(task_id, Some(task)))) as _));
        let frames = futures_util::stream::iter(frames).then(move |(step, json)| {
            left -= 1;
            if left == 0 && json.is_some() {
                on_hang_up.0 = None;
            }
            let _ = &on_hang_up;
            async move {
                match step {
                    Step::Pause(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
                    Step::Hang => std::future::pending().await,
                    Step::Event(_) | Step::Error(..) => {}
                }
                Ok::<_, Infallible>(json.map(|json| format!("{before}{json}{after}")).unwrap_or_default())
            }
        });
        ([("content-type", media_type)], Body::from_stream(frames)).into_response()
    }

    fn envelope(&self, result: Value) -> Value {
        if self.style.rest { result } else { json!({"jsonrpc": "2.0", "id": 1, "result": result}) }
    }

    fn error(&self, code: i32, message: &str) -> Value {
        match self.style.rest {
            true if code == -32001 => json!({"error": {"code": 404, "status": "NOT_FOUND", "message": message}}),
            true => json!({"error": {"code": 500, "status": "INTERNAL", "message": message}}),
            false => json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}),
        }
    }

    fn card(&self) -> Value {
        let binding = if self.style.rest { "HTTP+JSON" } else { "JSONRPC" };
        let version = if self.style.old_card { "0.3" } else { "1.0" };
        json!({
            "name": "Scripted", "description": "Follows a script.", "version": "1",
            "capabilities": {"streaming": !self.style.cannot_stream},
            "supportedInterfaces": [{"url": self.url, "protocolBinding": binding, "protocolVersion": version}],
            "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "work", "name": "Work", "description": "Works.", "tags": ["work"]}],
        })
    }
}

// The pieces of a script.

pub fn said(id: &str, text: &str) -> Value {
    json!({"messageId": id, "taskId": TASK, "contextId": CONTEXT, "role": "ROLE_AGENT", "parts": [{"text": text}]})
}

/// The message that the agent got.
pub fn asked() -> Value {
    json!({"messageId": MESSAGE, "taskId": TASK, "contextId": CONTEXT, "role": "ROLE_USER", "parts": [{"text": "ping"}]})
}

pub fn artifact(texts: &[&str]) -> Value {
    json!({"artifactId": format!("{TASK}:out"), "parts": texts.iter().map(|text| json!({"text": text})).collect::<Vec<_>>()})
}

fn status_of(state: &str, message: Option<Value>) -> Value {
    let mut status = json!({"state": format!("TASK_STATE_{state}")});
    message.into_iter().for_each(|message| status["message"] = message);
    status
}

/// A task, with more fields from `more`. Its `message` is that of the status.
pub fn task(state: &str, mut more: Value) -> Value {
    let message = more.as_object_mut().unwrap().remove("message");
    (more["id"], more["contextId"], more["status"]) = (TASK.into(), CONTEXT.into(), status_of(state, message));
    more
}

pub fn snapshot(state: &str, more: Value) -> Step {
    Step::Event(json!({"task": task(state, more)}))
}

pub fn status(state: &str, message: Option<Value>) -> Step {
    Step::Event(json!({"statusUpdate": {"taskId": TASK, "contextId": CONTEXT, "status": status_of(state, message)}}))
}

pub fn message(id: &str, text: &str) -> Step {
    Step::Event(json!({"message": said(id, text)}))
}

pub fn chunk(texts: &[&str], append: bool, last: bool) -> Step {
    let update =
        json!({"taskId": TASK, "contextId": CONTEXT, "artifact": artifact(texts), "append": append, "lastChunk": last});
    Step::Event(json!({ "artifactUpdate": update }))
}

pub fn script(stream: impl Into<Vec<Step>>, record: Option<Value>) -> Script {
    Script { stream: stream.into(), record, ..Script::default() }
}
