//! The reader's rules, one small card each, and its round trip with the writer.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

/// A plain 0.3 card with `changes` laid over it.
fn card(changes: Value) -> Value {
    let mut card = json!({
        "name": "a", "description": "d", "version": "1", "protocolVersion": "0.3.0",
        "url": "https://a.example/", "preferredTransport": "JSONRPC", "capabilities": {},
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"], "skills": [],
    });
    for (key, value) in changes.as_object().unwrap() {
        card[key] = value.clone();
    }
    card
}

fn read(changes: Value) -> Reading {
    Reading::of(&card(changes), None).unwrap()
}

fn interfaces(reading: &Reading) -> Vec<String> {
    reading.card.supported_interfaces.iter().map(|it| format!("{it} {}", it.url)).collect()
}

fn listed(url: &str, binding: &str, version: &str) -> Value {
    json!({"url": url, "protocolBinding": binding, "protocolVersion": version})
}

#[test]
fn a_proper_card_has_no_findings() {
    assert_eq!(read(json!({})).findings, []);
}

#[test]
fn each_liberty_is_taken_and_reported() {
    let skills = |skills: Value| json!({"skills": skills});
    for (changes, pointer, expected, field) in [
        (json!({"protocolVersion": null}), "/supportedInterfaces/0/protocolVersion", json!("0.3"), "protocolVersion"),
        (
            json!({"protocolVersion": "0.2.6"}),
            "/supportedInterfaces/0/protocolVersion",
            json!("0.3"),
            "protocolVersion",
        ),
        (json!({"protocolVersion": 1.0}), "/supportedInterfaces/0/protocolVersion", json!("1.0"), "url"),
        (
            json!({"protocolVersion": null, "protocolVersions": ["1.0", "0.3"]}),
            "/supportedInterfaces/0/protocolVersion",
            json!("1.0"),
            "protocolVersions",
        ),
        (
            json!({"preferredTransport": null}),
            "/supportedInterfaces/0/protocolBinding",
            json!("JSONRPC"),
            "preferredTransport",
        ),
        (
            json!({"preferredTransport": "rest"}),
            "/supportedInterfaces/0/protocolBinding",
            json!("HTTP+JSON"),
            "preferredTransport",
        ),
        (json!({"icon_url": "u"}), "/iconUrl", json!("u"), "icon_url"),
        (
            json!({"defaultInputModes": ["text", "json", "file"]}),
            "/defaultInputModes",
            json!(["text/plain", "application/json", "*/*"]),
            "defaultInputModes",
        ),
        (json!({"defaultInputModes": "image/png"}), "/defaultInputModes", json!(["image/png"]), "defaultInputModes"),
        (
            json!({"capabilities": {"streaming": "True"}}),
            "/capabilities/streaming",
            json!(true),
            "capabilities.streaming",
        ),
        (json!({"capabilities": ["streaming"]}), "/capabilities/streaming", json!(false), "capabilities"),
        (json!({"provider": {"name": "p"}}), "/provider/organization", json!("p"), "provider.organization"),
        (skills(json!(["s"])), "/skills/0/id", json!("s"), "skills[0]"),
        (skills(json!([{"name": "s"}])), "/skills/0/id", json!("s"), "skills[0].id"),
        (skills(json!([{"id": "s"}, {"id": "s"}, {"id": "t"}])), "/skills/1/id", json!("t"), "skills[1]"),
    ] {
        let reading = read(changes.clone());
        assert_eq!(json!(reading.card).pointer(pointer), Some(&expected), "{changes}");
        assert!(reading.findings.iter().any(|finding| finding.field == field), "{changes}: {:?}", reading.findings);
    }
}

#[test]
fn the_list_comes_first_and_unusable_interfaces_are_skipped() {
    let list = [
        listed("https://a.example/v1", "json-rpc", "1.0.1"),
        listed("https://a.example/v1", "JSONRPC", "1.0"),
        listed("a.example:50051", "GRPC", "1.0"),
        listed("https://a.example/junk", "JSONRPC", "example"),
        listed("https://{host}/", "JSONRPC", "1.0"),
        listed("a.example/rpc", "JSONRPC", "1.0"),
        listed("https://a.example/", "stdio", "1.0"),
        listed("https://a.example/v2", "JSONRPC", "2.0"),
    ];
    let expected = [
        "JSONRPC@1.0 https://a.example/v1",
        "GRPC@1.0 https://a.example:50051/",
        "JSONRPC@0.3 https://a.example/junk",
        "JSONRPC@0.3 https://a.example/",
    ];
    assert_eq!(interfaces(&read(json!({"supportedInterfaces": list}))), expected);
}

#[test]
fn an_endpoint_replaces_the_first_address_even_a_broken_one() {
    let at = |changes| interfaces(&Reading::of(&card(changes), Some(&"http://e/".parse().unwrap())).unwrap());
    assert_eq!(at(json!({"url": "{BASE_URL}"})), ["JSONRPC@0.3 http://e/"]);
    assert_eq!(at(json!({"url": null})), ["JSONRPC@0.3 http://e/"]);
    let list = [listed("https://a.example/", "JSONRPC", "1.0"), listed("a.example:1", "GRPC", "1.0")];
    assert_eq!(at(json!({"supportedInterfaces": list})), ["JSONRPC@1.0 http://e/", "JSONRPC@0.3 http://e/"]);
}

