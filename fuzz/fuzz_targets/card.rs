//! The Agent Card reader, and the bytes that a card's signature covers.
#![no_main]

use a2a_gateway_fuzz::a2a::card::{Reading, Recipe, Shape};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(document) = Reading::parse(input) else { return };
    for payload in Recipe::ALL.into_iter().filter_map(|recipe| recipe.payload(&document)) {
        serde_json::from_slice::<serde::de::IgnoredAny>(&payload.bytes).expect("a payload is JSON");
    }
    let Ok(reading) = Reading::of(&document, None) else { return };
    if reading.callable().is_ok() {
        for shape in [Shape::Strict, Shape::Hybrid] {
            let again = Reading::of(&reading.card.to_json(shape), None).expect("we write cards");
            again.callable().expect("a callable card stays callable");
        }
    }
});
