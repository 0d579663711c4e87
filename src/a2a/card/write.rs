//! Writes a card for 1.0 clients alone, or for 0.3 clients as well.

use serde_json::{Value, json};

use super::{AgentCard, Requirement};
use crate::a2a::{Binding, Version};

/// Which clients a written card suits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Only the fields of 1.0.
    Strict,
    /// The fields of 1.0 and of 0.3 side by side; each client ignores the other's.
    Hybrid,
}

impl AgentCard {
    /// The card as JSON, without signatures.
    pub fn to_json(&self, shape: Shape) -> Value {
        let mut card = json!(self);
        if shape == Shape::Hybrid {
            self.add_legacy_fields(&mut card);
        }
        card
    }

    fn add_legacy_fields(&self, card: &mut Value) {
        let mut interfaces = self.supported_interfaces.iter();
        if let Some(legacy) = interfaces.find(|it| it.binding == Binding::JsonRpc && it.version == Version::V03) {
            card["url"] = json!(legacy.url);
            card["preferredTransport"] = json!("JSONRPC");
            card["protocolVersion"] = json!("0.3.0");
        }
        card["supportsAuthenticatedExtendedCard"] = json!(self.capabilities.extended_agent_card);
        // A 0.3 client reads a scheme without 0.3 fields as mutual TLS, so each scheme carries both versions' fields.
        for (name, scheme) in &self.security_schemes {
            for (key, value) in scheme.legacy() {
                card["securitySchemes"][name.as_str()][key] = value;
            }
        }
        add_legacy_security(card, &self.security_requirements);
        for (index, skill) in self.skills.iter().enumerate() {
            add_legacy_security(&mut card["skills"][index], &skill.security_requirements);
        }
    }
}

fn add_legacy_security(owner: &mut Value, requirements: &[Requirement]) {
    if !requirements.is_empty() {
        owner["security"] = requirements.iter().map(|requirement| json!(requirement.0)).collect();
    }
}
