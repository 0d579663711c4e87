//! Opens connections: resolve, ask the guard, dial directly or through the proxy, shake hands.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use http::uri::Scheme;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::{Service, ServiceExt, service_fn};

use super::{Error, Tls, guard};

/// For name resolution, TCP, the proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// TCP probes notice a peer that vanished under a quiet stream.
const KEEPALIVE: Duration = Duration::from_secs(30);
const KEEPALIVE_PROBES: u32 = 3;

type Tcp = TokioIo<TcpStream>;

/// The rules that one pool's connections are made under.
#[derive(Clone)]
pub(super) struct Dialer {
    /// `None` for hosts that the operator named. Otherwise the guard applies, with these ranges open.
    pub guard: Option<Arc<[IpNet]>>,
    /// An unusable proxy setting fails every connection, so that none goes around the proxy.
    pub proxy: Result<Arc<Matcher>, Error>,
    pub tls: Option<Tls>,
    pub http2: bool,
    #[cfg(test)]
    pub simulated_process: usize,
}

impl Dialer {
    /// The addresses of `uri` that may be dialled.
    pub async fn resolve(&self, uri: &Uri) -> Result<Vec<SocketAddr>, Error> {
        const UNRESOLVED: Error = Error::Unsent("the host name does not resolve");
        let tls = is_https(uri);
        let port = uri.port_u16().unwrap_or(if tls { 443 } else { 80 });
        let found = tokio::net::lookup_host((host(uri), port)).await.map_err(|_| UNRESOLVED)?;
        let mut refusal = UNRESOLVED;
        let permitted: Vec<_> = found
            .filter(|address| {
                let verdict = self.guard.as_ref().map_or(Ok(()), |allow| guard::check(address.ip(), tls, allow));
                verdict.map_err(|denial| refusal = denial.into()).is_ok()
            })
            .collect();
        if permitted.is_empty() { Err(refusal) } else { Ok(permitted) }
    }

    async fn connect(&self, uri: Uri) -> Result<MaybeHttpsStream<Tcp>, Error> {
        let tcp = match self.proxy.clone()?.intercept(&uri) {
            Some(proxy) => self.tunnel(&proxy, &uri).await?,
            None => dial(self.resolve(&uri).await?, uri.clone()).await?,
        };
        if !is_https(&uri) {
            return Ok(tcp.into());
        }
        let tls = self.tls.as_ref().or_else(|| Tls::standard()).ok_or(Error::Unsent("TLS is not available"))?;
        let name = ServerName::try_from(host(&uri).to_owned()).map_err(|_| Error::BAD_URL)?;
        let handshake = TlsConnector::from(tls.config(self.http2)).connect(name, TokioIo::new(tcp));
        handshake.await.map(Into::into).map_err(|error| Error::from_connect(&error))
    }

    async fn tunnel(&self, proxy: &Intercept, uri: &Uri) -> Result<Tcp, Error> {
        // Given a name, the proxy could resolve it to an address that the guard never saw.
        let mut destination = uri.clone();
        if self.guard.is_some() {
            let checked = self.resolve(uri).await?.into_iter().min_by_key(SocketAddr::is_ipv6);
            destination = checked.and_then(|address| format!("http://{address}").parse().ok()).ok_or(Error::BAD_URL)?;
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tuned(HttpConnector::new()));
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        tunnel.oneshot(destination).await.map_err(|error| {
            tracing::debug!(%error, "the proxy opened no tunnel");
            Error::Unsent("the proxy did not open a tunnel")
        })
    }
}

/// Dials exactly the addresses that were checked: the name is not resolved a second time.
async fn dial(addresses: Vec<SocketAddr>, uri: Uri) -> Result<Tcp, Error> {
    let resolver = service_fn(move |_| std::future::ready(Ok::<_, Infallible>(addresses.clone().into_iter())));
    tuned(HttpConnector::new_with_resolver(resolver)).oneshot(uri).await.map_err(|error| Error::from_connect(&error))
}

fn tuned<R>(mut connector: HttpConnector<R>) -> HttpConnector<R> {
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    connector
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// A dialer in the form that hyper's pool wants, which clones it on every request.
#[derive(Clone)]
pub(super) struct Connect(pub Arc<Dialer>);

impl Service<Uri> for Connect {
    type Response = MaybeHttpsStream<Tcp>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialer = Arc::clone(&self.0);
        Box::pin(async move {
            let connecting = tokio::time::timeout(CONNECT_TIMEOUT, dialer.connect(uri));
            connecting.await.unwrap_or(Err(Error::Unsent("connecting timed out")))
        })
    }
}
