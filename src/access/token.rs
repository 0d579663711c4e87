//! Bearer tokens: their signature, their lifetime, and the claims that a caller must have.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation};
use serde_json::Value;

use crate::config::Jwt;
use crate::keys::KeySet;
use crate::units::Timestamp;

/// The longest token that is read.
const MAX_TOKEN: usize = 16 << 10;

/// The longest subject, as in OpenID Connect. It is stored with every task.
const MAX_SUBJECT: usize = 255;

/// A token that has been read but not verified: all that it says may be false.
pub(super) struct Unverified<'a> {
    text: &'a [u8],
    kid: Option<String>,
    algorithm: Algorithm,
    pub claims: Claims,
}

/// A token whose signature is good.
pub(super) struct Token {
    pub subject: String,
    pub expires: Timestamp,
    /// The thumbprint of the key that signed it.
    pub signer: String,
    pub claims: Claims,
}

/// A token's payload.
#[derive(Clone)]
pub(super) struct Claims(Value);

impl<'a> Unverified<'a> {
    /// `None` unless `text` is a JWT with an asymmetric signature.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let token = Some(text).filter(|text| text.len() <= MAX_TOKEN)?;
        let token = jsonwebtoken::dangerous::insecure_decode(token).ok()?;
        let (kid, algorithm) = (token.header.kid, token.header.alg);
        (algorithm.family() != AlgorithmFamily::Hmac).then_some(Self {
            text,
            kid,
            algorithm,
            claims: Claims(token.claims),
        })
    }

    /// Whether `keys` has the key that the token names.
    pub fn is_known_to(&self, keys: &KeySet) -> bool {
        keys.matching(self.kid.as_deref(), self.algorithm).next().is_some()
    }

    /// Checks the signature and the lifetime. [`Claims::meet`] judges the rest.
    pub fn verify(&self, keys: &KeySet) -> Result<Token, &'static str> {
        const EXPIRED: &str = "the token has expired";
        let mut rules = Validation::new(self.algorithm);
        (rules.validate_nbf, rules.validate_aud) = (true, false);
        let mut refusal = "the token is not signed by a key of its issuer";
        for key in keys.matching(self.kid.as_deref(), self.algorithm) {
            let Err(error) = jsonwebtoken::decode::<serde::de::IgnoredAny>(self.text, &key.key, &rules) else {
                // The library's minute of leeway suits `nbf`, but nothing may outlive `exp`.
                let expires = self.claims.expires().filter(|at| *at > Timestamp::now()).ok_or(EXPIRED)?;
                let subject = self.claims.subject().ok_or("the token needs a `sub` of up to 255 plain characters")?;
                let (signer, claims) = (key.thumbprint.clone(), self.claims.clone());
                return Ok(Token { subject: subject.into(), expires, signer, claims });
            };
            refusal = match error.kind() {
                ErrorKind::ExpiredSignature => EXPIRED,
                ErrorKind::ImmatureSignature => "the token is not valid yet",
                ErrorKind::MissingRequiredClaim(_) => "the token has no `exp`",
                ErrorKind::InvalidClaimFormat(_) => "the token's `exp` or `nbf` is not a time",
                _ => refusal,
            };
        }
        Err(refusal)
    }
}

impl Claims {
    /// Whether the token says that it comes from the issuer of `wanted`.
    pub fn name_issuer(&self, wanted: &Jwt) -> bool {
        self.0["iss"] == wanted.issuer
    }

    /// Checks the issuer, audience, scopes and claims.
    pub fn meet(&self, wanted: &Jwt) -> Result<(), &'static str> {
        if !self.name_issuer(wanted) || !values(&self.0["aud"]).any(|audience| *audience == wanted.audience) {
            Err("the token is meant for another audience")
        } else if !wanted.scopes.iter().all(|wanted| self.scopes().any(|scope| scope == wanted)) {
            Err("the token lacks a required scope")
        } else if !wanted.claims.iter().all(|(name, wanted)| self.has(name, wanted)) {
            Err("the token lacks a required claim")
        } else {
            Ok(())
        }
    }

    fn has(&self, name: &str, wanted: &Value) -> bool {
        values(wanted).all(|wanted| values(&self.0[name]).any(|value| value == wanted))
    }

    fn scopes(&self) -> impl Iterator<Item = &str> {
        values(&self.0["scope"]).chain(values(&self.0["scp"])).filter_map(Value::as_str).flat_map(str::split_whitespace)
    }

    /// Some providers name a machine by `client_id` alone.
    fn subject(&self) -> Option<&str> {
        let subject = self.0.get("sub").unwrap_or(&self.0["client_id"]).as_str()?;
        ((1..=MAX_SUBJECT).contains(&subject.len()) && !subject.contains(char::is_control)).then_some(subject)
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(Timestamp((self.0["exp"].as_f64()? * 1000.0) as i64))
    }
}

/// The items of a list, or the value itself.
fn values(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}
