//! Raw JSON to and from protobuf's `Value`.

use std::fmt;

use pbjson_types::value::Kind;
use pbjson_types::{ListValue, Struct, Value};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

/// Up to here a double holds every integer.
const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// Writes a value as its author most likely did: whole numbers without a fraction. Keys are
/// sorted, since protobuf maps have no order and equal values should give equal text.
pub(super) struct AsJson<'a>(pub &'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match &self.0.kind {
            None | Some(Kind::NullValue(_)) => out.serialize_unit(),
            Some(Kind::BoolValue(value)) => out.serialize_bool(*value),
            Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= EXACT => {
                out.serialize_i64(*number as i64)
            }
            Some(Kind::NumberValue(number)) => out.serialize_f64(*number),
            Some(Kind::StringValue(text)) => out.serialize_str(text),
            Some(Kind::ListValue(list)) => out.collect_seq(list.values.iter().map(AsJson)),
            Some(Kind::StructValue(object)) => {
                let mut fields: Vec<_> = object.fields.iter().map(|(key, value)| (key, AsJson(value))).collect();
                fields.sort_unstable_by_key(|(key, _)| *key);
                out.collect_map(fields)
            }
        }
    }
}

/// Reads JSON into a value, counting down how many more values may be made.
pub(super) struct FromJson<'a>(pub &'a mut usize);

impl<'de> DeserializeSeed<'de> for FromJson<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        *self.0 = self.0.checked_sub(1).ok_or_else(|| de::Error::custom(super::too_many_values()))?;
        json.deserialize_any(self).map(|kind| Value { kind: Some(kind) })
    }
}

impl<'de> Visitor<'de> for FromJson<'_> {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Kind, E> {
        Ok(Kind::NullValue(0))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Kind, E> {
        Ok(Kind::BoolValue(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Kind, E> {
        Ok(Kind::NumberValue(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Kind, E> {
        Ok(Kind::NumberValue(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Kind, E> {
        Ok(Kind::NumberValue(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Kind, E> {
        Ok(Kind::StringValue(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Kind, A::Error> {
        let mut list = ListValue::default();
        while let Some(value) = items.next_element_seed(FromJson(self.0))? {
            list.values.push(value);
        }
        Ok(Kind::ListValue(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Kind, A::Error> {
        let mut object = Struct::default();
        while let Some(key) = fields.next_key()? {
            object.fields.insert(key, fields.next_value_seed(FromJson(self.0))?);
        }
        Ok(Kind::StructValue(object))
    }
}
