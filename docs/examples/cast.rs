//! Scripted stand-ins for the agents that the example flows name.

use a2a_gateway::internals::a2a::Part;
use a2a_gateway::internals::samples::{Agent, Job};
use serde_json::{Value, json};

/// The sample agent with this name, if there is one.
pub fn agent(name: &str) -> Option<Agent> {
    let answer: fn(&Job) -> Value = match name {
        "credit-bureau" => |_| json!({ "rating": "AA" }),
        "sanctions-desk" => |job| json!({ "sanctioned": job.text().contains("Shady") }),
        "judge-a" | "judge-c" => |_| json!({ "verdict": "approve" }),
        "judge-b" => |_| json!({ "verdict": "deny" }),
        "air-freight" => |_| json!({ "price": "412.50", "days": 2 }),
        "rail-freight" => |_| json!({ "price": "96.10", "days": 9 }),
        "sea-freight" => return Some(Agent::new(name, |job| async move { job.fail("No ship this week") })),
        "invoice-reader" => |job| json!({ "total": job.text().split_whitespace().last() }),
        "bookkeeper" => |job| json!({ "booked": job.data()["total"], "account": "payables" }),
        "classifier" => |job| json!({ "topic": if job.text().contains("charge") { "billing" } else { "technical" } }),
        "billing-desk" => |job| json!(format!("Billing will look into: {}", job.text())),
        "tech-desk" => |job| json!(format!("Support will look into: {}", job.text())),
        "planner" => |job| json!({ "topics": Vec::from_iter(job.text().split(" or ")) }),
        "searcher" => {
            |job| json!({ "sources": [format!("a study of {}", job.text()), format!("news of {}", job.text())] })
        }
        "analyst" => |job| json!(format!("notes on {}", job.text())),
        "writer" => |job| json!(job.text().split_once(": ").map(|(_, findings)| format!("Report: {findings}"))),
        "security-reviewer" => |_| json!({ "findings": ["the query is not escaped", "the key might be weak"] }),
        "style-reviewer" => |_| json!({ "findings": ["a name is misspelled"] }),
        "fact-checker" => |job| json!({ "finding": job.text(), "confirmed": !job.text().contains("might") }),
        _ => return None,
    };
    Some(Agent::new(name, move |job| async move {
        job.complete(match answer(&job) {
            Value::String(text) => Part::text(text),
            data => Part::data(&data),
        });
    }))
}
