//! gRPC's framing: each message follows a compression flag and its length.

use bytes::{Buf, BufMut, Bytes};

use crate::a2a::{Error, ErrorKind};

const PREFIX: usize = 5;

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
    buffer: Vec<u8>,
}

impl Frames {
    /// Refuses any message of more than `limit` bytes, as soon as its prefix says so.
    pub fn new(limit: usize) -> Self {
        Self { limit, length: None, buffer: Vec::new() }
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
                return Ok(Some(whole));
            }
            let mut prefix = whole.as_slice();
            if prefix.get_u8() != 0 {
                return Err(Error::new(ErrorKind::InvalidRequest, "Compressed gRPC messages are not supported"));
            }
            let length = prefix.get_u32() as usize;
            if length > self.limit {
                return Err(Error::new(ErrorKind::TooLarge, format!("A message is larger than {} bytes", self.limit)));
            }
            self.length = Some(length);
        }
    }

    /// Whether the input so far ends inside a message.
    pub fn is_partial(&self) -> bool {
        self.length.is_some() || !self.buffer.is_empty()
    }
}
