//! The callers of one config, arranged to answer quickly who a credential belongs to.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use indexmap::IndexMap;
use ipnet::IpNet;
use quick_cache::sync::Cache;
use tokio::sync::watch;

use super::audit::DenialLog;
use super::certificate::Certificate;
use super::issuer::{Issuer, KeySource};
use super::limits::{OpenCount, RequestLimiter};
use super::principal::{Peer, Principal, Proof};
use super::token::Unverified;
use crate::a2a::{Error, ErrorKind, Text};
use crate::config::{ApiKey, Caller, Config};
use crate::keys::{Sha256, sha256};
use crate::units::Timestamp;

/// How many verified tokens are remembered, and how many certificates.
const CACHED_CREDENTIALS: usize = 10_000;

pub(super) struct Policy {
    pub caller_states: IndexMap<Text, CallerState, foldhash::fast::RandomState>,
    /// Every agent and flow, and whether it is internal.
    pub internal: foldhash::HashMap<Text, bool>,
    keys: foldhash::HashMap<ApiKey, Principal>,
    /// Narrowest first.
    ranges: Vec<(IpNet, Principal)>,
    anonymous: Option<Principal>,
    tokens: Cache<Sha256, Principal>,
    certificates: Cache<Arc<[u8]>, Principal>,
}

/// One caller.
pub(super) struct CallerState {
    pub settings: Arc<Caller>,
    pub limiter: Option<Arc<RequestLimiter>>,
    pub usage: Arc<Usage>,
    issuer: Option<Arc<Issuer>>,
}

/// What is counted for a caller, across reloads.
#[derive(Default)]
pub(super) struct Usage {
    pub streams: OpenCount,
    pub tasks: OpenCount,
    pub denials: DenialLog,
}

impl Policy {
    /// The policy of `config`, with the counts, rate limiters and fetched keys of `old` that still apply.
    pub fn new(config: &Config, old: Option<&Self>, changes: &watch::Sender<()>) -> anyhow::Result<Self> {
        let old_states = || old.iter().flat_map(|old| old.caller_states.values());
        let mut issuers: Vec<_> = old_states().filter_map(|caller_state| caller_state.issuer.clone()).collect();
        let mut issuer = |source: KeySource| {
            if let Some(issuer) = issuers.iter().find(|issuer| issuer.source == source) {
                return anyhow::Ok(issuer.clone());
            }
            let issuer = Issuer::start(source, changes.clone())?;
            issuers.push(issuer.clone());
            Ok(issuer)
        };
        let mut policy = Self {
            caller_states: IndexMap::default(),
            internal: config.names().map(|name| (name.into(), config.is_internal(name))).collect(),
            keys: HashMap::default(),
            ranges: Vec::new(),
            anonymous: None,
            tokens: Cache::new(CACHED_CREDENTIALS),
            certificates: Cache::new(CACHED_CREDENTIALS),
        };
        for (name, settings) in &config.callers {
            let old = old.and_then(|old| old.caller_states.get(name));
            let limiter = settings.rate.map(|rate| {
                let kept = old.and_then(|old| old.limiter.clone()).filter(|limiter| limiter.rate == rate);
                kept.unwrap_or_else(|| RequestLimiter::new(rate).into())
            });
            let usage = old.map(|old| old.usage.clone()).unwrap_or_default();
            let source = settings.jwt.as_ref().and_then(|jwt| KeySource::of(jwt, &config.egress));
            let issuer = source.map(&mut issuer).transpose()?;
            policy
                .caller_states
                .insert(name.clone(), CallerState { settings: settings.clone(), limiter, usage, issuer });

            let by = |proof| Principal::new(name, proof);
            policy.keys.extend(settings.api_keys.iter().map(|key| (*key, by(Proof::Key(*key)))));
            policy.ranges.extend(settings.from.iter().map(|range| (*range, by(Proof::Address(*range)))));
            if settings.anonymous {
                policy.anonymous = Some(by(Proof::Anonymous));
            }
        }
        policy.ranges.sort_by_key(|(range, _)| std::cmp::Reverse(range.prefix_len()));
        Ok(policy)
    }

    /// Identifies the caller. If a credential is presented, it decides: a bad one never falls back to the address.
    pub async fn identify(&self, peer: &Peer, headers: &HeaderMap) -> Result<Principal, Error> {
        let key = headers.get("x-api-key").map(|key| self.by_key(key.as_bytes()));
        if let Some(authorization) = headers.get(AUTHORIZATION) {
            // A proxy in front may use one of the two headers for itself.
            return self.by_authorization(authorization.as_bytes()).await.or_else(|error| key.flatten().ok_or(error));
        }
        match (key, &peer.certificate) {
            (Some(key), _) => key.ok_or_else(|| refusal(UNKNOWN)),
            (None, Some(der)) => {
                self.by_certificate(der).ok_or_else(|| refusal("the client certificate is no caller's"))
            }
            (None, None) => self.by_address(peer.addr.ip()).ok_or_else(|| refusal("a credential is required")),
        }
    }

