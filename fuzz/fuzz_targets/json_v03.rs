//! A2A 0.3 JSON-RPC requests, parameters, results and stream events.
#![no_main]

use a2a_gateway_fuzz::a2a::{Json, Version, v03};
use a2a_gateway_fuzz::{
    json_text, operations, read_as_an_agents, read_request, settles, translate_request, translate_response,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(text) = json_text(input) else { return };
    read_request(input, Version::V03).inspect(translate_request).ok();
    for operation in operations().filter(|operation| v03::method(*operation).is_some()) {
        settles(text, |text| v03::read_params(operation, text), |request| Json::of(&v03::params(request)))
            .inspect(translate_request);
        settles(text, |text| v03::read_result(operation, text), |response| Json::of(&v03::result(response)))
            .inspect(translate_response);
    }
    read_as_an_agents(text, Version::V03);
});
