//! A JSON tree that keeps every number as it was written.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, Serializer};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::a2a::{Json, Message, Part, Text};
use crate::tasks::{TaskAnswer, is_notice};

/// Bounds the memory of one document: as a tree, `[0,0,0]` is some fifty times its text.
const MAX_VALUES: usize = 1_000_000;

/// The fields of an object, in their original order.
pub type Fields = IndexMap<Text, Value, foldhash::fast::RandomState>;

/// A JSON value whose numbers are never rounded. Cheap to clone.
///
/// `==` compares spelling, so `1` differs from `1.0`. `Display` writes compact JSON.
#[derive(Clone, Default, PartialEq)]
pub enum Value {
    /// `null`.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A JSON number literal.
    Number(Text),
    /// A string.
    String(Text),
    /// An array.
    List(Arc<[Value]>),
    /// An object.
    Object(Arc<Fields>),
}

/// Where a value stands in its list or object.
#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    Item { index: usize, of: usize },
    Field(&'a str),
}

impl Value {
    /// Reads one JSON document. `None` if it is malformed, nested more than 128 deep, holds more than
    /// a million values, or has a number beyond the range of a float.
    pub fn parse(json: &str) -> Option<Self> {
        let mut reader = serde_json::Deserializer::from_str(json);
        let value = Exact { literals: &RefCell::new(Literals(json)), room: &Cell::new(MAX_VALUES) }
            .deserialize(&mut reader)
            .ok()?;
        reader.end().ok().map(|()| value)
    }

    /// The value of an artifact's parts: the last data part, else the text, whose chunks are joined.
    pub fn of_parts(parts: &[Part]) -> Option<Self> {
        Self::of_content(parts, "")
    }

    /// The value of a message: its last data part, else its text, a line for each part.
    pub fn of_message(message: &Message) -> Option<Self> {
        Self::of_content(&message.parts, "\n")
    }

    /// The value of a task's answer.
    pub fn of_answer(answer: TaskAnswer<'_>) -> Option<Self> {
        match answer {
            TaskAnswer::Artifact(artifact) => Self::of_parts(&artifact.parts),
            TaskAnswer::Message(message) => Self::of_message(message),
        }
    }

    fn of_content(parts: &[Part], separator: &str) -> Option<Self> {
        if let Some(data) = parts.iter().rev().find_map(Part::as_data) {
            return Self::parse(data.get());
        }
        let texts: Vec<_> = parts.iter().filter(|part| !is_notice(part)).filter_map(Part::as_text).collect();
        (!texts.is_empty()).then(|| texts.join(separator).as_str().into())
    }

    /// An object with these fields.
    pub fn object<K: Into<Text>>(fields: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Object(Arc::new(fields.into_iter().map(|(key, value)| (key.into(), value)).collect()))
    }

