//! JSON that passes through untouched, and the checks that come before parsing any.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::Text;

/// One JSON value as its author wrote it, so that big integers and decimals survive.
///
/// It never holds a line break, and so fits on one line of an event stream. Like
/// [`RawValue`], it cannot be read inside `flatten`, `untagged` or internally tagged types.
#[derive(Clone)]
pub struct Json(Arc<Box<RawValue>>);

impl Json {
    /// Serialises `value`. Panics on a map whose keys are not strings, which no input can cause.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        serde_json::value::to_raw_value(value).expect("model types serialise").into()
    }

    /// The JSON text.
    pub fn get(&self) -> &str {
        self.0.get()
    }

    /// Reads the value as a `T`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.get())
    }

    /// Whether the value is an object.
    pub fn is_object(&self) -> bool {
        self.get().starts_with('{')
    }
}

impl From<Box<RawValue>> for Json {
    fn from(raw: Box<RawValue>) -> Self {
        if memchr::memchr2(b'\n', b'\r', raw.get().as_bytes()).is_none() {
            return Self(Arc::new(raw));
        }
        // Valid JSON has line breaks only between tokens.
        let one_line = RawValue::from_string(raw.get().replace(['\n', '\r'], " "));
        Self(Arc::new(one_line.expect("only white space changed")))
    }
}

impl std::str::FromStr for Json {
    type Err = serde_json::Error;
    fn from_str(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }
}

/// Equal but for white space and the order of keys, which protobuf maps do not keep.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        same(&self.0, &other.0)
    }
}

fn same(a: &RawValue, b: &RawValue) -> bool {
    fn both<'a, T: Deserialize<'a>>(a: &'a RawValue, b: &'a RawValue) -> Option<(T, T)> {
        Some((serde_json::from_str(a.get()).ok()?, serde_json::from_str(b.get()).ok()?))
    }
    a.get() == b.get()
        || match a.get().as_bytes().first() {
            Some(b'{') => both::<BTreeMap<Text, &RawValue>>(a, b).is_some_and(|(a, b)| {
                a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.0 == b.0 && same(a.1, b.1))
            }),
            Some(b'[') => both::<Vec<&RawValue>>(a, b)
                .is_some_and(|(a, b)| a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| same(a, b))),
            _ => false,
        }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer).map(Self::from)
    }
}

/// A string that may be long: a part's text, or a file in base64.
///
/// serde_json escapes a byte at a time, but checks raw JSON a word at a time. So a long string is
/// escaped with SIMD, and handed over as raw JSON.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub(super) struct Bulk<T = Text>(pub T);

impl<T: AsRef<str>> Serialize for Bulk<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.0.as_ref();
        // Outside this range, the scratch buffer costs more than it saves.
        if !(64..1 << 20).contains(&text.len()) {
            return serializer.serialize_str(text);
        }
        let escaped = json_escape_simd::escape(text);
        serde_json::from_str::<&RawValue>(&escaped).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// Whether `json` nests arrays and objects more than `limit` deep.
///
/// serde_json does not count the depth of raw values, so every reader asks this first.
pub fn too_deep(json: &[u8], limit: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_none() {
        return false;
    }
    let (mut bytes, mut depth) = (json.iter(), 0_usize);
    while let Some(byte) = bytes.next() {
        match byte {
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_survive_and_line_breaks_do_not() {
        let json: Json = "{\"n\":\r\n123456789012345678901234567890.10}".parse().unwrap();
        assert_eq!(json.get(), "{\"n\":  123456789012345678901234567890.10}");
        assert_eq!(json, "{\"n\":123456789012345678901234567890.10}".parse().unwrap());
        assert_eq!(r#"[{"a":1,"b":2}]"#.parse::<Json>().unwrap(), r#"[{"b":2,"a":1}]"#.parse().unwrap());
        assert_ne!(Json::of("a b"), Json::of("ab"));
    }

    #[test]
    fn long_strings_are_written_like_short_ones() {
        let every_kind: String = ('\0'..='\u{ff}').chain(['\u{2028}', '😀']).collect();
        for length in (0..2000).step_by(7) {
            let text: String = every_kind.chars().cycle().skip(length % 300).take(length).collect();
            assert_eq!(Json::of(&Bulk(&text)).get(), Json::of(&text).get());
        }
    }

    #[test]
    fn depth_ignores_brackets_in_strings() {
        assert!(!too_deep(br#"[["[[[\"[[", "\\"], []]"#, 2));
        assert!(too_deep(br#"["\\", [[1]]]"#, 2));
    }
}
