//! What travels beside a message: extensions, the trace, the hop count and forwarded headers.

use http::{HeaderMap, HeaderName};
use uuid::Uuid;

use crate::a2a::{Text, Version};
use crate::keys::GatewayKey;
use crate::tasks::{TaskHeader, TaskRecord, Trace, Turn};
use crate::upstream::Context;

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

pub(super) fn hops(headers: &HeaderMap) -> u32 {
    text(headers, Trace::HOPS).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub(super) fn last_event_id(headers: &HeaderMap) -> Option<&str> {
    text(headers, "last-event-id").filter(|id| !id.is_empty())
}

/// A span for a new task: in the caller's trace if it sent a valid one, else in a new trace.
pub(super) fn trace(headers: &HeaderMap) -> Trace {
    text(headers, "traceparent").and_then(Trace::read).unwrap_or_else(|| Trace::root(Uuid::new_v4())).child()
}

/// The headers on the agent's allow-list, encrypted: they often identify a person.
pub(super) fn seal(key: &GatewayKey, headers: &HeaderMap, allowed: &[HeaderName]) -> Text {
    let values = |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    let chosen: Vec<_> = allowed.iter().flat_map(|name| values(name).map(|value| (name.as_str(), value))).collect();
    if chosen.is_empty() { Text::default() } else { key.seal(crate::a2a::Json::of(&chosen).get().as_bytes()) }
}

/// Reads what [`seal`] gave.
fn unseal(key: &GatewayKey, sealed: &str) -> Vec<(Text, Text)> {
    let plain = Some(sealed).filter(|sealed| !sealed.is_empty()).and_then(|sealed| key.open(sealed).ok());
    plain.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

/// The headers that came with a turn of a flow. One that asks for no extension keeps the first's, which a branch may
/// require.
pub(super) fn for_branch(key: &GatewayKey, flow: &TaskRecord, turn: usize) -> HeaderMap {
    let Turn { extensions, sealed_headers, .. } = flow.turns()[turn].turn();
    let extensions = if extensions.is_empty() { &flow.turns()[0].turn().extensions } else { extensions };
    let asked = (Text::new_static(Version::V1.extensions_header()), extensions.join(",").into());
    let pairs = unseal(key, sealed_headers).into_iter().chain([asked]);
    pairs.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect()
}

/// What goes with every call to the agent for this turn.
pub(super) fn context(key: &GatewayKey, header: &TaskHeader, turn: &Turn, allowed: &[HeaderName]) -> Context {
    let mut headers = unseal(key, &turn.sealed_headers);
    headers.retain(|(name, _)| allowed.iter().any(|allowed| allowed == name.as_str()));
    headers.extend(header.trace.headers(header.hops));
    Context { principal: Some(header.owner.principal.clone()), extensions: turn.extensions.clone(), headers }
}
