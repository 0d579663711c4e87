//! The extension by which a card says that repeats are detected.

use std::time::Duration;

use a2a_gateway::config::Config;
use a2a_gateway::directory::Directory;
use a2a_gateway::keys::GatewayKey;
use a2a_gateway::store;

use super::*;

async fn extensions(gateway: &Gateway, agent: &str) -> Value {
    gateway.card(agent).await.json["capabilities"]["extensions"].clone()
}

/// The directory of a gateway with this setup, once it has tried every card.
async fn directory(setup: &Setup) -> Directory {
    let config = Config::load(&setup.write().await).unwrap();
    let store = store::open(&config.store).await.unwrap();
    let key = GatewayKey::load_or_create(&config.server.signing_key).unwrap();
    let directory = Directory::start(config.into(), "http://127.0.0.1".parse().unwrap(), store, key).await.unwrap();
    until("the cards", || directory.ready()).await;
    directory
}

#[tokio::test]
async fn a_card_promises_only_what_holds_for_every_caller_that_it_covers() {
    // What the agent says of itself is not true of the gateway in front of it.
    let own = json!([repeat_detection("all", 86_400)]);
    let agent = Agent::echo("a").card(move |card| card["capabilities"]["extensions"] = own.clone()).run().await;
    let mut gateway = Setup::new().agent(&agent).start().await;
    assert_eq!(extensions(&gateway, "a").await, json!([repeat_detection("all", 3600)]));

    gateway.reload(|setup| setup.toml("callers.public = { anonymous = true, agents = 'a' }")).await;
    assert_eq!(extensions(&gateway, "a").await, json!([repeat_detection("authenticated", 3600)]));
    gateway.reload(|setup| setup.toml("store.retention = '10m'")).await;
    assert_eq!(extensions(&gateway, "a").await, json!([repeat_detection("authenticated", 600)]));

    let exempt = "callers.kit = { api_key = 'kit-key-0123456789abcdef0123456789', detect_repeats = false }";
    gateway.reload(|setup| setup.toml(exempt)).await;
    assert_eq!(extensions(&gateway, "gateway").await, Value::Null);
    assert!(extensions(&gateway, "a").await.is_array(), "that caller has no grant for it");
    gateway.reload(|setup| setup.toml("callers.kit.agents = 'a'")).await;
    assert_eq!(extensions(&gateway, "a").await, Value::Null);
}

#[tokio::test]
async fn another_gateway_relies_on_it_only_with_a_credential_that_the_card_asks_for() {
    let agent = Agent::echo("a").run().await;
    let partner = Setup::new().agent(&agent).toml("callers.public = { anonymous = true, agents = 'a' }").start().await;
    let hour = Some(Duration::from_hours(1));
    let cases = [
        ("bearer", format!("auth.bearer = '{API_KEY}'"), hour),
        ("key", format!("auth.api_key = '{API_KEY}'"), hour),
        ("ignored", format!("auth.api_key = {{ header = 'x-other', value = '{API_KEY}' }}"), None),
        ("anonymous", String::new(), None),
    ];
    let url = partner.url("/agents/a");
    let add =
        |setup: Setup, (name, auth, _): &(_, _, _)| setup.toml(&format!("[agents.{name}]\nurl = '{url}'\n{auth}"));
    let directory = directory(&cases.iter().fold(Setup::new(), add)).await;
    for (name, _, window) in cases {
        let listing = directory.agent(name).unwrap();
        assert_eq!((listing.card.is_some(), listing.repeat_window()), (true, window), "{name}");
    }
}

#[tokio::test]
async fn a_change_to_it_needs_no_approval_and_its_end_counts_even_in_a_held_card() {
    let mut shown = card("a", "http://127.0.0.1:1");
    let site = Site::of(&shown).await;
    let setup = Setup::new().toml(&site.agent(""));
    let directory = directory(&setup).await;
    let listing = || directory.agent("a").unwrap();
    assert_eq!(listing().repeat_window(), None);

    shown["capabilities"]["extensions"] = json!([repeat_detection("all", 60)]);
    site.show(&shown);
    until("the promise", || listing().repeat_window() == Some(Duration::from_mins(1))).await;

    site.show(&card("another", "http://127.0.0.1:1"));
    until("the held card", || listing().held.is_some()).await;
    assert_eq!(listing().repeat_window(), None);
}
