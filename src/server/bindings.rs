//! Hands each request to its binding.

use std::sync::Arc;

use http::Request;
use http::request::Parts;
use hyper::body::Incoming;

use super::body::Unread;
use super::jsonrpc::Form;
use super::reply::{JSON, Response};
use super::route::{Endpoint, Route};
use super::{Backend, Service, discovery, grpc, jsonrpc, rest};
use crate::a2a::Text;
use crate::access::Peer;

/// Serves a [`Backend`] in every dialect, with its cards.
pub struct Bindings<B>(pub Arc<B>);

impl<B> Clone for Bindings<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A request on its way to a binding.
pub(super) struct Inbound {
    pub peer: Peer,
    /// The agent that the path names.
    pub agent: Option<Text>,
    pub head: Parts,
    pub body: Unread,
}

impl<B: Backend> Service for Bindings<B> {
    async fn respond(self, peer: Peer, request: Request<Incoming>) -> Response {
        let backend = &*self.0;
        let (head, body) = request.into_parts();
        let body = Unread::new(body, &head.headers);
        let Route { agent, endpoint } = Route::of(head.uri.path());
        let found = match endpoint {
            Endpoint::JsonRpc => {
                let inbound = Inbound { peer, agent: agent.map(Text::new), head, body };
                return jsonrpc::serve(backend, inbound, Form::Standard).await;
            }
            Endpoint::Operation(path) => {
                let (path, agent) = (Text::new(path), agent.map(Text::new));
                let inbound = Inbound { peer, agent, head, body };
                return if grpc::is_call(&inbound.head) {
                    grpc::serve(backend, &path, inbound).await
                } else if jsonrpc::as_messages::is_asked_for(&path, &inbound.head) {
                    Box::pin(jsonrpc::serve(backend, inbound, Form::AsMessages)).await
                } else {
                    rest::serve(backend, &path, inbound).await
                };
            }
            Endpoint::Card => discovery::card(backend, agent, &peer, &head).await,
            Endpoint::Keys => discovery::keys(backend, &head),
        };
        found.unwrap_or_else(|rejection| rest::refuse(JSON, &rejection))
    }
}
