//! What each bad answer is taken to prove, and that only proof lets a send go out again.

use std::io::Write;
use std::time::Duration;

use a2a_gateway::internals::a2a::{Error, ErrorKind, Part, TaskState};
use axum::response::IntoResponse;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::wire::{self, Wire, completed, gzip, json_reply, reply, rpc_error};
use super::*;
use crate::support::{Agent, Run, TaskExt};

const HTML: &[&str] = &["content-type: text/html"];
const SMALL: &str = "[limits]\nevent = '64KiB'\njson_depth = 16";

#[tokio::test]
async fn an_answer_that_proves_no_refusal_is_never_followed_by_a_second_send() {
    let deep = format!(r#"{{"result":{}{}}}"#, "[".repeat(30), "]".repeat(30));
    let cases = [
        (Vec::new(), "Interrupted: the connection closed before a reply came"),
        (b"SSH-2.0\r\n".to_vec(), "Interrupted: the reply is not HTTP"),
        (completed()[..120].to_vec(), "Interrupted: the connection closed in the middle of the reply"),
        (reply(503, HTML, "<h1>Busy</h1>"), "Interrupted: the agent answered HTTP 503"),
        (json_reply(503, &rpc_error(-32601, "")), "Interrupted: the agent answered HTTP 503"),
        (
            json_reply(502, &json!({"error": {"code": 502, "message": "upstream"}})),
            "Interrupted: the agent answered HTTP 502",
        ),
        (reply(401, &[], ""), "Denied: the agent answered HTTP 401"),
        (json_reply(403, &rpc_error(-32000, "no")), "Denied: the agent answered HTTP 403"),
        (reply(429, &[], ""), "NotSent: the agent answered HTTP 429"),
        (json_reply(200, &rpc_error(-32005, "No PDFs")), "Refused: No PDFs"),
        (json_reply(500, &rpc_error(-32603, "Oops")), "Refused: Oops"),
        (reply(200, HTML, "<html>Sign in</html>"), "Invalid: the agent answered with an HTML page"),
        (reply(302, &["location: /login"], ""), "Invalid: the agent answered HTTP 302"),
        (reply(200, &[], "{"), "Invalid: the agent's reply is not A2A: it is not JSON"),
        (reply(200, &[], "{}"), "Invalid: the agent's reply is not A2A: it has neither a result nor an error"),
        (
            reply(200, &[], r#"{"result":{"task":"secret"}}"#),
            "Invalid: the agent's reply is not A2A: invalid type: string,",
        ),
        (reply(200, &["content-encoding: gzip"], "plain"), "Invalid: the reply cannot be decompressed"),
        (reply(200, &[], deep), "TooLarge: the reply nests more than 16 deep"),
        (reply(200, &[], " ".repeat(70_000)), "TooLarge: the reply is larger than 65536 bytes"),
        (
            reply(200, &["content-encoding: gzip"], gzip(&[b' '; 1 << 20])),
            "TooLarge: the reply is larger than 65536 bytes",
        ),
    ];
    for (answer, expected) in cases {
        let agent = Wire::always(answer).await;
        let card = [Dialect::JsonRpc, Dialect::Rest, Dialect::V03].map(|dialect| interface(&agent.url, dialect));
        let client = connector(&agent.url, SMALL).client(&card);
        let failures = [send(&client, "hi").await.unwrap_err(), stream(&client, "hi").await.remove(0).unwrap_err()];
        assert!(failures.iter().all(|failure| described(failure).starts_with(expected)), "{expected}: {failures:?}");
        assert_eq!(agent.seen().len(), 2, "{expected}");
    }
}

#[tokio::test]
async fn a_reset_is_interrupted_and_a_refused_connection_is_not_sent() {
    let resetting = Wire::start(|_, socket| async move { socket.set_zero_linger() }).await;
    let failure = send(&client(&resetting.url, Dialect::JsonRpc, ""), "hi").await.unwrap_err();
    assert!(matches!(failure, Failure::Interrupted(_)), "{failure:?}");

    let down = Agent::echo("a").run().await;
    down.stop().await.unwrap();
    for dialect in Dialect::ALL {
        assert_eq!(
            send(&client(down.url(), dialect, ""), "hi").await,
            Err(Failure::not_sent("the connection was refused"))
        );
    }
}

#[tokio::test]
async fn an_endless_reply_is_cut_off() {
    let agent = Wire::start(|_, mut socket| async move {
        let _ = socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
        while socket.write_all(&[b' '; 8192]).await.is_ok() {}
    })
    .await;
    assert!(matches!(send(&client(&agent.url, Dialect::JsonRpc, SMALL), "hi").await, Err(Failure::TooLarge(_))));
}

#[tokio::test]
async fn compressed_replies_are_read() {
    let plain = wire::task("TASK_STATE_COMPLETED", "done").to_string().into_bytes();
    let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflate.write_all(&plain).unwrap();
    // Brotli's simplest form: one uncompressed block, then an empty last one.
    let block_header = ((plain.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
    let brotli = [&block_header[..3], &plain, &[3]].concat();
    for (encoding, body) in
        [("gzip", gzip(&plain)), ("deflate", deflate.finish().unwrap()), ("br", brotli), ("identity", plain)]
    {
        let agent = Wire::always(reply(200, &[&format!("content-encoding: {encoding}")], body)).await;
        assert_eq!(send(&client(&agent.url, Dialect::JsonRpc, ""), "hi").await.unwrap().output(), "done", "{encoding}");
    }
}

#[tokio::test]
async fn refusals_and_limits_mean_the_same_in_every_dialect() {
    let agent = Agent::new("a", |job| async move {
        match job.text().as_str() {
            "large" => job.complete(Part::text("x".repeat(70_000))),
            "deep" => job.complete(Part::data(&(0..20).fold(json!(1), |inner, _| json!([inner])))),
            "busy" => job.error(Error::new(ErrorKind::RateLimited, "Slow down").retry_after(Duration::from_secs(7))),
            "down" => job.error(Error::new(ErrorKind::Unavailable, "Down")),
            "who" => job.error(Error::new(ErrorKind::Unauthenticated, "Who?")),
            _ => job.error(Error::new(ErrorKind::ContentTypeNotSupported, "No PDFs")),
        }
    });
    let agent = agent.run().await;
    for dialect in Dialect::ALL {
        let client = client(agent.url(), dialect, SMALL);
        let cases = [
            ("large", "TooLarge"),
            ("deep", "TooLarge: the reply "),
            ("deep", "nests more than 16 deep"),
            ("down", "Interrupted"),
            ("who", "Denied"),
            ("pdf", "Refused: No PDFs"),
        ];
        for (text, expected) in cases {
            let failure = send(&client, text).await.unwrap_err();
            assert!(described(&failure).contains(expected), "{dialect:?} {text}: {failure:?}");
        }
        let busy = send(&client, "busy").await;
        assert!(
            matches!(busy, Err(Failure::NotSent { retry_after: Some(wait), .. }) if wait.as_secs() == 7),
            "{dialect:?} {busy:?}"
        );
    }
}

#[tokio::test]
async fn broken_grpc_replies_are_failures() {
    let grpc = ("content-type", "application/grpc");
    let cases: [(_, &[u8], _); 4] = [
        (
            vec![grpc, ("grpc-status", "14"), ("grpc-status-details-bin", "not base64!")],
            b"",
            "Interrupted: the agent answered UNAVAILABLE",
        ),
        (vec![grpc], b"\0\0\0\0\x09abc", "Interrupted: the stream ended in the middle of a message"),
        (vec![grpc], b"\0\0\0\0\x01\xff", "Invalid: the agent's reply is not A2A"),
        (vec![("content-type", "text/html")], b"<html>", "Invalid: the agent answered HTTP 200 with an HTML page"),
    ];
    for (headers, body, expected) in cases {
        let headers: http::HeaderMap =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let agent = Agent::echo("a").intercept_http(move |_| Some((headers.clone(), body).into_response())).run().await;
        let failure = send(&client(agent.url(), Dialect::Grpc, ""), "hi").await.unwrap_err();
        assert!(described(&failure).starts_with(expected), "{failure:?}");
    }
}

#[tokio::test]
async fn error_texts_lose_addresses_credentials_and_remote_ids() {
    let agent = Wire::answering(|request| {
        let text = format!("remote-task: {} failed at http://db.internal:5432/x", request.header("authorization"));
        json_reply(200, &json!({"error": {"code": -32603, "message": text, "data": {"peer": "10.1.2.3"}}}))
    })
    .await;
    let client = client(&agent.url, Dialect::JsonRpc, "auth.bearer = 'top-secret'");
    let Err(Failure::Refused(error)) = call(&client, get("remote-task")).await else { panic!() };
    assert_eq!(error.message, "[redacted]: Bearer [redacted] failed at [redacted]");
    assert_eq!(error.details.unwrap().get(), r#"{"peer":"[redacted]"}"#);
}

#[tokio::test]
async fn a_307_is_followed_but_not_for_ever() {
    let agent = Wire::answering(|request| match request.target.as_str() {
        "/a2a/" => completed(),
        "/a2a" => reply(307, &["location: /a2a/"], ""),
        _ => reply(308, &["location: /loop"], ""),
    })
    .await;
    let task =
        send(&client(&format!("{}/a2a", agent.url), Dialect::JsonRpc, "auth.bearer = 'token'"), "hi").await.unwrap();
    assert_eq!(task.state(), TaskState::Completed);
    let seen = agent.seen();
    assert_eq!((&seen[1].body, seen[1].header("authorization")), (&seen[0].body, "Bearer token"));
    assert!(matches!(send(&client(&agent.url, Dialect::JsonRpc, ""), "hi").await, Err(Failure::Invalid(_))));
}
