//! The gateway as anyone sees it: A2A on one port, the admin API on the other.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::a2a::{Event, GetTask, Message, Part, Request, Role, Task, sse};

/// The longest that any call, or any wait for a result, may take.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_EVENT: usize = 1 << 20;

pub(super) struct Api {
    pub url: String,
    pub admin_url: String,
    pub api_key: String,
    pub admin_token: String,
    http: reqwest::Client,
}

pub(super) fn text_message(text: &str) -> Message {
    Message::new(Role::User, vec![Part::text(text)])
}

impl Api {
    pub fn new(addr: SocketAddr, admin_addr: SocketAddr, api_key: String, admin_token: String) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
        Ok(Self {
            url: format!("http://{addr}"),
            admin_url: format!("http://{admin_addr}"),
            api_key,
            admin_token,
            http,
        })
    }

    /// Sends `message`, and waits until its task ends or asks back.
    pub async fn send(&self, agent: &str, message: Message) -> anyhow::Result<Task> {
        match result(&self.post(agent, Request::Send(message.into())).await?.bytes().await?)? {
            Event::Task(task) => Ok(task),
            _ => bail!("{agent} did not answer with a task"),
        }
    }

    pub async fn get(&self, agent: &str, id: &str) -> anyhow::Result<Task> {
        let call = Request::GetTask(GetTask { id: id.into(), ..GetTask::default() });
        result(&self.post(agent, call).await?.bytes().await?)
    }

    /// Sends `message`, and gives each event to `show` as it comes.
    pub async fn stream(
        &self,
        agent: &str,
        message: Message,
        mut show: impl FnMut(Event) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut response = self.post(agent, Request::SendStreaming(message.into())).await?;
        let mut parser = sse::Parser::new(MAX_EVENT);
        while let Some(mut chunk) = response.chunk().await? {
            while let Some(frame) = parser.read(&mut chunk)? {
                show(result(&frame.data)?)?;
            }
        }
        Ok(())
    }

    /// Reads `path` of the admin API until it succeeds and `find` finds something in it.
    pub async fn admin<T>(&self, path: &str, find: impl Fn(Value) -> Option<T>) -> anyhow::Result<T> {
        let polling = async {
            loop {
                let request = self.http.get(format!("{}{path}", self.admin_url)).bearer_auth(&self.admin_token);
                let response = request.send().await?;
                if response.status().is_success()
                    && let Some(found) = find(response.json().await.unwrap_or_default())
                {
                    return Ok(found);
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, polling).await.with_context(|| format!("{path} never showed what it should"))?
    }

    async fn post(&self, agent: &str, call: Request) -> anyhow::Result<reqwest::Response> {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": call.operation().name(), "params": call});
        let request = self.http.post(format!("{}/agents/{agent}", self.url)).bearer_auth(&self.api_key);
        Ok(request.header("a2a-version", "1.0").json(&body).send().await?.error_for_status()?)
    }
}

fn result<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Response<T> {
        result: Option<T>,
        #[serde(default)]
        error: Value,
    }
    let Response { result, error } = serde_json::from_slice(json)?;
    result.with_context(|| format!("the gateway answered {error}"))
}
