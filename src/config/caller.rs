//! Who may call the gateway, how they prove it, and what they may do.

use std::collections::BTreeMap;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use wildmatch::WildMatch;

use super::field::As;
use super::{ApiKey, File, Rate};
use crate::keys::Sha256;
use crate::units::Amount;

/// A partner or one of our own agents. Any one of its credentials identifies it.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Caller {
    /// Its keys, shown as `Authorization: Bearer` or `X-API-Key`.
    #[serde(rename = "api_key", with = "As::<Vec<ApiKey>>")]
    pub api_keys: Vec<ApiKey>,
    /// The bearer tokens that identify it. Each `sub` is its own principal.
    pub jwt: Option<Jwt>,
    /// The client certificates that identify it.
    pub mtls: Option<Mtls>,
    /// The peer addresses that identify it when no credential is shown.
    #[serde(with = "As::<Vec<IpNet>>")]
    pub from: Vec<IpNet>,
    /// Whether it stands for everyone who is not otherwise identified.
    pub anonymous: bool,
    /// Whether it may call internal agents and flows.
    pub internal: bool,
    /// The agents and flows that it may call.
    #[serde(with = "As::<Vec<WildMatch>>")]
    pub agents: Vec<WildMatch>,
    /// How fast it may send requests. Default: unlimited.
    #[serde(with = "As::<Option<Rate>>")]
    pub rate: Option<Rate>,
    /// How many streams it may have open.
    pub max_streams: usize,
    /// How many unfinished tasks it may have.
    pub max_tasks: usize,
    /// What its tasks may cost in a day (UTC). Default: unlimited.
    pub budget: Option<Amount>,
    /// Whether a repeated send returns the first task. Turn it off for a client that sends the very
    /// same message, id included, to ask for new work.
    pub detect_repeats: bool,
}

impl Default for Caller {
    fn default() -> Self {
        Self {
            api_keys: Vec::new(),
            jwt: None,
            mtls: None,
            from: Vec::new(),
            anonymous: false,
            internal: false,
            agents: Vec::new(),
            rate: None,
            max_streams: 10_000,
            max_tasks: 100_000,
            budget: None,
            detect_repeats: true,
        }
    }
}

impl Caller {
    /// Whether its grants reach `agent`, which may be `internal`.
    pub fn reaches(&self, agent: &str, internal: bool) -> bool {
        (agent == super::BUILT_IN || self.agents.iter().any(|grant| grant.matches(agent)))
            && (self.internal || !internal)
    }
}

/// The tokens of an identity provider.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    /// The token's `iss`. With neither `jwks_url` nor `jwks_file`, OpenID discovery starts here.
    #[serde(with = "As::<String>")]
    pub issuer: String,
    /// What the token's `aud` must name.
    #[serde(with = "As::<String>")]
    pub audience: String,
    /// Where the provider publishes its keys.
    #[serde(default, with = "As::<Option<Url>>")]
    pub jwks_url: Option<Url>,
    /// A file with the provider's keys.
    #[serde(default, with = "As::<Option<File>>")]
    pub jwks_file: Option<File>,
    /// The authorities that may sign the provider's certificate, in PEM form. They add to the system's.
    #[serde(default, with = "As::<Option<File>>")]
    pub ca: Option<File>,
    /// How often published keys are fetched again.
    #[serde(default = "Jwt::default_refresh", with = "As::<Duration>")]
    pub refresh: Duration,
    /// Where callers get tokens. It goes into published cards.
    #[serde(default, with = "As::<Option<Url>>")]
    pub token_url: Option<Url>,
    /// Scopes that the token must all have, in `scope` or `scp`.
    #[serde(default, with = "As::<Vec<String>>")]
    pub scopes: Vec<String>,
    /// Claims that the token must have. A claim that is a list must contain the value.
    #[serde(default)]
    pub claims: BTreeMap<String, serde_json::Value>,
}

impl Jwt {
    fn default_refresh() -> Duration {
        Duration::from_mins(5)
    }

    /// The issuer's OpenID configuration, if that is how its keys are found.
    pub fn discovery_url(&self) -> Option<Url> {
        if self.jwks_url.is_some() || self.jwks_file.is_some() {
            return None;
        }
        let issuer = self.issuer.trim_end_matches('/');
        super::field::FromConfigString::read(&format!("{issuer}/.well-known/openid-configuration"))
    }
}

/// Client certificates signed by `server.tls.client_ca`. Where both keys are set, both must match.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mtls {
    /// A DNS name, URI or email address that the certificate is for. One without any is known by
    /// its common name.
    #[serde(rename = "name", with = "As::<Vec<String>>")]
    pub names: Vec<String>,
    /// The certificate's SHA-256 fingerprint.
    #[serde(with = "As::<Vec<Sha256>>")]
    pub sha256: Vec<Sha256>,
}
