//! Callers known by the tokens of an identity provider.

use a2a_gateway::internals::a2a::{ErrorKind, Request, Subscribe, TaskState};
use a2a_gateway::internals::access::tls::Acceptor;
use a2a_gateway::internals::config::Config;
use futures_util::future::join_all;
use serde_json::json;

use super::pki::Authority;
use super::provider::{Key, Provider, base64url, in_seconds};
use super::{caller_of, ending};
use crate::support::*;

/// A provider with one key, and a gateway with its caller `globex` and the agent `echo`.
struct Scene {
    key: Key,
    provider: Provider,
    agent: Running,
    gateway: Gateway,
}

impl Scene {
    async fn new(agent: fn(&str) -> Agent, jwt: &str) -> Self {
        let key = Key::es256("first");
        let (provider, agent) = (Provider::start(&key, None).await, agent("echo").run().await);
        let gateway = Setup::new().agent(&agent).toml(&provider.caller("globex", jwt)).start().await;
        Self { key, provider, agent, gateway }
    }

    fn client(&self, changes: serde_json::Value) -> Client {
        self.signed_by(&self.key, changes)
    }

    fn signed_by(&self, key: &Key, changes: serde_json::Value) -> Client {
        self.gateway.client("echo").bearer(&key.token(&self.provider.claims(changes)))
    }

    async fn caller(&self, client: &Client) -> Result<String, ErrorKind> {
        caller_of(&self.gateway, client).await
    }
}

#[tokio::test]
async fn keys_come_by_url_or_file_and_in_every_family() {
    let keys = [Key::rs256("rsa"), Key::es256("ec"), Key::eddsa("ed")];
    let (provider, agent) = (Provider::start(&keys[0], None).await, Agent::echo("echo").run().await);
    let jwks: Vec<_> = keys.iter().map(|key| key.jwk.clone()).collect();
    provider.published().keys = Some(jwks.clone());
    let gateway = (Setup::new().agent(&agent).file("keys.json", json!({"keys": jwks}).to_string()))
        .toml(&provider.caller("url", &format!("jwks_url = '{}/keys'", provider.issuer)))
        .toml("callers.file = { agents = ['*'], jwt = { issuer = 'urn:x', audience = 'gateway', jwks_file = 'keys.json' } }")
        .start()
        .await;
    for key in &keys {
        for (caller, issuer) in [("url", provider.issuer.as_str()), ("file", "urn:x")] {
            let client = gateway.client("echo").bearer(&key.token(&provider.claims(json!({"iss": issuer}))));
            assert_eq!(caller_of(&gateway, &client).await.unwrap(), caller);
        }
    }
}

#[tokio::test]
async fn a_provider_may_have_a_private_authority() {
    let (authority, key, agent) = (Authority::new(), Key::es256("k"), Agent::echo("echo").run().await);
    let leaf = authority.issue("127.0.0.1");
    let setup =
        Setup::new().agent(&agent).file("ca.pem", authority.pem()).file("c.pem", leaf.cert).file("k.pem", leaf.key);
    let tls = Config::parse("server.tls = { cert = 'c.pem', key = 'k.pem' }", setup.dir()).unwrap().server.tls;
    let provider = Provider::start(&key, Some(Acceptor::new(&tls.unwrap()).unwrap())).await;
    let mut gateway = setup.toml(&provider.caller("globex", "")).start().await;
    let client = gateway.client("echo").bearer(&key.token(&provider.claims(json!({}))));
    assert_eq!(caller_of(&gateway, &client).await, Err(ErrorKind::Unavailable));
    gateway.reload(|setup| setup.toml("callers.globex.jwt.ca = 'ca.pem'")).await;
    assert_eq!(caller_of(&gateway, &client).await.unwrap(), "globex");
}

