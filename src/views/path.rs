//! JSONPath (RFC 9535) over exact values.

use std::borrow::Cow;
use std::fmt;
use std::ptr;
use std::str::FromStr;

use foldhash::{HashMap, HashSet};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json_path::JsonPath;

use super::Value;

/// A parsed JSONPath that remembers how it was written.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Path {
    source: String,
    query: JsonPath,
}

/// A node of the approximate tree that the JSONPath library searches, known by its address.
type Node = *const serde_json::Value;

impl Path {
    /// Every value that the path selects in `root`, in the path's order.
    pub fn select<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        Self::select_each([self], root, usize::MAX).concat()
    }

    /// The first `most` values that each of `paths` selects. Far cheaper than a `select` for each.
    pub fn select_each<'a, 'p>(
        paths: impl IntoIterator<Item = &'p Self>,
        root: &'a Value,
        most: usize,
    ) -> Vec<Vec<&'a Value>> {
        let shadow = root.approximate();
        let found: Vec<Vec<Node>> = paths.into_iter().map(|path| path.nodes(&shadow).take(most).collect()).collect();
        let mut exact: HashMap<Node, &Value> = found.iter().flatten().map(|&node| (node, root)).collect();
        let mut pending = vec![(root, &shadow)];
        while let Some((value, twin)) = pending.pop() {
            exact.entry(ptr::from_ref(twin)).and_modify(|slot| *slot = value);
            match (value, twin) {
                (Value::List(items), serde_json::Value::Array(twins)) => pending.extend(items.iter().zip(twins)),
                (Value::Object(fields), serde_json::Value::Object(twins)) => {
                    pending.extend(fields.values().zip(twins.values()));
                }
                _ => {}
            }
        }
        found.iter().map(|nodes| nodes.iter().map(|node| exact[node]).collect()).collect()
    }

    /// Whether the path's first step is the field `key`, by name.
    pub(super) fn starts_with(&self, key: &str) -> bool {
        let named = |rest: &str| rest.is_empty() || rest.starts_with(['.', '[', ' ']);
        let spellings = [format!("$.{key}"), format!("$['{key}']"), format!("$[\"{key}\"]")];
        spellings.iter().any(|start| self.source.strip_prefix(start).is_some_and(named))
    }

    fn nodes<'a>(&self, shadow: &'a serde_json::Value) -> impl Iterator<Item = Node> + 'a {
        self.query.query(shadow).into_iter().map(ptr::from_ref)
    }
}

/// `root` cut down to what `paths` select and the containers that lead there; `None` if that is nothing.
pub(super) fn retain(paths: &[Path], root: &Value) -> Option<Value> {
    let shadow = root.approximate();
    let kept = paths.iter().flat_map(|path| path.nodes(&shadow)).collect();
    prune(root, &shadow, &kept)
}

fn prune(value: &Value, twin: &serde_json::Value, kept: &HashSet<Node>) -> Option<Value> {
    if kept.contains(&ptr::from_ref(twin)) {
        return Some(value.clone());
    }
    match (value, twin) {
        (Value::List(items), serde_json::Value::Array(twins)) => {
            let items: Vec<_> = items.iter().zip(twins).filter_map(|(item, twin)| prune(item, twin, kept)).collect();
            (!items.is_empty()).then(|| Value::List(items.into()))
        }
        (Value::Object(fields), serde_json::Value::Object(twins)) => {
            let fields: Vec<_> = (fields.iter().zip(twins.values()))
                .filter_map(|((key, field), twin)| Some((key.clone(), prune(field, twin, kept)?)))
                .collect();
            (!fields.is_empty()).then(|| Value::object(fields))
        }
        _ => None,
    }
}

impl FromStr for Path {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let query = JsonPath::parse(source).map_err(|error| format!("`{source}` is not a JSONPath: {error}"))?;
        Ok(Self { source: source.to_owned(), query })
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        source.parse()
    }
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        path.source
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl JsonSchema for Path {
    fn schema_name() -> Cow<'static, str> {
        "JsonPath".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^\\$", "description": "A JSONPath (RFC 9535)." })
    }
}
