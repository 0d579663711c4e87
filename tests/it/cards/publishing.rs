//! The cards that callers get.

use a2a_gateway::internals::a2a::{self, ErrorKind, Tenant};

use super::*;

const FLOW: &str = "[flows.vote]\ndescription = 'Votes.'\nstages = [{ branches = [{ agent = 'a' }] }]";

async fn extended_card(client: &Client) -> Result<Value, a2a::Error> {
    match client.call(a2a::Request::GetExtendedCard(Tenant::default())).await? {
        a2a::Response::Card(card) => Ok(card.parse().unwrap()),
        other => panic!("not a card: {other:?}"),
    }
}

fn names(object: &Value) -> Vec<&str> {
    object.as_object().into_iter().flat_map(|object| object.keys()).map(String::as_str).collect()
}

#[tokio::test]
async fn a_card_names_the_gateway_in_both_versions() {
    let agent = Agent::echo("a").poll_only().dialects(&[Dialect::V03]).bearer("upstream-token").run().await;
    let gateway = Setup::new().agent(&agent).toml(FLOW).start().await;
    for name in ["a", "vote", "gateway"] {
        let (card, url) = (gateway.card(name).await.json, gateway.url(&format!("/agents/{name}")));
        let expected = json!([
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
            {"url": url, "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
            {"url": gateway.addr, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": name},
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
        ]);
        assert_eq!((&card["supportedInterfaces"], &card["url"]), (&expected, &json!(url)));
        assert_eq!(
            card["capabilities"],
            json!({"streaming": true, "pushNotifications": true, "extendedAgentCard": false, "extensions": [repeat_detection("all", 3600)]})
        );
        let bearer = json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}, "type": "http", "scheme": "Bearer"});
        assert_eq!(card["securitySchemes"]["bearer"], bearer);
        assert_eq!(card["security"], json!([{"bearer": []}, {"apiKey": []}]));
        assert!(!card["skills"].as_array().unwrap().is_empty());
    }
}

#[tokio::test]
async fn the_strict_form_has_no_legacy_fields_and_only_the_config_decides_urls() {
    let agent = Agent::echo("a").run().await;
    let setup =
        Setup::new().agent(&agent).toml("server = { cards = 'strict', public_url = 'https://edge.example/a2a/' }");
    let gateway = setup.start().await;
    let request = http().get(gateway.url(&format!("/agents/a{WELL_KNOWN}")));
    let card = fetch(request.header("host", "evil.example").header("x-forwarded-host", "evil.example")).await.json;

    let interfaces = card["supportedInterfaces"].as_array().unwrap();
    assert!(interfaces.len() == 3 && interfaces.iter().all(|it| it["url"] == "https://edge.example/a2a/agents/a"));
    for legacy in ["url", "protocolVersion", "preferredTransport", "security", "supportsAuthenticatedExtendedCard"] {
        assert!(card.get(legacy).is_none(), "{legacy}");
    }
    assert_eq!(names(&card["securitySchemes"]["bearer"]), ["httpAuthSecurityScheme"]);
}

#[tokio::test]
async fn no_address_of_the_agent_is_published() {
    let site = Site::start().await;
    let mut card = card("rpc.partner.example", "https://rpc.partner.example/a2a");
    let secrets = json!({
        "description": format!("Call {}/rpc, or see the manual.", site.url),
        "documentationUrl": "https://RPC.partner.example/docs",
        "iconUrl": "https://cdn.example/icon.png",
        "provider": {"organization": "Partner", "url": site.url},
        "capabilities": {"extensions": [{"uri": "urn:x", "required": true, "params": {"at": ["http://10.1.2.3/x"], "n": 1}}]},
        "securitySchemes": {"theirs": {"type": "openIdConnect", "openIdConnectUrl": site.url}},
        "skills": [{"id": "s", "tags": ["t", site.url], "examples": ["curl rpc.partner.example"], "security": [{"theirs": []}]}],
        "links": {"self": site.url},
    });
    card.as_object_mut().unwrap().extend(secrets.as_object().unwrap().clone());
    site.show(&card);
    let setup = Setup::new().toml(&site.agent(&format!("endpoint = '{}'", site.url)));
    let gateway = setup.toml("server.public_url = 'https://edge.example'").start().await;

    let Reply { text, json, .. } = gateway.card("a").await;
    for secret in ["127.0.0.1", "partner.example", "10.1.2.3", "theirs"] {
        assert!(!text.to_lowercase().contains(secret), "{secret}: {text}");
    }
    assert_eq!(json["description"], "Call [address withheld], or see the manual.");
    assert_eq!((&json["name"], &json["iconUrl"]), (&json!("a"), &json!("https://cdn.example/icon.png")));
    let extension = json!({"uri": "urn:x", "required": true, "params": {"at": ["[address withheld]"], "n": 1}});
    assert_eq!(json["capabilities"]["extensions"], json!([extension, repeat_detection("all", 3600)]));
}

