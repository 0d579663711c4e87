//! The stored record of an agent's card, and the rule for which changes wait for an operator. No I/O.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use similar::algorithms::{Capture, Replace, myers};
use similar::udiff::UnifiedHunkHeader;

use super::source::{Admitted, CardSource, for_operators};
use super::{ApproveError, repeats};
use crate::a2a::{Json, Text};
use crate::config::CardChanges;
use crate::keys::sha256;

/// The kind of the store's documents that hold pins.
pub(super) const KIND: &str = "card";

/// Past this the diff is still right, but no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);

/// Characters that a screen does not show and a model still reads.
static UNSEEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\p{Default_Ignorable_Code_Point}").expect("the pattern is valid"));

/// A changed card that awaits approval.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Held {
    /// Names exactly what would be approved.
    pub digest: Text,
    /// A unified diff from the pinned card. It is the agent's text: escape it wherever it is shown.
    pub diff: String,
}

/// Cards are kept as received, so that they can be verified again when the trusted keys change. As text
/// they take far less memory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Pin {
    /// A digest of the `url` that the cards came from, which may itself hold a secret.
    pub origin: Text,
    pub pinned: Option<Json>,
    pub held: Option<Json>,
    /// The cards that were pinned from other origins, where tasks may still be live.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier: BTreeMap<Text, Json>,
}

impl Pin {
    /// Nothing is pinned yet.
    pub fn empty(source: &CardSource) -> Self {
        let url = source.settings.url.as_ref().map_or("", url::Url::as_str);
        Self { origin: digest(url.as_bytes()), ..Self::default() }
    }

    /// Every pinned card, by its origin.
    pub fn into_cards(mut self) -> BTreeMap<Text, Json> {
        self.earlier.extend(self.pinned.map(|card| (self.origin, card)));
        self.earlier
    }

    /// The pinned card, or why today's settings refuse it.
    pub fn admit(&self, source: &CardSource) -> Option<Result<Admitted, String>> {
        parsed(&self.pinned).map(|pinned| source.admit_callable(&pinned))
    }

    /// The pin after the agent has served `document`, which was admitted as `seen`; `None` if the pin does not change.
    pub fn observe(&self, source: &CardSource, document: &Value, seen: &Admitted) -> Option<Self> {
        let is_seen = |known: &Admitted| (&known.reading.card, &known.signers) == (&seen.reading.card, &seen.signers);
        let holds_seen = |slot| parsed(slot).is_some_and(|it| source.admit_callable(&it).is_ok_and(|it| is_seen(&it)));
        let with = |pinned, held| Some(Self { origin: self.origin.clone(), pinned, held, ..Self::default() });

        if holds_seen(&self.pinned) {
            return self.held.as_ref().and_then(|_| with(self.pinned.clone(), None));
        }
        let needs_approval = source.settings.card_changes == CardChanges::Hold
            && self
                .baseline(source, seen)
                .is_some_and(|pinned| significant(source, &pinned) != significant(source, seen));
        match needs_approval {
            false => with(Some(Json::of(document)), None),
            true if holds_seen(&self.held) => None,
            true => with(self.pinned.clone(), Some(Json::of(document))),
        }
    }

    /// The held card, if there is one and today's settings admit it.
    pub fn admit_held(&self, source: &CardSource) -> Option<Admitted> {
        source.admit_callable(&parsed(&self.held)?).ok()
    }

    /// What awaits approval.
    pub fn held(&self, source: &CardSource) -> Option<Held> {
        let held = self.admit_held(source)?;
        let before = self.baseline(source, &held).map(|pinned| significant(source, &pinned)).unwrap_or_default();
        let after = significant(source, &held);
        let diff = unified_diff(&before, &after);
        let diff = UNSEEN.replace_all(&diff, |unseen: &Captures| unseen[0].escape_unicode().to_string()).into();
        Some(Held { digest: digest(after.as_bytes()), diff })
    }

