//! What a binding hands to the runtime, and what it gets back.

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::HeaderMap;

use crate::a2a::{Answer, Error, Event, Text, Version};
use crate::access::Principal;

/// Who calls which agent, and how.
#[derive(Debug)]
pub struct Call {
    pub principal: Principal,
    pub agent: Text,
    pub version: Version,
    /// Read for extensions, tracing, hops, `Last-Event-ID` and the headers to forward.
    pub headers: HeaderMap,
}

/// The result of a call that was admitted.
#[expect(clippy::large_enum_variant, reason = "returned once and never stored")]
pub enum Reply {
    Ready(Answer),
    /// The answer may take as long as the task does. Dropping this cancels nothing.
    Waiting(BoxFuture<'static, Result<Answer, Error>>),
    /// The first frame may take long. An error is the last item.
    Events(BoxStream<'static, Result<Frame, Error>>),
}

/// One event of a stream.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Where a subscriber may resume.
    pub id: u64,
    pub event: Event,
    /// The stream ends with this frame.
    pub last: bool,
    /// The extensions that the agent activated; on the first frame only.
    pub extensions: Vec<Text>,
}
