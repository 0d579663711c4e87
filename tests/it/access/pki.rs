//! A certificate authority for one test.

use a2a_gateway::internals::keys::sha256;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM form.
pub struct Leaf {
    pub cert: String,
    pub key: String,
    /// As `openssl x509 -fingerprint -sha256` prints it.
    pub fingerprint: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, uuid::Uuid::new_v4().to_string());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for a host name, an IP address or a URI.
    pub fn issue(&self, name: &str) -> Leaf {
        self.issue_with(|params| {
            params.subject_alt_names = vec![match name.parse() {
                Ok(ip) => SanType::IpAddress(ip),
                Err(_) if name.contains("://") => SanType::URI(name.try_into().unwrap()),
                Err(_) => SanType::DnsName(name.try_into().unwrap()),
            }];
        })
    }

    pub fn issue_with(&self, edit: impl FnOnce(&mut CertificateParams)) -> Leaf {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        edit(&mut params);
        let cert = params.signed_by(&key, &self.0).unwrap();
        let fingerprint = sha256(cert.der()).map(|byte| format!("{byte:02X}")).join(":");
        Leaf { cert: cert.pem(), key: key.serialize_pem(), fingerprint }
    }

    /// A client that trusts this authority alone, and shows `identity`.
    pub fn client(&self, identity: Option<&Leaf>) -> reqwest::Client {
        let root = reqwest::Certificate::from_pem(self.pem().as_bytes()).unwrap();
        let mut builder = reqwest::Client::builder().no_proxy().tls_certs_only([root]);
        if let Some(Leaf { cert, key, .. }) = identity {
            builder = builder.identity(reqwest::Identity::from_pem(format!("{cert}{key}").as_bytes()).unwrap());
        }
        builder.build().unwrap()
    }
}
