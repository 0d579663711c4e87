//! Signatures: the agents', and the gateway's own.

use a2a_gateway::internals::a2a::card::Recipe;
use a2a_gateway::internals::keys::GatewayKey;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::*;

/// One card as three official SDKs sign and serve it, and the public key.
const KEYS: &str = include_str!("signed/keys.json");
const SIGNED: [(&str, &str); 3] = [
    ("python-1", include_str!("signed/python-1.json")),
    ("python-03", include_str!("signed/python-0.3.json")),
    ("javascript-1", include_str!("signed/javascript-1.json")),
];

fn new_key() -> GatewayKey {
    GatewayKey::load_or_create(&tempfile::tempdir().unwrap().path().join("key.pem")).unwrap()
}

fn signed_by(key: &GatewayKey, mut card: Value) -> Value {
    let protected = BASE64.encode(json!({"alg": "ES256", "kid": key.kid()}).to_string());
    let payload = BASE64.encode(Recipe::Specification.payload(&card).unwrap().bytes);
    let signature = BASE64.encode(key.sign(format!("{protected}.{payload}").as_bytes()));
    card["signatures"] = json!([{"protected": protected, "signature": signature}]);
    card
}

fn trusting(keys: &[&GatewayKey]) -> String {
    json!({"keys": keys.iter().map(|key| &key.jwks()["keys"][0]).collect::<Vec<_>>()}).to_string()
}

/// A gateway with one agent for each card, which trusts `keys` for all. Calls would go to the site.
async fn gateway_for(site: &Site, keys: &str, cards: &[(String, Value)]) -> Gateway {
    let mut setup = Setup::new().file("keys.json", keys);
    for (name, card) in cards {
        site.put(&format!("/{name}.json"), 200, card);
        let addresses = format!("url = '{0}/{name}.json'\nendpoint = '{0}'", site.url);
        setup = setup.toml(&format!("[agents.{name}]\n{addresses}\ntrusted_keys = 'keys.json'\nprobe_every = 'off'"));
    }
    setup.start().await
}

#[tokio::test]
async fn cards_that_the_official_sdks_signed_are_accepted_for_what_they_signed() {
    let mut cards = Vec::new();
    for (sdk, text) in SIGNED {
        let mut card: Value = serde_json::from_str(text).unwrap();
        // Neither changes what these SDKs sign.
        card["icon_url"] = "https://unsigned.example".into();
        card["capabilities"]["extensions"][0]["params"]["unsigned"] = "".into();
        cards.push((sdk.to_owned(), card.clone()));
        card["skills"][0]["description"] = "Tampered.".into();
        cards.push((format!("{sdk}-tampered"), card));
    }
    let site = Site::start().await;
    let gateway = gateway_for(&site, KEYS, &cards).await;
    for (sdk, _) in SIGNED {
        let published = gateway.card(sdk).await;
        assert_eq!(published.json["skills"][0]["id"], "quote", "{sdk}");
        assert!(!published.text.contains("unsigned"), "{sdk}: {}", published.text);
        let tampered = gateway.admin_get(&format!("/admin/agents/{sdk}-tampered")).await;
        assert!(tampered.to_string().contains("does not match its content"), "{tampered}");
    }
}

#[tokio::test]
async fn an_address_added_beside_a_signature_is_never_called() {
    let (agent, intruder) = (Agent::echo("a").run().await, Agent::echo("intruder").run().await);
    let key = new_key();
    let mut card = signed_by(&key, card("a", agent.url()));
    card["url"] = intruder.url().into();
    let site = Site::of(&card).await;
    let setup = Setup::new().file("keys.json", trusting(&[&key]));
    let gateway = setup.toml(&site.agent("trusted_keys = 'keys.json'\nstart_timeout = '1s'")).start().await;

    agent.stop().await.unwrap();
    assert_eq!(gateway.client("a").send("hello").await.reason(), "unreachable");
    assert!(intruder.received().is_empty());
}

#[tokio::test]
async fn with_trusted_keys_any_other_card_is_refused() {
    let (key, site) = (new_key(), Site::start().await);
    let plain = card("a", &site.url);
    let mut none = plain.clone();
    none["signatures"] = json!([{"protected": BASE64.encode(r#"{"alg":"none"}"#), "signature": ""}]);
    let cases = [
        ("unsigned", plain.clone(), "not signed"),
        ("none", none, "no signature"),
        ("stranger", signed_by(&new_key(), plain), "no signature"),
    ];
    let cards = cases.clone().map(|(name, card, _)| (name.to_owned(), card));
    let gateway = gateway_for(&site, &trusting(&[&key]), &cards).await;
    for (name, _, cause) in cases {
        let agent = gateway.admin_get(&format!("/admin/agents/{name}")).await;
        assert!(agent["standing"] == "unreachable" && agent.to_string().contains(cause), "{agent}");
        assert_eq!(gateway.card(name).await.status, 503);
    }
}

#[tokio::test]
async fn a_new_signing_key_is_held_and_a_withdrawn_one_ends_its_card() {
    let (old, new, site) = (new_key(), new_key(), Site::start().await);
    site.show(&signed_by(&old, card("a", &site.url)));
    let setup = Setup::new().file("keys.json", trusting(&[&old, &new]));
    let mut gateway = setup.toml(&site.agent("trusted_keys = 'keys.json'")).start().await;

    site.show(&signed_by(&new, card("a", &site.url)));
    assert!(until_standing(&gateway, "held").await["held"]["diff"].as_str().unwrap().contains(new.kid()));

    site.put(WELL_KNOWN, 503, "");
    gateway.reload(|setup| setup.file("keys.json", trusting(&[&new]))).await;
    eventually("the card to go", async || (gateway.card("a").await.status == 503).then_some(())).await;

    site.show(&signed_by(&new, card("a", &site.url)));
    until_standing(&gateway, "active").await;
}

#[tokio::test]
async fn a_second_gateway_verifies_published_cards_against_the_published_keys() {
    let agent = Agent::echo("a").run().await;
    for form in ["hybrid", "strict"] {
        let inner = Setup::new().agent(&agent).toml(&format!("server.cards = '{form}'")).start().await;
        let protected = inner.card("a").await.json["signatures"][0]["protected"].as_str().unwrap().to_owned();
        let header: Value = serde_json::from_slice(&BASE64.decode(protected).unwrap()).unwrap();
        let keys = fetch(http().get(header["jku"].as_str().unwrap())).await.text;

        let table =
            format!("url = '{}', trusted_keys = 'keys.json', auth.bearer = '{API_KEY}'", inner.url("/agents/a"));
        let outer = Setup::new().file("keys.json", keys).toml(&format!("agents.a = {{ {table} }}")).start().await;
        assert_eq!(outer.client("a").send("hello").await.output(), "hello", "{form}");
    }
}
