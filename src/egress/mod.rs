//! Which addresses may be dialled, and the HTTP client that obeys it.
//!
//! A host that the operator named may be anywhere. Every other one passes the [`guard`], which
//! judges the address that is about to be dialled. The two kinds never share a connection, so a
//! client certificate reaches named hosts only. Proxy variables in the environment are ignored.

mod body;
mod dial;
mod error;
mod fetch;
pub mod guard;
mod pool;
#[cfg(test)]
pub(crate) mod simulated;
mod tls;

use std::sync::Arc;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use ipnet::IpNet;
use url::{Position, Url};

pub use self::body::Body;
use self::dial::Dialer;
pub use self::error::Error;
pub use self::fetch::{Fetch, Fetched};
pub use self::guard::{Denial, covers};
pub use self::pool::Pool;
pub use self::tls::Tls;
use crate::config;

/// The value of `Accept-Encoding` for everything that a [`Body`] can undo.
pub const ENCODINGS: &str = "gzip, deflate, br";

const PRODUCT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

/// An HTTP client. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    named: Arc<Pool>,
    guarded: Arc<Pool>,
}

impl Client {
    /// A client with the system's roots, whose guard admits public addresses only.
    pub fn new(egress: &config::Egress) -> Self {
        Self::build(egress, &[], None)
    }

    /// The same, with other TLS settings towards named hosts.
    pub fn with_tls(egress: &config::Egress, tls: Tls) -> Self {
        Self::build(egress, &[], Some(tls))
    }

    /// A client whose guard also admits the ranges in `egress.allow`.
    pub fn for_webhooks(egress: &config::Egress) -> Self {
        Self::build(egress, &egress.allow, None)
    }

    fn build(egress: &config::Egress, allow: &[IpNet], tls: Option<Tls>) -> Self {
        let mut rules = Matcher::builder().no(egress.no_proxy.join(","));
        if let Some(url) = &egress.proxy {
            rules = rules.all(url.expose());
        }
        let proxy = rules.build_strict().map(Arc::new).map_err(|_| Error::Unsent("egress.proxy is not a usable URL"));
        let pool = |guard, tls| {
            Arc::new(Pool::new(Dialer {
                guard,
                proxy: proxy.clone(),
                tls,
                http2: false,
                #[cfg(test)]
                simulated_process: egress.simulated_process,
            }))
        };
        Self { named: pool(None, tls), guarded: pool(Some(allow.into()), None) }
    }

    /// A client that trusts the same servers and shows them no client certificate.
    pub fn without_identity(&self) -> Self {
        let Some(tls) = &self.named.dialer.tls else { return self.clone() };
        let dialer = Dialer { tls: Some(tls.without_identity()), ..Dialer::clone(&self.named.dialer) };
        Self { named: Arc::new(Pool::new(dialer)), guarded: Arc::clone(&self.guarded) }
    }

    /// The connections for hosts that the operator `named`, or those for all others.
    pub fn pool(&self, named: bool) -> &Arc<Pool> {
        if named { &self.named } else { &self.guarded }
    }

    /// Asks the guard about `url` as it resolves now, without dialling it.
    pub async fn check(&self, url: &Url) -> Result<(), Error> {
        #[cfg(test)]
        if simulated::network().is_some() {
            return Ok(());
        }
        self.guarded.dialer.resolve(&uri(url)?).await.map(drop)
    }
}

/// The request target for an http or https URL, without its user info and fragment.
pub fn uri(url: &Url) -> Result<Uri, Error> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::BAD_URL);
    }
    let target = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
    Uri::try_from(target).map_err(|_| Error::BAD_URL)
}

/// Puts a request together, under the gateway's user agent.
pub fn request(method: Method, uri: Uri, mut headers: HeaderMap, body: Bytes) -> Request<Bytes> {
    headers.insert(USER_AGENT, const { HeaderValue::from_static(PRODUCT) });
    let mut request = Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = uri;
    *request.headers_mut() = headers;
    request
}

/// A header value that holds a secret: hidden in `Debug`, and kept out of HTTP/2's tables.
/// `None` if the text cannot go in a header.
pub fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
