//! How a protocol object reads and writes itself.
//!
//! Serde's derive cannot keep unknown fields as raw JSON, so [`object!`] writes the two
//! implementations instead. Reading follows ProtoJSON: `null` is absent, and snake_case keys count.

use std::cell::Cell;

use serde::de::{self, MapAccess};
use serde::ser::SerializeMap;

use super::{Json, Text};

// A few bytes of JSON can stand for hundreds in memory, so counts are limited as well as sizes.
const MAX_UNKNOWN_FIELDS: usize = 256;
/// The longest list that an object may hold.
pub const MAX_ITEMS: usize = 200_000;
/// Lists nest, so the items and unknown fields of a whole document are limited too.
const MAX_PIECES: usize = 2 * MAX_ITEMS;

/// Which of the limits on counts hold for what is being read.
#[derive(Clone, Copy, PartialEq)]
enum Limits {
    /// The limits on one object and on one list.
    PerObject,
    /// The `PerObject` limits, and the one on a whole document.
    Document {
        pieces_left: usize,
    },
    Off,
}

thread_local! {
    /// Serde passes no context down.
    static LIMITS: Cell<Limits> = const { Cell::new(Limits::PerObject) };
}

fn with_limits<T>(limits: Limits, read: impl FnOnce() -> T) -> T {
    struct Restore(Limits);
    impl Drop for Restore {
        fn drop(&mut self) {
            LIMITS.set(self.0);
        }
    }
    let _restore = Restore(LIMITS.replace(limits));
    read()
}

/// Reads one document from a peer within [`MAX_PIECES`].
pub fn counted<T>(read: impl FnOnce() -> T) -> T {
    with_limits(Limits::Document { pieces_left: MAX_PIECES }, read)
}

/// Reads what the gateway itself wrote, for `#[serde(deserialize_with)]`. No limit applies: each
/// dialect counts in its own way, so what one accepted may be too much for another.
pub fn unlimited<'de, T: de::Deserialize<'de>, D: de::Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    with_limits(Limits::Off, || T::deserialize(deserializer))
}

/// Counts one more of `what`, in an object or a list that has `held` of them and may have `most`.
fn count_piece<E: de::Error>(held: usize, most: usize, what: &str) -> Result<(), E> {
    match LIMITS.get() {
        Limits::Off => {}
        _ if held >= most => return Err(E::custom(format_args!("more than {most} {what}"))),
        Limits::PerObject => {}
        Limits::Document { pieces_left: 0 } => {
            return Err(E::custom(format_args!("more than {MAX_PIECES} items and unknown fields in all")));
        }
        Limits::Document { pieces_left } => LIMITS.set(Limits::Document { pieces_left: pieces_left - 1 }),
    }
    Ok(())
}

/// The fields of an object that the model does not know, in the order they came.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Extra(pub Vec<(Text, Json)>);

impl Extra {
    /// Removes a field and returns its value.
    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    /// Roughly how many bytes the fields take.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.get().len() + 32).sum()
    }

    /// Keeps the next value, unless its key only differs from a known one by case: a peer that
    /// ignores case, as Go does, would read a smuggled `taskID` in place of the id that we set.
    pub(super) fn read<'de, A: MapAccess<'de>>(
        &mut self,
        key: Text,
        map: &mut A,
        known: &[&str],
    ) -> Result<(), A::Error> {
        count_piece(self.0.len(), MAX_UNKNOWN_FIELDS, "unknown fields in one object")?;
        let value = map.next_value()?;
        let folded = key.to_lowercase().to_uppercase();
        if !known.iter().any(|name| name.eq_ignore_ascii_case(&folded)) {
            self.0.push((key, value));
        }
        Ok(())
    }

    pub(super) fn write<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        self.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))
    }
}

/// Reads the value of `key`, naming the key in any error.
pub(super) fn field<'de, T, A>(key: &str, map: &mut A) -> Result<T, A::Error>
where
    T: de::Deserialize<'de> + Default,
    A: MapAccess<'de>,
{
    map.next_value::<Option<T>>()
        .map(Option::unwrap_or_default)
        .map_err(|error| de::Error::custom(format_args!("{key}: {error}")))
}

/// An optional integer field. It has its own name so that [`object!`] can tell it from other `Option`s.
pub type OptionalInt = Option<i32>;

