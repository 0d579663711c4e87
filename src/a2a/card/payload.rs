//! The bytes that a card's signature covers.
//!
//! Signers disagree on them: the specification, the 1.x SDKs and the 0.3 Python SDK each leave out different fields
//! before they canonicalise. A [`Recipe`] is one such way.

use std::fmt::Write;

use serde_json::{Map, Value};

use Presence::{Always, Defaults, Plain};

/// A way to turn a card into the payload of its JWS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipe {
    /// Everything that was received.
    Verbatim,
    /// The specification: the fields of 1.0, without those that hold their protobuf default.
    Specification,
    /// The 1.x SDKs: the same, and without any empty string, list or object, even a required one.
    Sdk,
    /// The JavaScript SDK signing its own typed card, which loses the security schemes on the way.
    SdkWithoutSchemes,
    /// The 0.3 Python SDK: the fields of 0.3 without defaults and empties, written in ASCII.
    Legacy,
}

/// What a signature made by some [`Recipe`] covers.
pub struct Payload {
    /// The card without the fields that the recipe does not know. Nothing else of a signed card may be believed.
    pub covered: Value,
    /// The canonical bytes.
    pub bytes: Vec<u8>,
}

impl Recipe {
    /// Every recipe, those that cover the most first.
    pub const ALL: [Self; 5] = [Self::Verbatim, Self::Specification, Self::Sdk, Self::SdkWithoutSchemes, Self::Legacy];

    /// The payload of `card`, or nothing if it has no canonical form.
    pub fn payload(self, card: &Value) -> Option<Payload> {
        let schema = if self == Self::Legacy { legacy::CARD } else { CARD };
        let mut covered =
            if self == Self::Verbatim { card.clone() } else { project(card, &Node::Object(schema), Keep::Known) };
        let fields = covered.as_object_mut()?;
        fields.shift_remove("signatures");
        if self == Self::SdkWithoutSchemes {
            fields.shift_remove("securitySchemes");
        }
        let mut signed = match self {
            Self::Verbatim => covered.clone(),
            _ => project(&covered, &Node::Object(schema), Keep::Set),
        };
        if !matches!(self, Self::Verbatim | Self::Specification) {
            signed = without_empties(signed)?;
            // An extension's parameters have free keys. One with an empty value is not signed, so anyone could have
            // added it.
            if let Some(capabilities) = covered.get_mut("capabilities") {
                *capabilities = without_empties(capabilities.take()).unwrap_or_else(|| Map::new().into());
            }
        }
        let bytes = match self {
            Self::Legacy => as_python_writes(signed).into_bytes(),
            _ => serde_json_canonicalizer::to_vec(&signed).ok()?,
        };
        Some(Payload { covered, bytes })
    }
}

/// When a known field is part of the payload.
#[derive(Clone, Copy)]
enum Presence {
    /// Whenever it is there: it is required, or its presence is tracked.
    Always,
    /// Unless it is false or empty.
    Plain,
    /// Unless it is one of these strings.
    Defaults(&'static [&'static str]),
}

