//! The header with which the gateway authenticates to an agent.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use quick_cache::sync::Cache;
use serde_json::json;
use tokio::time::Instant;

use super::oauth::OAuth;
use crate::a2a::{Failure, Text};
use crate::config::{Auth, Config};
use crate::egress;
use crate::keys::GatewayKey;
use crate::units::Timestamp;

/// The subject of calls that the gateway makes for itself, and the issuer when it has no public URL.
const GATEWAY: &str = env!("CARGO_PKG_NAME");
/// How many principals' minted tokens are kept, per agent.
const MINTED_TOKENS: usize = 4096;

pub(super) enum Credentials {
    Fixed(HeaderName, HeaderValue),
    OAuth(Box<OAuth>),
    Minted(Box<Minter>),
}

impl Credentials {
    pub fn new(
        agent: &str,
        auth: &Auth,
        config: &Config,
        egress: &egress::Client,
        key: Option<GatewayKey>,
    ) -> Result<Self, &'static str> {
        const UNFIT: &str = "the credential cannot go in an HTTP header";
        Ok(match auth {
            Auth::Bearer(token) => Self::Fixed(AUTHORIZATION, bearer(token.expose()).ok_or(UNFIT)?),
            Auth::ApiKey(key) => Self::Fixed(key.header.clone(), egress::sensitive(key.value.expose()).ok_or(UNFIT)?),
            Auth::Oauth2(settings) => Self::OAuth(Box::new(OAuth::new((**settings).clone(), egress.clone()))),
            Auth::Jwt(settings) => Self::Minted(Box::new(Minter {
                key: key.ok_or("minting tokens needs the gateway's signing key")?,
                issuer: config
                    .server
                    .public_url
                    .as_ref()
                    .map_or(GATEWAY, |url| url.as_str().trim_end_matches('/'))
                    .into(),
                audience: settings.audience.as_deref().unwrap_or(agent).into(),
                lifetime: settings.lifetime,
                tokens: Cache::new(MINTED_TOKENS),
            })),
        })
    }

    pub fn header(&self) -> HeaderName {
        match self {
            Self::Fixed(name, _) => name.clone(),
            Self::OAuth(_) | Self::Minted(_) => AUTHORIZATION,
        }
    }

    /// The header's value for a call on behalf of `principal`.
    pub async fn value(&self, principal: Option<&str>) -> Result<HeaderValue, Failure> {
        match self {
            Self::Fixed(_, value) => Ok(value.clone()),
            Self::OAuth(oauth) => oauth.token(None).await,
            Self::Minted(minter) => minter.token(principal.unwrap_or(GATEWAY)),
        }
    }

    /// Another value to try after a 401, if there can be one.
    pub async fn replace(&self, refused: &HeaderValue) -> Result<Option<HeaderValue>, Failure> {
        match self {
            Self::OAuth(oauth) => oauth.token(Some(refused)).await.map(Some),
            Self::Fixed(..) | Self::Minted(_) => Ok(None),
        }
    }
}

/// Signs tokens that name the original caller. Each is reused for half of its life.
pub(super) struct Minter {
    key: GatewayKey,
    issuer: Text,
    audience: Text,
    lifetime: Duration,
    tokens: Cache<String, (HeaderValue, Instant)>,
}

impl Minter {
    fn token(&self, subject: &str) -> Result<HeaderValue, Failure> {
        if let Some((token, _)) = self.tokens.get(subject).filter(|(_, minted)| minted.elapsed() < self.lifetime / 2) {
            return Ok(token);
        }
        let now = Timestamp::now();
        let (iat, exp) = (now.0 / 1000, ((now + self.lifetime).0 / 1000).saturating_add(1));
        let claims = json!({"iss": self.issuer, "sub": subject, "aud": self.audience, "iat": iat, "exp": exp});
        let token = bearer(&self.key.mint(&claims)).ok_or_else(|| Failure::not_sent("no token could be minted"))?;
        self.tokens.insert(subject.to_owned(), (token.clone(), Instant::now()));
        Ok(token)
    }
}

pub(super) fn bearer(token: &str) -> Option<HeaderValue> {
    egress::sensitive(&format!("Bearer {token}"))
}
