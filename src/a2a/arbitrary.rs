//! Generators of model values, for the codecs' property tests.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::collection::{btree_map, vec};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::LazyJust;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Json, Operation, Request, Response, TaskState};

/// The same cases on every run.
pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(0xA2A), failure_persistence: None, ..Default::default() }
}

/// What a binding can carry.
#[derive(Clone, Copy, PartialEq)]
pub enum Carries {
    /// Unknown fields, and numbers that a double cannot hold.
    Everything,
    /// Only what protobuf can.
    Protobuf,
}

type Shape = BoxedStrategy<Value>;

/// A request for any operation.
pub fn request(carries: Carries) -> impl Strategy<Value = Request> {
    use Operation::*;
    let params = move |operation| {
        let (tenant, id, task_id) = (("tenant", or_empty(id())), ("id", id()), ("taskId", id()));
        let history_length = ("historyLength", or_null(count()));
        match operation {
            Send | SendStreaming => {
                let configuration = carries.object([
                    ("acceptedOutputModes", list(text())),
                    ("taskPushNotificationConfig", or_null(carries.push_config(or_empty(self::id())))),
                    ("returnImmediately", flag()),
                    history_length,
                ]);
                carries.object([
                    tenant,
                    ("message", carries.message()),
                    ("configuration", configuration),
                    carries.metadata(),
                ])
            }
            GetTask => fields([tenant, id, history_length]),
            ListTasks => fields([
                tenant,
                ("contextId", text()),
                ("status", or_null(state())),
                ("pageSize", or_null(count())),
                ("pageToken", text()),
                ("statusTimestampAfter", or_empty(time())),
                ("includeArtifacts", flag()),
                history_length,
            ]),
            CancelTask => carries.object([tenant, id, carries.metadata()]),
            Subscribe => fields([tenant, id]),
            CreatePushConfig => carries.push_config(self::id()),
            GetPushConfig | DeletePushConfig => fields([tenant, task_id, id]),
            ListPushConfigs => fields([tenant, task_id, ("pageSize", count()), ("pageToken", text())]),
            GetExtendedCard => fields([tenant]),
        }
        .prop_map(move |params| operation.read(&mut serde_json::Deserializer::from_str(&written(&params))).unwrap())
    };
    select(&Operation::ALL[..]).prop_flat_map(params)
}

/// Any operation, with a result of it.
pub fn response(carries: Carries) -> impl Strategy<Value = (Operation, Response)> {
    use Operation::*;
    let result = move |operation| {
        let ids = || [("taskId", id()), ("contextId", id()), carries.metadata()].into_iter();
        let settled = fields([("task", carries.task())]).prop_union(fields([("message", carries.message())]));
        match operation {
            Send => settled.boxed(),
            SendStreaming | Subscribe => {
                let chunk = [("artifact", carries.artifact()), ("append", flag()), ("lastChunk", flag())];
                let status = fields([("statusUpdate", carries.object(ids().chain([("status", carries.status())])))]);
                settled.or(status).or(fields([("artifactUpdate", carries.object(ids().chain(chunk)))])).boxed()
            }
            GetTask | CancelTask => carries.task(),
            ListTasks => fields([
                ("tasks", list(carries.task())),
                ("nextPageToken", text()),
                ("pageSize", count()),
                ("totalSize", count()),
            ]),
            CreatePushConfig | GetPushConfig => carries.push_config(id()),
            ListPushConfigs => fields([("configs", list(carries.push_config(id())))]),
            DeletePushConfig => fields([]),
            GetExtendedCard => fields([("name", id()), ("description", id())]),
        }
        .prop_map(move |result| {
            (operation, operation.read_result(&mut serde_json::Deserializer::from_str(&written(&result))).unwrap())
        })
    };
    select(&Operation::ALL[..]).prop_flat_map(result)
}

/// Stands for a number that `Value` cannot hold either.
const EXACT_NUMBER: &str = "@exact@";

fn written(value: &Value) -> String {
    Json::of(value).get().replace(&format!("\"{EXACT_NUMBER}\""), "123456789012345678901234567890.10")
}

