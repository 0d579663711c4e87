//! Pooled connections that were all made under the same rules.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, Version};
use http_body_util::Full;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;

use super::dial::{Connect, Dialer};
use super::{Body, Error};

/// Shorter than any common server's idle timeout. A request that meets the server's close has an
/// unknown outcome, so we close first.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// Bounds the head of a reply, and what one HTTP/1 connection buffers.
const BUFFER: usize = 128 * 1024;
/// The fewest concurrent streams that HTTP/2 servers are advised to allow on one connection.
const STREAMS_PER_LANE: usize = 100;

/// One HTTP/2 connection per host. Each request on it holds a clone, which counts them.
pub(super) type Lane = Arc<Client<Connect, Full<Bytes>>>;

/// Sends requests over HTTP/1.1, or over HTTP/2 if their version says so. Follows no redirects.
pub struct Pool {
    pub(super) dialer: Arc<Dialer>,
    http1: Client<Connect, Full<Bytes>>,
    lanes: Mutex<Vec<Lane>>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Self {
        let dialer = Arc::new(dialer);
        let http1 = builder().http1_max_buf_size(BUFFER).build(Connect(Arc::clone(&dialer)));
        Self { dialer, http1, lanes: Mutex::default() }
    }

    /// Sends one request and waits for the head of its reply, for as long as that takes.
    pub fn send(&self, request: Request<Bytes>) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<> {
        #[cfg(test)]
        return match super::simulated::network() {
            Some(network) => network(self.dialer.simulated_process, request).left_future(),
            None => self.send_over_socket(request).right_future(),
        };
        #[cfg(not(test))]
        self.send_over_socket(request)
    }

    fn send_over_socket(
        &self,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<> {
        let lane = (request.version() == Version::HTTP_2).then(|| self.lane());
        let client = lane.as_deref().unwrap_or(&self.http1);
        client.request(request.map(Full::new)).map(|outcome| match outcome {
            Ok(response) => Ok(Body::wrap(response, lane)),
            Err(error) => Err(Error::from_request(&error)),
        })
    }

    /// hyper opens one HTTP/2 connection per host, on which long streams would block the rest.
    fn lane(&self) -> Lane {
        let mut lanes = self.lanes.lock();
        if let Some(free) = lanes.iter().find(|lane| Arc::strong_count(lane) <= STREAMS_PER_LANE) {
            return Arc::clone(free);
        }
        let dialer = Dialer { http2: true, ..Dialer::clone(&self.dialer) };
        let lane = Arc::new(builder().http2_only(true).build(Connect(Arc::new(dialer))));
        lanes.push(Arc::clone(&lane));
        lane
    }
}

fn builder() -> Builder {
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_idle_timeout(IDLE_TIMEOUT).pool_timer(TokioTimer::new());
    builder
}
