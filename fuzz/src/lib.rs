//! The gateway's parsers, and what must hold for whatever they accept.

#[path = "../../src/a2a/mod.rs"]
pub mod a2a;
#[path = "../../src/server/jsonrpc/envelope.rs"]
#[allow(dead_code, reason = "the server uses the rest")]
mod envelope;
#[path = "../../src/tasks/mod.rs"]
pub mod tasks;
#[path = "../../src/units.rs"]
pub mod units;

use a2a::tolerant::{self, Place};
use a2a::{ArtifactUpdate, Error, Event, Json, Operation, Request, Response, StatusUpdate, Task, Version, rest, v03};
pub use envelope::read_request;
use tasks::{Change, Entry, IdempotencyKey, Turn};

/// All that `envelope` needs of the server. Errors are not shown here, so they stay whole.
mod server {
    pub mod reply {
        pub use std::convert::identity as abridged;
    }
}

/// The input, if it passes the checks that come before every JSON reader.
pub fn json_text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok().filter(|_| !a2a::json::too_deep(input, 64))
}

/// If `read` accepts `text`, then what `write` makes of that is read again and written the same.
pub fn settles<T>(text: &str, read: impl Fn(&str) -> serde_json::Result<T>, write: impl Fn(&T) -> Json) -> Option<T> {
    let value = read(text).ok()?;
    let written = write(&value);
    let again = read(written.get()).unwrap_or_else(|error| panic!("cannot read our own {written:?}: {error}"));
    assert_eq!(write(&again), written);
    Some(value)
}

/// Stores a request, and writes it in every JSON dialect, as for an agent that speaks another.
pub fn translate_request(request: &Request) {
    match request.clone() {
        Request::Send(request) | Request::SendStreaming(request) => {
            let (extensions, sealed_headers) = Default::default();
            reads_back(Change::Turn(Turn {
                idempotency_key: IdempotencyKey::unique(),
                request,
                extensions,
                sealed_headers,
            }));
        }
        Request::CancelTask(cancel) => reads_back(Change::CancelRequested(cancel.metadata)),
        _ => {}
    }
    assert_is_json(&Json::of(request));
    assert_is_json(&Json::of(&v03::params(request)));
    let call = rest::Call::of(request);
    assert!(call.target.bytes().all(|byte| byte.is_ascii_graphic()), "{}", call.target);
}

/// Stores a result, and writes it in every JSON dialect, as for a caller that speaks another.
pub fn translate_response(response: &Response) {
    match response.clone() {
        Response::Task(task) | Response::Event(Event::Task(task)) => store_task(task),
        Response::Event(Event::Message(message)) => reads_back(Change::Said(message)),
        Response::Event(Event::StatusUpdate(update)) => reads_back(Change::Status { update, reason: None }),
        Response::Event(Event::ArtifactUpdate(update)) => reads_back(Change::Artifact(update)),
        _ => {}
    }
    assert_is_json(&Json::of(response));
    assert_is_json(&Json::of(&v03::result(response)));
}

/// Reads and repairs an event of an agent that was spoken to in `version`, then stores and translates it.
pub fn read_as_an_agents(text: &str, version: Version) {
    for place in [Place::Top, Place::Result] {
        if let Ok(mut reading) = tolerant::read_event(text, place, version) {
            tolerant::repair(&mut reading.event);
            translate_response(&Response::Event(reading.event));
        }
    }
}

/// Stores an agent's error.
pub fn store_error(error: Error) {
    reads_back(Change::Refused(error));
}

fn store_task(Task { status, artifacts, history, metadata, extra, .. }: Task) {
    reads_back(Change::Described { metadata, extra });
    reads_back(Change::Status { update: StatusUpdate { status, ..StatusUpdate::default() }, reason: None });
    history.into_iter().map(Change::Said).for_each(reads_back);
    for artifact in artifacts {
        reads_back(Change::Artifact(ArtifactUpdate { artifact, ..ArtifactUpdate::default() }));
    }
}

/// An entry in its stored form is read again, and loses nothing on the way.
fn reads_back(change: Change) {
    let stored = Json::of(&Entry { seq: 2, at: Default::default(), change });
    let again: Entry = stored.parse().unwrap_or_else(|error| panic!("cannot read the stored {stored:?}: {error}"));
    assert_eq!(Json::of(&again).get(), stored.get());
}

/// One operation for each shape of parameters and of result.
pub fn operations() -> impl Iterator<Item = Operation> {
    Operation::ALL.into_iter().filter(|operation| *operation != Operation::SendStreaming)
}

fn assert_is_json(json: &Json) {
    json.parse::<serde::de::IgnoredAny>().expect("we write valid JSON");
    assert!(!json.get().contains(['\n', '\r']), "a line break would split an event");
}
