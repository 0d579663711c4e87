//! The A2A listener: JSON-RPC, HTTP+JSON and gRPC on one port.
//!
//! A binding decodes a request, makes one call to a [`Backend`], and encodes the reply.

mod backend;
mod bindings;
mod body;
mod body_memory;
mod dialect;
mod discovery;
mod gateway;
mod grpc;
mod jsonrpc;
mod listener;
mod reply;
mod rest;
mod route;
mod stream;

pub use backend::{Arrival, Backend, BodyLimits, Card};
pub use bindings::Bindings;
pub use dialect::Dialect;
pub use gateway::service;
pub use jsonrpc::read_request;
pub use listener::{Listener, Service};
