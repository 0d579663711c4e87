//! TLS settings for outbound connections: the system's roots, a private CA, a client certificate.

use std::sync::{Arc, LazyLock};

use rustls::client::WantsClientCert;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

use crate::config::AgentTls;

/// Read on the first TLS connection, so that a gateway that makes none never pays for them.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

static STANDARD: LazyLock<Result<Tls, rustls::Error>> =
    LazyLock::new(|| Ok(Tls::offering(builder(SYSTEM_ROOTS.clone())?.with_no_client_auth())));

/// Whom a client trusts, and what it shows of itself.
#[derive(Clone)]
pub struct Tls {
    http1: Arc<ClientConfig>,
    http2: Arc<ClientConfig>,
}

impl Tls {
    /// An agent's settings: its CA beside the system's roots, and our certificate if it asks for one.
    pub fn new(settings: &AgentTls) -> Result<Self, String> {
        let mut roots = SYSTEM_ROOTS.clone();
        if let Some(ca) = &settings.ca {
            roots.extend(ca.roots()?.roots);
        }
        let builder = builder(roots).map_err(|error| error.to_string())?;
        Ok(Self::offering(match settings.cert.as_ref().zip(settings.key.as_ref()) {
            Some((cert, key)) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(cert.certified_by(key)?)))
            }
            None => builder.with_no_client_auth(),
        }))
    }

    /// The system's roots, and no client certificate.
    pub(super) fn standard() -> Result<&'static Self, rustls::Error> {
        STANDARD.as_ref().map_err(Clone::clone)
    }

    pub(super) fn config(&self, http2: bool) -> Arc<ClientConfig> {
        Arc::clone(if http2 { &self.http2 } else { &self.http1 })
    }

    fn offering(config: ClientConfig) -> Self {
        let with_alpn = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(config)
        };
        Self { http1: with_alpn(b"http/1.1"), http2: with_alpn(b"h2") }
    }
}

fn builder(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}
