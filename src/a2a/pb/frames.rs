//! gRPC's framing: each message follows a compression flag and its length.

use std::io::Read;

use bytes::{Buf, BufMut, Bytes};
use flate2::bufread::{GzDecoder, ZlibDecoder};

use crate::a2a::{Error, ErrorKind};

const PREFIX: usize = 5;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// A stream has no size limit, so after one full message's worth, decompression is limited to this ratio.
const MAX_RATIO: usize = 200;

pub(super) fn frame(message: &impl prost::Message) -> Result<Bytes, Error> {
    let length = message.encoded_len();
    let too_large = || Error::new(ErrorKind::TooLarge, "The message is too large for gRPC");
    let mut framed = Vec::with_capacity(PREFIX + length);
    framed.put_u8(0);
    framed.put_u32(length.try_into().map_err(|_| too_large())?);
    message.encode(&mut framed).map_err(|_| too_large())?;
    Ok(framed.into())
}

/// Takes messages out of bytes that may be split anywhere. Between messages it holds no memory.
#[derive(Debug)]
pub struct Frames {
    limit: usize,
    /// Known once the prefix is whole.
    length: Option<usize>,
    compressed: bool,
    /// How many more bytes compressed messages may expand to.
    credit: usize,
    buffer: Vec<u8>,
}

impl Frames {
    /// Refuses any message of more than `limit` bytes, as soon as its prefix or its expansion says so.
    pub fn new(limit: usize) -> Self {
        Self { limit, length: None, compressed: false, credit: limit, buffer: Vec::new() }
    }

    /// Consumes `input` up to the end of the next message. `None` means that all of it was consumed.
    pub fn read(&mut self, input: &mut impl Buf) -> Result<Option<Vec<u8>>, Error> {
        loop {
            let wanted = self.length.unwrap_or(PREFIX);
            self.buffer.put((&mut *input).take(wanted - self.buffer.len()));
            if self.buffer.len() < wanted {
                return Ok(None);
            }
            let whole = std::mem::take(&mut self.buffer);
            if self.length.take().is_some() {
                return if self.compressed { self.expand(&whole).map(Some) } else { Ok(Some(whole)) };
            }
            let mut prefix = whole.as_slice();
            self.compressed = prefix.get_u8() != 0;
            let length = prefix.get_u32() as usize;
            if length > self.limit {
                return Err(larger_than(self.limit));
            }
            self.length = Some(length);
        }
    }

    /// Whether the input so far ends inside a message.
    pub fn is_partial(&self) -> bool {
        self.length.is_some() || !self.buffer.is_empty()
    }

    /// Undoes gzip or deflate, which their first bytes tell apart.
    fn expand(&mut self, packed: &[u8]) -> Result<Vec<u8>, Error> {
        self.credit = self.credit.saturating_add(packed.len().saturating_mul(MAX_RATIO));
        let limit = self.limit.min(self.credit);
        let decoder: &mut dyn Read =
            if packed.starts_with(GZIP_MAGIC) { &mut GzDecoder::new(packed) } else { &mut ZlibDecoder::new(packed) };
        let mut message = Vec::new();
        if decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut message).is_err() {
            return Err(Error::new(ErrorKind::InvalidRequest, "A compressed message is not valid gzip or deflate"));
        }
        if message.len() > limit {
            return Err(larger_than(limit));
        }
        self.credit -= message.len();
        Ok(message)
    }
}

fn larger_than(limit: usize) -> Error {
    Error::new(ErrorKind::TooLarge, format!("A message is larger than {limit} bytes"))
}
