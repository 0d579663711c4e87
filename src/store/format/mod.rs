//! The stored form of a commit. Pure: entries in, bytes out, and back.
//!
//! A commit is the byte [`VERSION`], then a [`StoredCommit`] in [postcard](https://postcard.jamesmunns.com/wire-format):
//! fields in order and without names, and a variant by its number. So a variant may be added at the end
//! of its enum, but any other change to the types in `entries` and `a2a` needs a new version.

mod a2a;
mod convert;
mod entries;
mod large;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use large::{LargePart, PartRef};

use self::convert::Stored;
use self::large::{Packer, Unpacker};
use crate::a2a::Text;
use crate::tasks::{Entry, TaskId};
use crate::units::Timestamp;

/// Format 1 was a JSON array, so its first byte is `[`.
const VERSION: u8 = 2;

/// Why a commit cannot be read. It never quotes the commit, which may hold a payload.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum FormatError {
    #[error("a commit is empty or missing")]
    Empty,
    #[error("a commit of format 1 was damaged, and so was not converted")]
    Unconverted,
    #[error("a commit has the unknown format {0}")]
    Version(u8),
    #[error("a commit is damaged, or comes from a newer gateway: {0}")]
    Layout(#[from] postcard::Error),
    #[error("{0} is damaged")]
    Damaged(&'static str),
}

/// A commit as it is stored, without its large parts.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredCommit {
    /// Of the first entry. The others follow without gaps.
    seq: u64,
    /// The large parts, which entries name by their index here.
    parts: Vec<PartRef>,
    entries: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    /// Milliseconds since the entry before; for the first, since the epoch.
    after: i64,
    change: entries::Change,
}

/// A commit, ready to be stored.
pub(crate) struct Encoded {
    pub body: Vec<u8>,
    /// The large parts that `body` refers to.
    pub parts: Vec<LargePart>,
}

/// Encodes consecutive entries of a task whose root task is `root`. Without one, large parts stay in the body.
pub(crate) fn encode(entries: &[Arc<Entry>], root: Option<TaskId>) -> Encoded {
    let (mut packer, mut previous) = (Packer::new(root), 0_i64);
    let pack = |entry: &Arc<Entry>| StoredEntry {
        after: entry.at.0.wrapping_sub(std::mem::replace(&mut previous, entry.at.0)),
        change: Stored::pack(&entry.change, &mut packer),
    };
    let stored = entries.iter().map(pack).collect();
    let parts = packer.into_parts();
    let commit = StoredCommit {
        seq: entries.first().map_or(0, |entry| entry.seq),
        parts: parts.iter().map(|part| part.reference).collect(),
        entries: stored,
    };
    let content: usize = entries.iter().map(|entry| entry.change.size()).sum();
    let mut body = Vec::with_capacity(content.min(large::LARGE));
    body.push(VERSION);
    Encoded { body: postcard::to_extend(&commit, body).expect("stored types serialise"), parts }
}

impl StoredCommit {
    pub fn parse(body: &[u8]) -> Result<Self, FormatError> {
        let (commit, rest) = match body {
            [VERSION, body @ ..] => postcard::take_from_bytes::<Self>(body)?,
            [b'[', ..] => return Err(FormatError::Unconverted),
            [version, ..] => return Err(FormatError::Version(*version)),
            [] => return Err(FormatError::Empty),
        };
        let is_numbered = commit.seq > 0 && i64::try_from(commit.seq).is_ok();
        if !rest.is_empty() || commit.entries.is_empty() || !is_numbered {
            return Err(FormatError::Damaged("a commit"));
        }
        Ok(commit)
    }

    /// The large parts that the entries refer to.
    pub fn parts(&self) -> &[PartRef] {
        &self.parts
    }

    /// The entries, given the content of each of the [`parts`](Self::parts).
    pub fn into_entries(self, parts: &[Text]) -> Result<Vec<Arc<Entry>>, FormatError> {
        let (unpacker, mut at) = (Unpacker(parts), 0_i64);
        let unpack = |(entry, seq): (StoredEntry, u64)| {
            at = at.wrapping_add(entry.after);
            Ok(Arc::new(Entry { seq, at: Timestamp(at), change: entry.change.unpack(&unpacker)? }))
        };
        self.entries.into_iter().zip(self.seq..).map(unpack).collect()
    }

    /// The entries with a placeholder for each large part: enough for a task's summary or a flow's steps.
    pub fn into_entries_without_parts(self) -> Result<Vec<Arc<Entry>>, FormatError> {
        // It is valid both as text and as JSON.
        let placeholders = vec![Text::new_static("null"); self.parts.len()];
        self.into_entries(&placeholders)
    }
}
