//! TLS for the listeners, with certificates that change while they run.

use std::io;
use std::sync::Arc;

use anyhow::Error;
use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Peer;
use crate::config::Tls;

/// Accepts TLS 1.2 and 1.3 connections for HTTP/2 and HTTP/1.1. Clones share their certificates.
#[derive(Clone)]
pub struct Acceptor(Arc<ArcSwap<ServerConfig>>);

impl Acceptor {
    /// An acceptor with these certificates.
    pub fn new(settings: &Tls) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(ArcSwap::new(server_config(settings)?))))
    }

    /// Uses these certificates from the next connection on. Open ones are left alone.
    pub fn reload(&self, settings: &Tls) -> anyhow::Result<()> {
        self.0.store(server_config(settings)?);
        Ok(())
    }

    /// Performs the TLS handshake. It has no timeout: the calling code sets one.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<(TlsStream<TcpStream>, Peer)> {
        let addr = tcp.peer_addr()?;
        let stream = TlsAcceptor::from(self.0.load_full()).accept(tcp).await.inspect_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            if let Some(cause @ rustls::Error::InvalidCertificate(_)) = cause {
                super::audit::stranger(addr, &cause.to_string());
            }
        })?;
        let chain = stream.get_ref().1.peer_certificates();
        let certificate = chain.and_then(<[_]>::first).map(|leaf| leaf.as_ref().into());
        Ok((stream, Peer { addr, certificate }))
    }
}

fn server_config(settings: &Tls) -> anyhow::Result<Arc<ServerConfig>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = match &settings.client_ca {
        // Client certificates are optional: there are other credentials, and reading a card needs none.
        Some(ca) => {
            WebPkiClientVerifier::builder_with_provider(ca.roots().map_err(Error::msg)?.into(), provider.clone())
                .allow_unauthenticated()
                .build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let identity = settings.cert.certified_by(&settings.key).map_err(Error::msg)?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config.into())
}
