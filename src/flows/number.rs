//! Exact arithmetic, and equality that ignores how a value is spelled.

use std::sync::{Arc, LazyLock};

use bigdecimal::{BigDecimal, RoundingMode};
use regex::Regex;

use crate::views::{Fields, Value};

/// Bounds the digits and the exponent of a number, and so the work of adding two: `1e999999999` is short to send.
const MAX_DIGITS: usize = 400;

/// The extra decimal places, beyond those of its terms, given to a mean that does not terminate.
const EXTRA_PLACES: i64 = 16;

/// `BigDecimal`'s parser alone would also accept `1_000` and `.-5`.
static DECIMAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$").expect("the pattern is valid")
});

/// The number that `value` is, or that a decimal string spells.
pub(crate) fn decimal(value: &Value) -> Option<BigDecimal> {
    let (Value::Number(literal) | Value::String(literal)) = value else { return None };
    let literal = literal.trim();
    if literal.len() > MAX_DIGITS || !DECIMAL.is_match(literal) {
        return None;
    }
    let number: BigDecimal = literal.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64).then_some(number)
}

/// `number` as JSON, without an exponent.
pub(super) fn value(number: &BigDecimal) -> Value {
    let places = number.fractional_digit_count().max(0);
    Value::Number(number.with_scale(places).to_plain_string().into())
}

/// The mean, exact where it terminates. `None` for no numbers.
pub(super) fn mean(numbers: &[&BigDecimal]) -> Option<BigDecimal> {
    if numbers.is_empty() {
        return None;
    }
    let sum: BigDecimal = numbers.iter().copied().sum();
    let places = sum.fractional_digit_count().max(0) + EXTRA_PLACES;
    // Whole-number division with one guard digit: the library's own stops at 100 digits.
    let (digits, scale) = sum.with_scale(places + 1).into_bigint_and_scale();
    let quotient = BigDecimal::new(digits / numbers.len(), scale);
    Some(quotient.with_scale_round(places, RoundingMode::HalfUp).normalized())
}

/// The middle number, or the mean of the middle two. `None` for no numbers.
pub(super) fn median(mut numbers: Vec<&BigDecimal>) -> Option<BigDecimal> {
    numbers.sort();
    let last = numbers.len().checked_sub(1)?;
    mean(&numbers[last / 2..=numbers.len() / 2])
}

/// One spelling for all equal JSON values: keys sorted, and `1.0` as `1`.
pub(crate) fn canonical(json: &Value) -> Value {
    match json {
        Value::Number(_) => decimal(json).map_or_else(|| json.clone(), |number| value(&number.normalized())),
        Value::List(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let mut sorted: Fields = fields.iter().map(|(key, field)| (key.clone(), canonical(field))).collect();
            sorted.sort_unstable_keys();
            Value::Object(Arc::new(sorted))
        }
        Value::Null | Value::Bool(_) | Value::String(_) => json.clone(),
    }
}
