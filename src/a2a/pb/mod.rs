//! The gRPC binding: the model to and from protobuf messages, their framing, and errors.
//!
//! Protobuf keeps less than JSON does: numbers are doubles, and unknown fields are dropped.

mod details;
mod frames;
mod read;
mod status;
mod value;
mod write;

use bytes::Bytes;

pub use self::frames::Frames;
use self::read::Reader;
pub use self::status::{read_status, status};
use self::write::Writer;
use super::{Error, ErrorKind, Event, Operation, Request, Response};

/// The media type of requests and replies.
pub const MEDIA_TYPE: &str = "application/grpc";

const SERVICE: &str = "/lf.a2a.v1.A2AService/";

/// The most values in one message. Two bytes on the wire can take two hundred in memory.
const MAX_VALUES: usize = 1_000_000;

/// The request path of an operation.
pub fn path(operation: Operation) -> String {
    format!("{SERVICE}{}", operation.name())
}

/// The operation with this request path.
pub fn operation(path: &str) -> Option<Operation> {
    Operation::named(path.strip_prefix(SERVICE)?)
}

/// A request as one framed message.
pub fn encode_request(request: &Request) -> Result<Bytes, Error> {
    Writer::new().request(request)
}

/// A result as one framed message.
pub fn encode_response(response: &Response) -> Result<Bytes, Error> {
    Writer::new().response(response)
}

/// An event as one framed message.
pub fn encode_event(event: &Event) -> Result<Bytes, Error> {
    Writer::new().event(event)
}

/// Reads a request from a message without its frame. JSON values may nest `depth` deep.
pub fn decode_request(operation: Operation, message: &[u8], depth: usize) -> Result<Request, Error> {
    Reader { depth }.request(operation, message)
}

/// Reads a result, or for a streaming operation one event, from a message without its frame.
pub fn decode_response(operation: Operation, message: &[u8], depth: usize) -> Result<Response, Error> {
    Reader { depth }.response(operation, message)
}

fn too_many_values() -> Error {
    Error::new(ErrorKind::TooLarge, format!("A gRPC message may hold at most {MAX_VALUES} values"))
}

#[cfg(test)]
mod tests;
