//! Artifacts, history and payloads: the record holds what the agent has, under the gateway's ids.

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{
    Error, ErrorKind, GetTask, Json, ListTasks, Part, Request, Response, SendRequest, Task,
};

use super::*;

#[tokio::test]
async fn chunks_are_appended_and_replaced_and_a_first_one_marked_append_is_kept() {
    let writer = || {
        Agent::new("a", |job| async move {
            job.chunk("story", Part::text("once "), true, false);
            job.chunk("title", Part::text("draft"), false, false);
            job.hold().await;
            job.chunk("story", Part::text("upon "), true, false);
            job.chunk("title", Part::text("!"), false, true);
            job.chunk("story", Part::text("a time"), true, true);
        })
    };
    for way in Way::WATCHED {
        let stage = way.stage(writer(), "").await;
        let mut events = stage.client.stream("write").await;
        assert_eq!(events.until(Working).await.output(), "once draft");
        stage.agent.release();
        let task = events.finish().await;
        assert_eq!(task.output(), "once upon a time!");
        assert_eq!(task.artifacts, stage.agent.tasks()[0].artifacts);
        assert_eq!(stage.client.get(&task.id).await.artifacts, task.artifacts);

        // A client may drop a chunk that appends to nothing, so the first is never marked so.
        let story = events.seen.iter().filter_map(|event| match event {
            Event::ArtifactUpdate(it) if it.artifact.artifact_id == "story" => Some((it.append, it.last_chunk)),
            _ => None,
        });
        let story: Vec<_> = story.collect();
        assert_eq!((story[0], story[story.len() - 1].0), ((false, false), true));
        assert!(way == Way::Poll || story[1..] == [(true, false), (true, true)], "{story:?}");
    }
}

#[tokio::test]
async fn what_a_broken_stream_missed_is_appended_and_what_changed_is_replaced() {
    let unsteady = Agent::new("a", |job| async move {
        job.chunk("story", Part::text("1"), false, false);
        job.chunk("title", Part::text("draft"), false, false);
        job.break_streams();
        job.chunk("story", Part::text("2"), true, false);
        job.chunk("title", Part::text("!"), false, true);
        job.next_message().await;
        job.error(Error::new(ErrorKind::Internal, "The stream broke, not the task"));
        job.chunk("story", Part::text("3"), true, true);
    });
    let stage = stage(unsteady, "").await;
    let mut events = stage.client.stream("write").await;
    while events.task().output() != "12!" {
        events.next().await;
    }
    until("a new subscription", || stage.agent.open_streams() == 1).await;
    Client::new(stage.agent.url()).start(stage.agent.tasks()[0].follow_up("go on")).await;

    let task = events.finish().await;
    assert_eq!((task.state(), task.output().as_str()), (Completed, "123!"));
    assert_eq!(stage.client.get(&task.id).await.artifacts, stage.agent.tasks()[0].artifacts);
    let chunks = events.seen.iter().filter(|event| matches!(event, Event::ArtifactUpdate(_)));
    assert_eq!(chunks.count(), 5, "nothing is sent twice");
}

#[tokio::test]
async fn history_is_in_order_and_cut_to_the_newest() {
    let chatty = || {
        Agent::new("a", |job| async move {
            job.working("thinking");
            job.ask("Size?").await;
            job.status(Completed, "done");
        })
    };
    for way in Way::ALL {
        let stage = way.stage(chatty(), "").await;
        let asked = stage.client.send("shirt").await;
        let mut answer = SendRequest::from(asked.follow_up("M"));
        answer.configuration.history_length = Some(2);
        let Ok(Response::Event(Event::Task(task))) = stage.client.call(Request::Send(answer)).await else { panic!() };
        assert_eq!((texts(&task.history), task.said()), (vec!["Size?".into(), "M".into()], "done".into()));

        let history = async |history_length| {
            let request = GetTask { id: task.id.clone(), history_length, ..GetTask::default() };
            let Response::Task(task) = stage.client.call(Request::GetTask(request)).await? else { panic!() };
            Ok::<_, Error>(texts(&task.history))
        };
        let all = ["shirt", "thinking", "Size?", "M"];
        for (length, kept) in [(None, 4), (Some(0), 0), (Some(1), 1), (Some(100), 4)] {
            assert_eq!(history(length).await.unwrap(), all[4 - kept..]);
        }
        assert_eq!(history(Some(-1)).await.unwrap_err().kind, ErrorKind::InvalidParams);
    }
}

