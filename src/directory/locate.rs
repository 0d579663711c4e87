//! Finds a card from a base URL, and asks for it again only if it has changed.

use std::time::Duration;

use http::header::{CACHE_CONTROL, CONNECTION, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use indexmap::IndexSet;
use serde_json::Value;
use url::Url;

use crate::a2a::card::Reading;
use crate::upstream::Connector;

const FILES: [&str; 2] = ["agent-card.json", "agent.json"];

/// The outcome of a fetch.
pub(super) struct Located {
    /// `None` if the card has not changed.
    pub document: Option<Value>,
    pub freshness: Option<Freshness>,
}

/// What HTTP caching says about a card.
#[derive(Clone)]
pub(super) struct Freshness {
    url: Url,
    /// The header that asks whether it has changed.
    condition: Option<(HeaderName, HeaderValue)>,
    pub max_age: Option<Duration>,
}

impl Freshness {
    fn of(url: Url, headers: &HeaderMap) -> Self {
        let text = |name: HeaderName| headers.get(name)?.to_str().ok();
        let date = |name| httpdate::parse_http_date(text(name)?).ok();
        // `Last-Modified` counts whole seconds, so a value from the current second could hide a later change in that
        // second.
        let settled = date(LAST_MODIFIED).zip(date(DATE)).is_some_and(|(modified, now)| modified < now);
        let condition = match (headers.get(ETAG), headers.get(LAST_MODIFIED)) {
            (Some(tag), _) => Some((IF_NONE_MATCH, tag)),
            (None, Some(modified)) if settled => Some((IF_MODIFIED_SINCE, modified)),
            (None, _) => None,
        };
        // A clone of the value would keep the connection's whole read buffer alive.
        let condition = condition.and_then(|(name, value)| Some((name, value.as_bytes().try_into().ok()?)));
        let mut directives = text(CACHE_CONTROL).unwrap_or_default().split(',');
        let max_age = directives.find_map(|directive| directive.trim().strip_prefix("max-age=")?.parse().ok());
        Self { url, condition, max_age: max_age.map(Duration::from_secs) }
    }
}

/// Tries each place where the card of the agent at `base` may be. The error names no address.
///
/// Every fetch starts from the first place again: the card at the origin may be another agent's, and must not stay
/// in use because the right one was once missing. For the same reason an outage ends the search.
pub(super) async fn card(connector: &Connector, base: &Url, known: Option<&Freshness>) -> Result<Located, String> {
    let places = places(base);
    let mut cause = None;
    for url in &places {
        let known = known.filter(|known| known.url == *url && known.condition.is_some());
        // Close the connection: the next fetch is minutes away, and each idle one takes a file descriptor.
        let mut headers = HeaderMap::from_iter([(CONNECTION, HeaderValue::from_static("close"))]);
        headers.extend(known.and_then(|known| known.condition.clone()));
        let reply = connector.fetch_card(url, headers).await;
        // A base URL is usually the agent's endpoint, which may answer a GET in any way at all.
        let is_guess = url == base && places.len() > 1;
        let reply = match reply {
            Ok(reply) => reply,
            Err(_) if is_guess => continue,
            Err(error) => return Err(format!("cannot fetch the card: {error}")),
        };
        let refusal = match reply.status {
            StatusCode::NOT_MODIFIED if known.is_some() => {
                return Ok(Located { document: None, freshness: known.cloned() });
            }
            status if status.is_success() => {
                match Reading::parse(&reply.body).and_then(|json| Reading::recognise(&json).map(|()| json)) {
                    Ok(document) => {
                        let freshness = Some(Freshness::of(url.clone(), &reply.headers));
                        return Ok(Located { document: Some(document), freshness });
                    }
                    Err(cause) => cause.to_string(),
                }
            }
            _ if is_guess => continue,
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::GONE => continue,
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                format!("cannot fetch the card: HTTP {status}; it needs a credential that the agent accepts")
            }
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                return Err(format!("cannot fetch the card: HTTP {status}"));
            }
            status => format!("cannot fetch the card: HTTP {status}"),
        };
        if !is_guess {
            cause.get_or_insert(refusal);
        }
    }
    Err(cause.unwrap_or_else(|| match places.len() {
        1 => "no card was found (HTTP 404)".into(),
        _ => "no card was found at .well-known/agent-card.json or .well-known/agent.json (HTTP 404)".into(),
    }))
}

/// The URLs to try, in order: the well-known files under `base`, `base` itself, and the well-known files at the origin.
/// A URL that ends in `.json` is tried alone.
fn places(base: &Url) -> IndexSet<Url> {
    let path = base.path().trim_end_matches('/');
    if path.to_ascii_lowercase().ends_with(".json") {
        return IndexSet::from([base.clone()]);
    }
    let under = |path: &str| {
        FILES.map(|file| {
            let mut url = base.clone();
            url.set_path(&format!("{path}/.well-known/{file}"));
            url
        })
    };
    let itself = (!path.is_empty()).then(|| base.clone());
    under(path).into_iter().chain(itself).chain(under("")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(url: &str) -> Vec<String> {
        places(&url.parse().unwrap()).iter().map(|url| url.path().replace(".well-known", "~")).collect()
    }

    #[test]
    fn looks_under_the_path_before_the_origin() {
        assert_eq!(paths("https://a.example"), ["/~/agent-card.json", "/~/agent.json"]);
        assert_eq!(paths("https://a.example/cards/a.json"), ["/cards/a.json"]);
        let expected = ["/x/~/agent-card.json", "/x/~/agent.json", "/x/", "/~/agent-card.json", "/~/agent.json"];
        assert_eq!(paths("https://a.example/x/"), expected);
    }

    #[test]
    fn a_date_from_the_second_of_the_reply_is_no_validator() {
        let condition = |date: &str| {
            let modified = (LAST_MODIFIED, "Sat, 02 Jan 2027 03:00:00 GMT".parse().unwrap());
            let headers = HeaderMap::from_iter([modified, (DATE, date.parse().unwrap())]);
            Freshness::of("https://a.example".parse().unwrap(), &headers).condition.map(|(name, _)| name)
        };
        assert_eq!(condition("Sat, 02 Jan 2027 03:00:00 GMT"), None);
        assert_eq!(condition("Sat, 02 Jan 2027 03:00:01 GMT"), Some(IF_MODIFIED_SINCE));
    }
}
