//! A remote agent: where it is, how we prove ourselves to it, and how far it is trusted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::field::{As, FromConfigString};
use super::{File, Secret};
use crate::a2a::Text;
use crate::trust::Contract;
use crate::units::Amount;
use crate::views::{Path, View};

/// A remote agent. Exactly one of `url` and `card` is set.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// Its base URL, or its card's own URL.
    #[serde(with = "As::<Option<Url>>")]
    pub url: Option<Url>,
    /// A file with its card.
    #[serde(with = "As::<Option<File>>")]
    pub card: Option<File>,
    /// Where calls go, whatever the card says.
    #[serde(with = "As::<Option<Url>>")]
    pub endpoint: Option<Url>,
    /// The credential for its calls and its card.
    pub auth: Option<Auth>,
    /// A private authority and a client certificate.
    pub tls: AgentTls,
    /// The caller's headers that are passed on to it.
    #[serde(with = "As::<Vec<HeaderName>>")]
    pub forward_headers: Vec<HeaderName>,
    /// A JSON Web Key Set file. The card must be signed with one of its keys.
    #[serde(with = "As::<Option<File>>")]
    pub trusted_keys: Option<File>,
    /// Whether only internal callers may call it or read its card.
    pub internal: bool,
    /// How often its card is fetched again.
    #[serde(with = "As::<Duration>")]
    pub refresh: Duration,
    /// What happens when its card changes.
    pub card_changes: CardChanges,
    /// How often it is probed, or `off`.
    #[serde(deserialize_with = "duration_or_off")]
    #[schemars(with = "String", extend("default" = "24h"))]
    pub probe_every: Option<Duration>,
    /// Whether scheduled probes include a call without credentials.
    pub probe_security: bool,
    /// The share of wrong answers that a skill may give without raising an alarm.
    pub tolerance: f64,
    /// How its tasks are followed.
    pub mode: Mode,
    /// How long to keep trying while it cannot be reached.
    #[serde(with = "As::<Duration>")]
    pub start_timeout: Duration,
    /// How long a task may take, not counting time spent waiting for the caller.
    #[serde(with = "As::<Duration>")]
    pub deadline: Duration,
    /// How long a task may wait for the caller.
    #[serde(with = "As::<Duration>")]
    pub input_timeout: Duration,
    /// Whether a message that may have arrived can be sent again.
    pub idempotent: bool,
    /// How many tasks it works on at once.
    pub concurrency: usize,
    /// How many more may wait their turn.
    pub queue: usize,
    /// When to stop calling it for a while.
    pub breaker: Breaker,
    /// What one task costs, in the unit of budgets.
    pub cost: Amount,
    /// Where a finished task reports what it really cost.
    pub usage_path: Option<Path>,
    /// What is kept of all that it returns.
    pub view: Option<View>,
    /// What is kept of all that it is sent.
    pub request_view: Option<View>,
    /// The operator's contracts for its skills, by skill id.
    pub skills: IndexMap<Text, Arc<Contract>>,
}

impl Agent {
    /// The agent at `url`, with default settings.
    pub fn at(url: Url) -> Self {
        Self { url: Some(url), ..Self::default() }
    }
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            url: None,
            card: None,
            endpoint: None,
            auth: None,
            tls: AgentTls::default(),
            forward_headers: Vec::new(),
            trusted_keys: None,
            internal: false,
            refresh: Duration::from_mins(5),
            card_changes: CardChanges::Hold,
            probe_every: Some(Duration::from_hours(24)),
            probe_security: false,
            tolerance: 0.05,
            mode: Mode::Auto,
            start_timeout: Duration::from_secs(30),
            deadline: Duration::from_hours(1),
            input_timeout: Duration::from_hours(7 * 24),
            idempotent: false,
            concurrency: 10_000,
            queue: 10_000,
            breaker: Breaker::default(),
            cost: Amount::default(),
            usage_path: None,
            view: None,
            request_view: None,
            skills: IndexMap::new(),
        }
    }
}

