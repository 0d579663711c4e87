//! The credentials that callers show: an API key, an RS256 token, and a certificate for TLS.

use std::path::Path;

use anyhow::Result;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::json;
use tempfile::TempDir;

pub const API_KEY: &str = "benchmark-caller-key-0123456789abcdef";
pub const ADMIN_TOKEN: &str = "benchmark-admin-token-0123456789abcdef";
pub const ISSUER: &str = "https://issuer.example";
pub const AUDIENCE: &str = "benchmark";

/// A token, and a directory with `jwks.json`, `cert.pem` and `key.pem`.
pub struct Identity {
    pub token: String,
    files: TempDir,
}

impl Identity {
    pub fn new() -> Result<Self> {
        let files = TempDir::new()?;
        let key = KeyPair::generate(KeySize::Rsa2048)?;
        let [n, e] = [key.public_key().modulus(), key.public_key().exponent()]
            .map(|number| BASE64.encode(number.big_endian_without_leading_zero()));
        let jwk = json!({"kty": "RSA", "use": "sig", "alg": "RS256", "kid": "1", "n": n, "e": e});
        std::fs::write(files.path().join("jwks.json"), json!({"keys": [jwk]}).to_string())?;

        let header = json!({"typ": "JWT", "alg": "RS256", "kid": "1"});
        let expiry = jsonwebtoken::get_current_timestamp() + 24 * 3600;
        let claims = json!({"iss": ISSUER, "aud": AUDIENCE, "sub": "load", "exp": expiry});
        let signed = [header, claims].map(|json| BASE64.encode(json.to_string())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;

        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        std::fs::write(files.path().join("cert.pem"), tls.cert.pem())?;
        std::fs::write(files.path().join("key.pem"), tls.signing_key.serialize_pem())?;
        Ok(Self { token: format!("{signed}.{}", BASE64.encode(signature)), files })
    }

    pub fn directory(&self) -> &Path {
        self.files.path()
    }

    /// The path of one of the files, quoted for TOML or YAML.
    pub fn file(&self, name: &str) -> String {
        json!(self.directory().join(name)).to_string()
    }
}