impl Carries {
    fn object(self, known: impl IntoIterator<Item = (&'static str, Shape)>) -> Shape {
        let unknown = (self == Self::Everything).then(|| ("future", self.value()));
        fields(known.into_iter().chain(unknown))
    }

    fn value(self) -> Shape {
        let number = if self == Self::Everything { json!(EXACT_NUMBER) } else { json!(0.25) };
        let leaf = prop_oneof![Just(Value::Null), flag(), count(), text(), Just(number)];
        leaf.prop_recursive(2, 6, 3, |inner| prop_oneof![list(inner.clone()), map(inner, 0)]).boxed()
    }

    fn metadata(self) -> (&'static str, Shape) {
        ("metadata", or_null(map(self.value(), 1)))
    }

    fn parts(self) -> (&'static str, Shape) {
        let raw = vec(any::<u8>(), 0..8).prop_map(|bytes| json!(STANDARD.encode(bytes))).boxed();
        let kinds = [("text", text()), ("raw", raw), ("url", text()), ("data", self.value())];
        let part = |content| self.object([content, ("filename", text()), ("mediaType", text()), self.metadata()]);
        ("parts", list(prop::strategy::Union::new(kinds.map(part)).boxed()))
    }

    fn message(self) -> Shape {
        let role = select(&["ROLE_USER", "ROLE_AGENT"][..]).prop_map(Value::from).boxed();
        let ids = [("messageId", id()), ("contextId", text()), ("taskId", text()), ("referenceTaskIds", list(id()))];
        self.object(ids.into_iter().chain([
            ("role", role),
            self.parts(),
            self.metadata(),
            ("extensions", list(text())),
        ]))
    }

    fn artifact(self) -> Shape {
        let names = [("artifactId", id()), ("name", text()), ("description", text())];
        self.object(names.into_iter().chain([self.parts(), self.metadata(), ("extensions", list(text()))]))
    }

    fn status(self) -> Shape {
        self.object([("state", state()), ("message", or_null(self.message())), ("timestamp", or_empty(time()))])
    }

    fn task(self) -> Shape {
        let content =
            [("status", self.status()), ("artifacts", list(self.artifact())), ("history", list(self.message()))];
        self.object([("id", id()), ("contextId", text()), self.metadata()].into_iter().chain(content))
    }

    fn push_config(self, task_id: Shape) -> Shape {
        let authentication = or_null(self.object([("scheme", text()), ("credentials", text())]));
        self.object([
            ("id", text()),
            ("taskId", task_id),
            ("url", text()),
            ("token", text()),
            ("authentication", authentication),
        ])
    }
}

fn fields(fields: impl IntoIterator<Item = (&'static str, Shape)>) -> Shape {
    let fields: Vec<_> = fields.into_iter().map(|(name, shape)| (Just(name), shape)).collect();
    fields.prop_map(Value::from_iter).boxed()
}

fn list(item: Shape) -> Shape {
    vec(item, 0..3).prop_map(Value::from).boxed()
}

/// Its keys are sorted, as protobuf gives them back.
fn map(value: Shape, at_least: usize) -> Shape {
    btree_map(select(&["a", "value", "é \""][..]), value, at_least..3).prop_map(Value::from_iter).boxed()
}

fn characters(at_least: usize) -> Shape {
    let awkward = select(&['a', 'Z', '7', '-', '/', ':', '%', '?', '&', '+', ' ', '"', '\\', '\n', 'é', '🙂'][..]);
    vec(awkward, at_least..5).prop_map(|characters| String::from_iter(characters).into()).boxed()
}

fn text() -> Shape {
    characters(0)
}

fn id() -> Shape {
    characters(1)
}

fn flag() -> Shape {
    any::<bool>().prop_map(Value::from).boxed()
}

fn count() -> Shape {
    (-2..200).prop_map(Value::from).boxed()
}

fn state() -> Shape {
    select(&TaskState::ALL[..]).prop_map(|state| json!(state)).boxed()
}

fn time() -> Shape {
    (-5000..4_000_000_000_000_i64).prop_map(|ms| json!(jiff::Timestamp::from_millisecond(ms).unwrap())).boxed()
}

fn or_null(shape: Shape) -> Shape {
    of(shape).prop_map(Value::from).boxed()
}

fn or_empty(shape: Shape) -> Shape {
    prop_oneof![LazyJust::new(|| json!("")), shape].boxed()
}
