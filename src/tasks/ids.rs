//! The ids that the gateway makes: for tasks, contexts and messages.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::a2a::Text;
use crate::units::Timestamp;

/// A version 7 UUID: a [`key`](Self::key) that rises with time, then 62 random bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub Uuid);

/// The last key given out: milliseconds, the UUID version, and a 12-bit counter.
static LAST_KEY: AtomicI64 = AtomicI64::new(0);

#[cfg(test)]
thread_local! {
    /// `LAST_KEY` for a simulation, whose ids must not depend on the tests that run beside it.
    static LAST_SIMULATED_KEY: AtomicI64 = const { AtomicI64::new(0) };
}

fn with_last_key<T>(action: impl FnOnce(&AtomicI64) -> T) -> T {
    #[cfg(test)]
    if crate::units::simulated::now().is_some() {
        return LAST_SIMULATED_KEY.with(action);
    }
    action(&LAST_KEY)
}

/// A version 4 UUID. In a simulation it follows from the seed.
fn random_uuid() -> Uuid {
    #[cfg(test)]
    if crate::units::simulated::now().is_some() {
        return uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
    }
    Uuid::new_v4()
}

impl TaskId {
    /// An id whose key is above every other that this process has made.
    pub fn generate(now: Timestamp) -> Self {
        let next = |last: i64| {
            let bumped = if last & 0xfff == 0xfff { Self::first_key(Timestamp((last >> 16) + 1)) } else { last + 1 };
            bumped.max(Self::first_key(now))
        };
        Self::with_key(next(with_last_key(|last| last.update(Ordering::Relaxed, Ordering::Relaxed, next))))
    }

    /// Keeps later keys above `key`, even if the clock has been set back since it was made.
    pub fn generate_above(key: i64) {
        with_last_key(|last| last.fetch_max(key, Ordering::Relaxed));
    }

    /// The lowest key of tasks made at `time`.
    pub fn first_key(time: Timestamp) -> i64 {
        time.0 << 16 | 0x7000
    }

    fn with_key(key: i64) -> Self {
        Self(Uuid::from_u64_pair(key.cast_unsigned(), random_uuid().as_u64_pair().1))
    }

    /// The upper half, unique within one process. It is guessable: only the whole id names a task.
    pub fn key(self) -> i64 {
        self.0.as_u64_pair().0.cast_signed()
    }

    /// When the id was made.
    pub fn made_at(self) -> Timestamp {
        Timestamp(self.key() >> 16)
    }

    /// An id for the context that this task opens. It shares the task's key, so that a store
    /// finds a context's first task without an index.
    pub fn new_context(self) -> Text {
        Self::with_key(self.key()).text()
    }

    /// The id as callers see it.
    pub fn text(self) -> Text {
        text(self.0)
    }
}

fn text(uuid: Uuid) -> Text {
    Text::new(uuid.hyphenated().encode_lower(&mut [0; 36]))
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for TaskId {
    type Err = uuid::Error;
    fn from_str(text: &str) -> Result<Self, uuid::Error> {
        Uuid::try_parse(text).map(Self)
    }
}

/// Whether an id that someone else chose is fit to be stored, indexed and shown.
pub fn is_usable_id(id: &str) -> bool {
    id.len() <= 1024 && !id.contains(char::is_control)
}

/// Identifies one message of a caller. Two sends with the same key are the same send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IdempotencyKey(pub Uuid);

impl IdempotencyKey {
    /// A key that equals no other.
    pub fn unique() -> Self {
        Self(random_uuid())
    }

    /// The key of the send that these fields identify.
    pub fn of(fields: &[impl AsRef<[u8]>]) -> Self {
        Self(Digest::of(fields).0)
    }
}

/// Identifies one command, however many copies of it are posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandId(pub u64);

/// Identifies one version of an agent's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revision(pub u64);

/// Below this many bytes, copying a field costs less than hashing it on its own.
const SHORT_FIELD: usize = 256;

/// A SHA-256 hash of a list of fields, cut to the form of a UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub Uuid);

impl Digest {
    /// Hashes each field with its length, so that different lists never give the same input.
    pub fn of(fields: &[impl AsRef<[u8]>]) -> Self {
        let mut hash = digest::Context::new(&digest::SHA256);
        // Each update has a fixed cost, so short fields are gathered first.
        let mut gathered = Vec::with_capacity(2 * SHORT_FIELD);
        for field in fields.iter().map(AsRef::as_ref) {
            gathered.extend_from_slice(&(field.len() as u32).to_le_bytes());
            if field.len() < SHORT_FIELD {
                gathered.extend_from_slice(field);
            } else {
                hash.update(&gathered);
                hash.update(field);
                gathered.clear();
            }
        }
        hash.update(&gathered);
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&hash.finish().as_ref()[..16]);
        Self(uuid::Builder::from_random_bytes(bytes).into_uuid())
    }

    /// The digest as a UUID.
    pub fn text(self) -> Text {
        text(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_hashes_each_field_after_its_length() {
        let fields = ["a".to_owned(), "b".repeat(SHORT_FIELD), String::new()];
        let input = fields.iter().flat_map(|field| [&(field.len() as u32).to_le_bytes(), field.as_bytes()].concat());
        let hash = digest::digest(&digest::SHA256, &input.collect::<Vec<_>>());
        assert_eq!(Digest::of(&fields).0.as_bytes()[..6], hash.as_ref()[..6]);
    }

    #[test]
    fn keys_rise_within_a_millisecond_and_when_the_clock_goes_back() {
        let mut last = TaskId::generate(Timestamp(2_000));
        for _ in 0..10_000 {
            let id = TaskId::generate(Timestamp(1_000));
            assert!(id.key() > last.key());
            assert_eq!(id.0.get_version_num(), 7);
            last = id;
        }
    }
}
