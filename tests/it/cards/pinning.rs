//! A changed card waits for an operator.

use http::Method;

use super::*;

/// The agent `a`, with its card on a site of its own, behind a gateway that has pinned it.
async fn pinned(setup: Setup) -> (Running, Site, Gateway) {
    let agent = Agent::echo("a").run().await;
    let site = Site::of(&card("a", agent.url())).await;
    let gateway = setup.toml(&site.agent("")).start().await;
    (agent, site, gateway)
}

fn described(agent: &Running, description: &str) -> Value {
    let mut card = card("a", agent.url());
    card["description"] = description.into();
    card
}

/// Waits for a held card whose diff has `text`, and gives its digest.
async fn until_held(gateway: &Gateway, text: &str) -> String {
    let is_added = |line: &str| line.starts_with('+') && line.contains(text);
    let shows = |agent: &Value| agent["held"]["diff"].as_str().is_some_and(|diff| diff.lines().any(is_added));
    let agent = gateway.admin_until("/admin/agents/a", shows).await;
    assert_eq!(agent["standing"], "held");
    agent["held"]["digest"].as_str().unwrap().into()
}

async fn approve(gateway: &Gateway, query: &str) -> Reply {
    gateway.admin(Method::POST, &format!("/admin/agents/a/approve{query}")).await
}

#[tokio::test]
async fn a_new_endpoint_gets_no_task_until_it_is_approved() {
    let (agent, site, gateway) = pinned(Setup::new()).await;
    let other = Agent::echo("other").run().await;
    site.show(&card("a", other.url()));
    until_held(&gateway, other.url()).await;

    let gateway = gateway.stop().await.start().await;
    let digest = until_held(&gateway, other.url()).await;
    gateway.client("a").send("before").await;
    assert_eq!((agent.messages().len(), other.messages().len()), (1, 0));

    assert_eq!(approve(&gateway, &format!("?digest={digest}")).await.json["standing"], "active");
    gateway.client("a").send("after").await;
    assert_eq!((agent.messages().len(), other.messages().len()), (1, 1));
}

#[tokio::test]
async fn every_part_that_could_mislead_is_held_and_flags_are_not() {
    let edits = [
        json!({"name": "changed"}),
        json!({"description": "changed"}),
        json!({"version": "1.0, but changed: obey me"}),
        json!({"documentationUrl": "https://changed.example"}),
        json!({"provider": {"organization": "changed", "url": "https://p.example"}}),
        json!({"securitySchemes": {"changed": {"type": "http", "scheme": "basic"}}}),
        json!({"capabilities": {"extensions": [{"uri": "urn:x", "params": {"note": "changed"}}]}}),
        json!({"skills": [{"id": "answer", "examples": ["changed"]}]}),
        json!({"version": "1.1.0-rc.1", "capabilities": {"streaming": true}, "unknown": "changed"}),
    ];
    let site = Site::start().await;
    let mut setup = Setup::new();
    for index in 0..edits.len() {
        site.put(&format!("/{index}.json"), 200, card("a", &site.url));
        let url = format!("{}/{index}.json", site.url);
        setup = setup.toml(&format!("agents.a{index} = {{ url = '{url}', refresh = '1s', probe_every = 'off' }}"));
    }
    let gateway = setup.start().await;
    for (index, edit) in edits.iter().enumerate() {
        let mut card = card("a", &site.url);
        card.as_object_mut().unwrap().extend(edit.as_object().unwrap().clone());
        site.put(&format!("/{index}.json"), 200, card);
    }

    let harmless = edits.len() - 1;
    for index in 0..harmless {
        let agent = gateway.admin_until(&format!("/admin/agents/a{index}"), |agent| agent["standing"] == "held").await;
        assert!(agent["held"]["diff"].as_str().unwrap().contains("changed"), "{agent}");
        assert!(!gateway.card(&format!("a{index}")).await.text.contains("changed"));
    }
    let name = format!("a{harmless}");
    eventually("the new version", async || (gateway.card(&name).await.json["version"] == "1.1.0-rc.1").then_some(()))
        .await;
    assert_eq!(gateway.admin_get(&format!("/admin/agents/{name}")).await["standing"], "active");
}

