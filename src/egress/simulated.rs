//! Where a simulation puts its network. On its thread no request reaches a socket or a resolver.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::{Request, Response};

use super::{Body, Error};

/// The body of a reply, as it arrives.
pub type Pieces = BoxStream<'static, Result<Bytes, Error>>;

/// Carries a request from the process with this number, and gives the reply.
pub type Network = Rc<dyn Fn(usize, Request<Bytes>) -> BoxFuture<'static, Result<Response<Body>, Error>>>;

thread_local! {
    static NETWORK: RefCell<Option<Network>> = const { RefCell::new(None) };
}

/// Sends all of this thread's requests over `network`, for as long as the thread lives.
pub fn install(network: Network) {
    NETWORK.set(Some(network));
}

pub(super) fn network() -> Option<Network> {
    NETWORK.with_borrow(Clone::clone)
}
