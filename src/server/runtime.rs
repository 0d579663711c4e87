//! The gateway as the backend of the bindings.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use super::{Arrival, Backend, Bindings, BodyLimits, Card, Service};
use crate::a2a::{Error, ErrorKind, Request};
use crate::access::{Peer, Principal};
use crate::runtime::{Call, Reply, Runtime};

/// What the A2A listener serves.
pub fn service(runtime: Runtime) -> impl Service {
    Bindings(Arc::new(runtime))
}

impl Backend for Runtime {
    type Caller = Principal;

    fn limits(&self) -> BodyLimits {
        (&self.config().limits).into()
    }

    async fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Principal, Error> {
        let principal = self.access().authenticate(peer, headers).await?;
        self.access().admit(&principal).map(|()| principal)
    }

    fn call(&self, principal: Principal, arrival: Arrival, mut request: Request) -> impl Future<Output = Result<Reply, Error>> + Send {
        let tenant = Some(std::mem::take(request.tenant_mut())).filter(|tenant| !tenant.is_empty());
        let agent = arrival.agent.or(tenant).unwrap_or_else(|| self.config().server.default_agent.clone());
        Runtime::call(self, Call { principal, agent, version: arrival.dialect.version(), headers: arrival.headers }, request)
    }

    async fn card(&self, agent: Option<&str>, peer: &Peer, headers: &HeaderMap) -> Result<Card, Error> {
        let config = self.config();
        let name = agent.unwrap_or(&config.server.default_agent);
        let not_found = || Error::new(ErrorKind::AgentNotFound, "Agent not found");
        if config.is_internal(name) {
            let principal = self.access().authenticate(peer, headers).await.map_err(|_| not_found())?;
            self.access().authorize(&principal, name).map_err(|_| not_found())?;
        }
        match self.directory().published(name) {
            Some(card) => Ok(Card { json: card.bytes, etag: card.etag, modified: card.modified, private: card.internal }),
            None if config.is_callable(name) => Err(Error::new(ErrorKind::Unavailable, "The agent's card has not been read yet")),
            None => Err(not_found()),
        }
    }

    fn keys(&self) -> Option<Bytes> {
        Some(self.key().jwks().to_string().into())
    }
}