    /// The pin after an operator has approved the held card.
    pub fn approve(&self, source: &CardSource, digest: Option<&str>) -> Result<Self, ApproveError> {
        let held = self.held(source).ok_or(ApproveError::NothingHeld)?;
        if digest.is_some_and(|digest| digest != held.digest) {
            return Err(ApproveError::Superseded(held.digest));
        }
        Ok(Self { origin: self.origin.clone(), pinned: self.held.clone(), ..Self::default() })
    }

    /// The pinned card, to compare `next` with.
    ///
    /// If the currently trusted keys do not verify it, the operator has chosen a new signer, so only its content is
    /// compared.
    fn baseline(&self, source: &CardSource, next: &Admitted) -> Option<Admitted> {
        let pinned = parsed(&self.pinned)?;
        source.admit_callable(&pinned).or_else(|_| source.read_unverified(&pinned, next.signers.clone())).ok()
    }
}

/// `similar::TextDiff` does this in one call, but links every algorithm: a megabyte of code.
fn unified_diff(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|text| Vec::from_iter(text.lines()));
    let (mut ops, deadline) = (Replace::new(Capture::new()), Some(Instant::now() + DIFF_TIMEOUT));
    let Ok(()) = myers::diff_deadline_raw(&mut ops, &before, 0..before.len(), &after, 0..after.len(), deadline);
    let mut diff = String::from("--- pinned\n+++ held\n");
    for hunk in similar::group_diff_ops(ops.into_inner().into_ops(), 3) {
        diff += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        let changes = hunk.iter().flat_map(|op| op.iter_changes(&before, &after));
        diff.extend(changes.map(|change| format!("{}{}\n", change.tag(), change.value())));
    }
    diff
}

fn parsed(card: &Option<Json>) -> Option<Value> {
    card.as_ref()?.parse().ok()
}

/// The parts of a card whose change needs approval, one value to a line. That is everything except the streaming and
/// push flags, the repeat-detection extension (which no caller is shown) and a plain version number.
fn significant(source: &CardSource, admitted: &Admitted) -> String {
    let card = for_operators(&admitted.reading.card, &source.settings);
    let mut json = json!(card);
    // An extended card is not pinned, so offering one would be a way around the pin.
    let claims = &card.capabilities;
    let extensions = Vec::from_iter(claims.extensions.iter().filter(|it| !repeats::is_announcement(it)));
    json["capabilities"] = json!({"extendedAgentCard": claims.extended_agent_card, "extensions": extensions});
    json["signedBy"] = json!(admitted.signers);
    for (index, interface) in card.supported_interfaces.iter().enumerate() {
        // With its scheme, which a card leaves out for gRPC.
        json["supportedInterfaces"][index]["url"] = json!(interface.url);
    }
    if let Some(fields) = json.as_object_mut().filter(|_| is_version_number(&card.version)) {
        fields.shift_remove("version");
    }
    // Many servers write their maps in a new order each time.
    for path in ["/securitySchemes", "/securityRequirements", "/capabilities"] {
        json.pointer_mut(path).map(Value::sort_all_objects);
    }
    format!("{json:#}\n")
}

/// Whether `version` is a plain version number, with no room for a prompt injection.
fn is_version_number(version: &str) -> bool {
    version.len() <= 32
        && version.trim_start_matches('v').chars().next().is_none_or(|first| first.is_ascii_digit())
        && version.chars().all(|letter| letter.is_ascii_alphanumeric() || ".+-".contains(letter))
}

/// A short name for `bytes` that is safe in a URL and a header.
pub(super) fn digest(bytes: &[u8]) -> Text {
    sha256(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_diff_has_three_lines_of_context() {
        let diff = super::unified_diff("1\n2\n3\n4\n5\n6\n", "1\n2\n3\n4\nfive\n6\n7\n");
        assert_eq!(diff, "--- pinned\n+++ held\n@@ -2,5 +2,6 @@\n 2\n 3\n 4\n-5\n+five\n 6\n+7\n");
    }
}
