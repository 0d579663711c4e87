//! The details of an error: typed protobuf messages in gRPC, and their ProtoJSON everywhere else.

use std::collections::BTreeMap;

use pbjson_types::{Any, Struct, Value};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::value::AsJson;
use crate::a2a::Json;

const PREFIX: &str = "type.googleapis.com/";
const VALUE: &str = "google.protobuf.Value";

/// Declares messages of `google.rpc`. Those in tonic-types have no JSON form.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($wire:tt)*)),* })*) => {$(
        #[derive(PartialEq, Message, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        struct $name {
            $(#[prost($($wire)*)] #[serde(skip_serializing_if = "is_default")] $field: $type,)*
        }
    )*};
}

messages! {
    ErrorInfo { reason: String = (string), domain: String = (string),
        metadata: BTreeMap<String, String> = (btree_map = "string, string") }
    BadRequest { field_violations: Vec<FieldViolation> = (message, repeated) }
    FieldViolation { field: String = (string), description: String = (string), reason: String = (string) }
    PreconditionFailure { violations: Vec<UnmetCondition> = (message, repeated) }
    UnmetCondition { r#type: String = (string), subject: String = (string), description: String = (string) }
    QuotaFailure { violations: Vec<QuotaViolation> = (message, repeated) }
    QuotaViolation { subject: String = (string), description: String = (string) }
    ResourceInfo { resource_type: String = (string), resource_name: String = (string), owner: String = (string),
        description: String = (string) }
    RequestInfo { request_id: String = (string), serving_data: String = (string) }
    Help { links: Vec<Link> = (message, repeated) }
    Link { description: String = (string), url: String = (string) }
    LocalizedMessage { locale: String = (string), message: String = (string) }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

type Fields = serde_json::Map<String, serde_json::Value>;

/// How one type goes from protobuf to JSON fields, and back.
type Codec = (fn(&[u8]) -> Option<Fields>, fn(&Fields) -> Option<Vec<u8>>);

fn codec(type_url: &str) -> Option<Codec> {
    fn of<M: Message + Default + Serialize + DeserializeOwned>() -> Codec {
        (
            |bytes| Json::of(&M::decode(bytes).ok()?).parse().ok(),
            |fields| Some(Json::of(fields).parse::<M>().ok()?.encode_to_vec()),
        )
    }
    // ProtoJSON puts the types that stand for any JSON under `value`.
    fn wrapped(value: &Value) -> Option<Fields> {
        Some(Fields::from_iter([("value".to_owned(), serde_json::to_value(AsJson(value)).ok()?)]))
    }
    fn unwrapped<M: Message + DeserializeOwned>(fields: &Fields) -> Option<Vec<u8>> {
        Some(M::deserialize(fields.get("value")?).ok()?.encode_to_vec())
    }
    Some(match type_url.strip_prefix(PREFIX)? {
        "google.rpc.ErrorInfo" => of::<ErrorInfo>(),
        "google.rpc.BadRequest" => of::<BadRequest>(),
        "google.rpc.PreconditionFailure" => of::<PreconditionFailure>(),
        "google.rpc.QuotaFailure" => of::<QuotaFailure>(),
        "google.rpc.ResourceInfo" => of::<ResourceInfo>(),
        "google.rpc.RequestInfo" => of::<RequestInfo>(),
        "google.rpc.Help" => of::<Help>(),
        "google.rpc.LocalizedMessage" => of::<LocalizedMessage>(),
        "google.protobuf.Struct" => (|bytes| wrapped(&Struct::decode(bytes).ok()?.into()), unwrapped::<Struct>),
        VALUE => (|bytes| wrapped(&Value::decode(bytes).ok()?), unwrapped::<Value>),
        _ => return None,
    })
}

/// A detail as JSON; `None` for a type that is not known here, whose bytes mean nothing.
pub(super) fn read(type_url: &str, bytes: &[u8]) -> Option<Fields> {
    let (decode, _) = codec(type_url)?;
    Some(std::iter::once(("@type".to_owned(), type_url.into())).chain(decode(bytes)?).collect())
}

/// A detail as its own type if it fits that, and else as a `google.protobuf.Value`.
pub(super) fn write(detail: &Json) -> Option<Any> {
    let typed = || {
        let mut fields: Fields = detail.parse().ok()?;
        let type_url = fields.remove("@type")?.as_str()?.to_owned();
        let (_, encode) = codec(&type_url)?;
        Some(Any { value: encode(&fields)?.into(), type_url })
    };
    let untyped = |value: Value| Any { type_url: format!("{PREFIX}{VALUE}"), value: value.encode_to_vec().into() };
    typed().or_else(|| detail.parse().ok().map(untyped))
}