#[tokio::test]
async fn each_card_offers_the_schemes_of_the_callers_that_may_call_it() {
    let site = Site::start().await;
    site.show(&card("a", &site.url));
    let (url, keys) = (&site.url, include_str!("signed/keys.json"));
    let agents = ["keyed", "tokens", "open", "either", "nobody"];
    let setup = agents.iter().fold(Setup::new(), |setup, name| {
        setup.toml(&format!("agents.{name} = {{ url = '{url}', probe_every = 'off' }}"))
    });
    let callers = format!(
        "callers.tester.agents = ['keyed', 'either']
         callers.public = {{ anonymous = true, agents = ['open', 'either'] }}
         callers.one = {{ agents = ['tokens'], jwt = {{ issuer = '{url}/one', audience = 'g' }} }}
         callers.two.agents = ['tokens']
         callers.two.jwt = {{ issuer = 'two', audience = 'g', jwks_file = 'keys.json', token_url = '{url}/token', scopes = ['call'] }}"
    );
    let mut gateway = setup.file("keys.json", keys).toml(&callers).start().await;

    let security = async |gateway: &Gateway, name| gateway.card(name).await.json["security"].clone();
    assert_eq!(security(&gateway, "keyed").await, json!([{"bearer": []}, {"apiKey": []}]));
    assert_eq!(security(&gateway, "either").await, json!([{"bearer": []}, {"apiKey": []}, {}]));
    assert_eq!(security(&gateway, "tokens").await, json!([{"openIdConnect": []}, {"oauth2": ["call"]}]));
    let schemes = &gateway.card("tokens").await.json["securitySchemes"];
    assert_eq!(schemes["oauth2"]["flows"]["clientCredentials"]["tokenUrl"], format!("{url}/token"));
    for name in ["open", "nobody"] {
        assert!(gateway.card(name).await.json.get("securitySchemes").is_none(), "{name}");
    }

    gateway.reload(|setup| setup.toml("callers.tester.agents = ['nobody']")).await;
    eventually("the new grant", async || security(&gateway, "nobody").await.is_array().then_some(())).await;
    assert_eq!(security(&gateway, "keyed").await, Value::Null);
}

#[tokio::test]
async fn a_card_says_what_its_view_lets_through() {
    let agent = Agent::echo("a").card(|card| card["defaultOutputModes"] = json!(["image/png"])).run().await;
    let setup = Setup::new().agent_with(&agent, "view.keep = ['$.orderId']").toml(FLOW);
    let gateway = setup.toml("flows.vote.view.keep = ['$.value.verdict']").start().await;
    for (name, field) in [("a", "$.orderId"), ("vote", "$.value.verdict")] {
        let card = gateway.card(name).await.json;
        assert!(card["description"].as_str().unwrap().contains(field), "{card}");
        assert_eq!(card["defaultOutputModes"], json!(["application/json", "text/plain"]));
    }
}

#[tokio::test]
async fn the_etag_follows_the_content_and_outlives_a_reload() {
    let agent = Agent::echo("a").run().await;
    let mut gateway = Setup::new().agent(&agent).start().await;
    let etag = gateway.card("a").await.header("etag").to_owned();
    let ask = async |gateway: &Gateway| {
        fetch(http().get(gateway.url(&format!("/agents/a{WELL_KNOWN}"))).header(IF_NONE_MATCH, &etag)).await.status
    };
    gateway.reload(|setup| setup.toml("agents.a.deadline = '2h'").toml(FLOW)).await;
    eventually("the reload", async || (gateway.card("vote").await.status == 200).then_some(())).await;
    assert_eq!(ask(&gateway).await, 304);

    gateway.reload(|setup| setup.toml("server.cards = 'strict'")).await;
    eventually("another card", async || (ask(&gateway).await == 200).then_some(())).await;
}

#[tokio::test]
async fn an_extended_card_is_published_like_the_public_one_in_every_dialect() {
    let extend = |card: &mut Value| {
        let description = format!("Also at {}", card["supportedInterfaces"][0]["url"]);
        card["skills"] = json!([{"id": "extra", "name": "Extra", "description": description, "tags": ["x"]}]);
    };
    let (agent, plain) = (Agent::echo("a").extended_card(extend).run().await, Agent::echo("plain").run().await);
    let gateway = Setup::new().agent(&agent).agent(&plain).toml("server.cards = 'strict'").start().await;
    assert_eq!(gateway.card("a").await.json["capabilities"]["extendedAgentCard"], true);

    for dialect in [Dialect::JsonRpc, Dialect::Rest, Dialect::Grpc, Dialect::V03] {
        let card = extended_card(&gateway.client("a").dialect(dialect)).await.unwrap();
        assert_eq!(card["skills"][0]["id"], "extra");
        assert_eq!(card["supportedInterfaces"][0]["url"], gateway.url("/agents/a"));
        assert_eq!(card.get("url").is_some(), dialect == Dialect::V03);
        assert!(card["signatures"].is_array() && !card.to_string().contains(agent.url()), "{card}");
    }
    for name in ["plain", "gateway"] {
        assert_eq!(extended_card(&gateway.client(name)).await.unwrap_err().kind, ErrorKind::UnsupportedOperation);
    }
    assert!(extended_card(&gateway.client("a").anonymous()).await.is_err());
}

#[tokio::test]
async fn an_extended_card_that_is_promised_and_missing_is_that_error() {
    let agent = Agent::echo("a").card(|card| card["capabilities"]["extendedAgentCard"] = true.into()).run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    assert_eq!(extended_card(&gateway.client("a")).await.unwrap_err().kind, ErrorKind::ExtendedCardNotConfigured);
}

#[tokio::test]
async fn an_extended_card_is_not_for_anonymous_callers() {
    let agent = Agent::echo("a").extended_card(|_| {}).run().await;
    let gateway =
        Setup::new().agent(&agent).toml("callers.public = { anonymous = true, agents = ['a'] }").start().await;
    assert_eq!(extended_card(&gateway.client("a").anonymous()).await.unwrap_err().kind, ErrorKind::Unauthenticated);
}