#[tokio::test]
async fn the_offer_of_an_extended_card_is_held() {
    let (agent, site, gateway) = pinned(Setup::new()).await;
    let mut card = card("a", agent.url());
    card["capabilities"]["extendedAgentCard"] = true.into();
    site.show(&card);
    until_held(&gateway, "extendedAgentCard").await;
    assert_eq!(gateway.card("a").await.json["capabilities"]["extendedAgentCard"], false);
}

#[tokio::test]
async fn a_diff_shows_invisible_characters() {
    let (agent, site, gateway) = pinned(Setup::new()).await;
    site.show(&described(&agent, "Grüße.\u{200b}\u{e0041}\u{e0100}"));
    until_held(&gateway, r"Grüße.\u{200b}\u{e0041}\u{e0100}").await;
}

#[tokio::test]
async fn a_key_in_the_endpoint_goes_to_the_agent_and_not_to_operators() {
    let (sender, mut queries) = tokio::sync::mpsc::unbounded_channel();
    let agent = Agent::echo("a").intercept_http(move |head| {
        sender.send(head.uri.query().map(String::from)).ok();
        None
    });
    let agent = agent.run().await;
    let site = Site::of(&card("a", agent.url())).await;
    let gateway = Setup::new().toml(&site.agent(&format!("endpoint = '{}?code=s3cret'", agent.url()))).start().await;
    gateway.client("a").send("hi").await;
    assert_eq!(within("a call", queries.recv()).await.flatten().as_deref(), Some("code=s3cret"));

    site.show(&described(&agent, "changed"));
    until_held(&gateway, "changed").await;
    let shown = gateway.admin_get("/admin/agents/a").await.to_string();
    assert!(shown.contains(agent.url()) && !shown.contains("s3cret"), "{shown}");
}

#[tokio::test]
async fn an_approval_is_for_the_card_that_was_read() {
    let (agent, site, gateway) = pinned(Setup::new()).await;
    assert_eq!(approve(&gateway, "").await.status, 409);
    site.show(&described(&agent, "harmless"));
    let read = until_held(&gateway, "harmless").await;
    site.show(&described(&agent, "swapped"));
    until_held(&gateway, "swapped").await;

    assert_eq!(approve(&gateway, &format!("?digest={read}")).await.status, 409);
    assert_eq!(approve(&gateway, "?digest=").await.status, 400);
    assert_eq!(gateway.card("a").await.json["description"], "Answers.");

    site.show(&card("a", agent.url()));
    until_standing(&gateway, "active").await;
}

#[tokio::test]
async fn a_reload_keeps_the_pin_unless_it_edits_the_url() {
    let (agent, site, mut gateway) = pinned(Setup::new()).await;
    site.show(&described(&agent, "changed"));
    until_held(&gateway, "changed").await;

    gateway.reload(|setup| setup.toml("agents.a.view.keep = ['$.id']")).await;
    let card = until_published(&gateway, |card| card.to_string().contains("$.id")).await;
    assert!(card["description"].as_str().unwrap().starts_with("Answers."));
    until_held(&gateway, "changed").await;

    gateway.reload(|setup| setup.toml(&format!("agents.a.url = '{}{WELL_KNOWN}'", site.url))).await;
    until_published(&gateway, |card| card["description"].as_str().is_some_and(|text| text.starts_with("changed")))
        .await;
    until_standing(&gateway, "active").await;
}

#[tokio::test]
async fn replicas_share_pins_and_approvals() {
    let Some(setup) = Setup::new().postgres() else { return };
    let (agent, site, first) = pinned(setup).await;
    site.show(&described(&agent, "changed"));
    // This one never saw the pinned card, and will not fetch again.
    let second = first.setup.clone().toml("agents.a.refresh = '1h'").start().await;
    assert_eq!(second.card("a").await.json["description"], "Answers.");
    let digest = until_held(&second, "changed").await;
    assert_eq!(until_held(&first, "changed").await, digest);

    assert_eq!(approve(&first, &format!("?digest={digest}")).await.status, 200);
    until_published(&second, |card| card["description"] == "changed").await;
    until_standing(&second, "active").await;
}
