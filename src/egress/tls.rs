//! TLS settings for outbound connections: the system's roots, a private CA, a client certificate.

use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use crate::config::AgentTls;

/// Read on the first TLS connection, so that a gateway that makes none never pays for them.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

static STANDARD: LazyLock<Result<Tls, String>> = LazyLock::new(|| Tls::new(&AgentTls::default()));

/// Whom a client trusts, and what it shows of itself.
#[derive(Clone)]
pub struct Tls {
    anonymous: Arc<ClientConfig>,
    identity: Option<Arc<SingleCertAndKey>>,
    sessions: Resumption,
}

impl Tls {
    /// An agent's settings: its CA beside the system's roots, and our certificate if it asks for one.
    pub fn new(settings: &AgentTls) -> Result<Self, String> {
        let mut roots = SYSTEM_ROOTS.clone();
        if let Some(ca) = &settings.ca {
            roots.extend(ca.roots()?.roots);
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let anonymous = builder.map_err(|error| error.to_string())?.with_root_certificates(roots).with_no_client_auth();
        let identity = settings.cert.as_ref().zip(settings.key.as_ref()).map(|(cert, key)| cert.certified_by(key));
        let identity = identity.transpose()?.map(|key| Arc::new(key.into()));
        Ok(Self { anonymous: Arc::new(anonymous), identity, sessions: Resumption::default() })
    }

    /// The system's roots, and no client certificate.
    pub(super) fn standard() -> Option<&'static Self> {
        STANDARD.as_ref().ok()
    }

    /// It also forgets sessions, since resuming one would bring the certificate back.
    pub(super) fn without_identity(&self) -> Self {
        Self { anonymous: Arc::clone(&self.anonymous), identity: None, sessions: Resumption::default() }
    }

    /// The settings for one connection.
    pub(super) fn config(&self, http2: bool) -> Arc<ClientConfig> {
        let mut config = ClientConfig::clone(&self.anonymous);
        config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
        config.resumption = self.sessions.clone();
        if let Some(identity) = self.identity.clone() {
            config.client_auth_cert_resolver = identity;
        }
        Arc::new(config)
    }
}
