//! Reads Server-Sent Events from bytes that may be split anywhere, in linear time and bounded memory.

use bytes::Buf;

use super::Text;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// One event that carried data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The `event` field.
    pub name: Option<Text>,
    /// The `id` field, if this event had one.
    pub id: Option<Text>,
    /// The `data` lines, joined by line feeds.
    pub data: Vec<u8>,
}

/// An event, or a single line, passed the parser's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event is larger than {limit} bytes")]
pub struct TooLarge {
    /// The limit, in bytes.
    pub limit: usize,
}

/// An incremental parser. Between events it holds no memory.
#[derive(Debug)]
pub struct Parser {
    limit: usize,
    /// The event so far. Its `data` ends with the line being read, which starts at `line`.
    frame: Frame,
    line: usize,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    first_line: bool,
}

impl Parser {
    /// A parser that holds at most `limit` bytes of one event.
    pub fn new(limit: usize) -> Self {
        Self { limit, frame: Frame::default(), line: 0, after_cr: false, first_line: true }
    }

    /// Consumes `input` up to the end of the next event. `None` means that all of it was consumed.
    pub fn read(&mut self, input: &mut impl Buf) -> Result<Option<Frame>, TooLarge> {
        while let chunk @ [first, ..] = input.chunk() {
            if std::mem::take(&mut self.after_cr) && *first == b'\n' {
                input.advance(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let piece = &chunk[..end.unwrap_or(chunk.len())];
            if self.frame.data.len() + piece.len() > self.limit {
                return Err(TooLarge { limit: self.limit });
            }
            self.frame.data.extend_from_slice(piece);
            let Some(end) = end else {
                input.advance(piece.len());
                continue;
            };
            self.after_cr = chunk[end] == b'\r';
            input.advance(end + 1);
            if let Some(frame) = self.end_line() {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// The event that the input ended in, if any. Some servers leave out the last blank line, but
    /// the event may as well have been cut short: use it only if its data is whole.
    pub fn finish(&mut self) -> Option<Frame> {
        self.end_line().or_else(|| self.end_event())
    }

    fn end_line(&mut self) -> Option<Frame> {
        let buffer = &mut self.frame.data;
        if std::mem::take(&mut self.first_line) && buffer.starts_with(BYTE_ORDER_MARK) {
            buffer.drain(..BYTE_ORDER_MARK.len());
        }
        let line = &buffer[self.line..];
        if line.is_empty() {
            return self.end_event();
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {
                let value_start = buffer.len() - value.len();
                buffer.drain(self.line..value_start);
                buffer.push(b'\n');
                self.line = buffer.len();
            }
            b"event" => self.frame.name = Some(String::from_utf8_lossy(value).into()),
            b"id" => self.frame.id = Some(String::from_utf8_lossy(value).into()),
            _ => {}
        }
        buffer.truncate(self.line);
        None
    }

    fn end_event(&mut self) -> Option<Frame> {
        let mut frame = std::mem::take(&mut self.frame);
        self.line = 0;
        frame.data.pop();
        (!frame.data.is_empty()).then_some(frame)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::a2a::arbitrary::seeded;

    fn parse<'a>(chunks: impl IntoIterator<Item = &'a [u8]>, limit: usize) -> Result<Vec<Frame>, TooLarge> {
        let mut parser = Parser::new(limit);
        let mut frames = Vec::new();
        for mut chunk in chunks {
            while let Some(frame) = parser.read(&mut chunk)? {
                frames.push(frame);
            }
        }
        frames.extend(parser.finish());
        Ok(frames)
    }

    #[test]
    fn fields_follow_the_standard() {
        let cases: [(&str, &[&str]); 7] = [
            ("\u{feff}data: a\n\n", &["a"]),
            ("data:a\ndata:  b\ndata\ndata: c\n\n", &["a\n b\n\nc"]),
            (": ping\n\nretry: 5\n\nevent: ping\ndata:\n\n", &[]),
            ("data: a\n: between\ndata: b\n\n", &["a\nb"]),
            ("data: a\r\rdata: b\r\n\r\ndata: c\n\r", &["a", "b", "c"]),
            ("data: a: b\n", &["a: b"]),
            ("data: a\n\ndata: b", &["a", "b"]),
        ];
        for (input, expected) in cases {
            let frames = parse([input.as_bytes()], 64).unwrap();
            let data: Vec<_> = frames.iter().map(|frame| String::from_utf8_lossy(&frame.data)).collect();
            assert_eq!(data, expected, "{input:?}");
        }
    }

    #[test]
    fn the_limit_holds_for_one_event_and_not_for_the_stream() {
        let refused = Err(TooLarge { limit: 64 });
        assert_eq!(parse(std::iter::repeat(&b"x"[..]), 64), refused);
        assert_eq!(parse(std::iter::repeat(&b"data\n"[..]), 64), refused);
        let many = std::iter::repeat_n(&b": ping\n\ndata: 1\n\n"[..], 100);
        assert_eq!(parse(many, 64).unwrap().len(), 100);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn events_survive_any_line_ending_and_any_split(
            events in prop::collection::vec(
                (prop::option::of("[a-z]{1,5}"), prop::option::of("[0-9]{1,3}"), "[a-c{é: ][a-c}é: \n]{0,20}"),
                0..5,
            ),
            ending in prop::sample::select(&["\n", "\r\n", "\r"][..]),
            size in 1..20usize,
        ) {
            let mut text = String::new();
            let mut expected = Vec::new();
            for (name, id, data) in events {
                text.extend(name.iter().map(|name| format!("event: {name}{ending}")));
                text.extend(id.iter().map(|id| format!("id: {id}{ending}")));
                text.extend(data.split('\n').map(|line| format!("data: {line}{ending}")));
                text.push_str(&format!("{ending}: keep-alive{ending}{ending}"));
                expected.push(Frame { name: name.map(Text::from), id: id.map(Text::from), data: data.into_bytes() });
            }
            prop_assert_eq!(parse(text.as_bytes().chunks(size), 1024), Ok(expected));
        }
    }
}
