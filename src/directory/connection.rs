//! The stored settings of one address, and the rules for which of several configs they come from. No I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::revision::ConnectionIds;
use crate::a2a::Text;
use crate::units::Timestamp;

/// How many replaced settings are remembered, by their fingerprints.
const MAX_REPLACED: usize = 32;
/// How long a credential may still be sent after it was last known to be in use. Longer than the time between reviews.
const CREDENTIAL_OVERLAP: Duration = Duration::from_mins(1);

/// Encrypted `ConnectionSettings`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct EncryptedConnection {
    pub ids: ConnectionIds,
    pub settings: Text,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredConnection {
    pub latest: EncryptedConnection,
    /// From this time on, no replica sends another credential than that of `latest`.
    pub credential_since: Timestamp,
    /// The fingerprints of the settings that `latest` has replaced, oldest first.
    replaced: Vec<u64>,
    /// Set while a replica runs other settings. They may replace `latest` after this time, unless a replica that runs
    /// `latest` clears this first.
    expires_at: Option<Timestamp>,
}

/// The circumstances in which a config is recorded.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub now: Timestamp,
    /// How long the settings that the config replaces may stay in use.
    pub grace_period: Duration,
    pub config_age: ConfigAge,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConfigAge {
    /// It comes from a reload, or from the start of the store's only gateway.
    Newest,
    /// It comes from the start of a replica, which may have an older config than the others.
    MayBeOutdated,
}

impl StoredConnection {
    pub fn new(latest: EncryptedConnection, now: Timestamp) -> Self {
        Self { latest, credential_since: now, replaced: Vec::new(), expires_at: None }
    }

    /// Stores `next` and forgets the old secret, unless `next` may be outdated and was already replaced.
    pub fn replace(&mut self, next: &EncryptedConnection, occasion: Occasion) {
        let (old, new) = (self.latest.ids, next.ids);
        if old == new {
            return;
        }
        if old.credential != new.credential {
            let overlap = occasion.grace_period.min(CREDENTIAL_OVERLAP);
            self.credential_since = self.credential_since.max(occasion.now + overlap);
        }
        if occasion.config_age == ConfigAge::MayBeOutdated && self.replaced.contains(&new.fingerprint) {
            return;
        }
        self.replaced.retain(|fingerprint| *fingerprint != new.fingerprint);
        self.replaced.push(old.fingerprint);
        self.replaced.drain(..self.replaced.len().saturating_sub(MAX_REPLACED));
        self.latest = next.clone();
        self.expires_at = None;
    }

    /// Records that this replica calls the address with the settings `running`.
    pub fn review(&mut self, running: ConnectionIds, now: Timestamp, grace_period: Duration) {
        if running == self.latest.ids {
            self.expires_at.take_if(|at| *at < now + grace_period / 2);
        } else {
            self.expires_at.get_or_insert(now + grace_period);
        }
        // Moved in large steps, because each write makes every replica review again.
        if running.credential != self.latest.ids.credential && self.credential_since < now + CREDENTIAL_OVERLAP {
            self.credential_since = now + 2 * CREDENTIAL_OVERLAP;
        }
    }

    /// Whether replicas have run only other settings for a whole grace period, as after a rollback by restart.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|at| at <= now)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const GRACE_PERIOD: Duration = Duration::from_hours(1);

    pub fn minute(count: u64) -> Timestamp {
        Timestamp(0) + Duration::from_mins(count)
    }

    pub fn occasion(count: u64, config_age: ConfigAge) -> Occasion {
        Occasion { now: minute(count), grace_period: GRACE_PERIOD, config_age }
    }

    pub fn with_secret(secret: u64) -> EncryptedConnection {
        let ids = ConnectionIds { fingerprint: secret, credential: secret, urls: 0 };
        EncryptedConnection { ids, settings: "encrypted".into() }
    }

    fn rotated() -> StoredConnection {
        let mut stored = StoredConnection::new(with_secret(1), minute(0));
        stored.replace(&with_secret(2), occasion(10, ConfigAge::MayBeOutdated));
        stored
    }

    #[test]
    fn only_the_newest_config_restores_a_replaced_secret() {
        let mut stored = rotated();
        stored.replace(&with_secret(1), occasion(20, ConfigAge::MayBeOutdated));
        assert_eq!(stored.latest.ids.fingerprint, 2);
        stored.replace(&with_secret(1), occasion(30, ConfigAge::Newest));
        assert_eq!(stored.latest.ids.fingerprint, 1);
    }

    #[test]
    fn a_credential_counts_from_when_no_replica_runs_another() {
        let mut stored = rotated();
        assert_eq!(stored.credential_since, minute(11));
        for now in (10..=200).map(minute) {
            for secret in [1, 2] {
                stored.review(with_secret(secret).ids, now, GRACE_PERIOD);
                assert!(stored.credential_since > now && !stored.is_expired(now));
            }
        }
        stored.review(with_secret(2).ids, minute(300), GRACE_PERIOD);
        assert!(stored.credential_since <= minute(202));
    }

    #[test]
    fn settings_that_no_replica_runs_expire() {
        let mut stored = rotated();
        stored.review(with_secret(1).ids, minute(20), GRACE_PERIOD);
        assert_eq!([79, 80].map(|count| stored.is_expired(minute(count))), [false, true]);
    }
}