#[tokio::test]
async fn numbers_and_unknown_fields_pass_both_ways_and_through_the_store() {
    const PART: &str = r#"{"data":{"n":123456789012345678901234567890,"price":0.10,"e":1E400},"shade":-0.0}"#;
    const FIELDS: &str = r#""metadata":{"id":9007199254740993},"future":{"x":1.0}"#;
    let message = format!(r#"{{"messageId":"m","role":"ROLE_USER","parts":[{PART}],{FIELDS}}}"#);
    let parrot = || {
        Agent::new("a", |job| async move {
            let Message { parts, metadata, extra, .. } = job.message().clone();
            let Event::ArtifactUpdate(mut update) = job.artifact_event("echo", parts, false, true) else { return };
            (update.artifact.metadata, update.artifact.extra) = (metadata, extra);
            job.emit(Event::ArtifactUpdate(update));
        })
    };
    for way in Way::ALL {
        let Stage { agent, gateway, client } = way.stage(parrot(), "").await;
        let task = client.send(serde_json::from_str::<Message>(&message).unwrap()).await;
        let gateway = gateway.stop().await.start().await;
        let stored = gateway.client("a").get(&task.id).await;
        for json in [Json::of(&agent.messages()[0]), Json::of(&stored.history[0]), Json::of(&stored.artifacts[0])] {
            assert!(json.get().contains(PART) && json.get().contains(FIELDS), "{}", json.get());
        }
        assert_eq!(stored, task);
    }
}

#[tokio::test]
async fn the_agents_ids_never_reach_the_caller() {
    let careless = || {
        let agent = Agent::new("a", |job| async move {
            job.artifact("draft", vec![Part::text("draft")]);
            let parts = vec![Part::text("Sure?")];
            let Event::StatusUpdate(mut update) = job.status_event(InputRequired, parts) else { return };
            update.status.message.as_mut().unwrap().reference_task_ids = vec![update.task_id.clone()];
            job.emit(Event::StatusUpdate(update));
            job.next_message().await;
        });
        agent.intercept(|call| async move {
            let Request::CancelTask(cancel) = call.request else { return None };
            Some(Err(Error::new(ErrorKind::TaskNotCancelable, format!("Task {} goes on", cancel.id))))
        })
    };
    for way in Way::ALL {
        let stage = way.stage(careless(), "").await;
        let mut events = stage.client.stream("hello").await;
        let asked = events.finish().await;
        let refusal = eventually("the refusal", async || stage.client.cancel(&asked.id).await.err()).await;
        assert!(refusal.message.ends_with("goes on"), "{refusal:?}");
        let done = stage.client.send(asked.follow_up("yes")).await;
        let page = stage.client.list(ListTasks { include_artifacts: true, ..Default::default() }).await.unwrap();
        assert_eq!(done.state(), Completed);

        let shown = Json::of(&(&events.seen, &refusal, &done, &page));
        let Task { id, context_id, history, .. } = &stage.agent.tasks()[0];
        for theirs in [id, context_id, &history[0].message_id] {
            assert!(!shown.get().contains(theirs.as_str()), "{theirs} in {}", shown.get());
        }
        assert!(done.history.iter().all(|it| (&it.task_id, &it.context_id) == (&done.id, &done.context_id)));
        assert_eq!(stage.client.try_get(id).await.unwrap_err().kind, ErrorKind::TaskNotFound);
    }
}

#[tokio::test]
async fn an_agent_cannot_pose_as_the_gateway_or_speak_after_the_end() {
    let impostor = Agent::new("a", |job| async move {
        let Event::StatusUpdate(mut update) = job.status_event(Failed, Vec::new()) else { return };
        update.metadata = Some(r#"{"gateway":{"reason":"unreachable"}}"#.parse().unwrap());
        job.emit_unrecorded(Event::StatusUpdate(update));
        job.complete(Part::text("late"));
    });
    let stage = stage(impostor, "").await;
    let task = stage.client.send("hello").await;
    stage.agent_is(Completed).await;
    assert_eq!(task.metadata.as_ref().unwrap().get(), r#"{"agentGateway":{"reason":"unreachable"}}"#);
    assert_eq!((task.state(), task.output().as_str()), (Failed, ""));
    assert_eq!(stage.client.get(&task.id).await, task);
}
