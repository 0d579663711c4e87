//! An agent's settings as the store keeps them, so that a task can be finished without the config.
//!
//! Files are inlined and their paths left out, so replicas with the same settings write the same bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::{Agent, AgentTls, Auth, Breaker, File, HeaderKey, MintedJwt, Mode, OAuth2};
use crate::a2a::Text;
use crate::trust::Contract;
use crate::units::{Amount, Span};
use crate::views::{Path, View};

/// The settings that a task keeps from its start to its end.
#[derive(Serialize, Deserialize)]
pub(crate) struct TaskSettings {
    forward_headers: Vec<String>,
    mode: Mode,
    start_timeout: Duration,
    deadline: Duration,
    input_timeout: Duration,
    idempotent: bool,
    cost: Amount,
    usage_path: Option<Path>,
    view: Option<View>,
    request_view: Option<View>,
    skills: BTreeMap<Text, StoredContract>,
}

/// The settings that belong to an address. A task uses the latest ones for its address.
#[derive(Serialize, Deserialize)]
pub(crate) struct ConnectionSettings {
    url: Option<Url>,
    card: Option<String>,
    endpoint: Option<Url>,
    auth: Option<StoredAuth>,
    ca: Option<String>,
    cert: Option<String>,
    key: Option<String>,
    trusted_keys: Option<String>,
    probe_every: Option<Duration>,
    concurrency: usize,
    queue: usize,
    breaker_failures: u32,
    breaker_cooldown: Duration,
}

#[derive(Serialize, Deserialize)]
struct StoredContract {
    schema: Option<serde_json::Value>,
    max_latency: Option<Span>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredAuth {
    Bearer(String),
    ApiKey { header: String, value: String },
    Oauth2 { token_url: Url, client_id: String, secret: String, scopes: Vec<String>, params: BTreeMap<String, String> },
    Jwt { audience: String, lifetime: Duration },
}

impl Agent {
    /// What is stored of the agent called `name`.
    pub(crate) fn to_stored(&self, name: &str) -> (TaskSettings, ConnectionSettings) {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            url,
            card,
            endpoint,
            auth,
            tls: AgentTls { ca, cert, key },
            forward_headers,
            trusted_keys,
            probe_every,
            mode,
            start_timeout,
            deadline,
            input_timeout,
            idempotent,
            concurrency,
            queue,
            breaker,
            cost,
            usage_path,
            view,
            request_view,
            skills,
            internal: _,
            refresh: _,
            card_changes: _,
            probe_security: _,
            tolerance: _,
        } = self;
        let task = TaskSettings {
            forward_headers: forward_headers.iter().map(ToString::to_string).collect(),
            mode: *mode,
            start_timeout: *start_timeout,
            deadline: *deadline,
            input_timeout: *input_timeout,
            idempotent: *idempotent,
            cost: *cost,
            usage_path: usage_path.clone(),
            view: view.clone(),
            request_view: request_view.clone(),
            skills: skills.iter().map(|(id, contract)| (id.clone(), StoredContract::of(contract))).collect(),
        };
        let text = |file: &Option<File>| file.as_ref().map(|file| file.text.expose().to_owned());
        let connection = ConnectionSettings {
            url: url.clone(),
            card: text(card),
            endpoint: endpoint.clone(),
            auth: auth.as_ref().map(|auth| StoredAuth::of(auth, name)),
            ca: text(ca),
            cert: text(cert),
            key: text(key),
            trusted_keys: text(trusted_keys),
            probe_every: *probe_every,
            concurrency: *concurrency,
            queue: *queue,
            breaker_failures: breaker.failures,
            breaker_cooldown: breaker.cooldown,
        };
        (task, connection)
    }
}

impl ConnectionSettings {
    /// The settings by which the gateway proves who it is.
    pub(crate) fn credential(&self) -> impl Serialize {
        (&self.auth, &self.cert)
    }

    /// An agent with these settings, and the defaults for the rest.
    pub(crate) fn restore(self) -> anyhow::Result<Agent> {
        let file = |text: Option<String>| text.map(|text| File { path: "a stored file".into(), text: (*text).into() });
        Ok(Agent {
            url: self.url,
            card: file(self.card),
            endpoint: self.endpoint,
            auth: self.auth.map(StoredAuth::restore).transpose()?,
            tls: AgentTls { ca: file(self.ca), cert: file(self.cert), key: file(self.key) },
            trusted_keys: file(self.trusted_keys),
            probe_every: self.probe_every,
            concurrency: self.concurrency,
            queue: self.queue,
            breaker: Breaker { failures: self.breaker_failures, cooldown: self.breaker_cooldown },
            ..Agent::default()
        })
    }
}

