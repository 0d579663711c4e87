//! Public keys from a JSON Web Key Set, each pinned to one asymmetric algorithm.

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

/// The signing keys of one party.
#[derive(Debug, Clone, Default)]
pub struct KeySet(Vec<PublicKey>);

/// A key that verifies signatures of one algorithm.
#[derive(Debug, Clone)]
pub struct PublicKey {
    /// The id that its owner gave it.
    pub kid: Option<String>,
    /// Its RFC 7638 thumbprint, which changes if the key does.
    pub thumbprint: String,
    /// The only algorithm that it may be used with.
    pub algorithm: Algorithm,
    /// The key itself.
    pub key: DecodingKey,
}

impl KeySet {
    /// Reads a key set or a single key. Keys for encryption, symmetric keys and unknown kinds are
    /// left out, because identity providers publish them side by side with the ones we need.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let document: Value = serde_json::from_slice(json).map_err(|error| format!("not JSON: {error}"))?;
        let keys = match &document["keys"] {
            Value::Array(keys) => keys.as_slice(),
            _ if document["kty"].is_string() => std::slice::from_ref(&document),
            _ => return Err("not a JSON Web Key Set: it has no `keys` list".into()),
        };
        Ok(Self(keys.iter().filter_map(PublicKey::from_jwk).collect()))
    }

    /// Every key.
    pub fn keys(&self) -> &[PublicKey] {
        &self.0
    }

    /// The keys that may have made a signature whose header says `kid` and `alg`.
    pub fn matching(&self, kid: Option<&str>, alg: Algorithm) -> impl Iterator<Item = &PublicKey> {
        self.0.iter().filter(move |key| {
            key.algorithm == alg && (kid.is_none() || key.kid.is_none() || key.kid.as_deref() == kid)
        })
    }
}

impl PublicKey {
    fn from_jwk(json: &Value) -> Option<Self> {
        let jwk: Jwk = serde::Deserialize::deserialize(json).ok()?;
        let common = &jwk.common;
        let signs = matches!(common.public_key_use, None | Some(PublicKeyUse::Signature))
            && (common.key_operations.as_ref()).is_none_or(|ops| ops.contains(&KeyOperations::Verify));
        let implied = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => Algorithm::RS256,
            AlgorithmParameters::EllipticCurve(key) => match key.curve {
                EllipticCurve::P256 => Algorithm::ES256,
                EllipticCurve::P384 => Algorithm::ES384,
                _ => return None,
            },
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => Algorithm::EdDSA,
            _ => return None,
        };
        let algorithm = common.key_algorithm.map_or(Ok(implied), Algorithm::try_from).ok()?;
        (signs && algorithm.family() == implied.family()).then_some(Self {
            kid: common.key_id.clone(),
            thumbprint: jwk.thumbprint(ThumbprintHash::SHA256).ok()?,
            algorithm,
            key: DecodingKey::from_jwk(&jwk).ok()?,
        })
    }

    /// Whether `signature`, in base64url, is this key's signature of `signing_input`.
    pub fn verifies(&self, signing_input: &[u8], signature: &str) -> bool {
        jsonwebtoken::crypto::verify(signature, signing_input, &self.key, self.algorithm).unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keeps_only_asymmetric_signing_keys_and_pins_their_algorithm() {
        let keys = json!({"keys": [
            {"kid": "plain", "kty": "RSA", "n": "AQAB", "e": "AQAB"},
            {"kid": "pss", "kty": "RSA", "n": "AQAB", "e": "AQAB", "alg": "PS256"},
            {"kid": "confused", "kty": "RSA", "n": "AQAB", "e": "AQAB", "alg": "HS256"},
            {"kid": "encrypts", "kty": "RSA", "n": "AQAB", "e": "AQAB", "use": "enc"},
            {"kid": "shared", "kty": "oct", "k": "AQAB", "alg": "HS256"},
            {"kid": "future", "kty": "AKP", "alg": "ML-DSA-44"},
            7,
        ]});
        let set = KeySet::parse(keys.to_string().as_bytes()).unwrap();
        let kept: Vec<_> = set.keys().iter().map(|key| key.kid.as_deref().unwrap()).collect();
        assert_eq!(kept, ["plain", "pss"]);
        assert_eq!(set.matching(Some("plain"), Algorithm::RS256).count(), 1);
        for alg in [Algorithm::PS256, Algorithm::HS256] {
            assert_eq!(set.matching(Some("plain"), alg).count(), 0, "{alg:?}");
        }
    }

    #[test]
    fn says_why_a_document_is_no_key_set() {
        assert!(KeySet::parse(b"<html>").unwrap_err().contains("not JSON"));
        assert!(KeySet::parse(b"[]").unwrap_err().contains("no `keys`"));
    }
}
