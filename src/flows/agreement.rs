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

/// Equal for votes that agree. At every level, text counts without its case, spacing, quotes and final stop.
pub(super) fn ballot(vote: &Value) -> String {
    let fold = |text: &str| {
        let words = bare(text).split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        words.parse().map_or_else(|_| number_or_text(&words), Value::Bool)
    };
    number::canonical(&map_text(vote, &fold)).to_string()
}

/// Equal for values that differ only in the order of keys and in how numbers are written.
pub(super) fn merge_key(value: &Value) -> Value {
    number::canonical(&map_text(value, &number_or_text))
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