impl TaskSettings {
    /// `agent` with these settings in place of its own.
    pub(crate) fn restore(self, agent: Agent) -> anyhow::Result<Agent> {
        let skills = self.skills.into_iter().map(|(id, contract)| Ok((id, Arc::new(contract.restore()?))));
        Ok(Agent {
            forward_headers: self.forward_headers.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            mode: self.mode,
            start_timeout: self.start_timeout,
            deadline: self.deadline,
            input_timeout: self.input_timeout,
            idempotent: self.idempotent,
            cost: self.cost,
            usage_path: self.usage_path,
            view: self.view,
            request_view: self.request_view,
            skills: skills.collect::<anyhow::Result<_>>()?,
            ..agent
        })
    }
}

impl StoredContract {
    /// Probes are left out: no caller's task needs them.
    fn of(contract: &Contract) -> Self {
        Self { schema: contract.schema().cloned(), max_latency: contract.max_latency }
    }

    fn restore(self) -> anyhow::Result<Contract> {
        let mut contract = Contract::default();
        contract.max_latency = self.max_latency;
        if let Some(schema) = self.schema {
            contract.output_schema = Some("a stored schema".into());
            contract.load(|_| Ok(schema.to_string())).map_err(anyhow::Error::msg)?;
        }
        Ok(contract)
    }
}

impl StoredAuth {
    fn of(auth: &Auth, agent: &str) -> Self {
        match auth {
            Auth::Bearer(token) => Self::Bearer(token.expose().into()),
            Auth::ApiKey(key) => Self::ApiKey { header: key.header.to_string(), value: key.value.expose().into() },
            Auth::Oauth2(oauth) => {
                let OAuth2 { token_url, client_id, client_secret, scopes, params } = OAuth2::clone(oauth);
                Self::Oauth2 { token_url, client_id, secret: client_secret.expose().into(), scopes, params }
            }
            Auth::Jwt(jwt) => {
                Self::Jwt { audience: jwt.audience.as_deref().unwrap_or(agent).into(), lifetime: jwt.lifetime }
            }
        }
    }

    fn restore(self) -> anyhow::Result<Auth> {
        Ok(match self {
            Self::Bearer(token) => Auth::Bearer((*token).into()),
            Self::ApiKey { header, value } => {
                Auth::ApiKey(HeaderKey { header: header.parse()?, value: (*value).into() })
            }
            Self::Oauth2 { token_url, client_id, secret, scopes, params } => {
                Auth::Oauth2(Box::new(OAuth2 { token_url, client_id, client_secret: (*secret).into(), scopes, params }))
            }
            Self::Jwt { audience, lifetime } => Auth::Jwt(MintedJwt { audience: Some(audience), lifetime }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::a2a::Json;
    use crate::config::Config;

    #[test]
    fn stored_settings_come_back_as_they_were() {
        for auth in [
            "bearer = 't'",
            "api_key = { header = 'x-key', value = 'k' }",
            "oauth2 = { token_url = 'https://id.example', client_id = 'c', client_secret = 's', scopes = ['x'] }",
            "jwt = { audience = 'partner', lifetime = '1m' }",
        ] {
            let text = format!(
                "[agents.a]
                 url = 'https://a.example'
                 endpoint = 'https://a.example/rpc?key=1'
                 auth = {{ {auth} }}
                 forward_headers = ['x-user']
                 mode = 'poll'
                 deadline = '90s 5ms'
                 idempotent = true
                 concurrency = 3
                 cost = 0.02
                 usage_path = '$.usage.cost'
                 view = {{ keep = ['$.items[*].id'], questions = true }}
                 request_view = {{ text = true }}
                 skills.s.max_latency = '2s'"
            );
            let agent = Config::parse(&text, ".".as_ref()).unwrap().agents["a"].clone();
            let (task, connection): (TaskSettings, ConnectionSettings) =
                Json::of(&agent.to_stored("a")).parse().unwrap();
            assert_eq!(task.restore(connection.restore().unwrap()).unwrap(), *agent);
        }
    }
}
