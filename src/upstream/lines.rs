//! Splits a body that has one JSON document on each line, from bytes that may be cut anywhere.

use bytes::{Buf, Bytes};

use crate::a2a::Failure;

/// What `application/json-seq` puts before each document.
const RECORD_SEPARATOR: u8 = 0x1e;

pub(super) struct Lines {
    limit: usize,
    line: Vec<u8>,
}

impl Lines {
    /// Holds at most `limit` bytes of one line.
    pub fn new(limit: usize) -> Self {
        Self { limit, line: Vec::new() }
    }

    /// Consumes `input` up to the end of the next line, and gives that line unless it is blank.
    pub fn read(&mut self, input: &mut Bytes) -> Result<Option<Vec<u8>>, Failure> {
        let end = memchr::memchr2(b'\n', RECORD_SEPARATOR, input);
        let piece = &input[..end.unwrap_or(input.len())];
        if self.line.len() + piece.len() > self.limit {
            return Err(Failure::TooLarge(format!("an event is larger than {} bytes", self.limit)));
        }
        self.line.extend_from_slice(piece);
        input.advance(end.map_or(input.len(), |end| end + 1));
        Ok(end.and_then(|_| self.finish()))
    }

    /// The line so far, unless it is blank.
    pub fn finish(&mut self) -> Option<Vec<u8>> {
        let mut line = std::mem::take(&mut self.line);
        line.truncate(line.trim_ascii_end().len());
        (!line.is_empty()).then_some(line)
    }
}
