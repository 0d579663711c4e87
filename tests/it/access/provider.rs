//! An OpenID provider on loopback, and the keys that sign its tokens.

use std::sync::Arc;

use a2a_gateway::internals::access::tls::Acceptor;
use a2a_gateway::internals::server::Listener;
use a2a_gateway::internals::units::Timestamp;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Provider {
    pub issuer: String,
    state: Arc<Mutex<Published>>,
    _server: AbortOnDropHandle<()>,
}

/// What a provider serves.
pub struct Published {
    pub discovery: Value,
    /// With none, it answers 500.
    pub keys: Option<Vec<Value>>,
    pub fetches: usize,
}

impl Provider {
    pub async fn start(key: &Key, tls: Option<Acceptor>) -> Self {
        type Shared = State<Arc<Mutex<Published>>>;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), tls).await.unwrap();
        let issuer = format!("{scheme}://{}", listener.local_addr());
        let discovery = json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")});
        let state = Arc::new(Mutex::new(Published { discovery, keys: Some(vec![key.jwk.clone()]), fetches: 0 }));
        let keys = async |State(state): Shared| {
            let mut state = state.lock();
            state.fetches += 1;
            state.keys.as_ref().map(|keys| Json(json!({"keys": keys}))).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(async |state: Shared| Json(state.lock().discovery.clone())))
            .route("/keys", get(keys))
            .with_state(state.clone());
        let server = tokio::spawn(listener.serve(routes, CancellationToken::new()));
        Self { issuer, state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn published(&self) -> MutexGuard<'_, Published> {
        self.state.lock()
    }

    /// The caller `name`, granted every agent, with `more` keys for its `jwt` table.
    pub fn caller(&self, name: &str, more: &str) -> String {
        format!(
            "[callers.{name}]\nagents = ['*']\n[callers.{name}.jwt]\nissuer = '{}'\naudience = 'gateway'\n{more}",
            self.issuer
        )
    }

    /// Good claims, after `changes`, in which null removes one.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({"iss": self.issuer, "aud": "gateway", "sub": "ada", "exp": in_seconds(3600)});
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }
}

pub fn in_seconds(seconds: i64) -> i64 {
    Timestamp::now().0 / 1000 + seconds
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes)
}

type Sign = dyn Fn(&[u8]) -> Vec<u8> + Send + Sync;

/// A signing key. It shares no code with the gateway's verifier.
pub struct Key {
    pub jwk: Value,
    alg: &'static str,
    sign: Box<Sign>,
}

impl Key {
    pub fn es256(kid: &str) -> Self {
        let pair = EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let jwk = json!({"kid": kid, "kty": "EC", "crv": "P-256", "x": base64url(x), "y": base64url(y)});
        let sign = move |input: &[u8]| pair.sign(&SystemRandom::new(), input).unwrap().as_ref().to_vec();
        Self { jwk, alg: "ES256", sign: Box::new(sign) }
    }

    pub fn eddsa(kid: &str) -> Self {
        let pair = Ed25519KeyPair::generate().unwrap();
        let jwk = json!({"kid": kid, "kty": "OKP", "crv": "Ed25519", "x": base64url(pair.public_key())});
        Self { jwk, alg: "EdDSA", sign: Box::new(move |input| pair.sign(input).as_ref().to_vec()) }
    }

    pub fn rs256(kid: &str) -> Self {
        let pair = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let PublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
        let jwk = json!({"kid": kid, "kty": "RSA", "use": "sig", "n": base64url(n), "e": base64url(e)});
        let sign = move |input: &[u8]| {
            let mut signed = vec![0; pair.public_modulus_len()];
            pair.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), input, &mut signed).unwrap();
            signed
        };
        Self { jwk, alg: "RS256", sign: Box::new(sign) }
    }

    /// A shared secret, which the gateway must never accept.
    pub fn hs256(kid: &str) -> Self {
        let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"published secret");
        let jwk = json!({"kid": kid, "kty": "oct", "alg": "HS256", "k": base64url("published secret")});
        Self { jwk, alg: "HS256", sign: Box::new(move |input| aws_lc_rs::hmac::sign(&key, input).as_ref().to_vec()) }
    }

    pub fn token(&self, claims: &Value) -> String {
        self.token_with(&json!({"alg": self.alg, "kid": self.jwk["kid"]}), claims)
    }

    pub fn token_with(&self, header: &Value, claims: &Value) -> String {
        let input = format!("{}.{}", base64url(header.to_string()), base64url(claims.to_string()));
        format!("{input}.{}", base64url((self.sign)(input.as_bytes())))
    }
}
