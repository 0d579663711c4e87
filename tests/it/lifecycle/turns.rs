//! Questions and follow-ups.

use a2a_gateway::internals::a2a::TaskState::*;
use a2a_gateway::internals::a2a::{Error, ErrorKind, Part, Request, Response, Role};

use super::*;

/// Asks twice, and completes with both answers.
fn tailor() -> Agent {
    Agent::new("a", |job| async move {
        let (size, colour) = (job.ask("Size?").await, job.ask("Colour?").await);
        job.complete(Part::text(format!("{} {}", size.text(), colour.text())));
    })
}

/// Answers sends that say `text` in the agent's place.
fn answering(agent: Agent, text: &'static str, answer: fn() -> Result<Response, Error>) -> Agent {
    agent.intercept(move |call| async move {
        let (Request::Send(send) | Request::SendStreaming(send)) = call.request else { return None };
        (send.message.text() == text).then(answer)
    })
}

#[tokio::test]
async fn each_answer_gets_the_next_question_and_a_subscriber_sees_them_all() {
    for way in Way::ALL {
        let stage = way.stage(tailor(), "").await;
        let asked = stage.client.send("shirt").await;
        let mut watcher = stage.client.subscribe(&asked.id).await;
        watcher.next().await;
        let again = stage.client.stream(asked.follow_up("M")).await.finish().await;
        assert_eq!((&again.id, again.state(), again.said().as_str()), (&asked.id, InputRequired, "Colour?"));
        let done = stage.client.send(asked.follow_up("blue")).await;
        assert_eq!(done.output(), "M blue");
        assert_eq!(texts(&done.history), ["shirt", "Size?", "M", "Colour?", "blue"]);

        watcher.finish().await;
        assert_eq!(states(&watcher), [InputRequired, Working, InputRequired, Working, Completed]);
    }
}

#[tokio::test]
async fn a_question_that_the_agent_still_shows_is_not_asked_again() {
    let slow = || {
        Agent::new("a", |job| async move {
            job.status(InputRequired, "Size?");
            job.next_message().await;
            job.artifact("receipt", vec![Part::text("noted")]);
            job.released().await;
        })
    };
    for way in Way::WATCHED {
        let stage = way.stage(slow(), "").await;
        let asked = stage.client.send("shirt").await;
        let mut events = stage.client.stream(asked.follow_up("M")).await;
        while events.task().output().is_empty() {
            events.next().await;
        }
        stage.agent.release();
        events.finish().await;
        assert_eq!(states(&events), [Working, Completed]);
    }
}

#[tokio::test]
async fn auth_required_resumes_with_no_message() {
    let guarded = || {
        Agent::new("a", |job| async move {
            job.status(AuthRequired, "Sign in");
            job.released().await;
            job.complete(Part::text("welcome"));
        })
    };
    for way in Way::ALL {
        let stage = way.stage(guarded(), "").await;
        let asked = stage.client.send("hello").await;
        assert_eq!(asked.state(), AuthRequired);
        let mut watcher = stage.client.subscribe(&asked.id).await;
        watcher.next().await;
        stage.agent.release();
        assert_eq!(watcher.finish().await.output(), "welcome");
        assert_eq!(states(&watcher), [AuthRequired, Completed]);
    }
}

#[tokio::test]
async fn a_refused_follow_up_leaves_the_question_open() {
    for way in Way::ALL {
        let agent = answering(tailor(), "XXL", || Err(Error::invalid("No such size")));
        let stage = way.stage(agent, "").await;
        let asked = stage.client.send("shirt").await;
        let wrong = asked.follow_up("XXL");
        // A refused message is no repeat: the agent is asked each time.
        let waited = stage.client.try_send(wrong.clone()).await;
        for refusal in [waited, stage.client.stream(wrong).await.try_next().await.unwrap()] {
            assert_eq!(refusal.unwrap_err().message, "No such size");
        }
        assert_eq!(texts(&stage.agent.messages()).iter().filter(|text| *text == "XXL").count(), 2);
        let task = stage.client.get(&asked.id).await;
        assert_eq!((task.state(), task.said().as_str()), (InputRequired, "Size?"));
        assert_eq!(stage.client.send(asked.follow_up("M")).await.said(), "Colour?");
    }
}

#[tokio::test]
async fn a_bare_reply_to_a_follow_up_leaves_the_task_as_the_agent_has_it() {
    let help = || Ok(Response::Event(Event::Message(Message::new(Role::Agent, vec![Part::text("S, M or L")]))));
    for way in Way::ALL {
        let stage = way.stage(answering(tailor(), "Which are there?", help), "").await;
        let asked = stage.client.send("shirt").await;
        let reply = stage.client.try_send(asked.follow_up("Which are there?")).await;
        assert!(matches!(&reply, Ok(Event::Message(it)) if it.text() == "S, M or L" && it.task_id == asked.id));
        assert_eq!(stage.client.wait_for(&asked.id, InputRequired).await.said(), "Size?");
        assert_eq!(stage.client.send(asked.follow_up("M")).await.said(), "Colour?");
    }
}

#[tokio::test]
async fn follow_ups_queue_in_order_up_to_a_limit() {
    let collector = || {
        Agent::new("a", |job| async move {
            job.released().await;
            job.working("");
            for _ in 1..16 {
                job.chunk("heard", job.next_message().await.parts.remove(0), true, false);
            }
        })
    };
    for way in Way::WATCHED {
        let stage = way.stage(collector(), "").await;
        let task = stage.client.start("first").await;
        for letter in 'a'..='o' {
            stage.client.start(task.follow_up(letter.to_string().as_str())).await;
        }
        assert_eq!(stage.client.try_send(task.follow_up("p")).await.unwrap_err().kind, ErrorKind::RateLimited);
        assert!(stage.agent.messages().iter().all(|message| message.text() == "first"));

        stage.agent.release();
        assert_eq!(stage.client.wait_for(&task.id, Completed).await.output(), "abcdefghijklmno");
    }
}
