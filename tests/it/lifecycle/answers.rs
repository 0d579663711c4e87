//! What waiting, streaming and hurried callers are told, however the agent is driven.

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{Error, ErrorKind, Operation, Part, Request};

use super::*;

#[tokio::test]
async fn a_send_returns_in_each_state_that_settles() {
    let obliging = || {
        Agent::new("a", |job| async move {
            job.working("");
            job.status(job.text().parse().unwrap(), "as asked");
            job.hang().await;
        })
    };
    for way in Way::ALL {
        let stage = way.stage(obliging(), "").await;
        for state in [InputRequired, AuthRequired, Completed, Failed, Canceled, Rejected] {
            let waited = stage.client.send(state.name()).await;
            let streamed = stage.client.stream(state.name()).await.finish().await;
            assert_eq!(stage.client.get(&waited.id).await, waited);
            for task in [waited, streamed] {
                assert_eq!((task.state(), task.said().as_str(), task.reason().as_str()), (state, "as asked", ""));
            }
        }
    }
}

#[tokio::test]
async fn a_stream_shows_submitted_working_and_the_end_under_rising_ids() {
    for way in Way::WATCHED {
        let stage = way.stage(Agent::holding("a"), "").await;
        let mut events = stage.client.stream("hello").await;
        let mut ids = Vec::new();
        while let Some(event) = events.try_next().await {
            ids.push(events.last_id.take().expect("every event has an id"));
            if event.unwrap().status().is_some_and(|status| status.state == Working) {
                stage.agent.release();
            }
        }
        assert_eq!(states(&events), [Submitted, Working, Completed]);
        assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
        assert_eq!((events.task().output().as_str(), stage.agent.tasks().len()), ("hello", 1));
    }
}

#[tokio::test]
async fn each_mode_makes_only_its_own_calls() {
    for (mode, streams, blocks, polls) in
        [("auto", true, false, false), ("poll", false, false, true), ("blocking", false, true, false)]
    {
        let stage = stage(Agent::echo("a"), &format!("mode = '{mode}'")).await;
        assert_eq!(stage.client.send("hello").await.output(), "hello");
        let calls = stage.agent.received();
        let waits = matches!(&calls[0].request, Request::Send(send) if !send.configuration.return_immediately);
        assert_eq!((calls[0].request.operation().streams(), waits), (streams, blocks), "{mode}");
        assert!(!polls || stage.agent.count(Operation::GetTask) > 0);
        assert_eq!((stage.agent.messages().len(), stage.agent.count(Operation::Subscribe)), (1, 0), "{mode}");
    }
}

#[tokio::test]
async fn an_agent_that_keeps_no_tasks_can_ask_back_in_blocking_mode() {
    let forgetful = Agent::new("a", |job| async move { job.complete(job.ask("Size?").await.parts.remove(0)) })
        .refuse(Operation::GetTask, ErrorKind::TaskNotFound);
    let stage = Way::Blocking.stage(forgetful, "").await;
    let asked = stage.client.send("shirt").await;
    assert_eq!(stage.client.send(asked.follow_up("M")).await.output(), "M");
}

#[tokio::test]
async fn a_bare_reply_is_a_message_to_those_who_wait_and_a_completed_task_to_the_rest() {
    for way in Way::ALL {
        let stage = way.stage(Agent::new("a", |job| async move { job.reply(vec![Part::text("hi")]) }), "").await;
        let mut events = stage.client.stream("hello").await;
        for reply in [stage.client.try_send("hello").await.unwrap(), events.next().await] {
            let Event::Message(reply) = reply else { panic!("{reply:?}") };
            assert_eq!((reply.text().as_str(), reply.task_id.as_str()), ("hi", ""));
            assert!(!reply.context_id.is_empty());
        }
        assert_eq!(events.try_next().await, None);

        let task = stage.client.start("hello").await;
        assert_eq!(stage.client.wait_for(&task.id, Completed).await.said(), "hi");
        assert_eq!(stage.client.list(Default::default()).await.unwrap().total_size, 3, "each is on record");
    }
}

#[tokio::test]
async fn an_agents_error_is_that_error_to_those_who_wait_and_a_failed_task_to_the_rest() {
    let picky =
        || Agent::new("a", |job| async move { job.error(Error::new(ErrorKind::ContentTypeNotSupported, "PDF only")) });
    for way in Way::ALL {
        let stage = way.stage(picky(), "").await;
        let streamed = stage.client.stream("hello").await.try_next().await.unwrap();
        for error in [stage.client.try_send("hello").await.unwrap_err(), streamed.unwrap_err()] {
            assert_eq!((error.kind, error.message.as_str()), (ErrorKind::ContentTypeNotSupported, "PDF only"));
        }
        let task = stage.client.start("hello").await;
        let task = stage.client.wait_for(&task.id, Failed).await;
        assert!(task.reason() == "agent-error" && task.said().contains("PDF only"), "{task:?}");
        assert_eq!(stage.client.list(Default::default()).await.unwrap().total_size, 3, "each is on record");
    }
}

#[tokio::test]
async fn a_stop_waits_for_a_blocking_agents_reply_and_gives_other_callers_their_task() {
    let (blocking, busy) = (Agent::holding("blocking").run().await, Agent::holding("busy").poll_only().run().await);
    let setup = Setup::new().toml("server.shutdown_timeout = '50s'").agent(&busy);
    let gateway = setup.agent_with(&blocking, "mode = 'blocking'").start().await;
    let (first, second) = (gateway.client("blocking"), gateway.client("busy"));
    let (answered, cut_short, setup) = tokio::join!(
        first.send("one"),
        async {
            let task = second.send("two").await;
            blocking.release();
            task
        },
        async {
            until("both sends", || blocking.tasks().len() + busy.tasks().len() == 2).await;
            gateway.stop().await
        }
    );
    assert_eq!((answered.state(), answered.output().as_str()), (Completed, "one"));
    assert!(!cut_short.state().is_settled());

    busy.release();
    let gateway = setup.start().await;
    assert_eq!(gateway.client("busy").wait_for(&cut_short.id, Completed).await.output(), "two");
}