/// As much of a card's schema as it takes to tell known fields from unknown ones.
enum Node {
    /// Taken whole.
    Leaf,
    /// An object with these fields, or a list of such objects.
    Object(&'static [Field]),
    /// An object whose keys are free and whose values have these fields.
    Named(&'static [Field]),
}

/// Field names separated by spaces, and what they have in common.
struct Field(&'static str, Presence, Node);

#[derive(Clone, Copy, PartialEq)]
enum Keep {
    Known,
    /// Known, and not at its default.
    Set,
}

fn project(value: &Value, node: &Node, keep: Keep) -> Value {
    match (value, node) {
        (Value::Array(items), Node::Object(_)) => items.iter().map(|item| project(item, node, keep)).collect(),
        (Value::Object(map), Node::Named(fields)) => {
            map.iter().map(|(name, item)| (name.clone(), project(item, &Node::Object(fields), keep))).collect()
        }
        (Value::Object(map), Node::Object(fields)) => map
            .iter()
            .filter_map(|(key, item)| {
                let Field(_, presence, node) =
                    fields.iter().find(|field| field.0.split(' ').any(|name| name == key))?;
                let unset = item.is_null() || (keep == Keep::Set && presence.omits(item));
                (!unset).then(|| (key.clone(), project(item, node, keep)))
            })
            .collect(),
        _ => value.clone(),
    }
}

impl Presence {
    fn omits(self, value: &Value) -> bool {
        match self {
            Always => false,
            Plain => *value == false || is_empty(value),
            Defaults(defaults) => defaults.iter().any(|default| value == default),
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn without_empties(value: Value) -> Option<Value> {
    let cleaned = match value {
        Value::Array(items) => items.into_iter().filter_map(without_empties).collect(),
        Value::Object(map) => {
            map.into_iter().filter_map(|(key, item)| Some((key, without_empties(item)?))).collect::<Map<_, _>>().into()
        }
        scalar => scalar,
    };
    (!is_empty(&cleaned)).then_some(cleaned)
}

/// Unlike RFC 8785, Python keeps `1.0` apart from `1` and escapes everything but printable ASCII.
fn as_python_writes(mut value: Value) -> String {
    value.sort_all_objects();
    let json = value.to_string();
    let mut escaped = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => escaped.push(byte.into()),
            _ => _ = write!(escaped, "\\u{unit:04x}"),
        }
    }
    escaped
}

const CARD: &[Field] = &[
    Field("name description version documentationUrl iconUrl defaultInputModes defaultOutputModes", Always, Node::Leaf),
    Field("supportedInterfaces", Always, Node::Object(INTERFACE)),
    Field("provider", Always, Node::Object(PROVIDER)),
    Field("capabilities", Always, Node::Object(CAPABILITIES)),
    Field("securitySchemes", Plain, Node::Named(SCHEME)),
    Field("securityRequirements", Plain, Node::Object(REQUIREMENT)),
    Field("skills", Always, Node::Object(SKILL)),
];
const INTERFACE: &[Field] =
    &[Field("url protocolBinding protocolVersion", Always, Node::Leaf), Field("tenant", Plain, Node::Leaf)];
const PROVIDER: &[Field] = &[Field("organization url", Always, Node::Leaf)];
const CAPABILITIES: &[Field] = &[
    Field("streaming pushNotifications extendedAgentCard", Always, Node::Leaf),
    Field("extensions", Plain, Node::Object(&[Field("uri description required params", Plain, Node::Leaf)])),
];
const SCHEME: &[Field] = &[Field(
    "apiKeySecurityScheme httpAuthSecurityScheme oauth2SecurityScheme openIdConnectSecurityScheme mtlsSecurityScheme",
    Always,
    Node::Object(&[
        Field("location name scheme openIdConnectUrl", Always, Node::Leaf),
        Field("description bearerFormat oauth2MetadataUrl", Plain, Node::Leaf),
        Field("flows", Always, Node::Named(FLOW)),
    ]),
)];
const FLOW: &[Field] = &[
    Field("authorizationUrl deviceAuthorizationUrl tokenUrl scopes", Always, Node::Leaf),
    Field("refreshUrl pkceRequired", Plain, Node::Leaf),
];
const REQUIREMENT: &[Field] = &[Field("schemes", Plain, Node::Named(&[Field("list", Plain, Node::Leaf)]))];
const SKILL: &[Field] = &[
    Field("id name description tags", Always, Node::Leaf),
    Field("examples inputModes outputModes", Plain, Node::Leaf),
    Field("securityRequirements", Plain, Node::Object(REQUIREMENT)),
];

mod legacy {
    use super::{Always, Defaults, FLOW, Field, Node, PROVIDER};

    pub const CARD: &[Field] = &[
        Field(
            "name description version url documentationUrl iconUrl defaultInputModes defaultOutputModes",
            Always,
            Node::Leaf,
        ),
        Field("security supportsAuthenticatedExtendedCard", Always, Node::Leaf),
        Field("protocolVersion", Defaults(&["0.3.0"]), Node::Leaf),
        Field("preferredTransport", Defaults(&["JSONRPC"]), Node::Leaf),
        Field("additionalInterfaces", Always, Node::Object(&[Field("url transport", Always, Node::Leaf)])),
        Field("provider", Always, Node::Object(PROVIDER)),
        Field("capabilities", Always, Node::Object(CAPABILITIES)),
        Field("securitySchemes", Always, Node::Named(SCHEME)),
        Field("skills", Always, Node::Object(SKILL)),
    ];
    const CAPABILITIES: &[Field] = &[
        Field("streaming pushNotifications stateTransitionHistory", Always, Node::Leaf),
        Field("extensions", Always, Node::Object(&[Field("uri description required params", Always, Node::Leaf)])),
    ];
    const SCHEME: &[Field] = &[
        Field("type", Defaults(&["apiKey", "http", "oauth2", "openIdConnect", "mutualTLS"]), Node::Leaf),
        Field("description in name scheme bearerFormat oauth2MetadataUrl openIdConnectUrl", Always, Node::Leaf),
        Field("flows", Always, Node::Named(FLOW)),
    ];
    const SKILL: &[Field] =
        &[Field("id name description tags examples inputModes outputModes security", Always, Node::Leaf)];
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn signed(recipe: Recipe, card: &Value) -> String {
        String::from_utf8(recipe.payload(card).unwrap().bytes).unwrap()
    }

    #[test]
    fn the_specification_keeps_required_fields_that_the_sdks_drop() {
        let card = json!({"name": "a", "description": "", "skills": [], "url": "x", "signatures": [1],
            "capabilities": {"streaming": false, "extensions": []}});
        let expected = r#"{"capabilities":{"streaming":false},"description":"","name":"a","skills":[]}"#;
        assert_eq!(signed(Recipe::Specification, &card), expected);
        assert_eq!(signed(Recipe::Sdk, &card), r#"{"capabilities":{"streaming":false},"name":"a"}"#);
    }

    #[test]
    fn the_legacy_recipe_writes_as_python_does() {
        let card = json!({"name": "é🚚", "protocolVersion": "0.3.0", "capabilities": {"extensions": [{"params": {"n": 2.0}}]}});
        let expected = r#"{"capabilities":{"extensions":[{"params":{"n":2.0}}]},"name":"\u00e9\ud83d\ude9a"}"#;
        assert_eq!(signed(Recipe::Legacy, &card), expected);
    }
}
