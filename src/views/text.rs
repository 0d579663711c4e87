//! Finds the JSON in text: bare, in a code fence, or between sentences.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::IgnoredAny;

use super::Value;

/// How an object, or a list of strings or containers, begins. `[1]` in a sentence is a footnote.
static OPENING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:\[\s*)*\{\s*"|(?:\[\s*)+""#).expect("the pattern is valid"));

/// A stretch of text.
pub(super) enum Piece<'a> {
    Prose(&'a str),
    Json(Value),
    /// Begins like JSON and is not. Nobody can tell where it ends, so it runs to the end of the text.
    Broken,
}

/// Splits `text` into prose and JSON objects or lists, in linear time.
pub(super) fn split(mut text: &str) -> Vec<Piece<'_>> {
    if let Some(value @ (Value::Object(_) | Value::List(_))) = Value::parse(unfenced(text)) {
        return vec![Piece::Json(value)];
    }
    let mut pieces = Vec::new();
    while let Some(opening) = OPENING.find(text) {
        let (prose, rest) = text.split_at(opening.start());
        pieces.push(Piece::Prose(prose));
        let Some((value, after)) = leading_json(rest) else {
            pieces.push(Piece::Broken);
            return pieces;
        };
        pieces.push(Piece::Json(value));
        text = after;
    }
    pieces.push(Piece::Prose(text));
    pieces
}

fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    documents.next()?.ok()?;
    let (json, after) = text.split_at(documents.byte_offset());
    Some((Value::parse(json)?, after))
}

/// The body of the code fence that is all of `text`, or else `text`.
fn unfenced(text: &str) -> &str {
    let body = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    body.map_or(text, without_language)
}

fn without_language(fenced: &str) -> &str {
    fenced.strip_prefix("json").or_else(|| fenced.strip_prefix("JSON")).unwrap_or(fenced)
}

impl Value {
    /// The JSON that is all of a string, bare or in a code fence; any other value as it is.
    pub fn parsed(&self) -> Self {
        let Self::String(text) = self else { return self.clone() };
        Self::parse(unfenced(text)).unwrap_or_else(|| self.clone())
    }

    /// The JSON that a string holds, as all of its text or in its only JSON code fence; any other value as it is.
    pub fn decoded(&self) -> Self {
        let Self::String(text) = self else { return self.clone() };
        let fenced = || {
            let blocks = text.split("```").skip(1).step_by(2);
            let mut values = blocks.filter_map(|block| Self::parse(without_language(block)));
            values.next().filter(|_| values.next().is_none())
        };
        Self::parse(unfenced(text)).or_else(fenced).unwrap_or_else(|| self.clone())
    }

    /// Like [`decoded`](Self::decoded), and also the JSON between sentences, as a view finds it. Text with
    /// two different documents, or with a broken one, stays text: either could be the one that was meant.
    pub fn embedded(&self) -> Self {
        let decoded = self.decoded();
        let Self::String(text) = &decoded else { return decoded };
        let mut found = None;
        for piece in split(text) {
            match piece {
                Piece::Prose(_) => {}
                Piece::Json(json) if found.as_ref().is_none_or(|found| *found == json) => found = Some(json),
                Piece::Json(_) | Piece::Broken => return decoded.clone(),
            }
        }
        found.unwrap_or_else(|| decoded.clone())
    }

    /// Replaces this value, or each item of this list, by the object or list that `read` finds in its text, if any.
    pub(super) fn opened(&self, read: impl Fn(&Self) -> Self) -> Self {
        let open = |value: &Self| match read(value) {
            json @ (Self::Object(_) | Self::List(_)) => json,
            _ => value.clone(),
        };
        if let Self::List(items) = self { items.iter().map(open).collect() } else { open(self) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_holds_json_decodes_to_it() {
        for (text, json) in [
            (r#" {"a": 1.50} "#, r#"{"a":1.50}"#),
            ("```json\n{\"a\": \"```\"}\n```", r#"{"a":"```"}"#),
            ("Here it is:\n```\n[1, 2]\n```\nAnything else?", "[1,2]"),
            ("approve", r#""approve""#),
            ("```[1]``` or ```[2]```", r#""```[1]``` or ```[2]```""#),
        ] {
            assert_eq!(Value::from(text).decoded().to_string(), json);
        }
    }

    #[test]
    fn json_between_sentences_counts_only_if_there_is_no_doubt_which() {
        for text in [r#"It is {"a": 1}, I think."#, r#"See [1]: {"a":1} Again: {"a": 1}"#] {
            assert_eq!(Value::from(text).embedded().to_string(), r#"{"a":1}"#);
        }
        for text in [r#"Not {"a":1} but {"a":2}"#, r#"{"a":1}, or rather {"a":"#, "See [1]."] {
            assert_eq!(Value::from(text).embedded(), text.into());
        }
    }
}
