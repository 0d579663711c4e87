//! Tokens, keys and certificates towards agents.

use a2a_gateway::internals::access::tls::Acceptor;
use futures_util::future::join_all;
use http::HeaderMap;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::wire::{Seen, Wire, completed, json_reply, reply};
use super::*;
use crate::access::pki::Authority;
use crate::support::{Agent, Run, Running, Setup};

fn oauth(issuer: &Wire) -> String {
    let client = "client_id = 'gate way', client_secret = 's3:cret'";
    format!(
        "auth.oauth2 = {{ token_url = '{}', {client}, scopes = ['a', 'b'], params.audience = 'partner' }}",
        issuer.url
    )
}

fn grant(request: &Seen, lifetime: Value) -> Vec<u8> {
    json_reply(200, &json!({"access_token": format!("token-{}", request.index), "expires_in": lifetime}))
}

fn last_header(agent: &Running, name: &str) -> Option<String> {
    Some(send_headers(agent).pop()?.get(name)?.to_str().unwrap().to_owned())
}

#[tokio::test]
async fn fixed_credentials_reach_every_dialect_and_the_card() {
    let cases = [
        ("auth.bearer = 'token'", "authorization", "Bearer token"),
        ("auth.api_key = 'key'", "x-api-key", "key"),
        ("auth.api_key = { header = 'X-Partner', value = 'key' }", "x-partner", "key"),
    ];
    let (agent, cards) = (Agent::echo("a").run().await, Wire::always(reply(200, &[], "{}")).await);
    for (settings, name, value) in cases {
        for dialect in Dialect::ALL {
            let client = client(agent.url(), dialect, settings);
            send(&client, "hi").await.unwrap();
            assert_eq!(last_header(&agent, name).unwrap(), value);
            send(&client.without_credentials(), "hi").await.unwrap();
            assert_eq!(last_header(&agent, name), None);
        }
        connector(&cards.url, settings).fetch_card(&cards.url.parse().unwrap(), HeaderMap::new()).await.unwrap();
        assert_eq!(cards.seen().pop().unwrap().header(name), value);
    }
}

#[tokio::test]
async fn one_oauth_token_serves_all_who_wait() {
    let (issuer, agent) = (
        Wire::answering(|request| grant(request, json!("3600"))).await,
        Agent::echo("a").bearer("token-0").run().await,
    );
    let client = client(agent.url(), Dialect::JsonRpc, &oauth(&issuer));
    assert!(join_all((0..20).map(|_| send(&client, "hi"))).await.iter().all(Result::is_ok));
    send(&client, "hi").await.unwrap();
    let [request] = &issuer.seen()[..] else { panic!("{:?}", issuer.seen()) };
    assert_eq!(request.body, "grant_type=client_credentials&audience=partner&scope=a+b");
    assert_eq!(request.header("authorization"), "Basic Z2F0ZSt3YXk6czMlM0FjcmV0", "gate+way:s3%3Acret");
}

#[tokio::test]
async fn a_401_brings_one_new_token_and_one_more_try() {
    for dialect in Dialect::ALL {
        let issuer = Wire::answering(|request| grant(request, json!(3600))).await;
        let agent = Agent::echo("a").bearer("token-1").run().await;
        let client = client(agent.url(), dialect, &oauth(&issuer));
        let outcomes = join_all((0..10).map(|_| send(&client, "hi"))).await;
        assert!(outcomes.iter().all(Result::is_ok), "{dialect:?} {outcomes:?}");
        assert_eq!((issuer.seen().len(), agent.tasks().len()), (2, 10));
    }
    let (issuer, agent) =
        (Wire::answering(|request| grant(request, json!(3600))).await, Wire::always(reply(401, &[], "")).await);
    assert!(matches!(
        send(&client(&agent.url, Dialect::JsonRpc, &oauth(&issuer)), "hi").await,
        Err(Failure::Denied(_))
    ));
    assert_eq!((issuer.seen().len(), agent.seen().len()), (2, 2));
}

#[tokio::test]
async fn an_expired_token_is_replaced_the_way_that_the_issuer_wants() {
    let in_form = |request: &Seen| request.text().ends_with("&client_id=gate+way&client_secret=s3%3Acret");
    let issuer =
        Wire::answering(move |request| if in_form(request) { grant(request, json!(0)) } else { reply(401, &[], "") })
            .await;
    let agent = Wire::always(completed()).await;
    let client = client(&agent.url, Dialect::JsonRpc, &oauth(&issuer));
    for token in ["Bearer token-1", "Bearer token-2"] {
        send(&client, "hi").await.unwrap();
        assert_eq!(agent.seen().pop().unwrap().header("authorization"), token);
    }
}

