//! What is made of a caller's message before it is recorded: its idempotency key and its stored form.

use http::HeaderMap;

use super::{Call, Runtime, headers};
use crate::a2a::{Content, Error, ErrorKind, Extra, Json, SendConfiguration, SendRequest, Text, extensions};
use crate::directory::{Listing, Target};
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

    /// The first message of a task at `target`, as it is stored.
    pub(super) fn first_turn(
        &self,
        target: &Target,
        idempotency_key: IdempotencyKey,
        request: SendRequest,
        headers: &HeaderMap,
    ) -> Result<Turn, Error> {
        match target {
            Target::Agent(listing) => {
                self.agent_turn(listing, listing.settings.request_view.as_slice(), idempotency_key, request, headers)
            }
            Target::Flow(_) | Target::BuiltIn => Ok(self.flow_turn(idempotency_key, request, headers)),
        }
    }

    /// A later message of `task`, as it is stored.
    pub(super) async fn follow_up_turn(
        &self,
        task: &TaskHeader,
        idempotency_key: IdempotencyKey,
        request: SendRequest,
        headers: &HeaderMap,
    ) -> Result<Turn, Error> {
        if task.kind == Kind::Flow {
            return Ok(self.flow_turn(idempotency_key, request, headers));
        }
        let listing = self.listing_of(task).await?.ok_or_else(|| {
            let cause = format!("Agent {} is no longer in the gateway's config, and gets no more messages", task.agent);
            Error::new(ErrorKind::UnsupportedOperation, cause)
        })?;
        self.agent_turn(&listing, &self.request_views(&listing), idempotency_key, request, headers)
    }

    fn agent_turn(
        &self,
        listing: &Listing,
        views: &[View],
        idempotency_key: IdempotencyKey,
        request: SendRequest,
        headers: &HeaderMap,
    ) -> Result<Turn, Error> {
        let extensions: Vec<_> = extensions::listed(headers).collect();
        let mut declared = listing.card.iter().flat_map(|card| &card.capabilities.extensions);
        if let Some(missing) = declared.find(|extension| extension.required && !extensions.contains(&extension.uri)) {
            let cause = format!("The agent requires the extension {}", missing.uri);
            return Err(Error::new(ErrorKind::ExtensionRequired, cause));
        }
        let request = stored_form(views.iter().fold(request, |request, view| view.request(request)));
        let sealed_headers = headers::seal(self.key(), headers, &listing.settings.forward_headers);
        Ok(Turn { idempotency_key, request, extensions, sealed_headers })
    }

    /// A flow keeps the headers that any of its branches may need, and each takes its own.
    fn flow_turn(&self, idempotency_key: IdempotencyKey, request: SendRequest, headers: &HeaderMap) -> Turn {
        let config = self.config();
        let is_forwarded = |name: &&_| config.agents.values().any(|agent| agent.forward_headers.contains(name));
        let forwarded: Vec<_> = headers.keys().filter(is_forwarded).cloned().collect();
        Turn {
            idempotency_key,
            request: stored_form(request),
            extensions: extensions::listed(headers).collect(),
            sealed_headers: headers::seal(self.key(), headers, &forwarded),
        }
    }
}

/// A request without its ids, and without what only concerns how the caller is answered.
fn stored_form(mut request: SendRequest) -> SendRequest {
    let SendConfiguration { accepted_output_modes, mut extra, .. } = request.configuration;
    // 0.3's names for what the gateway itself decides must not reach a 0.3 agent as unknown fields.
    extra.0.retain(|(key, _)| {
        !["blocking", "pushnotificationconfig"].contains(&key.replace('_', "").to_lowercase().as_str())
    });
    request.configuration = SendConfiguration { accepted_output_modes, extra, ..SendConfiguration::default() };
    (request.tenant, request.message.task_id, request.message.context_id) = Default::default();
    request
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
