//! Lays the API's JSON out for people. Every value passes through [`cell`], which makes it safe to show.

use std::time::{Duration, SystemTime};

use comfy_table::{Table, presets};
use serde_json::Value;

use crate::cli::text::printable;

/// A heading, and how a row gives the value under it.
pub(super) type Column<'a> = (&'a str, fn(&Value) -> String);

/// A value on one line. Nothing is a dash, and a list has commas.
pub(super) fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
        Value::String(text) => printable(text).into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => printable(&other.to_string()).into(),
    };
    if text.is_empty() { "-".into() } else { text }
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// One line for each item of `list`, never wrapped, so that ids can be copied.
pub(super) fn table(list: &Value, columns: &[Column<'_>]) -> String {
    let headings = columns.iter().map(|(heading, _)| heading.to_string()).collect();
    let rows = items(list).iter().map(|item| columns.iter().map(|(_, value)| value(item)).collect());
    aligned(std::iter::once(headings).chain(rows))
}

/// One line for each field of `object` that has a value.
pub(super) fn fields(object: &Value, fields: &[Column<'_>]) -> String {
    let rows = fields.iter().map(|(label, value)| vec![format!("{label}:"), value(object)]);
    aligned(rows.filter(|row| row[1] != "-"))
}

fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A number of milliseconds, to about three digits.
pub(super) fn millis(value: &Value) -> String {
    value.as_u64().map_or_else(|| cell(value), |millis| rough(Duration::from_millis(millis)))
}

/// How long ago a time was.
pub(super) fn age(time: &Value) -> String {
    let then = time.as_str().and_then(|time| humantime::parse_rfc3339(time).ok());
    then.map_or_else(|| cell(time), |then| rough(SystemTime::now().duration_since(then).unwrap_or_default()))
}

fn rough(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_lines_up_and_keeps_text_harmless() {
        let rows = json!([{"name": "a\n\u{1b}[2J", "ms": 61_000}, {"name": ["b", true]}]);
        let table = table(&rows, &[("NAME", |row| cell(&row["name"])), ("TOOK", |row| millis(&row["ms"]))]);
        assert_eq!(table, "NAME          TOOK\na\\n\\u{1b}[2J  1m01s\nb, yes        -");
    }
}
