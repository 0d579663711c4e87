//! When an answer is empty, and when two answers agree.

use bigdecimal::BigDecimal;

use super::number;
use crate::views::Value;

/// Marks that wrap a word without changing what it says.
const WRAPPERS: [(char, char); 6] = [('*', '*'), ('_', '_'), ('`', '`'), ('"', '"'), ('\'', '\''), ('“', '”')];

/// Whether `value` says nothing. `[]`, `0` and `false` say something.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => bare(text).is_empty(),
        _ => false,
    }
}

/// A normal form that is equal for votes that agree. In text at any depth, it ignores case, spacing, quotes and a final
/// full stop.
pub(super) fn ballot(vote: &Value) -> String {
    let fold = |text: &str| {
        let words = bare(text).split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        words.parse().map_or_else(|_| number_or_text(&words), Value::Bool)
    };
    number::canonical(&map_text(vote, &fold)).to_string()
}

/// Whether values differ only in the order of keys and in how numbers are written. A decimal string
/// equals a number, but not another string: `"1.10"` and `"1.1"` may be versions.
pub(super) fn are_same(values: &[&Value]) -> bool {
    let Some((&first, others)) = values.split_first() else { return true };
    if others.iter().all(|&other| other == first) {
        return true;
    }
    match first {
        Value::List(items) => {
            others.iter().all(|other| matches!(other, Value::List(theirs) if theirs.len() == items.len()))
                && (0..items.len()).all(|at| are_same(&Vec::from_iter(values.iter().map(|list| &list.items()[at]))))
        }
        Value::Object(fields) => {
            let column = |key: &str| values.iter().map(|object| object.get(key)).collect::<Option<Vec<_>>>();
            others.iter().all(|other| matches!(other, Value::Object(theirs) if theirs.len() == fields.len()))
                && fields.keys().all(|key| column(key).is_some_and(|column| are_same(&column)))
        }
        _ => {
            let strings = Vec::from_iter(values.iter().filter(|value| matches!(value, Value::String(_))));
            let as_number = |value| number::canonical(&map_text(value, &number_or_text));
            let expected = as_number(first);
            strings.windows(2).all(|pair| pair[0] == pair[1]) && others.iter().all(|other| as_number(other) == expected)
        }
    }
}

fn map_text(value: &Value, map: &impl Fn(&str) -> Value) -> Value {
    match value {
        Value::String(text) => map(text),
        Value::List(items) => items.iter().map(|item| map_text(item, map)).collect(),
        Value::Object(fields) => Value::object(fields.iter().map(|(key, field)| (key.clone(), map_text(field, map)))),
        _ => value.clone(),
    }
}

fn number_or_text(text: &str) -> Value {
    // `007` and `+4712345678` are codes, in which every character counts.
    let is_code = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let number: Option<BigDecimal> = if is_code { None } else { number::decimal(&text.into()) };
    number.map_or_else(|| text.into(), |number| number::value(&number))
}

/// `text` without surrounding space, a final stop, or the quotes and emphasis around all of it.
fn bare(mut text: &str) -> &str {
    loop {
        text = text.trim_start().trim_end_matches(|c: char| c.is_whitespace() || matches!(c, '.' | '!' | '。'));
        match WRAPPERS.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close)) {
            Some(inner) => text = inner,
            None => return text,
        }
    }
}
