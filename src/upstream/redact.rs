//! Makes what an agent says about an error fit to show to a caller. No I/O.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::a2a::rest::MAX_DETAILS;
use crate::a2a::{Error, ErrorKind, Json};

const MASK: &str = "[redacted]";
const MAX_MESSAGE: usize = 2048;
/// A shorter private text would match ordinary words.
const MIN_PRIVATE: usize = 4;

static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?xi-u)
          (?<url> \b [a-z][a-z0-9+.-]* :// [!\#-&(-;=?-~]* [a-z0-9/\]=] )
        | \b \d{1,3} (\.\d{1,3}){3} \b (:\d+)?
        | \[ (?<bracketed> [0-9a-f:.]+ ) \] (:\d+)?
        | (?<bare> \b [0-9a-f]{1,4} (:[0-9a-f]{0,4}){1,6} :[0-9a-f]{1,4} \b )
        | \b [a-z][a-z0-9.-]* :\d{2,5} \b
        | \b (localhost | ([a-z0-9-]+\.)+ (internal|local|localdomain|lan|corp|intranet|svc|consul)) \b (:\d+)?
    "#;
    Regex::new(pattern).expect("the pattern is valid")
});

static QUOTED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(string) "(?:[^"\\]|\\.)*"|(integer|floating point|boolean) `[^`]*`"#).expect("the pattern is valid")
});

/// Masks URLs, network addresses and each of the `private` texts, in the message and the details.
pub(super) fn error(error: Error, private: &[&str]) -> Error {
    // This error is of no use without the extension's URI.
    let mask = Mask { private, keep_urls: error.kind == ErrorKind::ExtensionRequired };
    let mut message = mask.text(cut(&error.message, MAX_DETAILS));
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    let details = error.details.filter(|details| details.get().len() <= MAX_DETAILS).and_then(|details| {
        let original: Value = details.parse().ok()?;
        let masked = mask.value(&original);
        Some(if masked == original { details } else { Json::of(&masked) })
    });
    Error { message, details, ..error }
}

/// A parser's complaint without the values that it quotes, which are payload.
pub(super) fn complaint(error: &serde_json::Error) -> String {
    cut(&QUOTED_VALUE.replace_all(&error.to_string(), "$1$2"), MAX_MESSAGE).to_owned()
}

fn cut(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

struct Mask<'a> {
    private: &'a [&'a str],
    keep_urls: bool,
}

impl Mask<'_> {
    fn text(&self, text: &str) -> String {
        let public = ADDRESS.replace_all(text, |found: &Captures<'_>| {
            let harmless = match found.name("bracketed").or_else(|| found.name("bare")) {
                Some(candidate) => candidate.as_str().parse::<Ipv6Addr>().is_err(),
                None => self.keep_urls && found.name("url").is_some() && found[0].starts_with("https://"),
            };
            if harmless { found[0].to_owned() } else { MASK.to_owned() }
        });
        let private = self.private.iter().filter(|private| private.len() >= MIN_PRIVATE);
        private.fold(public.into_owned(), |text, private| text.replace(private, MASK))
    }

    fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (self.text(key), self.value(value))).collect(),
            other => other.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        error(Error::invalid(text), &["s3cret", "agent.partner.example", "a"]).message
    }

    #[test]
    fn addresses_and_private_texts_are_masked() {
        let private = "10.1.2.3 10.1.2.3:5432 [fd00::1]:80 [::1] fd00:1::5 postgres://u:p@db/x?y=1 http://[::1] \
            localhost redis:6379 db.prod.svc.cluster.local vault.internal:8200 agent.partner.example s3cret";
        for text in private.split_whitespace() {
            assert_eq!(masked(&format!("cannot reach {text}, sorry.")), "cannot reach [redacted], sorry.", "{text}");
        }
    }

    #[test]
    fn ordinary_text_stays() {
        let text = "Order 42 (a ü) failed at 2027-01-02T10:30:00Z, 10:30:00: items[0].sku, std::io, version 1.2.3";
        assert_eq!(masked(text), text);
        let needs = "needs https://example.com/ext/v1";
        assert_eq!(error(Error::new(ErrorKind::ExtensionRequired, needs), &[]).message, needs);
    }

    #[test]
    fn details_are_masked_or_else_untouched() {
        let details = |json: &str| error(Error { details: json.parse().ok(), ..Error::invalid("") }, &[]).details;
        assert_eq!(details(r#"[{"at":"http:\/\/10.0.0.1"}]"#).unwrap().get(), r#"[{"at":"[redacted]"}]"#);
        let exact = r#"{"@type":"type.googleapis.com/google.rpc.ErrorInfo","n":0.10}"#;
        assert_eq!(details(exact).unwrap().get(), exact);
        assert_eq!(details(&format!("{:?}", "x".repeat(MAX_DETAILS))), None);
    }

    #[test]
    fn complaints_quote_no_payload() {
        let error = serde_json::from_str::<Vec<u8>>(r#""card \"4111\"""#).unwrap_err();
        assert!(complaint(&error).starts_with("invalid type: string, expected"), "{}", complaint(&error));
    }
}
