//! What a client certificate says about its holder.

use x509_parser::extensions::GeneralName;

use crate::config::Mtls;
use crate::keys::{Sha256, sha256};
use crate::units::Timestamp;

/// A certificate whose chain TLS has verified.
pub(super) struct Certificate {
    names: Vec<String>,
    fingerprint: Sha256,
    pub expires: Timestamp,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let names = match certificate.subject_alternative_name().ok()? {
            Some(extension) => (extension.value.general_names.iter())
                .filter_map(|name| match name {
                    GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
                    GeneralName::URI(name) | GeneralName::RFC822Name(name) => Some((*name).into()),
                    _ => None,
                })
                .collect(),
            None => (certificate.subject().iter_common_name())
                .filter_map(|name| name.as_str().ok().map(Into::into))
                .collect(),
        };
        let expires = Timestamp(certificate.validity().not_after.timestamp().saturating_mul(1000));
        Some(Self { names, fingerprint: sha256(der), expires })
    }

    pub fn meets(&self, wanted: &Mtls) -> bool {
        (wanted.names.is_empty() || wanted.names.iter().any(|name| self.names.contains(name)))
            && (wanted.sha256.is_empty() || wanted.sha256.contains(&self.fingerprint))
    }
}
