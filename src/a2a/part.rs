//! One piece of a message or an artifact.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::json::Bulk;
use super::object::field;
use super::{Extra, Json, Text};

/// Content with its description.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub content: Content,
    pub filename: Text,
    pub media_type: Text,
    pub metadata: Option<Json>,
    /// Fields that this version of the protocol does not define.
    pub extra: Extra,
}

/// What a part holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(Text),
    /// A file's bytes, still in base64.
    Raw(Text),
    /// A link to a file. The gateway never follows it.
    Url(Text),
    Data(Json),
}

impl From<Content> for Part {
    fn from(content: Content) -> Self {
        Self {
            content,
            filename: Text::default(),
            media_type: Text::default(),
            metadata: None,
            extra: Extra::default(),
        }
    }
}

impl Part {
    /// A part that holds text.
    pub fn text(text: impl Into<Text>) -> Self {
        Content::Text(text.into()).into()
    }

    /// A part that holds `value` as JSON.
    pub fn data(value: &impl Serialize) -> Self {
        Content::Data(Json::of(value)).into()
    }

    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The JSON, if this is a data part.
    pub fn as_data(&self) -> Option<&Json> {
        match &self.content {
            Content::Data(data) => Some(data),
            _ => None,
        }
    }

    /// The bytes of the content and its description, without JSON syntax.
    pub fn size(&self) -> usize {
        let content = match &self.content {
            Content::Text(text) | Content::Raw(text) | Content::Url(text) => text.len(),
            Content::Data(data) => data.get().len(),
        };
        let metadata = self.metadata.as_ref().map_or(0, |json| json.get().len());
        content + self.filename.len() + self.media_type.len() + metadata + self.extra.size()
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match &self.content {
            Content::Text(text) => map.serialize_entry("text", &Bulk(text)),
            Content::Raw(base64) => map.serialize_entry("raw", &Bulk(base64)),
            Content::Url(url) => map.serialize_entry("url", url),
            Content::Data(data) => map.serialize_entry("data", data),
        }?;
        for (key, value) in [("filename", &self.filename), ("mediaType", &self.media_type)] {
            if !value.is_empty() {
                map.serialize_entry(key, value)?;
            }
        }
        if let Some(metadata) = &self.metadata {
            map.serialize_entry("metadata", metadata)?;
        }
        self.extra.write(&mut map)?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields)
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Part;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a part")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Part, A::Error> {
        const KNOWN: &[&str] = &["text", "raw", "url", "data", "filename", "mediaType", "metadata"];
        let mut part = Part::text("");
        let (mut text, mut raw, mut url, mut data) = (None, None, None, None::<Json>);
        while let Some(key) = map.next_key::<Text>()? {
            match key.as_str() {
                "text" => text = field(&key, &mut map)?,
                "raw" => raw = field(&key, &mut map)?,
                "url" => url = field(&key, &mut map)?,
                "data" => data = Some(map.next_value()?),
                "filename" => part.filename = field(&key, &mut map)?,
                "mediaType" | "media_type" => part.media_type = field(&key, &mut map)?,
                "metadata" => part.metadata = field(&key, &mut map)?,
                _ => part.extra.read(key, &mut map, KNOWN)?,
            }
        }
        // `"data": null` is a value if the part has no other content, and otherwise an unset field.
        let data = data.filter(|data| data.get() != "null" || (text.is_none() && raw.is_none() && url.is_none()));
        part.content = match (text, raw, url, data) {
            (Some(text), None, None, None) => Content::Text(text),
            (None, Some(raw), None, None) => Content::Raw(raw),
            (None, None, Some(url), None) => Content::Url(url),
            (None, None, None, Some(data)) => Content::Data(data),
            _ => return Err(de::Error::custom("a part needs exactly one of text, raw, url and data")),
        };
        Ok(part)
    }
}
