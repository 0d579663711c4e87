//! Serves cards and the key set, with HTTP caching.

use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use httpdate::HttpDate;

use super::reply::{self, JSON, Rejection, Response};
use super::{Backend, Card};
use crate::a2a::{Error, ErrorKind};
use crate::access::Peer;

const PUBLIC: HeaderValue = HeaderValue::from_static("public, max-age=60");
const PRIVATE: HeaderValue = HeaderValue::from_static("private, max-age=60");

pub(super) async fn card(
    backend: &impl Backend,
    agent: Option<&str>,
    peer: &Peer,
    head: &Parts,
) -> Result<Response, Rejection> {
    check_method(head)?;
    let card = backend.card(agent, peer, &head.headers).await?;
    let mut response = Response::default();
    if is_unchanged(&card, &head.headers) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        response = reply::ok(JSON, card.json);
    }
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, if card.private { PRIVATE } else { PUBLIC });
    for (name, value) in [(ETAG, card.etag.to_string()), (LAST_MODIFIED, httpdate::fmt_http_date(card.modified))] {
        headers.extend(HeaderValue::try_from(value).map(|value| (name, value)));
    }
    Ok(response)
}

pub(super) fn keys(backend: &impl Backend, head: &Parts) -> Result<Response, Rejection> {
    check_method(head)?;
    let keys = backend.keys().ok_or_else(|| Error::new(ErrorKind::MethodNotFound, "No keys are published here"))?;
    let mut response = reply::ok(JSON, keys);
    response.headers_mut().insert(CACHE_CONTROL, PUBLIC);
    Ok(response)
}

fn check_method(head: &Parts) -> Result<(), Rejection> {
    if matches!(head.method, Method::GET | Method::HEAD) { Ok(()) } else { Err(Rejection::wrong_method("GET, HEAD")) }
}

/// Whether the client's copy is current. `If-None-Match` takes precedence over a date, and is compared weakly.
fn is_unchanged(card: &Card, headers: &HeaderMap) -> bool {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(tags) = header(IF_NONE_MATCH) {
        let ours = card.etag.trim_start_matches("W/");
        return tags.split(',').map(str::trim).any(|tag| tag == "*" || tag.trim_start_matches("W/") == ours);
    }
    let since = header(IF_MODIFIED_SINCE).and_then(|date| date.parse::<HttpDate>().ok());
    since.is_some_and(|since| HttpDate::from(card.modified) <= since)
}
