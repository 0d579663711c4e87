//! What is made of a caller's message before it is recorded: its idempotency key and its stored form.

use std::sync::Arc;

use super::{Call, Runtime, headers};
use crate::a2a::{Content, Error, ErrorKind, Extra, Json, SendConfiguration, SendRequest, Text, extensions};
use crate::directory::Listing;
use crate::tasks::{IdempotencyKey, Kind, TaskHeader, Turn};
use crate::views::View;

impl Runtime {
    /// The idempotency key by which a repeat of this send is known, unless the caller's are not looked for.
    pub(super) fn idempotency_key(&self, call: &Call, request: &SendRequest) -> Option<IdempotencyKey> {
        let principal = &call.principal;
        self.access()
            .detects_repeats(principal)
            .then(|| idempotency_key(&principal.owner().principal, &call.agent, request))
    }

    /// The listing of a task at a remote agent; `None` for a flow.
    pub(super) async fn listing_of(&self, task: &TaskHeader) -> Result<Option<Arc<Listing>>, Error> {
        if task.kind != Kind::Remote {
            return Ok(None);
        }
        let listing = self.directory().load_revision(&task.agent, task.revision).await?;
        listing.map(Some).ok_or_else(|| {
            let cause = format!("Agent {} is no longer in the gateway's config, and gets no more messages", task.agent);
            Error::new(ErrorKind::UnsupportedOperation, cause)
        })
    }

    /// The task's own `request_view`, and the one that its agent has now.
    pub(super) fn request_views(&self, listing: &Listing) -> impl Iterator<Item = View> + use<> {
        let own = listing.settings.request_view.clone();
        let in_force = self.directory().in_force_for(listing).and_then(|it| it.settings.request_view.clone());
        let in_force = in_force.filter(|view| Some(view) != own.as_ref());
        own.into_iter().chain(in_force)
    }

    /// A message as it is stored for a task with this listing, or for a flow: cut by the `request_view`, and
    /// without ids or anything that only concerns how the caller is answered.
    pub(super) fn turn(
        &self,
        listing: Option<&Listing>,
        idempotency_key: IdempotencyKey,
        mut request: SendRequest,
        headers: &http::HeaderMap,
    ) -> Result<Turn, Error> {
        let extensions: Vec<_> = extensions::listed(headers).collect();
        let sealed_headers;
        if let Some(listing) = listing {
            let declared = listing.card.iter().flat_map(|card| &card.capabilities.extensions);
            if let Some(missing) =
                declared.filter(|extension| extension.required).find(|extension| !extensions.contains(&extension.uri))
            {
                return Err(Error::new(
                    ErrorKind::ExtensionRequired,
                    format!("The agent requires the extension {}", missing.uri),
                ));
            }
            for view in self.request_views(listing) {
                request = view.request(request);
            }
            sealed_headers = headers::seal(self.key(), headers, &listing.settings.forward_headers);
        } else {
            // A flow keeps what any of its branches may need, and each takes its own.
            let config = self.config();
            let wanted = |name: &&_| config.agents.values().any(|agent| agent.forward_headers.contains(name));
            sealed_headers =
                headers::seal(self.key(), headers, &Vec::from_iter(headers.keys().filter(wanted).cloned()));
        }
        let SendConfiguration { accepted_output_modes, mut extra, .. } = request.configuration;
        // 0.3's names for what the gateway itself decides must not reach a 0.3 agent as unknown fields.
        extra.0.retain(|(key, _)| {
            !["blocking", "pushnotificationconfig"].contains(&key.replace('_', "").to_lowercase().as_str())
        });
        request.configuration = SendConfiguration { accepted_output_modes, extra, ..SendConfiguration::default() };
        (request.tenant, request.message.task_id, request.message.context_id) = Default::default();
        Ok(Turn { idempotency_key, request, extensions, sealed_headers })
    }
}

/// What makes two sends the same: the principal, the agent, the ids and the content.
fn idempotency_key(principal: &str, agent: &str, request: &SendRequest) -> IdempotencyKey {
    fn json(json: &Option<Json>) -> &str {
        json.as_ref().map_or("", Json::get)
    }
    fn unknown(extra: &Extra) -> impl Iterator<Item = &str> {
        extra.0.iter().flat_map(|(key, value)| [key.as_str(), value.get()]).chain([""])
    }
    let message = &request.message;
    let mut fields = Vec::with_capacity(12 + 6 * message.parts.len());
    fields.extend([principal, agent, &message.message_id, &message.task_id, &message.context_id]);
    fields.extend([json(&message.metadata), json(&request.metadata)]);
    for list in [&message.reference_task_ids, &message.extensions, &request.configuration.accepted_output_modes] {
        fields.extend(list.iter().map(Text::as_str).chain([""]));
    }
    fields.extend(unknown(&message.extra).chain(unknown(&request.extra)));
    for part in &message.parts {
        fields.extend(match &part.content {
            Content::Text(text) => ["t", text],
            Content::Raw(base64) => ["r", base64],
            Content::Url(url) => ["u", url],
            Content::Data(data) => ["d", data.get()],
        });
        fields.extend([&part.filename, &part.media_type, json(&part.metadata)].into_iter().chain(unknown(&part.extra)));
    }
    IdempotencyKey::of(&fields)
}
