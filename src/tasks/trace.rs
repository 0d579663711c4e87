//! A task's place in a W3C trace, and the headers that carry it onward.

use smol_str::{ToSmolStr, format_smolstr};
use uuid::Uuid;

use crate::a2a::Text;

/// A span, with its trace and its parent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trace {
    pub trace_id: Uuid,
    pub span_id: u64,
    /// The span of the caller or of the flow; 0 for none.
    pub parent_span_id: u64,
    pub sampled: bool,
}

impl Trace {
    /// The header that counts the gateways a call has passed, so that a loop of them ends.
    pub const HOPS: &str = "a2a-gateway-hops";

    /// A trace with no span yet.
    pub fn root(trace_id: Uuid) -> Self {
        Self { trace_id, sampled: true, ..Self::default() }
    }

    /// The span that a `traceparent` header names, if the header is valid.
    pub fn read(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut hex = |digits: usize| {
            let field =
                fields.next().filter(|field| field.len() == digits && field.bytes().all(|b| b.is_ascii_hexdigit()));
            u128::from_str_radix(field?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, u64::try_from(hex(16)?).ok()?, hex(2)?);
        let trace = Self { trace_id: Uuid::from_u128(trace_id), span_id, parent_span_id: 0, sampled: flags & 1 == 1 };
        (version != 0xff && trace_id != 0 && span_id != 0).then_some(trace)
    }

    /// A new span under this one.
    pub fn child(self) -> Self {
        Self { span_id: fastrand::u64(1..), parent_span_id: self.span_id, ..self }
    }

    /// The headers of a call to an agent from this span, for a message that has made `hops` before.
    pub fn headers(self, hops: u32) -> [(Text, Text); 2] {
        let traceparent =
            format_smolstr!("00-{}-{:016x}-0{}", self.trace_id.simple(), self.span_id, u8::from(self.sampled));
        [(Text::new_static("traceparent"), traceparent), (Text::new_static(Self::HOPS), (hops + 1).to_smolstr())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_valid_header_round_trips_and_others_are_ignored() {
        let header = "00-0123456789abcdef0123456789abcdef-00000000000000ff-01";
        assert_eq!(Trace::read(header).unwrap().headers(0)[0].1, header);
        for bad in [header.replace("ff", "00"), header.replace("00-0", "00-+"), header[1..].into()] {
            assert_eq!(Trace::read(&bad), None, "{bad}");
        }
    }
}
