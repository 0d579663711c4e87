//! The body of a reply: decompressed as it is read, and never read past a limit.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_ENCODING;
use http::{Request, Response};
use http_body::{Body as _, Frame};
use hyper::body::Incoming;
use tower::{ServiceExt, service_fn};
use tower_http::decompression::{Decompression, DecompressionBody};

use super::Error;
use super::pool::Lane;

/// A stream has no total size, so past this many bytes its expansion is bounded by a ratio.
const FREE_EXPANSION: usize = 64 << 20;
const MAX_RATIO: usize = 200;
/// Reading ahead stops once this much is waiting.
const AHEAD: usize = 32 << 10;

/// A reply's body, with gzip, deflate and brotli undone.
pub struct Body {
    source: BodySource,
    /// Data that was read ahead, and the trailers, error or end that followed it.
    ahead: Vec<u8>,
    end: Option<Box<Next>>,
    _lane: Option<Lane>,
}

type Next = Option<Result<Frame<Bytes>, Error>>;

enum BodySource {
    Plain(Incoming),
    Compressed {
        decoder: Pin<Box<DecompressionBody<Counted>>>,
        produced: usize,
    },
    /// The lock only makes the stream `Sync`, as the other sources are.
    #[cfg(test)]
    Simulated(parking_lot::Mutex<super::simulated::Pieces>),
}

impl Body {
    pub(super) fn wrap(response: Response<Incoming>, lane: Option<Lane>) -> Response<Self> {
        let encoding = response.headers().get(CONTENT_ENCODING).cloned();
        response.map(|body| {
            let source = match encoding {
                None => BodySource::Plain(body),
                Some(encoding) => BodySource::Compressed { decoder: Box::pin(decoder(encoding, body)), produced: 0 },
            };
            Self { source, ahead: Vec::new(), end: None, _lane: lane }
        })
    }

    /// The body of a reply on a simulated network.
    #[cfg(test)]
    pub(crate) fn simulated(pieces: super::simulated::Pieces) -> Self {
        Self { source: BodySource::Simulated(pieces.into()), ahead: Vec::new(), end: None, _lane: None }
    }

    /// The next piece of data, or the trailers.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if !self.ahead.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.ahead).into()))));
        }
        self.end.take().map_or_else(|| self.poll_source(cx), |end| Poll::Ready(*end))
    }

    /// Gathers what arrives into one piece. hyper hands over a single HTTP chunk at a time, so
    /// without this a reader that has been busy would find only one waiting.
    pub fn read_ahead(&mut self, cx: &mut Context<'_>) {
        while self.end.is_none() && self.ahead.len() < AHEAD {
            let Poll::Ready(next) = self.poll_source(cx) else { return };
            match next.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
                Some(data) => self.ahead.extend_from_slice(data),
                None => self.end = Some(Box::new(next)),
            }
        }
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        match &mut self.source {
            BodySource::Plain(body) => Pin::new(body).poll_frame(cx).map_err(|error| Error::from_body(&error)),
            #[cfg(test)]
            BodySource::Simulated(pieces) => pieces.get_mut().as_mut().poll_next(cx).map_ok(Frame::data),
            BodySource::Compressed { decoder, produced } => {
                // A few bytes can keep the decoder ready for a long time: let other tasks run.
                let turn = ready!(tokio::task::coop::poll_proceed(cx));
                let frame = ready!(decoder.as_mut().poll_frame(cx).map_err(|error| Error::from_body(&*error))?);
                turn.made_progress();
                *produced += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
                let limit = decoder.get_ref().received.saturating_mul(MAX_RATIO).saturating_add(FREE_EXPANSION);
                Poll::Ready(if *produced > limit { Some(Err(Error::TooLarge(limit))) } else { frame.map(Ok) })
            }
        }
    }

    /// Reads all that is left, and stops as soon as it is known to pass `limit` bytes.
    pub async fn read(&mut self, limit: usize) -> Result<Bytes, Error> {
        if matches!(&self.source, BodySource::Plain(body) if body.size_hint().lower() > limit as u64) {
            return Err(Error::TooLarge(limit));
        }
        // Most replies come in one piece, which needs no copy.
        let mut only = Bytes::new();
        let mut joined = Vec::new();
        while let Some(frame) = poll_fn(|cx| self.poll_frame(cx)).await {
            let Ok(data) = frame?.into_data() else { continue };
            if only.len() + joined.len() + data.len() > limit {
                return Err(Error::TooLarge(limit));
            }
            if only.is_empty() && joined.is_empty() {
                only = data;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut only));
                joined.extend_from_slice(&data);
            }
        }
        Ok(if joined.is_empty() { only } else { joined.into() })
    }
}

/// tower-http offers its decoders only as middleware, so this runs it around the reply in hand.
fn decoder(encoding: http::HeaderValue, body: Incoming) -> DecompressionBody<Counted> {
    let mut response = Response::new(Counted { body: Some(body), received: 0 });
    response.headers_mut().insert(CONTENT_ENCODING, encoding);
    let middleware = Decompression::new(service_fn(|request: Request<Response<Counted>>| {
        ready(Ok::<_, Infallible>(request.into_body()))
    }));
    let decoded = middleware.oneshot(Request::new(response)).now_or_never();
    decoded.map_or_else(DecompressionBody::default, |Ok(response)| response.into_body())
}

/// A body that counts its bytes as they came over the wire.
#[derive(Default)]
struct Counted {
    body: Option<Incoming>,
    received: usize,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx)?);
        self.received += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        Poll::Ready(frame.map(Ok))
    }
}
