//! The gateway's parsers, and what must hold for whatever they accept.

#[path = "../../src/a2a/mod.rs"]
pub mod a2a;
#[path = "../../src/server/jsonrpc/envelope.rs"]
#[allow(dead_code, reason = "the server uses the rest")]
mod envelope;
#[path = "../../src/store/format/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the store uses the rest")]
mod format;
#[path = "../../src/tasks/mod.rs"]
pub mod tasks;
#[path = "../../src/units.rs"]
pub mod units;

use std::sync::Arc;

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
    assert_reads_back(&[Arc::new(Entry { seq: 2, at: Default::default(), change })]);
}

/// If the bytes are a commit, its entries are stored and read again.
pub fn read_commit(body: &[u8]) {
    if let Ok(entries) = format::StoredCommit::parse(body).and_then(format::StoredCommit::into_entries_without_parts) {
        assert_reads_back(&entries);
    }
}

fn assert_reads_back(entries: &[Arc<Entry>]) {
    let body = format::encode(entries, None).body;
    let again = format::StoredCommit::parse(&body).and_then(|commit| commit.into_entries(&[]));
    // In the debug form, JSON is equal only byte for byte.
    assert_eq!(format!("{:?}", again.expect("we read what we store")), format!("{entries:?}"));
}

/// One operation for each shape of parameters and of result.
pub fn operations() -> impl Iterator<Item = Operation> {
    Operation::ALL.into_iter().filter(|operation| *operation != Operation::SendStreaming)
}

fn assert_is_json(json: &Json) {
    json.parse::<serde::de::IgnoredAny>().expect("we write valid JSON");
    assert!(!json.get().contains(['\n', '\r']), "a line break would split an event");
}
