//! The gateway's parsers, and what must hold for whatever they accept.

#[path = "../../src/a2a/mod.rs"]
pub mod a2a;
#[path = "../../src/server/jsonrpc/envelope.rs"]
#[allow(dead_code, reason = "the server uses the rest")]
mod envelope;
#[path = "../../src/units.rs"]
pub mod units;

use a2a::{Json, Operation, Request, Response, rest, v03};
pub use envelope::read_request;

/// All that `envelope` needs of the server. Errors are not shown here, so they stay whole.
mod server {
    pub mod reply {
        pub use std::convert::identity as abridged;
    }
}

/// The input, if it passes the checks that come before every JSON reader.
pub fn json_text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok().filter(|_| !a2a::json::too_deep(input, 64))
}

/// If `read` accepts `text`, then what `write` makes of that is read again and written the same.
pub fn settles<T>(text: &str, read: impl Fn(&str) -> serde_json::Result<T>, write: impl Fn(&T) -> Json) -> Option<T> {
    let value = read(text).ok()?;
    let written = write(&value);
    let again = read(written.get()).unwrap_or_else(|error| panic!("cannot read our own {written:?}: {error}"));
    assert_eq!(write(&again), written);
    Some(value)
}

/// Writes a request in every JSON dialect, as for an agent that speaks another.
pub fn translate_request(request: &Request) {
    assert_is_json(&Json::of(request));
    assert_is_json(&Json::of(&v03::params(request)));
    let call = rest::Call::of(request);
    assert!(call.target.bytes().all(|byte| byte.is_ascii_graphic()), "{}", call.target);
}

/// Writes a result in every JSON dialect, as for a caller that speaks another.
pub fn translate_response(response: &Response) {
    assert_is_json(&Json::of(response));
    assert_is_json(&Json::of(&v03::result(response)));
}

/// One operation for each shape of parameters and of result.
pub fn operations() -> impl Iterator<Item = Operation> {
    Operation::ALL.into_iter().filter(|operation| *operation != Operation::SendStreaming)
}

fn assert_is_json(json: &Json) {
    json.parse::<serde::de::IgnoredAny>().expect("we write valid JSON");
    assert!(!json.get().contains(['\n', '\r']), "a line break would split an event");
}
