//! What the listener answers to requests that are broken, too large, too deep or too slow.

use std::convert::Infallible;

use a2a_gateway::internals::a2a::{
    CancelTask, Content, ErrorKind, GetTask, Json, Operation, Part, Request, SendRequest, pb,
};
use bytes::Bytes;
use futures_util::future::select_all;
use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

async fn start(limits: &str) -> (Running, Gateway) {
    let agent = Agent::echo("echo").run().await;
    let gateway = Setup::new().agent(&agent).toml(&format!("[limits]\n{limits}")).start().await;
    (agent, gateway)
}

/// Checks that nothing bad got through, and that the gateway still works.
async fn assert_unharmed(agent: &Running, gateway: &Gateway) {
    assert_eq!(agent.messages(), []);
    assert_eq!(gateway.client("echo").send("still there?").await.output(), "still there?");
}

/// Writes `request` as it is, and reads until the gateway hangs up or has sent a JSON body.
async fn exchange(gateway: &Gateway, request: &[u8]) -> String {
    let mut socket = TcpStream::connect(gateway.addr).await.unwrap();
    within("the request to be taken", socket.write_all(request)).await.unwrap();
    let mut response = Vec::new();
    while !response.ends_with(b"}}") && within("a response", socket.read_buf(&mut response)).await.unwrap_or(0) > 0 {}
    String::from_utf8(response).unwrap()
}

