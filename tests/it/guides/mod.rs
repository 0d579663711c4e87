//! Runs the commands of the guides and of the runbook, as they are written there.

mod commands;

use std::net::SocketAddr;
use std::path::Path;

use a2a_gateway::internals::a2a::TaskState;
use a2a_gateway::internals::samples::partners;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::support::*;

/// The code blocks of a page as one script: `sh` blocks as they are, and a `toml` block as `gateway.toml`.
fn script_of(page: &str) -> String {
    let blocks = page.split("```").skip(1).step_by(2).map(|block| match block.split_once('\n').unwrap() {
        ("sh", commands) => commands.to_owned(),
        ("toml", config) => format!("cat > gateway.toml <<'END'\n{config}END\n"),
        (language, _) => panic!("a {language} block would go untested"),
    });
    blocks.collect()
}

/// Runs `script` in an empty directory with the binary on the path. Every command has to succeed.
async fn follow(script: &str, variables: &[(&str, &str)]) -> String {
    let dir = TempDir::new().unwrap();
    let binary = Path::new(env!("CARGO_BIN_EXE_a2a-gateway")).parent().unwrap();
    let path = format!("{}:{}", binary.display(), std::env::var("PATH").unwrap());
    let script = format!("trap '[ -z \"${{!:-}}\" ] || {{ kill $!; wait; }}' EXIT\n{script}");
    let mut shell = Command::new("bash");
    shell.args(["-eux", "-c", &script]).current_dir(&dir).env_clear().env("PATH", path).kill_on_drop(true);
    let Output { code, stdout, stderr } = run(shell.envs(variables.iter().copied())).await;
    assert_eq!(code, 0, "{stdout}\n{stderr}");
    stdout
}

/// A port for a gateway to listen on later, and a guard. On Linux, a socket that is only bound
/// lets it do so, and meanwhile keeps the port from every other test.
fn reserve_port() -> (SocketAddr, Option<TcpSocket>) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (socket.local_addr().unwrap(), cfg!(target_os = "linux").then_some(socket))
}

/// Like [`follow`], with free ports in place of the two that the guide names.
async fn follow_guide(page: &str, variables: &[(&str, &str)]) -> String {
    let mut script = script_of(page);
    let mut reserved = Vec::new();
    for named in ["127.0.0.1:8080", "127.0.0.1:9090"] {
        let (addr, guard) = reserve_port();
        script = script.replace(named, &addr.to_string());
        reserved.push(guard);
    }
    follow(&script, variables).await
}

#[tokio::test]
async fn a_partner_can_call_our_agent() {
    let agent = Agent::echo("billing").run().await;
    let page = include_str!("../../../docs/guides/expose-an-agent.md");
    let printed = follow_guide(page, &[("AGENT_URL", agent.url())]).await;
    assert_eq!(agent.tasks()[0].output(), "Invoice order 42");
    for shown in ["/agents/billing", "Invoice order 42", "completed", "acme is suspended", "acme is active"] {
        assert!(printed.contains(shown), "{shown} is missing from:\n{printed}");
    }
}

#[tokio::test]
async fn we_can_call_a_partners_agent() {
    let supplier = partners::orders().bearer("from-the-supplier").run().await;
    let page = include_str!("../../../docs/guides/call-a-partner.md");
    let printed = follow_guide(page, &[("AGENT_URL", supplier.url()), ("SUPPLIER_TOKEN", "from-the-supplier")]).await;
    assert!(printed.contains("SHOE-TRAIL-43") && !printed.contains(partners::PAYMENT_TOKEN), "{printed}");
    assert_eq!(supplier.messages().len(), 1, "verify starts no work");
}

#[tokio::test]
async fn the_runbook_works() {
    const ACME: &str = "acme-key-0123456789abcdef";
    let agent = Agent::holding("billing").run().await;
    let caller = format!("callers.acme = {{ api_key = '{ACME}', agents = ['billing'] }}");
    let gateway = Setup::new().agent_with(&agent, "refresh = '1s'").toml(&caller).start().await;
    let (ours, acme) = (gateway.client("billing"), gateway.client("billing").bearer(ACME));
    let (stuck, flood) = (ours.start("stuck").await, acme.start("flood").await);
    ours.wait_for(&stuck.id, TaskState::Working).await;
    agent.edit_card(|card| card["description"] = "Now with refunds".into());
    let held = gateway.admin_until("/admin/agents/billing", |agent| agent["standing"] == "held").await;

    let variables = [
        ("A2A_ADMIN_URL", &*gateway.admin_url("")),
        ("A2A_ADMIN_TOKEN", ADMIN_TOKEN),
        ("TASK", &stuck.id),
        ("DIGEST", held["held"]["digest"].as_str().unwrap()),
    ];
    let printed = follow(&script_of(include_str!("../../../docs/operations.md")), &variables).await;
    for shown in ["is canceled", "billing is quarantined", "Now with refunds", variables[3].1, "Tasks erased: 1"] {
        assert!(printed.contains(shown), "{shown} is missing from:\n{printed}");
    }
    acme.wait_for(&flood.id, TaskState::Canceled).await;
    assert!(ours.try_get(&stuck.id).await.is_err());
    assert_eq!(gateway.admin_get("/admin/agents/billing").await["standing"], "active");
}
