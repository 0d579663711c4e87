use std::fmt::Write;
use std::time::Duration;

use proptest::prelude::*;
use uuid::Uuid;

use super::*;
use crate::a2a::arbitrary::{self, Carries};
use crate::a2a::{
    ArtifactUpdate, Content, Error, ErrorKind, Event, Extra, Json, Message, Part, Request, Response, Role,
    StatusUpdate, TaskState, Version,
};
use crate::tasks::{
    Change, CommandId, CommandOutcome, IdempotencyKey, Kind, Lineage, Owner, Reason, Remote, Revision, TaskHeader,
    Trace, Turn, Usage, WebhookChange,
};
use crate::units::Amount;

const ROOT: TaskId = TaskId(Uuid::from_bytes([0xaa; 16]));
const UUID: &str = "01234567-89ab-cdef-0123-456789abcdef";

fn entries(changes: impl IntoIterator<Item = Change>, times: &[i64]) -> Vec<Arc<Entry>> {
    let numbered = changes.into_iter().zip(7..).zip(times.iter().cycle());
    numbered.map(|((change, seq), at)| Arc::new(Entry { seq, at: Timestamp(*at), change })).collect()
}

/// Compares the debug forms, in which JSON is equal only byte for byte.
fn assert_round_trip(entries: &[Arc<Entry>]) -> Encoded {
    let encoded = encode(entries, Some(ROOT));
    let content = |part: &LargePart| String::from_utf8(part.pieces().flatten().collect()).unwrap().into();
    let parts: Vec<Text> = encoded.parts.iter().map(content).collect();
    let read = StoredCommit::parse(&encoded.body).unwrap().into_entries(&parts).unwrap();
    assert!(read == entries);
    assert_eq!(format!("{read:?}"), format!("{entries:?}"));
    encoded
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).unwrap()
}

fn said(parts: Vec<Part>) -> Change {
    Change::Said(Message { message_id: UUID.into(), role: Role::Agent, parts, ..Message::default() })
}

