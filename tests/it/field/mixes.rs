//! One known answer, told in every way that agents tell theirs, in a seeded mix of dialects.

use a2a_gateway::internals::a2a::{Event, Request, SendRequest, TaskState};
use serde_json::json;

use super::agent::*;
use super::valid::{check_v1, check_v03};
use super::*;

const WORDS: [&str; 8] = ["The", "quote", "is", "1,150.00", "€", "per \"unit\"", "per", "line\nbreak"];
/// How many mixes of dialects each way of telling meets.
const MIXES: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Telling {
    ArtifactChunks,
    ChunksThenWhole,
    MessageChunks,
    MessageChunksThenTask,
    CumulativeMessages,
    OneMessage,
    StatusTokens,
    StatusChunks,
    CumulativeStatuses,
    FinalStatus,
    ArtifactAfterEnd,
    TaskAfterEnd,
    RecordOnly,
    RecordHasTheRest,
    HistoryOnly,
    HistoryUnderRemark,
    ThenDone,
    BareChunks,
}

const TELLINGS: [Telling; 18] = {
    use Telling::*;
    [
        ArtifactChunks,
        ChunksThenWhole,
        MessageChunks,
        MessageChunksThenTask,
        CumulativeMessages,
        OneMessage,
        StatusTokens,
        StatusChunks,
        CumulativeStatuses,
        FinalStatus,
        ArtifactAfterEnd,
        TaskAfterEnd,
        RecordOnly,
        RecordHasTheRest,
        HistoryOnly,
        HistoryUnderRemark,
        ThenDone,
        BareChunks,
    ]
};

/// The events between the opening and the end, those after the end, and what the agent's record holds.
struct Told {
    during: Vec<Step>,
    after: Vec<Step>,
    record: Value,
    /// The stream alone does not have the answer.
    needs_record: bool,
}

fn tell(telling: Telling, tokens: &[String]) -> Told {
    use Telling::*;
    let whole = tokens.concat();
    let each = |step: &dyn Fn(usize, &str) -> Step| -> Vec<Step> {
        tokens.iter().enumerate().map(|(n, token)| step(n, token)).collect()
    };
    let so_far = |n: usize| tokens[..=n].concat();
    let chunks = each(&|n, token| chunk(&[token], n > 0, false));
    let messages = each(&|_, token| message("m", token));
    let in_artifact = json!({"artifacts": [artifact(&[&whole])], "history": [asked()]});
    let in_history = json!({"history": [asked(), said("m", &whole)]});
    let (during, after, record) = match telling {
        ArtifactChunks => ([chunks, vec![chunk(&[], true, true)]].concat(), vec![], in_artifact),
        ChunksThenWhole => ([chunks, vec![chunk(&[&whole], false, true)]].concat(), vec![], in_artifact),
        MessageChunks => (messages, vec![], in_history),
        MessageChunksThenTask => (messages, vec![snapshot("COMPLETED", in_history.clone())], in_history),
        CumulativeMessages => (each(&|n, _| message("m", &so_far(n))), vec![], in_history),
        OneMessage => (vec![message("note", "Looking it up..."), message("m", &whole)], vec![], in_history),
        StatusTokens => {
            let history: Vec<_> = tokens.iter().enumerate().map(|(n, token)| said(&format!("s{n}"), token)).collect();
            let statuses = history.iter().map(|message| status("WORKING", Some(message.clone()))).collect();
            (statuses, vec![], json!({ "history": history }))
        }
        StatusChunks => (each(&|_, token| status("WORKING", Some(said("m", token)))), vec![], in_history),
        CumulativeStatuses => {
            (each(&|n, _| status("WORKING", Some(said(&format!("s{n}"), &so_far(n))))), vec![], in_history)
        }
        FinalStatus => (vec![], vec![], json!({"message": said("m", &whole)})),
        ArtifactAfterEnd => (vec![], vec![chunk(&[&whole], false, true)], in_artifact),
        TaskAfterEnd => (vec![], vec![snapshot("COMPLETED", in_artifact.clone())], in_artifact),
        RecordOnly => (vec![], vec![], in_artifact),
        RecordHasTheRest => (chunks[..1].to_vec(), vec![], in_artifact),
        HistoryOnly => (vec![], vec![], in_history),
        HistoryUnderRemark => (
            vec![],
            vec![],
            json!({"history": in_history["history"], "message": said("c", "Task completed successfully")}),
        ),
        ThenDone => {
            let done = json!({"artifactId": "closing", "parts": [{"text": "Done."}]});
            let update = json!({"artifactUpdate": {"taskId": TASK, "contextId": CONTEXT, "artifact": done}});
            let record = json!({"artifacts": [artifact(&[&whole]), done]});
            ([chunks, vec![Step::Event(update)]].concat(), vec![], record)
        }
        BareChunks => (messages, vec![], in_history),
    };
    let needs_record = matches!(telling, RecordOnly | RecordHasTheRest | HistoryOnly | HistoryUnderRemark);
    Told { during, after, record, needs_record }
}

