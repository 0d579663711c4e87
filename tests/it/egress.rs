//! The guard and the proxy, on real connections. Every address here is one of the test's own servers:
//! `localhost` plays the host that the operator did not name.

use std::future::poll_fn;
use std::path::Path;
use std::task::Poll;

use a2a_gateway::internals::a2a::{Failure, Interface};
use a2a_gateway::internals::config::{Config, Egress};
use a2a_gateway::internals::egress::{self, Client, Denial, Error, Fetch};
use a2a_gateway::internals::upstream::Connector;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::support::{Agent, Dialect, Run, TaskExt, command, run, within};
use crate::upstream::wire::{Wire, completed, gzip, reply};
use crate::upstream::{client, send};

const LIMIT: usize = 1024;
const DENIED: Error = Error::Denied(Denial::NotPublic);

fn egress(lines: &str) -> Egress {
    Config::parse(&format!("[egress]\n{lines}"), Path::new(".")).unwrap().egress
}

fn at(host: &str, server: &Wire) -> Url {
    format!("http://{host}:{}", server.addr.port()).parse().unwrap()
}

async fn redirecting(to: &Url) -> Wire {
    Wire::always(reply(307, &[&format!("location: {to}")], "")).await
}

/// A proxy that opens every tunnel that it is asked for.
async fn proxy() -> Wire {
    Wire::start(|request, mut socket| async move {
        let mut onward = TcpStream::connect(request.target).await?;
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tokio::io::copy_bidirectional(&mut socket, &mut onward).await
    })
    .await
}

#[tokio::test]
async fn loopback_is_refused_in_every_spelling_unless_it_was_named() {
    let (server, client) = (Wire::always(reply(200, &[], "ok")).await, Client::new(&Egress::default()));
    // An open connection to a named host must not serve a request that is not.
    assert_eq!(client.fetch(Fetch::new(&at("127.0.0.1", &server), LIMIT)).await.unwrap().body, "ok");
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let url = at(host, &server);
        assert_eq!(client.fetch(Fetch { named: &[], ..Fetch::new(&url, LIMIT) }).await.err(), Some(DENIED), "{host}");
    }
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn chunks_that_are_read_ahead_come_as_one_piece_before_whatever_followed_them() {
    for (ending, whole) in [("0\r\n\r\n", true), ("no size\r\n", false)] {
        let hung_up = CancellationToken::new();
        let tell = hung_up.clone();
        let server = Wire::start(move |_, mut socket| {
            let told_on_drop = tell.clone().drop_guard();
            async move {
                let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n";
                socket.write_all(format!("{head}1\r\na\r\n1\r\nb\r\n1\r\nc\r\n{ending}").as_bytes()).await.unwrap();
                _ = socket.read(&mut [0]).await;
                drop(told_on_drop);
            }
        })
        .await;
        let get = egress::request(Method::GET, server.url.parse().unwrap(), HeaderMap::new(), Bytes::new());
        let mut body = Client::new(&Egress::default()).pool(true).send(get).await.unwrap().into_body();

        // The client hangs up only once it has taken every chunk.
        let read_ahead = poll_fn(|cx| {
            body.read_ahead(cx);
            Poll::<()>::Pending
        });
        within("the body to be read ahead", hung_up.run_until_cancelled(read_ahead)).await;
        let first = poll_fn(|cx| body.poll_frame(cx)).await.unwrap().unwrap();
        assert_eq!(first.into_data().unwrap(), "abc");
        assert_eq!(body.read(LIMIT).await.ok(), whole.then(Bytes::new));
    }
}

#[tokio::test]
async fn a_redirect_to_another_host_passes_the_guard_and_loses_the_credentials() {
    let target = Wire::always(reply(200, &[], "ok")).await;
    let (same_host, other_host) =
        (redirecting(&at("127.0.0.1", &target)).await, redirecting(&at("localhost", &target)).await);
    let settings = egress("allow = ['127.0.0.1/32']");
    let fetch = async |client: Client, from: &Wire| {
        let credentials = [(AUTHORIZATION, "secret".parse().unwrap())].into_iter().collect();
        client
            .fetch(Fetch { credentials, ..Fetch::new(&at("127.0.0.1", from), LIMIT) })
            .await
            .map(|fetched| fetched.body)
    };
    assert_eq!(fetch(Client::new(&settings), &same_host).await.unwrap(), "ok");
    assert_eq!(fetch(Client::new(&settings), &other_host).await, Err(DENIED), "allow is for webhooks alone");
    assert_eq!(fetch(Client::for_webhooks(&settings), &other_host).await.unwrap(), "ok");
    let shown: Vec<_> = target.seen().iter().map(|request| request.header("authorization").to_owned()).collect();
    assert_eq!(shown, ["secret", ""]);
}

