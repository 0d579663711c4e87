//! Reads what a call gives back, in any dialect: one result, or a stream of events.

use std::time::Duration;

use a2a_gateway::internals::a2a::{
    Error, ErrorKind, Event, Json, Operation, Response, Task, TaskState, pb, rest, sse, v03,
};
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use indexmap::IndexMap;
use serde::Deserialize;

use super::{Dialect, within};

type Item = Result<Response, Error>;

/// A response that is read only as far as the test asks. Dropping it hangs up.
pub struct Events {
    pub status: u16,
    pub headers: HeaderMap,
    /// The SSE id of the latest event.
    pub last_id: Option<u64>,
    /// Whether the latest event was marked `final`, in 0.3.
    pub last_was_final: bool,
    /// The events so far.
    pub seen: Vec<Event>,
    /// Whether the body began with a comment or white space.
    pub kept_alive: Option<bool>,
    dialect: Dialect,
    operation: Operation,
    body: Option<reqwest::Body>,
    unread: Bytes,
    framing: Framing,
    peeked: Option<Response>,
}

enum Framing {
    Json(Vec<u8>),
    Sse(sse::Parser),
    Grpc(pb::Frames),
}

impl Events {
    pub(super) fn new(response: reqwest::Response, dialect: Dialect, operation: Operation) -> Self {
        let (head, body) = http::Response::from(response).into_parts();
        let framing = match head.headers["content-type"].to_str().unwrap() {
            "text/event-stream" => Framing::Sse(sse::Parser::new(usize::MAX)),
            pb::MEDIA_TYPE => Framing::Grpc(pb::Frames::new(usize::MAX)),
            _ => Framing::Json(Vec::new()),
        };
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            last_id: None,
            last_was_final: false,
            seen: Vec::new(),
            kept_alive: None,
            dialect,
            operation,
            body: Some(body),
            unread: Bytes::new(),
            framing,
            peeked: None,
        }
    }

    /// The next event, which has to come.
    pub async fn next(&mut self) -> Event {
        let next = self.try_next().await;
        next.unwrap_or_else(|| panic!("the stream ended after {:#?}", self.seen)).expect("an event")
    }

    /// The next event or error, or nothing at the end. A connection that breaks is `Unavailable`.
    pub async fn try_next(&mut self) -> Option<Result<Event, Error>> {
        let event = self.next_response().await?.map(|response| match response {
            Response::Event(event) => event,
            other => panic!("expected an event, got {other:?}"),
        });
        self.seen.extend(event.clone());
        Some(event)
    }

    /// Reads until an event reports `state`, and gives the task as it then stands.
    pub async fn until(&mut self, state: TaskState) -> Task {
        while self.next().await.status().is_none_or(|status| status.state != state) {}
        self.task()
    }

    /// Reads to the end, which has to be clean, and gives the task as it then stands.
    pub async fn finish(&mut self) -> Task {
        while let Some(event) = self.try_next().await {
            event.expect("an event");
        }
        self.task()
    }

    /// The task that a client puts together from the events so far.
    pub fn task(&self) -> Task {
        let (mut task, mut artifacts) = (Task::default(), IndexMap::new());
        for event in &self.seen {
            match event {
                Event::Task(snapshot) => {
                    task = snapshot.clone();
                    artifacts = task.artifacts.iter().map(|it| (it.artifact_id.clone(), it.clone())).collect();
                }
                Event::Message(_) => {}
                Event::StatusUpdate(update) => {
                    task.status = update.status.clone();
                    task.metadata = update.metadata.clone().or(task.metadata);
                }
                Event::ArtifactUpdate(update) => update.apply_to(&mut artifacts),
            }
        }
        Task { artifacts: artifacts.into_values().collect(), ..task }
    }

    pub(super) async fn peek(&mut self) -> Result<(), Error> {
        self.peeked = self.next_response().await.transpose()?;
        Ok(())
    }

    /// The next result of any operation, or its error, or nothing at the end.
    pub async fn next_response(&mut self) -> Option<Item> {
        if let Some(response) = self.peeked.take() {
            return Some(Ok(response));
        }
        within("the next event", self.read()).await
    }

    async fn read(&mut self) -> Option<Item> {
        loop {
            if let Some(item) = self.take_buffered() {
                return Some(item);
            }
            let trailers = match self.body.as_mut()?.frame().await.map(|frame| frame.map(|it| it.into_data())) {
                Some(Ok(Ok(data))) => {
                    self.kept_alive.get_or_insert(matches!(data.first(), Some(b' ' | b':')));
                    self.unread = data;
                    continue;
                }
                Some(Ok(Err(frame))) => frame.into_trailers().unwrap(),
                Some(Err(error)) => {
                    self.body = None;
                    return Some(Err(Error::new(ErrorKind::Unavailable, format!("the connection broke: {error}"))));
                }
                None => self.headers.clone(),
            };
            self.body = None;
            return self.conclude(&trailers);
        }
    }

    fn take_buffered(&mut self) -> Option<Item> {
        match &mut self.framing {
            Framing::Json(whole) => {
                whole.extend(std::mem::take(&mut self.unread));
                None
            }
            Framing::Sse(parser) => {
                let frame = parser.read(&mut self.unread).unwrap()?;
                self.last_id = frame.id.map(|id| id.parse().unwrap()).or(self.last_id);
                Some(self.decode(&frame.data, frame.name.is_some_and(|name| name == "error")))
            }
            Framing::Grpc(frames) => {
                let message = frames.read(&mut self.unread).unwrap()?;
                Some(Ok(pb::decode_response(self.operation, &message, 128).unwrap()))
            }
        }
    }

    fn conclude(&mut self, trailers: &HeaderMap) -> Option<Item> {
        match &mut self.framing {
            Framing::Json(whole) => {
                let whole = std::mem::take(whole);
                Some(self.decode(&whole, self.status != 200))
            }
            Framing::Sse(_) => None,
            Framing::Grpc(_) => {
                let status = pb::read_status(trailers).expect("a gRPC status");
                (status.code != tonic::Code::Ok).then(|| Err(self.error_of(status)))
            }
        }
    }

    fn decode(&mut self, json: &[u8], failed: bool) -> Item {
        #[derive(Deserialize)]
        struct Rpc {
            result: Option<Json>,
            error: Option<RpcError>,
        }
        #[derive(Deserialize)]
        struct RpcError {
            code: i32,
            message: String,
            data: Option<Json>,
        }

        let text = str::from_utf8(json).unwrap();
        let result = match self.dialect {
            Dialect::Rest if failed => return Err(self.error_of(rest::Status::read(json).expect(text))),
            Dialect::Rest | Dialect::Grpc => text.parse().expect(text),
            Dialect::JsonRpc | Dialect::V03 => match serde_json::from_str(text).expect(text) {
                Rpc { error: Some(RpcError { code, message, data }), .. } => {
                    let kind = ErrorKind::ALL.iter().copied().find(|kind| kind.code() == code);
                    let kind = kind.unwrap_or(ErrorKind::Other(code));
                    return Err(Error { kind, message, details: data, retry_after: self.retry_after() });
                }
                Rpc { result, .. } => result.unwrap_or_else(|| Json::of(&())),
            },
        };
        if self.dialect != Dialect::V03 {
            return Ok(self.operation.read_result(&mut serde_json::Deserializer::from_str(result.get())).expect(text));
        }
        self.last_was_final = result.get().parse::<serde_json::Value>().is_ok_and(|event| event["final"] == true);
        Ok(v03::read_result(self.operation, result.get()).expect(text))
    }

    /// Also checks that the binding's own status is the one for that reason.
    fn error_of(&self, status: rest::Status) -> Error {
        let kind = ErrorKind::ALL.iter().copied().find(|kind| kind.reason() == status.reason);
        let kind = kind.unwrap_or(ErrorKind::Other(0));
        assert_eq!(status.code, kind.grpc_code(), "{status:?}");
        assert!([200, kind.http_status()].contains(&self.status), "HTTP {} for {status:?}", self.status);
        Error { kind, message: status.message, details: status.details, retry_after: self.retry_after() }
    }

    fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.headers.get("retry-after")?.to_str().unwrap().parse().unwrap()))
    }
}
