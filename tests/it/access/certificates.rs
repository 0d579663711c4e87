//! TLS on both listeners, and callers known by their certificates.

use a2a_gateway::internals::a2a::{ErrorKind, TaskState};
use a2a_gateway::internals::config::Config;
use rcgen::DnType;

use super::pki::{Authority, Leaf};
use super::{caller_of, ending};
use crate::support::*;

fn serving(setup: Setup, leaf: &Leaf) -> Setup {
    setup
        .file("cert.pem", &leaf.cert)
        .file("key.pem", &leaf.key)
        .toml("server.tls = { cert = 'cert.pem', key = 'key.pem' }")
}

fn mutual(authority: &Authority, agent: &Running) -> Setup {
    let setup = serving(Setup::new().agent(agent), &authority.issue("127.0.0.1"));
    setup.file("ca.pem", authority.pem()).toml("server.tls.client_ca = 'ca.pem'")
}

#[tokio::test]
async fn both_listeners_speak_only_tls_and_renew_certificates_under_an_open_stream() {
    let (old, new, agent) = (Authority::new(), Authority::new(), Agent::holding("slow").run().await);
    let setup = serving(Setup::new().agent(&agent), &old.issue("127.0.0.1"));
    let mut gateway = setup.toml("admin.tls = { cert = 'cert.pem', key = 'key.pem' }").start().await;
    let urls = [gateway.admin_url("/readyz"), gateway.url("/agents/slow/.well-known/agent-card.json")];
    let answers = async |authority: &Authority, url: &str| {
        authority.client(None).get(url).send().await.is_ok_and(|response| response.status() == 200)
    };
    for url in &urls {
        eventually("an answer over TLS", async || answers(&old, url).await.then_some(())).await;
        assert!(http().get(url.replace("https", "http")).send().await.is_err());
    }
    let mut streams = Vec::new();
    for dialect in Dialect::ALL {
        let mut events = gateway.client("slow").dialect(dialect).through(old.client(None)).stream("hold").await;
        events.until(TaskState::Working).await;
        streams.push(events);
    }

    gateway.reload(|setup| serving(setup, &new.issue("127.0.0.1"))).await;
    for url in &urls {
        assert!(answers(&new, url).await && !answers(&old, url).await, "{url}");
    }
    agent.release();
    for mut events in streams {
        assert_eq!(events.finish().await.state(), TaskState::Completed);
    }
}

#[tokio::test]
async fn a_client_certificate_identifies_a_caller() {
    let (authority, agent) = (Authority::new(), Agent::echo("echo").run().await);
    let pinned = authority.issue("pinned.example");
    let gateway = mutual(&authority, &agent)
        .toml(&format!(
            "callers.named = {{ agents = ['*'], mtls.name = ['acme.example', 'spiffe://acme/billing', 'Acme Robot'] }}
             callers.pinned = {{ agents = ['*'], mtls = {{ name = 'pinned.example', sha256 = '{}' }} }}
             callers.local = {{ agents = ['*'], from = ['127.0.0.1'] }}",
            pinned.fingerprint
        ))
        .start()
        .await;
    let showing = |leaf: Option<&Leaf>| gateway.client("echo").anonymous().through(authority.client(leaf));
    let common_name =
        |params: &mut rcgen::CertificateParams| params.distinguished_name.push(DnType::CommonName, "Acme Robot");
    let other_name_first = authority.issue_with(|params| {
        *params = rcgen::CertificateParams::new(["other.example".into()]).unwrap();
        common_name(params);
    });
    for (leaf, caller) in [
        (authority.issue("ACME.example"), Ok("named")),
        (authority.issue("spiffe://acme/billing"), Ok("named")),
        (authority.issue_with(common_name), Ok("named")),
        (pinned, Ok("pinned")),
        (authority.issue("pinned.example"), Err(ErrorKind::Unauthenticated)),
        (authority.issue("sub.acme.example"), Err(ErrorKind::Unauthenticated)),
        (other_name_first, Err(ErrorKind::Unauthenticated)),
    ] {
        for dialect in [Dialect::JsonRpc, Dialect::Grpc] {
            assert_eq!(caller_of(&gateway, &showing(Some(&leaf)).dialect(dialect)).await, caller.map(String::from));
        }
    }
    assert_eq!(caller_of(&gateway, &showing(None)).await.unwrap(), "local");
    let with_key = showing(Some(&authority.issue("acme.example"))).bearer(API_KEY);
    assert_eq!(caller_of(&gateway, &with_key).await.unwrap(), "tester");

    let expired = authority.issue_with(|params| {
        common_name(params);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    });
    for leaf in [expired, Authority::new().issue("acme.example")] {
        assert!(showing(Some(&leaf)).raw(http::Method::POST, "").send().await.is_err(), "the handshake fails");
    }
}

#[tokio::test]
async fn a_withdrawn_certificate_stops_working_on_an_open_connection() {
    let (authority, agent) = (Authority::new(), Agent::holding("slow").run().await);
    let setup = mutual(&authority, &agent).toml("callers.acme = { agents = ['*'], mtls.name = 'acme.example' }");
    let mut gateway = setup.start().await;
    let client = gateway.client("slow").anonymous().through(authority.client(Some(&authority.issue("acme.example"))));
    let mut events = client.stream("hold").await;
    let task = events.until(TaskState::Working).await;

    gateway.reload(|setup| setup.toml("callers.acme.mtls.name = 'new.acme.example'")).await;
    assert_eq!(ending(&mut events).await, ErrorKind::Unauthenticated);
    assert_eq!(client.try_get(&task.id).await.unwrap_err().kind, ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn a_key_that_does_not_fit_its_certificate_is_a_config_error() {
    let authority = Authority::new();
    let setup = serving(Setup::new(), &Leaf { key: authority.issue("b").key, ..authority.issue("a") }).sqlite();
    let error = Config::load(&setup.write().await).unwrap_err().to_string();
    assert!(error.contains("server.tls.key") && error.contains("is not a usable key for"), "{error}");
}
