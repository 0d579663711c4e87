//! What a caller sends is passed to agents and shown in `history`, so it has to be valid A2A.

use crate::a2a::tolerant::is_base64;
use crate::a2a::{Content, Error, Json, Message, Role, SendRequest, Version};
use crate::tasks::is_usable_id;

/// Refuses a send that is not valid, naming the field as `version` does. It takes the line breaks
/// out of base64: MIME encoders add them, and strict readers refuse them.
pub(super) fn check_send(request: &mut SendRequest, version: Version) -> Result<(), Error> {
    check_required(&request.message)?;
    check_metadata(&request.metadata, format_args!("metadata"))?;
    check_metadata(&request.message.metadata, format_args!("message.metadata"))?;
    for (index, part) in request.message.parts.iter_mut().enumerate() {
        check_metadata(&part.metadata, format_args!("message.parts[{index}].metadata"))?;
        if let Content::Raw(text) = &mut part.content {
            if memchr::memchr2(b'\r', b'\n', text.as_bytes()).is_some() {
                *text = text.replace(['\r', '\n'], "").into();
            }
            if !is_base64(text) {
                let field = if version == Version::V03 { "file.bytes" } else { "raw" };
                return Err(Error::invalid(format!("message.parts[{index}].{field} is not base64")));
            }
        }
    }
    Ok(())
}

pub(super) fn check_metadata(metadata: &Option<Json>, field: std::fmt::Arguments<'_>) -> Result<(), Error> {
    match metadata {
        Some(json) if !json.is_object() => Err(Error::invalid(format!("{field} must be an object"))),
        _ => Ok(()),
    }
}

fn check_required(message: &Message) -> Result<(), Error> {
    let problem = if message.message_id.is_empty() {
        "message.messageId is required"
    } else if message.role == Role::Unspecified {
        "message.role is required"
    } else if message.parts.is_empty() {
        "message.parts needs at least one part"
    } else if !is_usable_id(&message.message_id) || !is_usable_id(&message.context_id) {
        "message.messageId and message.contextId may have at most 1024 bytes, and no control characters"
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}
