//! Large parts, which are stored apart from the entries that refer to them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::FormatError;
use crate::a2a::{Content, Text};
use crate::tasks::{Digest, TaskId};

/// Content of this many bytes or more is stored apart.
pub(super) const LARGE: usize = 64 << 10;

/// Every piece of a large part but the last has this many bytes.
const PIECE: usize = 256 << 10;

/// Names the content of a large part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PartRef {
    /// A hash of the root task's id and the content. So the tasks under one root share a copy, and no others do.
    pub digest: [u8; 16],
    /// In bytes.
    pub size: usize,
}

impl PartRef {
    pub fn piece_count(self) -> usize {
        self.size.div_ceil(PIECE)
    }
}

/// A large part on its way to the store. It shares its bytes with the entry.
#[derive(Clone)]
pub(crate) struct LargePart {
    pub reference: PartRef,
    bytes: Bytes,
}

impl LargePart {
    pub fn pieces(&self) -> impl Iterator<Item = Bytes> {
        self.bytes.chunks(PIECE).map(|piece| self.bytes.slice_ref(piece))
    }
}

struct ContentBytes(Content);

impl AsRef<[u8]> for ContentBytes {
    fn as_ref(&self) -> &[u8] {
        bytes_of(&self.0)
    }
}

fn bytes_of(content: &Content) -> &[u8] {
    match content {
        Content::Text(text) | Content::Raw(text) | Content::Url(text) => text.as_bytes(),
        Content::Data(json) => json.get().as_bytes(),
    }
}

/// Collects the large parts of a commit that is being encoded.
pub(super) struct Packer {
    root: Option<TaskId>,
    parts: Vec<LargePart>,
}

impl Packer {
    pub fn new(root: Option<TaskId>) -> Self {
        Self { root, parts: Vec::new() }
    }

    /// Takes the content if it is large, and returns its index.
    pub fn take_if_large(&mut self, content: &Content) -> Option<usize> {
        let bytes = bytes_of(content);
        if bytes.len() < LARGE {
            return None;
        }
        let digest = Digest::of(&[self.root?.0.as_bytes().as_slice(), bytes]).0.into_bytes();
        let reference = PartRef { digest, size: bytes.len() };
        self.parts.push(LargePart { reference, bytes: Bytes::from_owner(ContentBytes(content.clone())) });
        Some(self.parts.len() - 1)
    }

    pub fn into_parts(self) -> Vec<LargePart> {
        self.parts
    }
}

/// The contents of the large parts of a commit that is being decoded.
pub(super) struct Unpacker<'a>(pub &'a [Text]);

impl Unpacker<'_> {
    pub fn part(&self, index: usize) -> Result<Text, FormatError> {
        self.0.get(index).cloned().ok_or(FormatError::Damaged("a reference to a large part"))
    }
}
