//! Whole exchanges with a bound on size and time, for cards, key sets and tokens.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::Url;

use super::{Client, ENCODINGS, Error, covers, request, uri};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// A request for a document.
pub struct Fetch<'a> {
    /// Where to start.
    pub url: &'a Url,
    /// The URLs from the config that vouch for their hosts. Any other host passes the guard.
    pub named: &'a [Url],
    /// Sent to every host on the way.
    pub headers: HeaderMap,
    /// Sent only to hosts that `named` covers.
    pub credentials: HeaderMap,
    /// With a body the request is a POST, and follows no redirect.
    pub body: Option<Bytes>,
    /// The most bytes to read, after decompression.
    pub limit: usize,
    /// For the whole exchange, redirects included.
    pub timeout: Duration,
}

impl<'a> Fetch<'a> {
    /// A GET of a URL that the operator wrote. For any other URL, replace `named`.
    pub fn new(url: &'a Url, limit: usize) -> Self {
        Self {
            url,
            named: std::slice::from_ref(url),
            headers: HeaderMap::new(),
            credentials: HeaderMap::new(),
            body: None,
            limit,
            timeout: TIMEOUT,
        }
    }
}

/// A whole reply, whatever its status.
pub struct Fetched {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body, decompressed.
    pub body: Bytes,
}

impl Client {
    /// Runs one exchange. Each redirect is judged afresh, for the guard and for credentials.
    pub async fn fetch(&self, fetch: Fetch<'_>) -> Result<Fetched, Error> {
        let outcome = tokio::time::timeout(fetch.timeout, self.follow(&fetch)).await;
        outcome.unwrap_or(Err(Error::Broken("no reply came in time")))
    }

    async fn follow(&self, fetch: &Fetch<'_>) -> Result<Fetched, Error> {
        let mut url = fetch.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let named = fetch.named.iter().any(|named| covers(named, &url));
            let mut headers = fetch.headers.clone();
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(ENCODINGS));
            if named {
                headers.extend(fetch.credentials.clone());
            }
            let method = if fetch.body.is_some() { Method::POST } else { Method::GET };
            let request = request(method, uri(&url)?, headers, fetch.body.clone().unwrap_or_default());
            let (head, mut body) = self.pool(named).send(request).await?.into_parts();
            match head.headers.get(LOCATION) {
                Some(location) if head.status.is_redirection() && fetch.body.is_none() => {
                    let next = location.to_str().ok().and_then(|location| url.join(location).ok());
                    url = next.ok_or(Error::Invalid("a redirect leads to no valid URL"))?;
                }
                _ => {
                    let body = body.read(fetch.limit).await?;
                    return Ok(Fetched { status: head.status, headers: head.headers, body });
                }
            }
        }
        Err(Error::Invalid("there are too many redirects"))
    }
}
