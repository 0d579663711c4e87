//! One trust record for all replicas.

use super::*;

#[tokio::test]
async fn replicas_share_verdicts_counts_quarantine_and_one_round_of_probes() {
    let Some(setup) = Setup::new().postgres() else { return };
    let broken = Switch::default();
    let agent = adder("adder", &broken).run().await;
    let setup = contracted(setup, &agent, "probe_every = '24h'");
    let first = setup.clone().start().await;
    let replicas = [first, setup.start().await];
    for gateway in &replicas {
        verdict_becomes(gateway, "adder", "skill:add", "verified").await;
    }
    assert_eq!(agent.messages().len(), 1);

    let clients = replicas.each_ref().map(|gateway| gateway.client("adder"));
    futures_util::future::join_all((0..20).map(|n| clients[n % 2].send("1 2"))).await;
    for gateway in &replicas {
        claim_until(gateway, "adder", "skill:add", |claim| claim["counts"]["passed"] == 21).await;
    }

    broken.set(true);
    act(&replicas[0], "adder", "verify").await;
    eventually("the skill to go", async || (replicas[1].card("adder").await.json["skills"] == json!([])).then_some(()))
        .await;
    act(&replicas[1], "adder", "quarantine").await;
    replicas[0].admin_until("/admin/agents/adder", |report| report["standing"] == "quarantined").await;
    assert!(clients[0].try_send("1 2").await.is_err());
}
