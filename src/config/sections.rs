//! The sections that set up the gateway itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::field::{As, Size};
use super::{BUILT_IN, File, Secret, StoreUrl};
use crate::a2a::Text;

const MIB: usize = 1 << 20;

/// The A2A listener.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// Where HTTP/1.1, HTTP/2 and gRPC are served.
    #[serde(with = "As::<SocketAddr>")]
    pub listen: SocketAddr,
    /// The address that published cards name. Default: the one listened on.
    #[serde(with = "As::<Option<Url>>")]
    pub public_url: Option<Url>,
    /// The agent that answers at `/`, and gRPC calls without a tenant.
    pub default_agent: Text,
    /// The gateway's private key. It is made on first start, and replicas share it.
    #[serde(with = "As::<PathBuf>")]
    pub signing_key: PathBuf,
    /// Serves TLS.
    pub tls: Option<Tls>,
    /// The form of published cards.
    pub cards: CardForm,
    /// How long a stop waits for work that would otherwise be lost.
    #[serde(with = "As::<Duration>")]
    pub shutdown_timeout: Duration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            public_url: None,
            default_agent: BUILT_IN.into(),
            signing_key: "gateway-key.pem".into(),
            tls: None,
            cards: CardForm::Hybrid,
            shutdown_timeout: Duration::from_mins(5),
        }
    }
}

/// The form of published cards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CardForm {
    /// With the fields of both A2A 1.0 and 0.3.
    Hybrid,
    /// With the fields of A2A 1.0 alone.
    Strict,
}

/// A listener's certificate.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM form.
    #[serde(with = "As::<File>")]
    pub cert: File,
    /// Its private key, in PEM form.
    #[serde(with = "As::<File>")]
    pub key: File,
    /// The authorities that may sign clients' certificates, in PEM form.
    #[serde(default, with = "As::<Option<File>>")]
    pub client_ca: Option<File>,
}

/// The admin listener.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    /// Where the admin API, the console, metrics and health checks are served.
    #[serde(with = "As::<SocketAddr>")]
    pub listen: SocketAddr,
    /// The bearer token that may do everything. With no token, the admin API stays shut.
    #[serde(with = "As::<Option<Secret>>")]
    pub token: Option<Secret>,
    /// A bearer token that may only look, and not at payloads.
    #[serde(with = "As::<Option<Secret>>")]
    pub read_token: Option<Secret>,
    /// Serves TLS.
    pub tls: Option<Tls>,
}

impl Default for Admin {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 9090).into();
        Self { listen, token: None, read_token: None, tls: None }
    }
}

/// The record of tasks.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    /// Where it is kept. Default: `sqlite://gateway.db`.
    #[serde(with = "As::<StoreUrl>")]
    pub url: StoreUrl,
    /// The authorities that may sign PostgreSQL's certificate, in PEM form. Default: the system's.
    #[serde(with = "As::<Option<File>>")]
    pub ca: Option<File>,
    /// How long a finished task is kept.
    #[serde(with = "As::<Duration>")]
    pub retention: Duration,
}

impl Default for Store {
    fn default() -> Self {
        let url = StoreUrl::Sqlite("gateway.db".into());
        Self { url, ca: None, retention: Duration::from_hours(30 * 24) }
    }
}

/// Outbound connections.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    /// The private ranges that webhooks may reach, by plain HTTP too.
    #[serde(with = "As::<Vec<IpNet>>")]
    pub allow: Vec<IpNet>,
    /// The URL of an HTTP proxy for outbound calls, which may hold a user name and password.
    #[serde(with = "As::<Option<Secret>>")]
    pub proxy: Option<Secret>,
    /// The host names, `.suffixes`, addresses and ranges that are dialled without the proxy.
    #[serde(with = "As::<Vec<String>>")]
    pub no_proxy: Vec<String>,
    /// In a simulation, the number of the process that makes the calls.
    #[cfg(test)]
    #[serde(skip)]
    pub(crate) simulated_process: usize,
}

/// Limits that hold for every caller and agent.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest request body.
    #[serde(with = "Size")]
    pub body: usize,
    /// How deeply JSON may nest.
    pub json_depth: usize,
    /// The largest Agent Card.
    #[serde(with = "Size")]
    pub card: usize,
    /// The largest reply or stream event from an agent.
    #[serde(with = "Size")]
    pub event: usize,
    /// The most that one task may hold.
    #[serde(with = "Size")]
    pub task: usize,
    /// How long a client may take to send a request's headers.
    #[serde(with = "As::<Duration>")]
    pub header_timeout: Duration,
    /// How long a client may take to send a request's body.
    #[serde(with = "As::<Duration>")]
    pub body_timeout: Duration,
    /// How many gateways a message may pass through.
    pub hops: u32,
    /// How many new tasks may await their first commit. More get 503.
    pub admitting: usize,
    /// How many open tasks are picked up each second after a restart.
    pub recovery_rate: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: 16 * MIB,
            json_depth: 64,
            card: MIB,
            event: 32 * MIB,
            task: 64 * MIB,
            header_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(60),
            hops: 8,
            admitting: 1024,
            recovery_rate: 500,
        }
    }
}

/// Logs and traces.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// The form of log lines.
    pub log: LogFormat,
    /// The least level that is logged, or a filter such as `warn,audit=info`.
    pub level: String,
    /// The OTLP/HTTP collector that traces go to.
    #[serde(with = "As::<Option<Url>>")]
    pub otlp_endpoint: Option<Url>,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self { log: LogFormat::Text, level: "info".into(), otlp_endpoint: None }
    }
}

/// The form of log lines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}
