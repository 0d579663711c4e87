//! `demo`: sample partner agents and a gateway on loopback, and a tour of what the gateway does.

mod api;
mod site;
mod tour;

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::api::{Api, text_message};
use self::site::Site;

/// Run sample agents behind a gateway, and show it at work
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Exit after the tour, with status 1 if a step went wrong
    #[arg(long)]
    once: bool,
}

/// Gives the tour, then stays up until it is interrupted.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let site = Site::open().await?;
    // A signal is the normal end of the demo, but cuts a single tour short.
    let signalled = if args.once { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    let outcome = tokio::select! {
        outcome = show(&site.api, args.once) => outcome.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => Ok(signalled),
        _ = terminate.recv() => Ok(signalled),
    };
    site.close().await;
    outcome
}

async fn show(api: &Api, once: bool) -> anyhow::Result<()> {
    tour::give(api).await?;
    if !once {
        print_invitation(api)?;
        writeln!(stdout(), "\nA few sample tasks keep flowing. Ctrl-C stops the demo and removes its data.")?;
        keep_busy(api).await;
    }
    Ok(())
}

fn print_invitation(Api { url, admin_url, api_key, admin_token, .. }: &Api) -> std::io::Result<()> {
    let call = |agent, method, text: &str| {
        // With the same id, a second try would be a repeat, and only give the first task again.
        let message = json!({"messageId": "try-'$RANDOM'", "role": "ROLE_USER", "parts": [{"text": text}]});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}});
        let headers =
            format!("-H 'Authorization: Bearer {api_key}' -H 'A2A-Version: 1.0' -H 'Content-Type: application/json'");
        format!("curl -sN {url}/agents/{agent} {headers} -d '{body}'")
    };
    let program = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
    let vote = call("refund-vote", "SendMessage", "Is order 7 refundable?");
    let invoice = call("billing", "SendStreamingMessage", "Invoice order 7");
    writeln!(
        stdout(),
        "\nTry it yourself\n\
         \n  # Read a card\n  curl -s {url}/agents/billing/.well-known/agent-card.json\n\
         \n  # Stream a task\n  {invoice}\n\
         \n  # Call a vote\n  {vote}\n\
         \n  # List the latest tasks\n  curl -s '{admin_url}/admin/tasks?limit=5' -H 'Authorization: Bearer {admin_token}'\n\
         \n  # Or use the command line\n  {program} agents list --admin-url {admin_url} --token {admin_token}\n\
         \nConsole: {admin_url}/#token={admin_token}"
    )
}

/// Sends a mix of tasks for ever, so that the console has something to show.
async fn keep_busy(api: &Api) {
    const ERRANDS: [(&str, &str); 4] = [
        ("billing", "Invoice order"),
        ("orders", "Look up order"),
        ("refund-vote", "Judge the refund of order"),
        ("courier", "Track order"),
    ];
    for (count, (agent, request)) in ERRANDS.iter().cycle().enumerate() {
        // Now and then the number is left out, so that some tasks ask back or are rejected.
        let text = if count % 23 == 0 { request.to_string() } else { format!("{request} {}", fastrand::u32(1..1000)) };
        // Someone at the console may have suspended the caller, or quarantined the agent.
        let _ = api.send(agent, text_message(&text)).await;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(300..1200))).await;
    }
}
