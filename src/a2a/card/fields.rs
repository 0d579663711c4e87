//! Lenient access to the fields of a JSON object, with a finding for everything that was repaired or ignored.

use std::{cell::RefCell, fmt};

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Map, Value};

/// A card can be wrong once per skill; nobody reads more notes than this.
const MAX_FINDINGS: usize = 100;
/// How much of a card's own text a note repeats.
const MAX_QUOTE: usize = 80;

/// Something in a card that was repaired or ignored, or that an operator should know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    /// Where in the card, such as `skills[2].id`.
    pub field: String,
    pub message: String,
}

impl Finding {
    /// A finding about `field`.
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// Text from a card, shortened and escaped so that it is safe in a log or a terminal.
pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTE) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The findings of one reading.
#[derive(Default)]
pub(super) struct Notes(RefCell<IndexSet<Finding>>);

impl Notes {
    fn add(&self, finding: Finding) {
        let mut findings = self.0.borrow_mut();
        let full = findings.len() >= MAX_FINDINGS;
        findings.insert(if full { Finding::new("card", "further findings are left out") } else { finding });
    }

    pub fn into_vec(self) -> Vec<Finding> {
        self.0.into_inner().into_iter().collect()
    }
}

/// An object somewhere in a card. Null is absent, snake_case is an alias, and a field of the wrong type is ignored.
#[derive(Clone)]
pub(super) struct Fields<'a> {
    map: &'a Map<String, Value>,
    path: String,
    notes: &'a Notes,
}

impl<'a> Fields<'a> {
    pub fn root(map: &'a Map<String, Value>, notes: &'a Notes) -> Self {
        Self { map, path: String::new(), notes }
    }

    pub fn map(&self) -> &'a Map<String, Value> {
        self.map
    }

    pub fn note(&self, key: &str, message: impl Into<String>) {
        self.notes.add(Finding::new(self.path_to(key), message));
    }

    fn path_to(&self, key: &str) -> String {
        let dot = if self.path.is_empty() || key.is_empty() { "" } else { "." };
        let key: String = key.escape_debug().take(MAX_QUOTE).collect();
        format!("{}{dot}{key}", self.path)
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        let present = |key: &str| self.map.get(key).filter(|value| !value.is_null());
        present(key).or_else(|| {
            let alias = snake_case(key);
            present(&alias).inspect(|_| self.note(&alias, format!("read as {key}")))
        })
    }

    fn typed<T>(&self, key: &str, expected: &str, cast: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let value = cast(self.get(key)?);
        if value.is_none() {
            self.note(key, format!("ignored: it is not {expected}"));
        }
        value
    }

    /// A string that is not blank.
    pub fn text(&self, key: &str) -> Option<String> {
        self.typed(key, "a string", |value| self.as_text(key, value)).filter(|text| !text.trim().is_empty())
    }

    fn as_text(&self, key: &str, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => {
                self.note(key, "a number, read as a string");
                Some(number.to_string())
            }
            _ => None,
        }
    }

    /// A string that the specification requires; empty when it is missing.
    pub fn required(&self, key: &str) -> String {
        self.text(key).unwrap_or_else(|| {
            self.note(key, "missing");
            String::new()
        })
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.typed(key, "true or false", |value| match value {
            Value::String(text) => {
                let flag = text.trim().to_ascii_lowercase().parse().ok()?;
                self.note(key, format!("a string, read as {flag}"));
                Some(flag)
            }
            other => other.as_bool(),
        })
    }

    pub fn list(&self, key: &str) -> &'a [Value] {
        self.typed(key, "a list", Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// A list of strings, or one string standing for it.
    pub fn texts(&self, key: &str) -> Vec<String> {
        if let Some(Value::String(only)) = self.get(key) {
            self.note(key, "a string, read as a list of one");
            return vec![only.clone()];
        }
        let items = self.list(key);
        let texts: Vec<_> = items.iter().filter_map(|item| self.as_text(key, item)).collect();
        if texts.len() < items.len() {
            self.note(key, "ignored the items that are not strings");
        }
        texts
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        self.nested(key, self.get(key)?)
    }

    /// The object of one case of a oneof. The JavaScript SDK serves these as `{"scheme": {"$case", "value"}}`.
    pub fn case(&self, key: &str) -> Option<Self> {
        self.object(key).or_else(|| {
            let tagged = self.map.values().find(|value| value["$case"] == key)?;
            self.note("", "written with $case, as the JavaScript SDK holds it in memory");
            self.nested(key, &tagged["value"])
        })
    }

    /// `value`, found under `key`, as an object.
    pub fn nested(&self, key: &str, value: &'a Value) -> Option<Self> {
        let Some(map) = value.as_object() else {
            self.note(key, "ignored: it is not an object");
            return None;
        };
        Some(Self { map, path: self.path_to(key), notes: self.notes })
    }

    /// The objects in a list.
    pub fn objects(&self, key: &str) -> impl Iterator<Item = Self> {
        let items = self.list(key).iter().enumerate();
        items.filter_map(move |(index, item)| self.nested(&format!("{key}[{index}]"), item))
    }
}

fn snake_case(key: &str) -> String {
    let mut snake = String::with_capacity(key.len() + 4);
    for letter in key.chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
