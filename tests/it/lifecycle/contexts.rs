//! A caller's context is one context at the agent, under another name.

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{ErrorKind, Part};

use super::*;

fn contexts(agent: &Running) -> Vec<String> {
    agent.tasks().iter().map(|task| task.context_id.to_string()).collect()
}

#[tokio::test]
async fn a_context_goes_on_at_the_agent_whoever_made_it_and_across_a_restart() {
    for chosen in ["", "order-42"] {
        let Stage { agent, gateway, client } = stage(Agent::echo("a"), "").await;
        let context = client.send(in_context(chosen, "one")).await.context_id;
        assert!(!context.is_empty() && (chosen.is_empty() || context == chosen));
        assert_eq!(agent.messages()[0].context_id.is_empty(), chosen.is_empty(), "the agent names a new context");
        assert_eq!(client.send(in_context(&context, "two")).await.context_id, context);
        let gateway = gateway.stop().await.start().await;
        gateway.client("a").send(in_context(&context, "three")).await;
        assert_ne!(gateway.client("a").send("elsewhere").await.context_id, context);

        let theirs = contexts(&agent);
        assert!(theirs[..3].iter().all(|id| *id == theirs[0] && *id != context), "{theirs:?}");
        assert_ne!(theirs[3], theirs[0]);
    }
}

#[tokio::test]
async fn sends_wait_until_the_agent_has_named_their_context() {
    let stage = stage(Agent::new("a", |job| async move { job.released().await }), "").await;
    let first = stage.client.start("first").await;
    let mut later = Vec::new();
    for _ in 0..12 {
        later.push(stage.client.start(in_context(&first.context_id, "later")).await);
    }
    until("the first send", || !stage.agent.messages().is_empty()).await;
    assert_eq!(texts(&stage.agent.messages()), ["first"]);

    stage.agent.release();
    for task in later {
        stage.client.wait_for(&task.id, Completed).await;
    }
    let theirs = contexts(&stage.agent);
    assert_eq!(theirs, vec![theirs[0].clone(); 13]);
}

#[tokio::test]
async fn a_bare_reply_opens_a_context_too() {
    let stage =
        stage(Agent::new("a", |job| async move { job.reply(vec![Part::text(job.task().context_id)]) }), "").await;
    let say = async |message| match stage.client.try_send(message).await {
        Ok(Event::Message(reply)) => reply,
        other => panic!("{other:?}"),
    };
    let first = say("one".into_message()).await;
    let second = say(in_context(&first.context_id, "two")).await;
    assert_eq!((second.text(), &second.context_id), (first.text(), &first.context_id));
}

#[tokio::test]
async fn a_follow_up_may_leave_its_context_out_but_not_name_another() {
    let stage = stage(Agent::new("a", |job| async move { drop(job.ask("Size?").await) }), "").await;
    let asked = stage.client.send("shirt").await;
    let naming = |context: &str| Message { context_id: context.into(), ..asked.follow_up("M") };
    assert_eq!(stage.client.try_send(naming("another")).await.unwrap_err().kind, ErrorKind::InvalidParams);
    assert_eq!(stage.client.send(naming("")).await.state(), Completed);
    let (sent, theirs) = (&stage.agent.messages()[1], &stage.agent.tasks()[0]);
    assert_eq!((&sent.task_id, &sent.context_id), (&theirs.id, &theirs.context_id));
}
