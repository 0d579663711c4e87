//! Plain HTTP, for what the A2A client is too polite to send or too helpful to show.

use http::HeaderMap;
use serde_json::Value;

use super::within;

/// A client that uses no proxy, follows no redirect and trusts no certificate.
pub fn http() -> reqwest::Client {
    builder().build().unwrap()
}

pub(super) fn builder() -> reqwest::ClientBuilder {
    // Loading the system's roots would take longer than most tests.
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([])
}

/// A whole HTTP response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Reply {
    /// The header's value, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// Sends `request` and reads all of the response.
pub async fn fetch(request: reqwest::RequestBuilder) -> Reply {
    let response = within("a response", request.send()).await.expect("the request is answered");
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = within("a body", response.text()).await.expect("the body is whole");
    Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
}
