//! Statements and rows in a form that both databases take.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Result, StoreError};
use crate::a2a::Text;
use crate::units::Timestamp;

/// A parameter or a column. Booleans are the integers 0 and 1.
#[derive(Clone)]
pub(super) enum Value {
    Null,
    Int(i64),
    Real(f64),
    Text(Text),
    Bytes(Bytes),
    /// An array, which only PostgreSQL takes.
    List(Vec<Value>),
}

macro_rules! conversions {
    ($($type:ty: $from:pat => $value:expr,)*) => {$(
        impl From<$type> for Value {
            fn from($from: $type) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    i64: number => Self::Int(number),
    u32: number => Self::Int(number.into()),
    u64: number => Self::Int(number.try_into().unwrap_or(i64::MAX)),
    usize: number => Self::Int(number.try_into().unwrap_or(i64::MAX)),
    bool: flag => Self::Int(flag.into()),
    f64: number => Self::Real(number),
    Timestamp: time => Self::Int(time.0),
    &str: text => Self::Text(text.into()),
    &Text: text => Self::Text(text.clone()),
    Vec<u8>: bytes => Self::Bytes(bytes.into()),
    Bytes: bytes => Self::Bytes(bytes),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// A statement or a piece of one, with a `?` for each parameter. No input ever becomes its text.
#[derive(Clone, Default)]
pub(super) struct Sql {
    pub text: Cow<'static, str>,
    pub params: Vec<Value>,
}

/// `sql!("a = ? AND b = ?", a, b)`
macro_rules! sql {
    ($text:expr $(, $param:expr)* $(,)?) => {
        $crate::store::sql::Sql { text: $text.into(), params: vec![$($param.into()),*] }
    };
}
pub(super) use sql;

impl Sql {
    /// This piece, then another.
    pub fn then(mut self, next: Self) -> Self {
        self.text.to_mut().extend([" ", &next.text]);
        self.params.extend(next.params);
        self
    }

    /// The bytes in its binary parameters.
    pub fn binary_size(&self) -> usize {
        self.params.iter().map(|param| if let Value::Bytes(bytes) = param { bytes.len() } else { 0 }).sum()
    }

    /// Adds `AND condition`, with `value` as its parameter, if there is a value.
    pub fn and(self, condition: &str, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.then(sql!(format!("AND {condition}"), value)),
            None => self,
        }
    }
}

/// The columns of one row, to be taken in order.
pub(super) struct Row(std::vec::IntoIter<Value>);

impl From<Vec<Value>> for Row {
    fn from(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }
}

impl Row {
    fn take<T>(&mut self, read: impl FnOnce(Value) -> Option<T>) -> Result<T> {
        self.0.next().and_then(read).ok_or_else(|| StoreError::damaged("a row"))
    }

    /// NULL reads as 0.
    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T> {
        self.take(|value| match value {
            Value::Int(number) => number.try_into().ok(),
            Value::Null => 0.try_into().ok(),
            _ => None,
        })
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.int::<i64>()? != 0)
    }

    pub fn time(&mut self) -> Result<Timestamp> {
        self.int().map(Timestamp)
    }

    pub fn real(&mut self) -> Result<f64> {
        self.take(|value| if let Value::Real(number) = value { Some(number) } else { None })
    }

    /// NULL reads as empty.
    pub fn text(&mut self) -> Result<Text> {
        self.take(|value| match value {
            Value::Text(text) => Some(text),
            Value::Null => Some(Text::default()),
            _ => None,
        })
    }

    pub fn parse<T: std::str::FromStr>(&mut self) -> Result<T> {
        self.text()?.parse().map_err(|_| StoreError::damaged("a row"))
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        self.take(|value| if let Value::Bytes(bytes) = value { Some(bytes.into()) } else { None })
    }
}

/// The first column of the first row, or 0.
pub(super) fn scalar<T: TryFrom<i64> + Default>(rows: Vec<Row>) -> Result<T> {
    rows.into_iter().next().map_or_else(|| Ok(T::default()), |mut row| row.int())
}

/// The scripts that bring a schema at `version` up to date.
pub(super) fn upgrades(version: usize, migrations: &'static [&'static str]) -> Result<&'static [&'static str]> {
    migrations.get(version..).ok_or_else(|| {
        StoreError::Unavailable(format!(
            "its schema is version {version}, and this gateway knows versions up to {}: run a newer gateway",
            migrations.len()
        ))
    })
}