#[tokio::test]
async fn without_a_token_nothing_is_sent_and_a_public_card_is_still_read() {
    let refusal = json!({"error": "invalid_client", "error_description": "s3:cret is wrong"});
    let cases = [
        (json_reply(401, &refusal), "Denied: the token endpoint answered HTTP 401 (invalid_client)", 2),
        (reply(503, &[], ""), "NotSent: the token endpoint answered HTTP 503", 1),
        (reply(307, &["location: /elsewhere"], ""), "NotSent: the token endpoint answered HTTP 307", 1),
        (reply(200, &[], "<html>"), "NotSent: the token endpoint gave no usable access token", 1),
    ];
    for (answer, expected, requests) in cases {
        let (issuer, agent) = (Wire::always(answer).await, Wire::always(completed()).await);
        let connector = connector(&agent.url, &oauth(&issuer));
        let client = connector.client(&Dialect::ALL.map(|dialect| interface(&agent.url, dialect)));
        for outcome in join_all((0..5).map(|_| send(&client, "hi"))).await {
            assert_eq!(described(&outcome.unwrap_err()), expected);
        }
        assert_eq!((issuer.seen().len(), agent.seen().len()), (requests, 0));
        assert_eq!(connector.fetch_card(&agent.url.parse().unwrap(), HeaderMap::new()).await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn a_minted_token_names_the_caller_and_checks_against_the_published_keys() {
    let agent = Agent::echo("partner").run().await;
    let setup = Setup::new().agent_with(&agent, "auth.jwt = {}").toml("server.public_url = 'https://gateway.example'");
    let gateway = setup.start().await;
    gateway.client("partner").send("hi").await;

    let keys = crate::support::fetch(crate::support::http().get(gateway.url("/.well-known/jwks.json"))).await.json;
    let key = DecodingKey::from_jwk(&serde_json::from_value(keys["keys"][0].clone()).unwrap()).unwrap();
    let mut rules = Validation::new(Algorithm::ES256);
    rules.set_audience(&["partner"]);
    rules.set_issuer(&["https://gateway.example"]);
    let header = last_header(&agent, "authorization").unwrap();
    let claims: Value = jsonwebtoken::decode(header.strip_prefix("Bearer ").unwrap(), &key, &rules).unwrap().claims;
    assert_eq!(claims["sub"], "tester");
}

#[tokio::test]
async fn mutual_tls_under_a_private_ca_works_and_each_mistake_is_named() {
    let (dir, authority, other) = (TempDir::new().unwrap(), Authority::new(), Authority::new());
    std::fs::write(dir.path().join("ca"), authority.pem()).unwrap();
    for (name, leaf) in [
        ("server", authority.issue("127.0.0.1")),
        ("us", authority.issue("gateway")),
        ("stranger", other.issue("gateway")),
    ] {
        std::fs::write(dir.path().join(format!("{name}.crt")), leaf.cert).unwrap();
        std::fs::write(dir.path().join(format!("{name}.key")), leaf.key).unwrap();
    }
    let serve = async |name: &str| {
        let config = format!("server.tls = {{ cert = '{name}.crt', key = '{name}.key', client_ca = 'ca' }}");
        let tls = Config::parse(&config, dir.path()).unwrap().server.tls.unwrap();
        Agent::echo("a").tls(Acceptor::new(&tls).unwrap()).run().await
    };
    let (agent, misnamed) = (serve("server").await, serve("us").await);
    let showing = |name| format!("tls = {{ ca = 'ca', cert = '{name}.crt', key = '{name}.key' }}");
    let client = |agent: &Running, dialect, settings: &str| {
        connector_in(dir.path(), agent.url(), settings).client(&[interface(agent.url(), dialect)])
    };

    for dialect in Dialect::ALL {
        send(&client(&agent, dialect, &showing("us")), "hi").await.unwrap();
    }
    let mistakes = [
        (&agent, String::new(), "the server's TLS certificate has an unknown issuer"),
        (&misnamed, showing("us"), "the server's TLS certificate is for another name"),
    ];
    for (agent, settings, cause) in mistakes {
        assert_eq!(send(&client(agent, Dialect::JsonRpc, &settings), "hi").await, Err(Failure::not_sent(cause)));
    }
    // The agent's alert races with its reset, so the class may be either.
    let stranger = client(&agent, Dialect::JsonRpc, &showing("stranger"));
    assert!(matches!(send(&stranger, "hi").await, Err(Failure::NotSent { .. } | Failure::Interrupted(_))));
    send(&stranger.without_credentials(), "hi").await.unwrap();
    assert_eq!(agent.tasks().len(), 5);
}
