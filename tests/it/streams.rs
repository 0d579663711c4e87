//! Streams that survive: resuming, sharing, keep-alives, and readers that are slow or gone.

use a2a_gateway::internals::a2a::{ErrorKind, Event, Operation, Part, Request, Subscribe, TaskState};
use futures_util::future::join_all;
use serde_json::Value;

use crate::support::*;

const SSE_DIALECTS: [Dialect; 3] = [Dialect::JsonRpc, Dialect::Rest, Dialect::V03];

/// Writes "ab", waits to be released, and writes "cd".
async fn writer() -> (Running, Gateway) {
    let agent = Agent::new("writer", |job| async move {
        job.working("");
        job.chunk("text", Part::text("a"), false, false);
        job.chunk("text", Part::text("b"), true, false);
        job.released().await;
        job.chunk("text", Part::text("c"), true, false);
        job.chunk("text", Part::text("d"), true, true);
    })
    .run()
    .await;
    let gateway = Setup::new().agent(&agent).start().await;
    (agent, gateway)
}

async fn read_until_output(events: &mut Events, output: &str) {
    while events.task().output() != output {
        events.next().await;
    }
}

#[tokio::test]
async fn last_event_id_resumes_from_any_event_even_after_the_end() {
    let (agent, gateway) = writer().await;
    for dialect in SSE_DIALECTS {
        agent.hold();
        let client = gateway.client("writer").dialect(dialect);
        let mut original = client.stream("write").await;
        let mut positions = Vec::new();
        while original.try_next().await.is_some() {
            positions.push((original.last_id.unwrap(), original.task()));
            if original.task().output() == "ab" {
                agent.release();
            }
        }
        assert!(positions.is_sorted_by(|(a, _), (b, _)| a < b), "ids rise: {positions:?}");

        for (index, (id, then)) in positions.iter().enumerate() {
            let mut resumed = client.clone().header("last-event-id", &id.to_string()).subscribe(&then.id).await;
            let Event::Task(first) = resumed.next().await else { panic!("a stream starts with the task") };
            assert_eq!((first.state(), first.output(), resumed.last_id), (then.state(), then.output(), Some(*id)));
            assert_eq!(resumed.finish().await.output(), "abcd");
            assert_eq!(resumed.seen[1..], original.seen[index + 1..], "{dialect}, after {id}");
        }
    }
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_nothing_and_resumes_live() {
    let (agent, gateway) = writer().await;
    let client = gateway.client("writer");
    let mut events = client.stream("write").await;
    read_until_output(&mut events, "a").await;
    let (task, id) = (events.task(), events.last_id.unwrap());
    drop(events);

    let mut resumed = client.header("last-event-id", &id.to_string()).subscribe(&task.id).await;
    read_until_output(&mut resumed, "ab").await;
    agent.release();
    let task = resumed.finish().await;
    assert_eq!((task.state(), task.output().as_str()), (TaskState::Completed, "abcd"));
    assert_eq!(agent.count(Operation::CancelTask), 0);
}

#[tokio::test]
async fn a_last_event_id_that_we_never_sent_is_refused() {
    let (_agent, gateway) = writer().await;
    let task = gateway.client("writer").start("write").await;
    for id in ["banana", "-1", "999999"] {
        let subscribe = Request::Subscribe(Subscribe { id: task.id.clone(), ..Subscribe::default() });
        let error = gateway.client("writer").header("last-event-id", id).call(subscribe).await.unwrap_err();
        assert!(error.kind == ErrorKind::InvalidParams && error.message.contains("Last-Event-ID"), "{id}: {error:?}");
    }
}

#[tokio::test]
async fn many_subscribers_share_one_upstream_stream() {
    let (agent, gateway) = writer().await;
    let task = gateway.client("writer").start("write").await;
    let clients = Dialect::ALL.map(|dialect| gateway.client("writer").dialect(dialect));
    let mut subscribers = join_all(clients.iter().cycle().take(100).map(|client| client.subscribe(&task.id))).await;
    join_all(subscribers.iter_mut().map(|events| read_until_output(events, "ab"))).await;
    assert_eq!((agent.open_streams(), agent.received().len()), (1, 1));

    subscribers.truncate(60);
    agent.release();
    for task in join_all(subscribers.iter_mut().map(Events::finish)).await {
        assert_eq!((task.state(), task.output().as_str()), (TaskState::Completed, "abcd"));
    }
}

#[tokio::test]
async fn a_reader_that_stalls_delays_no_one_and_misses_nothing() {
    // Together far more than the sockets between the gateway and the reader can hold.
    const CHUNKS: usize = 400;
    let chunk = |index: usize| format!("{index:032768}");
    let agent = Agent::new("hose", move |job| async move {
        job.hold().await;
        (0..CHUNKS).for_each(|index| job.chunk("flood", Part::text(chunk(index)), index > 0, index + 1 == CHUNKS));
    })
    .run()
    .await;
    let gateway = Setup::new().agent(&agent).start().await;
    let client = gateway.client("hose");
    let mut stalled = client.stream("go").await;
    let task = stalled.until(TaskState::Working).await;
    let mut brisk = client.subscribe(&task.id).await;
    agent.release();

    let expected: String = (0..CHUNKS).map(chunk).collect();
    for events in [&mut brisk, &mut stalled] {
        let task = events.finish().await;
        assert_eq!(task.state(), TaskState::Completed);
        assert!(task.output() == expected, "{} of {} bytes arrived", task.output().len(), expected.len());
    }
}

#[tokio::test]
async fn silence_is_filled_until_the_agent_speaks() {
    let agent = Agent::new("slow", |job| async move {
        job.released().await;
        job.complete(Part::text("at last"));
    })
    .run()
    .await;
    let gateway = Setup::new().agent(&agent).start().await;
    let (send, stream) = (Request::Send as fn(_) -> _, Request::SendStreaming as fn(_) -> _);
    let calls = [
        (Dialect::JsonRpc, send, " "),
        (Dialect::V03, send, " "),
        (Dialect::JsonRpc, stream, ": keep-alive\n"),
        (Dialect::V03, stream, ": keep-alive\n"),
        (Dialect::Rest, stream, ": keep-alive\n"),
    ];
    let filled = calls.map(async |(dialect, call, filler)| {
        let request = gateway.client("slow").dialect(dialect).request(&call("wait".into_message().into()));
        let mut response = request.send().await.unwrap();
        let mut so_far = Vec::new();
        while so_far.len() < 2 * filler.len() {
            so_far.extend(response.chunk().await.unwrap().unwrap());
        }
        assert_eq!(so_far, filler.repeat(so_far.len() / filler.len()).into_bytes(), "{dialect}");
        response
    });
    let responses = within("two keep-alives", join_all(filled)).await;
    agent.release();
    for response in responses {
        let is_json = response.headers()["content-type"] == "application/json";
        let rest = within("the answer", response.text()).await.unwrap();
        assert!(rest.contains("at last"), "{rest}");
        assert!(!is_json || serde_json::from_str::<Value>(&rest).unwrap()["id"] == 1);
    }
}

#[tokio::test]
async fn a_reader_that_makes_an_event_at_each_blank_line_gets_no_empty_one() {
    let agent = Agent::holding("slow").run().await;
    let gateway = Setup::new().agent(&agent).start().await;
    let silent = SSE_DIALECTS.map(async |dialect| {
        let send = Request::SendStreaming("at last".into_message().into());
        let mut response = gateway.client("slow").dialect(dialect).request(&send).send().await.unwrap();
        let mut text = String::new();
        while !text.split_once("id: ").is_some_and(|(_, later)| later.contains(": keep-alive")) {
            text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
        (text, response)
    });
    let streams = within("a keep-alive after an event", join_all(silent)).await;
    agent.release();
    for (start, response) in streams {
        let text = start + &within("the rest", response.text()).await.unwrap();
        for event in text.split_terminator("\n\n") {
            let data = event.lines().find_map(|line| line.strip_prefix("data: "));
            assert!(data.is_some_and(|data| serde_json::from_str::<Value>(data).is_ok()), "{event:?} in {text}");
        }
        assert!(text.to_lowercase().contains("completed"), "{text}");
    }
}

#[tokio::test]
async fn an_error_takes_the_form_that_each_client_reads() {
    let agent = Agent::new("late", |job| async move {
        job.released().await;
        job.error(a2a_gateway::internals::a2a::Error::new(ErrorKind::ContentTypeNotSupported, "Only poems"));
    })
    .run()
    .await;
    let gateway = Setup::new().agent(&agent).start().await;
    let client = |dialect| gateway.client("late").dialect(dialect);

    for (dialect, media_type) in
        SSE_DIALECTS.into_iter().zip(["application/json", "application/a2a+json", "text/event-stream"])
    {
        let mut early = client(dialect).subscribe("absent").await;
        assert_eq!(early.headers["content-type"], media_type);
        assert_eq!(early.try_next().await.unwrap().unwrap_err().kind, ErrorKind::TaskNotFound);
    }

    // Each of these has its head, forced out by a keep-alive, before the agent refuses.
    let calls = SSE_DIALECTS.map(|dialect| (dialect, Request::SendStreaming("prose".into_message().into())));
    let calls = calls.into_iter().chain([(Dialect::JsonRpc, Request::Send("prose".into_message().into()))]);
    let late = join_all(calls.map(async |(dialect, request)| client(dialect).stream_of(request).await)).await;
    agent.release();
    for mut events in late {
        assert_eq!(events.try_next().await.unwrap().unwrap_err().kind, ErrorKind::ContentTypeNotSupported);
        assert_eq!(events.try_next().await, None);
    }
}

#[tokio::test]
async fn a_stream_that_is_dropped_frees_its_place() {
    let agent = Agent::holding("busy").run().await;
    let gateway = Setup::new().agent(&agent).toml("callers.tester.max_streams = 1").start().await;
    let task = gateway.client("busy").start("work").await;
    let subscribe = || Request::Subscribe(Subscribe { id: task.id.clone(), ..Subscribe::default() });
    for dialect in Dialect::ALL {
        let client = gateway.client("busy").dialect(dialect);
        let only = eventually("a free place", async || client.open(subscribe()).await.ok()).await;
        let refused = client.call(subscribe()).await.unwrap_err();
        assert_eq!((refused.kind, refused.retry_after.is_some()), (ErrorKind::RateLimited, true), "{dialect}");
        drop(only);
    }
}
