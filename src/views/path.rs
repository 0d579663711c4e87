//! JSONPath (RFC 9535) over exact values.

use std::borrow::Cow;
use std::fmt;
use std::ptr;
use std::str::FromStr;

use foldhash::{HashMap, HashSet};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json_path::JsonPath;

use super::step::{self, Step};
use super::value::{Key, Value};

/// A parsed JSONPath that remembers how it was written.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Path {
    source: String,
    query: JsonPath,
    /// The plain steps that it starts with, and whether they are all of it.
    steps: Vec<Step>,
    plain: bool,
}

/// A node of the approximate tree that the JSONPath library searches, known by its address.
type Node = *const serde_json::Value;

impl Path {
    /// Whether `source` holds only names, indexes and wildcards, which take linear time.
    pub fn is_plain(source: &str) -> bool {
        step::read(source).1
    }

    /// Every value that the path selects in `root`, in the path's order.
    pub fn select<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        self.first(usize::MAX, root)
    }

    /// The first `most` values that the path selects.
    pub fn first<'a>(&self, most: usize, root: &'a Value) -> Vec<&'a Value> {
        if self.plain {
            let mut found = Vec::new();
            step::select(&self.steps, root, most, &mut found);
            return found;
        }
        let approx_root = root.approximate();
        let found: Vec<Node> = self.nodes(&approx_root).take(most).collect();
        let mut exact: HashMap<Node, &Value> = found.iter().map(|&node| (node, root)).collect();
        let mut pending = vec![(root, &approx_root)];
        while let Some((value, approx)) = pending.pop() {
            exact.entry(ptr::from_ref(approx)).and_modify(|slot| *slot = value);
            match (value, approx) {
                (Value::List(items), serde_json::Value::Array(approx_children)) => {
                    pending.extend(items.iter().zip(approx_children));
                }
                (Value::Object(fields), serde_json::Value::Object(approx_children)) => {
                    pending.extend(fields.values().zip(approx_children.values()));
                }
                _ => {}
            }
        }
        found.iter().map(|node| exact[node]).collect()
    }

    /// Whether the path picks an item in `root` that lacks what the path goes on to name, as
    /// `$.items[*].price` does if one item has no price. [`select`](Self::select) passes over such items.
    pub fn misses_some(&self, root: &Value) -> bool {
        if self.plain {
            return step::misses_some(&self.steps, root);
        }
        let mut head = String::from("$");
        split(&self.source[1..], &['.', '['], |segment| format!("${segment}")).into_iter().any(|segment| {
            let items = head.parse::<Self>().map(|head| head.select(root)).unwrap_or_default();
            head.push_str(segment);
            segment_misses_some(segment, &items)
        })
    }

    /// Whether the path's first step is the field `key`, by name.
    pub(super) fn starts_with(&self, key: &str) -> bool {
        matches!(self.steps.first(), Some(Step::Name(name)) if name == key)
    }

    fn nodes<'a>(&self, approx_root: &'a serde_json::Value) -> impl Iterator<Item = Node> + 'a {
        self.query.query(approx_root).into_iter().map(ptr::from_ref)
    }
}

/// Whether one of `items` lacks something that `segment` names. A filter is meant to pass over items.
fn segment_misses_some(segment: &str, items: &[&Value]) -> bool {
    let finds_nothing = |path: String| {
        path.parse::<Path>().is_ok_and(|path| {
            let misses = |item| if path.plain { path.misses_some(item) } else { path.first(1, item).is_empty() };
            items.iter().copied().any(misses)
        })
    };
    let Some(list) = segment.trim_start_matches('.').strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        return finds_nothing(format!("${segment}"));
    };
    let descent = if segment.starts_with("..") { ".." } else { "" };
    let bare = |selector: &str| selector.trim_start_matches(',').trim().to_owned();
    split(list, &[','], |selector| format!("$[{}]", bare(selector))).into_iter().map(bare).any(|selector| {
        let is_slice = selector.contains(':') && !selector.starts_with(['\'', '"']);
        match selector.starts_with('?') {
            true => false,
            false if is_slice && descent.is_empty() => items.iter().any(|item| !matches!(item, Value::List(_))),
            false => finds_nothing(format!("${descent}[{selector}]")),
        }
    })
}

