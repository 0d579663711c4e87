//! Runs each file in docs/examples, and holds docs/flows.md to what it gives.

#[path = "../../../docs/examples/cast.rs"]
mod cast;

use super::*;

async fn run_example(name: &str, message: &str) -> Task {
    let docs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let example = std::fs::read_to_string(docs.join(format!("examples/{name}.toml"))).unwrap();
    let config: toml::Table = example.parse().unwrap();

    // Only the agents' addresses change: the ports in the file may be taken.
    let mut setup = Setup::new().toml(&example);
    let mut agents = Vec::new();
    for name in config["agents"].as_table().unwrap().keys() {
        let agent = cast::agent(name).unwrap().run().await;
        setup = setup.agent(&agent);
        agents.push(agent);
    }
    let gateway = setup.start().await;
    let flow = config["callers"]["you"]["agents"][0].as_str().unwrap();
    let task = gateway.client(flow).anonymous().send(message).await;

    let flows = &example[example.find("[flows.").unwrap()..];
    let shown = format!("```toml\n{flows}```\n\n`{message}` gives `{}`.", value(&task));
    assert!(std::fs::read_to_string(docs.join("flows.md")).unwrap().contains(&shown), "the docs should say:\n{shown}");
    task
}

#[tokio::test]
async fn sectioning() {
    run_example("sectioning", "Acme Ltd").await;
}

#[tokio::test]
async fn voting() {
    let task = run_example("voting", "Is order 42 refundable?").await;
    assert_eq!(column(&task, "name"), ["judge-a", "judge-b", "judge-c#1", "judge-c#2", "judge-c#3"]);
}

#[tokio::test]
async fn best_quote() {
    let task = run_example("best-quote", "Two pallets to Oslo").await;
    assert_eq!(task.data("result")["winner"]["agent"], "rail-freight");
    assert_eq!(column(&task, "state"), ["completed", "completed", "failed"]);
}

#[tokio::test]
async fn pipeline() {
    run_example("pipeline", "Invoice 7, total 120.00").await;
}

#[tokio::test]
async fn routing() {
    let task = run_example("routing", "Why this charge?").await;
    assert_eq!(column(&task, "agent"), ["classifier", "billing-desk"]);
}

#[tokio::test]
async fn orchestrator_and_workers() {
    run_example("orchestrator", "wind or sun").await;
}

#[tokio::test]
async fn fan_out_then_verify() {
    run_example("verify", "Review this change").await;
}
