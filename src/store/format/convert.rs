//! Converting between a value and its stored type, and the stored types of simple values.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::FormatError;
use super::large::{Packer, Unpacker};
use crate::a2a::{Extra, Hidden, Json, Text};
use crate::tasks::{CommandId, IdempotencyKey, Reason, Revision, TaskId};
use crate::units::Amount;

/// The stored form of a `T`.
pub(super) trait Stored<T>: Sized {
    fn pack(value: &T, packer: &mut Packer) -> Self;
    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<T, FormatError>;
}

/// Declares the stored type of a struct or an enum, with the same fields or variants, and converts both ways.
/// Leaving one out does not compile. The fields of a tuple variant are given names here.
macro_rules! stored {
    () => {};
    (struct $name:ident for $model:ty { $($field:ident: $type:ty,)* } $($more:tt)*) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(super) struct $name { $($field: $type,)* }

        impl Stored<$model> for $name {
            fn pack(value: &$model, packer: &mut Packer) -> Self {
                Self { $($field: Stored::pack(&value.$field, packer),)* }
            }

            fn unpack(self, unpacker: &Unpacker<'_>) -> Result<$model, FormatError> {
                type Model = $model;
                Ok(Model { $($field: self.$field.unpack(unpacker)?,)* })
            }
        }
        stored! { $($more)* }
    };
    (enum $name:ident for $model:ty { $(
        $variant:ident $(($($item:ident: $item_type:ty),*))? $({ $($field:ident: $type:ty),* })?,
    )* } $($more:tt)*) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(super) enum $name { $($variant $(($($item_type),*))? $({ $($field: $type),* })?,)* }

        #[allow(unused_variables, reason = "some enums have no fields")]
        impl Stored<$model> for $name {
            fn pack(value: &$model, packer: &mut Packer) -> Self {
                type Model = $model;
                match value {$(
                    Model::$variant $(($($item),*))? $({ $($field),* })? => Self::$variant
                        $(($(Stored::pack($item, packer)),*))? $({ $($field: Stored::pack($field, packer)),* })?,
                )*}
            }

            fn unpack(self, unpacker: &Unpacker<'_>) -> Result<$model, FormatError> {
                type Model = $model;
                Ok(match self {$(
                    Self::$variant $(($($item),*))? $({ $($field),* })? => Model::$variant
                        $(($($item.unpack(unpacker)?),*))? $({ $($field: $field.unpack(unpacker)?),* })?,
                )*})
            }
        }
        stored! { $($more)* }
    };
}
pub(super) use stored;

/// Conversions that need no large parts and cannot fail.
macro_rules! simple {
    ($($model:ty => $stored:ty: $pack:expr, $unpack:expr;)*) => {$(
        impl Stored<$model> for $stored {
            fn pack(value: &$model, _: &mut Packer) -> Self {
                let pack: fn(&$model) -> Self = $pack;
                pack(value)
            }

            fn unpack(self, _: &Unpacker<'_>) -> Result<$model, FormatError> {
                let unpack: fn(Self) -> $model = $unpack;
                Ok(unpack(self))
            }
        }
    )*};
    ($($unchanged:ty),*) => { simple! { $($unchanged => $unchanged: Clone::clone, |value| value;)* } };
}

simple!(bool, i32, u32, u64, usize, Text, String, Duration);

pub(super) type UuidBytes = [u8; 16];

/// For a random number, which a variable length would only make longer.
pub(super) type FixedU64 = [u8; 8];

simple! {
    u64 => FixedU64: |number| number.to_le_bytes(), u64::from_le_bytes;
    CommandId => FixedU64: |id| id.0.to_le_bytes(), |bytes| CommandId(u64::from_le_bytes(bytes));
    Revision => FixedU64: |id| id.0.to_le_bytes(), |bytes| Revision(u64::from_le_bytes(bytes));
    Amount => i64: |amount| amount.0, Amount;
    Hidden => Text: |hidden| hidden.0.clone(), Hidden;
    Uuid => UuidBytes: |uuid| uuid.into_bytes(), Uuid::from_bytes;
    TaskId => UuidBytes: |id| id.0.into_bytes(), |bytes| TaskId(Uuid::from_bytes(bytes));
    IdempotencyKey => UuidBytes: |key| key.0.into_bytes(), |bytes| IdempotencyKey(Uuid::from_bytes(bytes));
    Text => Id: Id::new, Id::into_text;
}

