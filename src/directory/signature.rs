//! JWS signatures on cards: checking an agent's, and adding the gateway's.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::a2a::card::{Recipe, Shape};
use crate::keys::{GatewayKey, KeySet};

/// Each signature is tried against each recipe, so their number is limited.
const MAX_SIGNATURES: usize = 16;

struct Signature<'a> {
    protected: &'a str,
    value: &'a str,
    header: Header,
}

/// `jku` and `jwk` are never read: only the operator says which keys count.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

fn signatures(card: &Value) -> Vec<Signature<'_>> {
    let entries = card["signatures"].as_array().into_iter().flatten().take(MAX_SIGNATURES);
    let read = entries.filter_map(|entry| {
        let (protected, value) = (entry["protected"].as_str()?, entry["signature"].as_str()?);
        Some(Signature { protected, value, header: serde_json::from_slice(&BASE64.decode(protected).ok()?).ok()? })
    });
    read.collect()
}

/// The part of `card` that a trusted key signed, and the trusted keys that did.
///
/// Most signers leave out the fields that they do not know, such as a 0.3 `url` beside the 1.0 interfaces. Anyone
/// could have added those.
pub(super) fn verify(card: &Value, keys: &KeySet) -> Result<(Value, Vec<String>), String> {
    let signatures = signatures(card);
    if signatures.is_empty() {
        return Err("the card is not signed, and trusted_keys is set".into());
    }
    let mut candidates = Vec::new();
    for signature in signatures.iter().filter(|signature| signature.header.crit.is_none()) {
        let Ok(algorithm) = signature.header.alg.parse() else { continue };
        candidates.extend(keys.matching(signature.header.kid.as_deref(), algorithm).map(|key| (signature, key)));
    }
    if candidates.is_empty() {
        return Err("no signature on the card is by a key in trusted_keys".into());
    }
    for payload in Recipe::ALL.into_iter().filter_map(|recipe| recipe.payload(card)) {
        let encoded = BASE64.encode(&payload.bytes);
        let signers: BTreeSet<_> = candidates
            .iter()
            .filter(|(signature, key)| {
                key.verifies(format!("{}.{encoded}", signature.protected).as_bytes(), signature.value)
            })
            .map(|(_, key)| {
                format!("{} (thumbprint {})", key.kid.as_deref().unwrap_or("a trusted key"), key.thumbprint)
            })
            .collect();
        if !signers.is_empty() {
            return Ok((payload.covered, signers.into_iter().collect()));
        }
    }
    Err("the card's signature does not match its content".into())
}

/// The keys that a card says it was signed with, where there are no trusted keys to check that.
pub(super) fn claimed_signers(card: &Value) -> Vec<String> {
    let name = |signature: Signature| format!("{} (not verified)", signature.header.kid.as_deref().unwrap_or("a key"));
    signatures(card).into_iter().map(name).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Adds one signature for each way in which the card's readers will canonicalise it. They accept any that matches.
pub(super) fn sign(card: &mut Value, shape: Shape, key: &GatewayKey, jwks_url: &str) {
    let protected =
        BASE64.encode(json!({"alg": "ES256", "typ": "JOSE", "kid": key.kid(), "jku": jwks_url}).to_string());
    let legacy = (shape == Shape::Hybrid).then_some(Recipe::Legacy);
    let recipes = [Recipe::Sdk, Recipe::Specification].into_iter().chain(legacy);
    let mut payloads: Vec<_> = recipes.filter_map(|recipe| recipe.payload(card)).map(|payload| payload.bytes).collect();
    payloads.dedup();
    let signature = |payload: &Vec<u8>| {
        let signature = key.sign(format!("{protected}.{}", BASE64.encode(payload)).as_bytes());
        json!({"protected": protected, "signature": BASE64.encode(signature)})
    };
    card["signatures"] = payloads.iter().map(signature).collect();
}
