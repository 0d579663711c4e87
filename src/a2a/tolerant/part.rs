//! A part, with the fields of both versions.

use super::Reader;
use crate::a2a::object::object;
use crate::a2a::{self, Content, Departure, Json, Text, Version, v03};

/// JSON that is there even if it is `null`.
type Nullable = Option<Json>;

object! {
    pub(super) struct Part {
        kind: Text = "kind",
        text: Option<Text> = "text",
        raw: Option<Text> = "raw",
        url: Option<Text> = "url",
        file: Option<File> = "file",
        data: Nullable = "data",
        filename: Text = "filename",
        media_type: Text = "mediaType",
        metadata: Option<Json> = "metadata",
    }

    pub(super) struct File {
        bytes: Option<Text> = "bytes",
        uri: Option<Text> = "uri",
        name: Text = "name",
        mime_type: Text = "mimeType",
    }
}

impl Reader {
    pub(super) fn parts(&mut self, written: Vec<Part>) -> Vec<a2a::Part> {
        let mut parts = Vec::with_capacity(written.len());
        for part in written {
            self.part(part, &mut parts);
        }
        parts
    }

    /// Adds a part for each content that `written` holds, which should be one.
    fn part(&mut self, written: Part, parts: &mut Vec<a2a::Part>) {
        let Part {
            mut kind,
            text,
            mut raw,
            mut url,
            file,
            data,
            mut filename,
            mut media_type,
            mut metadata,
            mut extra,
        } = written;
        if kind.is_empty() && self.version == Version::V03 {
            // What early 0.2 agents call `kind`.
            kind = extra.take("type").and_then(|json| json.parse().ok()).unwrap_or_default();
        }
        self.kind(&kind);
        if raw.is_some() || url.is_some() {
            self.saw(Version::V1);
        }
        if let Some(file) = file {
            // In 1.0, `file` beside other content holds the unknown fields of a 0.3 file.
            if file.bytes.is_some() || file.uri.is_some() {
                self.saw(Version::V03);
                (raw, url, filename, media_type) = (file.bytes, file.uri, file.name, file.mime_type);
            }
            extra.0.extend(v03::unknown_file_fields(file.extra));
        }
        // `"data": null` is a value if the part has no other content, and otherwise an unset field.
        let has_other = text.is_some() || raw.is_some() || url.is_some();
        let mut data = data.filter(|data| !has_other || data.get() != "null");
        if let Some((value, rest)) = data.as_ref().and_then(|data| v03::unwrap_data(data, metadata.as_ref())) {
            (data, metadata) = (Some(value), rest);
        }

        let mut contents =
            [text.map(Content::Text), raw.map(Content::Raw), url.map(Content::Url), data.map(Content::Data)];
        if contents.iter().flatten().count() > 1 {
            self.note(Departure::InvalidField);
            // Some serialisers write every field, and leave the unused ones empty.
            contents.iter_mut().for_each(|content| drop(content.take_if(|content| is_blank(content))));
        }
        let mut contents = contents.into_iter().flatten();
        let content = match contents.next() {
            Some(content) => content,
            None if extra.0.is_empty() => {
                self.note(Departure::EmptyContent);
                return;
            }
            // The agent invented this kind of part. Keep all its fields as data.
            None => {
                self.note(Departure::InvalidField);
                let kind = (!kind.is_empty()).then(|| ("kind".into(), Json::of(&kind)));
                let fields: indexmap::IndexMap<_, _> = kind.into_iter().chain(std::mem::take(&mut extra).0).collect();
                Content::Data(Json::of(&fields))
            }
        };
        parts.push(a2a::Part { content, filename, media_type, metadata, extra });
        parts.extend(contents.map(a2a::Part::from));
    }
}

fn is_blank(content: &Content) -> bool {
    match content {
        Content::Text(text) | Content::Raw(text) | Content::Url(text) => text.is_empty(),
        Content::Data(data) => data.get() == "{}",
    }
}
