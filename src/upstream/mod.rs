//! One client for every version and binding that an agent may speak, with its credentials.
//!
//! Every failure is classed where it is seen, by what it proves (see [`Failure`](crate::a2a::Failure)).
//! Only connecting has a timeout here: how long an answer may take is for the caller to say.

mod calls;
mod classify;
mod client;
mod connector;
mod credentials;
mod decode;
mod direct;
mod endpoint;
mod events;
mod lines;
mod oauth;
mod redact;
mod reply;

pub use calls::{CallEvent, Calls};
pub use client::Client;
pub(crate) use client::other_version;
pub use connector::Connector;
pub use direct::DirectTask;
pub use events::Events;

use crate::a2a::{Departures, Response, Text};

/// An agent's answer to a call that has one result.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub response: Response,
    /// The extensions that the agent activated.
    pub extensions: Vec<Text>,
    /// Where the answer strayed from the specification.
    pub departures: Departures,
}

/// What goes along with one call.
#[derive(Clone, Default)]
pub struct Context {
    /// On whose behalf the call is made. A token that the gateway mints names them.
    pub principal: Option<Text>,
    /// The extensions to ask for.
    pub extensions: Vec<Text>,
    /// More headers, already chosen: forwarded ones, the trace context, the hop count.
    pub headers: Vec<(Text, Text)>,
}
