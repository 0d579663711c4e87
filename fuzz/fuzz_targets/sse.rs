//! Server-Sent Events: where the bytes are split changes nothing, and the limit holds.
#![no_main]

use a2a_gateway_fuzz::a2a::sse::{Frame, Parser};

const LIMIT: usize = 256;

/// The frames, and whether the parser refused the rest.
fn frames(input: &[u8], chunk_size: usize) -> (Vec<Frame>, bool) {
    let mut parser = Parser::new(LIMIT);
    let mut frames = Vec::new();
    for mut chunk in input.chunks(chunk_size) {
        while !chunk.is_empty() {
            match parser.read(&mut chunk) {
                Ok(frame) => frames.extend(frame),
                Err(_) => return (frames, true),
            }
        }
    }
    frames.extend(parser.finish());
    (frames, false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = frames(input, usize::MAX);
    assert!(whole.0.iter().all(|frame| (1..=LIMIT).contains(&frame.data.len())));
    for chunk_size in [1, 2, 7] {
        assert_eq!(frames(input, chunk_size), whole);
    }
});
