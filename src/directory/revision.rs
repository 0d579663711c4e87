//! The ids of an agent's settings, and their encrypted form.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::history::{Sealed, SealedConnection};
use super::pin::Pin;
use super::source::CardSource;
use crate::a2a::{Json, Text};
use crate::keys::{GatewayKey, Sha256, sha256};
use crate::tasks::Revision;

/// Identifies where an agent is: its `url` and `endpoint`, or the interfaces in its `card` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AddressId(pub(super) u64);

impl AddressId {
    pub(super) fn of(source: &CardSource) -> Self {
        let urls = [&source.settings.url, &source.settings.endpoint];
        let urls = urls.map(|url| url.as_ref().map(|url| url.as_str().trim_end_matches('/')));
        let own_card = source.file().and_then(|document| source.admit_callable(&document));
        let interfaces = own_card.iter().flat_map(|admitted| &admitted.reading.card.supported_interfaces);
        let interfaces: BTreeSet<_> = interfaces.map(|interface| (&interface.url, &interface.tenant)).collect();
        Self(shorten(sha256(Json::of(&(urls, interfaces)).get().as_bytes())))
    }
}

/// The ids of one agent's settings. They are the same on every replica.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SettingsIds {
    /// Covers the address and the `TaskSettings`. A rotated secret makes no new revision.
    pub revision: Revision,
    pub address: AddressId,
    /// Covers the `ConnectionSettings`.
    pub connection: u64,
}

impl SettingsIds {
    pub fn of(name: &str, source: &CardSource, key: &GatewayKey) -> Self {
        let (task, connection) = source.settings.to_stored(name);
        let address = AddressId::of(source);
        let fingerprint = |json: Json| shorten(key.fingerprint(json.get().as_bytes()));
        Self {
            revision: Revision(fingerprint(Json::of(&(address, task)))),
            address,
            connection: fingerprint(Json::of(&connection)),
        }
    }
}

/// Encrypts the settings of the agent `name`, which have these `ids`.
pub(super) fn seal(name: &str, source: &CardSource, ids: SettingsIds, key: &GatewayKey) -> Sealed {
    let (task, connection) = source.settings.to_stored(name);
    let seal = |json: Json| key.seal(json.get().as_bytes());
    Sealed {
        ids,
        origin: Pin::empty(source).origin,
        task_settings: seal(Json::of(&task)),
        connection: SealedConnection { fingerprint: ids.connection, settings: seal(Json::of(&connection)) },
    }
}

/// Decrypts a part of what [`seal`] made.
pub(super) fn open<T: DeserializeOwned>(sealed: &Text, key: &GatewayKey) -> anyhow::Result<T> {
    // The parser's message could quote a secret.
    serde_json::from_slice(&key.open(sealed)?).map_err(|_| anyhow::anyhow!("the stored settings cannot be read"))
}

fn shorten(digest: Sha256) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}
