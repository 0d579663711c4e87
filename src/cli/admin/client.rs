//! Finds the admin listener, and calls it.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::{Method, StatusCode};
use reqwest::{Certificate, RequestBuilder, Response};
use serde::Serialize;
use serde_json::Value;
use url::Url;

use crate::cli::text::printable_json;
use crate::config::{Config, local_url};

const DEFAULT_CONFIG: &str = "gateway.toml";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For reads. An action takes as long as the agents that it waits for.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// For a call that has no parameters.
pub(super) const NO_QUERY: &[(&str, &str)] = &[];

/// The gateway could not be reached, or did not take the token.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unasked(pub String);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub(super) struct Connection {
    /// The admin listener [default: the config's, or http://127.0.0.1:9090]
    #[arg(long, global = true, value_name = "URL", env = "A2A_ADMIN_URL")]
    admin_url: Option<Url>,
    /// The admin token, or the read-only one [default: the config's]
    #[arg(long, global = true, value_name = "TOKEN", env = "A2A_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Take the address and the token from this config [default: gateway.toml, if neither is given]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Trust only the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print the API's JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Connection {
    pub fn open(self) -> Result<Admin> {
        // A config that nobody named must not lend its token to another gateway.
        let unguided = self.admin_url.is_none() && self.token.is_none();
        let nearby = Some(Path::new(DEFAULT_CONFIG)).filter(|path| unguided && path.exists());
        let needed: &[_] = match self.token {
            Some(_) => &["admin.listen"],
            None => &["admin.listen", "admin.token", "admin.read_token"],
        };
        let load = |path| Config::load_without_secrets(path, needed);
        let settings = self.config.as_deref().or(nearby).map(load).transpose()?.unwrap_or_default().admin;
        let url = self.admin_url.map_or_else(|| local_url(settings.listen, settings.tls.as_ref()), Ok)?;
        let token = self.token.or_else(|| Some(settings.token.or(settings.read_token)?.expose().to_owned()));
        let token = token.context("there is no admin token: set A2A_ADMIN_TOKEN, or name a --config that has one")?;

        let mut http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        match (url.scheme(), self.ca) {
            ("http", _) => http = http.tls_certs_only([]),
            ("https", Some(ca)) => {
                let pem = std::fs::read(&ca).with_context(|| format!("cannot read {}", ca.display()))?;
                http = http.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
            }
            ("https", None) => {}
            _ => bail!("--admin-url has to start with http:// or https://"),
        }
        Ok(Admin { http: http.connect_timeout(CONNECT_TIMEOUT).build()?, url, token, json: self.json })
    }
}

/// The admin API of one gateway.
pub struct Admin {
    http: reqwest::Client,
    url: Url,
    token: String,
    json: bool,
}

/// What the API answered.
pub(super) struct Answer {
    /// As written, so that the numbers in payloads stay exact.
    pub text: String,
    pub value: Value,
}

impl Answer {
    pub fn read(text: String) -> Result<Self> {
        let value = serde_json::from_str(&text).map_err(|_| Unasked("the answer is not JSON".into()))?;
        Ok(Self { text, value })
    }
}

impl Admin {
    /// Reads `/admin/` and then these path segments.
    pub(super) async fn get(&self, path: &[&str], query: &(impl Serialize + ?Sized)) -> Result<Answer> {
        self.answer(self.request(Method::GET, path).query(query).timeout(READ_TIMEOUT)).await
    }

    pub(super) async fn act(&self, method: Method, path: &[&str], query: &(impl Serialize + ?Sized)) -> Result<Answer> {
        self.answer(self.request(method, path).query(query)).await
    }

    /// Prints the answer: its JSON if that was asked for, and otherwise what `for_people` makes of it.
    pub(super) fn print(&self, answer: &Answer, for_people: impl FnOnce(&Value) -> String) -> Result<()> {
        let text = if self.json { printable_json(&answer.text).into_owned() } else { for_people(&answer.value) };
        Ok(writeln!(stdout(), "{text}")?)
    }

    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("admin").extend(path);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }

    /// Sends `request`, and turns a refusal into an error with the API's own words.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<Value>().await.unwrap_or_default()["error"].as_str() {
            Some(cause) if status == StatusCode::UNAUTHORIZED => Err(Unasked(cause.into()).into()),
            Some(cause) => Err(anyhow!("{cause}")),
            None => Err(Unasked(format!("{} answered {status}; is it the admin listener?", self.origin())).into()),
        }
    }

    async fn answer(&self, request: RequestBuilder) -> Result<Answer> {
        Answer::read(self.send(request).await?.text().await.map_err(|error| self.unreachable(error))?)
    }

    fn unreachable(&self, error: reqwest::Error) -> Unasked {
        Unasked(format!("cannot reach {}: {}", self.origin(), anyhow!(error.without_url()).root_cause()))
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}
