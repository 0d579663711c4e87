//! A2A 1.0 JSON-RPC requests, parameters and results, and the paths, queries and errors of HTTP+JSON.
#![no_main]

use a2a_gateway_fuzz::a2a::{Error, ErrorKind, Json, Version, rest};
use a2a_gateway_fuzz::{
    json_text, operations, read_as_an_agents, read_request, settles, store_error, translate_request, translate_response,
};
use http::Method;
use serde_json::Deserializer;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(text) = json_text(input) else { return };
    read_request(input, Version::V1).inspect(translate_request).ok();
    for operation in operations() {
        settles(text, |text| operation.read(&mut Deserializer::from_str(text)), Json::of).inspect(translate_request);
        settles(text, |text| operation.read_result(&mut Deserializer::from_str(text)), Json::of)
            .inspect(translate_response);
    }
    read_as_an_agents(text, Version::V1);
    if let Some(status) = rest::Status::read(input) {
        let kind = status.kind().unwrap_or(ErrorKind::Internal);
        store_error(Error { details: status.details, ..Error::new(kind, status.message) });
    }

    let (target, body) = text.split_once(' ').unwrap_or((text, ""));
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    for method in [Method::GET, Method::POST, Method::DELETE] {
        if let Ok(request) = rest::Route::parse(&method, path).and_then(|route| route.request(query, body.as_bytes())) {
            translate_request(&request);
        }
    }
});