    /// Whether what identified `principal`, perhaps under an earlier config, still does.
    pub fn still_accepts(&self, principal: &Principal) -> bool {
        let Some(caller_state) = self.caller_states.get(&principal.owner().caller) else { return false };
        let settings = &caller_state.settings;
        self.is_current(principal)
            && match principal.proof() {
                Proof::Key(key) => settings.api_keys.contains(key),
                Proof::Token(token) => settings.jwt.as_ref().is_some_and(|jwt| token.claims.meet(jwt).is_ok()),
                Proof::Certificate(shown) => settings.mtls.as_ref().is_some_and(|mtls| shown.meets(mtls)),
                Proof::Address(range) => settings.from.iter().any(|allowed| allowed.contains(range)),
                Proof::Anonymous => settings.anonymous,
                Proof::TaskRecord => true,
            }
    }

    /// The part of [`Self::still_accepts`] that can change while the config does not.
    fn is_current(&self, principal: &Principal) -> bool {
        let issuer = || self.caller_states.get(&principal.owner().caller)?.issuer.as_ref();
        principal.expires().is_none_or(|at| at > Timestamp::now())
            && !matches!(principal.proof(), Proof::Token(token) if issuer().is_none_or(|issuer| issuer.has_withdrawn(&token.signer)))
    }

    fn by_key(&self, key: &[u8]) -> Option<Principal> {
        self.keys.get(&ApiKey(sha256(key))).cloned()
    }

    async fn by_authorization(&self, value: &[u8]) -> Result<Principal, Error> {
        let bearer = match value.split_at_checked("Bearer ".len()) {
            Some((scheme, bearer)) if scheme.eq_ignore_ascii_case(b"Bearer ") => bearer.trim_ascii(),
            _ => return Err(refusal("expected `Authorization: Bearer` with a key or token")),
        };
        let digest = sha256(bearer);
        let remembered = || self.tokens.get(&digest).filter(|principal| self.is_current(principal));
        if let Some(principal) = self.keys.get(&ApiKey(digest)).cloned().or_else(remembered) {
            return Ok(principal);
        }
        // Boxed, to keep this future small in the common case.
        let principal = Box::pin(self.by_token(bearer)).await?;
        self.tokens.insert(digest, principal.clone());
        Ok(principal)
    }

    /// The first caller, in file order, whose issuer signed the token and whose claims it has.
    async fn by_token(&self, text: &[u8]) -> Result<Principal, Error> {
        let token = Unverified::parse(text).ok_or_else(|| refusal(UNKNOWN))?;
        let mut error = refusal("the token's issuer is not known");
        let mut candidate = false;
        for (name, caller_state) in &self.caller_states {
            let (Some(wanted), Some(issuer)) = (&caller_state.settings.jwt, &caller_state.issuer) else { continue };
            match token.claims.meet(wanted) {
                Ok(()) => candidate = true,
                Err(cause) => {
                    if !candidate && token.claims.name_issuer(wanted) {
                        error = refusal(cause);
                    }
                    continue;
                }
            }
            let Some(keys) = issuer.keys_for(&token).await else {
                let error = Error::new(ErrorKind::Unavailable, "the keys of the token's issuer cannot be fetched");
                return Err(error.retry_after(super::issuer::PAUSE));
            };
            match token.verify(&keys) {
                Ok(token) => return Ok(Principal::new(name, Proof::Token(token))),
                Err(cause) => error = refusal(cause),
            }
        }
        Err(error)
    }

    fn by_certificate(&self, der: &Arc<[u8]>) -> Option<Principal> {
        let identify = || {
            let shown = Certificate::parse(der)?;
            let fits =
                |caller_state: &CallerState| caller_state.settings.mtls.as_ref().is_some_and(|mtls| shown.meets(mtls));
            let (name, _) = self.caller_states.iter().find(|(_, caller_state)| fits(caller_state))?;
            Some(Principal::new(name, Proof::Certificate(shown)))
        };
        let principal = self.certificates.get_or_insert_with(der, || identify().ok_or(()));
        principal.ok().filter(|principal| self.is_current(principal))
    }

    fn by_address(&self, ip: IpAddr) -> Option<Principal> {
        // A listener on `[::]` sees IPv4 peers as mapped addresses.
        let ip = ip.to_canonical();
        let ranged = self.ranges.iter().find(|(range, _)| range.contains(&ip));
        ranged.map(|(_, principal)| principal).or(self.anonymous.as_ref()).cloned()
    }
}

const UNKNOWN: &str = "the key or token is not known";

fn refusal(cause: &str) -> Error {
    Error::new(ErrorKind::Unauthenticated, cause)
}
