//! The card that a sample agent serves.

use serde_json::{Value, json};

use super::{Agent, Dialect};

/// A card that tells the truth about `agent` at `url`, then the agent's own edits to it.
///
/// An agent that speaks only 0.3 gets a card of that version.
pub(super) fn describe(agent: &Agent, url: &str) -> Value {
    let name = &agent.name;
    let modes = ["text/plain", "application/json"];
    let mut card = json!({
        "name": name,
        "description": format!("The sample agent {name}."),
        "version": "1.0.0",
        "capabilities": {"streaming": agent.streams, "pushNotifications": agent.push_configs},
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [{"id": name, "name": name, "description": format!("What {name} does."), "tags": ["sample"]}],
    });
    if agent.dialects == [Dialect::V03] {
        reach_in_v03(&mut card, agent, url);
    } else {
        reach_in_v1(&mut card, agent, url);
    }
    for edit in &agent.card_edits {
        edit(&mut card);
    }
    card
}

fn reach_in_v1(card: &mut Value, agent: &Agent, url: &str) {
    let interface = |dialect: &Dialect| json!({"url": url, "protocolBinding": dialect.binding(), "protocolVersion": dialect.version()});
    card["supportedInterfaces"] = agent.dialects.iter().map(interface).collect();
    card["capabilities"]["extendedAgentCard"] = agent.extended_card.is_some().into();
    if agent.bearer.is_some() {
        card["securitySchemes"] = json!({"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
    }
}

fn reach_in_v03(card: &mut Value, agent: &Agent, url: &str) {
    card["url"] = url.into();
    card["protocolVersion"] = "0.3.0".into();
    card["preferredTransport"] = "JSONRPC".into();
    card["supportsAuthenticatedExtendedCard"] = agent.extended_card.is_some().into();
    if agent.bearer.is_some() {
        card["securitySchemes"] = json!({"bearer": {"type": "http", "scheme": "Bearer"}});
        card["security"] = json!([{"bearer": []}]);
    }
}
