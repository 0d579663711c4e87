//! Reads cards as people publish them: a few forgiving rules, and a finding for each one that was needed.

use std::collections::HashSet;

use serde_json::Value;
use url::Url;

use super::fields::{Fields, Notes, quote};
use super::{AgentCard, Capabilities, Extension, Finding, Provider, Requirement, SecurityScheme, Skill, interfaces};
use crate::a2a::{Interface, Text, json};

/// Well under the parser's own limit, so that a card can still be read inside the record that pins it.
const MAX_DEPTH: usize = 64;

/// Why a document is not an Agent Card.
#[derive(Debug, thiserror::Error)]
pub enum NotACard {
    #[error("not an Agent Card: it is HTML or XML, not JSON")]
    Markup,
    #[error("not an Agent Card: it is not UTF-8 text")]
    Encoding,
    #[error("not an Agent Card: it is not valid JSON ({0})")]
    Syntax(serde_json::Error),
    #[error("not an Agent Card: it is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("not an Agent Card: it is not a JSON object")]
    NotAnObject,
    #[error("not an Agent Card: it wraps one under {0}, and a card must be the whole document")]
    Enveloped(String),
    #[error("not an Agent Card: it has no name")]
    Nameless,
    #[error(
        "not an Agent Card: it has too few of supportedInterfaces, url, skills, capabilities, protocolVersion and the default modes"
    )]
    OtherManifest,
    #[error(
        "not an Agent Card: its capabilities are not A2A's, and it has no skills, protocolVersion or default modes"
    )]
    OtherCapabilities,
}

/// A card, and the findings from reading it.
#[derive(Clone, Debug)]
pub struct Reading {
    pub card: AgentCard,
    pub findings: Vec<Finding>,
}

impl Reading {
    /// The JSON in the bytes of a card.
    pub fn parse(bytes: &[u8]) -> Result<Value, NotACard> {
        let text = str::from_utf8(bytes).map_err(|_| NotACard::Encoding)?.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with('<') {
            return Err(NotACard::Markup);
        }
        if json::too_deep(bytes, MAX_DEPTH) {
            return Err(NotACard::TooDeep);
        }
        serde_json::from_str(text).map_err(NotACard::Syntax)
    }

    /// `Ok` if `document` is a card at all.
    pub fn recognise(document: &Value) -> Result<(), NotACard> {
        is_card(document).map_err(|refusal| {
            let inner = document.as_object().into_iter().flatten().find(|(_, inner)| is_card(inner).is_ok());
            inner.map_or(refusal, |(key, _)| NotACard::Enveloped(quote(key)))
        })
    }

    /// Reads a card of any version. An `endpoint` overrides the address in it.
    pub fn of(document: &Value, endpoint: Option<&Url>) -> Result<Self, NotACard> {
        Self::recognise(document)?;
        let notes = Notes::default();
        let card = read_card(&Fields::root(document.as_object().ok_or(NotACard::NotAnObject)?, &notes), endpoint);
        Ok(Self { card, findings: notes.into_vec() })
    }

    /// `Ok` if the card has an interface that the gateway speaks; otherwise, why it has none.
    pub fn callable(&self) -> Result<(), String> {
        if self.card.supported_interfaces.iter().any(Interface::is_spoken) {
            return Ok(());
        }
        let is_cause = |finding: &&Finding| {
            ["skipped", "not used", "missing, and"].iter().any(|it| finding.message.starts_with(it))
        };
        let causes: Vec<_> = self.findings.iter().filter(is_cause).take(4).map(Finding::to_string).collect();
        Err(format!("the card has no endpoint that can be called ({})", causes.join("; ")))
    }
}

/// Many other manifests live at the same path and have a `name` and a `url`, so a card needs more than those.
fn is_card(document: &Value) -> Result<(), NotACard> {
    let notes = Notes::default();
    let card = Fields::root(document.as_object().ok_or(NotACard::NotAnObject)?, &notes);
    card.text("name").ok_or(NotACard::Nameless)?;
    let has = |key, test: fn(&Value) -> bool| card.get(key).is_some_and(test);
    let signs = [
        has("skills", Value::is_array),
        has("protocolVersion", Value::is_string),
        has("defaultInputModes", Value::is_array) || has("defaultOutputModes", Value::is_array),
    ];
    let (url, capabilities) = (has("url", Value::is_string), card.object("capabilities"));
    match signs.into_iter().filter(|&sign| sign).count() {
        _ if has("supportedInterfaces", Value::is_array) => Ok(()),
        2.. => Ok(()),
        1 if url || capabilities.is_some() => Ok(()),
        _ => match capabilities {
            Some(capabilities) if url && are_a2a(&capabilities, card.get("version").is_some()) => Ok(()),
            Some(_) if url => Err(NotACard::OtherCapabilities),
            _ => Err(NotACard::OtherManifest),
        },
    }
}

/// Whether all of these capabilities are A2A's. If the document has a `version`, one is enough.
fn are_a2a(capabilities: &Fields, versioned: bool) -> bool {
    const KEYS: [&str; 5] =
        ["streaming", "pushNotifications", "stateTransitionHistory", "extensions", "extendedAgentCard"];

    let known = KEYS.iter().filter(|key| capabilities.get(key).is_some()).count();
    known == capabilities.map().values().filter(|value| !value.is_null()).count() || (versioned && known > 0)
}