#[tokio::test]
async fn a_token_with_any_flaw_is_refused_with_its_cause() {
    let scene = Scene::new(Agent::echo, "").await;
    let Scene { key, provider, .. } = &scene;
    let shared = Key::hs256("shared");
    provider.published().keys = Some(vec![key.jwk.clone(), shared.jwk.clone()]);
    let good = provider.claims(json!({}));
    let changed = |changes| key.token(&provider.claims(changes));
    let unsigned = format!("{}.{}.", base64url(r#"{"alg":"none"}"#), base64url(good.to_string()));
    let impostor = Key::es256("first");
    for (token, cause) in [
        (changed(json!({"iss": "https://other.example"})), "issuer is not known"),
        (changed(json!({"iss": null})), "issuer is not known"),
        (changed(json!({"aud": "other"})), "another audience"),
        (changed(json!({"aud": null})), "another audience"),
        (changed(json!({"exp": null})), "no `exp`"),
        (changed(json!({"exp": "never"})), "`exp`"),
        (changed(json!({"exp": in_seconds(-1)})), "expired"),
        (changed(json!({"nbf": in_seconds(1800)})), "not valid yet"),
        (changed(json!({"sub": null})), "`sub`"),
        (changed(json!({"sub": "line\nbreak"})), "`sub`"),
        (changed(json!({"padding": "x".repeat(20_000)})), "not known"),
        (impostor.token(&good), "not signed by"),
        (impostor.token_with(&json!({"alg": "ES256", "jwk": impostor.jwk}), &good), "not signed by"),
        (key.token_with(&json!({"alg": "ES384", "kid": "first"}), &good), "not signed by"),
        (key.token_with(&json!({"alg": "ES256", "crit": ["x"], "x": 1}), &good), "not signed by"),
        (shared.token(&good), "not known"),
        (unsigned, "not known"),
    ] {
        let error = scene.gateway.client("echo").bearer(&token).try_send("hi").await.unwrap_err();
        assert!(error.kind == ErrorKind::Unauthenticated && error.message.contains(cause), "{cause}: {error:?}");
    }
    assert!(scene.agent.messages().is_empty());
    for fine in [json!({"aud": ["other", "gateway"]}), json!({"sub": null, "client_id": "robot"})] {
        assert_eq!(scene.caller(&scene.client(fine)).await.unwrap(), "globex");
    }
}

#[tokio::test]
async fn scopes_and_claims_tell_apart_the_callers_of_one_issuer() {
    let mut scene = Scene::new(Agent::echo, "scopes = ['a2a', 'pay']").await;
    let other = scene.provider.caller("initech", "claims = { org = 'initech', verified = true }");
    scene.gateway.reload(|setup| setup.toml(&other)).await;
    for (claims, caller) in [
        (json!({"scope": "read pay a2a"}), Some("globex")),
        (json!({"scp": ["a2a", "pay"]}), Some("globex")),
        (json!({"org": ["acme", "initech"], "verified": true}), Some("initech")),
        (json!({"scope": "a2a payments"}), None),
        (json!({"org": "initech", "verified": "true"}), None),
    ] {
        assert_eq!(scene.caller(&scene.client(claims.clone())).await.ok().as_deref(), caller, "{claims}");
    }
    assert_eq!(scene.provider.published().fetches, 1, "callers share an issuer's keys, across a reload too");
}

#[tokio::test]
async fn each_subject_has_its_own_tasks_and_all_share_the_rate() {
    let mut scene = Scene::new(Agent::echo, "").await;
    let task = scene.client(json!({})).send("mine").await;
    scene.gateway.reload(|setup| setup.toml("callers.globex.rate = '2/h'")).await;
    assert_eq!(scene.client(json!({"jti": "a later token"})).get(&task.id).await.output(), "mine");
    let refusal = async |subject| scene.client(json!({"sub": subject})).try_get(&task.id).await.unwrap_err().kind;
    assert_eq!(refusal("bob").await, ErrorKind::TaskNotFound);
    assert_eq!(refusal("cy").await, ErrorKind::RateLimited);
}

#[tokio::test]
async fn a_new_key_is_fetched_once_and_the_old_one_stops_working() {
    let scene = Scene::new(Agent::holding, "").await;
    let old = scene.client(json!({}));
    let mut events = old.stream("hold").await;
    let task = events.until(TaskState::Working).await;

    let next = Key::es256("second");
    scene.provider.published().keys = Some(vec![next.jwk.clone()]);
    let clients: Vec<_> = (0..20).map(|n| scene.signed_by(&next, json!({"jti": n}))).collect();
    join_all(clients.iter().map(|client| client.get(&task.id))).await;
    assert_eq!(scene.provider.published().fetches, 2);

    assert_eq!(old.try_get(&task.id).await.unwrap_err().kind, ErrorKind::Unauthenticated);
    assert_eq!(ending(&mut events).await, ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn unknown_keys_cannot_flood_the_provider() {
    let scene = Scene::new(Agent::echo, "").await;
    for n in 0..100 {
        let client = scene.signed_by(&Key::es256(&n.to_string()), json!({}));
        assert_eq!(scene.caller(&client).await, Err(ErrorKind::Unauthenticated));
    }
    // Two, unless this took longer than the pause between fetches.
    assert!(scene.provider.published().fetches < 20);
}

#[tokio::test]
async fn a_remembered_token_outlives_an_outage_but_not_its_key() {
    let scene = Scene::new(Agent::echo, "refresh = '50ms'").await;
    let client = scene.client(json!({}));
    scene.caller(&client).await.unwrap();

    scene.provider.published().keys = None;
    let before = scene.provider.published().fetches;
    until("fetches to fail", || scene.provider.published().fetches > before + 1).await;
    scene.caller(&client).await.unwrap();

    // The same id with other key material is a removal too.
    scene.provider.published().keys = Some(vec![Key::es256("first").jwk]);
    let refusal = eventually("the key to be withdrawn", async || scene.caller(&client).await.err()).await;
    assert_eq!(refusal, ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn discovery_that_names_another_issuer_is_not_believed() {
    let (key, agent) = (Key::es256("k"), Agent::echo("echo").run().await);
    let provider = Provider::start(&key, None).await;
    provider.published().discovery["issuer"] = json!("https://other.example");
    let gateway = Setup::new().agent(&agent).toml(&provider.caller("globex", "refresh = '50ms'")).start().await;
    let client = gateway.client("echo").bearer(&key.token(&provider.claims(json!({}))));
    assert_eq!(caller_of(&gateway, &client).await, Err(ErrorKind::Unavailable));
    assert_eq!(provider.published().fetches, 0);

    provider.published().discovery["issuer"] = json!(provider.issuer);
    eventually("the provider to be believed", async || caller_of(&gateway, &client).await.ok()).await;
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires_and_the_task_lives_on() {
    let scene = Scene::new(Agent::holding, "").await;
    let lasting = scene.client(json!({}));
    let task = lasting.start("hold").await;
    join_all(Dialect::ALL.map(async |dialect| {
        // On a slow machine a token can expire before its stream opens, so each try gets longer.
        let mut lifetime = 1;
        let (client, mut events) = eventually("a stream to open", async || {
            lifetime += 1;
            let client = scene.client(json!({"exp": in_seconds(lifetime)})).dialect(dialect);
            let events = client.open(Request::Subscribe(Subscribe { id: task.id.clone(), ..Default::default() })).await;
            Some((client, events.ok()?))
        })
        .await;
        assert_eq!(ending(&mut events).await, ErrorKind::Unauthenticated, "{dialect:?}");
        assert_eq!(client.try_get(&task.id).await.unwrap_err().kind, ErrorKind::Unauthenticated);
    }))
    .await;
    scene.agent.release();
    lasting.wait_for(&task.id, TaskState::Completed).await;
}