#[test]
fn a_refusal_names_its_cause() {
    let wrapped = json!({"agentCard": card(json!({}))}).to_string();
    let no_endpoint = card(json!({"url": "TO_DO"})).to_string();
    let old_rest = card(json!({"preferredTransport": "HTTP+JSON"})).to_string();
    for (text, cause) in [
        ("<!doctype html>", "HTML"),
        ("{\n// note\n}", "line 2"),
        ("[]", "not a JSON object"),
        (&"[".repeat(100_000), "nested"),
        (r#"{"skills": [], "url": "https://a.example"}"#, "no name"),
        (r#"{"name": "a", "url": "https://a.example"}"#, "too few"),
        (&wrapped, "\"agentCard\""),
        (&no_endpoint, "\"TO_DO\" is not an http"),
        (&old_rest, "HTTP+JSON@0.3 is not spoken"),
    ] {
        let reading = Reading::parse(text.as_bytes()).and_then(|json| Reading::of(&json, None));
        let refusal = reading.map_err(|cause| cause.to_string()).and_then(|reading| reading.callable()).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_url_and_capabilities_make_a_card_only_if_those_are_a2as() {
    for (rest, is_card) in [
        (json!({"capabilities": {"search": true, "checkout": {"url": "/buy"}}}), false),
        (json!({"capabilities": {"search": true}, "version": "1"}), false),
        (json!({"capabilities": {"search": true, "streaming": true}}), false),
        (json!({"capabilities": {"search": true, "streaming": true}, "version": "1"}), true),
        (json!({"capabilities": {"search": true}, "skills": []}), true),
        (json!({"capabilities": {"streaming": true, "push_notifications": false}}), true),
        (json!({"capabilities": {}}), true),
    ] {
        let mut document = rest.clone();
        (document["name"], document["url"]) = ("a".into(), "https://a.example".into());
        assert_eq!(Reading::recognise(&document).is_ok(), is_card, "{rest}");
    }
}

#[test]
fn every_shape_of_a_scheme_reads_the_same() {
    let flow = json!({"tokenUrl": "t", "scopes": {"s": "s"}});
    let tagged = json!({"flows": {"flow": {"$case": "clientCredentials", "value": flow}}});
    for scheme in [
        json!({"type": "oauth2", "flows": {"password": flow, "clientCredentials": flow}}),
        json!({"oauth2SecurityScheme": {"flows": {"clientCredentials": flow}}}),
        json!({"scheme": {"$case": "oauth2SecurityScheme", "value": tagged}}),
    ] {
        let reading = read(json!({"securitySchemes": {"o": scheme}, "security": [{"o": ["s"]}]}));
        assert_eq!(reading.card.security_schemes["o"], SecurityScheme::client_credentials("t", &["s".into()]));
        assert_eq!(reading.card.security_requirements, [Requirement::of("o", vec!["s".into()])]);
    }
}

#[test]
fn findings_are_few_short_and_printable() {
    let hostile = format!("\x1b[2J{}", "x".repeat(1000));
    let reading =
        read(json!({"preferredTransport": hostile, "securitySchemes": {&hostile: 1}, "skills": vec![json!({}); 500]}));
    assert!(reading.findings.len() <= 101);
    assert!(reading.findings.iter().map(Finding::to_string).all(|text| text.len() < 200 && !text.contains('\x1b')));
}

fn any_json() -> impl Strategy<Value = Value> {
    let key = "id|name|url|uri|tags|type|in|flows|schemes|list|transport|protocolBinding|protocolVersion|extensions|params|required|security|implicit|mtlsSecurityScheme";
    let text = "|x|text|1\\.0|0\\.3|GRPC|REST|apiKey|oauth2|https://a\\.example|a:1|\\PC{0,4}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i8>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        let object = prop::collection::vec((key, inner.clone()), 0..5).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), object]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_is_read_survives_being_written_in_either_shape(
        changes in prop::collection::vec(
            ("skills|capabilities|securitySchemes|security|supportedInterfaces|additionalInterfaces|provider|defaultInputModes", any_json()),
            0..4,
        ),
    ) {
        let document = card(Value::from_iter(changes));
        let card = Reading::of(&document, None).unwrap().card;
        for shape in [Shape::Strict, Shape::Hybrid] {
            prop_assert_eq!(&Reading::of(&card.to_json(shape), None).unwrap().card, &card);
        }
        for recipe in Recipe::ALL {
            // Whatever a recipe leaves uncovered makes no difference to the signature.
            let payload = recipe.payload(&document).unwrap();
            prop_assert_eq!(recipe.payload(&payload.covered).unwrap().bytes, payload.bytes);
        }
    }
}