#[tokio::test]
async fn an_agent_cannot_steer_calls_to_a_private_host_that_was_not_named() {
    let inner = Wire::always(completed()).await;
    let refused = Err(Failure::not_sent(DENIED.to_string()));
    let outer = redirecting(&at("localhost", &inner)).await;
    assert_eq!(send(&client(&outer.url, Dialect::JsonRpc, ""), "hi").await, refused);

    let config = Config::parse(&format!("agents.a.url = '{}'", outer.url), Path::new(".")).unwrap();
    let connector = Connector::new("a", &config.agents["a"], &config, None).unwrap();
    for dialect in Dialect::ALL {
        let listed = Interface {
            url: at("localhost", &inner),
            binding: dialect.binding(),
            version: dialect.version(),
            tenant: "".into(),
        };
        assert_eq!(send(&connector.client(&[listed]), "hi").await, refused);
    }
    assert!(inner.seen().is_empty());
}

#[tokio::test]
async fn a_fetch_is_bounded_in_size_redirects_and_time() {
    let client = Client::new(&Egress::default());
    let cases = [
        (reply(200, &[], [0; LIMIT + 1]), Error::TooLarge(LIMIT)),
        (reply(200, &["content-encoding: gzip"], gzip(&[0; 64 * LIMIT])), Error::TooLarge(LIMIT)),
        (reply(302, &["location: /again"], ""), Error::Invalid("there are too many redirects")),
        (reply(302, &["location: ftp://127.0.0.1/"], ""), Error::Unsent("the address is not an http or https URL")),
    ];
    for (answer, error) in cases {
        let server = Wire::always(answer).await;
        assert_eq!(client.fetch(Fetch::new(&at("127.0.0.1", &server), LIMIT)).await.err(), Some(error));
    }
    let silent = Wire::start(|_, socket| async move { (socket, std::future::pending::<()>().await) }).await;
    let url = at("127.0.0.1", &silent);
    let hasty = Fetch { timeout: std::time::Duration::from_millis(100), ..Fetch::new(&url, LIMIT) };
    assert_eq!(client.fetch(hasty).await.err(), Some(Error::Broken("no reply came in time")));
}

#[tokio::test]
async fn every_dialect_goes_through_the_proxy_unless_exempt() {
    let (agent, proxy) = (Agent::echo("a").run().await, proxy().await);
    let settings = format!("[egress]\nproxy = 'http://user:pass@{}'", proxy.addr);
    for dialect in Dialect::ALL {
        assert_eq!(send(&client(agent.url(), dialect, &settings), "hi").await.unwrap().output(), "hi");
    }
    send(&client(agent.url(), Dialect::JsonRpc, &format!("{settings}\nno_proxy = ['127.0.0.0/8']")), "hi")
        .await
        .unwrap();
    let tunnels: Vec<_> = proxy
        .seen()
        .iter()
        .map(|it| format!("{} {} {}", it.method, it.target, it.header("proxy-authorization")))
        .collect();
    assert_eq!(tunnels, vec![format!("CONNECT {} Basic dXNlcjpwYXNz", agent.addr()); 4]);
    assert!(agent.received().iter().all(|call| !call.headers.contains_key("proxy-authorization")));
}

#[tokio::test]
async fn the_proxy_is_given_only_the_address_that_the_guard_checked() {
    let (server, proxy) = (Wire::always(reply(200, &[], "ok")).await, proxy().await);
    let settings = egress(&format!("proxy = '{}'\nallow = ['127.0.0.1/32']", proxy.url));
    let url = at("localhost", &server);
    let unnamed = || Fetch { named: &[], ..Fetch::new(&url, LIMIT) };
    assert_eq!(Client::new(&settings).fetch(unnamed()).await.err(), Some(DENIED));
    assert_eq!(Client::for_webhooks(&settings).fetch(unnamed()).await.unwrap().body, "ok");
    assert_eq!(proxy.seen().into_iter().map(|request| request.target).collect::<Vec<_>>(), [server.addr.to_string()]);
}

#[tokio::test]
async fn a_proxy_that_refuses_is_not_gone_around_and_one_in_the_environment_is_ignored() {
    let (agent, proxy) = (Agent::echo("a").run().await, Wire::always(reply(407, &[], "")).await);
    let proxied = client(agent.url(), Dialect::JsonRpc, &format!("[egress]\nproxy = '{}'", proxy.url));
    assert_eq!(send(&proxied, "hi").await, Err(Failure::not_sent("the proxy did not open a tunnel")));
    let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &proxy.url));
    let output =
        run(command(&["send", agent.url(), "hi"]).envs(variables).env("no_proxy", "").env("NO_PROXY", "")).await;
    assert_eq!((output.code, proxy.seen().len(), agent.tasks().len()), (0, 1, 1));
}

#[tokio::test]
async fn an_idle_connection_is_closed_from_our_side() {
    let (closed, mut closing) = tokio::sync::mpsc::unbounded_channel();
    let server = Wire::start(move |_, mut socket| {
        let closed = closed.clone();
        async move {
            socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
            closed.send(socket.read(&mut [0]).await.unwrap())
        }
    })
    .await;
    let client = Client::new(&Egress::default());
    assert_eq!(client.fetch(Fetch::new(&at("127.0.0.1", &server), LIMIT)).await.unwrap().status, 204);
    assert_eq!(within("the close", closing.recv()).await, Some(0));
}