/// Splits `source` before each of the `marks` that is not inside a name or a filter. The library does not expose a
/// path's segments, so a piece counts as complete if `as_path` of it parses.
fn split<'a>(source: &'a str, marks: &[char], as_path: impl Fn(&str) -> String) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for end in source.match_indices(marks).map(|(at, _)| at).chain([source.len()]) {
        let part = source[start..end].trim();
        if !part.is_empty() && JsonPath::parse(&as_path(part)).is_ok() {
            parts.push(part);
            start = end;
        }
    }
    parts
}

/// `root` cut down to what `paths` select and the containers that lead there; `None` if that is nothing.
pub(super) fn retain(paths: &[Path], root: &Value) -> Option<Value> {
    if paths.iter().all(|path| path.plain) {
        return step::retain(&mut paths.iter().map(|path| path.steps.as_slice()).collect(), 0, root);
    }
    let approx_root = root.approximate();
    let kept = paths.iter().flat_map(|path| path.nodes(&approx_root)).collect();
    prune(root, &approx_root, &kept)
}

fn prune(value: &Value, approx: &serde_json::Value, kept: &HashSet<Node>) -> Option<Value> {
    if kept.contains(&ptr::from_ref(approx)) {
        return Some(value.clone());
    }
    // Children come in order, so those of an object need not be looked up.
    let mut fields = approx.as_object().into_iter().flat_map(serde_json::Map::values);
    value.pruned(|key, child| match key {
        Key::Item { index, .. } => prune(child, approx.get(index)?, kept),
        Key::Field(_) => prune(child, fields.next()?, kept),
    })
}

impl FromStr for Path {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let query = JsonPath::parse(source).map_err(|error| format!("`{source}` is not a JSONPath: {error}"))?;
        let (steps, plain) = step::read(source);
        Ok(Self { source: source.to_owned(), query, steps, plain })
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KEYS: &[&str] = &["a", "_b2", "é", "0", "*", "a.b", "", "it's"];
    const STEPS: &[&str] = &[
        ".*",
        ".*",
        "[*]",
        "[*]",
        "[0]",
        "[1]",
        "[-1]",
        "[-3]",
        ".a",
        ".a",
        "._b2",
        ".é",
        "['0']",
        "['*']",
        "['a.b']",
        "['']",
        r#"["it's"]"#,
    ];

    fn documents() -> impl Strategy<Value = Value> {
        (0..1000_usize).prop_map(Value::from).prop_recursive(4, 48, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from_iter),
                prop::collection::vec((select(KEYS), inner), 0..5).prop_map(Value::object),
            ]
        })
    }

    fn paths() -> impl Strategy<Value = Path> {
        prop::collection::vec(select(STEPS), 0..4).prop_map(|steps| format!("${}", steps.concat()).parse().unwrap())
    }

    #[test]
    fn anything_but_names_indexes_and_wildcards_is_left_to_the_library() {
        for source in ["$..a", "$.a..*", "$[0,1]", "$['a','b']", "$[1:]", "$.a[?@.b]", r"$['\u0061']", "$ .a", ".a"] {
            assert!(!Path::is_plain(source), "{source}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn plain_paths_mean_what_the_library_says(paths in prop::collection::vec(paths(), 0..4), root in documents(), most in 0..4_usize) {
            let general: Vec<_> = paths.iter().map(|path| Path { plain: false, ..path.clone() }).collect();
            let written = |paths: &[Path]| retain(paths, &root).map(|kept| kept.to_string());
            prop_assert_eq!(written(&paths), written(&general));
            for (plain, general) in paths.iter().zip(&general) {
                prop_assert!(plain.plain);
                prop_assert_eq!(plain.select(&root), general.select(&root));
                prop_assert_eq!(plain.first(most, &root), general.first(most, &root));
            }
        }
    }
}
