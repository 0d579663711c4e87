//! The arguments that name any agent, for the commands that call one directly.

use http::HeaderName;
use url::Url;

use crate::config::{self, Auth, HeaderKey};

/// An agent, and the credential to show it.
#[derive(clap::Args)]
pub(super) struct Remote {
    /// The agent's base URL, or its card's URL
    pub url: Url,
    /// Send this token as `Authorization: Bearer`
    #[arg(long, value_name = "TOKEN", env = "A2A_BEARER", hide_env_values = true)]
    bearer: Option<String>,
    /// Send this key in a header, in place of a bearer token
    #[arg(long, value_name = "KEY", env = "A2A_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The header for --api-key
    #[arg(long, value_name = "NAME", default_value = "X-API-Key")]
    api_key_header: HeaderName,
}

impl Remote {
    /// The agent as a config would describe it.
    pub fn agent(&self) -> config::Agent {
        let key = |key: &str| Auth::ApiKey(HeaderKey { header: self.api_key_header.clone(), value: key.into() });
        let bearer = || self.bearer.as_deref().map(|token| Auth::Bearer(token.into()));
        config::Agent { auth: self.api_key.as_deref().map(key).or_else(bearer), ..config::Agent::at(self.url.clone()) }
    }
}
