//! Event streams as agents really write them.

use a2a_gateway::internals::a2a::{Error, ErrorKind};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::wire::{EVENT_STREAM, Wire, completed, gzip, reply, rpc_error, task};
use super::*;
use crate::support::TaskExt;

fn working(text: &str) -> String {
    format!("data: {}\n\n", task("TASK_STATE_WORKING", text))
}

/// Each event's artifact text, and each failure described.
fn outline(items: Vec<Result<Event, Failure>>) -> Vec<String> {
    let describe = |item| match item {
        Ok(Event::Task(task)) => task.output(),
        Ok(other) => format!("{other:?}"),
        Err(failure) => described(&failure),
    };
    items.into_iter().map(describe).collect()
}

async fn read(dialect: Dialect, events: &str, settings: &str) -> Vec<String> {
    let agent = Wire::always(format!("{EVENT_STREAM}{events}")).await;
    let items = outline(stream(&client(&agent.url, dialect, settings), "hi").await);
    assert_eq!(agent.seen().len(), 1, "{items:?}");
    items
}

#[tokio::test]
async fn any_line_ending_may_be_split_anywhere() {
    let pretty: String =
        format!("{:#}", task("TASK_STATE_WORKING", "two")).lines().map(|line| format!("data:{line}\n")).collect();
    let text = format!(
        "\u{feff}: hello\n\n{}event: ping\ndata: alive\n\nid: 7\n{pretty}\n{}data: [DONE]\n\n",
        working("ü🙂"),
        working("three")
    );
    for ending in ["\n", "\r\n", "\r"] {
        for size in [1, 2, 7] {
            // Each HTTP chunk reaches the client as a piece of its own.
            let mut answer = EVENT_STREAM.replace("\r\n\r\n", "\r\ntransfer-encoding: chunked\r\n\r\n").into_bytes();
            for chunk in text.replace('\n', ending).as_bytes().chunks(size).chain([&[][..]]) {
                answer.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            }
            let agent = Wire::always(answer).await;
            assert_eq!(outline(stream(&client(&agent.url, Dialect::JsonRpc, ""), "hi").await), ["ü🙂", "two", "three"]);
        }
    }
}

#[tokio::test]
async fn events_of_many_mebibytes_pass_up_to_the_limit() {
    let large = "x".repeat(6 << 20);
    let events = working(&large).repeat(2);
    assert!(read(Dialect::JsonRpc, &events, "[limits]\nevent = '7MiB'").await == [large.as_str(); 2]);
    assert_eq!(
        read(Dialect::JsonRpc, &events, "[limits]\nevent = '1MiB'").await,
        ["TooLarge: an event is larger than 1048576 bytes"]
    );
}

#[tokio::test]
async fn a_last_event_counts_only_if_it_is_whole() {
    let (first, last) = (working("one"), working("two"));
    assert_eq!(read(Dialect::JsonRpc, &format!("{first}{}", last.trim_end()), "").await, ["one", "two"]);
    let cut = read(Dialect::JsonRpc, &format!("{first}{}", &last[..40]), "").await;
    assert_eq!(cut, ["one", "Interrupted: the stream ended in the middle of a message"]);
}

#[tokio::test]
async fn errors_end_a_stream_and_prove_nothing_once_it_has_begun() {
    let (first, after) = (working("one"), working("never"));
    for name in ["", "event: error\n"] {
        let failed = format!("{first}{name}data: {}\n\n{after}", rpc_error(-32603, "remote-task broke"));
        assert_eq!(read(Dialect::JsonRpc, &failed, "").await, ["one", "Refused: [redacted] broke"]);
    }
    let refused_late = format!("{first}data: {}\n\n", rpc_error(-32601, ""));
    assert_eq!(
        read(Dialect::JsonRpc, &refused_late, "").await,
        ["one", "Interrupted: the agent does not know the method"]
    );

    let (first, error) = (&task("TASK_STATE_WORKING", "one")["result"], Error::new(ErrorKind::Internal, "Oops"));
    let rest = format!(
        "data: {first}\n\nevent: error\ndata: {}\n\n",
        a2a_gateway::internals::a2a::rest::error_body(&error).get()
    );
    assert_eq!(read(Dialect::Rest, &rest, "").await, ["one", "Refused: Oops"]);
}

#[tokio::test]
async fn a_plain_result_is_a_stream_of_one_event() {
    let agent = Wire::always(completed()).await;
    let request = Request::SendStreaming("hi".into_message().into());
    let events = client(&agent.url, Dialect::JsonRpc, "").stream(&request, &Context::default()).await.unwrap();
    assert!(events.is_plain());
    assert_eq!(outline(events.collect().await), ["done"]);
}

#[tokio::test]
async fn final_ends_a_stream_that_the_agent_leaves_open() {
    let update = json!({"result": {"kind": "status-update", "taskId": "t", "status": {"state": "input-required"}, "final": true}});
    let agent = Wire::start(move |_, mut socket| {
        let text = format!("{EVENT_STREAM}data: {update}\n\n");
        async move { (socket.write_all(text.as_bytes()).await, socket.read_u8().await) }
    })
    .await;
    assert!(matches!(stream(&client(&agent.url, Dialect::V03, ""), "hi").await[..], [Ok(Event::StatusUpdate(_))]));
}

#[tokio::test]
async fn a_compressed_stream_is_read_within_the_event_limit() {
    let events = format!("{}data: {}", working("one"), " ".repeat(1 << 20));
    let agent = Wire::always(reply(
        200,
        &["content-type: text/event-stream", "content-encoding: gzip"],
        gzip(events.as_bytes()),
    ))
    .await;
    let items = stream(&client(&agent.url, Dialect::JsonRpc, "[limits]\nevent = '64KiB'"), "hi").await;
    assert_eq!(outline(items), ["one", "TooLarge: an event is larger than 65536 bytes"]);
}
