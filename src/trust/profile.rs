//! The claims of one card, prepared for judging behaviour against them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::claim_record::Terms;
use super::modes::Modes;
use super::{Claim, Contract, Tolerance};
use crate::a2a::card::Skill;
use crate::a2a::{AgentCard, Interface, Message, Text};
use crate::tasks::Digest;

/// What an agent claims, and what its operator requires of it.
#[derive(Debug, Default)]
pub struct Profile {
    pub(super) claims: BTreeMap<Claim, Terms>,
    /// Changes whenever a claim does.
    pub(super) digest: Text,
    /// A digest of where the agent is called. Empty while it has no card.
    pub(super) address: Text,
    pub(super) tolerance: Tolerance,
    /// For a message that names no skill of the card.
    general: Arc<SkillRules>,
    skills: HashMap<Text, Arc<SkillRules>>,
    /// The skills of the card whose contracts have probes.
    probed: Vec<(Text, Arc<Contract>)>,
}

/// The rules that apply to one task.
#[derive(Debug, Default)]
pub(super) struct SkillRules {
    pub skill: Option<Claim>,
    pub contract: Option<Arc<Contract>>,
    pub input: Modes,
    pub output: Modes,
}

impl Profile {
    /// The claims of `card`. `address` says which agent this is: at another one, every claim is new.
    pub fn new(
        address: &str,
        card: &AgentCard,
        contracts: &IndexMap<Text, Arc<Contract>>,
        tolerance: Tolerance,
    ) -> Self {
        let (input, output) = (Modes::new(&card.default_input_modes), Modes::new(&card.default_output_modes));
        let skills = card.skills.iter().map(|skill| {
            let rules = SkillRules {
                skill: Some(Claim::Skill(skill.id.clone())),
                contract: contracts.get(&skill.id).cloned(),
                input: if skill.input_modes.is_empty() { input.clone() } else { Modes::new(&skill.input_modes) },
                output: output.and(&skill.output_modes),
            };
            (skill.id.clone(), Arc::new(rules))
        });
        let mut skills: HashMap<_, _> = skills.collect();
        let general = match skills.values().next() {
            Some(only) if skills.len() == 1 => only.clone(),
            // The skill in use is unknown, so output in any skill's modes is accepted.
            _ if card.default_output_modes.is_empty() => Arc::new(SkillRules { input, ..SkillRules::default() }),
            _ => {
                let output = output.and(card.skills.iter().flat_map(|skill| &skill.output_modes));
                Arc::new(SkillRules { input, output, ..SkillRules::default() })
            }
        };
        // A contract still binds a caller's named skill after the agent has dropped it from its card.
        for (id, contract) in contracts {
            let (input, output) = (general.input.clone(), general.output.clone());
            let rules = SkillRules { skill: None, contract: Some(contract.clone()), input, output };
            skills.entry(id.clone()).or_insert_with(|| Arc::new(rules));
        }

        let probed = contracts.iter().filter(|(id, contract)| !contract.probes.is_empty() && card.skill(id).is_some());
        let probed = probed.map(|(id, contract)| (id.clone(), contract.clone())).collect();
        let claims = claims(address, card, contracts);
        let address = digest(&json!([address, card.supported_interfaces]));
        Self { digest: digest(&json!(claims)), address, claims, tolerance, general, skills, probed }
    }

    /// Whether the card makes this claim.
    pub fn makes(&self, claim: &Claim) -> bool {
        self.claims.contains_key(claim)
    }

    /// Whether evidence about a claim of this profile also holds for `other`.
    pub fn agrees_on(&self, claim: &Claim, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.claims.get(claim) == other.claims.get(claim)
    }

    /// Whether the habits that were seen under this profile also hold for `other`.
    pub fn shares_habits_with(&self, other: &Self) -> bool {
        // A task that began before there was a card has since been sent to the card's address.
        self.address.is_empty() || self.address == other.address
    }

    /// The ids and contracts of the skills that have known-answer probes.
    pub fn probed_skills(&self) -> impl Iterator<Item = (&Text, &Arc<Contract>)> {
        self.probed.iter().map(|(id, contract)| (id, contract))
    }

    /// The contract that binds the task which `message` opens.
    pub(crate) fn contract_for(&self, message: &Message) -> Option<Arc<Contract>> {
        self.rules(message).contract.clone()
    }

    /// A task counts against the skill that its message names, or against the agent's only one.
    pub(super) fn rules(&self, message: &Message) -> &Arc<SkillRules> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Named {
            skill_id: Text,
        }

        let has_choice = || self.skills.values().any(|rules| !Arc::ptr_eq(rules, &self.general));
        let metadata = message.metadata.as_ref().filter(|_| has_choice());
        let named = metadata.and_then(|metadata| metadata.parse::<Named>().ok());
        named.and_then(|named| self.skills.get(&named.skill_id)).unwrap_or(&self.general)
    }
}

impl From<&Interface> for Claim {
    fn from(interface: &Interface) -> Self {
        Self::Interface(interface.to_string().into())
    }
}

fn claims(address: &str, card: &AgentCard, contracts: &IndexMap<Text, Arc<Contract>>) -> BTreeMap<Claim, Terms> {
    let terms = |said: Value| Terms { digest: digest(&json!([address, said])), proven_live: false };
    let modes = |defaults: &[Text], of_skill: fn(&Skill) -> &Vec<Text>| {
        let skills = card.skills.iter().filter(|skill| !of_skill(skill).is_empty());
        terms(json!([defaults, skills.map(|skill| (&skill.id, of_skill(skill))).collect::<Vec<_>>()]))
    };
    let mut claims = BTreeMap::from([
        (Claim::InputModes, modes(&card.default_input_modes, |skill| &skill.input_modes)),
        (Claim::OutputModes, modes(&card.default_output_modes, |skill| &skill.output_modes)),
        (Claim::Lifecycle, terms(json!(card.version))),
    ]);

    let can = &card.capabilities;
    let capabilities = [
        (can.streaming, Claim::Streaming),
        (can.push_notifications, Claim::Push),
        (can.extended_agent_card, Claim::ExtendedCard),
    ];
    claims.extend(capabilities.into_iter().filter(|(made, _)| *made).map(|(_, claim)| (claim, terms(Value::Null))));

    // An empty alternative lets anyone in.
    let required = &card.security_requirements;
    if !required.is_empty() && required.iter().all(|alternative| !alternative.0.is_empty()) {
        claims.insert(Claim::Security, terms(json!([card.security_schemes, required])));
    }
    for interface in card.supported_interfaces.iter().filter(|interface| interface.is_spoken()) {
        claims.entry(interface.into()).or_insert_with(|| terms(json!(interface)));
    }
    for skill in &card.skills {
        let contract = contracts.get(&skill.id);
        let proven_live = contract.is_some_and(|contract| contract.has_schema() && contract.probes.is_empty());
        let terms = terms(json!([skill, contract.map(|contract| contract.terms())]));
        claims.insert(Claim::Skill(skill.id.clone()), Terms { proven_live, ..terms });
    }
    claims
}

/// Key order does not count: some servers write their cards' maps in a new order each time.
fn digest(value: &Value) -> Text {
    Digest::of(&[&serde_json_canonicalizer::to_vec(value).unwrap_or_default()]).text()
}