fn mix(telling: Telling, tokens: &[String], rng: &mut fastrand::Rng) -> (Style, Script) {
    let rest = rng.u8(..4) == 0;
    let style = Style {
        old_card: !rest && rng.bool(),
        rest,
        cannot_stream: rng.u8(..5) == 0,
        unwrapped: rng.bool(),
        old_shapes: rng.bool(),
        old_names: rng.bool(),
        json_lines: rng.u8(..4) == 0,
        sparse: rng.u8(..3) == 0,
    };
    let Told { during, after, mut record, needs_record } = tell(telling, tokens);
    record["metadata"] = json!({"session": CONTEXT, "request": MESSAGE});
    if style.cannot_stream {
        let first = if rng.bool() { snapshot("COMPLETED", record.clone()) } else { snapshot("SUBMITTED", json!({})) };
        return (style, script([first], Some(task("COMPLETED", record))));
    }
    if matches!(telling, Telling::BareChunks) {
        return (style, script(during, None));
    }
    let opening =
        if rng.bool() { snapshot("SUBMITTED", json!({"history": [asked()]})) } else { status("WORKING", None) };
    let end = status("COMPLETED", record.get("message").cloned());
    let stays_open = if rng.u8(..6) == 0 { vec![Step::Hang] } else { vec![] };
    let record = (needs_record || rng.bool()).then(|| task("COMPLETED", record));
    (style, script([vec![opening], during, vec![end], after, stays_open].concat(), record))
}

/// Makes the call, checks each document that comes back, and gives them as text.
async fn checked(client: &Client, dialect: Dialect, request: Request) -> String {
    let reply = fetch(client.request(&request)).await;
    let documents = match request {
        Request::SendStreaming(_) => reply.text.lines().filter_map(|line| line.strip_prefix("data: ")).collect(),
        _ => vec![reply.text.as_str()],
    };
    assert!(!documents.is_empty());
    for document in documents.into_iter().map(|text| text.parse::<Value>().unwrap()) {
        match dialect {
            Dialect::V03 => check_v03(&document["result"]),
            Dialect::JsonRpc => check_v1(&document["result"]),
            Dialect::Rest | Dialect::Grpc => check_v1(&document),
        }
    }
    reply.text
}

async fn check_case(gateway: &Gateway, name: &str, agent: &ScriptedAgent, whole: &str, case: &str) {
    let text_of = |event: Event| match event {
        Event::Task(task) => {
            assert_eq!(task.state(), TaskState::Completed, "{case}");
            assert!(agents_words(&task).iter().filter(|words| *words == whole).count() <= 1, "{case}: {task:#?}");
            answer(&task)
        }
        Event::Message(reply) => reply.text(),
        other => panic!("{other:?}"),
    };
    let mut seen = String::new();
    // Enough tasks for the gateway to learn the agent's habits, and then to go by them.
    for dialect in Dialect::ALL {
        let client = gateway.client(name).dialect(dialect);
        assert_eq!(text_of(client.try_send("ping").await.unwrap()), whole, "blocking {dialect}: {case}");

        let mut events = client.stream("ping").await;
        let mut task = events.finish().await;
        let notes = events.seen.iter().filter_map(|event| event.status()?.message.clone());
        task.history.extend(notes.filter(|note| Some(note) != task.status.message.as_ref()).collect::<Vec<_>>());
        let streamed = if let Event::Message(reply) = &events.seen[0] { reply.text() } else { answer(&task) };
        assert_eq!(streamed, whole, "streaming {dialect}: {case}");

        if dialect != Dialect::Grpc {
            let send = || SendRequest::from("ping".into_message());
            seen += &checked(&client, dialect, Request::Send(send())).await;
            seen += &checked(&client, dialect, Request::SendStreaming(send())).await;
        }
    }
    assert_eq!(flow_value(gateway, &format!("flow-{name}")).await, whole, "{case}");
    for id in agent.received().iter().map(String::as_str).chain([PRIVATE]) {
        assert_eq!(seen.lines().find(|line| line.contains(id)), None, "{case}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_caller_gets_exactly_the_answer_as_valid_a2a() {
    let mut rng = fastrand::Rng::with_seed(13);
    let (mut setup, mut cases) = (Setup::new(), Vec::new());
    for (number, telling) in TELLINGS.into_iter().flat_map(|telling| [telling; MIXES]).enumerate() {
        let more = (0..rng.usize(2..8)).map(|_| format!(" {}", rng.choice(WORDS).unwrap()));
        let tokens: Vec<_> = ["So:".to_owned()].into_iter().chain(more).collect();
        let (style, script) = mix(telling, &tokens, &mut rng);
        let case = format!("{telling:?} of {tokens:?}, {style:?}, record: {}", script.record.is_some());
        let (name, agent) = (format!("a{number}"), ScriptedAgent::start(style, script).await);
        setup = setup.toml(&format!(
            "agents.{name}.url = '{}'
             flows.flow-{name}.stages = [{{ branches = [{{ agent = '{name}' }}], reduce = {{ kind = 'first' }} }}]",
            agent.url
        ));
        cases.push((name, agent, tokens.concat(), case));
    }
    let gateway = setup.start().await;
    let checks = cases.iter().map(|(name, agent, whole, case)| check_case(&gateway, name, agent, whole, case));
    futures_util::StreamExt::for_each_concurrent(futures_util::stream::iter(checks), 16, |check| check).await;
}