fn duration_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    struct Every(Option<Duration>);

    impl FromConfigString for Every {
        const EXPECTED: &str = r#"a duration such as "24h", or "off""#;

        fn read(text: &str) -> Option<Self> {
            Some(Self(if text == "off" { None } else { Some(Duration::read(text)?) }))
        }
    }

    As::<Every>::deserialize(input).map(|every| every.0)
}

/// The credential that an agent is shown.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    /// A fixed token, sent as `Authorization: Bearer`.
    Bearer(#[serde(with = "As::<Secret>")] Secret),
    /// A fixed key, sent in a header.
    ApiKey(#[schemars(with = "HeaderKeyForm")] HeaderKey),
    /// A token got with OAuth 2.0 client credentials.
    Oauth2(Box<OAuth2>),
    /// A short-lived token, signed by the gateway, that names the original caller.
    Jwt(MintedJwt),
}

/// An API key and the header that carries it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "HeaderKeyForm")]
pub struct HeaderKey {
    /// The header's name.
    pub header: HeaderName,
    /// The key.
    pub value: Secret,
}

/// A key for `X-API-Key`, or `{ header, value }`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected a key, or { header = "NAME", value = "KEY" }"#)]
enum HeaderKeyForm {
    Key(#[serde(with = "As::<Secret>")] Secret),
    Table {
        #[serde(with = "As::<HeaderName>")]
        header: HeaderName,
        #[serde(with = "As::<Secret>")]
        value: Secret,
    },
}

impl From<HeaderKeyForm> for HeaderKey {
    fn from(form: HeaderKeyForm) -> Self {
        match form {
            HeaderKeyForm::Key(value) => Self { header: HeaderName::from_static("x-api-key"), value },
            HeaderKeyForm::Table { header, value } => Self { header, value },
        }
    }
}

/// OAuth 2.0 client credentials.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    /// The token endpoint.
    #[serde(with = "As::<Url>")]
    pub token_url: Url,
    /// The client's id.
    #[serde(with = "As::<String>")]
    pub client_id: String,
    /// The client's secret.
    #[serde(with = "As::<Secret>")]
    pub client_secret: Secret,
    /// The scopes to ask for.
    #[serde(default, with = "As::<Vec<String>>")]
    pub scopes: Vec<String>,
    /// More form parameters, such as `audience`.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

/// Tokens that the gateway signs itself.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MintedJwt {
    /// The token's `aud`. Default: the agent's name.
    #[serde(with = "As::<Option<String>>")]
    pub audience: Option<String>,
    /// How long a token is valid.
    #[serde(with = "As::<Duration>")]
    pub lifetime: Duration,
}

impl Default for MintedJwt {
    fn default() -> Self {
        Self { audience: None, lifetime: Duration::from_mins(5) }
    }
}

/// TLS towards an agent. `cert` and `key` are set together or not at all.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentTls {
    /// The authorities that may sign its certificate, in PEM form. They add to the system's.
    #[serde(with = "As::<Option<File>>")]
    pub ca: Option<File>,
    /// Our client certificate chain, in PEM form.
    #[serde(with = "As::<Option<File>>")]
    pub cert: Option<File>,
    /// Its private key, in PEM form.
    #[serde(with = "As::<Option<File>>")]
    pub key: Option<File>,
}

/// What happens when a pinned card changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CardChanges {
    /// The pinned card stays in use until an operator approves the new one.
    Hold,
    /// The new card is used at once.
    Accept,
}

/// How an agent's tasks are followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// By stream where that works, else by polling.
    Auto,
    /// By polling.
    Poll,
    /// By one blocking send, for agents that keep no tasks.
    Blocking,
}

/// A circuit breaker.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Breaker {
    /// How many tasks in a row may get no usable answer before it opens.
    pub failures: u32,
    /// How long it stays open before one task is let through.
    #[serde(with = "As::<Duration>")]
    pub cooldown: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 20, cooldown: Duration::from_secs(5) }
    }
}
