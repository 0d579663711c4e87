//! Serves one example flow, with a sample agent at each address that its file names.
//!
//! `cargo run --example flow -- docs/examples/voting.toml`

mod cast;

use a2a_gateway::internals::config::Config;
use a2a_gateway::internals::gateway::Gateway;
use anyhow::Context;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let file = std::env::args().nth(1).context("name an example, such as docs/examples/voting.toml")?;
    let text = std::fs::read_to_string(&file).with_context(|| format!("cannot read {file}"))?;
    let scratch = tempfile::tempdir()?;
    let config = Config::parse(&text, scratch.path())?;

    let mut agents = Vec::new();
    for (name, settings) in &config.agents {
        let agent = cast::agent(name).with_context(|| format!("there is no sample agent named {name}"))?;
        let addr = settings.url.as_ref().and_then(|url| url.socket_addrs(|| None).ok()?.pop());
        agents.push(agent.start_on(addr.with_context(|| format!("{name} needs a url"))?).await?);
    }

    let flow = config.flows.keys().next().context("the file has no flow")?.clone();
    let gateway = Gateway::start(config).await?;
    println!("Try: cargo run -- send http://{}/agents/{flow} 'your message'", gateway.addr());
    tokio::signal::ctrl_c().await?;
    gateway.stop().await;
    Ok(())
}
