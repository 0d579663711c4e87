//! The gateway's own key, which signs cards and tokens and encrypts what the store must not read.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::{Sha256, sha256};
use crate::a2a::Text;

/// A P-256 key pair. Cheap to clone.
#[derive(Clone)]
pub struct GatewayKey(Arc<Inner>);

struct Inner {
    pair: EcdsaKeyPair,
    sealing: RandomizedNonceKey,
    fingerprinting: hmac::Key,
    kid: String,
    jwks: Value,
}

impl GatewayKey {
    /// Reads the key at `path`, first making one that only its owner can read if there is none.
    pub fn load_or_create(path: &Path) -> Result<Self> {
        let shown = path.display();
        if !path.exists() {
            publish(path, &new_pem()?).with_context(|| format!("cannot create the signing key {shown}"))?;
        }
        let pem = fs::read(path).with_context(|| format!("cannot read the signing key {shown}"))?;
        Self::from_pem(&pem).with_context(|| format!("cannot use the signing key {shown}"))
    }

    /// Reads a P-256 private key in PKCS #8 or SEC1 form.
    fn from_pem(pem: &[u8]) -> Result<Self> {
        let pair = PrivateKeyDer::from_pem_slice(pem)
            .ok()
            .and_then(|der| EcdsaKeyPair::from_private_key_der(&ES256, der.secret_der()).ok())
            .context("expected an unencrypted P-256 private key in PEM form")?;

        let mut sealing = [0; 32];
        let secret = Salt::new(HKDF_SHA256, b"a2a-gateway").extract(pair.private_key().as_be_bytes()?.as_ref());
        secret.expand(&[b"seal"], &AES_256_GCM)?.fill(&mut sealing)?;
        let fingerprinting = secret.expand(&[b"fingerprint"], hmac::HMAC_SHA256)?.into();

        // An uncompressed point: a tag byte, then x and y.
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let (x, y) = (URL_SAFE_NO_PAD.encode(x), URL_SAFE_NO_PAD.encode(y));
        // The RFC 7638 thumbprint, so that replicas agree on the id.
        let members = json!({"crv": "P-256", "kty": "EC", "x": x, "y": y});
        let kid = URL_SAFE_NO_PAD.encode(sha256(members.to_string().as_bytes()));
        let jwks = json!({"keys": [
            {"kty": "EC", "crv": "P-256", "x": x, "y": y, "kid": kid, "use": "sig", "alg": "ES256"}
        ]});
        let sealing = RandomizedNonceKey::new(&AES_256_GCM, &sealing)?;
        Ok(Self(Arc::new(Inner { pair, sealing, fingerprinting, kid, jwks })))
    }

    /// The public key as a JSON Web Key Set.
    pub fn jwks(&self) -> &Value {
        &self.0.jwks
    }

    /// The key's id in [`Self::jwks`].
    pub fn kid(&self) -> &str {
        &self.0.kid
    }

    /// The ES256 signature of a JWS signing input.
    pub fn sign(&self, signing_input: &[u8]) -> Vec<u8> {
        let signature = self.0.pair.sign(&SystemRandom::new(), signing_input);
        signature.expect("a valid P-256 key signs any message").as_ref().to_vec()
    }

    /// A signed JWT that carries `claims`.
    pub fn mint(&self, claims: &Value) -> String {
        let header = json!({"alg": "ES256", "typ": "JWT", "kid": self.kid()});
        let [header, claims] = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        let input = format!("{header}.{claims}");
        let signature = URL_SAFE_NO_PAD.encode(self.sign(input.as_bytes()));
        format!("{input}.{signature}")
    }

    /// A keyed digest of `bytes`, so that nobody without this key can test a guess against it.
    pub(crate) fn fingerprint(&self, bytes: &[u8]) -> Sha256 {
        sha256(hmac::sign(&self.0.fingerprinting, bytes).as_ref())
    }

    /// Encrypts `plain` with AES-256-GCM under a key derived from this one.
    pub fn seal(&self, plain: &[u8]) -> Text {
        let mut sealed = plain.to_vec();
        let nonce = self.0.sealing.seal_in_place_append_tag(Aad::empty(), &mut sealed);
        sealed.extend_from_slice(nonce.expect("AES-GCM takes any length in memory").as_ref());
        URL_SAFE_NO_PAD.encode(sealed).into()
    }

    /// Decrypts what [`Self::seal`] made.
    pub fn open(&self, sealed: &str) -> Result<Vec<u8>> {
        let open = || {
            let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
            let (body, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            Some(self.0.sealing.open_in_place(nonce, Aad::empty(), body).ok()?.to_vec())
        };
        open().ok_or_else(|| anyhow!("the stored secret is damaged, or server.signing_key changed"))
    }
}

impl std::fmt::Debug for GatewayKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GatewayKey").field("kid", &self.kid()).finish_non_exhaustive()
    }
}

fn new_pem() -> Result<String> {
    let der = EcdsaKeyPair::generate(&ES256)?.to_pkcs8v1()?;
    let lines: Vec<_> = der.as_ref().chunks(48).map(|line| STANDARD.encode(line)).collect();
    Ok(format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", lines.join("\n")))
}

/// Creates `path` atomically with its whole content. If replicas start together, the first one's key is kept.
fn publish(path: &Path, pem: &str) -> io::Result<()> {
    let draft = path.with_extension(format!("{:016x}.tmp", fastrand::u64(..)));
    let linked = write_private(&draft, pem).and_then(|()| fs::hard_link(&draft, path));
    let removed = fs::remove_file(&draft);
    match linked {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => removed,
    }
}

/// Writes a new file that only its owner can read, and syncs it. Fails if the file exists.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::KeySet;

    fn fresh() -> GatewayKey {
        GatewayKey::from_pem(new_pem().unwrap().as_bytes()).unwrap()
    }

    #[test]
    fn replicas_that_start_together_share_one_private_key() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key.pem");
        let kids = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| GatewayKey::load_or_create(&path).unwrap()))
                .map(|thread| thread.join().unwrap().kid().to_owned())
        });
        assert!(kids.iter().all(|kid| *kid == kids[0]));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o777, 0o600);
    }

    #[test]
    fn a_minted_token_verifies_against_the_published_keys_alone() {
        let key = fresh();
        let token = key.mint(&json!({"sub": "acme"}));
        let (input, signature) = token.rsplit_once('.').unwrap();
        let verifies = |against: &GatewayKey| {
            let set = KeySet::parse(against.jwks().to_string().as_bytes()).unwrap();
            set.matching(None, jsonwebtoken::Algorithm::ES256).any(|key| key.verifies(input.as_bytes(), signature))
        };
        assert!(verifies(&key));
        assert!(!verifies(&fresh()));
    }

    #[test]
    fn only_the_same_key_opens_an_intact_seal() {
        let key = fresh();
        let sealed = key.seal(b"hunter2");
        assert_eq!(key.open(&sealed).unwrap(), b"hunter2");
        assert_ne!(key.seal(b"hunter2"), sealed);
        assert!(fresh().open(&sealed).is_err());
        for damaged in ["", "!", &sealed[4..], &sealed[..sealed.len() - 4]] {
            assert!(key.open(damaged).is_err());
        }
    }
}
