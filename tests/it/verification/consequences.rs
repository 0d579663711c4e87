//! Who gets work: withdrawn skills, ranking, quarantine, and the hint from votes.

use super::*;

const PICK: &str = "
    flows.any.stages = [{ branches = [{ skill = 'add', among = ['*'] }], reduce = { kind = 'first' } }]
    flows.strict.stages = [{ branches = [{ skill = 'add', among = ['*'], require = 'verified' }], reduce = { kind = 'first' } }]";

/// The agent that a flow's `skill` branch goes to.
async fn chosen(gateway: &Gateway, flow: &str) -> Option<String> {
    let task = gateway.client(flow).send("1 2").await;
    (task.state() == TaskState::Completed).then(|| task.data("result")["winner"]["agent"].as_str().unwrap().into())
}

#[tokio::test]
async fn a_contradicted_skill_leaves_the_card_discovery_and_skill_branches() {
    let broken = Switch::default();
    let agent = adder("adder", &broken).run().await;
    let gateway = contracted(Setup::new(), &agent, "").toml(PICK).start().await;
    for contradicted in [false, true, false] {
        broken.set(contradicted);
        act(&gateway, "adder", "verify").await;
        let found = gateway.client("gateway").try_send(json!({"discover": {"skill": "add"}})).await.unwrap();
        let offered = [
            gateway.card("adder").await.json["skills"][0]["id"] == "add",
            json!(found).to_string().contains("adder"),
            chosen(&gateway, "any").await.is_some(),
        ];
        assert_eq!(offered, [!contradicted; 3]);
    }
}

#[tokio::test]
async fn skill_branches_prefer_verified_then_reliable_agents() {
    let mut agents = Vec::new();
    for name in ["first", "second", "third"] {
        agents.push(adder(name, &Switch::default()).run().await);
    }
    let gateway =
        agents.iter().fold(Setup::new(), |setup, agent| contracted(setup, agent, "")).toml(PICK).start().await;
    assert_eq!(chosen(&gateway, "strict").await, None);

    act(&gateway, "third", "verify").await;
    assert_eq!(chosen(&gateway, "any").await.unwrap(), "third");

    act(&gateway, "second", "verify").await;
    for _ in 0..5 {
        gateway.client("third").send("trap").await;
    }
    claim_until(&gateway, "third", "skill:add", |claim| claim["counts"]["failed"] == 5).await;
    assert_eq!(chosen(&gateway, "strict").await.unwrap(), "second");

    act(&gateway, "second", "quarantine").await;
    assert_eq!(chosen(&gateway, "any").await.unwrap(), "third");
}

#[tokio::test]
async fn a_skill_branch_passes_over_an_agent_that_keeps_breaking_its_schema() {
    let (verified, untested) =
        (adder("verified", &Switch::default()).run().await, adder("untested", &Switch::default()).run().await);
    let gateway = contracted(Setup::new(), &verified, "").agent(&untested).toml(PICK).start().await;
    act(&gateway, "verified", "verify").await;
    for _ in 0..6 {
        assert_eq!(gateway.client("any").send("trap").await.reason(), "branches-failed");
    }
    assert_eq!(claim(&act(&gateway, "verified", "verify").await, "skill:add")["verdict"], "verified");
    assert_eq!(chosen(&gateway, "any").await.unwrap(), "untested");

    act(&gateway, "untested", "quarantine").await;
    assert_eq!(chosen(&gateway, "any").await.unwrap(), "verified");
}

#[tokio::test]
async fn a_contradicted_skill_comes_back_with_no_operator() {
    let broken = Switch::default();
    let agent = adder("adder", &broken).run().await;
    let gateway = contracted(Setup::new(), &agent, "").toml(PICK).start().await;
    broken.set(true);
    act(&gateway, "adder", "verify").await;
    assert_eq!(chosen(&gateway, "any").await, None);

    broken.set(false);
    gateway.client("adder").send("1 2").await;
    verdict_becomes(&gateway, "adder", "skill:add", "verified").await;
    assert_eq!(chosen(&gateway, "any").await.unwrap(), "adder");
}

#[tokio::test]
async fn a_quarantine_stops_new_tasks_only_and_never_lifts_by_itself() {
    let agent = Agent::holding("worker").run().await;
    let gateway = Setup::new().agent(&agent).toml("flows.via.stages = [{ branches = [{ agent = 'worker' }] }]");
    let gateway = gateway.start().await;
    let client = gateway.client("worker");
    let (kept, dropped) = (client.start("kept").await, client.start("dropped").await);
    for task in [&kept, &dropped] {
        client.wait_for(&task.id, TaskState::Working).await;
    }

    assert_eq!(act(&gateway, "worker", "quarantine").await["standing"], "quarantined");
    assert!(client.try_send("new").await.unwrap_err().message.contains("quarantine"));
    assert_eq!(gateway.client("via").send("new").await.state(), TaskState::Failed);
    client.cancel(&dropped.id).await.unwrap();
    client.wait_for(&dropped.id, TaskState::Canceled).await;
    agent.release();
    assert_eq!(client.wait_for(&kept.id, TaskState::Completed).await.output(), "kept");
    assert_eq!(act(&gateway, "worker", "verify").await["standing"], "quarantined");
    assert_eq!(agent.messages().len(), 2);

    assert_eq!(act(&gateway, "worker", "release").await["standing"], "active");
    assert_eq!(client.send("new").await.output(), "new");
}

#[tokio::test]
async fn dissent_in_votes_is_counted_and_changes_nothing() {
    let judge = |name, word: &'static str| {
        Agent::new(name, move |job| async move {
            job.released().await;
            job.complete(Part::text(word));
        })
    };
    let judges = [judge("a", "no").run().await, judge("b", "yes").run().await, judge("c", "yes").run().await];
    let flow = "flows.vote.stages = [{ branches = [{ agent = 'a' }, { agent = 'b' }, { agent = 'c' }], reduce.kind = 'majority' }]";
    let gateway = judges.iter().fold(Setup::new(), Setup::agent).toml(flow).start().await;

    // The dissenter answers first, since a vote ends as soon as it is decided.
    let task = gateway.client("vote").start("well?").await;
    judges[0].release();
    gateway.admin_until("/admin/tasks?agent=a&state=completed", |page| page["tasks"][0].is_object()).await;
    judges.iter().for_each(Running::release);
    gateway.client("vote").wait_for(&task.id, TaskState::Completed).await;

    for (name, disagreed) in [("a", 1), ("b", 0)] {
        let report = gateway.admin_until(&format!("/admin/agents/{name}"), |report| report["votes"]["cast"] == 1).await;
        assert_eq!((&report["votes"]["disagreed"], &report["standing"]), (&json!(disagreed), &json!("active")));
        assert_eq!(with_verdict(&report, "contradicted"), [""; 0]);
    }
}
