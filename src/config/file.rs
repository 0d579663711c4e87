//! Files that the config names: certificates, keys and cards.

use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::CertifiedKey;

use super::Secret;
use super::field::FromConfigString;
use crate::keys::KeySet;

/// A file as it was when the config was loaded, so two configs differ if it changed between them.
#[derive(Debug, Clone, PartialEq)]
pub struct File {
    /// Where it is.
    pub path: PathBuf,
    pub(super) text: Secret,
}

impl File {
    /// What it holds.
    pub fn bytes(&self) -> &[u8] {
        self.text.expose().as_bytes()
    }

    /// Its PEM certificates, in order. There is at least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        (CertificateDer::pem_slice_iter(self.bytes()).collect::<Result<Vec<_>, _>>().ok())
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| self.fault("holds no PEM certificate"))
    }

    /// Its PEM certificates, as authorities to trust.
    pub fn roots(&self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            let added = roots.add(certificate);
            added.map_err(|error| self.fault(&format!("holds a bad certificate: {error}")))?;
        }
        Ok(roots)
    }

    /// Its PEM private key.
    fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        PrivateKeyDer::from_pem_slice(self.bytes()).map_err(|_| self.fault("holds no unencrypted PEM private key"))
    }

    /// Its certificate chain, with the private key in `key` that must belong to it.
    pub fn certified_by(&self, key: &File) -> Result<CertifiedKey, String> {
        let provider = aws_lc_rs::default_provider();
        CertifiedKey::from_der(self.certificates()?, key.private_key()?, &provider)
            .map_err(|error| key.fault(&format!("is not a usable key for {}: {error}", self.path.display())))
    }

    /// Its JSON Web Key Set. There is at least one key.
    pub fn key_set(&self) -> Result<KeySet, String> {
        match KeySet::parse(self.bytes()) {
            Ok(set) if set.keys().is_empty() => Err(self.fault("holds no RSA, P-256, P-384 or Ed25519 signing key")),
            parsed => parsed.map_err(|cause| self.fault(&format!("is {cause}"))),
        }
    }

    fn fault(&self, cause: &str) -> String {
        format!("{} {cause}", self.path.display())
    }
}

impl FromConfigString for File {
    const EXPECTED: &str = PathBuf::EXPECTED;

    fn read(text: &str) -> Option<Self> {
        Some(Self { path: PathBuf::read(text)?, text: Secret::default() })
    }
}