fn read_card(card: &Fields, endpoint: Option<&Url>) -> AgentCard {
    let supported_interfaces = interfaces::read(card, endpoint);
    for key in ["authentication", "authSchemes"].into_iter().filter(|key| card.get(key).is_some()) {
        card.note(key, "not a field of 0.3 or 1.0, but a hint that the agent may want credentials");
    }
    let schemes = card.object("securitySchemes");
    AgentCard {
        name: card.required("name"),
        description: card.required("description"),
        version: card.required("version"),
        supported_interfaces,
        provider: card.object("provider").and_then(|provider| read_provider(&provider)),
        documentation_url: card.text("documentationUrl"),
        icon_url: card.text("iconUrl"),
        capabilities: read_capabilities(card),
        security_schemes: schemes
            .iter()
            .flat_map(|all| {
                all.map().iter().filter_map(move |(name, value)| {
                    Some((name.into(), SecurityScheme::read(&all.nested(name, value)?)?))
                })
            })
            .collect(),
        security_requirements: Requirement::read_all(card),
        default_input_modes: read_default_modes(card, "defaultInputModes"),
        default_output_modes: read_default_modes(card, "defaultOutputModes"),
        skills: read_skills(card),
    }
}

fn read_provider(provider: &Fields) -> Option<Provider> {
    let organization = provider.text("organization").or_else(|| {
        let name = provider.text("name");
        provider.note(
            "organization",
            if name.is_some() { "missing; used the name" } else { "missing; ignored the provider" },
        );
        name
    })?;
    Some(Provider { organization, url: provider.required("url") })
}

fn read_capabilities(card: &Fields) -> Capabilities {
    let declared = card.object("capabilities");
    let flag = |key| declared.as_ref().and_then(|declared| declared.flag(key));
    Capabilities {
        streaming: flag("streaming").unwrap_or(false),
        push_notifications: flag("pushNotifications").unwrap_or(false),
        extended_agent_card: flag("extendedAgentCard")
            .or_else(|| card.flag("supportsAuthenticatedExtendedCard"))
            .unwrap_or(false),
        extensions: declared
            .iter()
            .flat_map(|declared| declared.objects("extensions"))
            .filter_map(|it| read_extension(&it))
            .collect(),
    }
}

fn read_extension(extension: &Fields) -> Option<Extension> {
    Some(Extension {
        uri: Some(extension.required("uri")).filter(|uri| !uri.is_empty())?.into(),
        description: extension.text("description").unwrap_or_default(),
        required: extension.flag("required").unwrap_or(false),
        params: extension.object("params").map(|params| params.map().clone()).unwrap_or_default(),
    })
}

fn read_default_modes(card: &Fields, key: &str) -> Vec<Text> {
    let modes = read_modes(card, key);
    if modes.is_empty() {
        card.note(key, "missing; any media type is allowed");
    }
    modes
}

fn read_modes(owner: &Fields, key: &str) -> Vec<Text> {
    let read = |mode: String| {
        let media_type = match mode.trim().to_ascii_lowercase().as_str() {
            "text" => "text/plain",
            "json" | "data" => "application/json",
            "image" => "image/*",
            "audio" => "audio/*",
            "video" => "video/*",
            "file" | "*" => "*/*",
            _ => return Text::from(mode.trim()),
        };
        owner.note(key, format!("{} read as {media_type}", quote(&mode)));
        media_type.into()
    };
    owner.texts(key).into_iter().map(read).collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

fn read_skills(card: &Fields) -> Vec<Skill> {
    let mut ids = HashSet::new();
    let read = |(index, entry): (usize, &Value)| {
        let key = format!("skills[{index}]");
        let skill = match entry.as_str() {
            Some(name) => {
                card.note(&key, "a string, read as the id and the name");
                Skill { id: name.into(), name: name.into(), ..Skill::default() }
            }
            None => read_skill(&card.nested(&key, entry)?),
        };
        let usable = !skill.id.is_empty() && ids.insert(skill.id.clone());
        if !usable {
            card.note(&key, "ignored: it has no id of its own");
        }
        usable.then_some(skill)
    };
    card.list("skills").iter().enumerate().filter_map(read).collect()
}

fn read_skill(skill: &Fields) -> Skill {
    let either = |key, other| {
        skill.text(key).unwrap_or_else(|| {
            skill.note(key, format!("missing; used the {other}"));
            skill.text(other).unwrap_or_default()
        })
    };
    if skill.get("tags").is_none() {
        skill.note("tags", "missing");
    }
    Skill {
        id: either("id", "name").into(),
        name: either("name", "id"),
        description: skill.required("description"),
        tags: skill.texts("tags").into_iter().map(Text::from).collect(),
        examples: skill.texts("examples"),
        input_modes: read_modes(skill, "inputModes"),
        output_modes: read_modes(skill, "outputModes"),
        security_requirements: Requirement::read_all(skill),
    }
}
