//! Who is calling, and the credential that proved it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::certificate::Certificate;
use super::token::Token;
use crate::a2a::Text;
use crate::config::ApiKey;
use crate::tasks::Owner;
use crate::units::Timestamp;

/// The other end of a connection.
#[derive(Debug, Clone)]
pub struct Peer {
    /// The address that it connected from. Headers such as `X-Forwarded-For` never change it.
    pub addr: SocketAddr,
    /// The client certificate that TLS verified, in DER form.
    pub certificate: Option<Arc<[u8]>>,
}

/// An authenticated caller. Cheap to clone.
#[derive(Clone)]
pub struct Principal(Arc<(Owner, Proof)>);

/// What identified a principal, kept so that an open stream can be judged by a later config.
pub(super) enum Proof {
    Key(ApiKey),
    Token(Token),
    Certificate(Certificate),
    Address(IpNet),
    Anonymous,
    /// It owns a task on record.
    TaskRecord,
}

impl Principal {
    pub(super) fn new(caller: &Text, proof: Proof) -> Self {
        let principal = match &proof {
            // A caller's name has no colon, so no subject can pose as another caller's.
            Proof::Token(token) => format!("{caller}:{}", token.subject).into(),
            _ => caller.clone(),
        };
        let anonymous = matches!(proof, Proof::Anonymous);
        Self(Arc::new((Owner { caller: caller.clone(), principal, anonymous }, proof)))
    }

    pub(super) fn recorded(owner: &Owner) -> Self {
        Self(Arc::new((owner.clone(), Proof::TaskRecord)))
    }

    /// The owner of the tasks that it makes.
    pub fn owner(&self) -> &Owner {
        &self.0.0
    }

    pub(super) fn proof(&self) -> &Proof {
        &self.0.1
    }

    /// When its credential stops being valid.
    pub(super) fn expires(&self) -> Option<Timestamp> {
        match self.proof() {
            Proof::Token(token) => Some(token.expires),
            Proof::Certificate(certificate) => Some(certificate.expires),
            _ => None,
        }
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Principal").field(&self.owner().principal).finish()
    }
}