/// Reads the integer at `key`. ProtoJSON also writes one as a string, or as `2.0`.
pub(super) fn integer<'de, T: From<i32> + Default, A: MapAccess<'de>>(key: &str, map: &mut A) -> Result<T, A::Error> {
    let Some(json) = field::<Option<Json>, A>(key, map)? else { return Ok(T::default()) };
    let number = serde_json::from_str::<f64>(json.get().trim_matches('"')).ok();
    match number.filter(|number| f64::from(*number as i32) == *number) {
        Some(whole) => Ok(T::from(whole as i32)),
        None => Err(de::Error::custom(format_args!("{key}: expected a whole number of at most 32 bits"))),
    }
}

/// A list that refuses to grow past [`MAX_ITEMS`].
#[derive(serde::Deserialize)]
#[serde(bound = "T: de::Deserialize<'de>")]
pub(super) struct Bounded<T>(#[serde(deserialize_with = "bounded")] pub Vec<T>);

fn bounded<'de, T: de::Deserialize<'de>, D: de::Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct Items<T>(Vec<T>);
    impl<'de, T: de::Deserialize<'de>> de::Visitor<'de> for Items<T> {
        type Value = Vec<T>;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list")
        }
        fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                count_piece(self.0.len(), MAX_ITEMS, "items")?;
                if self.0.is_empty() {
                    // Most lists have one item, and live as long as their task.
                    self.0.reserve_exact(1);
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }
    deserializer.deserialize_seq(Items(Vec::new()))
}

/// Reads the list at `key`.
pub(super) fn list<'de, T: de::Deserialize<'de>, A: MapAccess<'de>>(
    key: &str,
    map: &mut A,
) -> Result<Vec<T>, A::Error> {
    Ok(field::<Option<Bounded<T>>, A>(key, map)?.map(|list| list.0).unwrap_or_default())
}

/// Declares a protocol object. A field is `name: Type = "jsonName"`, and is left out of the JSON
/// at its default value unless marked `always`. The struct gains an `extra` field.
macro_rules! object {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$doc:meta])* $field:ident: $type:ident $(<$item:ty>)? = $key:literal $($always:ident)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $vis struct $name {
            $($(#[$doc])* pub $field: $type $(<$item>)?,)*
            /// Fields that this version of the protocol does not define.
            pub extra: $crate::a2a::Extra,
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(if $crate::a2a::object::object!(@$($always)?) || self.$field != <$type $(<$item>)?>::default() {
                    map.serialize_entry($key, &self.$field)?;
                })*
                self.extra.write(&mut map)?;
                map.end()
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Fields;
                impl<'de> serde::de::Visitor<'de> for Fields {
                    type Value = $name;
                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str("an object")
                    }
                    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                        let mut object = $name::default();
                        while let Some(key) = map.next_key::<$crate::a2a::Text>()? {
                            match key.as_str() {
                                $(name if name == $key || name == stringify!($field) => {
                                    object.$field = $crate::a2a::object::object!(@read $type)($key, &mut map)?;
                                })*
                                _ => object.extra.read(key, &mut map, &[$($key, stringify!($field)),*])?,
                            }
                        }
                        Ok(object)
                    }
                }
                deserializer.deserialize_map(Fields)
            }
        }
    )*};
    (@read Vec) => { $crate::a2a::object::list };
    (@read Nullable) => { |_, map: &mut A| map.next_value().map(Some) };
    (@read i32) => { $crate::a2a::object::integer };
    (@read OptionalInt) => { $crate::a2a::object::integer };
    (@read $other:ident) => { $crate::a2a::object::field };
    (@always) => { true };
    (@) => { false };
}
pub(super) use object;

/// Reads an enum from either of its names, or from its protobuf number.
pub(super) fn variant<'de, T, D>(deserializer: D, what: &'static str, table: &[(T, &str, &str)]) -> Result<T, D::Error>
where
    T: Copy,
    D: de::Deserializer<'de>,
{
    struct Names<'a, T>(&'static str, &'a [(T, &'a str, &'a str)]);
    impl<T: Copy> de::Visitor<'_> for Names<'_, T> {
        type Value = T;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "{} such as {}", self.0, self.1[1].1)
        }
        fn visit_str<E: de::Error>(self, name: &str) -> Result<T, E> {
            let row = self.1.iter().find(|(_, long, short)| name == *long || name == *short);
            row.map(|row| row.0).ok_or_else(|| E::invalid_value(de::Unexpected::Other("name"), &self))
        }
        fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
            let row = usize::try_from(number).ok().and_then(|index| self.1.get(index));
            row.map(|row| row.0).ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(number), &self))
        }
    }
    deserializer.deserialize_any(Names(what, table))
}
