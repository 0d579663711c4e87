//! Lets settings be plain types, though the file spells them as strings.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A value that the file spells as a string.
pub(super) trait FromConfigString: Sized {
    /// What such a string looks like, for errors and editors.
    const EXPECTED: &str;

    /// Reads `text`, or gives `None` if it is not what is [expected](Self::EXPECTED).
    fn read(text: &str) -> Option<Self>;

    /// How the value is written, if editors should show it as a default.
    fn spell(&self) -> Option<String> {
        None
    }
}

/// A [`FromConfigString`] value, an optional one, or a list.
pub(super) trait Field: Sized {
    fn parse<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error>;

    fn schema() -> Schema;

    fn shown(&self) -> Option<String> {
        None
    }
}

impl<T: FromConfigString> Field for T {
    fn parse<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // The value may be a secret, so no error quotes it.
        let expected = |hint| Error::custom(format_args!("expected {}{hint}", T::EXPECTED));
        let text = String::deserialize(input).map_err(|_| expected(", in quotes"))?;
        T::read(&text).ok_or_else(|| expected(""))
    }

    fn schema() -> Schema {
        json_schema!({"type": "string", "title": T::EXPECTED})
    }

    fn shown(&self) -> Option<String> {
        self.spell()
    }
}

impl<T: FromConfigString> Field for Option<T> {
    fn parse<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::parse(input).map(Some)
    }

    fn schema() -> Schema {
        T::schema()
    }
}

/// A single value stands for a list of one.
impl<T: FromConfigString> Field for Vec<T> {
    fn parse<'de, D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(List(PhantomData))
    }

    fn schema() -> Schema {
        json_schema!({"anyOf": [T::schema(), {"type": "array", "items": T::schema()}]})
    }
}

struct List<T>(PhantomData<T>);

impl<'de, T: FromConfigString> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, or a list of them", T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        T::parse(StrDeserializer::new(text)).map(|value| vec![value])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        let items = Vec::<As<T>>::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(items.into_iter().map(|item| item.0).collect())
    }
}

/// Adapts a [`Field`] to serde and schemars at once: `#[serde(with = "As::<Duration>")]`.
pub(super) struct As<T>(T);

impl<T: Field> As<T> {
    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
        T::parse(input)
    }

    pub fn serialize<S: Serializer>(value: &T, output: S) -> Result<S::Ok, S::Error> {
        value.shown().serialize(output)
    }
}

impl<'de, T: Field> Deserialize<'de> for As<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // `toml` gives a list item's position only to an error that is raised inside a visitor.
        input.deserialize_newtype_struct("As", Item(PhantomData)).map(Self)
    }
}

struct Item<T>(PhantomData<T>);

impl<'de, T: Field> Visitor<'de> for Item<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<T, D::Error> {
        T::parse(input)
    }
}

impl<T: Field> JsonSchema for As<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }
}

/// Adapts a number of bytes likewise: `#[serde(with = "Size")]`.
pub(super) struct Size;

impl Size {
    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
        let bytes = ByteSize::deserialize(input).ok().map(|size| size.as_u64());
        (bytes.filter(|bytes| (1..=ByteSize::gib(2).as_u64()).contains(bytes)))
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or_else(|| Error::custom(r#"expected a size such as "16MiB", from 1B to 2GiB"#))
    }

    pub fn serialize<S: Serializer>(bytes: &usize, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&format_args!("{:.0}", ByteSize::b(*bytes as u64)))
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"], "title": r#"a size such as "16MiB""#})
    }
}
