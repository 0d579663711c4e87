//! Reads a request's body within its limits of size, depth and time.

use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT};
use http::{HeaderMap, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use super::BodyLimits;
use super::body_memory::BodyMemory;
use super::reply::Rejection;
use crate::a2a::{Error, ErrorKind, json};

/// Bodies up to this size are never refused for lack of memory.
const SMALL: usize = 64 << 10;
/// How long, and for how many bytes, the rest of a refused body is taken and thrown away.
const LINGER: (Duration, usize) = (Duration::from_secs(30), 256 << 20);

/// A body that has not been read yet.
pub(super) struct Unread {
    incoming: Option<Incoming>,
    /// The client sent `Expect`, and sends no body until asked to, so there is nothing to drain after a refusal.
    awaits_continue: bool,
}

impl Unread {
    pub fn new(incoming: Incoming, headers: &HeaderMap) -> Self {
        let incoming = Some(incoming).filter(|body| !body.is_end_stream());
        Self { incoming, awaits_continue: headers.contains_key(EXPECT) }
    }

    pub fn is_empty(&self) -> bool {
        self.incoming.is_none()
    }

    /// Reads a body that has to be JSON, and checks what must hold before it is parsed.
    pub async fn json(self, headers: &HeaderMap, limits: &BodyLimits) -> Result<Bytes, Rejection> {
        check_media_type(headers)?;
        let bytes = self.bytes(limits).await?;
        if json::too_deep(&bytes, limits.json_depth) {
            let message = format!("The JSON is nested more than {} levels deep", limits.json_depth);
            return Err(Error::new(ErrorKind::InvalidRequest, message).into());
        }
        Ok(bytes)
    }

    pub async fn bytes(mut self, limits: &BodyLimits) -> Result<Bytes, Rejection> {
        let Some(incoming) = &mut self.incoming else { return Ok(Bytes::new()) };
        if incoming.size_hint().lower() > limits.size as u64 {
            return Err(too_large(limits.size).into());
        }
        self.awaits_continue = false;
        let Ok(read) = tokio::time::timeout(limits.timeout, collect(incoming, limits)).await else {
            self.incoming = None;
            let message = format!("The body did not arrive within {}", humantime::format_duration(limits.timeout));
            return Err(Rejection::new(StatusCode::REQUEST_TIMEOUT, Error::new(ErrorKind::InvalidRequest, message)));
        };
        let bytes = read?;
        self.incoming = None;
        Ok(bytes)
    }
}

/// Drains the rest of the body. Closing a socket with unread data resets it, and a client that is still sending would
/// see the reset instead of our answer.
impl Drop for Unread {
    fn drop(&mut self) {
        let Some(incoming) = self.incoming.take().filter(|_| !self.awaits_continue) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (time, size) = LINGER;
        let mut rest = Limited::new(incoming, size);
        runtime.spawn(tokio::time::timeout(time, async move { while let Some(Ok(_)) = rest.frame().await {} }));
    }
}

async fn collect(incoming: &mut Incoming, limits: &BodyLimits) -> Result<Bytes, Error> {
    let mut gathered = Vec::new();
    let mut memory = BodyMemory::new(&limits.caller, limits.size);
    while let Some(frame) = incoming.frame().await {
        let frame =
            frame.map_err(|_| Error::new(ErrorKind::InvalidRequest, "The body was cut short or badly framed"))?;
        let Ok(chunk) = frame.into_data() else { continue };
        let size = gathered.len() + chunk.len();
        if size > limits.size {
            return Err(too_large(limits.size));
        }
        if gathered.is_empty() && incoming.is_end_stream() {
            return Ok(chunk);
        }
        if size > SMALL {
            memory.take(chunk.len())?;
        }
        gathered.extend_from_slice(&chunk);
    }
    Ok(gathered.into())
}

fn too_large(limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("The body is larger than the limit of {}", ByteSize(limit as u64)))
}

/// Requires a JSON media type, against cross-site requests: a web page can make a browser post a form or plain text
/// here, from an address that we may trust.
fn check_media_type(headers: &HeaderMap) -> Result<(), Rejection> {
    let declared = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let essence = declared.split_once(';').map_or(declared, |(essence, _)| essence).trim_end();
    let message = if !["application/json", "application/a2a+json"].iter().any(|json| essence.eq_ignore_ascii_case(json))
    {
        "Content-Type must be application/json or application/a2a+json"
    } else if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        "Compressed requests are not supported: leave out Content-Encoding"
    } else {
        return Ok(());
    };
    Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, Error::new(ErrorKind::ContentTypeNotSupported, message)))
}