    /// The field `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Object(fields) => fields.get(key),
            _ => None,
        }
    }

    /// The items, if this is a list.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    /// The items or fields that `keep` gives, each by its key; `None` if that is nothing.
    pub(super) fn pruned(&self, mut keep: impl FnMut(Key, &Self) -> Option<Self>) -> Option<Self> {
        match self {
            Self::List(items) => {
                let key = |index| Key::Item { index, of: items.len() };
                let kept: Vec<_> =
                    items.iter().enumerate().filter_map(|(index, item)| keep(key(index), item)).collect();
                (!kept.is_empty()).then(|| Self::List(kept.into()))
            }
            Self::Object(fields) => {
                let kept = fields.iter().filter_map(|(name, field)| Some((name, keep(Key::Field(name), field)?)));
                let kept: Fields = kept.map(|(name, field)| (name.clone(), field)).collect();
                (!kept.is_empty()).then(|| Self::Object(Arc::new(kept)))
            }
            _ => None,
        }
    }

    /// An object with this value's fields, if it has any, and `key` set to `field`.
    #[must_use]
    pub fn with(&self, key: &str, field: Self) -> Self {
        let mut fields = if let Self::Object(fields) = self { Fields::clone(fields) } else { Fields::default() };
        fields.insert(key.into(), field);
        Self::Object(Arc::new(fields))
    }

    /// Roughly the memory that the value takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Null | Self::Bool(_) => 0,
                Self::Number(text) | Self::String(text) => text.len(),
                Self::List(items) => items.iter().map(Self::size).sum(),
                Self::Object(fields) => {
                    fields.iter().map(|(key, field)| size_of::<Text>() + key.len() + field.size()).sum()
                }
            }
    }

    /// The same value as raw JSON.
    pub fn to_json(&self) -> Json {
        Json::of(self)
    }

    /// A tree of the same shape with numbers as floats, for the JSONPath library.
    pub(super) fn approximate(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(literal) => literal.parse().map_or(serde_json::Value::Null, serde_json::Value::Number),
            Self::String(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::approximate).collect(),
            Self::Object(fields) => fields.iter().map(|(key, value)| (key.as_str(), value.approximate())).collect(),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Number(count.to_string().into())
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Values are payloads: only a failing test may print one.
        if cfg!(test) { fmt::Display::fmt(self, f) } else { f.write_str("Value(..)") }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(flag) => out.serialize_bool(*flag),
            Self::Number(literal) => {
                serde_json::from_str::<&RawValue>(literal).map_err(ser::Error::custom)?.serialize(out)
            }
            Self::String(text) => out.serialize_str(text),
            Self::List(items) => out.collect_seq(items.iter()),
            Self::Object(fields) => out.collect_map(fields.iter()),
        }
    }
}

/// For configuration, where numbers are 64 bits wide anyway. Payloads go through [`Value::parse`].
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(input)?.to_string();
        Self::parse(&json).ok_or_else(|| de::Error::custom("the value is nested too deeply"))
    }
}

/// The number literals of a JSON text, in order. serde reports a number only after rounding it,
/// so this follows the parser through the text and supplies the digits.
struct Literals<'a>(&'a str);

impl<'a> Iterator for Literals<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (mut quoted, mut escaped) = (false, false);
        let start = self.0.bytes().position(|byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            !quoted && matches!(byte, b'-' | b'0'..=b'9')
        })?;
        let rest = &self.0[start..];
        let end = rest.find(|c| !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'));
        let (literal, rest) = rest.split_at(end.unwrap_or(rest.len()));
        self.0 = rest;
        Some(literal)
    }
}

#[derive(Clone, Copy)]
struct Exact<'a, 'text> {
    literals: &'a RefCell<Literals<'text>>,
    room: &'a Cell<usize>,
}

impl Exact<'_, '_> {
    fn number<E: de::Error>(self) -> Result<Value, E> {
        let literal = self.literals.borrow_mut().next();
        literal.map(|digits| Value::Number(digits.into())).ok_or_else(|| E::custom("expected a number"))
    }
}

impl<'de> DeserializeSeed<'de> for Exact<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        self.room.set(self.room.get().checked_sub(1).ok_or_else(|| de::Error::custom("too many values"))?);
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Exact<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Value, E> {
        self.number()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Value, E> {
        self.number()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Value, E> {
        self.number()
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Fields::default();
        while let Some(key) = entries.next_key()? {
            fields.insert(key, entries.next_value_seed(self)?);
        }
        Ok(Value::Object(Arc::new(fields)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits() {
        let json = r#"{"7\\":"8\"9","big":123456789012345678901234567890123456789012,"list":[true,-0,19.90,1E+2,null,"é3",0.1234567890123456789012]}"#;
        assert_eq!(Value::parse(json).unwrap().to_string(), json);
    }

    #[test]
    fn a_repeated_key_does_not_shift_later_numbers() {
        assert_eq!(Value::parse(r#"{"a":1,"a":2,"b":3}"#).unwrap().to_string(), r#"{"a":2,"b":3}"#);
    }

    #[test]
    fn malformed_and_oversized_documents_are_refused() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let wide = format!("[{}0]", "0,".repeat(MAX_VALUES));
        for json in ["", "{", "1 2", "[1,]", "01", &deep, &wide] {
            assert!(Value::parse(json).is_none());
        }
    }
}