/// A text that is often a UUID.
#[derive(Serialize, Deserialize)]
pub(super) enum Id {
    Empty,
    /// The text is exactly this UUID, in lower case with hyphens.
    Uuid(UuidBytes),
    Other(Text),
}

impl Id {
    fn new(text: &Text) -> Self {
        if text.is_empty() {
            return Self::Empty;
        }
        // Of the forms that parse, only the one with hyphens has this length.
        if text.len() == 36
            && !text.bytes().any(|byte| byte.is_ascii_uppercase())
            && let Ok(uuid) = Uuid::try_parse(text)
        {
            return Self::Uuid(uuid.into_bytes());
        }
        Self::Other(text.clone())
    }

    fn into_text(self) -> Text {
        match self {
            Self::Empty => Text::default(),
            Self::Uuid(bytes) => Text::new(Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut [0; 36])),
            Self::Other(text) => text,
        }
    }
}

/// JSON as its text, byte for byte.
pub(super) struct JsonText(Json);

simple! { Json => JsonText: |json| JsonText(json.clone()), |stored| stored.0; }

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.get())
    }
}

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = RawValue::from_string(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(Self(raw.into()))
    }
}

/// The fields of an object that the model does not know.
pub(super) type UnknownFields = Vec<(Text, JsonText)>;

impl Stored<Extra> for UnknownFields {
    fn pack(extra: &Extra, packer: &mut Packer) -> Self {
        Stored::pack(&extra.0, packer)
    }

    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<Extra, FormatError> {
        Stored::<Vec<_>>::unpack(self, unpacker).map(Extra)
    }
}

/// A reason is stored as its code, which callers rely on too.
impl Stored<Reason> for Text {
    fn pack(reason: &Reason, _: &mut Packer) -> Self {
        Self::new_static(reason.code())
    }

    fn unpack(self, _: &Unpacker<'_>) -> Result<Reason, FormatError> {
        self.parse().map_err(|_| FormatError::Damaged("a reason"))
    }
}

impl<T, S: Stored<T>> Stored<Vec<T>> for Vec<S> {
    fn pack(items: &Vec<T>, packer: &mut Packer) -> Self {
        items.iter().map(|item| S::pack(item, packer)).collect()
    }

    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<Vec<T>, FormatError> {
        // With no room to spare: most lists have one item, and live as long as their task.
        let mut items = Vec::with_capacity(self.len());
        for item in self {
            items.push(item.unpack(unpacker)?);
        }
        Ok(items)
    }
}

impl<T, S: Stored<T>> Stored<Option<T>> for Option<S> {
    fn pack(value: &Option<T>, packer: &mut Packer) -> Self {
        value.as_ref().map(|value| S::pack(value, packer))
    }

    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<Option<T>, FormatError> {
        self.map(|stored| stored.unpack(unpacker)).transpose()
    }
}

impl<T, S: Stored<T>> Stored<Box<T>> for Box<S> {
    fn pack(value: &Box<T>, packer: &mut Packer) -> Self {
        Self::new(S::pack(value, packer))
    }

    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<Box<T>, FormatError> {
        S::unpack(*self, unpacker).map(Box::new)
    }
}

impl<T, U, A: Stored<T>, B: Stored<U>> Stored<(T, U)> for (A, B) {
    fn pack((first, second): &(T, U), packer: &mut Packer) -> Self {
        (A::pack(first, packer), B::pack(second, packer))
    }

    fn unpack(self, unpacker: &Unpacker<'_>) -> Result<(T, U), FormatError> {
        Ok((self.0.unpack(unpacker)?, self.1.unpack(unpacker)?))
    }
}
