//! Puts the gateway's runtime behind the bindings.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use super::{Arrival, Backend, Bindings, BodyLimits, Card, Service};
use crate::a2a::{Error, ErrorKind, Request};
use crate::access::{Peer, Principal};
use crate::config::Limits;
use crate::directory::Published;
use crate::runtime::{Call, Reply, Runtime};

/// The gateway's A2A endpoints, for a [`Listener`](super::Listener) to serve.
pub fn service(runtime: Runtime) -> impl Service {
    Bindings(Arc::new(runtime))
}

impl Backend for Runtime {
    type Caller = Principal;

    fn limits(&self, principal: &Principal) -> BodyLimits {
        let Limits { body, json_depth, body_timeout, .. } = self.config().limits;
        BodyLimits { caller: principal.owner().caller.clone(), size: body, json_depth, timeout: body_timeout }
    }

    async fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Principal, Error> {
        let principal = self.access().authenticate(peer, headers).await?;
        self.access().admit(&principal)?;
        Ok(principal)
    }

    async fn call(&self, principal: Principal, arrival: Arrival, mut request: Request) -> Result<Reply, Error> {
        // The tenant names one of the gateway's agents, so it is removed: it would mean nothing to the agent itself.
        let tenant = std::mem::take(request.tenant_mut());
        let agent = match arrival.agent {
            Some(agent) if tenant.is_empty() || tenant == agent => agent,
            Some(_) => return Err(Error::invalid("The tenant and the path name different agents")),
            None if tenant.is_empty() => self.config().server.default_agent.clone(),
            None => tenant,
        };
        let call = Call { principal, agent, version: arrival.dialect.version(), headers: arrival.headers };
        Runtime::call(self, call, request).await
    }

    async fn card(&self, agent: Option<&str>, peer: &Peer, headers: &HeaderMap) -> Result<Card, Error> {
        let config = self.config();
        let agent = agent.unwrap_or(&config.server.default_agent);
        let granted = async || {
            let principal = self.access().authenticate(peer, headers).await;
            principal.is_ok_and(|principal| self.access().may_call(&principal, agent))
        };
        // A caller without a grant gets the same error for an internal agent as for an unknown one.
        if !config.is_callable(agent) || (config.is_internal(agent) && !granted().await) {
            return Err(Error::new(ErrorKind::AgentNotFound, "Agent not found"));
        }
        let unread = || Error::new(ErrorKind::Unavailable, "The agent's card could not be read yet");
        let Published { bytes, etag, modified, internal, .. } = self.directory().published(agent).ok_or_else(unread)?;
        Ok(Card { json: bytes, etag, modified, private: internal })
    }

    fn keys(&self) -> Option<Bytes> {
        Some(self.key().jwks().to_string().into())
    }
}
