//! Parts in their 0.3 shapes: text, file and data.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};

use super::without;
use crate::a2a::json::Bulk;
use crate::a2a::object::object;
use crate::a2a::{self, Content, Extra, Json, Text};

/// 0.3 data must be an object. The official SDKs wrap any other value as `{"value": ..}`, and say
/// so with this key in the part's metadata.
const WRAPPED: &str = "data_part_compat";

/// 1.0 has no `file` object, so the unknown fields inside one travel as an unknown field of this name.
const FILE: &str = "file";

type Object = IndexMap<Text, Json>;

/// A part of the model, which reads and writes itself as 0.3.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Shape")]
pub(super) struct Part(a2a::Part);

object! {
    struct Shape {
        kind: Text = "kind",
        text: Option<Bulk> = "text",
        file: Option<File> = "file",
        data: Option<Json> = "data",
        /// 0.3 describes only files. Other parts keep these two as fields that it ignores.
        filename: Text = "filename",
        media_type: Text = "mediaType",
        metadata: Option<Json> = "metadata",
    }

    struct File {
        bytes: Option<Bulk> = "bytes",
        uri: Option<Text> = "uri",
        name: Text = "name",
        mime_type: Text = "mimeType",
    }
}

impl From<a2a::Part> for Part {
    fn from(part: a2a::Part) -> Self {
        Self(part)
    }
}

impl From<Part> for a2a::Part {
    fn from(part: Part) -> Self {
        part.0
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let a2a::Part { content, filename, media_type, mut metadata, extra } = self.0.clone();
        let file = |bytes, uri| {
            let kept = extra.clone().take(FILE).and_then(|json| json.parse::<File>().ok()).unwrap_or_default();
            let file = File { bytes, uri, name: filename.clone(), mime_type: media_type.clone(), extra: kept.extra };
            Shape { kind: "file".into(), file: Some(file), ..Shape::default() }
        };
        let inline = |kind: &str, text, data| {
            let (filename, media_type) = (filename.clone(), media_type.clone());
            Shape { kind: kind.into(), text, data, filename, media_type, ..Shape::default() }
        };
        let fields = match content {
            Content::Text(text) => inline("text", Some(Bulk(text)), None),
            Content::Raw(bytes) => file(Some(Bulk(bytes)), None),
            Content::Url(uri) => file(None, Some(uri)),
            Content::Data(data) if data.is_object() => inline("data", None, Some(data)),
            Content::Data(data) => {
                let mut marked: Object = metadata.and_then(|json| json.parse().ok()).unwrap_or_default();
                marked.insert(WRAPPED.into(), Json::of(&true));
                metadata = Some(Json::of(&marked));
                inline("data", None, Some(Json::of(&Object::from([("value".into(), data)]))))
            }
        };
        Shape { metadata, extra: without(&extra, &["kind", FILE]), ..fields }.serialize(out)
    }
}

impl TryFrom<Shape> for Part {
    type Error = &'static str;

    fn try_from(fields: Shape) -> Result<Self, Self::Error> {
        let Shape { kind, text, file, data, mut filename, mut media_type, mut metadata, mut extra } = fields;
        if kind.is_empty() {
            // What early 0.2 agents call `kind`.
            extra.take("type");
        }
        let content = match (kind.as_str(), text, file, data) {
            ("text", Some(text), ..) | ("", Some(text), None, None) => Content::Text(text.0),
            ("file", _, Some(file), _) | ("", None, Some(file), None) => {
                (filename, media_type) = (file.name, file.mime_type);
                extra.0.extend(unknown_file_fields(file.extra));
                match (file.bytes, file.uri) {
                    (Some(bytes), None) => Content::Raw(bytes.0),
                    (None, Some(uri)) => Content::Url(uri),
                    _ => return Err("a file needs exactly one of bytes and uri"),
                }
            }
            ("data", .., Some(data)) | ("", None, None, Some(data)) => match unwrap_data(&data, metadata.as_ref()) {
                Some((value, rest)) => {
                    metadata = rest;
                    Content::Data(value)
                }
                None => Content::Data(data),
            },
            _ => return Err("a part needs a kind of text, file or data, and the field of that name"),
        };
        Ok(Self(a2a::Part { content, filename, media_type, metadata, extra: without(&extra, &["raw", "url"]) }))
    }
}

/// The one field that carries the unknown fields of a `file`, if it has any.
pub(in crate::a2a) fn unknown_file_fields(fields: Extra) -> Option<(Text, Json)> {
    (!fields.0.is_empty()).then(|| (FILE.into(), Json::of(&Object::from_iter(fields.0))))
}

/// The value and the remaining metadata of a part that is marked as wrapped.
pub(in crate::a2a) fn unwrap_data(data: &Json, metadata: Option<&Json>) -> Option<(Json, Option<Json>)> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapper {
        value: Json,
    }

    let mut metadata: Object = metadata.filter(|json| json.get().contains(WRAPPED))?.parse().ok()?;
    metadata.shift_remove(WRAPPED).filter(|mark| mark.get() == "true")?;
    let Wrapper { value } = Some(data).filter(|data| data.is_object())?.parse().ok()?;
    Some((value, (!metadata.is_empty()).then(|| Json::of(&metadata))))
}
