//! A webhook that lives for one check, to see whether an agent really calls it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::subject::fresh_id;
use crate::a2a::Text;
use crate::directory;

/// Listens until it is dropped.
pub struct Webhook {
    pub(super) url: Text,
    /// The URL's host is one that an agent may rightly refuse to call.
    pub(super) is_private: bool,
    pub(super) called: Arc<Notify>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Webhook {
    /// Listens on `addr`, which the agent reaches as `public` if that is given.
    pub async fn listen(addr: SocketAddr, public: Option<&Url>) -> io::Result<Self> {
        let listener = TcpListener::bind(addr).await?;
        let base = public.map_or(format!("http://{}", listener.local_addr()?), Url::to_string);
        let is_private = Url::parse(&base).is_ok_and(|url| url.host_str().is_some_and(directory::is_private));
        // Only the agent learns this path, so nobody else can pass the check for it.
        let secret = fresh_id();
        let url = format!("{}/{secret}", base.trim_end_matches('/')).into();

        let called = Arc::new(Notify::new());
        let signal = called.clone();
        // A proxy in front may or may not strip the path of `public`.
        let receive = async move |uri: http::Uri, _: Result<Bytes, axum::extract::rejection::BytesRejection>| {
            if uri.path().ends_with(secret.as_str()) {
                signal.notify_one();
            }
        };
        let server = axum::serve(listener, Router::new().fallback(post(receive))).into_future();
        Ok(Self { url, is_private, called, _server: AbortOnDropHandle::new(tokio::spawn(server)) })
    }
}
