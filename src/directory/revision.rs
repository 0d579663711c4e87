//! The ids of an agent's settings, and their encrypted form.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::connection::EncryptedConnection;
use super::history::EncryptedSettings;
use super::pin::Pin;
use super::source::CardSource;
use crate::a2a::{Json, Text};
use crate::keys::{GatewayKey, Sha256, sha256};
use crate::tasks::Revision;

/// Identifies where an agent is: its `url` and `endpoint`, or the interfaces in its `card` file. Queries are
/// left out, because some platforms want a key there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AddressId(pub(super) u64);

impl AddressId {
    pub(super) fn of(source: &CardSource) -> Self {
        let urls =
            urls(source, |url| format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]));
        Self(shorten(sha256(urls.get().as_bytes())))
    }
}

/// The URLs that the operator gave for an agent, each as `write` gives it.
fn urls(source: &CardSource, write: impl Fn(&Url) -> String) -> Json {
    let urls = [&source.settings.url, &source.settings.endpoint];
    let urls = urls.map(|url| url.as_ref().map(|url| write(url).trim_end_matches('/').to_owned()));
    let own_card = source.file().and_then(|document| source.admit_callable(&document));
    let interfaces = own_card.iter().flat_map(|admitted| &admitted.reading.card.supported_interfaces);
    let interfaces: BTreeSet<_> = interfaces.map(|interface| (write(&interface.url), &interface.tenant)).collect();
    Json::of(&(urls, interfaces))
}

/// The ids of one agent's `ConnectionSettings`. Unlike their ciphertext, they are equal for equal settings.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct ConnectionIds {
    /// Covers all of the settings.
    pub fingerprint: u64,
    /// Covers the URLs, queries included.
    pub urls: u64,
    /// Covers all that may tell the agent who calls: `auth`, the client certificate and the URLs.
    pub credential: u64,
}

/// The ids of one agent's settings. They are the same on every replica.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SettingsIds {
    /// Covers the address and the `TaskSettings`. A rotated secret makes no new revision.
    pub revision: Revision,
    pub address: AddressId,
    pub connection: ConnectionIds,
}

impl SettingsIds {
    pub fn of(name: &str, source: &CardSource, key: &GatewayKey) -> Self {
        let (task, connection) = source.settings.to_stored(name);
        let address = AddressId::of(source);
        let fingerprint = |json: Json| shorten(key.fingerprint(json.get().as_bytes()));
        let urls = fingerprint(urls(source, Url::to_string));
        Self {
            revision: Revision(fingerprint(Json::of(&(address, task)))),
            address,
            connection: ConnectionIds {
                fingerprint: fingerprint(Json::of(&connection)),
                urls,
                credential: fingerprint(Json::of(&(urls, connection.credential()))),
            },
        }
    }
}

/// Encrypts the settings of the agent `name`, which have these `ids`.
pub(super) fn seal(name: &str, source: &CardSource, ids: SettingsIds, key: &GatewayKey) -> EncryptedSettings {
    let (task, connection) = source.settings.to_stored(name);
    let seal = |json: Json| key.seal(json.get().as_bytes());
    EncryptedSettings {
        ids,
        origin: Pin::empty(source).origin,
        task_settings: seal(Json::of(&task)),
        connection: EncryptedConnection { ids: ids.connection, settings: seal(Json::of(&connection)) },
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
