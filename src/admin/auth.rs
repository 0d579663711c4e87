//! The two admin tokens, and the audit of what is done with them.

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use serde::Serialize;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::reply::Refusal;
use crate::access::{Peer, audit_unidentified};
use crate::config::{self, Secret};
use crate::keys::sha256;
use crate::runtime::Runtime;

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    /// Looking, but not at payloads.
    Read,
    /// Everything.
    Full,
}

impl Role {
    /// The role of the token in `headers`.
    pub fn of(headers: &HeaderMap, settings: &config::Admin) -> Option<Self> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
        let shown = scheme.eq_ignore_ascii_case(b"Bearer ").then(|| sha256(token.trim_ascii()))?;
        let is = |token: &Option<Secret>| {
            token.as_ref().is_some_and(|token| sha256(token.expose().as_bytes()).ct_eq(&shown).into())
        };
        is(&settings.token).then_some(Self::Full).or_else(|| is(&settings.read_token).then_some(Self::Read))
    }
}

/// Who is asking, for handlers that decide or audit more themselves.
#[derive(Clone)]
pub(super) struct Operator {
    pub role: Role,
    peer: std::net::SocketAddr,
    /// The method and the target of the request.
    action: String,
}

impl Operator {
    /// Refuses the read-only token.
    pub fn require_full(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Full => Ok(()),
            Role::Read => Err(self.deny(StatusCode::FORBIDDEN, "the read-only token cannot act or see payloads")),
        }
    }

    /// Writes the request to the audit log.
    pub fn audit(&self, status: StatusCode) {
        tracing::info!(target: "audit", peer = %self.peer, action = self.action, status = status.as_u16(), "admin action");
    }

    fn deny(&self, status: StatusCode, cause: &str) -> Refusal {
        // Someone who was refused may have put their token in the query.
        let action: String = self.action.chars().take_while(|&letter| letter != '?').take(200).collect();
        audit_unidentified(self.peer, &format!("{action}: {cause}"));
        Refusal::new(status, cause)
    }
}

/// Lets a request through if its token allows it, and audits it if it changes anything.
pub(super) async fn check(
    State(runtime): State<Runtime>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let settings = &runtime.config().admin;
    let role = Role::of(request.headers(), settings);
    let operator = Operator {
        role: role.unwrap_or(Role::Read),
        peer: request.extensions().get::<Peer>().map_or(([0; 4], 0).into(), |peer| peer.addr),
        action: format!("{} {}", request.method(), request.uri().path_and_query().map_or("", |target| target.as_str())),
    };
    if role.is_none() {
        let shut = settings.token.is_none() && settings.read_token.is_none();
        let cause = if shut {
            "the admin API is shut, because admin.token is not set"
        } else {
            "the admin token is missing or wrong"
        };
        return Err(operator.deny(StatusCode::UNAUTHORIZED, cause));
    }
    request.extensions_mut().insert(operator.clone());
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    operator.require_full()?;
    // An action runs to its end and into the log, even if the operator hangs up.
    let action = tokio::spawn(async move {
        let response = next.run(request).await;
        operator.audit(response.status());
        response
    });
    action.await.map_err(|_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the action failed; see the log"))
}
