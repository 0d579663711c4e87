//! Stored verdicts that cannot be read lift no quarantine.

use super::*;

/// Replaces the stored verdicts of the agent `a`, as another writer would.
async fn damage(setup: &Setup, body: &str) {
    let sql =
        format!("UPDATE documents SET body = '{body}', version = version + 1 WHERE kind = 'trust' AND name = 'a'");
    let changed = if setup.store_url().await.starts_with("postgres") {
        crate::store::database(setup).await.execute(&sql, &[]).await.unwrap()
    } else {
        rusqlite::Connection::open(setup.dir().join("gateway.db")).unwrap().execute(&sql, []).unwrap() as u64
    };
    assert_eq!(changed, 1);
}

#[tokio::test]
async fn a_quarantine_holds_at_start_up_until_an_operator_releases_it() {
    let agents = [Agent::echo("a").run().await, Agent::echo("b").run().await];
    let mut gateway = agents.iter().fold(Setup::new(), Setup::agent).spawn().await;
    for body in [r#"{"quarantined": true, "claims": 7}"#, r#"{"quaran"#, "{}"] {
        act(&gateway, "a", "quarantine").await;
        let setup = gateway.stop().await;
        damage(&setup, body).await;

        gateway = setup.spawn().await;
        gateway.process().line_with("quarantined until it is released").await;
        assert!(gateway.client("a").try_send("hello").await.unwrap_err().message.contains("quarantine"), "{body}");
        assert_eq!(gateway.client("b").send("hello").await.output(), "hello");

        assert_eq!(act(&gateway, "a", "verify").await["standing"], "quarantined", "{body}");
        gateway = gateway.stop().await.spawn().await;
        assert_eq!(report(&gateway, "a").await["standing"], "quarantined", "{body}");
        assert_eq!(act(&gateway, "a", "release").await["standing"], "active");
        assert_eq!(gateway.client("a").send("hello").await.output(), "hello");
    }
}

#[tokio::test]
async fn a_write_on_top_of_unreadable_verdicts_keeps_the_agent_barred() {
    let agent = Agent::echo("a").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    act(&gateway, "a", "release").await;
    damage(&gateway.setup, "not JSON").await;
    assert_eq!(act(&gateway, "a", "verify").await["standing"], "quarantined");
    assert_eq!(report(&gateway.stop().await.start().await, "a").await["standing"], "quarantined");
}

#[tokio::test]
async fn a_replica_bars_the_agent_and_still_follows_the_others() {
    let Some(setup) = Setup::new().postgres() else { return };
    let agents = [Agent::echo("a").run().await, Agent::echo("b").run().await];
    let setup = agents.iter().fold(setup, Setup::agent);
    let replicas = [setup.clone().start().await, setup.clone().start().await];
    let becomes = async |name: &str, standing: &str| {
        replicas[1].admin_until(&format!("/admin/agents/{name}"), |report| report["standing"] == standing).await;
    };
    act(&replicas[0], "a", "release").await;
    damage(&setup, "not JSON").await;
    becomes("a", "quarantined").await;
    act(&replicas[0], "b", "quarantine").await;
    becomes("b", "quarantined").await;
    act(&replicas[0], "a", "release").await;
    becomes("a", "active").await;
}
