//! The card extension by which an agent says that it detects repeated messages. The gateway publishes it, and reads it
//! in agents' cards.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::source::CardSource;
use crate::a2a::AgentCard;
use crate::a2a::card::{Extension, SchemeKind, SecurityScheme};
use crate::config::{Auth, Config};
use crate::tasks::REPEAT_WINDOW;

const URI: &str = "urn:a2a-gateway:extension:repeat-detection:v1";
const DESCRIPTION: &str = "A message that is sent again as it was, within the window, starts no new work.";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    callers: Callers,
    /// A float, because protobuf has no other number to carry it in.
    window_seconds: f64,
}

/// Whose repeats are detected.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Callers {
    /// Everyone who is let in.
    All,
    /// Those who show a credential under one of the card's security schemes.
    Authenticated,
}

/// Whether this entry of a card is the extension, in a form that asks nothing of callers.
pub(super) fn is_announcement(extension: &Extension) -> bool {
    extension.uri == URI && !extension.required
}

/// Replaces the agent's own repeat-detection extension with the one that holds for `name` at this gateway.
pub(super) fn announce(card: &mut AgentCard, config: &Config, name: &str) {
    card.capabilities.extensions.retain(|extension| extension.uri != URI);
    let internal = config.is_internal(name);
    let callers = || config.callers.values().filter(|caller| caller.reaches(name, internal));
    // A repeat is detected by finding its task, so the window cannot be longer than the retention.
    let window = REPEAT_WINDOW.min(config.store.retention).as_secs();
    // All callers get the same card, so promise nothing if any authenticated caller has `detect_repeats` off.
    if window == 0 || callers().any(|caller| !caller.anonymous && !caller.detect_repeats) {
        return;
    }
    let covered = if callers().any(|caller| caller.anonymous) { Callers::Authenticated } else { Callers::All };
    let params = [("callers".into(), json!(covered)), ("windowSeconds".into(), json!(window))].into_iter().collect();
    let extension = Extension { uri: URI.into(), description: DESCRIPTION.into(), required: false, params };
    card.capabilities.extensions.push(extension);
}

/// For how long the agent with this card detects the repeats that we send with these settings.
pub(super) fn window(card: &AgentCard, source: &CardSource) -> Option<Duration> {
    let extension = card.capabilities.extensions.iter().find(|extension| is_announcement(extension))?;
    let params = Params::deserialize(Value::Object(extension.params.clone())).ok()?;
    let window = Duration::try_from_secs_f64(params.window_seconds).ok().filter(|window| !window.is_zero())?;
    (params.callers == Callers::All || is_authenticated(card, source)).then_some(window)
}

/// Whether every call carries a credential that the card asks for. The agent might ignore any other credential.
fn is_authenticated(card: &AgentCard, source: &CardSource) -> bool {
    let settings = &source.settings;
    let is_shown = |scheme: &SecurityScheme| match (scheme.kind, &settings.auth) {
        (SchemeKind::MutualTls, _) => settings.tls.cert.is_some(),
        (SchemeKind::ApiKey, Some(Auth::ApiKey(key))) => {
            scheme.header().is_some_and(|header| header.eq_ignore_ascii_case(key.header.as_str()))
        }
        (SchemeKind::ApiKey, _) | (_, None | Some(Auth::ApiKey(_))) => false,
        (SchemeKind::Http | SchemeKind::OAuth2 | SchemeKind::OpenIdConnect, Some(_)) => true,
    };
    let gets_credentials = |url| !source.is_remote() || source.connector.trusts(url);
    card.security_schemes.values().any(is_shown)
        && card.supported_interfaces.iter().all(|interface| gets_credentials(&interface.url))
}
