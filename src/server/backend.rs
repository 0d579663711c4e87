//! What the bindings need from whatever stands behind them.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::HeaderMap;

use super::Dialect;
use crate::a2a::{Error, Request, Text};
use crate::access::Peer;
use crate::runtime::Reply;

/// Carries out A2A operations, whichever dialect they arrive in.
pub trait Backend: Send + Sync + 'static {
    /// Who is calling.
    type Caller: Send;

    /// The limits in force now for `caller`.
    fn limits(&self, caller: &Self::Caller) -> BodyLimits;

    /// Decides who is calling, and whether they may now. No body is read before this succeeds.
    fn authenticate(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
    ) -> impl Future<Output = Result<Self::Caller, Error>> + Send;

    /// Carries out one operation.
    fn call(
        &self,
        caller: Self::Caller,
        arrival: Arrival,
        request: Request,
    ) -> impl Future<Output = Result<Reply, Error>> + Send;

    /// The card of the agent that the path names, or of the default agent.
    fn card(
        &self,
        agent: Option<&str>,
        peer: &Peer,
        headers: &HeaderMap,
    ) -> impl Future<Output = Result<Card, Error>> + Send;

    /// The public keys that verify what the backend signs, as a JWK set.
    fn keys(&self) -> Option<Bytes> {
        None
    }
}

/// How a request arrived.
pub struct Arrival {
    /// The agent that the path names, if it names one.
    pub agent: Option<Text>,
    pub dialect: Dialect,
    pub headers: HeaderMap,
}

/// The bounds on a request's body.
#[derive(Debug)]
pub struct BodyLimits {
    /// Whose share of the memory for large bodies it uses.
    pub caller: Text,
    pub size: usize,
    pub json_depth: usize,
    /// For the whole body to arrive.
    pub timeout: Duration,
}

/// An Agent Card, ready to send.
pub struct Card {
    pub json: Bytes,
    /// An entity tag, with its quotes.
    pub etag: Text,
    pub modified: SystemTime,
    /// Shown only to some callers, so shared caches must not keep it.
    pub private: bool,
}