/// Every variant, with every field set to a value of its own.
fn samples() -> Vec<Change> {
    let id = |byte| TaskId(Uuid::from_bytes([byte; 16]));
    let header = TaskHeader {
        id: id(1),
        owner: Owner { caller: "c".into(), principal: "p".into(), anonymous: true },
        agent: "a".into(),
        kind: Kind::Flow,
        revision: Some(Revision(2)),
        context_id: UUID.into(),
        opens_context: false,
        lineage: Some(Lineage {
            parent: id(3),
            root: id(4),
            depth: 5,
            branch: "b".into(),
            budgets: vec![(id(6), Amount(7))],
        }),
        trace: Trace { trace_id: id(8).0, span_id: 9, parent_span_id: 10, sampled: true },
        hops: 11,
    };
    let message = r#"{"messageId":"m","contextId":"c","taskId":"t","role":"ROLE_USER","metadata":{"a": 1.0},
        "extensions":["e"],"referenceTaskIds":["r"],"x":1,"parts":[
        {"text":"t","filename":"f","mediaType":"m","metadata":{},"x":2},{"raw":"AA=="},{"url":"u"},{"data":[1e400]}]}"#;
    let request = format!(
        r#"{{"tenant":"n","message":{message},"metadata":{{}},"x":3,"configuration":{{"acceptedOutputModes":["o"],
        "historyLength":4,"returnImmediately":true,"x":5,"taskPushNotificationConfig":{{"tenant":"n","id":"i","taskId":"t",
        "url":"u","token":"k","x":6,"authentication":{{"scheme":"s","credentials":"c","x":7}}}}}}}}"#
    );
    let turn = Turn {
        idempotency_key: IdempotencyKey(id(12).0),
        request: json(&request),
        extensions: vec!["e".into()],
        sealed_headers: "h".into(),
    };
    let status = r#"{"taskId":"t","contextId":"c","metadata":{},"x":1,
        "status":{"state":"TASK_STATE_FAILED","message":{"messageId":"m"},"timestamp":"s","x":2}}"#;
    let chunk = r#"{"taskId":"t","contextId":"c","append":true,"metadata":{},"x":1,"artifact":{"artifactId":"i",
        "name":"n","description":"d","parts":[{"text":"t"}],"metadata":{},"extensions":["e"],"x":2}}"#;
    let error = Error { details: Some(json("[]")), ..Error::new(ErrorKind::Other(-1), "m") };
    let large = Text::from("1".repeat(64 << 10));
    let large = [
        Content::Text(large.clone()),
        Content::Raw(large.clone()),
        Content::Url(large.clone()),
        Content::Data(json(&large)),
    ];
    let mut changes = vec![
        Change::Created(header.clone()),
        Change::Created(TaskHeader { kind: Kind::Remote, revision: None, lineage: None, ..header }),
        Change::Turn(turn),
        Change::Sending,
        Change::Unsent { cause: "c".into(), doubtful: true },
        Change::Delivered {
            remote: Remote { task_id: UUID.into(), context_id: "c".into() },
            extensions: vec!["e".into()],
            bare: true,
        },
        Change::Refused(error.clone().retry_after(Duration::from_millis(1500))),
        Change::Status { update: json(status), reason: Some(Reason::Deadline) },
        Change::Artifact(json(chunk)),
        said(large.map(Part::from).into()),
        Change::Withdrawn("m".into()),
        Change::Joined("a".into()),
        Change::Described { metadata: Some(json("{}")), extra: Extra(vec![("x".into(), json("1"))]) },
        Change::CancelRequested(Some(json("{}"))),
        Change::Step(json(r#""expired""#)),
        Change::Usage(Usage { cost: Amount(1), bytes_before: 2, bytes_after: 3 }),
        Change::Note("n".into()),
        Change::Reserved(Amount(1)),
        Change::CostReported(Amount(2)),
    ];
    let outcomes = [CommandOutcome::Done, CommandOutcome::Turn(1), CommandOutcome::Refused(error)];
    changes.extend(outcomes.map(|outcome| Change::CommandDone(CommandId(2), outcome)));
    let webhook = [
        WebhookChange::Set { sealed: "s".into(), version: Version::V03 },
        WebhookChange::Set { sealed: "s".into(), version: Version::V1 },
        WebhookChange::Deleted,
        WebhookChange::SnapshotDue,
        WebhookChange::Delivered { through: 1 },
        WebhookChange::Failed { cause: "c".into() },
        WebhookChange::Retrying,
        WebhookChange::GaveUp { through: 2 },
    ];
    changes.extend(webhook.map(|change| Change::Webhook("w".into(), change)));
    changes.extend(TaskState::ALL.map(|state| Change::LateOutcome(Some(state))));
    changes.extend(ErrorKind::ALL.iter().map(|kind| Change::CancelRefused(Error::new(*kind, ""))));
    changes.push(Change::ContextNamed("c".into()));
    changes.push(Change::RefusedByBranch(1, Error::new(ErrorKind::ALL[0], "")));
    changes
}

/// Stores hold these bytes. A line may be added to the file, but never changed.
#[test]
fn the_layout_stays_as_it_is() {
    let mut layout = String::new();
    for change in samples() {
        let encoded = assert_round_trip(&entries([change], &[1_000]));
        encoded.body.iter().for_each(|byte| write!(layout, "{byte:02x}").unwrap());
        layout.push('\n');
    }
    assert_eq!(layout, include_str!("layout.hex"));
}

#[test]
fn only_a_canonical_uuid_is_stored_as_bytes() {
    let size = |id: &str| assert_round_trip(&entries([Change::Withdrawn(id.into())], &[0])).body.len();
    assert_eq!(size(UUID), size("") + 16);
    let others =
        [UUID.to_uppercase(), UUID.replace('-', ""), format!("{{{UUID}}}"), format!("urn:uuid:{UUID}"), "é".repeat(18)];
    for other in others {
        assert_eq!(size(&other), size("") + 1 + other.len());
    }
}

#[test]
fn a_large_part_is_named_by_its_root_and_its_content() {
    let commit = |text: &str| entries([said(vec![Part::text(text)])], &[0]);
    let text = "€".repeat(200_000);
    let encoded = assert_round_trip(&commit(&text));
    assert!(encoded.body.len() < 64);
    assert_eq!(encoded.parts[0].pieces().count(), 3);
    assert_eq!(encoded.parts[0].reference.piece_count(), 3);

    let name = |text: &str, root| encode(&commit(text), Some(root)).parts[0].reference;
    assert_eq!(name(&text, ROOT), encoded.parts[0].reference);
    assert_ne!(name(&text, ROOT), name(&text, TaskId(Uuid::nil())));
    assert_ne!(name(&text, ROOT), name(&text.replacen('€', "abc", 1), ROOT));
    assert!(assert_round_trip(&commit(&"x".repeat((64 << 10) - 1))).parts.is_empty());
}

#[test]
fn a_commit_that_is_cut_short_or_too_long_is_an_error() {
    let body = encode(&entries(samples(), &[0]), Some(ROOT)).body;
    assert!((0..body.len()).all(|length| StoredCommit::parse(&body[..length]).is_err()));
    assert!(StoredCommit::parse(&[&body[..], &[0]].concat()).is_err());
    assert!(StoredCommit::parse(&body).unwrap().into_entries(&[]).is_err(), "its large parts are missing");
}

/// The entries that a call and its result would make.
fn changes(request: Request, response: Response) -> Vec<Change> {
    let status = |update| Change::Status { update, reason: None };
    let mut changes = match response {
        Response::Task(task) | Response::Event(Event::Task(task)) => {
            let chunk = |artifact| Change::Artifact(ArtifactUpdate { artifact, ..Default::default() });
            let update = StatusUpdate { status: task.status, ..Default::default() };
            let rest = [status(update), Change::Described { metadata: task.metadata, extra: task.extra }];
            task.history
                .into_iter()
                .map(Change::Said)
                .chain(task.artifacts.into_iter().map(chunk))
                .chain(rest)
                .collect()
        }
        Response::Event(Event::Message(message)) => vec![Change::Said(message)],
        Response::Event(Event::StatusUpdate(update)) => vec![status(update)],
        Response::Event(Event::ArtifactUpdate(update)) => vec![Change::Artifact(update)],
        other => vec![Change::Step(Json::of(&other))],
    };
    if let Request::Send(request) | Request::SendStreaming(request) = request {
        let (extensions, sealed_headers) = Default::default();
        changes.push(Change::Turn(Turn {
            idempotency_key: IdempotencyKey(ROOT.0),
            request,
            extensions,
            sealed_headers,
        }));
    }
    changes
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn any_commit_reads_back_and_no_damage_makes_the_reader_panic(
        request in arbitrary::request(Carries::Everything),
        (_, response) in arbitrary::response(Carries::Everything),
        times: [i64; 3],
        damage: [(prop::sample::Index, u8); 8],
    ) {
        let body = assert_round_trip(&entries(changes(request, response), &times)).body;
        for (place, byte) in damage {
            let mut damaged = body.clone();
            *place.get_mut(&mut damaged) = byte;
            if let Ok(read) = StoredCommit::parse(&damaged).and_then(StoredCommit::into_entries_without_parts) {
                assert_round_trip(&read);
            }
        }
    }
}
