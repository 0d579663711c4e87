//! Accepts connections and serves HTTP/1.1 and HTTP/2 on them, with or without TLS.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::access::Peer;
use crate::access::tls::Acceptor;

/// Deep enough for a fleet that reconnects all at once. The kernel may lower it.
const BACKLOG: u32 = 4096;
/// The most that a request line and its headers may take.
const MAX_HEAD: u32 = 64 * 1024;
/// Calls in flight on one HTTP/2 connection. A gRPC client puts all of its calls on one.
const MAX_H2_STREAMS: u32 = 4096;
/// How often a silent HTTP/2 peer has to show that it is alive.
const H2_PING_INTERVAL: Duration = Duration::from_secs(30);
/// The pause after `accept` fails, which mostly means that file descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const DEFAULT_HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers the requests that a [`Listener`] receives.
pub trait Service: Clone + Send + Sync + 'static {
    /// Answers one request from `peer`.
    fn respond(self, peer: Peer, request: Request<Incoming>) -> impl Future<Output = Response<Body>> + Send;
}

/// Handlers find the [`Peer`] among the request's extensions.
impl Service for axum::Router {
    async fn respond(self, peer: Peer, mut request: Request<Incoming>) -> Response<Body> {
        request.extensions_mut().insert(peer);
        let Ok(response) = self.oneshot(request).await;
        response
    }
}

/// A bound port that is not being served yet.
pub struct Listener {
    socket: TcpListener,
    addr: SocketAddr,
    tls: Option<Acceptor>,
    header_timeout: Duration,
    draining: Option<CancellationToken>,
}

impl Listener {
    /// Binds `addr`. Port 0 takes any free port.
    pub async fn bind(addr: SocketAddr, tls: Option<Acceptor>) -> io::Result<Self> {
        let socket = match addr {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(addr)?;
        let socket = socket.listen(BACKLOG)?;
        let addr = socket.local_addr()?;
        Ok(Self { socket, addr, tls, header_timeout: DEFAULT_HEADER_TIMEOUT, draining: None })
    }

    /// Sets how long a peer may take over a TLS handshake, or over the head of its next request.
    #[must_use]
    pub fn header_timeout(mut self, timeout: Duration) -> Self {
        self.header_timeout = timeout;
        self
    }

    /// Once `draining` is cancelled, no connection is kept for another request, so that a load balancer can send the
    /// next one elsewhere. It has to be a child of the token that stops [`Self::serve`].
    #[must_use]
    pub(crate) fn drain_on(mut self, draining: CancellationToken) -> Self {
        self.draining = Some(draining);
        self
    }

    /// The address that was bound.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Serves until `stop` is cancelled, then closes the port and waits for the requests in flight.
    ///
    /// Dropping the future cuts every connection at once, which is how to bound that wait.
    pub async fn serve(self, service: impl Service, stop: CancellationToken) {
        let Self { socket, tls, header_timeout, draining, .. } = self;
        let draining = draining.unwrap_or_else(|| stop.clone());
        let http = Arc::new(protocols(header_timeout));
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = socket.accept() => accepted,
            };
            let (stream, addr) = match accepted {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            // This fails only on a socket that is already dead, which the first read reports.
            let _ = stream.set_nodelay(true);
            // Each connection gets its own token, so that they do not contend for one lock on every poll.
            let (reuse, stop) = match draining.is_cancelled() {
                false => (Reuse::KeepAlive, draining.child_token()),
                true => (Reuse::OneRequest, stop.child_token()),
            };
            let connection = Connection { http: http.clone(), service: service.clone(), reuse, stop };
            // Separate futures, so that a plain connection does not take the memory of a TLS one.
            match tls.clone() {
                Some(tls) => connections.spawn(connection.serve_tls(stream, tls, header_timeout)),
                None => connections.spawn(connection.serve(stream, Peer { addr, certificate: None })),
            };
        }
        drop(socket);
        while connections.join_next().await.is_some() {}
    }
}

fn protocols(header_timeout: Duration) -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(MAX_HEAD as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(H2_PING_INTERVAL)
        .max_concurrent_streams(MAX_H2_STREAMS)
        .max_header_list_size(MAX_HEAD);
    http
}

struct Connection<S> {
    http: Arc<auto::Builder<TokioExecutor>>,
    service: S,
    reuse: Reuse,
    /// Closes the connection once its requests in flight are answered.
    stop: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
enum Reuse {
    KeepAlive,
    OneRequest,
}

impl<S: Service> Connection<S> {
    async fn serve_tls(self, stream: TcpStream, tls: Acceptor, timeout: Duration) {
        let handshake = Box::pin(tokio::time::timeout(timeout, tls.accept(stream)));
        match self.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok((stream, peer)))) => self.serve(Box::new(stream), peer).await,
            Some(Ok(Err(error))) => tracing::debug!(%error, "TLS handshake failed"),
            Some(Err(_)) => tracing::debug!("TLS handshake timed out"),
            None => {}
        }
    }

    async fn serve(self, io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer) {
        let Self { http, service, reuse, stop } = self;
        let close = stop.clone();
        // hyper keeps room for this future for as long as the connection lives. Boxed, its several
        // kilobytes are given back as soon as a stream begins.
        let respond = service_fn(move |request: Request<Incoming>| {
            if reuse == Reuse::OneRequest {
                close.cancel();
            }
            // The reply may be written before hyper sees the shutdown, so set the header here. HTTP/2 has GOAWAY
            // instead.
            let says_close = reuse == Reuse::OneRequest && request.version() < Version::HTTP_2;
            Box::pin(service.clone().respond(peer.clone(), request)).map(move |mut response| {
                if says_close {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            })
        });
        let mut connection = pin!(http.serve_connection(TokioIo::new(io), respond));
        let ended = tokio::select! {
            biased;
            ended = connection.as_mut() => ended,
            () = stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "connection ended early");
        }
    }
}
