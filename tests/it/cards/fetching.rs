//! Finding a card, keeping it fresh, and living without its agent.

use std::fmt::Write;

use super::*;

#[tokio::test]
async fn a_card_is_found_wherever_agents_put_it() {
    let site = Site::start().await;
    for (path, name) in [
        ("/both/.well-known/agent-card.json", "new"),
        ("/both/.well-known/agent.json", "shadowed"),
        ("/old/.well-known/agent.json", "old"),
        ("/own/card.json", "own"),
        ("/v1/card", "itself"),
        (WELL_KNOWN, "origin"),
    ] {
        site.put(path, 200, card(name, &site.url));
    }
    site.put("/app/.well-known/agent-card.json", 200, "<html>A single-page app</html>");
    let cases = [("both/", "new"), ("old", "old"), ("own/card.json", "own"), ("v1/card", "itself"), ("app", "origin")];
    let table = |index, path| format!("agents.a{index} = {{ url = '{}/{path}', probe_every = 'off' }}", site.url);
    let setup =
        cases.iter().enumerate().fold(Setup::new(), |setup, (index, (path, _))| setup.toml(&table(index, path)));
    let gateway = setup.start().await;
    for (index, (path, name)) in cases.into_iter().enumerate() {
        assert_eq!(gateway.card(&format!("a{index}")).await.json["name"], name, "{path}");
    }
}

#[tokio::test]
async fn an_outage_under_the_path_does_not_lead_to_the_origins_card() {
    let site = Site::start().await;
    site.show(&card("another agent", &site.url));
    site.put("/a/.well-known/agent-card.json", 503, "");
    let gateway = Setup::new().toml(&site.agent("")).toml(&format!("agents.a.url = '{}/a'", site.url)).start().await;
    assert!(until_standing(&gateway, "unreachable").await.to_string().contains("503"));
    assert_eq!(gateway.card("a").await.status, 503);
}

#[tokio::test]
async fn a_refresh_asks_only_whether_the_card_has_changed() {
    let site = Site::start().await;
    site.show(&card("first", &site.url));
    let gateway = Setup::new().toml(&site.agent("card_changes = 'accept'")).start().await;
    site.until_seen().await;
    assert_eq!(site.served().iter().map(|(_, status)| *status).take(3).collect::<Vec<_>>(), [200, 304, 304]);

    site.show(&card("second", &site.url));
    until_published(&gateway, |card| card["name"] == "second").await;
}

#[tokio::test]
async fn the_gateway_starts_without_a_partner_and_finds_it_later() {
    let agent = Agent::echo("a").run().await;
    agent.stop().await.unwrap();
    let gateway = Setup::new().agent(&agent).start().await;
    until_standing(&gateway, "unreachable").await;

    let task = gateway.client("a").start("hello").await;
    agent.restart().await.unwrap();
    let task = gateway.client("a").wait_for(&task.id, a2a_gateway::internals::a2a::TaskState::Completed).await;
    assert_eq!(task.output(), "hello");
    until_standing(&gateway, "active").await;
}

#[tokio::test]
async fn the_last_good_card_outlives_a_broken_one_and_a_restart() {
    let agent = Agent::echo("a").run().await;
    let site = Site::of(&agent.card()).await;
    let gateway = Setup::new().toml(&site.agent("card_changes = 'accept'")).start().await;

    site.put(WELL_KNOWN, 200, "{\"name\": ");
    assert!(until_standing(&gateway, "unreachable").await.to_string().contains("not valid JSON"));
    let gateway = gateway.stop().await.start().await;
    assert_eq!(gateway.card("a").await.json["name"], "a");
    assert_eq!(gateway.client("a").send("hello").await.output(), "hello");
}

#[tokio::test]
async fn a_card_with_the_wrong_address_works() {
    let agent = Agent::echo("a").run().await;
    let misplaced = |name, url: &'static str| Agent::echo(name).card(move |it| *it = card("a", url)).run();
    let (local, unspecified) =
        (misplaced("local", "http://localhost:1").await, misplaced("any", "http://0.0.0.0:1").await);
    let site = Site::of(&card("a", "{BASE_URL}")).await;
    let setup =
        Setup::new().agent(&local).agent(&unspecified).toml(&site.agent(&format!("endpoint = '{}'", agent.url())));
    let gateway = setup.start().await;
    for name in ["local", "any", "a"] {
        assert_eq!(gateway.client(name).send("hello").await.output(), "hello", "{name}");
    }
}

#[tokio::test]
async fn a_card_file_is_used_and_an_edit_needs_no_approval() {
    let agent = Agent::echo("a").run().await;
    let file = |name| card(name, agent.url()).to_string();
    let setup = Setup::new().file("a.json", file("first")).toml("agents.a = { card = 'a.json', probe_every = 'off' }");
    let mut gateway = setup.start().await;
    assert_eq!(gateway.client("a").send("hello").await.output(), "hello");

    gateway.reload(|setup| setup.file("a.json", file("second"))).await;
    until_published(&gateway, |card| card["name"] == "second").await;
}

#[tokio::test]
async fn a_thousand_agents_start_and_a_reload_leaves_them_be() {
    let site = Site::start().await;
    let mut config = String::new();
    for index in 0..1000 {
        site.put(&format!("/{index}.json"), 200, card(&format!("agent {index}"), &site.url));
        writeln!(config, "agents.a{index} = {{ url = '{}/{index}.json', probe_every = 'off' }}", site.url).unwrap();
    }
    let mut gateway = Setup::new().toml(&config).spawn().await;
    gateway.admin_until("/admin/overview", |overview| overview["concerns"] == json!([])).await;
    let fetched = site.served().len();

    gateway.reload(|setup| setup.toml("agents.a999.internal = true").without("agents.a0")).await;
    eventually("the reload", async || (gateway.card("a0").await.status == 404).then_some(())).await;
    assert_eq!(gateway.card("a998").await.json["name"], "agent 998");
    assert!(site.served()[fetched..].iter().all(|(path, _)| path == "/999.json"));
}

#[tokio::test]
async fn a_fetch_leaves_no_connection_open() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    let agent = Agent::echo("a").intercept_http(move |request| {
        noted.lock().push(request.headers.get("connection").cloned());
        None
    });
    let agent = agent.run().await;
    let _gateway = Setup::new().agent(&agent).start().await;
    assert_eq!(*asked.lock(), [Some(HeaderValue::from_static("close"))]);
}