fn head(lines: &str) -> String {
    format!(
        "POST /agents/echo HTTP/1.1\r\nhost: gateway\r\nauthorization: Bearer {API_KEY}\r\n\
         content-type: application/json\r\na2a-version: 1.0\r\n{lines}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_broken_json_rpc_request_gets_its_code_and_cause() {
    let (agent, gateway) = start("").await;
    let call =
        |method: &str, params: &str| format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params},"id":"x"}}"#);
    let send = |message: &str| call("SendMessage", &format!(r#"{{"message":{message}}}"#));
    let (none, id) = (Value::Null, json!("x"));
    for (body, code, id, cause) in [
        (String::new(), -32700, &none, "EOF"),
        ("{\"jsonrpc\":".into(), -32700, &none, "EOF"),
        (call("GetTask", "{}") + "]", -32700, &none, "trailing"),
        (call("GetTask", "{\"id\":'a'}"), -32700, &none, "column"),
        (format!("[{}]", call("GetTask", "{}")), -32600, &none, "one JSON-RPC request object"),
        ("7".into(), -32600, &none, "one JSON-RPC request object"),
        (r#"{"jsonrpc":"2.0","id":{},"method":"GetTask"}"#.into(), -32600, &none, "id must be"),
        (format!(r#"{{"jsonrpc":"2.0","id":"{}","method":"GetTask"}}"#, "x".repeat(2000)), -32600, &none, "id must be"),
        (r#"{"jsonrpc":"1.0","id":"x","method":"GetTask"}"#.into(), -32600, &id, "2.0"),
        (r#"{"jsonrpc":"2.0","id":"x"}"#.into(), -32600, &id, "method"),
        (call("Teleport", "{}"), -32601, &id, "Teleport"),
        (call(&"x".repeat(100_000), "{}"), -32601, &id, "Method not found"),
        (call("GetTask", "[1]"), -32602, &id, "expected an object"),
        (call("GetTask", r#"{"id":"a","historyLength":"many"}"#), -32602, &id, "historyLength"),
        (call("ListTasks", r#"{"pageSize":101}"#), -32602, &id, "pageSize"),
        (call("ListTasks", r#"{"status":"TASK_STATE_ASLEEP"}"#), -32602, &id, "status"),
        (call("SendMessage", "null"), -32602, &id, "message"),
        (send(r#"{"role":"ROLE_USER","parts":[{"text":"a"}]}"#), -32602, &id, "messageId"),
        (send(r#"{"messageId":"m","role":"ROLE_USER","parts":[]}"#), -32602, &id, "part"),
        (send(r#"{"messageId":"m","role":"ROLE_USER","parts":[{"text":"a","url":"b"}]}"#), -32602, &id, "exactly one"),
        (send(r#"{"messageId":"m","role":"ROLE_BOSS","parts":[{"text":"a"}]}"#), -32602, &id, "role"),
        (send(&format!(r#"{{"parts":"{}"}}"#, "x".repeat(100_000))), -32602, &id, "parts"),
    ] {
        let reply = fetch(gateway.client("echo").raw(Method::POST, "").body(body.clone())).await;
        let (error, context) = (&reply.json["error"], format!("{body:.200} gave {:.600}", reply.text));
        assert_eq!((reply.status, &error["code"], &reply.json["id"]), (200, &json!(code), id), "{context}");
        assert!(error["message"].as_str().unwrap().contains(cause) && reply.text.len() < 1000, "{context}");
        assert_eq!(error["data"][0]["domain"], "a2a-protocol.org", "{context}");
    }
    let not_text = fetch(gateway.client("echo").raw(Method::POST, "").body(&b"{\"id\":\"\xff\"}"[..])).await;
    assert_eq!(not_text.json["error"]["code"], -32700);
    let legacy = gateway.client("echo").dialect(Dialect::V03);
    let kindless = json!({"message": {"messageId": "m", "role": "user", "parts": [{"kind": "file"}]}});
    assert_eq!(legacy.rpc("message/send", kindless).await.json["error"]["code"], -32602);
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn a_broken_rest_request_gets_its_status_and_reason() {
    let (agent, gateway) = start("").await;
    let client = gateway.client("echo").dialect(Dialect::Rest);
    for (method, path, body, status, reason) in [
        (Method::POST, "/message:send", "{", 400, "PARSE_ERROR"),
        (Method::POST, "/message:send", "", 400, "INVALID_PARAMS"),
        (Method::POST, "/message:stream", "[]", 400, "INVALID_PARAMS"),
        (Method::GET, "/tasks?pageSize=lots", "", 400, "INVALID_PARAMS"),
        (Method::GET, "/tasks?pageToken=forged", "", 400, "INVALID_PARAMS"),
        (Method::GET, "/tasks/%ff", "", 400, "INVALID_PARAMS"),
        (Method::GET, "/tasks/%00%27", "", 404, "TASK_NOT_FOUND"),
        (Method::POST, "/tasks/a:pause", "", 404, "METHOD_NOT_FOUND"),
        (Method::GET, "/nothing/is/here", "", 404, "METHOD_NOT_FOUND"),
        (Method::POST, "/.well-known/agent-card.json", "", 405, "INVALID_REQUEST"),
    ] {
        let reply = fetch(client.raw(method, path).body(body)).await;
        let error = &reply.json["error"];
        assert_eq!((reply.status, &error["code"]), (status, &json!(status)), "{path}: {}", reply.text);
        assert_eq!(error["details"][0]["reason"], reason, "{path}");
    }
    let reply = fetch(client.raw(Method::GET, "")).await;
    assert_eq!((reply.status, reply.header("allow")), (405, "POST"));
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn a_broken_grpc_call_gets_its_status() {
    use tonic::Code::{InvalidArgument, ResourceExhausted, Unimplemented};
    let (agent, gateway) = start("").await;
    let client = Client::new(&gateway.url("")).bearer(API_KEY).dialect(Dialect::Grpc);
    let send = pb::path(Operation::Send);
    for (path, body, code) in [
        (send.as_str(), &b""[..], InvalidArgument),
        (&send, b"\0\0\0\0\x09cut", InvalidArgument),
        (&send, b"\0\0\0\0\x02\xff\xff", InvalidArgument),
        (&send, b"\0\0\0\0\0\0\0\0\0\0", InvalidArgument),
        (&send, b"\x01\0\0\0\x01z", InvalidArgument),
        (&send, b"\0\xff\xff\xff\xff", ResourceExhausted),
        ("/lf.a2a.v1.A2AService/Teleport", b"\0\0\0\0\0", Unimplemented),
        ("/grpc.health.v1.Health/Check", b"\0\0\0\0\0", Unimplemented),
    ] {
        let reply = fetch(client.raw(Method::POST, path).body(body)).await;
        assert_eq!((reply.status, pb::read_status(&reply.headers).unwrap().code), (200, code), "{path} {body:?}");
    }
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn only_plain_json_is_read() {
    let (agent, gateway) = start("").await;
    let send = Request::Send("hi".into_message().into());
    for (name, value) in [("content-type", "text/plain"), ("content-type", ""), ("content-encoding", "gzip")] {
        let client = gateway.client("echo").header(name, value);
        assert_eq!(fetch(client.request(&send)).await.json["error"]["code"], -32005, "{name}: {value}");
        let rest = fetch(client.dialect(Dialect::Rest).request(&send)).await;
        assert_eq!((rest.status, &rest.json["error"]["code"]), (415, &json!(415)), "{name}: {value}");
    }
    assert_unharmed(&agent, &gateway).await;
    let client = gateway.client("echo").header("content-type", "Application/JSON; charset=utf-8");
    assert_eq!(client.send("hi").await.output(), "hi");
}

#[tokio::test]
async fn size_and_depth_are_limited_in_every_dialect() {
    let (agent, gateway) = start("body = '256KiB'\njson_depth = 20").await;
    let nested = |depth| vec![Part::from(Content::Data(("[".repeat(depth) + &"]".repeat(depth)).parse().unwrap()))];
    for dialect in Dialect::ALL {
        let client = gateway.client("echo").dialect(dialect);
        let large = client.try_send("x".repeat(257 << 10).as_str()).await.unwrap_err();
        assert!(large.kind == ErrorKind::TooLarge && large.message.contains("256"), "{dialect}: {large:?}");
        let deep = client.try_send(nested(21)).await.unwrap_err();
        assert!(deep.message.contains("20"), "{dialect}: {deep:?}");
    }
    let abyss = fetch(gateway.client("echo").raw(Method::POST, "").body("[".repeat(200_000))).await;
    assert_eq!(abyss.json["error"]["code"], -32600);
    assert_unharmed(&agent, &gateway).await;
    for dialect in Dialect::ALL {
        let client = gateway.client("echo").dialect(dialect);
        assert_eq!(client.send("[".repeat(250 << 10).as_str()).await.output().len(), 250 << 10);
        assert_eq!(client.send(nested(10)).await.artifacts[0].parts, nested(10));
    }
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_however_it_is_sent() {
    let (agent, gateway) = start("").await;
    let promised = exchange(&gateway, head("content-length: 999999999999").as_bytes()).await;
    let polite = exchange(&gateway, head("content-length: 99999999\r\nexpect: 100-continue").as_bytes()).await;
    // Many clients read nothing until they have written everything.
    let whole = exchange(&gateway, (head("content-length: 20000000") + &" ".repeat(20_000_000)).as_bytes()).await;
    for response in [promised, polite, whole] {
        assert!(response.starts_with("HTTP/1.1 413") && response.contains("16.0 MiB"), "{response}");
    }
    let spaces = futures_util::stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 16])));
    let endless = gateway.client("echo").raw(Method::POST, "").body(reqwest::Body::wrap_stream(spaces));
    assert_eq!(within("the refusal", endless.send()).await.unwrap().status(), 413);
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn a_caller_that_hoards_unfinished_bodies_leaves_room_for_others() {
    const OTHER: &str = "other-key-0123456789abcdef";
    let agent = Agent::echo("echo").run().await;
    let setup = Setup::new().agent(&agent).toml(&format!("callers.other = {{ api_key = '{OTHER}', agents = ['*'] }}"));
    // The room belongs to a whole process, which this test must not share with the others.
    let gateway = setup.toml("limits.body_timeout = '1h'").spawn().await;
    let unfinished = head("content-length: 16000001") + &" ".repeat(16_000_000);
    let mut sockets = Vec::new();
    for _ in 0..13 {
        let mut socket = TcpStream::connect(gateway.addr).await.unwrap();
        within("the body to be taken", socket.write_all(unfinished.as_bytes())).await.unwrap();
        sockets.push(socket);
    }
    let statuses = sockets.iter_mut().map(|socket| {
        Box::pin(async {
            let mut status = [0; 12];
            socket.read_exact(&mut status).await.unwrap();
            status
        })
    });
    assert_eq!(&within("a refusal", select_all(statuses)).await.0, b"HTTP/1.1 503");
    let large = "x".repeat(1 << 20);
    assert_eq!(gateway.client("echo").bearer(OTHER).send(large.as_str()).await.output().len(), large.len());
}

#[tokio::test]
async fn a_stranger_is_refused_before_its_body_is_read() {
    let (agent, gateway) = start("body_timeout = '1h'").await;
    let response = exchange(&gateway, head("content-length: 100").replace(API_KEY, "wrong").as_bytes()).await;
    assert!(response.starts_with("HTTP/1.1 401") && response.contains("www-authenticate: Bearer"), "{response}");
    for dialect in Dialect::ALL {
        let stranger = gateway.client("echo").dialect(dialect).anonymous();
        let error = stranger.call(Request::GetTask(GetTask::default())).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unauthenticated, "{dialect}");
    }
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn a_client_that_stalls_is_cut_off() {
    let (_agent, gateway) = start("header_timeout = '300ms'").await;
    for stalled in ["", "POST /agents/echo HTTP/1.1\r\nhost: gat"] {
        assert_eq!(exchange(&gateway, stalled.as_bytes()).await, "", "{stalled:?}");
    }
    let (_agent, gateway) = start("body_timeout = '300ms'").await;
    let response = exchange(&gateway, (head("content-length: 100") + "{").as_bytes()).await;
    assert!(response.starts_with("HTTP/1.1 408") && response.contains("300ms"), "{response}");
}

#[tokio::test]
async fn what_is_not_http_is_turned_away() {
    let (agent, gateway) = start("").await;
    assert!(exchange(&gateway, b"\x16\x03\x01\x02\x00 hello\r\n\r\n").await.starts_with("HTTP/1.1 400"));
    let chunks = exchange(&gateway, (head("transfer-encoding: chunked") + "zz\r\n").as_bytes()).await;
    assert!(chunks.contains("badly framed"), "{chunks}");
    let endless_head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(64 << 10));
    assert!(exchange(&gateway, &endless_head.as_bytes()[..64 << 10]).await.starts_with("HTTP/1.1 431"));
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn content_that_is_not_valid_a2a_is_refused_by_its_field() {
    let (agent, gateway) = start("").await;
    let send = |edit: fn(&mut SendRequest)| {
        let mut send = SendRequest::from(vec![Part::text("a"), Part::text("b")].into_message());
        edit(&mut send);
        Request::Send(send)
    };
    // Protobuf cannot express any of these.
    for dialect in [Dialect::JsonRpc, Dialect::Rest, Dialect::V03] {
        let raw = if dialect == Dialect::V03 { "file.bytes" } else { "raw" };
        let cancel = CancelTask { id: "t".into(), metadata: Some(Json::of(&1)), ..Default::default() };
        for (request, cause) in [
            (
                send(|send| send.message.parts[1].content = Content::Raw("not base64!".into())),
                &*format!("message.parts[1].{raw} is not base64"),
            ),
            (
                send(|send| send.message.parts[1].metadata = Some(Json::of(&[1]))),
                "message.parts[1].metadata must be an object",
            ),
            (send(|send| send.message.metadata = Some(Json::of("x"))), "message.metadata must be an object"),
            (send(|send| send.metadata = Some(Json::of(&true))), "metadata must be an object"),
            (Request::CancelTask(cancel), "metadata must be an object"),
        ] {
            let error = gateway.client("echo").dialect(dialect).call(request).await.unwrap_err();
            assert_eq!((error.kind, error.message.as_str()), (ErrorKind::InvalidParams, cause), "{dialect}");
        }
    }
    assert_unharmed(&agent, &gateway).await;
}

#[tokio::test]
async fn base64_passes_in_either_alphabet_and_loses_only_its_line_breaks() {
    let (agent, gateway) = start("").await;
    let parts = |texts: [&str; 3]| Vec::from(texts.map(|text| Part::from(Content::Raw(text.into()))));
    let task = gateway.client("echo").send(parts(["+/8=", "-_8", "QUJD\r\nREVG\n"])).await;
    let expected = parts(["+/8=", "-_8", "QUJDREVG"]);
    assert_eq!([&task.history[0].parts, &agent.messages()[0].parts], [&expected; 2]);
}

#[tokio::test]
async fn an_integer_may_come_as_a_string() {
    let (_agent, gateway) = start("").await;
    let client = gateway.client("echo");
    let (task, _) = (client.send("one").await, client.send("two").await);
    for (size, tasks) in [(json!("1"), 1), (json!(1.0), 1), (json!("2"), 2), (Value::Null, 2)] {
        let page = client.rpc("ListTasks", json!({"pageSize": size})).await.json;
        assert_eq!(page["result"]["tasks"].as_array().map(Vec::len), Some(tasks), "{size}: {page}");
    }
    let list = client.rpc("ListTaskPushNotificationConfigs", json!({"taskId": task.id, "pageSize": "5"})).await;
    assert_eq!(list.json["result"], json!({"configs": []}));
    for (dialect, method, path) in
        [(Dialect::JsonRpc, "SendMessage", "/result/task"), (Dialect::V03, "message/send", "/result")]
    {
        let message = json!({"messageId": method, "role": "user", "parts": [{"text": "hi"}]});
        let params = json!({"message": message, "configuration": {"historyLength": "0"}});
        let reply = client.clone().dialect(dialect).rpc(method, params).await;
        assert!(reply.json.pointer(path).is_some_and(|task| task.get("history").is_none()), "{}", reply.text);
    }
    for bad in [json!("1.5"), json!(""), json!("2147483648"), json!([1]), json!(true)] {
        let reply = client.rpc("GetTask", json!({"id": task.id, "historyLength": bad})).await;
        assert!(reply.json["error"]["message"].to_string().contains("historyLength"), "{bad}: {}", reply.text);
    }
}
